//! Every type through `create`, `verify` and `mirror`.

use serde_json::Value;

use super::{DATABASES, database, fill_sources, types_of};
use crate::support::*;

/// Verifies the copies that a job's run has just made. Only the rows that it rejected may differ.
pub fn false_alarms(site: &Site, copied: &Value) -> Vec<String> {
    site.edit("mode = 'upsert'", "mode = 'verify'");
    let verified = site.partwise("run job.toml --json").exits(0).json();
    let steps = |run: &Value| run["steps"].as_array().unwrap().clone();
    let pairs = steps(copied).into_iter().zip(steps(&verified));
    let rejects = || site.list(&format!("rejects {}", verified["id"]));
    let unlike = |(copied, verified): (Value, Value)| {
        let is_different = |it: &Value| {
            it["step"] == verified["name"] && it["cause"].as_str().unwrap().starts_with("different")
        };
        (copied["rejected"] != verified["rejected"]).then(|| {
            format!(
                "verify of {}: {:?}",
                verified["name"],
                rejects().into_iter().find(is_different)
            )
        })
    };
    pairs.filter_map(unlike).collect()
}

fn writing(name: &str, table: &str, keys: &str) -> String {
    format!(
        "[[step]]\nname = '{name}'\nskip_limit = 999\npartition = {{ count = 1 }}\n\
         read = {{ database = 'old', table = '{table}' }}\n\
         write = {{ database = 'new', table = '{table}', {keys} }}\n"
    )
}

/// What no column of the other database could hold, by a part of its reject's cause.
const BEYOND_ANY_COLUMN: &[&str] = &[
    "only MySQL has",
    "outside MySQL's years",
    "not a number that MySQL can store",
    "would become NULL in SQLite",
];

fn a_new_table_loses_nothing(from: Kind, to: Kind) {
    let [old, new] = [from, to].map(database);
    let types = types_of(&old);
    fill_sources(&old, &types);
    // A row for each value, so that one which is rejected costs no other.
    let columns = types
        .iter()
        .enumerate()
        .map(|(at, it)| format!(", v{at} {}", it.sql));
    let mut sql = format!(
        "CREATE TABLE every (id INTEGER PRIMARY KEY{});",
        columns.collect::<String>()
    );
    for at in 0..types.len() {
        sql += &format!(
            "INSERT INTO every (id, v{at}) SELECT id + {}, v FROM from_{at};",
            at * 100
        );
    }
    old.run(&sql);
    let steps =
        writing("copy", "every", "create = true") + &writing("proof", "every", "mode = 'verify'");
    let site = Site::new(&old, &format!("{DATABASES}{steps}")).with("NEW_URL", &new.url);
    let run = site.partwise("run job.toml --json").exits(0).json();
    let mut lost: Vec<String> = site
        .list("rejects 1")
        .iter()
        .map(|it| format!("{} {}", it["place"], it["cause"]))
        .collect();
    lost.retain(|cause| from == to || !BEYOND_ANY_COLUMN.iter().any(|it| cause.contains(it)));
    assert!(lost.is_empty(), "{from:?} to {to:?}:\n{}", lost.join("\n"));
    assert_eq!(run["steps"][1]["filtered"], new.count("every"));
}

fn create_from_each_database(to: &Db) {
    for from in [Kind::Postgres, Kind::MySql, Kind::Sqlite] {
        a_new_table_loses_nothing(from, to.kind);
    }
}
on_each_database!(create_from_each_database);

/// The target lacks every other key, and has one more. Neither side has an index to go by.
fn a_key_of_any_type_is_mirrored(db: &Db) {
    let [old, new] = [db.kind; 2].map(database);
    let types = types_of(&old);
    let mut job = String::from(DATABASES);
    for db in [&old, &new] {
        fill_sources(db, &types);
    }
    // PostgreSQL cannot compare these at all.
    let has_equality = |at: &usize| !["json", "point", "xml"].contains(&types[*at].sql);
    let tables: Vec<String> = (0..types.len())
        .filter(has_equality)
        .map(|at| format!("from_{at}"))
        .collect();
    for table in &tables {
        let twins =
            format!("SELECT b.id FROM {table} a JOIN {table} b ON a.v = b.v AND a.id < b.id");
        let distinct =
            format!("DELETE FROM {table} WHERE id IN (SELECT id FROM ({twins}) AS twins);");
        old.run(&format!(
            "{distinct} DELETE FROM {table} WHERE v IS NULL OR id = 1"
        ));
        new.run(&format!(
            "{distinct} DELETE FROM {table} WHERE id % 2 = 0; UPDATE {table} SET id = -id"
        ));
        job += &writing(
            table,
            table,
            "mode = 'mirror', key = 'v', max_deletes = 2, allow_empty = true",
        )
        .replace("skip_limit = 999", "after = []");
    }
    Site::new(&old, &job).with("NEW_URL", &new.url).run();
    for table in &tables {
        let ids = format!("SELECT id FROM {table} ORDER BY id");
        assert_eq!(new.rows(&ids), old.rows(&ids), "{table}");
    }
}
on_each_database!(a_key_of_any_type_is_mirrored);
