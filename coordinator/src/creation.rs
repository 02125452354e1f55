//! What the coordinator does to a target's tables: it makes those of `create = true`, and has their
//! sequences go on above the ids that were copied.

use partwise_base::{Result, failpoint};
use partwise_plan::{Scope, Sessions, StepPlan};

use crate::step_task::StepTask;

pub async fn create_tables(plan: &StepPlan, sessions: &mut Sessions) -> Result<()> {
    for table in plan.new_tables() {
        let target = sessions.target.as_mut().ok_or_else(Scope::misfit)?;
        failpoint::reach("before-create")?;
        table.create(target).await?;
        failpoint::reach("after-create")?;
    }
    Ok(())
}

/// The rows are right either way, so a sequence that cannot be set is a warning.
pub async fn count_on(task: &StepTask, plan: &StepPlan) -> Result<()> {
    let Some((flow, name)) = plan.flow().zip(task.step().ledger()) else {
        return Ok(());
    };
    let numbered = flow.numbered_columns(task.step().has_free_columns());
    if numbered.is_empty() || !plan.job.address(name)?.dialect().traits().has_sequences {
        return Ok(());
    }
    for (table, column) in numbered {
        let counting = async || {
            let mut target = task.connect(name).await?;
            target.count_on(table, column).await?;
            target.close().await;
            Ok(())
        };
        if let Err(cause) = task.retrying(counting).await {
            let warning = format!(
                "the sequence of {}.{column} may be behind the ids that were copied, so the next \
                 insert could fail; grant this account SELECT and UPDATE on it: {cause}",
                table.name
            );
            task.store().warn(task.row.id, &warning).await?;
        }
    }
    Ok(())
}
