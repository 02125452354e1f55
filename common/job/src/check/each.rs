//! The checks of a parameter's `each`.

use jiff::tz::TimeZone;

use super::{At, Checked, check_database, check_reading};
use crate::keys::{JobKeys, Param};
use crate::{Each, Now, each_value, params};

pub(super) fn check_each(job: &JobKeys, param: &Param, zone: &TimeZone, at: &At) -> Checked {
    let Some(each) = &param.each else {
        return Ok(());
    };
    at.refuse_if(
        param.default.is_some(),
        "`each` gives the values, so `default` would never count; take one of them out",
    )?;
    let now = Now::at(jiff::Timestamp::UNIX_EPOCH, zone);
    match each {
        Each::List(values) => {
            at.refuse_if(values.is_empty(), "`each` lists no value")?;
            for value in values.iter().map(ToString::to_string) {
                params::parse(param.kind, &value, now, zone)
                    .map_err(|why| at.fault(format!("{value:?} {why}")))?;
            }
            Ok(())
        }
        Each::Range(range) => {
            let Some((first, last)) = range.split_once("..") else {
                return Err(at.fault(
                    "`each` is a list, a range such as \"1..12\", or { database, sql } for a query",
                ));
            };
            // Which end comes first may depend on the day, so each is read by itself.
            for end in [first, last] {
                each_value(param.kind, &format!("{end}..{end}"), now, zone)
                    .map_err(|why| at.fault(format!("{range:?} {why}")))?;
            }
            Ok(())
        }
        Each::Query { database, sql } => {
            let database = database.as_ref().or(job.only_database());
            let database = database.map(String::as_str);
            check_database(job, database, at)?;
            check_reading(job, database, sql, at)
        }
    }
}
