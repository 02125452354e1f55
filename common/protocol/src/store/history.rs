//! Lists of runs, sets and jobs. They read no partition, so they stay quick however large the runs are.

use partwise_base::Result;
use partwise_job::Params;
use serde::Serialize;

use super::Store;
use super::link::{StoreRow, args};
use super::runs::{HAS_FAILED, IS_STALLED};
use super::status::{moment, seconds};
use crate::{RunId, RunState, SetId};

/// A run with the figures that its driver last saved: final ones once it has ended.
#[derive(Serialize)]
pub struct RunLine {
    pub id: RunId,
    pub job: String,
    pub params: serde_json::Value,
    pub key: Option<String>,
    pub set: Option<SetId>,
    pub state: RunState,
    /// Whether it is running, and earlier runs of its job or its set come first.
    pub queued: bool,
    pub stalled: bool,
    pub created: String,
    pub ended: Option<String>,
    pub working_seconds: f64,
    pub waiting_seconds: f64,
    pub read: i64,
    pub written: i64,
    pub rejected: i64,
    /// The start of its first error.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Default)]
pub struct RunFilter<'a> {
    pub job: Option<&'a str>,
    pub set: Option<SetId>,
    pub state: Option<RunState>,
    /// Only those that are running, paused, or have failed and can go on.
    pub only_open: bool,
    pub only_outside_sets: bool,
    /// Only those that wait for their turn, or only the others.
    pub queued: Option<bool>,
    /// The last run of the page before.
    pub after: Option<RunId>,
    pub oldest_first: bool,
}

#[derive(Serialize)]
pub struct JobLine {
    pub name: String,
    pub runs: i64,
    pub last_success: Option<String>,
    /// Newest first.
    pub recent: Vec<RunLine>,
}

/// A line of `status`.
pub enum Entry {
    Run(RunId),
    Set(SetId),
}

/// The columns of a [`RunLine`].
fn line_columns() -> String {
    format!(
        "id, job, params, run_key, parent, state, created, ended,
         total_working, total_waiting, total_read, total_written, total_rejected,
         CAST(CASE WHEN {IS_QUEUED} THEN 1 ELSE 0 END AS BIGINT) AS is_queued,
         CAST(CASE WHEN {IS_STALLED} THEN 1 ELSE 0 END AS BIGINT) AS is_stalled,
         CASE state WHEN 'failed' THEN (
             SELECT s.name || ': ' || substr(s.error, 1, 200) FROM partwise_step s
             WHERE s.run = partwise_run.id AND s.error IS NOT NULL ORDER BY s.place LIMIT 1)
         END AS error"
    )
}

const IS_QUEUED: &str = "(state = 'running' AND admitted = 0)";

fn is_open() -> String {
    format!("(ended IS NULL OR {HAS_FAILED})")
}

impl RunLine {
    fn of(row: &StoreRow) -> Result<Self> {
        Ok(Self {
            id: RunId(row.int("id")?),
            job: row.text("job")?,
            params: row.json::<Params>("params")?.to_json(),
            key: row.get("run_key")?,
            set: Some(SetId(row.int("parent")?)).filter(|set| set.0 > 0),
            state: RunState::from_word(&row.text("state")?)?,
            queued: row.flag("is_queued")?,
            stalled: row.flag("is_stalled")?,
            created: moment(row.int("created")?),
            ended: row.get::<Option<i64>>("ended")?.map(moment),
            working_seconds: seconds(row.int("total_working")?),
            waiting_seconds: seconds(row.int("total_waiting")?),
            read: row.int("total_read")?,
            written: row.int("total_written")?,
            rejected: row.int("total_rejected")?,
            error: row.get("error")?,
        })
    }
}

impl RunFilter<'_> {
    /// The job is `$1`. The rest are numbers and our own words, and written out so that the server
    /// plans for the filters that there are.
    fn condition(&self) -> String {
        let mut all = vec![match self.job {
            Some(_) => "job = $1".to_owned(),
            None => "$1 IS NULL".to_owned(),
        }];
        let of_set = |set| format!("id IN (SELECT run FROM partwise_member WHERE parent = {set})");
        all.extend(self.set.map(of_set));
        all.extend(self.state.map(|state| format!("state = '{state}'")));
        all.extend(self.only_open.then(is_open));
        all.extend(self.only_outside_sets.then(|| "parent = 0".into()));
        all.extend(self.queued.map(|queued| format!("{IS_QUEUED} = {queued}")));
        let beyond = if self.oldest_first { '>' } else { '<' };
        all.extend(self.after.map(|run| format!("id {beyond} {run}")));
        all.join(" AND ")
    }
}

impl Store {
    pub async fn run_lines(&self, filter: RunFilter<'_>, limit: i64) -> Result<Vec<RunLine>> {
        let order = if filter.oldest_first { "ASC" } else { "DESC" };
        let sql = format!(
            "SELECT {} FROM partwise_run WHERE {} ORDER BY id {order} LIMIT $2",
            line_columns(),
            filter.condition()
        );
        let rows = self.rows(&sql, args![filter.job, limit]).await?;
        rows.iter().map(RunLine::of).collect()
    }

    pub async fn count_runs(&self, filter: RunFilter<'_>) -> Result<i64> {
        let condition = filter.condition();
        let sql = format!("SELECT count(*) AS runs FROM partwise_run WHERE {condition}");
        self.row(&sql, args![filter.job]).await?.int("runs")
    }

    /// The newest so many, and every older one that is open, but for those that are queued in a
    /// set. Newest first.
    pub async fn recent_runs(&self, job: Option<&str>, limit: i64) -> Result<Vec<RunId>> {
        let of_job = "job = coalesce($1, job)";
        let condition = format!(
            "{of_job} AND ({} AND NOT (parent > 0 AND {IS_QUEUED}) OR id IN (
                 SELECT id FROM partwise_run WHERE {of_job} ORDER BY id DESC LIMIT $2))",
            is_open()
        );
        let mut runs = self.run_ids(&condition, args![job, limit]).await?;
        runs.reverse();
        Ok(runs)
    }

    /// The same with each set in the place of its runs, and how many older entries are left out.
    pub async fn recent_entries(&self, job: Option<&str>, limit: i64) -> Result<(Vec<Entry>, i64)> {
        let is_open = is_open();
        let sql = format!(
            "SELECT id, is_set, entries FROM (
                 SELECT e.*, row_number() OVER (ORDER BY created DESC, id DESC) AS place,
                        count(*) OVER () AS entries
                 FROM (SELECT id, job, created, CAST(0 AS BIGINT) AS is_set, {is_open} AS is_open
                       FROM partwise_run WHERE parent = 0
                       UNION ALL SELECT id, job, created, 1,
                           id IN (SELECT parent FROM partwise_run WHERE {is_open})
                       FROM partwise_set s
                       WHERE EXISTS (SELECT 1 FROM partwise_member WHERE parent = s.id)) AS e
                 WHERE job = coalesce($1, job)) AS numbered
             WHERE place <= $2 OR is_open ORDER BY place"
        );
        let mut entries = Vec::new();
        let mut all = 0;
        for row in self.rows(&sql, args![job, limit]).await? {
            all = row.int("entries")?;
            entries.push(match row.flag("is_set")? {
                true => Entry::Set(SetId(row.int("id")?)),
                false => Entry::Run(RunId(row.int("id")?)),
            });
        }
        let left_out = all - entries.len() as i64;
        Ok((entries, left_out))
    }

    /// Newest first.
    pub async fn sets_of(&self, job: &str, limit: i64) -> Result<Vec<SetId>> {
        let sql = "SELECT id FROM partwise_set s
                   WHERE job = $1 AND EXISTS (SELECT 1 FROM partwise_member WHERE parent = s.id)
                   ORDER BY id DESC LIMIT $2";
        let rows = self.rows(sql, args![job, limit]).await?;
        rows.iter().map(|row| row.int("id").map(SetId)).collect()
    }

    /// The sets that have open runs. Newest first.
    pub async fn sets_with_open_runs(&self) -> Result<Vec<SetId>> {
        let sql = format!(
            "SELECT DISTINCT parent FROM partwise_run WHERE parent > 0 AND {} ORDER BY parent DESC",
            is_open()
        );
        let rows = self.rows(&sql, &[]).await?;
        rows.iter()
            .map(|row| row.int("parent").map(SetId))
            .collect()
    }

    /// By name, each with so many of its latest runs.
    pub async fn job_lines(&self, recent: i64) -> Result<Vec<JobLine>> {
        let sql = "SELECT job, count(*) AS runs, max(succeeded) AS succeeded
                   FROM partwise_run GROUP BY job";
        let mut jobs = std::collections::BTreeMap::new();
        for row in self.rows(sql, &[]).await? {
            let line = JobLine {
                name: row.text("job")?,
                runs: row.int("runs")?,
                last_success: row.get::<Option<i64>>("succeeded")?.map(moment),
                recent: Vec::new(),
            };
            jobs.insert(line.name.clone(), line);
        }
        let sql = format!(
            "SELECT {} FROM partwise_run WHERE id IN (
                 SELECT id FROM (
                     SELECT id, row_number() OVER (PARTITION BY job ORDER BY id DESC) AS place
                     FROM partwise_run) AS numbered
                 WHERE place <= $1)
             ORDER BY id DESC",
            line_columns()
        );
        for row in self.rows(&sql, args![recent]).await? {
            let run = RunLine::of(&row)?;
            if let Some(job) = jobs.get_mut(&run.job) {
                job.recent.push(run);
            }
        }
        Ok(jobs.into_values().collect())
    }
}
