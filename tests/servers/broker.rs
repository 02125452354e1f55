//! A broker of three nodes, and one that has raised an alarm.

use lapin::options::QueueDeclareOptions;
use lapin::{Connection, ConnectionProperties};

use crate::support::*;

const NODES: [&str; 3] = ["rabbitmq", "rabbitmq2", "rabbitmq3"];

/// As the first release declares it. It lies on that one node.
fn declare_old_queue(url: &str, store: &Db) {
    let id = store.one("SELECT id FROM partwise_store");
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let connection = Connection::connect(url, ConnectionProperties::default()).await;
        let connection = connection.unwrap();
        let channel = connection.create_channel().await.unwrap();
        let durable = QueueDeclareOptions {
            durable: true,
            ..Default::default()
        };
        let name = format!("partwise.{id}.offers").into();
        let declaring = channel.queue_declare(name, durable, Default::default());
        declaring.await.unwrap();
    });
}

#[test]
fn own_server_cluster_loses_any_one_node_and_work_goes_on() {
    let broker = OwnServer::broker();
    broker.script("add", "rabbitmq2");
    broker.script("add", "rabbitmq3");
    let first = broker.variable("rabbitmq");
    let others = ["rabbitmq2", "rabbitmq3"].map(|node| broker.variable(node));
    let url = first.replace("/%2f", &format!(",{}/%2f", others.join(",")));
    let db = Db::new(Kind::Postgres);
    // One slot and one partition at a time, so that all progress needs the broker.
    let keys = "partition = { size = 1 }\nmax_running = 1\npause_while = \
                'SELECT (SELECT count(*) FROM copy) >= (SELECT count(*) * 10 FROM allowed)'";
    db.with_source(40)
        .run("CREATE TABLE allowed AS SELECT 1 AS n");
    let site = Site::new(&db, &copy_step(keys))
        .with_postgres_store()
        .with("PARTWISE_BROKER", &url)
        .with("PARTWISE_SLOTS", "1");
    let _worker = site.worker();
    let run = site.start("run job.toml");
    until("the first rows", || db.count("copy") >= 10);
    declare_old_queue(&first, site.store());
    for (lost, node) in (2..).zip(NODES) {
        broker.script("kill", node);
        // A process that starts now must find its way too, past the old queue and its dead node.
        let _late = site.worker();
        db.run("INSERT INTO allowed VALUES (1)");
        until("work without a node", || db.count("copy") >= lost * 10);
        if node != NODES[2] {
            broker.script("add", node);
        }
    }
    db.run("INSERT INTO allowed VALUES (1)");
    run.wait().exits(0);
    db.assert_copied_once();
}

#[test]
fn own_server_alarm_is_named_and_no_connections_pile_up() {
    let broker = OwnServer::broker();
    let db = Db::new(Kind::Postgres);
    let proxy = Proxy::to(&broker.variable("rabbitmq"));
    let site = Site::new(db.with_source(50), &copy_step(""))
        .with_postgres_store()
        .with("PARTWISE_BROKER", &proxy.url);
    let _worker = site.worker();
    broker.script("rabbitmqctl", "set_vm_memory_high_watermark absolute 1");
    let run = site.start("run job.toml");
    site.until_waiting_for("an alarm (low on memory)");
    let connections = proxy.count();
    // Longer than a message is waited for.
    pause(7000);
    assert_eq!(proxy.count(), connections);
    broker.script("rabbitmqctl", "set_vm_memory_high_watermark 0.4");
    run.wait().exits(0);
    db.assert_copied_once();
}
