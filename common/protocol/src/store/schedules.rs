//! Jobs that start by the clock.

use partwise_base::{Result, error};
use partwise_job::JobFile;

use super::link::args;
use super::sets::{insert_set, mark_filled};
use super::{NewRun, NewSet, Store};
use crate::RunId;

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
}

fn instant(millis: i64) -> Result<jiff::Timestamp> {
    jiff::Timestamp::from_millisecond(millis).map_err(|cause| error!(Permanent, "{cause}"))
}

impl Store {
    pub async fn now(&self) -> Result<jiff::Timestamp> {
        instant(self.row("SELECT {now} AS now", &[]).await?.int("now")?)
    }

    /// Adding the same again takes the job as it is now, and keeps what is due.
    pub async fn add_schedule(&self, new: &Schedule) -> Result<i64> {
        let sql = "INSERT INTO partwise_schedule (job, cron, params, definition, catch_up, due)
                   VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (job, cron, params)
                   DO UPDATE SET definition = $4, catch_up = $5, error = NULL RETURNING id";
        let name = new.file.job.name.clone();
        let params = serde_json::to_string(&new.params)?;
        let definition = new.file.to_stored()?;
        self.row(
            sql,
            args![
                &name,
                &new.cron,
                &params,
                &definition,
                new.catch_up,
                new.due.as_millisecond()
            ],
        )
        .await?
        .int("id")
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
    pub async fn fire(
        &self,
        schedule: &Schedule,
        next: jiff::Timestamp,
        set: Option<NewSet<'_>>,
        runs: Vec<NewRun<'_>>,
    ) -> Result<Vec<RunId>> {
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
        link.commit().await?;
        Ok(made)
    }

    pub async fn note_schedule_error(&self, schedule: i64, cause: &str) -> Result<()> {
        self.execute(
            "UPDATE partwise_schedule SET error = $2 WHERE id = $1",
            args![schedule, cause],
        )
        .await
        .map(drop)
    }
}
