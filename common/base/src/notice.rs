//! What some work is waiting for.

use std::sync::{Arc, Mutex};

use crate::{environment, lock};

/// Work sets it, and the heartbeat or the coordinator copies it to the store for `status` to show.
/// The text completes the sentence "waiting for …".
#[derive(Clone, Default)]
pub struct Notice(Arc<Mutex<Option<String>>>);

impl Notice {
    pub fn set(&self, text: String) {
        *lock(&self.0) = Some(environment::scrub(text));
    }

    /// Returns what it said.
    pub fn clear(&self) -> Option<String> {
        lock(&self.0).take()
    }

    pub fn get(&self) -> Option<String> {
        lock(&self.0).clone()
    }
}
