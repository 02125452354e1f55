//! What happens between two chunks: whether to go on, when, and with how many rows.

use std::time::{Duration, Instant};

use partwise_common::database::Database;
use partwise_common::job::Process;
use partwise_common::plan::Plan;
use partwise_common::store::Gate;
use partwise_common::tenure::Tenure;
use partwise_common::{Context, Result, plan};
use tokio_util::sync::CancellationToken;

const CHUNK_TIME: f64 = 0.5;
const CHECK_IN_EVERY: Duration = Duration::from_millis(100);
const PAUSE_POLL: Duration = Duration::from_millis(250);

/// Finds the number of rows that takes about half a second.
struct Tuner {
    rows: u64,
    first: u64,
    target: f64,
    last: Option<(u64, f64)>,
}

impl Tuner {
    fn observe(&mut self, rows: u64, seconds: f64) {
        // If far fewer rows took as long, the time is the statement's own, and small chunks only multiply it.
        if self.last.is_some_and(|(more, before)| {
            rows * 4 <= more * 3 && seconds > self.target && (seconds / before - 1.0).abs() < 0.1
        }) {
            self.target = seconds * 3.0;
        }
        self.last = Some((rows, seconds));
        self.rows = ((rows as f64 * self.target / seconds.max(1e-6)) as u64)
            .clamp(1, (self.rows * 8).min(1 << 24));
    }
}

pub struct Pace {
    stop: CancellationToken,
    tuner: Tuner,
    /// Requests go out in waves of this many, so a chunk is a whole number of them.
    wave: u64,
    gate: Gate,
    checked_in: Option<Instant>,
    shown: (i64, i64, i64),
    /// The rows last booked against the rate, at what rate, and when their time began.
    booked: Option<(u64, i64, Instant)>,
    seconds_per_row: Option<f64>,
    splits: bool,
    watched: Option<Database>,
}

impl Pace {
    pub fn new(plan: &Plan, stop: CancellationToken) -> Self {
        let step = plan.step();
        let runs_users_code = step.sql.is_some()
            || !step.process.is_empty()
            || step.write.iter().any(|write| write.sql.is_some());
        let wave = step.process.iter().find_map(|process| {
            if let Process::Http(http) = process {
                http.concurrency
            } else {
                None
            }
        });
        let first = if runs_users_code {
            16
        } else if step.aggregates() {
            32_768
        } else {
            4096
        };
        // No request is in flight while a chunk is written, so such chunks are a little longer.
        let target = if wave.is_some() {
            CHUNK_TIME * 1.5
        } else {
            CHUNK_TIME
        };
        let tuner = Tuner {
            rows: first,
            first,
            target,
            last: None,
        };
        let wave = wave.map_or(1, u64::from);
        Self {
            stop,
            tuner,
            wave,
            gate: Gate::default(),
            checked_in: None,
            shown: (0, 0, 0),
            booked: None,
            seconds_per_row: None,
            splits: true,
            watched: None,
        }
    }

    /// The next partition's rows may be far slower than the last one's.
    pub fn start_partition(&mut self) {
        self.tuner.rows = self
            .tuner
            .rows
            .min(self.tuner.first.max(self.tuner.rows / 64));
        self.seconds_per_row = None;
        self.splits = true;
        self.tuner.last = None;
    }

    pub fn is_limited(&self) -> bool {
        self.gate.rate.is_some()
    }

    /// Waits until a chunk may start, and gives its size. `None` says to hand the partition back.
    pub async fn next_chunk(&mut self, plan: &Plan, tenure: &mut Tenure) -> Result<Option<u64>> {
        loop {
            if !self.check_in(tenure).await? {
                return Ok(None);
            }
            if self.is_paused(plan, tenure).await? {
                tokio::time::sleep(PAUSE_POLL).await;
                continue;
            }
            let tuned = self.tuner.rows.next_multiple_of(self.wave);
            let Some(rate) = self.gate.rate else {
                return Ok(Some(plan.step().chunk.unwrap_or(tuned)));
            };
            let rows = plan
                .step()
                .chunk
                .unwrap_or(tuned.min((rate as u64).div_ceil(10)));
            let turn = Instant::now()
                + tenure
                    .store()
                    .reserve(tenure.held.step, cost(rows, rate))
                    .await?;
            if self.wait_until(turn, tenure).await? {
                self.booked = Some((rows, rate, turn));
                return Ok(Some(rows));
            }
        }
    }

    /// False if the gate closed or the rate changed first.
    async fn wait_until(&mut self, time: Instant, tenure: &mut Tenure) -> Result<bool> {
        let rate = self.gate.rate;
        while Instant::now() < time {
            tokio::time::sleep_until(time.min(Instant::now() + PAUSE_POLL).into()).await;
            if !self.check_in(tenure).await? || self.gate.rate != rate {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn check_in(&mut self, tenure: &Tenure) -> Result<bool> {
        if !self.gate.open
            || self
                .checked_in
                .is_none_or(|time| time.elapsed() >= CHECK_IN_EVERY)
        {
            let held = &tenure.held;
            let ahead = tenure.counts.read - tenure.held.checkpoint.counts.read;
            let progress = (held.part, held.checkpoint.sequence, ahead);
            if self.seconds_per_row.is_some()
                && progress != std::mem::replace(&mut self.shown, progress)
            {
                tenure.store().show_progress(held, ahead).await?;
            }
            self.gate = tenure.store().gate(held, tenure.run.revision).await?;
            self.checked_in = Some(Instant::now());
        }
        Ok(self.gate.open && !self.stop.is_cancelled())
    }

    async fn is_paused(&mut self, plan: &Plan, tenure: &Tenure) -> Result<bool> {
        let Some((Some(name), sql)) = plan.run.file.job.pause_while(plan.step()) else {
            return Ok(false);
        };
        let notice = &tenure.ticket.notice;
        let database = match self.watched.take() {
            Some(database) => database,
            None => Database::open(&plan.run.address(name, None)?, notice).await?,
        };
        let query = plan::fragment(sql, database.dialect(), &plan.run.params)?;
        let (paused, _) = self
            .watched
            .insert(database)
            .truth(&query)
            .await
            .at(|| "pause_while")?;
        notice.set(paused.then(|| format!("pause_while to turn false: {}", sql.trim())));
        Ok(paused)
    }

    pub async fn chunk_took(
        &mut self,
        tenure: &mut Tenure,
        rows: u64,
        time: Duration,
        last: bool,
    ) -> Result<()> {
        if rows > 0 && (!last || rows >= self.tuner.rows) {
            self.tuner.observe(rows, time.as_secs_f64());
        }
        self.seconds_per_row = Some(time.as_secs_f64() / rows.max(1) as f64);
        let Some((booked, rate, turn)) = self.booked.take() else {
            return Ok(());
        };
        if rows != booked {
            tenure
                .store()
                .reserve(tenure.held.step, cost(rows, rate) - cost(booked, rate))
                .await?;
        }
        // Other chunks are paid for by the wait before the next.
        if last {
            self.wait_until(
                turn + Duration::from_micros(cost(rows, rate) as u64),
                tenure,
            )
            .await?;
        }
        Ok(())
    }

    /// If a slot is idle: how many rows must be left for a split to gain more than it costs.
    pub fn rows_worth_splitting(&mut self) -> Option<u64> {
        let seconds = self
            .seconds_per_row
            .filter(|_| self.splits && self.gate.hungry && !self.is_limited())?;
        self.gate.hungry = false;
        Some(((CHUNK_TIME / seconds.max(1e-9)) as u64).max(2))
    }

    pub fn stop_splitting(&mut self) {
        self.splits = false;
    }
}

/// In microseconds.
fn cost(rows: u64, rate: i64) -> i64 {
    (rows as f64 * 1e6 / rate as f64) as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settle(seconds_for: impl Fn(u64) -> f64) -> u64 {
        let mut tuner = Tuner {
            rows: 16,
            first: 16,
            target: CHUNK_TIME,
            last: None,
        };
        (0..30).for_each(|_| tuner.observe(tuner.rows, seconds_for(tuner.rows)));
        tuner.rows
    }

    #[test]
    fn chunks_settle_at_half_a_second() {
        assert!((49_000..=50_000).contains(&settle(|rows| rows as f64 * 1e-5)));
        assert_eq!(settle(|rows| rows as f64 * 0.1), 5);
    }

    #[test]
    fn a_slow_statement_does_not_shrink_chunks_to_nothing() {
        assert!(settle(|rows| 2.0 + rows as f64 * 1e-5) > 100_000);
    }
}
