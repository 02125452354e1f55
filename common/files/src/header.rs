//! Which row near the top of a file is its header, and where each wanted column is in it.

use std::collections::BTreeMap;

use partwise_base::{Result, bail, suggest};
use partwise_data::spelling::same_name;
use partwise_job::{FileField, HeaderPlace};

pub const ROWS_SEARCHED: usize = 200;

/// One way to read a row near the top of a file.
pub struct Candidate {
    /// The same for all rows of a sheet.
    pub delimiter: u8,
    /// Records up to and with this one.
    pub records: usize,
    pub cells: Vec<String>,
}

impl Candidate {
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

/// From 0, for a field that the job gives by its position.
pub fn fixed_place(field: &FileField) -> Option<usize> {
    match field.column.from {
        Some(HeaderPlace::Position(position)) => Some(usize::from(position.get()) - 1),
        _ => None,
    }
}

/// The cells that could be a field's. An exact name wins over one in another case.
pub fn places(field: &FileField, cells: &[String]) -> Vec<usize> {
    if let Some(place) = fixed_place(field) {
        return if place < cells.len() {
            vec![place]
        } else {
            Vec::new()
        };
    }
    for name in field.spellings() {
        for equal in [|a: &str, b: &str| a == b, same_name] {
            let found: Vec<usize> = (0..cells.len())
                .filter(|&at| equal(&cells[at], name))
                .collect();
            if !found.is_empty() {
                return found;
            }
        }
    }
    Vec::new()
}

/// A row of the commonest shape, under the separator that cuts the most rows alike.
pub fn usual(rows: &[Candidate]) -> Option<&Candidate> {
    let shape = |row: &Candidate| (row.delimiter, row.cells.len());
    let mut alike = BTreeMap::new();
    for row in rows {
        *alike.entry(shape(row)).or_insert(0) += 1;
    }
    rows.iter()
        .rev()
        .max_by_key(|row| (row.cells.len() > 1, alike[&shape(row)]))
}

/// With no names to go by: the first row under that separator that is no title.
fn widest(rows: &[Candidate]) -> Option<&Candidate> {
    let usual = usual(rows)?;
    let mut same = rows.iter().filter(|row| row.delimiter == usual.delimiter);
    let fullest = same.clone().map(Candidate::filled).max()?;
    same.find(|row| row.filled() * 2 > fullest)
}

/// The names in the row that holds the most of `expected`, or else in the likeliest header.
pub fn guess_names(rows: &[Candidate], expected: &[String]) -> Vec<String> {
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
    best.or(widest(rows))
        .iter()
        .flat_map(|row| &row.cells)
        .filter(|cell| !cell.is_empty())
        .cloned()
        .collect()
}

/// The header, and each field's place in it. `advice` is for a field that it lacks.
pub fn choose<'a>(
    rows: &'a [Candidate],
    fields: &[FileField],
    advice: &str,
) -> Result<Option<(&'a Candidate, Vec<usize>)>> {
    let has_only_positions = fields.iter().all(|field| fixed_place(field).is_some());
    let Some(plainest) = widest(rows) else {
        return Ok(None);
    };
    let found = |row: &Candidate| {
        fields
            .iter()
            .filter(|field| !places(field, &row.cells).is_empty())
            .count()
    };
    let best = rows
        .iter()
        .rev()
        .max_by_key(|row| (found(row), std::cmp::Reverse(row.records), row.cells.len()));
    let header = best
        .filter(|row| !has_only_positions && found(row) > 0)
        .unwrap_or(plainest);
    let mut chosen = Vec::new();
    for field in fields {
        let name = field.spellings().join("` or `");
        match places(field, &header.cells)[..] {
            [place] => chosen.push(place),
            [] => bail!(
                Permanent,
                "the header has no column `{name}`; {}{advice}",
                suggest(&name, header.cells.iter().map(String::as_str))
            ),
            _ => bail!(
                Permanent,
                "the header has `{name}` twice; give `from` as a position"
            ),
        }
    }
    Ok(Some((header, chosen)))
}
