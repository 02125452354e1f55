//! Files as a source of rows.

use std::collections::BTreeMap;

use partwise_base::{Context, Result};
use partwise_data::spelling::{self, same_name};
use partwise_data::{Kind, Value};
use partwise_files::seal::RejectedLines;
use partwise_files::{FileEntry, FoundColumn, InputFile, Missed, Pattern, Reading};
use partwise_job::{FileColumn, FileField, FileFormat, FileRead, Type};
use partwise_sql::{ColumnInfo, schema};

use crate::{BoundJob, Compiler, Scope};

pub struct FileSource {
    pub pattern: Pattern,
    pub reading: Reading,
    /// The files to read, and the header's other names. Known only while the step is planned.
    pub files: Vec<FileEntry>,
    pub(crate) unread: Vec<String>,
}

/// What becomes of a header's names that match nothing expected.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OtherColumns {
    Read,
    Left,
}

/// The file that shows what columns there are.
struct FirstFile {
    input: InputFile,
    columns: Vec<FoundColumn>,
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

fn typed(name: &str, kind: Type) -> FileField {
    let column = FileColumn {
        stated: Some(kind),
        ..FileColumn::default()
    };
    FileField::new(name, column)
}

/// The field for a column that the job does not list. `wish` is what its use calls for.
fn unlisted(found: &FoundColumn, wish: Option<&ColumnInfo>, format: FileFormat) -> FileField {
    let name = wish.map_or(&found.name, |wish| &wish.name);
    // One that is only named somewhere has no type to call for.
    let wish = wish.filter(|it| it.kind != Kind::Text(None) || !it.type_name.is_empty());
    let is_read_as_wished = |wish: &&ColumnInfo| match found.kind {
        None | Some(Kind::Text(_) | Kind::Bytes) => true,
        // Its types are exact, so the writer converts them as it does a table's.
        _ if format == FileFormat::Parquet => false,
        // JSON's are loose. They stay only for a column that has no type either.
        _ => wish.kind != Kind::Any || type_of(wish) != Type::Text,
    };
    match (wish.filter(is_read_as_wished), found.kind) {
        (Some(wish), _) => typed(name, type_of(wish)),
        (None, None) => typed(name, Type::Text),
        (None, own) => FileField {
            own,
            ..FileField::new(name, FileColumn::default())
        },
    }
}

impl Compiler<'_> {
    /// Without `columns` in the job, the first file's columns are matched to `expected`.
    pub(crate) fn file_source(
        &mut self,
        read: &FileRead,
        expected: &[ColumnInfo],
        others: OtherColumns,
    ) -> Result<FileSource> {
        let mut source = FileSource {
            pattern: self.job.pattern(&read.files)?,
            reading: Reading {
                read: read.clone(),
                fields: read.fields.clone(),
                missed: Missed::Named(Vec::new()),
            },
            files: Vec::new(),
            unread: Vec::new(),
        };
        if let Some(layout) = self.layout {
            source.take_planned(&layout.fields);
            source.note_expected(expected, others);
            return Ok(source);
        }
        source.files = match self.history.files.take() {
            Some(chosen) => chosen,
            None => source.pattern.unpack(source.pattern.list()?)?,
        };
        let mut empty = source.files.iter().filter(|file| file.is_empty());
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
        let first = source.first_file(expected)?;
        if read.fields.is_empty() {
            let changes_rows = self.step.depends_on_order();
            let warning = source.match_header(first.as_ref(), expected, others, changes_rows);
            self.warnings.extend(warning);
        } else {
            source.take_own_types(first.as_ref().map_or(&[], |it| &it.columns));
        }
        source.note_expected(expected, others);
        if let Some(FirstFile { input, .. }) = &first {
            source.reading.reader(input).at(|| source.place_of(input))?;
        }
        Ok(source)
    }
}

impl FileSource {
    fn take_planned(&mut self, planned: &[FileField]) {
        let fields = &mut self.reading.fields;
        if fields.is_empty() {
            *fields = planned.to_vec();
            return;
        }
        for field in fields.iter_mut().filter(|it| it.column.stated.is_none()) {
            let same = planned.iter().find(|it| it.name == field.name);
            field.own = same.and_then(|it| it.own).or(Some(Kind::Any));
        }
    }

    fn place_of(&self, input: &InputFile) -> String {
        self.pattern.base.join(input.name()).display().to_string()
    }

    /// One that has no records, as JSON's `[]`, shows nothing and is passed over.
    fn first_file(&self, expected: &[ColumnInfo]) -> Result<Option<FirstFile>> {
        let Reading { read, fields, .. } = &self.reading;
        let is_all_known = !fields.is_empty() && fields.iter().all(|it| it.column.stated.is_some());
        let wanted: Vec<String> = expected.iter().map(|it| it.name.clone()).collect();
        let mut first = None;
        for file in self.files.iter().filter(|file| !file.is_empty()) {
            let input = self.input(file);
            let mut columns = Vec::new();
            if !is_all_known {
                let format = self.reading.format(&input);
                let found = format.and_then(|it| it.columns(&input, read, &wanted));
                columns = found.at(|| self.place_of(&input))?;
            }
            if is_all_known || !columns.is_empty() {
                return Ok(Some(FirstFile { input, columns }));
            }
            first.get_or_insert(FirstFile { input, columns });
        }
        Ok(first)
    }

    /// For the listed columns that have no `type`.
    fn take_own_types(&mut self, found: &[FoundColumn]) {
        let find = |name: &String| spelling::position(found.iter().map(|it| &*it.name), name);
        let fields = self.reading.fields.iter_mut();
        for field in fields.filter(|it| it.column.stated.is_none()) {
            let place = field.spellings().iter().find_map(find);
            field.own = place.and_then(|at| found[at].kind).or(Some(Kind::Any));
        }
    }

    fn note_expected(&mut self, expected: &[ColumnInfo], others: OtherColumns) {
        if self.reading.read.fields.is_empty() {
            self.reading.missed = match others {
                OtherColumns::Read => Missed::Any,
                OtherColumns::Left => {
                    Missed::Named(expected.iter().map(|it| it.name.clone()).collect())
                }
            };
        }
        for field in &mut self.reading.fields {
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
        first: Option<&FirstFile>,
        expected: &[ColumnInfo],
        others: OtherColumns,
        changes_rows: bool,
    ) -> Option<String> {
        let untyped = |column: &ColumnInfo| FoundColumn {
            name: column.name.clone(),
            kind: None,
        };
        let as_expected: Vec<FoundColumn> = expected.iter().map(untyped).collect();
        let found = first.map(|it| &it.columns).filter(|it| !it.is_empty());
        let found = found.unwrap_or(&as_expected);
        let format = self
            .reading
            .read
            .format_of(first.map_or("", |it| it.input.name()));
        let wish_for =
            |it: &FoundColumn| schema::position(expected, &it.name).map(|at| &expected[at]);
        let matches_none = found.iter().all(|column| wish_for(column).is_none());
        let fields = &mut self.reading.fields;
        for column in found {
            match wish_for(column) {
                Some(wish) if fields.iter().any(|field| field.name == wish.name) => {}
                None if others == OtherColumns::Left && !matches_none => {
                    self.unread.push(column.name.clone())
                }
                wish => fields.push(unlisted(column, wish, format)),
            }
        }

        let is_unfilled = |column: &&ColumnInfo| {
            !column.has_default && !found.iter().any(|it| same_name(&it.name, &column.name))
        };
        // A record leaves out what it has no value for, so a later one may have it. But an update
        // would put NULL into columns that the file may never speak of.
        let has_no_header = matches!(
            format,
            FileFormat::Jsonl | FileFormat::Json | FileFormat::Xml
        );
        if has_no_header && !matches_none && !changes_rows {
            let of_tables = expected.iter().filter(|it| !it.type_name.is_empty());
            fields.extend(
                of_tables
                    .filter(is_unfilled)
                    .map(|it| typed(&it.name, type_of(it))),
            );
        }
        let unfilled: Vec<&str> = expected
            .iter()
            .filter(is_unfilled)
            .map(|it| &*it.name)
            .collect();
        if unfilled.is_empty() {
            return None;
        }
        let what = if has_no_header {
            "the start of the first file"
        } else {
            "the header"
        };
        let mut warning = format!("{what} has nothing for {}", unfilled.join(", "));
        if !self.unread.is_empty() {
            warning += &format!(", and no column takes its {}", self.unread.join(", "));
        }
        Some(warning + "; say what to read in `columns`")
    }

    pub fn columns(&self) -> Vec<ColumnInfo> {
        let fields = self.reading.fields.iter();
        fields
            .map(|it| ColumnInfo::new(&it.name, it.kind()))
            .collect()
    }

    pub fn input(&self, file: &FileEntry) -> InputFile {
        InputFile::new(&self.pattern.base, file)
    }

    /// Its files, in the folder of `move_to`.
    pub fn moved(&self, job: &BoundJob) -> Result<Pattern> {
        let folder = self
            .reading
            .read
            .move_to
            .as_ref()
            .ok_or_else(Scope::misfit)?;
        Ok(self.pattern.moved_to(job.output_path(folder)?))
    }

    /// The files that a replay's partition reads, in order, each with its lines.
    pub fn rejected_lines(scope: &Scope) -> Result<Vec<(String, RejectedLines)>> {
        let mut files = BTreeMap::<String, RejectedLines>::new();
        match scope {
            Scope::Lines {
                file,
                lines,
                seal_of_rest,
                ..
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
