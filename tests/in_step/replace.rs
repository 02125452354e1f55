//! `mode = "replace"` for rows.

use super::*;

const WRITERS: &str = "write = [
  { table = 'line', mode = 'replace', where = 'n = 0' },
  { table = 'total', group_by = 'n', aggregate = { ids = 'sum(id)' }, mode = 'replace', where = 'n = 0' },
]";
const OLD: &str = "2|201|100";

/// The month 0 is replaced, and the month 1 must stay.
fn with_months(db: &Db, keys: &str) -> Site {
    db.with_source(20).run(
        "CREATE TABLE line (id BIGINT CHECK (id <> 50), n SMALLINT); CREATE TABLE total (n INTEGER, ids BIGINT);
         INSERT INTO line VALUES (100, 0), (101, 1); INSERT INTO total VALUES (0, 100)",
    );
    Site::new(
        db,
        &step(&format!(
            "read = {{ table = 'source' }}\nchunk = 5\n{keys}\n{WRITERS}"
        )),
    )
}

fn figures(db: &Db) -> String {
    db.one("SELECT count(*), sum(id), (SELECT sum(ids) FROM total) FROM line")
}

fn readers_see_the_old_rows_or_the_new_with_their_totals(db: &Db) {
    let site = with_months(db, "");
    for (point, passes) in [
        ("after-blob", 2),
        ("while-replacing", 1),
        ("while-merging", 0),
    ] {
        site.killed_at(point, passes);
        assert_eq!(figures(db), OLD);
    }
    let done = site.run();
    assert_eq!(
        (figures(db), counts(&done)),
        ("21|311|210".into(), [20, 0, 0, 21])
    );
    assert_eq!(done["deleted"], 2);
    db.run("DELETE FROM source WHERE id > 2");
    site.partwise("run job.toml --redo work").exits(0);
    assert_eq!(figures(db), "3|104|3");
}
on_each_database!(readers_see_the_old_rows_or_the_new_with_their_totals);

fn any_bad_row_leaves_the_old_rows(db: &Db) {
    let site = with_months(
        db,
        "skip_limit = 5\nprocess = { where = '1 / (id - 60) < 9' }",
    );
    for (row, words) in [
        ("50, 0", "id = 50: table line"),
        ("60, 0", "1 rows were rejected"),
        ("70, 1", "id = 70: it lies outside"),
    ] {
        db.run(&format!(
            "DELETE FROM source WHERE id > 20; INSERT INTO source VALUES ({row})"
        ));
        site.refuses(1, words);
        assert_eq!(figures(db), OLD);
    }
    db.run("DELETE FROM source");
    site.refuses(1, "allow_empty");
    db.run("INSERT INTO source VALUES (1, 0)");
    site.run();
    assert_eq!(figures(db), "2|102|1");
}
on_each_database!(any_bad_row_leaves_the_old_rows);

fn a_delete_that_would_cascade_is_refused(db: &Db) {
    db.with_source(3).run(
        "CREATE TABLE parent (id BIGINT PRIMARY KEY); INSERT INTO parent VALUES (1);
         CREATE TABLE child (id BIGINT, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE);
         INSERT INTO child VALUES (1)",
    );
    let writer =
        |table| format!("\n[[step.write]]\ntable = '{table}'\nmode = 'replace'\nall = true");
    let site = Site::new(
        db,
        &(step("read = { table = 'source' }") + &writer("parent")),
    );
    site.refuses(1, "cascade");
    assert_eq!(db.count("child"), 1);
    site.write("job.toml", site.read("job.toml") + &writer("child"));
    site.run();
    assert_eq!([db.count("parent"), db.count("child")], [3, 3]);
}
on_each_database!(a_delete_that_would_cascade_is_refused);

#[test]
fn it_needs_no_right_to_create_a_table() {
    let db = Db::new(Kind::Postgres);
    let site = with_months(&db, "");
    site.run();
    let tables = ["source", "line", "total", "partwise_checkpoint"];
    let site = site.with(
        "APP_URL",
        &db.account("SELECT, INSERT, UPDATE, DELETE", &tables),
    );
    db.run("DELETE FROM source WHERE id > 1");
    site.run();
    assert_eq!(figures(&db), "2|102|1");
}
