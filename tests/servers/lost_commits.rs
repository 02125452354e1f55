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
    let file = db.file();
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
            format!("{copy}\n[[step]]\nname = 'tidy'\nwhen = 'always'\ncommand = ['true']"),
            "step tidy follows a step that has lost commits",
        ),
        (
            copy.replace("'source'", "'source', delete = true"),
            "has deleted the lost rows",
        ),
        (
            format!("{ROWS}\nwrite = [{{ table = 'copy' }}, {TOTAL}]"),
            "cannot be done again alone",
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

#[test]
fn a_replay_s_lost_commits_are_noticed_and_done_again() {
    for noticed in ["before-complete", "before-clean-up"] {
        let db = target();
        db.run(
            "CREATE TRIGGER picky BEFORE INSERT ON copy WHEN new.id = 7
             BEGIN SELECT RAISE(ABORT, 'not yet'); END",
        );
        let site = Site::new(&db, &copy_step("skip_limit = 1"));
        site.run();
        db.run("DROP TRIGGER picky");
        let file = db.file();
        let backup = std::fs::read(file).unwrap();
        let replay = site
            .start_failing("rejects 1 --replay", &format!("{noticed}=1*return(freeze)"))
            .once_frozen();
        std::fs::write(file, backup).unwrap();
        replay.signal(Signal::CONT);
        replay.wait().exits(1).says("--rewind");
        site.partwise("resume 1 --rewind").exits(0);
        db.assert_copied_once();
    }
}

#[test]
fn a_step_that_is_named_in_skip_is_rewound_all_the_same() {
    let db = target();
    let check = "\n[[step]]\nname = 'check'\nassert = 'SELECT count(*) > 0 FROM total'";
    let site = Site::new(&db, &(copy_step("") + check));
    let file = db.file();
    db.run("INSERT INTO total VALUES (1, 1)");
    let backup = std::fs::read(file).unwrap();
    db.run("DELETE FROM total");
    site.refuses(1, "does not hold");
    std::fs::write(file, backup).unwrap();
    site.partwise("run job.toml --skip work").exits(1);
    site.partwise("resume 1 --rewind").exits(0);
    db.assert_copied_once();
}

#[test]
fn a_command_may_pack_the_target_away() {
    let db = target();
    let file = db.file();
    let job = format!(
        "{}\n[[step]]\nname = 'pack'\ncommand = ['mv', '{file}', 'packed']\n\
         [[step]]\nname = 'send'\ncommand = ['cp', 'packed', 'sent']",
        copy_step("")
    );
    let site = Site::new(&db, &job);
    site.partwise("run job.toml")
        .exits(0)
        .says("unless a later command has removed it");
    assert!(site.path("sent").exists());
}

#[test]
fn a_completed_run_is_rewound_though_a_later_one_has_taken_its_new_rows() {
    let db = target();
    let add = "[[step]]\nname = 'add'\nsql = 'INSERT INTO total (n) VALUES (:day)'";
    let sync = "read = { table = 'source', since = 'id' }\nchunk = 10\nwrite = { table = 'copy' }";
    let job = format!("params.day = {{ type = 'integer' }}\n{}{add}", step(sync));
    let site = Site::new(&db, &job).with("PARTWISE_SLOTS", "1");
    let run = site
        .start_failing(
            "run job.toml -p day=1",
            "after-commit=6*off->1*return(freeze)",
        )
        .once_frozen();
    let file = db.file();
    let backup = std::fs::read(file).unwrap();
    run.signal(Signal::CONT);
    run.wait().exits(0);
    std::fs::write(file, backup).unwrap();

    site.partwise("run job.toml -p day=1")
        .exits(1)
        .says("--rewind");
    site.partwise("run job.toml -p day=2").exits(0);
    site.partwise("resume 1 --rewind").exits(0);
    db.assert_copied_once();
    assert_eq!(db.rows("SELECT n FROM total ORDER BY n"), ["1", "2"]);
}

#[test]
fn a_completed_run_that_has_lost_everything_is_not_called_complete() {
    let db = target();
    let file = db.file();
    let backup = std::fs::read(file).unwrap();
    let site = Site::new(&db, &copy_step(""));
    site.partwise("run job.toml --key k").exits(0);
    std::fs::write(file, backup).unwrap();
    for command in ["run job.toml --key k", "resume 1"] {
        site.partwise(command).exits(1).says("--rewind");
    }
    site.partwise("resume 1 --rewind").exits(0);
    db.assert_copied_once();
}

/// A copy, then a command that takes the target back to what it is now, then a total.
fn going_back_during_a_command(db: &Db, when: &str) -> Site {
    let file = db.file();
    let job = format!(
        "{}\n[[step]]\nname = 'notify'\nwhen = '{when}'\ncommand = ['cp', 'backup', '{file}']\n\
         [[step]]\nname = 'report'\nsql = 'INSERT INTO total (n) SELECT count(*) FROM copy'",
        copy_step("")
    );
    let site = Site::new(db, &job);
    std::fs::copy(file, site.path("backup")).unwrap();
    site
}

#[test]
fn a_command_excuses_no_loss_in_a_database_that_has_kept_its_past() {
    // An alarm looks at nothing before it runs, so it excuses not even a first run's loss.
    for (when, has_a_past) in [("success", true), ("always", false)] {
        let db = target();
        if has_a_past {
            Site::new(&db, &increment_step("partition = { table = 'source' }")).run();
        }
        let site = going_back_during_a_command(&db, when);
        site.refuses(1, "no longer has all that step work has written");
        assert_eq!(db.count("total"), 0);
    }
}

#[test]
fn a_loss_that_was_only_warned_of_is_not_hidden_from_a_rewind() {
    let db = target();
    let site = going_back_during_a_command(&db, "success");
    site.partwise("run job.toml")
        .exits(0)
        .says("unless a later command has removed it");
    site.partwise("resume 1 --rewind")
        .exits(2)
        .says("follows a step that has lost commits");
}

#[test]
fn a_loss_between_the_last_look_and_the_closing_is_noticed() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(db.with_source(50), &copy_step(""));
    let run = site
        .start_failing("run job.toml", "before-ledger-closes=1*return(freeze)")
        .once_frozen();
    // The connection stays, as it does when a pooler turns to another server.
    db.run("DELETE FROM copy; DELETE FROM partwise_checkpoint WHERE part >= 0");
    run.signal(Signal::CONT);
    run.wait().exits(1).says("--rewind");
    site.partwise("resume 1 --rewind").exits(0);
    db.assert_copied_once();
}
