//! CSV files as a source of rows.

use partwise_data::Kind;
use partwise_data::spelling::same_name;

use super::Layout;
use crate::database::{ColumnInfo, schema};
use crate::files::{self, Field, Header, Pattern, Records};
use crate::job::{FileColumn, Read, Type};
use crate::{Context, Result};

#[derive(Clone, Debug)]
pub struct FileSource {
    pub pattern: Pattern,
    pub fields: Vec<Field>,
    /// The header's other names, known only while the step is planned.
    pub unread: Vec<String>,
}

fn type_of(column: &ColumnInfo) -> Type {
    match column.kind {
        Kind::Bool => Type::Boolean,
        Kind::Int { .. } => Type::Integer,
        Kind::Float32 | Kind::Float64 => Type::Float,
        Kind::Decimal(_) | Kind::Numeric(_) => Type::Decimal,
        Kind::Date => Type::Date,
        Kind::Timestamp(_) | Kind::Instant(_) => Type::Timestamp,
        Kind::Any if column.type_name == "date" => Type::Date,
        Kind::Any
            if column.type_name.starts_with("datetime")
                || column.type_name.starts_with("timestamp") =>
        {
            Type::Timestamp
        }
        _ => Type::Text,
    }
}

impl FileSource {
    /// Without `columns` in the job, the first file's header is matched to `expected`, which gives
    /// the types; `all` keeps the names that match nothing too.
    pub(super) fn compile(
        pattern: Pattern,
        read: &Read,
        layout: Option<&Layout>,
        expected: &[ColumnInfo],
        all: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let field = |name: &String, kind| Field {
            name: name.clone(),
            column: FileColumn {
                from: None,
                kind,
                format: None,
                keep: None,
            },
        };
        let mut fields: Vec<Field> = read
            .columns
            .iter()
            .map(|(name, column)| Field {
                name: name.clone(),
                column: column.clone(),
            })
            .collect();
        if let Some(layout) = layout {
            return Ok(Self {
                pattern,
                fields: if fields.is_empty() {
                    layout.fields.clone()
                } else {
                    fields
                },
                unread: Vec::new(),
            });
        }
        let (empty, filled): (Vec<_>, Vec<_>) = pattern
            .list()?
            .into_iter()
            .partition(|file| file.bytes == 0);
        if let [file, others @ ..] = &empty[..] {
            let others = if others.is_empty() {
                String::new()
            } else {
                format!(", as are {} more", others.len())
            };
            warnings.push(format!(
                "{} is empty{others}; a failed export leaves such a file",
                file.name
            ));
        }
        let first = filled.first().map(|file| pattern.base.join(&file.name));
        let mut names = Vec::new();
        if let Some(path) = first.as_ref().filter(|_| fields.is_empty()) {
            let wanted: Vec<String> = expected.iter().map(|column| column.name.clone()).collect();
            names = files::guess_names(
                &mut Records::open(path, files::encoding(read)?).at(|| path.display())?,
                path,
                read,
                &wanted,
            )
            .at(|| path.display())?;
        }
        if fields.is_empty() && names.is_empty() {
            names = expected.iter().map(|column| column.name.clone()).collect();
        }
        let matches_none = names
            .iter()
            .all(|name| schema::position(expected, name).is_none());
        let mut unread = Vec::new();
        for name in &names {
            match schema::position(expected, name) {
                Some(at) if fields.iter().any(|field| field.name == expected[at].name) => {}
                Some(at) => fields.push(field(&expected[at].name, type_of(&expected[at]))),
                None if all || matches_none => fields.push(field(name, Type::Text)),
                None => unread.push(name.clone()),
            }
        }
        let unfilled: Vec<&str> = expected
            .iter()
            .filter(|column| !column.has_default && read.columns.is_empty())
            .map(|column| column.name.as_str())
            .filter(|name| !names.iter().any(|found| same_name(found, name)))
            .collect();
        if !unfilled.is_empty() {
            let unread = if unread.is_empty() {
                String::new()
            } else {
                format!(", and no column takes its {}", unread.join(", "))
            };
            warnings.push(format!(
                "the header has nothing for {}{unread}; say what to read in `columns`",
                unfilled.join(", ")
            ));
        }
        if let Some(path) = first {
            Header::find(
                &mut Records::open(&path, files::encoding(read)?).at(|| path.display())?,
                &path,
                read,
                &fields,
            )
            .at(|| path.display())?;
        }
        Ok(Self {
            pattern,
            fields,
            unread,
        })
    }

    pub fn columns(&self) -> Vec<ColumnInfo> {
        let kind = |field: &Field| match field.column.kind {
            Type::Text => Kind::Text(None),
            Type::Integer => Kind::BIGINT,
            Type::Decimal => Kind::Decimal(None),
            Type::Float => Kind::Float64,
            Type::Boolean => Kind::Bool,
            Type::Date => Kind::Date,
            Type::Timestamp => Kind::Timestamp(6),
        };
        self.fields
            .iter()
            .map(|field| ColumnInfo::new(&field.name, kind(field)))
            .collect()
    }
}
