//! A statement that is healthy is never given up, however little its server will say of it.

use super::failover::Pair;
use crate::support::*;

/// Longer than the watchdog waits for a session that its server calls idle or gone.
fn slow_statement(db: &Db, seconds: u32) -> String {
    let sleep = db.pick("pg_sleep(#) IS NOT NULL", "SLEEP(#) = 0", "");
    let sleep = sleep.replace('#', &seconds.to_string());
    step(&format!("assert = 'SELECT {sleep}'\nretry_for = '0s'"))
}

fn is_sleeping(db: &Db) -> bool {
    db.count(db.pick(
        "pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'",
        "information_schema.processlist WHERE db = DATABASE() AND state = 'User sleep'",
        "",
    )) > 0
}

fn a_full_server_drops_no_statement(kind: Kind) {
    let db = Db::new(kind);
    let url = db.with_source(0).account("SELECT", &["source"]);
    let site = Site::new(&db, &slow_statement(&db, 15)).with("APP_URL", &url);
    let run = site.start("run job.toml");
    until("the statement", || is_sleeping(&db));
    let user = db.name.replace("partwise_test", "u");
    let limit = db.pick("CONNECTION LIMIT 1", "WITH MAX_USER_CONNECTIONS 1", "");
    db.run(&format!("ALTER USER {user} {limit}"));
    // MySQL counts only the connections that were made under a limit.
    let _filler = Session::open(kind, &url);
    run.wait().exits(0);
}

#[test]
fn a_full_postgres_drops_no_statement() {
    a_full_server_drops_no_statement(Kind::Postgres);
}

#[test]
fn a_full_mysql_drops_no_statement() {
    a_full_server_drops_no_statement(Kind::MySql);
}

#[test]
fn own_server_balancer_over_two_servers_drops_no_statement() {
    let pair = Pair::start("");
    let db = pair.server.database();
    pair.catch_up(&db);
    let proxy = Proxy::to(&db.url);
    let site = Site::new(&db, &slow_statement(&db, 17)).with("APP_URL", &proxy.url);
    let run = site.start("run job.toml");
    until("the statement", || is_sleeping(&db));
    // From now on, no connection reaches the statement's own server.
    proxy.lead_to(&pair.standby);
    site.until_waiting_for("now leads to other servers");
    run.wait().exits(0);
}

#[test]
fn a_pooler_with_no_server_to_spare_drops_no_statement() {
    const DEFAULT_POOL_SIZE: usize = 20;
    let db = Db::new(Kind::Postgres).pooled("transaction");
    let site = Site::new(&db, &slow_statement(&db, 40));
    let run = site.start("run job.toml");
    until("the statement", || is_sleeping(&db));
    let mut others = Vec::new();
    for _ in 1..DEFAULT_POOL_SIZE {
        others.push(Session::open(db.kind, &db.url).unwrap());
        others.last_mut().unwrap().try_rows("BEGIN").unwrap();
    }
    site.until_waiting_for("as a pooler does");
    run.wait().exits(0);
}

#[test]
fn a_server_that_answers_nothing_at_all_is_given_up() {
    let db = Db::new(Kind::Postgres);
    let proxy = Proxy::to(&db.url);
    let url = format!("{}&connect_timeout=1", proxy.url);
    let site = Site::new(&db, &slow_statement(&db, 5)).with("APP_URL", &url);
    let run = site.start("run job.toml");
    until("the statement", || is_sleeping(&db));
    proxy.set_full(true);
    proxy.go_deaf();
    site.until_waiting_for("which does not answer");
    run.wait().exits(1).says("it has gone silent");
}
