//! The job file: from TOML text to a checked [`Job`]. Nothing here reads a file or a database.
//!
//! Internal. Only the `partwise` crate is API.

mod build;
mod charset;
mod check;
mod each;
mod files;
mod grouping;
mod keys;
mod max_deletes;
mod mentions;
mod model;
mod notify;
mod now;
mod params;
mod parse;
mod process;
mod secrets;
mod span;
mod step;
mod template;

use std::path::{Path, PathBuf};

pub use charset::Charset;
pub use each::{MOST_RUNS, each_value};
pub use files::{FileField, FileRead, FileSet, FileWrite, PART, Packing, RUN};
pub use grouping::{GroupKey, Grouping, Operand};
use keys::JobKeys;
pub use keys::{
    Align, DeleteFile, Download, Each, FileColumn, FileFormat, FixedColumn, HeaderPlace, Http, Lag,
    LineEnd, MergeMode, Mode, NoMatch, OnMissing, Once, Positions, Trailer, TrailerField, Type,
    When, Widths,
};
pub use max_deletes::MaxDeletes;
pub use model::*;
pub use notify::{Notify, Occasion, texts_in};
pub use now::{Firings, Moment, Now};
pub use params::Params;
use partwise_base::Result;
pub use process::{BatchProgram, Lookup, LookupSource, Process};
use serde::{Deserialize, Serialize};
pub use span::Span;
pub use template::{Template, TemplatePlace, database_url};

pub const MOST_PARTITIONS: u64 = 1_000_000;
/// Why a statement that controls a transaction is refused.
pub const OWN_TRANSACTION: &str =
    "Partwise begins and ends each transaction itself; take out BEGIN, COMMIT and their kin";

/// A job that has passed the checks which need no database, with the file that it came from.
#[derive(Clone, Debug)]
pub struct JobFile {
    pub job: Job,
    /// Absolute.
    pub path: PathBuf,
    keys: JobKeys,
    /// Where each step begins.
    lines: Vec<usize>,
    /// How the store has it, if it came from there.
    stored: Option<String>,
}

/// A job in the store. Its JSON is a stored format.
#[derive(Deserialize, Serialize)]
struct StoredJob {
    job: JobKeys,
    path: PathBuf,
    lines: Vec<usize>,
}

impl JobFile {
    /// The names of a step's keys, at any depth, whose text has `{name}` or `:name`.
    pub fn keys_that_mention(&self, step: &Step, name: &str) -> Vec<String> {
        let keys = self.job.position(&step.name).map(|at| &self.keys.steps[at]);
        mentions::keys_with(&serde_json::json!(keys), name)
    }

    fn new(keys: JobKeys, path: PathBuf, lines: Vec<usize>) -> Result<Self> {
        secrets::hide(&keys);
        let job = build::job(&keys, &path)?;
        Ok(Self {
            job,
            path,
            keys,
            lines,
            stored: None,
        })
    }

    /// Where relative paths start.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }

    /// A step's place in the file, for a message.
    pub fn place(&self, step: usize) -> String {
        format!(
            "{}:{}",
            self.path.file_name().unwrap_or_default().display(),
            self.lines[step]
        )
    }

    /// A job that came from the store goes back as it was. An earlier release may have kept a value
    /// that this one would withhold, and its file may be gone.
    pub fn to_stored(&self) -> Result<String> {
        self.stored
            .clone()
            .map_or_else(|| self.without_secrets(), Ok)
    }

    /// The stored form, without the secrets that the file may spell out.
    pub fn without_secrets(&self) -> Result<String> {
        let job = secrets::withhold(self.keys.clone());
        let stored = StoredJob {
            job,
            path: self.path.clone(),
            lines: self.lines.clone(),
        };
        Ok(serde_json::to_string(&stored)?)
    }

    /// The checks are not made again: a later release may have more, and a run must still go on.
    pub fn from_stored(text: &str) -> Result<Self> {
        let StoredJob { job, path, lines } = serde_json::from_str(text)?;
        Ok(Self {
            stored: Some(text.into()),
            ..Self::new(job, path, lines)?
        })
    }
}

/// The job file's JSON Schema, for editors.
pub fn schema() -> serde_json::Value {
    schemars::schema_for!(JobKeys).to_value()
}
