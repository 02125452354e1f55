//! One queue of offers for all workers, and reports for all coordinators.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use partwise_base::{Result, bail};
use partwise_protocol::transport::{Delivery, Offer, Report, Transport};
use tokio::sync::{Notify, broadcast};
use tokio::time::{Instant, sleep};

use crate::faults::Fault;
use crate::world::world;
use crate::{nemesis, random, trace};

pub struct Broker {
    offers: RefCell<VecDeque<Offer>>,
    has_offers: Arc<Notify>,
    reports: broadcast::Sender<Report>,
    down_until: Cell<Instant>,
}

#[derive(Clone, Debug)]
enum Message {
    Offer(Offer),
    Report(Report),
}

impl Broker {
    pub fn new() -> Self {
        Self {
            offers: RefCell::default(),
            has_offers: Arc::default(),
            reports: broadcast::Sender::new(1024),
            down_until: Instant::now().into(),
        }
    }

    /// It comes back empty.
    pub fn go_down(&self, span: Duration) {
        self.offers.take();
        self.down_until.set(Instant::now() + span);
    }

    fn check(&self) -> Result<()> {
        if Instant::now() < self.down_until.get() {
            bail!(Outage[Unreachable], "the broker is down");
        }
        Ok(())
    }

    fn deliver(&self, message: Message) {
        trace::call(|| format!("broker > {message:?}"));
        match message {
            Message::Offer(offer) => {
                self.offers.borrow_mut().push_back(offer);
                self.has_offers.notify_waiters();
            }
            Message::Report(report) => drop(self.reports.send(report)),
        }
    }

    fn send(&self, message: Message) -> Result<()> {
        self.check()?;
        let sender = world().scheduler.current();
        let faults = [
            Fault::LostMessage,
            Fault::RepeatedMessage,
            Fault::DelayedMessage,
        ];
        let kind = match message {
            Message::Offer(_) => "offer",
            Message::Report(_) => "report",
        };
        let usual = random::millis(1..=5);
        let late = random::millis(20..=5000);
        let delays = match nemesis::strike(&sender, kind, &|| format!("{message:?}"), &faults) {
            _ if sender.is_dead() => vec![],
            Some(Fault::LostMessage) => vec![],
            Some(Fault::RepeatedMessage) => vec![usual, late],
            Some(Fault::DelayedMessage) => vec![late],
            _ => vec![usual],
        };
        for delay in delays {
            let message = message.clone();
            tokio::task::spawn_local(async move {
                sleep(delay).await;
                world().broker.deliver(message);
            });
        }
        Ok(())
    }
}

/// A process's connection to it.
pub struct BrokerLink;

#[async_trait]
impl Transport for BrokerLink {
    fn is_shared(&self) -> bool {
        true
    }

    async fn check(&self) -> Result<()> {
        world().broker.check()
    }

    async fn offer(&self, offers: &[Offer]) -> Result<()> {
        let send = |offer: &Offer| world().broker.send(Message::Offer(offer.clone()));
        offers.iter().try_for_each(send)
    }

    async fn receive(&self) -> Result<Delivery> {
        let has_offers = world().broker.has_offers.clone();
        loop {
            world().broker.check()?;
            let next = world().broker.offers.borrow_mut().pop_front();
            if let Some(offer) = next {
                let acknowledge = async {}.boxed();
                return Ok(Delivery { offer, acknowledge });
            }
            has_offers.notified().await;
        }
    }

    async fn report(&self, report: Report) -> Result<()> {
        world().broker.send(Message::Report(report))
    }

    fn reports(&self) -> broadcast::Receiver<Report> {
        world().broker.reports.subscribe()
    }
}
