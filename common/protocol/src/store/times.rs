//! Timesheets, clocks and headway: what workers and drivers note of where the time goes.

use std::collections::BTreeMap;
use std::time::Duration;

use partwise_base::Result;

use super::link::{Link, args};
use super::notifications::insert_notifications;
use super::status::seconds;
use super::{Notifications, Store};
use crate::status::RunStatus;
use crate::stopwatch::{Times, Timesheet};
use crate::{RunId, StepId, StepState};

/// Workers save their sheets every second, so one that is older than this says nothing of now.
const FRESH_SECONDS: f64 = 3.0;

/// A step's timesheets, summed up. Their times of saving are by the step's own time.
#[derive(Default)]
pub(super) struct Sheets {
    pub times: Times,
    pub saved: f64,
    pub open_batches: i64,
    limited: Option<f64>,
}

impl Sheets {
    pub fn is_limited(&self, at: f64) -> bool {
        self.limited.is_some_and(|saved| at - saved < FRESH_SECONDS)
    }
}

/// Copies a run's figures to where lists find them. The caller holds the run.
pub(super) async fn save_totals(link: &mut Link, status: &RunStatus) -> Result<()> {
    let sql = "UPDATE partwise_run SET total_working = $2, total_waiting = $3, total_read = $4,
                   total_written = $5, total_rejected = $6
               WHERE id = $1";
    let values = args![
        status.id,
        (status.working_seconds * 1000.0) as i64,
        (status.waiting_seconds * 1000.0) as i64,
        status.total(|it| it.read),
        status.total(|it| it.written),
        status.total(|it| it.rejected)
    ];
    link.execute(sql, values).await.map(drop)
}

impl Store {
    /// A sheet has all its times so far, so saving it twice counts nothing twice. Of two versions
    /// that cross, the higher stays.
    pub async fn save_timesheet(
        &self,
        step: StepId,
        id: &str,
        version: i64,
        sheet: &Timesheet,
    ) -> Result<()> {
        let sql = "INSERT INTO partwise_timesheet (step, id, version, saved, sheet)
                   SELECT id, $2, $3, elapsed + coalesce({now} - started, 0), $4
                   FROM partwise_step WHERE id = $1
                   ON CONFLICT (step, id) DO UPDATE
                   SET version = $3, saved = excluded.saved, sheet = $4
                   WHERE partwise_timesheet.version < $3";
        let sheet = serde_json::to_string(sheet)?;
        let saving = self.execute(sql, args![step, id, version, &sheet]).await;
        saving.map(drop)
    }

    /// By the steps' ids.
    pub(super) async fn sheets(&self, run: RunId) -> Result<BTreeMap<i64, Sheets>> {
        let sql = "SELECT t.step, t.saved, t.sheet,
                          s.elapsed + coalesce({now} - s.started, 0) - t.saved AS age
                   FROM partwise_step s JOIN partwise_timesheet t ON t.step = s.id WHERE s.run = $1";
        let mut all = BTreeMap::<i64, Sheets>::new();
        for row in self.rows(sql, args![run]).await? {
            let sheet: Timesheet = row.json("sheet").unwrap_or_default();
            let saved = seconds(row.int("saved")?);
            let sheets = all.entry(row.int("step")?).or_default();
            sheets.times.add_all(&sheet.times);
            sheets.saved = sheets.saved.max(saved);
            if sheet.is_limited {
                sheets.limited = Some(saved.max(sheets.limited.unwrap_or(0.0)));
            }
            // A dead worker's never commit, and would add up over the deaths.
            if seconds(row.int("age")?) < FRESH_SECONDS {
                sheets.open_batches += sheet.open_batches;
            }
        }
        Ok(all)
    }

    /// Saves what a driver's look at a running run has found, with the notifications of a stall.
    /// It fails as superseded if the run has changed since, or another look has told of that stall.
    pub async fn save_look(
        &self,
        status: &RunStatus,
        next_look_in: Duration,
        stall: Option<&Notifications<'_>>,
    ) -> Result<()> {
        let headway = status.headway;
        let told = match stall {
            Some(_) => headway.without_progress,
            None => headway.told,
        };
        let sql = "UPDATE partwise_run SET stall_told = $5,
                       progressed = CASE WHEN $3 > progress OR $7 = 1 THEN {now} ELSE progressed END,
                       progress = CASE WHEN $3 > progress THEN $3 ELSE progress END
                   WHERE id = $1 AND revision = $2 AND state = 'running' AND progressed = $4
                     AND (stall_told = $6 OR $3 > progress OR $7 = 1)";
        let values = args![
            status.id,
            headway.revision,
            headway.figure,
            headway.noted,
            told,
            headway.told,
            headway.is_in_a_queue
        ];
        let mut link = self.begin().await?;
        link.must_change(sql, values).await?;
        save_totals(&mut link, status).await?;
        let mut clocks = Vec::new();
        for step in &status.steps {
            if step.state == StepState::Running {
                let mut clock = step.clock.clone();
                clock.next_look_in(next_look_in);
                clocks.push((step.id, serde_json::to_string(&clock)?));
            }
        }
        // Without a WHERE, SQLite would read ON CONFLICT as the condition of a join.
        let sql = "INSERT INTO partwise_clock (step, clock)
                   SELECT CAST(value ->> 0 AS BIGINT), value ->> 1 FROM {each}($1) WHERE 1 = 1
                   ON CONFLICT (step) DO UPDATE SET clock = excluded.clock";
        let clocks = serde_json::to_string(&clocks)?;
        link.execute(sql, args![&clocks]).await?;
        if let Some(notifications) = stall {
            insert_notifications(&mut link, self.env(), notifications).await?;
        }
        link.commit().await
    }
}
