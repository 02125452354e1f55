//! Threads for work that touches users' data, so that it never starves the control runtime.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::sync::oneshot;
use tracing::Instrument;

use partwise_base::{Error, Result, error};

use crate::env::Env;

/// Starts work now, and returns its result to be awaited. Dropping that stops the work.
pub fn spawn<T, F, W>(
    env: &dyn Env,
    name: &str,
    work: W,
) -> Result<impl Future<Output = Result<T>> + Send + use<T, F, W>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + 'static,
    W: FnOnce() -> F + Send + 'static,
{
    let (mut sender, receiver) = oneshot::channel();
    let span = tracing::Span::current();
    let until_dropped = async move || {
        tokio::select! {
            biased;
            () = sender.closed() => {}
            result = catch_panic(work()).instrument(span) => drop(sender.send(result)),
        }
    };
    env.spawn(name, Box::new(move || until_dropped().boxed_local()))?;
    Ok(async {
        receiver
            .await
            .map_err(|_| error!(Transient, "a thread ended without a result"))?
    })
}

pub async fn catch_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work)
        .catch_unwind()
        .await
        .unwrap_or_else(|panic| Err(from_panic(&*panic)))
}

pub fn from_panic(panic: &(dyn std::any::Any + Send)) -> Error {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    error!(Permanent, "panicked: {}", text.unwrap_or("no message"))
}
