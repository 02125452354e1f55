//! Finds a file's header, which also tells its separator and where each wanted column is.

use std::collections::BTreeMap;
use std::path::Path;

use partwise_data::csv::{Scanned, Scanner};
use partwise_data::spelling::same_name;
use serde::{Deserialize, Serialize};

use super::Records;
use crate::job::{FileColumn, Place, Read, suggest};
use crate::{Result, bail};

const ROWS_SEARCHED: usize = 200;

/// A column to read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub column: FileColumn,
}

pub struct Header {
    /// Each field's place in a record.
    pub places: Vec<usize>,
    /// A record has at least this many cells.
    pub least: usize,
    /// A record has nothing in cells past this many.
    pub most: usize,
}

/// One way to read a row near the top of a file.
struct Candidate {
    delimiter: u8,
    /// Records up to and with this one.
    records: usize,
    cells: Vec<String>,
}

impl Field {
    fn spellings(&self) -> &[String] {
        match &self.column.from {
            Some(Place::Names(names)) => names.list(),
            _ => std::slice::from_ref(&self.name),
        }
    }

    fn places(&self, cells: &[String]) -> Vec<usize> {
        if let Some(Place::Position(position)) = self.column.from {
            return Some(usize::from(position.get()) - 1)
                .filter(|&at| at < cells.len())
                .into_iter()
                .collect();
        }
        let matching = |equal: fn(&str, &str) -> bool, name: &String| {
            (0..cells.len())
                .filter(|&at| equal(&cells[at], name))
                .collect()
        };
        let tries = self
            .spellings()
            .iter()
            .flat_map(|name| [matching(|a, b| a == b, name), matching(same_name, name)]);
        tries
            .into_iter()
            .find(|places: &Vec<usize>| !places.is_empty())
            .unwrap_or_default()
    }
}

impl Candidate {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

/// The rows that are not empty, under each separator that the file may have, likeliest first.
fn candidates(records: &mut Records, path: &Path, read: &Read) -> Result<Vec<Candidate>> {
    let delimiters = match read.delimiter {
        Some(delimiter) => vec![delimiter as u8],
        None if super::is_tsv(path) => b"\t,;|".into(),
        None if read.decimal == Some(',') => b";\t|,".into(),
        None => b",;\t|".into(),
    };
    let (text, whole) = records.head()?;
    let mut found = Vec::new();
    let mut fields = Vec::new();
    for delimiter in delimiters {
        let mut scanner = Scanner::new(delimiter);
        let mut start = 0;
        for records in 1..=ROWS_SEARCHED {
            let Scanned::Record { end, .. } =
                scanner.record(text.as_bytes(), start, whole, &mut fields)
            else {
                break;
            };
            let cells = fields
                .iter()
                .map(|field| field.text(text).trim().to_owned())
                .collect();
            found.extend(
                Some(Candidate {
                    delimiter,
                    records,
                    cells,
                })
                .filter(|row| row.filled() > 0),
            );
            start = end;
        }
    }
    Ok(found)
}

/// With no names to go by: the separator that cuts the most rows alike, and the first row that is no title.
fn widest(rows: &[Candidate]) -> Option<&Candidate> {
    let shape = |row: &Candidate| (row.delimiter, row.cells.len());
    let mut alike = BTreeMap::new();
    rows.iter()
        .for_each(|row| *alike.entry(shape(row)).or_insert(0) += 1);
    let usual = rows
        .iter()
        .rev()
        .max_by_key(|row| (row.cells.len() > 1, alike[&shape(row)]))?;
    let mut same = rows.iter().filter(|row| row.delimiter == usual.delimiter);
    let fullest = same.clone().map(Candidate::filled).max()?;
    same.find(|row| row.filled() * 2 > fullest)
}

/// The names in the row that holds the most of `expected`, or else in the row that looks like a header.
pub fn guess_names(
    records: &mut Records,
    path: &Path,
    read: &Read,
    expected: &[String],
) -> Result<Vec<String>> {
    let rows = candidates(records, path, read)?;
    let known = |row: &&Candidate| {
        expected
            .iter()
            .filter(|name| row.cells.iter().any(|cell| same_name(cell, name)))
            .count()
    };
    let best = rows
        .iter()
        .rev()
        .max_by_key(|row| (known(row), std::cmp::Reverse(row.records), row.cells.len()))
        .filter(|row| known(row) > 0);
    Ok(best
        .or(widest(&rows))
        .iter()
        .flat_map(|row| &row.cells)
        .filter(|cell| !cell.is_empty())
        .cloned()
        .collect())
}

impl Header {
    /// Leaves `records` before the first row of data. `None` if the file holds nothing.
    pub fn find(
        records: &mut Records,
        path: &Path,
        read: &Read,
        fields: &[Field],
    ) -> Result<Option<Self>> {
        let rows = candidates(records, path, read)?;
        let Some(plainest) = widest(&rows) else {
            // Whatever hid the first row, such as an unclosed quote, is reported as it is read.
            while records.advance()? {
                if !records.is_blank_from(0) {
                    bail!(
                        Permanent,
                        "there is no header in the first {ROWS_SEARCHED} rows"
                    );
                }
            }
            return Ok(None);
        };
        let position = |field: &Field| {
            if let Some(Place::Position(at)) = field.column.from {
                Some(usize::from(at.get()) - 1)
            } else {
                None
            }
        };
        let positions: Option<Vec<usize>> = fields.iter().map(position).collect();
        if let Some(places) = positions.clone().filter(|_| read.header == Some(false)) {
            records.set_delimiter(plainest.delimiter);
            return Ok(Some(Self {
                least: places.iter().max().map_or(0, |last| last + 1),
                most: usize::MAX,
                places,
            }));
        }
        let found = |row: &Candidate| {
            fields
                .iter()
                .filter(|field| !field.places(&row.cells).is_empty())
                .count()
        };
        let best = rows
            .iter()
            .rev()
            .max_by_key(|row| (found(row), std::cmp::Reverse(row.records), row.cells.len()));
        let header = best
            .filter(|row| positions.is_none() && found(row) > 0)
            .unwrap_or(plainest);
        let mut places = Vec::new();
        for field in fields {
            let name = field.spellings().join("` or `");
            match field.places(&header.cells)[..] {
                [place] => places.push(place),
                [] => bail!(
                    Permanent,
                    "the header has no column `{name}`; {}. If it should be there, check `encoding` and `delimiter`",
                    suggest(&name, header.cells.iter().map(String::as_str))
                ),
                _ => bail!(
                    Permanent,
                    "the header has `{name}` twice; give `from` as a position"
                ),
            }
        }
        records.set_delimiter(header.delimiter);
        for _ in 0..header.records {
            records.advance()?;
        }
        let named = header
            .cells
            .iter()
            .rposition(|cell| !cell.is_empty())
            .map_or(0, |last| last + 1);
        Ok(Some(Self {
            places,
            least: named,
            most: header.cells.len(),
        }))
    }
}
