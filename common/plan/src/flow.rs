//! A step of rows: which columns it reads, and where they go.

use partwise_base::{Context, Result, bail, suggest};
use partwise_data::Kind;
use partwise_data::spelling::same_name;
use partwise_files::Pattern;
use partwise_job::{FileRead, FileSet, Grouping, Mode, Read, RowsWork};
use partwise_sql::{ColumnInfo, Reference, Table, schema};

use crate::file_source::OtherColumns;
use crate::key_guard::TableChange;
use crate::stages::Columns;
use crate::usage::{Usage, added_columns};
use crate::{
    Aggregate, AggregateInput, ComparisonPlan, Compiler, Derived, Destination, FileSource,
    MovePlan, Stage, TableSource, file_text,
};

pub enum Input {
    Table(Box<TableSource>),
    Files(Box<FileSource>),
    Paths(Pattern),
}

pub struct Flow {
    pub input: Input,
    /// One for each of the step's processors.
    pub stages: Vec<Stage>,
    /// The columns after the processors, as far as they can be known.
    pub columns: Vec<ColumnInfo>,
    pub derived: Vec<Derived>,
    /// The writers of the rows themselves.
    pub destinations: Vec<Destination>,
    pub aggregates: Vec<Aggregate>,
    /// What the aggregates' keys and functions count their columns in.
    pub aggregate_inputs: Vec<AggregateInput>,
    /// For `mirror` and `verify`.
    pub comparison: Option<ComparisonPlan>,
    /// With `delete = true`.
    pub moving: Option<MovePlan>,
    pub(crate) rows_need_each_other: bool,
}

impl Input {
    pub fn columns(&self) -> Vec<ColumnInfo> {
        match self {
            Self::Table(table) => table.columns.clone(),
            Self::Files(files) => files.columns(),
            Self::Paths(_) => {
                let fields = FileSet::fields_of_paths().into_iter();
                fields.map(|it| ColumnInfo::new(it.name, it.kind)).collect()
            }
        }
    }
}

impl Flow {
    pub fn file_source(&self) -> Option<&FileSource> {
        match &self.input {
            Input::Files(source) => Some(source),
            Input::Table(_) | Input::Paths(_) => None,
        }
    }

    pub fn table_source(&self) -> Option<&TableSource> {
        match &self.input {
            Input::Table(source) => Some(source),
            Input::Files(_) | Input::Paths(_) => None,
        }
    }

    /// The columns that count up by themselves, and that a writer gives values of its own.
    pub fn numbered_columns(&self, has_free_columns: bool) -> Vec<(&Table, &str)> {
        let mut numbered = Vec::new();
        for to in self
            .destinations
            .iter()
            .filter(|to| !matches!(to.mode(), Mode::Update | Mode::Verify))
        {
            if let Some(table) = &to.table {
                let is_given = |name: &str| {
                    has_free_columns || schema::position(&self.columns, name).is_some()
                };
                let columns = table.columns.iter().filter(|it| it.counts_up);
                let names = columns.map(|it| it.name.as_str());
                numbered.extend(
                    names
                        .filter(|it| to.writes(it) && is_given(it))
                        .map(|name| (table, name)),
                );
            }
        }
        numbered
    }

    pub(crate) fn aggregated_kinds(&self) -> Vec<(String, Kind)> {
        let columns = self.aggregate_inputs.iter().map(|input| &input.column);
        columns.map(|it| (it.name.clone(), it.kind)).collect()
    }

    /// Each writer with the columns that it is given: those of rows first, then the aggregates.
    pub fn writers(&self) -> impl Iterator<Item = (&Destination, &[ColumnInfo])> {
        let of_rows = self.destinations.iter().map(|to| (to, &self.columns[..]));
        of_rows.chain(self.aggregates.iter().map(|it| (&it.to, &it.columns[..])))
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
        let mut input = self.input(&work.read, &usage, &destinations).await?;
        let mut rows = Columns {
            known: input.columns(),
            may_have_more: false,
        };
        usage.check_names(&work.read, &rows.known)?;
        let stages = self.stages(&mut rows, &destinations).await?;
        if let Input::Files(files) = &mut input {
            file_text::note_numbers(
                &mut files.reading.fields,
                &work.processes,
                &stages,
                &destinations,
            );
        }
        check_all_used(work, &rows.known, &usage, &destinations)?;
        if !self.step.stages_rows() {
            check_not_replaced(&destinations)?;
        }

        let mut derived = Vec::new();
        for to in &mut destinations {
            to.condition = self.writers_condition(to, &rows, &mut derived)?;
            self.pin_written_columns(to, &rows.known);
        }
        let (grouped, destinations): (Vec<_>, Vec<_>) = destinations
            .into_iter()
            .partition(|to| to.grouping().is_some());
        self.check_row_writers(&rows.known, &destinations)?;
        let is_given = |name: &str| {
            self.step.has_free_columns() || schema::position(&rows.known, name).is_some()
        };
        let mut flow = Flow {
            rows_need_each_other: destinations.iter().any(|to| fills_reference(to, is_given)),
            input,
            stages,
            columns: rows.known.clone(),
            derived,
            destinations,
            aggregates: Vec::new(),
            aggregate_inputs: Vec::new(),
            comparison: None,
            moving: None,
        };
        for to in grouped {
            self.add_aggregate(to, &rows, &mut flow)?;
        }
        self.check_file_writers(&flow)?;
        self.define_new_tables(&mut flow)?;
        self.warn_of_replacing_in_place(&flow);
        flow.comparison = self.comparison(&flow)?;
        flow.moving = self.move_plan(&flow).await?;
        Ok(flow)
    }

    fn warn_of_replacing_in_place(&mut self, flow: &Flow) {
        let Some(source) = flow
            .table_source()
            .filter(|_| self.inquiry.has_one_database())
        else {
            return;
        };
        let replacing = flow
            .destinations
            .iter()
            .filter(|to| to.mode() == partwise_job::Mode::Replace);
        for table in replacing.flat_map(|to| &to.table) {
            if table.shares_rows_with(&source.table) {
                self.warn(format!(
                    "the step replaces rows of {}, which it reads; what others write there during \
                     its scan is lost. To change rows in place, use mode = \"update\"",
                    table.name
                ));
            }
        }
    }

    /// The place of a writer's `if` among the derived columns.
    fn writers_condition(
        &self,
        to: &Destination,
        rows: &Columns,
        derived: &mut Vec<Derived>,
    ) -> Result<Option<usize>> {
        let Some(condition) = &to.write.condition else {
            return Ok(None);
        };
        derived.push(Derived {
            name: condition.text().into(),
            value: self.condition(rows, condition).at(|| "`if`")?,
            only_if: None,
            filter: None,
        });
        Ok(Some(derived.len() - 1))
    }

    fn pin_written_columns(&self, to: &mut Destination, columns: &[ColumnInfo]) {
        if self.step.has_free_columns() {
            return;
        }
        let written = to.grouping().map_or_else(
            || columns.iter().map(|column| column.name.clone()).collect(),
            Grouping::outputs,
        );
        for pin in &mut to.pins {
            pin.keep_only(|column| written.iter().any(|name| same_name(name, column)));
        }
    }

    async fn input(
        &mut self,
        read: &Read,
        usage: &Usage<'_>,
        destinations: &[Destination],
    ) -> Result<Input> {
        let changes = self.changes_in_source(read, destinations);
        let mut table = match read {
            Read::Paths(files) => return self.job.pattern(files).map(Input::Paths),
            Read::Files(files) => {
                return self
                    .file_input(read, files, usage, destinations)
                    .map(|source| Input::Files(Box::new(source)));
            }
            Read::Query(query) => self.query_source(query, &changes).await?,
            Read::Table(table) => self.table_source(table, &changes).await?,
        };
        usage.check_names(read, &table.columns)?;
        if !lists_columns(read) && !table.columns.iter().all(|column| usage.uses(&column.name)) {
            let mut all = table.columns.clone();
            let is_new = |name: &&String| schema::position(&table.columns, name).is_none();
            let added = added_columns(self.step).filter(is_new);
            all.extend(added.map(|name| ColumnInfo::new(name, Kind::Any)));
            self.warnings
                .extend(destinations.iter().filter_map(|to| to.mismatch(&all)));
            table.keep_only(|column| usage.uses(column));
        }
        // If no row can be set aside, the key need not travel with each.
        let may_reject = self.step.transforms_rows()
            || self.step.skip_limit > 0
            || table.keyset.dialect.traits().has_loose_types;
        if self.step.only_aggregates() && !may_reject && !table.columns.is_empty() {
            table.origin.clear();
        }
        Ok(Input::Table(Box::new(table)))
    }

    fn file_input(
        &mut self,
        read: &Read,
        files: &FileRead,
        usage: &Usage<'_>,
        destinations: &[Destination],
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
        let are_listed = !files.fields.is_empty();
        let processes = self.step.processes();
        let warnings =
            file_text::check_extremes(&source.reading.fields, are_listed, processes, destinations)?;
        self.warnings.extend(warnings);
        Ok(source)
    }

    fn check_row_writers(
        &mut self,
        columns: &[ColumnInfo],
        destinations: &[Destination],
    ) -> Result<()> {
        if self.step.has_free_columns() {
            return Ok(());
        }
        for to in destinations {
            to.picks(columns)?;
            self.check_conversions(columns, &to.bind(columns, &self.job.params)?)?;
            for change in &to.changes {
                self.warn_of_literals(columns, change);
            }
        }
        Ok(())
    }
}

/// `replace` comes after the scan, and would delete the rows that it has written.
fn check_not_replaced(destinations: &[Destination]) -> Result<()> {
    let replacing = destinations.iter().filter(|to| to.mode() == Mode::Replace);
    for replaced in replacing.flat_map(Destination::tables) {
        let row_writers = destinations.iter().filter(|to| to.grouping().is_none());
        let mut written = row_writers.flat_map(Destination::tables);
        if written.any(|table| table.shares_rows_with(replaced)) {
            bail!(
                Permanent,
                "`replace` in table {} could delete the rows that the step itself writes there; \
                 give the totals a table of their own",
                replaced.name
            );
        }
    }
    Ok(())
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
    !matches!(to.mode(), Mode::Update | Mode::Verify) && references.any(fills)
        || to.changes.iter().any(TableChange::inserts_reference)
}

fn check_all_used(
    work: &RowsWork,
    columns: &[ColumnInfo],
    usage: &Usage<'_>,
    destinations: &[Destination],
) -> Result<()> {
    for name in columns.iter().map(|column| &column.name) {
        let since = work.since.iter().map(|since| &since.column);
        let is_key = work
            .partitioning
            .by
            .iter()
            .chain(since)
            .any(|key| same_name(key, name));
        let filters = match &work.read {
            Read::Files(files) => files
                .fields
                .iter()
                .any(|field| field.name == *name && field.column.keep.is_some()),
            _ => false,
        };
        let is_computed = work
            .processes
            .iter()
            .any(|process| process.is_pure() && process.added_columns().contains(&name));
        let is_listed = is_computed || lists_columns(&work.read);
        if is_listed && !usage.uses(name) && !is_key && !filters {
            let verb = if is_computed { "made" } else { "read" };
            let tables = destinations.iter().flat_map(|to| &to.table);
            let known = tables
                .flat_map(|table| &table.columns)
                .map(|column| &column.name);
            bail!(
                Permanent,
                "the column `{name}` is {verb}, but nothing uses it; {}",
                suggest(name, known)
            );
        }
    }
    Ok(())
}
