//! With `once`: a step's files count as loaded when its outputs are published.

use partwise_base::{Context, Result, error};
use partwise_files::Progress;
use partwise_plan::ReceiptId;
use partwise_protocol::receipts::{Owed, Receipt};

use crate::chunk::Chunk;

/// Those that the publish task has to settle, each with how it ended.
pub struct Receipts(Vec<(ReceiptId, Progress)>);

impl Receipts {
    /// Fails if another run has loaded a file whose rows are in this one's blobs too.
    pub async fn of_step(chunk: &mut Chunk<'_>) -> Result<Self> {
        let claim = chunk.claim();
        let mut own = Vec::new();
        if claim.step().once().is_none() {
            return Ok(Self(own));
        }
        let step = claim.held().step;
        let known = claim.store().step_files(step).await?;
        let scopes = claim.store().scopes(step).await?;
        claim.check_still_held().await?;
        let slices = scopes.iter().flat_map(|(_, scope, _)| scope.slices());
        let is_withdrawn = |name: &str| known.get(name).is_some_and(|it| it.is_withdrawn);
        let read = slices.filter(|it| !is_withdrawn(it.file.stored_name()));
        let ids: Vec<ReceiptId> = read.filter_map(|it| it.receipt).collect();
        for receipt in claim
            .read_receipts(&ids)
            .await
            .at(|| "a file of the step")?
        {
            match receipt.progress {
                Some(progress) if receipt.plan == claim.plan_id() => {
                    own.push((receipt.id, progress))
                }
                // Its scan has met this receipt, and left the file out.
                Some(_) if claim.step().loads_by_chunks() => {}
                Some(_) => {
                    return Err(error!(
                        Permanent[LoadedElsewhere],
                        "run {} has loaded {} meanwhile; run again to go on without it",
                        receipt.run,
                        receipt.content.name
                    ));
                }
                None => own.push((receipt.id, Receipt::ENDED)),
            }
        }
        Ok(Self(own))
    }

    pub fn settle(&self, owed: Option<Owed>, chunk: &mut Chunk<'_>) {
        for (id, progress) in &self.0 {
            chunk.claim().change_receipt(*id, Some(*progress), owed);
        }
    }
}
