//! With `since` or `delete`: a step's outputs count for later runs once they are published.

use partwise_base::Result;
use partwise_plan::StepPlan;
use partwise_protocol::marks::{Head, overtaken};
use partwise_protocol::notes::{Note, Notebook};

use crate::chunk::Chunk;

/// The step's head, as it will be when the plan begins to publish. Empty for any other step.
pub struct HeadChange(Option<(Notebook, Note<Head>)>);

impl HeadChange {
    /// Fails if another run has published rows that are in this one's blobs too.
    pub async fn of_step(plan: &StepPlan, chunk: &mut Chunk<'_>) -> Result<Self> {
        let Some(baseline) = &plan.layout.baseline else {
            return Ok(Self(None));
        };
        let notebook = Notebook::of(&plan.job, plan.step())?;
        let claim = chunk.claim();
        let mut head = notebook
            .head(&mut claim.book())
            .await?
            .ok_or_else(overtaken)?;
        let plan_id = claim.plan_id();
        if !head.value.has_published(plan_id) {
            head.value
                .check_not_publishing(Some(plan_id), &plan.step().name)?;
            head.value.begin(baseline, claim.run().id, plan_id)?;
        }
        Ok(Self(Some((notebook, head))))
    }

    /// Whether the plan's files were found to be all there when it was stopped.
    pub fn is_over(&self, chunk: &mut Chunk<'_>) -> bool {
        let plan_id = chunk.claim().plan_id();
        let head = self.0.as_ref().map(|(_, head)| &head.value);
        head.is_some_and(|head| head.has_published(plan_id))
    }

    /// Adds the head as it is to the claim's next commit.
    pub fn save(&mut self, chunk: &mut Chunk<'_>) -> Result<()> {
        if let Some((notebook, head)) = &mut self.0 {
            chunk
                .claim()
                .change_notes(notebook.changes(vec![head.update()?]));
        }
        Ok(())
    }

    pub fn finish(mut self, chunk: &mut Chunk<'_>) -> Result<()> {
        if let Some((_, head)) = &mut self.0 {
            head.value.finish();
        }
        self.save(chunk)
    }
}
