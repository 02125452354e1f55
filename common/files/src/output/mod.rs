//! Files that are written: pieces of any format, joined in a draft and packed as its name says.

mod by_value;
mod naming;
mod text;

use std::io::Write;
use std::path::{Path, PathBuf};

pub use by_value::{NamedRows, RowsByName};
use flate2::write::GzEncoder;
use jiff::tz::TimeZone;
pub use naming::Naming;
use partwise_base::{Context, Error, Result, bail, error};
use partwise_data::Field;
use partwise_job::{FileFormat, FileWrite, Packing};
use text::{TextAssembler, TextEncoder};
pub(crate) use text::{TextRows, can_spell, encode, unspellable};

use crate::csv::CsvRows;
use crate::fixed::FixedRows;
use crate::json::JsonRows;
use crate::parquet::{ParquetAssembler, ParquetEncoder};
use crate::{Assembler, Draft, DraftName, Encoder, storage};

const PIECE_BYTES: usize = 1 << 20;

pub(crate) fn foreign_piece() -> Error {
    error!(
        Permanent,
        "a partial was stored by another release of Partwise; upgrade this process, or start over \
         with --fresh"
    )
}

pub fn other_columns() -> Error {
    error!(
        Permanent,
        "some rows have other columns than the rest; name the file's with `columns`"
    )
}

/// Fails if the file cannot have these columns.
pub fn encoder(write: &FileWrite, fields: &[Field], zone: &TimeZone) -> Result<Box<dyn Encoder>> {
    let format = write.format;
    let is_repeated =
        |(at, it): &(usize, &Field)| fields[..*at].iter().any(|other| other.name == it.name);
    if matches!(format, FileFormat::Jsonl | FileFormat::Parquet)
        && let Some((_, field)) = fields.iter().enumerate().find(is_repeated)
    {
        bail!(
            Permanent,
            "{format} cannot have the column `{}` twice; rename one",
            field.name
        );
    }
    Ok(match format {
        FileFormat::Csv => TextEncoder::boxed(CsvRows::new(write, fields)?, format),
        FileFormat::Jsonl => TextEncoder::boxed(JsonRows::new(fields), format),
        FileFormat::Fixed => TextEncoder::boxed(FixedRows::new(write, fields, zone)?, format),
        FileFormat::Parquet => Box::new(ParquetEncoder::new(fields, zone)?),
        FileFormat::Json | FileFormat::Xlsx | FileFormat::Xml => bail!(
            Permanent,
            "{format} is not written; end the name in .csv, .jsonl or .parquet"
        ),
    })
}

pub fn assembler(write: &FileWrite) -> Box<dyn Assembler> {
    match write.format {
        FileFormat::Parquet => Box::<ParquetAssembler>::default(),
        _ => Box::new(TextAssembler::new(write)),
    }
}

enum Packer {
    Plain(Box<dyn Draft>),
    Gzip(GzEncoder<Box<dyn Draft>>),
    Zstd(zstd::Encoder<'static, Box<dyn Draft>>),
}

impl Packer {
    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Plain(draft) => draft,
            Self::Gzip(encoder) => encoder,
            Self::Zstd(encoder) => encoder,
        }
    }
}

/// A file that is being written, and that nobody sees yet.
pub struct OutputFile {
    path: PathBuf,
    assembler: Box<dyn Assembler>,
    packer: Packer,
}

/// A whole file that waits for its real name.
pub struct FinishedFile {
    pub path: PathBuf,
    pub bytes: u64,
    draft: Box<dyn Draft>,
}

impl OutputFile {
    pub fn begin(path: &Path, write: &FileWrite, name: DraftName<'_>) -> Result<Self> {
        // A row's value may end the name, and must not decide this.
        let packing = match write.by_columns.is_empty() {
            true => Packing::of(&path.to_string_lossy()).0,
            false => Packing::of(&write.path).0,
        };
        let draft = storage(path).draft(path, name).at(|| path.display())?;
        Ok(Self {
            path: path.into(),
            assembler: assembler(write),
            packer: match packing {
                Some(Packing::Gzip) => Packer::Gzip(GzEncoder::new(draft, Default::default())),
                Some(Packing::Zstd) => {
                    let mut encoder = zstd::Encoder::new(draft, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                    encoder.include_checksum(true)?;
                    Packer::Zstd(encoder)
                }
                Some(Packing::Zip) | None => Packer::Plain(draft),
            },
        })
    }

    pub fn append(&mut self, piece: Vec<u8>) -> Result<()> {
        let appended = self.assembler.append(piece, self.packer.writer());
        appended.at(|| self.path.display())
    }

    pub fn finish(mut self) -> Result<FinishedFile> {
        let finishing = || -> Result<_> {
            self.assembler.finish(self.packer.writer())?;
            let mut draft = match self.packer {
                Packer::Plain(draft) => draft,
                Packer::Gzip(encoder) => encoder.finish()?,
                Packer::Zstd(encoder) => encoder.finish()?,
            };
            Ok((draft.finish()?, draft))
        };
        let (bytes, draft) = finishing().at(|| self.path.display())?;
        Ok(FinishedFile {
            path: self.path,
            bytes,
            draft,
        })
    }
}

impl FinishedFile {
    pub fn publish(self) -> Result<()> {
        self.draft.publish().at(|| self.path.display())
    }
}
