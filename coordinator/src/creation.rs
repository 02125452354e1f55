//! Makes the tables of `create = true`.

use partwise_base::{Result, failpoint};
use partwise_plan::{Scope, Sessions, StepPlan};

pub async fn create_tables(plan: &StepPlan, sessions: &mut Sessions) -> Result<()> {
    for table in plan.new_tables() {
        let target = sessions.target.as_mut().ok_or_else(Scope::misfit)?;
        failpoint::reach("before-create")?;
        table.create(target).await?;
        failpoint::reach("after-create")?;
    }
    Ok(())
}
