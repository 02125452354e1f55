//! Other sessions of ours: what they do, and how an earlier owner's is ended.

use partwise_base::Result;
use partwise_data::Value;

use super::session::label_number;
use super::{Postgres, SQL};
use crate::activity::{Activity, Trace};
use crate::connection::Connection;

/// A query for the server processes that hold an advisory lock.
fn holders(number: i64) -> String {
    format!(
        "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 \
         AND classid::bigint << 32 | objid::bigint = {number}"
    )
}

/// The earlier owner may have connected in either way. Behind a pooler its server process serves
/// others too, so that is ended only while it holds the lock of one of the owner's transactions.
pub async fn evict(database: &mut Postgres, label: &str) -> Result<()> {
    let ending = format!(" {label}");
    let sql = format!(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
         WHERE right(application_name, {}) = {};
         SELECT pg_terminate_backend(pid) FROM ({}) AS holder",
        ending.len(),
        SQL.text(&ending),
        holders(label_number(label))
    );
    database.execute(&sql).await.map(drop)
}

pub async fn activity(database: &mut Postgres, of: Trace) -> Result<Activity> {
    let process = match of {
        Trace::Process(number) => number.to_string(),
        Trace::Lock(number) => holders(number),
        Trace::None => return Ok(Activity::Working),
    };
    // The holder's statement is left out: it may hold other people's data.
    let sql = format!(
        "SELECT wait_event, (
             SELECT string_agg(concat('session ', pid, ' (',
                 concat_ws(', ', usename, nullif(application_name, ''), state), ')'), ' and ')
             FROM pg_stat_activity WHERE pid = ANY (pg_blocking_pids(own.pid)))
         FROM pg_stat_activity own WHERE pid IN ({process})"
    );
    let Some(row) = database.query(&sql).await?.pop() else {
        return Ok(Activity::Gone);
    };
    Ok(match (&*row[0].to_string(), &row[1]) {
        (_, Value::Text(by)) => Activity::Blocked { by: by.clone() },
        ("ClientRead", _) => Activity::Idle,
        ("ClientWrite", _) => Activity::Sending,
        _ => Activity::Working,
    })
}
