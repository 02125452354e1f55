//! The states of runs, steps and partitions. Their words are stored, and shown in JSON.

use partwise_base::words;

words! {
    pub enum RunState {
        Running = "running",
        Paused = "paused",
        Completed = "completed",
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

words! {
    pub enum StepState {
        Pending = "pending",
        Running = "running",
        /// It has failed or is cancelled, but a chunk of it could still commit.
        Stopping = "stopping",
        /// Only shown, and never stored: it is running, and its run is paused.
        Paused = "paused",
        Completed = "completed",
        Failed = "failed",
        Skipped = "skipped",
        Cancelled = "cancelled",
    }
}

words! {
    pub enum PartitionState {
        Pending = "pending",
        Running = "running",
        Completed = "completed",
        Failed = "failed",
    }
}

words! {
    /// The command that a process was started with.
    pub enum Role {
        Worker = "worker",
        Coordinator = "coordinator",
        Run = "run",
        Cancel = "cancel",
        /// A command that has no work to do, and sends the notifications that an earlier one left.
        Notify = "notify",
    }
}

macro_rules! serialize_as_word {
    ($($name:ident),+) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_str(self.word())
            }
        }
    )+};
}
serialize_as_word!(RunState, StepState, PartitionState, Role);

impl StepState {
    pub fn has_ended(self) -> bool {
        !matches!(
            self,
            Self::Pending | Self::Running | Self::Stopping | Self::Paused
        )
    }
}

/// What can happen to a partition.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Transition {
    Claim,
    Complete,
    Fail,
    /// It is handed back, taken back, or left for another try.
    Release,
    /// Its run is resumed.
    Reopen,
    /// Its database has lost some of its commits.
    Rewind,
}

impl Transition {
    /// The state before and the state after. Every statement that changes a partition's state
    /// takes both from here, and changes nothing unless it meets the first.
    pub fn states(self) -> (PartitionState, PartitionState) {
        use PartitionState::{Completed, Failed, Pending, Running};
        match self {
            Self::Claim => (Pending, Running),
            Self::Complete => (Running, Completed),
            Self::Fail => (Running, Failed),
            Self::Release => (Running, Pending),
            Self::Reopen => (Failed, Pending),
            Self::Rewind => (Completed, Pending),
        }
    }
}
