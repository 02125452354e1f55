//! The transport of the embedded default.

use std::collections::VecDeque;
use std::sync::Mutex;

use async_trait::async_trait;
use futures::FutureExt;
use partwise_base::{Result, lock};
use tokio::sync::{Notify, broadcast};

use super::{Delivery, Offer, Report, Transport};

pub struct Local {
    offers: Mutex<VecDeque<Offer>>,
    has_offers: Notify,
    reports: broadcast::Sender<Report>,
}

impl Default for Local {
    fn default() -> Self {
        Self {
            offers: Mutex::default(),
            has_offers: Notify::new(),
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
        let mut queue = lock(&self.offers);
        for offer in offers {
            // Slots that take turns ask for no offer, and each turn would add one more.
            if !queue.contains(offer) {
                queue.push_back(offer.clone());
            }
        }
        self.has_offers.notify_one();
        Ok(())
    }

    async fn receive(&self) -> Result<Delivery> {
        loop {
            if let Some(offer) = lock(&self.offers).pop_front() {
                return Ok(Delivery {
                    offer,
                    acknowledge: async {}.boxed(),
                });
            }
            self.has_offers.notified().await;
        }
    }

    async fn report(&self, report: Report) -> Result<()> {
        let _ = self.reports.send(report);
        Ok(())
    }

    fn reports(&self) -> broadcast::Receiver<Report> {
        self.reports.subscribe()
    }
}
