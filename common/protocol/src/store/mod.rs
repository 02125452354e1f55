//! The state store: the only SQL against the state schema, each query written once.
//!
//! A transaction takes its locks in this order: the run, the step, the partition.

mod blobs;
mod claims;
mod databases;
mod endings;
mod files;
mod gauges;
mod history;
mod link;
mod listings;
mod migrate;
mod notifications;
mod pacing;
mod partitions;
mod pool;
mod processes;
mod receipts;
mod reject_search;
mod rejects;
mod reopen;
mod row;
mod runs;
mod schedules;
mod scratch;
mod sets;
mod splits;
mod status;
mod step_status;
mod steps;
mod times;
mod tries;
mod waits;
mod wire;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use blobs::{BlobRef, NewBlob};
pub use claims::{Choice, Held, Wanted};
pub use databases::KnownDatabase;
pub use endings::{Ending, Finished};
pub use files::{PublishedFile, StepFile};
pub use gauges::{Gauge, JobGauges};
pub use history::{Entry, JobLine, RunFilter, RunLine};
use link::Link;
pub use listings::{PartitionFilter, PartitionGroup, PartitionStatus, Stint, WorkerStatus};
pub use notifications::{
    Backlog, Delivery, Due, NewNotification, Notification, NotificationStatus, Notifications,
};
pub use pacing::{Gate, Rival, Share};
pub use partitions::{PossibleCommits, Ready, Unfinished};
use partwise_base::Result;
pub use pool::POSTGRES_CONNECTIONS;
use pool::Pool;
pub use processes::{Process, Slots};
pub use reject_search::{RejectFilter, RejectGroup, RejectStatus};
pub use rejects::{Replayable, Seal, WholeReject};
pub use reopen::{Reopening, Replay, Rewind};
pub use runs::{Driving, NewRun, Run, RunRow};
pub use schedules::{Firing, Missed, Schedule};
pub use sets::{Member, NewSet, SetRow, SetStatus};
pub use steps::{MorePartitions, StepRow};

use crate::ProcessId;
use crate::env::Env;

#[derive(Clone)]
pub struct Store {
    pool: Arc<Pool>,
    id: Arc<str>,
    /// Where this process would have blobs kept, if not in the store.
    scratch: Option<Arc<str>>,
}

impl Store {
    pub const DEFAULT_FILE: &str = ".partwise/state.db";

    /// Opens and migrates it. Connections belong to the runtime that calls this.
    pub async fn open(url: Option<&str>, env: Arc<dyn Env>) -> Result<Self> {
        let pool = Arc::new(Pool::new(url, env)?);
        let id = migrate::migrate(&pool).await?.into();
        Ok(Self {
            pool,
            id,
            scratch: None,
        })
    }

    /// Tells this store from every other, for the broker's queues and the ledger.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn env(&self) -> &dyn Env {
        &*self.pool.env
    }

    fn file(&self) -> Option<&Path> {
        self.pool.file.as_deref()
    }

    /// Where processes that share a SQLite store show that they are alive.
    fn lock_file(&self, process: &ProcessId) -> Option<PathBuf> {
        self.file()
            .map(|file| file.with_added_extension("locks").join(&process.0))
    }

    async fn link(&self) -> Result<Link> {
        Link::take(&self.pool).await
    }

    async fn begin(&self) -> Result<Link> {
        let mut link = self.link().await?;
        link.begin().await?;
        Ok(link)
    }

    /// One statement by itself. Returns how many rows it changed.
    async fn execute(&self, sql: &str, args: &[link::Arg<'_>]) -> Result<u64> {
        self.link().await?.execute(sql, args).await
    }

    async fn rows(&self, sql: &str, args: &[link::Arg<'_>]) -> Result<Vec<link::StoreRow>> {
        self.link().await?.rows(sql, args).await
    }

    async fn row(&self, sql: &str, args: &[link::Arg<'_>]) -> Result<link::StoreRow> {
        self.link().await?.row(sql, args).await
    }
}
