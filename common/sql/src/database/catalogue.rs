//! What a session asks about its server and the tables there. None of it changes anything.

use partwise_base::{Result, error, suggest};
use uuid::Uuid;

use super::{Database, watched};
use crate::{Children, ColumnInfo, NewTable, Table, Transactions, ledger};

impl Database {
    pub async fn describe(&mut self, query: &str) -> Result<Vec<ColumnInfo>> {
        watched!(self.describe(query))
    }

    pub async fn find_table(&mut self, name: &str) -> Result<Option<Table>> {
        watched!(self.table(name))
    }

    /// The error for a table that is not there, with the nearest name that is.
    pub async fn no_such_table(&mut self, name: &str) -> partwise_base::Error {
        let known = match async { watched!(self.table_names()) }.await {
            Ok(known) => known,
            Err(cause) => return cause,
        };
        let known = known.iter().map(|row| row[0].to_string());
        let advice = suggest(name, known.filter(|name| name != ledger::TABLE));
        let database = &self.address().name;
        error!(
            Permanent[MissingObject],
            "database {database} has no table `{name}` that this account can see; {advice}"
        )
    }

    /// Each column's name and its type in the database's words, as they are now.
    pub async fn column_types(&mut self, table: &Table) -> Result<Vec<(String, String)>> {
        let rows = watched!(self.column_types(table))?;
        Ok(rows
            .iter()
            .map(|row| (row[0].to_string(), row[1].to_string()))
            .collect())
    }

    pub async fn may_create_tables(&mut self) -> Result<bool> {
        watched!(self.may_create_tables())
    }

    /// The statements that make a table whose columns lose nothing of these.
    pub fn definition(&self, table: &NewTable) -> Result<Vec<String>> {
        self.connection.definition(table)
    }

    /// The foreign keys that refer to a table, its own among them.
    pub async fn children(&mut self, table: &Table) -> Result<Children> {
        watched!(self.children(table))
    }

    /// The server's time, as an instant.
    pub async fn now(&mut self) -> Result<i64> {
        watched!(self.now())
    }

    /// Those that may yet add rows to a table.
    pub async fn open_transactions(&mut self, table: &Table) -> Result<Transactions> {
        watched!(self.open_transactions(table))
    }

    /// The same for one database at any address. It shows nothing of the server.
    pub async fn fingerprint(&mut self) -> Result<String> {
        let facts = watched!(self.fingerprint())?;
        Ok(Uuid::new_v5(&Uuid::NAMESPACE_OID, facts.as_bytes()).to_string())
    }

    /// Changes whenever the server empties its unlogged tables.
    pub async fn crash_stamp(&mut self) -> Result<Option<String>> {
        watched!(self.crash_stamp())
    }

    pub(crate) async fn account(&mut self) -> Result<Option<String>> {
        watched!(self.account())
    }
}
