//! Where files are kept.

use std::io::{Read, Write};
use std::path::Path;

use partwise_base::{Error, Result, error};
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
    /// Begins a file that nobody sees until it is published.
    fn draft(&self, path: &Path, name: DraftName<'_>) -> Result<Box<dyn Draft>>;
    /// Removes a run's drafts of one file, after which their writers cannot publish them.
    fn discard_drafts_of(&self, path: &Path, run: &str) -> Result<()>;
    /// Removes the drafts that a run has left in a folder, and in those up to `depth` below it.
    fn discard_drafts(&self, folder: &Path, depth: usize, run: &str) -> Result<()>;
}

/// Dropped before it is published, it removes itself.
pub trait Draft: Write {
    /// Removes the run's drafts of this file that were there when this one began.
    fn discard_earlier(&mut self) -> Result<()>;
    /// Ends the writing and makes it durable, so that publishing has little left that can fail.
    fn finish(&mut self) -> Result<()>;
    /// Replaces any file of that name, whole or not at all.
    fn publish(self: Box<Self>) -> Result<()>;
}

/// A late clean-up may remove a live draft. The next try makes it anew.
pub fn draft_is_gone() -> Error {
    error!(Transient, "its hidden draft has been removed")
}

/// No two writers share a draft's name, so a frozen one can neither write into its successor's
/// draft nor publish it.
#[derive(Clone, Copy)]
pub struct DraftName<'a> {
    /// The run's UUID.
    pub run: &'a str,
    /// A random id, which is new for every try.
    pub writer: &'a str,
}

impl DraftName<'_> {
    fn tag(id: &str) -> &str {
        id.get(..8).unwrap_or(id)
    }

    /// How the names of all of a run's drafts of one file begin.
    pub(crate) fn start(file: &str, run: &str) -> String {
        format!(".{file}.{}.", Self::tag(run))
    }

    pub fn of(self, file: &str) -> String {
        let start = Self::start(file, self.run);
        format!("{start}{}.partial", Self::tag(self.writer))
    }

    pub(crate) fn is_of_run(name: &str, run: &str) -> bool {
        let mut parts = name.rsplit('.');
        name.starts_with('.')
            && parts.next() == Some("partial")
            && parts.nth(1) == Some(Self::tag(run))
    }
}
