//! What SQLite tells of a transaction only through its C interface, and how one is brought back
//! after `RAISE(ROLLBACK)` or `ON CONFLICT ROLLBACK` has ended it for one row's fault.

use libsqlite3_sys::{SQLITE_DBSTATUS_DEFERRED_FKS, sqlite3_db_status, sqlite3_get_autocommit};
use partwise_base::{Class, Result, bail};

use super::{Sqlite, classify};
use crate::connection::Connection;

pub(super) struct Status {
    pub is_in_transaction: bool,
    /// Whether a deferred foreign key would fail the commit.
    pub has_broken_keys: bool,
}

/// The open transaction's statements that succeeded, with the counts of those that change rows.
pub(super) type Journal = Vec<(String, Option<Vec<u64>>)>;

impl Sqlite {
    #[allow(unsafe_code)]
    pub(super) async fn status(&mut self) -> Result<Status> {
        let mut locked = self.connection.lock_handle().await.map_err(classify)?;
        let handle = locked.as_raw_handle().as_ptr();
        let mut broken = 0;
        let mut highest = 0;
        // SAFETY: the handle is open, and no other thread uses it while it is locked. Both calls
        // only read its state, and the first writes to two integers that outlive it.
        let autocommit = unsafe {
            sqlite3_db_status(
                handle,
                SQLITE_DBSTATUS_DEFERRED_FKS,
                &mut broken,
                &mut highest,
                0,
            );
            sqlite3_get_autocommit(handle)
        };
        Ok(Status {
            is_in_transaction: autocommit == 0,
            has_broken_keys: broken != 0,
        })
    }

    /// Begins a journal for the transaction, if anything in the schema could roll it back.
    pub(super) async fn journal_if_needed(&mut self) -> Result<Option<Journal>> {
        let sql = "SELECT 1 FROM sqlite_schema WHERE sql LIKE '%rollback%' LIMIT 1";
        let found = self.query(sql).await?;
        Ok((!found.is_empty()).then(Journal::new))
    }

    /// Runs the journal again if the transaction is gone, which leaves it at its last savepoint.
    pub(super) async fn restore_transaction(&mut self) -> Result<()> {
        if self.status().await?.is_in_transaction {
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
