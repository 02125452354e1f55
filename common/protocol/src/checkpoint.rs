//! How far a partition has come. The JSON of these types is the ledger's stored format.

use partwise_job::Step;
use partwise_plan::{Cursor, Phase};
use partwise_sql::Edge;
use serde::{Deserialize, Serialize};

use crate::PartitionId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub read: i64,
    pub filtered: i64,
    pub rejected: i64,
    pub written: i64,
    pub aggregated: i64,
    /// From the source by a move, or from the target by `mirror` and `replace`.
    #[serde(default)]
    pub deleted: i64,
}

impl Counts {
    /// Whether every row that a step's scan has read has gone somewhere. Whatever a processor makes
    /// of a row counts as that one row.
    pub fn balance(&self, step: &Step) -> bool {
        let kept = self.read - self.filtered - self.rejected;
        if step.aggregates() {
            // Beside totals, a row that is written is aggregated too.
            kept == self.aggregated && self.written <= kept
        } else {
            kept == self.written
        }
    }

    /// For rows of a move whose copies have been withdrawn.
    pub fn take_back_moved(&mut self, rows: usize) {
        self.read -= rows as i64;
        self.written -= rows as i64;
        self.deleted -= rows as i64;
    }
}

fn is_zero(number: &i64) -> bool {
    *number == 0
}

/// All that a new owner needs in order to go on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checkpoint {
    /// How many chunks have committed.
    pub sequence: i64,
    #[serde(rename = "position")]
    pub cursor: Cursor,
    pub counts: Counts,
    /// The sum of their rejects' digests, which says which rows those are.
    pub reject_digests: i64,
    /// How many blobs those chunks have left in the store.
    #[serde(skip_serializing_if = "is_zero")]
    pub blobs: i64,
    /// The sum of those blobs' checksums. Only the ledger keeps it: it does not go back in time
    /// with the store, which may then hold a dead try's blobs in the place of these.
    #[serde(skip_serializing_if = "is_zero")]
    pub blob_digests: i64,
    /// The plan's id and the scope's digest, which say what the cursor is a place in.
    /// Format 1 has neither.
    pub plan: Option<(String, u32)>,
    /// Every cut of the scope, so that one which the store has lost can be made again.
    pub splits: Vec<Split>,
}

/// The keys after an edge now belong to another partition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    pub at: Edge,
    pub child: PartitionId,
}

/// Where a partition's checkpoint is committed: always together with what its chunks write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeper {
    /// In the target database, with the rows. The store has a copy, which may be behind. Beside
    /// rows, a chunk's sums go to the store first, and count only if the checkpoint has them.
    Ledger,
    /// In the state store, with the blobs if there are any.
    Store,
}

impl Keeper {
    pub fn of(step: &Step, phase: Phase) -> Self {
        let writes_to_target = match phase {
            Phase::Scan => step.scans_to_target(),
            Phase::Check | Phase::Delete => false,
            Phase::Merge | Phase::Publish => true,
        };
        if writes_to_target && step.ledger().is_some() {
            Self::Ledger
        } else {
            Self::Store
        }
    }
}
