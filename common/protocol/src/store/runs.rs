//! Runs: their creation, their owner and their end.

use super::claims::lock_step;
use super::link::{Link, StoreRow, args};
use super::processes::alive;
use super::steps::{PossibleCommits, exposure};
use super::{Store, states};
use crate::job::{JobFile, Params};
use crate::{Class, Result, error};

states!(RunState { Running = "running", Paused = "paused", Completed = "completed", Failed = "failed", Cancelled = "cancelled" });

/// What a run does. It is fixed for one revision.
#[derive(Clone, Debug)]
pub struct Run {
    pub id: i64,
    pub uuid: String,
    pub identity: String,
    pub store: String,
    pub revision: i64,
    pub file: JobFile,
    pub params: Params,
    pub skip: Vec<String>,
    pub created: i64,
}

/// Where a run stands.
#[derive(Clone, Debug)]
pub struct RunRow {
    pub id: i64,
    pub state: RunState,
    pub generation: i64,
    pub revision: i64,
    pub owner: Option<String>,
    pub admitted: bool,
    pub settled: bool,
    /// Milliseconds since it was last started or resumed.
    pub age: i64,
}

pub struct NewRun<'a> {
    pub file: &'a JobFile,
    pub params: &'a Params,
    pub key: Option<&'a str>,
    pub identity: &'a str,
    pub generation: i64,
    pub skip: &'a [String],
}

pub struct Reopening<'a> {
    pub file: &'a JobFile,
    pub skip: &'a [String],
    /// Steps to plan anew, each with what showed that it has committed nothing.
    pub discard: &'a [(i64, PossibleCommits)],
}

/// A coordinator's right to change a run.
#[derive(Clone, Debug)]
pub struct Driving {
    pub run: i64,
    pub owner: String,
    pub revision: i64,
}

const RUN_ROW: &str = "SELECT id, state, generation, revision, owner, admitted, ended, coalesce({now} - started, 0) AS age FROM partwise_run";

fn run_row(row: &StoreRow) -> Result<RunRow> {
    Ok(RunRow {
        id: row.int("id")?,
        state: RunState::named(row.get("state")?)?,
        generation: row.int("generation")?,
        revision: row.int("revision")?,
        owner: row.get("owner")?,
        admitted: row.int("admitted")? == 1,
        settled: row.get::<Option<i64>>("ended")?.is_some(),
        age: row.int("age")?,
    })
}

pub(super) fn no_such_run(id: i64) -> crate::Error {
    error!(
        Usage,
        "there is no run {id} in this state store; `partwise status` lists the runs"
    )
}

async fn save_steps(link: &mut Link, run: i64, file: &JobFile) -> Result<()> {
    for (place, step) in file.job.steps.iter().enumerate() {
        let sql =
            "INSERT INTO partwise_step (run, name, place, rate, max_running) VALUES ($1, $2, $3, $4, $5)
                   ON CONFLICT (run, name) DO UPDATE SET place = $3, rate = $4, max_running = $5";
        link.execute(
            sql,
            args![
                run,
                &step.name,
                place as i64,
                step.rate.map(i64::from),
                step.max_running.map(i64::from)
            ],
        )
        .await?;
    }
    Ok(())
}

impl Store {
    pub async fn run(&self, id: i64) -> Result<Run> {
        let row = self
            .link()
            .await?
            .rows("SELECT * FROM partwise_run WHERE id = $1", args![id])
            .await?
            .pop();
        let row = row.ok_or_else(|| no_such_run(id))?;
        Ok(Run {
            id,
            uuid: row.get("uuid")?,
            identity: row.get("identity")?,
            store: self.id().into(),
            revision: row.int("revision")?,
            file: JobFile::from_stored(&row.get::<String>("definition")?)?,
            params: row.json("params")?,
            skip: row.json("skip")?,
            created: row.int("created")?,
        })
    }

    pub async fn run_row(&self, id: i64) -> Result<RunRow> {
        let rows = self
            .link()
            .await?
            .rows(&format!("{RUN_ROW} WHERE id = $1"), args![id])
            .await?;
        run_row(rows.first().ok_or_else(|| no_such_run(id))?)
    }

    pub async fn latest_run(&self, identity: &str) -> Result<Option<RunRow>> {
        let sql = format!("{RUN_ROW} WHERE identity = $1 ORDER BY generation DESC LIMIT 1");
        self.link()
            .await?
            .rows(&sql, args![identity])
            .await?
            .first()
            .map(run_row)
            .transpose()
    }

    async fn run_ids(&self, condition: &str, args: &[super::link::Arg<'_>]) -> Result<Vec<i64>> {
        let rows = self
            .link()
            .await?
            .rows(
                &format!("SELECT id FROM partwise_run WHERE {condition} ORDER BY id"),
                args,
            )
            .await?;
        rows.iter().map(|row| row.int("id")).collect()
    }

    pub async fn failed_runs(&self, job: &str) -> Result<Vec<i64>> {
        self.run_ids("job = $1 AND state = 'failed'", args![job])
            .await
    }

    pub async fn ended_runs(&self, older_than: std::time::Duration) -> Result<Vec<i64>> {
        self.run_ids("ended <= {now} - $1", args![older_than.as_millis() as i64])
            .await
    }

    /// The runs that need a coordinator, and have no live one but this.
    pub async fn undriven_runs(&self, process: &str) -> Result<Vec<i64>> {
        self.run_ids(
            &format!(
                "ended IS NULL AND state <> 'paused' AND (owner = $1 OR NOT {})",
                alive("owner")
            ),
            args![process],
        )
        .await
    }

    pub async fn is_driven(&self, run: i64) -> Result<bool> {
        Ok(!self
            .run_ids(&format!("id = $1 AND {}", alive("owner")), args![run])
            .await?
            .is_empty())
    }

    /// `None` if another launch has made this generation first.
    pub async fn create_run(&self, new: NewRun<'_>) -> Result<Option<i64>> {
        let mut link = self.begin().await?;
        let id = insert_run(&mut link, new).await?;
        link.commit().await?;
        Ok(id)
    }

    /// Sets a run going again with a job as it is now. Whatever has completed stays so.
    pub async fn reopen(&self, seen: &RunRow, with: Reopening<'_>) -> Result<()> {
        let mut link = self.begin().await?;
        let run = seen.id;
        let sql = "UPDATE partwise_run SET state = 'running', ended = NULL, started = NULL, revision = revision + 1, definition = $4,
                   skip = $5, solitary = $6, admitted = admitted * solitary WHERE id = $1 AND revision = $2 AND state = $3";
        let definition = with.file.to_stored()?;
        let skip = serde_json::to_string(with.skip)?;
        link.must_change(
            sql,
            args![
                run,
                seen.revision,
                seen.state.word(),
                &definition,
                &skip,
                !with.file.job.overlap
            ],
        )
        .await?;
        for &(step, seen) in with.discard {
            // A worker may have claimed since then, under the revision that ends here.
            lock_step(&mut link, step).await?;
            if exposure(&mut link, step).await? != seen {
                return Err(crate::Error::superseded());
            }
            link.execute("DELETE FROM partwise_step WHERE id = $1", args![step])
                .await?;
        }
        save_steps(&mut link, run, with.file).await?;
        // The time for which nothing drove the run is not the step's.
        let until =
            "coalesce((SELECT seen FROM partwise_process q WHERE q.id = r.owner), r.touched)";
        let sql = format!(
            "UPDATE partwise_step SET state = 'pending', error = NULL, waiting = NULL, outage_since = NULL, not_before = 0, started = NULL,
               warnings = CASE WHEN warnings LIKE '%could not be fenced%' THEN '' ELSE warnings END,
             elapsed = elapsed + coalesce((SELECT {until} - partwise_step.started FROM partwise_run r
                                           WHERE r.id = $1 AND {until} > partwise_step.started), 0)
             WHERE run = $1 AND state <> 'completed'"
        );
        link.execute(&sql, args![run]).await?;
        let sql = format!(
            "UPDATE partwise_partition SET state = 'pending', failures = 0, not_before = 0, waiting = NULL, ahead = 0,
             stale = CASE WHEN state = 'running' THEN stale || ' ' || token ELSE stale END
             WHERE step IN (SELECT id FROM partwise_step WHERE run = $1 AND state = 'pending') AND attempt > 0
             AND state <> 'completed' AND NOT (state = 'running' AND {})",
            alive("owner")
        );
        link.execute(&sql, args![run]).await?;
        link.commit().await
    }

    /// Pauses or cancels. False if the run is in no state for that.
    pub async fn halt(&self, run: i64, state: RunState) -> Result<bool> {
        let sql = "UPDATE partwise_run SET state = $2, ended = NULL, touched = {now}
                   WHERE id = $1 AND (state IN ('running', 'paused') OR state = 'failed' AND $2 = 'cancelled')";
        Ok(self
            .link()
            .await?
            .execute(sql, args![run, state.word()])
            .await?
            == 1)
    }

    /// Zero takes a limit away, so that the job's own applies again.
    pub async fn throttle(
        &self,
        run: i64,
        rate: Option<i64>,
        max_running: Option<i64>,
    ) -> Result<()> {
        let mut link = self.link().await?;
        let sql = "UPDATE partwise_run SET rate = nullif(coalesce($2, rate), 0), max_running = nullif(coalesce($3, max_running), 0) WHERE id = $1";
        link.execute(sql, args![run, rate, max_running]).await?;
        link.execute(
            "UPDATE partwise_step SET rate_clock = 0 WHERE run = $1 AND $2 = 1",
            args![run, rate.is_some()],
        )
        .await
        .map(drop)
    }

    pub async fn acquire(&self, run: i64, process: &str) -> Result<bool> {
        let sql = format!(
            "UPDATE partwise_run SET owner = $2 WHERE id = $1 AND (owner = $2 OR NOT {})",
            alive("owner")
        );
        Ok(self
            .link()
            .await?
            .execute(&sql, args![run, process])
            .await?
            == 1)
    }

    pub async fn let_go(&self, run: i64, process: &str) -> Result<()> {
        let sql =
            "UPDATE partwise_run SET owner = NULL, touched = {now} WHERE id = $1 AND owner = $2";
        self.link()
            .await?
            .execute(sql, args![run, process])
            .await
            .map(drop)
    }

    /// A transaction that holds the run, or fails if the coordinator has lost it.
    pub(super) async fn drive(&self, driving: &Driving) -> Result<Link> {
        let mut link = self.begin().await?;
        let sql = "UPDATE partwise_run SET touched = {now}, started = coalesce(started, {now}) WHERE id = $1 AND owner = $2 AND revision = $3";
        link.must_change(sql, args![driving.run, &driving.owner, driving.revision])
            .await?;
        Ok(link)
    }

    /// Fails if the coordinator has lost the run.
    pub async fn touch(&self, driving: &Driving) -> Result<()> {
        self.drive(driving).await?.commit().await
    }

    /// Makes sure that an ended run is never resumed.
    pub async fn cancel_ended(&self, run: i64) -> Result<()> {
        let sql = "UPDATE partwise_run SET state = CASE state WHEN 'failed' THEN 'cancelled' ELSE state END WHERE id = $1 AND ended IS NOT NULL";
        self.link().await?.must_change(sql, args![run]).await
    }

    /// Makes the run its job's active one, if its turn has come. A unique index settles races.
    pub async fn admit(&self, run: i64) -> Result<bool> {
        let sql = "UPDATE partwise_run SET admitted = 1, started = NULL WHERE id = $1 AND (solitary = 0 OR NOT EXISTS (
                       SELECT 1 FROM partwise_run o WHERE o.job = partwise_run.job AND o.ended IS NULL AND o.id <> $1
                       AND (o.id < $1 OR o.admitted = 1)))";
        match self.link().await?.execute(sql, args![run]).await {
            Err(cause) if cause.class == Class::BadRow => Ok(false),
            changed => Ok(changed? == 1),
        }
    }

    pub async fn end_run(&self, driving: &Driving, from: RunState, to: RunState) -> Result<()> {
        let mut link = self.drive(driving).await?;
        let sql = "UPDATE partwise_run SET state = $3, ended = {now}, admitted = 0, owner = NULL WHERE id = $1 AND state = $2";
        link.must_change(sql, args![driving.run, from.word(), to.word()])
            .await?;
        link.commit().await
    }

    pub async fn delete_run(&self, run: i64) -> Result<()> {
        for step in self.steps(run).await? {
            self.drop_partials(step.id).await?;
        }
        self.link()
            .await?
            .execute(
                "DELETE FROM partwise_run WHERE id = $1 AND ended IS NOT NULL",
                args![run],
            )
            .await
            .map(drop)
    }
}

pub(super) async fn insert_run(link: &mut Link, new: NewRun<'_>) -> Result<Option<i64>> {
    let sql = "INSERT INTO partwise_run (uuid, job, identity, generation, run_key, params, definition, skip, solitary, created, touched)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, {now}, {now}) ON CONFLICT (identity, generation) DO NOTHING RETURNING id";
    let uuid = uuid::Uuid::new_v4().to_string();
    let name = new.file.name();
    let definition = new.file.to_stored()?;
    let params = serde_json::to_string(new.params)?;
    let skip = serde_json::to_string(new.skip)?;
    let values = args![
        &uuid,
        &name,
        new.identity,
        new.generation,
        new.key,
        &params,
        &definition,
        &skip,
        !new.file.job.overlap
    ];
    let Some(row) = link.rows(sql, values).await?.pop() else {
        return Ok(None);
    };
    save_steps(link, row.int("id")?, new.file).await?;
    Ok(Some(row.int("id")?))
}
