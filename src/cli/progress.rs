//! A run as it goes: bars on a terminal, and plain lines elsewhere.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use partwise_protocol::status::{RunStatus, StepStatus};
use partwise_protocol::store::Store;
use partwise_protocol::{RunId, StepState};

use super::arguments::{LogFormat, Settings};
use super::output::{self, number, plain, say};

const REFRESH: Duration = Duration::from_millis(250);
const LINE_EVERY: Duration = Duration::from_secs(5);
const FIRST_LINE_AFTER: Duration = Duration::from_secs(1);

fn facts(step: &StepStatus) -> String {
    let rows = step.counts.read.max(step.counts.written);
    let mut facts = format!(
        "{}/{} partitions, {} rows",
        step.partitions.completed,
        step.partitions.total,
        number(rows)
    );
    facts.extend(step.rate.map(|rate| format!(", {}/s", number(rate as i64))));
    facts.extend(
        step.seconds_left
            .map(|left| format!(", {} left", output::span(left))),
    );
    facts
}

#[derive(Default)]
struct Display {
    bars: Option<MultiProgress>,
    /// Each running step's bar, and when its last plain line was printed.
    steps: HashMap<String, (ProgressBar, Instant)>,
    reasons: Vec<String>,
}

impl Display {
    fn line(&self, text: &str) {
        match &self.bars {
            Some(bars) => bars.suspend(|| say(text)),
            None => say(text),
        }
    }

    fn update(&mut self, run: &RunStatus) {
        let reasons: Vec<String> = run
            .waiting
            .iter()
            .chain(run.steps.iter().flat_map(|step| &step.waiting))
            .cloned()
            .collect();
        for (_, reason) in reasons.iter().enumerate().filter(|(at, reason)| {
            !self.reasons.contains(reason) && !reasons[..*at].contains(reason)
        }) {
            self.line(&format!("waiting for {reason}"));
        }
        self.reasons = reasons;
        self.steps.retain(|name, _| {
            run.steps
                .iter()
                .any(|step| step.name == *name && step.state == StepState::Running)
        });
        for step in run
            .steps
            .iter()
            .filter(|step| step.state == StepState::Running)
        {
            let (bar, printed) = self.steps.entry(step.name.clone()).or_insert_with(|| {
                let style = ProgressStyle::with_template("{prefix} [{wide_bar}] {msg}")
                    .unwrap_or_else(|_| ProgressStyle::default_bar());
                let bar = self
                    .bars
                    .as_ref()
                    .map_or_else(ProgressBar::hidden, |bars| bars.add(ProgressBar::new(1000)));
                (
                    bar.with_style(style.progress_chars("=> "))
                        .with_prefix(plain(&step.name))
                        .with_finish(ProgressFinish::AndClear),
                    Instant::now() - (LINE_EVERY - FIRST_LINE_AFTER),
                )
            });
            bar.set_position((step.progress * 1000.0) as u64);
            bar.set_message(facts(step));
            if self.bars.is_none() && printed.elapsed() >= LINE_EVERY && step.partitions.total > 0 {
                *printed = Instant::now();
                say(format!("{}: {}", step.name, facts(step)));
            }
        }
    }
}

/// Never ends by itself.
pub async fn show(store: &Store, run: RunId, settings: &Settings) {
    if settings.log_format == LogFormat::Json {
        return std::future::pending().await;
    }
    let mut display = Display {
        bars: super::on_terminal().then(MultiProgress::new),
        ..Display::default()
    };
    let mut pause = REFRESH;
    // On a task of its own: the caller's would hold the store's connection while it does other
    // things.
    let store = store.clone();
    let showing = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            tokio::time::sleep(pause).await;
            let began = Instant::now();
            if let Ok(status) = store.status(run).await {
                display.update(&status);
            }
            // Counting a huge run must not take the store from the run itself.
            pause = (began.elapsed() * 20).clamp(REFRESH, LINE_EVERY);
        }
    }));
    let _ = showing.await;
    std::future::pending().await
}
