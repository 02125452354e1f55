//! `mirror` and `verify`, in two phases.
//!
//! The scan looks each row up in the target by its key. `mirror` writes what differs there and then,
//! and `verify` keeps it for a second look. Both leave the keys that they have met in blobs.
//!
//! The sweep is one task. It joins those keys with all of the target's, and what is left over there
//! is extra. So nothing is deleted before every row has been read.

mod differ;
mod extras;
mod met;
mod scan;
mod second_look;
mod sweep;

pub use met::keys_of_blob;
pub use scan::Comparing;
pub use second_look::LiveSource;
pub use sweep::Sweep;

/// The streams of a comparison's blobs.
const MET_KEYS: usize = 0;
/// The rows that `verify` has found to differ, or that the target has refused from `mirror`.
const DOUBTFUL_ROWS: usize = 1;
