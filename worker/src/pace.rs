//! What happens between two chunks: whether to go on, when, and with how many rows.

use std::rc::Rc;
use std::time::Duration;

use partwise_base::{Context, Reason, Result, Wait};
use partwise_job::{Process, Target, Work};
use partwise_plan::{Cursor, Phase, StepPlan, fragment};
use partwise_protocol::stopwatch::Activity;
use partwise_protocol::store::Gate;
use partwise_protocol::{Claim, Parting, PartitionId};
use partwise_sql::Database;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::chunk::Writing;
use crate::turns::{Prospect, Turns};

/// In seconds.
const CHUNK_TIME: f64 = 0.5;
const MOST_ROWS: u64 = 1 << 24;
const CHECK_IN_EVERY: Duration = Duration::from_millis(100);
const PAUSE_POLL: Duration = Duration::from_millis(250);
const LONG_WAIT: Duration = Duration::from_secs(1);

/// Finds the number of rows that takes about half a second.
struct Tuner {
    rows: u64,
    first: u64,
    /// In seconds.
    target: f64,
    /// The rows and the seconds of the chunk before.
    last: Option<(u64, f64)>,
}

impl Tuner {
    fn observe(&mut self, rows: u64, seconds: f64) {
        // If far fewer rows took as long, the time is the statement's own, and small chunks would
        // only multiply it.
        if let Some((rows_before, seconds_before)) = self.last {
            let took_as_long = (seconds / seconds_before - 1.0).abs() < 0.1;
            if rows * 4 <= rows_before * 3 && took_as_long && seconds > self.target {
                self.target = seconds * 3.0;
            }
        }
        self.last = Some((rows, seconds));
        let fitting = (rows as f64 * self.target / seconds.max(1e-6)) as u64;
        self.rows = fitting.clamp(1, (self.rows * 8).min(MOST_ROWS));
    }
}

pub enum Next {
    Chunk { rows: u64 },
    HandBack(Parting),
}

/// Rows that have been booked against the step's rate.
struct Booking {
    rows: u64,
    rate: i64,
    begins: Instant,
}

/// How a wait for the rate ended.
#[derive(PartialEq)]
enum Waited {
    Fully,
    RateChanged,
    /// The gate closed, or the slot gave way.
    CutShort,
}

pub struct Pace {
    plan: Rc<StepPlan>,
    /// A check or a publish is one piece of work, which neither waits nor gives way.
    is_paced: bool,
    stop: CancellationToken,
    tuner: Tuner,
    /// Requests go out in waves of this many, so a chunk is a whole number of them.
    wave: u64,
    gate: Gate,
    checked_in: Option<Instant>,
    /// The partition, its sequence and its rows read since then, as the store last heard them.
    shown: Option<(PartitionId, i64, i64)>,
    booking: Option<Booking>,
    /// Known once the partition has had a chunk.
    seconds_per_row: Option<f64>,
    may_split: bool,
    /// The connection for `pause_while`.
    watched: Option<Database>,
}

impl Pace {
    pub fn new(plan: &Rc<StepPlan>, phase: Phase, stop: CancellationToken) -> Self {
        let step = plan.step();
        let processes = if phase == Phase::Scan {
            step.processes()
        } else {
            &[]
        };
        let runs_users_code = matches!(step.work, Work::Sql(_))
            || !processes.iter().all(Process::is_pure)
            || step
                .writes()
                .iter()
                .any(|write| matches!(write.target, Target::Sql(_)));
        let batch = processes.iter().find_map(|process| match process {
            Process::BatchProgram(program) => Some(program.batch as u64),
            _ => None,
        });
        let first = match phase {
            _ if runs_users_code => batch.unwrap_or(16),
            Phase::Scan if step.only_aggregates() => 32_768,
            _ => 4096,
        };
        let wave = processes.iter().find_map(|process| match process {
            Process::Http(http) => http.concurrency,
            _ => None,
        });
        // No request is in flight while a chunk is written, so such chunks are a little longer.
        let target = if wave.is_some() {
            CHUNK_TIME * 1.5
        } else {
            CHUNK_TIME
        };
        Self {
            plan: plan.clone(),
            is_paced: matches!(phase, Phase::Scan | Phase::Merge | Phase::Delete),
            stop,
            tuner: Tuner {
                rows: first,
                first,
                target,
                last: None,
            },
            wave: wave.map(u64::from).or(batch).unwrap_or(1),
            gate: Gate::default(),
            checked_in: None,
            shown: None,
            booking: None,
            seconds_per_row: None,
            may_split: true,
            watched: None,
        }
    }

    /// The next partition's rows may be far slower than the last one's.
    pub fn start_partition(&mut self) {
        let tuner = &mut self.tuner;
        tuner.rows = tuner.rows.min(tuner.first.max(tuner.rows / 64));
        tuner.last = None;
        self.seconds_per_row = None;
        self.may_split = true;
    }

    pub fn is_limited(&self) -> bool {
        self.gate.rate.is_some()
    }

    pub fn writing(&self) -> Writing {
        if self.gate.is_serial {
            Writing::OneAtATime
        } else {
            Writing::SideBySide
        }
    }

    /// Waits until a chunk may start.
    pub async fn next_chunk(&mut self, claim: &Claim, turns: &mut Turns) -> Result<Next> {
        loop {
            self.check_in(claim).await?;
            if !self.is_open() || turns.has_given_way() {
                return Ok(Next::HandBack(Parting::Plain));
            }
            if !self.is_paced {
                return Ok(Next::Chunk { rows: u64::MAX });
            }
            if let Some(reason) = self.reason_to_pause(claim).await? {
                if self.gives_way(claim, turns, Prospect::LongWait).await? {
                    return Ok(Next::HandBack(Parting::Parked(reason)));
                }
                tokio::time::sleep(PAUSE_POLL).await;
                continue;
            }
            let chosen = self.plan.step().chunk;
            let tuned = self.tuner.rows.next_multiple_of(self.wave);
            let Some(rate) = self.gate.rate else {
                if self.gives_way(claim, turns, Prospect::Work).await? {
                    return Ok(Next::HandBack(Parting::Plain));
                }
                return Ok(Next::Chunk {
                    rows: chosen.unwrap_or(tuned),
                });
            };
            // A tenth of a second's worth, so that the load is even.
            let rows = chosen.unwrap_or(tuned.min((rate as u64).div_ceil(10)));
            if let Some(next) = self.wait_for_rate(claim, turns, rows, rate).await? {
                return Ok(next);
            }
        }
    }

    /// `None` if the rate has changed meanwhile.
    async fn wait_for_rate(
        &mut self,
        claim: &Claim,
        turns: &mut Turns,
        rows: u64,
        rate: i64,
    ) -> Result<Option<Next>> {
        let step = claim.held().step;
        let begins = Instant::now() + claim.store().book_rate(step, cost(rows, rate)).await?;
        match self.wait_until(begins, claim, turns).await? {
            Waited::Fully => {
                self.booking = Some(Booking { rows, rate, begins });
                Ok(Some(Next::Chunk { rows }))
            }
            // `throttle` has dropped all bookings.
            Waited::RateChanged => Ok(None),
            Waited::CutShort => {
                claim.store().book_rate(step, -cost(rows, rate)).await?;
                let is_far_off = begins > Instant::now() + LONG_WAIT;
                Ok(Some(Next::HandBack(
                    if turns.has_given_way() && is_far_off {
                        Parting::Parked(Reason::new(
                            Wait::Limit,
                            format!("its limit, rate = {rate}"),
                        ))
                    } else {
                        Parting::Plain
                    },
                )))
            }
        }
    }

    async fn wait_until(
        &mut self,
        time: Instant,
        claim: &Claim,
        turns: &mut Turns,
    ) -> Result<Waited> {
        let rate = self.gate.rate;
        loop {
            let wait = time.saturating_duration_since(Instant::now());
            let prospect = match wait {
                Duration::ZERO => Prospect::Work,
                _ if wait > LONG_WAIT => Prospect::LongWait,
                _ => Prospect::ShortWait,
            };
            if self.gives_way(claim, turns, prospect).await? {
                return Ok(Waited::CutShort);
            }
            if !wait.is_zero() {
                claim.stopwatch.switch_to(Activity::Waiting(Wait::Limit));
                tokio::time::sleep_until(time.min(Instant::now() + PAUSE_POLL)).await;
                claim.stopwatch.switch_to(Activity::Other);
            }
            self.check_in(claim).await?;
            if self.gate.rate != rate {
                return Ok(Waited::RateChanged);
            }
            if !self.is_open() {
                return Ok(Waited::CutShort);
            }
            if Instant::now() >= time {
                return Ok(Waited::Fully);
            }
        }
    }

    /// The store is asked about rivals once for each check-in that shows any.
    async fn gives_way(
        &mut self,
        claim: &Claim,
        turns: &mut Turns,
        prospect: Prospect,
    ) -> Result<bool> {
        if !std::mem::take(&mut self.gate.has_rivals) {
            return Ok(false);
        }
        turns.give_way(claim, prospect).await
    }

    fn is_open(&self) -> bool {
        self.gate.is_open && !self.stop.is_cancelled()
    }

    /// Shows the store how far the partition has come, and hears whether it may go on.
    async fn check_in(&mut self, claim: &Claim) -> Result<()> {
        let is_recent = self
            .checked_in
            .is_some_and(|time| time.elapsed() < CHECK_IN_EVERY);
        if is_recent && self.gate.is_open {
            return Ok(());
        }
        let held = claim.held();
        let ahead = claim.counts.read - held.checkpoint.counts.read;
        let progress = Some((held.part, held.checkpoint.sequence, ahead));
        if self.seconds_per_row.is_some() && progress != self.shown {
            claim
                .store()
                .show_progress(held, ahead, claim.bytes_read)
                .await?;
            self.shown = progress;
        }
        self.gate = claim.store().gate(held, claim.run().revision).await?;
        self.checked_in = Some(Instant::now());
        Ok(())
    }

    async fn reason_to_pause(&mut self, claim: &Claim) -> Result<Option<Reason>> {
        let Some(pause_while) = &self.plan.step().pause_while else {
            return Ok(None);
        };
        let notice = claim.notice();
        let job = &self.plan.job;
        let database = match self.watched.take() {
            Some(database) => database,
            None => Database::open(&job.address(&pause_while.database)?, notice).await?,
        };
        let database = self.watched.insert(database);
        database.report_to(notice);
        let query = fragment(&pause_while.sql, &*database.dialect(), job)?;
        if !database.truth(&query).await.at(|| "pause_while")?.holds {
            notice.clear();
            return Ok(None);
        }
        notice.set(
            Wait::PauseWhile,
            format!("pause_while to turn false: {}", pause_while.sql.trim()),
        );
        Ok(notice.get())
    }

    /// Learns from a chunk that has ended at a cursor, and settles its booking.
    pub async fn chunk_took(
        &mut self,
        claim: &Claim,
        turns: &mut Turns,
        rows: u64,
        time: Duration,
        cursor: &Cursor,
    ) -> Result<()> {
        turns.chunk_took(time);
        let is_last = *cursor == Cursor::Done;
        // A partition's short last chunk says little about the speed of a full one.
        if rows > 0 && (!is_last || rows >= self.tuner.rows) {
            self.tuner.observe(rows, time.as_secs_f64());
        }
        self.seconds_per_row = Some(time.as_secs_f64() / rows.max(1) as f64);

        let Some(booking) = self.booking.take() else {
            return Ok(());
        };
        let micros = cost(rows, booking.rate);
        if rows != booking.rows {
            let correction = micros - cost(booking.rows, booking.rate);
            claim
                .store()
                .book_rate(claim.held().step, correction)
                .await?;
        }
        // Other chunks are paid for by the wait before the next.
        if is_last {
            let paid = booking.begins + Duration::from_micros(micros as u64);
            self.wait_until(paid, claim, turns).await?;
        }
        Ok(())
    }

    /// If a slot is idle: how many rows must be left for a split to gain more than it costs.
    pub fn rows_worth_splitting(&mut self) -> Option<u64> {
        let seconds_per_row = self.seconds_per_row?;
        if !self.may_split || !self.gate.has_idle_slot || self.is_limited() {
            return None;
        }
        self.gate.has_idle_slot = false;
        Some((CHUNK_TIME / seconds_per_row.max(1e-9)) as u64)
    }

    pub fn stop_splitting(&mut self) {
        self.may_split = false;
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
