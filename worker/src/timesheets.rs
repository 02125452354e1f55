//! Collects the slots' times for each step, and saves them for `status`.
//!
//! Nothing depends on them, so a failure to save one is no error: its next version has the same times.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use partwise_base::{Notice, Wait, lock};
use partwise_protocol::stopwatch::{Activity, Stopwatch, Times, Timesheet};
use partwise_protocol::store::Store;
use partwise_protocol::{Claim, StepId, Token};
use tokio::time::Instant;

const SAVE_EVERY: Duration = Duration::from_secs(1);
/// A claim's end saves its step's sheet, so that a short step has one, unless claims end so often.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const FORGET_AFTER: Duration = Duration::from_secs(60);
/// A step is held by its rate if its slots wait for that for so much of their time.
const LIMITED_SHARE: f64 = 0.25;
const LIMITED_FOR: Duration = Duration::from_secs(2);

struct OpenSheet {
    id: String,
    version: i64,
    claims: BTreeMap<Token, (Stopwatch, Notice)>,
    times: Times,
    /// Those of the times that the store has not been sent.
    unsaved: Times,
    saved: Option<Instant>,
    limited: Option<Instant>,
}

pub struct Timesheets {
    store: Store,
    open: Mutex<BTreeMap<StepId, OpenSheet>>,
}

/// What a claim says that it waits for counts before what its slot was about to do.
fn lap(stopwatch: &Stopwatch, notice: &Notice) -> Times {
    let times = stopwatch.take();
    let wait = notice.get().map(|reason| reason.wait);
    let Some(wait) = wait.filter(|wait| *wait != Wait::Answer) else {
        return times;
    };
    let mut waited = Times::default();
    waited.add(Activity::Waiting(wait), times.total());
    waited
}

impl OpenSheet {
    fn next_version(&mut self) -> Timesheet {
        let mut open_batches = 0;
        for (stopwatch, notice) in self.claims.values() {
            self.unsaved.add_all(&lap(stopwatch, notice));
            open_batches += stopwatch.open_batches();
        }
        let latest = std::mem::take(&mut self.unsaved);
        if latest.of(Activity::Waiting(Wait::Limit)) > latest.total() * LIMITED_SHARE {
            self.limited = Some(Instant::now());
        }
        self.times.add_all(&latest);
        self.version += 1;
        self.saved = Some(Instant::now());
        Timesheet {
            times: self.times.clone(),
            is_limited: self.limited.is_some_and(|it| it.elapsed() < LIMITED_FOR),
            open_batches,
        }
    }

    fn has_news(&self) -> bool {
        !self.claims.is_empty() || self.unsaved.total() > 0.0
    }

    fn was_saved_within(&self, span: Duration) -> bool {
        self.saved.is_some_and(|time| time.elapsed() < span)
    }
}

impl Timesheets {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            open: Mutex::default(),
        }
    }

    pub fn clock_in(&self, claim: &Claim) {
        let new_sheet = || OpenSheet {
            id: self.store.env().random_id().simple().to_string(),
            version: 0,
            claims: BTreeMap::new(),
            times: Times::default(),
            unsaved: Times::default(),
            saved: None,
            limited: None,
        };
        let mut open = lock(&self.open);
        let sheet = open.entry(claim.held().step).or_insert_with(new_sheet);
        let timed = (claim.stopwatch.clone(), claim.notice().clone());
        sheet.claims.insert(claim.lease().token.clone(), timed);
    }

    /// Returns whether the step's sheet is due to be saved.
    pub fn clock_out(&self, claim: &Claim) -> bool {
        let mut open = lock(&self.open);
        let Some(sheet) = open.get_mut(&claim.held().step) else {
            return false;
        };
        sheet.claims.remove(&claim.lease().token);
        sheet
            .unsaved
            .add_all(&lap(&claim.stopwatch, claim.notice()));
        !sheet.was_saved_within(SHORTEST_PAUSE)
    }

    pub async fn save(&self, step: StepId) {
        let next = lock(&self.open).get_mut(&step).map(|open| {
            let sheet = open.next_version();
            (open.id.clone(), open.version, sheet)
        });
        if let Some((id, version, sheet)) = next
            && let Err(cause) = self.store.save_timesheet(step, &id, version, &sheet).await
        {
            tracing::debug!("a timesheet is not saved: {cause}");
        }
    }

    pub async fn save_all(&self) {
        let steps: Vec<StepId> = {
            let mut open = lock(&self.open);
            open.retain(|_, sheet| sheet.has_news() || sheet.was_saved_within(FORGET_AFTER));
            let with_news = open.iter().filter(|(_, sheet)| sheet.has_news());
            with_news.map(|(step, _)| *step).collect()
        };
        for step in steps {
            self.save(step).await;
        }
    }

    /// Never ends by itself.
    pub async fn keep_saving(&self) {
        loop {
            tokio::time::sleep(SAVE_EVERY).await;
            self.save_all().await;
        }
    }
}
