//! One `[[step.write]]`, with the tables that it names.

use partwise_base::{Error, Result, bail, error};
use partwise_data::aggregate::Function;
use partwise_data::spelling::same_name;
use partwise_job::{self as job, FileWrite, Grouping, Mode, Params, TableWrite, Target, Write};
use partwise_sql::{
    Change, ColumnInfo, Fold, NewTable, OnMissing, Referrer, RowSql, Table, TableTarget,
    UpdateRules, Writer, schema,
};
use partwise_syntax::{Pragma, Statement};

use crate::catalogue::Side;
use crate::key_guard::TableChange;
use crate::{Compiler, TypePin};

#[derive(Clone, Debug)]
pub struct Destination {
    pub write: Write,
    pub table: Option<Table>,
    /// With `create = true`, in the place of a table that is missing.
    pub new_table: Option<NewTable>,
    /// The foreign keys that refer to a table from which it deletes rows.
    pub referrers: Vec<Referrer>,
    pub statements: Vec<Statement>,
    pub pins: Vec<TypePin>,
    /// The place of its `if` among the step's derived columns.
    pub condition: Option<usize>,
    /// The table of `on_missing`.
    divert: Option<Table>,
    /// What its statements change, and whether the database's counts show all of that.
    pub(crate) changes: Vec<TableChange>,
    is_counted: bool,
}

/// How a table takes rows.
#[derive(Clone, Copy)]
enum Matching<'a> {
    Insert,
    Update { key: &'a [String] },
    Upsert { key: &'a [String] },
}

impl<'a> Matching<'a> {
    fn key(self) -> Option<&'a [String]> {
        match self {
            Self::Insert => None,
            Self::Update { key } | Self::Upsert { key } => Some(key),
        }
    }
}

fn list<'a>(columns: impl IntoIterator<Item = &'a ColumnInfo>) -> String {
    columns
        .into_iter()
        .map(|column| column.name.as_str())
        .collect::<Vec<_>>()
        .join(", ")
}

/// The conditions of the table's unique indexes on a key, unless one of them holds every row.
fn partial_indexes<'a>(table: &'a Table, key: &[String]) -> Vec<&'a String> {
    let key: Vec<String> = key
        .iter()
        .filter_map(|name| Some(table.find(name)?.name.clone()))
        .collect();
    if table.is_unique_by(&key) {
        return Vec::new();
    }
    let is_key = |columns: &[String]| {
        columns.len() == key.len() && columns.iter().all(|it| key.contains(it))
    };
    let on_key = table
        .partial_keys
        .iter()
        .filter(|(columns, _)| is_key(columns));
    on_key.map(|(_, condition)| condition).collect()
}

fn condition_of_key(table: &Table, key: &[String]) -> Result<Option<String>> {
    match partial_indexes(table, key)[..] {
        [] => Ok(None),
        [condition] => Ok(Some(condition.clone())),
        _ => bail!(
            Permanent,
            "table {} has several partial unique indexes on {}, so an upsert cannot tell which rows \
             count; write it as `sql`, with ON CONFLICT … WHERE",
            table.name,
            key.join(", ")
        ),
    }
}

impl Compiler<'_> {
    pub(crate) async fn destination(&mut self, write: &Write) -> Result<Destination> {
        let mut to = Destination {
            write: write.clone(),
            table: None,
            new_table: None,
            referrers: Vec::new(),
            statements: Vec::new(),
            pins: Vec::new(),
            condition: None,
            divert: None,
            changes: Vec::new(),
            is_counted: false,
        };
        match &write.target {
            Target::File(_) => {}
            Target::Sql(sql) => {
                to.statements = self.statements(&sql.statements)?;
                if to.statements.iter().any(Statement::commits_by_itself) {
                    bail!(
                        Permanent,
                        "a writer's `sql` commits by itself, so a crash could repeat rows; give it \
                         a step of its own"
                    );
                }
                let sets_keys =
                    |it: &Statement| matches!(it.pragma(), Some(Pragma::ForeignKeys { on: false }));
                if to.statements.iter().any(sets_keys) {
                    bail!(
                        Permanent,
                        "`PRAGMA foreign_keys` has no effect in a writer, which is in a \
                         transaction; take it out"
                    );
                }
                to.changes = self.changes_of(&to.statements).await?;
                to.is_counted = self.is_counted(&to)?;
                if sql.rejects_missing && !to.is_counted {
                    bail!(
                        Permanent,
                        "`on_missing` needs statements whose rows the database counts: plain \
                         INSERT, UPDATE or DELETE"
                    );
                }
            }
            Target::Table(table) => {
                let name = self.table_name(Side::Target, &table.table)?;
                // A table that has gone since the step was planned has taken its rows along.
                let may_create = table.create && self.layout.is_none();
                if may_create
                    && self
                        .inquiry
                        .find_table(Side::Target, &name)
                        .await?
                        .is_none()
                {
                    to.new_table = Some(self.empty_table(name)?);
                    return Ok(to);
                }
                let written = self.written_table(&name, &mut to.pins).await?;
                if table.mode == Mode::Mirror
                    || table.mode == Mode::Replace && self.step.replaces_rows()
                {
                    to.referrers = self.referrers(Side::Target, &written).await?;
                }
                to.table = Some(written);
                if table.filter.is_some() {
                    self.warn_of_session(Side::Target)?;
                }
                if let Some(written) = to.table.as_ref().filter(|_| table.mode != Mode::Insert) {
                    self.warn_all(&written.read_doubts);
                    let partial = partial_indexes(written, &to.key());
                    if let Some(condition) = partial.first().filter(|_| table.mode == Mode::Update)
                    {
                        self.warn(format!(
                            "in table {}, the key is unique only where {condition}, and an update \
                             changes the other rows that have it too; to spare them, write it as `sql`",
                            written.name
                        ));
                    }
                }
                if let job::OnMissing::Table(name) = &table.on_missing {
                    let name = self.table_name(Side::Target, name)?;
                    to.divert = Some(self.written_table(&name, &mut to.pins).await?);
                }
            }
        }
        if self.step.outlives_its_run() {
            to.tables().try_for_each(check_survives_a_crash)?;
        }
        Ok(to)
    }

    fn is_counted(&mut self, to: &Destination) -> Result<bool> {
        let is_plain = |it: &Statement| it.changes_rows() && !it.effects().has_uncounted_changes;
        let has_views = to.changes.iter().any(|change| change.table.beneath.is_view);
        let skips_views = self.dialect(Side::Target)?.traits().counts_nothing_in_views;
        Ok(to.statements.iter().all(is_plain) && !(has_views && skips_views))
    }

    async fn written_table(&mut self, name: &str, pins: &mut Vec<TypePin>) -> Result<Table> {
        let (table, pin) = self.inquiry.pinned_table(Side::Target, name).await?;
        if !self.step.verifies() {
            self.check_written(&table)?;
        }
        pins.push(pin);
        Ok(table)
    }
}

/// A mark, a receipt or a delete would survive the crash, and no later run would bring the rows back.
fn check_survives_a_crash(table: &Table) -> Result<()> {
    if table.is_unlogged {
        bail!(
            Permanent,
            "table {} is unlogged, so a crash would lose rows that a step with `once`, `since` or \
             `delete` never takes again; use ALTER TABLE … SET LOGGED",
            table.name
        );
    }
    Ok(())
}

impl Destination {
    pub fn grouping(&self) -> Option<&Grouping> {
        self.write.grouping.as_ref()
    }

    /// All that it may change.
    pub(crate) fn tables(&self) -> impl Iterator<Item = &Table> {
        let changed = self.changes.iter().map(|change| &change.table);
        self.table.iter().chain(&self.divert).chain(changed)
    }

    pub fn table_write(&self) -> Option<&TableWrite> {
        match &self.write.target {
            Target::Table(table) => Some(table),
            _ => None,
        }
    }

    pub fn file_write(&self) -> Option<&FileWrite> {
        match &self.write.target {
            Target::File(file) => Some(file),
            _ => None,
        }
    }

    pub fn mode(&self) -> Mode {
        self.table_write().map_or(Mode::Insert, |table| table.mode)
    }

    /// What finds the row to change, or nothing if rows are only inserted.
    pub(crate) fn key(&self) -> Vec<String> {
        let (Some(write), Some(table)) = (self.table_write(), &self.table) else {
            return Vec::new();
        };
        match (&write.key, self.grouping()) {
            _ if matches!(write.mode, Mode::Insert | Mode::Replace) => Vec::new(),
            (Some(key), _) => key.clone(),
            (None, Some(grouping)) => grouping.keys.iter().map(|key| key.name.clone()).collect(),
            (None, None) => table.primary_key().to_vec(),
        }
    }

    /// Whether it takes every column of the rows, whatever its name.
    pub(crate) fn takes_all(&self) -> bool {
        let has_any_column = self.file_write().is_some() || self.new_table.is_some();
        has_any_column && self.grouping().is_none() && self.write.columns.is_empty()
    }

    /// Whether it writes a column of the step's rows.
    pub(crate) fn writes(&self, column: &str) -> bool {
        let listed = self.write.columns.iter().map(String::as_str);
        let mut named = listed.chain(self.statements.iter().flat_map(Statement::names));
        self.takes_all() || self.takes(column) || named.any(|name| same_name(name, column))
    }

    /// Whether a table takes a column of the step's rows without `columns` naming it.
    pub(crate) fn takes(&self, column: &str) -> bool {
        let is_in =
            |table: &Option<Table>| table.as_ref().is_some_and(|it| it.find(column).is_some());
        let is_key = || self.key().iter().any(|key| same_name(key, column));
        let takes = if self.write.columns.is_empty() {
            is_in(&self.table)
        } else {
            is_key()
        };
        self.grouping().is_none() && (takes || is_in(&self.divert))
    }

    /// The columns of `rows` that it writes, in the order of `columns` where that is given.
    pub fn picks(&self, rows: &[ColumnInfo]) -> Result<Vec<usize>> {
        let mut picks = Vec::new();
        for name in &self.write.columns {
            picks.push(schema::find(rows, name, "the step's rows")?);
        }
        if picks.is_empty() {
            let fits = |at: &usize| match (&self.table, self.grouping()) {
                (Some(table), None) => table.find(&rows[*at].name).is_some_and(|it| !it.generated),
                _ => true,
            };
            picks.extend((0..rows.len()).filter(fits));
        }
        for name in self.key() {
            picks.extend(schema::position(rows, &name).filter(|at| !picks.contains(at)));
        }
        Ok(picks)
    }

    pub(crate) fn lacks_key(table: &Table) -> Error {
        error!(
            Permanent,
            "table {} has no primary key; say what finds a row with `key`", table.name
        )
    }

    /// Matches the columns of rows to it, and refuses what no row could get past.
    pub fn bind(&self, rows: &[ColumnInfo], params: &Params) -> Result<Writer> {
        let (Some(write), Some(table)) = (self.table_write(), &self.table) else {
            let names = self.statements.iter().flat_map(Statement::names);
            for name in names.filter(|name| params.get(name).is_none()) {
                schema::find(rows, name, &format!("`sql` uses :{name}, but the step"))?;
            }
            return Ok(Writer::Sql(RowSql {
                statements: self.statements.clone(),
                params: params.0.clone(),
                is_counted: self.is_counted,
                rejects_missing: matches!(&self.write.target, Target::Sql(sql) if sql.rejects_missing),
            }));
        };
        let picks = self.picks(rows)?;
        let key = &self.key();
        let needs_key = !matches!(write.mode, Mode::Insert | Mode::Replace);
        if needs_key && key.is_empty() && self.grouping().is_none() {
            return Err(Self::lacks_key(table));
        }
        let matching = match write.mode {
            Mode::Insert | Mode::Replace => Matching::Insert,
            // A comparison finds the row first, and then chooses how to write.
            Mode::Update | Mode::Mirror | Mode::Verify => Matching::Update { key },
            Mode::Upsert | Mode::Add => Matching::Upsert { key },
        };
        let mut target = self.target(table, rows, picks, matching)?;
        if write.on_missing == job::OnMissing::Ignore {
            target.on_missing = OnMissing::Ignore;
        }
        if let Some(other) = &self.divert {
            let shared = (0..rows.len()).filter(|&at| other.find(&rows[at].name).is_some());
            let own_key = other.primary_key();
            let has_own_key = !own_key.is_empty()
                && own_key
                    .iter()
                    .all(|name| schema::position(rows, name).is_some());
            let key = if has_own_key { own_key } else { key };
            let diverted = self.target(other, rows, shared.collect(), Matching::Upsert { key })?;
            target.on_missing = OnMissing::Divert(Box::new(diverted));
        }
        Ok(Writer::Table(Box::new(target)))
    }

    /// A warning, if the table has a column that nothing fills and the rows have one that it lacks.
    pub fn mismatch(&self, rows: &[ColumnInfo]) -> Option<String> {
        if self.grouping().is_some() || !self.write.columns.is_empty() {
            return None;
        }
        let table = self.table.as_ref()?;
        let only_in = |ours: &[ColumnInfo], theirs: &[ColumnInfo]| {
            let needs_a_value = ours.iter().filter(|it| !it.has_default && !it.generated);
            list(needs_a_value.filter(|it| schema::position(theirs, &it.name).is_none()))
        };
        let unfilled = only_in(&table.columns, rows);
        let unused = only_in(rows, &table.columns);
        if unfilled.is_empty() || unused.is_empty() {
            return None;
        }
        Some(format!(
            "nothing fills {unfilled} in table {}, which has no column for {unused}; rename what \
             belongs together, or list `columns`",
            table.name
        ))
    }

    fn target(
        &self,
        table: &Table,
        rows: &[ColumnInfo],
        inputs: Vec<usize>,
        matching: Matching<'_>,
    ) -> Result<TableTarget> {
        let mut columns = Vec::new();
        for &input in &inputs {
            columns.push(table.column(&rows[input].name)?.clone());
        }
        if columns.is_empty() {
            bail!(
                Permanent,
                "table {} has none of the step's columns ({}); rename them to match",
                table.name,
                list(rows)
            );
        }
        let is_filled = |name: &str| schema::position(&columns, name).is_some();
        let mut folds = Vec::new();
        if let Some(key) = matching.key() {
            if let Some(name) = key.iter().find(|name| !is_filled(name)) {
                table.column(name)?;
                bail!(
                    Permanent,
                    "rows of table {} are found by {name}, which the step's rows ({}) lack; select \
                     it, or set `key`",
                    table.name,
                    list(rows)
                );
            }
            for column in &columns {
                folds.push(self.fold(table, column, key)?);
            }
        } else if let Some(column) = table
            .columns
            .iter()
            .find(|it| it.is_required() && !is_filled(&it.name))
        {
            bail!(
                Permanent[UnfilledColumn],
                "{}.{} is NOT NULL with no default, and nothing fills it; select it, or give it a \
                 default",
                table.name,
                column.name
            );
        }
        if !folds.is_empty() && table.update_rules == UpdateRules::Hiding {
            bail!(
                Permanent,
                "table {} has a DO INSTEAD rule for updates, so nothing shows whether a row was \
                 found; write to the table beneath it, or use `sql`",
                table.name
            );
        }
        let change = Change {
            table: table.clone(),
            columns,
            folds,
            inserts: !matches!(matching, Matching::Update { .. }),
            nulls_match: self.grouping().is_some(),
            respells_key: false,
            condition: match matching {
                Matching::Upsert { key } => condition_of_key(table, key)?,
                _ => None,
            },
        };
        Ok(TableTarget {
            change,
            inputs,
            on_missing: OnMissing::Reject,
            within: None,
        })
    }

    fn fold(&self, table: &Table, column: &ColumnInfo, key: &[String]) -> Result<Fold> {
        let is_this = |name: &String| table.find(name).is_some_and(|it| it.name == column.name);
        if key.iter().any(is_this) {
            return Ok(Fold::Key);
        }
        if self.mode() != Mode::Add {
            return Ok(Fold::Replace);
        }
        let mut figures = self
            .grouping()
            .into_iter()
            .flat_map(|grouping| &grouping.figures);
        Ok(match figures.find(|(name, _)| is_this(name)) {
            None => Fold::Replace,
            Some((_, Function::Min(_))) => Fold::Min,
            Some((_, Function::Max(_))) => Fold::Max,
            Some(_) if column.kind.is_text() => {
                bail!(
                    Permanent,
                    "{}.{} is text, which cannot be added to exactly",
                    table.name,
                    column.name
                )
            }
            Some(_) => Fold::Add,
        })
    }
}
