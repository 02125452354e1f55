//! The column types that a plan was made for. A chunk that meets others does not commit: its
//! values were decoded, or fitted to their columns, by the wrong rules.

use partwise_base::{Error, Result, error};
use partwise_sql::{ColumnInfo, Database, Table};

#[derive(Clone, Debug)]
pub enum TypePin {
    /// Columns' names, with their types in the database's words.
    Table {
        table: Box<Table>,
        types: Vec<(String, String)>,
    },
    Query {
        sql: String,
        columns: Vec<ColumnInfo>,
    },
}

fn changed(column: &str, planned: &str, found: &str) -> Error {
    error!(
        Permanent[TypeChanged],
        "{column} changed its type from {planned} to {found} during the step; run again to go on"
    )
}

impl TypePin {
    /// A column that the step does not use may change freely.
    pub(crate) fn keep_only(&mut self, is_used: impl Fn(&str) -> bool) {
        if let Self::Table { types, .. } = self {
            types.retain(|(name, _)| is_used(name));
        }
    }

    /// Call after reading or writing. A column that has gone has failed the statement already.
    pub async fn check(&self, database: &mut Database) -> Result<()> {
        match self {
            Self::Table { table, types } => {
                for (name, found) in database.column_types(table).await? {
                    let planned = types.iter().find(|(planned, _)| *planned == name);
                    if let Some((_, planned)) = planned.filter(|(_, planned)| *planned != found) {
                        return Err(changed(&format!("{}.{name}", table.name), planned, &found));
                    }
                }
            }
            Self::Query { sql, columns } => {
                for found in database.describe(sql).await? {
                    let planned = columns.iter().find(|planned| planned.name == found.name);
                    if let Some(planned) = planned.filter(|it| it.type_name != found.type_name) {
                        return Err(changed(&found.name, &planned.type_name, &found.type_name));
                    }
                }
            }
        }
        Ok(())
    }
}
