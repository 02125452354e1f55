//! Users' databases. Paging, writing and the ledger are written once, over two seams that each
//! database fills: [`Dialect`] for the text of its SQL, and `Connection` for its wire.
//!
//! Internal. Only the `partwise` crate is API.

mod address;
mod change;
mod connection;
mod database;
mod dialect;
mod keyset;
pub mod ledger;
mod mysql;
pub mod postgres;
mod range;
pub mod schema;
pub mod sqlite;
mod watchdog;
mod writer;

use std::sync::Arc;

pub use address::Address;
pub use change::{Change, Fold};
use connection::Connection;
pub use connection::{Consumer, Select};
pub use database::{Database, Truth};
pub use dialect::{Dialect, Traits};
pub use keyset::{Keyset, Page};
use partwise_base::Result;
use partwise_syntax::Engine;
pub use range::{Edge, Range};
pub use schema::{ColumnInfo, Index, Table};
pub use writer::{OnMissing, Outcome, TableTarget, Writer};

/// `offset` is the distance of the job's zone from UTC, in seconds.
pub fn dialect(engine: Engine, offset: i32) -> Arc<dyn Dialect> {
    match engine {
        Engine::Postgres => Arc::new(postgres::PostgresDialect),
        Engine::MySql => Arc::new(mysql::MySqlDialect { offset }),
        Engine::Sqlite => Arc::new(sqlite::SqliteDialect),
    }
}

async fn connect(address: &Address) -> Result<Box<dyn Connection>> {
    Ok(match address.engine {
        Engine::Postgres => Box::new(postgres::Postgres::connect(address).await?),
        Engine::MySql => Box::new(mysql::MySql::connect(address).await?),
        Engine::Sqlite => Box::new(sqlite::Sqlite::connect(address).await?),
    })
}

/// Chooses the one TLS provider. Call before any connection is made.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds in a fraction of the time"
)]
pub fn install_tls() {
    // An embedding program may have chosen its own, which serves as well.
    let _ = rustls::crypto::ring::default_provider().install_default();
}
