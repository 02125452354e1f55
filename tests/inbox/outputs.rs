//! Files that are written from an inbox. Their rows cannot be read again, so none is replaced.

use std::io::Write;

use super::{inbox_to, numbers, warns};
use crate::support::*;

#[test]
fn an_output_is_never_replaced_and_has_each_row_once() {
    let db = Db::new(Kind::Sqlite);
    let site = inbox_to(&db, "once = 'content'", "write = { file = 'out/all.csv' }");
    site.write("in/a.csv", numbers(1..=2));
    site.killed_at("after-rename", 0);
    site.run();
    site.run();
    site.write("in/b.csv", numbers(3..=4));
    site.refuses(1, "put {run} in `file`");
    assert_eq!(site.read("out/all.csv"), numbers(1..=2));

    site.edit("all.csv", "{run}.csv");
    site.killed_at("after-rename", 0);
    site.partwise("cancel 3").exits(0);
    site.write("in/c.csv", numbers(5..=6));
    site.killed_at("before-publishing", 0);
    site.partwise("cancel 4").exits(0);
    site.run();
    assert_eq!(site.names_in("out"), ["3.csv", "5.csv", "all.csv"]);
    assert_eq!(
        [site.read("out/3.csv"), site.read("out/5.csv")],
        [numbers(3..=4), numbers(5..=6)]
    );

    // Nothing shows whether this one was published and fetched.
    site.write("in/d.csv", numbers(7..=8));
    site.killed_at("after-rename", 0);
    std::fs::remove_file(site.path("out/6.csv")).unwrap();
    site.partwise("run job.toml --fresh")
        .exits(1)
        .says("its output is not all there");
}

#[test]
fn an_output_of_which_no_record_is_left_does_not_count_as_published() {
    let db = Db::new(Kind::Sqlite);
    let site = inbox_to(&db, "once = 'content'", "write = { file = 'out/all.csv' }");
    let site = site.with_postgres_store();
    site.write("in/a.csv", numbers(1..=2));
    site.killed_at("before-rename", 0);
    // As an overlapping run does when it publishes under the same name.
    site.store().run("DELETE FROM partwise_published");
    site.partwise("cancel 1").exits(0);
    site.refuses(1, "its output is not all there");
}

#[test]
fn an_upload_empties_no_output_and_is_overtaken_by_no_upsert() {
    let db = Db::new(Kind::Sqlite);
    let site = inbox_to(&db, "move_to = 'done'", "write = { file = 'out.csv' }");
    let mut open = std::fs::File::create(site.path("in/a.csv")).unwrap();
    open.write_all(numbers(1..=2).as_bytes()).unwrap();
    site.refuses(1, "no file has arrived whole: a.csv is open for writing");

    site.edit("move_to = 'done'", "once = 'name'");
    site.edit(
        "file = 'out.csv'",
        "table = 'copy', mode = 'upsert', key = 'id'",
    );
    site.write("in/b.csv", "id,n\n1,5\n");
    warns(&site, "b.csv comes after a file that has not arrived");
    drop(open);
    site.run();
    assert_eq!(db.rows("SELECT n FROM copy ORDER BY id"), ["5", "0"]);
}

#[test]
fn the_outputs_of_files_that_were_moved_away_are_kept() {
    let db = Db::new(Kind::Sqlite);
    let read = "move_to = 'done', allow_empty = true";
    let site = inbox_to(&db, read, "write = { file = 'out/{id}.csv' }");
    site.write("in/a.csv", numbers(1..=2));
    site.run();
    site.run();
    site.write("in/a.csv", numbers(3..=3));
    site.run();
    assert_eq!(site.names_in("out"), ["1.csv", "2.csv", "3.csv"]);
    site.write("in/a.csv", numbers(3..=3));
    site.refuses(1, "never replaced");
}
