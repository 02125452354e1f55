//! Takes notifications from the store, sends them, and notes how that went.

use std::sync::Arc;
use std::time::Duration;

use partwise_base::{Context, Result, failpoint};
use partwise_protocol::heartbeat::Heartbeat;
use partwise_protocol::store::{Backlog, Delivery, Due, Notification, Store};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::request::{self, Courier};

const POLL: Duration = Duration::from_millis(500);
const AT_ONCE: i64 = 16;
/// It doubles with each failed try.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// The first try that fails after this is the last.
const GIVE_UP_AFTER: Duration = Duration::from_secs(24 * 3600);
/// Before a command exits, a service that fails at once gets a few more tries within this.
const LAST_TRIES_WITHIN: Duration = Duration::from_millis(1200);

pub struct Sender {
    heartbeat: Arc<Heartbeat>,
    /// A command sends only those of its own job: its variables may mean other things in another.
    job: Option<String>,
}

/// How the notifications that were taken together have fared.
#[derive(Clone, Copy, PartialEq)]
enum Round {
    Empty,
    SomeSent,
    AllFailed,
}

impl Sender {
    pub fn for_all_jobs(heartbeat: Arc<Heartbeat>) -> Self {
        Self {
            heartbeat,
            job: None,
        }
    }

    pub fn for_job(heartbeat: Arc<Heartbeat>, job: &str) -> Self {
        Self {
            heartbeat,
            job: Some(job.into()),
        }
    }

    fn store(&self) -> &Store {
        &self.heartbeat.store
    }

    /// Told to stop, it first ends the requests that are under way.
    pub async fn serve(&self, stop: &CancellationToken) {
        while !stop.is_cancelled() {
            // The heartbeat reports a store that is out of reach.
            if self.round(None).await.unwrap_or(Round::Empty) == Round::Empty {
                stop.run_until_cancelled(tokio::time::sleep(POLL)).await;
            }
        }
    }

    /// Before a command exits: sees that each of its job's notifications has been tried, here or by
    /// the process that has it. Returns what is left. `began` is when the command's work ended.
    ///
    /// It looks at least once. Failed ones are tried again only within [`LAST_TRIES_WITHIN`], and
    /// another process is waited for as long as one request may take. So a service that hangs keeps
    /// the command for at most about two timeouts.
    pub async fn finish(&self, began: Instant) -> Result<Backlog> {
        let job = self.job.as_deref().unwrap_or_default();
        let mut is_first = true;
        loop {
            let backlog = self.store().backlog(job).await?;
            let may_try_again = began.elapsed() < LAST_TRIES_WITHIN;
            let may_wait = is_first || began.elapsed() < request::TIMEOUT + POLL;
            if backlog.pending == 0 || !(may_try_again || backlog.untried > 0 && may_wait) {
                return Ok(backlog);
            }
            if !std::mem::take(&mut is_first) {
                tokio::time::sleep(POLL).await;
            }
            // A process that has died keeps its notifications until that is noticed.
            self.store().bury_dead().await?;
            let since = Some(self.store().now().await?).filter(|_| may_try_again);
            // A service that hangs must not keep the command for a timeout with each round.
            loop {
                match self.round(since).await? {
                    Round::Empty => break,
                    Round::AllFailed if began.elapsed() > request::TIMEOUT => break,
                    Round::AllFailed | Round::SomeSent => {}
                }
            }
        }
    }

    async fn round(&self, not_tried_since: Option<jiff::Timestamp>) -> Result<Round> {
        let due = Due {
            job: self.job.as_deref(),
            not_tried_since,
            limit: AT_ONCE,
        };
        let process = &self.heartbeat.process.id;
        let taken = self.store().take_notifications(process, due).await?;
        if taken.is_empty() {
            return Ok(Round::Empty);
        }
        let courier = request::courier();
        let delivering = taken.iter().map(|it| self.deliver(&courier, it));
        let mut round = Round::AllFailed;
        for delivery in futures::future::join_all(delivering).await {
            if delivery? == Delivery::Sent {
                round = Round::SomeSent;
            }
        }
        Ok(round)
    }

    async fn deliver(
        &self,
        courier: &Result<Box<dyn Courier>>,
        notification: &Notification,
    ) -> Result<Delivery> {
        failpoint::reach("before-notification")?;
        let sent = match courier {
            Ok(courier) => request::send(&**courier, notification).await,
            Err(cause) => Err(cause.clone()),
        };
        failpoint::reach("after-notification")?;
        let failure = sent
            .at(|| format!("[[notify]] {}", notification.place + 1))
            .err();
        let delivery = match failure {
            None => Delivery::Sent,
            Some(_) if notification.age > GIVE_UP_AFTER => Delivery::GivenUp,
            Some(_) => Delivery::Pending,
        };
        let job = &notification.job;
        let run = notification.run.map(|run| run.0);
        let event = &notification.occasion;
        match &failure {
            None => tracing::info!(job, run, event, "a notification is sent"),
            Some(cause) if delivery == Delivery::GivenUp => {
                tracing::warn!(job, run, event, "a notification is given up: {cause}")
            }
            // A command warns once, of what is left when it exits.
            Some(_) if self.job.is_some() => {}
            Some(cause) => {
                tracing::warn!(job, run, event, "a notification is not sent yet: {cause}")
            }
        }
        let pause = (FIRST_PAUSE * (1 << notification.tries.clamp(0, 16))).min(LONGEST_PAUSE);
        self.store()
            .note_delivery(notification, delivery, failure.as_ref(), pause)
            .await?;
        Ok(delivery)
    }
}
