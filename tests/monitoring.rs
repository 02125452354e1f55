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
    let _coordinator = site
        .start(&format!("coordinator --listen 127.0.0.1:{port}"))
        .once_it_says("listening on");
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
