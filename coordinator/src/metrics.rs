//! The gauges, in Prometheus' text format.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use partwise_protocol::heartbeat::Heartbeat;
use partwise_protocol::{PartitionState, Role, RunState};

/// A scrape must still tell that the store is down.
const STORE_WITHIN: Duration = Duration::from_secs(3);
const FAMILIES: &[(&str, &str)] = &[
    ("claims", "This process's slots that are at work."),
    ("demand_partitions", "Partitions that are running or ready."),
    ("open_run_progress", "Changes whenever an open run gets on."),
    ("partitions", "Partitions of open runs."),
    ("runs", "Runs in the state store."),
    (
        "schedule_overdue_seconds",
        "How late the latest schedule is.",
    ),
    ("slots", "This process's slots."),
    ("store_up", "Whether this process reaches the state store."),
    ("worker_slots", "The slots of all processes that are alive."),
];

/// By family, and then by the label `state`, which is empty where there is none.
type Figures = BTreeMap<String, BTreeMap<String, i64>>;

async fn gather(heartbeat: &Heartbeat) -> Figures {
    let mut figures = Figures::new();
    let mut set = |name: &str, state: &str, figure: i64| {
        let family = figures.entry(name.to_owned()).or_default();
        family.insert(state.to_owned(), figure);
    };
    set("slots", "", heartbeat.process.slots as i64);
    set("claims", "", heartbeat.busy() as i64);
    set("store_up", "", heartbeat.reaches_store().into());
    // Without the store's answer its figures are left out. A zero would say that no run has failed.
    if heartbeat.process.role == Role::Coordinator
        && let Ok(Ok(gauges)) = tokio::time::timeout(STORE_WITHIN, heartbeat.store.gauges()).await
    {
        // A series that exists from the start lets an alert see it rise.
        for state in RunState::ALL {
            set("runs", state.word(), 0);
        }
        for state in PartitionState::ALL {
            set("partitions", state.word(), 0);
        }
        for gauge in gauges {
            set(&gauge.name, &gauge.state, gauge.figure);
        }
    }
    figures
}

pub async fn render(heartbeat: &Heartbeat) -> String {
    let mut text = String::new();
    for (name, series) in gather(heartbeat).await {
        if let Some((_, help)) = FAMILIES.iter().find(|family| family.0 == name) {
            let _ = writeln!(text, "# HELP partwise_{name} {help}");
        }
        let _ = writeln!(text, "# TYPE partwise_{name} gauge");
        for (state, figure) in series {
            let labels = match state.is_empty() {
                true => String::new(),
                false => format!("{{state=\"{state}\"}}"),
            };
            let _ = writeln!(text, "partwise_{name}{labels} {figure}");
        }
    }
    text
}
