//! Users' files, behind two seams: [`Storage`] is where they are, and [`Format`] what they hold.
//!
//! Internal. Only the `partwise` crate is API.

mod csv;
mod format;
mod local;
mod pattern;
pub mod seal;
mod storage;

use std::path::Path;

pub use format::{Bookmark, Encoder, Format, Parsed, Reader, Seek};
use partwise_job::{FileRead, FileWrite};
pub use pattern::Pattern;
pub use storage::{Draft, DraftName, FileEntry, Storage, draft_is_gone};

/// The storage that a path lies in.
pub fn storage(_path: &Path) -> &'static dyn Storage {
    &local::LocalDisk
}

pub fn format(read: &FileRead) -> Box<dyn Format> {
    Box::new(csv::CsvFormat::new(read))
}

pub fn encoder(write: &FileWrite) -> Box<dyn Encoder> {
    Box::new(csv::CsvEncoder::new(write))
}

fn is_gzip(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}
