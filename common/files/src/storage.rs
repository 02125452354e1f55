//! Where files are kept.

use std::io::{Read, Write};
use std::path::Path;

use partwise_base::Result;
use serde::{Deserialize, Serialize};

use crate::Pattern;

/// A file as it was when it was listed. Its JSON is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileEntry {
    /// From the folder that the pattern starts in, which may come from the environment.
    pub name: String,
    pub bytes: u64,
    /// Microseconds from 2000.
    pub modified: i64,
}

/// A name that ends in `.gz` is unpacked as it is read, and packed as it is written.
pub trait Storage: Send + Sync {
    /// In order of name.
    fn list(&self, pattern: &Pattern) -> Result<Vec<FileEntry>>;
    fn stat(&self, folder: &Path, name: &str) -> Result<FileEntry>;
    fn read(&self, path: &Path) -> Result<Box<dyn Read>>;
    /// Begins a file that nobody sees until it is published. Earlier tries' drafts are removed.
    fn draft(&self, path: &Path, name: DraftName<'_>) -> Result<Box<dyn Draft>>;
    /// Removes the drafts that a run has left in a folder, and in those up to `depth` below it.
    fn discard_drafts(&self, folder: &Path, depth: usize, run: &str) -> Result<()>;
}

/// Dropped before it is published, it removes itself.
pub trait Draft: Write {
    /// Ends the writing and makes it durable, so that publishing has little left that can fail.
    fn finish(&mut self) -> Result<()>;
    /// Replaces any file of that name, whole or not at all.
    fn publish(self: Box<Self>) -> Result<()>;
}

/// Each try has a draft of its own, so that a frozen worker cannot write into its successor's.
#[derive(Clone, Copy)]
pub struct DraftName<'a> {
    /// The run's UUID.
    pub run: &'a str,
    /// From 1.
    pub try_number: i64,
}

impl DraftName<'_> {
    fn tag(run: &str) -> &str {
        run.get(..8).unwrap_or(run)
    }

    pub fn of(self, file: &str) -> String {
        format!(
            ".{file}.{}.{}.partial",
            Self::tag(self.run),
            self.try_number
        )
    }

    pub fn earlier(self) -> impl Iterator<Item = Self> {
        (1..self.try_number).map(move |try_number| Self { try_number, ..self })
    }

    pub(crate) fn is_of_run(name: &str, run: &str) -> bool {
        let mut parts = name.rsplit('.');
        name.starts_with('.')
            && parts.next() == Some("partial")
            && parts.nth(1) == Some(Self::tag(run))
    }
}
