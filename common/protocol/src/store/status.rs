//! What operators see. The JSON of these types is a promise to users: add fields, never change one.

use serde::Serialize;

use super::Store;
use super::claims::checkpoint;
use super::link::{Link, StoreRow, args};
use super::processes::alive;
pub use super::rejects::RejectStatus;
use crate::Result;
use crate::job::Params;
use crate::plan::Layout;
use crate::progress::{Counts, Scope};

#[derive(Clone, Debug, Serialize)]
pub struct RunStatus {
    pub id: i64,
    pub job: String,
    pub params: serde_json::Value,
    pub key: Option<String>,
    pub state: String,
    pub created: String,
    pub seconds: f64,
    pub waiting: Option<String>,
    pub error: Option<String>,
    pub steps: Vec<StepStatus>,
}

#[derive(Clone, Debug, Serialize)]
pub struct StepStatus {
    pub name: String,
    pub state: String,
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
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Tally {
    pub total: i64,
    pub pending: i64,
    pub running: i64,
    pub completed: i64,
    pub failed: i64,
}

#[derive(Clone, Debug, Serialize)]
pub struct PartitionStatus {
    pub step: String,
    pub partition: i64,
    pub range: String,
    pub state: String,
    pub attempt: i64,
    pub worker: Option<String>,
    #[serde(flatten)]
    pub counts: Counts,
    pub seconds: Option<f64>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct WorkerStatus {
    pub name: String,
    pub role: String,
    pub version: String,
    pub slots: i64,
    pub seconds_up: f64,
    pub trouble: Option<String>,
    pub running: Vec<Assignment>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Assignment {
    pub run: i64,
    pub step: String,
    pub partition: i64,
}

/// When a worker was busy with a partition, in milliseconds from 1970.
#[derive(Clone, Debug, Serialize)]
pub struct Stint {
    pub step: String,
    pub partition: i64,
    pub worker: String,
    pub state: String,
    pub from: i64,
    pub to: i64,
}

fn seconds(millis: i64) -> f64 {
    millis.max(0) as f64 / 1000.0
}

async fn step_status(
    link: &mut Link,
    row: &StoreRow,
    run_is_going: bool,
    slots: i64,
) -> Result<StepStatus> {
    // A replay reads rows that were counted once already, as rejected.
    let sql = "SELECT state, count(nullif(part, 0)) AS parts, CAST(sum((rows_read + ahead) * (1 - replay)) AS BIGINT) AS rows_read,
               CAST(sum(filtered) AS BIGINT) AS filtered, CAST(sum(rejected - rows_read * replay) AS BIGINT) AS rejected,
               CAST(sum(written) AS BIGINT) AS written, CAST(sum(aggregated) AS BIGINT) AS aggregated, max(waiting) AS waiting,
               max(CASE WHEN not_before > {now} THEN error END) AS backoff
               FROM partwise_partition WHERE step = $1 GROUP BY state";
    let sql = sql.replace("{now}", &row.int("now")?.to_string());
    let mut counts = Counts::default();
    let mut tally = Tally::default();
    let mut waiting = row.get::<Option<String>>("waiting")?;
    for group in link
        .rows(&sql.replace("$1", &row.int("id")?.to_string()), &[])
        .await?
    {
        *match group.get::<String>("state")?.as_str() {
            "pending" => &mut tally.pending,
            "running" => &mut tally.running,
            "completed" => &mut tally.completed,
            _ => &mut tally.failed,
        } += group.int("parts")?;
        tally.total += group.int("parts")?;
        counts.read += group.int("rows_read")?;
        counts.filtered += group.int("filtered")?;
        counts.rejected += group.int("rejected")?;
        counts.written += group.int("written")?;
        counts.aggregated += group.int("aggregated")?;
        let backoff = group
            .get::<Option<String>>("backoff")?
            .map(|cause| format!("another try, after: {cause}"));
        waiting = group
            .get::<Option<String>>("waiting")?
            .or(waiting)
            .or(backoff);
    }
    let state = row.get::<String>("state")?.replace("stopping", "running");
    let most = row.get::<Option<i64>>("most")?;
    let rate = row.get::<Option<i64>>("rate")?;
    let limit = match (tally.pending, tally.running) {
        (1.., 0) if slots == 0 => {
            Some("a worker: no worker is connected; start `partwise worker`".into())
        }
        (1.., running) if Some(running) >= most.or(Some(i64::MAX)) => {
            let also = rate
                .map(|rate| format!(" and rate = {rate}"))
                .unwrap_or_default();
            most.map(|most| format!("its limit, max_running = {most}{also}"))
        }
        _ => rate.map(|rate| format!("its limit, rate = {rate}")),
    };
    let going = run_is_going && state == "running";
    let layout = row.json::<Option<Layout>>("layout")?.unwrap_or_default();
    let time = seconds(row.int("elapsed")? + row.int("age")?);
    let done = counts.read.max(counts.written) as f64 / layout.writes.max(1) as f64;
    let by_rows = layout.rows.map_or(0.0, |rows| done / rows.max(1) as f64);
    let progress = if state == "completed" {
        1.0
    } else {
        (tally.completed as f64 / tally.total.max(1) as f64)
            .max(by_rows)
            .min(0.99)
    };
    // The average so far, unless a limit that was set since then is lower.
    let pace = if time > 0.0 {
        (done / time).min(rate.filter(|_| going).map_or(f64::MAX, |rate| rate as f64))
    } else {
        0.0
    };
    Ok(StepStatus {
        name: row.get("name")?,
        rate: (pace > 0.0).then(|| pace.round()),
        seconds_left: (going && pace > 0.0 && progress > 0.0)
            .then(|| (done / pace * (1.0 - progress) / progress).ceil()),
        waiting: waiting.or(limit).filter(|_| going),
        error: row.get("error")?,
        warnings: row
            .get::<String>("warnings")?
            .lines()
            .map(String::from)
            .collect(),
        seconds: time,
        partitions: tally,
        state,
        counts,
        progress,
    })
}

impl Store {
    pub async fn status(&self, run: i64) -> Result<RunStatus> {
        let mut link = self.link().await?;
        let sql = format!(
            "SELECT id, job, params, run_key, state, created, coalesce(ended, {{now}}) - created AS took,
             CAST(CASE WHEN {} THEN 1 ELSE 0 END AS BIGINT) AS driven,
             (SELECT trouble FROM partwise_process WHERE id = r.owner) AS trouble,
               (SELECT count(*) FROM partwise_process WHERE lease_until > {{now}} AND role = 'coordinator') AS coordinators,
             (SELECT CAST(coalesce(sum(slots), 0) AS BIGINT) FROM partwise_process
              WHERE lease_until > {{now}} AND (role = 'worker' OR id = r.owner)) AS slots,
             (SELECT 'run ' || o.id || ' of this job' || CASE WHEN o.state = 'paused' THEN ', which is paused; resume or cancel it'
                     WHEN NOT {} THEN ', which no process drives; resume or cancel it' ELSE '' END
              FROM partwise_run o WHERE r.admitted = 0 AND r.solitary = 1 AND o.job = r.job AND o.ended IS NULL AND o.id <> r.id
              AND (o.id < r.id OR o.admitted = 1) ORDER BY o.admitted DESC, o.id LIMIT 1) AS earlier
             FROM partwise_run r WHERE id = $1",
            alive("r.owner"),
            alive("o.owner"),
        );
        let row = link
            .rows(&sql, args![run])
            .await?
            .pop()
            .ok_or_else(|| super::runs::no_such_run(run))?;
        let state = row.get::<String>("state")?;
        let driven = row.int("driven")? == 1;
        let sql = "SELECT s.id, s.name, s.state, s.layout, s.waiting, s.error, s.warnings, s.elapsed, {now} AS now,
                   coalesce(CASE r.state WHEN 'paused' THEN r.touched ELSE {now} END - s.started, 0) AS age,
                          coalesce(r.rate, s.rate) AS rate, coalesce(r.max_running, s.max_running) AS most
                   FROM partwise_step s JOIN partwise_run r ON r.id = s.run WHERE s.run = $1 ORDER BY s.place";
        let mut steps = Vec::new();
        for step in link.rows(sql, args![run]).await? {
            steps.push(step_status(&mut link, &step, state == "running", row.int("slots")?).await?);
        }
        if !driven {
            // Nothing is offered, so a step's reason is out of date.
            steps
                .iter_mut()
                .for_each(|step| (step.waiting, step.seconds_left) = (None, None));
        }
        let undriven = match row.int("coordinators")? {
            0 => {
                format!(
                    "a coordinator: no process drives this run; `partwise resume {run}` goes on with it"
                )
            }
            _ => "a coordinator to take it; if none does, see their logs".into(),
        };
        let own = row
            .get::<Option<String>>("earlier")?
            .or((!driven).then_some(undriven))
            .or(row.get("trouble")?);
        Ok(RunStatus {
            id: run,
            job: row.get("job")?,
            params: row.json::<Params>("params")?.to_json(),
            key: row.get("run_key")?,
            created: jiff::Timestamp::from_second(row.int("created")? / 1000)
                .unwrap_or_default()
                .to_string(),
            seconds: seconds(row.int("took")?),
            waiting: own
                .or_else(|| steps.iter().find_map(|step| step.waiting.clone()))
                .filter(|_| state == "running"),
            error: steps
                .iter()
                .find_map(|step| Some(format!("step {}: {}", step.name, step.error.as_ref()?))),
            state,
            steps,
        })
    }

    /// Newest first.
    pub async fn recent_runs(&self, limit: i64) -> Result<Vec<RunStatus>> {
        let rows = self
            .link()
            .await?
            .rows(
                "SELECT id FROM partwise_run ORDER BY id DESC LIMIT $1",
                args![limit],
            )
            .await?;
        let mut runs = Vec::new();
        for row in rows {
            runs.push(self.status(row.int("id")?).await?);
        }
        Ok(runs)
    }

    pub async fn partitions(
        &self,
        run: i64,
        step: Option<&str>,
        state: Option<&str>,
    ) -> Result<Vec<PartitionStatus>> {
        let sql = "SELECT p.*, s.name, CASE WHEN p.state = 'running' THEN {now} ELSE p.ended END - p.started AS took
                   FROM partwise_partition p JOIN partwise_step s ON s.id = p.step
                   WHERE s.run = $1 AND p.part > 0 AND s.name = coalesce($2, s.name) AND p.state = coalesce($3, p.state) ORDER BY s.place, p.part";
        let status = |row: &StoreRow| {
            Ok(PartitionStatus {
                step: row.get("name")?,
                partition: row.int("part")?,
                range: row.json::<Scope>("scope")?.to_string(),
                state: row.get("state")?,
                attempt: row.int("attempt")?,
                worker: row.get("worker")?,
                counts: checkpoint(row)?.counts,
                seconds: row.get::<Option<i64>>("took")?.map(seconds),
                error: row.get("error")?,
            })
        };
        self.link()
            .await?
            .rows(sql, args![run, step, state])
            .await?
            .iter()
            .map(status)
            .collect()
    }

    /// The first letter of each partition's state, in order.
    pub async fn grid(&self, step: i64) -> Result<String> {
        let sql = "SELECT coalesce(string_agg(substr(state, 1, 1), '' ORDER BY part), '') AS grid FROM partwise_partition WHERE step = $1 AND part > 0";
        self.link().await?.row(sql, args![step]).await?.get("grid")
    }

    /// The longest stints, which are the ones that a timeline can show. A group under way is one.
    pub async fn stints(&self, run: i64, limit: i64) -> Result<Vec<Stint>> {
        let sql = "SELECT s.name, p.part, p.worker, p.state, p.started, coalesce(p.ended, $3) AS until
                   FROM partwise_partition p JOIN partwise_step s ON s.id = p.step WHERE s.run = $1 AND p.state <> 'pending'
                   AND (p.state <> 'running' OR p.part IN (SELECT min(part) FROM partwise_partition WHERE state = 'running' GROUP BY token))
                   ORDER BY coalesce(p.ended, $3) - p.started DESC LIMIT $2";
        let stint = |row: &StoreRow| {
            let step = row.get("name")?;
            let partition = row.int("part")?;
            let worker = row.get("worker")?;
            Ok(Stint {
                step,
                partition,
                worker,
                state: row.get("state")?,
                from: row.int("started")?,
                to: row.int("until")?,
            })
        };
        let now = self.now().await?.as_millisecond();
        self.link()
            .await?
            .rows(sql, args![run, limit, now])
            .await?
            .iter()
            .map(stint)
            .collect()
    }

    pub async fn workers(&self) -> Result<Vec<WorkerStatus>> {
        let mut link = self.link().await?;
        let mut workers = Vec::new();
        let sql = "SELECT q.*, {now} - started AS up FROM partwise_process q WHERE lease_until > {now} ORDER BY role DESC, name";
        for row in link.rows(sql, &[]).await? {
            let sql = "SELECT s.run, s.name, min(p.part) AS part FROM partwise_partition p JOIN partwise_step s ON s.id = p.step
                       WHERE p.owner = $1 AND p.state = 'running' GROUP BY s.run, s.name, p.token ORDER BY 1, 2, 3";
            let assignment = |row: &StoreRow| {
                Ok(Assignment {
                    run: row.int("run")?,
                    step: row.get("name")?,
                    partition: row.int("part")?,
                })
            };
            let running = link
                .rows(sql, args![&row.get::<String>("id")?])
                .await?
                .iter()
                .map(assignment)
                .collect::<Result<_>>()?;
            let name = row.get("name")?;
            let role = row.get("role")?;
            let version = row.get("version")?;
            let trouble = row.get("trouble")?;
            workers.push(WorkerStatus {
                name,
                role,
                version,
                trouble,
                slots: row.int("slots")?,
                seconds_up: seconds(row.int("up")?),
                running,
            });
        }
        Ok(workers)
    }

    /// Gauges for the whole deployment: name, the value of its `state` label if it has one, and figure.
    pub async fn gauges(&self) -> Result<Vec<(String, String, i64)>> {
        let open = "FROM partwise_partition p JOIN partwise_step s ON s.id = p.step JOIN partwise_run r ON r.id = s.run WHERE r.ended IS NULL";
        let sql = format!(
            "SELECT 'runs' AS name, state, count(*) AS figure FROM partwise_run GROUP BY state
             UNION ALL SELECT 'partitions', p.state, count(*) {open} AND p.part > 0 GROUP BY p.state
             UNION ALL SELECT 'open_run_progress', '', CAST(coalesce(sum(p.rows_read + p.ahead + p.written + p.seq), 0) AS BIGINT) {open}
             UNION ALL SELECT 'demand_partitions', '', partitions FROM partwise_demand
             UNION ALL SELECT 'worker_slots', '', CAST(coalesce(sum(slots), 0) AS BIGINT) FROM partwise_process WHERE lease_until > {{now}}
             UNION ALL SELECT 'schedule_overdue_seconds', '', coalesce(({{now}} - min(due)) / 1000, 0) FROM partwise_schedule WHERE due < {{now}}"
        );
        let rows = self.link().await?.rows(&sql, &[]).await?;
        rows.iter()
            .map(|row| Ok((row.get("name")?, row.get("state")?, row.int("figure")?)))
            .collect()
    }
}
