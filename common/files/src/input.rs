//! One version of one file, to be read: from a place on, unpacked, or here and there.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use partwise_base::{Result, bail, error};
use partwise_job::Packing;
use ring::digest::{Context, SHA256};

use crate::archive::Unzipping;
use crate::storage::changed_while_read;
use crate::{FileEntry, parallel, storage};

pub(crate) const READ_BYTES: usize = 256 << 10;
/// A small file is read in about so many pieces, so that its position tells how much of it is done.
const FEWEST_READS: u64 = 100;
const SMALLEST_READ: u64 = 4 << 10;
/// Real data shrinks by a tenth of this or less. Gzip is not held to it: it cannot pass 1,032.
const MOST_EXPANSION: u64 = 200;
const EXPANSION_FREE_BYTES: u64 = 100 << 20;

pub(crate) fn check_expansion(packed: u64, unpacked: u64) -> Result<()> {
    if unpacked > EXPANSION_FREE_BYTES.max(packed.saturating_mul(MOST_EXPANSION)) {
        bail!(
            Permanent,
            "it expands to more than {MOST_EXPANSION} times its size, as a zip bomb does; if it \
             is real data, unpack it first"
        );
    }
    Ok(())
}

#[derive(Clone)]
pub struct InputFile {
    pub entry: FileEntry,
    /// Of the file, or of its zip.
    path: PathBuf,
    position: Arc<AtomicU64>,
}

/// Stored bytes, which tell how far they have come.
struct Counting {
    bytes: Box<dyn Read + Send>,
    offset: u64,
    position: Arc<AtomicU64>,
    largest_read: usize,
}

impl Read for Counting {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        parallel::check_still_wanted()?;
        let most = into.len().min(self.largest_read);
        let len = self.bytes.read(&mut into[..most])?;
        self.offset += len as u64;
        self.position.store(self.offset, Relaxed);
        Ok(len)
    }
}

/// Gives a decoder's errors their cause, and stops one that expands without end.
struct Unpacking {
    bytes: Box<dyn Read + Send>,
    name: &'static str,
    /// The size of the packed file, where it limits the expansion.
    packed: Option<u64>,
    unpacked: u64,
}

impl Read for Unpacking {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.bytes.read(into).map_err(|cause| {
            let is_of_storage = cause.raw_os_error().is_some()
                || cause
                    .get_ref()
                    .is_some_and(|it| it.is::<partwise_base::Error>());
            if is_of_storage {
                return cause;
            }
            let name = self.name;
            let advice = "fetch the file again";
            error!(
                Permanent,
                "the {name} data is cut short or damaged ({cause}); {advice}"
            )
            .into()
        })?;
        self.unpacked += len as u64;
        if let Some(packed) = self.packed {
            check_expansion(packed, self.unpacked)?;
        }
        Ok(len)
    }
}

/// The SHA-256 of a file's unpacked bytes.
pub struct Digests {
    pub whole: String,
    pub bytes: u64,
    /// Of its first so many bytes, for each length that was asked for and that it has.
    pub of_starts: Vec<String>,
    /// From before it was read.
    pub change_stamp: Option<i64>,
}

impl InputFile {
    pub fn new(folder: &Path, entry: &FileEntry) -> Self {
        Self {
            path: folder.join(entry.stored_name()),
            entry: entry.clone(),
            position: Arc::default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.entry.name
    }

    pub fn is_packed(&self) -> bool {
        self.entry.member.is_some() || Packing::of(self.name()).0.is_some()
    }

    /// How far into its stored bytes the reading has come, for a progress bar.
    pub fn position(&self) -> u64 {
        self.position.load(Relaxed)
    }

    pub(crate) fn set_position(&self, offset: u64) {
        self.position.store(offset, Relaxed);
    }

    /// A bucket refuses to give another version. A disk has to be asked.
    pub fn check_unchanged(&self) -> Result<()> {
        if storage::is_in_a_bucket(&self.path) {
            return Ok(());
        }
        let folder = self.path.parent().unwrap_or(&self.path);
        match storage(&self.path).stat(folder, &storage::file_name(&self.path))? {
            Some(found) if found.is_same_version(&self.entry) => Ok(()),
            _ => Err(changed_while_read()),
        }
    }

    /// Some of its stored bytes. Those of a zip's member count from its own start.
    pub(crate) fn range(&self, range: Range<u64>) -> Result<Box<dyn Read + Send>> {
        let start = self.entry.member.as_ref().map_or(0, |it| it.offset);
        let in_storage = start + range.start..start.saturating_add(range.end);
        Ok(Box::new(Counting {
            bytes: storage(&self.path).read(&self.path, &self.entry, in_storage)?,
            offset: range.start,
            position: self.position.clone(),
            largest_read: (self.entry.stored_bytes() / FEWEST_READS).max(SMALLEST_READ) as usize,
        }))
    }

    /// All of it, unpacked.
    pub(crate) fn stream(&self) -> Result<Box<dyn Read + Send>> {
        let unpacking = |name, packed, bytes| -> Box<dyn Read + Send> {
            Box::new(Unpacking {
                bytes,
                name,
                packed,
                unpacked: 0,
            })
        };
        let size = self.entry.stored_bytes();
        let mut bytes = self.range(0..size)?;
        if let Some(member) = &self.entry.member {
            bytes = unpacking("zip", None, Box::new(Unzipping::new(bytes, member)));
        }
        let buffered = |bytes| BufReader::with_capacity(READ_BYTES, bytes);
        Ok(match Packing::of(self.name()).0 {
            None => bytes,
            Some(Packing::Gzip) => {
                // Two layers would multiply their ratios.
                let packed = self.entry.member.as_ref().map(|_| size);
                unpacking(
                    "gzip",
                    packed,
                    Box::new(MultiGzDecoder::new(buffered(bytes))),
                )
            }
            Some(Packing::Zstd) => {
                let decoder = zstd::Decoder::with_buffer(buffered(bytes))?;
                unpacking("zstd", Some(size), Box::new(decoder))
            }
            Some(Packing::Zip) => bail!(Permanent, "a zip in a zip is not opened; unpack it first"),
        })
    }

    pub(crate) fn stored(&self) -> Seekable {
        Seekable {
            len: self.entry.bytes,
            place: Place::Stored(Self {
                position: Arc::default(),
                ..self.clone()
            }),
        }
    }

    /// For formats whose directory is at their end. A packed file goes to a temporary one first.
    pub(crate) fn seekable(&self) -> Result<Seekable> {
        if !self.is_packed() {
            return Ok(self.stored());
        }
        let mut file = tempfile::tempfile()?;
        Ok(Seekable {
            len: io::copy(&mut self.stream()?, &mut file)?,
            place: Place::Temporary(Arc::new(file)),
        })
    }

    /// For a plain file. UTF-16 may have a zero after the line's end, and old systems a SUB.
    pub fn ends_a_line(&self) -> Result<bool> {
        let size = self.entry.bytes;
        let end = self.stored().bytes(size.saturating_sub(2)..size)?;
        Ok(matches!(
            end[..],
            [] | [.., b'\n' | b'\r' | 0x1a] | [b'\n' | b'\r', 0]
        ))
    }

    /// On a disk: when its inode last changed, in nanoseconds. A tool that keeps a file's size and
    /// modified time cannot keep this.
    pub fn change_stamp(&self) -> Option<i64> {
        let metadata = self.path.metadata().ok()?;
        Some(
            metadata
                .ctime()
                .wrapping_mul(1_000_000_000)
                .wrapping_add(metadata.ctime_nsec()),
        )
    }

    /// `starts` are lengths, in rising order.
    pub fn digests(&self, starts: &[u64]) -> Result<Digests> {
        let change_stamp = self.change_stamp();
        let mut stream = self.stream()?;
        let mut hash = Context::new(&SHA256);
        let mut buffer = vec![0; READ_BYTES];
        let mut starts = starts.iter().peekable();
        let mut of_starts = Vec::new();
        let mut bytes = 0;
        loop {
            while starts.next_if(|start| **start <= bytes).is_some() {
                of_starts.push(hex::encode(hash.clone().finish()));
            }
            let room = starts.peek().map_or(u64::MAX, |start| **start - bytes);
            let len = stream.read(&mut buffer[..room.min(READ_BYTES as u64) as usize])?;
            if len == 0 {
                self.check_unchanged()?;
                return Ok(Digests {
                    whole: hex::encode(hash.finish()),
                    bytes,
                    of_starts,
                    change_stamp,
                });
            }
            hash.update(&buffer[..len]);
            bytes += len as u64;
        }
    }
}

#[derive(Clone)]
enum Place {
    Stored(InputFile),
    Temporary(Arc<File>),
}

/// A file whose bytes can be had in any order.
#[derive(Clone)]
pub(crate) struct Seekable {
    pub len: u64,
    place: Place,
}

impl Seekable {
    pub fn bytes(&self, range: Range<u64>) -> Result<Bytes> {
        if range.start > range.end || range.end > self.len {
            bail!(
                Permanent,
                "it points past its own end, so it is cut short or damaged; fetch the file again"
            );
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        match &self.place {
            Place::Stored(input) => input.range(range)?.read_exact(&mut bytes)?,
            Place::Temporary(file) => file.read_exact_at(&mut bytes, range.start)?,
        }
        Ok(bytes.into())
    }

    pub fn reader(&self) -> Window {
        self.window(self.len)
    }

    /// A reader that reads ahead no further than `end`.
    pub fn window(&self, end: u64) -> Window {
        Window {
            file: self.clone(),
            end: end.min(self.len),
            start: 0,
            held: Bytes::new(),
            offset: 0,
        }
    }
}

/// Reads ahead, since each request to a bucket takes time whatever its size.
#[derive(Clone)]
pub struct Window {
    file: Seekable,
    end: u64,
    /// Where `held` begins.
    start: u64,
    held: Bytes,
    offset: u64,
}

impl Window {
    const BYTES: u64 = 1 << 20;

    pub fn len(&self) -> u64 {
        self.file.len
    }

    /// All that it holds from an offset on, which is at least so many bytes.
    pub fn hold(&mut self, offset: u64, least: u64) -> Result<Bytes> {
        let needed = offset.saturating_add(least);
        if offset < self.start || needed > self.start + self.held.len() as u64 {
            // Some more than is needed, since what follows is usually wanted next.
            let ahead = needed.saturating_add(Self::BYTES).min(self.end);
            self.held = self.file.bytes(offset..ahead.max(needed))?;
            self.start = offset;
        }
        Ok(self.held.slice((offset - self.start) as usize..))
    }
}

impl Read for Window {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.offset >= self.end {
            return Ok(0);
        }
        let len = self.hold(self.offset, 1)?.as_ref().read(into)?;
        self.offset += len as u64;
        Ok(len)
    }
}

impl Seek for Window {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let offset = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(by) => self.file.len.checked_add_signed(by),
            SeekFrom::Current(by) => self.offset.checked_add_signed(by),
        };
        self.offset = offset.ok_or(ErrorKind::UnexpectedEof)?;
        Ok(self.offset)
    }
}
