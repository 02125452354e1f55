//! A primary with a standby, in one URL.

use rustix::process::Signal;

use crate::support::*;

pub struct Pair {
    pub server: OwnServer,
    pub standby: String,
}

impl Pair {
    pub fn start(options: &str) -> Self {
        let server = OwnServer::start_with(Kind::Postgres, options);
        server.script("add", "standby");
        let standby = server.variable("standby");
        Self { server, standby }
    }

    /// With the standby first, so that the order cannot be what finds the primary.
    fn url(&self, db: &Db) -> String {
        db.url_at(&format!("{},{}", self.standby, db.host()))
    }

    pub fn on_standby(&self, db: &Db, sql: &str) -> sqlx::Result<Vec<String>> {
        Session::open(db.kind, &db.url_at(&self.standby))?.try_rows(sql)
    }

    pub fn catch_up(&self, db: &Db) {
        let written = db.one("SELECT pg_current_wal_flush_lsn()");
        let sql = format!("SELECT pg_last_wal_replay_lsn() >= '{written}'");
        until("the standby to catch up", || {
            self.on_standby(db, &sql).is_ok_and(|rows| rows == ["t"])
        });
    }

    /// From then on, the test's own statements go to the new primary.
    fn promote(&self, db: &mut Db) {
        self.on_standby(db, "SELECT pg_promote()").unwrap();
        db.direct_url = db.url_at(&self.standby);
    }
}

#[test]
fn own_server_promoted_standby_is_found_as_target_and_as_store() {
    let pair = Pair::start("");
    let mut db = pair.server.database();
    let store = pair.server.database();
    let job = increment_step("partition = { table = 'source', count = 4 }\nchunk = 10");
    let site = Site::new(db.with_source(400), &job)
        .with("APP_URL", &pair.url(&db))
        .with("PARTWISE_STATE", &pair.url(&store))
        .with("PARTWISE_SLOTS", "1");
    let run = site
        .start_failing("run job.toml", "before-commit=15*off->1*return(freeze)")
        .once_frozen();
    pair.catch_up(&db);
    pair.server.script("kill", "postgres");
    run.signal(Signal::CONT);
    let run = run.once_it_says("it is a standby, and a primary is wanted");
    pair.promote(&mut db);
    run.wait().exits(0);
    db.assert_incremented(1);
}

#[test]
fn own_server_standby_that_was_behind_fails_the_run_and_a_rewind_finishes_it() {
    let pair = Pair::start("");
    let mut db = pair.server.database();
    let purge = "[[step]]\nname = 'purge'\nsql = 'DELETE FROM source'";
    let job = copy_step("partition = { count = 4 }\nchunk = 10") + "\n" + purge;
    let site = Site::new(db.with_source(400), &job)
        .with("APP_URL", &pair.url(&db))
        .with("PARTWISE_SLOTS", "1");
    let points = "after-commit=15*off->1*return(freeze);after-step-ends=1*return(freeze)";
    let run = site.start_failing("run job.toml", points).once_frozen();
    pair.catch_up(&db);
    pair.server.script("kill", "standby");
    run.signal(Signal::CONT);
    let run = run.once_it_says("failpoint after-step-ends").once_frozen();
    pair.server.script("kill", "postgres");
    pair.server.script("add", "standby");
    pair.promote(&mut db);
    assert_eq!(db.count("copy"), 160);
    run.signal(Signal::CONT);
    run.wait().exits(1).says("partwise resume 1 --rewind");
    assert_eq!(db.count("source"), 400);

    site.partwise("resume 1 --rewind").exits(0);
    assert_eq!(
        db.one("SELECT count(*), count(DISTINCT id) FROM copy"),
        "400|400"
    );
    assert_eq!(db.count("source"), 0);
    assert_eq!(site.status()["steps"][0]["written"], 400);
}

#[test]
fn own_server_standby_is_read_on_request_and_its_troubles_are_told_in_true_words() {
    let pair = Pair::start("-c max_standby_streaming_delay=0");
    let db = pair.server.database();
    pair.catch_up(db.with_source(5));
    let on_standby = step("assert = 'SELECT pg_is_in_recovery()'");
    let site = |job: &str, url: &str| Site::new(&db, job).with("APP_URL", url);
    site(&on_standby, &pair.url(&db)).refuses(1, "does not hold");
    for wanted in [
        "target_session_attrs=standby",
        "targetServerType=preferSecondary",
    ] {
        site(&on_standby, &format!("{}&{wanted}", pair.url(&db))).run();
    }

    let alone = db.url_at(&pair.standby);
    let writing = site(&copy_step("retry_for = '1s'"), &alone);
    writing
        .partwise("plan job.toml")
        .exits(1)
        .says("read-only standby");
    writing
        .refuses(1, "read-only standby")
        .hides("lost the connection");

    // The primary keeps taking a lock that the standby's reader is in the way of.
    let reading = step("assert = 'SELECT count(pg_sleep(60)) FROM source'\nattempts = 2");
    let reader = site(&reading, &alone);
    let mut process = reader.start("run job.toml");
    until("the reader to give up", || {
        db.run("ALTER TABLE source ADD x int; ALTER TABLE source DROP x");
        pause(300);
        !process.is_alive()
    });
    process.wait().exits(1).says("hot_standby_feedback");
}
