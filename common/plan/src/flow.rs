//! A step of rows: which columns it reads, and where they go.

use partwise_base::{Result, bail, suggest};
use partwise_data::Kind;
use partwise_data::spelling::same_name;
use partwise_files::Pattern;
use partwise_job::{FileRead, Grouping, Mode, Read, RowsWork};
use partwise_sql::{ColumnInfo, Reference, schema};

use crate::file_source::OtherColumns;
use crate::key_guard::TableChange;
use crate::usage::{Usage, added_columns};
use crate::{Aggregate, Compiler, Destination, FileSource, TableSource};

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

pub struct Flow {
    pub input: Input,
    /// The columns after the processors, as far as they can be known.
    pub columns: Vec<ColumnInfo>,
    pub writing: Writing,
    pub destinations: Vec<Destination>,
    pub(crate) rows_need_each_other: bool,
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
            .map(|name| (name.clone(), column_of(&self.columns, name).kind))
            .collect()
    }
}

/// A processor may add a column of any kind.
pub(crate) fn column_of(columns: &[ColumnInfo], name: &str) -> ColumnInfo {
    match schema::position(columns, name) {
        Some(at) => columns[at].clone(),
        None => ColumnInfo::new(name, Kind::Any),
    }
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
        let writing = self.writing(&input, &columns, &destinations)?;
        let is_given =
            |name: &str| self.step.has_free_columns() || schema::position(&columns, name).is_some();
        let rows_need_each_other = matches!(writing, Writing::Rows)
            && destinations.iter().any(|to| fills_reference(to, is_given));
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
            rows_need_each_other,
        })
    }

    async fn input(
        &mut self,
        read: &Read,
        usage: &Usage<'_>,
        destinations: &[Destination],
    ) -> Result<Input> {
        let changes = self.changes_in_source(read, destinations);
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
            Read::Query(query) => self.query_source(query, &changes).await?,
            Read::Table(table) => self.table_source(table, &changes).await?,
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

    fn writing(
        &mut self,
        input: &Input,
        columns: &[ColumnInfo],
        destinations: &[Destination],
    ) -> Result<Writing> {
        if self.step.aggregates() {
            return self.aggregates(input, columns, destinations);
        }
        if !self.step.has_free_columns() {
            for to in destinations {
                self.check_conversions(columns, &to.bind(columns, &self.job.params)?)?;
                for change in &to.changes {
                    self.warn_of_literals(columns, change);
                }
            }
        }
        Ok(if self.step.writes_files() {
            Writing::Files
        } else {
            Writing::Rows
        })
    }
}

/// Whether a writer gives new rows a foreign key to their own table.
fn fills_reference(to: &Destination, is_given: impl Fn(&str) -> bool) -> bool {
    let listed = &to.write.columns;
    let is_listed = |name: &str| listed.is_empty() || listed.iter().any(|it| same_name(it, name));
    let mut references = to.table.iter().flat_map(|table| &table.references);
    let fills = |reference: &Reference| {
        reference
            .columns
            .iter()
            .all(|name| is_listed(name) && is_given(name))
    };
    to.mode() != Mode::Update && references.any(fills)
        || to.changes.iter().any(TableChange::inserts_reference)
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
