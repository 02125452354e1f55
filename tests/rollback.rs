//! The state store stalls, or goes back in time while the target does not.

use rustix::process::Signal;

use crate::support::*;

const GONE_BACK: &str = "the state store has gone back in time";
const SUM: &str = "read = { table = \"source\" }\npartition = { count = 5 }\n\
                   write = { table = \"copy\", aggregate = { id = \"sum(id)\" } }";
const WAITING_COMMAND: &str =
    "command = ['sh', '-c', 'echo >> begun; until test -e go; do sleep 0.05; done']";

/// A job on one slot, so that failpoints are passed in a known order.
fn site(db: &Db, job: &str) -> Site {
    Site::new(db, job)
        .with_postgres_store()
        .with("PARTWISE_SLOTS", "1")
}

/// Runs the job, and then takes the store back to where it was at a failpoint.
/// `later` may hold a failpoint that kills the run.
fn lose_all_since(site: &Site, point: &str, skipped: u32, later: &str) {
    let setting = format!("{point}={skipped}*off->1*return(freeze);{later}");
    let mut run = site.start_failing("run job.toml", &setting).once_frozen();
    site.store().back_up();
    run.signal(Signal::CONT);
    until("the run's end", || !run.is_alive());
    site.store().restore();
}

#[test]
fn a_stalled_commit_cannot_skip_the_merge() {
    let db = Db::new(Kind::Postgres);
    let export = step("read = { table = \"source\" }\nwrite = { file = \"out.csv\" }");
    let purge = "[[step]]\nname = \"purge\"\nsql = \"DELETE FROM source\"";
    let site = Site::new(db.with_source(1000), &(export + purge)).with_postgres_store();
    site.partwise("status").exits(0);
    // Longer than a process waits for the store's answer.
    site.store().run(
        "CREATE SEQUENCE stalls;
         CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$
         BEGIN
             IF nextval('stalls') = 1 THEN PERFORM pg_sleep(33); END IF;
             RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON partwise_partition
         DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (new.part = 0) EXECUTE FUNCTION stall()",
    );
    site.run();
    assert_eq!(site.store().one("SELECT is_called FROM stalls"), "t");
    assert_eq!(site.read("out.csv").lines().count(), 1001);
}

fn sums_that_the_store_lost_are_made_again(db: &Db) {
    let site = site(db.with_source(100), &step(SUM));
    lose_all_since(&site, "after-complete", 0, "while-merging=return(kill)");
    site.run();
    assert_eq!(db.rows("SELECT id FROM copy"), ["5050"]);
}
on_each_database!(sums_that_the_store_lost_are_made_again);

fn a_merge_that_the_store_lost_is_not_repeated(db: &Db) {
    let site = site(db.with_source(100), &step(SUM));
    lose_all_since(&site, "after-complete", 0, "before-clean-up=return(kill)");
    site.run();
    assert_eq!(db.rows("SELECT id FROM copy"), ["5050"]);
}
on_each_database!(a_merge_that_the_store_lost_is_not_repeated);

fn chunks_that_the_store_lost_are_not_repeated(db: &Db) {
    let site = site(db.with_source(100), &copy_step("chunk = 5"));
    lose_all_since(&site, "after-commit", 1, "before-step-ends=return(kill)");
    site.run();
    db.assert_copied_once();
}
on_each_database!(chunks_that_the_store_lost_are_not_repeated);

#[test]
fn a_merge_needs_all_of_its_input() {
    for damage in [
        "DELETE FROM partwise_partial WHERE part = 2",
        "UPDATE partwise_partial SET block = set_byte(block, length(block) - 1, 7) WHERE part = 2",
    ] {
        let db = Db::new(Kind::Postgres);
        let site = site(db.with_source(100), &step(SUM));
        site.start_failing("run job.toml", "while-merging=return(kill)")
            .wait();
        site.store().run(damage);
        site.refuses(1, "of partition 2");
        assert_eq!(db.count("copy"), 0);
    }
}

fn a_split_that_the_store_lost_is_found_in_the_ledger(db: &Db) {
    let site = Site::new(db.with_source(400), &slow_copy_step()).with_postgres_store();
    lose_all_since(&site, "before-split", 0, "before-step-ends=return(kill)");
    assert_eq!(site.store().count("partwise_partition"), 1);
    assert_eq!(site.run()["written"], 400);
    db.assert_copied_once();
}
on_each_database!(a_split_that_the_store_lost_is_found_in_the_ledger);

fn a_plan_that_the_store_lost_is_not_made_again(db: &Db) {
    let site = site(db.with_source(100), &copy_step("chunk = 5"));
    lose_all_since(
        &site,
        "while-planning",
        0,
        "after-commit=6*off->return(kill)",
    );
    let copied = db.count("copy");
    site.with("PARTWISE_SLOTS", "2").refuses(1, GONE_BACK);
    assert_eq!(db.count("copy"), copied);
}
on_each_database!(a_plan_that_the_store_lost_is_not_made_again);

fn a_step_whose_end_the_store_lost_is_not_repeated(db: &Db) {
    for point in ["while-planning", "before-offer"] {
        let site = site(db, &step("sql = \"UPDATE source SET n = n + 1\""));
        db.run("DROP TABLE IF EXISTS source; DROP TABLE IF EXISTS copy")
            .with_source(3);
        lose_all_since(&site, point, 0, "");
        site.refuses(1, GONE_BACK);
        db.assert_incremented(1);
        // As the message says, for a step that turns out to be whole.
        site.partwise("run job.toml --skip work").exits(0);
    }
}
on_each_database!(a_step_whose_end_the_store_lost_is_not_repeated);

fn a_coordinator_that_has_slept_leaves_a_closed_ledger_closed(db: &Db) {
    let site = site(db.with_source(10), &copy_step(""));
    let sleeper = site.start_failing("run job.toml", "before-ledger-opens=1*return(freeze)");
    let sleeper = sleeper.once_frozen();
    site.run();
    let marks = "SELECT progress FROM partwise_checkpoint";
    let closed = db.rows(marks);
    sleeper.signal(Signal::CONT);
    sleeper.wait().exits(0);
    assert_eq!(db.rows(marks), closed);
    db.assert_copied_once();
}
on_each_database!(a_coordinator_that_has_slept_leaves_a_closed_ledger_closed);

fn a_run_that_the_store_lost_is_not_repeated(db: &Db) {
    let site = site(db.with_source(10), &copy_step(""));
    site.partwise("status").exits(0);
    site.store().back_up();
    site.partwise("run job.toml --key monday").exits(0);
    site.store().restore();
    site.partwise("run job.toml --key monday")
        .exits(1)
        .says(GONE_BACK);
    db.assert_copied_once();
}
on_each_database!(a_run_that_the_store_lost_is_not_repeated);

fn half_a_run_that_the_store_lost_does_not_pass_for_a_pruned_one(db: &Db) {
    let site = site(db.with_source(10), &copy_step("chunk = 5"));
    site.write("other.toml", step("command = ['true']"));
    site.partwise("status").exits(0);
    site.store().back_up();
    site.killed_at("after-commit", 0);
    site.store().restore();
    site.partwise("run other.toml").exits(0);
    site.partwise("prune --older-than 0s").exits(0);
    site.refuses(1, GONE_BACK);
}
on_each_database!(half_a_run_that_the_store_lost_does_not_pass_for_a_pruned_one);

#[test]
fn rejects_that_the_store_lost_fail_the_step() {
    let db = Db::new(Kind::Postgres);
    db.with_source(100)
        .run("ALTER TABLE copy ADD CHECK (id <> 60)");
    let site = site(&db, &copy_step("skip_limit = 1"));
    lose_all_since(&site, "after-commit", 0, "before-step-ends=return(kill)");
    site.refuses(1, GONE_BACK);
    assert_eq!(db.count("copy"), 99);
}

/// The store goes back to a try that set row 3 aside and died. The next try has written that row
/// under a new rule, so a replay would write it again. One rule leaves the count of rejects right.
#[test]
fn a_dead_trys_reject_that_the_store_brings_back_fails_the_step() {
    for new_rule in ["true", "id <> 8"] {
        let db = Db::new(Kind::Postgres);
        db.with_source(10)
            .run("ALTER TABLE copy ADD CONSTRAINT picky CHECK (id <> 3)");
        let site = site(&db, &copy_step("partition = { count = 1 }\nskip_limit = 1"));
        site.start_failing("run job.toml", "after-rejects=return(kill)")
            .wait();
        site.store().back_up();
        db.run(&format!(
            "ALTER TABLE copy DROP CONSTRAINT picky, ADD CHECK ({new_rule})"
        ));
        site.start_failing("run job.toml", "before-step-ends=return(kill)")
            .wait();
        site.store().restore();
        site.refuses(1, GONE_BACK);
    }
}

#[test]
fn a_scan_that_has_lost_a_blob_fails_and_can_start_over() {
    let db = Db::new(Kind::Postgres);
    let export = "read = { table = \"source\" }\npartition = { count = 1 }\nchunk = 10\n\
                  write = { file = \"out.csv\" }";
    let site = site(db.with_source(100), &step(export));
    site.start_failing("run job.toml", "after-commit=2*off->return(kill)")
        .wait();
    site.store()
        .run("DELETE FROM partwise_partial WHERE seq = 1");
    let failed = site.refuses(1, "lost some of the results of partition 1");
    site.follow(&failed.json()["advice"][0]).exits(0);
    assert_eq!(site.read("out.csv").lines().count(), 101);
}

#[test]
fn a_replay_that_the_store_lost_is_not_repeated() {
    let db = Db::new(Kind::Postgres);
    db.with_source(10)
        .run("ALTER TABLE copy ADD CONSTRAINT picky CHECK (id <> 6)");
    let site = site(&db, &copy_step("skip_limit = 1"));
    site.run();
    db.run("ALTER TABLE copy DROP CONSTRAINT picky");
    site.store().back_up();
    site.partwise("rejects 1 --replay").exits(0);
    site.store().restore();
    site.partwise("rejects 1 --replay").exits(1).says(GONE_BACK);
    site.partwise("prune --older-than 0s").exits(0);
    site.store().restore();
    site.partwise("rejects 1 --replay")
        .exits(1)
        .says("has no row of this step");
    db.assert_copied_once();
}

/// The workers live through this one, with claims that the store may or may not remember.
#[test]
fn a_store_that_goes_back_under_live_workers_repeats_nothing() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(db.with_source(1200), &slow_copy_step()).clustered();
    let _workers = [
        site.start("worker --allow-exec"),
        site.start("worker --allow-exec"),
    ];
    let run = site.start("run job.toml");
    until("a first chunk", || db.count("copy") > 0);
    site.store().back_up();
    until("many more", || db.count("copy") > 500);
    site.store().restore();
    run.wait().exits(0);
    db.assert_copied_once();
}

#[test]
fn a_failure_that_the_store_lost_skips_no_later_step() {
    let db = Db::new(Kind::Postgres);
    let job = step("command = ['test', '-e', 'corrected']")
        + &format!("[[step]]\nname = 'long'\nafter = []\n{WAITING_COMMAND}\n")
        + "[[step]]\nname = 'last'\nafter = ['work', 'long']\nsql = 'UPDATE source SET n = n + 1'";
    let site = Site::new(db.with_source(3), &job).with_postgres_store();
    let run = site.start_failing("run job.toml", "before-offer=1*return(freeze)");
    let run = run.once_frozen();
    site.store().back_up();
    run.signal(Signal::CONT);
    let failed = "partwise_step WHERE state = 'failed'";
    until("the failure", || site.store().count(failed) == 1);
    site.write("corrected", "");
    site.store().restore();
    site.write("go", "");
    run.wait().exits(0);
    db.assert_incremented(1);
}

/// From now on, the store's time is behind by what its table `clock` says.
fn take_over_the_clock(site: &Site) {
    site.store().run(&format!(
        "CREATE TABLE clock AS SELECT interval '0' AS behind;
         CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz LANGUAGE sql
         AS 'SELECT pg_catalog.clock_timestamp() - behind FROM clock';
         ALTER DATABASE {} SET search_path = public, pg_catalog",
        site.store().name
    ));
}

/// That is all that a process sees of its laptop's sleep.
#[test]
fn a_clock_that_steps_forward_does_not_cost_a_command_its_one_attempt() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(&db, &step(WAITING_COMMAND)).with_postgres_store();
    take_over_the_clock(&site);
    let run = site.start("run job.toml --lease 10s");
    until("the command", || site.path("begun").exists());
    for sleep in ["10 minutes", "8 hours", "10 minutes", "8 hours"] {
        let store = site.store();
        store.run(&format!("UPDATE clock SET behind = behind - '{sleep}'"));
        let now = "extract(epoch FROM public.clock_timestamp()) * 1000";
        let alive = format!("partwise_process WHERE lease_until > {now}");
        until("a heartbeat", || store.count(&alive) == 1);
    }
    site.write("go", "");
    run.wait().exits(0);
    assert_eq!(site.read("begun"), "\n");
}

#[test]
fn a_clock_that_steps_back_holds_nothing_up() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(db.with_source(600), &copy_step("rate = 200")).with_postgres_store();
    take_over_the_clock(&site);
    // The dead process's lease, too, now seems to have an hour left.
    site.start_failing("run job.toml", "after-commit=3*off->return(kill)")
        .wait();
    site.store().run("UPDATE clock SET behind = '1 hour'");
    site.run();
    db.assert_copied_once();
}

#[test]
fn a_full_store_fails_the_run_within_retry_for() {
    let db = Db::new(Kind::Postgres);
    db.run(
        "CREATE TABLE source AS SELECT id, repeat('x', 200) AS pad FROM generate_series(1, \
        40000) id",
    );
    db.run("ALTER TABLE source ADD PRIMARY KEY (id)");
    let job = "read = { table = \"source\" }\nwrite = { file = \"out.csv\" }\nretry_for = \"3s\"";
    let site = Site::new(&db, &step(job));
    site.under("trap '' XFSZ; ulimit -f 2000", "run job.toml")
        .exits(1)
        .says("retry_for = 3s");
    assert_eq!(site.run()["written"], 40000);
    assert_eq!(site.read("out.csv").lines().count(), 40001);
}
