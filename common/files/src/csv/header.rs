//! Finds a file's header, which also tells its separator and where each wanted column is.

use partwise_base::{Result, bail};
use partwise_data::csv::{CellRange, Scanned, Scanner, Syntax};
use partwise_data::decimal;
use partwise_data::spelling::has_two_meanings;
use partwise_job::{FileField, FileRead, Type};

use super::records::{Records, lines_end_in_returns, trimmed};
use crate::header::{Candidate, ROWS_SEARCHED, choose, fixed_place, usual};

/// No column's name is longer, so no more of a cell is kept in the search.
const LONGEST_NAME: usize = 4096;

pub struct Header {
    /// Each field's place in a record.
    pub places: Vec<usize>,
    /// A record has at least this many cells.
    pub least: usize,
    /// A record has nothing in cells past this many.
    pub most: usize,
    /// How many cells the header has, or without one, most rows.
    pub width: usize,
    /// The header's own line. Files that were joined have it again.
    pub text: Option<String>,
    pub names: Vec<String>,
    pub delimiter: u8,
    /// The places of the fields that are text.
    pub text_places: Vec<usize>,
    /// Whether a field's number near the top of the file can only have a decimal point.
    pub shows_decimal_point: bool,
    /// Without a header: another separator that cuts the first rows just as evenly.
    pub rival_delimiter: Option<u8>,
}

/// The separators that the file may have, likeliest first.
fn delimiters(name: &str, read: &FileRead) -> Vec<u8> {
    match read.delimiter {
        Some(delimiter) => vec![delimiter as u8],
        None if super::is_tsv(name) => b"\t,;|".into(),
        None if read.decimal == Some(',') => b";\t|,".into(),
        None => b",;\t|".into(),
    }
}

/// The rows that are not empty, under each of those separators.
pub fn candidates(records: &mut Records, name: &str, read: &FileRead) -> Result<Vec<Candidate>> {
    let syntax = records.syntax();
    let (text, whole) = records.head()?;
    let mut found = Vec::new();
    let mut fields = Vec::new();
    for delimiter in delimiters(name, read) {
        let mut syntax = Syntax {
            delimiter,
            ..syntax
        };
        syntax.lone_return_ends = lines_end_in_returns(text, whole, syntax);
        let mut scanner = Scanner::new(syntax);
        let mut start = 0;
        for records in 1..=ROWS_SEARCHED {
            let Scanned::Record { end, .. } =
                scanner.record(text.as_bytes(), start, whole, &mut fields)
            else {
                break;
            };
            let cell = |(index, field): (usize, &CellRange)| {
                let cell = field.text(text, &syntax);
                let text = trimmed(&cell, index, delimiter);
                text[..text.floor_char_boundary(LONGEST_NAME)].to_owned()
            };
            let cells = fields.iter().enumerate().map(cell).collect();
            let row = Candidate {
                delimiter,
                records,
                cells,
            };
            if row.filled() > 0 {
                found.push(row);
            }
            start = end;
        }
    }
    Ok(found)
}

impl Header {
    /// `rows` are the file's first, and `row` is its header or a usual one.
    fn new(places: Vec<usize>, row: &Candidate, rows: &[Candidate], fields: &[FileField]) -> Self {
        let places_of = |kinds: &[Type]| -> Vec<usize> {
            let both = fields.iter().zip(&places);
            let wanted = both.filter(|(field, _)| kinds.contains(&field.column.kind()));
            wanted.map(|(_, place)| *place).collect()
        };
        let numbers = places_of(&[Type::Decimal, Type::Float]);
        let has_point = |cell: &String| {
            cell.contains('.') && decimal::is_plain(cell) && !has_two_meanings(cell, '.')
        };
        let has_comma =
            |cell: &String| cell.contains(',') && decimal::is_plain(&cell.replace(',', "."));
        let alike = rows.iter().filter(|other| other.delimiter == row.delimiter);
        let mut number_cells =
            alike.flat_map(|row| numbers.iter().filter_map(|&place| row.cells.get(place)));
        let shows_decimal_point =
            number_cells.clone().any(has_point) && !number_cells.any(has_comma);
        let named = row.cells.iter().rposition(|cell| !cell.is_empty());
        Self {
            least: named.map_or(0, |last| last + 1),
            most: row.cells.len(),
            width: row.cells.len(),
            delimiter: row.delimiter,
            text_places: places_of(&[Type::Text]),
            shows_decimal_point,
            rival_delimiter: None,
            text: None,
            names: row.cells.clone(),
            places,
        }
    }

    /// For a file that has no header, whose fields all have positions.
    fn of_positions(
        places: Vec<usize>,
        rows: &[Candidate],
        delimiter: u8,
        fields: &[FileField],
    ) -> Self {
        let least = places.iter().max().map_or(0, |last| last + 1);
        let empty = Candidate {
            delimiter,
            records: 0,
            cells: vec![String::new(); least],
        };
        let row = usual(rows).unwrap_or(&empty);
        let count_like = |row: &Candidate| {
            rows.iter()
                .filter(|other| {
                    (other.delimiter, other.cells.len()) == (row.delimiter, row.cells.len())
                })
                .count()
        };
        let rival = rows.iter().find(|other| {
            other.delimiter != row.delimiter
                && other.cells.len() >= least.max(2)
                && count_like(other) == count_like(row)
        });
        Self {
            least,
            most: usize::MAX,
            rival_delimiter: rival.map(|rival| rival.delimiter),
            ..Self::new(places, row, rows, fields)
        }
    }

    /// Leaves `records` before the first row of data. `None` if its first rows are empty.
    pub fn find(
        records: &mut Records,
        name: &str,
        read: &FileRead,
        fields: &[FileField],
    ) -> Result<Option<Self>> {
        let rows = candidates(records, name, read)?;
        let positions: Option<Vec<usize>> = fields.iter().map(fixed_place).collect();
        if let Some(places) = positions.filter(|_| !read.header) {
            let header = Self::of_positions(places, &rows, delimiters(name, read)[0], fields);
            records.set_delimiter(header.delimiter);
            return Ok(Some(header));
        }
        let advice = ". If it should be there, check `encoding` and `delimiter`";
        let Some((header, chosen)) = choose(&rows, fields, advice)? else {
            return Ok(None);
        };
        records.set_delimiter(header.delimiter);
        for _ in 0..header.records {
            records.advance()?;
        }
        if records.flaws.stray_quote {
            bail!(
                Permanent,
                "line {}: a quote in the header does not close where its cell ends; fix it, or see \
                 `quote` and `escape` in `read`",
                records.line
            );
        }
        Ok(Some(Self {
            text: Some(records.raw().into()),
            ..Self::new(chosen, header, &rows, fields)
        }))
    }
}
