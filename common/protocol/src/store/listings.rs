//! Lists for operators: partitions and processes.
//! The JSON of these types is a promise to users: add fields, and never change one.

use std::collections::BTreeMap;

use partwise_base::Result;
use partwise_plan::Scope;
use serde::Serialize;

use super::claims::counts;
use super::link::{StoreRow, args};
use super::processes::IS_SILENT;
use super::status::{moment, seconds};
use super::tries::{self, FailedTry};
use super::{StepRow, Store};
use crate::status::Tally;
use crate::{Counts, PartitionId, PartitionState, RunId, StepId};

#[derive(Clone, Debug, Serialize)]
pub struct PartitionStatus {
    pub step: String,
    pub partition: PartitionId,
    pub range: String,
    pub state: PartitionState,
    pub attempt: i64,
    pub worker: Option<String>,
    #[serde(flatten)]
    pub counts: Counts,
    pub seconds: Option<f64>,
    pub error: Option<String>,
    /// When its latest attempt began.
    pub started: Option<String>,
    pub waiting: Option<String>,
    /// The latest, newest first.
    pub failed_attempts: Vec<FailedTry>,
}

pub struct PartitionFilter {
    pub state: Option<PartitionState>,
    /// The last partition of the page before.
    pub after: Option<PartitionId>,
    pub limit: i64,
}

#[derive(Clone, Debug, Serialize)]
pub struct WorkerStatus {
    pub name: String,
    pub role: String,
    pub version: String,
    pub slots: i64,
    pub seconds_up: f64,
    pub trouble: Option<String>,
    /// For how long it has not been heard from, once that is unusual.
    pub seconds_silent: Option<f64>,
    pub running: Vec<SlotStatus>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SlotStatus {
    pub run: RunId,
    pub step: String,
    pub partition: PartitionId,
}

/// When a worker was busy with a partition, in milliseconds from 1970.
#[derive(Clone, Debug, Serialize)]
pub struct Stint {
    pub partition: PartitionId,
    pub worker: String,
    pub state: String,
    pub from: i64,
    pub to: i64,
}

/// Partitions with neighbouring numbers.
#[derive(Serialize)]
pub struct PartitionGroup {
    first: PartitionId,
    last: PartitionId,
    partitions: Tally,
}

impl Store {
    /// A page of a step's partitions.
    pub async fn partitions(
        &self,
        step: &StepRow,
        filter: &PartitionFilter,
    ) -> Result<Vec<PartitionStatus>> {
        let sql = "SELECT p.*,
                          CASE WHEN state = 'running' THEN {now} ELSE ended END - started AS took
                   FROM partwise_partition p
                   WHERE step = $1 AND part > $2 AND phase <> 'publish'
                     AND state = coalesce($3, state)
                   ORDER BY part LIMIT $4";
        let after = filter.after.map_or(-1, |part| part.0);
        let state = filter.state.map(PartitionState::word);
        let status = |row: &StoreRow| {
            let attempt = row.int("attempt")?;
            let state = PartitionState::from_word(&row.text("state")?)?;
            Ok(PartitionStatus {
                step: step.name.clone(),
                partition: PartitionId(row.int("part")?),
                range: row.json::<Scope>("scope")?.to_string(),
                state,
                attempt: (attempt - row.int("yields")?).max(attempt.min(1)),
                worker: row.get("worker")?,
                counts: counts(row)?,
                seconds: row.get::<Option<i64>>("took")?.map(seconds),
                error: row.get("error")?,
                started: row.get::<Option<i64>>("started")?.map(moment),
                waiting: row.get("waiting")?,
                failed_attempts: tries::parse(&row.text("tries")?),
            })
        };
        self.rows(sql, args![step.id, after, state, filter.limit])
            .await?
            .iter()
            .map(status)
            .collect()
    }

    /// A step's partitions in no more than so many groups of neighbours, in order.
    pub async fn partition_groups(&self, step: StepId, most: i64) -> Result<Vec<PartitionGroup>> {
        let size = (self.highest_part(step).await?.0 + most - 1) / most;
        let count = |state| format!("count(CASE state WHEN '{state}' THEN 1 END) AS {state}");
        let counts: Vec<String> = PartitionState::ALL.iter().map(count).collect();
        let sql = format!(
            "SELECT min(part) AS earliest, max(part) AS latest, {} FROM partwise_partition
             WHERE step = $1 AND part > 0 GROUP BY (part - 1) / $2 ORDER BY 1",
            counts.join(", ")
        );
        let mut groups = Vec::new();
        for row in self.rows(&sql, args![step, size.max(1)]).await? {
            let mut partitions = Tally::default();
            for &state in PartitionState::ALL {
                partitions.add(state, row.int(state.word())?);
            }
            groups.push(PartitionGroup {
                first: PartitionId(row.int("earliest")?),
                last: PartitionId(row.int("latest")?),
                partitions,
            });
        }
        Ok(groups)
    }

    /// The longest stints, which are the ones that a timeline can show. A group under way is one.
    pub async fn stints(&self, step: StepId, limit: i64) -> Result<Vec<Stint>> {
        let sql = "SELECT part, worker, state, started, coalesce(ended, $3) AS until
                   FROM partwise_partition
                   WHERE step = $1 AND state <> 'pending' AND (state <> 'running' OR part IN (
                       SELECT min(part) FROM partwise_partition
                       WHERE step = $1 AND state = 'running' GROUP BY token))
                   ORDER BY coalesce(ended, $3) - started DESC LIMIT $2";
        let stint = |row: &StoreRow| {
            Ok(Stint {
                partition: PartitionId(row.int("part")?),
                worker: row.text("worker")?,
                state: row.text("state")?,
                from: row.int("started")?,
                to: row.int("until")?,
            })
        };
        let now = self.now().await?.as_millisecond();
        self.rows(sql, args![step, limit, now])
            .await?
            .iter()
            .map(stint)
            .collect()
    }

    /// By the ids of their processes.
    async fn busy_slots(&self) -> Result<BTreeMap<String, Vec<SlotStatus>>> {
        let sql = "SELECT s.run, s.name, min(p.part) AS part, p.owner
                   FROM partwise_partition p JOIN partwise_step s ON s.id = p.step
                   WHERE p.owner IS NOT NULL AND p.state = 'running'
                   GROUP BY s.run, s.name, p.owner, p.token ORDER BY 1, 2, 3";
        let mut slots = BTreeMap::<_, Vec<_>>::new();
        for row in self.rows(sql, &[]).await? {
            slots
                .entry(row.text("owner")?)
                .or_default()
                .push(SlotStatus {
                    run: RunId(row.int("run")?),
                    step: row.text("name")?,
                    partition: PartitionId(row.int("part")?),
                });
        }
        Ok(slots)
    }

    /// The processes whose lease has not ended.
    pub async fn workers(&self) -> Result<Vec<WorkerStatus>> {
        let running = self.busy_slots().await?;
        self.processes("lease_until > {now}", running).await
    }

    /// Those that have died without leaving. They are forgotten after an hour.
    pub async fn lost_processes(&self) -> Result<Vec<WorkerStatus>> {
        self.processes("lease_until <= {now}", BTreeMap::new())
            .await
    }

    async fn processes(
        &self,
        condition: &str,
        mut running: BTreeMap<String, Vec<SlotStatus>>,
    ) -> Result<Vec<WorkerStatus>> {
        let sql = format!(
            "SELECT q.*, {{now}} - started AS up,
                    CASE WHEN {IS_SILENT} THEN {{now}} - seen END AS silent
             FROM partwise_process q WHERE {condition} ORDER BY role DESC, name"
        );
        let mut workers = Vec::new();
        for row in self.rows(&sql, &[]).await? {
            workers.push(WorkerStatus {
                name: row.text("name")?,
                role: row.text("role")?,
                version: row.text("version")?,
                slots: row.int("slots")?,
                seconds_up: seconds(row.int("up")?),
                trouble: row.get("trouble")?,
                seconds_silent: row.get::<Option<i64>>("silent")?.map(seconds),
                running: running.remove(&row.text("id")?).unwrap_or_default(),
            });
        }
        Ok(workers)
    }
}
