//! Workers and coordinators as separate processes, over RabbitMQ.

use lapin::{BasicProperties, Channel, Connection, ConnectionProperties};

use crate::support::*;

/// Does something to the deployment's queue of offers and its exchange of reports.
fn on_broker(site: &Site, act: impl AsyncFnOnce(&Channel, String, String)) {
    let id = site.store().one("SELECT id FROM partwise_store");
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let connection = Connection::connect(
            &server("PARTWISE_TEST_RABBITMQ"),
            ConnectionProperties::default(),
        )
        .await
        .unwrap();
        let channel = connection.create_channel().await.unwrap();
        channel.confirm_select(Default::default()).await.unwrap();
        act(
            &channel,
            format!("partwise.{id}.work"),
            format!("partwise.{id}.reports"),
        )
        .await;
    });
}

async fn publish(channel: &Channel, exchange: &str, queue: &str, bytes: &[u8]) {
    let sent = channel.basic_publish(
        exchange.into(),
        queue.into(),
        Default::default(),
        bytes,
        BasicProperties::default(),
    );
    sent.await.unwrap().await.unwrap();
}

#[test]
fn one_slot_finishes_a_thousand_partitions() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(db.with_source(1000), &copy_step("partition = { size = 1 }"))
        .clustered()
        .with("PARTWISE_SLOTS", "1");
    let _worker = site.worker();
    assert_eq!(site.run()["partitions"]["completed"], 1000);
    db.assert_copied_once();
}

/// How many rows of a table PostgreSQL has read, once the sessions that read them have reported.
fn rows_read(db: &Db, table: &str) -> i64 {
    let others = "pg_stat_activity WHERE datname = current_database() AND application_name \
                  LIKE 'partwise%'";
    until("the sessions have ended", || db.count(others) == 0);
    let sql = format!(
        "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = '{table}'"
    );
    db.one(&sql).parse().unwrap()
}

/// Runs so many one-row partitions. The progress line is off, since it reads them all. So does
/// the coordinator's look for stalls, but at most once a second.
fn run_tiny_partitions(db: &Db, count: i64, keys: &str) -> Site {
    let job = increment_step(&format!(
        "partition = {{ table = 'source', size = 1 }}\n{keys}"
    ));
    let site = Site::new(db.with_source(count), &job).with_postgres_store();
    site.partwise("run job.toml --log-format json").exits(0);
    db.assert_incremented(1);
    site
}

#[test]
fn a_claim_does_not_read_the_completed_partitions() {
    let db = Db::new(Kind::Postgres);
    // Under `max_running`, each partition is a claim.
    let site = run_tiny_partitions(&db, 1000, "max_running = 2");
    let for_each = rows_read(site.store(), "partwise_partition") / 1000;
    assert!((1..100).contains(&for_each), "{for_each}");
}

#[test]
fn a_claim_does_not_read_the_checkpoints_of_others() {
    let db = Db::new(Kind::Postgres);
    run_tiny_partitions(&db, 8000, "");
    let for_each = rows_read(&db, "partwise_checkpoint") / 8000;
    assert!((1..15).contains(&for_each), "{for_each}");
}

#[test]
fn a_worker_that_joins_gets_work() {
    let db = Db::new(Kind::MySql);
    let site = Site::new(
        db.with_source(800),
        &copy_step("partition = { count = 20 }\nrate = 200"),
    )
    .clustered();
    let run = site.start("run job.toml");
    let _first = site.worker();
    until("a first chunk", || db.count("copy") > 0);
    let _second = site.worker();
    assert_eq!(site.list("workers").len(), 2);
    run.wait().exits(0);
    let workers: std::collections::HashSet<_> = site
        .list("partitions 1")
        .iter()
        .map(|part| part["worker"].to_string())
        .collect();
    assert_eq!(workers.len(), 2);
    db.assert_copied_once();
}

#[test]
fn deployments_that_share_a_broker_keep_apart() {
    let ours = Db::new(Kind::Postgres);
    let theirs = Db::new(Kind::Postgres);
    let [site, other] =
        [&ours, &theirs].map(|db| Site::new(db.with_source(10), &copy_step("")).clustered());
    let _their_worker = other.worker();
    let run = site
        .start("run job.toml")
        .once_it_says("no worker is connected");
    other.run();
    assert_eq!(ours.count("copy"), 0);
    let _worker = site.worker();
    run.wait().exits(0);
    [ours, theirs].iter().for_each(Db::assert_copied_once);
}

#[test]
fn strange_messages_and_a_lost_queue_change_nothing() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(
        db.with_source(600),
        &copy_step("partition = { count = 6 }\nrate = 150\nattempts = 1"),
    )
    .clustered();
    let run = site.start("run job.toml");
    let mut worker = site.worker();
    until("a first chunk", || db.count("copy") > 0);
    on_broker(&site, async |channel, offers, reports| {
        // Garbage, a newer version, too large, a step that is not ours, the merge, and repeats of
        // real ones.
        for bytes in [
            &b"garbage"[..],
            &[9, 2, 1, 2],
            &[1; 100_000],
            &[1, 200, 1, 2],
            &[1, 2, 1, 0],
            &[1, 2, 0],
            &[1, 2, 1, 2],
            &[1, 2, 1, 2],
        ] {
            publish(channel, "", &offers, bytes).await;
            publish(channel, &reports, "", bytes).await;
        }
        // The first partition reports twice, and the last one long before it is done.
        for report in [[1, 2, 2, 1, 9], [1, 2, 2, 1, 9], [1, 2, 12, 1, 9]] {
            publish(channel, &reports, "", &report).await;
        }
    });
    until("a word about them", || worker.output().contains("format 9"));
    on_broker(&site, async |channel, offers, _| {
        _ = channel
            .queue_delete(offers.into(), Default::default())
            .await
            .unwrap()
    });
    run.wait().exits(0);
    assert!(worker.is_alive());
    db.assert_copied_once();
}

#[test]
fn an_offer_that_a_worker_could_not_claim_is_made_again() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(
        db.with_source(10),
        &copy_step("partition = { count = 1 }\nattempts = 1"),
    )
    .clustered();
    let _worker = site.start_failing("worker", "before-claim=2*return(outage)");
    site.run();
    db.assert_copied_once();
}

/// The private broker closes a channel whose delivery stays unacknowledged for three seconds.
#[test]
fn a_partition_may_outlast_the_consumer_timeout() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(
        db.with_source(1),
        &step("sql = [\"UPDATE source SET n = n + 1\", \"SELECT pg_sleep(5)\"]"),
    )
    .clustered();
    let mut worker = site.worker();
    site.run();
    assert!(
        worker.is_alive() && !worker.output().contains("WARN"),
        "{}",
        worker.output()
    );
    assert_eq!(site.list("partitions 1")[0]["attempt"], 1);
    db.assert_incremented(1);
}

#[test]
fn a_worker_says_what_it_may_not_or_cannot_take() {
    let site = Site::new(
        &Db::new(Kind::Sqlite),
        &step("command = [\"touch\", \"done\"]"),
    )
    .clustered();
    let run = site.start("run job.toml");
    let _strict = site.worker();
    site.until_waiting_for("--allow-exec");
    let _trusting = site.start("worker --allow-exec");
    run.wait().exits(0);
    assert!(site.path("done").exists());

    let db = Db::new(Kind::Postgres);
    let site = Site::new(
        db.with_source(0),
        &step("read = { files = \"*.csv\" }\nwrite = { table = \"copy\" }"),
    )
    .clustered();
    site.write("a.csv", "id\n1\n");
    site.partwise("run job.toml --detach").exits(0);
    std::fs::rename(site.path("job.toml"), site.path("elsewhere")).unwrap();
    let _both = (site.coordinator(), site.worker());
    site.until_waiting_for("cannot see");
    std::fs::rename(site.path("elsewhere"), site.path("job.toml")).unwrap();
    site.until_state("completed");
}

#[test]
fn tls_is_verified_for_databases_and_the_broker() {
    let authority = format!("{}/ca.crt", server("PARTWISE_TEST_SERVERS"));
    for db in [Kind::Postgres, Kind::MySql].map(Db::new) {
        let strict = format!(
            "{}?{}",
            db.direct_url.split('?').next().unwrap(),
            db.pick("sslmode=verify-full", "ssl-mode=verify_identity", "")
        );
        let site = Site::new(db.with_source(5), &copy_step("")).with("APP_URL", &strict);
        site.refuses(1, "certificate");
        let site = site
            .with(
                "APP_URL",
                &format!(
                    "{strict}&{}={authority}",
                    db.pick("sslrootcert", "ssl-ca", "")
                ),
            )
            .with_postgres_store();
        let site = site.with("PARTWISE_BROKER", &server("PARTWISE_TEST_RABBITMQ_TLS"));
        site.partwise("worker").exits(1).says("certificate");
        let site = site.with("SSL_CERT_FILE", &authority);
        let _worker = site.worker();
        site.run();
        db.assert_copied_once();
    }
}

#[test]
fn secrets_reach_neither_the_store_nor_a_message() {
    let db = Db::new(Kind::Postgres);
    let spelled_out = copy_step("").replace("${APP_URL}", &db.with_source(5).url);
    let site = Site::new(&db, &spelled_out).clustered();
    let _worker = site.worker();
    site.run();
    let password = db.url.split([':', '@']).nth(2).unwrap();
    assert_eq!(
        site.store().count(&format!(
            "partwise_run WHERE definition LIKE '%{password}%'"
        )),
        0
    );
    site.edit(password, &format!("${{UNSET:-{password}}}"));
    site.run();
    assert_eq!(
        site.store().count(&format!(
            "partwise_run WHERE definition LIKE '%{password}%'"
        )),
        0
    );
    site.edit(password, "wrong-secret");
    site.refuses(1, "password authentication failed")
        .says("database app at ")
        .hides("wrong-secret");
    let broker = server("PARTWISE_TEST_RABBITMQ").replace("@", "-wrong-secret@");
    site.with("PARTWISE_BROKER", &broker)
        .partwise("worker")
        .exits(1)
        .says("refuses")
        .hides("wrong-secret");
}

#[test]
fn a_worker_with_other_settings_is_named_and_does_no_harm() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(db.with_source(9), &copy_step("")).clustered();
    let run = site.start("run job.toml");
    let broker = site.env["PARTWISE_BROKER"].clone();
    let site = site.with(
        "PARTWISE_BROKER",
        &format!("amqp://guest:guest@127.0.0.1:{}", free_port()),
    );
    let _deaf = site.worker();
    site.until_waiting_for("take no offer");
    let site = site.with("PARTWISE_BROKER", &broker).with("APP_URL", "");
    let _unset = site.worker();
    site.until_waiting_for("APP_URL is not set");
    let site = site.with("APP_URL", &db.url);
    let _worker = site.worker();
    run.wait().exits(0);
    db.assert_copied_once();
}
