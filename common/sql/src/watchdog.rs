//! Asks the server about a call that takes long: is it blocked, or is our socket dead?

use std::cell::Cell;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use partwise_data::Batch;

use super::connection::Activity;
use super::{Address, Consumer};
use crate::{Class, Error, Result, error};

const LOOK_EVERY: Duration = Duration::from_secs(2);
const SILENT_LOOKS: u32 = 5;

/// What some work is waiting for, for `status` to show.
#[derive(Clone, Default)]
pub struct Notice(Arc<Mutex<Option<String>>>);

impl Notice {
    pub fn set(&self, text: Option<String>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) =
            text.map(crate::environment::scrub);
    }

    fn take(&self) -> Option<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    pub fn get(&self) -> Option<String> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}

pub struct Watchdog {
    pub address: Address,
    session: i64,
    pub notice: Notice,
    first_look: Duration,
    /// Rises as a read hands on a batch and again as it goes on, so it is odd while the wait is ours.
    turns: Rc<Cell<u64>>,
}

impl Watchdog {
    pub fn new(address: Address, session: i64, notice: Notice) -> Self {
        Self {
            address,
            session,
            notice,
            first_look: LOOK_EVERY,
            turns: Rc::default(),
        }
    }

    /// A short `lock_timeout` ends a call before the usual look could name the lock's holder.
    /// Each look costs a connection, so an early one is for when a lock is expected.
    pub fn expect_a_lock(&mut self, expected: bool) {
        let timeout = self.address.lock_timeout.filter(|_| expected);
        self.first_look = timeout.map_or(LOOK_EVERY, |timeout| LOOK_EVERY.min(timeout / 4));
    }

    pub async fn watch<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let mut spoke = false;
        let result = tokio::select! {
            biased;
            result = call => result,
            dead = self.look(&mut spoke) => Err(dead),
        };
        let waited_for = if spoke { self.notice.take() } else { None };
        // An odd count means that the error came from the consumer, not from this database.
        let ours = self.turns.replace(0).is_multiple_of(2);
        result.map_err(|cause| match cause.class {
            Class::Outage if ours => {
                error!(
                    Outage,
                    "lost the connection to database {}: {cause}", self.address.name
                )
            }
            Class::Contention if let Some(lock) = waited_for => {
                error!(Contention, "gave way to {lock}")
            }
            _ => cause,
        })
    }

    async fn look(&self, spoke: &mut bool) -> Error {
        let mut silent = 0;
        let mut pause = self.first_look;
        while silent < SILENT_LOOKS {
            let turns = self.turns.get();
            tokio::time::sleep(std::mem::replace(&mut pause, LOOK_EVERY)).await;
            if turns != self.turns.get() || !turns.is_multiple_of(2) {
                silent = 0;
                continue;
            }
            let ask = async { self.address.connect().await?.activity(self.session).await };
            let answer = tokio::time::timeout(LOOK_EVERY * 2, ask).await;
            let name = &self.address.name;
            let (is_silent, notice) =
                match answer.unwrap_or_else(|_| Err(error!(Outage, "no answer"))) {
                    Ok(Activity::Blocked { by }) => (
                        false,
                        Some(format!("a lock in database {name}, held by {by}")),
                    ),
                    Ok(Activity::Silent) => (true, None),
                    // A server that is out of connections is alive.
                    Err(cause)
                        if cause.class == Class::Outage
                            && !cause.message.to_lowercase().contains("too many") =>
                    {
                        (
                            true,
                            Some(format!("database {name}, which does not answer")),
                        )
                    }
                    _ => (false, None),
                };
            silent = if is_silent { silent + 1 } else { 0 };
            *spoke = true;
            self.notice.set(notice);
        }
        error!(Outage, "it has gone silent")
    }

    pub fn pausing<'a>(&self, consumer: &'a mut dyn Consumer) -> impl Consumer + use<'a> {
        Pausing {
            consumer,
            turns: self.turns.clone(),
        }
    }
}

struct Pausing<'a> {
    consumer: &'a mut dyn Consumer,
    turns: Rc<Cell<u64>>,
}

#[async_trait(?Send)]
impl Consumer for Pausing<'_> {
    async fn take(&mut self, batch: &Batch) -> Result<()> {
        self.turns.update(|turns| turns + 1);
        self.consumer.take(batch).await?;
        self.turns.update(|turns| turns + 1);
        Ok(())
    }
}
