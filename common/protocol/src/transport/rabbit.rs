//! RabbitMQ: a durable queue of offers, and a fanout of reports. After any error, all is made anew.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures::{FutureExt, StreamExt};
use lapin::options::{BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, ExchangeKind,
};
use tokio::sync::{Mutex, broadcast};

use super::{Delivery, Offer, Report, Transport, message};
use partwise_base::{Error, Result, bail, error};

const PATIENCE: Duration = Duration::from_secs(5);
/// The coordinator offers again what is still due, so an old message is only in the way.
const EXPIRES_AFTER_MS: &str = "60000";

/// AMQP's ACCESS-REFUSED and NOT-ALLOWED.
const REFUSALS: [u16; 2] = [403, 530];

fn classify(cause: lapin::Error) -> Error {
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

struct Names {
    url: String,
    offers: String,
    reports: String,
}

struct Line {
    _connection: Connection,
    channel: Channel,
}

pub struct Rabbit {
    names: Arc<Names>,
    // A connection that the broker blocks for publishing cannot acknowledge either.
    publishing: Mutex<Option<Line>>,
    consuming: Mutex<Option<Line>>,
    reports: OnceLock<broadcast::Sender<Report>>,
}

async fn patiently<T>(call: impl Future<Output = lapin::Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(PATIENCE, call).await;
    answer
        .map_err(|_| error!(Outage, "the broker is unreachable: no answer"))?
        .map_err(classify)
}

impl Names {
    async fn connect(&self) -> lapin::Result<Line> {
        let connection = Connection::connect(&self.url, ConnectionProperties::default()).await?;
        let channel = connection.create_channel().await?;
        let queue = QueueDeclareOptions {
            durable: true,
            ..Default::default()
        };
        channel
            .queue_declare(self.offers.as_str().into(), queue, FieldTable::default())
            .await?;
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
        })
    }

    /// Takes a line out of its place. It goes back only after a use that went well.
    async fn take(&self, place: &mut Option<Line>) -> Result<Line> {
        match place
            .take()
            .filter(|line| line.channel.status().connected())
        {
            Some(line) => Ok(line),
            None => patiently(self.connect()).await,
        }
    }

    async fn forward_reports(
        line: Line,
        exchange: &str,
        to: &broadcast::Sender<Report>,
    ) -> lapin::Result<()> {
        let own = QueueDeclareOptions {
            exclusive: true,
            auto_delete: true,
            ..Default::default()
        };
        let queue = line
            .channel
            .queue_declare("".into(), own, FieldTable::default())
            .await?;
        line.channel
            .queue_bind(
                queue.name().clone(),
                exchange.into(),
                "".into(),
                Default::default(),
                FieldTable::default(),
            )
            .await?;
        let unacknowledged = lapin::options::BasicConsumeOptions {
            no_ack: true,
            ..Default::default()
        };
        let mut reports = line
            .channel
            .basic_consume(
                queue.name().clone(),
                "".into(),
                unacknowledged,
                FieldTable::default(),
            )
            .await?;
        while let Some(delivery) = reports.next().await {
            match message::decode(&delivery?.data) {
                Ok(report) => _ = to.send(report),
                Err(cause) => tracing::warn!("ignored: {cause}"),
            }
        }
        Ok(())
    }
}

impl Rabbit {
    pub fn new(url: &str, store: &str) -> Result<Self> {
        let is_valid = url.parse::<lapin::uri::AMQPUri>().is_ok();
        let Some(mut url) = url::Url::parse(url).ok().filter(|_| is_valid) else {
            bail!(
                Usage,
                "--broker is not a URL of the form amqp://user:password@host:5672/vhost"
            );
        };
        // Without heartbeats, a dead socket would be waited on for ever.
        if !url.query_pairs().any(|(name, _)| name == "heartbeat") {
            url.query_pairs_mut().append_pair("heartbeat", "10");
        }
        let names = Names {
            url: url.into(),
            offers: format!("partwise.{store}.offers"),
            reports: format!("partwise.{store}.reports"),
        };
        Ok(Self {
            names: Arc::new(names),
            publishing: Mutex::default(),
            consuming: Mutex::default(),
            reports: OnceLock::new(),
        })
    }

    async fn publish(&self, exchange: &str, queue: &str, messages: Vec<Vec<u8>>) -> Result<()> {
        let mut place = self.publishing.lock().await;
        let line = self.names.take(&mut place).await?;
        let options = BasicPublishOptions {
            mandatory: !queue.is_empty(),
            ..Default::default()
        };
        let publishing = async {
            let mut confirms = Vec::new();
            for bytes in messages {
                let properties =
                    BasicProperties::default().with_expiration(EXPIRES_AFTER_MS.into());
                let sending = line.channel.basic_publish(
                    exchange.into(),
                    queue.into(),
                    options,
                    &bytes,
                    properties,
                );
                confirms.push(sending.await?);
            }
            futures::future::try_join_all(confirms).await
        };
        let answers = patiently(publishing).await?;
        if !answers
            .iter()
            .all(|answer| matches!(answer, Confirmation::Ack(None)))
        {
            bail!(Outage, "the broker has lost its queue");
        }
        *place = Some(line);
        Ok(())
    }
}

#[async_trait]
impl Transport for Rabbit {
    fn is_shared(&self) -> bool {
        true
    }

    async fn check(&self) -> Result<()> {
        self.publish("", "", Vec::new()).await
    }

    async fn offer(&self, offers: &[Offer]) -> Result<()> {
        self.publish(
            "",
            &self.names.offers,
            offers.iter().map(message::encode).collect::<Result<_>>()?,
        )
        .await
    }

    async fn receive(&self) -> Result<Delivery> {
        let mut place = self.consuming.lock().await;
        let line = self.names.take(&mut place).await?;
        let subscribing = line.channel.basic_consume(
            self.names.offers.as_str().into(),
            "".into(),
            Default::default(),
            FieldTable::default(),
        );
        let mut consumer = patiently(subscribing).await?;
        loop {
            let delivery = consumer
                .next()
                .await
                .ok_or_else(|| error!(Outage, "the broker has lost its queue"))?
                .map_err(classify)?;
            let decoded = message::decode(&delivery.data);
            let acknowledge = async move { _ = delivery.ack(Default::default()).await }.boxed();
            match decoded {
                Ok(offer) => {
                    // No second offer comes before the acknowledgement, so none is left behind.
                    patiently(
                        line.channel
                            .basic_cancel(consumer.tag(), Default::default()),
                    )
                    .await?;
                    *place = Some(line);
                    return Ok(Delivery { offer, acknowledge });
                }
                Err(cause) => tracing::warn!("ignored: {cause}"),
            }
            acknowledge.await;
        }
    }

    async fn report(&self, report: Report) -> Result<()> {
        self.publish(&self.names.reports, "", vec![message::encode(&report)?])
            .await
    }

    fn reports(&self) -> broadcast::Receiver<Report> {
        let start = || {
            let names = self.names.clone();
            let sender = broadcast::Sender::new(1024);
            let to = sender.clone();
            tokio::spawn(async move {
                loop {
                    // Without reports the coordinator still looks at the store, only less often.
                    if let Ok(line) = patiently(names.connect()).await {
                        let _ = Names::forward_reports(line, &names.reports, &to).await;
                    }
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
            });
            sender
        };
        self.reports.get_or_init(start).subscribe()
    }
}
