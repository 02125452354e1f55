//! CSV, read and written.

mod scan;
mod write;

pub use scan::{CellRange, MOST_CELLS, Scanned, Scanner};
pub use write::{block, split_block, write_row};
