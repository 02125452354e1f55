//! A process dies, or loses a reply, in each gap of the protocol, on each database.

use crate::support::*;

/// Rows with a reject, sums that are added, an increment, a parallel merge and a file. None of it
/// can be repeated unseen.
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

[[step]]
name = "spread"
read = { table = "source" }
partition = { count = 1 }
merge = "parallel"
chunk = 5
write = { table = "spread", group_by = "id", aggregate = { n = "count(*)" } }

[[step]]
name = "export"
read = { table = "source", select = "id" }
partition = { count = 2 }
write = { file = "out/ids.csv" }
"#;

fn prepare(db: &Db) -> Site {
    db.with_source(30).run(
        "DROP TABLE copy; CREATE TABLE copy (id BIGINT CHECK (id <> 17));
         CREATE TABLE total (n BIGINT); INSERT INTO total VALUES (1000);
         CREATE TABLE spread (id BIGINT, n INTEGER)",
    );
    Site::new(db, JOB)
}

#[track_caller]
fn assert_done_once(db: &Db, site: &Site) {
    assert_eq!(
        db.one("SELECT count(*), count(DISTINCT id) FROM copy"),
        "29|29"
    );
    assert_eq!(db.one("SELECT sum(n) FROM total"), "1465");
    db.assert_incremented(1);
    assert_eq!(
        db.one("SELECT count(DISTINCT id), sum(n) FROM spread"),
        "30|30"
    );
    let ids: String = (1..=30).map(|id| format!("{id}\n")).collect();
    assert_eq!(site.read("out/ids.csv"), format!("id\n{ids}"));
    assert_eq!(site.path("out").read_dir().unwrap().count(), 1);

    let status = site.status();
    let counts = |step: usize| {
        ["read", "rejected", "written"].map(|count| status["steps"][step][count].as_i64().unwrap())
    };
    assert_eq!(
        [0, 1, 2, 3, 4].map(counts),
        [
            [30, 1, 29],
            [30, 0, 1],
            [0, 0, 30],
            [30, 0, 30],
            [30, 0, 30]
        ]
    );
    assert_eq!(site.list("status").len(), 1);
    assert_eq!(site.list("rejects 1").len(), 1);
    // One closed mark for each step that writes to the database.
    assert_eq!(
        db.one("SELECT count(*), max(part) FROM partwise_checkpoint"),
        "4|-1"
    );
}

/// Runs a job with a fault at a failpoint, and to its end. `skipped` passes come first, so that
/// the gap is met with work already done.
#[track_caller]
fn run_with_fault(site: &Site, point: &str, skipped: u32, fault: &str) {
    let setting = format!("{point}={skipped}*off->1*return({fault})");
    let outcome = site
        .start_failing("run job.toml", &setting)
        .wait()
        .says("reached failpoint");
    if fault == "kill" {
        assert_eq!(outcome.code, None);
        site.run();
    } else {
        outcome.exits(0);
    }
}

/// Each fault gets a new database of the same kind.
fn with_each_fault(db: &Db, test: impl Fn(&Db, &str)) {
    test(db, "kill");
    test(&Db::new(db.kind), "outage");
}

macro_rules! gaps {
    ($($name:ident: $point:literal after $skipped:literal,)*) => {$(
        fn $name(db: &Db) {
            with_each_fault(db, |db, fault| {
                let site = prepare(db);
                run_with_fault(&site, $point, $skipped, fault);
                assert_done_once(db, &site);
            });
        }
        on_each_database!($name);
    )*};
}

gaps! {
    while_planning: "while-planning" after 1,
    before_plan: "before-plan" after 1,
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
    after_blob: "after-blob" after 1,
    after_partials: "after-partials" after 1,
    before_checkpoint: "before-checkpoint" after 4,
    before_commit: "before-commit" after 4,
    after_a_chunk_commits: "after-commit" after 4,
    after_sums_are_saved: "after-commit" after 9,
    after_an_atomic_merge_commits: "after-commit" after 11,
    after_plain_sql_commits: "after-commit" after 12,
    after_a_chunk_of_a_parallel_merge_commits: "after-commit" after 16,
    before_the_publish_phase: "before-phase" after 0,
    after_the_publish_phase_begins: "after-phase" after 0,
    before_the_merge_phase: "before-phase" after 1,
    after_the_merge_phase_begins: "after-phase" after 1,
    in_an_atomic_merge: "while-merging" after 0,
    in_a_parallel_merge: "while-merging" after 3,
    before_a_file_is_renamed: "before-rename" after 0,
    after_a_file_is_renamed: "after-rename" after 0,
    before_complete: "before-complete" after 1,
    after_complete: "after-complete" after 1,
    before_report: "before-report" after 1,
    before_step_ends: "before-step-ends" after 1,
    before_blobs_are_dropped: "after-step-ends" after 1,
    before_clean_up: "before-clean-up" after 0,
    before_a_ledger_opens: "before-ledger-opens" after 1,
    before_a_ledger_closes: "before-ledger-closes" after 1,
    while_cleaning_up: "while-cleaning-up" after 1,
    after_clean_up: "after-clean-up" after 0,
}

fn before_a_failed_step_is_fenced(db: &Db) {
    let site = prepare(db);
    site.edit("skip_limit = 1", "skip_limit = 0");
    assert_eq!(
        site.start_failing("run job.toml", "after-seize=return(kill)")
            .wait()
            .code,
        None
    );
    site.edit("skip_limit = 0", "skip_limit = 1");
    site.run();
    assert_done_once(db, &site);
}
on_each_database!(before_a_failed_step_is_fenced);

fn after_a_resumed_step_is_compiled_again(db: &Db) {
    with_each_fault(db, |db, fault| {
        let site = prepare(db);
        site.start_failing("run job.toml", "after-commit=2*off->return(kill)")
            .wait();
        run_with_fault(&site, "after-catalogue", 0, fault);
        assert_done_once(db, &site);
    });
}
on_each_database!(after_a_resumed_step_is_compiled_again);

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

fn in_a_split(db: &Db) {
    for point in ["before-split", "while-splitting", "after-split"] {
        with_each_fault(&Db::new(db.kind), |db, fault| {
            let site = Site::new(db.with_source(250), &slow_copy_step());
            run_with_fault(&site, point, 0, fault);
            db.assert_copied_once();
        });
    }
}
on_each_database!(in_a_split);

/// The copy is held back until a later step has run, which needs the copy's only slot.
fn in_a_hand_back(db: &Db) {
    let job = copy_step("chunk = 5\npause_while = \"SELECT count(*) FROM copy, flag\"")
        + "[[step]]\nname = \"nap\"\nafter = []\ncommand = [\"sleep\", \"0.5\"]\n\
           [[step]]\nname = \"lift\"\nsql = \"DELETE FROM flag\"";
    for point in ["before-hand-back", "after-hand-back"] {
        with_each_fault(&Db::new(db.kind), |db, fault| {
            db.with_source(100)
                .run("CREATE TABLE flag (up INTEGER); INSERT INTO flag VALUES (1)");
            let site = Site::new(db, &job).with("PARTWISE_SLOTS", "1");
            run_with_fault(&site, point, 0, fault);
            db.assert_copied_once();
        });
    }
}
on_each_database!(in_a_hand_back);
