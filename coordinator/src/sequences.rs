//! Has a target's sequences go on above the ids that a step has copied.

use partwise_base::Result;
use partwise_plan::StepPlan;

use crate::step_task::StepTask;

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
