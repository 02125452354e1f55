//! What a release stored and printed, every later one opens and prints.
//!
//! `fixtures/` has a folder for each release, with dumps of its `job.toml` killed half way: the state
//! store with its partials, and the tables with their ledger. `printed.json` is what each command
//! printed once the job had been finished.

mod first_release;
mod making;
mod second_release;

use std::path::PathBuf;

use serde_json::Value;

use crate::support::*;

fn fixture_path(release: u32, name: &str) -> PathBuf {
    let root = env!("CARGO_MANIFEST_DIR");
    format!("{root}/tests/fixtures/{release}/{name}").into()
}

fn fixture(release: u32, name: &str) -> String {
    std::fs::read_to_string(fixture_path(release, name)).unwrap()
}

/// The job's database and its state store, as a release left them.
fn restored(release: u32, kind: Kind) -> (Db, Db, Site) {
    let db = Db::new(kind);
    let store = Db::new(kind);
    let dialect = db.pick("postgres", "", "sqlite");
    db.run(&fixture(release, &format!("app.{dialect}.sql")));
    store.run(&fixture(release, &format!("state.{dialect}.sql")));
    let site = Site::new(&db, &fixture(release, "job.toml")).with("PARTWISE_STATE", &store.url);
    (db, store, site)
}

fn assert_prints_as_before(release: u32, site: &Site) {
    let printed: serde_json::Map<String, Value> =
        serde_json::from_str(&fixture(release, "printed.json")).unwrap();
    for (command, then) in &printed {
        let now = site.partwise(&format!("{command} --json")).exits(0).json();
        assert_keeps(then, &now, command);
    }
}

/// Fields may be added. Those that depend on the clock or the machine keep only their type.
#[track_caller]
fn assert_keeps(then: &Value, now: &Value, place: &str) {
    let varies = [
        "seconds", "rate", "created", "worker", "attempt", "next", "ended",
    ]
    .iter()
    .any(|name| place.ends_with(name));
    // Neither a step's seconds nor what it has waited for are the same twice.
    let is_a_time = place.contains("/time/");
    let is_by_the_calendar = ["/upcoming", "/overdue", "/missed"]
        .iter()
        .any(|name| place.ends_with(name));
    match (then, now) {
        _ if is_by_the_calendar => {}
        (Value::Object(_), Value::Object(_)) | (Value::Number(_), Value::Number(_))
            if is_a_time => {}
        (Value::Object(then), Value::Object(now)) => then.iter().for_each(|(name, value)| {
            assert_keeps(
                value,
                now.get(name)
                    .unwrap_or_else(|| panic!("{place}/{name} is gone")),
                &format!("{place}/{name}"),
            );
        }),
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => {
            then.iter()
                .zip(now)
                .for_each(|(then, now)| assert_keeps(then, now, place));
        }
        (Value::Number(_), Value::Number(_)) | (Value::String(_), Value::String(_)) if varies => {}
        _ => assert_eq!(then, now, "{place}"),
    }
}

#[test]
fn a_store_from_a_newer_release_is_refused_and_left_as_it_is() {
    for kind in [Kind::Sqlite, Kind::Postgres] {
        let (db, store, site) = restored(1, kind);
        store.run("UPDATE partwise_store SET version = 999");
        let state = || {
            ["store", "process", "run", "partition"]
                .map(|table| store.rows(&format!("SELECT * FROM partwise_{table}")))
        };
        let before = (state(), db.count("copy"));
        for command in [
            "run job.toml",
            "status",
            "coordinator --listen 127.0.0.1:0",
            "prune --older-than 0s",
        ] {
            site.partwise(command)
                .exits(2)
                .says("format 999, from a newer Partwise");
        }
        assert_eq!((state(), db.count("copy")), before);
    }
}
