//! What the coordinator and the worker both use.

#[path = "../protocol/src/transport/mod.rs"]
pub mod broker;
#[path = "../sql/src/lib.rs"]
pub mod database;
#[path = "../base/src/environment.rs"]
pub mod environment;
#[path = "../base/src/error.rs"]
mod error;
#[path = "../protocol/src/events.rs"]
pub mod events;
#[path = "../base/src/failpoint.rs"]
pub mod failpoint;
#[path = "../files/src/lib.rs"]
pub mod files;
#[path = "../protocol/src/heartbeat.rs"]
pub mod heartbeat;
#[path = "../job/src/lib.rs"]
pub mod job;
#[path = "../plan/src/lib.rs"]
pub mod plan;
#[path = "../protocol/src/checkpoint.rs"]
pub mod progress;
#[path = "../protocol/src/store/mod.rs"]
pub mod store;
#[path = "../protocol/src/claim.rs"]
pub mod tenure;
#[path = "../protocol/src/work_thread.rs"]
pub mod work_thread;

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
