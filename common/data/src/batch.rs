//! Rows held by column, in buffers that are reused from one batch to the next.

use std::fmt::{Display, Write};

use crate::{Cell, Field, Kind, Schema, Value};

const FULL_ROWS: usize = 8192;
const FULL_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug)]
struct Extent {
    start: u32,
    len: u32,
}

#[derive(Clone, Copy, Debug)]
enum Stored {
    Null,
    /// A processor left this column out of the row. It reads as NULL.
    Absent,
    Bool(bool),
    Int(i64),
    Float(f64),
    Decimal(Extent),
    Text(Extent),
    Bytes(Extent),
    Date(i32),
    Timestamp(i64),
    Instant(i64),
}

/// Each cell carries its own type, because in SQLite types belong to values.
#[derive(Clone, Debug, Default)]
pub struct Column {
    cells: Vec<Stored>,
    text: String,
    bytes: Vec<u8>,
}

impl Extent {
    // A batch ends soon after `FULL_BYTES`, and no database holds a value of 4 GB.
    fn new(start: usize, end: usize) -> Self {
        Self {
            start: start as u32,
            len: (end - start) as u32,
        }
    }

    fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }
}

impl Column {
    #[inline(always)]
    pub fn push(&mut self, cell: Cell<'_>) {
        let stored = match cell {
            Cell::Null => Stored::Null,
            Cell::Bool(v) => Stored::Bool(v),
            Cell::Int(v) => Stored::Int(v),
            Cell::Float(v) => Stored::Float(v),
            Cell::Decimal(v) => Stored::Decimal(self.append(|text| text.push_str(v))),
            Cell::Text(v) => Stored::Text(self.append(|text| text.push_str(v))),
            Cell::Bytes(v) => {
                self.bytes.extend_from_slice(v);
                Stored::Bytes(Extent::new(self.bytes.len() - v.len(), self.bytes.len()))
            }
            Cell::Date(v) => Stored::Date(v),
            Cell::Timestamp(v) => Stored::Timestamp(v),
            Cell::Instant(v) => Stored::Instant(v),
        };
        self.cells.push(stored);
    }

    pub fn push_absent(&mut self) {
        self.cells.push(Stored::Absent);
    }

    pub fn is_absent(&self, row: usize) -> bool {
        matches!(self.cells[row], Stored::Absent)
    }

    /// Frees the text of the cells too, or discarded rows alone could fill a batch.
    fn truncate(&mut self, rows: usize) {
        for stored in self.cells.drain(rows..).rev() {
            match stored {
                Stored::Decimal(extent) | Stored::Text(extent) => {
                    self.text.truncate(extent.range().start)
                }
                Stored::Bytes(extent) => self.bytes.truncate(extent.range().start),
                _ => {}
            }
        }
    }

    pub fn push_text(&mut self, value: impl Display) {
        let extent = self.append(|text| _ = write!(text, "{value}"));
        self.cells.push(Stored::Text(extent));
    }

    pub fn push_decimal(&mut self, digits: impl FnOnce(&mut String)) {
        let extent = self.append(digits);
        self.cells.push(Stored::Decimal(extent));
    }

    #[inline(always)]
    fn append(&mut self, write: impl FnOnce(&mut String)) -> Extent {
        let start = self.text.len();
        write(&mut self.text);
        Extent::new(start, self.text.len())
    }

    /// Its values, if every one is an integer.
    #[inline]
    pub fn integers(&self) -> Option<impl Iterator<Item = i64>> {
        let all = self
            .cells
            .iter()
            .all(|stored| matches!(stored, Stored::Int(_)));
        all.then(|| {
            self.cells.iter().map(|stored| {
                if let Stored::Int(value) = stored {
                    *value
                } else {
                    0
                }
            })
        })
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Cell<'_> {
        match self.cells[row] {
            Stored::Null | Stored::Absent => Cell::Null,
            Stored::Bool(v) => Cell::Bool(v),
            Stored::Int(v) => Cell::Int(v),
            Stored::Float(v) => Cell::Float(v),
            Stored::Decimal(v) => Cell::Decimal(&self.text[v.range()]),
            Stored::Text(v) => Cell::Text(&self.text[v.range()]),
            Stored::Bytes(v) => Cell::Bytes(&self.bytes[v.range()]),
            Stored::Date(v) => Cell::Date(v),
            Stored::Timestamp(v) => Cell::Timestamp(v),
            Stored::Instant(v) => Cell::Instant(v),
        }
    }
}

/// A few thousand rows. Push one cell to every column, then end or discard the row.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub schema: Schema,
    pub columns: Vec<Column>,
    rows: usize,
}

impl Batch {
    pub fn new(schema: Schema) -> Self {
        let columns = vec![Column::default(); schema.fields.len()];
        Self {
            schema,
            columns,
            rows: 0,
        }
    }

    /// For values that are only looked at by their position.
    pub fn unnamed(width: usize) -> Self {
        Self::new(Schema::new(vec![Field::new("", Kind::Any); width]))
    }

    /// Unnamed columns that each hold `rows` cells.
    pub fn of(columns: Vec<Column>, rows: usize) -> Self {
        let schema = Self::unnamed(columns.len()).schema;
        Self {
            schema,
            columns,
            rows,
        }
    }

    /// A copy of some rows and some visible columns, with the rows' origin.
    pub fn select(&self, rows: &[usize], columns: &[usize]) -> Self {
        let fields = columns
            .iter()
            .map(|&column| self.schema.fields[column].clone());
        let mut selected = Self::new(self.schema.with_visible(fields));
        let origin = self.schema.origin.iter().map(|(column, _)| column);
        for (&column, copy) in columns.iter().chain(origin).zip(&mut selected.columns) {
            for &row in rows {
                copy.push(self.columns[column].get(row));
            }
        }
        selected.rows = rows.len();
        selected
    }

    /// A copy of some rows, in this order.
    pub fn reordered(&self, rows: &[usize]) -> Self {
        let mut copy = Self::new(self.schema.clone());
        for &row in rows {
            copy.push_row(self.row(row));
        }
        copy
    }

    pub fn len(&self) -> usize {
        self.rows
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// Of its text and its bytes.
    #[inline]
    pub fn bytes(&self) -> usize {
        let columns = self.columns.iter();
        columns
            .map(|column| column.text.len() + column.bytes.len())
            .sum()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.rows >= FULL_ROWS || self.bytes() >= FULL_BYTES
    }

    #[inline]
    pub fn end_row(&mut self) {
        self.rows += 1;
    }

    pub fn discard_row(&mut self) {
        for column in &mut self.columns {
            column.truncate(self.rows);
        }
    }

    pub fn push_row<'a>(&mut self, cells: impl IntoIterator<Item = Cell<'a>>) {
        self.columns
            .iter_mut()
            .zip(cells)
            .for_each(|(column, cell)| column.push(cell));
        self.end_row();
    }

    pub fn row(&self, row: usize) -> impl Iterator<Item = Cell<'_>> {
        self.columns.iter().map(move |column| column.get(row))
    }

    pub fn values(&self, row: usize) -> Vec<Value> {
        self.row(row).map(Cell::to_value).collect()
    }

    pub fn clear(&mut self) {
        self.rows = 0;
        for column in &mut self.columns {
            column.cells.clear();
            column.text.clear();
            column.bytes.clear();
        }
    }
}
