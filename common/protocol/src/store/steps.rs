//! Steps, and their partitions as the coordinator sees them.

use super::claims::{Held, checkpoint, held};
use super::link::{Link, StoreRow, args};
use super::processes::alive;
use super::{Driving, Store, states};
use crate::Result;
use crate::plan::Layout;
use crate::progress::{Counts, Scope};

states!(StepState {
    Pending = "pending", Running = "running", Stopping = "stopping", Completed = "completed",
    Failed = "failed", Skipped = "skipped", Cancelled = "cancelled"
});

const PARTITIONS_PER_STATEMENT: usize = 5000;

#[derive(Clone, Debug)]
pub struct StepRow {
    pub id: i64,
    pub name: String,
    pub state: StepState,
    pub layout: Option<Layout>,
    pub max_running: Option<i64>,
    pub hungry: i64,
    /// Whether an outage holds its partitions back just now.
    pub resting: bool,
    /// Whether it has failed for an outage that outlasted `retry_for`.
    pub waited_out: bool,
    /// Milliseconds since it was last started.
    pub age: i64,
}

/// What is left of a running step.
#[derive(Debug, Default)]
pub struct Unfinished {
    /// The first partitions that may be taken now, each with whether it has failed before.
    pub ready: Vec<(i64, bool)>,
    pub any_pending: bool,
    pub running: i64,
    pub failure: Option<String>,
}

fn step_row(row: &StoreRow) -> Result<StepRow> {
    Ok(StepRow {
        id: row.int("id")?,
        name: row.get("name")?,
        state: StepState::named(row.get("state")?)?,
        layout: row.json("layout")?,
        max_running: row.get("most")?,
        hungry: row.int("hungry")?,
        resting: row.int("rest")? > 0,
        waited_out: row
            .get::<Option<String>>("error")?
            .is_some_and(|error| error.contains(crate::error::WAITED_OUT)),
        age: row.int("age")?,
    })
}

const STEP_ROW: &str = "SELECT s.id, s.run, s.name, s.state, s.layout, s.error, s.hungry, coalesce(r.max_running, s.max_running) AS most, r.revision,
                        s.not_before - {now} AS rest, coalesce({now} - s.started, 0) AS age
                        FROM partwise_step s JOIN partwise_run r ON r.id = s.run";

pub(super) async fn insert_partitions(
    link: &mut Link,
    step: i64,
    first: i64,
    scopes: &[Scope],
) -> Result<()> {
    for (index, some) in scopes.chunks(PARTITIONS_PER_STATEMENT).enumerate() {
        let numbers = first + (index * PARTITIONS_PER_STATEMENT) as i64..;
        let rows = numbers
            .zip(some)
            .map(|(part, scope)| Ok((part, serde_json::to_string(scope)?)));
        let rows = serde_json::to_string(&rows.collect::<Result<Vec<_>>>()?)?;
        let sql = "INSERT INTO partwise_partition (step, part, scope, replay)
                   SELECT $2, CAST(value ->> 0 AS BIGINT), value ->> 1, $3 FROM {each}($1)";
        link.execute(sql, args![&rows, step, matches!(some[0], Scope::Replay(_))])
            .await?;
    }
    Ok(())
}

impl Store {
    /// In the job's order.
    pub async fn steps(&self, run: i64) -> Result<Vec<StepRow>> {
        self.link()
            .await?
            .rows(
                &format!("{STEP_ROW} WHERE s.run = $1 ORDER BY s.place"),
                args![run],
            )
            .await?
            .iter()
            .map(step_row)
            .collect()
    }

    /// A step with its run's id and revision, unless it has been removed.
    pub async fn step(&self, id: i64) -> Result<Option<(StepRow, i64, i64)>> {
        let row = self
            .link()
            .await?
            .rows(&format!("{STEP_ROW} WHERE s.id = $1"), args![id])
            .await?
            .pop();
        row.map(|row| Ok((step_row(&row)?, row.int("run")?, row.int("revision")?)))
            .transpose()
    }

    pub async fn move_step(
        &self,
        driving: &Driving,
        step: &StepRow,
        to: StepState,
        error: Option<&str>,
    ) -> Result<()> {
        let mut link = self.drive(driving).await?;
        let sql = "UPDATE partwise_step SET state = $3, error = coalesce(error, $4), waiting = NULL, hungry = 0, outage_since = NULL,
                   elapsed = elapsed + coalesce({now} - started, 0), started = CASE WHEN $3 IN ('running', 'stopping') THEN {now} END
                   WHERE id = $1 AND state = $2";
        link.must_change(sql, args![step.id, step.state.word(), to.word(), error])
            .await?;
        if to == StepState::Completed {
            link.execute(
                "DELETE FROM partwise_reject WHERE step = $1 AND replayed_by IS NOT NULL",
                args![step.id],
            )
            .await?;
        }
        link.commit().await
    }

    /// A plan is saved once, and whole.
    pub async fn save_plan(
        &self,
        driving: &Driving,
        step: i64,
        layout: &Layout,
        scopes: &[Scope],
    ) -> Result<()> {
        let layout = serde_json::to_string(layout)?;
        let mut link = self.drive(driving).await?;
        let sql = "UPDATE partwise_step SET layout = $2, waiting = NULL, outage_since = NULL WHERE id = $1 AND layout IS NULL AND state = 'running'";
        link.must_change(sql, args![step, &layout]).await?;
        insert_partitions(&mut link, step, 1, scopes).await?;
        // Statistics from before a large plan would have every claim scan all of it.
        if scopes.len() >= 1000 && link.is_postgres() {
            link.execute("ANALYZE partwise_partition (step, part, state)", &[])
                .await?;
        }
        link.commit().await
    }

    pub async fn warn(&self, step: i64, warning: &str) -> Result<()> {
        let sql =
            "UPDATE partwise_step SET warnings = replace(warnings, $2, '') || $2 WHERE id = $1";
        let line = crate::environment::scrub(warning.replace('\n', " ")) + "\n";
        self.link()
            .await?
            .execute(sql, args![step, &line])
            .await
            .map(drop)
    }

    pub async fn set_waiting(&self, step: i64, reason: Option<&str>) -> Result<()> {
        let sql = "UPDATE partwise_step SET waiting = $2 WHERE id = $1 AND coalesce(waiting, '') <> coalesce($2, '')";
        self.link()
            .await?
            .execute(sql, args![step, reason])
            .await
            .map(drop)
    }

    pub async fn set_hungry(&self, step: i64, slots: i64) -> Result<()> {
        self.link()
            .await?
            .execute(
                "UPDATE partwise_step SET hungry = $2 WHERE id = $1",
                args![step, slots],
            )
            .await
            .map(drop)
    }

    pub async fn unfinished(&self, step: i64, most_ready: usize) -> Result<Unfinished> {
        let mut link = self.link().await?;
        // One statement, so that a partition which changes its state is seen in one of them.
        let sql = "SELECT (SELECT count(*) FROM partwise_partition WHERE step = $1 AND state = 'running') AS running,
                   (SELECT part FROM partwise_partition WHERE step = $1 AND state = 'pending' ORDER BY part LIMIT 1) AS pending,
                   (SELECT error FROM partwise_partition WHERE step = $1 AND state = 'failed' ORDER BY ended LIMIT 1) AS failure";
        let row = link.row(sql, args![step]).await?;
        let any_pending = row.get::<Option<i64>>("pending")?.is_some();
        let mut left = Unfinished {
            ready: Vec::new(),
            any_pending,
            running: row.int("running")?,
            failure: row.get("failure")?,
        };
        if any_pending {
            let sql = "SELECT part, failures FROM partwise_partition WHERE step = $1 AND state = 'pending' AND not_before <= {now}
                       ORDER BY part LIMIT $2";
            let rows = link.rows(sql, args![step, most_ready as i64]).await?;
            left.ready = rows
                .iter()
                .map(|row| Ok((row.int("part")?, row.int("failures")? > 0)))
                .collect::<Result<_>>()?;
        }
        Ok(left)
    }

    /// Takes back the partitions of processes whose lease has ended, at the cost of an attempt.
    pub async fn reclaim(&self, step: i64) -> Result<u64> {
        let sql = format!(
            "UPDATE partwise_partition SET state = 'pending', failures = failures + 1, stale = stale || ' ' || token, waiting = NULL,
             ahead = 0, error = 'its process, ' || worker || ', died or stopped answering'
             WHERE step = $1 AND state = 'running' AND NOT {}",
            alive("owner")
        );
        self.link().await?.execute(&sql, args![step]).await
    }

    /// False if the step has its merge already.
    pub async fn add_merge(&self, step: i64) -> Result<bool> {
        let sql = "INSERT INTO partwise_partition (step, part, scope) VALUES ($1, 0, $2) ON CONFLICT DO NOTHING";
        Ok(self
            .link()
            .await?
            .execute(sql, args![step, &serde_json::to_string(&Scope::Merge)?])
            .await?
            == 1)
    }

    /// Takes every begun and unfinished partition from its owner, under a new attempt.
    pub async fn seize(&self, driving: &Driving, step: i64) -> Result<Vec<Held>> {
        let mut link = self.drive(driving).await?;
        let sql = "UPDATE partwise_partition SET attempt = attempt + 1, waiting = NULL, ahead = 0,
                   stale = CASE WHEN state = 'running' THEN stale || ' ' || token ELSE stale END,
                   state = CASE WHEN state = 'running' THEN 'pending' ELSE state END
                   WHERE step = $1 AND attempt > 0 AND state <> 'completed' RETURNING *";
        let rows = link.rows(sql, args![step]).await?;
        link.commit().await?;
        rows.iter().map(held).collect()
    }

    pub async fn scopes(&self, step: i64) -> Result<Vec<Scope>> {
        let sql = "SELECT scope FROM partwise_partition WHERE step = $1";
        self.link()
            .await?
            .rows(sql, args![step])
            .await?
            .iter()
            .map(|row| row.json("scope"))
            .collect()
    }

    /// Each completed partition's number, scope and counts, for the closing account.
    pub async fn account(
        &self,
        step: i64,
        mut each: impl FnMut(i64, Scope, Counts) + Send,
    ) -> Result<()> {
        let sql =
            "SELECT * FROM partwise_partition WHERE step = $1 AND part > $2 ORDER BY part LIMIT $3";
        let mut after = -1;
        loop {
            let rows = self
                .link()
                .await?
                .rows(sql, args![step, after, PARTITIONS_PER_STATEMENT as i64])
                .await?;
            for row in &rows {
                after = row.int("part")?;
                if row.get::<String>("state")? == "completed" {
                    each(after, row.json("scope")?, checkpoint(row)?.counts);
                }
            }
            if rows.len() < PARTITIONS_PER_STATEMENT {
                return Ok(());
            }
        }
    }

    /// A partition's sequence here is the truth only once a fence has followed its last owner.
    pub async fn exposure(&self, step: i64) -> Result<PossibleCommits> {
        exposure(&mut self.link().await?, step).await
    }
}

/// What a step may have committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PossibleCommits {
    pub partitions: bool,
    pub merge: bool,
    /// Rises with every claim.
    attempts: i64,
}

pub(super) async fn exposure(link: &mut Link, step: i64) -> Result<PossibleCommits> {
    let sql = "SELECT min(exposed) AS least, max(exposed) AS most, CAST(coalesce(sum(attempt), 0) AS BIGINT) AS attempts FROM (
                 SELECT attempt, CASE WHEN seq > 0 OR state = 'running' OR stale <> '' THEN part END AS exposed
                 FROM partwise_partition WHERE step = $1) AS parts";
    let row = link.row(sql, args![step]).await?;
    Ok(PossibleCommits {
        partitions: row.get::<Option<i64>>("most")? > Some(0),
        merge: row.get::<Option<i64>>("least")? == Some(0),
        attempts: row.int("attempts")?,
    })
}
