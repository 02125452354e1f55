//! Starts tasks. The simulator runs many processes in one thread, and must know whose each task is
//! in order to freeze or kill it. So every task that outlives its caller's turn starts here.

use std::future::poll_fn;
use std::sync::OnceLock;
use std::task::{Context, Poll, Waker};

use futures::future::Either;
use tokio::task::JoinHandle;

/// Only the simulator sets it.
pub static SIMULATED_SCHEDULER: OnceLock<&'static dyn Scheduler> = OnceLock::new();

pub trait Scheduler: Sync {
    /// The number of the process whose task is running.
    fn current_process(&self) -> usize;
    /// Runs one turn of a task, or else keeps its waker for when the process may run again.
    fn run_turn(&self, process: usize, waker: &Waker, turn: &mut dyn FnMut());
}

/// For a future that is about to be spawned: makes it a part of the process that spawns it.
pub fn owned<F: Future>(task: F) -> impl Future<Output = F::Output> {
    let Some(scheduler) = SIMULATED_SCHEDULER.get() else {
        return Either::Left(task);
    };
    let process = scheduler.current_process();
    let mut task = Box::pin(task);
    Either::Right(poll_fn(move |context| {
        let mut outcome = Poll::Pending;
        let waker = context.waker();
        let mut turn = || outcome = task.as_mut().poll(&mut Context::from_waker(waker));
        scheduler.run_turn(process, waker, &mut turn);
        outcome
    }))
}

pub fn spawn<F>(task: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    tokio::spawn(owned(task))
}

/// Runs work on another thread. The simulator has only one, so the work must not wait for a task.
pub fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    match SIMULATED_SCHEDULER.get() {
        Some(_) => spawn(async move { work() }),
        None => tokio::task::spawn_blocking(work),
    }
}
