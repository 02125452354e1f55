//! The one policy that decides between trying again and failing.

use std::time::Duration;

use tokio::time::Instant;

use crate::{Class, Code, Error, Notice, Result, Wait};

const PAUSE_IN_OUTAGE: Duration = Duration::from_millis(400);

/// A step's `attempts` and `retry_for`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    pub attempts: i64,
    pub retry_for: Duration,
}

/// How the work has fared so far, the latest error included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Record {
    pub tries: i64,
    /// The tries that cost an attempt.
    pub failures: i64,
    /// How long the present outage has lasted.
    pub outage: Duration,
}

impl RetryPolicy {
    /// Waits out an outage of this length, and fails at any other error but a lock.
    pub fn waiting(retry_for: Duration) -> Self {
        Self {
            attempts: 1,
            retry_for,
        }
    }

    /// The pause before the next try, or else the error to fail with.
    pub fn judge(&self, error: &Error, record: Record) -> Result<Duration> {
        match error.class {
            Class::Outage if record.outage < self.retry_for => Ok(PAUSE_IN_OUTAGE),
            Class::Outage => Err(self.waited_out(error)),
            Class::Contention => Ok(Duration::from_millis(50 << record.tries.min(4))),
            Class::Transient if record.failures < self.attempts => {
                Ok(Duration::from_millis(125 << record.failures.min(8)))
            }
            _ => Err(error.clone()),
        }
    }

    /// The failure that an outage turns into, once it has lasted for `retry_for`.
    pub fn waited_out(&self, outage: &Error) -> Error {
        let limit = jiff::SignedDuration::try_from(self.retry_for).unwrap_or_default();
        let advice = format!("Gave up after retry_for = {limit:#}; run again when it is back");
        let error = outage
            .clone()
            .reworded(|cause| format!("{cause}. {advice}"));
        error
            .with_class(Class::Permanent)
            .with_code(Code::WaitedOut)
    }

    /// Repeats work until it succeeds or the policy gives up. The notice says why it waits.
    pub async fn run<T>(
        self,
        notice: &Notice,
        mut work: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        let mut retries = Retries::default();
        loop {
            let error = match work().await {
                Ok(done) => return Ok(done),
                Err(error) => error,
            };
            let pause = retries.pause_after(&error, self)?;
            match error.class {
                Class::Outage => notice.set(Wait::Outage, format!("an outage to end: {error}")),
                _ => notice.set(Wait::Retry, format!("another try, after: {error}")),
            }
            tokio::time::sleep(pause).await;
        }
    }
}

/// The record of work that one process tries again. A partition's record is in the store instead.
#[derive(Default)]
pub struct Retries {
    record: Record,
    outage_began: Option<Instant>,
}

impl Retries {
    /// Notes an error. Returns the pause before the next try, or else the error to fail with.
    pub fn pause_after(&mut self, error: &Error, policy: RetryPolicy) -> Result<Duration> {
        self.record.tries += 1;
        if error.class == Class::Transient {
            self.record.failures += 1;
        }
        if error.class == Class::Outage {
            self.record.outage = self.outage_began.get_or_insert_with(Instant::now).elapsed();
        }
        policy.judge(error, self.record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_transient_error_costs_an_attempt_and_only_an_outage_runs_out_of_time() {
        let policy = RetryPolicy {
            attempts: 3,
            retry_for: Duration::from_secs(5),
        };
        let judge = |class, failures, seconds| {
            let record = Record {
                tries: 9,
                failures,
                outage: Duration::from_secs(seconds),
            };
            policy
                .judge(&Error::new(class, "no"), record)
                .map_err(|error| error.code)
        };
        assert!(judge(Class::Transient, 2, 9).is_ok());
        assert_eq!(judge(Class::Transient, 3, 0), Err(Code::Other));
        assert!(judge(Class::Outage, 9, 4).is_ok());
        assert_eq!(judge(Class::Outage, 0, 5), Err(Code::WaitedOut));
        assert!(judge(Class::Contention, 9, 9).is_ok());
        assert_eq!(judge(Class::Permanent, 0, 0), Err(Code::Other));
    }
}
