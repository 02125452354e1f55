//! Real files, with a gap before and after each change in which it fails or its process dies.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use partwise_base::{Result, bail};
use partwise_files::{Draft, DraftName, FileEntry, LocalDisk, Pattern, Storage};
use tokio_util::sync::CancellationToken;

use crate::faults::Fault;
use crate::world::{try_world, world};
use crate::{audit, nemesis, trace};

#[derive(Default)]
pub struct Disk {
    /// A dead process cannot remove its drafts, as dropping them would.
    drafts_of_the_dead: RefCell<Vec<Box<dyn Draft>>>,
}

fn gap(action: &str, path: &Path) -> Result<()> {
    // The product reads a large file on several threads, and waits for them.
    let Some(world) = try_world() else {
        return Ok(());
    };
    let process = world.scheduler.current();
    let what = || format!("{action} {}", path.display());
    let fault = nemesis::strike(&process, action, &what, &[Fault::StorageError]);
    // A dead process runs on until its next await, and must do nothing on the way.
    if fault.is_some() || process.is_dead() {
        bail!(Transient, "the storage has failed");
    }
    trace::call(|| format!("{} > disk: {}", process.name, what()));
    Ok(())
}

fn change<T>(action: &str, path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    gap(action, path)?;
    let done = work()?;
    gap(&format!("after {action}"), path)?;
    Ok(done)
}

struct WatchedDraft {
    /// Until it is published or dropped.
    draft: Option<Box<dyn Draft>>,
    path: PathBuf,
    /// The run's UUID.
    run: String,
    death: CancellationToken,
}

impl WatchedDraft {
    fn draft(&mut self) -> &mut dyn Draft {
        &mut **self.draft.as_mut().expect("a draft that is not published")
    }
}

impl Drop for WatchedDraft {
    fn drop(&mut self) {
        if let Some(world) = try_world().filter(|_| self.death.is_cancelled()) {
            let mut kept = world.disk.drafts_of_the_dead.borrow_mut();
            kept.extend(self.draft.take());
        }
    }
}

impl Write for WatchedDraft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.draft().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.draft().flush()
    }
}

impl Draft for WatchedDraft {
    fn finish(&mut self) -> Result<u64> {
        change("finish", &self.path.clone(), || self.draft().finish())
    }

    fn publish(mut self: Box<Self>) -> Result<()> {
        change("publish", &self.path.clone(), || {
            self.draft.take().expect("a draft").publish()?;
            audit::after_publishing(&self.run, &self.path);
            Ok(())
        })
    }

    fn discard(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

pub struct Seam;

impl Storage for Seam {
    fn list(&self, pattern: &Pattern) -> Result<Vec<FileEntry>> {
        gap("list", &pattern.base)?;
        LocalDisk.list(pattern)
    }

    fn stat(&self, folder: &Path, name: &str) -> Result<Option<FileEntry>> {
        gap("stat", &folder.join(name))?;
        LocalDisk.stat(folder, name)
    }

    fn read(
        &self,
        path: &Path,
        version: &FileEntry,
        range: Range<u64>,
    ) -> Result<Box<dyn Read + Send>> {
        gap("read", path)?;
        LocalDisk.read(path, version, range)
    }

    fn put(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        change("put", path, || LocalDisk.put(path, bytes))
    }

    fn get(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        gap("get", path)?;
        LocalDisk.get(path)
    }

    fn delete(&self, path: &Path) -> Result<()> {
        change("delete", path, || LocalDisk.delete(path))
    }

    fn delete_folder(&self, folder: &Path) -> Result<()> {
        change("delete folder", folder, || LocalDisk.delete_folder(folder))
    }

    fn draft(&self, path: &Path, name: DraftName<'_>) -> Result<Box<dyn Draft>> {
        change("draft", path, || {
            let draft = WatchedDraft {
                draft: Some(LocalDisk.draft(path, name)?),
                path: path.into(),
                run: name.run.into(),
                death: world().scheduler.current().death.clone(),
            };
            Ok(Box::new(draft) as Box<dyn Draft>)
        })
    }

    fn drafts(&self, folder: &Path, depth: usize, run: &str) -> Result<Vec<PathBuf>> {
        gap("look for drafts in", folder)?;
        let mut drafts = LocalDisk.drafts(folder, depth, run)?;
        // The file system's own order would differ from one machine to the next.
        drafts.sort();
        Ok(drafts)
    }

    fn discard_draft(&self, draft: &Path) -> Result<()> {
        change("discard", draft, || LocalDisk.discard_draft(draft))
    }
}
