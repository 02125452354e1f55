//! Looks at a run about once a second, to keep its steps' clocks and to notice when it stalls.

use std::time::Duration;

use partwise_base::Result;
use partwise_protocol::status::LONGEST_PAUSE;
use partwise_protocol::{RunId, RunState};
use tokio::time::Instant;

use crate::{Coordinator, notify};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// A look at a huge run takes a while, so the pause is so many times as long, up to the longest.
const PAUSE_PER_LOOK: u32 = 20;

/// Never ends by itself. A look that fails is made up for by the next.
pub async fn watch(coordinator: Coordinator, run: RunId) {
    let mut pause = SHORTEST_PAUSE;
    let mut took = Duration::ZERO;
    loop {
        tokio::time::sleep(pause).await;
        pause = (took * PAUSE_PER_LOOK).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let began = Instant::now();
        if let Err(cause) = look(&coordinator, run, pause).await {
            tracing::debug!(run = run.0, "a look at the run is not saved: {cause}");
        }
        took = began.elapsed();
    }
}

/// Only the run's driver looks, and not a process that stands by.
pub async fn look(coordinator: &Coordinator, run: RunId, next_look_in: Duration) -> Result<()> {
    let store = coordinator.store();
    let row = store.run_row(run).await?;
    if row.state != RunState::Running || row.owner.as_ref() != Some(coordinator.id()) {
        return Ok(());
    }
    let status = store.status(run).await?;
    if !status.stalled {
        return store.save_look(&status, next_look_in, None).await;
    }
    let job = store.run(run).await?.job;
    let stall = notify::of_stall(&job.file, &status, coordinator.id());
    let stall = Some(&stall).filter(|it| !it.list.is_empty());
    store.save_look(&status, next_look_in, stall).await
}
