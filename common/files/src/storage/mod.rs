//! Where files are kept: on a disk, or in a bucket. A path that begins with `s3://` is in a bucket.

mod bucket;
mod client;
mod local;
mod upload;

use std::io::{Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub use bucket::check_bucket;
pub use client::check_object_name;
pub use local::{LocalDisk, open_for_writing};
use partwise_base::{Error, Result, bail, error};
use serde::{Deserialize, Serialize};

use crate::{Member, Pattern};

const BUCKET_SCHEME: &str = "s3://";

pub fn is_in_a_bucket(path: &Path) -> bool {
    path.to_string_lossy().starts_with(BUCKET_SCHEME)
}

/// A path as a job spells it, from the root. A relative one starts at `folder`.
pub fn resolve(folder: &Path, text: &str) -> Result<PathBuf> {
    if text.starts_with(BUCKET_SCHEME) {
        return Ok(text.into());
    }
    let is_a_scheme = |it: &str| it.len() > 1 && it.chars().all(char::is_alphanumeric);
    if let Some((scheme, _)) = text.split_once("://").filter(|it| is_a_scheme(it.0)) {
        bail!(
            Usage,
            "{scheme}:// is no place for files; give a folder, or a bucket as s3://name/"
        );
    }
    Ok(folder.join(text))
}

/// Only the simulator sets it.
pub static SIMULATED_STORAGE: OnceLock<&'static dyn Storage> = OnceLock::new();

pub fn storage(path: &Path) -> &'static dyn Storage {
    if let Some(simulated) = SIMULATED_STORAGE.get() {
        *simulated
    } else if is_in_a_bucket(path) {
        &bucket::Buckets
    } else {
        &local::LocalDisk
    }
}

/// A file as it was when it was listed. Its JSON is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileEntry {
    /// From the folder that the pattern starts in, which may come from the environment.
    pub name: String,
    pub bytes: u64,
    /// Microseconds from 2000.
    pub modified: i64,
    /// An object's ETag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    /// For a file in a zip, whose size, time and tag are then those above.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<Member>,
}

impl FileEntry {
    /// The name of what is in the storage: the file, or its zip.
    pub fn stored_name(&self) -> &str {
        let end = self.member.as_ref().map(|member| member.name_of_zip);
        &self.name[..end.unwrap_or(self.name.len())]
    }

    /// What is in the storage.
    pub fn stored(&self) -> Self {
        Self {
            name: self.stored_name().into(),
            member: None,
            ..self.clone()
        }
    }

    /// How many bytes reading it takes from the storage.
    pub fn stored_bytes(&self) -> u64 {
        self.member
            .as_ref()
            .map_or(self.bytes, |it| it.packed_bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.member.as_ref().map_or(self.bytes, |it| it.bytes) == 0
    }

    pub fn is_same_version(&self, other: &Self) -> bool {
        (self.bytes, self.modified, &self.tag) == (other.bytes, other.modified, &other.tag)
    }
}

pub trait Storage: Send + Sync {
    /// In order of name.
    fn list(&self, pattern: &Pattern) -> Result<Vec<FileEntry>>;
    /// `None` if no file has that name.
    fn stat(&self, folder: &Path, name: &str) -> Result<Option<FileEntry>>;
    /// Fails if the file is no longer that version. On a disk, it may yet change while it is read.
    fn read(
        &self,
        path: &Path,
        version: &FileEntry,
        range: Range<u64>,
    ) -> Result<Box<dyn Read + Send>>;
    /// For a name that nobody else writes, and nobody reads until this has returned.
    fn put(&self, path: &Path, bytes: &[u8]) -> Result<()>;
    /// `None` if it is not there.
    fn get(&self, path: &Path) -> Result<Option<Vec<u8>>>;
    /// A file that is already gone is a success.
    fn delete(&self, path: &Path) -> Result<()>;
    /// With all that is in it.
    fn delete_folder(&self, folder: &Path) -> Result<()>;
    /// Begins a file that nobody sees until it is published.
    fn draft(&self, path: &Path, name: DraftName<'_>) -> Result<Box<dyn Draft>>;
    /// The drafts that a run has left in a folder, and in those up to `depth` below it.
    fn drafts(&self, folder: &Path, depth: usize, run: &str) -> Result<Vec<PathBuf>>;
    /// Afterwards its writer cannot publish it.
    fn discard_draft(&self, draft: &Path) -> Result<()>;
}

/// Dropped before it is published, it removes itself.
pub trait Draft: Write + Send {
    /// Ends the writing and makes it durable, so that publishing has little left that can fail.
    /// Afterwards it holds no buffer and no descriptor. Returns its size.
    fn finish(&mut self) -> Result<u64>;
    /// Replaces any file of that name, whole or not at all.
    fn publish(self: Box<Self>) -> Result<()>;
    /// As dropping it does, but it waits until that is done.
    fn discard(self: Box<Self>) -> Result<()>;
}

/// A late clean-up may remove a live draft. The next try makes it anew.
pub fn draft_is_gone() -> Error {
    error!(Transient, "its hidden draft has been removed")
}

pub fn changed_while_read() -> Error {
    error!(
        Permanent,
        "the file changed while it was read; when it is whole, run again"
    )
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

    pub fn of(self, file: &str) -> String {
        let run = Self::tag(self.run);
        format!(".{file}.{run}.{}.partial", Self::tag(self.writer))
    }

    pub fn beside(self, path: &Path) -> PathBuf {
        path.with_file_name(self.of(&file_name(path)))
    }

    /// The name of the file that a run's draft is to become. `None` for any other name.
    pub(crate) fn file_of<'n>(name: &'n str, run: &str) -> Option<&'n str> {
        let inner = name.strip_prefix('.')?.strip_suffix(".partial")?;
        let (file, tag) = inner.rsplit_once('.')?.0.rsplit_once('.')?;
        (tag == Self::tag(run)).then_some(file)
    }
}

pub(crate) fn file_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}
