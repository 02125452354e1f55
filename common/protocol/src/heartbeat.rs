//! A process's one heartbeat, and the claims that it keeps alive.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use partwise_base::{Error, Notice, Reason, Result, failpoint, lock, tasks};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::store::{Held, Process, Store, Wanted};
use crate::{ProcessId, Role, Token};

/// A store that has kept a heartbeat waiting for this long is out of reach.
const SILENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Entry {
    /// False while the store may or may not have granted it.
    granted: bool,
    notice: Notice,
    shown: Option<Reason>,
    lost: CancellationToken,
}

struct Pulse {
    answered: Instant,
    /// Why the last beat failed, if it did.
    failure: Option<Error>,
    /// When the store last came back, from an outage or a stall.
    gap_ended: Option<Instant>,
}

pub struct Heartbeat {
    pub store: Store,
    pub process: Process,
    /// What keeps the whole process from working, such as the broker.
    pub trouble: Notice,
    claims: Mutex<BTreeMap<Token, Entry>>,
    pulse: Mutex<Pulse>,
    left: CancellationToken,
    _lock: Option<std::fs::File>,
}

/// Keeps a claim alive. Once it is dropped, the heartbeat releases whatever is left of the claim.
pub struct Lease {
    pub heartbeat: Arc<Heartbeat>,
    pub token: Token,
    pub notice: Notice,
    /// Fires when the store has given the claim to someone else.
    pub lost: CancellationToken,
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.heartbeat.claims).remove(&self.token);
    }
}

impl Heartbeat {
    pub async fn join(
        store: Store,
        role: Role,
        slots: usize,
        lease: Duration,
    ) -> Result<Arc<Self>> {
        let id = ProcessId(store.env().random_id().to_string());
        let name = store.env().process_name();
        let heartbeat = Arc::new(Self {
            _lock: store.hold_lock(&id)?,
            process: Process {
                id,
                name,
                role,
                slots,
                lease,
            },
            store,
            trouble: Notice::default(),
            claims: Mutex::default(),
            pulse: Mutex::new(Pulse {
                answered: Instant::now(),
                failure: None,
                gap_ended: None,
            }),
            left: CancellationToken::new(),
        });
        failpoint::reach("before-first-beat")?;
        heartbeat.beat().await?;
        let beating = heartbeat.clone().keep_beating();
        tasks::spawn(heartbeat.left.clone().run_until_cancelled_owned(beating));
        Ok(heartbeat)
    }

    async fn keep_beating(self: Arc<Self>) {
        let interval = (self.process.lease / 4).min(Duration::from_secs(1));
        loop {
            tokio::time::sleep(interval).await;
            let outcome = self.beat().await;
            let mut pulse = lock(&self.pulse);
            if let Err(error) = outcome {
                if pulse.failure.is_none() {
                    tracing::warn!("waiting: {error}");
                }
                pulse.failure = Some(error);
                continue;
            }
            if self.is_in_a_gap(&pulse) {
                pulse.gap_ended = Some(Instant::now());
            }
            pulse.answered = Instant::now();
            pulse.failure = None;
        }
    }

    async fn beat(&self) -> Result<()> {
        // Taken first, since a claim that is granted during the call is missing from its answer.
        let before = lock(&self.claims).clone();
        let trouble = self.trouble.get().map(|reason| reason.text);
        let credited = self
            .store
            .heartbeat(&self.process, trouble.as_deref())
            .await?;
        for (token, entry) in before.into_iter().filter(|(_, entry)| entry.granted) {
            let notice = entry.notice.get();
            if !credited.contains(&token) {
                failpoint::reach("before-telling-of-loss")?;
                entry.lost.cancel();
            } else if notice != entry.shown {
                self.store
                    .show_waiting(&self.process.id, &token, notice.as_ref())
                    .await?;
                lock(&self.claims)
                    .entry(token)
                    .and_modify(|entry| entry.shown = notice);
            }
        }
        // A claim whose reply was lost, or whose end could not be recorded, has no lease.
        for token in credited {
            if !lock(&self.claims).contains_key(&token) {
                self.store.release(&self.process.id, &token).await?;
            }
        }
        Ok(())
    }

    fn is_in_a_gap(&self, pulse: &Pulse) -> bool {
        pulse.failure.is_some() || pulse.answered.elapsed() > self.process.lease * 3 / 4
    }

    pub fn reaches_store(&self) -> bool {
        let pulse = lock(&self.pulse);
        pulse.failure.is_none() && pulse.answered.elapsed() < SILENCE
    }

    /// Why the store takes no heartbeat, and for how long it has not.
    pub fn outage(&self) -> Option<(Error, Duration)> {
        let pulse = lock(&self.pulse);
        Some((pulse.failure.clone()?, pulse.answered.elapsed()))
    }

    /// After an outage of the store every lease looks ended, until its holder has renewed it.
    pub fn trusts_leases(&self) -> bool {
        let pulse = lock(&self.pulse);
        let others_have_had_time = pulse
            .gap_ended
            .is_none_or(|time| time.elapsed() > self.process.lease);
        !self.is_in_a_gap(&pulse) && others_have_had_time
    }

    /// Takes what the store grants of the partitions that are wanted, if anything.
    pub async fn claim(
        self: &Arc<Self>,
        wanted: &Wanted<'_>,
    ) -> Result<Option<(Lease, Vec<Held>)>> {
        let lease = Lease {
            heartbeat: self.clone(),
            token: Token(self.store.env().random_id().simple().to_string()),
            notice: Notice::default(),
            lost: CancellationToken::new(),
        };
        // Entered before it is granted, or a beat could take it for one whose reply was lost.
        let entry = Entry {
            granted: false,
            notice: lease.notice.clone(),
            shown: None,
            lost: lease.lost.clone(),
        };
        lock(&self.claims).insert(lease.token.clone(), entry);
        failpoint::reach("before-claim")?;
        let parts = self
            .store
            .claim(&self.process, &lease.token, wanted)
            .await?;
        if parts.is_empty() {
            return Ok(None);
        }
        failpoint::reach("after-claim")?;
        lock(&self.claims)
            .entry(lease.token.clone())
            .and_modify(|entry| entry.granted = true);
        Ok(Some((lease, parts)))
    }

    pub fn busy(&self) -> usize {
        lock(&self.claims).len()
    }

    /// Releases everything, so that nobody waits for the lease.
    pub async fn leave(&self) {
        self.left.cancel();
        for entry in std::mem::take(&mut *lock(&self.claims)).into_values() {
            entry.lost.cancel();
        }
        let leaving = async {
            self.beat().await?;
            self.store.leave(&self.process.id).await
        };
        if let Ok(Err(error)) = tokio::time::timeout(Duration::from_secs(3), leaving).await {
            tracing::warn!("leaving without a word: {error}");
        }
    }
}
