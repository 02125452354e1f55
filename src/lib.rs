//! Partwise is a partitioned batch engine, run from a TOML file by the `partwise` command.
//!
//! This library gives a program of your own that whole command line, around processors and
//! listeners written in Rust. Start the same program wherever you would start `partwise`.
//!
//! ```no_run
//! use partwise::{BoxError, Event, Partwise, Row};
//!
//! // A job uses it with: [[step.process]] rust = "shout"
//! fn shout(rows: &mut [Row]) -> Result<(), BoxError> {
//!     for row in rows {
//!         match row.get::<String>("name")? {
//!             Some(name) => row.set("name", name.to_uppercase()),
//!             None => row.reject("it has no name"),
//!         }
//!     }
//!     Ok(())
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     Partwise::new()
//!         .processor("shout", shout)
//!         .listener(|event: &Event| eprintln!("{event:?}"))
//!         .main()
//! }
//! ```

#![warn(missing_docs)]

#[cfg(feature = "cli")]
mod cli;

use std::sync::Arc;

pub use partwise_protocol::events::Event;
pub use partwise_worker::{BoxError, Processor, Row};

/// The engine, with whatever a program adds to it.
#[derive(Clone, Default)]
#[must_use]
pub struct Partwise {
    options: partwise_worker::Options,
}

impl Partwise {
    /// The engine as the `partwise` command has it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Registers a processor under the name that jobs give in `rust = "name"`.
    pub fn processor(mut self, name: &str, processor: impl Processor) -> Self {
        self.options
            .processors
            .insert(name.into(), Arc::new(processor));
        self
    }

    /// Adds a listener. It hears what this process does: a coordinator's runs and steps, and a
    /// worker's partitions and rejects. The work waits for it, and goes on if it panics.
    pub fn listener(mut self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.options.listeners.add(listener);
        self
    }

    /// Runs the command line with this process's arguments. Call it outside any async runtime.
    #[cfg(feature = "cli")]
    pub fn main(self) -> std::process::ExitCode {
        cli::main(self.options)
    }
}
