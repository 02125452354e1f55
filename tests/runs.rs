//! A run's identity, its steps' order, and what operators do to it.

use rustix::process::Signal;

use crate::support::*;

const SLOW: &str = "partition = { table = \"source\", count = 2 }\nchunk = 5\nrate = 100";

fn states(run: &serde_json::Value) -> Vec<&str> {
    run["steps"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| step["state"].as_str().unwrap())
        .collect()
}

fn until_under_way(db: &Db) {
    until("a first chunk", || db.count("source WHERE n > 0") > 0);
}

#[test]
fn an_identity_completes_once() {
    let db = Db::new(Kind::Sqlite);
    let add = step("sql = \"UPDATE source SET n = n + 1\"");
    let site = Site::new(
        db.with_source(1),
        &format!("[params]\nday = {{ type = \"date\" }}\n{add}"),
    );
    let id = |arguments: &str| {
        site.partwise(&format!("run job.toml --json {arguments}"))
            .exits(0)
            .json()["id"]
            .as_i64()
            .unwrap()
    };
    assert_eq!(
        [
            "-p day=2024-05-01",
            "-p day=2024/05/01",
            "-p day=2024-05-02",
            "-p day=2024-05-01 --again"
        ]
        .map(id),
        [1, 1, 2, 3]
    );
    assert_eq!(
        ["-p day=2024-05-01 --key a", "-p day=2024-06-01 --key a"].map(id),
        [4, 4]
    );
    assert_eq!(
        site.status()["params"],
        serde_json::json!({ "day": "2024-05-01" })
    );
    site.partwise("run job.toml").exits(2).says("pass -p day=");
    site.partwise("run job.toml -p dya=1")
        .exits(2)
        .says("did you mean `day`");
    site.write("job.toml", add);
    assert_eq!(["--slots 1", "--slots 1"].map(id), [5, 6]);
    db.assert_incremented(6);
}

#[test]
fn launches_at_once_make_one_run() {
    let db = Db::new(Kind::Postgres);
    let job = increment_step("partition = { table = \"source\" }");
    db.with_source(100);
    for site in [
        Site::new(&db, &job),
        Site::new(&db, &job).with_postgres_store(),
    ] {
        let launches: Vec<_> = (0..5)
            .map(|_| site.start("run job.toml --key once"))
            .collect();
        launches
            .into_iter()
            .for_each(|launch| _ = launch.wait().exits(0));
        assert_eq!(site.list("status").len(), 1);
    }
    db.assert_incremented(2);
}

#[test]
fn a_failure_skips_what_follows_and_a_restart_repeats_nothing() {
    let db = Db::new(Kind::Sqlite);
    let log = |name: &str, keys: &str| {
        format!(
            "[[step]]\nname = \"{name}\"\nsql = \"INSERT INTO copy VALUES ('{name}', 0)\"\n{keys}\n"
        )
    };
    let check = "[[step]]\nname = \"check\"\nassert = \"SELECT n = 1 FROM source\"\n";
    let job = [
        step("sql = \"INSERT INTO copy VALUES ('work', 0)\""),
        check.into(),
        log("next", ""),
        log("alarm", "when = \"failure\""),
        log("tidy", "when = \"always\""),
    ];
    let site = Site::new(db.with_source(1), &job.concat());
    assert_eq!(
        states(&site.refuses(1, "step check").json()),
        ["completed", "failed", "skipped", "completed", "completed"]
    );
    db.run("UPDATE source SET n = 1");
    assert_eq!(
        states(&site.partwise("resume 1 --json").exits(0).json()),
        ["completed"; 5]
    );
    assert_eq!(
        db.rows("SELECT id FROM copy"),
        ["work", "alarm", "tidy", "next"]
    );
}

#[test]
fn one_slot_runs_five_steps_side_by_side() {
    let db = Db::new(Kind::Postgres);
    let side = |n| {
        format!(
            "[[step]]\nname = \"s{n}\"\nafter = []\n\
             partition = {{ table = \"source\", size = 5 }}\n\
             sql = \"UPDATE source SET n = n + 1 WHERE :range\"\n"
        )
    };
    let job = increment_step("partition = { table = \"source\" }")
        + &(1..5).map(side).collect::<String>();
    Site::new(db.with_source(100), &job)
        .with("PARTWISE_SLOTS", "1")
        .run();
    let site = Site::new(&db, &job).with("PARTWISE_SLOTS", "1").clustered();
    let _worker = site.worker();
    site.run();
    db.assert_incremented(10);
}

#[test]
fn skipped_steps_are_done_by_resume() {
    let db = Db::new(Kind::Sqlite);
    let site = Site::new(
        db.with_source(5),
        &(copy_step("") + "[[step]]\nname = \"add\"\nsql = \"UPDATE source SET n = n + 1\""),
    );
    site.partwise("run job.toml --skip wrok")
        .exits(2)
        .says("did you mean `work`");
    assert_eq!(
        states(
            &site
                .partwise("run job.toml --skip work --json")
                .exits(0)
                .json()
        ),
        ["skipped", "completed"]
    );
    site.partwise("resume 1").exits(0);
    db.assert_copied_once();
    db.assert_incremented(1);
}

fn pause_resume_and_interrupt(db: &Db) {
    let site = Site::new(db.with_source(400), &increment_step(SLOW));
    let run = site.start("run job.toml");
    until_under_way(db);
    site.partwise("pause 1").exits(0);
    run.wait().exits(3).says("paused");
    let done = db.count("source WHERE n = 1");
    site.refuses(3, "paused");
    assert!(done < 400 && done == db.count("source WHERE n = 1"));

    let resumed = site.start("resume 1");
    until("more rows", || db.count("source WHERE n = 1") > done);
    resumed.signal(Signal::INT);
    resumed.wait().exits(3).says("interrupted");
    assert!(site.list("partitions 1 --state running").is_empty());
    site.partwise("throttle 1 --rate 100000").exits(0);
    assert_eq!(site.run()["written"], 400);
    db.assert_incremented(1);
}
on_each_database!(pause_resume_and_interrupt);

fn a_killed_run_goes_on_at_once(db: &Db) {
    let site = Site::new(db.with_source(400), &increment_step(SLOW)).with("PARTWISE_LEASE", "1h");
    let run = site.start("run job.toml");
    until_under_way(db);
    drop(run);
    site.until_waiting_for("no process drives");
    site.edit("rate = 100", "");
    assert_eq!(site.run()["written"], 400);
    db.assert_incremented(1);
}
on_each_database!(a_killed_run_goes_on_at_once);

#[test]
fn a_cancelled_key_is_not_revived_and_commits_no_more() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(db.with_source(1000), &increment_step(SLOW));
    let run = site.start("run job.toml --key k");
    until_under_way(&db);
    site.partwise("cancel 1").exits(0);
    let done = db.count("source WHERE n = 1");
    run.wait().exits(3);
    site.partwise("run job.toml --key k")
        .exits(3)
        .says("cancelled");
    site.partwise("resume 1").exits(3);
    assert_eq!(
        [
            db.count("source WHERE n = 1"),
            site.status()["steps"][0]["written"].as_i64().unwrap()
        ],
        [done; 2]
    );
    assert_eq!(db.count("partwise_checkpoint WHERE part >= 0"), 0);
}

#[test]
fn a_change_that_makes_committed_work_wrong_is_refused_until_fresh() {
    let db = Db::new(Kind::Postgres);
    db.with_source(10)
        .run("ALTER TABLE copy ADD CHECK (id <> 8)");
    let site = Site::new(&db, &copy_step("partition = { count = 1 }\nchunk = 2"));
    site.refuses(1, "id = 8");
    site.edit(
        "table = \"source\"",
        "table = \"source\", where = \"id < 3\"",
    );
    site.refuses(2, "its `where`");
    assert_eq!(db.count("copy"), 6);
    site.partwise("run job.toml --fresh")
        .exits(0)
        .says("repeats work (6 rows written)");
    assert_eq!(
        (db.count("copy"), site.status()["state"].clone()),
        (8, "cancelled".into())
    );
}

#[test]
fn a_step_that_is_skipped_half_way_keeps_its_ledger() {
    let db = Db::new(Kind::Sqlite);
    let site = Site::new(
        db.with_source(40),
        &increment_step("partition = { table = \"source\" }\nchunk = 2"),
    );
    site.start_failing("run job.toml", "after-commit=return(kill)")
        .wait();
    site.partwise("run job.toml --skip work").exits(0);
    site.partwise("resume 1").exits(0);
    db.assert_incremented(1);
    assert_eq!(db.count("partwise_checkpoint WHERE part >= 0"), 0);
}

#[test]
fn a_step_whose_target_changed_under_it_does_not_complete() {
    let [db, other] = [Kind::Sqlite; 2].map(Db::new);
    let site = Site::new(other.with_source(40), &copy_step(""));
    site.run();
    let site = site
        .with("APP_URL", &db.with_source(40).url)
        .with("PARTWISE_SLOTS", "1");
    site.start_failing("run job.toml", "after-complete=return(kill)")
        .wait();
    let site = site.with("APP_URL", &other.url);
    site.refuses(1, "not the one that run 2 of this job");
    other.assert_copied_once();

    // As a restore would leave it.
    db.run("DELETE FROM partwise_checkpoint WHERE seq > 0; DELETE FROM copy");
    site.with("APP_URL", &db.url)
        .refuses(1, "holds the work of only 7 of 8 partitions");
}

#[test]
fn a_key_keeps_its_parameters_and_says_so() {
    let db = Db::new(Kind::Sqlite);
    let site = Site::new(
        db.with_source(0),
        &format!(
            "[params]\nn = {{ type = \"integer\" }}\n{}",
            step("assert = \"SELECT :n\"")
        ),
    );
    site.partwise("run job.toml --key k -p n=0").exits(1);
    site.partwise("run job.toml --key k -p n=1")
        .exits(1)
        .says("keeps its parameters");
}

#[test]
fn a_lost_store_is_noticed_in_the_ledger() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(db.with_source(10), &copy_step("chunk = 1"));
    site.start_failing("run job.toml", "after-commit=return(kill)")
        .wait();
    let copied = db.count("copy");
    std::fs::remove_dir_all(site.path(".partwise")).unwrap();
    site.refuses(1, "another state store");
    assert_eq!(db.count("copy"), copied);
}

#[test]
fn a_later_run_waits_unless_runs_may_overlap() {
    let db = Db::new(Kind::Postgres);
    let job = increment_step("partition = { table = \"source\" }");
    let site = Site::new(db.with_source(10), &job);
    assert_eq!(
        site.partwise("run job.toml --key a --detach --json")
            .exits(0)
            .json()["state"],
        "running"
    );
    let later = site
        .start("run job.toml --key b")
        .once_it_says("waiting for run 1 of this job");
    db.assert_incremented(0);
    site.write("job.toml", format!("overlap = true\n{job}"));
    site.partwise("run job.toml --key c").exits(0);
    site.partwise("resume 1").exits(0);
    later.wait().exits(0);
    db.assert_incremented(3);
}

#[test]
fn a_timeout_ends_the_statement_and_the_run_goes_on_later() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(
        db.with_source(1),
        &step(
            "timeout = \"1s\"\nsql = [\"UPDATE source SET n = n + 1\", \"SELECT pg_sleep(600)\"]",
        ),
    );
    site.refuses(1, "the step's timeout of 1s");
    site.partwise("run job.toml --key other --detach")
        .exits(0)
        .says("run 1 of this job failed");
    site.partwise("cancel 2").exits(0);
    site.edit("600", "0");
    site.edit("1s", "1h");
    site.run();
    db.assert_incremented(1);
}

#[test]
fn the_closing_account_can_fail() {
    for (damage, words) in [
        (
            "DELETE FROM partwise_partition WHERE part = 2",
            "do not tile",
        ),
        (
            "UPDATE partwise_partition SET written = 0 WHERE part = 2",
            "does not account",
        ),
    ] {
        let db = Db::new(Kind::Sqlite);
        let site = Site::new(db.with_source(40), &copy_step("")).with_postgres_store();
        site.start_failing("run job.toml", "before-step-ends=return(kill)")
            .wait();
        site.store().run(damage);
        site.refuses(1, words);
    }
}
