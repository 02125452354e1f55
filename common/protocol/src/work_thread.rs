//! Threads for work that touches users' data, so that it never starves the control runtime.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::sync::oneshot;
use tracing::Instrument;

use crate::{Result, error};

/// Starts a thread with a runtime of its own. Dropping the returned future stops the work.
pub fn spawn<T, F>(
    name: &str,
    work: impl FnOnce() -> F + Send + 'static,
) -> impl Future<Output = Result<T>> + Send + 'static
where
    T: Send + 'static,
    F: Future<Output = Result<T>>,
{
    let (mut sender, receiver) = oneshot::channel();
    let span = tracing::Span::current();
    let started = std::thread::Builder::new()
        .name(name.into())
        .spawn(move || {
            let runtime = match tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
            {
                Ok(runtime) => runtime,
                Err(error) => return drop(sender.send(Err(error.into()))),
            };
            runtime.block_on(async {
                tokio::select! {
                    result = catch_panic(work()).instrument(span) => drop(sender.send(result)),
                    () = sender.closed() => {}
                }
            });
            runtime.shutdown_background();
        });
    async move {
        started?;
        receiver
            .await
            .map_err(|_| error!(Transient, "a thread ended without a result"))?
    }
}

pub async fn catch_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work)
        .catch_unwind()
        .await
        .unwrap_or_else(|panic| Err(from_panic(&*panic)))
}

pub fn from_panic(panic: &(dyn std::any::Any + Send)) -> crate::Error {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    error!(Permanent, "panicked: {}", text.unwrap_or("no message"))
}
