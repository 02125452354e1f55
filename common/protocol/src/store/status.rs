//! How a run stands, for operators.
//! The JSON of these types is a promise to users: add fields, and never change one.

use std::collections::BTreeMap;

use partwise_base::Result;
use partwise_job::Params;
use partwise_plan::{Layout, Phase};
use serde::Serialize;

use super::Store;
use super::claims::counts;
use super::link::{StoreRow, args};
pub use super::listings::{Gauge, PartitionFilter, PartitionStatus, RejectStatus, WorkerStatus};
use super::processes::alive;
use crate::{Counts, PartitionState, ProcessId, RunId, RunState, SetId, StepState};

/// So many steps are named as holders of the slots.
const HOLDERS_NAMED: usize = 5;

#[derive(Clone, Debug, Serialize)]
pub struct RunStatus {
    pub id: RunId,
    pub job: String,
    pub params: serde_json::Value,
    pub key: Option<String>,
    /// The set that it was last started in.
    pub set: Option<SetId>,
    pub state: RunState,
    pub created: String,
    pub seconds: f64,
    pub waiting: Option<String>,
    pub error: Option<String>,
    pub steps: Vec<StepStatus>,
}

#[derive(Clone, Debug, Serialize)]
pub struct StepStatus {
    pub name: String,
    pub state: StepState,
    pub phase: &'static str,
    pub seconds: f64,
    #[serde(flatten)]
    pub counts: Counts,
    pub partitions: Tally,
    /// From 0 to 1, as far as it can be told.
    pub progress: f64,
    pub rate: Option<f64>,
    pub seconds_left: Option<f64>,
    pub waiting: Option<String>,
    pub error: Option<String>,
    pub warnings: Vec<String>,
    /// The values of `set` steps that it has, its own included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set: Option<serde_json::Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Tally {
    pub total: i64,
    pub pending: i64,
    pub running: i64,
    pub completed: i64,
    pub failed: i64,
}

/// A step's partitions, summed up.
#[derive(Default)]
struct Sums {
    counts: Counts,
    /// Operators are not shown the publish task as a partition.
    shown: Tally,
    all: Tally,
    /// Of the files that it reads.
    bytes: i64,
    bytes_read: i64,
    waiting: Option<String>,
    backoff: Option<String>,
}

/// The slots that a run's partitions can go to.
struct Pool {
    slots: i64,
    /// Who holds them, if none is free.
    holders: Option<String>,
}

pub(super) fn seconds(millis: i64) -> f64 {
    millis.max(0) as f64 / 1000.0
}

impl Tally {
    fn add(&mut self, state: PartitionState, count: i64) {
        self.total += count;
        match state {
            PartitionState::Pending => self.pending += count,
            PartitionState::Running => self.running += count,
            PartitionState::Completed => self.completed += count,
            PartitionState::Failed => self.failed += count,
        }
    }
}

impl Sums {
    fn add(&mut self, group: &StoreRow) -> Result<()> {
        let state = PartitionState::from_word(&group.text("state")?)?;
        self.shown.add(state, group.int("shown")?);
        self.all.add(state, group.int("tasks")?);
        self.bytes += group.int("bytes")?;
        self.bytes_read += match state {
            PartitionState::Completed => group.int("bytes")?,
            _ => group.int("bytes_read")?,
        };
        let counts = counts(group)?;
        self.counts.read += counts.read;
        self.counts.filtered += counts.filtered;
        self.counts.rejected += counts.rejected;
        self.counts.written += counts.written;
        self.counts.aggregated += counts.aggregated;
        self.counts.deleted += counts.deleted;
        self.waiting = self.waiting.take().or(group.get("waiting")?);
        self.backoff = self.backoff.take().or(group.get("backoff")?);
        Ok(())
    }
}

/// What a running step waits for: the most particular reason that is known.
fn reason_to_wait(row: &StoreRow, sums: &Sums, pool: &Pool) -> Result<Option<String>> {
    if let Some(reason) = sums.waiting.clone().or(row.get("waiting")?) {
        return Ok(Some(reason));
    }
    if let Some(cause) = &sums.backoff {
        return Ok(Some(format!("another try, after: {cause}")));
    }
    let Tally {
        pending, running, ..
    } = sums.all;
    if pending > 0 && running == 0 {
        if pool.slots == 0 {
            return Ok(Some(
                "a worker: no worker is connected; start `partwise worker`".into(),
            ));
        }
        if let Some(holders) = pool
            .holders
            .as_ref()
            .filter(|_| row.flag("wants_slot").is_ok_and(|wants| wants))
        {
            return Ok(Some(format!("a free slot; they are held by {holders}")));
        }
    }
    let mut limits = Vec::new();
    if let Some(most) = row
        .get::<Option<i64>>("most")?
        .filter(|most| pending > 0 && running >= *most)
    {
        limits.push(format!("max_running = {most}"));
    }
    if let Some(rate) = row.get::<Option<i64>>("rate")? {
        limits.push(format!("rate = {rate}"));
    }
    Ok((!limits.is_empty()).then(|| format!("its limit, {}", limits.join(" and "))))
}

/// `pool` is given only while something drives the run.
fn step_status(row: &StoreRow, sums: &Sums, pool: Option<&Pool>) -> Result<StepStatus> {
    let state = match StepState::from_word(&row.text("state")?)? {
        StepState::Stopping => StepState::Running,
        state => state,
    };
    let pool = pool.filter(|_| state == StepState::Running);
    let layout = row.json::<Option<Layout>>("layout")?.unwrap_or_default();
    let time = seconds(row.int("elapsed")? + row.int("age")?);
    let done = sums.counts.read.max(sums.counts.written) as f64 / layout.writes.max(1) as f64;
    let by_rows = layout.rows.map_or(0.0, |rows| done / rows.max(1) as f64);
    let by_partitions = sums.shown.completed as f64 / sums.shown.total.max(1) as f64;
    let progress = match state {
        StepState::Completed => 1.0,
        _ if sums.bytes > 0 => (sums.bytes_read as f64 / sums.bytes as f64).min(0.99),
        _ => by_rows.max(by_partitions).min(0.99),
    };
    // The average so far, unless a limit that was set since then is lower.
    let mut pace = if time > 0.0 { done / time } else { 0.0 };
    if let Some(rate) = row.get::<Option<i64>>("rate")?.filter(|_| pool.is_some()) {
        pace = pace.min(rate as f64);
    }
    let has_estimate = pool.is_some() && pace > 0.0 && progress > 0.0;
    let warnings =
        row.text("warnings")? + &row.get::<Option<String>>("unfenced")?.unwrap_or_default();
    Ok(StepStatus {
        name: row.text("name")?,
        state,
        phase: Phase::from_word(&row.text("phase")?)?.word(),
        seconds: time,
        counts: sums.counts,
        partitions: sums.shown,
        progress,
        rate: (pace > 0.0).then(|| pace.round()),
        seconds_left: has_estimate.then(|| (done / pace * (1.0 - progress) / progress).ceil()),
        waiting: pool
            .map(|pool| reason_to_wait(row, sums, pool))
            .transpose()?
            .flatten(),
        error: row.get("error")?,
        warnings: warnings.lines().map(String::from).collect(),
        set: (!layout.values.is_empty()).then(|| layout.values.to_json()),
    })
}

impl Store {
    pub async fn status(&self, run: RunId) -> Result<RunStatus> {
        let sql = "SELECT r.job, r.params, r.run_key, r.state, r.created, r.owner, r.parent,
                          coalesce(r.ended, {now}) - r.created AS took, {now} AS now,
                          q.slots AS driver_slots, q.trouble
                   FROM partwise_run r
                   LEFT JOIN partwise_process q ON q.id = r.owner AND q.lease_until > {now}
                   WHERE r.id = $1";
        let row = self.rows(sql, args![run]).await?.pop();
        let row = row.ok_or_else(|| super::runs::no_such_run(run))?;
        let state = RunState::from_word(&row.text("state")?)?;
        let mut pool = None;
        let mut waiting = None;
        if state == RunState::Running {
            waiting = self.earlier_run(run).await?;
            if waiting.is_none() {
                waiting = self.turn_in_set(run).await?;
            }
            if let Some(slots) = row.get::<Option<i64>>("driver_slots")? {
                let driver = ProcessId(row.text("owner")?);
                pool = Some(self.pool_of((slots > 0).then_some(&driver)).await?);
                waiting = waiting.or(row.get("trouble")?);
            } else if waiting.is_none() {
                waiting = Some(self.why_undriven(run).await?);
            }
        }
        let steps = self
            .step_statuses(run, row.int("now")?, pool.as_ref())
            .await?;
        let error =
            |step: &StepStatus| Some(format!("step {}: {}", step.name, step.error.as_ref()?));
        let created = jiff::Timestamp::from_second(row.int("created")? / 1000).unwrap_or_default();
        Ok(RunStatus {
            id: run,
            job: row.text("job")?,
            params: row.json::<Params>("params")?.to_json(),
            key: row.get("run_key")?,
            set: Some(SetId(row.int("parent")?)).filter(|set| set.0 > 0),
            state,
            created: created.to_string(),
            seconds: seconds(row.int("took")?),
            waiting: waiting.or_else(|| steps.iter().find_map(|step| step.waiting.clone())),
            error: steps.iter().find_map(error),
            steps,
        })
    }

    async fn step_statuses(
        &self,
        run: RunId,
        now: i64,
        pool: Option<&Pool>,
    ) -> Result<Vec<StepStatus>> {
        // The steps come first, so that one which has completed is shown with its final counts.
        let sql = "SELECT s.id, s.name, s.state, s.phase, s.layout, s.waiting, s.error, s.warnings,
                          s.unfenced, s.elapsed, s.wants_slot,
                          coalesce(CASE r.state WHEN 'paused' THEN r.touched ELSE $2 END - \
                          s.started,
                                   0) AS age,
                          coalesce(r.rate, s.rate) AS rate,
                          coalesce(r.max_running, s.max_running) AS most
                   FROM partwise_step s JOIN partwise_run r ON r.id = s.run
                   WHERE s.run = $1 ORDER BY s.place";
        let steps = self.rows(sql, args![run, now]).await?;
        // A replay reads rows that were counted once already, as rejected.
        let sql = "SELECT step, state, count(*) AS tasks, count(nullif(phase, 'publish')) AS shown,
                          CAST(sum((rows_read + ahead) * (1 - replay)) AS BIGINT) AS rows_read,
                          CAST(sum(filtered) AS BIGINT) AS filtered,
                          CAST(sum(rejected - rows_read * replay) AS BIGINT) AS rejected,
                          CAST(sum(bytes) AS BIGINT) AS bytes,
                          CAST(sum(bytes_read) AS BIGINT) AS bytes_read,
                          CAST(sum(written) AS BIGINT) AS written,
                          CAST(sum(deleted) AS BIGINT) AS deleted,
                          CAST(sum(aggregated) AS BIGINT) AS aggregated, max(waiting) AS waiting,
                          max(CASE WHEN not_before > $2 THEN error END) AS backoff
                   FROM partwise_partition
                   WHERE step IN (SELECT id FROM partwise_step WHERE run = $1) GROUP BY step, \
                   state";
        let mut sums = BTreeMap::<i64, Sums>::new();
        for group in self.rows(sql, args![run, now]).await? {
            sums.entry(group.int("step")?).or_default().add(&group)?;
        }
        let status = |row: &StoreRow| {
            let sums = sums.remove(&row.int("id")?).unwrap_or_default();
            step_status(row, &sums, pool)
        };
        steps.iter().map(status).collect()
    }

    /// The run of the same job that this one waits behind.
    async fn earlier_run(&self, run: RunId) -> Result<Option<String>> {
        // Ranges of an index, so that the open runs of its own set cost nothing.
        let ahead = |others: &str| {
            format!(
                "SELECT o.id, o.state, o.parent, o.owner, o.admitted
                 FROM partwise_run r JOIN partwise_run o ON o.job = r.job AND {others}
                 LEFT JOIN partwise_set s ON s.id = r.parent
                 WHERE r.id = $1 AND r.admitted = 0 AND coalesce(s.solitary, r.solitary) = 1
                   AND o.ended IS NULL AND (o.id < r.id OR o.admitted = 1)"
            )
        };
        let ranges = [
            "o.parent < r.parent",
            "o.parent > r.parent",
            "o.parent = 0 AND r.parent = 0",
        ];
        let sql = format!(
            "SELECT o.id, o.state, o.parent, CAST(CASE WHEN {} THEN 1 ELSE 0 END AS BIGINT) AS driven
             FROM ({}) AS o ORDER BY o.admitted DESC, o.id LIMIT 1",
            alive("o.owner"), ranges.map(ahead).join(" UNION ALL ")
        );
        let Some(row) = self.rows(&sql, args![run]).await?.pop() else {
            return Ok(None);
        };
        let advice = match RunState::from_word(&row.text("state")?)? {
            RunState::Paused => ", which is paused; resume or cancel it",
            _ if !row.flag("driven")? => ", which no process drives; resume or cancel it",
            _ => "",
        };
        let set = Some(row.int("parent")?).filter(|set| *set > 0);
        let set = set.map(|set| format!(", in set {set}")).unwrap_or_default();
        Ok(Some(format!(
            "run {} of this job{set}{advice}",
            row.int("id")?
        )))
    }

    async fn why_undriven(&self, run: RunId) -> Result<String> {
        let sql = "SELECT count(*) AS coordinators FROM partwise_process
                   WHERE lease_until > {now} AND role = 'coordinator'";
        Ok(if self.row(sql, &[]).await?.flag("coordinators")? {
            "a coordinator to take it; if none does, see their logs".into()
        } else {
            format!(
                "a coordinator: no process drives this run; `partwise resume {run}` goes on with it"
            )
        })
    }

    async fn pool_of(&self, only: Option<&ProcessId>) -> Result<Pool> {
        let slots = self.slots(only).await?;
        let mut pool = Pool {
            slots: slots.total as i64,
            holders: None,
        };
        if slots.idle > 0 || slots.total == 0 {
            return Ok(pool);
        }
        let sql = "SELECT r.id, r.job, s.name, s.phase, s.layout FROM partwise_step s
                   JOIN partwise_run r ON r.id = s.run
                   WHERE s.id IN (SELECT p.step FROM partwise_process q
                                  JOIN partwise_partition p ON p.owner = q.id AND p.state = \
                                  'running'
                                  WHERE q.id = $1 OR $1 IS NULL AND q.role = 'worker')
                   ORDER BY r.id, s.place";
        let steps = self
            .rows(sql, args![only.map(|process| process.0.as_str())])
            .await?;
        let mut holders = Vec::new();
        for step in steps.iter().take(HOLDERS_NAMED) {
            let keeps_slot = match Phase::from_word(&step.text("phase")?)? {
                Phase::Scan => step
                    .json::<Option<Layout>>("layout")?
                    .is_some_and(|it| it.keeps_slot),
                Phase::Merge | Phase::Delete => false,
                Phase::Check | Phase::Publish => true,
            };
            let note = if keeps_slot {
                ", which cannot give way until its task ends"
            } else {
                ""
            };
            holders.push(format!(
                "run {} ({}), step {}{note}",
                step.int("id")?,
                step.text("job")?,
                step.text("name")?
            ));
        }
        if steps.len() > HOLDERS_NAMED {
            holders.push(format!("{} more steps", steps.len() - HOLDERS_NAMED));
        }
        pool.holders = (!holders.is_empty()).then(|| holders.join("; "));
        Ok(pool)
    }

    /// Newest first.
    pub async fn recent_runs(&self, limit: i64) -> Result<Vec<RunStatus>> {
        let sql = "SELECT id FROM partwise_run ORDER BY id DESC LIMIT $1";
        let mut runs = Vec::new();
        for row in self.rows(sql, args![limit]).await? {
            runs.push(self.status(RunId(row.int("id")?)).await?);
        }
        Ok(runs)
    }
}
