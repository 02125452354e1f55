//! Rows held by column, in buffers that are reused from one batch to the next.

use std::fmt::{Display, Write};

use crate::{Cell, Value};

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
            Stored::Null => Cell::Null,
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
            .for_each(|column| column.cells.truncate(self.rows));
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
            column.cells.clear();
            column.text.clear();
            column.bytes.clear();
        }
    }
}
