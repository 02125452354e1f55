//! Users' SQL: a `sql` step, and the guards that all statements pass.

use std::sync::Arc;

use partwise_base::{Result, bail, error};
use partwise_job::{OWN_TRANSACTION, Params, SqlWork};
use partwise_sql::{Dialect, Keyset, Range, Table};
use partwise_syntax::{Placeholder, Statement};

use crate::Compiler;
use crate::catalogue::Side;

pub struct SqlPlan {
    pub statements: Vec<Statement>,
    pub keyset: Option<Keyset>,
    /// If so, the statements run outside the chunk's transaction.
    pub commits_by_itself: bool,
}

/// A column that the step may change.
pub(crate) struct Assigned {
    /// As in `Table::sql`.
    pub table: String,
    pub column: String,
}

impl SqlPlan {
    /// A statement's text for one range of the key.
    pub fn render(
        &self,
        statement: &Statement,
        range: &Range,
        dialect: &dyn Dialect,
        params: &Params,
    ) -> Result<String> {
        statement.render(|placeholder| match (placeholder, &self.keyset) {
            (Placeholder::Range { alias }, Some(keyset)) => {
                Ok(keyset.condition(range, alias.as_deref()))
            }
            _ => parameter(placeholder, dialect, params),
        })
    }
}

/// One query or expression of the user's, with its parameters in place.
pub fn fragment(sql: &str, dialect: &dyn Dialect, params: &Params) -> Result<String> {
    let [statement] = &Statement::split(sql, dialect.engine())?[..] else {
        bail!(Permanent, "expected one query or expression, not {sql:?}")
    };
    statement.render(|placeholder| parameter(placeholder, dialect, params))
}

pub fn parameter(
    placeholder: &Placeholder,
    dialect: &dyn Dialect,
    params: &Params,
) -> Result<String> {
    let Placeholder::Name(name) = placeholder else {
        bail!(Permanent, ":range belongs in a partitioned `sql` step")
    };
    let value = params
        .get(name)
        .ok_or_else(|| error!(Permanent, ":{name} is no parameter"))?;
    Ok(dialect.literal(value))
}

pub(crate) fn check_rolls_back(table: &Table) -> Result<()> {
    match &table.unsafe_because {
        Some(why) => bail!(
            Permanent,
            "table {} cannot be written exactly once: {why}",
            table.name
        ),
        None => Ok(()),
    }
}

impl Compiler<'_> {
    pub(crate) fn dialect(&mut self, side: Side) -> Result<Arc<dyn Dialect>> {
        Ok(partwise_sql::dialect(
            self.lookup.engine(side)?,
            self.job.offset(),
        ))
    }

    pub(crate) fn fragment(&mut self, side: Side, sql: &str) -> Result<String> {
        fragment(sql, &*self.dialect(side)?, &self.job.params)
    }

    pub(crate) fn statements(&mut self, texts: &[String]) -> Result<Vec<Statement>> {
        let engine = self.lookup.engine(Side::Target)?;
        let mut statements = Vec::new();
        for text in texts {
            statements.extend(Statement::split(text, engine)?);
        }
        if statements.iter().any(Statement::controls_transaction) {
            bail!(Permanent, "{OWN_TRANSACTION}");
        }
        Ok(statements)
    }

    /// Refuses tables that cannot roll back, and returns the columns that are set in the others.
    pub(crate) async fn assignments(&mut self, statements: &[Statement]) -> Result<Vec<Assigned>> {
        let mut assigned = Vec::new();
        for (index, statement) in statements.iter().enumerate() {
            let effects = statement.effects();
            if let Some(cause) = effects.unparsed {
                self.warnings.push(format!(
                    "Partwise cannot parse statement {} ({cause}), so it cannot be sure that the \
                     statement leaves the partition key alone, and that its tables can roll back",
                    index + 1
                ));
            }
            for mut effect in effects.tables {
                let Some(table) = self.lookup.find_table(Side::Target, &effect.table).await? else {
                    continue;
                };
                effect
                    .assigned
                    .retain(|column| table.find(column).is_some());
                if !effect.joined || !effect.assigned.is_empty() {
                    check_rolls_back(&table)?;
                }
                for column in effect.assigned {
                    assigned.push(Assigned {
                        table: table.sql.clone(),
                        column,
                    });
                }
            }
        }
        Ok(assigned)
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
        let assigned = self.assignments(&statements).await?;
        let mut keyset = None;
        if let Some(partitioned) = &work.partitioned {
            let table = self.lookup.table(Side::Target, &partitioned.table).await?;
            self.check_ranges(&statements, &table).await?;
            let filter = partitioned.filter.as_deref();
            keyset = Some(self.keyset(Side::Target, &table, filter, &assigned)?);
        }
        Ok(SqlPlan {
            statements,
            keyset,
            commits_by_itself,
        })
    }

    async fn check_ranges(&mut self, statements: &[Statement], partitioned: &Table) -> Result<()> {
        for (index, statement) in statements.iter().enumerate() {
            if !statement.changes_whole_table() {
                continue;
            }
            for effect in statement.effects().tables {
                let changed = self.lookup.find_table(Side::Target, &effect.table).await?;
                if changed.is_some_and(|changed| changed.sql == partitioned.sql) {
                    bail!(
                        Permanent,
                        "statement {} has no :range, so the first chunk would change all of {}; \
                         add it to its WHERE",
                        index + 1,
                        partitioned.name
                    );
                }
            }
        }
        Ok(())
    }
}
