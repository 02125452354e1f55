//! A partition's tries that ended in an error.
//!
//! They are lines in the partition's own row, so the statement that ends a try notes it too, and a
//! partition that gives way to a lock for hours keeps only its latest.

use serde::Serialize;

use super::status::moment;

const LONGEST_ERROR: usize = 400;
const LONGEST_LIST: usize = 4000;

#[derive(Clone, Debug, Serialize)]
pub struct FailedTry {
    pub attempt: i64,
    pub ended: String,
    pub worker: String,
    pub error: String,
}

/// The assignment that notes the present try. `error` is SQL.
pub(super) fn note(error: &str) -> String {
    let error = format!("replace(substr({error}, 1, {LONGEST_ERROR}), '\n', ' ')");
    let line =
        format!("(attempt - yields) || '\t' || {{now}} || '\t' || worker || '\t' || {error}");
    format!("tries = substr({line} || '\n' || tries, 1, {LONGEST_LIST})")
}

/// Newest first.
pub(super) fn parse(lines: &str) -> Vec<FailedTry> {
    let one = |line: &str| {
        // The oldest may have been cut short.
        let mut fields = line.strip_suffix('\n')?.splitn(4, '\t');
        Some(FailedTry {
            attempt: fields.next()?.parse().ok()?,
            ended: moment(fields.next()?.parse().ok()?),
            worker: fields.next()?.into(),
            error: fields.next()?.into(),
        })
    };
    lines.split_inclusive('\n').filter_map(one).collect()
}
