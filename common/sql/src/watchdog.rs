//! Asks the server about a call that takes long: is it blocked, or is our socket dead?

use std::cell::Cell;
use std::rc::Rc;

use std::time::Duration;

use async_trait::async_trait;
use partwise_data::Batch;

use super::connection::Activity;
use super::{Address, Consumer};
use partwise_base::{Class, Code, Error, Notice, Result, error};

const LOOK_EVERY: Duration = Duration::from_secs(2);
const SILENT_LOOKS: u32 = 5;

pub struct Watchdog {
    pub address: Address,
    session: i64,
    pub notice: Notice,
    first_look: Duration,
    /// Rises as a read hands on a batch and again as it goes on. While it is odd, the server waits
    /// for us, and its silence means nothing.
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
    pub fn look_early(&mut self) {
        if let Some(timeout) = self.address.lock_timeout {
            self.first_look = LOOK_EVERY.min(timeout / 4);
        }
    }

    pub fn look_as_usual(&mut self) {
        self.first_look = LOOK_EVERY;
    }

    pub async fn watch<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let mut has_looked = false;
        let result = tokio::select! {
            biased;
            result = call => result,
            dead = self.look(&mut has_looked) => Err(dead),
        };
        let waited_for = if has_looked {
            self.notice.clear()
        } else {
            None
        };
        // An odd count means that the error came from the consumer, not from this database.
        let is_ours = self.turns.replace(0).is_multiple_of(2);
        let name = &self.address.name;
        result.map_err(|cause| match (cause.class, waited_for) {
            (Class::Outage, _) if is_ours => {
                cause.reworded(|cause| format!("lost the connection to database {name}: {cause}"))
            }
            (Class::Contention, Some(lock)) => cause.reworded(|_| format!("gave way to {lock}")),
            _ => cause,
        })
    }

    /// Returns only once the session has been silent for too long.
    async fn look(&self, has_looked: &mut bool) -> Error {
        let mut silent_looks = 0;
        let mut pause = self.first_look;
        while silent_looks < SILENT_LOOKS {
            let turns = self.turns.get();
            tokio::time::sleep(pause).await;
            pause = LOOK_EVERY;
            if turns != self.turns.get() || !turns.is_multiple_of(2) {
                silent_looks = 0;
                continue;
            }
            let answer = self.ask().await;
            *has_looked = true;
            self.notice.clear();
            let name = &self.address.name;
            match answer {
                Ok(Activity::Blocked { by }) => {
                    silent_looks = 0;
                    self.notice
                        .set(format!("a lock in database {name}, held by {by}"));
                }
                Ok(Activity::Silent) => silent_looks += 1,
                // A server that is out of connections is alive.
                Err(cause)
                    if cause.class == Class::Outage && cause.code != Code::TooManyConnections =>
                {
                    silent_looks += 1;
                    self.notice
                        .set(format!("database {name}, which does not answer"));
                }
                Ok(Activity::Working) | Err(_) => silent_looks = 0,
            }
        }
        error!(Outage, "it has gone silent")
    }

    async fn ask(&self) -> Result<Activity> {
        let asking = async { self.address.connect().await?.activity(self.session).await };
        let answer = tokio::time::timeout(LOOK_EVERY * 2, asking).await;
        answer.map_err(|_| error!(Outage, "no answer"))?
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
