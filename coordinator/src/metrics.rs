//! The gauges, in Prometheus' text format.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use partwise_base::Result;
use partwise_protocol::heartbeat::Heartbeat;
use partwise_protocol::store::{Gauge, JobGauges};
use partwise_protocol::{PartitionState, Role, RunState};
use uuid::Uuid;

/// A scrape must still tell that the store is down.
const STORE_WITHIN: Duration = Duration::from_secs(3);
/// Series are kept for the jobs that have most recently had a new run.
const MOST_JOBS: i64 = 200;
const LONGEST_LABEL: usize = 100;
const FAMILIES: &[(&str, &str)] = &[
    ("claims", "This process's slots that are at work."),
    ("demand_partitions", "Partitions that are running or ready."),
    ("job_failed_runs", "The job's failed runs that can go on."),
    (
        "job_last_success_duration_seconds",
        "The working time of the job's last completed run.",
    ),
    (
        "job_last_success_rejects",
        "Rows that the job's last completed run set aside.",
    ),
    (
        "job_last_success_timestamp_seconds",
        "When a run of the job last completed.",
    ),
    (
        "jobs_left_out",
        "Jobs that have no series, since there are too many.",
    ),
    (
        "notifications_pending",
        "Notifications that are still to be sent.",
    ),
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

/// By family, and then by their labels as they are written.
#[derive(Default)]
struct Figures(BTreeMap<String, BTreeMap<String, f64>>);

fn state_label(state: &str) -> String {
    match state {
        "" => String::new(),
        _ => format!("{{state=\"{state}\"}}"),
    }
}

/// Prometheus has a label `job` of its own. A name that is cut short keeps a digest of the whole.
fn job_label(job: &str) -> String {
    let mut name: String = job.chars().take(LONGEST_LABEL).collect();
    if name != job {
        let digest = Uuid::new_v5(&Uuid::NAMESPACE_OID, job.as_bytes());
        let _ = write!(name, "~{:08x}", digest.as_fields().0);
    }
    let name = name
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n");
    format!("{{batch_job=\"{name}\"}}")
}

impl Figures {
    fn set(&mut self, name: &str, labels: &str, figure: f64) {
        let family = self.0.entry(name.to_owned()).or_default();
        family.insert(labels.to_owned(), figure);
    }

    fn add_deployment(&mut self, gauges: Vec<Gauge>) {
        // A series that exists from the start lets an alert see it rise.
        for state in RunState::ALL {
            self.set("runs", &state_label(state.word()), 0.0);
        }
        for state in PartitionState::ALL {
            self.set("partitions", &state_label(state.word()), 0.0);
        }
        for gauge in gauges {
            self.set(&gauge.name, &state_label(&gauge.state), gauge.figure as f64);
        }
    }

    fn add_jobs(&mut self, jobs: Vec<JobGauges>, count: i64) {
        self.set("jobs_left_out", "", (count - jobs.len() as i64) as f64);
        for job in jobs {
            let label = job_label(&job.job);
            self.set("job_failed_runs", &label, job.failed_runs as f64);
            let Some(run) = job.last_success else {
                continue;
            };
            self.set("job_last_success_timestamp_seconds", &label, run.ended);
            self.set(
                "job_last_success_duration_seconds",
                &label,
                run.working_seconds,
            );
            self.set("job_last_success_rejects", &label, run.rejected as f64);
        }
    }
}

async fn gather(heartbeat: &Heartbeat) -> Figures {
    let mut figures = Figures::default();
    figures.set("slots", "", heartbeat.process.slots as f64);
    figures.set("claims", "", heartbeat.busy() as f64);
    figures.set("store_up", "", heartbeat.reaches_store().into());
    if heartbeat.process.role != Role::Coordinator {
        return figures;
    }
    let store = &heartbeat.store;
    let asking = async {
        figures.add_deployment(store.gauges().await?);
        let (jobs, count) = store.job_gauges(MOST_JOBS).await?;
        figures.add_jobs(jobs, count);
        Result::<()>::Ok(())
    };
    // Without the store's answer its figures are left out. A zero would say that no run has failed.
    let _ = tokio::time::timeout(STORE_WITHIN, asking).await;
    figures
}

pub async fn render(heartbeat: &Heartbeat) -> String {
    let mut text = String::new();
    for (name, series) in gather(heartbeat).await.0 {
        if let Some((_, help)) = FAMILIES.iter().find(|family| family.0 == name) {
            let _ = writeln!(text, "# HELP partwise_{name} {help}");
        }
        let _ = writeln!(text, "# TYPE partwise_{name} gauge");
        for (labels, figure) in series {
            let _ = writeln!(text, "partwise_{name}{labels} {figure}");
        }
    }
    text
}
