//! `[[notify]]`, and the steps that run on a failure.

use serde_json::{Value, json};

use crate::support::*;

const FAILING: &str = "assert = 'SELECT count(*) = 0 FROM source'";

fn willing_service() -> Service {
    Service::start(|_, _| Reply::status(200))
}

/// A job on a source of ten rows, with one `[[notify]]`.
fn site(db: &Db, job: &str, service: &Service, keys: &str) -> Site {
    let job = format!("{job}\n[[notify]]\nurl = '${{HOOK}}'\n{keys}");
    Site::new(db.with_source(10), &job).with("HOOK", &service.url)
}

fn bodies(service: &Service) -> Vec<Value> {
    let body = |request: &Request| serde_json::from_str(&request.body).unwrap();
    service.requests().iter().map(body).collect()
}

fn keys(service: &Service) -> Vec<String> {
    let key = |request: &Request| request.headers["idempotency-key"].clone();
    service.requests().iter().map(key).collect()
}

#[track_caller]
fn until_told(service: &Service, times: usize) -> Vec<Value> {
    until("a notification", || service.requests().len() >= times);
    bodies(service)
}

#[test]
fn each_failure_is_told_before_run_exits_and_a_success_is_not() {
    let db = Db::new(Kind::Sqlite);
    let service = willing_service();
    let site = site(&db, &step(FAILING), &service, "");
    let printed = site.refuses(1, "does not hold").json();
    let [told] = &bodies(&service)[..] else {
        panic!("{:?}", bodies(&service));
    };
    assert_eq!(told["event"], "failed");
    for field in ["id", "job", "state", "error", "advice"] {
        assert_eq!(told[field], printed[field], "{field}");
    }

    site.partwise("resume 1").exits(1);
    db.run("DELETE FROM source");
    site.run();
    let keys = keys(&service);
    assert!(keys.len() == 2 && keys[0] != keys[1], "{keys:?}");
}

#[test]
fn a_completion_and_its_rejects_are_told_with_their_counts() {
    let db = Db::new(Kind::Sqlite);
    let service = willing_service();
    let keys = "on = ['completed', 'rejected']\n\
                json = { text = '{event} {step} {read} {written} {rejected}', level = 3 }";
    let site = site(&db, &copy_step("skip_limit = 1"), &service, keys);
    db.run("DROP TABLE copy; CREATE TABLE copy (id BIGINT CHECK (id <> 7))");
    site.run();
    let mut told = bodies(&service);
    told.sort_by_key(Value::to_string);
    let expected = ["completed  10 9 1", "rejected work 10 9 1"];
    assert_eq!(told, expected.map(|it| json!({ "text": it, "level": 3 })));
}

#[test]
fn errors_and_parameters_stay_text_and_secrets_stay_out() {
    let db = Db::new(Kind::Postgres);
    let service = willing_service();
    let who = r#"a","b":"${TOKEN}/{job}\?#"#;
    let job = format!(
        "[params]\nwho = {{ type = 'text' }}\n{}\n\
         [[notify]]\nurl = '{}/hooks/path-secret-0123456789/{{who}}'\n\
         headers = {{ Authorization = 'Bearer ${{TOKEN}}', X-Error = '{{error}}' }}\n\
         json = {{ who = '{{who}}', blocks = [{{ text = '{{error}}' }}] }}",
        step("sql = \"SELECT CAST(:who || chr(10) || 'variable-' || 'secret' AS integer)\""),
        service.url
    );
    let site = Site::new(&db, &job)
        .with_postgres_store()
        .with("TOKEN", "variable-secret");
    let outcome = site.partwise(&format!("run job.toml -p who={who}"));
    outcome.exits(1).says("invalid input").hides("path-secret");

    let [request] = &service.requests()[..] else {
        panic!("{:?}", bodies(&service));
    };
    assert_eq!(request.path.matches(['/', '?', '#']).count(), 3);
    assert_eq!(request.headers["authorization"], "Bearer variable-secret");
    assert!(request.headers["x-error"].contains(who));
    let body = &bodies(&service)[0];
    assert_eq!(body["who"], who);
    assert!(body["blocks"][0]["text"].as_str().unwrap().contains(who));
    assert!(!request.body.contains("variable-secret"), "{body}");
    let stored = site
        .store()
        .one("SELECT CAST(r AS text) FROM partwise_run r");
    assert!(!stored.contains("path-secret"), "{stored}");
}

#[test]
fn a_kill_in_any_gap_loses_no_notification() {
    for (point, requests) in [
        ("after-run-ends", 1),
        ("before-notification", 1),
        ("after-notification", 2),
    ] {
        let db = Db::new(Kind::Sqlite);
        let service = willing_service();
        let site = site(&db, &copy_step(""), &service, "on = 'completed'");
        let killing = format!("{point}=return(kill)");
        let killed = site.start_failing("run job.toml --key a", &killing).wait();
        assert_eq!(killed.code, None);
        assert_eq!(site.status()["state"], "completed");
        site.partwise("run job.toml --key a").exits(0);
        let keys = keys(&service);
        // The sender may have got ahead of the kill that follows the run's end.
        assert!((requests..=2).contains(&keys.len()), "{point}: {keys:?}");
        assert!(keys.iter().all(|key| *key == keys[0]), "{point}: {keys:?}");
        db.assert_copied_once();
    }
}

#[test]
fn another_coordinator_sends_what_a_dead_one_had() {
    let db = Db::new(Kind::Postgres);
    let service = willing_service();
    let site = site(&db, &step(FAILING), &service, "").clustered();
    let _worker = site.worker();
    site.partwise("run job.toml --detach").exits(0);
    let command = "coordinator --listen 127.0.0.1:0";
    let dying = site.start_failing(command, "before-notification=return(kill)");
    assert_eq!(dying.wait().code, None);
    assert!(service.requests().is_empty());

    let _others = [site.coordinator(), site.coordinator()];
    until("its delivery", || {
        site.store()
            .count("partwise_notification WHERE state = 'sent'")
            == 1
    });
    assert_eq!(service.requests().len(), 1);
}

#[test]
fn a_service_that_fails_is_a_warning_and_is_tried_again() {
    let db = Db::new(Kind::Sqlite);
    let is_up = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    let service = Service::start({
        let is_up = is_up.clone();
        move |_, _| match is_up.load(std::sync::atomic::Ordering::SeqCst) {
            true => Reply::status(204),
            false => Reply::new(302, "Location: /login\r\n", ""),
        }
    });
    let site = site(&db, &copy_step(""), &service, "on = 'completed'").with_postgres_store();
    site.partwise("run job.toml")
        .exits(0)
        .says("warning: notifications not sent: 1. [[notify]] 1: the service answered HTTP 302")
        .hides(&service.url);
    // It outlives its run.
    site.partwise("prune --older-than 0s").exits(0);
    is_up.store(true, std::sync::atomic::Ordering::SeqCst);
    let _coordinator = site.coordinator().once_it_says("a notification is sent");
    let keys = keys(&service);
    assert!(keys.len() > 1 && keys.iter().all(|key| *key == keys[0]));
    assert!(service.requests().iter().all(|it| it.method == "POST"));
}

#[test]
fn a_notification_that_could_not_be_sent_is_found_before_any_work() {
    let db = Db::new(Kind::Sqlite);
    let service = willing_service();
    let mut site = site(&db, &copy_step(""), &service, "json = { a = '{eror}' }");
    site.refuses(2, "`error`");
    site.edit("json = { a = '{eror}' }", "on = ['fialed']");
    site.refuses(2, "`failed`");
    site.edit("on = ['fialed']", "");
    site.env.remove("HOOK");
    for command in ["plan job.toml", "run job.toml"] {
        let outcome = site.partwise(command).exits(0);
        outcome.says("nobody may be told").says("HOOK");
    }
}

#[test]
fn each_stall_is_told_once() {
    let db = Db::new(Kind::Postgres);
    let service = willing_service();
    let job = copy_step(
        "chunk = 1\npartition = { count = 1 }\nrate = 2\npause_while = 'SELECT held FROM gate'",
    );
    let keys =
        "on = 'stalled'\nstalled_after = '4s'\njson = { text = '{state} in {step}: {error}' }";
    let site = site(&db, &job, &service, keys);
    db.run("CREATE TABLE gate AS SELECT true AS held");
    let run = site.start("run job.toml");
    let told = until_told(&service, 1)[0]["text"].to_string();
    assert!(told.contains("stalled in work: no progress for"), "{told}");
    assert!(told.contains("pause_while"), "{told}");
    assert_eq!(site.status()["stalled"], true);
    pause(2500);
    assert_eq!(service.requests().len(), 1);

    db.run("UPDATE gate SET held = false");
    until("some progress", || db.count("copy") > 0);
    db.run("UPDATE gate SET held = true");
    until_told(&service, 2);
    db.run("UPDATE gate SET held = false");
    site.partwise("throttle 1 --rate 1000").exits(0);
    run.wait().exits(0);
    db.assert_copied_once();
}

#[test]
fn a_scheduled_run_that_cannot_start_is_told_as_a_failure() {
    let db = Db::new(Kind::Postgres);
    let service = willing_service();
    let each = "[params]\nid = { type = 'integer', each.sql = 'SELECT min(id) FROM source' }";
    let job = format!("{each}\n{}", step("assert = 'SELECT :id > 0'"));
    let site = site(&db, &job, &service, "");
    let mut adding = site.command(&site.program);
    adding.args(["schedule", "add", "job.toml", "*/2 * * * * *"]);
    Process::start(&mut adding).wait().exits(0);
    db.run("DROP TABLE source");
    let _coordinator = site.coordinator();
    let told = until_told(&service, 2);
    assert_eq!(told[0]["event"], "failed");
    let error = told[0]["error"].as_str().unwrap();
    assert!(error.contains("cannot start") && error.contains("source"));
    assert_ne!(told[0]["schedule"]["firing"], told[1]["schedule"]["firing"]);
    site.partwise("status").says("source");
}

#[test]
fn firings_that_no_coordinator_saw_are_told_as_missed() {
    let db = Db::new(Kind::Sqlite);
    let service = willing_service();
    let site = site(&db, &step("assert = 'SELECT 1'"), &service, "on = 'missed'");
    let mut adding = site.command(&site.program);
    adding.args(["schedule", "add", "job.toml", "* * * * * *"]);
    Process::start(&mut adding).wait().exits(0);
    until("overdue firings", || {
        site.list("schedule list")[0]["overdue"].as_i64() > Some(2)
    });
    let _coordinator = site.coordinator();
    let told = &until_told(&service, 1)[0];
    assert_eq!(told["event"], "missed");
    let missed = site.list("schedule list")[0]["missed"].clone();
    let oldest = missed.as_array().unwrap().last().unwrap();
    assert!(oldest["firings"].as_i64() >= Some(2), "{missed}");
    assert_eq!(told["schedule"]["firing"], oldest["last"]);
}

#[test]
fn a_failure_step_gets_the_run_and_the_error_each_time() {
    let db = Db::new(Kind::Sqlite);
    let alarm = "[[step]]\nname = 'alarm'\nwhen = 'failure'\n\
                 command = ['sh', '-c', 'echo \"$PARTWISE_RUN $PARTWISE_ERROR\" >>alarms']";
    let site = Site::new(db.with_source(1), &(step(FAILING) + alarm));
    let first = site.refuses(1, "does not hold").json();
    db.run("DROP TABLE source");
    let second = site.refuses(1, "source").json();
    db.run("CREATE TABLE source (id BIGINT)");
    site.run();
    let line = |run: Value| format!("1 {}\n", run["error"].as_str().unwrap());
    assert_eq!(site.read("alarms"), line(first) + &line(second));
}

#[test]
fn a_spelled_out_url_stays_with_its_own_notify_when_the_file_changes() {
    let db = Db::new(Kind::Sqlite);
    let service = willing_service();
    let notify = |on: &str| {
        let url = format!("{}/{on}/nightly-reconcile", service.url);
        format!("[[notify]]\non = '{on}'\nurl = '{url}'\n")
    };
    let job = format!("name = 'nightly-reconcile'\n{}", step(FAILING));
    let site = Site::new(db.with_source(1), &(job + &notify("failed")));
    site.refuses(1, "does not hold");
    site.edit("[[notify]]", &(notify("completed") + "[[notify]]"));
    site.partwise("resume 1").exits(1).hides("warning");
    let paths: Vec<String> = service.requests().into_iter().map(|it| it.path).collect();
    assert_eq!(paths, ["/failed/nightly-reconcile"; 2]);
    assert_eq!(bodies(&service)[1]["job"], "nightly-reconcile");

    // Now it cannot be told which of two is meant. One that needs no file is sent all the same.
    site.write(
        "job.toml",
        site.read("job.toml") + &format!("[[notify]]\nurl = '{}/plain'", service.url),
    );
    site.partwise("resume 1 --job job.toml --detach").exits(0);
    site.edit(
        &notify("completed"),
        &notify("failed").replace("nightly-", "another-"),
    );
    site.partwise("resume 1")
        .exits(1)
        .says("no longer has this [[notify]]");
    site.partwise("status")
        .says("the notification `failed` of nightly-reconcile, run 1 is not sent");
    let later: Vec<String> = service
        .requests()
        .into_iter()
        .skip(2)
        .map(|it| it.path)
        .collect();
    assert_eq!(later, ["/plain"]);
}

#[test]
fn a_queue_stalls_only_behind_a_run_that_has_stopped() {
    let db = Db::new(Kind::Sqlite);
    let service = willing_service();
    let job = format!("stalled_after = '3s'\n{}", copy_step("chunk = 1\nrate = 5"));
    let keys = "on = 'stalled'\njson = { run = '{run}', error = '{error}' }";
    let site = site(&db, &job, &service, keys);
    db.insert("source (id)", (11..=1000).map(|id| id.to_string()));
    site.partwise("run job.toml --key first --detach").exits(0);
    site.partwise("run job.toml --key second --detach").exits(0);
    let _coordinator = site.coordinator();
    until("six seconds of work", || db.count("copy") > 30);
    let of_the_second = || bodies(&service).into_iter().find(|it| it["run"] == "2");
    assert_eq!(of_the_second(), None);
    site.partwise("pause 1").exits(0);
    until("the second's stall", || of_the_second().is_some());

    // Its time behind a healthy run is no part of the stall.
    let told = of_the_second().unwrap();
    let error = told["error"].as_str().unwrap();
    let lasted = error.strip_prefix("no progress for ").unwrap();
    let lasted: jiff::SignedDuration = lasted.split(';').next().unwrap().parse().unwrap();
    let age = site.partwise("status 2 --json").json()["seconds"].as_f64();
    assert!(Some(lasted.as_secs_f64() + 3.0) < age, "{error}; {age:?}");
}

#[test]
fn a_set_that_no_process_can_drive_stalls() {
    let db = Db::new(Kind::Sqlite);
    let service = willing_service();
    let job = "stalled_after = '1s'\nparams.n = { each = ['a', 'b'] }\n[[step]]\nname = 'work'\n\
               command = ['true', '{n}', '--token', 'spelled-out-token']";
    let site = site(&db, job, &service, "on = 'stalled'");
    site.partwise("run job.toml --detach").exits(0);
    std::fs::remove_file(site.path("job.toml")).unwrap();
    let _coordinator = site.coordinator();
    assert_eq!(until_told(&service, 1)[0]["id"], 1);
}

#[test]
fn advice_goes_with_its_conditions_and_a_name_is_no_secret() {
    let db = Db::new(Kind::Sqlite);
    let service = willing_service();
    let job = format!("name = 'billing'\n{}", step(FAILING));
    let keys = "headers = { X-Team = '${TEAM}' }\njson = { job = '{job}', text = '{advice}' }";
    let site = site(&db, &job, &service, keys).with("TEAM", "billing");
    site.refuses(1, "does not hold");
    let text = "When the data is right, check it again and go on: partwise resume 1\n\
                Or go on without the check: partwise resume 1 --skip work";
    assert_eq!(
        bodies(&service),
        [json!({ "job": "billing", "text": text })]
    );
}

#[test]
fn a_command_with_a_secret_in_it_gives_way_to_a_harmless_one() {
    let db = Db::new(Kind::Sqlite);
    let service = willing_service();
    let job = format!(
        "params.team = {{ type = 'text' }}\n{}",
        step("sql = 'DELETE FROM absent'")
    );
    let keys = format!(
        "headers = {{ X-Team = '${{TEAM}}' }}\n[[notify]]\nurl = '{}'\njson = {{ text = '{{advice}}' }}",
        service.url
    );
    let site = site(&db, &job, &service, &keys).with("TEAM", "billing-team");
    let failed = site.partwise("run job.toml -p team=billing-team").exits(1);
    failed.says("partwise plan");
    let mut told = bodies(&service);
    told.sort_by_key(|body| body["text"].is_string());
    assert_eq!(told[0]["advice"][0]["command"], "partwise status 1");
    assert_eq!(told[1]["text"], "See what to do: partwise status 1");
}

#[test]
fn a_worker_keeps_a_notifications_token_out_of_its_errors() {
    let db = Db::new(Kind::Postgres);
    let service = willing_service();
    let job = step("sql = \"SELECT CAST('variable-' || 'secret' AS integer)\"");
    let keys = "on = 'completed'\nheaders = { Authorization = '${TOKEN}' }";
    let site = site(&db, &job, &service, keys)
        .clustered()
        .with("TOKEN", "variable-secret");
    let _worker = site.worker();
    site.refuses(1, "invalid input");
    let stored = site.store().one("SELECT error FROM partwise_step");
    assert!(stored.contains("${TOKEN}"), "{stored}");
}
