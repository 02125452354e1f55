//! What a driver keeps of its run between two turns, and which steps it must read again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use partwise_base::{Error, Reason, Result};
use partwise_job::Params;
use partwise_protocol::store::{Run, StepRow, Store};
use partwise_protocol::transport::Report;
use partwise_protocol::{RunId, StepId, StepState};
use tokio::time::Instant;

use super::POLL;
use super::tasks::{RunningTask, Subject};
use crate::dispatch::Dispatcher;

const POLLED_AT_ONCE: usize = 8;

/// One revision of the run, while this process drives it.
pub(super) struct Known {
    pub run: Arc<Run>,
    /// As of the present turn.
    pub is_cancelled: bool,
    pub rows: Vec<StepRow>,
    pub ids: Arc<[StepId]>,
    pub dispatchers: BTreeMap<StepId, (usize, Dispatcher)>,
    /// Steps to read and look at in the next turn.
    pub woken: BTreeSet<usize>,
    /// Steps that are under way, in the order in which they are polled.
    pub polled: VecDeque<usize>,
    polled_at: Instant,
    /// Steps that need a task, while there are too many.
    pub queued: BTreeSet<usize>,
    pub running: BTreeMap<Subject, RunningTask>,
    pub shown: BTreeMap<Subject, Reason>,
}

impl Known {
    pub async fn load(store: &Store, id: RunId) -> Result<Self> {
        let run = store.run(id).await?.with_secrets()?;
        let rows = store.steps(id).await?;
        if rows.iter().any(|row| row.revision != run.revision) {
            return Err(Error::superseded());
        }
        let is_under_way = |position: &usize| {
            matches!(
                rows[*position].state,
                StepState::Running | StepState::Stopping
            )
        };
        let under_way = (0..rows.len()).filter(is_under_way);
        let dispatcher =
            |(position, row): (usize, &StepRow)| (row.id, (position, Dispatcher::default()));
        Ok(Self {
            run: Arc::new(run),
            is_cancelled: false,
            ids: rows.iter().map(|row| row.id).collect(),
            dispatchers: rows.iter().enumerate().map(dispatcher).collect(),
            woken: under_way.clone().collect(),
            polled: under_way.collect(),
            polled_at: Instant::now(),
            queued: BTreeSet::new(),
            running: BTreeMap::new(),
            shown: BTreeMap::new(),
            rows,
        })
    }

    /// Reads the steps that are woken or due to be polled, and returns them.
    pub async fn refresh(&mut self, store: &Store) -> Result<BTreeSet<usize>> {
        if self.polled_at.elapsed() >= POLL {
            self.polled_at = Instant::now();
            self.polled
                .retain(|&position| !self.rows[position].state.has_ended());
            let due = self.polled.len().min(POLLED_AT_ONCE);
            self.woken.extend(self.polled.iter().take(due));
            self.polled.rotate_left(due);
        }
        for &position in &self.woken {
            let old = &self.rows[position];
            let new = store.step(old.id).await?.ok_or_else(Error::superseded)?;
            // Then the run has been resumed or the store has gone back, and no kept row is sure.
            if new.revision != old.revision
                || new.state == StepState::Pending && old.state != StepState::Pending
                || old.state.has_ended() && !new.state.has_ended()
            {
                return Err(Error::superseded());
            }
            self.rows[position] = new;
        }
        Ok(std::mem::take(&mut self.woken))
    }

    /// A step keeps the values of `set` steps that it was planned with.
    pub fn values_for(&self, position: usize) -> Params {
        if let Some(layout) = &self.rows[position].layout {
            return layout.values.clone();
        }
        let sets = self.run.job.job().sets_before(position);
        let layouts = sets.filter_map(|(earlier, _)| self.rows[earlier].layout.as_ref());
        Params(layouts.flat_map(|it| it.values.0.clone()).collect())
    }

    /// Returns whether the report is news worth a turn.
    pub fn hear(&mut self, report: &Report) -> bool {
        let Some((position, dispatcher)) = self.dispatchers.get_mut(&report.step) else {
            return false;
        };
        dispatcher.hear(report);
        // A worker that declines an offer must not get it again at once.
        let was_taken = report.micros > 0;
        if was_taken {
            self.woken.insert(*position);
        }
        was_taken
    }
}
