//! Who is alive. One heartbeat keeps all of a process's runs and partitions.

use std::fs::File;
use std::time::Duration;

use partwise_base::Result;

use super::Store;
use super::link::args;
use crate::{ProcessId, Role, Token};

/// A process whose lease ended this long ago is forgotten.
const LONG_GONE_MS: i64 = 3_600_000;
/// A heartbeat this far in the future was made before the store's clock stepped back.
const CLOCK_SLACK_MS: i64 = 1000;

#[derive(Clone, Debug)]
pub struct Process {
    pub id: ProcessId,
    /// Host and process id.
    pub name: String,
    pub role: Role,
    pub slots: usize,
    pub lease: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Slots {
    pub total: usize,
    pub idle: usize,
}

/// Whether the process `q` has missed several heartbeats. Its lease may have some time to run.
pub(super) const IS_SILENT: &str = "q.seen < {now} - 5000 OR q.lease_until <= {now}";

/// SQL that is true while the process in a column is alive.
pub(super) fn alive(owner: &str) -> String {
    format!(
        "EXISTS (SELECT 1 FROM partwise_process q WHERE q.id = {owner} AND q.lease_until > {{now}})"
    )
}

impl Store {
    /// On one machine, the kernel tells of a death at once: it releases this lock.
    pub fn hold_lock(&self, process: &ProcessId) -> Result<Option<File>> {
        let Some(path) = self.lock_file(process) else {
            return Ok(None);
        };
        std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
        let file = File::create(path)?;
        file.lock()?;
        Ok(Some(file))
    }

    /// Removes the processes whose lock is free, and those long gone.
    pub async fn bury_dead(&self) -> Result<()> {
        let sql = "SELECT id, {now} - lease_until AS overdue, seen - {now} AS ahead
                   FROM partwise_process WHERE lease_until < {now} - $1 OR seen > {now} + $2 OR \
                   $3 = 1";
        let has_locks = self.file().is_some();
        for row in self
            .rows(sql, args![LONG_GONE_MS, CLOCK_SLACK_MS, has_locks])
            .await?
        {
            let id = ProcessId(row.text("id")?);
            let lock = self.lock_file(&id).and_then(|path| File::open(path).ok());
            let has_died = lock.is_some_and(|lock| lock.try_lock().is_ok());
            if has_died || row.int("overdue")? > LONG_GONE_MS {
                self.leave(&id).await?;
            } else if row.int("ahead")? > CLOCK_SLACK_MS {
                // Or a dead process would keep its work until the clock had caught up.
                let sql = "UPDATE partwise_process
                           SET lease_until = lease_until - seen + {now}, seen = {now}
                           WHERE id = $1 AND seen > {now}";
                self.execute(sql, args![&id]).await?;
            }
        }
        Ok(())
    }

    /// Renews the lease, and returns the claims that the store credits to the process.
    pub async fn heartbeat(&self, process: &Process, trouble: Option<&str>) -> Result<Vec<Token>> {
        let mut link = self.link().await?;
        let sql = "INSERT INTO partwise_process
                       (id, name, role, version, slots, trouble, started, seen, lease_until)
                   VALUES ($1, $2, $3, $4, $5, $6, {now}, {now}, {now} + $7)
                   ON CONFLICT (id) DO UPDATE
                   SET seen = excluded.seen, lease_until = excluded.lease_until, trouble = $6";
        let version = env!("CARGO_PKG_VERSION");
        let values = args![
            &process.id,
            &process.name,
            process.role.word(),
            version,
            process.slots as i64,
            trouble,
            process.lease
        ];
        link.execute(sql, values).await?;
        let sql = "SELECT DISTINCT token FROM partwise_partition
                   WHERE owner = $1 AND state = 'running'";
        let rows = link.rows(sql, args![&process.id]).await?;
        rows.iter()
            .map(|row| row.text("token").map(Token))
            .collect()
    }

    pub async fn leave(&self, process: &ProcessId) -> Result<()> {
        let sql = "UPDATE partwise_run SET owner = NULL,
                       touched = coalesce((SELECT seen FROM partwise_process WHERE id = $1), \
                       touched)
                   WHERE ended IS NULL AND owner = $1";
        self.execute(sql, args![process]).await?;
        self.execute("DELETE FROM partwise_process WHERE id = $1", args![process])
            .await?;
        if let Some(path) = self.lock_file(process) {
            let _ = std::fs::remove_file(path);
        }
        Ok(())
    }

    /// The slots of one process, or else those of the workers on the broker.
    pub async fn slots(&self, only: Option<&ProcessId>) -> Result<Slots> {
        let sql = "SELECT CAST(coalesce(sum(slots), 0) AS BIGINT) AS slots,
                          CAST(coalesce(sum((
                              SELECT count(DISTINCT token) FROM partwise_partition p
                              WHERE p.owner = q.id AND p.state = 'running')), 0) AS BIGINT) AS busy
                   FROM partwise_process q
                   WHERE lease_until > {now} AND (id = $1 OR $1 IS NULL AND role = 'worker')";
        let row = self
            .row(sql, args![only.map(|process| process.0.as_str())])
            .await?;
        let total = row.int("slots")? as usize;
        Ok(Slots {
            total,
            idle: total.saturating_sub(row.int("busy")? as usize),
        })
    }
}
