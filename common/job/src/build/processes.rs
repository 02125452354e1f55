//! From the keys of `process`, and the `where` and `select` of files, to a step's processors.

use std::time::Duration;

use partwise_base::Result;
use partwise_data::spelling::same_name;
use partwise_expr::{Expression, SelectItem};
use partwise_syntax::{Argument, Term};

use super::{required, reread};
use crate::keys::{ExecKeys, JobKeys, ProcessKeys, ReadKeys, StepKeys};
use crate::{BatchProgram, Lookup, LookupSource, Process};

const DEFAULT_BATCH: u32 = 1000;
const DEFAULT_SILENCE: Duration = Duration::from_secs(60);

/// The items of a `select` in Partwise's SQL.
pub(crate) fn select_items(texts: &[String]) -> Result<Vec<SelectItem>, String> {
    let mut items = Vec::new();
    for text in texts {
        // Any word that stands alone is a column's name, `order` too.
        match Term::parse(text) {
            Some(Term {
                function: None,
                argument: Argument::Column(name),
                alias: None,
            }) => items.push(SelectItem::Named {
                value: Expression::column(&name),
                name,
            }),
            _ => items.extend(SelectItem::parse(text)?),
        }
    }
    let mut names: Vec<&str> = Vec::new();
    for (index, item) in items.iter().enumerate() {
        match item {
            SelectItem::All if items[..index].contains(item) => {
                return Err("\"*\" stands twice".into());
            }
            SelectItem::All => {}
            SelectItem::Named { name, .. } if names.iter().any(|it| same_name(it, name)) => {
                return Err(format!("two columns are named {name}; rename one with AS"));
            }
            SelectItem::Named { name, .. } => names.push(name),
        }
    }
    if items.is_empty() {
        return Err("it names no column".into());
    }
    Ok(items)
}

fn process(job: &JobKeys, step: &StepKeys, keys: ProcessKeys) -> Result<Process> {
    Ok(match keys {
        ProcessKeys::Where(text) => Process::Where(reread(Expression::parse(&text))?),
        ProcessKeys::Select(texts) => Process::Select(reread(select_items(texts.list()))?),
        ProcessKeys::Lookup(keys) => Process::Lookup(Lookup {
            database: required(job.database(step, &keys.database))?,
            source: match keys.query {
                Some(sql) => LookupSource::Query(sql),
                None => LookupSource::Table(required(keys.table.as_deref())?),
            },
            on: keys.on,
            into: keys.into,
            on_missing: keys.on_missing,
        }),
        ProcessKeys::Http(http) => Process::Http(http),
        ProcessKeys::Download(download) => Process::Download(download),
        ProcessKeys::DeleteFile(delete) => Process::DeleteFile(delete),
        ProcessKeys::Exec(ExecKeys::ByLine(command)) => Process::Exec(command),
        ProcessKeys::Exec(ExecKeys::ByBatch {
            command,
            batch,
            timeout,
        }) => Process::BatchProgram(BatchProgram {
            command,
            batch: batch.unwrap_or(DEFAULT_BATCH) as usize,
            timeout: timeout.map_or(DEFAULT_SILENCE, |span| span.0),
        }),
        ProcessKeys::Rust(name) => Process::Rust(name),
    })
}

pub(super) fn processes(job: &JobKeys, step: &StepKeys, read: &ReadKeys) -> Result<Vec<Process>> {
    let mut all = Vec::new();
    if read.pattern().is_some() {
        all.extend(read.filter.clone().map(ProcessKeys::Where));
        all.extend(read.select.clone().map(ProcessKeys::Select));
    }
    all.extend(step.process.iter().cloned());
    all.into_iter().map(|it| process(job, step, it)).collect()
}
