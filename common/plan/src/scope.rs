//! What a partition covers and how far it has come. The JSON of these types is a stored format.

use std::fmt;

use partwise_base::{Error, Result, error, words};
use partwise_data::Value;
use partwise_data::aggregate::KeyRange;
use partwise_files::{FileEntry, Slice};
use partwise_sql::{Edge, Page, Range};
use serde::{Deserialize, Serialize};

words! {
    /// A part of a step's work. Its tasks are partitions, all under the one protocol.
    #[derive(PartialOrd, Ord)]
    pub enum Phase {
        /// Reads the source. It writes rows to the target, or leaves blobs in the store.
        Scan = "scan",
        /// Before a parallel merge commits anything, looks for groups that would be one row.
        Check = "check",
        /// Merges the blobs by key range, and writes chunk by chunk.
        Merge = "merge",
        /// Writes all the outputs from the blobs, together or not at all. For `mirror` and `verify`, it
/// finds the target's extra rows.
Publish = "publish",
/// After a move has published its files, takes their rows out of the source.
Delete = "delete",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Whole,
    Keys(Range),
    /// With `since`: a range of keys that belongs to the job. Its row in the ledger says what is left.
    Piece {
        id: i64,
        range: Range,
    },
    /// The rows that a partition of the scan has put into files.
    Exported {
        part: i64,
    },
    /// Of `paths`; and of `files`, in plans from before the store's format 5.
    Files(Vec<FileEntry>),
    Slices(Vec<FileSlice>),
    /// The origins of rejected rows.
    Replay(Vec<Vec<Value>>),
    /// The rejected lines of a file, with the seal of its other lines.
    Lines {
        file: String,
        lines: Vec<u64>,
        seal_of_rest: u64,
        /// Its name in the folder of `move_to`, if it is read there.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        moved_to: Option<String>,
    },
    /// Some groups of one of the step's writers.
    Groups {
        output: usize,
        range: KeyRange,
    },
    #[serde(rename = "merge")]
    Publish,
}

/// A file, or a range of its lines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileSlice {
    pub file: FileEntry,
    #[serde(default, skip_serializing_if = "Slice::is_whole")]
    pub slice: Slice,
    /// Whether it was cut from another version of the file, so that its offsets do not hold.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_other_version: bool,
    /// With `once`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<ReceiptId>,
}

/// Finds a receipt among those of its step: a digest of its file's name, and a random number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReceiptId(pub i64, pub i64);

impl FileSlice {
    pub fn whole(file: FileEntry) -> Self {
        Self {
            file,
            slice: Slice::default(),
            is_of_other_version: false,
            receipt: None,
        }
    }

    /// Where it lies in what is stored.
    pub fn bytes(&self) -> std::ops::Range<u64> {
        let range = self.slice.bytes(self.file.stored_bytes());
        range.start..range.end.max(range.start)
    }
}

impl fmt::Display for FileSlice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.file.name;
        let first = self.slice.first_line().max(1);
        match &self.slice.to {
            _ if self.slice.is_whole() => f.write_str(name),
            Some(end) => write!(f, "{name} [{first}, {})", end.line),
            None => write!(f, "{name} from {first}"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cursor {
    #[default]
    Start,
    Key(Edge),
    /// After the record on `line`, in one of the scope's files.
    Line {
        index: usize,
        line: u64,
        seal: Option<u64>,
    },
    /// The same, as the ledger's formats 1 and 2 have it: before `line`, in a CSV file.
    File {
        index: usize,
        /// `offset` and `crc` are of the decoded text that has been read.
        offset: u64,
        line: u64,
        crc: u32,
        /// The seal of the records that have been read, if it is known.
        #[serde(default)]
        seal: Option<u64>,
    },
    Index(usize),
    /// The sort key of the next group.
    Group(Vec<u8>),
    /// A move has written its last rows, and has yet to note that they have left their source.
    Settling,
    Done,
}

impl Cursor {
    /// How many of its scope's files have been read to their end.
    pub fn files_done(&self) -> usize {
        match self {
            Self::Line { index, .. } | Self::File { index, .. } => *index,
            Self::Done => usize::MAX,
            _ => 0,
        }
    }

    pub fn after(page: Page) -> Self {
        page.next.map_or(Self::Done, Self::Key)
    }
}

fn hash(value: &impl Serialize) -> u32 {
    crc32fast::hash(&serde_json::to_vec(value).unwrap_or_default())
}

impl Scope {
    /// The error for a scope or a cursor that the step's work cannot have made.
    pub fn misfit() -> Error {
        error!(
            Permanent,
            "the partition does not fit its step; start over with --fresh"
        )
    }

    /// For a step that reads `files`.
    pub fn slices(&self) -> Vec<FileSlice> {
        match self {
            Self::Files(files) => files.iter().cloned().map(FileSlice::whole).collect(),
            Self::Slices(slices) => slices.clone(),
            _ => Vec::new(),
        }
    }

    /// How many stored bytes it reads, which its progress is told by.
    pub fn bytes(&self) -> u64 {
        let Self::Slices(slices) = self else { return 0 };
        slices
            .iter()
            .map(|it| it.bytes().end - it.bytes().start)
            .sum()
    }

    pub fn is_replay(&self) -> bool {
        matches!(self, Self::Replay(_) | Self::Lines { .. })
    }

    /// Summed over a scan, inner edges cancel. So a split keeps the sum, and a gap does not.
    pub fn tiling(&self) -> u32 {
        match self {
            Self::Keys(range) => u32::from(range.from.is_none())
                .wrapping_add(hash(&(range.nulls, &range.from)))
                .wrapping_sub(hash(&(range.nulls, &range.to))),
            Self::Files(files) => hash(files),
            Self::Slices(slices) => hash(slices),
            Self::Piece { id, .. } => hash(id),
            Self::Whole => 1,
            Self::Replay(_)
            | Self::Lines { .. }
            | Self::Groups { .. }
            | Self::Exported { .. }
            | Self::Publish => 0,
        }
    }

    /// Names the scope in the ledger. It stays the same when a split cuts off the scope's end.
    pub fn digest(&self) -> u32 {
        match self {
            Self::Keys(range) => hash(&(range.nulls, &range.from)),
            other => hash(other),
        }
    }

    /// The part before an edge, and the part after it.
    pub fn split_at(&self, edge: &Edge) -> Result<(Self, Self)> {
        let Self::Keys(range) = self else {
            return Err(Self::misfit());
        };
        let kept = range.ending_at(edge.clone());
        let cut = range.starting_at(edge.clone());
        Ok((Self::Keys(kept), Self::Keys(cut)))
    }

    pub fn keys_left(&self, cursor: &Cursor) -> Result<Range> {
        match (self, cursor) {
            (Self::Keys(range), Cursor::Start) => Ok(range.clone()),
            (Self::Keys(range), Cursor::Key(edge)) => Ok(range.starting_at(edge.clone())),
            _ => Err(Self::misfit()),
        }
    }
}

fn show_key(edge: &Edge) -> String {
    let values: Vec<String> = edge
        .values
        .iter()
        .map(|value| value.cell().brief())
        .collect();
    match &values[..] {
        [one] => one.clone(),
        all => format!("({})", all.join(", ")),
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keys(Range {
                nulls: false,
                from: Some(from),
                to: Some(to),
            }) => {
                let open = if from.after { '(' } else { '[' };
                let close = if to.after { ']' } else { ')' };
                write!(f, "{open}{}, {}{close}", show_key(from), show_key(to))
            }
            Self::Keys(Range { nulls: true, .. }) => f.write_str("NULL keys"),
            Self::Files(_) | Self::Slices(_) => match &self.slices()[..] {
                [one] => one.fmt(f),
                [first, rest @ ..] => write!(f, "{first} and {} more", rest.len()),
                [] => f.write_str("no files"),
            },
            Self::Piece { range, .. } => Self::Keys(range.clone()).fmt(f),
            Self::Exported { part } => write!(f, "rows of partition {part}"),
            Self::Replay(origins) => write!(f, "replay of {}", origins.len()),
            Self::Lines { lines, .. } => write!(f, "replay of {}", lines.len()),
            Self::Groups { output, .. } => write!(f, "groups of writer {}", output + 1),
            Self::Whole | Self::Keys(_) => f.write_str("all"),
            Self::Publish => f.write_str("merge"),
        }
    }
}
