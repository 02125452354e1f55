//! Rows as Parquet. A piece is a whole file of one row group, and pieces are joined without being
//! encoded again.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use jiff::tz::TimeZone;
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::column::writer::{ColumnCloseResult, ColumnWriter};
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{Type, TypePtr};
use partwise_base::{Error, Result, error};
use partwise_data::{Batch, Cell, Column, Family, Field, Kind, calendar, decimal};

use super::values::{DAYS, DAYS_TO_2000};
use crate::output::other_columns;
use crate::{Assembler, Encoder};

/// Of a row group's values, before they are compressed.
const GROUP_BYTES: usize = 16 << 20;
const ROWS_AT_ONCE: usize = 4096;
/// A column whose values pass this, as ids soon do, is written without a dictionary from there on.
const DICTIONARY_BYTES: usize = 128 << 10;
const MOST_DIGITS: u32 = 38;
/// What Spark too gives a decimal that declares no size.
const UNSIZED: Kind = Kind::Decimal(Some((MOST_DIGITS, 18)));

fn failure(cause: ParquetError) -> Error {
    error!(Permanent, "cannot write Parquet: {cause}")
}

/// The kind that a column has in the file. What Parquet has no type for is text.
fn stored_kind(kind: Kind) -> Kind {
    let int = |bits, unsigned| Kind::Int { bits, unsigned };
    match kind {
        Kind::Int { bits: 64, .. } => kind,
        Kind::Int {
            bits: 32,
            unsigned: true,
        } => Kind::BIGINT,
        Kind::Int { .. } | Kind::Flag => int(32, false),
        Kind::BitField(_) => int(64, true),
        Kind::Decimal(Some((digits, scale)))
            if scale <= digits && (1..=MOST_DIGITS).contains(&digits) =>
        {
            kind
        }
        Kind::Decimal(None) | Kind::Numeric(_) => UNSIZED,
        Kind::Money { places, .. } => Kind::Decimal(Some((MOST_DIGITS, places))),
        Kind::Timestamp(_) => Kind::Timestamp(6),
        Kind::Instant(_) => Kind::Instant(6),
        Kind::Bool | Kind::Float32 | Kind::Float64 | Kind::Date | Kind::Json => kind,
        _ if kind.family() == Family::Bytes => Kind::Bytes,
        _ => Kind::Text(None),
    }
}

fn column_type(name: &str, kind: Kind) -> Result<TypePtr, ParquetError> {
    let (physical, logical) = match kind {
        Kind::Bool => (Physical::BOOLEAN, None),
        Kind::Int { bits: 32, .. } => (Physical::INT32, None),
        Kind::Int { unsigned, .. } => (
            Physical::INT64,
            unsigned.then(|| LogicalType::integer(64, false)),
        ),
        Kind::Float32 => (Physical::FLOAT, None),
        Kind::Float64 => (Physical::DOUBLE, None),
        Kind::Decimal(Some((digits, scale))) => {
            let physical = match digits {
                ..=9 => Physical::INT32,
                10..=18 => Physical::INT64,
                _ => Physical::FIXED_LEN_BYTE_ARRAY,
            };
            (
                physical,
                Some(LogicalType::decimal(scale as i32, digits as i32)),
            )
        }
        Kind::Date => (Physical::INT32, Some(LogicalType::Date)),
        Kind::Timestamp(_) => (
            Physical::INT64,
            Some(LogicalType::timestamp(false, TimeUnit::MICROS)),
        ),
        Kind::Instant(_) => (
            Physical::INT64,
            Some(LogicalType::timestamp(true, TimeUnit::MICROS)),
        ),
        Kind::Bytes => (Physical::BYTE_ARRAY, None),
        Kind::Json => (Physical::BYTE_ARRAY, Some(LogicalType::Json)),
        _ => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
    };
    let mut builder = Type::primitive_type_builder(name, physical)
        .with_repetition(Repetition::OPTIONAL)
        .with_logical_type(logical);
    if let Kind::Decimal(Some((digits, scale))) = kind {
        builder = builder
            .with_precision(digits as i32)
            .with_scale(scale as i32);
    }
    if physical == Physical::FIXED_LEN_BYTE_ARRAY {
        builder = builder.with_length(16);
    }
    builder.build().map(Arc::new)
}

fn file_writer(schema: TypePtr) -> Result<SerializedFileWriter<Vec<u8>>, ParquetError> {
    // Joining pieces keeps a chunk's statistics, but no index of its pages.
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
        .set_offset_index_disabled(true)
        .build();
    SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties))
}

/// One column's values since the last piece.
struct Gathered {
    kind: Kind,
    /// 1 for a value, and 0 for NULL.
    levels: Vec<i16>,
    /// For each value, a number, a float's bits, or where it ends in `bytes`.
    words: Vec<i64>,
    bytes: Vec<u8>,
}

impl Gathered {
    fn lengths(&self) -> [usize; 3] {
        [self.levels.len(), self.words.len(), self.bytes.len()]
    }

    fn truncate(&mut self, [levels, words, bytes]: [usize; 3]) {
        self.levels.truncate(levels);
        self.words.truncate(words);
        self.bytes.truncate(bytes);
    }

    #[inline(always)]
    fn push(&mut self, cell: Cell<'_>) {
        self.levels.push(i16::from(!cell.is_null()));
        let mut append = |bytes: &[u8]| {
            self.bytes.extend_from_slice(bytes);
            self.bytes.len() as i64
        };
        self.words.push(match (cell, self.kind) {
            (Cell::Null, _) => return,
            (Cell::Decimal(digits), Kind::Decimal(Some((size, scale)))) => {
                let scaled = decimal::scaled(decimal::normalize(digits));
                let units = scaled.and_then(|(units, own)| decimal::rescale(units, scale - own));
                match units.unwrap_or_default() {
                    units if size > 18 => append(&units.to_be_bytes()),
                    units => units as i64,
                }
            }
            // An unsigned integer past 63 bits is stored as its bits.
            (Cell::Decimal(_), _) => cell.as_integer().unwrap_or_default() as i64,
            (Cell::Bool(truth), _) => truth.into(),
            (Cell::Int(whole), _) => whole,
            (Cell::Float(number), _) => number.to_bits() as i64,
            (Cell::Date(days), _) => i64::from(days) + DAYS_TO_2000,
            (Cell::Timestamp(time) | Cell::Instant(time), _) => time + calendar::UNIX_TO_2000,
            (Cell::Text(text), _) => append(text.as_bytes()),
            (Cell::Bytes(bytes), _) => append(bytes),
        });
    }

    fn write(&mut self, to: &mut ColumnWriter<'_>) -> Result<(), ParquetError> {
        let bytes = Bytes::from(std::mem::take(&mut self.bytes));
        let mut start = 0;
        let mut slice = |end: &i64| {
            let start = std::mem::replace(&mut start, *end as usize);
            ByteArray::from(bytes.slice(start..*end as usize))
        };
        let mut rest = &self.words[..];
        for levels in self.levels.chunks(ROWS_AT_ONCE) {
            let (words, later) = rest.split_at(levels.iter().filter(|it| **it == 1).count());
            rest = later;
            macro_rules! write_as {
                ($writer:expr, $value:expr) => {
                    $writer.write_batch(
                        &words.iter().map($value).collect::<Vec<_>>(),
                        Some(levels),
                        None,
                    )
                };
            }
            let float = |bits: &i64| f64::from_bits(*bits as u64);
            match to {
                ColumnWriter::BoolColumnWriter(to) => write_as!(to, |it| *it == 1),
                ColumnWriter::Int32ColumnWriter(to) => write_as!(to, |it| *it as i32),
                ColumnWriter::Int64ColumnWriter(to) => to.write_batch(words, Some(levels), None),
                ColumnWriter::FloatColumnWriter(to) => write_as!(to, |it| float(it) as f32),
                ColumnWriter::DoubleColumnWriter(to) => write_as!(to, float),
                ColumnWriter::ByteArrayColumnWriter(to) => write_as!(to, &mut slice),
                ColumnWriter::FixedLenByteArrayColumnWriter(to) => {
                    write_as!(to, |end| FixedLenByteArray::from(slice(end)))
                }
                ColumnWriter::Int96ColumnWriter(_) => Err(ParquetError::NYI("INT96".into())),
            }?;
        }
        self.levels.clear();
        self.words.clear();
        Ok(())
    }
}

pub struct ParquetEncoder {
    schema: TypePtr,
    columns: Vec<Gathered>,
    zone: TimeZone,
    /// For a value that has to be converted.
    converted: Batch,
}

/// For a cell that is of the kind already.
#[inline(always)]
fn is_in_range(cell: Cell<'_>, kind: Kind) -> bool {
    const TIMES: Range<i64> = DAYS.start * calendar::DAY..DAYS.end * calendar::DAY;
    match cell {
        Cell::Date(days) => DAYS.contains(&days.into()),
        Cell::Timestamp(time) | Cell::Instant(time) => TIMES.contains(&time),
        Cell::Decimal(digits) => !decimal::is_special(digits),
        // Such as MySQL's zero date.
        Cell::Text(_) => matches!(kind, Kind::Text(_) | Kind::Json),
        _ => true,
    }
}

/// A value as a cell of the kind that the file has for it.
#[inline]
fn fit<'a>(
    cell: Cell<'a>,
    from: Kind,
    to: Kind,
    zone: &TimeZone,
    converted: &'a mut Batch,
) -> Result<Cell<'a>, String> {
    let mut fitted = cell;
    if !to.holds(cell) {
        converted.clear();
        let column: &mut Column = &mut converted.columns[0];
        to.coerce(cell, from, zone, column)?;
        fitted = column.get(0);
    }
    match is_in_range(fitted, to) {
        true => Ok(fitted),
        false => Err(format!(
            "{} is outside what its Parquet type holds",
            cell.brief()
        )),
    }
}

impl ParquetEncoder {
    pub fn new(fields: &[Field], zone: &TimeZone) -> Result<Self> {
        let types = fields
            .iter()
            .map(|it| column_type(&it.name, stored_kind(it.kind)));
        let types = types.collect::<Result<_, _>>().map_err(failure)?;
        let schema = Type::group_type_builder("schema")
            .with_fields(types)
            .build();
        let gathered = |field: &Field| Gathered {
            kind: stored_kind(field.kind),
            levels: Vec::new(),
            words: Vec::new(),
            bytes: Vec::new(),
        };
        Ok(Self {
            schema: Arc::new(schema.map_err(failure)?),
            columns: fields.iter().map(gathered).collect(),
            zone: zone.clone(),
            converted: Batch::unnamed(1),
        })
    }

    fn encode(&mut self) -> Result<Vec<u8>, ParquetError> {
        let mut file = file_writer(self.schema.clone())?;
        if !self.is_empty() {
            let mut group = file.next_row_group()?;
            let mut columns = self.columns.iter_mut();
            while let Some((mut writer, column)) = group.next_column()?.zip(columns.next()) {
                column.write(writer.untyped())?;
                writer.close()?;
            }
            group.close()?;
        }
        file.into_inner()
    }
}

impl Encoder for ParquetEncoder {
    fn refusal(&mut self, batch: &Batch, columns: &[usize], row: usize) -> Option<String> {
        self.columns.iter().zip(columns).find_map(|(to, &column)| {
            let Field { name, kind } = &batch.schema.fields[column];
            let cell = batch.columns[column].get(row);
            let why = fit(cell, *kind, to.kind, &self.zone, &mut self.converted).err()?;
            let advice = match to.kind == UNSIZED {
                true => {
                    "; with no size of its own it is written as numeric(38, 18), so round it, or \
                     CAST it to another size or to text"
                }
                false => "",
            };
            Some(format!("column {name}: {why}{advice}"))
        })
    }

    fn push_row(&mut self, batch: &Batch, columns: &[usize], row: usize) -> Result<()> {
        for (to, &column) in self.columns.iter_mut().zip(columns) {
            let cell = batch.columns[column].get(row);
            let from = batch.schema.fields[column].kind;
            let fitted = fit(cell, from, to.kind, &self.zone, &mut self.converted);
            to.push(fitted.map_err(|why| error!(Permanent, "{why}"))?);
        }
        Ok(())
    }

    fn push_all(&mut self, batch: &Batch, columns: &[usize]) -> bool {
        let before: Vec<_> = self.columns.iter().map(Gathered::lengths).collect();
        let push_column = |(to, &column): (&mut Gathered, &usize)| {
            let from = batch.schema.fields[column].kind;
            for row in 0..batch.len() {
                let cell = batch.columns[column].get(row);
                if to.kind.holds(cell) && is_in_range(cell, to.kind) {
                    to.push(cell);
                } else if let Ok(fitted) = fit(cell, from, to.kind, &self.zone, &mut self.converted)
                {
                    to.push(fitted);
                } else {
                    return false;
                }
            }
            true
        };
        let all_fit = self.columns.iter_mut().zip(columns).all(push_column);
        if !all_fit {
            for (column, lengths) in self.columns.iter_mut().zip(before) {
                column.truncate(lengths);
            }
        }
        all_fit
    }

    fn is_empty(&self) -> bool {
        self.columns.iter().all(|it| it.levels.is_empty())
    }

    fn is_full(&self) -> bool {
        let bytes = |it: &Gathered| it.levels.len() * 2 + it.words.len() * 8 + it.bytes.len();
        self.columns.iter().map(bytes).sum::<usize>() >= GROUP_BYTES
    }

    fn take_piece(&mut self) -> Result<Vec<u8>> {
        self.encode().map_err(failure)
    }
}

/// It writes to memory, which is emptied after each piece.
#[derive(Default)]
pub struct ParquetAssembler(Option<SerializedFileWriter<Vec<u8>>>);

impl ParquetAssembler {
    /// Returns whether the piece has the columns of those before it.
    fn join(&mut self, piece: Bytes) -> Result<bool, ParquetError> {
        let metadata = ParquetMetaDataReader::new().parse_and_finish(&piece)?;
        let schema = metadata.file_metadata().schema_descr().root_schema_ptr();
        let file = match &mut self.0 {
            Some(file) => file,
            None => self.0.insert(file_writer(schema.clone())?),
        };
        if *file.schema_descr().root_schema() != *schema {
            return Ok(false);
        }
        for group in metadata.row_groups() {
            let mut joined = file.next_row_group()?;
            for chunk in group.columns() {
                let closed = ColumnCloseResult {
                    bytes_written: chunk.compressed_size() as u64,
                    rows_written: group.num_rows() as u64,
                    metadata: chunk.clone(),
                    bloom_filter: None,
                    column_index: None,
                    offset_index: None,
                };
                joined.append_column(&piece, closed)?;
            }
            joined.close()?;
        }
        Ok(true)
    }

    fn drain(&mut self, to: &mut dyn Write) -> Result<()> {
        if let Some(file) = &mut self.0 {
            file.flush()?;
            to.write_all(&std::mem::take(file.inner_mut()))?;
        }
        Ok(())
    }
}

impl Assembler for ParquetAssembler {
    fn append(&mut self, piece: Vec<u8>, to: &mut dyn Write) -> Result<()> {
        if !piece.starts_with(b"PAR1") {
            return Err(crate::output::foreign_piece());
        }
        if !self.join(piece.into()).map_err(failure)? {
            return Err(other_columns());
        }
        self.drain(to)
    }

    fn finish(&mut self, to: &mut dyn Write) -> Result<()> {
        if let Some(file) = &mut self.0 {
            file.finish().map_err(failure)?;
        }
        self.drain(to)
    }
}
