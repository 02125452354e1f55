//! The values of `--each`, and of a range in `each`.

use jiff::tz::TimeZone;
use partwise_data::{Cell, Value};

use crate::{Now, Type, params};

/// In one set.
pub const MOST_RUNS: usize = 100_000;

/// Reads `a,b,c`. Among integers and dates an item may be a range, `first..last`.
pub fn each_value(
    kind: Type,
    list: &str,
    now: Now<'_>,
    zone: &TimeZone,
) -> Result<Vec<String>, String> {
    let mut values = Vec::new();
    for item in list.split(',').map(str::trim) {
        if item.is_empty() {
            return Err("has an empty value".into());
        }
        let Some((first, last)) = item.split_once("..") else {
            values.push(item.into());
            continue;
        };
        let parse = |end: &str| {
            params::parse(kind, end, now, zone).map_err(|why| format!("has {end:?}, which {why}"))
        };
        let (first, last, spell): (i64, i64, fn(i64) -> String) =
            match (parse(first)?, parse(last)?) {
                (Value::Int(first), Value::Int(last)) => (first, last, |it| it.to_string()),
                (Value::Date(first), Value::Date(last)) => (first.into(), last.into(), |it| {
                    Cell::Date(it as i32).to_string()
                }),
                _ => return Err("is a range, which needs type = \"integer\" or \"date\"".into()),
            };
        if last < first {
            return Err("ends before it begins".into());
        }
        if last.abs_diff(first) >= MOST_RUNS.saturating_sub(values.len()) as u64 {
            return Err(format!("has more than {MOST_RUNS} values"));
        }
        values.extend((first..=last).map(spell));
    }
    Ok(values)
}
