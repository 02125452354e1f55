//! How a command that follows a run sends its job's notifications.

use std::sync::Arc;
use std::time::Duration;

use partwise_base::Result;
use partwise_coordinator::notify::{self, Sender};
use partwise_job::JobFile;
use partwise_protocol::heartbeat::Heartbeat;
use partwise_protocol::store::Backlog;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::arguments::{LogFormat, Settings};
use super::output::say;

const STORE_BACK_WITHIN: Duration = Duration::from_secs(2);

fn warn(settings: &Settings, warning: &str) {
    match settings.log_format {
        LogFormat::Text => say(format!("warning: {warning}")),
        LogFormat::Json => tracing::warn!("{warning}"),
    }
}

/// A notification's failure stops no run, and so neither does the prospect of one.
pub fn warn_of_lacks(settings: &Settings, file: &JobFile) {
    for warning in notify::warnings(file) {
        warn(settings, &warning);
    }
}

/// Sends them while some work goes on, and has tried each before it returns.
pub async fn sending_beside(
    settings: &Settings,
    heartbeat: &Arc<Heartbeat>,
    job: &str,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    let sender = Arc::new(Sender::for_job(heartbeat.clone(), job));
    let stop = CancellationToken::new();
    let serving = AbortOnDropHandle::new(tokio::spawn({
        let sender = sender.clone();
        let stop = stop.clone();
        async move { sender.serve(&stop).await }
    }));
    let outcome = work.await;
    // Work that has ended through an outage may be ahead of the heartbeat in noticing its end.
    let deadline = Instant::now() + STORE_BACK_WITHIN;
    while !heartbeat.reaches_store() {
        if Instant::now() > deadline {
            return outcome;
        }
        tokio::time::sleep(STORE_BACK_WITHIN / 20).await;
    }
    let ended = Instant::now();
    stop.cancel();
    let _ = serving.await;
    match sender.finish(ended).await {
        Ok(Backlog { pending: 0, .. }) => {}
        Ok(Backlog { pending, error, .. }) => {
            let cause = error.unwrap_or("another process is sending them".into());
            let warning = format!(
                "notifications not sent: {pending}. {cause}. A coordinator tries again, or the next \
                 run of this job"
            );
            warn(settings, &warning);
        }
        Err(cause) => warn(settings, &format!("notifications may not be sent: {cause}")),
    }
    outcome
}
