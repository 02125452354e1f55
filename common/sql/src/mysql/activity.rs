//! What another session does.

use partwise_base::Result;

use super::MySql;
use crate::activity::Activity;
use crate::connection::Connection;

pub async fn activity(database: &mut MySql, session: i64) -> Result<Activity> {
    let sql =
        format!("SELECT command, state FROM information_schema.processlist WHERE id = {session}");
    let Some(row) = database.query(&sql).await?.pop() else {
        return Ok(Activity::Gone);
    };
    let state = row[1].to_string();
    if row[0].to_string() == "Sleep" {
        return Ok(Activity::Idle);
    }
    if state.contains("to net") || state.contains("to client") {
        return Ok(Activity::Sending);
    }
    // MariaDB and MySQL keep this in different places, and both need a privilege for it.
    let holders = [
        format!(
            "SELECT b.trx_mysql_thread_id FROM information_schema.innodb_lock_waits w \
                 JOIN information_schema.innodb_trx r ON r.trx_id = w.requesting_trx_id \
                 JOIN information_schema.innodb_trx b ON b.trx_id = w.blocking_trx_id \
                 WHERE r.trx_mysql_thread_id = {session}"
        ),
        format!("SELECT blocking_pid FROM sys.innodb_lock_waits WHERE waiting_pid = {session}"),
    ];
    for sql in holders {
        if let Some(row) = database.query(&sql).await.unwrap_or_default().pop() {
            return Ok(Activity::Blocked {
                by: format!("session {}", row[0]),
            });
        }
    }
    Ok(if state.contains("lock") {
        Activity::Blocked {
            by: "another session".into(),
        }
    } else {
        Activity::Working
    })
}
