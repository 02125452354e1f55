//! Who is alive. One heartbeat keeps all of a process's runs and partitions.

use std::fs::File;
use std::time::Duration;

use super::Store;
use super::link::args;
use crate::Result;

#[derive(Clone, Debug)]
pub struct Process {
    pub id: String,
    /// Host and process id.
    pub name: String,
    pub role: &'static str,
    pub slots: usize,
    pub lease: Duration,
}

/// SQL that is true while the process in a column is alive.
pub(super) fn alive(owner: &str) -> String {
    format!(
        "EXISTS (SELECT 1 FROM partwise_process q WHERE q.id = {owner} AND q.lease_until > {{now}})"
    )
}

impl Store {
    /// On one machine, the kernel tells of a death at once: it releases this lock.
    pub fn hold_lock(&self, process: &str) -> Result<Option<File>> {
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
        let sql = "SELECT id, {now} - lease_until AS overdue FROM partwise_process WHERE lease_until < {now} - 3600000 OR $1 = 1";
        let suspects = self
            .link()
            .await?
            .rows(sql, args![self.file().is_some()])
            .await?;
        for row in suspects {
            let id: String = row.get("id")?;
            let lock = self.lock_file(&id).and_then(|path| File::open(path).ok());
            if lock.is_some_and(|lock| lock.try_lock().is_ok()) || row.int("overdue")? > 3_600_000 {
                self.leave(&id).await?;
            }
        }
        Ok(())
    }

    /// Renews the lease, and returns the tokens of the claims that the store credits to the process.
    pub async fn heartbeat(&self, process: &Process, trouble: Option<&str>) -> Result<Vec<String>> {
        let mut link = self.link().await?;
        let sql = "INSERT INTO partwise_process (id, name, role, version, slots, trouble, started, seen, lease_until)
                   VALUES ($1, $2, $3, $4, $5, $6, {now}, {now}, {now} + $7)
                   ON CONFLICT (id) DO UPDATE SET seen = excluded.seen, lease_until = excluded.lease_until, trouble = $6";
        let slots = process.slots as i64;
        let lease = process.lease.as_millis() as i64;
        link.execute(
            sql,
            args![
                &process.id,
                &process.name,
                process.role,
                env!("CARGO_PKG_VERSION"),
                slots,
                trouble,
                lease
            ],
        )
        .await?;
        let sql =
            "SELECT DISTINCT token FROM partwise_partition WHERE owner = $1 AND state = 'running'";
        link.rows(sql, args![&process.id])
            .await?
            .iter()
            .map(|row| row.get("token"))
            .collect()
    }

    pub async fn leave(&self, process: &str) -> Result<()> {
        let mut link = self.link().await?;
        let sql = "UPDATE partwise_run SET owner = NULL, touched = coalesce((SELECT seen FROM partwise_process WHERE id = $1), touched)
                   WHERE ended IS NULL AND owner = $1";
        link.execute(sql, args![process]).await?;
        link.execute("DELETE FROM partwise_process WHERE id = $1", args![process])
            .await?;
        self.lock_file(process).map(std::fs::remove_file);
        Ok(())
    }

    /// The slots of the workers on the broker, or else of one process: all of them, and the idle ones.
    pub async fn slots(&self, only: Option<&str>) -> Result<(usize, usize)> {
        let sql = "SELECT CAST(coalesce(sum(slots), 0) AS BIGINT) AS slots, CAST(coalesce(sum(
                       (SELECT count(DISTINCT token) FROM partwise_partition p WHERE p.owner = q.id AND p.state = 'running' AND p.part > 0)
                   ), 0) AS BIGINT) AS busy
                   FROM partwise_process q WHERE lease_until > {now} AND (id = $1 OR $1 IS NULL AND role = 'worker')";
        let row = self.link().await?.row(sql, args![only]).await?;
        Ok((
            row.int("slots")? as usize,
            (row.int("slots")? - row.int("busy")?).max(0) as usize,
        ))
    }
}
