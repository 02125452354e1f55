//! Files as a source of rows.

use std::collections::BTreeMap;
use std::path::Path;

use partwise_base::{Context, Result};
use partwise_data::spelling::same_name;
use partwise_data::{Kind, Value};
use partwise_files::seal::RejectedLines;
use partwise_files::{Format, Pattern, Reader};
use partwise_job::{FileColumn, FileField, FileRead, Type};
use partwise_sql::{ColumnInfo, schema};

use crate::{Compiler, Scope};

pub struct FileSource {
    pub pattern: Pattern,
    pub fields: Vec<FileField>,
    format: Box<dyn Format>,
    /// The header's other names, known only while the step is planned.
    pub(crate) unread: Vec<String>,
}

/// What becomes of a header's names that match nothing expected.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OtherColumns {
    Read,
    Left,
}

pub(crate) fn type_of(column: &ColumnInfo) -> Type {
    let is_declared = |start| column.type_name.starts_with(start);
    match column.kind {
        Kind::Bool => Type::Boolean,
        Kind::Int { .. } | Kind::Flag => Type::Integer,
        Kind::Float32 | Kind::Float64 => Type::Float,
        Kind::Decimal(_) | Kind::Numeric(_) => Type::Decimal,
        Kind::Date => Type::Date,
        Kind::Timestamp(_) | Kind::Instant(_) => Type::Timestamp,
        Kind::Any if column.type_name == "date" => Type::Date,
        Kind::Any if is_declared("datetime") || is_declared("timestamp") => Type::Timestamp,
        _ => Type::Text,
    }
}

fn field(name: &str, kind: Type) -> FileField {
    FileField {
        name: name.into(),
        target: None,
        later_number: None,
        column: FileColumn {
            from: None,
            kind,
            format: None,
            keep: None,
        },
    }
}

impl Compiler<'_> {
    /// Without `columns` in the job, the first file's header is matched to `expected`, which gives
    /// the types.
    pub(crate) fn file_source(
        &mut self,
        read: &FileRead,
        expected: &[ColumnInfo],
        others: OtherColumns,
    ) -> Result<FileSource> {
        let mut source = FileSource {
            pattern: Pattern::new(
                &read.files.pattern,
                &self.job.params,
                self.job.file.folder(),
            )?,
            fields: read.fields.clone(),
            format: partwise_files::format(read),
            unread: Vec::new(),
        };
        if let Some(layout) = self.layout {
            if source.fields.is_empty() {
                source.fields.clone_from(&layout.fields);
            }
            source.note_targets(expected);
            return Ok(source);
        }
        let files = source.pattern.list()?;
        let mut empty = files.iter().filter(|file| file.bytes == 0);
        if let Some(file) = empty.next() {
            let more = match empty.count() {
                0 => String::new(),
                count => format!(", as are {count} more"),
            };
            self.warnings.push(format!(
                "{} is empty{more}; a failed export leaves such a file",
                file.name
            ));
        }
        let first = files.iter().find(|file| file.bytes > 0);
        let first = first.map(|file| source.pattern.base.join(&file.name));
        if source.fields.is_empty() {
            self.warnings
                .extend(source.match_header(first.as_deref(), expected, others)?);
        }
        source.note_targets(expected);
        if let Some(path) = first {
            source
                .format
                .reader(&path, &source.fields)
                .at(|| path.display())?;
        }
        Ok(source)
    }
}

impl FileSource {
    fn note_targets(&mut self, expected: &[ColumnInfo]) {
        for field in &mut self.fields {
            let column = schema::position(expected, &field.name).map(|at| &expected[at]);
            field.target = column.map(|column| match column.kind {
                Kind::Any
                    if column.type_name.contains("blob") || column.type_name.contains("binary") =>
                {
                    Kind::Bytes
                }
                kind => kind,
            });
        }
    }

    /// Chooses the fields. Returns a warning if the header lacks something that is expected.
    fn match_header(
        &mut self,
        first: Option<&Path>,
        expected: &[ColumnInfo],
        others: OtherColumns,
    ) -> Result<Option<String>> {
        let wanted: Vec<String> = expected.iter().map(|column| column.name.clone()).collect();
        let mut names = Vec::new();
        if let Some(path) = first {
            names = self
                .format
                .column_names(path, &wanted)
                .at(|| path.display())?;
        }
        if names.is_empty() {
            names = wanted;
        }
        let matches_none = names
            .iter()
            .all(|name| schema::position(expected, name).is_none());
        for name in &names {
            match schema::position(expected, name).map(|at| &expected[at]) {
                Some(column) if self.fields.iter().any(|field| field.name == column.name) => {}
                Some(column) => self.fields.push(field(&column.name, type_of(column))),
                None if others == OtherColumns::Read || matches_none => {
                    self.fields.push(field(name, Type::Text))
                }
                None => self.unread.push(name.clone()),
            }
        }

        let is_unfilled = |column: &&ColumnInfo| {
            !column.has_default && !names.iter().any(|name| same_name(name, &column.name))
        };
        let unfilled: Vec<&str> = expected
            .iter()
            .filter(is_unfilled)
            .map(|it| &*it.name)
            .collect();
        if unfilled.is_empty() {
            return Ok(None);
        }
        let mut warning = format!("the header has nothing for {}", unfilled.join(", "));
        if !self.unread.is_empty() {
            warning += &format!(", and no column takes its {}", self.unread.join(", "));
        }
        Ok(Some(warning + "; say what to read in `columns`"))
    }

    pub fn columns(&self) -> Vec<ColumnInfo> {
        self.fields
            .iter()
            .map(|field| ColumnInfo::new(&field.name, field.column.kind.kind()))
            .collect()
    }

    pub fn open(&self, name: &str) -> Result<Box<dyn Reader>> {
        self.format
            .reader(&self.pattern.base.join(name), &self.fields)
    }

    /// The files that a replay's partition reads, in order, each with its lines.
    pub fn rejected_lines(scope: &Scope) -> Result<Vec<(String, RejectedLines)>> {
        let mut files = BTreeMap::<String, RejectedLines>::new();
        match scope {
            Scope::Lines {
                file,
                lines,
                seal_of_rest,
            } => {
                let lines = lines.iter().map(|line| (*line, 0)).collect();
                files.insert(
                    file.clone(),
                    RejectedLines {
                        lines,
                        seal_of_rest: Some(*seal_of_rest),
                    },
                );
            }
            Scope::Replay(origins) => {
                for origin in origins {
                    let [
                        Value::Text(name),
                        Value::Int(line),
                        Value::Int(previous),
                        ..,
                    ] = &origin[..]
                    else {
                        return Err(Scope::misfit());
                    };
                    files
                        .entry(name.clone())
                        .or_default()
                        .lines
                        .insert(*line as u64, *previous as u32);
                }
            }
            _ => return Err(Scope::misfit()),
        }
        Ok(files.into_iter().collect())
    }
}
