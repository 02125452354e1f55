//! `since`. Its targets have no key, so that a repeat shows.

use rustix::process::Signal;

use super::*;

fn by_id(keys: &str) -> String {
    copy_step(keys).replace("table = \"source\"", "table = 'source', since = 'id'")
}

fn add(db: &Db, ids: std::ops::RangeInclusive<i64>) {
    db.insert("source", ids.map(|id| format!("{id}, 0")));
}

/// `event` has a time in whole seconds, and `history` gets each of its versions.
fn with_events(db: &Db) -> Site {
    let time = db.pick("timestamp(0)", "DATETIME", "DATETIME");
    db.run(&format!(
        "CREATE TABLE event (id INTEGER NOT NULL PRIMARY KEY, n INTEGER, at {time});
         CREATE INDEX by_time ON event (at); CREATE TABLE history (id INTEGER, n INTEGER)"
    ));
    Site::new(
        db,
        &step("read = { table = 'event', since = 'at' }\nwrite = { table = 'history' }"),
    )
}

fn history(db: &Db) -> String {
    db.rows("SELECT id, n FROM history ORDER BY id, n")
        .join(" ")
}

fn each_version_is_taken_once_and_so_is_a_tie_at_the_mark(db: &Db) {
    let site = with_events(db);
    db.run(
        "INSERT INTO event VALUES (5, 0, '2024-01-01 10:00:00'), (6, 0, '2024-01-02 10:00:00'),
         (7, 0, NULL), (8, 0, '2999-01-01 00:00:00')",
    );
    site.partwise("run job.toml")
        .exits(0)
        .says("1 rows have NULL in at")
        .says("in the future");
    assert_eq!(site.run()["read"], 0);
    db.run(
        "INSERT INTO event VALUES (1, 0, '2024-01-02 10:00:00');
         UPDATE event SET n = 1, at = '2024-01-02 10:00:00' WHERE id = 5",
    );
    site.run();
    assert_eq!(history(db), "1|0 5|0 5|1 6|0");
    assert_eq!(
        site.list("marks job.toml")[0]["mark"],
        "2024-01-02 10:00:00"
    );

    // Twice in what may be one second of the server's clock.
    for n in [2, 3] {
        db.run(&format!(
            "UPDATE event SET n = {n}, at = CURRENT_TIMESTAMP WHERE id = 6"
        ));
        site.run();
    }
    assert_eq!(history(db), "1|0 5|0 5|1 6|0 6|2 6|3");
}
on_each_database!(each_version_is_taken_once_and_so_is_a_tie_at_the_mark);

#[test]
fn a_row_that_joins_a_large_tie_is_taken_or_fails_the_step() {
    let db = Db::new(Kind::Sqlite);
    let site = with_events(&db);
    let at_mark = |id| format!("{id}, 0, '2024-01-01 10:00:00'");
    db.insert("event", (2..900).map(at_mark));
    site.run();
    db.insert("event", [at_mark(900)]);
    assert_eq!(site.run()["written"], 1);
    db.insert("event", [at_mark(1)]);
    site.refuses(1, "1 more rows have at = 2024-01-01 10:00:00");
}

fn a_writer_that_commits_late_is_waited_for(db: &Db) {
    let site = Site::new(db.with_source(3), &by_id(""));
    let mut late = db.session();
    late.try_rows("BEGIN; INSERT INTO source VALUES (4, 0), (9, 0)")
        .unwrap();
    add(db, 5..=6);
    let run = site.start("run job.toml");
    site.until_waiting_for("an open writer");
    late.try_rows("COMMIT").unwrap();
    run.wait().exits(0);
    db.assert_copied_once();
}

#[test]
fn a_writer_that_commits_late_is_waited_for_on_postgres() {
    a_writer_that_commits_late_is_waited_for(&Db::new(Kind::Postgres));
}

#[test]
fn a_writer_that_commits_late_is_waited_for_on_mysql() {
    a_writer_that_commits_late_is_waited_for(&Db::new(Kind::MySql));
}

#[test]
fn a_transaction_that_has_yet_to_write_holds_the_mark_back() {
    let db = Db::new(Kind::Postgres);
    let site = with_events(&db);
    db.run("ALTER TABLE event ALTER at TYPE timestamptz; INSERT INTO event VALUES (1, 0, now())");
    let mut slow = db.session();
    slow.try_rows("BEGIN; SELECT 1").unwrap();
    db.run("INSERT INTO event VALUES (2, 0, now())");
    site.partwise("run job.toml")
        .exits(0)
        .says("left for the next run");
    slow.try_rows("INSERT INTO event VALUES (3, 0, now()); COMMIT")
        .unwrap();
    site.run();
    assert_eq!(history(&db), "1|0 2|0 3|0");
}

#[test]
fn an_account_that_only_reads_is_told_what_it_cannot_see() {
    for (kind, is_warned) in [(Kind::Postgres, false), (Kind::MySql, true)] {
        let [old, new] = [kind, Kind::Sqlite].map(Db::new);
        new.run("CREATE TABLE copy (id BIGINT, n INTEGER)");
        let site = across(
            old.with_source(9),
            &new,
            "",
            "table = 'source', since = 'id', lag = 2",
            "table = 'copy'",
        );
        let site = site.with("APP_URL", &old.account("SELECT", &["source"]));
        let warnings = site.run()["warnings"].to_string();
        assert_eq!(warnings.contains("PROCESS"), is_warned, "{warnings}");
        assert_eq!(new.one("SELECT count(*), max(id) FROM copy"), "7|7");
    }
}

fn a_new_run_finishes_what_a_pruned_one_left(db: &Db) {
    let site = Site::new(
        db.with_source(40),
        &by_id("chunk = 4\npartition = { count = 3 }"),
    );
    site.killed_at("after-commit", 3);
    site.partwise("cancel 1").exits(0);
    site.partwise("prune --older-than 0s")
        .exits(0)
        .says("removed 1");
    assert_ne!(site.list("marks job.toml")[0]["unfinished"], 0);
    add(db, 41..=50);
    for point in ["before-mark", "after-mark", "before-commit"] {
        site.killed_at(point, 0);
    }
    // A run that goes on takes what has come since, too.
    add(db, 51..=55);
    site.run();
    db.assert_copied_once();
    site.partwise("run job.toml --redo work")
        .exits(2)
        .says("marks");
}
on_each_database!(a_new_run_finishes_what_a_pruned_one_left);

#[test]
fn two_runs_that_meet_on_a_range_write_each_row_once() {
    let db = Db::new(Kind::Postgres);
    let job = format!(
        "overlap = true\n{}",
        by_id("chunk = 5\npartition = { count = 1 }")
    );
    let site = Site::new(db.with_source(40), &job)
        .with_postgres_store()
        .with("PARTWISE_LEASE", "60s");
    let first = site
        .start_failing(
            "run job.toml --key a",
            "before-checkpoint=2*off->1*return(freeze)",
        )
        .once_frozen();
    add(&db, 41..=45);
    site.partwise("run job.toml --key b").exits(0);
    first.signal(Signal::CONT);
    first.wait().exits(0);
    db.assert_copied_once();
}

fn totals_are_added_once_beside_their_rows(db: &Db) {
    db.with_source(20).run("CREATE TABLE total (ids BIGINT)");
    let totals = "\n[[step.write]]\ntable = 'total'\naggregate = { ids = 'sum(id)' }\nmode = 'add'";
    let site = Site::new(db, &(by_id("chunk = 4") + totals));
    site.killed_at("while-merging", 0);
    site.partwise("cancel 1").exits(0);
    assert_eq!(db.count("copy"), 0);
    site.run();
    add(db, 21..=30);
    site.killed_at("after-step-ends", 0);
    site.run();
    site.run();
    db.assert_copied_once();
    assert_eq!(db.one("SELECT ids FROM total"), "465");
}
on_each_database!(totals_are_added_once_beside_their_rows);

#[test]
fn each_row_goes_into_one_file_whenever_its_run_is_cancelled() {
    let db = Db::new(Kind::Sqlite);
    let job = step(
        "read = { table = 'source', since = 'id', select = 'id' }\nwrite = { file = 'out/{run}.csv' }",
    );
    let site = Site::new(db.with_source(1), &job);
    for (run, point) in [
        (1, "before-rename"),
        (2, "after-rename"),
        (3, "after-rename"),
    ] {
        site.killed_at(point, 0);
        if run == 3 {
            std::fs::rename(site.path("out/3.csv"), site.path("fetched.csv")).unwrap();
        }
        site.partwise(&format!("cancel {run}")).exits(0);
        add(&db, run + 1..=run + 1);
    }
    site.refuses(1, "--published work");
    site.partwise("marks job.toml --published work").exits(0);
    site.run();
    site.run();
    assert_eq!(site.names_in("out"), ["2.csv", "4.csv"]);
    let files = ["out/2.csv", "fetched.csv", "out/4.csv"].map(|name| site.read(name));
    assert_eq!(files, ["id\n1\n2\n", "id\n3\n", "id\n4\n"]);

    site.edit("{run}", "4");
    add(&db, 5..=5);
    site.refuses(1, "{run}");
}

#[test]
fn a_run_whose_files_were_given_up_can_go_on_after_another() {
    let db = Db::new(Kind::Sqlite);
    let job = step(
        "read = { table = 'source', since = 'id', select = 'id' }\nwrite = { file = 'out/{run}.csv' }",
    );
    let site = Site::new(db.with_source(1), &job);
    site.start_failing("run job.toml --key a", "before-rename=return(fail)")
        .wait()
        .exits(1);
    site.partwise("marks job.toml --unpublished work").exits(0);
    site.partwise("run job.toml --key b").exits(0);
    add(&db, 2..=2);
    site.partwise("resume 1").exits(1).says("run again");
    site.partwise("resume 1").exits(0);
    let files = ["out/2.csv", "out/1.csv"].map(|name| site.read(name));
    assert_eq!(files, ["id\n1\n", "id\n2\n"]);
}

#[test]
fn a_reject_outlives_prune_and_is_written_once() {
    let db = Db::new(Kind::Sqlite);
    let site = with_events(&db);
    site.edit(
        "write =",
        "skip_limit = 2\nprocess = { where = '1 / n > 0' }\nwrite =",
    );
    db.run("INSERT INTO event VALUES (1, 0, '2024-01-01 10:00:00'), (2, 0, '2024-01-01 10:00:00')");
    site.run();
    site.partwise("prune --older-than 0s")
        .exits(0)
        .says("run 1 stays");
    db.run("UPDATE event SET n = 1; UPDATE event SET at = '2024-01-02 10:00:00' WHERE id = 2");
    site.run();
    site.partwise("rejects 1 --replay").exits(0);
    assert_eq!(history(&db), "1|1 2|1");
}

#[test]
fn a_mark_belongs_to_its_source_and_can_be_moved() {
    let [db, other, new] = [Kind::Sqlite; 3].map(Db::new);
    db.with_source(10).run("UPDATE source SET n = id % 2");
    let read = "table = 'source', since = 'id', where = 'n = :n'";
    let site = across(
        &db,
        &new,
        "",
        read,
        "table = 'copy', mode = 'upsert', create = true",
    );
    site.write(
        "job.toml",
        format!(
            "[params]\nn = {{ type = 'integer' }}\nday = {{ default = 'a' }}\n{}",
            site.read("job.toml")
        ),
    );
    let read_by = |flags: &str| {
        site.partwise(&format!("run job.toml --json {flags}"))
            .exits(0)
            .json()["steps"][0]["read"]
            .clone()
    };
    assert_eq!(
        ["-p n=0", "-p n=1", "-p n=1 -p day=b"].map(read_by),
        [5, 5, 0]
    );
    site.partwise("marks job.toml -p n=1 --set work=6").exits(0);
    site.partwise("plan job.toml -p n=1")
        .exits(0)
        .says("about 2 rows");
    assert_eq!(read_by("-p n=1 --again"), 2);

    new.run("DROP TABLE copy");
    site.partwise("run job.toml -p n=1 --again")
        .exits(1)
        .says("--set work=");
    site.partwise("marks job.toml -p n=1 --set work=").exits(0);
    assert_eq!(read_by("-p n=1"), 5);
    let site = site.with("APP_URL", &other.with_source(20).url);
    site.partwise("run job.toml -p n=0 -p day=c")
        .exits(1)
        .says("another database");
}

#[test]
fn a_mark_that_is_set_back_keeps_the_unfinished_rows_behind_it() {
    let db = Db::new(Kind::Sqlite);
    let site = Site::new(
        db.with_source(20),
        &by_id("chunk = 4\npartition = { count = 1 }"),
    );
    site.killed_at("after-commit", 0);
    site.partwise("cancel 1").exits(0);
    site.partwise("marks job.toml --set work=10").exits(0);
    site.run();
    db.assert_copied_once();
}

#[test]
fn times_that_sqlite_would_not_sort_are_refused() {
    for (first, second) in [
        ("'2024-05-01T09:00:00'", "'2024-05-01 11:00:00'"),
        ("'2024-10-27 02:50:00+02:00'", "'2024-10-27 02:10:00+01:00'"),
        ("'2024-05-01 09:00:00'", "1714561200"),
    ] {
        let db = Db::new(Kind::Sqlite);
        let site = with_events(&db);
        db.run(&format!("INSERT INTO event VALUES (1, 0, {first})"));
        site.run();
        db.run(&format!("INSERT INTO event VALUES (2, 0, {second})"));
        site.refuses(1, "spelled in two ways");
        site.edit("read = { table = 'event'", "partition.by = 'id'\nread = { query = \"SELECT id, n, datetime(at, 'auto') AS at FROM event\"");
        site.partwise("marks job.toml --set work=").exits(0);
        db.run("DELETE FROM history");
        site.run();
        assert_eq!(history(&db), "1|0 2|0");
    }
}

#[test]
fn an_id_from_a_sequence_of_its_own_is_waited_for() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(
        db.with_source(1).run("CREATE SEQUENCE shared START 2"),
        &by_id(""),
    );
    let mut late = db.session();
    late.try_rows("BEGIN; SELECT nextval('shared')").unwrap();
    add(&db, 3..=3);
    let run = site.start("run job.toml");
    site.until_waiting_for("an open writer");
    late.try_rows("INSERT INTO source VALUES (2, 0); COMMIT")
        .unwrap();
    run.wait().exits(0);
    db.assert_copied_once();
}

#[test]
fn a_mark_is_not_taken_for_other_tables_or_values() {
    let db = Db::new(Kind::Sqlite);
    db.with_source(2)
        .run("CREATE TABLE other AS SELECT * FROM source");
    let keys = "read = { query = 'SELECT * FROM source WHERE n = :n', since = 'id' }
        partition = { by = 'id' }\nwrite = { table = 'copy' }";
    let job = format!(
        "params.n = {{ type = 'integer', default = 0 }}\n{}",
        step(keys)
    );
    let site = Site::new(&db, &job);
    site.run();
    // The same parameters, and yet a new run.
    add(&db, 3..=3);
    site.run();
    db.assert_copied_once();
    let of_clock = job.replace("'integer', default = 0", "'date', default = 'today'");
    let shared = job.replace(" WHERE n = :n", "");
    for (changed, words) in [
        (job.replace("FROM source", "FROM other"), "in another table"),
        (job.replace("'copy'", "'other'"), "other target tables"),
        (of_clock, "moves with the clock"),
        (
            shared + "\nprocess = { where = 'n = :n' }",
            "share one mark",
        ),
    ] {
        site.write("job.toml", changed);
        site.partwise("run job.toml --fresh").exits(1).says(words);
    }
}

#[test]
fn a_sync_whose_proof_has_failed_takes_the_next_nights_rows() {
    let db = Db::new(Kind::Sqlite);
    let proof = "[[step]]\nname = 'proof'\nassert = 'SELECT count(*) > 1 FROM copy'";
    let site = Site::new(db.with_source(1), &format!("{}\n{proof}", by_id("")));
    site.partwise("run job.toml").exits(1);
    add(&db, 2..=2);
    site.partwise("run job.toml").exits(0).hides("unfinished");
    db.assert_copied_once();
}
