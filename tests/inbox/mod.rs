//! `once` and `move_to`. The target has no key, so that a repeat shows.

mod corrections;
mod outputs;

use std::io::Write;
use std::ops::RangeInclusive;

use crate::file_formats::samples::{gzip, zip};
use crate::support::*;

pub fn numbers(range: RangeInclusive<i64>) -> String {
    range.fold("id,n\n".into(), |text, id| text + &format!("{id},0\n"))
}

fn inbox_to(db: &Db, read: &str, keys: &str) -> Site {
    db.run("CREATE TABLE copy (id BIGINT, n INTEGER)");
    let site = Site::new(
        db,
        &step(&format!(
            "read = {{ files = 'in/*', settle = '0s', {read} }}\n{keys}"
        )),
    );
    std::fs::create_dir(site.path("in")).unwrap();
    site
}

fn inbox(db: &Db, read: &str, keys: &str) -> Site {
    inbox_to(db, read, &format!("write = {{ table = 'copy' }}\n{keys}"))
}

#[track_caller]
pub fn assert_once(db: &Db, rows: i64) {
    assert_eq!(
        db.one("SELECT count(*), count(DISTINCT id) FROM copy"),
        format!("{rows}|{rows}")
    );
}

#[track_caller]
fn warns(site: &Site, words: &str) {
    site.partwise("run job.toml").exits(0).says(words);
}

on_each_database!(by_content_a_copy_is_passed_over_and_moved);
fn by_content_a_copy_is_passed_over_and_moved(db: &Db) {
    let site = inbox(db, "once = 'content', move_to = 'done'", "");
    assert_eq!(counts(&site.run()), [0; 4]);
    site.write("in/a.csv", numbers(1..=3));
    site.write("in/b's.csv", numbers(1..=3));
    warns(&site, "b's.csv is a copy of a.csv");
    site.write("in/a.csv", numbers(4..=6));
    site.write("in/c.csv.gz", gzip(numbers(1..=3).as_bytes()));
    site.write(
        "in/d.zip",
        zip(&[
            ("x.csv", numbers(1..=3).as_bytes()),
            ("y.csv", numbers(7..=9).as_bytes()),
        ]),
    );
    site.partwise("prune --older-than 0s").exits(0);
    assert_eq!(counts(&site.run()), [6, 0, 0, 6]);
    assert_once(db, 9);
    assert_eq!(site.names_in("in"), [""; 0]);
    assert_eq!(
        site.names_in("done"),
        ["a.3.csv", "a.csv", "b's.csv", "c.csv.gz", "d.zip"]
    );
    assert_eq!(site.read("done/a.csv"), numbers(1..=3));
}

#[test]
fn by_name_new_content_is_an_error_until_the_file_is_forgotten() {
    let db = Db::new(Kind::Postgres);
    let site = inbox(&db, "once = 'name'", "");
    site.write("in/a.csv", numbers(1..=3));
    site.run();
    assert_eq!(counts(&site.run()), [0; 4]);
    // The same size and the same time, as `rsync -t` may leave them.
    let modified = site
        .path("in/a.csv")
        .metadata()
        .unwrap()
        .modified()
        .unwrap();
    site.write("in/a.csv", numbers(4..=6));
    std::fs::File::open(site.path("in/a.csv"))
        .unwrap()
        .set_modified(modified)
        .unwrap();
    site.refuses(1, "a.csv has been loaded, and has other content now");
    site.partwise("run job.toml --redo work")
        .exits(2)
        .says("--forget");
    assert_eq!(site.list("inbox job.toml")[0]["state"], "loaded");
    site.partwise("inbox job.toml --forget a.csv").exits(0);
    site.run();
    assert_once(&db, 6);
    std::fs::remove_dir_all(site.path("in")).unwrap();
    site.refuses(1, "does not exist");
}

on_each_database!(a_new_run_finishes_what_an_earlier_one_left);
fn a_new_run_finishes_what_an_earlier_one_left(db: &Db) {
    let site = inbox(
        db,
        "once = 'content'",
        "chunk = 50\npartition = { count = 3 }",
    );
    let good = numbers(1..=900);
    site.write("in/a.csv", good.replace("\n700,0", "\n700,bad"));
    site.killed_at("after-commit", 2);
    site.partwise("cancel 1").exits(0);
    site.refuses(1, "line 701");
    site.partwise("prune --older-than 0s")
        .exits(0)
        .hides("repeats");
    assert_eq!(site.list("inbox job.toml")[0]["state"], "unfinished");

    std::fs::rename(site.path("in/a.csv"), site.path("in/b.csv")).unwrap();
    site.refuses(1, "a.csv is loaded in part, and is gone");
    std::fs::rename(site.path("in/b.csv"), site.path("in/a.csv")).unwrap();
    site.write("in/a.csv", good.replace("\n2,0", "\n2,1"));
    site.refuses(1, "in rows that are written");
    site.write("in/a.csv", &good);
    // Even a store that knows nothing of them.
    std::fs::remove_dir_all(site.path(".partwise")).unwrap();
    site.run();
    assert_once(db, 900);
    // The file as it was first delivered is no new one.
    site.write("in/c.csv", good.replace("\n700,0", "\n700,bad"));
    warns(&site, "is a copy of a.csv");
    assert_once(db, 900);
}

#[test]
fn a_resume_takes_a_corrected_file_and_goes_on_without_one_that_was_taken_away() {
    let db = Db::new(Kind::Postgres);
    let site = inbox(
        &db,
        "once = 'content', move_to = 'done'",
        "chunk = 2\npartition = { count = 1 }",
    );
    site.write("in/a.csv", numbers(1..=6).replace("5,0", "5,x"));
    site.write("in/b.csv", numbers(100..=101));
    site.write("in/c.csv", numbers(7..=8).replace("7,0", "7,x"));
    site.refuses(1, "a.csv, line 6");
    site.write("in/a.csv", numbers(1..=6));
    site.write("in/c.csv", numbers(7..=8));
    std::fs::remove_file(site.path("in/b.csv")).unwrap();
    warns(&site, "b.csv is gone");
    assert_once(&db, 8);
    assert_eq!(site.names_in("done"), ["a.csv", "c.csv"]);
    site.write("in/again.csv", numbers(1..=6));
    site.write("in/b.csv", numbers(100..=101));
    site.run();
    assert_once(&db, 10);
}

on_each_database!(two_runs_that_meet_on_a_file_write_each_row_once);
fn two_runs_that_meet_on_a_file_write_each_row_once(db: &Db) {
    let site = inbox(db, "once = 'name'", "chunk = 10\nrate = 400");
    site.write("in/a.csv", numbers(1..=400));
    site.write("in/b.csv", numbers(401..=800));
    let runs = ["one", "two"]
        .map(|store| site.start(&format!("run job.toml --state sqlite://{store}.db")));
    for run in runs {
        run.wait().exits(0);
    }
    assert_once(db, 800);
}

#[test]
fn a_kill_in_any_gap_loses_and_repeats_nothing() {
    for point in [
        "before-plan",
        "after-plan",
        "before-commit",
        "after-commit",
        "before-rejects-file",
        "before-move",
        "after-move",
        "before-step-ends",
    ] {
        for is_cancelled in [false, true] {
            let db = Db::new(Kind::Sqlite);
            let site = inbox(
                &db,
                "once = 'content', move_to = 'done'",
                "chunk = 2\nrejects = 'out/bad.csv'",
            );
            site.write("in/a.csv", numbers(1..=5));
            site.write("in/b.csv", numbers(6..=9));
            site.killed_at(point, 0);
            if is_cancelled {
                site.partwise("cancel 1").exits(0);
            }
            site.run();
            assert_once(&db, 9);
            assert_eq!(site.names_in("done"), ["a.csv", "b.csv"], "{point}");
            assert_eq!(site.names_in("out"), ["bad.csv"], "{point}");
        }
    }
}

#[test]
fn a_file_that_is_still_being_uploaded_is_left_or_said() {
    let db = Db::new(Kind::Sqlite);
    let site = inbox(&db, "once = 'content'", "");
    let mut open = std::fs::File::create(site.path("in/a.csv")).unwrap();
    open.write_all(numbers(1..=2).as_bytes()).unwrap();
    site.write("in/b.csv.filepart", numbers(8..=9));
    site.write("in/c.csv", "");
    let outcome = site
        .partwise("run job.toml")
        .exits(0)
        .says("a.csv is open for writing");
    outcome
        .says("b.csv.filepart is named as an upload")
        .says("c.csv is empty");
    assert_once(&db, 0);

    drop(open);
    site.edit("'0s'", "'3s'");
    site.write("in/a.csv", numbers(1..=3));
    let run = site.start("run job.toml");
    until("the wait for new files", || {
        site.partwise("status 2").stdout.contains("to be still")
    });
    site.write("in/a.csv", numbers(1..=4).trim_end());
    run.wait().exits(0).says("a.csv is still changing");
    assert_once(&db, 0);

    // An upload from another machine has stalled.
    warns(&site, "does not end its last line");
    site.write("in/a.csv", numbers(1..=5));
    site.edit("'3s'", "'0s'");
    site.refuses(1, "a.csv has grown since it was loaded");
    assert_once(&db, 4);
}

#[test]
fn only_the_version_that_was_read_is_moved() {
    let db = Db::new(Kind::Sqlite);
    let site = inbox(&db, "move_to = 'done/{run}'", "");
    site.write("in/a.csv", numbers(1..=2));
    site.killed_at("before-move", 0);
    site.write("in/a.csv", numbers(3..=5));
    warns(&site, "has changed since it was read, and is not moved");
    site.run();
    assert_once(&db, 5);
    assert_eq!(site.names_in("done"), ["2/a.csv"]);

    site.write("in/b.csv", numbers(6..=6));
    site.edit("done/{run}", "in");
    site.refuses(1, "would still match");
}

on_each_database!(totals_get_each_file_once);
fn totals_get_each_file_once(db: &Db) {
    db.run("CREATE TABLE total (n INTEGER PRIMARY KEY, ids BIGINT)");
    let totals =
        "{ table = 'total', group_by = 'n', aggregate = { ids = 'sum(id)' }, mode = 'add' }";
    let site = inbox_to(db, "once = 'name'", &format!("chunk = 2\nwrite = {totals}"));
    site.write("in/a.csv", numbers(1..=4));
    site.killed_at("while-merging", 0);
    site.partwise("cancel 1").exits(0);
    site.run();
    site.write("in/b.csv", numbers(5..=5));
    site.run();
    site.run();
    assert_eq!(db.one("SELECT ids FROM total"), "15");

    site.edit(totals, &format!("[{{ table = 'copy' }}, {totals}]"));
    site.write("in/c.csv", numbers(6..=10));
    site.killed_at("after-commit", 0);
    site.run();
    assert_eq!(db.one("SELECT ids FROM total"), "55");
    assert_once(db, 5);
    site.write("in/d.csv", numbers(11..=15));
    site.killed_at("after-commit", 0);
    site.partwise("run job.toml --fresh")
        .exits(1)
        .says("but not their totals");
}

#[test]
fn the_later_of_two_waiting_files_wins_an_upsert() {
    let db = Db::new(Kind::Postgres);
    db.run("CREATE TABLE latest (id BIGINT PRIMARY KEY, n INTEGER)");
    let site = inbox_to(
        &db,
        "once = 'name'",
        "write = { table = 'latest', mode = 'upsert' }",
    );
    site.write("in/monday.csv", numbers(1..=20_000));
    site.write("in/tuesday.csv", "id,n\n20000,2\n");
    site.run();
    assert_eq!(db.one("SELECT n FROM latest WHERE id = 20000"), "2");
}

#[test]
fn the_folders_of_parameters_belong_to_a_name() {
    let db = Db::new(Kind::Sqlite);
    let site = inbox(&db, "once = 'name'", "[params]\nday = {}");
    site.edit("in/*", "in/{day}/*");
    for (day, ids) in [("1", 1..=2), ("2", 3..=4)] {
        site.write(&format!("in/{day}/a.csv"), numbers(ids));
        site.partwise(&format!("run job.toml -p day={day}"))
            .exits(0);
    }
    site.edit("in/{day}", "./in/{day}");
    site.partwise("run job.toml -p day=1 --again").exits(0);
    assert_once(&db, 4);
    assert_eq!(site.list("inbox job.toml")[1]["name"], "2/a.csv");
}

#[test]
fn a_resumed_run_moves_no_file_that_is_not_loaded() {
    let db = Db::new(Kind::Sqlite);
    let keys = "chunk = 2\npartition = { count = 1 }";
    let site = inbox(&db, "once = 'content', move_to = 'done'", keys);
    site.write("in/a.csv", numbers(1..=2));
    site.write("in/b.csv", numbers(3..=8).replace("8,0", "8,x"));
    site.write("in/c.csv", numbers(9..=10));
    site.write("in/copy.csv", numbers(9..=10));
    std::fs::create_dir_all(site.path("done/b.csv")).unwrap();
    site.refuses(1, "b.csv, line 7");
    site.write("in/b.csv", numbers(3..=8));
    std::fs::remove_file(site.path("in/c.csv")).unwrap();
    db.run("DELETE FROM copy WHERE id <= 2");
    site.partwise("inbox job.toml --forget a.csv").exits(0);
    warns(&site, "copy.csv is not loaded");
    assert_eq!(site.names_in("in"), ["a.csv", "copy.csv"]);
    site.run();
    assert_once(&db, 10);
    assert_eq!(site.names_in("done"), ["a.csv", "b.1.csv", "copy.csv"]);
}

#[test]
fn a_run_whose_file_is_forgotten_half_way_is_advised_to_start_over() {
    let db = Db::new(Kind::Sqlite);
    let site = inbox(&db, "once = 'name'", "chunk = 2");
    site.write("in/a.csv", numbers(1..=6).replace("6,0", "6,x"));
    site.refuses(1, "a.csv, line 7");
    db.run("DELETE FROM copy");
    site.partwise("inbox job.toml --forget a.csv").exits(0);
    site.write("in/a.csv", numbers(1..=6));
    let failed = site.refuses(1, "its receipt is gone").json();
    site.follow(&failed["advice"][0]).exits(0);
    assert_once(&db, 6);
}

#[test]
fn an_unlogged_target_is_refused_since_no_run_would_fill_it_again() {
    let db = Db::new(Kind::Postgres);
    let site = inbox(&db, "once = 'name'", "");
    site.write("in/a.csv", numbers(1..=3));
    db.run("ALTER TABLE copy SET UNLOGGED");
    site.refuses(1, "use ALTER TABLE … SET LOGGED");
    assert_eq!(db.count("copy"), 0);
}
