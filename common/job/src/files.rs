//! The checked form of what a step says about files.

use std::fmt;
use std::num::NonZeroU16;
use std::time::Duration;

use encoding_rs::{Encoding, UTF_8};
use indexmap::IndexMap;
use partwise_data::{Field, Kind};
use serde::{Deserialize, Serialize};

use crate::{
    Charset, FileColumn, FileFormat, FixedColumn, HeaderPlace, Once, Trailer, Type, Widths,
};

/// In a path that is written: the run's number, and the partition's.
pub const RUN: &str = "run";
pub const PART: &str = "part";

#[derive(Clone, Debug, PartialEq)]
pub struct FileSet {
    pub pattern: String,
    pub allow_empty: bool,
    /// The text of its `where`, which is also the step's first processor.
    pub filter: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileRead {
    pub files: FileSet,
    /// `None` leaves it to each file's name.
    pub format: Option<FileFormat>,
    pub encoding: &'static Encoding,
    pub delimiter: Option<char>,
    pub decimal: Option<char>,
    /// Its default depends on the format.
    pub trim: Option<bool>,
    pub header: bool,
    /// The words for NULL, if the job gives any.
    pub null: Option<Vec<String>>,
    /// Unless the job says so, a quote that may be data is warned of.
    pub quote: Option<bool>,
    pub escape: Option<char>,
    pub lines: Option<String>,
    pub records: Option<String>,
    pub sheet: Option<String>,
    /// Unless the job says so, a file that seems to count bytes is refused.
    pub widths: Option<Widths>,
    pub length: Option<NonZeroU16>,
    pub trailer: Option<Trailer>,
    pub once: Option<Once>,
    pub move_to: Option<String>,
    pub settle: Duration,
    /// Empty if the file's columns are to be matched to the target's.
    pub fields: Vec<FileField>,
}

/// A column to read from files. Its JSON is a stored format.
///
/// Its kind is the `type` that the job or planning has stated, or else its `own`. `target` and
/// `later_number` never change that. They only say how to take text that is converted later.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileField {
    pub name: String,
    pub column: FileColumn,
    /// For a column with no `type`, in a format that has types: the one in the first file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own: Option<Kind>,
    /// The kind of the table's column that it goes to, which planning fills in.
    #[serde(skip)]
    pub target: Option<Kind>,
    /// The kind of number that its text is read as later on, which planning fills in too.
    #[serde(skip)]
    pub later_number: Option<Kind>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileWrite {
    pub path: String,
    /// The columns that `path` names. There is a file for each of their values.
    pub by_columns: Vec<String>,
    /// Whether `path` has `{part}`.
    pub by_partition: bool,
    pub format: FileFormat,
    pub delimiter: Option<char>,
    pub has_decimal_comma: bool,
    pub line_end: crate::LineEnd,
    pub escape_formulas: bool,
    pub null: String,
    pub header: bool,
    pub charset: Charset,
    /// For fixed width.
    pub layout: IndexMap<String, FixedColumn>,
    pub widths: Widths,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    Gzip,
    Zstd,
    Zip,
}

impl Packing {
    /// How a name says that its file is packed, and the name without that.
    pub fn of(name: &str) -> (Option<Self>, &str) {
        let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
        match extension.to_lowercase().as_str() {
            "gz" => (Some(Self::Gzip), stem),
            "zst" => (Some(Self::Zstd), stem),
            "zip" => (Some(Self::Zip), stem),
            _ => (None, name),
        }
    }
}

impl FileFormat {
    /// By the extension, which may stand before that of a packing.
    pub fn of_name(name: &str) -> Option<Self> {
        let (_, extension) = Packing::of(name).1.rsplit_once('.')?;
        Some(match extension.to_lowercase().as_str() {
            "csv" | "tsv" => Self::Csv,
            "jsonl" | "ndjson" => Self::Jsonl,
            "json" => Self::Json,
            "parquet" => Self::Parquet,
            "xlsx" | "xlsm" => Self::Xlsx,
            "xml" => Self::Xml,
            _ => return None,
        })
    }

    /// Whether a value says what type it has.
    pub fn has_own_types(self) -> bool {
        matches!(self, Self::Jsonl | Self::Json | Self::Parquet)
    }

    /// What the number in a record's place counts.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Csv | Self::Jsonl | Self::Fixed => "line",
            Self::Parquet | Self::Xlsx => "row",
            Self::Json | Self::Xml => "record",
        }
    }
}

impl fmt::Display for FileFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Csv => "CSV",
            Self::Jsonl => "JSON Lines",
            Self::Json => "JSON",
            Self::Parquet => "Parquet",
            Self::Fixed => "fixed width",
            Self::Xlsx => "xlsx",
            Self::Xml => "XML",
        })
    }
}

impl FileSet {
    /// The columns of a row of `paths`.
    pub fn fields_of_paths() -> Vec<Field> {
        vec![
            Field::new("path", Kind::Text(None)),
            Field::new("bytes", Kind::BIGINT),
            Field::new("modified", Kind::Instant(6)),
        ]
    }
}

impl FileRead {
    pub fn format_of(&self, name: &str) -> FileFormat {
        let format = self.format.or_else(|| FileFormat::of_name(name));
        format.unwrap_or(FileFormat::Csv)
    }

    /// Whether others may be delivering files while the step runs.
    pub fn is_an_inbox(&self) -> bool {
        self.once.is_some() || self.move_to.is_some()
    }

    /// Fails with a key that a format has no use for or needs, and the cause.
    pub fn fits(&self, format: FileFormat) -> Result<(), (&'static str, String)> {
        use FileFormat::{Csv, Fixed, Json, Jsonl, Xlsx, Xml};
        let any = |test: fn(&FileColumn) -> bool| self.fields.iter().any(|it| test(&it.column));
        let has_position = any(|it| matches!(it.from, Some(HeaderPlace::Position(_))));
        let keys: [(&str, &str, bool, &[FileFormat]); 14] = [
            (
                "encoding",
                "`encoding`",
                self.encoding != UTF_8,
                &[Csv, Jsonl, Json, Fixed, Xml],
            ),
            ("delimiter", "`delimiter`", self.delimiter.is_some(), &[Csv]),
            ("quote", "`quote`", self.quote.is_some(), &[Csv]),
            ("escape", "`escape`", self.escape.is_some(), &[Csv]),
            ("header", "`header`", !self.header, &[Csv, Xlsx, Fixed]),
            (
                "lines",
                "`lines`",
                self.lines.is_some(),
                &[Csv, Jsonl, Fixed, Xlsx],
            ),
            (
                "trailer",
                "`trailer`",
                self.trailer.is_some(),
                &[Csv, Fixed],
            ),
            ("records", "`records`", self.records.is_some(), &[Json, Xml]),
            ("sheet", "`sheet`", self.sheet.is_some(), &[Xlsx]),
            ("widths", "`widths`", self.widths.is_some(), &[Fixed]),
            ("length", "`length`", self.length.is_some(), &[Fixed]),
            ("columns", "`at`", any(|it| it.at.is_some()), &[Fixed]),
            ("columns", "`above`", any(|it| it.above.is_some()), &[Fixed]),
            (
                "columns",
                "a position in `from`",
                has_position,
                &[Csv, Xlsx],
            ),
        ];
        for (key, what, is_given, formats) in keys {
            if is_given && !formats.contains(&format) {
                let names: Vec<String> = formats.iter().map(FileFormat::to_string).collect();
                let names = names.join(" or ");
                let advice = "take it out, or set `format`";
                return Err((
                    key,
                    format!("{what} is for {names}, not {format}; {advice}"),
                ));
            }
        }
        if format == Xml && self.records.is_none() {
            let cause = "XML needs `records`, the name of the element that is a row";
            return Err(("records", cause.into()));
        }
        let is_unplaced = any(|it| it.at.is_none() || it.from.is_some());
        if format == Fixed && (self.fields.is_empty() || is_unplaced) {
            let cause = "fixed width needs `columns`, each with `at = [first, last]` and no `from`";
            return Err(("columns", cause.into()));
        }
        Ok(())
    }
}

impl FileField {
    pub fn new(name: &str, column: FileColumn) -> Self {
        Self {
            name: name.into(),
            column,
            own: None,
            target: None,
            later_number: None,
        }
    }

    pub fn kind(&self) -> Kind {
        self.own.unwrap_or(self.column.kind().kind())
    }

    pub fn is_text(&self) -> bool {
        self.kind() == Type::Text.kind()
    }

    /// The names that it may have in a file.
    pub fn spellings(&self) -> &[String] {
        match &self.column.from {
            Some(HeaderPlace::Names(names)) => names.list(),
            _ => std::slice::from_ref(&self.name),
        }
    }
}

impl FileWrite {
    /// A CSV file with a header, in UTF-8.
    pub fn csv(path: &str) -> Self {
        Self {
            path: path.into(),
            by_columns: Vec::new(),
            by_partition: false,
            format: FileFormat::Csv,
            delimiter: None,
            has_decimal_comma: false,
            line_end: crate::LineEnd::Lf,
            escape_formulas: true,
            null: String::new(),
            header: true,
            charset: Charset::UTF_8,
            layout: IndexMap::new(),
            widths: Widths::Characters,
        }
    }

    pub fn makes_many(&self) -> bool {
        self.by_partition || !self.by_columns.is_empty()
    }
}
