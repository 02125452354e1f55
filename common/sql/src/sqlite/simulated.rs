//! What the simulator puts in the place of the driver, so that it decides when each call reaches a
//! real SQLite database, and whether its reply comes back. The store uses it too.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use partwise_base::Result;
use partwise_data::Value;

/// Only the simulator sets it.
pub static SIMULATED_SQLITE: OnceLock<&'static dyn Server> = OnceLock::new();

pub trait Server: Sync {
    fn connect(&self, file: &Path, lock_timeout: Duration) -> Result<Box<dyn Session>>;
    /// How many connections a process may have to the store.
    fn store_connections(&self) -> usize;
}

/// Dropping it rolls its transaction back, but a call that was sent may still arrive.
#[async_trait]
pub trait Session: Send {
    async fn call(&mut self, sql: &str, arguments: Vec<Value>) -> Result<Reply>;
    fn describe(&self, query: &str) -> Result<Vec<ResultColumn>>;
    fn status(&self) -> Result<Status>;
}

#[derive(Default)]
pub struct Reply {
    /// How many rows each statement has changed.
    pub counts: Vec<u64>,
    pub columns: Arc<[String]>,
    pub rows: Vec<Vec<Value>>,
}

pub struct ResultColumn {
    pub name: String,
    /// The table and its column, unless it is computed.
    pub origin: Option<(String, String)>,
}

pub struct Status {
    pub is_in_transaction: bool,
    /// Whether a deferred foreign key would fail the commit.
    pub has_broken_keys: bool,
}
