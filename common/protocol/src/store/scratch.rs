//! `--scratch`: a folder or a bucket that has a run's blobs, while the store has only their rows.
//!
//! The run notes the place before any blob goes there, so every process finds them whatever its own
//! setting is, and so does the clean-up. No name is used twice, so a frozen writer harms nothing.

use std::path::{Path, PathBuf};

use partwise_base::{Context, Result, error};
use partwise_files::{off_thread, resolve, storage};

use super::Store;
use super::link::{StoreRow, args};
use crate::{RunId, StepId};

/// The run's own folder there.
fn folder(row: &StoreRow) -> Result<Option<PathBuf>> {
    let place: Option<String> = row.get("scratch")?;
    let name = format!("partwise-{}", row.text("uuid")?);
    Ok(place.map(|place| Path::new(&place).join(name)))
}

impl Store {
    /// A relative path starts at the current folder.
    pub fn with_scratch(self, place: Option<&str>) -> Result<Self> {
        let Some(place) = place else { return Ok(self) };
        let path = resolve(&std::env::current_dir()?, place).at(|| "--scratch")?;
        let scratch = Some(path.to_string_lossy().into());
        Ok(Self { scratch, ..self })
    }

    async fn scratch_of_step(&self, step: StepId) -> Result<Option<PathBuf>> {
        let sql = "SELECT r.scratch, r.uuid FROM partwise_run r
                   JOIN partwise_step s ON s.run = r.id WHERE s.id = $1";
        let of_run = folder(&self.row(sql, args![step]).await?)?;
        Ok(of_run.map(|folder| folder.join(step.0.to_string())))
    }

    /// Returns the blob's name there, or `None` if the run keeps its blobs in the store.
    pub(super) async fn put_in_scratch(
        &self,
        step: StepId,
        bytes: &[u8],
    ) -> Result<Option<String>> {
        let mut folder = self.scratch_of_step(step).await?;
        if let Some(own) = self.scratch.as_deref().filter(|_| folder.is_none()) {
            let sql = "UPDATE partwise_run SET scratch = $2
                       WHERE scratch IS NULL AND id = (SELECT run FROM partwise_step WHERE id = $1)";
            self.execute(sql, args![step, own]).await?;
            folder = self.scratch_of_step(step).await?;
        }
        let Some(folder) = folder else {
            return Ok(None);
        };
        let name = self.env().random_id().simple().to_string();
        let path = folder.join(&name);
        storage(&path)
            .put(&path, bytes)
            .at(|| format!("--scratch: {}", path.display()))?;
        Ok(Some(name))
    }

    pub(super) async fn get_from_scratch(&self, step: StepId, name: &str) -> Result<Vec<u8>> {
        let path = self
            .scratch_of_step(step)
            .await?
            .unwrap_or_default()
            .join(name);
        let bytes = storage(&path).get(&path).at(|| path.display())?;
        bytes.ok_or_else(|| {
            error!(
                Permanent[LostPartials],
                "the partial {} is missing; --scratch must be a bucket, or a folder that all \
                 workers share and nobody cleans. Run again to read the source anew",
                path.display()
            )
        })
    }

    /// Removes what one step has there, or the whole run.
    pub async fn clear_scratch(&self, run: RunId, step: Option<StepId>) -> Result<()> {
        let sql = "SELECT scratch, uuid FROM partwise_run WHERE id = $1";
        let Some(mut folder) = folder(&self.row(sql, args![run]).await?)? else {
            return Ok(());
        };
        folder.extend(step.map(|step| step.0.to_string()));
        off_thread(move || storage(&folder).delete_folder(&folder)).await
    }
}
