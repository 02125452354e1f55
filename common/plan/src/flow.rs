//! A step of rows: which columns it reads, and where they go.

use partwise_base::{Result, bail, suggest};
use partwise_data::Kind;
use partwise_data::aggregate::{Function, Key, Output};
use partwise_data::calendar::Unit;
use partwise_data::spelling::same_name;
use partwise_files::Pattern;
use partwise_job::{FileRead, Grouping, Read, RowsWork};
use partwise_sql::{ColumnInfo, schema};

use crate::file_source::OtherColumns;
use crate::usage::{Usage, added_columns};
use crate::{Compiler, Destination, FileSource, TableSource};

pub enum Input {
    Table(Box<TableSource>),
    Files(FileSource),
    Paths(Pattern),
}

pub enum Writing {
    /// Each chunk writes its rows to the target.
    Rows,
    /// One for each destination. Their keys and functions count columns in `inputs`.
    Aggregates {
        inputs: Vec<String>,
        aggregates: Vec<Aggregate>,
    },
    Files,
}

pub struct Aggregate {
    pub output: Output,
    /// Of its finished rows: the keys, then the figures.
    pub columns: Vec<ColumnInfo>,
    /// The first of its streams of blobs.
    pub stream: usize,
    /// The first key in which the target may take two values for one, as with `iOS` and `ios`.
    pub first_loose_key: Option<usize>,
}

pub struct Flow {
    pub input: Input,
    /// The columns after the processors, as far as they can be known.
    pub columns: Vec<ColumnInfo>,
    pub writing: Writing,
    pub destinations: Vec<Destination>,
}

impl Input {
    pub fn columns(&self) -> Vec<ColumnInfo> {
        match self {
            Self::Table(table) => table.columns.clone(),
            Self::Files(files) => files.columns(),
            Self::Paths(_) => vec![
                ColumnInfo::new("path", Kind::Text(None)),
                ColumnInfo::new("bytes", Kind::BIGINT),
                ColumnInfo::new("modified", Kind::Instant(6)),
            ],
        }
    }
}

impl Flow {
    pub fn aggregates(&self) -> &[Aggregate] {
        match &self.writing {
            Writing::Aggregates { aggregates, .. } => aggregates,
            Writing::Rows | Writing::Files => &[],
        }
    }

    pub(crate) fn aggregated_kinds(&self) -> Vec<(String, Kind)> {
        let Writing::Aggregates { inputs, .. } = &self.writing else {
            return Vec::new();
        };
        inputs
            .iter()
            .map(|name| (name.clone(), kind_of(&self.columns, name)))
            .collect()
    }
}

/// A processor may add a column of any kind.
fn kind_of(columns: &[ColumnInfo], name: &str) -> Kind {
    schema::position(columns, name).map_or(Kind::Any, |at| columns[at].kind)
}

/// Whether the job lists the columns to read, so that one without a use is a mistake.
fn lists_columns(read: &Read) -> bool {
    match read {
        Read::Table(table) => table.select.is_some(),
        Read::Query(_) => true,
        Read::Files(files) => !files.fields.is_empty(),
        Read::Paths(_) => false,
    }
}

impl Compiler<'_> {
    pub(crate) async fn flow(&mut self, work: &RowsWork) -> Result<Flow> {
        let mut destinations = Vec::new();
        for write in &work.writes {
            destinations.push(self.destination(write).await?);
        }
        let usage = Usage::new(self.step, &destinations, &self.job.params);
        let input = self.input(&work.read, &usage, &destinations).await?;
        let mut columns = input.columns();
        usage.check_names(&work.read, &columns)?;
        for added in added_columns(self.step) {
            columns.retain(|column| !same_name(&column.name, added));
            columns.push(ColumnInfo::new(added, Kind::Any));
        }
        if lists_columns(&work.read) {
            check_all_used(work, &columns, &usage, &destinations)?;
        }
        let writing = self.writing(&columns, &destinations)?;
        if !self.step.has_free_columns() {
            for to in &mut destinations {
                let written = to.grouping().map_or_else(
                    || columns.iter().map(|column| column.name.clone()).collect(),
                    Grouping::outputs,
                );
                for pin in &mut to.pins {
                    pin.keep_only(|column| written.iter().any(|name| same_name(name, column)));
                }
            }
        }
        Ok(Flow {
            input,
            columns,
            writing,
            destinations,
        })
    }

    async fn input(
        &mut self,
        read: &Read,
        usage: &Usage<'_>,
        destinations: &[Destination],
    ) -> Result<Input> {
        let assigned = self.assigned_in_source(read, destinations).await?;
        let mut table = match read {
            Read::Paths(files) => {
                let folder = self.job.file.folder();
                return Ok(Input::Paths(Pattern::new(
                    &files.pattern,
                    &self.job.params,
                    folder,
                )?));
            }
            Read::Files(files) => return self.file_input(read, files, usage).map(Input::Files),
            Read::Query(query) => self.query_source(query, &assigned).await?,
            Read::Table(table) => self.table_source(table, &assigned).await?,
        };
        usage.check_names(read, &table.columns)?;
        if !lists_columns(read) && !table.columns.iter().all(|column| usage.uses(&column.name)) {
            self.warnings.extend(
                destinations
                    .iter()
                    .filter_map(|to| to.mismatch(&table.columns)),
            );
            table.keep_only(|column| usage.uses(column));
        }
        // If no row can be set aside, the key need not travel with each.
        let may_reject = !self.step.processes().is_empty()
            || self.step.skip_limit > 0
            || table.keyset.dialect.traits().has_loose_types;
        if self.step.aggregates() && !may_reject && !table.columns.is_empty() {
            table.origin.clear();
        }
        Ok(Input::Table(Box::new(table)))
    }

    fn file_input(
        &mut self,
        read: &Read,
        files: &FileRead,
        usage: &Usage<'_>,
    ) -> Result<FileSource> {
        let others = if usage.takes_all() {
            OtherColumns::Read
        } else {
            OtherColumns::Left
        };
        let source = self.file_source(files, &usage.expected_of_files(), others)?;
        let mut header = source.columns();
        header.extend(
            source
                .unread
                .iter()
                .map(|name| ColumnInfo::new(name, Kind::Text(None))),
        );
        usage.check_names(read, &header)?;
        if files.fields.is_empty() {
            usage.check_extremes(&source.columns())?;
        }
        Ok(source)
    }

    fn writing(&self, columns: &[ColumnInfo], destinations: &[Destination]) -> Result<Writing> {
        let params = &self.job.params;
        if !self.step.aggregates() {
            if !self.step.has_free_columns() {
                for to in destinations {
                    to.bind(columns, params)?;
                }
            }
            return Ok(if self.step.writes_files() {
                Writing::Files
            } else {
                Writing::Rows
            });
        }
        let mut inputs = Vec::new();
        let mut aggregates = Vec::new();
        let mut stream = 0;
        for to in destinations {
            let Some(grouping) = to.grouping() else {
                continue;
            };
            let output = output(grouping, &mut inputs)?;
            let results = results(grouping, columns)?;
            to.bind(&results, params)?;
            let first_loose_key = first_loose_key(to, &results[..output.keys.len()]);
            let streams = output.streams();
            aggregates.push(Aggregate {
                output,
                columns: results,
                stream,
                first_loose_key,
            });
            stream += streams;
        }
        Ok(Writing::Aggregates { inputs, aggregates })
    }
}

fn check_all_used(
    work: &RowsWork,
    columns: &[ColumnInfo],
    usage: &Usage<'_>,
    destinations: &[Destination],
) -> Result<()> {
    for name in columns.iter().map(|column| &column.name) {
        let is_key = work.partitioning.by.iter().any(|key| same_name(key, name));
        let filters = match &work.read {
            Read::Files(files) => files
                .fields
                .iter()
                .any(|field| field.name == *name && field.column.keep.is_some()),
            _ => false,
        };
        if !usage.uses(name) && !is_key && !filters {
            let tables = destinations.iter().flat_map(|to| &to.table);
            let known = tables
                .flat_map(|table| &table.columns)
                .map(|column| &column.name);
            bail!(
                Permanent,
                "the column `{name}` is read, but nothing uses it; {}",
                suggest(name, known)
            );
        }
    }
    Ok(())
}

/// Adds the columns that it reads to `inputs`.
fn output(grouping: &Grouping, inputs: &mut Vec<String>) -> Result<Output> {
    let mut position = |name: &String| {
        inputs
            .iter()
            .position(|known| known == name)
            .unwrap_or_else(|| {
                inputs.push(name.clone());
                inputs.len() - 1
            })
    };
    let mut output = Output {
        keys: Vec::new(),
        functions: Vec::new(),
    };
    for key in &grouping.keys {
        output.keys.push(Key {
            column: position(&key.column),
            unit: key.unit,
        });
    }
    for (_, function) in &grouping.figures {
        output
            .functions
            .push(function.try_map(|name| Result::<_>::Ok(position(name)))?);
    }
    Ok(output)
}

/// The columns of an aggregate's finished rows.
fn results(grouping: &Grouping, columns: &[ColumnInfo]) -> Result<Vec<ColumnInfo>> {
    let mut results = Vec::new();
    for key in &grouping.keys {
        let kind = match (key.unit, kind_of(columns, &key.column)) {
            (Some(_), kind) if kind.is_number() || kind == Kind::Bool => {
                bail!(
                    Permanent,
                    "{} is no date, so it has no days or months to group by",
                    key.column
                )
            }
            (Some(Unit::Hour), _) => Kind::Timestamp(0),
            (Some(_), _) => Kind::Date,
            (None, kind) => kind,
        };
        results.push(ColumnInfo::new(&key.name, kind));
    }
    for (name, function) in &grouping.figures {
        let kind = match function {
            Function::Min(input) | Function::Max(input) => kind_of(columns, input),
            Function::Sum(input) | Function::Avg(input) if kind_of(columns, input).is_time() => {
                bail!(Permanent, "{input} is a date, which cannot be summed")
            }
            _ => Kind::Decimal(None),
        };
        results.push(ColumnInfo::new(name, kind));
    }
    Ok(results)
}

fn first_loose_key(to: &Destination, keys: &[ColumnInfo]) -> Option<usize> {
    let table = to.table.as_ref()?;
    let is_text = |kind| matches!(kind, Kind::Text(_) | Kind::Any);
    keys.iter().position(|key| {
        table.find(&key.name).is_some_and(|stored| {
            // "7" and "07" are one integer.
            stored.fold.is_some() || is_text(key.kind) && !is_text(stored.kind)
        })
    })
}
