//! What `status` says of runs: which it lists, their times, their errors, and what to do.

use serde_json::Value;

use crate::support::*;

fn ids(runs: &[Value]) -> Vec<i64> {
    runs.iter().map(|run| run["id"].as_i64().unwrap()).collect()
}

#[test]
fn open_runs_are_listed_beyond_the_limit_and_by_job() {
    let db = Db::new(Kind::Sqlite);
    let site = Site::new(&db, &step("assert = 'SELECT 0'"));
    db.with_source(0);
    site.write("other.toml", step("assert = 'SELECT 1'"));
    site.refuses(1, "does not hold");
    for _ in 0..4 {
        site.partwise("run other.toml").exits(0);
    }
    assert_eq!(ids(&site.list("status --limit 2")), [5, 4, 1]);
    assert_eq!(ids(&site.list("status --job other --limit 3")), [5, 4, 3]);
    assert_eq!(ids(&site.list("status --job job.toml")), [1]);
    site.partwise("status --limit 2")
        .exits(0)
        .says("does not hold")
        .says("older ones that have ended: 2");
    site.partwise("status --job othr").exits(2).says("`other`");
}

#[test]
fn every_failed_step_has_its_error_and_advice_that_fits() {
    let db = Db::new(Kind::Sqlite);
    let others = "[[step]]\nname = \"it's -checked\"\nafter = []\nassert = 'SELECT :who = 1'\n\
                  [[step]]\nname = 'load'\nafter = []\nread = { files = 'in.csv' }\n\
                  write = { table = 'copy' }\n\
                  [params]\nwho = { default = 'a b; $(false)' }";
    let site = Site::new(
        db.with_source(0),
        &(step("command = ['test', '-e', 'there']") + others),
    );
    site.write("in.csv", "id\none\n");
    site.partwise("run job.toml")
        .exits(1)
        .says("step work: ")
        .says("step it's -checked: ")
        .says("step load: ")
        .says("Step work: Fix the program")
        .says("raise `skip_limit`");

    site.write("there", "");
    site.write("in.csv", "id\n1\n");
    let steps = &site.status()["steps"];
    site.follow(&steps[2]["advice"][0]).exits(1);
    site.follow(&steps[1]["advice"][1]).exits(0);
    site.follow(&steps[1]["advice"][1])
        .exits(0)
        .says("already completed");
    let status = site.status();
    assert_eq!(status["state"], "completed");
    assert_eq!(status["steps"][1]["state"], "skipped");
    assert_eq!(db.count("copy"), 1);
}

#[test]
fn a_steps_time_goes_to_what_it_did_and_adds_up() {
    let db = Db::new(Kind::Postgres);
    db.with_source(4).run(
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_sleep(0.75); RETURN NEW; END';
         CREATE TABLE slow (id BIGINT);
         CREATE TRIGGER dawdle BEFORE INSERT ON slow FOR EACH ROW EXECUTE FUNCTION dawdle()",
    );
    let keys = |name: &str, read: &str, more: &str| {
        format!(
            "[[step]]\nname = '{name}'\npartition = {{ by = 'id', count = 1 }}\nread = {{ table = 'source', select = 'id'{read} }}\n{more}\n"
        )
    };
    let copy = "write = { table = 'copy' }";
    let slow_program = "exec = ['sh', '-c', 'while read -r row; do sleep 0.75; echo $row; done']";
    let job = [
        "[databases]\napp = '${APP_URL}'\n".to_owned(),
        keys(
            "reading",
            ", where = 'pg_sleep(0.75 + id * 0) IS NOT NULL'",
            copy,
        ),
        keys(
            "processing",
            "",
            &format!("process = {{ {slow_program} }}\n{copy}"),
        ),
        keys("writing", "", "write = { table = 'slow' }"),
    ];
    let site = Site::new(&db, &job.concat());
    site.partwise("run job.toml")
        .exits(0)
        .says("time in writing: ");
    for step in site.status()["steps"].as_array().unwrap() {
        let time = |part: &str| step["time"][part].as_f64().unwrap();
        let own = step["name"].as_str().unwrap();
        for part in ["reading", "processing", "writing"] {
            assert_eq!(time(part) > 2.0, part == own, "{part} in {step:#}");
        }
        let work = ["reading", "processing", "writing", "other"].map(time);
        let seconds = |field: &str| step[field].as_f64().unwrap();
        let sum = work.iter().sum::<f64>() + seconds("waiting_seconds");
        assert!((sum - seconds("seconds")).abs() < 0.02, "{step:#}");
    }
}

#[test]
fn the_wait_for_a_lock_and_the_time_between_a_kill_and_a_restart_are_no_work() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(
        db.with_source(100),
        &increment_step("partition = { table = 'source' }"),
    );
    let mut holder = db.session();
    holder
        .try_rows("BEGIN; SELECT id FROM source FOR UPDATE")
        .unwrap();
    let run = site.start("run job.toml");
    site.until_waiting_for("a lock");
    until("two seconds of it", || {
        site.status()["steps"][0]["time"]["waiting"]["lock"].as_f64() > Some(2.0)
    });
    drop(run);
    site.until_waiting_for("no process drives");
    let working = || site.status()["working_seconds"].as_f64().unwrap();
    let before = working();
    pause(3000);
    assert!(working() - before < 1.5, "{:#}", site.status());

    drop(holder);
    site.run();
    db.assert_incremented(1);
    let status = site.status();
    assert!(status["waiting_seconds"].as_f64() > Some(4.0), "{status:#}");
}

#[test]
fn advice_that_is_typed_twice_repeats_nothing() {
    let db = Db::new(Kind::Sqlite);
    let check = "[[step]]\nname = 'check'\nassert = 'SELECT 0'";
    let site = Site::new(
        db.with_source(3),
        &(step("sql = 'UPDATE source SET n = n + 1'") + check),
    );
    let skipping = &site.refuses(1, "does not hold").json()["advice"][1];
    site.follow(skipping).exits(0);
    site.follow(skipping).exits(0);
    db.assert_incremented(1);
    site.partwise("resume 1 --skip chek")
        .exits(2)
        .says("`check`");
    site.partwise("resume 1").exits(1).says("does not hold");
    site.partwise("run job.toml --state sqlite://other.db --skip work")
        .exits(1)
        .says("Add the same --state");
}

#[test]
fn advice_that_is_typed_twice_starts_no_step_that_was_held_back() {
    let db = Db::new(Kind::Sqlite);
    let check = "[[step]]\nname = 'check'\nafter = []\nassert = 'SELECT 0'";
    let site = Site::new(
        db.with_source(3),
        &(step("sql = 'UPDATE source SET n = n + 1'") + check),
    );
    let failed = site.partwise("run job.toml --skip work --json");
    let failed = failed.exits(1).json();
    site.follow(&failed["advice"][1]).exits(0);
    site.follow(&failed["advice"][1]).exits(0);
    assert_eq!(db.count("source WHERE n > 0"), 0);
    site.partwise("resume 1 --skip check").exits(0);
    db.assert_incremented(1);
}

#[test]
fn advice_to_go_on_holds_back_what_the_run_has_held_back() {
    let db = Db::new(Kind::Sqlite);
    let site = Site::new(
        db.with_source(3),
        &step("sql = 'UPDATE source SET n = n + 1'"),
    );
    site.partwise("run job.toml --skip work --detach").exits(0);
    let advice_of =
        |run: &str| site.partwise(&format!("status {run} --json")).json()["advice"][0].clone();
    let undriven = advice_of("1");
    site.partwise("pause 1").exits(0);
    site.partwise("run job.toml --key later --detach").exits(0);
    for advice in [advice_of("1"), advice_of("2"), undriven] {
        site.follow(&advice).exits(0);
    }
    assert_eq!(db.count("source WHERE n > 0"), 0);
}

#[test]
fn a_run_is_started_over_once_however_often_that_is_typed() {
    let db = Db::new(Kind::Postgres);
    let job = "databases.app = '${APP_URL}'\nparams.add = { type = 'integer' }\n\
               [[step]]\nname = 'check'\nassert = 'SELECT count(*) = 0 FROM copy'\n\
               [[step]]\nname = 'work'\nsql = 'UPDATE source SET n = n + :add'\n\
               [[step]]\nname = 'purge'\nsql = 'DELETE FROM source'";
    let site = Site::new(db.with_source(3), job).with_postgres_store();
    db.run("INSERT INTO copy VALUES (1, 1)");
    site.partwise("run job.toml -p add=2 --key night --skip purge")
        .exits(1);
    db.run("DELETE FROM copy");
    let at_once = [(); 3].map(|()| site.start("resume 1 --fresh"));
    let mut codes = at_once.map(|it| it.wait().code);
    codes.sort();
    assert_eq!(codes, [0, 2, 2].map(Some));
    let latest = site.list("status --limit 1").remove(0);
    assert_eq!(latest["key"], "night");
    site.partwise("resume 1 --fresh")
        .exits(2)
        .says("has already taken the place of run 1");
    site.partwise(&format!("resume {} --fresh", latest["id"]))
        .exits(2)
        .says("has completed");
    assert_eq!(db.count("source WHERE n = 2"), 3);
}

#[test]
fn a_set_whose_runs_stall_says_so_in_its_line() {
    let db = Db::new(Kind::Sqlite);
    let waiting = step("command = ['sh', '-c', 'until [ -e done ]; do sleep 0.1; done', '{n}']");
    let job = format!("stalled_after = '1s'\n[params]\nn = {{ each = ['a', 'b'] }}\n{waiting}");
    let site = Site::new(db.with_source(0), &job);
    let run = site.start("run job.toml");
    until("the stall", || {
        site.partwise("status").stdout.contains("1 stalled")
    });
    site.write("done", "");
    run.wait().exits(0);
}
