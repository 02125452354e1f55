//! Tiny partitions share one flush of PostgreSQL's log. A crash before it costs no row.

use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

const ROWS: i64 = 600;
/// So late that only a commit's own flush reaches the disk.
const SLOW_LOG_WRITER: &str = "-c wal_writer_delay=10s -c wal_writer_flush_after=1GB";

fn tiny_partitions(db: &Db) -> Site {
    let job = increment_step("partition = { table = 'source', size = 1 }");
    Site::new(db.with_source(ROWS), &job).with("PARTWISE_SLOTS", "1")
}

/// Crashes the server while the run stands at a point, and returns how many commits that undid.
/// The run goes on a `pause` later.
fn crash_at(server: &OwnServer, point: &str, pause: Duration) -> i64 {
    let db = server.database();
    let site = tiny_partitions(&db);
    let points = format!("{point}->1*return(freeze)");
    let run = site.start_failing("run job.toml", &points).once_frozen();
    let done = || db.session().try_rows("SELECT sum(n) FROM source").unwrap()[0].parse::<i64>();
    let before = done().unwrap();
    server.crash();
    let after = done().unwrap();
    std::thread::sleep(pause);
    run.signal(Signal::CONT);
    run.wait().exits(0);
    db.assert_incremented(1);
    assert_eq!(site.status()["steps"][0]["written"], ROWS);
    before - after
}

#[test]
fn own_server_crash_undoes_only_commits_that_the_store_has_not_heard_of() {
    let server = OwnServer::start_with(Kind::Postgres, SLOW_LOG_WRITER);
    // After a second the claim has had its time, and meets the crash in its flush, not in a chunk.
    for pause in [Duration::ZERO, Duration::from_secs(1)] {
        // A point may fall on the last partition of a claim, which flushes.
        let mut points = (100..104).map(|commits| format!("after-commit={commits}*off"));
        assert!(points.any(|point| crash_at(&server, &point, pause) > 0));
    }
    assert_eq!(
        crash_at(&server, "before-complete=3*off", Duration::ZERO),
        0
    );
}

#[test]
fn own_server_claim_that_is_cut_short_flushes_before_it_reports() {
    let server = OwnServer::start_with(Kind::Postgres, SLOW_LOG_WRITER);
    let db = server.database();
    let site = tiny_partitions(&db);
    // The third claim has had its time after its second partition, and hands the others back.
    let points = "after-commit=10*off->1*sleep(600);before-hand-back=1*return(freeze)";
    let run = site.start_failing("run job.toml", points).once_frozen();
    server.crash();
    run.signal(Signal::CONT);
    run.wait().exits(0);
    db.assert_incremented(1);
}

#[test]
fn a_partition_that_fails_loses_none_of_those_before_it_in_its_claim() {
    let db = Db::new(Kind::Postgres);
    let site = tiny_partitions(&db);
    db.run("ALTER TABLE source ADD CONSTRAINT stop CHECK (id <> 200 OR n = 0)");
    site.refuses(1, "stop");
    let written = db.count("source WHERE n = 1");
    assert_eq!(site.status()["steps"][0]["written"], written);
    db.run("ALTER TABLE source DROP CONSTRAINT stop");
    assert_eq!(site.run()["written"], ROWS);
    db.assert_incremented(1);
}
