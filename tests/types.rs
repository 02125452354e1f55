//! A plan pins its columns' types: a chunk that meets others does not commit.

use rustix::process::Signal;

use crate::support::*;

/// Gives the column `n` another type, and keeps its values.
fn retype(db: &Db, table: &str, type_name: &str) {
    db.run(&format!(
        "ALTER TABLE {table} ADD other {type_name}; UPDATE {table} SET other = n;
         ALTER TABLE {table} DROP COLUMN n; ALTER TABLE {table} RENAME COLUMN other TO n"
    ));
}

/// Freezes the job's one slot between two chunks, for a change.
fn with_a_change_half_way(db: &Db, job: &str, change: impl Fn()) -> (Site, Outcome) {
    let site = Site::new(db, job).with("PARTWISE_SLOTS", "1");
    let run = site
        .start_failing("run job.toml", "after-commit=1*return(freeze)")
        .once_frozen();
    change();
    run.signal(Signal::CONT);
    (site, run.wait())
}

fn a_changed_column_stops_the_step_until_it_is_run_again(db: &Db) {
    for table in ["source", "copy"] {
        let db = Db::new(db.kind);
        db.with_source(40).run("UPDATE source SET n = id");
        // PostgreSQL sends a date or a float in as many bytes as this integer.
        let change = || retype(&db, table, "REAL");
        let (site, outcome) = with_a_change_half_way(&db, &copy_step("chunk = 5"), change);
        outcome
            .exits(1)
            .says(&format!("{table}.n changed its type"));
        assert_eq!(db.count("copy"), 5);
        site.run();
        db.assert_copied_once();
        assert_eq!(db.count("copy WHERE n = id"), 40);
    }
}
on_each_database!(a_changed_column_stops_the_step_until_it_is_run_again);

fn a_column_that_the_step_does_not_use_may_change(db: &Db) {
    let job = copy_step("chunk = 5") + "columns = \"id\"";
    let change = || {
        retype(db, "source", "TEXT");
        retype(db, "copy", "TEXT");
    };
    let (_site, outcome) = with_a_change_half_way(db.with_source(40), &job, change);
    outcome.exits(0);
    db.assert_copied_once();
}
on_each_database!(a_column_that_the_step_does_not_use_may_change);

fn sums_of_two_types_are_never_merged(db: &Db) {
    let write = "{ table = \"copy\", group_by = \"n\", aggregate = { id = \"count(*)\" } }";
    let job = step(&format!("read = {{ table = \"source\" }}\nwrite = {write}"));
    let site = Site::new(db.with_source(40), &job).with("PARTWISE_SLOTS", "1");
    site.start_failing("run job.toml", "after-complete=return(kill)")
        .wait();
    retype(db, "source", "TEXT");
    site.refuses(1, "n has another type");
    site.run();
    assert_eq!(db.rows("SELECT id, n FROM copy"), ["40|0"]);
}
on_each_database!(sums_of_two_types_are_never_merged);

#[test]
fn a_statement_that_no_guard_can_parse_is_warned_of() {
    let db = Db::new(Kind::MySql);
    let sql = "UPDATE source, raise SET n = n + amount WHERE :range";
    db.with_source(5)
        .run("CREATE TABLE raise (amount INTEGER); INSERT INTO raise VALUES (1)");
    let site = Site::new(
        &db,
        &step(&format!(
            "sql = \"{sql}\"\npartition = {{ table = \"source\" }}"
        )),
    );
    site.partwise("run job.toml")
        .exits(0)
        .says("cannot parse statement 1");
    db.assert_incremented(1);
}

#[test]
fn a_change_that_keeps_the_bytes_or_only_the_size_is_noticed_too() {
    for (table, before, after, value) in [
        ("source", "bigint", "float8", "42"),
        ("source", "timestamp", "timestamptz", "'2024-01-01 10:00'"),
        ("copy", "numeric(9,3)", "numeric(9,1)", "1.125"),
    ] {
        let db = Db::new(Kind::Postgres);
        for table in ["source", "copy"] {
            db.run(&format!(
                "CREATE TABLE {table} (id int PRIMARY KEY, n {before})"
            ));
        }
        db.insert("source", (1..=40).map(|id| format!("{id}, {value}")));
        let change = || _ = db.run(&format!("ALTER TABLE {table} ALTER n TYPE {after}"));
        let (_site, outcome) = with_a_change_half_way(&db, &copy_step("chunk = 5"), change);
        outcome
            .exits(1)
            .says(&format!("{table}.n changed its type"));
        assert_eq!(db.count("copy"), 5);
    }
}
