//! Files on a disk that this process has mounted.

use std::collections::BTreeSet;
use std::fs::{DirEntry, File};
use std::io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use partwise_base::{Context, Result, bail, error};
use partwise_data::calendar;
use tempfile::TempPath;

use super::{Draft, DraftName, FileEntry, Storage, changed_while_read, draft_is_gone};
use crate::Pattern;

pub struct LocalDisk;

fn entry(name: &str, metadata: &std::fs::Metadata) -> Result<FileEntry> {
    let modified = jiff::Timestamp::try_from(metadata.modified()?);
    Ok(FileEntry {
        name: name.into(),
        bytes: metadata.len(),
        modified: modified.map_or(0, calendar::from_instant),
        ..FileEntry::default()
    })
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("."))
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

/// A folder that is not there has none.
fn entries(folder: &Path) -> Result<impl Iterator<Item = io::Result<DirEntry>>> {
    let entries = unless_missing(folder.read_dir()).at(|| folder.display())?;
    Ok(entries.into_iter().flatten())
}

/// The files that are open for writing, in the processes that Linux lets this one see.
pub fn open_for_writing() -> BTreeSet<PathBuf> {
    let listed = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten();
    let links = listed("/proc".into()).flat_map(|process| listed(process.path().join("fd")));
    // A descriptor's link has the permissions with which the file was opened.
    let is_writable = |link: &DirEntry| {
        link.metadata()
            .is_ok_and(|it| it.permissions().mode() & 0o200 != 0)
    };
    let written = links.filter(is_writable);
    written.flat_map(|link| link.path().read_link()).collect()
}

impl Storage for LocalDisk {
    fn list(&self, pattern: &Pattern) -> Result<Vec<FileEntry>> {
        let base = glob::Pattern::escape(pattern.base.to_string_lossy().trim_end_matches('/'));
        let paths = glob::glob(&format!("{base}/{}", pattern.rest))
            .map_err(|cause| error!(Permanent, "{pattern} is not a pattern: {}", cause.msg))?;
        let mut files = Vec::new();
        for path in paths {
            let path = path.map_err(|cause| error!(Permanent, "{cause}"))?;
            let name = path.strip_prefix(&pattern.base).unwrap_or(&path).to_str();
            let name = name.ok_or_else(|| {
                error!(
                    Permanent,
                    "the name {} is not UTF-8; rename it",
                    path.display()
                )
            })?;
            if pattern.hides(name) {
                continue;
            }
            let metadata = path.metadata().at(|| path.display())?;
            if metadata.is_file() {
                files.push(entry(name, &metadata)?);
            }
        }
        Ok(files)
    }

    fn stat(&self, folder: &Path, name: &str) -> Result<Option<FileEntry>> {
        let metadata = unless_missing(folder.join(name).metadata())?;
        let of_a_file = metadata.filter(|it| it.is_file());
        of_a_file.map(|it| entry(name, &it)).transpose()
    }

    fn read(
        &self,
        path: &Path,
        version: &FileEntry,
        range: Range<u64>,
    ) -> Result<Box<dyn Read + Send>> {
        let mut file = File::open(path)?;
        if !entry("", &file.metadata()?)?.is_same_version(version) {
            return Err(changed_while_read());
        }
        file.seek(SeekFrom::Start(range.start))?;
        Ok(Box::new(file.take(range.end.saturating_sub(range.start))))
    }

    fn put(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        std::fs::create_dir_all(folder_of(path))?;
        let mut file = File::create(path)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        Ok(File::open(folder_of(path))?.sync_all()?)
    }

    fn get(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        Ok(unless_missing(std::fs::read(path))?)
    }

    fn delete(&self, path: &Path) -> Result<()> {
        let removed = unless_missing(std::fs::remove_file(path));
        removed.map(drop).at(|| path.display())
    }

    fn delete_folder(&self, folder: &Path) -> Result<()> {
        let removed = unless_missing(std::fs::remove_dir_all(folder));
        removed.map(drop).at(|| folder.display())
    }

    fn draft(&self, path: &Path, name: DraftName<'_>) -> Result<Box<dyn Draft>> {
        std::fs::create_dir_all(folder_of(path))?;
        let hidden = name.beside(path);
        let file = match File::create_new(&hidden) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => bail!(
                Permanent,
                "another of the step's files has this name, or one that the disk takes for the same, \
                 as it may if they differ only in letter case; give the files other names"
            ),
            created => created?,
        };
        Ok(Box::new(LocalDraft {
            file: Some(BufWriter::new(file)),
            hidden: TempPath::try_from_path(hidden)?,
            path: path.into(),
        }))
    }

    fn drafts(&self, folder: &Path, depth: usize, run: &str) -> Result<Vec<PathBuf>> {
        let mut drafts = Vec::new();
        for entry in entries(folder)? {
            let entry = entry?;
            if DraftName::file_of(&entry.file_name().to_string_lossy(), run).is_some() {
                drafts.push(entry.path());
            } else if depth > 0 && entry.file_type()?.is_dir() {
                drafts.extend(self.drafts(&entry.path(), depth - 1, run)?);
            }
        }
        Ok(drafts)
    }

    fn discard_draft(&self, draft: &Path) -> Result<()> {
        self.delete(draft)
    }
}

struct LocalDraft {
    /// Until it is finished.
    file: Option<BufWriter<File>>,
    hidden: TempPath,
    path: PathBuf,
}

impl LocalDraft {
    fn file(&mut self) -> io::Result<&mut BufWriter<File>> {
        self.file.as_mut().ok_or(ErrorKind::BrokenPipe.into())
    }
}

impl Write for LocalDraft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file()?.flush()
    }
}

impl Draft for LocalDraft {
    fn finish(&mut self) -> Result<u64> {
        self.flush()?;
        let file = self.file()?.get_ref();
        file.sync_all()?;
        let bytes = file.metadata()?.len();
        self.file = None;
        Ok(bytes)
    }

    fn discard(self: Box<Self>) -> Result<()> {
        Ok(())
    }

    fn publish(self: Box<Self>) -> Result<()> {
        self.hidden
            .persist(&self.path)
            .map_err(|failed| match failed.error.kind() {
                ErrorKind::NotFound => draft_is_gone(),
                _ => failed.error.into(),
            })?;
        // The new name is durable only once its folder is.
        Ok(File::open(folder_of(&self.path))?.sync_all()?)
    }
}
