//! PostgreSQL empties its unlogged tables after a crash, and the ledger would not show that.

use partwise_base::{Result, bail};
use partwise_plan::StepPlan;

use crate::step_task::StepTask;

/// Fails if a server has crashed, and so emptied its unlogged tables, since the run first used one.
pub(crate) async fn check_no_crash(task: &StepTask, plan: &StepPlan) -> Result<()> {
    for (name, table) in &plan.unlogged {
        let asking = async || {
            let mut database = task.connect(name).await?;
            let stamp = database.crash_stamp().await?;
            database.close().await;
            Ok(stamp.unwrap_or_default())
        };
        let stamp = task.retrying(asking).await?;
        let first = task
            .store()
            .first_crash_stamp(task.run.id, name, &stamp)
            .await?;
        if first.is_some_and(|first| first != stamp) {
            bail!(
                Permanent[EmptiedTable],
                "the server of database {name} has crashed or failed over during the run, which \
                 empties the unlogged table {table}; check what it holds, then start over with \
                 --fresh"
            );
        }
    }
    Ok(())
}
