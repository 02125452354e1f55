//! What the store knows of users' files: those that a step reads, and those that it has published.

use std::collections::BTreeMap;

use partwise_base::Result;
use partwise_files::FileEntry;
use serde::{Deserialize, Serialize};

use super::claims::hold;
use super::link::{Link, StoreRow, args};
use super::receipts::change_receipts;
use super::{Driving, Held, Store};
use crate::StepId;
use crate::receipts::Changes;

const ROWS_PER_STATEMENT: usize = 5000;

/// A stored file that a step is to move, or that has changed since the step was planned. Its JSON
/// is a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepFile {
    /// The one that is read.
    pub version: FileEntry,
    /// Whether it went away before any of it was written, so that the step goes on without it.
    pub is_withdrawn: bool,
    pub is_to_move: bool,
    /// Its name in the folder of `move_to`, which is noted before it is moved.
    pub moved_to: Option<String>,
}

pub struct PublishedFile {
    /// From the folder that its writer's pattern starts in.
    pub name: String,
    pub bytes: u64,
    pub plan_id: String,
}

pub(super) async fn save_files(link: &mut Link, step: StepId, files: &[StepFile]) -> Result<()> {
    // SQLite needs the WHERE to tell the conflict's ON from a join's.
    let sql = "INSERT INTO partwise_file (step, name, file)
               SELECT $2, value ->> 0, value ->> 1 FROM {each}($1) WHERE 1 = 1
               ON CONFLICT (step, name) DO UPDATE SET file = excluded.file";
    for some in files.chunks(ROWS_PER_STATEMENT) {
        let mut rows = Vec::new();
        for file in some {
            rows.push((&file.version.name, serde_json::to_string(file)?));
        }
        link.execute(sql, args![&serde_json::to_string(&rows)?, step])
            .await?;
    }
    Ok(())
}

impl Store {
    /// By name.
    pub async fn step_files(&self, step: StepId) -> Result<BTreeMap<String, StepFile>> {
        let sql = "SELECT name, file FROM partwise_file WHERE step = $1";
        let entry = |row: &StoreRow| Ok((row.text("name")?, row.json("file")?));
        self.rows(sql, args![step])
            .await?
            .iter()
            .map(entry)
            .collect()
    }

    pub async fn save_files(
        &self,
        driving: &Driving,
        step: StepId,
        files: &[StepFile],
    ) -> Result<()> {
        let mut link = self.drive(driving).await?;
        save_files(&mut link, step, files).await?;
        link.commit().await
    }

    /// Where a step has moved a file, or else the first later run of the same step that has.
    pub async fn moved_to(&self, step: StepId, name: &str) -> Result<Option<String>> {
        let sql = "SELECT f.file FROM partwise_step own
                   JOIN partwise_run mine ON mine.id = own.run
                   JOIN partwise_run r ON r.job = mine.job AND r.id >= mine.id
                   JOIN partwise_step s ON s.run = r.id AND s.name = own.name
                   JOIN partwise_file f ON f.step = s.id AND f.name = $2
                   WHERE own.id = $1 ORDER BY r.id";
        for row in self.rows(sql, args![step, name]).await? {
            if let Some(name) = row.json::<StepFile>("file")?.moved_to {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    pub async fn published(&self, writer: &str) -> Result<Vec<PublishedFile>> {
        let sql = "SELECT name, bytes, plan_id FROM partwise_published WHERE writer = $1";
        let file = |row: &StoreRow| {
            Ok(PublishedFile {
                name: row.text("name")?,
                bytes: row.int("bytes")? as u64,
                plan_id: row.text("plan_id")?,
            })
        };
        self.rows(sql, args![writer])
            .await?
            .iter()
            .map(file)
            .collect()
    }

    /// Before files get their names: notes each one's writer, name and size, so that a later try
    /// knows them for the step's own. With `once`, the receipts say at once that this is under way.
    pub async fn note_publishing(
        &self,
        held: &Held,
        plan_id: &str,
        files: &[(&str, String, u64)],
        receipts: Option<&Changes>,
    ) -> Result<()> {
        let sql = "INSERT INTO partwise_published (writer, name, bytes, plan_id)
                   SELECT value ->> 0, value ->> 1, CAST(value ->> 2 AS BIGINT), $2
                   FROM {each}($1) WHERE 1 = 1 ON CONFLICT DO NOTHING";
        let mut link = self.begin().await?;
        hold(&mut link, held).await?;
        for some in files.chunks(ROWS_PER_STATEMENT) {
            link.execute(sql, args![&serde_json::to_string(some)?, plan_id])
                .await?;
        }
        if let Some(receipts) = receipts {
            change_receipts(&mut link, receipts).await?;
        }
        link.commit().await
    }

    /// Forgets a writer's files, but for those of one plan.
    pub async fn forget_published(&self, writer: &str, kept_plan: Option<&str>) -> Result<()> {
        let sql = "DELETE FROM partwise_published
                   WHERE writer = $1 AND plan_id <> coalesce($2, '-')";
        self.execute(sql, args![writer, kept_plan]).await.map(drop)
    }
}
