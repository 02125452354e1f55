//! The checks of `process`. Its expressions are checked in `expressions.rs`.

use partwise_data::spelling::same_name;

use super::{At, Checked, check_arguments, check_database, check_reading, check_template};
use crate::keys::{ExecKeys, JobKeys, LookupKeys, ProcessKeys, StepKeys};

/// A source sends no more than this at a time.
const LARGEST_BATCH: u32 = 8192;

pub(super) fn check_process(
    job: &JobKeys,
    step: &StepKeys,
    process: &ProcessKeys,
    at: &At,
) -> Checked {
    let concurrency = match process {
        ProcessKeys::Where(_) | ProcessKeys::Select(_) | ProcessKeys::Rust(_) => None,
        ProcessKeys::Lookup(lookup) => return check_lookup(job, step, lookup, &at.key("lookup")),
        ProcessKeys::Exec(ExecKeys::ByLine(command)) => return check_arguments(job, command, at),
        ProcessKeys::Exec(ExecKeys::ByBatch { command, batch, .. }) => {
            let is_outside = batch.is_some_and(|rows| !(1..=LARGEST_BATCH).contains(&rows));
            at.refuse_if(is_outside, format!("`batch` is 1 to {LARGEST_BATCH}"))?;
            return check_arguments(job, command, at);
        }
        ProcessKeys::Download(download) => download.concurrency,
        ProcessKeys::DeleteFile(delete) => {
            check_template(job, &delete.root, at)?;
            delete.concurrency
        }
        ProcessKeys::Http(http) => {
            let method = http.method.as_deref().unwrap_or("GET");
            let is_word = !method.is_empty() && method.bytes().all(|b| b.is_ascii_alphabetic());
            at.refuse_if(!is_word, "`method` is no HTTP method")?;
            let is_rooted = |pointer: &String| pointer.is_empty() || pointer.starts_with('/');
            let cause = "a JSON pointer in `into` starts with a slash, as in \"/data/rate\"";
            at.refuse_if(!http.into.values().all(is_rooted), cause)?;
            http.concurrency
        }
    };
    let is_outside = concurrency.is_some_and(|count| !(1..=1024).contains(&count));
    at.refuse_if(is_outside, "`concurrency` is 1 to 1024")
}

fn check_lookup(job: &JobKeys, step: &StepKeys, lookup: &LookupKeys, at: &At) -> Checked {
    at.one_of("`lookup`", keys!(lookup; table, query))?;
    let database = job.database(step, &lookup.database);
    check_database(job, database, at)?;
    if let Some(query) = &lookup.query {
        check_reading(job, database, query, &at.key("query"))?;
    }
    at.key("on").refuse_if(
        lookup.on.is_empty(),
        "`on` names no column; write on = { row_column = \"table_column\" }",
    )?;
    let names: Vec<&String> = lookup.into.keys().collect();
    for (index, name) in names.iter().enumerate() {
        let is_second = names[..index].iter().any(|other| same_name(other, name));
        at.key("into")
            .refuse_if(is_second, format!("two columns are named {name}"))?;
    }
    Ok(())
}
