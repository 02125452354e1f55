//! A step's connections.

use std::collections::BTreeSet;

use partwise_base::{Context, Notice, Result, error};
use partwise_job::Step;
use partwise_sql::Database;

use crate::{BoundJob, Operation, StepPlan};

/// A step that reads and writes one database has two connections to it.
#[derive(Default)]
pub struct Sessions {
    pub source: Option<Database>,
    pub target: Option<Database>,
    /// For planning. A `lookup` at work has a connection of its own.
    pub lookups: Vec<Database>,
}

impl Sessions {
    pub async fn open(job: &BoundJob, step: &Step, notice: &Notice) -> Result<Self> {
        let mut sessions = Self::default();
        sessions.open_source(job, step, notice).await?;
        sessions.open_target(job, step, notice).await?;
        for name in step.lookup_databases() {
            let address = job.address_for(name, step)?;
            sessions
                .lookups
                .push(Database::open(&address, notice).await?);
        }
        Ok(sessions)
    }

    pub async fn open_source(
        &mut self,
        job: &BoundJob,
        step: &Step,
        notice: &Notice,
    ) -> Result<()> {
        open_if_needed(&mut self.source, step.source(), job, step, notice).await
    }

    pub async fn open_target(
        &mut self,
        job: &BoundJob,
        step: &Step,
        notice: &Notice,
    ) -> Result<()> {
        let is_new = self.target.is_none();
        open_if_needed(&mut self.target, step.target(), job, step, notice).await?;
        if let Some(target) = self.target.as_mut().filter(|_| is_new && step.verifies()) {
            target.forbid_writes().await?;
        }
        Ok(())
    }

    pub async fn close(self) {
        let own = self.source.into_iter().chain(self.target);
        for database in own.chain(self.lookups) {
            database.close().await;
        }
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Database> {
        let own = self.source.iter_mut().chain(&mut self.target);
        own.chain(&mut self.lookups)
    }

    /// Refuses the statements that a pooler could not carry. Returns warnings, of the URLs too.
    pub(crate) fn check_fit_for(&mut self, plan: &StepPlan) -> Result<BTreeSet<String>> {
        let mut warnings: BTreeSet<_> =
            self.all().filter_map(|it| it.address().warning()).collect();
        let Some(target) = &self.target else {
            return Ok(warnings);
        };
        let is_outside = matches!(&plan.operation, Operation::Sql(sql) if sql.commits_by_itself);
        for (statement, number) in plan.statements().into_iter().zip(1..) {
            let place = || format!("statement {number}");
            match is_outside {
                true => warnings.extend(target.check_outside(statement).at(place)?),
                false => target.check_inside(statement).at(place)?,
            }
        }
        Ok(warnings)
    }

    /// A standby or a clone has the same fingerprint, but another stamp.
    pub(crate) async fn are_one_database(&mut self) -> Result<bool> {
        let (Some(source), Some(target)) = (&mut self.source, &mut self.target) else {
            return Ok(false);
        };
        if source.address().url == target.address().url {
            return Ok(true);
        }
        Ok(source.fingerprint().await? == target.fingerprint().await?
            && source.crash_stamp().await? == target.crash_stamp().await?)
    }

    /// The connection to the table that the step is partitioned by.
    pub fn partitioned(&mut self) -> Result<&mut Database> {
        let database = self.source.as_mut().or(self.target.as_mut());
        database.ok_or_else(|| error!(Permanent, "the step has no database"))
    }
}

async fn open_if_needed(
    session: &mut Option<Database>,
    name: Option<&str>,
    job: &BoundJob,
    step: &Step,
    notice: &Notice,
) -> Result<()> {
    match (session.as_mut(), name) {
        (Some(open), _) => open.report_to(notice),
        (None, Some(name)) => {
            *session = Some(Database::open(&job.address_for(name, step)?, notice).await?)
        }
        (None, None) => {}
    }
    Ok(())
}
