//! A file for each value. A scan cannot hold a file open for each, so its pieces have plain rows,
//! each with its file's name. The publish task sorts them by name on a temporary file.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use partwise_base::{Result, bail};
use partwise_data::{Batch, Cell, Field, Kind, Schema, sortkey};
use serde::{Deserialize, Serialize};

use super::{PIECE_BYTES, foreign_piece, other_columns};

/// The first byte of a piece. Then come its contents' length, its contents, and each file's rows.
const TAG: u8 = 4;

/// Its JSON is a stored format.
#[derive(Serialize, Deserialize)]
struct Contents {
    columns: Vec<(String, Kind)>,
    files: Vec<Section>,
}

#[derive(Serialize, Deserialize)]
struct Section {
    name: String,
    /// As a message shows them.
    values: String,
    bytes: usize,
}

fn check_same_values(name: &str, first: &str, second: &str) -> Result<()> {
    if first != second {
        bail!(
            Permanent,
            "the values {first} and {second} would share the file {name}; part their placeholders \
             with a / in `file`"
        );
    }
    Ok(())
}

/// The rows of one piece.
pub struct NamedRows {
    columns: Vec<(String, Kind)>,
    /// By name: its values, and its rows' cells.
    files: BTreeMap<String, (String, Vec<u8>)>,
    bytes: usize,
}

impl NamedRows {
    pub fn new(fields: &[Field]) -> Self {
        Self {
            columns: fields.iter().map(|it| (it.name.clone(), it.kind)).collect(),
            files: BTreeMap::new(),
            bytes: 0,
        }
    }

    /// `values` are those that the name is made of.
    pub fn push<'a>(
        &mut self,
        name: String,
        values: &[Cell<'_>],
        row: impl Iterator<Item = Cell<'a>>,
    ) -> Result<()> {
        // One value is all that its name says, so only several can clash.
        let values = match values {
            [_] => String::new(),
            _ => format!(
                "{:?}",
                values.iter().map(Cell::to_string).collect::<Vec<_>>()
            ),
        };
        match self.files.get(&name) {
            Some((first, _)) => check_same_values(&name, first, &values)?,
            None => self.bytes += name.len() + values.len(),
        }
        let (_, cells) = self.files.entry(name).or_insert((values, Vec::new()));
        let before = cells.len();
        row.for_each(|cell| sortkey::encode(cell, cells));
        self.bytes += cells.len() - before;
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= PIECE_BYTES
    }

    pub fn take_piece(&mut self) -> Result<Vec<u8>> {
        let mut rows = Vec::new();
        let mut files = Vec::new();
        for (name, (values, cells)) in std::mem::take(&mut self.files) {
            let bytes = cells.len();
            files.push(Section {
                name,
                values,
                bytes,
            });
            rows.extend(cells);
        }
        self.bytes = 0;
        let columns = self.columns.clone();
        let contents = serde_json::to_vec(&Contents { columns, files })?;
        let length = (contents.len() as u32).to_be_bytes();
        Ok([&[TAG][..], &length, &contents, &rows].concat())
    }
}

/// Where some rows of one name lie on the temporary file. The extent of the rows before them
/// stands in front, so only the last of each name is held in memory.
#[derive(Clone, Copy, Default)]
struct Extent {
    offset: u64,
    /// Zero for no rows.
    bytes: u64,
}

impl Extent {
    const BYTES: usize = 16;

    fn to_bytes(self) -> [u8; Self::BYTES] {
        (u128::from(self.offset) << 64 | u128::from(self.bytes)).to_be_bytes()
    }

    fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let both = u128::from_be_bytes(bytes);
        Self {
            offset: (both >> 64) as u64,
            bytes: both as u64,
        }
    }
}

/// The rows of all of a writer's pieces.
pub struct RowsByName {
    file: File,
    len: u64,
    columns: Option<Vec<(String, Kind)>>,
    last: BTreeMap<String, (String, Extent)>,
}

impl RowsByName {
    pub fn new() -> Result<Self> {
        Ok(Self {
            file: tempfile::tempfile()?,
            len: 0,
            columns: None,
            last: BTreeMap::new(),
        })
    }

    pub fn append(&mut self, piece: &[u8]) -> Result<()> {
        let split = || {
            let (length, rest) = piece.strip_prefix(&[TAG])?.split_first_chunk()?;
            rest.split_at_checked(u32::from_be_bytes(*length) as usize)
        };
        let (contents, mut rows) = split().ok_or_else(foreign_piece)?;
        let Contents { columns, files } = serde_json::from_slice(contents)?;
        if *self.columns.get_or_insert_with(|| columns.clone()) != columns {
            return Err(other_columns());
        }
        let mut out = Vec::new();
        for Section {
            name,
            values,
            bytes,
        } in files
        {
            let mut before = Extent::default();
            if let Some((first, last)) = self.last.get(&name) {
                check_same_values(&name, first, &values)?;
                before = *last;
            }
            let extent = Extent {
                offset: self.len + out.len() as u64,
                bytes: bytes as u64,
            };
            out.extend(before.to_bytes());
            out.extend(rows.split_off(..bytes).ok_or_else(foreign_piece)?);
            self.last.insert(name, (values, extent));
        }
        self.file.write_all_at(&out, self.len)?;
        self.len += out.len() as u64;
        Ok(())
    }

    pub fn names(&self) -> Vec<String> {
        self.last.keys().cloned().collect()
    }

    pub fn fields(&self) -> Vec<Field> {
        let columns = self.columns.iter().flatten();
        columns
            .map(|(name, kind)| Field::new(name, *kind))
            .collect()
    }

    /// Gives a name's rows, in the order in which they were appended.
    pub fn read(&self, name: &str, mut take: impl FnMut(&Batch) -> Result<()>) -> Result<()> {
        let mut extents = Vec::new();
        let mut extent = self.last.get(name).map(|it| it.1).unwrap_or_default();
        while extent.bytes > 0 {
            extents.push(extent);
            let mut before = [0; Extent::BYTES];
            self.file.read_exact_at(&mut before, extent.offset)?;
            extent = Extent::from_bytes(before);
        }
        let mut batch = Batch::new(Schema::new(self.fields()));
        for extent in extents.iter().rev() {
            crate::parallel::check_still_wanted()?;
            let mut bytes = vec![0; extent.bytes as usize];
            self.file
                .read_exact_at(&mut bytes, extent.offset + Extent::BYTES as u64)?;
            let mut cells = &bytes[..];
            batch.clear();
            while !cells.is_empty() {
                for column in &mut batch.columns {
                    sortkey::decode(&mut cells, column).ok_or_else(foreign_piece)?;
                }
                batch.end_row();
            }
            take(&batch)?;
        }
        Ok(())
    }
}
