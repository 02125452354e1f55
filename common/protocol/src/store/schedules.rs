//! Jobs that start by the clock.

use super::link::args;
use super::runs::insert_run;
use super::{NewRun, Store};
use crate::job::JobFile;
use crate::{Result, error};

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
        instant(
            self.link()
                .await?
                .row("SELECT {now} AS now", &[])
                .await?
                .int("now")?,
        )
    }

    /// Adding the same again takes the job as it is now, and keeps what is due.
    pub async fn add_schedule(&self, new: &Schedule) -> Result<i64> {
        let sql = "INSERT INTO partwise_schedule (job, cron, params, definition, catch_up, due) VALUES ($1, $2, $3, $4, $5, $6)
                   ON CONFLICT (job, cron, params) DO UPDATE SET definition = $4, catch_up = $5, error = NULL RETURNING id";
        let name = new.file.name();
        let params = serde_json::to_string(&new.params)?;
        let definition = new.file.to_stored()?;
        self.link()
            .await?
            .row(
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

    pub async fn schedules(&self, only_due: bool) -> Result<Vec<Schedule>> {
        let sql = "SELECT * FROM partwise_schedule WHERE due <= {now} OR $1 = 0 ORDER BY id";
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
        self.link()
            .await?
            .rows(sql, args![only_due])
            .await?
            .iter()
            .map(schedule)
            .collect()
    }

    /// By its number, or all those of a job by its name. Returns how many went.
    pub async fn remove_schedule(&self, which: &str) -> Result<u64> {
        self.link()
            .await?
            .execute(
                "DELETE FROM partwise_schedule WHERE CAST(id AS TEXT) = $1 OR job = $1",
                args![which],
            )
            .await
    }

    /// Makes a firing's run and moves the schedule on, both or neither.
    pub async fn fire(
        &self,
        schedule: &Schedule,
        next: jiff::Timestamp,
        run: NewRun<'_>,
    ) -> Result<Option<i64>> {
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
        let id = insert_run(&mut link, run).await?;
        link.commit().await?;
        Ok(id)
    }

    pub async fn note_schedule_error(&self, schedule: i64, cause: &str) -> Result<()> {
        self.link()
            .await?
            .execute(
                "UPDATE partwise_schedule SET error = $2 WHERE id = $1",
                args![schedule, cause],
            )
            .await
            .map(drop)
    }
}
