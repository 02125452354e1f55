//! Users' files, behind two seams: [`Storage`] is where they are, and [`Format`] what they hold.
//!
//! All of it blocks. A slot calls it directly, and other work through [`in_parallel`].
//!
//! Internal. Only the `partwise` crate is API.

mod archive;
mod cells;
mod csv;
mod cuts;
mod fixed;
mod format;
mod header;
mod input;
mod json;
mod moving;
mod output;
mod parallel;
mod parquet;
mod pass;
mod pattern;
pub mod seal;
mod sightings;
mod storage;
mod text;
mod trailer;
mod xlsx;
mod xml;

pub use archive::Member;
pub use csv::checksum_of_start;
pub use format::{Assembler, Encoder, Format, FoundColumn, Missed, Parsed, Reader, Reading};
pub use input::{Digests, InputFile};
pub use moving::{Moved, move_file, stat};
pub use output::{
    FinishedFile, NamedRows, Naming, OutputFile, RowsByName, assembler, encoder, other_columns,
};
pub use parallel::{in_parallel, off_thread};
pub use pass::{FileCut, Offsets, Pass, Progress, Slice, check_as_read};
pub use pattern::{Pattern, stored_name};
pub use storage::{
    Draft, DraftName, FileEntry, LocalDisk, SIMULATED_STORAGE, Storage, check_bucket,
    check_object_name, draft_is_gone, is_in_a_bucket, open_for_writing, resolve, storage,
};
pub use trailer::check_trailer;
