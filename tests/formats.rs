//! What a release stored and printed, every later one opens and prints.
//!
//! `fixtures/1` holds dumps of a run of its `job.toml` that was killed half way: the state store
//! with its partials, and the tables with their ledger. `printed.json` is what each command
//! printed once that run had been finished.

use serde_json::Value;

use crate::support::*;

fn fixture(name: &str) -> String {
    std::fs::read_to_string(format!(
        "{}/tests/fixtures/1/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

fn stopped_half_way(kind: Kind) -> (Db, Db, Site) {
    let db = Db::new(kind);
    let store = Db::new(kind);
    let dialect = db.pick("postgres", "", "sqlite");
    db.run(&fixture(&format!("app.{dialect}.sql")));
    store.run(&fixture(&format!("state.{dialect}.sql")));
    let site = Site::new(&db, &fixture("job.toml")).with("PARTWISE_STATE", &store.url);
    site.write("in.csv", fixture("in.csv"));
    (db, store, site)
}

/// Fields may be added. Those that depend on the clock or the machine keep only their type.
#[track_caller]
fn assert_keeps(then: &Value, now: &Value, place: &str) {
    let varies = ["seconds", "rate", "created", "worker", "attempt", "next"]
        .iter()
        .any(|name| place.ends_with(name));
    match (then, now) {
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
fn a_run_that_format_1_left_half_way_is_finished() {
    for kind in [Kind::Sqlite, Kind::Postgres] {
        let (db, store, site) = stopped_half_way(kind);
        assert!(
            store.count("partwise_partial") > 1
                && db.count("partwise_checkpoint WHERE seq > 0") > 2
        );
        assert!((1..59).contains(&db.count("copy")));
        site.partwise("throttle 1 --rate 100000").exits(0);
        site.partwise("resume 1 --job job.toml").exits(0);

        db.assert_incremented(1);
        for (table, wanted) in [("copy", "59|1827"), ("loaded", "60|1830")] {
            assert_eq!(
                db.one(&format!("SELECT count(*), sum(id) FROM {table}")),
                wanted
            );
        }
        let direct = "SELECT shop, count(*), count(DISTINCT day), sum(amount), max(day), \
            round(avg(id), 2) FROM source GROUP BY shop";
        assert_eq!(
            db.count(&format!(
                "({direct} INTERSECT SELECT shop, n, days, amount, last, mean FROM total) AS same"
            )),
            2
        );
        let rows = db
            .rows("SELECT id || ',' || shop FROM source ORDER BY id")
            .join("\n");
        assert_eq!(site.read("out.csv"), format!("id,shop\n{rows}\n"));

        let printed: serde_json::Map<String, Value> =
            serde_json::from_str(&fixture("printed.json")).unwrap();
        for (command, then) in printed.iter().filter(|_| kind == Kind::Sqlite) {
            assert_keeps(
                then,
                &site.partwise(&format!("{command} --json")).exits(0).json(),
                command,
            );
        }
    }
}

#[test]
fn a_store_from_a_newer_release_is_refused_and_left_as_it_is() {
    for kind in [Kind::Sqlite, Kind::Postgres] {
        let (db, store, site) = stopped_half_way(kind);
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
