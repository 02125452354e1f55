//! How a transaction is brought back after `RAISE(ROLLBACK)` or `ON CONFLICT ROLLBACK` has ended it
//! for one row's fault.

use partwise_base::{Class, Result, bail};

use super::Sqlite;
use crate::connection::Connection;

/// The open transaction's statements that succeeded, with the counts of those that change rows.
pub(super) type Journal = Vec<(String, Option<Vec<u64>>)>;

impl Sqlite {
    /// Begins a journal for the transaction, if anything in the schema could roll it back.
    pub(super) async fn journal_if_needed(&mut self) -> Result<Option<Journal>> {
        let sql = "SELECT 1 FROM sqlite_schema WHERE sql LIKE '%rollback%' LIMIT 1";
        let found = self.query(sql).await?;
        Ok((!found.is_empty()).then(Journal::new))
    }

    /// Runs the journal again if the transaction is gone, which leaves it at its last savepoint.
    pub(super) async fn restore_transaction(&mut self) -> Result<()> {
        if self.wire.status().await?.is_in_transaction {
            return Ok(());
        }
        let Some(journal) = self.journal.take() else {
            bail!(
                Permanent,
                "the statement has rolled back the whole chunk; use OR ABORT in place of OR ROLLBACK"
            );
        };
        for (sql, counts) in &journal {
            // Another connection may have written while this one held no lock.
            match self.run(sql).await {
                Ok(again) if counts.as_ref().is_none_or(|counts| again == *counts) => {}
                Err(cause) if cause.class != Class::BadRow => return Err(cause),
                _ => bail!(
                    Contention,
                    "the table changed while a bad row was looked for"
                ),
            }
        }
        self.journal = Some(journal);
        Ok(())
    }
}
