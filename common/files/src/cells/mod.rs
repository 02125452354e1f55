//! From what a record holds to typed cells, by the rules that all formats share.

mod keep;
pub mod typed;

use std::borrow::Cow;

pub use keep::Keep;
use partwise_base::{Result, error};
use partwise_data::{Batch, Cell, Column, Kind, spelling};
use partwise_job::{FileField, FileFormat, FileRead, Type};
use regex::Regex;
use typed::Numbers;

use crate::{Parsed, Reading};

/// Most cells have nothing to trim, and their two ends tell without decoding.
#[inline(always)]
pub fn trim(text: &str) -> &str {
    let solid = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_graphic);
    if solid(text.as_bytes().first()) && solid(text.as_bytes().last()) {
        text
    } else {
        text.trim()
    }
}

pub fn compile(pattern: &str) -> Result<Regex> {
    Regex::new(pattern).map_err(|cause| error!(Permanent, "{cause}"))
}

/// Each with its field's position.
pub fn keeps(fields: &[FileField]) -> Result<Vec<(usize, Keep)>> {
    let mut keeps = Vec::new();
    for (position, field) in fields.iter().enumerate() {
        if let Some(pattern) = &field.column.keep {
            keeps.push((position, Keep::new(pattern)?));
        }
    }
    Ok(keeps)
}

/// Which records are rows, by `lines` and the trailer's `line`.
pub struct RowFilter {
    lines: Option<Regex>,
    trailer: Option<Regex>,
}

impl RowFilter {
    pub fn new(read: &FileRead) -> Result<Self> {
        let trailer = read.trailer.as_ref().map(|it| compile(&it.line));
        Ok(Self {
            lines: read.lines.as_deref().map(compile).transpose()?,
            trailer: trailer.transpose()?,
        })
    }

    #[inline]
    pub fn passes<T: AsRef<str>>(&self, record: impl Fn() -> T) -> bool {
        let is_found = |pattern: &Regex| pattern.is_match(record().as_ref());
        self.lines.as_ref().is_none_or(is_found) && !self.trailer.as_ref().is_some_and(is_found)
    }
}

/// What a record has for a field.
pub enum Found<'a> {
    /// As a person may have spelled it.
    Text(Cow<'a, str>),
    /// As the format spells it, with a point and perhaps an exponent.
    Number(Cow<'a, str>),
    /// NULL, or a value of a type other than text.
    Value(Cell<'a>),
    /// Why there is no value, as in "has the error #N/A".
    Unfit(Cow<'a, str>),
}

impl Found<'_> {
    pub const NULL: Self = Self::Value(Cell::Null);

    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) | Self::Number(text) => text.as_ref().into(),
            Self::Value(cell) => cell.to_string().into(),
            Self::Unfit(_) => "".into(),
        }
    }
}

/// CSV has its own `Parser`, since its quotes and escapes have a say in these rules.
pub struct Cells {
    pub fields: Vec<FileField>,
    keeps: Vec<(usize, Keep)>,
    null: Vec<String>,
    trim: bool,
    numbers: Numbers,
}

impl Cells {
    pub fn new(reading: &Reading, format: FileFormat) -> Result<Self> {
        let Reading { read, fields, .. } = reading;
        // A format with types has a NULL of its own, and means the space that it has.
        let is_exact = format.has_own_types();
        let usual_null = if is_exact {
            vec![]
        } else {
            vec![String::new()]
        };
        Ok(Self {
            fields: fields.clone(),
            keeps: keeps(fields)?,
            null: read.null.clone().unwrap_or(usual_null),
            trim: read.trim.unwrap_or(!is_exact),
            // Programs write these formats, with a point.
            numbers: Numbers {
                has_commas: !matches!(format, FileFormat::Xlsx | FileFormat::Fixed),
                has_semicolons: format == FileFormat::Xlsx,
                ..Numbers::marked(read.decimal)
            },
        })
    }

    #[inline]
    fn trimmed<'t>(&self, text: &'t str) -> &'t str {
        if self.trim { trim(text) } else { text }
    }

    /// `find` gives what the record has for the field at a position.
    #[inline]
    pub fn parse<'a>(&self, find: impl Fn(usize) -> Found<'a>, into: &mut Batch) -> Parsed {
        for (position, keep) in &self.keeps {
            let is_kept = match find(*position) {
                Found::Text(text) => keep.matches(self.trimmed(&text)),
                Found::Unfit(_) => true,
                other => keep.matches(&other.text()),
            };
            if !is_kept {
                return Parsed::Filtered;
            }
        }
        let mut cause = None;
        for (position, (field, column)) in self.fields.iter().zip(&mut into.columns).enumerate() {
            let found = find(position);
            if let Err(why) = self.push(field, &found, column) {
                cause.get_or_insert_with(|| self.cause(field, &found, &why));
                column.push(Cell::Null);
            }
        }
        cause.map_or(Parsed::Row, Parsed::Rejected)
    }

    #[cold]
    fn cause(&self, field: &FileField, found: &Found<'_>, why: &str) -> String {
        let name = &field.name;
        let text = found.text();
        let shown = Cell::Text(self.trimmed(&text)).brief();
        match found {
            Found::Unfit(_) => format!("column {name}: it {why}"),
            Found::Text(_) if spelling::may_mean_null(text.trim()) => format!(
                "column {name}: {shown} {why}; if it means NULL, list it in read: null = ['', '{}']",
                text.trim()
            ),
            _ => format!("column {name}: {shown} {why}"),
        }
    }

    pub fn push_raw<'a>(&self, find: impl Fn(usize) -> Found<'a>, into: &mut Batch) {
        for (position, column) in into.columns[..self.fields.len()].iter_mut().enumerate() {
            match find(position) {
                Found::Value(cell) => column.push(cell),
                other => column.push(Cell::Text(&other.text())),
            }
        }
    }

    #[inline]
    fn push(&self, field: &FileField, found: &Found<'_>, into: &mut Column) -> Result<(), String> {
        match found {
            Found::Text(text) => self.push_text(field, text, into),
            Found::Number(_) | Found::Value(_) if self.is_listed_as_null(found) => {
                into.push(Cell::Null);
                Ok(())
            }
            Found::Number(digits) => push_number(field, digits, into),
            Found::Value(Cell::Bytes(bytes)) if field.is_text() && !takes_bytes(field) => {
                let text = std::str::from_utf8(bytes).map_err(|_| "is not UTF-8 text")?;
                self.push_text(field, text, into)
            }
            Found::Value(cell) => push_value(field, *cell, into),
            Found::Unfit(why) => Err(why.to_string()),
        }
    }

    /// As `-999` or `1900-01-01` may be, in a format that does not hold them as text.
    #[inline]
    fn is_listed_as_null(&self, found: &Found<'_>) -> bool {
        let mut words = self.null.iter().filter(|word| !word.is_empty());
        words.any(|word| *word == found.text())
    }

    #[inline]
    fn push_text(&self, field: &FileField, text: &str, into: &mut Column) -> Result<(), String> {
        let is_text = field.column.kind() == Type::Text;
        let text = if is_text {
            self.trimmed(text)
        } else {
            trim(text)
        };
        if self.null.iter().any(|word| word == text)
            || text.is_empty() && !typed::may_be_empty(field)
        {
            into.push(Cell::Null);
            return Ok(());
        }
        typed::push(field, text, self.numbers, into)
    }
}

fn takes_bytes(field: &FileField) -> bool {
    field
        .target
        .is_some_and(|kind| kind.family() == partwise_data::Family::Bytes)
}

#[inline]
fn push_number(field: &FileField, digits: &str, into: &mut Column) -> Result<(), String> {
    let is_own = field
        .own
        .is_some_and(|it| it == Kind::Any || it.is_number());
    let wants_digits = is_own || field.column.kind() == Type::Integer;
    if !wants_digits {
        return typed::push(field, digits, Numbers::POINT, into);
    }
    if !matches!(field.own, Some(Kind::Decimal(_)))
        && let Ok(whole) = digits.parse()
    {
        into.push(Cell::Int(whole));
        return Ok(());
    }
    // Here an exponent hides no digit, as it does in a spreadsheet's CSV.
    let plain = spelling::number(digits, Some('.'), false)?;
    if is_own {
        into.push(Cell::Decimal(&plain));
        return Ok(());
    }
    typed::push(field, &plain, Numbers::POINT, into)
}

#[inline]
fn push_value(field: &FileField, cell: Cell<'_>, into: &mut Column) -> Result<(), String> {
    match (cell, field.column.kind()) {
        _ if field.own.is_some() && !field.is_text() => into.push(cell),
        (Cell::Null, _)
        | (Cell::Int(_), Type::Integer)
        | (Cell::Bool(_), Type::Boolean)
        | (Cell::Float(_), Type::Float) => into.push(cell),
        (Cell::Date(_) | Cell::Timestamp(_) | Cell::Instant(_), Type::Date | Type::Timestamp) => {
            typed::push_as_moment(field, cell, into)?
        }
        (Cell::Float(value), _) if value.is_finite() => {
            push_number(field, &cell.to_string(), into)?
        }
        _ => typed::push(field, &cell.to_string(), Numbers::POINT, into)?,
    }
    Ok(())
}
