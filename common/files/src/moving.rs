//! Moves one version of a file, between any two storages, and replaces nothing.

use std::io;
use std::path::Path;

use partwise_base::{Result, failpoint};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use crate::storage::file_name;
use crate::{DraftName, FileEntry, InputFile, is_in_a_bucket, storage};

#[derive(Debug, PartialEq, Eq)]
pub enum Moved {
    Done,
    /// Another version is there now, and stays.
    HasChanged,
    /// Another file has the new name.
    NameIsTaken,
}

pub fn stat(path: &Path) -> Result<Option<FileEntry>> {
    storage(path).stat(path.parent().unwrap_or(path), &file_name(path))
}

fn is_version(path: &Path, version: &FileEntry) -> Result<bool> {
    Ok(stat(path)?.is_some_and(|found| found.is_same_version(version)))
}

fn rename(from: &Path, to: &Path) -> rustix::io::Result<()> {
    renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE)
}

/// `None` where a rename cannot do it, as between two disks.
fn by_renaming(from: &Path, version: &FileEntry, to: &Path) -> Result<Option<Moved>> {
    let folder = to.parent().unwrap_or(to);
    std::fs::create_dir_all(folder)?;
    match rename(from, to) {
        Err(Errno::XDEV | Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => return Ok(None),
        Err(Errno::EXIST) => return Ok(Some(Moved::NameIsTaken)),
        renamed => renamed.map_err(io::Error::from)?,
    }
    // A new version may have come between the last look and the rename.
    if !is_version(to, version)? {
        rename(to, from).map_err(io::Error::from)?;
        return Ok(Some(Moved::HasChanged));
    }
    std::fs::File::open(folder)?.sync_all()?;
    Ok(Some(Moved::Done))
}

/// Whether two files hold the same bytes.
fn are_equal(a: &InputFile, b: &InputFile) -> Result<bool> {
    Ok(a.entry.bytes == b.entry.bytes && a.digests(&[])?.whole == b.digests(&[])?.whole)
}

/// It may be repeated: the caller has chosen `to` when nothing was there, so the same bytes under
/// that name are an earlier try's. A file that is gone counts as moved.
pub fn move_file(
    folder: &Path,
    version: &FileEntry,
    to: &Path,
    name: DraftName<'_>,
) -> Result<Moved> {
    let from = folder.join(&version.name);
    let there = stat(to)?;
    match stat(&from)? {
        None => return Ok(Moved::Done),
        Some(found) if found.is_same_version(version) => {}
        Some(_) if there.as_ref().is_some_and(|it| it.bytes == version.bytes) => {
            return Ok(Moved::Done);
        }
        Some(_) => return Ok(Moved::HasChanged),
    }
    let input = InputFile::new(folder, version);
    if let Some(there) = there {
        if !are_equal(&input, &InputFile::new(to.parent().unwrap_or(to), &there))? {
            return Ok(Moved::NameIsTaken);
        }
    } else if !is_in_a_bucket(&from)
        && !is_in_a_bucket(to)
        && let Some(moved) = by_renaming(&from, version, to)?
    {
        return Ok(moved);
    } else {
        let mut draft = storage(to).draft(to, name)?;
        io::copy(&mut input.range(0..version.bytes)?, &mut draft)?;
        draft.finish()?;
        input.check_unchanged()?;
        if stat(to)?.is_some() {
            return Ok(Moved::NameIsTaken);
        }
        draft.publish()?;
        failpoint::reach("while-moving")?;
    }
    if is_version(&from, version)? {
        storage(&from).delete(&from)?;
    }
    Ok(Moved::Done)
}
