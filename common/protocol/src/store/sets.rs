//! Sets: the runs that one `each` or `--each` has made. Each is an ordinary run, and its set only
//! says how many are active at once.

use std::collections::BTreeMap;

use partwise_base::{Result, error};
use partwise_job::Job;
use serde::Serialize;

use super::Store;
use super::link::{Link, args};
use super::runs::IS_STALLED;
use super::status::{moment, seconds};
use crate::{RunId, RunState, SetId};

pub struct NewSet<'a> {
    pub job: &'a Job,
    pub identity: &'a str,
    pub generation: i64,
    pub title: &'a str,
    /// Whether it does again what runs outside it have completed.
    pub repeats: bool,
}

#[derive(Clone, Copy)]
pub struct SetRow {
    pub id: SetId,
    pub generation: i64,
    pub repeats: bool,
    /// Whether all its runs have been made.
    pub is_filled: bool,
}

pub struct Member {
    pub run: RunId,
    pub identity: String,
    pub state: RunState,
}

#[derive(Serialize)]
pub struct SetStatus {
    pub id: SetId,
    pub job: String,
    pub title: String,
    pub created: String,
    pub seconds: f64,
    /// These are sums over its runs.
    pub working_seconds: f64,
    pub rejected: i64,
    /// How many of its runs are stalled.
    pub stalled: i64,
    /// How many of its runs are in each state, by the state's word.
    pub runs: BTreeMap<&'static str, i64>,
}

impl SetStatus {
    /// That of its run which has come least far.
    pub fn state(&self) -> RunState {
        use RunState::{Cancelled, Completed, Failed, Paused, Running};
        let mut states = [Running, Failed, Paused, Cancelled].into_iter();
        states
            .find(|it| self.runs.contains_key(it.word()))
            .unwrap_or(Completed)
    }
}

/// The run takes the place of an earlier one of its identity.
pub(super) async fn join_set(link: &mut Link, set: SetId, run: RunId) -> Result<()> {
    let sql = "UPDATE partwise_run SET parent = $1, solitary = 0 WHERE id = $2";
    link.execute(sql, args![set, run]).await?;
    let sql = "INSERT INTO partwise_member (parent, identity, run)
               SELECT $1, identity, id FROM partwise_run WHERE id = $2
               ON CONFLICT (parent, identity) DO UPDATE SET run = excluded.run";
    link.execute(sql, args![set, run]).await.map(drop)
}

/// Where another launch has made this generation first, it is that one.
pub(super) async fn insert_set(link: &mut Link, new: &NewSet<'_>) -> Result<SetId> {
    let sql = "INSERT INTO partwise_set
                   (job, identity, generation, title, at_once, solitary, repeats, created)
               VALUES ($1, $2, $3, $4, $5, $6, $7, {now})
               ON CONFLICT (identity, generation) DO UPDATE SET at_once = $5, solitary = $6
               RETURNING id";
    let values = args![
        &new.job.name,
        new.identity,
        new.generation,
        new.title,
        i64::from(new.job.at_once),
        !new.job.overlap,
        new.repeats
    ];
    link.row(sql, values).await?.int("id").map(SetId)
}

pub(super) async fn mark_filled(link: &mut Link, set: SetId) -> Result<()> {
    let sql = "UPDATE partwise_set SET filled = 1 WHERE id = $1";
    link.execute(sql, args![set]).await.map(drop)
}

impl Store {
    pub async fn latest_set(&self, identity: &str) -> Result<Option<SetRow>> {
        let sql = "SELECT * FROM partwise_set WHERE identity = $1 ORDER BY generation DESC LIMIT 1";
        let Some(row) = self.rows(sql, args![identity]).await?.pop() else {
            return Ok(None);
        };
        Ok(Some(SetRow {
            id: SetId(row.int("id")?),
            generation: row.int("generation")?,
            repeats: row.flag("repeats")?,
            is_filled: row.flag("filled")?,
        }))
    }

    /// For a generation that is there, it takes the job's `at_once` and `overlap` as they are now.
    pub async fn save_set(&self, new: &NewSet<'_>) -> Result<SetId> {
        insert_set(&mut self.link().await?, new).await
    }

    pub async fn mark_filled(&self, set: SetId) -> Result<()> {
        mark_filled(&mut self.link().await?, set).await
    }

    pub async fn join_set(&self, set: SetId, run: RunId) -> Result<()> {
        let mut link = self.begin().await?;
        join_set(&mut link, set, run).await?;
        link.commit().await
    }

    pub async fn has_member(&self, set: SetId, identity: &str) -> Result<bool> {
        let sql = "SELECT run FROM partwise_member WHERE parent = $1 AND identity = $2";
        Ok(!self.rows(sql, args![set, identity]).await?.is_empty())
    }

    /// Oldest first.
    pub async fn members(&self, set: SetId) -> Result<Vec<Member>> {
        let sql = "SELECT r.id, r.identity, r.state FROM partwise_member m
                   JOIN partwise_run r ON r.id = m.run WHERE m.parent = $1 ORDER BY r.id";
        let mut members = Vec::new();
        for row in self.rows(sql, args![set]).await? {
            members.push(Member {
                run: RunId(row.int("id")?),
                identity: row.text("identity")?,
                state: RunState::from_word(&row.text("state")?)?,
            });
        }
        Ok(members)
    }

    /// The runs that are active, and those whose turn is next. None once the set has come to rest.
    pub async fn due_members(&self, set: SetId) -> Result<Vec<RunId>> {
        let condition = "id IN (
            SELECT id FROM partwise_run WHERE parent = $1 AND admitted = 1 AND state <> 'paused'
            UNION ALL SELECT id FROM (
                SELECT id FROM partwise_run WHERE parent = $1 AND ended IS NULL AND state <> 'paused'
                ORDER BY id LIMIT coalesce((SELECT at_once FROM partwise_set WHERE id = $1), 1)
            ) AS next)";
        self.run_ids(condition, args![set]).await
    }

    pub(super) async fn open_sets(&self) -> Result<Vec<SetId>> {
        let sql = "SELECT id FROM partwise_set s WHERE (
                       SELECT min(id) FROM partwise_run WHERE parent = s.id AND ended IS NULL) > 0";
        let rows = self.rows(sql, &[]).await?;
        rows.iter().map(|row| row.int("id").map(SetId)).collect()
    }

    pub(super) async fn delete_empty_sets(&self, job: &str) -> Result<()> {
        let sql = "DELETE FROM partwise_set WHERE job = $1 AND filled = 1 AND NOT EXISTS (
                       SELECT 1 FROM partwise_member WHERE parent = partwise_set.id)";
        self.execute(sql, args![job]).await.map(drop)
    }

    pub async fn set_status(&self, set: SetId) -> Result<SetStatus> {
        let sql = format!(
            "SELECT s.job, s.title, s.created, r.state, count(*) AS runs,
                    max(coalesce(r.ended, {{now}})) - s.created AS took,
                    CAST(sum(r.total_working) AS BIGINT) AS working,
                    CAST(sum(r.total_rejected) AS BIGINT) AS rejected,
                    count(CASE WHEN {IS_STALLED} THEN 1 END) AS stalled
             FROM partwise_set s JOIN partwise_member m ON m.parent = s.id
             JOIN partwise_run r ON r.id = m.run
             WHERE s.id = $1 GROUP BY s.job, s.title, s.created, r.state"
        );
        let rows = self.rows(&sql, args![set]).await?;
        let first = rows.first().ok_or_else(|| {
            error!(
                Usage[MissingObject],
                "there is no set {set} in this state store; `partwise status` lists the sets"
            )
        })?;
        let mut status = SetStatus {
            id: set,
            job: first.text("job")?,
            title: first.text("title")?,
            created: moment(first.int("created")?),
            seconds: 0.0,
            working_seconds: 0.0,
            rejected: 0,
            stalled: 0,
            runs: BTreeMap::new(),
        };
        for row in &rows {
            let state = RunState::from_word(&row.text("state")?)?;
            status.runs.insert(state.word(), row.int("runs")?);
            status.seconds = status.seconds.max(seconds(row.int("took")?));
            status.working_seconds += seconds(row.int("working")?);
            status.rejected += row.int("rejected")?;
            status.stalled += row.int("stalled")?;
        }
        Ok(status)
    }
}
