//! Which databases a run has been planned against.

use partwise_base::Result;

use super::Store;
use super::link::{StoreRow, args};
use crate::RunId;

#[derive(Clone, Debug)]
pub struct KnownDatabase {
    /// In the job's `[databases]`.
    pub name: String,
    /// Digests of where it was reached, and of what it said of itself.
    pub address: String,
    pub fingerprint: String,
}

impl Store {
    pub async fn databases(&self, run: RunId) -> Result<Vec<KnownDatabase>> {
        let known = |row: &StoreRow| {
            Ok(KnownDatabase {
                name: row.text("name")?,
                address: row.text("address")?,
                fingerprint: row.text("fingerprint")?,
            })
        };
        let sql = "SELECT * FROM partwise_database WHERE run = $1 ORDER BY name";
        self.rows(sql, args![run])
            .await?
            .iter()
            .map(known)
            .collect()
    }

    pub async fn note_database(&self, run: RunId, database: &KnownDatabase) -> Result<()> {
        let sql = "INSERT INTO partwise_database (run, name, address, fingerprint) VALUES ($1, $2, $3, $4)
                   ON CONFLICT (run, name) DO UPDATE SET address = $3, fingerprint = $4";
        let values = args![
            run,
            &database.name,
            &database.address,
            &database.fingerprint
        ];
        self.execute(sql, values).await.map(drop)
    }

    /// The first stamp that was given for a database which has been noted.
    pub async fn first_crash_stamp(
        &self,
        run: RunId,
        database: &str,
        stamp: &str,
    ) -> Result<Option<String>> {
        let sql = "UPDATE partwise_database SET crash_stamp = coalesce(crash_stamp, $3)
                   WHERE run = $1 AND name = $2 RETURNING crash_stamp";
        let rows = self.rows(sql, args![run, database, stamp]).await?;
        rows.first().map(|row| row.text("crash_stamp")).transpose()
    }
}
