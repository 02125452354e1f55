//! RabbitMQ: a queue of offers, and a fanout of reports. After any error, all is made anew.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures::{FutureExt, StreamExt};
use lapin::options::{BasicConsumeOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Confirmation};
use partwise_base::{Result, bail, error};
use tokio::sync::{Mutex, broadcast};

use super::broker::{Broker, Line, classify, patiently};
use super::{Delivery, Offer, Report, Transport, message};

/// The coordinator offers again what is still due, so an old message is only in the way.
const EXPIRES_AFTER_MS: &str = "60000";

pub struct Rabbit {
    broker: Arc<Broker>,
    // A connection that the broker blocks for publishing cannot acknowledge either.
    publishing: Mutex<Option<Line>>,
    consuming: Mutex<Option<Line>>,
    reports: OnceLock<broadcast::Sender<Report>>,
}

async fn forward_reports(
    line: Line,
    exchange: &str,
    to: &broadcast::Sender<Report>,
) -> lapin::Result<()> {
    let channel = &line.channel;
    let none = FieldTable::default;
    let own = QueueDeclareOptions {
        exclusive: true,
        auto_delete: true,
        ..Default::default()
    };
    let queue = channel.queue_declare("".into(), own, none()).await?;
    let name = || queue.name().clone();
    channel
        .queue_bind(
            name(),
            exchange.into(),
            "".into(),
            Default::default(),
            none(),
        )
        .await?;
    let unacknowledged = BasicConsumeOptions {
        no_ack: true,
        ..Default::default()
    };
    let mut reports = channel
        .basic_consume(name(), "".into(), unacknowledged, none())
        .await?;
    while let Some(delivery) = reports.next().await {
        match message::decode(&delivery?.data) {
            Ok(report) => _ = to.send(report),
            Err(cause) => tracing::warn!("ignored: {cause}"),
        }
    }
    Ok(())
}

async fn publish_on(line: &Line, exchange: &str, queue: &str, messages: &[Vec<u8>]) -> Result<()> {
    line.check_no_alarm()?;
    let options = BasicPublishOptions {
        mandatory: !queue.is_empty(),
        ..Default::default()
    };
    let publishing = async {
        let mut confirms = Vec::new();
        for bytes in messages {
            let properties = BasicProperties::default().with_expiration(EXPIRES_AFTER_MS.into());
            let channel = &line.channel;
            let sending =
                channel.basic_publish(exchange.into(), queue.into(), options, bytes, properties);
            confirms.push(sending.await?);
        }
        futures::future::try_join_all(confirms).await
    };
    let is_taken = |answer: &Confirmation| matches!(answer, Confirmation::Ack(None));
    if !patiently(publishing).await?.iter().all(is_taken) {
        bail!(Outage, "the broker has lost its queue");
    }
    Ok(())
}

impl Rabbit {
    pub fn new(url: &str, store: &str) -> Result<Self> {
        Ok(Self {
            broker: Arc::new(Broker::new(url, store)?),
            publishing: Mutex::default(),
            consuming: Mutex::default(),
            reports: OnceLock::new(),
        })
    }

    /// Takes a line out of its place. It goes back only if it is known to be sound.
    async fn take(&self, place: &mut Option<Line>) -> Result<Line> {
        let is_open = |line: &Line| line.channel.status().connected();
        match place.take().filter(is_open) {
            Some(line) => Ok(line),
            None => self.broker.connect().await,
        }
    }

    async fn publish(&self, exchange: &str, queue: &str, messages: Vec<Vec<u8>>) -> Result<()> {
        let mut place = self.publishing.lock().await;
        let line = self.take(&mut place).await?;
        let outcome = publish_on(&line, exchange, queue, &messages).await;
        // During an alarm the broker does not even read a goodbye, so each new line would stay.
        let alarm = line.check_no_alarm();
        if outcome.is_ok() || alarm.is_err() {
            *place = Some(line);
            return outcome.or(alarm);
        }
        self.broker.distrust(&line);
        outcome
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
            &self.broker.offers,
            offers.iter().map(message::encode).collect::<Result<_>>()?,
        )
        .await
    }

    async fn receive(&self) -> Result<Delivery> {
        let mut place = self.consuming.lock().await;
        let line = self.take(&mut place).await?;
        let subscribing = line.channel.basic_consume(
            self.broker.offers.as_str().into(),
            "".into(),
            Default::default(),
            FieldTable::default(),
        );
        let subscribed = patiently(subscribing).await;
        let mut consumer = subscribed.inspect_err(|_| self.broker.distrust(&line))?;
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
        self.publish(&self.broker.reports, "", vec![message::encode(&report)?])
            .await
    }

    fn reports(&self) -> broadcast::Receiver<Report> {
        let start = || {
            let broker = self.broker.clone();
            let sender = broadcast::Sender::new(1024);
            let to = sender.clone();
            tokio::spawn(async move {
                loop {
                    // Without reports the coordinator still looks at the store, only less often.
                    if let Ok(line) = broker.connect().await {
                        let _ = forward_reports(line, &broker.reports, &to).await;
                    }
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
            });
            sender
        };
        self.reports.get_or_init(start).subscribe()
    }
}
