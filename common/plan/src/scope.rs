//! What a partition covers and how far it has come. The JSON of these types is a stored format.

use std::fmt;

use partwise_base::{Error, Result, error, words};
use partwise_data::Value;
use partwise_data::aggregate::KeyRange;
use partwise_files::FileEntry;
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
        /// Writes all the outputs from the blobs, together or not at all.
        Publish = "publish",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Whole,
    Keys(Range),
    Files(Vec<FileEntry>),
    /// The origins of rejected rows.
    Replay(Vec<Vec<Value>>),
    /// The rejected lines of a file, with the seal of its other lines.
    Lines {
        file: String,
        lines: Vec<u64>,
        seal_of_rest: u64,
    },
    /// Some groups of one of the step's writers.
    Groups {
        output: usize,
        range: KeyRange,
    },
    #[serde(rename = "merge")]
    Publish,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cursor {
    #[default]
    Start,
    Key(Edge),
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
    Done,
}

impl Cursor {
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
            Self::Whole => 1,
            Self::Replay(_) | Self::Lines { .. } | Self::Groups { .. } | Self::Publish => 0,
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
            Self::Files(files) => match &files[..] {
                [one] => f.write_str(&one.name),
                [first, rest @ ..] => write!(f, "{} and {} more", first.name, rest.len()),
                [] => f.write_str("no files"),
            },
            Self::Replay(origins) => write!(f, "replay of {}", origins.len()),
            Self::Lines { lines, .. } => write!(f, "replay of {}", lines.len()),
            Self::Groups { output, .. } => write!(f, "groups of writer {}", output + 1),
            Self::Whole | Self::Keys(_) => f.write_str("all"),
            Self::Publish => f.write_str("merge"),
        }
    }
}
