//! Gathers how a run stands.

use std::time::Duration;

use partwise_base::{Code, Reason, Result, Wait};
use partwise_job::Params;

use super::Store;
use super::link::{StoreRow, args};
use super::runs::{OPEN_UNTIL, no_such_run};
use super::waits::{Pool, Waiting};
use crate::status::{Headway, RunStatus, advice, named_error, rounded, working_seconds};
use crate::{ProcessId, RunId, RunState, SetId};

pub(super) fn seconds(millis: i64) -> f64 {
    millis.max(0) as f64 / 1000.0
}

pub(super) fn span(millis: i64) -> Duration {
    Duration::from_millis(millis.max(0) as u64)
}

/// To the second.
pub(super) fn moment(millis: i64) -> String {
    let time = jiff::Timestamp::from_second(millis / 1000);
    time.unwrap_or_default().to_string()
}

/// What holds a running run as a whole.
#[derive(Default)]
struct Circumstances {
    waiting: Option<Waiting>,
    /// Known only while something drives the run.
    pool: Option<Pool>,
    /// It waits for its set, or for a run that is driven. Then it is not stalled, however long that
    /// takes: if what it waits for is, that says so.
    is_in_a_queue: bool,
    /// When it became the next of its set. Until then it had no driver to note that it was queued.
    turn_came: i64,
}

/// Progress that no look has noted yet is of just now, unless nothing is left that could have made it.
fn headway(
    row: &StoreRow,
    figure: i64,
    is_deserted: bool,
    circumstances: &Circumstances,
) -> Result<Headway> {
    let has_got_on = figure > row.int("progress")? && !is_deserted;
    let noted = row.int("progressed")?;
    let mut headway = Headway {
        revision: row.int("revision")?,
        figure,
        noted,
        is_in_a_queue: circumstances.is_in_a_queue,
        ..Headway::default()
    };
    if !has_got_on && !headway.is_in_a_queue {
        headway.without_progress = span(row.int("now")? - noted.max(circumstances.turn_came));
        headway.told = span(row.int("stall_told")?);
    }
    Ok(headway)
}

impl Store {
    pub async fn status(&self, run: RunId) -> Result<RunStatus> {
        self.gather_status(run, None).await
    }

    /// A run that has been pruned meanwhile is left out.
    pub async fn statuses(&self, runs: Vec<RunId>) -> Result<Vec<RunStatus>> {
        let mut statuses = Vec::new();
        for run in runs {
            match self.status(run).await {
                Err(cause) if cause.code == Code::MissingObject => {}
                status => statuses.push(status?),
            }
        }
        Ok(statuses)
    }

    /// How a run whose steps have all ended will stand, once it has ended too.
    pub async fn final_status(&self, run: RunId, state: RunState) -> Result<RunStatus> {
        self.gather_status(run, Some(state)).await
    }

    async fn gather_status(&self, run: RunId, ends_as: Option<RunState>) -> Result<RunStatus> {
        let sql = format!(
            "SELECT r.*, q.slots AS driver_slots, q.trouble FROM (
                 SELECT job, params, run_key, state, created, ended, owner, parent, revision,
                        admitted, progress, progressed, stalled_after, stall_told, {{now}} AS now,
                        queued + coalesce(started, {OPEN_UNTIL}) - opened AS in_queue,
                        elapsed + coalesce({OPEN_UNTIL} - started, 0) AS under_way
                 FROM partwise_run WHERE id = $1) AS r
             LEFT JOIN partwise_process q ON q.id = r.owner AND q.lease_until > {{now}}"
        );
        let row = self.rows(&sql, args![run]).await?.pop();
        let row = row.ok_or_else(|| no_such_run(run))?;
        let now = row.int("now")?;
        let created = row.int("created")?;
        let ended = row.get::<Option<i64>>("ended")?.or(ends_as.map(|_| now));
        let state = ends_as.unwrap_or(RunState::from_word(&row.text("state")?)?);
        let circumstances = match state {
            RunState::Running => self.circumstances(run, &row).await?,
            _ => Circumstances::default(),
        };
        let pool = circumstances.pool.as_ref();
        let (steps, figure) = self.step_statuses(run, state, now, pool).await?;

        let under_way = seconds(row.int("under_way")?);
        let working = working_seconds(&steps, under_way);
        let is_deserted = pool.is_none() && steps.iter().all(|it| it.partitions.running == 0);
        let headway = headway(&row, figure, is_deserted, &circumstances)?;
        let may_stall = state == RunState::Running && !circumstances.is_in_a_queue;
        let (waiting, advice) = match circumstances.waiting {
            Some(Waiting { reason, advice }) => (Some(reason.text), advice),
            None => (steps.iter().find_map(|it| it.waiting.clone()), Vec::new()),
        };
        let mut status = RunStatus {
            id: run,
            job: row.text("job")?,
            params: row.json::<Params>("params")?.to_json(),
            key: row.get("run_key")?,
            set: Some(SetId(row.int("parent")?)).filter(|set| set.0 > 0),
            state,
            created: moment(created),
            ended: ended.map(moment),
            seconds: seconds(ended.unwrap_or(now) - created),
            working_seconds: rounded(working),
            waiting_seconds: rounded(seconds(row.int("in_queue")?) + under_way - working),
            waiting,
            stalled: may_stall && headway.without_progress >= span(row.int("stalled_after")?),
            error: steps.iter().find_map(|step| step.named_error()),
            advice,
            steps,
            headway,
        };
        let stored = match advice::needs_the_job(&status) {
            true => Some(self.run(run).await?),
            false => None,
        };
        advice::complete(&mut status, stored.as_ref());
        Ok(status)
    }

    async fn circumstances(&self, run: RunId, row: &StoreRow) -> Result<Circumstances> {
        let mut found = Circumstances::default();
        if !row.flag("admitted")? {
            if let Some(earlier) = self.earlier_run(run).await? {
                found.is_in_a_queue = earlier.is_driven;
                found.waiting = Some(earlier.waiting);
            } else if row.int("parent")? > 0 {
                found.waiting = self.turn_in_set(run).await?;
                found.is_in_a_queue = found.waiting.is_some();
                if !found.is_in_a_queue {
                    found.turn_came = self.last_handover(row).await?;
                }
            }
        }
        if let Some(slots) = row.get::<Option<i64>>("driver_slots")? {
            let driver = ProcessId(row.text("owner")?);
            found.pool = Some(self.pool_of((slots > 0).then_some(&driver)).await?);
            let trouble: Option<String> = row.get("trouble")?;
            let trouble = trouble.map(|text| Waiting::new(Reason::new(Wait::Outage, text), run));
            found.waiting = found.waiting.or(trouble);
        } else if found.waiting.is_none() {
            found.waiting = Some(self.why_undriven(run).await?);
        }
        Ok(found)
    }

    /// When a run last made room in the set of this one, or 0.
    async fn last_handover(&self, member: &StoreRow) -> Result<i64> {
        let sql =
            "SELECT coalesce(max(CASE state WHEN 'paused' THEN touched ELSE ended END), 0) AS last
                   FROM partwise_run WHERE job = $1 AND parent = $2";
        let job = member.text("job")?;
        let set = member.int("parent")?;
        self.row(sql, args![&job, set]).await?.int("last")
    }

    /// Each failed step's error, with the step's name.
    pub async fn errors(&self, run: RunId) -> Result<Vec<String>> {
        let sql = "SELECT name, error FROM partwise_step
                   WHERE run = $1 AND error IS NOT NULL ORDER BY place";
        let error = |row: &StoreRow| Ok(named_error(&row.text("name")?, &row.text("error")?));
        let rows = self.rows(sql, args![run]).await?;
        rows.iter().map(error).collect()
    }
}
