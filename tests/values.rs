//! Single values whose fate the matrix leaves open: that they arrive, or why they are rejected.

use crate::support::*;

/// Copies one value between two new tables, and returns the site with what arrived.
fn carry(from: &Db, (source_type, value): (&str, &str), to: &Db, target_type: &str) -> Site {
    from.run(&format!(
        "DROP TABLE IF EXISTS a; CREATE TABLE a (id INTEGER PRIMARY KEY, v {source_type});
         INSERT INTO a VALUES (1, {value})"
    ));
    to.run(&format!(
        "DROP TABLE IF EXISTS b; CREATE TABLE b (id INTEGER PRIMARY KEY, v {target_type})"
    ));
    between(from, to, "table = 'a'", "table = 'b'")
}

#[test]
fn a_value_arrives_as_what_it_means() {
    let [postgres, mysql] = [Kind::Postgres, Kind::MySql].map(Db::new);
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let bytes = "x'a0eebc999c0b4ef8bb6d6bb9bd380a11'";
    for (from, given, to, target_type, shown, wanted) in [
        (
            &postgres,
            ("bit(8)", "B'00000101'"),
            &mysql,
            "BIT(8)",
            "v + 0",
            "5",
        ),
        (
            &mysql,
            ("BIT(4)", "b'1010'"),
            &postgres,
            "varbit",
            "v",
            "1010",
        ),
        (&postgres, ("char(5)", "'ab'"), &mysql, "CHAR(5)", "v", "ab"),
        (
            &postgres,
            ("money", "-1234.5"),
            &mysql,
            "DECIMAL(9,2)",
            "v",
            "-1234.50",
        ),
        (
            &postgres,
            ("real", "0.1"),
            &mysql,
            "DECIMAL(9,2)",
            "v",
            "0.10",
        ),
        (
            &postgres,
            ("interval", "'3 days 10:00'"),
            &mysql,
            "TIME",
            "v",
            "82:00:00",
        ),
        (
            &postgres,
            ("int", "1200"),
            &postgres,
            "numeric(3,-2)",
            "v",
            "1200",
        ),
        (&mysql, ("BINARY(16)", bytes), &postgres, "uuid", "v", uuid),
        (
            &mysql,
            ("TINYINT(1) UNSIGNED", "200"),
            &postgres,
            "int",
            "v",
            "200",
        ),
    ] {
        // A processor in between must not make a value lose its meaning.
        for process in ["", "process = { exec = ['cat'] }\n"] {
            let site = carry(from, given, to, target_type);
            site.edit("skip_limit = 9\n", process);
            site.run();
            assert_eq!(
                to.one(&format!("SELECT {shown} FROM b")),
                wanted,
                "{given:?} {process}"
            );
        }
    }
}

#[test]
fn a_value_that_the_column_would_change_is_rejected() {
    let [postgres, mysql] = [Kind::Postgres, Kind::MySql].map(Db::new);
    for (given, to, target_type, words) in [
        (
            ("timetz", "'10:00+09'"),
            &postgres,
            "time",
            "would lose its offset",
        ),
        (
            ("interval", "'3 days 10:00'"),
            &postgres,
            "interval day",
            "cut to \"3 days\"",
        ),
        (("text", "'abc'"), &postgres, "\"char\"", "takes one byte"),
        (("text", "repeat('é', 32)"), &postgres, "name", "64 bytes"),
        (
            ("int", "1234"),
            &postgres,
            "numeric(3,-2)",
            "rounded or cut",
        ),
        (
            ("timestamp[]", "'{2024-01-01 10:00:00.5}'"),
            &postgres,
            "timestamp(0)[]",
            "rounded or cut",
        ),
        (
            ("timestamptz", "NULL"),
            &mysql,
            "TIMESTAMP NOT NULL DEFAULT now()",
            "the present time",
        ),
        (
            ("text", "repeat('a', 255) || ' '"),
            &mysql,
            "TINYTEXT",
            "256 bytes",
        ),
    ] {
        for mode in ["insert", "upsert"] {
            let site = carry(&postgres, given, to, target_type);
            site.edit("table = 'b'", &format!("table = 'b', mode = '{mode}'"));
            assert_eq!(site.run()["rejected"], 1, "{given:?} by {mode}");
            site.partwise("rejects 1 --json")
                .says(&words.replace('"', "\\\""));
        }
    }
}

#[test]
fn a_pair_that_is_refused_works_with_the_select_that_is_named() {
    let [postgres, mysql] = [Kind::Postgres, Kind::MySql].map(Db::new);
    for (from, given, target_type, wanted) in [
        (&postgres, ("interval", "'2 min'"), "int", "120"),
        (
            &postgres,
            ("timestamp", "'2024-01-01 10:00'"),
            "time",
            "10:00:00",
        ),
        (&postgres, ("int[]", "'{1,2}'"), "jsonb", "[1, 2]"),
        (
            &postgres,
            ("jsonb", "'\"2024-01-31\"'"),
            "date",
            "2024-01-31",
        ),
        (&postgres, ("float8[]", "'{5}'"), "int[]", "{5}"),
        (&postgres, ("int4range", "'[1,3)'"), "int8range", "[1,3)"),
        (&mysql, ("TIME", "'00:02:00'"), "int", "120"),
    ] {
        let site = carry(from, given, &postgres, target_type);
        let refused = site.refuses(1, "never fit").json();
        let (_, item) = refused["error"]
            .as_str()
            .unwrap()
            .split_once("as with ")
            .unwrap();
        site.edit(
            "table = 'a'",
            &format!("table = 'a', select = ['id', {item}]"),
        );
        site.run();
        assert_eq!(postgres.one("SELECT v FROM b"), wanted);
    }
}

#[test]
fn a_number_is_seconds_in_an_interval_and_refused_where_it_would_not_be() {
    let [postgres, mysql] = [Kind::Postgres, Kind::MySql].map(Db::new);
    for target_type in ["interval", "interval(0)"] {
        let site = carry(&postgres, ("int", "130"), &postgres, target_type);
        site.partwise("run job.toml")
            .exits(0)
            .says("count as seconds");
        assert_eq!(postgres.one("SELECT v FROM b"), "00:02:10");
    }

    for (to, target_type) in [(&mysql, "TIME"), (&postgres, "interval hour")] {
        carry(&postgres, ("int", "3600"), to, target_type).refuses(1, "never fit");
        assert_eq!(to.count("b"), 0);
    }
}

#[test]
fn mysqls_time_takes_the_offset_of_a_zone_that_has_only_one() {
    let [postgres, mysql] = [Kind::Postgres, Kind::MySql].map(Db::new);
    let site = carry(&mysql, ("TIME", "'14:30'"), &postgres, "timetz");
    site.edit("Europe/Berlin", "Asia/Seoul");
    site.run();
    assert_eq!(postgres.one("SELECT v FROM b"), "14:30:00+09");
}

#[test]
fn a_large_value_is_copied_or_rejected_by_its_key() {
    let [postgres, mysql] = [Kind::Postgres, Kind::MySql].map(Db::new);
    let packet: usize = mysql.one("SELECT @@max_allowed_packet").parse().unwrap();
    let fits = packet / 16 * 9;
    postgres.run(&format!(
        "CREATE TABLE a (id int PRIMARY KEY, v bytea);
         INSERT INTO a SELECT id, convert_to(repeat('x', size), 'UTF8')
         FROM (VALUES (1, 1), (2, {fits}), (3, {packet} + 1), (4, 1)) AS sizes(id, size)"
    ));
    mysql.run("CREATE TABLE b (id INTEGER PRIMARY KEY, v LONGBLOB)");
    for mode in ["insert", "update"] {
        let site = between(
            &postgres,
            &mysql,
            "table = 'a'",
            &format!("table = 'b', mode = '{mode}'"),
        );
        assert_eq!(site.run()["written"], 3);
        site.partwise("rejects 1")
            .says("id = 3")
            .says("max_allowed_packet");
        assert_eq!(
            mysql.one("SELECT sum(length(v)) FROM b"),
            (fits + 2).to_string()
        );
        mysql.run("UPDATE b SET v = NULL; INSERT IGNORE INTO b VALUES (3, NULL)");
    }
}

#[test]
fn what_the_database_converts_by_itself_is_warned_of() {
    let [postgres, sqlite] = [Kind::Postgres, Kind::Sqlite].map(Db::new);
    for (source_type, is_warned_of) in [("numeric(9,3)", true), ("numeric(5,2)", false)] {
        let site = carry(&postgres, (source_type, "1.25"), &postgres, "numeric(9,2)");
        site.edit("table = 'b'", "sql = 'INSERT INTO b VALUES (:id, :v)'");
        assert_eq!(
            site.run()["warnings"].to_string().contains("may round"),
            is_warned_of
        );
    }
    let site = carry(
        &postgres,
        ("text", "'a'"),
        &sqlite,
        "TEXT UNIQUE ON CONFLICT REPLACE",
    );
    site.partwise("run job.toml")
        .exits(0)
        .says("may replace another");
}
