//! PgBouncer. With `POOLER=transaction`, every other test of PostgreSQL goes through it too.

use rustix::process::Signal;

use crate::support::*;

/// What another client would notice of its server process.
const STATE: &str = "SELECT string_agg(name || '=' || setting, ' ' ORDER BY name) FROM pg_settings
    WHERE name <> 'application_name'
    UNION ALL SELECT count(*)::text FROM pg_prepared_statements
    UNION ALL SELECT count(*)::text FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT count(*)::text FROM pg_class WHERE relnamespace = pg_my_temp_schema()";

fn pooled_site(db: &Db, job: &str, mode: &str) -> Site {
    let mut site = Site::new(db, job).with_postgres_store();
    let store = site.store.take().unwrap().pooled(mode);
    let url = site.store.insert(store).url.clone();
    site.with("PARTWISE_STATE", &url)
}

/// The state of every server process in a database's pool, each held by a transaction.
fn states_of_pool(db: &Db) -> Vec<Vec<String>> {
    let processes = "pg_stat_activity WHERE datname = current_database()";
    let mut clients = Vec::new();
    let mut states = Vec::new();
    for _ in 0..db.count(processes) {
        let mut client = Session::open(db.kind, &db.url).unwrap();
        states.push(client.try_rows(&format!("BEGIN; {STATE}")).unwrap());
        clients.push(client);
    }
    for mut client in clients {
        client.try_rows("COMMIT").unwrap();
    }
    states
}

#[test]
fn a_killed_job_ends_right_in_either_mode_and_leaves_nothing_to_other_clients() {
    let job = r#"timezone = 'Asia/Seoul'
        [databases]
        app = '${APP_URL}'
        [[step]]
        name = 'copy'
        lock_timeout = '3s'
        chunk = 50
        read = { table = 'source', where = "current_setting('TimeZone') = 'Asia/Seoul'" }
        write = [{ table = 'copy' }, { table = 'total', aggregate = { n = 'count(*)' } }]
        [[step]]
        name = 'add'
        partition = { table = 'source', count = 3 }
        sql = """SET work_mem = '7MB'; CREATE TEMP TABLE chosen AS SELECT id FROM source WHERE :range;
            UPDATE source SET n = n + 1 WHERE :range AND current_setting('work_mem') = '7MB'"""
        [[step]]
        name = 'check'
        read = { table = 'copy', select = 'id' }
        write = { table = 'source', mode = 'verify' }
        [[step]]
        name = 'tidy'
        sql = 'VACUUM source'"#;
    for mode in ["session", "transaction"] {
        let db = Db::new(Kind::Postgres).pooled(mode);
        db.with_source(300)
            .run("CREATE TABLE total (n int); ALTER TABLE copy ADD PRIMARY KEY (id)");
        let clean = states_of_pool(&db).remove(0);
        let site = pooled_site(&db, job, mode);
        site.killed_at("before-commit", 3);
        site.partwise("run job.toml")
            .exits(0)
            .says("VACUUM and CONCURRENTLY run without");
        db.assert_copied_once();
        db.assert_incremented(1);
        assert_eq!(db.one("SELECT n FROM total"), "300");
        for db in [&db, site.store()] {
            for state in states_of_pool(db) {
                assert_eq!(state, clean);
            }
        }
    }
}

#[test]
fn a_url_s_schema_holds_behind_a_pooler() {
    let db = Db::new(Kind::Postgres).pooled("transaction");
    db.with_source(5)
        .run("CREATE SCHEMA tenant; CREATE TABLE tenant.source AS TABLE source");
    let url = format!("{}&options=-c%20search_path%3Dtenant", db.url);
    let site = Site::new(&db, &step("sql = 'UPDATE source SET n = n + 1'")).with("APP_URL", &url);
    site.run();
    db.assert_incremented(0);
    assert_eq!(db.count("tenant.source WHERE n = 1"), 5);
    site.edit("UPDATE source SET n = n + 1", "VACUUM source");
    site.refuses(1, "cannot have the settings of its URL");
}

#[test]
fn what_needs_a_session_is_refused_unless_the_url_promises_one() {
    let db = Db::new(Kind::Postgres).pooled("session");
    db.with_source(5);
    for sql in [
        "SELECT pg_advisory_lock(7); UPDATE source SET n = n + 1",
        "SET lock_timeout = 900; VACUUM source",
    ] {
        let site = Site::new(&db, &step(&format!("sql = '{sql}'")));
        site.partwise("plan job.toml")
            .exits(1)
            .says("statement 1: database app is behind a pooler");
        site.refuses(1, "pool_mode=session");
        site.with("APP_URL", &format!("{}&pool_mode=session", db.url))
            .run();
    }
    db.assert_incremented(1);
}

#[test]
fn a_frozen_owner_s_process_is_ended_only_while_it_is_in_that_owner_s_transaction() {
    for (point, is_ended) in [("before-commit", true), ("after-commit", false)] {
        let db = Db::new(Kind::Postgres).pooled("transaction");
        let job = increment_step("partition = { table = 'source', count = 1 }\nchunk = 5");
        let site = pooled_site(db.with_source(20), &job, "transaction");
        let frozen = site
            .start_failing("run job.toml", &format!("{point}=1*return(freeze)"))
            .once_frozen();
        // It gets the server process that the frozen owner has used last, if that is free.
        let mut bystander = Session::open(db.kind, &db.url).unwrap();
        bystander.try_rows("BEGIN").unwrap();
        let holder =
            "pg_stat_activity WHERE datname = current_database() AND backend_xid IS NOT NULL";
        assert_eq!(db.count(holder), i64::from(is_ended));
        site.run();
        assert_eq!(db.count(holder), 0);
        bystander.try_rows("SELECT 1; COMMIT").unwrap();
        frozen.signal(Signal::CONT);
        frozen.wait();
        db.assert_incremented(1);
    }
}

#[test]
fn a_pooler_s_refusal_is_not_waited_out() {
    let db = Db::new(Kind::Postgres).pooled("transaction");
    let url = db.url.replace("test-password", "wrong-secret");
    Site::new(&db, &step("assert = 'SELECT 1'"))
        .with("APP_URL", &url)
        .refuses(1, "authentication failed")
        .hides("retry_for")
        .hides("wrong-secret");
}
