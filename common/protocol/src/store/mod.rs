//! The state store: the only SQL against the state schema, each query written once.

mod claims;
mod link;
mod migrate;
mod partials;
mod processes;
mod rejects;
mod runs;
mod schedules;
pub mod status;
mod steps;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use claims::{Claim, Ending, Gate, Held};
use link::{Link, Pool};
pub use processes::Process;
pub use runs::{Driving, NewRun, Reopening, Run, RunRow, RunState};
pub use schedules::Schedule;
pub use steps::{PossibleCommits, StepRow, StepState, Unfinished};

use crate::Result;

#[derive(Clone)]
pub struct Store {
    pool: Arc<Pool>,
    id: Arc<str>,
}

impl Store {
    pub const DEFAULT_FILE: &str = ".partwise/state.db";

    /// Opens and migrates it. Connections belong to the runtime that calls this.
    pub async fn open(url: Option<&str>) -> Result<Self> {
        let pool = Arc::new(Pool::new(url)?);
        let id = migrate::migrate(&pool).await?.into();
        Ok(Self { pool, id })
    }

    /// Tells this store from every other, for the broker's queues and the ledger.
    pub fn id(&self) -> &str {
        &self.id
    }

    fn file(&self) -> Option<&Path> {
        self.pool.file.as_deref()
    }

    /// Where processes that share a SQLite store show that they are alive.
    fn lock_file(&self, process: &str) -> Option<PathBuf> {
        self.file()
            .map(|file| file.with_added_extension("locks").join(process))
    }

    async fn link(&self) -> Result<Link> {
        self.pool.link().await
    }

    async fn begin(&self) -> Result<Link> {
        let mut link = self.link().await?;
        link.begin().await?;
        Ok(link)
    }
}

/// An enum that the store and JSON hold as a lower-case word.
macro_rules! states {
    ($name:ident { $($state:ident = $word:literal),+ }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($state),+ }

        impl $name {
            pub fn word(self) -> &'static str {
                match self { $(Self::$state => $word),+ }
            }

            fn named(word: String) -> crate::Result<Self> {
                match word.as_str() {
                    $($word => Ok(Self::$state),)+
                    _ => Err(crate::error!(Permanent, "the state {word:?} is from a newer Partwise; upgrade this one")),
                }
            }
        }
    };
}
use states;
