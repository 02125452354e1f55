//! `delete = true`, into a file.

use super::*;

const JOB: &str = "read = { table = 'source', delete = true }
chunk = 2
partition = { count = 1 }
write = { file = 'out/{run}.csv' }";

fn rows_leave_only_once_their_file_is_there_and_only_as_they_were(db: &Db) {
    let site = Site::new(db.with_source(5), &step(JOB));
    for (point, passes) in [
        ("after-commit", 1),
        ("before-rename", 0),
        ("after-rename", 0),
    ] {
        site.killed_at(point, passes);
        assert_eq!(db.count("source"), 5);
    }
    db.run("UPDATE source SET n = 1 WHERE id = 3");
    site.killed_at("after-source-commit", 0);
    let done = site.run();
    assert_eq!(site.read("out/1.csv"), "id,n\n1,0\n2,0\n3,0\n4,0\n5,0\n");
    assert_eq!(db.rows("SELECT * FROM source"), ["3|1"]);
    assert_eq!([&done["deleted"], &done["rejected"]], [4, 1]);
    assert!(causes(&site, 1)[0].contains("has changed since"));
}
on_each_database!(rows_leave_only_once_their_file_is_there_and_only_as_they_were);

#[test]
fn a_new_run_deletes_what_a_pruned_one_has_published() {
    let db = Db::new(Kind::Sqlite);
    let site = Site::new(db.with_source(3), &step(JOB));
    for (run, point) in [(1, "before-rename"), (2, "after-rename")] {
        site.killed_at(point, 0);
        site.partwise(&format!("cancel {run}")).exits(0);
        site.partwise("prune --older-than 0s").exits(0);
    }
    db.run("INSERT INTO source VALUES (4, 0)");
    site.run();
    site.run();
    assert_eq!(site.names_in("out"), ["2.csv", "3.csv"]);
    assert_eq!(
        site.read("out/2.csv") + &site.read("out/3.csv"),
        "id,n\n1,0\n2,0\n3,0\nid,n\n4,0\n"
    );
    assert_eq!(db.count("source"), 0);
}

#[test]
fn files_that_never_got_their_names_cannot_be_called_published() {
    let db = Db::new(Kind::Sqlite);
    let writers = "write = [{ file = 'out/{run}.csv' }, { file = 'out/{run}.jsonl' }]";
    let job = JOB.replace("write = { file = 'out/{run}.csv' }", writers);
    let site = Site::new(db.with_source(3), &step(&job));
    site.killed_at("after-rename", 0);
    let published = || site.partwise("marks job.toml --published work").exits(2);
    published().says("may still publish");
    site.partwise("cancel 1").exits(0);
    published().says("never got their names");
    site.partwise("marks job.toml --unpublished work").exits(0);
    assert_eq!(site.run()["deleted"], 3);
    assert_eq!(site.read("out/2.csv"), "id,n\n1,0\n2,0\n3,0\n");
}
