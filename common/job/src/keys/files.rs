//! The keys that describe files.

use std::num::NonZeroU16;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Names, OneOrMore, Type};

tables! {
    #[derive(Copy)]
    #[schemars(rename = "Format")]
    pub enum FileFormat { Csv, Jsonl, Json, Parquet, Fixed, Xlsx, Xml }

    #[derive(Copy)]
    pub enum Widths { Characters, Bytes }

    #[derive(Copy)]
    pub enum LineEnd { Lf, Crlf }

    /// What makes a file the same as one that has been loaded.
    #[derive(Copy)]
    pub enum Once { Name, Content }

    /// The first and the last position, from 1.
    #[derive(Copy)]
    pub struct Positions(pub NonZeroU16, pub NonZeroU16);

    #[derive(Default)]
    pub struct FileColumn {
        /// Its name or names in the file, or its position from 1. In JSON it may be a pointer, and
        /// in XML a path. Default: its own name.
        pub from: Option<HeaderPlace>,
        /// For fixed width.
        pub at: Option<Positions>,
        /// For fixed width: a pattern. The column is in the nearest such line above the row.
        pub above: Option<String>,
        /// Default: text, or in Parquet and JSON the file's own type.
        #[serde(rename = "type")]
        pub stated: Option<Type>,
        /// For a decimal with no point: how many of its last digits are the fraction.
        pub places: Option<u8>,
        /// For dates and timestamps, such as "%d/%m/%Y".
        pub format: Option<String>,
        /// A row whose cell does not match this pattern whole is filtered.
        pub keep: Option<String>,
    }

    pub struct Trailer {
        /// A pattern that is found in the trailer, and in no other line.
        pub line: String,
        /// "count(*)" or "sum(column)", each with where the trailer states it.
        #[serde(default)]
        pub check: IndexMap<String, OneOrMore<TrailerField>>,
    }

    pub struct TrailerField {
        /// For CSV: a header's name, or a position from 1.
        pub from: Option<HeaderPlace>,
        /// For fixed width.
        pub at: Option<Positions>,
        /// Default: those of the column that is summed.
        pub places: Option<u8>,
        /// A pattern of the lines that are counted or summed. Default: the `lines` of `read`.
        pub lines: Option<String>,
    }

    /// A column of a fixed-width file that is written.
    pub struct FixedColumn {
        pub at: Positions,
        /// Writes a number with no point, and so many digits of fraction.
        pub places: Option<u8>,
        /// For dates and timestamps, such as "%Y%m%d".
        pub format: Option<String>,
        /// Default: "right" for numbers, and else "left".
        pub align: Option<Align>,
        /// Default: "0" before a number, and else a space.
        pub pad: Option<char>,
    }

    #[derive(Copy)]
    pub enum Align { Left, Right }
}

either! {
    "expected a header name, a list of them, or a position from 1"
    #[schemars(rename = "Place")]
    pub enum HeaderPlace { Position(NonZeroU16), Names(Names) }

    "expected a list of names; to rename or format a column, use `select`. Only fixed width takes a \
     table, like { id = { at = [1, 8] } }, which may also have `places`, `format`, `align` and `pad`"
    pub enum WriteColumns { Names(Names), Fixed(IndexMap<String, FixedColumn>) }
}

impl FileColumn {
    pub fn kind(&self) -> Type {
        self.stated.unwrap_or_default()
    }
}

impl LineEnd {
    pub fn text(self) -> &'static str {
        match self {
            Self::Lf => "\n",
            Self::Crlf => "\r\n",
        }
    }
}

impl Positions {
    /// From 0, and without its end.
    pub fn range(self) -> std::ops::Range<usize> {
        usize::from(self.0.get()) - 1..usize::from(self.1.get())
    }
}

impl Trailer {
    /// Each field, with the column that it sums, or `None` if it counts. `Err` has a key that is
    /// neither.
    pub fn fields(&self) -> Result<Vec<(Option<&str>, &TrailerField)>, &str> {
        let mut fields = Vec::new();
        for (key, stated) in &self.check {
            let call = key
                .trim()
                .strip_suffix(')')
                .and_then(|it| it.split_once('('));
            let (function, argument) = call.ok_or(key.as_str())?;
            let summed = match (function.trim().to_lowercase().as_str(), argument.trim()) {
                ("count", "*") => None,
                ("sum", column) => Some(column),
                _ => return Err(key),
            };
            match stated {
                OneOrMore::One(field) => fields.push((summed, field)),
                OneOrMore::More(more) => fields.extend(more.iter().map(|field| (summed, field))),
            }
        }
        Ok(fields)
    }
}
