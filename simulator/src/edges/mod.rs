//! What is simulated. Each file fills one of the product's seams.

mod broker;
mod clock;
mod database;
mod disk;
mod scheduler;
mod session;
mod snapshot;
mod statements;
mod webhook;

pub use broker::{Broker, BrokerLink};
pub use clock::{Clock, ProcessEnv};
pub use database::{Database, Handles, Place};
pub use disk::Disk;
pub use scheduler::{Kind, Process, Scheduler};
pub use session::Connection;
pub use snapshot::Snapshot;
pub use webhook::Webhook;

/// From now on, this whole process can only simulate.
pub fn install() {
    database::keep_no_statistics();
    let _ = partwise_base::tasks::SIMULATED_SCHEDULER.set(&scheduler::Seam);
    let _ = partwise_sql::sqlite::simulated::SIMULATED_SQLITE.set(&session::Seam);
    let _ = partwise_files::SIMULATED_STORAGE.set(&disk::Seam);
    let _ = partwise_coordinator::notify::SIMULATED_COURIER.set(|| Box::new(webhook::Seam));
}
