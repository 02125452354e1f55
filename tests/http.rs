//! `http` and `download`, against a service on loopback.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

use crate::support::*;

fn calling(db: &Db, service: &Service, keys: &str, http: &str) -> Site {
    let job = step(&format!(
        "read = {{ table = \"source\" }}\n{keys}\nprocess = {{ http = {{ {http} }} }}\n\
         write = {{ table = \"copy\" }}"
    ));
    Site::new(db, &job)
        .with("SERVICE", &service.url)
        .with("TOKEN", "very-secret")
}

const EACH: &str = "url = \"${SERVICE}/{id}\"";

#[test]
fn the_notification_job_finishes_on_one_slot_or_many() {
    let service = Service::start(|request, _| {
        Reply::status(if request.path.ends_with(['0', '5']) {
            422
        } else {
            200
        })
    });
    for (slots, limit, code) in [("1", 100, 0), ("8", 100, 0), ("8", 99, 1)] {
        let db = Db::new(Kind::Postgres);
        let keys = format!("partition = {{ count = 4 }}\nchunk = 5\nskip_limit = {limit}");
        calling(db.with_source(500), &service, &keys, EACH)
            .with("PARTWISE_SLOTS", slots)
            .partwise("run job.toml")
            .exits(code);
        assert!(code == 1 || db.count("copy") == 400);
    }
}

#[test]
fn values_are_escaped_and_replies_become_columns() {
    let db = Db::new(Kind::Postgres);
    db.run(
        "CREATE TABLE source (id int PRIMARY KEY, name text, price numeric); CREATE TABLE copy \
        (id int, rate numeric);
            INSERT INTO source VALUES (1, 'a/b?c&d é', 1.10), (2, E'x\\r\\nEvil: 1', NULL)",
    );
    let service = Service::start(|_, _| {
        Reply::new(200, "", r#"{"data": {"rate": 1380.12345678901234567890}}"#)
    });
    let http = r#"url = "${SERVICE}/u/{name}?q={name}", json = ["id", "price"], into = { rate = "/data/rate" }, headers = { Authorization = "Bearer ${TOKEN}", X-Name = "{name}" }"#;
    assert_eq!(
        calling(&db, &service, "skip_limit = 1", http).run()["rejected"],
        1
    );
    let [request] = &service.requests()[..] else {
        panic!("{:?}", service.requests())
    };
    assert_eq!(
        request.path,
        "/u/a%2Fb%3Fc%26d%20%C3%A9?q=a%2Fb%3Fc%26d%20%C3%A9"
    );
    assert_eq!(
        (&*request.body, &*request.headers["authorization"]),
        (r#"{"id":1,"price":"1.10"}"#, "Bearer very-secret")
    );
    assert_eq!(db.one("TABLE copy"), "1|1380.12345678901234567890");
}

#[test]
fn a_rows_key_is_the_same_on_every_try_and_connections_are_reused() {
    let db = Db::new(Kind::Sqlite);
    let service = Service::start(|request, before| {
        Reply::status(if request.path == "/7" && before < 2 {
            500
        } else {
            200
        })
    });
    let site = calling(
        db.with_source(100),
        &service,
        "partition = { count = 2 }\nchunk = 10",
        EACH,
    );
    site.start_failing("run job.toml", "before-commit=3*off->return(kill)")
        .wait();
    site.run();
    db.assert_copied_once();
    let distinct = |of: fn(&Request) -> String| {
        service
            .requests()
            .iter()
            .map(of)
            .collect::<HashSet<_>>()
            .len()
    };
    assert!(service.requests().len() > 102);
    assert_eq!(
        [
            distinct(|r| r.headers["idempotency-key"].clone()),
            distinct(|r| format!("{}{}", r.path, r.headers["idempotency-key"]))
        ],
        [100, 100]
    );
    assert!(distinct(|request| request.connection.to_string()) < 40);
    site.run();
    assert_eq!(
        distinct(|request| request.headers["idempotency-key"].clone()),
        200
    );
}

#[test]
fn concurrency_is_reached_and_kept() {
    let db = Db::new(Kind::Sqlite);
    let now = AtomicUsize::new(0);
    let most = Arc::new(AtomicUsize::new(0));
    let seen = most.clone();
    let service = Service::start(move |_, _| {
        seen.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
        pause(200);
        now.fetch_sub(1, SeqCst);
        Reply::status(200)
    });
    calling(
        db.with_source(24),
        &service,
        "max_running = 1\npartition = { count = 1 }",
        &format!("{EACH}, concurrency = 6"),
    )
    .run();
    assert_eq!(most.load(SeqCst), 6);
}

#[test]
fn a_service_that_is_down_rejects_nothing() {
    let db = Db::new(Kind::Sqlite);
    let down = Arc::new(AtomicBool::new(true));
    let switch = down.clone();
    let service =
        Service::start(move |_, _| Reply::status(if switch.load(SeqCst) { 503 } else { 200 }));
    let site = calling(db.with_source(50), &service, "skip_limit = 50", EACH);
    let run = site.start("run job.toml --json");
    site.until_waiting_for("HTTP 503");
    until("more tries than a bad row gets", || {
        service
            .requests()
            .iter()
            .filter(|request| request.path == "/1")
            .count()
            > 4
    });
    down.store(false, SeqCst);
    assert_eq!(run.wait().exits(0).json()["steps"][0]["rejected"], 0);

    site.edit("skip_limit", "retry_for = \"1s\"\nskip_limit");
    let site = site.with(
        "SERVICE",
        &format!("http://user:very-secret@127.0.0.1:{}", free_port()),
    );
    assert_eq!(
        site.refuses(1, "no connection").hides("very-secret").json()["steps"][0]["rejected"],
        0
    );
}

#[test]
fn statuses_decide_between_retry_reject_and_failure() {
    let db = Db::new(Kind::Sqlite);
    let began = Instant::now();
    let service = Service::start(|request, before| match (&*request.path, before) {
        ("/1", 0) => Reply::new(429, "Retry-After: 2\r\n", ""),
        ("/2", _) => Reply::status(500),
        ("/3", _) => Reply::status(404),
        // It is sent beside the first, so successes follow it and show that there is no outage.
        ("/4", _) => Reply::status(503),
        ("/5", _) => Reply::new(200, "", "x".repeat(17 << 20)),
        ("/private", _) => Reply::status(401),
        _ => Reply::status(200),
    });
    let site = calling(
        db.with_source(16),
        &service,
        "partition = { count = 1 }\nskip_limit = 9",
        EACH,
    );
    site.run();
    assert!(began.elapsed().as_secs() >= 2);
    assert_eq!(
        db.one("SELECT group_concat(id) FROM source WHERE id NOT IN (SELECT id FROM copy)"),
        "2,3,4,5"
    );
    assert_eq!(
        ["/2", "/3"].map(|path| service
            .requests()
            .iter()
            .filter(|request| request.path == path)
            .count()),
        [4, 1]
    );
    site.edit("{id}", "private");
    assert_eq!(
        site.refuses(1, "HTTP 401").json()["steps"][0]["rejected"],
        0
    );
}

#[test]
fn secrets_do_not_follow_a_redirect_to_another_host() {
    let db = Db::new(Kind::Sqlite);
    let other = Service::start(|_, _| Reply::status(200));
    let location = format!("Location: {}/moved\r\n", other.url);
    let service = Service::start(move |request, _| {
        Reply::new(
            307,
            if request.path == "/1" {
                "Location: /here\r\n"
            } else {
                &location
            },
            "",
        )
    });
    calling(
        db.with_source(1),
        &service,
        "",
        &format!("{EACH}, headers = {{ X-Key = \"${{TOKEN}}\" }}"),
    )
    .run();
    assert_eq!(service.requests()[1].headers["x-key"], "very-secret");
    assert!(
        matches!(&other.requests()[..], [only] if !format!("{only:?}").contains("very-secret"))
    );
}

#[test]
fn a_download_is_whole_or_absent_and_is_fetched_once() {
    let db = Db::new(Kind::Sqlite);
    let service = Service::start(|request, before| {
        if request.path == "/cut" || request.path == "/b" && before == 0 {
            Reply::cut_short()
        } else {
            Reply::new(200, "", &request.path)
        }
    });
    let rows = [("a", "a"), ("b", "b"), ("cut", "cut"), ("a2", "../escaped")];
    db.run("CREATE TABLE source (id INTEGER PRIMARY KEY, url TEXT, name TEXT)")
        .insert(
            "source",
            rows.map(|(path, name)| format!("NULL, '{}/{path}', '{name}'", service.url)),
        );
    let job = "read = { table = \"source\" }\npartition = { count = 1 }\nskip_limit = 2\n\
        process = { download = { url = \"{url}\", to = \"got/{name}.csv\" } }";
    let site = Site::new(&db, &step(job));
    site.write("got/a.csv", "from last month");
    std::fs::File::open(site.path("got/a.csv"))
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH)
        .unwrap();
    site.start_failing("run job.toml", "before-checkpoint=return(kill)")
        .wait();
    assert_eq!(site.run()["rejected"], 2);
    assert_eq!(
        [site.read("got/a.csv"), site.read("got/b.csv")],
        ["/a", "/b"]
    );
    assert_eq!(
        (
            site.path("got").read_dir().unwrap().count(),
            site.path("escaped.csv").exists()
        ),
        (2, false)
    );
    assert_eq!(
        service
            .requests()
            .iter()
            .filter(|request| request.path == "/a")
            .count(),
        1
    );
}

/// The store goes back, so the two tries that die have the same number.
#[test]
fn no_two_tries_share_a_downloads_draft_and_none_is_left() {
    let db = Db::new(Kind::Sqlite);
    let service = Service::start(|_, _| Reply::new(200, "", "whole"));
    let job = "read = { table = \"source\" }\n\
               process = { download = { url = \"${SERVICE}/{id}\", to = \"got/{id}.txt\" } }";
    let site = Site::new(db.with_source(1), &step(job))
        .with("SERVICE", &service.url)
        .with_postgres_store();
    let files = || site.path("got").read_dir().unwrap().count();
    site.partwise("run job.toml --detach").exits(0);
    site.store().back_up();
    for drafts in [1, 2] {
        site.store().restore();
        site.start_failing("run job.toml", "before-rename=return(kill)")
            .wait();
        assert_eq!(files(), drafts);
    }
    site.run();
    assert_eq!(files(), 1);
    assert_eq!(site.read("got/1.txt"), "whole");
}
