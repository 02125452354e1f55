//! Notifications, from the change that they tell of until they have been delivered.

use std::time::Duration;

use partwise_base::{Error, Result, words};
use partwise_job::{JobFile, Occasion};
use serde::Serialize;

use super::Store;
use super::link::{Link, StoreRow, args};
use super::processes::alive;
use super::status::{moment, span};
use crate::env::Env;
use crate::{ProcessId, RunId};

words! {
    pub enum Delivery {
        Pending = "pending",
        Sent = "sent",
        GivenUp = "given_up",
    }
}

/// What one change has to tell.
pub struct Notifications<'a> {
    pub file: &'a JobFile,
    pub run: Option<RunId>,
    /// The process that has made the change. It has the job's variables, so it tries first.
    pub owner: &'a ProcessId,
    pub list: Vec<NewNotification>,
}

pub struct NewNotification {
    pub occasion: Occasion,
    /// Among the job's `[[notify]]`.
    pub place: usize,
    pub facts: serde_json::Value,
}

/// One that this process has taken, to send.
pub struct Notification {
    pub id: i64,
    pub uuid: String,
    pub job: String,
    pub run: Option<RunId>,
    pub occasion: String,
    /// The job's stored form.
    pub definition: String,
    pub place: usize,
    pub facts: serde_json::Value,
    pub tries: i64,
    pub age: Duration,
}

/// Which pending notifications a process takes.
#[derive(Clone, Copy)]
pub struct Due<'a> {
    /// Those of one job, or of all.
    pub job: Option<&'a str>,
    /// Takes those that have not been tried since then, even if they pause after that try.
    pub not_tried_since: Option<jiff::Timestamp>,
    pub limit: i64,
}

/// A job's notifications that are still to be sent.
pub struct Backlog {
    pub pending: i64,
    pub untried: i64,
    /// Why one of them has failed.
    pub error: Option<String>,
}

/// For operators.
#[derive(Serialize)]
pub struct NotificationStatus {
    pub id: i64,
    pub job: String,
    pub run: Option<i64>,
    pub event: String,
    /// Among the job's `[[notify]]`, from 1.
    pub place: i64,
    pub state: String,
    pub tries: i64,
    pub created: String,
    /// Why its last try has failed.
    pub error: Option<String>,
}

pub(super) async fn insert_notifications(
    link: &mut Link,
    env: &dyn Env,
    new: &Notifications<'_>,
) -> Result<()> {
    let sql = "INSERT INTO partwise_notification
                   (uuid, job, run, occasion, definition, place, facts, owner, created)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, {now})";
    for one in &new.list {
        let uuid = env.random_id().to_string();
        let definition = new.file.to_stored()?;
        let facts = one.facts.to_string();
        let values = args![
            &uuid,
            &new.file.job.name,
            new.run.map(|run| run.0),
            one.occasion.word(),
            &definition,
            one.place as i64,
            &facts,
            new.owner
        ];
        link.execute(sql, values).await?;
    }
    Ok(())
}

impl Store {
    /// The newest of the least tried come first, so that a backlog for a service which is down holds
    /// up no other. They stay this process's until it has said how they fared, or has died.
    pub async fn take_notifications(
        &self,
        process: &ProcessId,
        due: Due<'_>,
    ) -> Result<Vec<Notification>> {
        let is_free = format!(
            "state = 'pending' AND (owner = $1 OR NOT {})",
            alive("partwise_notification.owner")
        );
        // A try in the future was made before the store's clock stepped back.
        let choice = format!(
            "SELECT id FROM partwise_notification
             WHERE {is_free} AND job = coalesce($2, job)
               AND (tries = 0 OR tried < $3 OR {{now}} NOT BETWEEN tried AND tried + pause)
             ORDER BY tries, id DESC LIMIT $4"
        );
        let since = due.not_tried_since.map_or(0, |time| time.as_millisecond());
        let values = args![process, due.job, since, due.limit];
        // There is seldom any, and a question takes no lock.
        if self.rows(&choice, values).await?.is_empty() {
            return Ok(Vec::new());
        }
        let sql = format!(
            "UPDATE partwise_notification SET owner = $1 WHERE id IN ({choice}) AND {is_free}
             RETURNING *, {{now}} - created AS age"
        );
        let mut taken = Vec::new();
        for row in self.rows(&sql, values).await? {
            taken.push(Notification {
                id: row.int("id")?,
                uuid: row.text("uuid")?,
                job: row.text("job")?,
                run: row.get::<Option<i64>>("run")?.map(RunId),
                occasion: row.text("occasion")?,
                definition: row.text("definition")?,
                place: row.int("place")? as usize,
                facts: row.json("facts")?,
                tries: row.int("tries")?,
                age: span(row.int("age")?),
            });
        }
        taken.sort_by_key(|notification| notification.id);
        Ok(taken)
    }

    /// Notes a try. What is still pending is free for any process after the pause.
    pub async fn note_delivery(
        &self,
        notification: &Notification,
        delivery: Delivery,
        failure: Option<&Error>,
        pause: Duration,
    ) -> Result<()> {
        let sql = "UPDATE partwise_notification SET state = $3, error = $4, pause = $5,
                       tries = tries + 1, tried = {now}, owner = NULL,
                       definition = CASE $3 WHEN 'pending' THEN definition ELSE '' END,
                       facts = CASE $3 WHEN 'pending' THEN facts ELSE 'null' END
                   WHERE id = $1 AND uuid = $2 AND state = 'pending'";
        let values = args![
            notification.id,
            &notification.uuid,
            delivery.word(),
            failure.map(|cause| cause.message.as_str()),
            pause
        ];
        self.execute(sql, values).await.map(drop)
    }

    pub async fn backlog(&self, job: &str) -> Result<Backlog> {
        let sql = "SELECT count(*) AS pending, count(CASE tries WHEN 0 THEN 1 END) AS untried,
                          max(error) AS error
                   FROM partwise_notification WHERE state = 'pending' AND job = $1";
        let row = self.row(sql, args![job]).await?;
        Ok(Backlog {
            pending: row.int("pending")?,
            untried: row.int("untried")?,
            error: row.get("error")?,
        })
    }

    /// Those of one run; or else those of the last day or two that have failed. Newest first.
    pub async fn notifications(&self, run: Option<RunId>) -> Result<Vec<NotificationStatus>> {
        let condition = match run {
            Some(_) => "run = $1",
            None => {
                "$1 = 0 AND error IS NOT NULL AND (state = 'pending' OR tried > {now} - 86400000)"
            }
        };
        let sql = format!(
            "SELECT id, job, run, occasion, place, state, tries, created, error
             FROM partwise_notification WHERE {condition} ORDER BY id DESC LIMIT 20"
        );
        let status = |row: &StoreRow| {
            Ok(NotificationStatus {
                id: row.int("id")?,
                job: row.text("job")?,
                run: row.get("run")?,
                event: row.text("occasion")?,
                place: row.int("place")? + 1,
                state: row.text("state")?,
                tries: row.int("tries")?,
                created: moment(row.int("created")?),
                error: row.get("error")?,
            })
        };
        let rows = self.rows(&sql, args![run.map_or(0, |run| run.0)]).await?;
        rows.iter().map(status).collect()
    }

    /// None that is still to be sent.
    pub async fn prune_notifications(&self, older_than: Duration) -> Result<()> {
        let sql = "DELETE FROM partwise_notification
                   WHERE state <> 'pending' AND created <= {now} - $1";
        self.execute(sql, args![older_than]).await.map(drop)
    }
}
