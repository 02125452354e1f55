//! Lists for operators: partitions, rejects, processes and gauges.
//! The JSON of these types is a promise to users: add fields, and never change one.

use partwise_base::Result;
use partwise_plan::Scope;
use serde::Serialize;

use super::claims::counts;
use super::link::{StoreRow, args};
use super::rejects::HAS_COMMITTED;
use super::status::seconds;
use super::{StepRow, Store};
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
}

pub struct PartitionFilter {
    pub state: Option<PartitionState>,
    /// The last partition of the page before.
    pub after: Option<PartitionId>,
    pub limit: i64,
}

#[derive(Debug, Serialize)]
pub struct RejectStatus {
    #[serde(skip)]
    pub id: i64,
    pub step: String,
    pub partition: PartitionId,
    pub place: String,
    pub cause: String,
    pub row: serde_json::Value,
}

#[derive(Clone, Debug, Serialize)]
pub struct WorkerStatus {
    pub name: String,
    pub role: String,
    pub version: String,
    pub slots: i64,
    pub seconds_up: f64,
    pub trouble: Option<String>,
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
    pub step: String,
    pub partition: PartitionId,
    pub worker: String,
    pub state: String,
    pub from: i64,
    pub to: i64,
}

pub struct Gauge {
    pub name: String,
    /// The value of its `state` label, or empty for none.
    pub state: String,
    pub figure: i64,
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
            })
        };
        self.rows(sql, args![step.id, after, state, filter.limit])
            .await?
            .iter()
            .map(status)
            .collect()
    }

    /// A page of a step's rejects, of chunks that are known to have committed.
    pub async fn rejects(
        &self,
        step: &StepRow,
        after: i64,
        limit: i64,
    ) -> Result<Vec<RejectStatus>> {
        let sql = &format!(
            "SELECT j.id, j.part, j.place, j.cause, j.cells FROM partwise_reject j
             WHERE {HAS_COMMITTED} AND j.id > $2 ORDER BY j.id LIMIT $3"
        );
        let status = |row: &StoreRow| {
            Ok(RejectStatus {
                id: row.int("id")?,
                step: step.name.clone(),
                partition: PartitionId(row.int("part")?),
                place: row.text("place")?,
                cause: row.text("cause")?,
                row: row.json("cells")?,
            })
        };
        self.rows(sql, args![step.id, after, limit])
            .await?
            .iter()
            .map(status)
            .collect()
    }

    /// The first letter of each partition's state, in order.
    pub async fn grid(&self, step: StepId) -> Result<String> {
        let sql = "SELECT coalesce(string_agg(substr(state, 1, 1), '' ORDER BY part), '') AS grid
                   FROM partwise_partition WHERE step = $1 AND phase <> 'publish'";
        self.row(sql, args![step]).await?.text("grid")
    }

    /// The longest stints, which are the ones that a timeline can show. A group under way is one.
    pub async fn stints(&self, run: RunId, limit: i64) -> Result<Vec<Stint>> {
        let sql = "SELECT s.name, p.part, p.worker, p.state, p.started,
                          coalesce(p.ended, $3) AS until
                   FROM partwise_partition p JOIN partwise_step s ON s.id = p.step
                   WHERE s.run = $1 AND p.state <> 'pending' AND (p.state <> 'running' OR p.part \
                   IN (
                       SELECT min(part) FROM partwise_partition
                       WHERE state = 'running' GROUP BY token))
                   ORDER BY coalesce(p.ended, $3) - p.started DESC LIMIT $2";
        let stint = |row: &StoreRow| {
            Ok(Stint {
                step: row.text("name")?,
                partition: PartitionId(row.int("part")?),
                worker: row.text("worker")?,
                state: row.text("state")?,
                from: row.int("started")?,
                to: row.int("until")?,
            })
        };
        let now = self.now().await?.as_millisecond();
        self.rows(sql, args![run, limit, now])
            .await?
            .iter()
            .map(stint)
            .collect()
    }

    async fn busy_slots(&self, process: &str) -> Result<Vec<SlotStatus>> {
        let sql = "SELECT s.run, s.name, min(p.part) AS part
                   FROM partwise_partition p JOIN partwise_step s ON s.id = p.step
                   WHERE p.owner = $1 AND p.state = 'running'
                   GROUP BY s.run, s.name, p.token ORDER BY 1, 2, 3";
        let slot = |row: &StoreRow| {
            Ok(SlotStatus {
                run: RunId(row.int("run")?),
                step: row.text("name")?,
                partition: PartitionId(row.int("part")?),
            })
        };
        self.rows(sql, args![process])
            .await?
            .iter()
            .map(slot)
            .collect()
    }

    pub async fn workers(&self) -> Result<Vec<WorkerStatus>> {
        let sql = "SELECT q.*, {now} - started AS up FROM partwise_process q
                   WHERE lease_until > {now} ORDER BY role DESC, name";
        let mut workers = Vec::new();
        for row in self.rows(sql, &[]).await? {
            workers.push(WorkerStatus {
                name: row.text("name")?,
                role: row.text("role")?,
                version: row.text("version")?,
                slots: row.int("slots")?,
                seconds_up: seconds(row.int("up")?),
                trouble: row.get("trouble")?,
                running: self.busy_slots(&row.text("id")?).await?,
            });
        }
        Ok(workers)
    }

    /// For the whole deployment.
    pub async fn gauges(&self) -> Result<Vec<Gauge>> {
        let of_open_runs = "FROM partwise_partition p JOIN partwise_step s ON s.id = p.step
                            JOIN partwise_run r ON r.id = s.run WHERE r.ended IS NULL";
        let sql = format!(
            "SELECT 'runs' AS name, state, count(*) AS figure FROM partwise_run GROUP BY state
             UNION ALL SELECT 'partitions', p.state, count(*)
                 {of_open_runs} AND p.phase <> 'publish' GROUP BY p.state
             UNION ALL SELECT 'open_run_progress', '',
                 CAST(coalesce(sum(p.rows_read + p.ahead + p.written + p.seq), 0) AS BIGINT)
                 {of_open_runs}
             UNION ALL SELECT 'demand_partitions', '', partitions FROM partwise_demand
             UNION ALL SELECT 'worker_slots', '', CAST(coalesce(sum(slots), 0) AS BIGINT)
                 FROM partwise_process WHERE lease_until > {{now}}
             UNION ALL SELECT 'schedule_overdue_seconds', '',
                 coalesce(({{now}} - min(due)) / 1000, 0) FROM partwise_schedule WHERE due < \
                 {{now}}"
        );
        let gauge = |row: &StoreRow| {
            Ok(Gauge {
                name: row.text("name")?,
                state: row.text("state")?,
                figure: row.int("figure")?,
            })
        };
        self.rows(&sql, &[]).await?.iter().map(gauge).collect()
    }
}
