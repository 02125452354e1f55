//! Row writers and aggregates in one step. The totals are always those of the rows that were kept.

use rustix::process::Signal;

use crate::support::*;

const TOTALS: &str = "[[step.write]]\ntable = 'total'\ngroup_by = 'id % 3 AS k'
                      aggregate = { ids = 'sum(id)', taken = 'count(*)' }";

fn with_totals(db: &Db, keys: &str) -> Site {
    db.run("CREATE TABLE total (k BIGINT, ids BIGINT, taken BIGINT)");
    Site::new(db, &format!("{}{TOTALS}", copy_step(keys)))
}

#[track_caller]
fn assert_totals_are_those_of(db: &Db, rows: &str) {
    assert_eq!(
        db.rows("SELECT * FROM total ORDER BY 1"),
        db.rows(&format!(
            "SELECT id % 3, sum(id), count(*) FROM {rows} GROUP BY 1 ORDER BY 1"
        ))
    );
}

fn a_row_that_any_writer_refuses_is_in_no_table_and_no_total(db: &Db) {
    db.with_source(40)
        .run("CREATE TABLE big (id BIGINT CHECK (id NOT IN (2, 35)))");
    for merge in ["atomic", "parallel"] {
        db.run("DROP TABLE IF EXISTS total; DELETE FROM copy; DELETE FROM big");
        let keys = format!(
            "skip_limit = 2\nchunk = 7\nmerge = '{merge}'\n[[step.write]]\ntable = 'big'\nif = 'id > 30'"
        );
        let site = with_totals(db, &keys);
        site.edit("taken = 'count(*)'", "taken = 'count(1 / (id - 12))'");
        let step = site.run();
        assert_eq!(
            (counts(&step), &step["aggregated"]),
            ([40, 0, 2, 41], &38.into())
        );
        assert_eq!(
            [
                db.count("copy WHERE id NOT IN (12, 35)"),
                db.count("copy"),
                db.count("big")
            ],
            [38, 38, 9]
        );
        assert_totals_are_those_of(db, "copy");
        site.partwise("rejects 1 --replay")
            .exits(2)
            .says("--redo work");
    }
}
on_each_database!(a_row_that_any_writer_refuses_is_in_no_table_and_no_total);

#[test]
fn a_row_that_cannot_be_summed_is_not_written() {
    let db = Db::new(Kind::Sqlite);
    db.with_source(3).run(
        "UPDATE source SET n = 'many' WHERE id = 2; DROP TABLE copy; CREATE TABLE copy (id, n)",
    );
    let site = with_totals(&db, "skip_limit = 1");
    site.edit("sum(id)", "sum(n)");
    site.run();
    assert_eq!(db.rows("SELECT id FROM copy ORDER BY id"), ["1", "3"]);
}

#[test]
fn a_row_that_a_trigger_drops_or_a_statement_misses_is_in_no_total() {
    let db = Db::new(Kind::Sqlite);
    db.with_source(40).run(
        "CREATE TRIGGER sieve BEFORE INSERT ON copy WHEN new.id % 7 = 0 BEGIN SELECT RAISE(IGNORE); END",
    );
    let site = with_totals(&db, "");
    assert_eq!(counts(&site.run())[1], 5);
    assert_totals_are_those_of(&db, "copy");

    db.run("DELETE FROM total");
    site.edit(
        "table = \"copy\"",
        "sql = 'UPDATE copy SET n = 1 WHERE id = :id AND id > 20'",
    );
    site.run();
    assert_totals_are_those_of(&db, "copy WHERE id > 20");
}

#[test]
fn rows_that_wait_for_their_parents_are_summed_once_they_are_written() {
    let db = Db::new(Kind::Postgres);
    db.with_source(30).run(
        "UPDATE source SET n = CASE id WHEN 30 THEN NULL WHEN 1 THEN 99 ELSE id + 1 END;
         DROP TABLE copy; CREATE TABLE copy (id BIGINT PRIMARY KEY, n BIGINT REFERENCES copy)",
    );
    assert_eq!(
        counts(&with_totals(&db, "skip_limit = 1\nchunk = 4").run())[2],
        1
    );
    assert_totals_are_those_of(&db, "source WHERE id > 1");
}

fn a_fault_between_the_sums_and_the_rows_repeats_neither(db: &Db) {
    let site = with_totals(db.with_source(30), "chunk = 4\npartition = { count = 2 }");
    for point in [
        "after-write",
        "after-blob",
        "before-checkpoint",
        "after-commit",
        "before-complete",
        "while-merging",
    ] {
        let skipped = if point.starts_with("after") { 2 } else { 0 };
        for fault in ["kill", "outage"] {
            db.run("DELETE FROM copy; DELETE FROM total");
            let setting = format!("{point}={skipped}*off->1*return({fault})");
            let outcome = site
                .start_failing("run job.toml", &setting)
                .wait()
                .says("reached failpoint");
            if outcome.code.is_none() {
                site.run();
            }
            db.assert_copied_once();
            assert_totals_are_those_of(db, "source");
        }
    }
}
on_each_database!(a_fault_between_the_sums_and_the_rows_repeats_neither);

#[test]
fn a_store_that_has_lost_sums_or_holds_a_dead_trys_fails_the_step() {
    for (point, chunk) in [("after-write", "4"), ("after-blob", "5")] {
        let db = Db::new(Kind::Postgres);
        let site = with_totals(db.with_source(30), "chunk = 4\npartition = { count = 1 }");
        let site = site.with_postgres_store().with("PARTWISE_SLOTS", "1");
        site.start_failing("run job.toml", &format!("{point}=1*off->1*return(kill)"))
            .wait();
        site.store().back_up();
        // The second chunk commits, with other rows than the dead try had summed.
        site.edit("chunk = 4", &format!("chunk = {chunk}"));
        site.start_failing("run job.toml", "after-commit=1*return(kill)")
            .wait();
        site.store().restore();
        site.refuses(1, "the state store has lost some of the results");
        assert_eq!(db.count("total"), 0);
    }
}

#[test]
fn a_store_that_goes_back_under_a_partition_that_is_about_to_complete_fails_the_step() {
    let db = Db::new(Kind::Postgres);
    let site = with_totals(db.with_source(30), "partition = { count = 1 }").with_postgres_store();
    let site = site
        .with("PARTWISE_SLOTS", "1")
        .with("PARTWISE_LEASE", "60s");
    let freezes = "after-confirm=1*return(freeze);before-complete=1*return(freeze)";
    let run = site.start_failing("run job.toml", freezes).once_frozen();
    site.store().back_up();
    run.signal(Signal::CONT);
    let run = run.once_it_says("failpoint before-complete").once_frozen();
    site.store().restore();
    run.signal(Signal::CONT);
    run.wait()
        .exits(1)
        .says("the state store has lost some of the results");
}

#[test]
fn totals_that_the_store_has_forgotten_are_not_written_again_by_another_merge() {
    let db = Db::new(Kind::Postgres);
    let site = with_totals(db.with_source(30), "partition = { count = 1 }").with_postgres_store();
    let site = site.with("PARTWISE_SLOTS", "1");
    site.start_failing("run job.toml", "before-phase=return(kill)")
        .wait();
    site.store().back_up();
    site.start_failing("run job.toml", "after-commit=return(kill)")
        .wait();
    site.store().restore();
    site.edit("name = \"work\"", "name = 'work'\nmerge = 'parallel'");
    site.refuses(1, "the state store has gone back in time");
    assert_totals_are_those_of(&db, "source");
}

#[test]
fn totals_may_not_replace_the_steps_own_rows() {
    let db = Db::new(Kind::Sqlite);
    let writer = "[[step.write]]\ntable = 'copy'\naggregate = { n = 'count(*)' }\nmode = 'replace'\nall = true";
    Site::new(db.with_source(3), &copy_step(writer)).refuses(1, "could delete the rows");
}
