//! Rows held by column, in buffers that are reused from one batch to the next.

use std::fmt::{Display, Write};

use crate::{Cell, Value};

const FULL_ROWS: usize = 8192;
const FULL_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug)]
struct Span {
    start: u32,
    len: u32,
}

#[derive(Clone, Copy, Debug)]
enum Slot {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Decimal(Span),
    Text(Span),
    Bytes(Span),
    Date(i32),
    Timestamp(i64),
    Instant(i64),
}

/// Each cell carries its own type, because in SQLite types belong to values.
#[derive(Clone, Debug, Default)]
pub struct Column {
    slots: Vec<Slot>,
    text: String,
    bytes: Vec<u8>,
}

impl Span {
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
        let slot = match cell {
            Cell::Null => Slot::Null,
            Cell::Bool(v) => Slot::Bool(v),
            Cell::Int(v) => Slot::Int(v),
            Cell::Float(v) => Slot::Float(v),
            Cell::Decimal(v) => Slot::Decimal(self.append(|text| text.push_str(v))),
            Cell::Text(v) => Slot::Text(self.append(|text| text.push_str(v))),
            Cell::Bytes(v) => {
                self.bytes.extend_from_slice(v);
                Slot::Bytes(Span::new(self.bytes.len() - v.len(), self.bytes.len()))
            }
            Cell::Date(v) => Slot::Date(v),
            Cell::Timestamp(v) => Slot::Timestamp(v),
            Cell::Instant(v) => Slot::Instant(v),
        };
        self.slots.push(slot);
    }

    pub fn push_text(&mut self, value: impl Display) {
        let span = self.append(|text| _ = write!(text, "{value}"));
        self.slots.push(Slot::Text(span));
    }

    pub fn push_decimal(&mut self, digits: impl FnOnce(&mut String)) {
        let span = self.append(digits);
        self.slots.push(Slot::Decimal(span));
    }

    #[inline(always)]
    fn append(&mut self, write: impl FnOnce(&mut String)) -> Span {
        let start = self.text.len();
        write(&mut self.text);
        Span::new(start, self.text.len())
    }

    /// Its values, if every one is an integer.
    #[inline]
    pub fn integers(&self) -> Option<impl Iterator<Item = i64>> {
        let all = self.slots.iter().all(|slot| matches!(slot, Slot::Int(_)));
        all.then(|| {
            self.slots.iter().map(|slot| {
                if let Slot::Int(value) = slot {
                    *value
                } else {
                    0
                }
            })
        })
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Cell<'_> {
        match self.slots[row] {
            Slot::Null => Cell::Null,
            Slot::Bool(v) => Cell::Bool(v),
            Slot::Int(v) => Cell::Int(v),
            Slot::Float(v) => Cell::Float(v),
            Slot::Decimal(v) => Cell::Decimal(&self.text[v.range()]),
            Slot::Text(v) => Cell::Text(&self.text[v.range()]),
            Slot::Bytes(v) => Cell::Bytes(&self.bytes[v.range()]),
            Slot::Date(v) => Cell::Date(v),
            Slot::Timestamp(v) => Cell::Timestamp(v),
            Slot::Instant(v) => Cell::Instant(v),
        }
    }
}

/// A few thousand rows. Push one cell to every column, then end or discard the row.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub names: Vec<String>,
    pub columns: Vec<Column>,
    /// How many leading columns are the user's. The rest only say where a row came from.
    pub visible: usize,
    /// The columns that identify a row in its source.
    pub origin: Vec<usize>,
    rows: usize,
}

impl Batch {
    pub fn new(names: Vec<String>) -> Self {
        let columns = vec![Column::default(); names.len()];
        Self {
            visible: names.len(),
            names,
            columns,
            origin: Vec::new(),
            rows: 0,
        }
    }

    /// Nameless columns that each hold `rows` cells.
    pub fn of(columns: Vec<Column>, rows: usize) -> Self {
        let nameless = Self::new(vec![String::new(); columns.len()]);
        Self {
            columns,
            rows,
            ..nameless
        }
    }

    pub fn len(&self) -> usize {
        self.rows
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.rows >= FULL_ROWS
            || self
                .columns
                .iter()
                .map(|c| c.text.len() + c.bytes.len())
                .sum::<usize>()
                >= FULL_BYTES
    }

    #[inline]
    pub fn end_row(&mut self) {
        self.rows += 1;
    }

    pub fn discard_row(&mut self) {
        self.columns
            .iter_mut()
            .for_each(|column| column.slots.truncate(self.rows));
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

    /// Finds a visible column: by its exact name, or else without regard to case.
    pub fn position(&self, name: &str) -> Option<usize> {
        crate::spelling::position(self.names[..self.visible].iter().map(String::as_str), name)
    }

    pub fn clear(&mut self) {
        self.rows = 0;
        for column in &mut self.columns {
            column.slots.clear();
            column.text.clear();
            column.bytes.clear();
        }
    }
}
