//! What a partition covers and how far it has come. The JSON of these types is a stored format.

use std::fmt;

use partwise_data::Value;
use serde::{Deserialize, Serialize};

/// A place between two keys: just before, or just after, all keys that begin with `values`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edge {
    pub values: Vec<Value>,
    pub after: bool,
}

impl Edge {
    pub fn before(values: Vec<Value>) -> Self {
        Self {
            values,
            after: false,
        }
    }

    pub fn after(values: Vec<Value>) -> Self {
        Self {
            values,
            after: true,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Range {
    /// The rows with a NULL in their key. The edges are then values of the primary key.
    pub nulls: bool,
    pub from: Option<Edge>,
    pub to: Option<Edge>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileEntry {
    /// From the folder that the pattern starts in, which may come from the environment.
    pub name: String,
    pub bytes: u64,
    /// Microseconds from 2000.
    pub modified: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Whole,
    Keys(Range),
    Files(Vec<FileEntry>),
    /// The origins of rejected rows.
    Replay(Vec<Vec<Value>>),
    Merge,
}

impl Scope {
    /// Summed over a step, inner edges cancel, so a split keeps the sum and a gap or overlap does not.
    pub fn tiling(&self) -> u32 {
        fn hash(value: &impl Serialize) -> u32 {
            crc32fast::hash(&serde_json::to_vec(value).unwrap_or_default())
        }
        match self {
            Self::Keys(range) => u32::from(range.from.is_none())
                .wrapping_add(hash(&(range.nulls, &range.from)))
                .wrapping_sub(hash(&(range.nulls, &range.to))),
            Self::Files(files) => hash(files),
            Self::Whole => 1,
            Self::Replay(_) | Self::Merge => 0,
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = |edge: &Edge| match &edge.values[..] {
            [one] => one.cell().brief(),
            all => {
                format!(
                    "({})",
                    all.iter()
                        .map(|value| value.cell().brief())
                        .collect::<Vec<_>>()
                        .join(", ")
                )
            }
        };
        match self {
            Self::Keys(Range {
                nulls: false,
                from: Some(from),
                to: Some(to),
            }) => {
                let open = if from.after { '(' } else { '[' };
                let close = if to.after { ']' } else { ')' };
                write!(f, "{open}{}, {}{close}", key(from), key(to))
            }
            Self::Keys(_) => f.write_str("NULL keys"),
            Self::Files(files) => match &files[..] {
                [one] => f.write_str(&one.name),
                [first, rest @ ..] => write!(f, "{} and {} more", first.name, rest.len()),
                [] => f.write_str("no files"),
            },
            Self::Replay(origins) => write!(f, "replay of {}", origins.len()),
            Self::Whole => f.write_str("all"),
            Self::Merge => f.write_str("merge"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Position {
    #[default]
    Start,
    Key(Edge),
    /// `offset` and `crc` are of the decoded text that has been read.
    File {
        index: usize,
        offset: u64,
        line: u64,
        crc: u32,
    },
    Index(usize),
    Done,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub read: i64,
    pub filtered: i64,
    pub rejected: i64,
    pub written: i64,
    pub aggregated: i64,
}

impl Counts {
    pub fn balance(&self) -> bool {
        self.read == self.filtered + self.rejected + self.written + self.aggregated
    }
}

/// All that a new owner needs in order to go on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// How many chunks have committed.
    pub sequence: i64,
    pub position: Position,
    pub counts: Counts,
}

#[derive(Clone, Debug)]
pub struct Reject {
    pub place: String,
    pub cause: String,
    /// What a replay finds the row by; nothing, if that might find one that was written.
    pub origin: Vec<Value>,
    pub row: serde_json::Value,
}

impl Reject {
    /// A long value is cut: the reject says where the whole is.
    pub fn of(batch: &partwise_data::Batch, row: usize, cause: &str) -> Self {
        let (flag, columns): (Vec<usize>, Vec<usize>) = batch
            .origin
            .iter()
            .partition(|&&at| batch.names[at] == TIED);
        let tied = flag
            .iter()
            .any(|&at| batch.columns[at].get(row).as_integer() == Some(1));
        let origin: Vec<Value> = columns
            .iter()
            .map(|&at| batch.columns[at].get(row).to_value())
            .collect();
        let names = columns.iter().map(|&at| batch.names[at].as_str());
        let place = names
            .zip(&origin)
            .filter(|(name, _)| !name.is_empty())
            .map(|(name, value)| match name {
                FILE => value.to_string(),
                LINE => format!("line {value}"),
                _ => format!("{name} = {}", value.cell().brief()),
            });
        let shown = |cell: partwise_data::Cell<'_>| match cell {
            partwise_data::Cell::Null => serde_json::Value::Null,
            partwise_data::Cell::Int(value) => value.into(),
            _ => cell
                .to_string()
                .chars()
                .take(1000)
                .collect::<String>()
                .into(),
        };
        Self {
            place: crate::environment::scrub(place.collect::<Vec<_>>().join(", ")),
            cause: crate::environment::scrub(cause.chars().take(2000).collect()),
            row: batch.names[..batch.visible]
                .iter()
                .cloned()
                .zip(batch.row(row).map(shown))
                .collect(),
            origin: if tied { Vec::new() } else { origin },
        }
    }
}

/// The names of the hidden columns that place a row in a file.
pub const FILE: &str = "\u{1}file";
pub const LINE: &str = "\u{1}line";
/// The hidden column that is 1 where other rows may share this one's key.
pub const TIED: &str = "\u{1}tied";
