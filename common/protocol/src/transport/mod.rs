//! Messages only wake processes up. One that is lost, late or repeated never changes a result.

mod broker;
mod local;
mod message;
mod rabbit;

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
pub use message::{Offer, Report};
use tokio::sync::broadcast;

use partwise_base::Result;

pub struct Delivery {
    pub offer: Offer,
    /// Await it once the offer has been claimed or found stale.
    pub acknowledge: BoxFuture<'static, ()>,
}

#[async_trait]
pub trait Transport: Send + Sync {
    /// Whether other processes are at the far end.
    fn is_shared(&self) -> bool;

    /// Makes sure that the broker can be reached.
    async fn check(&self) -> Result<()>;

    async fn offer(&self, offers: &[Offer]) -> Result<()>;

    /// Waits for one offer. While nobody waits here, this process is handed none.
    async fn receive(&self) -> Result<Delivery>;

    async fn report(&self, report: Report) -> Result<()>;

    fn reports(&self) -> broadcast::Receiver<Report>;
}

/// RabbitMQ, with queues of this store's own, or else a transport within the process.
pub fn open(url: Option<&str>, store: &str) -> Result<Arc<dyn Transport>> {
    Ok(match url {
        Some(url) => Arc::new(rabbit::Rabbit::new(url, store)?),
        None => Arc::new(local::Local::default()),
    })
}
