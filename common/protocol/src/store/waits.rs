//! What a run or a step is waiting for.

use partwise_base::{Reason, Result, Wait};
use partwise_plan::{Layout, Phase};

use super::Store;
use super::link::args;
use super::processes::alive;
use super::runs::no_such_run;
use crate::status::{Advice, Tally, advice};
use crate::{ProcessId, RunId, RunState, SetId};

/// So many steps are named as holders of the slots.
const HOLDERS_NAMED: usize = 5;

pub(super) struct Waiting {
    pub reason: Reason,
    pub advice: Vec<Advice>,
}

/// A run's wait for an earlier one of its job.
pub(super) struct Behind {
    pub waiting: Waiting,
    /// Whether that one is running, and a process drives it.
    pub is_driven: bool,
}

/// The slots that a run's partitions can go to.
pub(super) struct Pool {
    slots: i64,
    /// Who holds them, if none is free.
    holders: Option<String>,
}

/// What is known of why a running step may be waiting.
pub(super) struct Hindrances {
    /// What a slot, or else the step's driver, has said.
    pub said: Option<Reason>,
    /// A process that has some of its partitions, and is not heard from.
    pub silent_worker: Option<String>,
    /// The error of a partition that pauses before its next try.
    pub backoff: Option<String>,
    pub tasks: Tally,
    pub wants_slot: bool,
    pub max_running: Option<i64>,
    pub rate: Option<i64>,
    /// Whether its slots spend much of their time waiting for that rate.
    pub is_limited: bool,
}

impl Waiting {
    pub fn new(reason: Reason, run: RunId) -> Self {
        Self {
            advice: vec![advice::for_wait(reason.wait, run)],
            reason,
        }
    }

    fn advised(wait: Wait, text: String, advice: Vec<Advice>) -> Self {
        Self {
            reason: Reason::new(wait, text),
            advice,
        }
    }
}

impl Hindrances {
    /// The most particular reason that is known.
    pub fn reason(&self, run: RunId, pool: &Pool) -> Option<Waiting> {
        let usual = |wait, text: String| Some(Waiting::new(Reason::new(wait, text), run));
        // What a silent process last said no longer holds.
        if let Some(name) = &self.silent_worker {
            let text = format!("the lease of {name} to end: it has work, and is not heard from");
            let advice = "Its partitions then go to the others. See who is left";
            let advice = vec![Advice::new(advice, "workers")];
            return Some(Waiting::advised(Wait::Worker, text, advice));
        }
        if let Some(reason) = &self.said {
            return match self.rate.filter(|_| reason.wait == Wait::Limit) {
                Some(rate) => Some(limit(run, "rate", rate)),
                None => Some(Waiting::new(reason.clone(), run)),
            };
        }
        if let Some(cause) = &self.backoff {
            return usual(Wait::Retry, format!("another try, after: {cause}"));
        }
        let Tally {
            pending, running, ..
        } = self.tasks;
        if pending > 0 && running == 0 {
            if pool.slots == 0 {
                return usual(Wait::Worker, "a worker: no worker is connected".into());
            }
            if let Some(holders) = pool.holders.as_ref().filter(|_| self.wants_slot) {
                let text = format!("a free slot; they are held by {holders}");
                return usual(Wait::Slot, text);
            }
        }
        if let Some(rate) = self.rate.filter(|_| self.is_limited) {
            return Some(limit(run, "rate", rate));
        }
        let holds_it_back = |most: &i64| pending > 0 && running >= *most && pool.slots > *most;
        let most = self.max_running.filter(holds_it_back)?;
        Some(limit(run, "max_running", most))
    }
}

fn limit(run: RunId, key: &str, value: i64) -> Waiting {
    let doubled = (value * 2).min(u32::MAX.into());
    let command = format!("throttle {run} --{} {doubled}", key.replace('_', "-"));
    let advice = Advice::new("It goes on at that pace. To double it", command);
    Waiting::advised(
        Wait::Limit,
        format!("its limit, {key} = {value}"),
        vec![advice],
    )
}

impl Store {
    pub async fn advice_to_resume(&self, text: &str, run: RunId) -> Result<Advice> {
        let sql = "SELECT skip FROM partwise_run WHERE id = $1";
        let row = self.rows(sql, args![run]).await?.pop();
        let skipped: Vec<String> = row.ok_or_else(|| no_such_run(run))?.json("skip")?;
        Ok(Advice::new(text, advice::resume_arguments(run, &skipped)))
    }

    async fn resume_or_cancel(&self, other: RunId) -> Result<Vec<Advice>> {
        Ok(vec![
            self.advice_to_resume("Go on with that run", other).await?,
            Advice::new("Or give it up", format!("cancel {other}")),
        ])
    }

    /// The run of the same job that this one waits behind.
    pub(super) async fn earlier_run(&self, run: RunId) -> Result<Option<Behind>> {
        // Ranges of an index, so that the open runs of its own set cost nothing.
        let ahead = |others: &str| {
            format!(
                "SELECT o.id, o.state, o.parent, o.owner, o.admitted
                 FROM partwise_run r JOIN partwise_run o ON o.job = r.job AND {others}
                 LEFT JOIN partwise_set s ON s.id = r.parent
                 WHERE r.id = $1 AND r.admitted = 0 AND coalesce(s.solitary, r.solitary) = 1
                   AND o.ended IS NULL AND (o.id < r.id OR o.admitted = 1)"
            )
        };
        let ranges = [
            "o.parent < r.parent",
            "o.parent > r.parent",
            "o.parent = 0 AND r.parent = 0",
        ];
        let sql = format!(
            "SELECT o.id, o.state, o.parent, CAST(CASE WHEN {} THEN 1 ELSE 0 END AS BIGINT) AS driven
             FROM ({}) AS o ORDER BY o.admitted DESC, o.id LIMIT 1",
            alive("o.owner"), ranges.map(ahead).join(" UNION ALL ")
        );
        let Some(row) = self.rows(&sql, args![run]).await?.pop() else {
            return Ok(None);
        };
        let other = row.int("id")?;
        let hindrance = match RunState::from_word(&row.text("state")?)? {
            RunState::Paused => ", which is paused",
            _ if !row.flag("driven")? => ", which no process drives",
            _ => "",
        };
        let advice = match hindrance {
            "" => vec![Advice::new(
                "It starts when that one ends",
                format!("status {other} --watch"),
            )],
            _ => self.resume_or_cancel(RunId(other)).await?,
        };
        let set = Some(row.int("parent")?).filter(|set| *set > 0);
        let set = set.map(|set| format!(", in set {set}")).unwrap_or_default();
        let text = format!("run {other} of this job{set}{hindrance}");
        Ok(Some(Behind {
            waiting: Waiting::advised(Wait::Turn, text, advice),
            is_driven: hindrance.is_empty(),
        }))
    }

    /// What a run waits for, if others of its set come first.
    pub(super) async fn turn_in_set(&self, run: RunId) -> Result<Option<Waiting>> {
        let sql =
            "SELECT s.id, s.at_once FROM partwise_run r JOIN partwise_set s ON s.id = r.parent
                   WHERE r.id = $1 AND r.admitted = 0";
        let Some(row) = self.rows(sql, args![run]).await?.pop() else {
            return Ok(None);
        };
        let set = SetId(row.int("id")?);
        let at_once = row.int("at_once")?;
        let text = format!("its turn in set {set}, which has at_once = {at_once}");
        let follow = Advice::new("Follow the set", format!("status --set {set} --watch"));
        let turn = Waiting::advised(Wait::Turn, text, vec![follow]);
        let condition = "parent = $1 AND admitted = 1 AND state <> 'paused'";
        let active = self.run_ids(condition, args![set]).await?;
        if (active.len() as i64) < at_once {
            let is_next = self.due_members(set).await?.contains(&run);
            return Ok((!is_next).then_some(turn));
        }
        let undriven = format!("{condition} AND NOT {}", alive("owner"));
        let Some(&holder) = self.run_ids(&undriven, args![set]).await?.first() else {
            return Ok(Some(turn));
        };
        let text = format!("{}; no process drives its run {holder}", turn.reason.text);
        Ok(Some(Waiting::advised(
            Wait::Turn,
            text,
            self.resume_or_cancel(holder).await?,
        )))
    }

    pub(super) async fn why_undriven(&self, run: RunId) -> Result<Waiting> {
        let sql = "SELECT count(*) AS coordinators FROM partwise_process
                   WHERE lease_until > {now} AND role = 'coordinator'";
        let text = match self.row(sql, &[]).await?.flag("coordinators")? {
            true => "a coordinator to take it; if none does, see their logs",
            false => "a coordinator: no process drives this run",
        };
        let drive = self.advice_to_resume("Drive it from here", run).await?;
        Ok(Waiting::advised(
            Wait::Coordinator,
            text.into(),
            vec![drive],
        ))
    }

    pub(super) async fn pool_of(&self, only: Option<&ProcessId>) -> Result<Pool> {
        let slots = self.slots(only).await?;
        let mut pool = Pool {
            slots: slots.total as i64,
            holders: None,
        };
        if slots.idle > 0 || slots.total == 0 {
            return Ok(pool);
        }
        let sql = "SELECT r.id, r.job, s.name, s.phase, s.layout FROM partwise_step s
                   JOIN partwise_run r ON r.id = s.run
                   WHERE s.id IN (SELECT p.step FROM partwise_process q
                                  JOIN partwise_partition p ON p.owner = q.id AND p.state = \
                                  'running'
                                  WHERE q.id = $1 OR $1 IS NULL AND q.role = 'worker')
                   ORDER BY r.id, s.place";
        let steps = self
            .rows(sql, args![only.map(|process| process.0.as_str())])
            .await?;
        let mut holders = Vec::new();
        for step in steps.iter().take(HOLDERS_NAMED) {
            let keeps_slot = match Phase::from_word(&step.text("phase")?)? {
                Phase::Scan => step
                    .json::<Option<Layout>>("layout")?
                    .is_some_and(|it| it.keeps_slot),
                Phase::Merge | Phase::Delete => false,
                Phase::Check | Phase::Publish => true,
            };
            let note = if keeps_slot {
                ", which cannot give way until its task ends"
            } else {
                ""
            };
            holders.push(format!(
                "run {} ({}), step {}{note}",
                step.int("id")?,
                step.text("job")?,
                step.text("name")?
            ));
        }
        if steps.len() > HOLDERS_NAMED {
            holders.push(format!("{} more steps", steps.len() - HOLDERS_NAMED));
        }
        pool.holders = (!holders.is_empty()).then(|| holders.join("; "));
        Ok(pool)
    }
}
