//! With `once` and a file for a target, no transaction covers both the output and the receipts.

use partwise_base::Result;
use partwise_plan::Sessions;
use partwise_protocol::receipts::{Owed, UNDER_WAY, Wanted};

use super::Loads;
use crate::step_task::StepTask;

/// For a step that stops while it publishes. If all its files are there, its input is loaded. If
/// not, someone may have fetched them already, and only a person can tell.
pub async fn settle_if_published(task: &StepTask) -> Result<()> {
    let step = task.step();
    if step.once().is_none() {
        return Ok(());
    }
    let plan_id = task.row.plan_id().unwrap_or_default();
    if !count_published(task).await?.is_whole() {
        return Ok(());
    }
    let mut loads = Loads::new(task.store(), &task.run, task.position)?;
    let no_database = &mut Sessions::default();
    let under_way = loads.find(Wanted::State(UNDER_WAY), no_database).await?;
    for mut receipt in under_way.into_iter().flat_map(|load| load.0) {
        if receipt.owed == Some(Owed::Files) && receipt.plan == plan_id {
            receipt.owed = None;
            loads.update(&receipt);
        }
    }
    loads.commit(no_database).await
}

/// Once a step that takes each row once has completed, no later one replaces or removes its files.
pub async fn forget_outputs(task: &StepTask) -> Result<()> {
    let step = task.step();
    let job = &task.run.job;
    for write in step.file_writes().filter(|_| step.takes_rows_once()) {
        let writer = job.writer_id(step, &job.naming(write)?)?;
        task.store().forget_published(&writer, None).await?;
    }
    Ok(())
}

/// The files that a step's plan was to publish.
#[derive(Default)]
pub struct Published {
    pub all: usize,
    /// Those that have their names.
    pub there: usize,
}

impl Published {
    /// With no record of its files, another run has published since, and nothing can be told.
    pub fn is_whole(&self) -> bool {
        self.all > 0 && self.there == self.all
    }
}

pub async fn count_published(task: &StepTask) -> Result<Published> {
    let job = &task.run.job;
    let mut files = Published::default();
    for write in task.step().file_writes() {
        let naming = job.naming(write)?;
        let pattern = naming.pattern()?;
        let published = task
            .store()
            .published(&job.writer_id(task.step(), &naming)?)
            .await?;
        for file in published
            .iter()
            .filter(|it| Some(&*it.plan_id) == task.row.plan_id())
        {
            let found = pattern.stat(&file.name)?;
            files.there += usize::from(found.is_some_and(|found| found.bytes == file.bytes));
            files.all += 1;
        }
    }
    Ok(files)
}
