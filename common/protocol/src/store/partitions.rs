//! A step's partitions, as the coordinator sees them.

use partwise_base::{Class, Code, Error, Result};
use partwise_plan::{Cursor, Phase, Scope};

use super::claims::counts;
use super::link::{Link, StoreRow, args};
use super::pacing::IS_DUE;
use super::processes::alive;
use super::{Driving, Held, Store, tries};
use crate::states::Transition;
use crate::{Counts, Keeper, PartitionId, PartitionState, ProcessId, StepId, Token};

const PARTITIONS_PER_STATEMENT: usize = 5000;

/// What is left of a running step's phase.
#[derive(Debug, Default)]
pub struct Unfinished {
    /// The first partitions that may be taken now.
    pub ready: Vec<Ready>,
    pub any_pending: bool,
    pub running: i64,
    pub failure: Option<Error>,
}

#[derive(Clone, Copy, Debug)]
pub struct Ready {
    pub part: PartitionId,
    pub has_failed_before: bool,
}

/// How far the store believes a partition to have come.
pub struct Believed {
    pub part: PartitionId,
    pub phase: Phase,
    pub is_completed: bool,
    pub is_replay: bool,
    pub sequence: i64,
    pub splits: i64,
}

/// What a step may have committed. A partition's sequence in the store is the truth only once a
/// fence has followed its last owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PossibleCommits {
    pub scan: bool,
    /// Of a merge or a publish.
    pub outputs: bool,
    /// Rises with every claim, so that two looks are equal only if none came between.
    attempts: i64,
}

/// What follows the columns of a query for the pending partitions of step `$1` that meet a
/// condition, in order of their numbers.
///
/// The state is a range and a sort key, so that only the index by state gives this order. PostgreSQL
/// would otherwise take the primary key, and pass over every completed partition each time.
pub(super) fn from_pending(condition: &str) -> String {
    format!(
        "FROM partwise_partition
         WHERE step = $1 AND state BETWEEN 'pending' AND 'pending' AND {condition}
         ORDER BY state, part"
    )
}

/// The one form of statement that changes a partition's state.
pub(super) fn update(transition: Transition, assignments: &str, condition: &str) -> String {
    let (from, to) = transition.states();
    format!(
        "UPDATE partwise_partition SET state = '{to}', waiting = NULL, {assignments}
         WHERE state = '{from}' AND {condition}"
    )
}

pub(super) async fn insert_partitions(
    link: &mut Link,
    step: StepId,
    phase: Phase,
    first: PartitionId,
    scopes: &[Scope],
) -> Result<()> {
    let sql = "INSERT INTO partwise_partition (step, phase, replay, part, scope, bytes)
               SELECT $2, $3, $4, CAST(value ->> 0 AS BIGINT), value ->> 1,
                      CAST(value ->> 2 AS BIGINT)
               FROM {each}($1)";
    let mut numbers = first.0..;
    for some in scopes.chunks(PARTITIONS_PER_STATEMENT) {
        let mut rows = Vec::new();
        for (scope, part) in some.iter().zip(&mut numbers) {
            rows.push((part, serde_json::to_string(scope)?, scope.bytes()));
        }
        let rows = serde_json::to_string(&rows)?;
        link.execute(sql, args![&rows, step, phase.word(), some[0].is_replay()])
            .await?;
    }
    Ok(())
}

pub(super) async fn highest_part(link: &mut Link, step: StepId) -> Result<PartitionId> {
    let sql = "SELECT coalesce(max(part), 0) AS highest FROM partwise_partition WHERE step = $1";
    link.row(sql, args![step])
        .await?
        .int("highest")
        .map(PartitionId)
}

pub(super) async fn possible_commits(link: &mut Link, step: StepId) -> Result<PossibleCommits> {
    let sql = "SELECT count(CASE WHEN suspect = 'scan' THEN 1 END) AS scan,
                      count(CASE WHEN suspect IN ('merge', 'publish') THEN 1 END) AS outputs,
                      CAST(coalesce(sum(attempt), 0) AS BIGINT) AS attempts
               FROM (SELECT attempt,
                         CASE WHEN seq > 0 OR state = 'running' OR stale <> '' THEN phase END
                         AS suspect
                     FROM partwise_partition WHERE step = $1) AS parts";
    let row = link.row(sql, args![step]).await?;
    Ok(PossibleCommits {
        scan: row.flag("scan")?,
        outputs: row.flag("outputs")?,
        attempts: row.int("attempts")?,
    })
}

impl Store {
    pub async fn highest_part(&self, step: StepId) -> Result<PartitionId> {
        highest_part(&mut self.link().await?, step).await
    }

    pub async fn possible_commits(&self, step: StepId) -> Result<PossibleCommits> {
        possible_commits(&mut self.link().await?, step).await
    }

    pub async fn unfinished(&self, step: StepId, most_ready: usize) -> Result<Unfinished> {
        let mut link = self.link().await?;
        // One statement, so that a partition which changes its state is seen in one of them.
        let of = |state| format!("FROM partwise_partition WHERE step = $1 AND state = '{state}'");
        let sql = format!(
            "SELECT (SELECT count(*) {running}) AS running,
                    (SELECT part {pending} LIMIT 1) AS pending,
                    (SELECT error {failed} ORDER BY ended, part LIMIT 1) AS error,
                    (SELECT error_code {failed} ORDER BY ended, part LIMIT 1) AS error_code",
            running = of("running"),
            pending = from_pending("1 = 1"),
            failed = of("failed"),
        );
        let row = link.row(&sql, args![step]).await?;
        let code = super::steps::error_code(&row)?.unwrap_or(Code::Other);
        let message: Option<String> = row.get("error")?;
        let mut left = Unfinished {
            ready: Vec::new(),
            any_pending: row.get::<Option<i64>>("pending")?.is_some(),
            running: row.int("running")?,
            failure: message.map(|message| Error::new(Class::Permanent, message).with_code(code)),
        };
        if left.any_pending {
            let sql = format!("SELECT part, failures {} LIMIT $2", from_pending(IS_DUE));
            for row in link.rows(&sql, args![step, most_ready as i64]).await? {
                left.ready.push(Ready {
                    part: PartitionId(row.int("part")?),
                    has_failed_before: row.flag("failures")?,
                });
            }
        }
        Ok(left)
    }

    /// Takes back the partitions of processes whose lease has ended, at the cost of an attempt.
    /// After a sleep of the machine every lease has ended, so the `judge` needs a live one itself.
    pub async fn reclaim(&self, step: StepId, judge: &ProcessId) -> Result<u64> {
        let error = "'its process, ' || worker || ', died or stopped answering'";
        let sql = update(
            Transition::Release,
            &format!(
                "failures = failures + 1, stale = stale || ' ' || token, ahead = 0,
                 error_code = $2, error = {error}, {}",
                tries::note(error)
            ),
            &format!("step = $1 AND NOT {} AND {}", alive("owner"), alive("$3")),
        );
        self.execute(&sql, args![step, Code::ProcessDied.word(), judge])
            .await
    }

    /// Takes every begun and unfinished partition from its owner, under a new attempt.
    pub async fn seize(
        &self,
        driving: &Driving,
        step: StepId,
        keeper: Keeper,
    ) -> Result<Vec<Held>> {
        let token = Token(self.env().random_id().simple().to_string());
        let mut link = self.drive(driving).await?;
        let sql = update(
            Transition::Release,
            "ahead = 0, stale = stale || ' ' || token",
            "step = $1",
        );
        link.execute(&sql, args![step]).await?;
        // This attempt does no work, so operators are not shown it as a try.
        let sql = "UPDATE partwise_partition
                   SET attempt = attempt + 1, yields = yields + 1, token = $2
                   WHERE step = $1 AND attempt > 0 AND state <> 'completed' RETURNING *";
        let rows = link.rows(sql, args![step, &token]).await?;
        link.commit().await?;
        rows.iter().map(|row| Held::of(row, keeper)).collect()
    }

    /// Whether any partition of the step has needed a second try.
    pub async fn was_retried(&self, step: StepId) -> Result<bool> {
        let sql = "SELECT part FROM partwise_partition
                   WHERE step = $1 AND attempt - yields > 1 LIMIT 1";
        Ok(!self.rows(sql, args![step]).await?.is_empty())
    }

    /// Each partition with its cursor, of which the store may have only an old copy.
    pub async fn scopes(&self, step: StepId) -> Result<Vec<(PartitionId, Scope, Cursor)>> {
        let sql = "SELECT part, scope, position FROM partwise_partition
                   WHERE step = $1 ORDER BY part";
        let mut scopes = Vec::new();
        for row in self.rows(sql, args![step]).await? {
            let cursor = row.json::<Option<Cursor>>("position")?.unwrap_or_default();
            scopes.push((PartitionId(row.int("part")?), row.json("scope")?, cursor));
        }
        Ok(scopes)
    }

    pub async fn progress_of(&self, step: StepId) -> Result<Vec<Believed>> {
        let sql = "SELECT part, phase, state, replay, seq, splits FROM partwise_partition
                   WHERE step = $1";
        let believed = |row: &StoreRow| {
            Ok(Believed {
                part: PartitionId(row.int("part")?),
                phase: Phase::from_word(&row.text("phase")?)?,
                is_completed: row.text("state")? == PartitionState::Completed.word(),
                is_replay: row.flag("replay")?,
                sequence: row.int("seq")?,
                splits: row.int("splits")?,
            })
        };
        let rows = self.rows(sql, args![step]).await?;
        rows.iter().map(believed).collect()
    }

    /// How many partitions with a number above `above` have completed in each phase.
    pub async fn completed_by_phase(
        &self,
        step: StepId,
        above: PartitionId,
    ) -> Result<Vec<(Phase, i64)>> {
        let sql = "SELECT phase, count(*) AS completed FROM partwise_partition
                   WHERE step = $1 AND part > $2 AND state = 'completed' GROUP BY phase";
        let count = |row: &StoreRow| {
            let phase = Phase::from_word(&row.text("phase")?)?;
            Ok((phase, row.int("completed")?))
        };
        let rows = self.rows(sql, args![step, above]).await?;
        rows.iter().map(count).collect()
    }

    /// Visits the completed partitions of a phase, a page at a time.
    pub async fn each_completed(
        &self,
        step: StepId,
        phase: Phase,
        mut visit: impl FnMut(PartitionId, Scope, Counts),
    ) -> Result<()> {
        let sql = "SELECT * FROM partwise_partition
                   WHERE step = $1 AND part > $2 AND phase = $3 AND state = 'completed'
                   ORDER BY part LIMIT $4";
        let mut after = -1;
        loop {
            let values = args![step, after, phase.word(), PARTITIONS_PER_STATEMENT as i64];
            let rows = self.rows(sql, values).await?;
            for row in &rows {
                after = row.int("part")?;
                visit(PartitionId(after), row.json("scope")?, counts(row)?);
            }
            if rows.len() < PARTITIONS_PER_STATEMENT {
                return Ok(());
            }
        }
    }
}
