//! The service that notifications go to.

use std::cell::RefCell;
use std::collections::BTreeMap;

use async_trait::async_trait;
use jiff::SignedDuration;
use partwise_base::{Result, bail};
use partwise_coordinator::notify::{Courier, Request};
use reqwest::StatusCode;
use tokio::time::sleep;

use super::Place;
use crate::faults::Fault;
use crate::world::world;
use crate::{nemesis, random, trace};

#[derive(Default)]
pub struct Webhook {
    /// By their idempotency keys: the day and the event that they tell of.
    pub heard: RefCell<BTreeMap<String, String>>,
}

/// A notification is given up after a day, which a schedule's history skips in one step. That try
/// gets through, so that every notification must be heard.
fn is_last_try(key: &str) -> bool {
    let a_day_ago = world().clock.latest() - SignedDuration::from_hours(24);
    let sql = format!(
        "SELECT count(*) FROM partwise_notification WHERE uuid = '{key}' AND created <= {}",
        a_day_ago.as_millisecond()
    );
    Place::Store.number(&sql) > 0
}

/// `None` if the service has taken the request, and its answer is lost.
fn receive(request: &Request) -> Option<StatusCode> {
    let world = world();
    let sender = world.scheduler.current();
    let text = |name: &str| request.body[name].as_str().unwrap_or_default();
    let news = format!("{} {}", text("day"), text("event"));
    let fails = nemesis::strike(&sender, "post", &|| news.clone(), &[Fault::FailedPost]).is_some();
    let key = request.headers["idempotency-key"].to_str().expect("a UUID");
    if sender.is_dead() || fails && random::chance(0.5) && !is_last_try(key) {
        return Some(StatusCode::SERVICE_UNAVAILABLE);
    }
    let mut heard = world.webhook.heard.borrow_mut();
    if let Some(earlier) = heard.insert(key.into(), news.clone()) {
        trace::reached("notifications repeated");
        if earlier != news {
            trace::violation(format_args!("one key was sent for {earlier} and {news}"));
        }
    }
    (!fails).then_some(StatusCode::OK)
}

pub struct Seam;

#[async_trait]
impl Courier for Seam {
    async fn post(&self, request: Request) -> Result<StatusCode> {
        let status = receive(&request);
        sleep(random::millis(1..=50)).await;
        match status {
            Some(status) => Ok(status),
            None => bail!(Outage, "no answer"),
        }
    }
}
