//! From a record's text to typed cells.

use partwise_base::Result;
use partwise_data::{Batch, Cell, Column, spelling};
use partwise_job::{FileField, Type};

use super::header::Header;
use super::records::Records;
use crate::cells::typed::{self, Numbers};
use crate::cells::{Keep, RowFilter, keeps, trim};
use crate::{Parsed, Reading};

const NO_DATA: &str = "if the line is no row of data, leave it out with `lines` in read";

pub struct Parser {
    fields: Vec<FileField>,
    keeps: Vec<(usize, Keep)>,
    rows: RowFilter,
    null: Option<Vec<String>>,
    trim: bool,
    numbers: Numbers,
}

impl Parser {
    pub fn new(reading: &Reading, header: Option<&Header>) -> Result<Self> {
        let Reading { read, fields, .. } = reading;
        let delimiter = header.map_or(b',', |header| header.delimiter);
        Ok(Self {
            fields: fields.to_vec(),
            keeps: keeps(fields)?,
            rows: RowFilter::new(read)?,
            null: read.null.clone(),
            trim: read.trim.unwrap_or(true),
            numbers: Numbers {
                mark: read.decimal,
                has_semicolons: delimiter == b';',
                has_commas: delimiter == b',',
                shows_point: header.is_some_and(|header| header.shows_decimal_point),
            },
        })
    }

    #[inline]
    fn trimmed<'t>(&self, text: &'t str) -> &'t str {
        if self.trim { trim(text) } else { text }
    }

    /// Pushes a cell for each field. Unless the answer is a row, the caller discards them.
    #[inline]
    pub fn parse(&self, records: &Records, header: &Header, into: &mut Batch) -> Parsed {
        // A record with a stray quote may have swallowed lines that do match.
        let is_sure = !records.flaws.stray_quote || records.lines == 1;
        if is_sure && !self.rows.passes(|| records.raw()) {
            return Parsed::Filtered;
        }
        if let Some(cause) = malformation(records, header) {
            return Parsed::Rejected(cause);
        }
        let is_kept = |(at, keep): &(usize, Keep)| {
            keep.matches(self.trimmed(&records.cell(header.places[*at])))
        };
        if !self.keeps.iter().all(is_kept) {
            return Parsed::Filtered;
        }
        let mut cause = None;
        let fields = self.fields.iter().zip(&header.places);
        for ((field, &place), column) in fields.zip(&mut into.columns) {
            if let Err(why) = self.push(field, records, place, column) {
                let cell = records.cell(place);
                let text = self.trimmed(&cell);
                cause.get_or_insert_with(|| {
                    format!(
                        "column {}: {} {why}{}",
                        field.name,
                        Cell::Text(text).brief(),
                        advice(text, records)
                    )
                });
                column.push(Cell::Null);
            }
        }
        cause.map_or(Parsed::Row, Parsed::Rejected)
    }

    #[inline]
    fn push(
        &self,
        field: &FileField,
        records: &Records,
        place: usize,
        into: &mut Column,
    ) -> Result<(), String> {
        let cell = records.cell(place);
        let is_text = field.column.kind() == Type::Text;
        let tidied = |text| {
            if is_text {
                self.trimmed(text)
            } else {
                trim(text)
            }
        };
        // Space that is escaped is meant.
        let unescaped = self
            .trim
            .then(|| records.escaped_cell(place))
            .flatten()
            .filter(|_| is_text);
        let text = unescaped.as_deref().unwrap_or(tidied(&cell));
        let is_null = match &self.null {
            None => text.is_empty(),
            Some(_) if records.is_quoted(place) => false,
            // Before its escapes are undone, since `\N` is NULL and `\\N` is text.
            Some(words) => {
                let spelled = tidied(records.raw_cell(place));
                words.iter().any(|word| word == spelled)
                    || text.is_empty() && !typed::may_be_empty(field)
            }
        };
        if is_null {
            into.push(Cell::Null);
            return Ok(());
        }
        if let Some(letter) = records.unknown_escape(place) {
            return Err(format!(
                "has `{letter}` after the escape, where it has no meaning"
            ));
        }
        typed::push(field, text, self.numbers, into)
    }
}

/// Why a record's cells cannot be trusted to be the ones that were meant.
#[inline]
fn malformation(records: &Records, header: &Header) -> Option<String> {
    let is_ragged =
        records.width() < header.least || !records.is_blank_from(header.most.min(records.width()));
    let flaws = records.flaws;
    // Unless the header vouches for the cells, the return may as well have ended a row.
    let may_be_two_rows =
        flaws.lone_return && (header.width == 1 || records.width() != header.width);
    if !is_ragged && !flaws.stray_quote && !may_be_two_rows {
        return None;
    }
    let mut cause = if flaws.stray_quote {
        let mut cause = String::from("a quote does not close where its cell ends");
        if records.lines > 1 {
            cause += &format!(", in a row of {} lines", records.lines);
        }
        cause + "; double a quote inside a quoted cell"
    } else if may_be_two_rows {
        "a carriage return stands outside quotes, where it may end a row; quote its cell".into()
    } else {
        format!(
            "the row has {} cells where {} are expected; look for a stray separator or quote; \
             {NO_DATA}",
            records.width(),
            header.least
        )
    };
    let syntax = records.syntax();
    if syntax.escape.is_none() && records.raw().contains('\\') {
        cause += "; if a backslash escapes in this file, set escape = '\\' in read";
    }
    if syntax.quotes && records.raw().contains('"') {
        cause += "; if quotes are data in this file, set quote = false in read";
    }
    Some(cause)
}

/// The key that would save a cell which is not of its type.
fn advice(text: &str, records: &Records) -> String {
    if spelling::may_mean_null(text) {
        return format!("; if it means NULL, list it in read: null = ['', '{text}']");
    }
    if text.is_empty() {
        return "; with `null` given, a quoted cell is never NULL".into();
    }
    if text.starts_with(char::is_alphabetic) || records.is_near_the_end() {
        return format!("; {NO_DATA}");
    }
    String::new()
}
