//! How many connections are open, and what becomes of idle ones.

use rustix::process::Signal;

use crate::support::*;

#[test]
fn an_idle_worker_holds_one_connection_to_the_store() {
    let db = Db::new(Kind::Sqlite);
    let site = Site::new(db.with_source(200), &copy_step("partition = { size = 2 }"))
        .clustered()
        .with("PARTWISE_SLOTS", "8");
    let direct = site.store().url.clone();
    let store = Proxy::to(&direct);
    let site = site.with("PARTWISE_STATE", &store.url);
    let _worker = site.worker();
    site.with("PARTWISE_STATE", &direct).run();
    assert!(store.most_open() > 1);
    until("one connection", || store.open() == 1);
    let made = store.count();
    pause(3000);
    assert_eq!([store.open(), store.count()], [1, made]);
}

#[test]
fn a_run_opens_no_more_connections_than_plan_says() {
    let db = Db::new(Kind::Postgres);
    // Slow enough for the watchdog to ask.
    db.with_source(2)
        .run("ALTER TABLE copy ADD slow text DEFAULT pg_sleep(2.5)::text");
    let proxy = Proxy::to(&db.url);
    let job = step(
        "read = { table = 'source' }\n\
         partition = { count = 2 }\npause_while = 'SELECT false'\n\
         process = { lookup = { table = 'source', on = { id = 'id' }, into = { n = 'n' } } }\n\
         write = { table = 'copy' }",
    );
    let site = Site::new(&db, &job).with("APP_URL", &proxy.url);
    site.partwise("plan job.toml")
        .exits(0)
        .says("with 2 slots in all: at most 15 to database app");
    assert_eq!(site.list("plan job.toml")[0]["connections"]["app"], 10);
    site.run();
    assert!((6..=15).contains(&proxy.most_open()));
}

#[test]
fn a_connection_that_is_dropped_while_it_is_idle_costs_no_try() {
    for db in [Kind::Postgres, Kind::MySql].map(Db::new) {
        let proxy = Proxy::to(&db.with_source(20).url);
        let site = Site::new(
            &db,
            &copy_step("retry_for = '0s'\npartition = { count = 1 }"),
        )
        .with("APP_URL", &proxy.url);
        let points = "while-planning=1*return(freeze);after-confirm=1*return(freeze)";
        let mut run = site.start_failing("run job.toml", points);
        for point in ["while-planning", "after-confirm"] {
            run = run.once_it_says(point).once_frozen();
            proxy.cut();
            pause(1100);
            run.signal(Signal::CONT);
        }
        run.wait().exits(0);
        db.assert_copied_once();
    }
}

#[test]
fn a_server_s_idle_timeouts_do_not_end_a_slow_chunk() {
    let db = Db::new(Kind::Postgres);
    db.with_source(3);
    for limit in [
        "idle_session_timeout",
        "idle_in_transaction_session_timeout",
    ] {
        // The first is newer than the oldest server that is supported.
        db.run(&format!(
            "DO $$ BEGIN ALTER DATABASE {} SET {limit} = '400ms';
             EXCEPTION WHEN undefined_object THEN END $$",
            db.name
        ));
    }
    let site = Site::new(&db, &copy_step("retry_for = '0s'\nattempts = 1"))
        .with("APP_URL", &db.direct_url);
    let points = "while-planning=sleep(700);before-commit=sleep(700)";
    site.start_failing("run job.toml", points).wait().exits(0);
    db.assert_copied_once();
}
