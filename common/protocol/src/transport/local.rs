//! The transport of the embedded default.

use async_trait::async_trait;
use futures::FutureExt;
use tokio::sync::{Mutex, broadcast, mpsc};

use super::{Delivery, Offer, Report, Transport};
use crate::{Result, error};

pub struct Local {
    offers: mpsc::UnboundedSender<Offer>,
    queue: Mutex<mpsc::UnboundedReceiver<Offer>>,
    reports: broadcast::Sender<Report>,
}

impl Default for Local {
    fn default() -> Self {
        let (offers, queue) = mpsc::unbounded_channel();
        Self {
            offers,
            queue: Mutex::new(queue),
            reports: broadcast::Sender::new(1024),
        }
    }
}

#[async_trait]
impl Transport for Local {
    fn is_shared(&self) -> bool {
        false
    }

    async fn check(&self) -> Result<()> {
        Ok(())
    }

    async fn offer(&self, offers: &[Offer]) -> Result<()> {
        offers
            .iter()
            .for_each(|offer| _ = self.offers.send(offer.clone()));
        Ok(())
    }

    async fn receive(&self) -> Result<Delivery> {
        let offer = self
            .queue
            .lock()
            .await
            .recv()
            .await
            .ok_or_else(|| error!(Outage, "the queue is closed"))?;
        Ok(Delivery {
            offer,
            acknowledge: async {}.boxed(),
        })
    }

    async fn report(&self, report: Report) -> Result<()> {
        let _ = self.reports.send(report);
        Ok(())
    }

    fn reports(&self) -> broadcast::Receiver<Report> {
        self.reports.subscribe()
    }
}
