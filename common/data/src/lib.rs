//! Values, batches, codecs and aggregation. Nothing here waits on a server or a runtime.

pub mod aggregate;
mod batch;
pub mod buckets;
pub mod calendar;
pub mod clock;
mod coerce;
mod conversion;
pub mod csv;
pub mod decimal;
mod kind;
mod order;
pub mod pgcopy;
mod schema;
pub mod sortkey;
pub mod spelling;
mod spool;
mod value;

pub use batch::{Batch, Column};
pub use coerce::as_printed;
pub use conversion::Conversion;
pub use kind::{Family, Kind};
pub use order::Order;
pub use schema::{Field, Origin, Schema};
pub use spool::Spool;
pub use value::{Cell, Value};

/// A seeded runner, so that a property test tries the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::TestRunner {
    proptest::test_runner::TestRunner::deterministic()
}
