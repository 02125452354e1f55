//! Partwise's SQL: one small dialect of expressions, which means what PostgreSQL means.
//!
//! `parse` makes an [`Expression`] of a text, and refuses whatever the dialect lacks. `check` gives
//! each part its type, and makes a [`Program`]. That works on whole batches, and a row on which it
//! fails is noted in [`Failures`] while the others go on.
//!
//! Internal. Only the `partwise` crate is API.

mod cast;
mod check;
mod functions;
mod integers;
mod interval;
mod lineage;
mod number;
mod parse;
mod program;
mod read;
mod scalar;
#[cfg(test)]
mod tests;
mod tree;
mod types;
mod values;

pub use check::{Names, Place};
pub use parse::{AggregateCall, SelectItem};
pub use program::{Failures, Program};
pub use tree::Expression;
