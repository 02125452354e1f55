//! Users' SQL: a `sql` step, and the guards that all statements pass.

use std::sync::Arc;

use partwise_base::{Result, bail, error};
use partwise_data::spelling::same_name;
use partwise_job::{OWN_TRANSACTION, SqlWork};
use partwise_sql::{Dialect, Keyset, Range, Table};
use partwise_syntax::{Placeholder, Pragma, Statement};

use crate::catalogue::Side;
use crate::key_guard::TableChange;
use crate::{BoundJob, Compiler};

pub struct SqlPlan {
    pub statements: Vec<Statement>,
    pub keyset: Option<Keyset>,
    /// If so, the statements run outside the chunk's transaction.
    pub commits_by_itself: bool,
    /// How many leading statements are pragmas that run before the transaction begins.
    pub pragmas_before: usize,
}

impl SqlPlan {
    /// A statement's text for one range of the key.
    pub fn render(
        &self,
        statement: &Statement,
        range: &Range,
        dialect: &dyn Dialect,
        job: &BoundJob,
    ) -> Result<String> {
        statement.render(|placeholder| match (placeholder, &self.keyset) {
            (Placeholder::Range { alias }, Some(keyset)) => {
                Ok(keyset.condition(range, alias.as_deref()))
            }
            _ => parameter(placeholder, dialect, job),
        })
    }
}

/// One query or expression of the user's, with its parameters in place.
pub fn fragment(sql: &str, dialect: &dyn Dialect, job: &BoundJob) -> Result<String> {
    let filled = job.with_identifiers(sql, dialect)?;
    let [statement] = &Statement::split(&filled, dialect.engine())?[..] else {
        bail!(Permanent, "expected one query or expression, not {sql:?}")
    };
    statement.render(|placeholder| parameter(placeholder, dialect, job))
}

pub fn parameter(
    placeholder: &Placeholder,
    dialect: &dyn Dialect,
    job: &BoundJob,
) -> Result<String> {
    let Placeholder::Name(name) = placeholder else {
        bail!(Permanent, ":range belongs in a partitioned `sql` step")
    };
    let value = job
        .params
        .get(name)
        .ok_or_else(|| error!(Permanent, ":{name} is no parameter"))?;
    Ok(dialect.parameter(value, &job.job().zone))
}

/// `foreign_keys` can only be set before the transaction, and lasts no longer than the step.
fn check_pragmas(statements: &[Statement]) -> Result<()> {
    let work = |statement: &Statement| statement.pragma().is_none();
    let first = statements.iter().position(work).unwrap_or(0);
    let last = statements.iter().rposition(work).unwrap_or(0);
    for (at, statement) in statements.iter().enumerate().skip(first) {
        if let Some(Pragma::ForeignKeys { on }) = statement.pragma()
            && (at < last || !on)
        {
            bail!(
                Permanent,
                "statement {}: `PRAGMA foreign_keys` would have no effect here; it holds for one \
                 step, so put it first in the step that needs it",
                at + 1
            );
        }
    }
    Ok(())
}

impl Compiler<'_> {
    pub(crate) fn dialect(&mut self, side: Side) -> Result<Arc<dyn Dialect>> {
        Ok(partwise_sql::dialect(
            self.inquiry.engine(side)?,
            &self.job.clock(),
        ))
    }

    pub(crate) fn fragment(&mut self, side: Side, sql: &str) -> Result<String> {
        self.warn_of_session(side)?;
        fragment(sql, &*self.dialect(side)?, self.job)
    }

    pub(crate) fn statements(&mut self, texts: &[String]) -> Result<Vec<Statement>> {
        let dialect = self.dialect(Side::Target)?;
        let mut statements = Vec::new();
        for text in texts {
            let filled = self.job.with_identifiers(text, &*dialect)?;
            statements.extend(Statement::split(&filled, dialect.engine())?);
        }
        if statements.iter().any(Statement::controls_transaction) {
            bail!(Permanent, "{OWN_TRANSACTION}");
        }
        if statements.iter().any(Statement::changes_rows) {
            self.warn_of_session(Side::Target)?;
        }
        Ok(statements)
    }

    pub(crate) async fn sql_step(&mut self, work: &SqlWork) -> Result<SqlPlan> {
        let statements = self.statements(&work.statements)?;
        let commits_by_itself = statements.iter().any(Statement::commits_by_itself);
        let changes_rows = statements.iter().any(Statement::changes_rows);
        if commits_by_itself && (work.partitioned.is_some() || changes_rows) {
            bail!(
                Permanent,
                "a statement here commits by itself, as DDL does in MySQL, so a crash could repeat \
                 the rows changed beside it; give it a step of its own, without `partition`"
            );
        }
        let mut names = statements.iter().flat_map(Statement::names);
        if let Some(name) = names.find(|name| self.job.params.get(name).is_none()) {
            bail!(Permanent, ":{name} is no parameter");
        }
        drop(names);
        check_pragmas(&statements)?;
        let changes = self.changes_of(&statements).await?;
        let mut keyset = None;
        if let Some(partitioned) = &work.partitioned {
            let name = self.table_name(Side::Target, &partitioned.table)?;
            let table = self.inquiry.table(Side::Target, &name).await?;
            self.warn_all(&table.read_doubts);
            let filter = partitioned.filter.as_deref();
            let mut chosen = self.keyset(Side::Target, &table, filter, &changes).await?;
            let repeat = self
                .check_ranges(&statements, &table, &chosen, &changes)
                .await?;
            self.make_one_chunk_if(repeat, &mut chosen);
            keyset = Some(chosen);
        }
        let pragmas = statements.iter().take_while(|it| it.pragma().is_some());
        Ok(SqlPlan {
            pragmas_before: pragmas.count(),
            statements,
            keyset,
            commits_by_itself,
        })
    }

    /// Returns why every chunk would do some work again, if one would.
    async fn check_ranges(
        &mut self,
        statements: &[Statement],
        partitioned: &Table,
        keyset: &Keyset,
        changes: &[TableChange],
    ) -> Result<Option<String>> {
        let mut repeat = None;
        for (statement, number) in statements.iter().zip(1..) {
            if statement.has_leaking_range() {
                repeat = Some(format!(
                    "in statement {number}, rows outside :range can meet the condition too (put \
                     :range in the WHERE of the rows that change, and brackets around an OR)"
                ));
            }
            let effects = statement.effects().tables;
            let read = self
                .tables_read_by(Side::Target, &statement.outline())
                .await?;
            let reads_walked = read.iter().any(|table| table.shares_rows_with(partitioned));
            // Where the walked table is not read, the range is on another's column of the same name.
            let ranged = effects
                .iter()
                .filter(|it| !it.lacks_range && it.insertion.is_none() && !reads_walked);
            let is_key = |name: &&String| keyset.order.iter().any(|key| same_name(&key.name, name));
            if let Some(name) = ranged.flat_map(|effect| &effect.assigned).find(is_key) {
                repeat = Some(format!(
                    "statement {number} sets {name}, by which :range finds its rows"
                ));
            }
            for effect in effects.iter().filter(|it| it.lacks_range && !it.joined) {
                let changed = self.inquiry.find_table(Side::Target, &effect.table).await?;
                let is_walked = changed.is_some_and(|changed| changed.sql == partitioned.sql);
                if is_walked && statement.changes_whole_table() {
                    bail!(
                        Permanent,
                        "statement {number} has no :range, so the first chunk would change all of \
                         {}; add it to its WHERE",
                        partitioned.name
                    );
                }
                // Only a table that each chunk fills from its own range can narrow a statement.
                let is_filled = |table: &Table| {
                    let mut ranged = changes.iter().filter(|change| !change.effect.lacks_range);
                    ranged.any(|change| change.table.shares_rows_with(table))
                };
                let is_narrowed = read
                    .iter()
                    .any(|table| !table.shares_rows_with(partitioned) && is_filled(table));
                if (is_walked || reads_walked) && !is_narrowed {
                    repeat = Some(format!(
                        "statement {number} changes {} with no :range (add it to that part's WHERE)",
                        effect.table
                    ));
                } else if effect.updates || effect.insertion.is_some() {
                    self.warn(format!(
                        "statement {number} has no :range, and runs once for each chunk; unless \
                         another table narrows it, give it a step of its own"
                    ));
                }
            }
        }
        Ok(repeat)
    }
}
