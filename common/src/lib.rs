//! What the coordinator and the worker both use.

pub mod broker;
pub mod database;
pub mod environment;
mod error;
pub mod events;
pub mod failpoint;
pub mod files;
pub mod job;
pub mod leaf;
pub mod plan;
pub mod presence;
pub mod progress;
pub mod store;
pub mod tenure;

pub use error::{Class, Context, Error, Result};

/// Chooses the one TLS provider. Call before any connection is made.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds in a fraction of the time"
)]
pub fn install_tls() {
    // An embedding program may have chosen its own, which serves as well.
    let _ = rustls::crypto::ring::default_provider().install_default();
}
