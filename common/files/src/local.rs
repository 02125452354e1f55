//! Files on a disk that this process has mounted.

use std::fs::{DirEntry, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use partwise_base::{Context, Result, error};
use partwise_data::calendar;
use tempfile::TempPath;

use crate::{Draft, DraftName, FileEntry, Pattern, Storage, draft_is_gone, is_gzip};

const PACKED_READ_BYTES: usize = 256 << 10;

pub struct LocalDisk;

fn entry(name: &str, metadata: &std::fs::Metadata) -> Result<FileEntry> {
    let modified = jiff::Timestamp::try_from(metadata.modified()?);
    Ok(FileEntry {
        name: name.into(),
        bytes: metadata.len(),
        modified: modified.map_or(0, calendar::from_instant),
    })
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("."))
}

fn file_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

/// A folder that is not there has none.
fn entries(folder: &Path) -> Result<impl Iterator<Item = io::Result<DirEntry>>> {
    let entries = match folder.read_dir() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
        entries => Some(entries.at(|| folder.display())?),
    };
    Ok(entries.into_iter().flatten())
}

fn drafts_of(path: &Path, run: &str) -> Result<Vec<PathBuf>> {
    let start = DraftName::start(&file_name(path), run);
    let mut drafts = Vec::new();
    for entry in entries(folder_of(path))? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(&start) {
            drafts.push(entry.path());
        }
    }
    Ok(drafts)
}

fn discard(draft: &Path) -> Result<()> {
    match std::fs::remove_file(draft) {
        // Its writer may have removed it at this moment.
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.at(|| draft.display()),
    }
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

    fn stat(&self, folder: &Path, name: &str) -> Result<FileEntry> {
        entry(name, &folder.join(name).metadata()?)
    }

    fn read(&self, path: &Path) -> Result<Box<dyn Read>> {
        let file = File::open(path)?;
        if !is_gzip(path) {
            return Ok(Box::new(file));
        }
        Ok(Box::new(MultiGzDecoder::new(BufReader::with_capacity(
            PACKED_READ_BYTES,
            file,
        ))))
    }

    fn draft(&self, path: &Path, name: DraftName<'_>) -> Result<Box<dyn Draft>> {
        std::fs::create_dir_all(folder_of(path))?;
        let earlier = drafts_of(path, name.run)?;
        let hidden = path.with_file_name(name.of(&file_name(path)));
        let file = File::create_new(&hidden)?;
        let hidden = TempPath::try_from_path(hidden)?;
        let output = if is_gzip(path) {
            Output::Gzip(Box::new(GzEncoder::new(
                file,
                flate2::Compression::default(),
            )))
        } else {
            Output::Plain(BufWriter::new(file))
        };
        Ok(Box::new(LocalDraft {
            output,
            hidden,
            path: path.into(),
            earlier,
        }))
    }

    fn discard_drafts_of(&self, path: &Path, run: &str) -> Result<()> {
        drafts_of(path, run)?
            .iter()
            .try_for_each(|draft| discard(draft))
    }

    fn discard_drafts(&self, folder: &Path, depth: usize, run: &str) -> Result<()> {
        for entry in entries(folder)? {
            let entry = entry?;
            if DraftName::is_of_run(&entry.file_name().to_string_lossy(), run) {
                discard(&entry.path())?;
            } else if depth > 0 && entry.file_type()?.is_dir() {
                self.discard_drafts(&entry.path(), depth - 1, run)?;
            }
        }
        Ok(())
    }
}

enum Output {
    Plain(BufWriter<File>),
    Gzip(Box<GzEncoder<File>>),
}

struct LocalDraft {
    output: Output,
    hidden: TempPath,
    path: PathBuf,
    earlier: Vec<PathBuf>,
}

impl LocalDraft {
    fn writer(&mut self) -> &mut dyn Write {
        match &mut self.output {
            Output::Plain(file) => file,
            Output::Gzip(file) => file,
        }
    }
}

impl Write for LocalDraft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer().flush()
    }
}

impl Draft for LocalDraft {
    fn discard_earlier(&mut self) -> Result<()> {
        self.earlier.drain(..).try_for_each(|draft| discard(&draft))
    }
    fn finish(&mut self) -> Result<()> {
        let file = match &mut self.output {
            Output::Plain(file) => file.flush().map(|()| file.get_ref()),
            Output::Gzip(file) => file.try_finish().map(|()| file.get_ref()),
        };
        Ok(file?.sync_all()?)
    }

    fn publish(self: Box<Self>) -> Result<()> {
        self.hidden
            .persist(&self.path)
            .map_err(|failed| match failed.error.kind() {
                io::ErrorKind::NotFound => draft_is_gone(),
                _ => failed.error.into(),
            })?;
        // The new name is durable only once its folder is.
        Ok(File::open(folder_of(&self.path))?.sync_all()?)
    }
}
