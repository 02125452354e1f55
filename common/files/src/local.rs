//! Files on a disk that this process has mounted.

use std::fs::{File, Permissions};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use partwise_base::{Context, Result, error};
use partwise_data::calendar;
use tempfile::TempPath;

use crate::{Draft, DraftName, FileEntry, Pattern, Storage, is_gzip};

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

    fn draft(&self, path: &Path, run: &str) -> Result<Box<dyn Draft>> {
        let folder = folder_of(path);
        std::fs::create_dir_all(folder)?;
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let start = DraftName::start(&file_name, run);
        // A drop folder may allow no listing.
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let earlier = entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(&start))
            .map(|entry| entry.path())
            .collect();
        let (file, hidden) = tempfile::Builder::new()
            .prefix(&start)
            .suffix(DraftName::END)
            // As for any new file, less the umask. A temporary one would be private.
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?
            .into_parts();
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

    fn discard_drafts(&self, folder: &Path, depth: usize, run: &str) -> Result<()> {
        let entries = match folder.read_dir() {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
            entries => entries.at(|| folder.display())?,
        };
        for entry in entries {
            let entry = entry?;
            if DraftName::is_of_run(&entry.file_name().to_string_lossy(), run) {
                // Its writer may be removing it at this moment.
                let _ = std::fs::remove_file(entry.path());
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
    fn discard_earlier(&mut self) {
        for path in self.earlier.drain(..) {
            // Its writer may be removing it at this moment.
            let _ = std::fs::remove_file(path);
        }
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
            .map_err(|failed| failed.error)?;
        // The new name is durable only once its folder is.
        Ok(File::open(folder_of(&self.path))?.sync_all()?)
    }
}
