//! A history's one source of chance.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;

thread_local! {
    // Not the crate's own, on which libraries draw too.
    static SOURCE: RefCell<Rng> = const { RefCell::new(Rng::with_seed(0)) };
}

pub fn seed(seed: u64) {
    SOURCE.set(Rng::with_seed(seed).fork());
}

pub fn number(range: RangeInclusive<i64>) -> i64 {
    SOURCE.with_borrow_mut(|source| source.i64(range))
}

pub fn chance(probability: f64) -> bool {
    SOURCE.with_borrow_mut(Rng::f64) < probability
}

pub fn pick<T: Clone>(choices: &[T]) -> T {
    choices[number(0..=choices.len() as i64 - 1) as usize].clone()
}

pub fn id() -> uuid::Uuid {
    uuid::Uuid::from_u128(SOURCE.with_borrow_mut(|source| source.u128(..)))
}

/// Each power of ten is as likely as any other.
pub fn millis(range: RangeInclusive<u64>) -> Duration {
    let least = *range.start() as f64;
    let factor = (*range.end() as f64 / least).powf(SOURCE.with_borrow_mut(Rng::f64));
    Duration::from_millis((least * factor) as u64)
}
