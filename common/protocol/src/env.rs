//! What a process takes from the world around it: the date, random ids and threads.
//! The simulator has its own, with which all processes run in one thread, from a seed.
//!
//! Spans of time are measured with tokio's clock, which a test can pause.

use std::sync::mpsc;

use futures::future::LocalBoxFuture;
use partwise_base::Result;
use uuid::Uuid;

/// Makes a future that stays on the thread where it was made.
pub type LocalWork = Box<dyn FnOnce() -> LocalBoxFuture<'static, ()> + Send>;

pub trait Env: Send + Sync {
    /// The clock of a SQLite store. PostgreSQL has its own.
    fn now(&self) -> jiff::Timestamp;
    fn random_id(&self) -> Uuid;
    /// For operators to see.
    fn process_name(&self) -> String;
    /// Starts work that may keep a thread busy. If this returns, the work has all it needs to run.
    fn spawn(&self, name: &str, work: LocalWork) -> Result<()>;
}

pub struct System;

impl Env for System {
    fn now(&self) -> jiff::Timestamp {
        jiff::Timestamp::now()
    }

    fn random_id(&self) -> Uuid {
        Uuid::new_v4()
    }

    fn process_name(&self) -> String {
        let host = rustix::system::uname();
        format!(
            "{}:{}",
            host.nodename().to_string_lossy(),
            std::process::id()
        )
    }

    /// Each piece of work gets a thread with a runtime of its own.
    fn spawn(&self, name: &str, work: LocalWork) -> Result<()> {
        // The thread comes first: if it could not start, this async caller might not drop a
        // runtime.
        let (sender, receiver) = mpsc::channel::<tokio::runtime::Runtime>();
        std::thread::Builder::new()
            .name(name.into())
            .spawn(move || {
                if let Ok(runtime) = receiver.recv() {
                    runtime.block_on(async { work().await });
                    runtime.shutdown_background();
                }
            })?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let _ = sender.send(runtime);
        Ok(())
    }
}
