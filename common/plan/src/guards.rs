//! What the guards make of the tables that a step reads and writes. Each refuses what would break
//! the guarantee, and warns of what it cannot see into.

use partwise_base::{Result, bail};
use partwise_sql::{Referrer, Table};
use partwise_syntax::{Engine, Sources, Statement};

use crate::catalogue::Side;
use crate::key_guard::TableChange;
use crate::{Compiler, Operation};

impl Compiler<'_> {
    pub(crate) fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub(crate) fn warn_all(&mut self, warnings: &[String]) {
        for warning in warnings {
            self.warn(warning.clone());
        }
    }

    /// For a step that sends SQL of the user's.
    pub(crate) fn warn_of_session(&mut self, side: Side) -> Result<()> {
        if let Some(doubt) = self.inquiry.doubt(side)? {
            self.warn(doubt);
        }
        Ok(())
    }

    pub(crate) fn check_written(&mut self, table: &Table) -> Result<()> {
        if let Some(why) = &table.unsafe_because {
            bail!(
                Permanent,
                "table {} cannot be written exactly once: {why}",
                table.name
            );
        }
        self.warn_all(&table.write_doubts);
        if table.is_unlogged {
            self.warn(format!(
                "table {} is unlogged, so a crash of its server empties it; if that happens \
                 during the run, the run fails and must start over",
                table.name
            ));
        }
        Ok(())
    }

    /// The foreign keys that refer to a table from which the step deletes.
    pub(crate) async fn referrers(&mut self, side: Side, table: &Table) -> Result<Vec<Referrer>> {
        if table.beneath.is_view {
            bail!(
                Permanent,
                "{} is a view, so Partwise cannot tell what a delete from it takes along; name its \
             table, with a `where`",
                table.name
            );
        }
        let children = self.inquiry.children(side, table).await?;
        self.warn_all(children.doubt.as_slice());
        Ok(children.referrers)
    }

    /// The tables and views that some SQL names as sources.
    pub(crate) async fn tables_read_by(&mut self, side: Side, sql: &str) -> Result<Vec<Table>> {
        let mut tables = Vec::new();
        for name in Sources::of(sql, self.inquiry.engine(side)?)?.tables {
            if let Some(table) = self.inquiry.find_table(side, &name).await? {
                self.warn_all(&table.read_doubts);
                tables.push(table);
            }
        }
        Ok(tables)
    }

    /// What statements do to the target's tables. It refuses those that cannot roll back.
    pub(crate) async fn changes_of(
        &mut self,
        statements: &[Statement],
    ) -> Result<Vec<TableChange>> {
        // Elsewhere nothing can commit from within a transaction, and one chunk has no key to move.
        let minds_unseen_code = self.step.partitioning().is_some()
            || self.inquiry.engine(Side::Target)? == Engine::MySql;
        let mut changes = Vec::new();
        for (statement, number) in statements.iter().zip(1..) {
            let effects = statement.effects();
            if let Some(cause) = effects.unparsed {
                self.warn(format!(
                    "Partwise cannot parse statement {number} ({cause}), so it cannot be sure that \
                     the statement leaves the partition key alone, and that its tables can roll back"
                ));
            } else if minds_unseen_code && statement.runs_unseen_code() {
                self.warn(format!(
                    "Partwise cannot see what statement {number} runs; if that commits, rolls \
                     back, changes the partition key or writes to a table without transactions, \
                     rows may be lost or handled twice"
                ));
            }
            if statement.changes_rows() {
                self.tables_read_by(Side::Target, &statement.outline())
                    .await?;
            }
            for mut effect in effects.tables {
                let Some(table) = self.inquiry.find_table(Side::Target, &effect.table).await?
                else {
                    continue;
                };
                effect.assigned = effect
                    .assigned
                    .iter()
                    .flat_map(|name| true_name(&table, name))
                    .collect();
                if effect.joined && effect.assigned.is_empty() {
                    continue;
                }
                if let Some(insertion) = effect.insertion.as_mut().filter(|it| it.given.is_empty())
                {
                    insertion.given = table
                        .columns
                        .iter()
                        .map(|column| column.name.clone())
                        .collect();
                }
                self.check_written(&table)?;
                if effect.updates {
                    self.warn_all(&table.read_doubts);
                }
                changes.push(TableChange { table, effect });
            }
        }
        Ok(changes)
    }

    /// See [`StepPlan::unlogged`](crate::StepPlan::unlogged).
    pub(crate) fn unlogged(&mut self, operation: &Operation) -> Vec<(String, String)> {
        let makes_one = matches!(operation, Operation::Sql(sql) if {
            let mut words = sql.statements.iter().flat_map(Statement::words);
            words.any(|word| word.eq_ignore_ascii_case("unlogged"))
        });
        let mut unlogged = Vec::new();
        let own = [
            (Side::Source, self.step.source()),
            (Side::Target, self.step.target()),
        ];
        let lookups = (0..)
            .map(Side::Lookup)
            .zip(self.step.lookup_databases().map(Some));
        for (side, database) in own.into_iter().chain(lookups) {
            let table = self.inquiry.unlogged_table(side);
            let table = table.or_else(|| makes_one.then(|| "that the step makes".into()));
            unlogged.extend(database.map(String::from).zip(table));
        }
        unlogged
    }
}

/// The column that a name means, if the table has it. `rowid` may stand for the primary key.
fn true_name(table: &Table, name: &str) -> Option<String> {
    if let Some(column) = table.find(name) {
        return Some(column.name.clone());
    }
    let is_row_id = ["rowid", "_rowid", "_rowid_", "oid"].contains(&&*name.to_lowercase());
    table.primary_key().first().cloned().filter(|_| is_row_id)
}
