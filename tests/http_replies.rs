//! What real services answer: packed bodies, redirects, and the rules of an `Idempotency-Key`.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Mutex;

use crate::support::*;

fn calling(db: &Db, service: &Service, process: &str) -> Site {
    let job = step(&format!(
        "read = {{ table = 'source' }}\nskip_limit = 9\nprocess = {{ {process} }}\n\
         write = {{ table = 'copy' }}"
    ));
    Site::new(db, &job).with("SERVICE", &service.url)
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

const PACKED: &str = "Content-Encoding: gzip\r\n";

#[test]
fn a_reply_is_read_however_it_is_packed_and_a_reject_shows_its_start() {
    let db = Db::new(Kind::Sqlite);
    let service = Service::start(|request, _| match &*request.path {
        "/1" => Reply::new(200, PACKED, gzip(r#"{"n": 10}"#)),
        "/2" => Reply::new(200, "", "\u{feff}{\"n\": 20}"),
        "/3" => Reply::new(307, "Location: /größe\r\n", ""),
        "/gr%C3%B6%C3%9Fe" => Reply::new(200, "", r#"{"n": 30}"#),
        "/4" => Reply::new(422, PACKED, gzip("no such\naccount")),
        "/5" => Reply::new(200, "", "<html>Please log in"),
        _ => Reply::new(200, PACKED, &gzip(r#"{"n": 60}"#)[..25]),
    });
    let http = "http = { url = '${SERVICE}/{id}', into = { n = '/n' } }";
    let site = calling(db.with_source(6), &service, http);
    site.run();
    assert_eq!(
        db.rows("SELECT n FROM copy ORDER BY id"),
        ["10", "20", "30"]
    );
    site.partwise("rejects 1 --json")
        .says("422 Unprocessable Entity: no such account")
        .says("<html>Please log in")
        .says("cannot be unpacked");
}

#[test]
fn a_download_is_unpacked_unless_its_name_says_gz() {
    let db = Db::new(Kind::Sqlite);
    db.with_source(1);
    let service = Service::start(|_, _| Reply::new(200, PACKED, gzip("a,b")));
    for (name, bytes) in [("1.csv", b"a,b".to_vec()), ("1.csv.gz", gzip("a,b"))] {
        let to = name.replace('1', "{id}");
        let download = format!("download = {{ url = '${{SERVICE}}/{{id}}', to = 'in/{to}' }}");
        let site = calling(&db, &service, &download);
        site.run();
        assert_eq!(std::fs::read(site.path("in").join(name)).unwrap(), bytes);
    }
}

#[test]
fn a_post_has_a_length_and_is_sent_again_only_where_it_was_not_done() {
    let db = Db::new(Kind::Sqlite);
    let service = Service::start(|request, _| match &*request.path {
        "/1" => Reply::new(302, "Location: /receipt\r\n", ""),
        "/2" => Reply::new(302, "Location: /2/\r\n", ""),
        "/3" => Reply::new(301, "Location: /moved\r\n", ""),
        _ => Reply::status(200),
    });
    let http = "http = { url = '${SERVICE}/{id}', method = 'POST' }";
    calling(db.with_source(3), &service, http).run();
    let mut calls = Vec::new();
    for request in service.requests() {
        let length = request.headers.get("content-length");
        assert!(request.method == "GET" || length.unwrap() == "0");
        calls.push(format!("{} {}", request.method, request.path));
    }
    calls.sort();
    assert_eq!(
        calls.join(", "),
        "GET /receipt, POST /1, POST /2, POST /2/, POST /3, POST /moved"
    );
}

/// A service that keeps to the rules of keys. Row 1 is slow, and an `n` of 0 in row 2 is refused.
fn service_with_keys(charges: &'static Mutex<Vec<String>>) -> Service {
    let seen = Mutex::new(HashMap::<String, (String, Option<u16>)>::new());
    Service::start(move |request, _| {
        let key = request.headers["idempotency-key"].clone();
        let body = request.body.clone();
        let mut known = seen.lock().unwrap();
        match known.get(&key) {
            Some((first, _)) if *first != body => return Reply::status(422),
            Some((_, answer)) => return Reply::status(answer.unwrap_or(409)),
            None => _ = known.insert(key.clone(), (body.clone(), None)),
        }
        drop(known);
        if request.path == "/1" {
            pause(2500);
        }
        let is_refused = request.path == "/2" && body.contains('0');
        if !is_refused {
            charges.lock().unwrap().push(request.path.clone());
        }
        let status = if is_refused { 400 } else { 200 };
        seen.lock().unwrap().insert(key, (body, Some(status)));
        Reply::status(status)
    })
}

#[test]
fn each_row_is_charged_once_through_a_timeout_and_a_replay() {
    static CHARGES: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let db = Db::new(Kind::Sqlite);
    // Row 3 is rejected after its call has been done.
    db.with_source(3).run(
        "CREATE TRIGGER picky BEFORE INSERT ON copy WHEN new.id = 3
         BEGIN SELECT RAISE(ABORT, 'not yet'); END",
    );
    let service = service_with_keys(&CHARGES);
    let http = "http = { url = '${SERVICE}/{id}', json = 'n', timeout = '1s' }";
    let site = calling(&db, &service, http);
    assert_eq!(counts(&site.run()), [3, 0, 2, 1]);
    db.run("UPDATE source SET n = 5 WHERE id = 2; DROP TRIGGER picky");
    site.partwise("rejects 1 --replay").exits(0);
    db.assert_copied_once();
    CHARGES.lock().unwrap().sort();
    assert_eq!(*CHARGES.lock().unwrap(), ["/1", "/2", "/3"]);
}
