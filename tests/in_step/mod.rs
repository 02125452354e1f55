//! Tables kept in step: `since`, `replace`, `mirror`, `verify`, `delete` and `create`.

mod creation;
mod lost_replies;
mod mirror;
mod moves;
mod moves_to_files;
mod replace;
mod since;
mod verify;

use crate::support::*;

/// A job of one step from the database in `APP_URL` to that in `NEW_URL`.
fn across(from: &Db, to: &Db, keys: &str, read: &str, write: &str) -> Site {
    let job = format!(
        "[databases]\nold = '${{APP_URL}}'\nnew = '${{NEW_URL}}'\n[[step]]\nname = 'work'\n{keys}\n\
         read = {{ database = 'old', {read} }}\nwrite = {{ database = 'new', {write} }}"
    );
    Site::new(from, &job).with("NEW_URL", &to.url)
}

fn causes(site: &Site, run: i64) -> Vec<String> {
    let rejects = site.list(&format!("rejects {run}"));
    let mut causes: Vec<String> = rejects
        .iter()
        .map(|it| it["cause"].as_str().unwrap().into())
        .collect();
    causes.sort();
    causes
}

#[track_caller]
fn assert_same(db: &Db, table: &str, other: &Db, other_table: &str) {
    let all = |db: &Db, table| db.rows(&format!("SELECT * FROM {table} ORDER BY 1, 2"));
    assert_eq!(all(db, table), all(other, other_table));
}

#[test]
fn keys_that_would_lose_rows_are_refused() {
    let db = Db::new(Kind::Sqlite);
    let totals = "group_by = 'n', aggregate = { c = 'count(*)' }";
    for (read, write, words) in [
        (
            "table = 't', since = 'id'",
            "mode = 'mirror'",
            "needs the whole input",
        ),
        (
            "table = 't', delete = true",
            "mode = 'replace', all = true",
            "needs the whole input",
        ),
        (
            "files = 'a.csv', once = 'name'",
            "mode = 'verify'",
            "needs the whole input",
        ),
        (
            "files = 'a.csv', since = 'id'",
            "mode = 'insert'",
            "use `once`",
        ),
        (
            "files = 'a.csv', delete = true",
            "mode = 'insert'",
            "use `move_to`",
        ),
        (
            "table = 't', lag = '1m'",
            "mode = 'insert'",
            "needs `since`",
        ),
        (
            "table = 't', since = 'id', delete = true",
            "mode = 'insert'",
            "needs no mark",
        ),
        ("table = 't', delete = true", totals, "in a later step"),
        (
            "table = 't', since = 'id'",
            &format!("{totals}, mode = 'upsert'"),
            "would overwrite",
        ),
        ("table = 't'", "mode = 'replace'", "exactly one of"),
        ("table = 't'", "max_deletes = 5", "needs `mode"),
        (
            "table = 't'",
            "mode = 'mirror', max_deletes = '10'",
            "is no share",
        ),
        (
            "table = 't'",
            "mode = 'verify', create = true",
            "take `create` out",
        ),
    ] {
        let job = step(&format!(
            "read = {{ {read} }}\nwrite = {{ table = 'u', {write} }}"
        ));
        Site::new(&db, &job)
            .partwise("plan job.toml --offline")
            .exits(2)
            .says(words);
    }
}
