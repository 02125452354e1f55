//! One `[[step.write]]`, with the tables that it names.

use std::path::PathBuf;

use partwise_data::Kind;
use partwise_data::aggregate::Function;

use crate::database::{
    Change, ColumnInfo, Database, Dialect, Fold, OnMissing, Statement, Table, TableTarget, Writer,
    schema,
};
use crate::job::grouping::Grouping;
use crate::job::{self, Mode, Params, Template, TemplatePlace, Write, listed};
use crate::store::Run;
use crate::{Result, bail, error};

#[derive(Clone, Debug)]
pub struct Destination {
    pub write: Write,
    pub grouping: Option<Grouping>,
    pub table: Option<Table>,
    pub statements: Vec<Statement>,
    /// The table of `on_missing`.
    divert: Option<Table>,
    dialect: Option<Dialect>,
}

pub(super) fn check_safe(table: &Table) -> Result<()> {
    match &table.unsafe_because {
        Some(why) => bail!(
            Permanent,
            "table {} cannot be written exactly once: {why}",
            table.name
        ),
        None => Ok(()),
    }
}

impl Destination {
    pub(super) async fn find(write: &Write, database: Option<&mut Database>) -> Result<Self> {
        let grouping = write
            .aggregates()
            .then(|| Grouping::of(write))
            .transpose()
            .map_err(|why| error!(Permanent, "{why}"))?;
        let mut found = Self {
            write: write.clone(),
            grouping,
            table: None,
            statements: Vec::new(),
            divert: None,
            dialect: None,
        };
        let Some(database) = database else {
            return Ok(found);
        };
        found.dialect = Some(database.dialect());
        if let Some(name) = &write.table {
            found.table = Some(database.table(name).await?);
        }
        if let Some(job::OnMissing::Table(name)) = &write.on_missing {
            found.divert = Some(database.table(name).await?);
        }
        found
            .table
            .iter()
            .chain(&found.divert)
            .try_for_each(check_safe)?;
        found.statements = super::statements(write.sql.as_slice(), database.dialect())?;
        if found
            .statements
            .iter()
            .any(|statement| statement.runs_alone(database.dialect()))
        {
            bail!(
                Permanent,
                "a writer's `sql` commits by itself, so a crash could repeat rows; give it a step of its own"
            );
        }
        Ok(found)
    }

    pub fn file(&self, run: &Run) -> Result<PathBuf> {
        let template = self.write.file.as_deref().unwrap_or_default();
        Ok(run.file.folder().join(Template::of_params(
            template,
            TemplatePlace::Path,
            &run.params,
        )?))
    }

    /// The separator of its file, and whether formulas are escaped.
    pub fn csv_style(&self) -> (char, bool) {
        let tsv = crate::files::is_tsv(self.write.file.as_deref().unwrap_or_default().as_ref());
        (
            self.write.delimiter.unwrap_or(if tsv { '\t' } else { ',' }),
            self.write.escape_formulas.unwrap_or(true),
        )
    }

    /// The columns of `rows` that it writes, in the order of `columns` where that is given.
    pub fn picks(&self, rows: &[ColumnInfo]) -> Result<Vec<usize>> {
        let named = listed(&self.write.columns);
        let find = |name: &String| {
            schema::column(rows, name, "the step's rows")
                .map(|_| schema::position(rows, name).unwrap_or_default())
        };
        let fits = |at: &usize| match &self.table {
            Some(table) if self.grouping.is_none() => table
                .find(&rows[*at].name)
                .is_some_and(|column| !column.generated),
            _ => true,
        };
        let mut picks = if named.is_empty() {
            (0..rows.len()).filter(fits).collect()
        } else {
            named.iter().map(find).collect::<Result<Vec<_>>>()?
        };
        for name in self.table.iter().flat_map(|table| self.key(table)) {
            picks.extend(schema::position(rows, &name).filter(|at| !picks.contains(at)));
        }
        Ok(picks)
    }

    /// What finds the row to change, or nothing if rows are only inserted.
    pub(super) fn key(&self, table: &Table) -> Vec<String> {
        match (&self.write.key, &self.grouping) {
            _ if matches!(self.write.mode, Mode::Insert | Mode::Replace) => Vec::new(),
            (Some(key), _) => key.list().to_vec(),
            (None, Some(grouping)) => grouping.keys.iter().map(|key| key.name.clone()).collect(),
            (None, None) => table.primary_key().to_vec(),
        }
    }

    /// Matches the columns of rows to it, and refuses what no row could get past.
    pub fn bind(&self, rows: &[ColumnInfo], params: &Params) -> Result<Writer> {
        let Some(table) = &self.table else {
            for name in self
                .statements
                .iter()
                .flat_map(Statement::names)
                .filter(|name| params.get(name).is_none())
            {
                schema::column(rows, name, &format!("`sql` uses :{name}, but the step"))?;
            }
            return Ok(Writer::Sql(self.statements.clone(), params.clone()));
        };
        let picks = self.picks(rows)?;
        let key = self.key(table);
        if key.is_empty() && self.grouping.is_none() && self.write.mode != Mode::Insert {
            bail!(
                Permanent,
                "table {} has no primary key; say what finds a row with `key`",
                table.name
            );
        }
        let finds = !matches!(self.write.mode, Mode::Insert | Mode::Replace);
        let mut target = self.target(
            table,
            rows,
            picks.clone(),
            finds.then_some(&key[..]),
            self.write.mode != Mode::Update,
        )?;
        if let Some(other) = &self.divert {
            let shared: Vec<usize> = (0..rows.len())
                .filter(|&at| other.find(&rows[at].name).is_some())
                .collect();
            let has = |names: &&[String]| {
                !names.is_empty()
                    && names
                        .iter()
                        .all(|name| schema::position(rows, name).is_some())
            };
            let other_key = Some(other.primary_key()).filter(has).unwrap_or(&key);
            target.on_missing = OnMissing::Divert(Box::new(self.target(
                other,
                rows,
                shared,
                Some(other_key),
                true,
            )?));
        }
        Ok(Writer::Table(target))
    }

    /// A warning, if the table has a column that nothing fills while the rows have one that it lacks.
    pub fn mismatch(&self, rows: &[ColumnInfo]) -> Option<String> {
        let table = self
            .table
            .as_ref()
            .filter(|_| self.grouping.is_none() && self.write.columns.is_none())?;
        let only_in = |ours: &[ColumnInfo], theirs: &[ColumnInfo]| {
            let alone = ours
                .iter()
                .filter(|column| schema::position(theirs, &column.name).is_none());
            let names: Vec<&str> = alone
                .filter(|column| !column.has_default && !column.generated)
                .map(|column| column.name.as_str())
                .collect();
            (!names.is_empty()).then(|| names.join(", "))
        };
        let (unfilled, unused) =
            only_in(&table.columns, rows).zip(only_in(rows, &table.columns))?;
        Some(format!(
            "nothing fills {unfilled} in table {}, which has no column for {unused}; rename what belongs together, or list `columns`",
            table.name
        ))
    }

    pub(super) fn diverts(&self, column: &str) -> bool {
        self.divert
            .as_ref()
            .is_some_and(|table| table.find(column).is_some())
    }

    fn target(
        &self,
        table: &Table,
        rows: &[ColumnInfo],
        inputs: Vec<usize>,
        key: Option<&[String]>,
        inserts: bool,
    ) -> Result<TableTarget> {
        let columns = inputs
            .iter()
            .map(|&at| table.column(&rows[at].name).cloned())
            .collect::<Result<Vec<_>>>()?;
        let names = || {
            rows.iter()
                .map(|column| column.name.as_str())
                .collect::<Vec<_>>()
                .join(", ")
        };
        if columns.is_empty() {
            bail!(
                Permanent,
                "table {} has none of the step's columns ({}); rename them to match",
                table.name,
                names()
            );
        }
        for (&at, column) in inputs
            .iter()
            .zip(&columns)
            .filter(|_| self.dialect != Some(Dialect::Sqlite))
        {
            if rows[at].kind.never_fits(column.kind) {
                bail!(
                    Permanent,
                    "{}.{} is {}, and the step's values for it never fit that; convert them in `select`",
                    table.name,
                    column.name,
                    column.type_name
                );
            }
        }
        if let Some(name) = key
            .unwrap_or_default()
            .iter()
            .find(|name| schema::position(&columns, name).is_none())
        {
            table.column(name)?;
            bail!(
                Permanent,
                "rows of table {} are found by {name}, which the step's rows ({}) lack; select it, or set `key`",
                table.name,
                names()
            );
        }
        let unfilled = |column: &&ColumnInfo| {
            !column.nullable
                && !column.has_default
                && !column.generated
                && schema::position(&columns, &column.name).is_none()
        };
        if let Some(column) = table
            .columns
            .iter()
            .find(unfilled)
            .filter(|_| inserts && key.is_none())
        {
            bail!(
                Permanent,
                "{}.{} is NOT NULL with no default, and nothing fills it; select it, or give it a default",
                table.name,
                column.name
            );
        }
        let fold = |column: &ColumnInfo| {
            let mut figures = self
                .grouping
                .iter()
                .flat_map(|grouping| &grouping.figures)
                .filter(|_| self.write.mode == Mode::Add);
            Ok(
                match figures.find(|(name, _)| {
                    table
                        .find(name)
                        .is_some_and(|found| found.name == column.name)
                }) {
                    _ if key.unwrap_or_default().iter().any(|name| {
                        table
                            .find(name)
                            .is_some_and(|found| found.name == column.name)
                    }) =>
                    {
                        Fold::Key
                    }
                    None => Fold::Replace,
                    Some((_, Function::Min(_))) => Fold::Min,
                    Some((_, Function::Max(_))) => Fold::Max,
                    Some(_) if matches!(column.kind, Kind::Text(_)) => bail!(
                        Permanent,
                        "{}.{} is text, which cannot be added to exactly",
                        table.name,
                        column.name
                    ),
                    Some(_) => Fold::Add,
                },
            )
        };
        let folds = if key.is_some() {
            columns.iter().map(fold).collect::<Result<_>>()?
        } else {
            Vec::new()
        };
        let change = Change {
            table: table.clone(),
            columns,
            folds,
            inserts,
            nulls_match: self.grouping.is_some(),
        };
        let on_missing = if self.write.on_missing == Some(job::OnMissing::Ignore) {
            OnMissing::Ignore
        } else {
            OnMissing::Reject
        };
        Ok(TableTarget {
            change,
            inputs,
            on_missing,
        })
    }
}
