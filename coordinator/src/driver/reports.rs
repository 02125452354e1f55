//! The workers' reports, as a driver hears them.

use partwise_protocol::transport::Report;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

/// Waits for the next report. A driver that has fallen behind gets all that are left, since it would
/// otherwise stay behind, and offer work only when its timer ends.
pub async fn next(reports: &mut Receiver<Report>) -> Vec<Report> {
    loop {
        match reports.recv().await {
            Ok(report) => return vec![report],
            Err(RecvError::Lagged(_)) => {
                let left: Vec<Report> = std::iter::from_fn(|| reports.try_recv().ok()).collect();
                if !left.is_empty() {
                    return left;
                }
            }
            Err(RecvError::Closed) => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use partwise_protocol::{PartitionId, StepId};
    use tokio::sync::broadcast;

    use super::*;

    #[test]
    fn a_driver_that_has_fallen_behind_catches_up() {
        let (sender, mut reports) = broadcast::channel(2);
        for part in 1..=5 {
            let report = Report {
                step: StepId(1),
                first: PartitionId(part),
                completed: 1,
                micros: 1,
            };
            assert!(sender.send(report).is_ok());
        }
        let heard = next(&mut reports).now_or_never().unwrap();
        let parts: Vec<i64> = heard.iter().map(|report| report.first.0).collect();
        assert_eq!(parts, [4, 5]);
        assert!(next(&mut reports).now_or_never().is_none());
    }
}
