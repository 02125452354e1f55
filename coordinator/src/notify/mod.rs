//! `[[notify]]`.
//!
//! A notification is inserted in the transaction that ends a run, notes a stall or moves a schedule on,
//! with all that it has to say (`facts.rs`). So it is there whichever process dies, and says what was so
//! at the time. Some process then takes it, makes its request (`request.rs`), and notes how that went
//! (`sender.rs`). One that dies between the last two leaves it to be sent again, under the same key.

mod facts;
mod request;
mod sender;

pub(crate) use facts::{Miss, of_end, of_miss, of_stall};
pub use request::{Courier, Request, SIMULATED_COURIER, warnings};
pub use sender::Sender;
