//! How the coordinator and the workers agree on who does what, and on what has been done.
//! `docs/architecture.md` tells the whole of it, and [`Claim`] is where to start reading.
//!
//! Internal. Only the `partwise` crate is API.

mod checkpoint;
mod claim;
pub mod env;
pub mod events;
pub mod heartbeat;
mod ids;
pub mod ledger;
pub mod marks;
pub mod moves;
pub mod notes;
pub mod receipts;
mod reject;
mod states;
pub mod status;
pub mod stopwatch;
pub mod store;
pub mod transport;
pub mod work_thread;

pub use checkpoint::{Checkpoint, Counts, Keeper, Split};
pub use claim::{Claim, MOST_DIFFERENCES, Parting};
pub use ids::{PartitionId, ProcessId, RunId, SetId, StepId, Token};
pub use reject::Reject;
pub use states::{PartitionState, Role, RunState, StepState};
