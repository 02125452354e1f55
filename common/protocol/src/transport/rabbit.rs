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
use crate::{Error, Result, bail, error};

const PATIENCE: Duration = Duration::from_secs(5);
/// The coordinator offers again what is still due, so an old message is only in the way.
const EXPIRES_AFTER_MS: &str = "60000";

impl From<lapin::Error> for Error {
    fn from(cause: lapin::Error) -> Self {
        let text = cause.to_string();
        if [
            "ACCESS-REFUSED",
            "ACCESS_REFUSED",
            "NOT-ALLOWED",
            "NOT_ALLOWED",
            "certificate",
        ]
        .iter()
        .any(|refusal| text.contains(refusal))
        {
            return error!(
                Permanent,
                "the broker refuses this process: {text}; check --broker"
            );
        }
        error!(Outage, "the broker is unreachable: {text}")
    }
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

async fn patiently<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, call)
        .await
        .map_err(|_| error!(Outage, "the broker is unreachable: no answer"))?
}

impl Names {
    async fn connect(&self) -> Result<Line> {
        patiently(async {
            let connection =
                Connection::connect(&self.url, ConnectionProperties::default()).await?;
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
            channel
                .exchange_declare(
                    self.reports.as_str().into(),
                    ExchangeKind::Fanout,
                    exchange,
                    FieldTable::default(),
                )
                .await?;
            channel.confirm_select(Default::default()).await?;
            channel.basic_qos(1, Default::default()).await?;
            Ok(Line {
                _connection: connection,
                channel,
            })
        })
        .await
    }

    /// Takes a line out of its place. It goes back only after a use that went well.
    async fn take(&self, place: &mut Option<Line>) -> Result<Line> {
        match place
            .take()
            .filter(|line| line.channel.status().connected())
        {
            Some(line) => Ok(line),
            None => self.connect().await,
        }
    }

    async fn forward_reports(&self, to: &broadcast::Sender<Report>) -> Result<()> {
        let line = self.connect().await?;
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
                self.reports.as_str().into(),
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
        if url.parse::<lapin::uri::AMQPUri>().is_err() {
            bail!(
                Usage,
                "--broker is not a URL of the form amqp://user:password@host:5672/vhost"
            );
        }
        // Without heartbeats, a dead socket would be waited on for ever.
        let heartbeat = if url.contains("heartbeat=") {
            ""
        } else if url.contains('?') {
            "&heartbeat=10"
        } else {
            "?heartbeat=10"
        };
        let names = Names {
            url: format!("{url}{heartbeat}"),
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
        patiently(async {
            let mut confirms = Vec::new();
            for bytes in messages {
                let properties =
                    BasicProperties::default().with_expiration(EXPIRES_AFTER_MS.into());
                confirms.push(
                    line.channel
                        .basic_publish(exchange.into(), queue.into(), options, &bytes, properties)
                        .await?,
                );
            }
            for confirm in confirms {
                if !matches!(confirm.await?, Confirmation::Ack(None)) {
                    bail!(Outage, "the broker has lost its queue");
                }
            }
            Ok(())
        })
        .await?;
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
        let mut consumer = patiently(async { Ok(subscribing.await?) }).await?;
        loop {
            let delivery = consumer
                .next()
                .await
                .ok_or_else(|| error!(Outage, "the broker has lost its queue"))??;
            let decoded = message::decode(&delivery.data);
            let acknowledge = async move { _ = delivery.ack(Default::default()).await }.boxed();
            match decoded {
                Ok(offer) => {
                    // Until the acknowledgement no second offer comes, so none waits behind a busy slot.
                    patiently(async {
                        Ok(line
                            .channel
                            .basic_cancel(consumer.tag(), Default::default())
                            .await?)
                    })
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
                    let _ = names.forward_reports(&to).await;
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
            });
            sender
        };
        self.reports.get_or_init(start).subscribe()
    }
}
