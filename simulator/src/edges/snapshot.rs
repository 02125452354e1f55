//! All rows of a database at one moment.
//!
//! Putting rows back, and not pages, keeps the prepared statements, which are most of SQLite's work.

use std::collections::BTreeMap;

use rusqlite::config::DbConfig;
use rusqlite::types::Value;
use rusqlite::{Connection, Result, params_from_iter};

type Row = Vec<Value>;

/// By their tables' names.
pub struct Snapshot(BTreeMap<String, Vec<Row>>);

/// `sqlite_sequence` comes last, since inserting into the others changes it.
fn tables(handle: &Connection) -> Result<Vec<String>> {
    let sql = "SELECT name FROM sqlite_schema WHERE type = 'table'
               ORDER BY name = 'sqlite_sequence', rowid";
    let mut statement = handle.prepare_cached(sql)?;
    statement.query_map([], |row| row.get(0))?.collect()
}

impl Snapshot {
    pub fn of(handle: &Connection) -> Result<Self> {
        let mut snapshot = BTreeMap::new();
        for table in tables(handle)? {
            let mut statement = handle.prepare_cached(&format!("SELECT * FROM {table}"))?;
            let width = statement.column_count();
            let rows = statement.query_map([], |row| (0..width).map(|at| row.get(at)).collect())?;
            snapshot.insert(table, rows.collect::<Result<_>>()?);
        }
        Ok(Self(snapshot))
    }

    /// A table that is newer than the snapshot goes too.
    pub fn restore(&self, handle: &Connection) -> Result<()> {
        let tables = tables(handle)?;
        let sql = "SELECT count(*) > 0 FROM sqlite_schema WHERE type = 'trigger'";
        // Only then, since it makes SQLite prepare everything anew.
        let has_triggers: bool = handle
            .prepare_cached(sql)?
            .query_one([], |row| row.get(0))?;
        if has_triggers {
            handle.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
        }
        let run = |sql: String, row: &[Value]| {
            handle.prepare_cached(&sql)?.execute(params_from_iter(row))
        };
        // Those that others refer to were made first, so their cascades are over before those fill.
        handle.execute_batch("BEGIN")?;
        for table in &tables {
            let Some(rows) = self.0.get(table) else {
                run(format!("DROP TABLE {table}"), &[])?;
                continue;
            };
            run(format!("DELETE FROM {table}"), &[])?;
            for row in rows {
                let places = vec!["?"; row.len()].join(", ");
                run(format!("INSERT INTO {table} VALUES ({places})"), row)?;
            }
        }
        handle.execute_batch("COMMIT")?;
        handle.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, true)?;
        Ok(())
    }
}
