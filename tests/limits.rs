//! Kindness to a live database, and splitting.

use std::time::Instant;

use crate::support::*;

#[test]
fn the_rate_holds_over_all_workers() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(db.with_source(1500), &copy_step("rate = 500")).clustered();
    let _workers = [site.worker(), site.worker(), site.worker()];
    let began = Instant::now();
    site.run();
    assert!(began.elapsed().as_secs_f64() > 2.9);
    db.assert_copied_once();
}

#[test]
fn max_running_holds_over_all_workers() {
    let db = Db::new(Kind::Postgres);
    db.with_source(12)
        .run("CREATE TABLE spans (began timestamptz, ended timestamptz)");
    let sql = "INSERT INTO spans SELECT statement_timestamp(), clock_timestamp() FROM source, \
        pg_sleep(0.25) WHERE :range";
    let site = Site::new(
        &db,
        &step(&format!(
            "partition = {{ table = \"source\", size = 1 }}\nmax_running = 2\nsql = \"{sql}\""
        )),
    )
    .clustered();
    let _workers = [site.worker(), site.worker(), site.worker()];
    site.run();
    assert_eq!(
        db.one(
            "SELECT max((SELECT count(*) FROM spans b WHERE b.began <= a.began AND \
        a.began < b.ended)) FROM spans a"
        ),
        "2"
    );
}

#[test]
fn throttle_changes_a_run_under_way() {
    let db = Db::new(Kind::Sqlite);
    let site = Site::new(db.with_source(2000), &copy_step("rate = 1"));
    let run = site.start("run job.toml");
    site.until_waiting_for("rate = 1");
    site.partwise("throttle 1 --rate 1000000 --max-running 1")
        .exits(0);
    run.wait().exits(0);
    db.assert_copied_once();
}

/// A session that holds the lock until it is dropped, and its id.
fn lock_a_row(db: &Db) -> (impl Sized + use<>, String) {
    let mut holder = db.session();
    holder
        .try_rows("BEGIN; UPDATE source SET n = n WHERE id = 15")
        .unwrap();
    let id = holder
        .try_rows(db.pick(
            "SELECT pg_backend_pid()",
            "SELECT CONNECTION_ID()",
            "SELECT 1",
        ))
        .unwrap()
        .remove(0);
    (holder, id)
}

fn no_chunk_starts_during_pause_while(db: &Db) {
    db.with_source(20)
        .run("CREATE TABLE replica (seconds INTEGER); INSERT INTO replica VALUES (9)");
    let site = Site::new(
        db,
        &copy_step("pause_while = \"SELECT seconds > 5 FROM replica\""),
    );
    let run = site
        .start("run job.toml")
        .once_it_says("waiting for pause_while");
    assert_eq!(db.count("copy"), 0);
    db.run("UPDATE replica SET seconds = 0");
    run.wait().exits(0);
    db.assert_copied_once();
}
on_each_database!(no_chunk_starts_during_pause_while);

fn a_lock_is_named_and_waited_for(db: &Db) {
    let site = Site::new(
        db.with_source(20),
        &increment_step("partition = { table = \"source\" }\nattempts = 1"),
    );
    let (holder, holder_id) = lock_a_row(db);
    let run = site.start("run job.toml");
    site.until_waiting_for(&if db.kind == Kind::Sqlite {
        "holds the lock".into()
    } else {
        format!("held by session {holder_id}")
    });
    drop(holder);
    run.wait().exits(0);
    db.assert_incremented(1);
}
on_each_database!(a_lock_is_named_and_waited_for);

#[test]
fn a_chunk_gives_way_at_its_lock_timeout_and_names_the_holder() {
    for db in [Kind::Postgres, Kind::MySql].map(Db::new) {
        let site = Site::new(
            db.with_source(20),
            &increment_step(
                "partition = { table = \"source\", count = 1 }\nlock_timeout = \"200ms\"\n\
                 attempts = 1",
            ),
        );
        let (holder, holder_id) = lock_a_row(&db);
        let run = site.start("run job.toml");
        until("a third try", || {
            site.partwise("partitions 1 --json")
                .stdout
                .contains("\"attempt\": 3")
        });
        let cause = format!("gave way to a lock in database app, held by session {holder_id}");
        until("the holder's name", || {
            site.partwise("partitions 1 --json").stdout.contains(&cause)
        });
        drop(holder);
        run.wait().exits(0);
        db.assert_incremented(1);
    }
}

#[test]
fn a_straggler_is_split_for_idle_slots() {
    let db = Db::new(Kind::Postgres);
    let sql = "UPDATE source SET n = n + 1 WHERE :range AND pg_sleep(CASE WHEN id <= 400 THEN \
        0.015 ELSE 0 END) IS NOT NULL";
    let site = Site::new(
        db.with_source(1600),
        &step(&format!(
            "partition = {{ table = \"source\", count = 4 }}\nsql = \"{sql}\""
        )),
    )
    .with("PARTWISE_SLOTS", "4");
    assert!(site.run()["partitions"]["total"].as_i64() > Some(5));
    db.assert_incremented(1);
}
