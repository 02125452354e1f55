//! From keys that have passed the checks to the model: fills in defaults, and resolves names.

mod files;
mod processes;

use std::path::Path;
use std::time::Duration;

pub(crate) use files::{file_read, file_write};
use jiff::tz::TimeZone;
use partwise_base::retry::RetryPolicy;
use partwise_base::{Result, error};
use partwise_data::calendar::Unit;
use partwise_expr::Expression;
use processes::processes;
pub(crate) use processes::select_items;

use crate::keys::{
    Every, JobKeys, Names, NotifyKeys, PartitionKeys, PauseWhile, ReadKeys, StepKeys, WriteColumns,
    WriteKeys, listed,
};
use crate::model::*;
use crate::notify::{Notify, Occasion, USUAL_STALLED_AFTER};
use crate::{FileSet, Grouping, MaxDeletes, OnMissing};

const DEFAULT_RETRY_FOR: Duration = Duration::from_secs(600);

impl JobKeys {
    pub fn zone(&self) -> Result<TimeZone> {
        let Some(name) = &self.timezone else {
            return Ok(TimeZone::UTC);
        };
        TimeZone::get(name).map_err(|_| {
            error!(
                Usage,
                "{name:?} is not a time zone; use a name like Asia/Seoul"
            )
        })
    }

    pub fn position(&self, step: &str) -> Option<usize> {
        self.steps.iter().position(|other| other.name == step)
    }

    /// The steps that one waits for directly.
    pub fn after(&self, step: usize) -> Vec<usize> {
        match &self.steps[step].after {
            Some(names) => names
                .list()
                .iter()
                .filter_map(|name| self.position(name))
                .collect(),
            None => step.checked_sub(1).into_iter().collect(),
        }
    }

    /// The steps, each after those that it waits for; or else a step that waits for itself.
    pub fn order(&self) -> Result<Vec<usize>, usize> {
        let count = self.steps.len();
        let mut followers = vec![Vec::new(); count];
        let mut waits = vec![0; count];
        for (step, waits) in waits.iter_mut().enumerate() {
            for earlier in self.after(step) {
                followers[earlier].push(step);
                *waits += 1;
            }
        }
        let mut ready: Vec<usize> = (0..count).filter(|&step| waits[step] == 0).collect();
        let mut order = Vec::new();
        while let Some(step) = ready.pop() {
            order.push(step);
            for &follower in &followers[step] {
                waits[follower] -= 1;
                if waits[follower] == 0 {
                    ready.push(follower);
                }
            }
        }
        let Some(mut stuck) = (0..count).find(|&step| waits[step] > 0) else {
            return Ok(order);
        };
        // That step may only follow a circle. Going back far enough leads into it.
        for _ in 0..count {
            stuck = self
                .after(stuck)
                .into_iter()
                .find(|&step| waits[step] > 0)
                .unwrap_or(stuck);
        }
        Err(stuck)
    }

    pub fn only_database(&self) -> Option<&String> {
        self.databases
            .keys()
            .next()
            .filter(|_| self.databases.len() == 1)
    }

    /// The database that a part of a step means: its own, the step's, or the job's only one.
    pub fn database<'a>(&'a self, step: &'a StepKeys, own: &'a Option<String>) -> Option<&'a str> {
        own.as_ref()
            .or(step.database.as_ref())
            .or(self.only_database())
            .map(String::as_str)
    }

    /// The database of `read`, `sql`, `assert` or `set`.
    pub fn source<'a>(&'a self, step: &'a StepKeys) -> Option<&'a str> {
        match &step.read {
            Some(read) if read.pattern().is_some() => None,
            Some(read) => self.database(step, &read.database),
            None => self.database(step, &None),
        }
    }

    /// The database of the writers.
    pub fn target<'a>(&'a self, step: &'a StepKeys) -> Option<&'a str> {
        let write = step.write.iter().find(|write| write.file.is_none())?;
        self.database(step, &write.database)
    }

    /// The database and the query of `pause_while`.
    pub fn pause_while<'a>(&'a self, step: &'a StepKeys) -> Option<(Option<&'a str>, &'a str)> {
        let (own, sql) = match step.pause_while.as_ref()? {
            PauseWhile::Query(sql) => (None, sql),
            PauseWhile::In { database, sql } => (database.as_deref(), sql),
        };
        let usual = self
            .target(step)
            .or(self.source(step))
            .or(self.database(step, &None));
        Some((own.or(usual), sql))
    }
}

impl ReadKeys {
    pub fn pattern(&self) -> Option<&str> {
        self.files.as_deref().or(self.paths.as_deref())
    }
}

impl WriteKeys {
    /// For aggregates, `columns` only lays out a file of fixed width.
    pub fn picked_columns(&self) -> Vec<String> {
        match &self.columns {
            Some(WriteColumns::Names(names)) => names.list().to_vec(),
            Some(WriteColumns::Fixed(layout)) if !self.aggregates() => {
                layout.keys().cloned().collect()
            }
            _ => Vec::new(),
        }
    }

    pub fn aggregates(&self) -> bool {
        self.group_by.is_some() || !self.aggregate.is_empty()
    }
}

/// For what the checks have made sure of. Only a store that was edited lacks it.
fn required(value: Option<&str>) -> Result<String> {
    value
        .map(String::from)
        .ok_or_else(|| error!(Permanent, "the stored job lacks a key"))
}

fn list(names: &Option<Names>) -> Option<Vec<String>> {
    names.as_ref().map(|names| names.list().to_vec())
}

fn notify(keys: &NotifyKeys, stalled_after: Duration) -> Result<Notify> {
    let on = match &keys.on {
        Some(words) => {
            let each = words.list().iter().map(|word| Occasion::from_word(word));
            each.collect::<Result<_>>()?
        }
        None => vec![Occasion::Failed],
    };
    Ok(Notify {
        on,
        url: keys.url.clone(),
        json: keys.json.clone(),
        headers: keys.headers.clone(),
        stalled_after: keys.stalled_after.map_or(stalled_after, |span| span.0),
    })
}

pub fn job(keys: &JobKeys, path: &Path) -> Result<Job> {
    let stem = || {
        path.file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    let steps = (0..keys.steps.len()).map(|position| step(keys, position));
    let stalled_after = keys
        .stalled_after
        .map_or(USUAL_STALLED_AFTER, |span| span.0);
    let notify = keys.notify.iter().map(|it| notify(it, stalled_after));
    Ok(Job {
        stalled_after,
        notify: notify.collect::<Result<_>>()?,
        name: keys.name.clone().unwrap_or_else(stem),
        zone: keys.zone()?,
        timeout: keys.timeout,
        overlap: keys.overlap,
        at_once: keys.at_once.unwrap_or(1),
        params: keys.params.clone(),
        databases: keys.databases.clone(),
        steps: steps.collect::<Result<_>>()?,
        order: keys
            .order()
            .map_err(|_| error!(Permanent, "a stored step waits for itself"))?,
    })
}

fn step(job: &JobKeys, position: usize) -> Result<Step> {
    let keys = &job.steps[position];
    let pause_while = match job.pause_while(keys) {
        Some((database, sql)) => Some(Query {
            database: required(database)?,
            sql: sql.into(),
        }),
        None => None,
    };
    // A command is not known to be safe to repeat.
    let default_attempts = if keys.command.is_some() { 1 } else { 3 };
    Ok(Step {
        name: keys.name.clone(),
        after: job.after(position),
        when: keys.when,
        work: work(job, keys)?,
        chunk: keys.chunk,
        retry: RetryPolicy {
            attempts: keys.attempts.unwrap_or(default_attempts).into(),
            retry_for: keys.retry_for.map_or(DEFAULT_RETRY_FOR, |span| span.0),
        },
        skip_limit: keys.skip_limit,
        rejects: keys.rejects.clone(),
        max_running: keys.max_running,
        rate: keys.rate,
        lock_timeout: keys.lock_timeout.map(|span| span.0),
        pause_while,
        timeout: keys.timeout,
    })
}

fn work(job: &JobKeys, step: &StepKeys) -> Result<Work> {
    if let Some(command) = &step.command {
        return Ok(Work::Command(command.clone()));
    }
    if let Some(keys) = &step.read {
        return Ok(Work::Rows(Box::new(RowsWork {
            read: read(keys, job.source(step))?,
            partitioning: partitioning(&step.partition.clone().unwrap_or_default()),
            processes: processes(job, step, keys)?,
            writes: step
                .write
                .iter()
                .map(|it| write(job, it))
                .collect::<Result<_>>()?,
            target: job.target(step).map(String::from),
            merge: step.merge.unwrap_or_default(),
            since: keys.since.clone().map(|column| Since {
                column,
                lag: keys.lag,
            }),
            is_a_move: keys.delete,
        })));
    }
    let database = required(job.source(step))?;
    if let Some(queries) = step.set.clone() {
        return Ok(Work::Set(SetWork { database, queries }));
    }
    if let Some(sql) = &step.assert {
        return Ok(Work::Assert(Query {
            database,
            sql: sql.clone(),
        }));
    }
    let partitioned = match &step.partition {
        Some(keys) => Some(PartitionedTable {
            table: required(keys.table.as_deref())?,
            filter: keys.filter.clone(),
            partitioning: partitioning(keys),
        }),
        None => None,
    };
    Ok(Work::Sql(SqlWork {
        database,
        statements: listed(&step.sql).to_vec(),
        partitioned,
    }))
}

/// For what the checks have read already.
fn reread<T>(parsed: Result<T, String>) -> Result<T> {
    parsed.map_err(|why| error!(Permanent, "{why}"))
}

fn partitioning(keys: &PartitionKeys) -> Partitioning {
    let cut = match (keys.size, keys.every) {
        (Some(width), _) => Cut::Width(width),
        (_, Some(Every::Hour)) => Cut::Period(Unit::Hour),
        (_, Some(Every::Day)) => Cut::Period(Unit::Day),
        (_, Some(Every::Week)) => Cut::Period(Unit::Week),
        (_, Some(Every::Month)) => Cut::Period(Unit::Month),
        (_, Some(Every::Year)) => Cut::Period(Unit::Year),
        (None, None) => Cut::Even { count: keys.count },
    };
    Partitioning {
        by: listed(&keys.by).to_vec(),
        cut,
    }
}

fn read(keys: &ReadKeys, database: Option<&str>) -> Result<Read> {
    let Some(pattern) = keys.pattern() else {
        let database = required(database)?;
        return Ok(match &keys.query {
            Some(sql) => Read::Query(Query {
                database,
                sql: sql.clone(),
            }),
            None => Read::Table(TableRead {
                database,
                table: required(keys.table.as_deref())?,
                select: list(&keys.select),
                filter: keys.filter.clone(),
            }),
        });
    };
    let files = FileSet {
        pattern: pattern.into(),
        allow_empty: keys.allow_empty,
        filter: keys.filter.clone(),
    };
    if keys.paths.is_some() {
        return Ok(Read::Paths(files));
    }
    Ok(Read::Files(Box::new(file_read(keys, files)?)))
}

fn write(job: &JobKeys, keys: &WriteKeys) -> Result<Write> {
    let target = match (&keys.file, &keys.sql) {
        (Some(path), _) => Target::File(file_write(job, keys, path)?),
        (_, Some(sql)) => Target::Sql(SqlWrite {
            statements: sql.list().to_vec(),
            rejects_missing: keys.on_missing == Some(OnMissing::Reject),
        }),
        (None, None) => Target::Table(TableWrite {
            table: required(keys.table.as_deref())?,
            mode: keys.mode,
            key: list(&keys.key),
            on_missing: keys.on_missing.clone().unwrap_or(OnMissing::Reject),
            filter: keys.filter.clone(),
            allow_empty: keys.allow_empty,
            max_deletes: reread(MaxDeletes::of(keys.max_deletes.as_ref()))?,
            create: keys.create,
        }),
    };
    let grouping = keys.aggregates().then(|| Grouping::of(keys)).transpose();
    let condition = keys.condition.as_deref().map(Expression::parse);
    Ok(Write {
        target,
        condition: reread(condition.transpose())?,
        columns: keys.picked_columns(),
        grouping: reread(grouping)?,
    })
}
