//! The alerts and the metrics, as Prometheus' own tool sees them.

use std::process::Command;

use crate::support::*;

fn promtool(arguments: &str) -> Command {
    let mut command = Command::new("promtool");
    command
        .args(arguments.split(' '))
        .current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

#[test]
fn the_alerts_fire_when_they_say() {
    let mut command = promtool("test rules deploy/alerts.test.yaml");
    Process::start(&mut command).wait().exits(0);
}

#[test]
fn the_metrics_are_well_formed_and_a_silent_store_has_none() {
    let db = Db::new(Kind::Sqlite);
    let site = Site::new(db.with_source(0), &step("assert = 'SELECT 0'")).with_postgres_store();
    site.refuses(1, "does not hold");
    let store = Proxy::to(&site.store().url);
    let site = site.with("PARTWISE_STATE", &store.url);
    let port = free_port();
    let _coordinator = site.coordinator_on(port);
    let reply = get(port, "GET /metrics");
    let (_, metrics) = reply.split_once("\r\n\r\n").unwrap();
    assert!(metrics.contains("partwise_runs{state=\"failed\"} 1"));
    site.write("metrics", metrics);
    let input = std::fs::File::open(site.path("metrics")).unwrap();
    Process::start(promtool("check metrics").stdin(input))
        .wait()
        .exits(0);

    store.set_down(true);
    let metrics = get(port, "GET /metrics");
    assert!(metrics.contains("partwise_store_up") && !metrics.contains("partwise_runs"));
}

#[test]
fn each_job_has_its_last_success_under_a_bounded_label() {
    let db = Db::new(Kind::Sqlite);
    let name = format!("a \"job\" {}", "x".repeat(300));
    let job = format!("name = '{name}'\n{}", copy_step("skip_limit = 2"));
    let site = Site::new(db.with_source(10), &job);
    db.run("DROP TABLE copy; CREATE TABLE copy (id BIGINT CHECK (id > 2))");
    site.run();
    db.run("DROP TABLE copy");
    site.refuses(1, "copy");
    let port = free_port();
    let _coordinator = site.coordinator_on(port);
    let metrics = get(port, "GET /metrics");
    let figure = |family: &str| -> f64 {
        let start = format!("partwise_job_{family}{{batch_job=\"a \\\"job\\\" xxx");
        let line = metrics.lines().find(|line| line.starts_with(&start));
        let line = line.unwrap_or_else(|| panic!("no {family} in {metrics}"));
        assert!(line.len() < 200, "{line}");
        line.rsplit(' ').next().unwrap().parse().unwrap()
    };
    let success = site.status();
    let ended: jiff::Timestamp = success["ended"].as_str().unwrap().parse().unwrap();
    assert_eq!(
        figure("last_success_timestamp_seconds") as i64,
        ended.as_second()
    );
    let working = success["working_seconds"].as_f64().unwrap();
    assert!((figure("last_success_duration_seconds") - working).abs() < 0.01);
    assert_eq!(figure("last_success_rejects"), 2.0);
    assert_eq!(figure("failed_runs"), 1.0);

    site.partwise("rejects 1 --replay").exits(1);
    assert!(get(port, "GET /metrics").contains("partwise_job_last_success_timestamp_seconds{"));
}

#[test]
fn an_empty_page_password_is_refused() {
    let site = Site::empty().with("PARTWISE_PAGE_PASSWORD", "");
    let outcome = site.partwise("coordinator --listen 127.0.0.1:0");
    outcome.exits(2).says("PARTWISE_PAGE_PASSWORD is empty");
}
