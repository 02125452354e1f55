//! Asks the server about a call that takes long: is it at work, is it blocked, or is our socket
//! dead?
//!
//! The driver has no TCP keepalive, so a dead socket would be waited on for ever. But giving up on
//! a healthy statement is as bad, since its next try would end the same way. So the patience
//! follows the evidence, and a server that merely has no connection to spare is no evidence at all.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use partwise_base::{Class, Code, Error, Notice, Result, Wait, error, lock};
use partwise_data::Batch;
use tokio::time::Instant;

use crate::activity::{Activity, SessionId, Trace, Traffic};
use crate::connection::Connection;
use crate::{Address, Consumer};

const LOOK_EVERY: Duration = Duration::from_secs(2);
const ANSWER_WITHIN: Duration = Duration::from_secs(4);
/// The session's own server says that it does nothing.
const WHEN_PROVEN: Duration = Duration::from_secs(10);
/// Nothing answers, or a pooler has not given the call a server process.
const WHEN_UNANSWERED: Duration = Duration::from_secs(30);
/// Only other servers answer, or a reply is on its way and not one row of it arrives.
const WHEN_UNCLEAR: Duration = Duration::from_secs(120);
/// A large statement looks like none until all of it has arrived.
const SLOWEST_BYTES_A_SECOND: usize = 20_000;
/// How many connections are held at once to reach one server. A balancer sends the next elsewhere.
const MOST_ASKERS: usize = 3;
const GUESSES_ARE_KEPT: Duration = Duration::from_secs(6 * 3600);

/// For each address, how often a call was given up without proof, and when last. Each time doubles
/// the patience, so a healthy statement ends even behind a balancer that takes no new connection.
static GUESSES: Mutex<BTreeMap<String, (u32, Instant)>> = Mutex::new(BTreeMap::new());

/// What one look has shown.
enum Finding {
    /// The call is alive, or nothing speaks against that.
    Alive,
    Proof,
    /// It may be dead, and is taken to be after this long.
    Doubt(Duration),
}

pub struct Watchdog {
    pub address: Address,
    session: SessionId,
    traffic: Traffic,
    pub notice: Notice,
    first_look: Duration,
    /// While a read hands on a batch, the server waits for us, and its silence means nothing.
    is_consuming: Rc<Cell<bool>>,
}

impl Watchdog {
    pub fn new(address: Address, connection: &dyn Connection, notice: Notice) -> Self {
        Self {
            address,
            session: connection.id().clone(),
            traffic: connection.traffic(),
            notice,
            first_look: LOOK_EVERY,
            is_consuming: Rc::default(),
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
        self.watch_by(self.session.trace, call).await
    }

    /// For a call outside any transaction, which behind a pooler holds no lock to be found by.
    pub async fn watch_bare<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        match self.session.trace {
            Trace::Lock(_) => self.watch_by(Trace::None, call).await,
            trace => self.watch_by(trace, call).await,
        }
    }

    async fn watch_by<T>(&self, trace: Trace, call: impl Future<Output = Result<T>>) -> Result<T> {
        let mut has_looked = false;
        let result = tokio::select! {
            biased;
            result = call => result,

            dead = self.look(trace, &mut has_looked) => Err(dead),
        };
        let waited_for = if has_looked {
            self.notice.clear()
        } else {
            None
        };
        // Otherwise the error came from the consumer, not from this database.
        let is_ours = !self.is_consuming.replace(false);
        let name = &self.address.name;
        result.map_err(|cause| match (cause.class, cause.code, waited_for) {
            (Class::Outage, Code::ReadOnly | Code::TooManyConnections, _) if is_ours => {
                cause.reworded(|cause| format!("database {name}: {cause}"))
            }
            (Class::Outage, ..) if is_ours => {
                cause.reworded(|cause| format!("lost the connection to database {name}: {cause}"))
            }
            (Class::Contention, _, Some(lock)) => cause.reworded(|_| format!("gave way to {lock}")),
            _ => cause,
        })
    }

    /// Returns only once the session has been silent for too long.
    async fn look(&self, trace: Trace, has_looked: &mut bool) -> Error {
        let mut pause = self.first_look;
        let mut last_alive = Instant::now();
        let mut unproven = Instant::now();
        loop {
            let events = self.traffic.events();
            tokio::time::sleep(pause).await;
            pause = LOOK_EVERY;
            let mut finding = Finding::Alive;
            if events == self.traffic.events() && !self.is_consuming.get() {
                *has_looked = true;
                finding = self.ask(trace).await;
            } else if *has_looked {
                self.notice.clear();
            }
            if events != self.traffic.events() {
                finding = Finding::Alive;
            }
            let upload = self.traffic.last_sent() / SLOWEST_BYTES_A_SECOND;
            let upload = Duration::from_secs(upload as u64);
            match finding {
                Finding::Alive => {
                    last_alive = Instant::now();
                    unproven = last_alive;
                }
                Finding::Proof if unproven.elapsed() >= WHEN_PROVEN + upload => break,
                Finding::Proof => {}
                Finding::Doubt(patience) => {
                    unproven = Instant::now();
                    if last_alive.elapsed() >= patience * (1 << self.guesses()) + upload {
                        let guesses = (self.guesses() + 1).min(10);
                        lock(&GUESSES).insert(self.address.digest(), (guesses, unproven));
                        break;
                    }
                }
            }
        }
        error!(Outage[Unreachable], "it has gone silent")
    }

    fn guesses(&self) -> u32 {
        let mut all = lock(&GUESSES);
        all.retain(|_, (_, last)| last.elapsed() < GUESSES_ARE_KEPT);
        all.get(&self.address.digest()).map_or(0, |it| it.0)
    }

    /// Also says in the notice what the call waits for, if that is not its own work.
    async fn ask(&self, trace: Trace) -> Finding {
        let name = &self.address.name;
        let (finding, waits_for) = match self.activity(trace).await {
            Ok(Some(Activity::Working)) => (Finding::Alive, None),
            Ok(Some(Activity::Blocked { by })) => (
                Finding::Alive,
                Some((
                    Wait::Lock,
                    format!("a lock in database {name}, held by {by}"),
                )),
            ),
            Ok(Some(Activity::Sending)) => (Finding::Doubt(WHEN_UNCLEAR), None),
            // It may wait in the queue of another pooler than the one that has answered.
            Ok(Some(Activity::Gone)) if matches!(trace, Trace::Lock(_)) => (
                Finding::Doubt(WHEN_UNANSWERED),
                Some((Wait::Outage, format!("the pooler of database {name}"))),
            ),
            Ok(Some(Activity::Idle | Activity::Gone)) => (Finding::Proof, None),
            Ok(None) => (
                Finding::Doubt(WHEN_UNCLEAR),
                Some((
                    Wait::Answer,
                    format!(
                        "a statement in database {name}, whose address now leads to other servers"
                    ),
                )),
            ),
            Err(cause) if cause.code == Code::Unreachable => (
                Finding::Doubt(WHEN_UNANSWERED),
                Some((
                    Wait::Outage,
                    format!("database {name}, which does not answer"),
                )),
            ),
            // A server that says no is alive.
            Err(cause) => (
                Finding::Alive,
                Some((
                    Wait::Answer,
                    format!(
                        "a statement in database {name}, which cannot be asked about it: {cause}"
                    ),
                )),
            ),
        };
        match waits_for {
            Some((wait, reason)) => self.notice.set(wait, reason),
            None => drop(self.notice.clear()),
        }
        finding
    }

    /// `None` if only other servers answer than the session's own.
    async fn activity(&self, trace: Trace) -> Result<Option<Activity>> {
        let session = &self.session;
        let mut others = Vec::new();
        while others.len() < MOST_ASKERS {
            let Some(mut asker) = self.address.connect_beside(session, ANSWER_WITHIN).await? else {
                return Ok(Some(Activity::Working));
            };
            let server = &asker.id().server;
            // A lock's number is unique over all servers, and a process's is not.
            if matches!(trace, Trace::Process(_)) && *server != session.server {
                let is_restarted =
                    server.name == session.server.name && server.started > session.began;
                if is_restarted {
                    return Ok(Some(Activity::Gone));
                }
                others.push(asker);
                continue;
            }
            let answer = tokio::time::timeout(ANSWER_WITHIN, asker.activity(trace)).await;
            let activity = answer.map_err(|_| error!(Transient, "it is slow to answer"))??;
            if matches!((&activity, trace), (Activity::Gone, Trace::Lock(_)))
                && others.len() + 1 < MOST_ASKERS
            {
                others.push(asker);
                continue;
            }
            // A goodbye keeps the server's log clean.
            for asker in others.into_iter().chain([asker]) {
                let _ = tokio::time::timeout(ANSWER_WITHIN, asker.close()).await;
            }
            return Ok(Some(activity));
        }
        Ok(None)
    }

    pub fn pausing<'a>(&self, consumer: &'a mut dyn Consumer) -> impl Consumer + use<'a> {
        Pausing {
            consumer,
            traffic: self.traffic.clone(),
            is_consuming: self.is_consuming.clone(),
        }
    }
}

struct Pausing<'a> {
    consumer: &'a mut dyn Consumer,
    traffic: Traffic,
    is_consuming: Rc<Cell<bool>>,
}

#[async_trait(?Send)]
impl Consumer for Pausing<'_> {
    async fn take(&mut self, batch: &Batch) -> Result<()> {
        self.is_consuming.set(true);
        self.consumer.take(batch).await?;
        self.is_consuming.set(false);
        self.traffic.heard();
        Ok(())
    }
}
