//! The members of a zip. Each is listed with its place, so that reading it needs no directory.

use std::io::{self, Read, Seek};
use std::path::Path;

use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use partwise_base::{Error, Result, bail, error};
use serde::{Deserialize, Serialize};
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use crate::input::check_expansion;
use crate::{FileEntry, InputFile};

/// Its JSON is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// How many bytes of the entry's name are the zip's.
    pub name_of_zip: usize,
    pub offset: u64,
    pub packed_bytes: u64,
    pub bytes: u64,
    pub is_deflated: bool,
    pub crc: u32,
}

pub fn damaged(cause: ZipError) -> Error {
    match cause {
        ZipError::Io(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => cause.into(),
        _ => error!(
            Permanent,
            "it is no zip, or is cut short or damaged ({cause}); fetch the file again"
        ),
    }
}

/// Refuses one that would expand without end, before any of it is unpacked.
pub fn open<R: Read + Seek>(file: R, bytes: u64) -> Result<ZipArchive<R>> {
    let mut zip = ZipArchive::new(file).map_err(damaged)?;
    let mut unpacked = 0u64;
    for index in 0..zip.len() {
        unpacked = unpacked.saturating_add(zip.by_index_raw(index).map_err(damaged)?.size());
    }
    check_expansion(bytes, unpacked)?;
    Ok(zip)
}

/// Those in a zip's directory. Of two that have one name, the library keeps only the last.
fn count_entries(mut file: impl Read + Seek, start: u64) -> io::Result<usize> {
    file.seek(io::SeekFrom::Start(start))?;
    let mut header = [0; 46];
    let mut count = 0;
    while file.read_exact(&mut header).is_ok() && header.starts_with(b"PK\x01\x02") {
        // Its name, its extra fields and its comment follow.
        let lengths = [28, 30, 32].map(|at| u16::from_le_bytes([header[at], header[at + 1]]));
        file.seek_relative(lengths.map(i64::from).iter().sum())?;
        count += 1;
    }
    Ok(count)
}

/// In order of name. Folders are left out, as are hidden files and those that macOS adds.
pub fn members(folder: &Path, archive: &FileEntry) -> Result<Vec<FileEntry>> {
    let stored = InputFile::new(folder, archive).stored();
    let mut zip = open(stored.reader(), archive.bytes)?;
    if count_entries(stored.reader(), zip.central_directory_start())? > zip.len() {
        bail!(Permanent, "it holds two files of one name; pack it again");
    }
    let mut members = Vec::new();
    for index in 0..zip.len() {
        let file = zip.by_index_raw(index).map_err(damaged)?;
        let name = file.name().map_err(damaged)?.replace('\\', "/");
        let is_hidden =
            |part: &str| part == "__MACOSX" || part.starts_with('.') && !matches!(part, "." | "..");
        if file.is_dir() || name.split('/').any(is_hidden) {
            continue;
        }
        if file.encrypted() {
            bail!(Permanent, "{name} needs a password; unpack the zip first");
        }
        let is_deflated = file.compression() == CompressionMethod::DEFLATE;
        if !is_deflated && file.compression() != CompressionMethod::STORE {
            bail!(
                Permanent,
                "{name} is packed by another method than deflate; unpack the zip first"
            );
        }
        members.push(FileEntry {
            name: format!("{}/{name}", archive.name),
            member: Some(Member {
                name_of_zip: archive.name.len(),
                offset: file.data_start().unwrap_or_default(),
                packed_bytes: file.compressed_size(),
                bytes: file.size(),
                is_deflated,
                crc: file.crc32(),
            }),
            ..archive.clone()
        });
    }
    members.sort_by(|a, b| a.name.cmp(&b.name));
    if let Some(pair) = members.windows(2).find(|pair| pair[0].name == pair[1].name) {
        bail!(Permanent, "it holds {} twice; rename one", pair[0].name);
    }
    Ok(members)
}

/// A member's bytes, held against the size and the checksum that the zip states.
pub struct Unzipping {
    bytes: CrcReader<Box<dyn Read + Send>>,
    left: u64,
    crc: u32,
}

impl Unzipping {
    pub fn new(packed: Box<dyn Read + Send>, member: &Member) -> Self {
        let bytes = match member.is_deflated {
            true => Box::new(DeflateDecoder::new(packed)),
            false => packed,
        };
        Self {
            bytes: CrcReader::new(bytes),
            left: member.bytes,
            crc: member.crc,
        }
    }
}

impl Read for Unzipping {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let invalid = |why| io::Error::new(io::ErrorKind::InvalidInput, why);
        let len = self.bytes.read(into)?;
        let left = self.left.checked_sub(len as u64);
        self.left = left.ok_or_else(|| invalid("it expands past its stated size"))?;
        let has_ended = self.left == 0 || len == 0 && !into.is_empty();
        if has_ended && (self.left > 0 || self.bytes.crc().sum() != self.crc) {
            return Err(invalid("its checksum is wrong"));
        }
        Ok(len)
    }
}
