//! A RabbitMQ cluster: its URL, and a connection to whichever of its nodes is up.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;

use futures::StreamExt;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions, QueueDeleteOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::uri::AMQPUri;
use lapin::{Channel, Connection, ConnectionProperties, Event, ExchangeKind};
use partwise_base::{Context, Error, Notice, Result, Wait, bail, error, urls};
use partwise_sql::UrlOptions;

const PATIENCE: Duration = Duration::from_secs(5);
/// Without heartbeats, a dead socket would be waited on for ever.
const HEARTBEAT_SECONDS: u16 = 10;
/// AMQP's ACCESS-REFUSED and NOT-ALLOWED.
const REFUSALS: [u16; 2] = [403, 530];
/// Those that the client library reads from a URL.
const OPTIONS: [&str; 5] = [
    "auth_mechanism",
    "channel_max",
    "connection_timeout",
    "frame_max",
    "heartbeat",
];

pub struct Broker {
    nodes: Vec<AMQPUri>,
    /// The node to try first.
    next: AtomicUsize,
    /// A quorum queue, which has a copy on three nodes.
    pub offers: String,
    pub reports: String,
    /// The first release's queue. It lies on one node, and no queue can change its kind.
    old_offers: String,
}

pub struct Line {
    _connection: Connection,
    pub channel: Channel,
    node: usize,
    /// Why the broker takes no message from this connection just now.
    alarm: Notice,
}

pub fn classify(cause: lapin::Error) -> Error {
    let is_refusal = match cause.kind() {
        lapin::ErrorKind::ProtocolError(refusal) => REFUSALS.contains(&refusal.get_id()),
        // TLS reports a certificate that it distrusts as invalid data.
        lapin::ErrorKind::IOError(failure) => failure.kind() == std::io::ErrorKind::InvalidData,
        _ => false,
    };
    let error = if is_refusal {
        error!(
            Permanent,
            "the broker refuses this process: {cause}; check --broker"
        )
    } else {
        error!(Outage, "the broker is unreachable: {cause}")
    };
    error.with_source(cause)
}

pub async fn patiently<T>(call: impl Future<Output = lapin::Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(PATIENCE, call).await;
    answer
        .map_err(|_| error!(Outage, "the broker is unreachable: no answer"))?
        .map_err(classify)
}

/// Returns the node, and a warning of the options that have no effect.
fn parse_node(text: &str) -> Result<(AMQPUri, Option<String>)> {
    let (Ok(mut node), Ok(url)) = (text.parse::<AMQPUri>(), url::Url::parse(text)) else {
        bail!(
            Usage,
            "it is not a URL of the form amqp://user:password@host:5672,other:5672/vhost"
        );
    };
    node.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
    let mut options = UrlOptions::of(&url, false);
    options.take_where(|name| OPTIONS.contains(&name));
    if url.scheme() == "amqps" {
        options.choice(&["verify"], &[("verify_peer", ())])?;
    }
    Ok((node, options.finish()?))
}

impl Line {
    pub fn check_no_alarm(&self) -> Result<()> {
        match self.alarm.get() {
            Some(reason) => bail!(
                Outage,
                "the broker takes no messages, since it has raised an alarm ({reason}); free its \
                 memory or its disk"
            ),
            None => Ok(()),
        }
    }
}

impl Broker {
    pub fn new(url: &str, store: &str) -> Result<Self> {
        if url.matches("://").count() > 1 {
            bail!(
                Usage,
                "--broker: list the nodes in one URL, as in amqp://user:password@one,two/vhost"
            );
        }
        let mut nodes = Vec::new();
        for text in urls::one_for_each_host(url) {
            let (node, warning) = parse_node(&text).at(|| "--broker")?;
            if let Some(warning) = warning.filter(|_| nodes.is_empty()) {
                tracing::warn!("in the URL of --broker, {warning}");
            }
            nodes.push(node);
        }
        Ok(Self {
            nodes,
            next: AtomicUsize::new(0),
            offers: format!("partwise.{store}.work"),
            reports: format!("partwise.{store}.reports"),
            old_offers: format!("partwise.{store}.offers"),
        })
    }

    /// It is waited for if any node may yet serve.
    pub async fn connect(self: &Arc<Self>) -> Result<Line> {
        let first = self.next.load(Ordering::Relaxed);
        let mut failures = Vec::new();
        for node in (first..self.nodes.len()).chain(0..first) {
            match patiently(self.connect_to(node)).await {
                Ok(line) => {
                    self.next.store(node, Ordering::Relaxed);
                    self.remove_old_queue(node);
                    return Ok(line);
                }
                Err(cause) => failures.push(cause),
            }
        }
        let most_hopeful = failures.into_iter().max_by_key(Error::is_temporary);
        Err(most_hopeful.expect("a URL has a node"))
    }

    /// A node that is cut off from the others still takes connections.
    pub fn distrust(&self, line: &Line) {
        let next = (line.node + 1) % self.nodes.len();
        self.next.store(next, Ordering::Relaxed);
    }

    async fn open(&self, node: usize) -> lapin::Result<(Connection, Channel)> {
        let node = self.nodes[node].clone();
        let connection = Connection::connect_uri(node, ConnectionProperties::default()).await?;
        let channel = connection.create_channel().await?;
        Ok((connection, channel))
    }

    async fn connect_to(&self, node: usize) -> lapin::Result<Line> {
        let (connection, channel) = self.open(node).await?;
        let alarm = Notice::default();
        let mut events = connection.events_listener();
        let heard = alarm.clone();
        tokio::spawn(async move {
            while let Some(event) = events.next().await {
                match event {
                    Event::ConnectionBlocked(reason) => heard.set(Wait::Outage, reason),
                    Event::ConnectionUnblocked => drop(heard.clear()),
                    _ => {}
                }
            }
        });

        let queue = QueueDeclareOptions {
            durable: true,
            ..Default::default()
        };
        let mut kind = FieldTable::default();
        kind.insert(
            "x-queue-type".into(),
            AMQPValue::LongString("quorum".into()),
        );
        let name = self.offers.as_str().into();
        channel.queue_declare(name, queue, kind).await?;
        let exchange = ExchangeDeclareOptions {
            durable: true,
            ..Default::default()
        };
        let name = self.reports.as_str().into();
        channel
            .exchange_declare(name, ExchangeKind::Fanout, exchange, FieldTable::default())
            .await?;
        channel.confirm_select(Default::default()).await?;
        channel.basic_qos(1, Default::default()).await?;
        Ok(Line {
            _connection: connection,
            channel,
            node,
            alarm,
        })
    }

    /// Its offers are made again from the store. Nothing waits for this, and it has a connection
    /// of its own, since it fails or hangs while the queue's node is down.
    fn remove_old_queue(self: &Arc<Self>, node: usize) {
        static ONCE: Once = Once::new();
        let broker = self.clone();
        let removing = async move {
            let (_connection, channel) = broker.open(node).await?;
            let unless_in_use = QueueDeleteOptions {
                if_unused: true,
                ..Default::default()
            };
            let name = broker.old_offers.as_str().into();
            channel.queue_delete(name, unless_in_use).await
        };
        ONCE.call_once(|| drop(tokio::spawn(patiently(removing))));
    }
}
