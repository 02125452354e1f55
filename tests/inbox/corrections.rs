//! An inbox's rejects: their file, their replay, and files that are delivered again, corrected.

use super::{assert_once, inbox, inbox_to, numbers, warns};
use crate::support::*;

#[test]
fn rejects_outlive_prune_and_a_replay_follows_the_moved_file() {
    let db = Db::new(Kind::Postgres);
    let site = inbox(
        &db,
        "once = 'content', move_to = 'done'",
        "skip_limit = 9\nrejects = 'bad.csv'\npartition = { count = 2 }",
    );
    db.run("ALTER TABLE copy ADD CHECK (n >= 0)");
    site.write("done/a.csv", "an older file");
    let long = "y".repeat(3000);
    let file = |first: &str, second: &str| {
        format!("id,n,unread\n1,0,\n2,{first},{long}\n3,{second},\"=a,b\"\n4,0,\n")
    };
    site.write("in/a.csv", file("-1", "x"));
    site.run();
    let lines: Vec<String> = site.read("bad.csv").lines().map(String::from).collect();
    assert_eq!(lines[0], "step,place,cause,row");
    assert!(
        lines[1].starts_with("work,\"a.csv, line 3\"")
            && lines[1].ends_with(&format!("\"2,-1,{long}\""))
    );
    assert!(
        lines[2].ends_with(r#""3,x,""=a,b""""#) && lines.len() == 3,
        "{lines:?}"
    );
    assert_eq!(
        site.partwise("rejects 1 --csv").stdout,
        site.read("bad.csv")
    );

    warns(&site, "run 1 has set rows aside");
    assert_eq!(site.read("bad.csv").lines().count(), 3);
    site.partwise("prune --older-than 0s")
        .exits(0)
        .says("run 1 stays");
    site.write("done/a.1.csv", file("-1", "0"));
    site.partwise("rejects 1 --replay").exits(0);
    assert_once(&db, 3);
    assert_eq!(site.read("bad.csv").lines().count(), 2);

    // The partner sends the whole file again, with the last bad line corrected.
    site.write("in/a.csv", file("0", "0"));
    warns(&site, "`partwise rejects 1 --replay` loads those");
    site.partwise("rejects 1 --replay").exits(0);
    site.run();
    assert_once(&db, 4);
    assert_eq!(site.names_in("in"), [""; 0]);
    assert_eq!(site.read("bad.csv"), "step,place,cause,row\n");
    site.partwise("prune --older-than 0s")
        .exits(0)
        .hides("stays");
}

#[test]
fn the_rejects_of_a_forgotten_file_are_not_replayed() {
    let db = Db::new(Kind::Sqlite);
    let site = inbox(&db, "once = 'name'", "skip_limit = 1");
    site.write("in/a.csv", numbers(1..=3).replace("2,0", "2,x"));
    site.run();
    db.run("DELETE FROM copy");
    site.write("in/a.csv", numbers(1..=3));
    site.partwise("inbox job.toml --forget a.csv").exits(0);
    site.run();
    site.partwise("rejects 1 --replay")
        .exits(2)
        .says("forgotten");
    assert_once(&db, 3);
}

#[test]
fn a_corrected_file_is_not_loaded_whole_again() {
    let bad = numbers(1..=6).replace("1,0", "x,0");
    let totals = "{ file = 'out/{run}.csv', aggregate = { ids = 'sum(id)' } }";
    for write in [totals, "{ file = 'out/{run}.csv' }", "{ table = 'copy' }"] {
        let db = Db::new(Kind::Sqlite);
        let read = "once = 'content', columns = { id = { type = 'integer' } }";
        let site = inbox_to(
            &db,
            read,
            &format!("skip_limit = 1\nchunk = 2\nwrite = {write}"),
        );
        site.write("in/a.csv", &bad);
        if write.contains("table") {
            site.killed_at("after-commit", 0);
            site.partwise("cancel 1").exits(0);
        }
        site.run();
        site.write("in/a.csv", numbers(1..=6));
        warns(&site, "deliver only those lines");
        assert_eq!(counts(&site.run()), [0; 4], "{write}");

        site.write("in/a.csv", "id\nx\n");
        assert_eq!(
            counts(&site.run()),
            [1, 0, 1, u64::from(write == totals) as _]
        );
        site.write("in/a.csv", "id\n7\n");
        site.refuses(1, "may or may not be its correction");
    }
}

#[test]
fn a_stalled_upload_is_not_taken_for_a_corrected_file_in_silence() {
    let db = Db::new(Kind::Sqlite);
    let site = inbox(&db, "once = 'content'", "chunk = 2");
    site.write("in/a.csv", numbers(1..=9));
    site.killed_at("after-commit", 0);
    site.partwise("cancel 1").exits(0);
    site.write("in/a.csv", numbers(1..=5));
    site.run();
    site.write("in/a.csv", numbers(1..=9));
    site.refuses(1, "has grown");
}

#[test]
fn a_replay_warns_of_a_trailer_that_disagrees_and_of_newer_rows() {
    let db = Db::new(Kind::Sqlite);
    let read = "once = 'name', trailer = { line = '^T', check = { 'sum(n)' = { from = 2 } } }";
    let keys = "skip_limit = 1\nwrite = { table = 'copy', mode = 'upsert', key = 'id' }";
    let site = inbox_to(&db, read, keys);
    site.partwise("plan job.toml").exits(0);
    site.write("in/a.csv", "id,n\n1,1\nx,2\nT,3\n");
    site.run();
    site.write("in/b.csv", "id,n\n3,1\nx,2\nT,3\n");
    site.run();
    warns(&site, "So have these runs: 1");
    site.write("in/a.csv", "id,n\n1,1\n2,200\nT,3\n");
    let replay = site.partwise("rejects 1 --replay").exits(0);
    replay
        .says("the file has 201")
        .says("what later files have written");

    let mover = "[[step]]\nname = 'other'\nread = { files = 'in/*', move_to = 'done' }\nwrite = { table = 'copy' }";
    site.write("job.toml", format!("{}\n{mover}", site.read("job.toml")));
    site.refuses(2, "another step moves these files");
}
