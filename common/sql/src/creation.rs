//! A table for `create = true`. Each driver chooses its columns' types.

use partwise_base::Result;
use partwise_syntax::Engine;

use crate::schema::split_name;
use crate::{ColumnInfo, Database, Dialect};

#[derive(Clone, Debug)]
pub struct NewTable {
    /// As the user wrote it.
    pub name: String,
    /// One that has a `base_type` comes as it is from a database of the engine `source`.
    pub columns: Vec<ColumnInfo>,
    pub source: Option<Engine>,
    /// The primary key; or only a unique one, if it may hold a NULL.
    pub key: Vec<String>,
}

impl NewTable {
    pub(crate) fn quoted_name(&self, dialect: &dyn Dialect) -> String {
        match split_name(&self.name) {
            (Some(schema), bare) if !dialect.traits().is_a_file => {
                format!("{}.{}", dialect.quote(&schema), dialect.quote(&bare))
            }
            (_, bare) => dialect.quote(&bare),
        }
    }

    pub(crate) fn is_key(&self, column: &ColumnInfo) -> bool {
        self.key.contains(&column.name)
    }

    /// Whether the table should go on numbering its rows in a column, as the source did.
    pub(crate) fn numbers(&self, column: &ColumnInfo) -> bool {
        let is_an_integer = matches!(column.kind, partwise_data::Kind::Int { .. });
        column.counts_up && is_an_integer && self.key.first() == Some(&column.name)
    }

    /// Whether a column's declared type is one of this engine's.
    pub(crate) fn is_native(&self, column: &ColumnInfo, engine: Engine) -> bool {
        self.source == Some(engine) && !column.base_type.is_empty()
    }

    pub(crate) fn statement(
        &self,
        dialect: &dyn Dialect,
        type_of: impl Fn(&ColumnInfo) -> String,
    ) -> String {
        let define = |column: &ColumnInfo| {
            let not_null = if column.nullable { "" } else { " NOT NULL" };
            format!(
                "{} {}{not_null}",
                dialect.quote(&column.name),
                type_of(column)
            )
        };
        let mut lines: Vec<String> = self.columns.iter().map(define).collect();
        if !self.key.is_empty() {
            let may_be_null = self.columns.iter().any(|it| self.is_key(it) && it.nullable);
            let constraint = if may_be_null { "UNIQUE" } else { "PRIMARY KEY" };
            let names: Vec<String> = self.key.iter().map(|it| dialect.quote(it)).collect();
            lines.push(format!("{constraint} ({})", names.join(", ")));
        }
        format!(
            "CREATE TABLE {} (\n  {}\n){}",
            self.quoted_name(dialect),
            lines.join(",\n  "),
            dialect.traits().table_options
        )
    }

    /// Statements that are sent together are one transaction, where a database has that for them.
    pub async fn create(&self, database: &mut Database) -> Result<()> {
        let sql = database.definition(self)?.join("; ");
        match database.execute(&sql).await {
            Err(cause) if cause.is_temporary() => Err(cause),
            // Two runs may race to make it.
            Err(cause) if database.find_table(&self.name).await?.is_none() => {
                let name = &self.name;
                let cause = cause.bad_row_is_permanent();
                Err(cause.reworded(|cause| format!("cannot create table {name}: {cause}")))
            }
            _ => Ok(()),
        }
    }
}
