//! When a step's partitions may go on: limits, outages, deadlocks, and other work's need for slots.
//! All of it changes timing only, and never a result.

use std::time::Duration;

use partwise_base::{Error, Reason, Result};

use super::claims::held_args;
use super::link::{Link, args};
use super::partitions::highest_part;
use super::{Held, Store};
use crate::{PartitionId, ProcessId, RunId, StepId};

/// Whether a row's `not_before` has come. No pause is longer than a minute, so a later time was
/// set before the store's clock stepped back.
pub(super) const IS_DUE: &str = "not_before - {now} NOT BETWEEN 1 AND 60000";
/// How long a step is held back after an outage, and after giving up a slot in order not to wait.
const REST_IN_OUTAGE: Duration = Duration::from_millis(500);
const PARKED_FOR: Duration = Duration::from_secs(2);

/// What the store says to an owner between two chunks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gate {
    pub is_open: bool,
    pub rate: Option<i64>,
    /// Whether a slot is idle that a split would feed.
    pub has_idle_slot: bool,
    /// Whether any other step asks for a slot.
    pub has_rivals: bool,
    /// Whether the step's chunks must write one at a time.
    pub is_serial: bool,
}

/// A step that asks for a slot.
#[derive(Debug)]
pub struct Rival {
    pub run: RunId,
    pub step: StepId,
    /// How many slots its run has.
    pub run_slots: i64,
    pub has_had_a_slot: bool,
}

/// How many slots a step has, and how many its whole run.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub step_slots: i64,
    pub run_slots: i64,
}

/// SQL for what `max_running` leaves beside step `$1`'s running partitions `o` that match. Without
/// a limit it counts nothing, or the store's load would grow with the square of the slots.
pub(super) fn room_beside(others: &str) -> String {
    let most = "coalesce(r.max_running, s.max_running)";
    format!(
        "CASE WHEN {most} IS NOT NULL THEN {most} - (
             SELECT count(*) FROM partwise_partition o
             WHERE o.step = $1 AND o.state = 'running' AND {others}) END"
    )
}

/// SQL for how many slots are held by the steps `o` that match.
fn slots_of(steps: &str) -> String {
    format!(
        "(SELECT count(DISTINCT p.token) FROM partwise_partition p
          JOIN partwise_step o ON o.id = p.step WHERE p.state = 'running' AND {steps})"
    )
}

/// Only a commit ends an outage. Work that is lost again and again must still run out of time.
pub(super) async fn end_outage(link: &mut Link, step: StepId) -> Result<()> {
    let sql = "UPDATE partwise_step SET outage_since = NULL, waiting = NULL
               WHERE id = $1 AND outage_since IS NOT NULL";
    link.execute(sql, args![step]).await.map(drop)
}

impl Store {
    /// Fails as superseded if the partition is no longer held.
    pub async fn gate(&self, held: &Held, revision: i64) -> Result<Gate> {
        let sql = format!(
            "SELECT s.state AS step, r.state AS run, r.revision, coalesce(r.rate, s.rate) AS rate,
                    s.idle_slots, s.serial_until - {{now}} AS serial_for, {} AS room,
                    (SELECT count(*) FROM partwise_step o
                     WHERE o.wants_slot = 1 AND o.id <> $1) AS rivals
             FROM partwise_partition p JOIN partwise_step s ON s.id = p.step
             JOIN partwise_run r ON r.id = s.run
             WHERE p.step = $1 AND p.part = $2 AND p.token = $3 AND p.state = $4",
            room_beside("o.part < $2 AND o.token <> p.token")
        );
        let row = self.row(&sql, held_args![held]).await?;
        let is_running = row.text("step")? == "running" && row.text("run")? == "running";
        let has_room = row.get::<Option<i64>>("room")?.is_none_or(|room| room > 0);
        Ok(Gate {
            is_open: is_running && row.int("revision")? == revision && has_room,
            rate: row.get("rate")?,
            has_idle_slot: row.flag("idle_slots")?,
            has_rivals: row.flag("rivals")?,
            is_serial: row.flag("serial_for")?,
        })
    }

    /// The steps that ask for a slot, those of the runs with the fewest first.
    ///
    /// `only` is the process whose runs they must be of; without it, they are those that go through
    /// the broker. `except` leaves a whole run out.
    pub async fn rivals(
        &self,
        own: StepId,
        only: Option<&ProcessId>,
        except: Option<RunId>,
    ) -> Result<Vec<Rival>> {
        let sql = format!(
            "SELECT s.id, s.run, s.served, {} AS run_slots
             FROM partwise_step s JOIN partwise_run r ON r.id = s.run
             JOIN partwise_process q ON q.id = r.owner
             WHERE s.wants_slot = 1 AND s.id <> $1 AND s.state = 'running' AND r.state = 'running'
               AND {IS_DUE} AND q.lease_until > {{now}}
               AND (q.id = $2 OR $2 IS NULL AND q.slots = 0) AND s.run <> coalesce($3, 0)
             ORDER BY run_slots, s.served LIMIT 8",
            slots_of("o.run = s.run")
        );
        let values = args![
            own,
            only.map(|process| process.0.as_str()),
            except.map(|run| run.0)
        ];
        let mut rivals = Vec::new();
        for row in self.rows(&sql, values).await? {
            rivals.push(Rival {
                run: RunId(row.int("run")?),
                step: StepId(row.int("id")?),
                run_slots: row.int("run_slots")?,
                has_had_a_slot: row.flag("served")?,
            });
        }
        Ok(rivals)
    }

    pub async fn share(&self, run: RunId, step: StepId) -> Result<Share> {
        let sql = format!(
            "SELECT {} AS run_slots, {} AS step_slots",
            slots_of("o.run = $1"),
            slots_of("o.id = $2")
        );
        let row = self.row(&sql, args![run, step]).await?;
        Ok(Share {
            step_slots: row.int("step_slots")?,
            run_slots: row.int("run_slots")?,
        })
    }

    /// Says how many slots a split would feed, and whether the step asks other work for one.
    pub async fn set_demand(&self, step: StepId, idle_slots: i64, wants_slot: bool) -> Result<()> {
        let sql = "UPDATE partwise_step SET idle_slots = $2, wants_slot = $3 WHERE id = $1";
        self.execute(sql, args![step, idle_slots, wants_slot])
            .await
            .map(drop)
    }

    /// Books an idle slot for a split, and returns the step's highest partition. `None` if another
    /// partition has split for that slot first.
    pub async fn take_idle_slot(&self, step: StepId) -> Result<Option<PartitionId>> {
        let mut link = self.link().await?;
        let sql = "UPDATE partwise_step SET idle_slots = idle_slots - 1
                   WHERE id = $1 AND idle_slots > 0";
        if link.execute(sql, args![step]).await? == 0 {
            return Ok(None);
        }
        highest_part(&mut link, step).await.map(Some)
    }

    /// Keeps every slot from a step for a moment, since it would only wait.
    pub async fn park(&self, step: StepId, reason: &Reason) -> Result<()> {
        let sql = "UPDATE partwise_step SET not_before = {now} + $2, waiting = $3, wait = $4,
                       wants_slot = 0
                   WHERE id = $1";
        self.execute(
            sql,
            args![step, PARKED_FOR, &reason.text, reason.wait.word()],
        )
        .await
        .map(drop)
    }

    /// Books microseconds of the step's rate, or gives some back. Returns how far off they begin.
    pub async fn book_rate(&self, step: StepId, micros: i64) -> Result<Duration> {
        // If the store's clock has stepped back, the bookings move back with it.
        let booked_until = "rate_clock - 1000 * CASE WHEN rate_booked > {now} + 1000
                                                     THEN rate_booked - {now} ELSE 0 END";
        let sql = format!(
            "UPDATE partwise_step SET rate_booked = {{now}}, rate_clock = $2 +
                 CASE WHEN {booked_until} > {{now}} * 1000 OR $2 < 0 THEN {booked_until}
                      ELSE {{now}} * 1000 END
             WHERE id = $1 RETURNING rate_clock - $2 - {{now}} * 1000 AS wait"
        );
        let wait = self.row(&sql, args![step, micros]).await?.int("wait")?;
        Ok(Duration::from_micros(wait.max(0) as u64))
    }

    /// Holds the step's partitions back for a moment. Returns how long its outage has lasted.
    pub async fn note_outage(&self, step: StepId, cause: &Error) -> Result<Duration> {
        let sql = "UPDATE partwise_step SET waiting = $2, wait = 'outage', not_before = {now} + $3,
                       outage_since = CASE WHEN outage_since < {now} THEN outage_since
                                           ELSE {now} END
                   WHERE id = $1 RETURNING {now} - outage_since AS lasted";
        let reason = format!("an outage to end: {cause}");
        let row = self.row(sql, args![step, &reason, REST_IN_OUTAGE]).await?;
        Ok(Duration::from_millis(row.int("lasted")?.max(0) as u64))
    }

    /// Chunks that deadlock once will do so again, and each time costs a second and their work.
    pub async fn note_deadlock(&self, step: StepId) -> Result<()> {
        let sql = "UPDATE partwise_step SET serial_span = serial_span * 2,
                       serial_until = {now} + serial_span * 2
                   WHERE id = $1 AND serial_until <= {now}";
        self.execute(sql, args![step]).await.map(drop)
    }

    /// Zero takes a limit away, so that the job's own applies again.
    pub async fn throttle(
        &self,
        run: RunId,
        rate: Option<i64>,
        max_running: Option<i64>,
    ) -> Result<()> {
        let sql = "UPDATE partwise_run SET rate = nullif(coalesce($2, rate), 0),
                       max_running = nullif(coalesce($3, max_running), 0)
                   WHERE id = $1";
        self.execute(sql, args![run, rate, max_running]).await?;
        if rate.is_some() {
            let sql = "UPDATE partwise_step SET rate_clock = 0 WHERE run = $1";
            self.execute(sql, args![run]).await?;
        }
        Ok(())
    }
}
