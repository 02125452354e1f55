//! What every other crate of Partwise uses: errors, the retry policy, secrets and failpoints.
//!
//! Internal. Only the `partwise` crate is API.

pub mod environment;
mod error;
pub mod failpoint;
mod notice;
pub mod retry;
mod suggest;
pub mod tasks;
pub mod urls;
mod words;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use error::{Class, Code, Context, Error, Result};
pub use notice::{Notice, Reason, Wait};
pub use suggest::suggest;

/// Locks a mutex even if a thread panicked with it. Ours guard plain values that are never half
/// changed, and a user's processor that panics must not take the other slots down.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
