//! Makes the dumps of `fixtures/2`. A later release copies this for a folder of its own, with a job
//! that stores whatever is new in it.

use std::process::Command;

use super::{fixture, fixture_path};
use crate::support::*;

const RELEASE: u32 = 2;
const TABLES: &str = "
    CREATE TABLE source (id INTEGER PRIMARY KEY, shop VARCHAR(9), amount DECIMAL(9, 2));
    CREATE TABLE copy (id INTEGER CHECK (id <> 3));
    CREATE TABLE total (shop VARCHAR(9), n INTEGER, amount DECIMAL(9, 2));
    CREATE TABLE loaded (id INTEGER);
    CREATE TABLE changed (id INTEGER);
    CREATE TABLE replaced (id INTEGER, shop VARCHAR(9));
    CREATE TABLE mirrored (id INTEGER PRIMARY KEY, shop VARCHAR(9));
    CREATE TABLE old (id INTEGER PRIMARY KEY, shop VARCHAR(9));
    INSERT INTO replaced VALUES (99, 'north');
    INSERT INTO mirrored VALUES (99, 'north')";
const PRINTED: &[&str] = &[
    "status 1",
    "rejects 1",
    "schedule list",
    "inbox job.toml",
    "marks job.toml -p shop=north",
];

fn output_of(command: &mut Command) -> String {
    Process::start(command).wait().exits(0).stdout
}

fn dump_sqlite(file: impl AsRef<std::ffi::OsStr>) -> String {
    output_of(Command::new("sqlite3").arg(file).arg(".dump"))
}

/// As plain statements, with nothing that only `psql` understands.
fn dump(db: &Db) -> String {
    if db.kind == Kind::Sqlite {
        return dump_sqlite(db.file());
    }
    let options = ["--inserts", "--no-owner", &db.direct_url];
    let whole = output_of(Command::new("pg_dump").args(options));
    let noise = ["--", "\\", "SET ", "SELECT pg_catalog.set_config"];
    let is_kept = |line: &&str| !line.is_empty() && !noise.iter().any(|it| line.starts_with(it));
    whole
        .lines()
        .filter(is_kept)
        .flat_map(|line| [line, "\n"])
        .collect()
}

/// With no trace of this machine.
fn save(site: &Site, name: &str, text: &str) {
    let folder = site.path("").display().to_string();
    let host = output_of(&mut Command::new("hostname"));
    let text = text.replace(folder.trim_end_matches('/'), "/jobs");
    let text = text.replace(&format!("{}:", host.trim()), "worker-1:");
    let path = fixture_path(RELEASE, name);
    assert!(!path.exists(), "{name} is there, and must never change");
    std::fs::write(path, text).unwrap();
}

#[test]
#[ignore = "writes into the repository; run it once for a release"]
fn the_fixtures_are_made() {
    for kind in [Kind::Sqlite, Kind::Postgres] {
        let db = Db::new(kind);
        let store = Db::new(kind);
        let row = |id: usize| format!("{id}, '{}', {id}.25", ["south", "north"][id % 2]);
        db.run(TABLES).insert("source", (1..=60).map(row));
        db.run("INSERT INTO old SELECT id, shop FROM source");
        let alerts = Service::start(|_, _| Reply::status(200));
        let site = Site::new(&db, &fixture(RELEASE, "job.toml"))
            .with("PARTWISE_STATE", &store.url)
            .with("PARTWISE_SLOTS", "8")
            .with("PARTWISE_LEASE", "2s")
            .with("NOTIFY_URL", &alerts.url);
        site.write("in/ids.csv", fixture(RELEASE, "in.csv"));
        site.write("archive.db", "");
        // Or the inbox would wait for its file to settle.
        pause(2500);

        // A pause makes each step save what it has in memory.
        let run = site.start("run job.toml");
        until("some chunks", || db.count("copy") > 7);
        site.partwise("pause 2").exits(0);
        site.partwise("pause 1").exits(0);
        run.wait();
        site.start_failing("resume 1", "before-source-commit=return(kill)")
            .wait();
        let down = Service::start(|_, _| Reply::status(503));
        site.write("told.toml", fixture(RELEASE, "told.toml"));
        let mut told = site.command(&site.program);
        told.args(["run", "told.toml"]).env("NOTIFY_URL", &down.url);
        output_of(&mut told);
        let add = ["schedule", "add", "job.toml", "30 2 1 1 *"];
        output_of(site.command(&site.program).args(add));

        let dialect = db.pick("postgres", "", "sqlite");
        save(&site, &format!("app.{dialect}.sql"), &dump(&db));
        save(&site, &format!("state.{dialect}.sql"), &dump(&store));
        let archive = dump_sqlite(site.path("archive.db"));
        save(&site, &format!("archive.{dialect}.sql"), &archive);
        if kind == Kind::Sqlite {
            site.partwise("resume 1").exits(0);
            site.partwise("resume 2").exits(0);
            let printed = |command: &&str| {
                let json = site.partwise(&format!("{command} --json")).exits(0).json();
                (command.to_string(), json)
            };
            let printed: serde_json::Map<_, _> = PRINTED.iter().map(printed).collect();
            let text = serde_json::to_string_pretty(&printed).unwrap();
            save(&site, "printed.json", &text);
        }
    }
}
