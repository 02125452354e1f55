//! Gathers how a run's steps stand: their counts, their times, and how much is left.

use std::collections::BTreeMap;

use partwise_base::{Reason, Result, Wait};
use partwise_plan::{Layout, Phase};

use super::Store;
use super::claims::counts;
use super::link::{StoreRow, args};
use super::processes::IS_SILENT;
use super::status::seconds;
use super::steps::error_code;
use super::times::Sheets;
use super::waits::{Hindrances, Pool};
use crate::status::clock::{Clock, Doing, Look};
use crate::status::{StepStatus, Tally, rounded};
use crate::{Counts, PartitionState, RunId, RunState, StepId, StepState};

/// A step that has not completed is never shown as further than this.
const NEARLY_DONE: f64 = 0.99;

/// A step's partitions, summed up.
#[derive(Default)]
struct Sums {
    counts: Counts,
    /// The rows of the partitions that have completed.
    completed_rows: i64,
    commits: i64,
    /// Operators are not shown the publish task as a partition.
    shown: Tally,
    all: Tally,
    /// Of the files that it reads.
    bytes: i64,
    bytes_read: i64,
    /// Running partitions that wait for something other than their own work.
    blocked: i64,
    said: Option<Reason>,
    backoff: Option<String>,
    /// Running partitions of processes that are not heard from, and the name of one of those.
    unheard: i64,
    silent_worker: Option<String>,
    sheets: Sheets,
}

fn reason(wait: &str, text: &str) -> Reason {
    Reason::new(Wait::from_word(wait).unwrap_or(Wait::Other), text)
}

impl Sums {
    fn add(&mut self, group: &StoreRow) -> Result<()> {
        let state = PartitionState::from_word(&group.text("state")?)?;
        let counts = counts(group)?;
        self.shown.add(state, group.int("shown")?);
        self.all.add(state, group.int("tasks")?);
        self.commits += group.int("commits")?;
        self.blocked += group.int("blocked")?;
        self.bytes += group.int("bytes")?;
        if state == PartitionState::Completed {
            self.bytes_read += group.int("bytes")?;
            self.completed_rows += counts.read.max(counts.written);
        } else {
            self.bytes_read += group.int("bytes_read")?;
        }
        self.counts.read += counts.read;
        self.counts.filtered += counts.filtered;
        self.counts.rejected += counts.rejected;
        self.counts.written += counts.written;
        self.counts.aggregated += counts.aggregated;
        self.counts.deleted += counts.deleted;
        let said: Option<String> = group.get("said")?;
        if let Some((wait, text)) = said.as_deref().and_then(|it| it.split_once(' ')) {
            self.said = Some(reason(wait, text));
        }
        self.backoff = self.backoff.take().or(group.get("backoff")?);
        Ok(())
    }

    /// A SQL step reads nothing, and each of its statements counts a row as written.
    fn rows_done(&self, layout: &Layout) -> f64 {
        self.counts.read.max(self.counts.written) as f64 / layout.writes.max(1) as f64
    }

    /// How much of the scan is done, by the best measure that has not proved too small.
    fn share_done(&self, layout: &Layout) -> Option<f64> {
        let rows = self.counts.read.max(self.counts.written) as f64;
        let by_bytes = self.bytes_read as f64 / self.bytes as f64;
        let planned_rows = layout.rows.unwrap_or(0) as f64;
        let by_plan = self.rows_done(layout) / planned_rows;
        let rows_each = self.completed_rows as f64 / self.shown.completed as f64;
        let by_partitions = rows / (rows_each * self.shown.total as f64);
        // The plan counts rows that a statement may not change, so it can also be far too large.
        let by_count = self.shown.completed as f64 / self.shown.total as f64;
        let is_plan_too_large = by_plan < by_count / 2.0;
        let by_plan = if is_plan_too_large { f64::NAN } else { by_plan };
        // A measure that does not apply has divided by zero, and fails this too.
        let mut measures = [by_bytes, by_plan, by_partitions].into_iter();
        measures.find(|share| *share > 0.0 && *share < 1.0)
    }

    /// Rises with whatever the step gets done.
    fn figure(&self) -> i64 {
        let rows = self.counts.read + self.counts.written + self.counts.deleted;
        rows + self.commits + self.all.total + self.all.completed + self.sheets.open_batches
    }

    fn doing(&self, wait: Option<Wait>) -> Doing {
        let heard = self.all.running - self.unheard;
        match wait {
            _ if heard > self.blocked => Doing::Moving,
            _ if heard > 0 => Doing::Blocked,
            Some(wait) if wait != Wait::Answer => Doing::Waiting(wait),
            // Between two claims.
            _ if self.all.pending > 0 => Doing::Moving,
            _ => Doing::Nothing,
        }
    }
}

fn hindrances(row: &StoreRow, sums: &Sums, at: f64) -> Result<Hindrances> {
    let wait = row.text("wait")?;
    let own: Option<String> = row.get("waiting")?;
    Ok(Hindrances {
        said: sums.said.clone().or(own.map(|text| reason(&wait, &text))),
        silent_worker: sums.silent_worker.clone(),
        backoff: sums.backoff.clone(),
        tasks: sums.all,
        wants_slot: row.flag("wants_slot")?,
        max_running: row.get("most")?,
        rate: row.get("rate")?,
        is_limited: sums.sheets.is_limited(at),
    })
}

/// `pool` is given only while something drives the run.
fn step_status(
    run: RunId,
    run_state: RunState,
    row: &StoreRow,
    sums: &Sums,
    pool: Option<&Pool>,
) -> Result<StepStatus> {
    let state = match StepState::from_word(&row.text("state")?)? {
        StepState::Running | StepState::Stopping if run_state == RunState::Paused => {
            StepState::Paused
        }
        StepState::Stopping => StepState::Running,
        state => state,
    };
    let phase = Phase::from_word(&row.text("phase")?)?;
    let layout = row.json::<Option<Layout>>("layout")?.unwrap_or_default();
    let limit: Option<i64> = row.get("rate")?;
    let at = seconds(row.int("elapsed")? + row.int("age")?);
    let hindrances = hindrances(row, sums, at)?;
    let pool = pool.filter(|_| state == StepState::Running);
    let waiting = pool.and_then(|pool| hindrances.reason(run, pool));
    let wait = waiting.as_ref().map(|it| it.reason.wait);
    let doing = match (state, pool) {
        (StepState::Running, Some(_)) => sums.doing(wait),
        (StepState::Running, None) => sums.doing(Some(Wait::Coordinator)),
        _ => Doing::Nothing,
    };

    let rows = sums.rows_done(&layout);
    // A run's end asks for its status, and must not fail for what is only shown.
    let mut clock: Clock = row.json("clock").unwrap_or_default();
    clock.note_figure(row.int("revision")?, sums.figure());
    clock.look(Look {
        at,
        doing,
        in_slots: &sums.sheets.times,
        in_slots_until: sums.sheets.saved,
        rows,
        conditions: format!(
            "{} {limit:?} {:?}",
            row.int("revision")?,
            hindrances.max_running
        ),
    });
    let time = clock.times();

    let is_scanning = pool.is_some() && phase == Phase::Scan;
    let is_moving = matches!(doing, Doing::Moving | Doing::Waiting(Wait::Limit));
    let rate = match is_scanning {
        true => clock.recent_rate().filter(|_| is_moving),
        false if state == StepState::Running && pool.is_none() => None,
        false => {
            let paced = time.waiting.get(Wait::Limit.word()).unwrap_or(&0.0);
            Some(rows / (time.working() + paced)).filter(|rate| rate.is_normal())
        }
    };
    // The first chunks under a limit have not waited yet.
    let most = limit.filter(|_| is_scanning).unwrap_or(i64::MAX) as f64;
    let rate = rate.map(|rate| rate.min(most));
    let share = sums.share_done(&layout).filter(|_| phase == Phase::Scan);
    let by_count = sums.shown.completed as f64 / sums.shown.total.max(1) as f64;
    let seconds_left = rate
        .zip(share.filter(|_| is_scanning))
        .map(|(rate, share)| (rows * (1.0 - share) / share / rate).ceil());
    let warnings =
        row.text("warnings")? + &row.get::<Option<String>>("unfenced")?.unwrap_or_default();
    let (waiting, advice) = waiting.map(|it| (it.reason.text, it.advice)).unzip();
    Ok(StepStatus {
        id: StepId(row.int("id")?),
        name: row.text("name")?,
        state,
        phase: phase.word(),
        seconds: at,
        working_seconds: rounded(time.working()),
        waiting_seconds: rounded(at - time.working()),
        time: time.map(|_, seconds| rounded(seconds)),
        counts: sums.counts,
        partitions: sums.shown,
        progress: match state {
            StepState::Completed => 1.0,
            _ => share.unwrap_or(by_count).min(NEARLY_DONE),
        },
        rate: rate.map(f64::round),
        seconds_left,
        waiting,
        error: row.get("error")?,
        warnings: warnings.lines().map(String::from).collect(),
        advice: advice.unwrap_or_default(),
        set: (!layout.values.is_empty()).then(|| layout.values.to_json()),
        wait,
        error_code: error_code(row)?,
        clock,
    })
}

impl Store {
    /// With a figure that rises as any of them gets on.
    pub(super) async fn step_statuses(
        &self,
        run: RunId,
        state: RunState,
        now: i64,
        pool: Option<&Pool>,
    ) -> Result<(Vec<StepStatus>, i64)> {
        // The steps come first, so that one which has completed is shown with its final counts.
        let sql = "SELECT s.id, s.name, s.state, s.phase, s.layout, s.waiting, s.wait, s.error,
                          s.error_code, s.warnings, s.unfenced, s.elapsed, s.wants_slot, c.clock,
                          coalesce(CASE r.state WHEN 'paused' THEN r.touched ELSE $2 END
                                   - s.started, 0) AS age,
                          coalesce(r.rate, s.rate) AS rate, r.revision,
                          coalesce(r.max_running, s.max_running) AS most
                   FROM partwise_step s JOIN partwise_run r ON r.id = s.run
                   LEFT JOIN partwise_clock c ON c.step = s.id
                   WHERE s.run = $1 ORDER BY s.place";
        let rows = self.rows(sql, args![run, now]).await?;
        let ids = rows.iter().map(|row| row.int("id"));
        let ids = ids.collect::<Result<Vec<_>>>()?;
        let mut all_sums = self.sums(run, &ids, now).await?;
        let mut steps = Vec::new();
        let mut figure = 0;
        for row in &rows {
            let sums = all_sums.remove(&row.int("id")?).unwrap_or_default();
            let step = step_status(run, state, row, &sums, pool)?;
            figure += step.clock.highest_figure() + i64::from(step.state.has_ended());
            steps.push(step);
        }
        Ok((steps, figure))
    }

    /// By the steps' ids.
    async fn sums(&self, run: RunId, steps: &[i64], now: i64) -> Result<BTreeMap<i64, Sums>> {
        // Where one step has most of the table, PostgreSQL expects as much of any step, and would read
        // it all. The range makes it use the index.
        let of_run = "step BETWEEN $2 AND $3
                      AND step IN (SELECT id FROM partwise_step WHERE run = $1)";
        let first = steps.iter().copied().min().unwrap_or(0);
        let last = steps.iter().copied().max().unwrap_or(0);
        // A replay reads rows that were counted once already, as rejected.
        let sql = format!(
            "SELECT step, state, count(*) AS tasks, count(nullif(phase, 'publish')) AS shown,
                    CAST(sum((rows_read + ahead) * (1 - replay)) AS BIGINT) AS rows_read,
                    CAST(sum(filtered) AS BIGINT) AS filtered,
                    CAST(sum(rejected - rows_read * replay) AS BIGINT) AS rejected,
                    CAST(sum(bytes) AS BIGINT) AS bytes,
                    CAST(sum(bytes_read) AS BIGINT) AS bytes_read,
                    CAST(sum(written) AS BIGINT) AS written,
                    CAST(sum(deleted) AS BIGINT) AS deleted,
                    CAST(sum(aggregated) AS BIGINT) AS aggregated,
                    CAST(sum(seq) AS BIGINT) AS commits,
                    count(CASE WHEN wait <> 'answer' THEN waiting END) AS blocked,
                    max(wait || ' ' || waiting) AS said,
                    max(CASE WHEN not_before > $4 THEN error END) AS backoff
             FROM partwise_partition WHERE {of_run} GROUP BY step, state"
        );
        let mut sums = BTreeMap::<i64, Sums>::new();
        for group in self.rows(&sql, args![run, first, last, now]).await? {
            sums.entry(group.int("step")?).or_default().add(&group)?;
        }
        for (step, sheets) in self.sheets(run).await? {
            sums.entry(step).or_default().sheets = sheets;
        }
        if sums.values().all(|sums| sums.all.running == 0) {
            return Ok(sums);
        }
        let sql = format!(
            "SELECT step, count(*) AS unheard, min(worker) AS worker FROM partwise_partition p
             WHERE {of_run} AND state = 'running' AND NOT EXISTS (
                 SELECT 1 FROM partwise_process q WHERE q.id = p.owner AND NOT ({IS_SILENT}))
             GROUP BY step"
        );
        for group in self.rows(&sql, args![run, first, last]).await? {
            let sums = sums.entry(group.int("step")?).or_default();
            sums.unheard = group.int("unheard")?;
            sums.silent_worker = group.get("worker")?;
        }
        Ok(sums)
    }
}
