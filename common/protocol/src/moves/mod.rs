//! How a move keeps each row in one place, although its two sides commit apart.

mod copies;
mod exports;

pub use copies::{Copies, CopiesIn, Settled};
pub use exports::{Departure, Exported, digests};
use partwise_base::Result;
use partwise_sql::{ColumnInfo, Database, Table};

/// The key of the notes that one partition of one plan has made.
pub fn key_of(plan: &str, part: i64) -> i64 {
    crate::receipts::key(&format!("{plan} {part}"))
}

/// A note names its tables, since the job may have changed by the time that it is read.
async fn look_up(
    database: &mut Database,
    name: &str,
    key: &[String],
) -> Result<(Table, Vec<ColumnInfo>)> {
    let Some(table) = database.find_table(name).await? else {
        return Err(database.no_such_table(name).await);
    };
    let key = key.iter().map(|name| table.column(name).cloned());
    let key = key.collect::<Result<_>>()?;
    Ok((table, key))
}
