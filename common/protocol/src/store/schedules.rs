//! Jobs that start by the clock.

use std::collections::BTreeMap;
use std::time::Duration;

use partwise_base::{Result, error};
use partwise_job::JobFile;
use serde::Serialize;

use super::link::{Link, args};
use super::notifications::insert_notifications;
use super::sets::{insert_set, mark_filled};
use super::{NewRun, NewSet, Notifications, Store};
use crate::RunId;

/// For each schedule.
const MISSES_KEPT: i64 = 20;

#[derive(Clone, Debug)]
pub struct Schedule {
    pub id: i64,
    pub file: JobFile,
    pub cron: String,
    pub params: Vec<(String, String)>,
    pub catch_up: bool,
    /// The first firing that has made no run yet.
    pub due: jiff::Timestamp,
    pub error: Option<String>,
    /// Since when it has had an error, while it has one.
    pub failing_since: jiff::Timestamp,
    /// The latest firing that somebody has been told could not start.
    pub told: jiff::Timestamp,
}

/// Firings that have made no run, and never will. Its JSON is a promise to users.
#[derive(Clone, Serialize)]
pub struct Missed {
    #[serde(serialize_with = "as_text")]
    pub first: jiff::Timestamp,
    #[serde(serialize_with = "as_text")]
    pub last: jiff::Timestamp,
    pub firings: i64,
    pub cause: String,
}

/// All that one firing changes.
pub struct Firing<'a> {
    pub next: jiff::Timestamp,
    pub set: Option<NewSet<'a>>,
    pub runs: Vec<NewRun<'a>>,
    /// The earlier firings that it passes over.
    pub missed: Option<Missed>,
    pub notifications: Notifications<'a>,
}

fn as_text<S: serde::Serializer>(time: &jiff::Timestamp, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(time)
}

async fn note_missed(link: &mut Link, schedule: i64, missed: &Missed) -> Result<()> {
    let sql = "INSERT INTO partwise_missed (schedule, earliest, latest, firings, cause)
               VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
    let values = args![
        schedule,
        missed.first.as_millisecond(),
        missed.last.as_millisecond(),
        missed.firings,
        &missed.cause
    ];
    link.execute(sql, values).await?;
    let sql = "DELETE FROM partwise_missed WHERE schedule = $1 AND earliest NOT IN (
                   SELECT earliest FROM partwise_missed WHERE schedule = $1
                   ORDER BY earliest DESC LIMIT $2)";
    let forgetting = link.execute(sql, args![schedule, MISSES_KEPT]).await;
    forgetting.map(drop)
}

fn instant(millis: i64) -> Result<jiff::Timestamp> {
    jiff::Timestamp::from_millisecond(millis).map_err(|cause| error!(Permanent, "{cause}"))
}

impl Store {
    pub async fn now(&self) -> Result<jiff::Timestamp> {
        instant(self.row("SELECT {now} AS now", &[]).await?.int("now")?)
    }

    /// Adding the same again takes the job as it is now, and keeps what is due.
    pub async fn add_schedule(&self, new: &Schedule) -> Result<Schedule> {
        let sql = "INSERT INTO partwise_schedule (job, cron, params, definition, catch_up, due)
                   VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (job, cron, params)
                   DO UPDATE SET definition = $4, catch_up = $5, error = NULL
                   RETURNING id, due";
        let name = new.file.job.name.clone();
        let params = serde_json::to_string(&new.params)?;
        let definition = new.file.to_stored()?;
        let due = new.due.as_millisecond();
        let values = args![&name, &new.cron, &params, &definition, new.catch_up, due];
        let stored = self.row(sql, values).await?;
        Ok(Schedule {
            id: stored.int("id")?,
            // One that was there already keeps a firing that is overdue.
            due: instant(stored.int("due")?)?,
            ..new.clone()
        })
    }

    pub async fn schedules(&self) -> Result<Vec<Schedule>> {
        self.read_schedules("SELECT * FROM partwise_schedule ORDER BY id")
            .await
    }

    pub async fn due_schedules(&self) -> Result<Vec<Schedule>> {
        self.read_schedules("SELECT * FROM partwise_schedule WHERE due <= {now} ORDER BY id")
            .await
    }

    async fn read_schedules(&self, sql: &str) -> Result<Vec<Schedule>> {
        let schedule = |row: &super::link::StoreRow| {
            Ok(Schedule {
                id: row.int("id")?,
                file: JobFile::from_stored(&row.get::<String>("definition")?)?,
                cron: row.get("cron")?,
                params: row.json("params")?,
                catch_up: row.int("catch_up")? == 1,
                due: instant(row.int("due")?)?,
                error: row.get("error")?,
                failing_since: instant(row.int("failing_since")?)?,
                told: instant(row.int("told")?)?,
            })
        };
        self.rows(sql, &[]).await?.iter().map(schedule).collect()
    }

    /// By its number, or all those of a job by its name. Returns how many went.
    pub async fn remove_schedule(&self, which: &str) -> Result<u64> {
        self.execute(
            "DELETE FROM partwise_schedule WHERE CAST(id AS TEXT) = $1 OR job = $1",
            args![which],
        )
        .await
    }

    /// Makes a firing's runs and moves the schedule on, both or neither. It leaves out those that are
    /// there already.
    pub async fn fire(&self, schedule: &Schedule, firing: Firing<'_>) -> Result<Vec<RunId>> {
        let Firing {
            next,
            set,
            runs,
            missed,
            notifications,
        } = firing;
        let mut link = self.begin().await?;
        let sql = "UPDATE partwise_schedule SET due = $3, error = NULL WHERE id = $1 AND due = $2";
        link.must_change(
            sql,
            args![
                schedule.id,
                schedule.due.as_millisecond(),
                next.as_millisecond()
            ],
        )
        .await?;
        let mut parent = None;
        if let Some(set) = set {
            let id = insert_set(&mut link, &set).await?;
            mark_filled(&mut link, id).await?;
            parent = Some(id);
        }
        let mut made = Vec::new();
        for run in runs {
            made.extend(
                self.insert_run(&mut link, NewRun { set: parent, ..run })
                    .await?,
            );
        }
        if let Some(missed) = &missed {
            note_missed(&mut link, schedule.id, missed).await?;
        }
        insert_notifications(&mut link, self.env(), &notifications).await?;
        link.commit().await?;
        Ok(made)
    }

    /// `news` is a firing with the notifications that it cannot start. They count only for the first
    /// process that brings them.
    pub async fn note_schedule_error(
        &self,
        schedule: &Schedule,
        cause: &str,
        news: Option<(jiff::Timestamp, Notifications<'_>)>,
    ) -> Result<()> {
        let due = schedule.due.as_millisecond();
        let mut link = self.begin().await?;
        let sql = "UPDATE partwise_schedule SET error = $3,
                       failing_since = CASE WHEN error IS NULL THEN {now} ELSE failing_since END
                   WHERE id = $1 AND due = $2";
        link.must_change(sql, args![schedule.id, due, cause])
            .await?;
        if let Some((firing, notifications)) = news {
            let sql = "UPDATE partwise_schedule SET told = $2 WHERE id = $1 AND told < $2";
            let firing = firing.as_millisecond();
            if link.execute(sql, args![schedule.id, firing]).await? == 1 {
                insert_notifications(&mut link, self.env(), &notifications).await?;
            }
        }
        link.commit().await
    }

    /// By the schedules' ids, newest first.
    pub async fn missed_firings(&self) -> Result<BTreeMap<i64, Vec<Missed>>> {
        let sql = "SELECT * FROM partwise_missed ORDER BY earliest DESC";
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for row in self.rows(sql, &[]).await? {
            all.entry(row.int("schedule")?).or_default().push(Missed {
                first: instant(row.int("earliest")?)?,
                last: instant(row.int("latest")?)?,
                firings: row.int("firings")?,
                cause: row.text("cause")?,
            });
        }
        Ok(all)
    }

    /// A run that made up for one is pruned no sooner, so the advice to start it never outlives it.
    pub async fn prune_missed_firings(&self, older_than: Duration) -> Result<()> {
        let sql = "DELETE FROM partwise_missed WHERE latest <= {now} - $1";
        self.execute(sql, args![older_than]).await.map(drop)
    }
}
