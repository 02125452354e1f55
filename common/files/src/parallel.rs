//! Blocking work on many files, off the caller's runtime.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use partwise_base::{Error, Result, error, lock, tasks};

/// Most of the work waits for a disk or a bucket.
pub(crate) const THREADS: usize = 8;

thread_local! {
    static IS_CALLED_OFF: RefCell<Option<Arc<AtomicBool>>> = const { RefCell::new(None) };
}

/// Fails on a thread of [`in_parallel`] whose result nobody waits for any more.
pub(crate) fn check_still_wanted() -> Result<()> {
    let is_set = |flag: &Arc<AtomicBool>| flag.load(Relaxed);
    match IS_CALLED_OFF.with_borrow(|flag| flag.as_ref().is_some_and(is_set)) {
        true => Err(Error::superseded()),
        false => Ok(()),
    }
}

struct CallOff(Arc<AtomicBool>);

impl Drop for CallOff {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// The results, in the items' order. An error stops the rest, and so does dropping this.
pub async fn in_parallel<T, R>(
    items: Vec<T>,
    work: impl Fn(T) -> Result<R> + Send + Sync + 'static,
) -> Result<Vec<R>>
where
    T: Send + 'static,
    R: Send + 'static,
{
    let call_off = CallOff(Arc::default());
    let threads = items.len().min(THREADS);
    let shared = Arc::new((Mutex::new(items.into_iter().enumerate()), work));
    let start = |_| {
        let shared = shared.clone();
        let flag = call_off.0.clone();
        tasks::spawn_blocking(move || {
            IS_CALLED_OFF.set(Some(flag));
            let (items, work) = &*shared;
            let taken = std::iter::from_fn(|| lock(items).next());
            let done = taken.map(|(index, item)| {
                check_still_wanted()?;
                Ok((index, work(item)?))
            });
            let results: Result<Vec<(usize, R)>> = done.collect();
            IS_CALLED_OFF.set(None);
            results
        })
    };
    let joined = (0..threads).map(start).map(async |thread| {
        let outcome = thread.await;
        outcome.map_err(|cause| error!(Permanent, "{cause}"))?
    });
    let by_thread = futures::future::try_join_all(joined).await?;
    let mut results: Vec<_> = by_thread.into_iter().flatten().collect();
    results.sort_by_key(|(index, _)| *index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

/// A thread for each of a few items, for work that is off its runtime already.
pub(crate) fn side_by_side<T: Send, R: Send>(
    items: Vec<T>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    std::thread::scope(|scope| {
        let work = &work;
        let mut threads = Vec::new();
        for item in items {
            let flag = IS_CALLED_OFF.with_borrow(Clone::clone);
            threads.push(std::thread::Builder::new().spawn_scoped(scope, move || {
                IS_CALLED_OFF.set(flag);
                work(item)
            })?);
        }
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

pub async fn off_thread<R: Send + 'static>(
    work: impl FnOnce() -> Result<R> + Send + 'static,
) -> Result<R> {
    let mut results = in_parallel(vec![work], |work| work()).await?;
    results.pop().ok_or_else(Error::superseded)
}
