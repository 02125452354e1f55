//! Users' SQL, as `sqlparser` reads it: its statements, their placeholders and what they change.
//!
//! Internal. Only the `partwise` crate is API.

mod definitions;
mod effects;
mod identifiers;
mod insertion;
mod ranges;
mod session;
mod sources;
mod statement;
mod term;
mod tokens;

pub use definitions::{
    column_collations, filled_by_trigger, index_condition, quoted_texts, set_by_trigger,
};
pub use effects::{Effects, TableEffect};
pub use identifiers::fill_identifiers;
pub use insertion::Insertion;
use serde::{Deserialize, Serialize};
pub use session::Remnant;
pub use sources::Sources;
pub use statement::{Placeholder, Pragma, Statement};
pub use term::{Argument, Term};
pub use tokens::list_items;

/// A kind of database. MariaDB counts as MySQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Postgres,
    MySql,
    Sqlite,
}

impl Engine {
    pub fn of_url(url: &str) -> Option<Self> {
        let url = partwise_base::urls::after_jdbc(url).unwrap_or(url);
        // The scheme alone, since the path of a SQLite file need not make a valid URL.
        let scheme = url.split_inclusive(':').next()?;
        match url::Url::parse(scheme).ok()?.scheme() {
            "postgres" | "postgresql" => Some(Self::Postgres),
            "mysql" | "mariadb" => Some(Self::MySql),
            "sqlite" => Some(Self::Sqlite),
            _ => None,
        }
    }

    fn grammar(self) -> &'static dyn sqlparser::dialect::Dialect {
        match self {
            Self::Postgres => &sqlparser::dialect::PostgreSqlDialect {},
            Self::MySql => &sqlparser::dialect::MySqlDialect {},
            Self::Sqlite => &sqlparser::dialect::SQLiteDialect {},
        }
    }
}
