//! Runs: their creation, their owner and their end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use partwise_base::{Error, Result, error};
use partwise_job::{JobFile, Params, Step};
use partwise_plan::{BoundJob, load_job};
use partwise_sql::ledger::{KnownUntil, Ledger};

use super::link::{Arg, Link, StoreRow, args};
use super::notifications::insert_notifications;
use super::processes::alive;
use super::sets::join_set;
use super::times::save_totals;
use super::{Notifications, StepRow, Store};
use crate::status::RunStatus;
use crate::{ProcessId, RunId, RunState, SetId};

/// Whether a run has failed, and no later one has taken its place.
pub(super) const HAS_FAILED: &str = "state = 'failed' AND NOT EXISTS (
    SELECT 1 FROM partwise_run later
    WHERE later.identity = partwise_run.identity AND later.id > partwise_run.id)";

/// Whether a run is stalled, as far as its driver's last look can tell.
pub(super) const IS_STALLED: &str =
    "state = 'running' AND admitted = 1 AND progressed + stalled_after <= {now}";

/// Up to when a run's row has been working or waiting.
pub(super) const OPEN_UNTIL: &str =
    "coalesce(ended, CASE state WHEN 'paused' THEN touched ELSE {now} END)";

/// Assignments that add a run's time so far to its totals, and let its time begin anew.
pub(super) fn restart_the_time() -> String {
    format!(
        "queued = queued + coalesce(started, {OPEN_UNTIL}) - opened,
         elapsed = elapsed + coalesce({OPEN_UNTIL} - started, 0), opened = {{now}}, started = NULL,
         progress = 0, progressed = {{now}}, stall_told = 0"
    )
}

/// What a run does. It is fixed for one revision.
#[derive(Clone, Debug)]
pub struct Run {
    pub id: RunId,
    /// Unlike `id`, this is never given out twice, in any store.
    pub uuid: String,
    /// The same for the runs of one job with the same parameters, or with the same key.
    pub identity: String,
    pub key: Option<String>,
    pub store: String,
    /// Rises whenever the run is resumed.
    pub revision: i64,
    pub job: Arc<BoundJob>,
    pub skip: Vec<String>,
    /// Milliseconds from 1970.
    pub created: i64,
    /// When `--redo` last started a step over, by the step's name.
    redone: BTreeMap<String, i64>,
}

/// Where a run stands.
#[derive(Clone, Debug)]
pub struct RunRow {
    pub id: RunId,
    pub uuid: String,
    pub state: RunState,
    /// Counts the runs of its identity.
    pub generation: i64,
    pub revision: i64,
    pub owner: Option<ProcessId>,
    /// Whether it has stopped waiting for earlier runs of its job.
    pub is_admitted: bool,
    /// Whether nothing of it can commit any more.
    pub has_ended: bool,
    /// Whether its ledgers hold nothing but closed marks.
    pub is_cleared: bool,
    /// Whether `prune` has begun to remove it, and with that its ledger rows.
    pub is_being_pruned: bool,
    /// Since it was last started or resumed.
    pub age: Duration,
}

pub struct NewRun<'a> {
    pub file: &'a JobFile,
    pub params: &'a Params,
    pub key: Option<&'a str>,
    pub identity: &'a str,
    pub generation: i64,
    pub skip: &'a [String],
    pub set: Option<SetId>,
}

/// A coordinator's right to change a run.
#[derive(Clone, Debug)]
pub struct Driving {
    pub run: RunId,
    pub owner: ProcessId,
    pub revision: i64,
    /// Whether the change is made for a cancel, and so needs the store to have that cancel still.
    /// A store that has lost it would otherwise get cancelled steps in a run that goes on.
    pub needs_cancel: bool,
}

impl Run {
    /// Takes the secrets that the store was not given from the job's file.
    pub fn with_secrets(self) -> Result<Self> {
        let mut job = Arc::unwrap_or_clone(self.job);
        job.file = job.file.with_secrets(load_job)?;
        Ok(Self {
            job: Arc::new(job),
            ..self
        })
    }

    /// The run as one of its steps sees it, with the values of `set` steps.
    pub fn with_values(&self, values: &Params) -> Self {
        Self {
            job: self.job.with_values(values),
            ..self.clone()
        }
    }

    /// The same, for a step that may have been planned.
    pub fn seen_by(&self, step: &StepRow) -> Self {
        match &step.layout {
            Some(layout) => self.with_values(&layout.values),
            None => self.clone(),
        }
    }

    pub fn redone_at(&self, step: &Step) -> Option<jiff::Timestamp> {
        jiff::Timestamp::from_millisecond(*self.redone.get(&step.name)?).ok()
    }

    pub fn ledger(&self) -> Ledger<'_> {
        Ledger {
            run: &self.uuid,
            identity: &self.identity,
            store: &self.store,
            created: self.created,
        }
    }
}

impl RunRow {
    const SELECT: &str = "SELECT id, uuid, state, generation, revision, owner, admitted, ended,
                              cleared, pruning, coalesce({now} - started, 0) AS age
                          FROM partwise_run";

    fn of(row: &StoreRow) -> Result<Self> {
        Ok(Self {
            id: RunId(row.int("id")?),
            uuid: row.text("uuid")?,
            state: RunState::from_word(&row.text("state")?)?,
            generation: row.int("generation")?,
            revision: row.int("revision")?,
            owner: row.get::<Option<String>>("owner")?.map(ProcessId),
            is_admitted: row.flag("admitted")?,
            has_ended: row.get::<Option<i64>>("ended")?.is_some(),
            is_cleared: row.flag("cleared")?,
            is_being_pruned: row.flag("pruning")?,
            age: Duration::from_millis(row.int("age")?.max(0) as u64),
        })
    }
}

pub(super) fn no_such_run(id: RunId) -> Error {
    error!(
        Usage[MissingObject],
        "there is no run {id} in this state store; `partwise status` lists the runs"
    )
}

pub(super) async fn save_steps(link: &mut Link, run: RunId, file: &JobFile) -> Result<()> {
    let sql = "INSERT INTO partwise_step (run, name, place, rate, max_running)
               VALUES ($1, $2, $3, $4, $5)
               ON CONFLICT (run, name) DO UPDATE SET place = $3, rate = $4, max_running = $5";
    for (place, step) in file.job.steps.iter().enumerate() {
        let rate = step.rate.map(i64::from);
        let max_running = step.max_running.map(i64::from);
        link.execute(sql, args![run, &step.name, place as i64, rate, max_running])
            .await?;
    }
    Ok(())
}

impl Store {
    /// Without its secrets.
    pub async fn run(&self, id: RunId) -> Result<Run> {
        let rows = self
            .rows("SELECT * FROM partwise_run WHERE id = $1", args![id])
            .await?;
        let row = rows.first().ok_or_else(|| no_such_run(id))?;
        let created = row.int("created")?;
        let job = BoundJob {
            file: JobFile::from_stored(&row.text("definition")?)?,
            params: row.json("params")?,
            created: Some(jiff::Timestamp::from_millisecond(created).unwrap_or_default()),
            run: id.0,
        };
        Ok(Run {
            id,
            uuid: row.text("uuid")?,
            identity: row.text("identity")?,
            key: row.get("run_key")?,
            store: self.id().into(),
            revision: row.int("revision")?,
            job: Arc::new(job),
            skip: row.json("skip")?,
            created,
            redone: row.json("redone")?,
        })
    }

    pub async fn run_row(&self, id: RunId) -> Result<RunRow> {
        let rows = self
            .rows(&format!("{} WHERE id = $1", RunRow::SELECT), args![id])
            .await?;
        RunRow::of(rows.first().ok_or_else(|| no_such_run(id))?)
    }

    /// The name of a run's job.
    pub async fn job_of(&self, id: RunId) -> Result<String> {
        let rows = self
            .rows("SELECT job FROM partwise_run WHERE id = $1", args![id])
            .await?;
        rows.first().ok_or_else(|| no_such_run(id))?.text("job")
    }

    pub async fn latest_run(&self, identity: &str) -> Result<Option<RunRow>> {
        let sql = format!(
            "{} WHERE identity = $1 ORDER BY generation DESC LIMIT 1",
            RunRow::SELECT
        );
        self.rows(&sql, args![identity])
            .await?
            .first()
            .map(RunRow::of)
            .transpose()
    }

    /// If a ledger has seen a later run of this one's identity, the store has lost that.
    pub async fn known_until(&self, run: &Run) -> Result<KnownUntil> {
        let sql = "SELECT pruned, (SELECT coalesce(max(created), 0) FROM partwise_run
                                   WHERE identity = $1 AND id <> $2) AS kept
                   FROM partwise_store";
        let row = self.row(sql, args![&run.identity, run.id]).await?;
        Ok(KnownUntil {
            kept: row.int("kept")?,
            pruned: row.int("pruned")?,
        })
    }

    pub(super) async fn run_ids(&self, condition: &str, args: &[Arg<'_>]) -> Result<Vec<RunId>> {
        let sql = format!("SELECT id FROM partwise_run WHERE {condition} ORDER BY id");
        self.rows(&sql, args)
            .await?
            .iter()
            .map(|row| row.int("id").map(RunId))
            .collect()
    }

    pub async fn failed_runs(&self, job: &str) -> Result<Vec<RunId>> {
        let condition = format!("job = $1 AND {HAS_FAILED}");
        self.run_ids(&condition, args![job]).await
    }

    pub async fn has_open_run(&self, job: &str) -> Result<bool> {
        Ok(!self
            .run_ids("job = $1 AND ended IS NULL", args![job])
            .await?
            .is_empty())
    }

    pub async fn ended_runs(&self, older_than: Duration) -> Result<Vec<RunId>> {
        self.run_ids("ended <= {now} - $1", args![older_than]).await
    }

    /// The runs that need a coordinator, and have no live one but this.
    pub async fn undriven_runs(&self, process: &ProcessId) -> Result<Vec<RunId>> {
        let condition = format!(
            "ended IS NULL AND state <> 'paused' AND (owner = $1 OR NOT {})",
            alive("owner")
        );
        let mut runs = self
            .run_ids(&format!("parent = 0 AND {condition}"), args![process])
            .await?;
        // The others of a set would each have a driver that only waits.
        for set in self.open_sets().await? {
            let due: Vec<String> = self
                .due_members(set)
                .await?
                .iter()
                .map(RunId::to_string)
                .collect();
            if !due.is_empty() {
                let of_due = format!("id IN ({}) AND {condition}", due.join(", "));
                runs.extend(self.run_ids(&of_due, args![process]).await?);
            }
        }
        Ok(runs)
    }

    pub async fn is_driven(&self, run: RunId) -> Result<bool> {
        let driven = self
            .run_ids(&format!("id = $1 AND {}", alive("owner")), args![run])
            .await?;
        Ok(!driven.is_empty())
    }

    /// `None` if another launch has made this generation first.
    pub async fn create_run(&self, new: NewRun<'_>) -> Result<Option<RunId>> {
        let mut link = self.begin().await?;
        let id = self.insert_run(&mut link, new).await?;
        link.commit().await?;
        Ok(id)
    }

    pub(super) async fn insert_run(
        &self,
        link: &mut Link,
        new: NewRun<'_>,
    ) -> Result<Option<RunId>> {
        let sql = "INSERT INTO partwise_run (uuid, job, identity, generation, run_key, params,
                                             definition, skip, solitary, scratch, stalled_after,
                                             created, touched, opened, progressed)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, {now}, {now}, {now}, {now})
                   ON CONFLICT (identity, generation) DO NOTHING RETURNING id";
        let uuid = self.env().random_id().to_string();
        let job = &new.file.job;
        let definition = new.file.to_stored()?;
        let params = serde_json::to_string(new.params)?;
        let skip = serde_json::to_string(new.skip)?;
        let values = args![
            &uuid,
            &job.name,
            new.identity,
            new.generation,
            new.key,
            &params,
            &definition,
            &skip,
            !job.overlap,
            self.scratch.as_deref(),
            job.first_stalled_after()
        ];
        let Some(row) = link.rows(sql, values).await?.pop() else {
            return Ok(None);
        };
        let id = RunId(row.int("id")?);
        save_steps(link, id, new.file).await?;
        if let Some(set) = new.set {
            join_set(link, set, id).await?;
        }
        Ok(Some(id))
    }

    /// Pauses or cancels. False if the run is in no state for that.
    pub async fn halt(&self, run: RunId, state: RunState) -> Result<bool> {
        let sql = format!(
            "UPDATE partwise_run SET state = $2, ended = NULL, touched = {{now}}, {}
             WHERE id = $1 AND (state IN ('running', 'paused')
                                OR state = 'failed' AND $2 = 'cancelled')",
            restart_the_time()
        );
        Ok(self.execute(&sql, args![run, state.word()]).await? == 1)
    }

    /// Makes a process the run's driver. False if a live one is that already.
    pub async fn acquire(&self, run: RunId, process: &ProcessId) -> Result<bool> {
        let sql = format!(
            "UPDATE partwise_run SET owner = $2 WHERE id = $1 AND (owner = $2 OR NOT {})",
            alive("owner")
        );
        Ok(self.execute(&sql, args![run, process]).await? == 1)
    }

    pub async fn let_go(&self, run: RunId, process: &ProcessId) -> Result<()> {
        let sql = "UPDATE partwise_run SET owner = NULL, touched = {now}
                   WHERE id = $1 AND owner = $2";
        self.execute(sql, args![run, process]).await.map(drop)
    }

    /// A transaction that holds the run. It fails unless the run is still as `driving` says.
    pub(super) async fn drive(&self, driving: &Driving) -> Result<Link> {
        let mut link = self.begin().await?;
        let sql = "UPDATE partwise_run SET touched = {now}, started = coalesce(started, {now})
                   WHERE id = $1 AND owner = $2 AND revision = $3
                     AND (state = 'cancelled' OR $4 = 0)";
        let values = args![
            driving.run,
            &driving.owner,
            driving.revision,
            driving.needs_cancel
        ];
        link.must_change(sql, values).await?;
        Ok(link)
    }

    /// Fails if the coordinator has lost the run, or the store the cancel that it acts on.
    pub async fn touch(&self, driving: &Driving) -> Result<()> {
        self.drive(driving).await?.commit().await
    }

    /// Makes sure that an ended run is never resumed or replayed.
    pub async fn begin_pruning(&self, run: RunId) -> Result<()> {
        let sql = "UPDATE partwise_run
                   SET pruning = 1, state = CASE state WHEN 'failed' THEN 'cancelled' ELSE state END
                   WHERE id = $1 AND ended IS NOT NULL";
        self.link().await?.must_change(sql, args![run]).await
    }

    /// Makes the run active: the only one of its job, or one of its set's `at_once`. False if its turn has not come.
    pub async fn admit(&self, run: RunId) -> Result<bool> {
        let none_ahead = |others: &str| {
            format!(
                "NOT EXISTS (SELECT 1 FROM partwise_run o
                             WHERE o.job = r.job AND o.ended IS NULL AND {others}
                               AND (o.id < r.id OR o.admitted = 1))"
            )
        };
        // A run that has ended since its driver looked would hold its turn for ever. That check is
        // outside the subquery, where PostgreSQL makes it again after waiting for the row.
        // Two ranges of an index, so that the open runs of its own set cost nothing.
        let sql = format!(
            "UPDATE partwise_run SET admitted = 1, started = NULL, progressed = {{now}},
                 stall_told = 0
             WHERE state = 'running' AND admitted = 0 AND id = (
                 SELECT r.id FROM partwise_run r LEFT JOIN partwise_set s ON s.id = r.parent
                 WHERE r.id = $1 AND CASE WHEN s.id IS NULL THEN r.solitary = 0 OR {}
                     ELSE (s.solitary = 0 OR {} AND {}) AND s.at_once > (
                         SELECT count(*) FROM partwise_run o
                         WHERE o.parent = r.parent AND o.admitted = 1 AND o.state <> 'paused') END)",
            none_ahead("o.id <> r.id"),
            none_ahead("o.parent < r.parent"),
            none_ahead("o.parent > r.parent"),
        );
        let mut link = self.begin().await?;
        // Two runs that ask at once take turns on the store's one row.
        link.execute("UPDATE partwise_store SET pruned = pruned", &[])
            .await?;
        if link.execute(&sql, args![run]).await? == 1 {
            link.commit().await?;
            return Ok(true);
        }
        link.roll_back().await?;
        Ok(false)
    }

    pub async fn note_cleared(&self, driving: &Driving) -> Result<()> {
        let sql = "UPDATE partwise_run SET cleared = 1 WHERE id = $1 AND revision = $2";
        self.execute(sql, args![driving.run, driving.revision])
            .await
            .map(drop)
    }

    /// It holds only if the store itself shows that every step has ended. The notifications commit
    /// with it, so that no death can come between the end and the telling of it.
    pub async fn end_run(
        &self,
        driving: &Driving,
        from: RunState,
        end: &RunStatus,
        notifications: &Notifications<'_>,
    ) -> Result<()> {
        let mut link = self.drive(driving).await?;
        let sql = "UPDATE partwise_run SET state = $3, ended = {now}, admitted = 0, owner = NULL,
                       succeeded = CASE $3 WHEN 'completed' THEN {now} ELSE succeeded END
                   WHERE id = $1 AND state = $2 AND NOT EXISTS (
                       SELECT 1 FROM partwise_step s WHERE s.run = $1
                       AND (s.state IN ('pending', 'running', 'stopping')
                            OR s.state = 'failed' AND $3 = 'completed'))";
        link.must_change(sql, args![driving.run, from.word(), end.state.word()])
            .await?;
        save_totals(&mut link, end).await?;
        insert_notifications(&mut link, self.env(), notifications).await?;
        link.commit().await
    }

    pub async fn delete_run(&self, run: &Run) -> Result<()> {
        self.drop_spent_blobs(run.id).await?;
        let sql = "UPDATE partwise_store SET pruned = $1 WHERE pruned < $1";
        self.execute(sql, args![run.created]).await?;
        let sql = "DELETE FROM partwise_run WHERE id = $1 AND ended IS NOT NULL";
        self.execute(sql, args![run.id]).await?;
        self.delete_empty_sets(&run.job.job().name).await
    }
}
