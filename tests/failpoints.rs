//! A process dies, or loses a reply, in each gap of the protocol.

use crate::support::*;

/// Rows with a reject, sums that are added, and an increment: none of it can be repeated unseen.
const JOB: &str = r#"
[databases]
app = "${APP_URL}"
[[step]]
name = "copy"
read = { table = "source" }
partition = { count = 3 }
chunk = 4
skip_limit = 1
write = { table = "copy" }
[[step]]
name = "sum"
read = { table = "source" }
write = { table = "total", aggregate = { n = "sum(id)" }, mode = "add" }
[[step]]
name = "add"
sql = "UPDATE source SET n = n + 1"
"#;

fn prepare(db: &Db) -> Site {
    db.with_source(30).run("DROP TABLE copy; CREATE TABLE copy (id BIGINT CHECK (id <> 17)); CREATE TABLE total (n BIGINT); INSERT INTO total VALUES (1000)");
    Site::new(db, JOB)
}

#[track_caller]
fn assert_done_once(db: &Db, site: &Site) {
    assert_eq!(
        db.one("SELECT count(*), count(DISTINCT id), (SELECT sum(n) FROM total) FROM copy"),
        "29|29|1465"
    );
    db.assert_incremented(1);
    let status = site.status();
    let counts = |step: &serde_json::Value| {
        ["read", "rejected", "written"].map(|count| step[count].as_i64().unwrap())
    };
    assert_eq!(
        [0, 1, 2].map(|step| counts(&status["steps"][step])),
        [[30, 1, 29], [30, 0, 1], [0, 0, 30]]
    );
    assert_eq!(
        (
            site.list("status").len(),
            site.list("rejects 1").len(),
            db.count("partwise_checkpoint")
        ),
        (1, 1, 0)
    );
}

/// `skipped` passes come first, so that the gap is met with work already done.
fn survives(point: &str, skipped: u32) {
    let kind = [Kind::Postgres, Kind::MySql, Kind::Sqlite][(point.len() + skipped as usize) % 3];
    let setting = |action| format!("{point}={skipped}*off->1*return({action})");

    let db = Db::new(kind);
    let site = prepare(&db);
    assert_eq!(
        site.start_failing("run job.toml", &setting("kill"))
            .wait()
            .says("reached failpoint")
            .code,
        None
    );
    site.run();
    assert_done_once(&db, &site);

    let db = Db::new(kind);
    let site = prepare(&db);
    site.start_failing("run job.toml", &setting("outage"))
        .wait()
        .says("reached failpoint")
        .exits(0);
    assert_done_once(&db, &site);
}

macro_rules! gaps {
    ($($name:ident: $point:literal after $skipped:literal,)*) => {$(
        #[test]
        fn $name() {
            survives($point, $skipped);
        }
    )*};
}

gaps! {
    while_planning: "while-planning" after 1,
    after_plan: "after-plan" after 0,
    before_offer: "before-offer" after 1,
    after_offer: "after-offer" after 1,
    before_claim: "before-claim" after 2,
    after_claim: "after-claim" after 1,
    after_acknowledge: "after-acknowledge" after 1,
    before_fence: "before-fence" after 1,
    after_fence: "after-fence" after 1,
    after_confirm: "after-confirm" after 1,
    after_write: "after-write" after 3,
    after_rejects: "after-rejects" after 0,
    after_partials: "after-partials" after 1,
    before_checkpoint: "before-checkpoint" after 4,
    before_commit: "before-commit" after 4,
    committed_but_the_reply_was_lost: "after-commit" after 4,
    sums_saved_but_the_reply_was_lost: "after-commit" after 9,
    merged_but_the_reply_was_lost: "after-commit" after 11,
    plain_sql_committed_but_the_reply_was_lost: "after-commit" after 12,
    while_merging: "while-merging" after 0,
    before_complete: "before-complete" after 1,
    after_complete: "after-complete" after 1,
    before_report: "before-report" after 1,
    before_step_ends: "before-step-ends" after 1,
    before_clean_up: "before-clean-up" after 0,
    after_clean_up: "after-clean-up" after 0,
}

#[test]
fn before_seal() {
    let db = Db::new(Kind::Postgres);
    let site = prepare(&db);
    site.edit("skip_limit = 1", "skip_limit = 0");
    assert_eq!(
        site.start_failing("run job.toml", "before-seal=return(kill)")
            .wait()
            .code,
        None
    );
    site.edit("skip_limit = 0", "skip_limit = 1");
    site.run();
    assert_done_once(&db, &site);
}

#[test]
fn planning_that_fails_is_done_again_and_is_no_empty_success() {
    let db = Db::new(Kind::Sqlite);
    let site = prepare(&db);
    site.start_failing("run job.toml", "while-planning=return(fail)")
        .wait()
        .exits(1);
    site.run();
    assert_done_once(&db, &site);
}

#[test]
fn a_split_that_is_cut_off_loses_and_repeats_nothing() {
    for setting in [
        "before-split=1*return(kill)",
        "after-split=1*return(kill)",
        "after-split=1*return(outage)",
    ] {
        let db = Db::new(Kind::Postgres);
        let sql = "sql = \"UPDATE source SET n = n + 1 WHERE :range AND pg_sleep(0.01 + id * 0) IS NOT NULL\"";
        let site = Site::new(
            db.with_source(300),
            &step(&format!(
                "{sql}\npartition = {{ table = \"source\", count = 1 }}"
            )),
        );
        if site
            .start_failing("run job.toml", setting)
            .wait()
            .says("reached failpoint")
            .code
            .is_none()
        {
            site.run();
        }
        db.assert_incremented(1);
    }
}
