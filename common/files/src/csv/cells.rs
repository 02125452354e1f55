//! From a record's text to typed cells.

use partwise_base::Result;
use partwise_data::{Batch, Cell, Column, calendar, spelling};
use partwise_job::{FileField, FileRead, Type};

use super::header::Header;
use super::keep::Keep;
use super::records::Records;
use crate::Parsed;

pub struct Parser {
    fields: Vec<FileField>,
    keeps: Vec<(usize, Keep)>,
    trim: bool,
    decimal: Option<char>,
}

/// Most cells have nothing to trim, and their two ends tell without decoding.
#[inline(always)]
fn trim(text: &str) -> &str {
    let solid = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_graphic);
    if solid(text.as_bytes().first()) && solid(text.as_bytes().last()) {
        text
    } else {
        text.trim()
    }
}

impl Parser {
    pub fn new(read: &FileRead, fields: &[FileField]) -> Result<Self> {
        let mut keeps = Vec::new();
        for (position, field) in fields.iter().enumerate() {
            if let Some(pattern) = &field.column.keep {
                keeps.push((position, Keep::new(pattern)?));
            }
        }
        Ok(Self {
            fields: fields.to_vec(),
            keeps,
            trim: read.trim,
            decimal: read.decimal,
        })
    }

    #[inline]
    fn trimmed<'t>(&self, text: &'t str) -> &'t str {
        if self.trim { trim(text) } else { text }
    }

    /// Pushes a cell for each field. Unless the answer is a row, the caller discards them.
    #[inline]
    pub fn parse(&self, records: &Records, header: &Header, into: &mut Batch) -> Parsed {
        let ragged = records.width() < header.least
            || !records.is_blank_from(header.most.min(records.width()));
        if ragged {
            return Parsed::Rejected(format!(
                "the row has {} cells where {} are expected; \
                 look for a stray separator or quote",
                records.width(),
                header.least
            ));
        }
        if !self
            .keeps
            .iter()
            .all(|(at, keep)| keep.matches(self.trimmed(&records.cell(header.places[*at]))))
        {
            return Parsed::Filtered;
        }
        for ((field, &place), column) in self
            .fields
            .iter()
            .zip(&header.places)
            .zip(&mut into.columns)
        {
            let cell = records.cell(place);
            let text = if field.column.kind == Type::Text {
                self.trimmed(&cell)
            } else {
                trim(&cell)
            };
            if let Err(why) = self.push(field, text, column) {
                return Parsed::Rejected(format!(
                    "column {}: {} {why}",
                    field.name,
                    Cell::Text(text).brief()
                ));
            }
        }
        Parsed::Row
    }

    #[inline]
    fn push(&self, field: &FileField, text: &str, into: &mut Column) -> Result<(), String> {
        match field.column.kind {
            _ if text.is_empty() => into.push(Cell::Null),
            Type::Text => into.push(Cell::Text(text)),
            Type::Integer => match text.parse() {
                Ok(value) => into.push(Cell::Int(value)),
                Err(_) => {
                    let value =
                        Cell::Decimal(&spelling::number(text, self.decimal, true)?).as_integer();
                    into.push(
                        partwise_data::Value::integer(value.ok_or("is not an integer")?).cell(),
                    );
                }
            },
            Type::Decimal => {
                into.push(Cell::Decimal(&spelling::number(text, self.decimal, false)?))
            }
            Type::Float => {
                let special = text.parse().ok().filter(|value: &f64| {
                    !value.is_finite() && !text.contains(|c: char| c.is_ascii_digit())
                });
                let parse = || {
                    spelling::number(text, self.decimal, false)?
                        .parse()
                        .map_err(|_| String::from("is not a number"))
                };
                into.push(Cell::Float(special.map_or_else(parse, Ok)?));
            }
            Type::Boolean => into.push(Cell::Bool(
                spelling::boolean(text).ok_or("is not true or false")?,
            )),
            Type::Date => into.push(
                match spelling::moment(text, field.column.format.as_deref())? {
                    Cell::Timestamp(time) if time % calendar::DAY == 0 => {
                        Cell::Date(calendar::date_of(time))
                    }
                    date @ Cell::Date(_) => date,
                    _ => {
                        return Err(
                            "has a time of day, which a date would lose; use type = \"timestamp\""
                                .into(),
                        );
                    }
                },
            ),
            Type::Timestamp => into.push(
                match spelling::moment(text, field.column.format.as_deref())? {
                    Cell::Date(date) => {
                        Cell::Timestamp(calendar::midnight(date).ok_or("is too far off")?)
                    }
                    time => time,
                },
            ),
        }
        Ok(())
    }
}
