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
}

impl Counts {
    /// Whether every row that was read has gone somewhere.
    pub fn balance(&self) -> bool {
        self.read == self.filtered + self.rejected + self.written + self.aggregated
    }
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
    #[serde(skip)]
    pub blobs: i64,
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
    /// In the target database, with the rows. The store has a copy, which may be behind.
    Ledger,
    /// In the state store, with the blobs if there are any.
    Store,
}

impl Keeper {
    pub fn of(step: &Step, phase: Phase) -> Self {
        let writes_to_target = match phase {
            Phase::Scan => !step.scans_to_blobs(),
            Phase::Check => false,
            Phase::Merge | Phase::Publish => true,
        };
        if writes_to_target && step.target().is_some() {
            Self::Ledger
        } else {
            Self::Store
        }
    }
}
