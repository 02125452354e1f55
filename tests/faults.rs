//! Workers and coordinators that die or freeze, and servers that go away.

use rustix::process::Signal;

use crate::support::*;

const ONE: &str = "partition = { table = \"source\", count = 1 }\nchunk = 10";
const STEADY: &str = "partition = { count = 4 }\nchunk = 10\nrate = 200\nattempts = 1";

/// When it wakes, its heartbeat does not call it off, so the protocol alone has to stop it.
fn frozen_at(site: &Site, point: &str, skipped: u32) -> Process {
    let setting = format!(
        "{point}={skipped}*off->1*return(freeze);before-telling-of-loss=return(outage);\
         before-report=return(outage)"
    );
    site.start_failing("worker", &setting).once_frozen()
}

/// Lets it do all that it would with its old claim, which ends where it would report.
fn wake_and_drain(sleeper: Process) {
    let ended_claims = || sleeper.output().matches("before-report").count();
    let before = ended_claims();
    sleeper.signal(Signal::CONT);
    until("the end of the sleeper's claim", || ended_claims() > before);
    sleeper.signal(Signal::TERM);
    sleeper.wait().exits(0).hides("ERROR");
}

fn a_killed_workers_partition_goes_on_from_its_last_chunk(db: &Db) {
    let site = Site::new(db.with_source(100), &increment_step(ONE)).clustered();
    let run = site.start("run job.toml");
    site.start_failing("worker", "before-commit=3*off->return(kill)")
        .wait();
    let _successor = site.worker();
    run.wait().exits(0);
    db.assert_incremented(1);
    assert_eq!(site.list("partitions 1")[0]["attempt"], 2);
}
on_each_database!(a_killed_workers_partition_goes_on_from_its_last_chunk);

#[test]
fn a_frozen_worker_loses_its_locks_and_commits_nothing() {
    for db in [Kind::Postgres, Kind::MySql].map(Db::new) {
        let site = Site::new(db.with_source(100), &increment_step(ONE)).clustered();
        let run = site.start("run job.toml");
        let sleeper = frozen_at(&site, "before-commit", 3);
        let _successor = site.worker();
        run.wait().exits(0);
        wake_and_drain(sleeper);
        db.assert_incremented(1);
    }
}

#[test]
fn a_step_that_is_skipped_under_a_frozen_worker_commits_nothing_more() {
    for db in [Kind::Postgres, Kind::MySql].map(Db::new) {
        let site = Site::new(db.with_source(100), &increment_step(ONE)).clustered();
        let run = site.start("run job.toml");
        let sleeper = frozen_at(&site, "before-commit", 3);
        drop(run);
        site.partwise("run job.toml --skip work").exits(0);
        wake_and_drain(sleeper);
        assert_eq!(db.one("SELECT sum(n) FROM source"), "30");
    }
}

/// The store goes back, so both workers are on the first try of the same task.
#[test]
fn a_woken_worker_leaves_its_successors_draft_alone() {
    let db = Db::new(Kind::Sqlite);
    let export = "read = { table = \"source\", select = \"id\" }\nwrite = { file = \"out.csv\" }";
    let site = Site::new(db.with_source(3), &step(export)).clustered();
    site.partwise("run job.toml --detach").exits(0);
    site.store().back_up();
    let coordinator = site.coordinator();
    let sleeper = frozen_at(&site, "while-merging", 0);
    drop(coordinator);
    site.store().restore();

    let site = site.with("PARTWISE_LEASE", "60s");
    let run = site.start("run job.toml");
    let successor = site
        .start_failing("worker", "while-merging=1*return(freeze)")
        .once_frozen();
    wake_and_drain(sleeper);
    successor.signal(Signal::CONT);
    run.wait().exits(0);
    assert_eq!(site.read("out.csv"), "id\n1\n2\n3\n");
    let mode = |name| site.path(name).metadata().unwrap().permissions();
    assert_eq!(mode("out.csv"), mode("job.toml"));
}

#[test]
fn an_export_that_is_skipped_under_a_frozen_worker_publishes_nothing() {
    let db = Db::new(Kind::Sqlite);
    let export = "read = { table = \"source\" }\nwrite = { file = \"out/rows.csv\" }";
    let site = Site::new(db.with_source(3), &step(export)).clustered();
    let run = site.start("run job.toml");
    let sleeper = frozen_at(&site, "before-rename", 0);
    drop(run);
    site.partwise("run job.toml --skip work").exits(0);
    wake_and_drain(sleeper);
    assert_eq!(site.path("out").read_dir().unwrap().count(), 0);
}

#[test]
fn a_completed_step_that_skip_has_named_is_replayed_all_the_same() {
    let db = Db::new(Kind::Postgres);
    let site = with_a_reject(&db);
    let later = "\n[[step]]\nname = \"later\"\ncommand = [\"test\", \"-e\", \"ready\"]";
    site.write("job.toml", site.read("job.toml") + later);
    site.partwise("run job.toml").exits(1);
    site.write("ready", "");
    site.partwise("run job.toml --skip work").exits(0);
    db.run("ALTER TABLE copy DROP CONSTRAINT picky");
    site.partwise("rejects 1 --replay").exits(0);
    db.assert_copied_once();
}

/// A job that sets one row aside, until the constraint `picky` is dropped.
fn with_a_reject(db: &Db) -> Site {
    db.with_source(3)
        .run("ALTER TABLE copy ADD CONSTRAINT picky CHECK (id <> 2)");
    Site::new(db, &copy_step("skip_limit = 1")).with_postgres_store()
}

#[test]
fn a_clean_up_that_slept_past_its_run_spares_a_replays_checkpoint() {
    for point in ["before-clean-up", "before-ledger-closes"] {
        let db = Db::new(Kind::Postgres);
        let site = with_a_reject(&db);
        let setting = format!("{point}=1*return(freeze)");
        let sleeper = site.start_failing("run job.toml", &setting).once_frozen();
        site.run();
        db.run("ALTER TABLE copy DROP CONSTRAINT picky");
        let replay = site
            .start_failing("rejects 1 --replay", "after-commit=return(freeze)")
            .once_frozen();
        drop(replay);
        sleeper.signal(Signal::CONT);
        sleeper.wait().exits(0);
        db.assert_copied_once();
    }
}

#[test]
fn a_run_that_is_being_pruned_cannot_be_replayed() {
    let db = Db::new(Kind::Postgres);
    let site = with_a_reject(&db);
    site.run();
    db.run("ALTER TABLE copy DROP CONSTRAINT picky");
    site.start_failing("prune --older-than 0s", "while-pruning=return(kill)")
        .wait();
    site.partwise("rejects 1 --replay")
        .exits(2)
        .says("has begun to remove run 1");
    assert_eq!(db.count("copy"), 2);
    site.partwise("prune --older-than 0s").says("removed 1");
    assert_eq!(db.count("partwise_checkpoint"), 0);
}

#[test]
fn a_worker_frozen_inside_copy_loses_its_session() {
    let db = Db::new(Kind::Postgres);
    db.with_source(0).run(
        "ALTER TABLE source ADD pad text; ALTER TABLE copy ADD pad text; INSERT \
        INTO source SELECT n, 0, repeat('x', 1000) FROM generate_series(1, 40000) n",
    );
    let site = Site::new(&db, &copy_step("partition = { count = 1 }\nchunk = 40000")).clustered();
    let copying = || {
        db.count(
            "pg_stat_activity WHERE datname = current_database() AND query LIKE 'COPY (%' \
            AND state = 'active'",
        )
    };
    let run = site.start("run job.toml");
    let _sleeper = frozen_at(&site, "after-write", 0);
    assert_eq!(copying(), 1);
    let _successor = site.worker();
    run.wait().exits(0);
    assert_eq!(copying(), 0);
    db.assert_copied_once();
}

#[test]
fn a_worker_that_slept_past_the_clean_up_does_nothing() {
    let db = Db::new(Kind::Sqlite);
    let site = Site::new(db.with_source(30), &increment_step(ONE)).clustered();
    let run = site.start("run job.toml");
    let sleeper = frozen_at(&site, "before-fence", 0);
    let _successor = site.worker();
    run.wait().exits(0);
    wake_and_drain(sleeper);
    db.assert_incremented(1);
}

/// The sleeper makes its ledger row anew, and would replay the row again.
/// On a server, its successor would have ended its session.
#[test]
fn a_replay_that_slept_past_the_clean_up_does_nothing() {
    let db = Db::new(Kind::Sqlite);
    db.with_source(3).run(
        "CREATE TRIGGER picky BEFORE INSERT ON copy WHEN new.id = 2 BEGIN SELECT RAISE(ABORT, \
         'no'); END",
    );
    let site = Site::new(&db, &copy_step("skip_limit = 1")).with_postgres_store();
    site.run();
    db.run("DROP TRIGGER picky");
    let site = site.with("PARTWISE_BROKER", &server("PARTWISE_TEST_RABBITMQ"));
    let replay = site.start("rejects 1 --replay");
    let sleeper = frozen_at(&site, "before-fence", 0);
    let _successor = site.worker();
    replay.wait().exits(0);
    wake_and_drain(sleeper);
    db.assert_copied_once();
}

/// Freezes a run between two chunks, changes its ledger row as another owner would, and lets it go
/// on.
fn overtaken_in_the_ledger(change: &str) -> i64 {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(db.with_source(30), &increment_step(ONE));
    let run = site
        .start_failing(
            "run job.toml",
            "after-commit=1*return(freeze);before-complete=return(kill)",
        )
        .once_it_says("reached failpoint");
    db.run(&format!("UPDATE partwise_checkpoint SET {change}"));
    until("the end of its claim", || {
        run.signal(Signal::CONT);
        run.output().contains("before-complete")
    });
    db.count("source WHERE n = 1")
}

#[test]
fn a_chunk_needs_the_ledgers_attempt() {
    assert_eq!(overtaken_in_the_ledger("attempt = attempt + 1"), 10);
}

#[test]
fn a_chunk_needs_the_ledgers_sequence() {
    assert_eq!(overtaken_in_the_ledger("seq = seq + 1"), 10);
}

#[test]
fn a_partition_that_kills_every_worker_fails_with_the_cause() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(
        db.with_source(10),
        &increment_step(&format!("{ONE}\nattempts = 2")),
    )
    .clustered()
    .with("PARTWISE_LEASE", "1s");
    let run = site.start("run job.toml");
    (0..2).for_each(|_| {
        _ = site
            .start_failing("worker", "before-commit=return(kill)")
            .wait()
    });
    let _third = site.start_failing("worker", "before-commit=return(kill)");
    run.wait()
        .exits(1)
        .says("gave up after 2 attempts")
        .says("died or stopped answering");
    db.assert_incremented(0);
}

#[test]
fn attempts_count_only_tries_without_progress() {
    let db = Db::new(Kind::Sqlite);
    let site = Site::new(
        db.with_source(50),
        &increment_step(&format!("{ONE}\nattempts = 2")),
    );
    site.start_failing("run job.toml", "before-commit=return(fail)")
        .wait()
        .exits(1)
        .says("failpoint before-commit");
    assert_eq!(site.list("partitions 1 --state failed").len(), 1);
    let every_other = ["1*off->1*return(fail)"; 4].join("->");
    site.start_failing("run job.toml", &format!("before-commit={every_other}"))
        .wait()
        .exits(0);
    db.assert_incremented(1);
}

#[test]
fn sigterm_hands_partitions_back_at_no_cost() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(db.with_source(600), &copy_step(STEADY))
        .clustered()
        .with("PARTWISE_LEASE", "1h");
    let run = site.start("run job.toml");
    let leaver = site.worker();
    until("a first chunk", || db.count("copy") > 0);
    leaver.signal(Signal::TERM);
    leaver.wait().exits(0);
    site.until_waiting_for("no worker is connected");
    let _successor = site.worker();
    run.wait().exits(0);
    db.assert_copied_once();
}

#[test]
fn any_coordinator_goes_on_where_another_died() {
    let db = Db::new(Kind::MySql);
    let job = step(
        "read = { table = \"source\" }\nwrite = { table = \"copy\", aggregate = { id = \
         \"sum(id)\" } }",
    );
    let site = Site::new(db.with_source(100), &job)
        .clustered()
        .with("PARTWISE_LEASE", "1s");
    let _worker = site.worker();
    site.partwise("run job.toml --detach").exits(0);
    for point in [
        "while-planning",
        "after-offer",
        "before-phase",
        "before-step-ends",
    ] {
        assert_eq!(
            site.start_failing(
                "coordinator --listen 127.0.0.1:0",
                &format!("{point}=return(kill)")
            )
            .wait()
            .code,
            None
        );
        if point == "after-offer" {
            // They finish while no coordinator is up.
            until("both partitions", || {
                site.status()["steps"][0]["read"] == 100
            });
        }
    }
    let _two = [site.coordinator(), site.coordinator()];
    site.until_state("completed");
    assert_eq!(db.rows("SELECT id FROM copy"), ["5050"]);
}

#[test]
fn outages_are_waited_out_at_no_cost() {
    for (variable, words) in [
        ("APP_URL", "database app"),
        ("PARTWISE_BROKER", "the broker"),
        ("PARTWISE_STATE", ""),
    ] {
        let db = Db::new(Kind::Postgres);
        let mut site = Site::new(db.with_source(400), &copy_step(STEADY))
            .clustered()
            .with("PARTWISE_LEASE", "4s");
        let proxy = Proxy::to(&site.env[variable]);
        let direct = site.env[variable].clone();
        site = site.with(variable, &proxy.url);
        let run = site.start("run job.toml");
        let _worker = site.worker();
        site = site.with(variable, &direct);
        until("a first chunk", || db.count("copy") > 0);
        proxy.set_down(true);
        if words.is_empty() {
            site.until_waiting_for("no process drives")
        } else {
            site.until_waiting_for(words)
        }
        proxy.set_down(false);
        run.wait().exits(0);
        db.assert_copied_once();
    }
}

#[test]
fn workers_and_coordinators_wait_for_a_store_that_goes_down_as_they_join() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(db.with_source(100), &copy_step("")).clustered();
    let _services = ["worker", "coordinator --listen 127.0.0.1:0"].map(|command| {
        site.start_failing(command, "before-first-beat=2*return(outage)")
            .once_it_says("waiting: failpoint")
            .once_it_says("is up")
    });
    site.partwise("run job.toml --detach").exits(0);
    site.until_state("completed");
    db.assert_copied_once();
}

#[test]
fn an_outage_past_retry_for_fails_the_run_resumably() {
    let db = Db::new(Kind::MySql);
    let proxy = Proxy::to(&db.url);
    let site = Site::new(
        db.with_source(400),
        &copy_step(&format!("{STEADY}\nretry_for = \"1s\"")),
    )
    .with("APP_URL", &proxy.url);
    let run = site.start("run job.toml");
    until("a first chunk", || db.count("copy") > 0);
    proxy.set_down(true);
    run.wait()
        .exits(1)
        .says("retry_for = 1s")
        .hides("test-password");
    proxy.set_down(false);
    assert_eq!(site.run()["written"], 400);
    db.assert_copied_once();
}

#[test]
fn a_dead_socket_is_noticed() {
    let db = Db::new(Kind::Postgres);
    let proxy = Proxy::to(&db.url);
    let site = Site::new(db.with_source(400), &copy_step(STEADY)).with("APP_URL", &proxy.url);
    let run = site.start("run job.toml");
    until("a first chunk", || db.count("copy") > 0);
    proxy.go_deaf();
    run.wait().exits(0);
    db.assert_copied_once();
}

#[test]
fn a_commit_that_no_fence_has_followed_is_not_taken_for_nothing() {
    let db = Db::new(Kind::Postgres);
    let proxy = Proxy::to(&db.with_source(5).url);
    let job = step("sql = \"UPDATE source SET n = n + 1\"\nretry_for = \"0s\"");
    let site = Site::new(&db, &job).with("APP_URL", &proxy.url);
    let run = site.start_failing(
        "run job.toml",
        "after-commit=return(outage);after-seize=1*return(freeze)",
    );
    let run = run.once_it_says("failpoint after-seize");
    proxy.set_down(true);
    until("the run's end", || {
        run.signal(Signal::CONT);
        run.output().contains("could not be fenced")
    });
    run.wait().exits(1);
    proxy.set_down(false);
    site.run();
    db.assert_incremented(1);
}
