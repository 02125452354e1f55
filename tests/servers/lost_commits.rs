//! A target goes back in time while the store does not. A copy of a SQLite file is the quickest way
//! there; `failover.rs` has a real standby.

use rustix::process::Signal;

use crate::support::*;

const ROWS: &str = "read = { table = 'source' }\npartition = { count = 4 }\nchunk = 10";
const TOTAL: &str = "{ table = 'total', aggregate = { n = 'count(*)' } }";

fn target() -> Db {
    let db = Db::new(Kind::Sqlite);
    db.with_source(200)
        .run("CREATE TABLE total (id INTEGER PRIMARY KEY, n INTEGER)");
    db
}

/// Runs the job. At the point `noticed`, the target loses all that it has got since `kept`.
fn lose(db: &Db, job: &str, kept: &str, noticed: &str) -> (Site, Outcome) {
    let site = Site::new(db, job).with("PARTWISE_SLOTS", "1");
    let points = format!("{kept}->1*return(freeze);{noticed}->1*return(freeze)");
    let mut run = site.start_failing("run job.toml", &points).once_frozen();
    let file = db.url.strip_prefix("sqlite://").unwrap();
    let backup = std::fs::read(file).unwrap();
    run.signal(Signal::CONT);
    let (point, _) = noticed.split_once('=').unwrap();
    run = run
        .once_it_says(&format!("failpoint {point}"))
        .once_frozen();
    std::fs::write(file, backup).unwrap();
    run.signal(Signal::CONT);
    let outcome = run.wait().exits(1).says("resume 1 --rewind");
    (site, outcome)
}

#[test]
fn a_rewind_does_the_lost_chunks_again_wherever_the_loss_is_noticed() {
    let job = step(&format!(
        "{ROWS}\nskip_limit = 9\nwrite = [{{ table = 'copy' }}, {TOTAL}]"
    ));
    for noticed in [
        "before-claim=3*off",
        "after-phase=0*off",
        "before-phase=0*off",
    ] {
        let db = target();
        db.run("DROP TABLE copy; CREATE TABLE copy (id INTEGER CHECK (id % 40 <> 0))");
        let (site, _) = lose(&db, &job, "after-commit=6*off", noticed);
        site.refuses(1, "--rewind");
        let run = site.partwise("resume 1 --rewind --json").exits(0).json();
        assert_eq!(counts(&run["steps"][0]), [200, 0, 5, 196], "{noticed}");
        assert_eq!(
            db.one("SELECT count(*), count(DISTINCT id) FROM copy"),
            "195|195"
        );
        assert_eq!(db.one("SELECT n FROM total"), "195");
        assert_eq!(site.list("rejects 1").len(), 5);
    }
}

#[test]
fn a_run_does_not_complete_over_the_loss_of_a_completed_step() {
    let export = "[[step]]\nname = 'export'\nread = { table = 'total', select = 'n' }\nwrite = { file = 'n.csv' }";
    let db = target();
    let job = step(&format!("{ROWS}\nwrite = {TOTAL}\n{export}"));
    let (site, outcome) = lose(&db, &job, "after-phase=0*off", "before-clean-up=0*off");
    outcome.says("no longer has all that step work has written");
    site.partwise("resume 1 --rewind")
        .exits(0)
        .says("step export starts again");
    assert_eq!(db.one("SELECT n FROM total"), "200");
    assert_eq!(site.read("n.csv"), "n\n200\n");
}

#[test]
fn since_and_once_go_on_after_a_rewind() {
    let files = "read = { files = 'in.csv', once = 'name' }";
    for read in ["read = { table = 'source', since = 'id' }", files] {
        let db = target();
        let folder = Site::empty();
        let lines: String = (1..=200).map(|id| format!("{id},0\n")).collect();
        folder.write("in.csv", format!("id,n\n{lines}"));
        let read = read.replace("in.csv", folder.path("in.csv").to_str().unwrap());
        let job = step(&format!("{read}\nchunk = 10\nwrite = {{ table = 'copy' }}"));
        let (site, _) = lose(&db, &job, "after-commit=6*off", "before-clean-up=0*off");
        site.partwise("resume 1 --rewind").exits(0);
        db.assert_copied_once();
        site.run();
        db.assert_copied_once();
    }
}

#[test]
fn a_rewind_is_refused_where_it_might_not_give_the_lost_rows() {
    let copy = format!("{ROWS}\nwrite = {{ table = 'copy' }}");
    for (job, why) in [
        (
            format!("{copy}\n[[step]]\nname = 'purge'\ncommand = ['true']"),
            "step purge follows a step that has lost commits",
        ),
        (
            copy.replace("'source'", "'source', delete = true"),
            "has deleted the lost rows",
        ),
        (
            format!("{ROWS}\nwrite = [{{ table = 'copy' }}, {TOTAL}]"),
            "its partial results cannot make up",
        ),
    ] {
        let db = target();
        let (site, _) = lose(
            &db,
            &step(&job),
            "after-commit=6*off",
            "before-clean-up=0*off",
        );
        site.partwise("resume 1 --rewind").exits(2).says(why);
        assert_eq!(site.status()["state"], "failed");
    }
}

#[test]
fn a_split_that_the_ledger_has_lost_stays_made() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(db.with_source(400), &slow_copy_step());
    let points = "before-split=1*return(freeze);before-clean-up=1*return(freeze)";
    let run = site.start_failing("run job.toml", points).once_frozen();
    db.run(
        "BEGIN ISOLATION LEVEL REPEATABLE READ; CREATE TABLE old_copy AS TABLE copy;
         CREATE TABLE old_ledger AS TABLE partwise_checkpoint; COMMIT",
    );
    run.signal(Signal::CONT);
    let run = run.once_it_says("failpoint before-clean-up").once_frozen();
    assert!(db.count("partwise_checkpoint") > db.count("old_ledger"));
    db.run(
        "TRUNCATE copy, partwise_checkpoint; INSERT INTO copy TABLE old_copy;
         INSERT INTO partwise_checkpoint TABLE old_ledger",
    );
    run.signal(Signal::CONT);
    run.wait().exits(1);
    site.partwise("resume 1 --rewind").exits(0);
    db.assert_copied_once();
}
