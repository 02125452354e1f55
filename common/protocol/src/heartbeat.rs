//! A process's one heartbeat, and the claims that it keeps alive.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::database::Notice;
use crate::store::{Claim, Process, Store};

#[derive(Clone)]
struct Entry {
    /// False while the store may or may not have granted it.
    granted: bool,
    notice: Notice,
    shown: Option<String>,
    lost: CancellationToken,
}

/// A store that has kept a heartbeat waiting for this long is out of reach.
const SILENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
struct Pulse {
    answered: Instant,
    failing: bool,
    /// When the store last came back, from an outage or a stall.
    gap_ended: Option<Instant>,
}

pub struct Heartbeat {
    pub store: Store,
    pub process: Process,
    /// What keeps the whole process from working, such as the broker.
    pub trouble: Notice,
    claims: Mutex<HashMap<String, Entry>>,
    pulse: Mutex<Pulse>,
    left: CancellationToken,
    _lock: Option<std::fs::File>,
}

/// Keeps a claim alive. Once it is dropped, the heartbeat hands back whatever is left of the claim.
pub struct Lease {
    pub heartbeat: Arc<Heartbeat>,
    pub token: String,
    pub notice: Notice,
    /// Fires when the store has given the claim to someone else.
    pub lost: CancellationToken,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.heartbeat.claims().remove(&self.token);
    }
}

impl Heartbeat {
    pub async fn join(
        store: Store,
        role: &'static str,
        slots: usize,
        lease: Duration,
    ) -> Result<Arc<Self>> {
        let id = uuid::Uuid::new_v4().to_string();
        let name = format!(
            "{}:{}",
            rustix::system::uname().nodename().to_string_lossy(),
            std::process::id()
        );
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
                failing: false,
                gap_ended: None,
            }),
            left: CancellationToken::new(),
        });
        heartbeat.beat().await?;
        tokio::spawn(
            heartbeat
                .left
                .clone()
                .run_until_cancelled_owned(heartbeat.clone().keep_beating()),
        );
        Ok(heartbeat)
    }

    fn claims(&self) -> MutexGuard<'_, HashMap<String, Entry>> {
        self.claims.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn interval(&self) -> Duration {
        (self.process.lease / 4).min(Duration::from_secs(1))
    }

    async fn keep_beating(self: Arc<Self>) {
        loop {
            tokio::time::sleep(self.interval()).await;
            let beaten = self.beat().await;
            let now = Instant::now();
            let mut pulse = self.pulse();
            match beaten {
                Err(error) if !pulse.failing => {
                    tracing::warn!("waiting: {error}");
                    pulse.failing = true;
                }
                Err(_) => {}
                Ok(()) => {
                    let gap_ended = if self.is_in_a_gap(&pulse) {
                        Some(now)
                    } else {
                        pulse.gap_ended
                    };
                    *pulse = Pulse {
                        answered: now,
                        failing: false,
                        gap_ended,
                    };
                }
            }
        }
    }

    async fn beat(&self) -> Result<()> {
        let before = self.claims().clone();
        let credited = self
            .store
            .heartbeat(&self.process, self.trouble.get().as_deref())
            .await?;
        for (token, entry) in before.into_iter().filter(|(_, entry)| entry.granted) {
            let notice = entry.notice.get();
            if !credited.contains(&token) {
                crate::failpoint::reach("before-telling-of-loss")?;
                entry.lost.cancel();
            } else if notice != entry.shown {
                self.store
                    .show_waiting(&self.process.id, &token, notice.as_deref())
                    .await?;
                self.claims()
                    .entry(token)
                    .and_modify(|entry| entry.shown = notice);
            }
        }
        // A claim whose reply was lost, or whose end could not be recorded, has no ticket.
        for token in credited {
            if !self.claims().contains_key(&token) {
                self.store.hand_back(&self.process.id, &token).await?;
            }
        }
        Ok(())
    }

    fn pulse(&self) -> MutexGuard<'_, Pulse> {
        self.pulse.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_in_a_gap(&self, pulse: &Pulse) -> bool {
        pulse.failing || pulse.answered.elapsed() > self.process.lease * 3 / 4
    }

    pub fn reaches_store(&self) -> bool {
        let pulse = self.pulse();
        !pulse.failing && pulse.answered.elapsed() < SILENCE
    }

    /// After an outage of the store every lease looks ended, until its holder has had time to renew it.
    pub fn trusts_leases(&self) -> bool {
        let pulse = self.pulse();
        !self.is_in_a_gap(&pulse)
            && pulse
                .gap_ended
                .is_none_or(|time| time.elapsed() > self.process.lease)
    }

    pub async fn claim(
        self: &Arc<Self>,
        step: i64,
        revision: i64,
        parts: &[i64],
    ) -> Result<Option<(Lease, Claim)>> {
        let token = uuid::Uuid::new_v4().simple().to_string();
        let ticket = Lease {
            heartbeat: self.clone(),
            token,
            notice: Notice::default(),
            lost: CancellationToken::new(),
        };
        let entry = Entry {
            granted: false,
            notice: ticket.notice.clone(),
            shown: None,
            lost: ticket.lost.clone(),
        };
        self.claims().insert(ticket.token.clone(), entry);
        crate::failpoint::reach("before-claim")?;
        let claim = self
            .store
            .claim(&self.process, &ticket.token, step, revision, parts)
            .await?;
        if claim.parts.is_empty() {
            return Ok(None);
        }
        crate::failpoint::reach("after-claim")?;
        self.claims()
            .entry(ticket.token.clone())
            .and_modify(|entry| entry.granted = true);
        Ok(Some((ticket, claim)))
    }

    pub fn busy(&self) -> usize {
        self.claims().len()
    }

    /// Hands everything back, so that nobody waits for the lease.
    pub async fn leave(&self) {
        self.left.cancel();
        self.claims()
            .drain()
            .for_each(|(_, entry)| entry.lost.cancel());
        let leaving = async {
            self.beat().await?;
            self.store.leave(&self.process.id).await
        };
        if let Ok(Err(error)) = tokio::time::timeout(Duration::from_secs(3), leaving).await {
            tracing::warn!("leaving without a word: {error}");
        }
    }
}
