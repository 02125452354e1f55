//! A step's processors: the columns that rows have after each, and its expressions with their types.

use partwise_base::{Context, Result, error};
use partwise_data::{Field, Kind};
use partwise_expr::{Expression, Names, Place, Program, SelectItem};
use partwise_job::{Process, Read, Template};
use partwise_sql::{ColumnInfo, schema};

use crate::file_source::type_of;
use crate::{Compiler, Destination, LookupPlan};

/// What planning adds to a processor.
pub enum Stage {
    Where(Program),
    Select(Vec<Selected>),
    Lookup(Box<LookupPlan>),
    /// Its keys say all.
    AsWritten,
}

#[derive(Clone)]
pub enum Selected {
    All,
    /// After `All`, it takes the place of a column of its name.
    Named {
        name: String,
        value: Program,
    },
}

/// A column that is computed for the writers alone: an `if`, or what an aggregate takes.
#[derive(Clone)]
pub struct Derived {
    /// For messages.
    pub name: String,
    pub value: Program,
    /// The value is computed only for the rows in which an earlier derived column is true, and then
    /// a filter is. In the others it is NULL.
    pub only_if: Option<usize>,
    pub filter: Option<Program>,
}

/// The columns that rows have at one point of their way.
pub(crate) struct Columns {
    pub known: Vec<ColumnInfo>,
    /// Whether a program may have added others.
    pub may_have_more: bool,
}

impl Columns {
    pub fn find(&self, name: &str) -> Result<ColumnInfo> {
        match schema::find(&self.known, name, "the step, at this point,") {
            Ok(at) => Ok(self.known[at].clone()),
            Err(_) if self.may_have_more => Ok(ColumnInfo::new(name, Kind::Any)),
            Err(cause) => Err(cause),
        }
    }

    /// A column that is only handed on keeps all that is known of it.
    pub fn result_of(&self, name: &str, program: &Program) -> Result<ColumnInfo> {
        let column = match program.copied_column() {
            Some(original) => self.find(original)?,
            None => ColumnInfo {
                type_name: format!("{:?}", program.kind().family()).to_lowercase(),
                ..ColumnInfo::new(name, program.kind())
            },
        };
        Ok(ColumnInfo {
            name: name.into(),
            ..column
        })
    }

    fn set(&mut self, column: ColumnInfo) {
        match schema::position(&self.known, &column.name) {
            Some(at) => self.known[at] = column,
            None => self.known.push(column),
        }
    }
}

/// SQLite keeps dates as text, and only the declared type says what they are.
fn field_to_compute_with(column: &ColumnInfo) -> Field {
    match (column.kind, type_of(column).kind()) {
        (Kind::Any, declared) if declared.is_time() => Field::new(&column.name, declared),
        _ => column.field(),
    }
}

impl Compiler<'_> {
    fn checked(
        &self,
        rows: &Columns,
        expression: &Expression,
        check: fn(&Expression, &Names<'_>) -> Result<Program, String>,
    ) -> Result<Program> {
        let fields: Vec<Field> = rows.known.iter().map(field_to_compute_with).collect();
        let names = Names {
            columns: &fields,
            may_have_more: rows.may_have_more,
            parameters: &self.job.params.0,
            untyped_parameters: &self.untyped_parameters(),
            place: match self.step.rows().map(|rows| &rows.read) {
                Some(Read::Files(_)) => Place::FileAndLine,
                Some(Read::Paths(_)) => Place::File,
                _ => Place::Nothing,
            },
            zone: &self.job.job().zone,
        };
        check(expression, &names).map_err(|why| {
            // An earlier step may yet add a column to a table.
            let is_missing = expression.columns().any(|name| rows.find(name).is_err());
            match is_missing && self.step.source().is_some() {
                true => error!(Permanent[MissingObject], "{why}"),
                false => error!(Permanent, "{why}"),
            }
        })
    }

    pub(crate) fn value(&self, rows: &Columns, expression: &Expression) -> Result<Program> {
        self.checked(rows, expression, Expression::check)
    }

    pub(crate) fn condition(&self, rows: &Columns, expression: &Expression) -> Result<Program> {
        self.checked(rows, expression, Expression::check_condition)
    }

    fn select(&self, items: &[SelectItem], rows: &mut Columns) -> Result<Stage> {
        let mut after = Columns {
            known: Vec::new(),
            may_have_more: false,
        };
        let mut selected = Vec::new();
        for item in items {
            let SelectItem::Named { name, value } = item else {
                after.known.extend_from_slice(&rows.known);
                after.may_have_more = rows.may_have_more;
                selected.push(Selected::All);
                continue;
            };
            let value = self.value(rows, value)?;
            after.set(rows.result_of(name, &value)?);
            selected.push(Selected::Named {
                name: name.clone(),
                value,
            });
        }
        crate::table_select::check_distinct(&after.known)?;
        *rows = after;
        Ok(Stage::Select(selected))
    }

    /// A `select` may have dropped a column that the source has.
    fn check_templates(&self, process: &Process, rows: &Columns) -> Result<()> {
        for text in process.templates() {
            for name in Template::parse(text).names() {
                if self.job.params.get(name).is_none() {
                    rows.find(name)?;
                }
            }
        }
        Ok(())
    }

    async fn stage(
        &mut self,
        process: &Process,
        earlier: &[Stage],
        rows: &mut Columns,
        destinations: &[Destination],
    ) -> Result<Stage> {
        match process {
            Process::Where(condition) => Ok(Stage::Where(self.condition(rows, condition)?)),
            Process::Select(items) => self.select(items, rows),
            Process::Lookup(lookup) => {
                let index = earlier
                    .iter()
                    .filter(|it| matches!(it, Stage::Lookup(_)))
                    .count();
                let plan = self.lookup(lookup, index, rows, destinations).await?;
                for (name, column) in &plan.values {
                    rows.set(ColumnInfo {
                        name: name.clone(),
                        ..column.clone()
                    });
                }
                Ok(Stage::Lookup(Box::new(plan)))
            }
            _ => {
                self.check_templates(process, rows)?;
                for name in process.added_columns() {
                    rows.set(ColumnInfo::new(name, Kind::Any));
                }
                rows.may_have_more |= process.is_users_code();
                Ok(Stage::AsWritten)
            }
        }
    }

    /// One for each of the step's processors. It leaves in `rows` what the writers get.
    pub(crate) async fn stages(
        &mut self,
        rows: &mut Columns,
        destinations: &[Destination],
    ) -> Result<Vec<Stage>> {
        let mut stages = Vec::new();
        for process in self.step.processes() {
            let stage = self.stage(process, &stages, rows, destinations).await;
            stages.push(stage.at(|| format!("`{}`", process.name()))?);
        }
        Ok(stages)
    }
}
