//! The released binary stops half way, and this one finishes. `scripts/check-upgrade` builds that
//! binary and runs these.

use crate::support::*;

const JOB: &str = r#"
[databases]
app = "${APP_URL}"

[[step]]
name = "copy"
read = { table = "source" }
partition = { count = 3 }
chunk = 10
skip_limit = 2
write = { table = "copy" }

[[step]]
name = "sum"
read = { table = "source" }
partition = { count = 3 }
write = { table = "total", group_by = "n", aggregate = { id = "sum(id)" }, mode = "add" }

[[step]]
name = "export"
read = { table = "source", select = "id" }
partition = { count = 2 }
chunk = 20
write = { file = "out/ids.csv" }

[[step]]
name = "load"
read = { files = "in.csv" }
chunk = 2
skip_limit = 2
write = { table = "loaded" }
"#;

/// The job's commits, in order on one slot: 9 in the copy, 3 of sums and their merge, 6 pieces of
/// the export and its file, and 4 in the load.
const STOPS: &[(&str, &str)] = &[
    ("in the copy", "before-commit=4*off->return(kill)"),
    (
        "in the sums, with the ledger ahead of the store",
        "after-commit=10*off->return(kill)",
    ),
    ("in the merge", "while-merging=return(kill)"),
    (
        "after the merge's commit",
        "after-commit=12*off->return(kill)",
    ),
    ("in the export", "after-commit=14*off->return(kill)"),
    ("with half a file", "while-merging=1*off->return(kill)"),
    ("in the load", "after-commit=21*off->return(kill)"),
];

fn lines(second: &str, fifth: &str) -> String {
    format!("id\n1\n{second}\n3\n4\n{fifth}\n6\n7\n")
}

/// A site on each kind of store and database, whose program is the released one.
fn on_each_site(test: impl Fn(&Db, &mut Site)) {
    for kind in [Kind::Postgres, Kind::MySql, Kind::Sqlite] {
        for store in [Kind::Sqlite, Kind::Postgres] {
            let db = Db::new(kind);
            db.with_source(90).run(
                "UPDATE source SET n = id % 3; DROP TABLE copy;
                 CREATE TABLE copy (id BIGINT, n INTEGER CHECK (n >= 0));
                 UPDATE source SET n = -1 WHERE id IN (5, 85);
                 CREATE TABLE total (n INTEGER, id BIGINT); CREATE TABLE loaded (id INTEGER)",
            );
            let mut site = Site::new(&db, JOB).with("PARTWISE_SLOTS", "1");
            if store == Kind::Postgres {
                site = site.with_postgres_store();
            }
            site.write("in.csv", lines("x", "y"));
            site.program = std::env::var("PARTWISE_RELEASED").unwrap().into();
            test(&db, &mut site);
        }
    }
}

fn upgrade(site: &mut Site) {
    site.program = env!("CARGO_BIN_EXE_partwise").into();
}

#[track_caller]
fn assert_done_once(db: &Db, site: &Site) {
    assert_eq!(
        db.one("SELECT count(*), count(DISTINCT id) FROM copy"),
        "88|88"
    );
    assert_eq!(
        db.rows("SELECT n, id FROM total ORDER BY n"),
        db.rows("SELECT n, sum(id) FROM source GROUP BY n ORDER BY n")
    );
    let ids: String = (1..=90).map(|id| format!("{id}\n")).collect();
    assert_eq!(site.read("out/ids.csv"), format!("id\n{ids}"));
    assert_eq!(site.path("out").read_dir().unwrap().count(), 1);
    assert_eq!(
        db.rows("SELECT id FROM loaded ORDER BY id").join(","),
        "1,3,4,6,7"
    );
    assert_eq!(site.list("rejects 1").len(), 4);
}

fn fix(db: &Db, site: &Site) {
    db.run("UPDATE source SET n = 0 WHERE n < 0");
    site.write("in.csv", lines("2", "5"));
}

#[track_caller]
fn assert_replayed_once(db: &Db, site: &Site) {
    db.assert_copied_once();
    assert_eq!(
        db.rows("SELECT id FROM loaded ORDER BY id").join(","),
        "1,2,3,4,5,6,7"
    );
    assert!(site.list("rejects 1").is_empty());
}

#[test]
#[ignore = "needs the released binary; run scripts/check-upgrade"]
fn a_run_that_was_killed_is_finished_and_its_rejects_are_replayed() {
    for (stop, failpoints) in STOPS {
        on_each_site(|db, site| {
            println!("{stop}, on {:?}", db.kind);
            assert_eq!(
                site.start_failing("run job.toml", failpoints).wait().code,
                None
            );
            upgrade(site);
            site.partwise("resume 1").exits(0);
            assert_done_once(db, site);
            fix(db, site);
            site.partwise("rejects 1 --replay").exits(0);
            assert_replayed_once(db, site);
        });
    }
}

#[test]
#[ignore = "needs the released binary; run scripts/check-upgrade"]
fn a_completed_run_is_replayed_and_pruned() {
    for released_begins_the_replay in [false, true] {
        on_each_site(|db, site| {
            site.run();
            fix(db, site);
            if released_begins_the_replay {
                site.start_failing("rejects 1 --replay", "after-commit=return(kill)")
                    .wait();
                upgrade(site);
                site.partwise("resume 1").exits(0);
            } else {
                upgrade(site);
                site.partwise("rejects 1 --replay")
                    .exits(0)
                    .says("without a seal");
            }
            assert_replayed_once(db, site);
            site.partwise("prune --older-than 0s").exits(0);
            assert_eq!(db.count("partwise_checkpoint"), 0);
        });
    }
}

#[test]
#[ignore = "needs the released binary; run scripts/check-upgrade"]
fn a_paused_run_stays_paused_and_a_schedule_fires() {
    on_each_site(|db, site| {
        site.edit("chunk = 10", "chunk = 10\nrate = 40");
        let run = site.start("run job.toml");
        until("a first chunk", || db.count("copy") > 0);
        site.partwise("pause 1").exits(0);
        run.wait().exits(3);
        site.write(
            "tick.toml",
            "[[step]]\nname = \"tick\"\ncommand = [\"touch\", \"fired\"]",
        );
        let mut add = site.command(&site.program);
        add.args(["schedule", "add", "tick.toml", "* * * * * *"]);
        Process::start(&mut add).wait().exits(0);

        upgrade(site);
        let _coordinator = site.coordinator();
        until("a firing", || site.path("fired").exists());
        assert_eq!(site.status()["state"], "paused");
        site.partwise("resume 1 --detach").exits(0);
        site.until_state("completed");
        assert_done_once(db, site);
    });
}
