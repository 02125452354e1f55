//! `min`, `max` and groups' keys follow their columns' types.

use crate::support::*;

fn totals(db: &Db, write: &str) -> Site {
    let site = between(db, db, "table = 'a'", &format!("table = 'b', {write}"));
    site.edit("skip_limit = 9", "partition = { size = 2 }");
    site
}

fn tables(db: &Db, source_type: &str, values: &[&str], target: &str) {
    db.run(&format!(
        "DROP TABLE IF EXISTS a; DROP TABLE IF EXISTS b;
         CREATE TABLE a (id INTEGER PRIMARY KEY, v {source_type}); CREATE TABLE b ({target})"
    ));
    db.insert(
        "a",
        values
            .iter()
            .zip(1..)
            .map(|(value, id)| format!("{id}, {value}")),
    );
}

#[test]
fn the_least_and_the_greatest_are_the_types_own() {
    let [postgres, mysql] = [Kind::Postgres, Kind::MySql].map(Db::new);
    postgres.run(
        "CREATE TYPE level AS ENUM ('low', 'high'); ALTER TYPE level ADD VALUE 'mid' BEFORE 'high'",
    );
    for (db, type_name, values) in [
        (&postgres, "level", ["'mid'", "'high'", "'low'"]),
        (&postgres, "interval", ["'9 days'", "'10 days'", "'-1 mon'"]),
        (&postgres, "money", ["9", "1000", "-20"]),
        (
            &postgres,
            "inet",
            ["'9.0.0.1'", "'10.0.0.1'", "'9.0.0.200/8'"],
        ),
        (
            &postgres,
            "timetz",
            ["'10:00+00'", "'09:00-05'", "'11:00+09'"],
        ),
        (
            &mysql,
            "ENUM('low', 'mid', 'high')",
            ["'mid'", "'high'", "'low'"],
        ),
        (&mysql, "TIME", ["'99:00'", "'100:00'", "'-01:00'"]),
    ] {
        tables(
            db,
            type_name,
            &values,
            &format!("lo {type_name}, hi {type_name}"),
        );
        let site = totals(
            db,
            "mode = 'add', aggregate = { lo = 'min(v)', hi = 'max(v)' }",
        );
        let ends =
            ["", "DESC"].map(|way| db.one(&format!("SELECT v FROM a ORDER BY v {way} LIMIT 1")));
        // The second run folds the middle value into the row that the first has left.
        for _ in 0..2 {
            site.run();
            assert_eq!(
                db.one("SELECT lo, hi FROM b"),
                ends.join("|"),
                "{type_name}"
            );
            db.run("DELETE FROM a WHERE id > 1");
        }
    }
}

#[test]
fn a_figure_that_a_type_does_not_have_is_refused() {
    let db = Db::new(Kind::Postgres);
    for (type_name, value, write, words) in [
        (
            "int[]",
            "'{1}'",
            "aggregate = { v = 'max(v)' }",
            "whose order",
        ),
        (
            "bit(3)",
            "B'101'",
            "aggregate = { v = 'sum(v)' }",
            "cannot be summed",
        ),
        (
            "int",
            "9",
            "mode = 'add', aggregate = { v = 'max(v)' }",
            "in another order",
        ),
    ] {
        tables(&db, type_name, &[value], "v text");
        totals(&db, write).refuses(1, words);
    }
}

#[test]
fn money_is_summed_and_intervals_are_counted_by_their_length() {
    let db = Db::new(Kind::Postgres);
    tables(&db, "money", &["1000.25", "-0.5", "3"], "v money");
    totals(&db, "aggregate = { v = 'sum(v)' }").run();
    assert_eq!(db.one("TABLE b"), db.one("SELECT sum(v) FROM a"));
    tables(
        &db,
        "interval",
        &["'1 day'", "'1 hour'", "'24 hours'"],
        "v int",
    );
    totals(&db, "aggregate = { v = 'count(distinct v)' }").run();
    assert_eq!(db.one("TABLE b"), "2");
}

#[test]
fn the_repeated_hour_is_one_group_where_the_target_keeps_no_zone() {
    let db = Db::new(Kind::Postgres);
    let times = [
        "'2024-10-27 00:10Z'",
        "'2024-10-27 00:20Z'",
        "'2024-10-27 01:10Z'",
    ];
    for (target_type, wanted) in [("timestamp", "3"), ("timestamptz", "2\n1")] {
        tables(
            &db,
            "timestamptz",
            &times,
            &format!("v {target_type} PRIMARY KEY, n int"),
        );
        totals(
            &db,
            "mode = 'upsert', group_by = 'hour(v)', aggregate = { n = 'count(*)' }",
        )
        .run();
        assert_eq!(db.one("SELECT n FROM b ORDER BY v"), wanted);
    }
}

fn spellings_of_one_number_are_one_group(db: &Db) {
    db.run("CREATE TABLE b (v DECIMAL(9,2) PRIMARY KEY, n INTEGER)");
    let write = "{ table = 'b', mode = 'upsert', group_by = 'v', aggregate = { n = 'count(*)' } }";
    let site = Site::new(
        db,
        &step(&format!("read = {{ files = 'a.csv' }}\nwrite = {write}")),
    );
    site.write("a.csv", "v\n7\n07\n+7.0\n.5\n0.50\n-0\n0\n");
    site.run();
    assert_eq!(db.rows("SELECT n FROM b ORDER BY v"), ["2", "2", "3"]);
}
on_each_database!(spellings_of_one_number_are_one_group);

#[test]
fn two_groups_that_the_target_holds_as_one_fail_the_step() {
    let [postgres, sqlite] = [Kind::Postgres, Kind::Sqlite].map(Db::new);
    let uuids = [
        "'a0eebc999c0b4ef8bb6d6bb9bd380a11'",
        "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'",
    ];
    for (db, source_type, values, target) in [
        (&postgres, "text", uuids, "v uuid PRIMARY KEY"),
        (&postgres, "text", ["'7'", "'7.0'"], "v numeric PRIMARY KEY"),
        (&postgres, "text", ["'::1'", "'0::1'"], "v inet PRIMARY KEY"),
        (
            &postgres,
            "interval",
            ["'1 day'", "'24 hours'"],
            "v interval PRIMARY KEY",
        ),
        (
            &postgres,
            "jsonb",
            ["'1.0'", "'1.00'"],
            "v jsonb PRIMARY KEY",
        ),
        (&sqlite, "", ["1", "1.0"], "v PRIMARY KEY"),
        (
            &sqlite,
            "TEXT",
            ["'a'", "'A'"],
            "v TEXT, UNIQUE (v COLLATE NOCASE)",
        ),
    ] {
        tables(db, source_type, &values, &format!("n INTEGER, {target}"));
        let site = totals(
            db,
            "mode = 'upsert', group_by = 'v', aggregate = { n = 'count(*)' }",
        );
        site.refuses(1, "for one row");
        assert_eq!(db.count("b"), 0);
    }
}

#[test]
fn a_key_that_is_no_value_of_its_column_costs_only_its_group() {
    let [postgres, sqlite] = [Kind::Postgres, Kind::Sqlite].map(Db::new);
    for (db, source_type, values, target_type) in [
        (&postgres, "text", ["'1 day'", "'soon'"], "interval"),
        (&sqlite, "INTEGER", ["1", "NULL"], "INTEGER"),
    ] {
        tables(
            db,
            source_type,
            &values,
            &format!("v {target_type} PRIMARY KEY, n INTEGER"),
        );
        let write = "table = 'b', group_by = 'v', aggregate = { n = 'count(*)' }";
        assert_eq!(between(db, db, "table = 'a'", write).run()["rejected"], 1);
        assert_eq!(db.count("b"), 1);
    }
}
