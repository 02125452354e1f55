//! CSV, read and written.

mod cell;
mod scan;
mod write;

pub use cell::CellRange;
pub use scan::{Flaws, MOST_CELLS, Scanned, Scanner, Syntax};
pub use write::Style;
