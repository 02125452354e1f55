//! `each`, `--each` and `at_once`, and `{name}` in URLs and tables.

use crate::support::*;

fn logging(db: &Db, top: &str) -> Site {
    db.run(
        "CREATE TABLE log (v VARCHAR(20) CHECK (v <> 'bad')); CREATE TABLE listed (v VARCHAR(20))",
    );
    Site::new(
        db,
        &format!("{top}\n{}", step("sql = 'INSERT INTO log VALUES (:v)'")),
    )
}

fn log(db: &Db) -> String {
    db.rows("SELECT v FROM log ORDER BY v").join(" ")
}

#[test]
fn the_same_command_again_does_only_what_is_missing() {
    let db = Db::new(Kind::Sqlite);
    let site = logging(&db, "at_once = 2\n[params]\nv = { type = 'date' }");
    db.run("CREATE UNIQUE INDEX once ON log (v); INSERT INTO log VALUES ('2024-02-29')");
    site.partwise("run job.toml -p v=2024-02-27").exits(0);
    let command = "run job.toml --each v=2024-02-27..2024-03-02 --json";
    site.start_failing(command, "after-commit=return(kill)")
        .wait();
    let runs = site.partwise(command).exits(1).says("v=2024-02-29").json();
    let states: Vec<_> = runs
        .as_array()
        .unwrap()
        .iter()
        .map(|run| &run["state"])
        .collect();
    assert_eq!(
        states,
        ["completed", "completed", "failed", "completed", "completed"]
    );
    let status = site
        .partwise("status")
        .exits(0)
        .says("4 completed, 1 failed");
    assert_eq!(status.stdout.lines().count(), 2);
    assert_eq!(site.list("status --set 1").len(), 5);

    db.run("DELETE FROM log WHERE v = '2024-02-29'");
    site.partwise(command).exits(0);
    site.partwise(command).exits(0);
    assert_eq!(db.count("log"), 5);
    db.run("DELETE FROM log");
    site.partwise(&format!("{command} --again")).exits(0);
    assert_eq!(db.count("log"), 5);
    site.partwise("prune --older-than 0s").exits(0);
    site.partwise("status --set 1").exits(2);

    for (flags, words) in [
        ("--each v=2024-03-02..2024-03-01", "ends before it begins"),
        ("--each v=0001-01-01..9999-01-01", "more than 100000"),
        ("--each w=1", "no parameter `w`"),
        ("--each v=today -p v=today", "given twice"),
    ] {
        site.partwise(&format!("run job.toml {flags}"))
            .exits(2)
            .says(words);
    }
}

#[test]
fn a_set_that_each_alone_makes_starts_anew_once_it_has_completed() {
    let db = Db::new(Kind::Postgres);
    let site = logging(
        &db,
        "[params]\nv = { each = { sql = 'SELECT v FROM listed' } }",
    )
    .with_postgres_store();
    site.refuses(1, "gives no value");
    db.run("INSERT INTO listed VALUES ('a'), ('a'), ('bad')");
    site.refuses(1, "v=bad");
    db.run("INSERT INTO listed VALUES ('b')");
    site.refuses(1, "going on with set 1");
    assert_eq!(log(&db), "a b");
    db.run("DELETE FROM listed WHERE v = 'bad'");
    site.partwise("run job.toml").exits(0);
    site.partwise("run job.toml -p v=c").exits(0);
    assert_eq!(log(&db), "a a b b c");
}

#[test]
fn a_schedule_runs_each_combination_and_no_more_than_at_once() {
    let db = Db::new(Kind::Postgres);
    db.run("CREATE TABLE log (v text, began timestamptz, ended timestamptz)");
    let top = "at_once = 2\n[params]\na = { each = ['x', 'y'] }\nb = { type = 'integer', each = '1..3' }\n";
    let sql =
        "sql = 'INSERT INTO log SELECT :a || :b, now(), clock_timestamp() FROM pg_sleep(0.4)'";
    let site = Site::new(&db, &(top.to_owned() + &step(sql)))
        .clustered()
        .with("PARTWISE_SLOTS", "6");
    site.partwise("schedule add job.toml @yearly").exits(0);
    site.store()
        .run("UPDATE partwise_schedule SET due = 1704067200000");
    let _processes = [site.worker(), site.coordinator(), site.coordinator()];
    until("the set's end", || {
        site.store().count("partwise_run WHERE state = 'completed'") == 6
    });
    assert_eq!(log(&db), "x1 x2 x3 y1 y2 y3");
    let at_once = "SELECT max((SELECT count(*) FROM log o WHERE l.began BETWEEN o.began AND o.ended)) FROM log l";
    assert_eq!(db.one(at_once), "2");
}

#[test]
fn another_run_waits_for_a_set_until_it_is_cancelled() {
    let db = Db::new(Kind::Sqlite);
    let site = logging(&db, "[params]\nv = {}");
    site.partwise("run job.toml --each v=a,b --detach").exits(0);
    site.partwise("status 2").says("its turn in set 1");
    let other = site.start("run job.toml -p v=c").once_it_says("in set 1");
    site.partwise("cancel --set 1").exits(0).says("2 cancelled");
    other.wait().exits(0);
    assert_eq!(log(&db), "c");
}

fn a_value_is_one_identifier_whatever_it_holds(db: &Db) {
    let odd = "A.b\"c`d;--";
    let quoted = |name: &str| match db.kind {
        Kind::MySql => format!("`{}`", name.replace('`', "``")),
        _ => format!("\"{}\"", name.replace('"', "\"\"")),
    };
    db.run(&format!(
        "CREATE TABLE {0} (id INTEGER PRIMARY KEY); INSERT INTO {0} VALUES (1), (2)",
        quoted(odd)
    ));
    let job = step("read = { table = '{t}' }\nwrite = { table = 'new_{t}', create = true }")
        + "[[step]]\nname = 'purge'\npartition = { table = '{t}' }\nsql = \"DELETE FROM {t} WHERE :range AND id = 1 AND '{t}' <> ''\"";
    let site = Site::new(db, &format!("[params]\nt = {{}}\n{job}"));
    site.partwise(&format!("run job.toml -p t={odd}")).exits(0);
    assert_eq!(
        [odd.into(), format!("new_{odd}")].map(|it: String| db.count(&quoted(&it))),
        [1, 2]
    );
    if db.kind == Kind::Postgres {
        db.with_source(1);
        site.partwise("run job.toml -p t=SOURCE")
            .exits(1)
            .says("no table");
    }
}
on_each_database!(a_value_is_one_identifier_whatever_it_holds);

fn a_value_names_a_database_and_nothing_else_in_its_url(db: &Db) {
    db.with_source(1);
    let name = db.pick(&db.name, &db.name, "app");
    let url = db.url.replace(&format!("/{name}"), "/{tenant}");
    let job = format!(
        "[params]\ntenant = {{}}\n{}",
        step("sql = 'UPDATE source SET n = n + 1'")
    );
    let site = Site::new(db, &job.replace("${APP_URL}", &url));
    site.partwise(&format!("run job.toml --each tenant={name},a/{name}"))
        .exits(1)
        .says("cannot be the name");
    for value in [
        format!("../{name}"),
        format!("{name}?x"),
        format!("{name}#"),
        String::new(),
    ] {
        site.partwise(&format!("run job.toml -p tenant={value}"))
            .exits(1);
    }
    db.assert_incremented(1);
}
on_each_database!(a_value_names_a_database_and_nothing_else_in_its_url);

#[test]
fn a_value_cannot_stand_in_a_host_or_an_option() {
    for url in [
        "postgres://u@{t}.invalid/app",
        "postgres://u@127.0.0.1:1/app?sslmode={t}",
        "sqlite://app.db?mode={t}",
    ] {
        let site = Site::empty();
        let job = step("sql = 'SELECT 1'").replace("${APP_URL}", url);
        site.write("job.toml", format!("[params]\nt = {{}}\n{job}"));
        site.partwise("plan job.toml -p t=a")
            .exits(1)
            .says("only in the URL's path");
    }
}

#[test]
fn a_run_that_was_replaced_by_hand_does_not_keep_its_set_open() {
    let db = Db::new(Kind::Sqlite);
    let site = logging(&db, "[params]\nv = { each = ['a', 'bad'] }");
    site.refuses(1, "v=bad");
    db.run("DROP TABLE log; CREATE TABLE log (v TEXT)");
    site.partwise("run job.toml -p v=bad --fresh").exits(0);
    site.partwise("run job.toml").exits(0);
    assert_eq!(log(&db), "a bad bad");
}

#[test]
fn a_run_says_so_when_nobody_drives_the_one_in_its_way() {
    let db = Db::new(Kind::Sqlite);
    let site = logging(&db, "[params]\nv = { each = ['bad', 'b'] }");
    site.killed_at("before-commit", 0);
    let _resumed = site
        .start("resume 1")
        .once_it_says("no process drives its run 2");
}

#[test]
fn tenants_that_do_not_run_hold_no_connection() {
    let tenants = [Kind::Postgres; 12].map(Db::new);
    let names: Vec<&str> = tenants.iter().map(|db| db.name.as_str()).collect();
    let count = format!(
        "sql = \"CREATE TABLE seen AS SELECT count(DISTINCT datname) FROM pg_stat_activity WHERE usename IS NOT NULL AND datname IN ('{}')\"",
        names.join("', '")
    );
    let url = tenants[0].direct_url.replace(names[0], "{tenant}");
    let job = format!(
        "params.tenant = {{}}\n{}",
        step(&count).replace("${APP_URL}", &url)
    );
    let command = format!("run job.toml --slots 2 --each tenant={}", names.join(","));
    Site::new(&tenants[0], &job).partwise(&command).exits(0);
    for db in &tenants {
        // Each slot may still have its last one's, and a server takes a moment to see one close.
        assert_eq!(
            db.count("seen WHERE count <= 4"),
            1,
            "{}",
            db.one("TABLE seen")
        );
    }
}
