//! One stored column of a row group, read some records at a time and page by page.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{
    BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type,
    Int64Type, Int96Type,
};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use partwise_base::lock;

use super::damage::CheckedPages;
use super::values::{Meaning, Stored};
use crate::cells::Found;
use crate::input::{Seekable, Window};

/// The library's view of a file.
pub struct Chunks(pub Mutex<Window>);

impl Length for Chunks {
    fn len(&self) -> u64 {
        lock(&self.0).len()
    }
}

impl Chunks {
    fn hold(&self, start: u64, least: usize) -> Result<Bytes> {
        let held = lock(&self.0).hold(start, least as u64);
        held.map_err(|cause| ParquetError::External(Box::new(cause)))
    }
}

impl ChunkReader for Chunks {
    type T = Window;

    fn get_read(&self, start: u64) -> Result<Window> {
        // First, so that the page whose header this reads is held here too.
        self.hold(start, 1)?;
        let mut window = lock(&self.0).clone();
        std::io::Seek::seek(&mut window, std::io::SeekFrom::Start(start))?;
        Ok(window)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Ok(self.hold(start, length)?.slice(..length))
    }
}

struct Typed<T: DataType> {
    reader: ColumnReaderImpl<T>,
    values: Vec<T::T>,
}

impl<T: DataType> Typed<T> {
    fn new(reader: ColumnReaderImpl<T>) -> Self {
        Self {
            reader,
            values: Vec::new(),
        }
    }

    fn read(&mut self, records: usize, levels: &mut Levels) -> Result<usize> {
        self.values.clear();
        levels.definitions.clear();
        levels.repetitions.clear();
        let definitions = Some(&mut levels.definitions);
        let repetitions = Some(&mut levels.repetitions);
        let (read, ..) =
            self.reader
                .read_records(records, definitions, repetitions, &mut self.values)?;
        Ok(read)
    }
}

enum Values {
    Bool(Typed<BoolType>),
    Int32(Typed<Int32Type>),
    Int64(Typed<Int64Type>),
    Int96(Typed<Int96Type>),
    Float(Typed<FloatType>),
    Double(Typed<DoubleType>),
    Bytes(Typed<ByteArrayType>),
    FixedBytes(Typed<FixedLenByteArrayType>),
}

/// Each is empty for a column that has no such levels.
#[derive(Default)]
struct Levels {
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

/// It stands at one *entry*: a value, a NULL or an empty list.
pub struct Leaf {
    pub meaning: Meaning,
    values: Values,
    levels: Levels,
    most_definition: i16,
    entry: usize,
    value: usize,
}

impl Leaf {
    pub fn open(
        file: &Seekable,
        group: &RowGroupMetaData,
        column: usize,
        meaning: Meaning,
    ) -> Result<Self> {
        let chunk = group.column(column);
        let (start, len) = chunk.byte_range();
        let chunks = Arc::new(Chunks(Mutex::new(file.window(start.saturating_add(len)))));
        let pages = SerializedPageReader::new(chunks, chunk, group.num_rows() as usize, None)?;
        let pages = CheckedPages {
            pages,
            is_of_a_list: chunk.column_descr().max_rep_level() > 0,
        };
        Ok(Self {
            meaning,
            values: match get_column_reader(chunk.column_descr_ptr(), Box::new(pages)) {
                ColumnReader::BoolColumnReader(it) => Values::Bool(Typed::new(it)),
                ColumnReader::Int32ColumnReader(it) => Values::Int32(Typed::new(it)),
                ColumnReader::Int64ColumnReader(it) => Values::Int64(Typed::new(it)),
                ColumnReader::Int96ColumnReader(it) => Values::Int96(Typed::new(it)),
                ColumnReader::FloatColumnReader(it) => Values::Float(Typed::new(it)),
                ColumnReader::DoubleColumnReader(it) => Values::Double(Typed::new(it)),
                ColumnReader::ByteArrayColumnReader(it) => Values::Bytes(Typed::new(it)),
                ColumnReader::FixedLenByteArrayColumnReader(it) => {
                    Values::FixedBytes(Typed::new(it))
                }
            },
            levels: Levels::default(),
            most_definition: chunk.column_descr().max_def_level(),
            entry: 0,
            value: 0,
        })
    }

    /// Afterwards it stands at the first entry of the first of them.
    pub fn read(&mut self, records: usize) -> Result<()> {
        let levels = &mut self.levels;
        let read = match &mut self.values {
            Values::Bool(it) => it.read(records, levels),
            Values::Int32(it) => it.read(records, levels),
            Values::Int64(it) => it.read(records, levels),
            Values::Int96(it) => it.read(records, levels),
            Values::Float(it) => it.read(records, levels),
            Values::Double(it) => it.read(records, levels),
            Values::Bytes(it) => it.read(records, levels),
            Values::FixedBytes(it) => it.read(records, levels),
        };
        self.entry = 0;
        self.value = 0;
        if read? != records {
            return Err(ParquetError::EOF(
                "a column has fewer rows than its group".into(),
            ));
        }
        Ok(())
    }

    /// How many of the optional and repeated fields on its path are there.
    #[inline]
    pub fn definition(&self) -> i16 {
        self.levels
            .definitions
            .get(self.entry)
            .copied()
            .unwrap_or(0)
    }

    /// In which of the repeated fields on its path it is a further item. Zero begins a record.
    pub fn repetition(&self) -> i16 {
        self.levels
            .repetitions
            .get(self.entry)
            .copied()
            .unwrap_or(0)
    }

    #[inline]
    pub fn step(&mut self) {
        self.value += usize::from(self.definition() == self.most_definition);
        self.entry += 1;
    }

    #[inline]
    pub fn found(&self, as_text: bool) -> Found<'_> {
        if self.definition() < self.most_definition {
            return Found::NULL;
        }
        let at = self.value;
        let stored = match &self.values {
            Values::Bool(it) => it.values.get(at).map(|it| Stored::Bool(*it)),
            Values::Int32(it) => it.values.get(at).map(|it| Stored::Int((*it).into())),
            Values::Int64(it) => it.values.get(at).map(|it| Stored::Int(*it)),
            Values::Int96(it) => it.values.get(at).map(|it| Stored::Int96(it.data())),
            Values::Float(it) => it.values.get(at).map(|it| Stored::Float((*it).into())),
            Values::Double(it) => it.values.get(at).map(|it| Stored::Float(*it)),
            Values::Bytes(it) => it.values.get(at).map(|it| Stored::Bytes(it.data())),
            Values::FixedBytes(it) => it.values.get(at).map(|it| Stored::Bytes(it.data())),
        };
        match stored {
            Some(stored) => self.meaning.found(stored, as_text),
            None => Found::Unfit("is missing from its page, so the file is damaged".into()),
        }
    }
}
