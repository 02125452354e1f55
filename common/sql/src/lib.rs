//! Users' databases. Paging, writing and the ledger are written once, over two seams that each
//! database fills: [`Dialect`] for the text of its SQL, and `Connection` for its wire.
//!
//! Internal. Only the `partwise` crate is API.

mod activity;
mod address;
mod change;
mod comparison;
mod connection;
mod creation;
mod database;
mod deletion;
mod dialect;
mod held;
pub mod keys;
mod keyset;
pub mod ledger;
mod mysql;
mod parents;
mod pooled;
pub mod postgres;
mod range;
pub mod receipts;
mod row_sql;
pub mod schema;
mod server;
pub mod sqlite;
mod target;
mod watchdog;
mod window;
mod witness;
mod writer;

use std::sync::Arc;

pub use address::{Address, Clock};
pub use change::{Change, Fold};
pub use comparison::{Comparison, Counterpart, Found, TargetKey};
pub use connection::{Consumer, OpenTransaction, Select, Transactions};
pub use creation::NewTable;
pub use database::{Database, Truth};
pub use deletion::{Children, Deletion, Referrer};
pub use dialect::{Dialect, Traits};
pub use keyset::{Keyset, Page};
pub use parents::parents_first;
use partwise_syntax::Engine;
pub use range::{Edge, Range};
pub use row_sql::RowSql;
pub use schema::{ColumnInfo, Index, Reference, Table, UpdateRules};
pub use server::Options as UrlOptions;
pub use target::{OnMissing, Shaped, TableTarget};
pub use window::{Bound, MarkColumn, Tie, TieKeys, Window};
pub use witness::Witness;
pub use writer::{Fate, Outcome, Route, Search, Writer};

pub fn dialect(engine: Engine, clock: &Clock) -> Arc<dyn Dialect> {
    let clock = clock.clone();
    match engine {
        Engine::Postgres => Arc::new(postgres::PostgresDialect),
        Engine::MySql => Arc::new(mysql::MySqlDialect {
            clock,
            follows_zone: false,
        }),
        Engine::Sqlite => Arc::new(sqlite::SqliteDialect),
    }
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds in a fraction of the time"
)]
fn tls_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Chooses the one TLS provider. Call before any connection is made.
pub fn install_tls() {
    // An embedding program may have chosen its own, which serves as well.
    let _ = tls_provider().install_default();
}
