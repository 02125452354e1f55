//! `merge = "parallel"`: aggregates are written by key range on all workers, each group once.

use crate::support::*;

const FIGURES: &str =
    "aggregate = { total = \"sum(id)\", kinds = \"count(distinct kind)\", mean = \"avg(id)\" }";

/// 600 groups, one of them NULL, each with rows in every partition. `totals` has no key.
fn prepare(db: &Db, keys: &str) -> Site {
    db.run(
        "CREATE TABLE source (id BIGINT NOT NULL PRIMARY KEY, shop INTEGER, kind INTEGER);
         CREATE TABLE totals (shop INTEGER, total BIGINT, kinds INTEGER, mean INTEGER);
         CREATE TABLE grand (total BIGINT)",
    );
    db.insert(
        "source",
        (0..3000).map(|id| format!("{id}, NULLIF({}, 7), {}", id % 600, id % 7 / 2)),
    );
    let job = format!(
        "read = {{ table = \"source\" }}\nmerge = \"parallel\"\nchunk = 40\n{keys}\n\
         [[step.write]]\ntable = \"totals\"\ngroup_by = \"shop\"\n{FIGURES}\n\
         [[step.write]]\ntable = \"grand\"\naggregate = {{ total = \"sum(id)\" }}"
    );
    Site::new(db, &step(&job))
}

#[track_caller]
fn assert_each_group_once(db: &Db) {
    let direct =
        "SELECT shop, sum(id), count(DISTINCT kind), min(id) + 1200 FROM source GROUP BY shop";
    assert_eq!(
        db.rows("SELECT * FROM totals ORDER BY 2"),
        db.rows(&format!("{direct} ORDER BY 2"))
    );
    assert_eq!(db.rows("SELECT total FROM grand"), ["4498500"]);
}

fn merge_tasks(site: &Site) -> Vec<serde_json::Value> {
    let mut tasks = site.list("partitions 1");
    tasks.retain(|task| task["range"] == "groups of writer 1");
    tasks
}

fn every_group_is_written_once_in_several_ranges(db: &Db) {
    let site = prepare(db, "partition = { count = 5 }");
    assert_eq!(site.run()["written"], 601);
    assert_each_group_once(db);
    let tasks = merge_tasks(&site);
    assert_eq!(tasks.len(), 4);
    assert!(
        tasks
            .iter()
            .all(|task| task["written"].as_i64() > Some(100)),
        "{tasks:?}"
    );
}
on_each_database!(every_group_is_written_once_in_several_ranges);

fn a_killed_merge_goes_on_from_its_last_chunks(db: &Db) {
    let site = prepare(db, "");
    site.start_failing("run job.toml", "while-merging=5*off->return(kill)")
        .wait();
    assert!((1..600).contains(&db.count("totals")));
    site.edit("merge = \"parallel\"", "merge = \"atomic\"");
    site.refuses(2, "its `merge`");
    site.edit("merge = \"atomic\"", "merge = \"parallel\"");
    site.run();
    assert_each_group_once(db);
}
on_each_database!(a_killed_merge_goes_on_from_its_last_chunks);

#[test]
fn all_workers_merge_and_the_coordinator_does_not() {
    let db = Db::new(Kind::Postgres);
    let site = prepare(&db, "rate = 1500")
        .clustered()
        .with("PARTWISE_SLOTS", "1");
    let _workers = [site.worker(), site.worker()];
    site.start_failing("run job.toml", "while-merging=return(kill)")
        .wait()
        .exits(0);
    assert_each_group_once(&db);
    let tasks = merge_tasks(&site);
    assert!(
        tasks
            .iter()
            .any(|task| task["worker"] != tasks[0]["worker"]),
        "{tasks:?}"
    );
}

#[test]
fn a_group_that_the_table_refuses_is_set_aside() {
    let db = Db::new(Kind::Postgres);
    let site = prepare(&db, "skip_limit = 0");
    db.run("ALTER TABLE totals ADD CHECK (shop <> 300)");
    site.refuses(1, "shop = 300");
    site.edit("skip_limit = 0", "skip_limit = 1");
    assert_eq!(site.run()["rejected"], 1);
    assert_eq!(
        db.one("SELECT count(*), count(DISTINCT total) FROM totals"),
        "599|599"
    );
}

/// The ranges would be cut in other places the second time.
fn a_merge_that_the_store_has_lost_is_not_made_again(db: &Db) {
    let site = prepare(db, "").with_postgres_store();
    let setting = "before-phase=1*return(freeze);while-merging=5*off->return(kill)";
    let run = site.start_failing("run job.toml", setting).once_frozen();
    site.store().back_up();
    run.signal(rustix::process::Signal::CONT);
    run.wait();
    site.store().restore();
    let written = db.count("totals");
    for _ in 0..2 {
        site.refuses(1, "the state store has gone back in time");
    }
    site.store().restore();
    site.edit("merge = \"parallel\"", "merge = \"atomic\"");
    site.refuses(1, "the state store has gone back in time");
    assert_eq!(db.count("totals"), written);
}
on_each_database!(a_merge_that_the_store_has_lost_is_not_made_again);

fn groups_that_clash_across_ranges_fail_before_any_is_written(db: &Db) {
    db.run(db.pick("CREATE EXTENSION citext", "DO 0", "SELECT 1"));
    let loose = db.pick("citext", "VARCHAR(9)", "TEXT COLLATE NOCASE");
    db.run(&format!(
        "CREATE TABLE hit (id INTEGER NOT NULL PRIMARY KEY, os VARCHAR(9));
         CREATE TABLE per_os (os {loose} PRIMARY KEY, n INTEGER)"
    ));
    db.insert("hit", (1..=200).map(|id| format!("{id}, 'os{id}'")));
    db.run("INSERT INTO hit VALUES (0, 'OS99')");
    let write = "table = \"per_os\", group_by = \"os\", aggregate = { n = \"count(*)\" }";
    let job = format!(
        "read = {{ table = \"hit\" }}\nmerge = \"parallel\"\nchunk = 10\n\
         write = {{ {write}, mode = \"add\" }}"
    );
    let site = Site::new(db, &step(&job));
    site.refuses(1, "(\"os99\") and (\"OS99\")");
    assert_eq!(db.count("per_os"), 0);
    site.edit(
        "table = \"hit\"",
        "table = \"hit\", select = \"lower(os) AS os\"",
    );
    site.run();
    assert_eq!(db.one("SELECT count(*), sum(n) FROM per_os"), "200|201");
}
on_each_database!(groups_that_clash_across_ranges_fail_before_any_is_written);

#[test]
fn with_no_input_only_the_total_without_keys_is_written() {
    let db = Db::new(Kind::Sqlite);
    let site = prepare(&db, "");
    db.run("DELETE FROM source");
    site.run();
    assert_eq!(db.count("totals"), 0);
    assert_eq!(db.rows("SELECT total FROM grand"), ["NULL"]);
}

#[test]
fn what_cannot_be_merged_in_parallel_is_refused() {
    let db = Db::new(Kind::Sqlite);
    let sums = "group_by = [\"id\", \"n\"], aggregate = { rows = \"count(*)\" }";
    for (write, cause) in [
        (
            format!("table = \"copy\", {sums}, mode = \"replace\", all = true"),
            "appear together",
        ),
        (
            format!("table = \"copy\", {sums}, mode = \"upsert\", key = \"id\""),
            "share this `key`",
        ),
        (format!("file = \"out.csv\", {sums}"), "one worker"),
        ("table = \"copy\"".into(), "steps with aggregates"),
    ] {
        let job =
            format!("read = {{ table = \"source\" }}\nmerge = \"parallel\"\nwrite = {{ {write} }}");
        Site::new(&db, &step(&job)).refuses(2, cause);
    }
}
