//! Steps: their plans, their phases and their states.

use std::time::Duration;

use partwise_base::{Code, Error, Reason, Result, environment};
use partwise_plan::{Catalogue, Layout, Phase, Scope};

use super::files::{StepFile, save_files};
use super::link::{Link, StoreRow, args};
use super::pacing::IS_DUE;
use super::partitions::{highest_part, insert_partitions};
use super::runs::no_such_run;
use super::{Driving, Store};
use crate::{PartitionId, RunId, StepId, StepState};

#[derive(Clone, Debug)]
pub struct StepRow {
    pub id: StepId,
    pub name: String,
    pub run: RunId,
    pub run_uuid: String,
    /// The run's.
    pub revision: i64,
    pub state: StepState,
    pub phase: Phase,
    pub layout: Option<Layout>,
    pub has_catalogue: bool,
    pub error_code: Option<Code>,
    pub max_running: Option<i64>,
    pub idle_slots: i64,
    pub wants_slot: bool,
    /// Whether its partitions are held back just now, by an outage or because they would wait.
    pub is_resting: bool,
    /// Whether its chunks have booked their rate into the future, so that more slots would wait.
    pub is_at_its_rate: bool,
    /// Since it was last started.
    pub age: Duration,
}

/// What a resume adds to the scan of a step with `since`: the rows that have come meanwhile.
pub struct MorePartitions {
    /// The step's layout with them.
    pub layout: Layout,
    pub scopes: Vec<Scope>,
}

/// Matches the step `$1` only as its caller saw it: with the state `$2`, the phase `$3` and the
/// plan `$4`. A commit that its sender had given up on may have changed any of them since.
const IS_AS_SEEN: &str =
    "id = $1 AND state = $2 AND phase = $3 AND coalesce(plan_id, '-') = coalesce($4, '-')";
const HAS_NOTHING_LEFT: &str = "NOT EXISTS (SELECT 1 FROM partwise_partition p
    WHERE p.step = $1 AND p.state IN ('pending', 'running', 'failed'))";

macro_rules! seen_args {
    ($step:expr $(, $more:expr)*) => {
        args![$step.id, $step.state.word(), $step.phase.word(), $step.plan_id() $(, $more)*]
    };
}

pub(super) fn error_code(row: &StoreRow) -> Result<Option<Code>> {
    let word: Option<String> = row.get("error_code")?;
    Ok(word.map(|word| Code::from_word(&word).unwrap_or(Code::Other)))
}

impl StepRow {
    fn select(condition: &str) -> String {
        format!(
            "SELECT s.id, s.name, s.run, r.uuid, r.revision, s.state, s.phase, s.layout,
                    s.error_code, s.idle_slots, s.wants_slot,
                    CAST(CASE WHEN s.catalogue IS NULL THEN 0 ELSE 1 END AS BIGINT) AS compiled,
                    CAST(CASE WHEN {IS_DUE} THEN 0 ELSE 1 END AS BIGINT) AS resting,
                    coalesce(r.max_running, s.max_running) AS most,
                    s.rate_clock - {{now}} * 1000 AS booked, coalesce({{now}} - s.started, 0) AS age
             FROM partwise_step s JOIN partwise_run r ON r.id = s.run WHERE {condition}"
        )
    }

    fn of(row: &StoreRow) -> Result<Self> {
        Ok(Self {
            id: StepId(row.int("id")?),
            name: row.text("name")?,
            run: RunId(row.int("run")?),
            run_uuid: row.text("uuid")?,
            revision: row.int("revision")?,
            state: StepState::from_word(&row.text("state")?)?,
            phase: Phase::from_word(&row.text("phase")?)?,
            layout: row.json("layout")?,
            has_catalogue: row.flag("compiled")?,
            error_code: error_code(row)?,
            max_running: row.get("most")?,
            idle_slots: row.int("idle_slots")?,
            wants_slot: row.flag("wants_slot")?,
            is_resting: row.flag("resting")?,
            is_at_its_rate: row.flag("booked")?,
            age: Duration::from_millis(row.int("age")?.max(0) as u64),
        })
    }

    pub fn plan_id(&self) -> Option<&str> {
        self.layout.as_ref().map(|layout| layout.id.as_str())
    }

    /// Whether it has been planned, and not by a release of format 1.
    pub fn names_its_plan(&self) -> bool {
        self.plan_id().is_some_and(|id| !id.is_empty())
    }
}

pub(super) async fn lock_step(link: &mut Link, step: StepId) -> Result<()> {
    let sql = "UPDATE partwise_step SET idle_slots = idle_slots WHERE id = $1";
    link.execute(sql, args![step]).await.map(drop)
}

async fn move_step(
    link: &mut Link,
    step: &StepRow,
    to: StepState,
    cause: Option<&Error>,
    condition: &str,
) -> Result<()> {
    let sql = format!(
        "UPDATE partwise_step SET state = $5, error = coalesce(error, $6),
             error_code = coalesce(error_code, $7), waiting = NULL, idle_slots = 0, wants_slot = 0,
             outage_since = NULL, elapsed = elapsed + coalesce({{now}} - started, 0),
             started = CASE WHEN $5 IN ('running', 'stopping') THEN {{now}} END
         WHERE {IS_AS_SEEN} AND {condition}"
    );
    let message = cause.map(|cause| cause.message.as_str());
    let code = cause.map(|cause| cause.code.word());
    link.must_change(&sql, seen_args![step, to.word(), message, code])
        .await
}

impl Store {
    /// In the job's order.
    pub async fn steps(&self, run: RunId) -> Result<Vec<StepRow>> {
        let rows = self
            .rows(&StepRow::select("s.run = $1 ORDER BY s.place"), args![run])
            .await?;
        // Every job has a step, so the run has been pruned since its caller saw it.
        if rows.is_empty() {
            return Err(no_such_run(run));
        }
        rows.iter().map(StepRow::of).collect()
    }

    /// Unless it has been removed.
    pub async fn step(&self, id: StepId) -> Result<Option<StepRow>> {
        let rows = self.rows(&StepRow::select("s.id = $1"), args![id]).await?;
        rows.first().map(StepRow::of).transpose()
    }

    /// Fails as superseded if the run has been resumed since the step was seen.
    pub async fn catalogue(&self, step: &StepRow) -> Result<Catalogue> {
        let sql = "SELECT s.catalogue FROM partwise_step s JOIN partwise_run r ON r.id = s.run
                   WHERE s.id = $1 AND r.revision = $2 AND s.catalogue IS NOT NULL";
        self.row(sql, args![step.id, step.revision])
            .await?
            .json("catalogue")
    }

    /// As [`Store::catalogue`], but it also fails unless the step is as it was seen and its phase has
    /// no task left. One statement says both, since the store may go back between two.
    pub async fn catalogue_at_end_of_phase(&self, step: &StepRow) -> Result<Catalogue> {
        let sql = format!(
            "SELECT s.catalogue FROM partwise_step s JOIN partwise_run r ON r.id = s.run
             WHERE s.id = (SELECT id FROM partwise_step WHERE {IS_AS_SEEN} AND {HAS_NOTHING_LEFT})
               AND r.revision = $5 AND s.catalogue IS NOT NULL"
        );
        let row = self.row(&sql, seen_args![step, step.revision]).await?;
        row.json("catalogue")
    }

    /// To any state but completed, which only [`Store::complete_step`] can reach. A pending step is
    /// started or skipped on the ground that the `earlier` ones have ended. A store that has gone
    /// back may have lost their ends, and they may end otherwise the next time.
    pub async fn move_step(
        &self,
        driving: &Driving,
        step: &StepRow,
        to: StepState,
        cause: Option<&Error>,
        earlier: &[StepId],
    ) -> Result<()> {
        let mut condition = String::from("$5 <> 'completed'");
        if !earlier.is_empty() {
            let ids: Vec<String> = earlier.iter().map(StepId::to_string).collect();
            condition += &format!(
                " AND NOT EXISTS (SELECT 1 FROM partwise_step e
                 WHERE e.id IN ({}) AND e.state IN ('pending', 'running', 'stopping'))",
                ids.join(", ")
            );
        }
        let mut link = self.drive(driving).await?;
        move_step(&mut link, step, to, cause, &condition).await?;
        link.commit().await
    }

    /// A plan is saved once, and whole.
    pub async fn save_plan(
        &self,
        driving: &Driving,
        step: &StepRow,
        layout: &Layout,
        catalogue: &Catalogue,
        scopes: &[Scope],
        files: &[StepFile],
    ) -> Result<()> {
        let sql = format!(
            "UPDATE partwise_step SET plan_id = $5, layout = $6, catalogue = $7, waiting = NULL
             WHERE {IS_AS_SEEN} AND layout IS NULL"
        );
        let stored_layout = serde_json::to_string(layout)?;
        let catalogue = serde_json::to_string(catalogue)?;
        let mut link = self.drive(driving).await?;
        link.must_change(
            &sql,
            seen_args![step, &layout.id, &stored_layout, &catalogue],
        )
        .await?;
        insert_partitions(&mut link, step.id, Phase::Scan, PartitionId::FIRST, scopes).await?;
        save_files(&mut link, step.id, files).await?;
        // Statistics from before a large plan would have every claim scan all of it.
        if scopes.len() >= 1000 && link.is_postgres() {
            link.execute("ANALYZE partwise_partition (step, part, state)", &[])
                .await?;
        }
        link.commit().await
    }

    /// For a step that was planned before its run was resumed.
    pub async fn save_catalogue(
        &self,
        driving: &Driving,
        step: &StepRow,
        catalogue: &Catalogue,
        changed_files: &[StepFile],
        more: Option<&MorePartitions>,
    ) -> Result<()> {
        let sql = format!(
            "UPDATE partwise_step SET catalogue = $5, waiting = NULL
             WHERE {IS_AS_SEEN} AND catalogue IS NULL"
        );
        let catalogue = serde_json::to_string(catalogue)?;
        let mut link = self.drive(driving).await?;
        link.must_change(&sql, seen_args![step, &catalogue]).await?;
        save_files(&mut link, step.id, changed_files).await?;
        if let Some(MorePartitions { layout, scopes }) = more {
            let sql = "UPDATE partwise_step SET layout = $2 WHERE id = $1";
            link.execute(sql, args![step.id, &serde_json::to_string(layout)?])
                .await?;
            let first = highest_part(&mut link, step.id).await?.next();
            insert_partitions(&mut link, step.id, Phase::Scan, first, scopes).await?;
        }
        link.commit().await
    }

    /// Moves a step whose tasks are all complete to its next phase, and adds that phase's tasks.
    pub async fn begin_phase(
        &self,
        driving: &Driving,
        step: &StepRow,
        phase: Phase,
        scopes: &[Scope],
    ) -> Result<()> {
        let mut link = self.drive(driving).await?;
        // Locked first, so that the check below sees what any transaction before it has added.
        lock_step(&mut link, step.id).await?;
        let sql = format!(
            "UPDATE partwise_step SET phase = $5 WHERE {IS_AS_SEEN} AND {HAS_NOTHING_LEFT}"
        );
        link.must_change(&sql, seen_args![step, phase.word()])
            .await?;
        let first = match phase {
            Phase::Publish => PartitionId::PUBLISH,
            _ => highest_part(&mut link, step.id).await?.next(),
        };
        insert_partitions(&mut link, step.id, phase, first, scopes).await?;
        link.commit().await
    }

    /// The one statement that completes a step. It must find the step in the phase that the caller
    /// knows to be its last, and no task unfinished.
    pub async fn complete_step(&self, driving: &Driving, step: &StepRow) -> Result<()> {
        let mut link = self.drive(driving).await?;
        lock_step(&mut link, step.id).await?;
        move_step(
            &mut link,
            step,
            StepState::Completed,
            None,
            HAS_NOTHING_LEFT,
        )
        .await?;
        let sql = "DELETE FROM partwise_reject WHERE step = $1 AND replayed_by IS NOT NULL";
        link.execute(sql, args![step.id]).await?;
        link.commit().await
    }

    pub async fn warn(&self, step: StepId, warning: &str) -> Result<()> {
        let sql = "UPDATE partwise_step SET warnings = replace(warnings, $2, '') || $2
                   WHERE id = $1";
        let line = environment::scrub(warning.replace('\n', " ")) + "\n";
        self.execute(sql, args![step, &line]).await.map(drop)
    }

    /// A warning that resuming the run takes away.
    pub async fn warn_unfenced(&self, step: StepId, cause: &Error) -> Result<()> {
        let warning =
            format!("its ledger could not be fenced, so its counts may be a chunk behind: {cause}");
        let sql = "UPDATE partwise_step SET unfenced = $2 WHERE id = $1";
        self.execute(sql, args![step, &warning.replace('\n', " ")])
            .await
            .map(drop)
    }

    pub async fn set_waiting(&self, step: StepId, reason: Option<&Reason>) -> Result<()> {
        let sql = "UPDATE partwise_step SET waiting = $2, wait = coalesce($3, wait)
                   WHERE id = $1 AND coalesce(waiting, '') <> coalesce($2, '')";
        let text = reason.map(|reason| reason.text.as_str());
        let wait = reason.map(|reason| reason.wait.word());
        self.execute(sql, args![step, text, wait]).await.map(drop)
    }
}
