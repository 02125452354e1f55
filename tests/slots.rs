//! Runs share the slots, and more slots do no harm.

use crate::support::*;

/// Another job, of one statement, which the same processes must find a slot for.
fn run_a_quick_job(site: &Site, db: &Db) {
    site.write(
        "quick.toml",
        step("sql = \"CREATE TABLE quick (id INTEGER)\""),
    );
    site.partwise("run quick.toml --detach").exits(0);
    until("the quick job's end", || {
        site.partwise("status 2 --json").json()["state"] == "completed"
    });
    assert_eq!(db.count("quick"), 0);
    assert_eq!(site.status()["state"], "running");
}

fn until_both_slots_are_taken(site: &Site) {
    until("two busy slots", || {
        site.list("partitions 1 --state running").len() == 2
    });
}

/// Each of these would keep both slots for many minutes.
fn gives_way(db: &Db, job: &str) {
    for site in [Site::new(db, job), Site::new(db, job).clustered()] {
        let _worker = site.store.is_some().then(|| site.worker());
        let _coordinator = site.coordinator();
        site.partwise("run job.toml --detach").exits(0);
        until_both_slots_are_taken(&site);
        run_a_quick_job(&site, db);
        site.partwise("cancel 1").exits(0);
        db.run("DROP TABLE quick");
    }
}

#[test]
fn a_throttled_run_gives_way() {
    let db = Db::new(Kind::Postgres);
    gives_way(db.with_source(5000), &copy_step("rate = 2"));
    gives_way(&db, &copy_step("rate = 1\nchunk = 500"));
}

#[test]
fn a_run_under_pause_while_gives_way() {
    let db = Db::new(Kind::MySql);
    gives_way(
        db.with_source(100),
        &copy_step("pause_while = \"SELECT true\""),
    );
}

#[test]
fn a_long_run_gives_way() {
    let db = Db::new(Kind::Postgres);
    let sql =
        "sql = \"UPDATE source SET n = n + 1 WHERE :range AND pg_sleep(0.1 + id * 0) IS NOT NULL\"";
    gives_way(
        db.with_source(20_000),
        &step(&format!(
            "{sql}\npartition = {{ table = \"source\" }}\nchunk = 3"
        )),
    );
}

fn the_step_that_lifts_a_pause_gets_a_slot(db: &Db) {
    db.with_source(100)
        .run("CREATE TABLE flag (up INTEGER); INSERT INTO flag VALUES (1)");
    let others = "[[step]]\nname = \"nap\"\nafter = []\ncommand = [\"sleep\", \"1\"]\n\
                  [[step]]\nname = \"lift\"\nsql = \"UPDATE flag SET up = 0\"";
    let job = copy_step("pause_while = \"SELECT up FROM flag\"") + "\n" + others;
    Site::new(db, &job).run();
    db.assert_copied_once();
}
on_each_database!(the_step_that_lifts_a_pause_gets_a_slot);

#[test]
fn two_runs_take_turns_on_one_slot_and_repeat_nothing() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(db.with_source(500), &slow_copy_step()).with("PARTWISE_SLOTS", "1");
    db.run("CREATE TABLE total (id BIGINT)");
    let sums = "table = \"total\"\naggregate = { id = \"sum(id)\" }";
    site.write(
        "sum.toml",
        slow_copy_step().replace("table = \"copy\"", sums),
    );
    site.partwise("run job.toml --detach").exits(0);
    site.partwise("run sum.toml --detach").exits(0);
    let _coordinator = site.coordinator();
    until("both runs half way", || {
        let runs = site.list("status");
        runs.iter()
            .all(|run| (1..500).contains(&run["steps"][0]["read"].as_i64().unwrap()))
    });
    until("both ends", || {
        site.list("status")
            .iter()
            .all(|run| run["state"] == "completed")
    });
    db.assert_copied_once();
    assert_eq!(db.rows("SELECT id FROM total"), ["125250"]);
    // A turn is no attempt.
    assert_eq!(site.list("partitions 1")[0]["attempt"], 1);
}

#[test]
fn two_runs_that_are_slow_to_start_both_finish_on_one_slot() {
    let databases = [Kind::Postgres; 2].map(Db::new);
    let site = Site::empty().with("PARTWISE_SLOTS", "1");
    let keys = "partition = { count = 1 }\nchunk = 4";
    for (name, db) in ["a.toml", "b.toml"].iter().zip(&databases) {
        db.with_source(10);
        site.write(name, copy_step(keys).replace("${APP_URL}", &db.url));
        site.partwise(&format!("run {name} --detach")).exits(0);
    }
    let slow_start = "after-confirm=sleep(1200)";
    let _coordinator = site.start_failing("coordinator --listen 127.0.0.1:0", slow_start);
    until("both ends", || {
        let runs = site.list("status");
        runs.iter().all(|run| run["state"] == "completed")
    });
    for db in &databases {
        db.assert_copied_once();
    }
}

#[test]
fn a_run_with_no_free_slot_says_who_holds_them() {
    let site = Site::empty().with("PARTWISE_SLOTS", "1");
    site.write(
        "long.toml",
        "[[step]]\nname = \"nap\"\ncommand = [\"sleep\", \"600\"]",
    );
    site.write(
        "job.toml",
        "[[step]]\nname = \"work\"\ncommand = [\"true\"]",
    );
    let _coordinator = site.coordinator();
    site.partwise("run long.toml --detach").exits(0);
    until("a busy slot", || {
        site.list("partitions 1 --state running").len() == 1
    });
    site.partwise("run job.toml --detach").exits(0);
    until("the holder's name", || {
        let status = site.partwise("status 2").stdout;
        status.contains("a free slot") && status.contains("run 1 (long), step nap")
    });
}

#[test]
fn upserts_onto_few_keys_stop_deadlocking() {
    let db = Db::new(Kind::Postgres);
    db.run(
        "CREATE TABLE source AS SELECT id, id * 7919 % 5000 AS k FROM generate_series(1, 100000) id;
         UPDATE source SET k = 4999 - k WHERE id / 12500 % 2 = 0;
         ALTER TABLE source ADD PRIMARY KEY (id);
         CREATE TABLE latest (k int PRIMARY KEY, id int)",
    );
    let job = "read = { table = \"source\" }\nwrite = { table = \"latest\", mode = \"upsert\" }";
    let site = Site::new(&db, &step(job)).with("PARTWISE_SLOTS", "4");
    assert_eq!(site.run()["written"], 100_000);
    assert_eq!(db.count("latest"), 5000);
    let deadlocks =
        db.one("SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()");
    assert!(
        deadlocks.parse::<u32>().unwrap() <= 8,
        "{deadlocks} deadlocks"
    );
}

/// One job is frozen with its rows written and not committed, while the other does all it can.
fn write_at_once(db: &Db, mode: &str) {
    let write = format!(
        "{{ table = \"copy\", group_by = \"n\", aggregate = {{ id = \"sum(id)\" }}, {mode} }}"
    );
    let job = step(&format!("read = {{ table = \"source\" }}\nwrite = {write}"));
    let sites = ["first", "second"].map(|name| Site::new(db, &format!("name = \"{name}\"\n{job}")));
    let first = sites[0]
        .start_failing("run job.toml", "while-merging=1*return(freeze)")
        .once_frozen();
    let mut second = sites[1].start("run job.toml");
    until("the second job's end or wait", || {
        !second.is_alive() || second.output().contains("lock")
    });
    first.signal(rustix::process::Signal::CONT);
    first.wait().exits(0);
    second.wait().exits(0);
}

fn two_jobs_that_replace_the_same_rows_leave_one_result(db: &Db) {
    write_at_once(db.with_source(10), "mode = \"replace\", where = \"n = 0\"");
    assert_eq!(db.rows("SELECT id FROM copy"), ["55"]);
}
on_each_database!(two_jobs_that_replace_the_same_rows_leave_one_result);

fn two_jobs_that_add_to_the_same_new_row_make_one(db: &Db) {
    write_at_once(db.with_source(10), "mode = \"add\"");
    assert_eq!(db.rows("SELECT id FROM copy"), ["110"]);
}
on_each_database!(two_jobs_that_add_to_the_same_new_row_make_one);

#[test]
fn a_slot_does_not_end_its_own_session() {
    let db = Db::new(Kind::Postgres);
    let select = "select = [\"id\", \"length(pg_sleep(CASE WHEN id % 100 < 4 THEN 0.3 ELSE 0 \
        END)::text) AS n\"]";
    let job = format!(
        "read = {{ table = \"source\", {select} }}\npartition = {{ size = 1 }}\n\
         write = {{ table = \"copy\" }}"
    );
    let site = Site::new(db.with_source(600), &step(&job));
    site.partwise("run job.toml --log-level info")
        .exits(0)
        .hides("will try again");
    db.assert_copied_once();
}

#[test]
fn a_process_that_cannot_start_its_slots_exits_with_the_cause() {
    let db = Db::new(Kind::Sqlite);
    let alone = Site::new(db.with_source(1), &copy_step(""));
    let clustered = Site::new(&db, &copy_step("")).clustered();
    for (site, command) in [
        (&clustered, "worker"),
        (&alone, "run job.toml"),
        (&alone, "coordinator --listen 127.0.0.1:0"),
    ] {
        site.under("ulimit -n 1024", &format!("{command} --slots 400"))
            .exits(1)
            .says("Too many open files")
            .says("--slots")
            .hides("is up");
    }
}
