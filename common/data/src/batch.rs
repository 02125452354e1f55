//! Rows held by column, in buffers that are reused from one batch to the next.

use std::fmt::{Display, Write};
use std::ops::Range;

use crate::{Cell, Field, Kind, Origin, Schema, Value};

const FULL_ROWS: usize = 8192;
const FULL_BYTES: usize = 2 << 20;
/// What a transform may make a column grow to, well short of what an `Extent` can count.
const MOST_BYTES: usize = 1 << 30;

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

    fn range(self) -> Range<usize> {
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

    /// Copies a cell of another column, which stays absent if it is.
    #[inline]
    pub fn push_from(&mut self, other: &Self, row: usize) {
        if other.is_absent(row) {
            self.push_absent();
        } else {
            self.push(other.get(row));
        }
    }

    pub fn len(&self) -> usize {
        self.cells.len()
    }

    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    /// For a column whose size no source has bounded.
    #[inline]
    pub fn check_size(&self) -> Result<(), &'static str> {
        if self.text.len() + self.bytes.len() > MOST_BYTES {
            return Err("one column of a batch has grown past 1 GB; set a smaller `chunk`");
        }
        Ok(())
    }

    pub fn has_absent(&self) -> bool {
        self.cells.iter().any(|cell| matches!(cell, Stored::Absent))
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

    /// If the last cell is a decimal with no point, which an integer can hold.
    pub(crate) fn make_last_an_integer(&mut self) {
        if let Some(last) = self.len().checked_sub(1)
            && let Cell::Decimal(digits) = self.get(last)
            && let Ok(whole) = digits.parse()
        {
            self.truncate(last);
            self.push(Cell::Int(whole));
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

    /// For a cell of text: the 16 bytes from its start on, if the buffer has so many, and its length.
    #[inline(always)]
    pub(crate) fn text_window(&self, row: usize) -> Option<(&[u8; 16], usize)> {
        let Stored::Text(extent) = self.cells[row] else {
            return None;
        };
        let window = self.text.as_bytes()[extent.range().start..].first_chunk()?;
        Some((window, extent.len as usize))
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

    /// A copy of some rows and some columns, which are all visible in it.
    pub fn select(&self, rows: &[usize], columns: &[usize]) -> Self {
        let fields = columns
            .iter()
            .map(|&column| self.schema.fields[column].clone());
        let mut selected = Self::new(Schema::new(fields));
        for (&column, copy) in columns.iter().zip(&mut selected.columns) {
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
            copy.push_from(self, row);
        }
        copy
    }

    /// Copies a row of a batch with the same columns.
    pub fn push_from(&mut self, other: &Self, row: usize) {
        for (column, original) in self.columns.iter_mut().zip(&other.columns) {
            column.push_from(original, row);
        }
        self.end_row();
    }

    /// Adds the rows of a batch with the same columns.
    pub fn append(&mut self, other: Self) {
        if self.is_empty() {
            self.columns = other.columns;
            self.rows = other.rows;
        } else {
            (0..other.len()).for_each(|row| self.push_from(&other, row));
        }
    }

    /// The runs of neighbours that have the same value in a hidden column. Without that column, or
    /// with NULL in it, a row is a run by itself.
    pub fn runs_of(&self, origin: Origin) -> impl Iterator<Item = Range<usize>> {
        let column = self.schema.find_origin(origin).map(|at| &self.columns[at]);
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = Some(end).filter(|start| *start < self.rows)?;
            end += 1;
            if let Some(column) = column.filter(|column| !column.get(start).is_null()) {
                while end < self.rows && column.get(end) == column.get(start) {
                    end += 1;
                }
            }
            Some(start..end)
        })
    }

    /// Keeps the rows that are marked. The others' text stays until the batch is cleared.
    pub fn retain(&mut self, marks: &[bool]) {
        for column in &mut self.columns {
            let mut marks = marks.iter();
            column.cells.retain(|_| marks.next() == Some(&true));
        }
        self.rows = marks.iter().filter(|is_kept| **is_kept).count();
    }

    /// Puts other visible columns in the place of those that it has. The rows keep their origin.
    pub fn set_visible(&mut self, fields: Vec<Field>, mut columns: Vec<Column>) {
        for &(position, _) in &self.schema.origin {
            columns.push(std::mem::take(&mut self.columns[position]));
        }
        self.schema = self.schema.with_visible(fields);
        self.columns = columns;
    }

    pub fn add_hidden(&mut self, field: Field, origin: Origin, column: Column) {
        self.schema.add_hidden(field, origin);
        self.columns.push(column);
    }

    /// See [`Schema::derived`]. No other column may be added after this.
    pub fn add_derived(&mut self, field: Field, column: Column) {
        self.schema.fields.push(field);
        self.columns.push(column);
    }

    /// Adds a visible column, or replaces the one of its name.
    pub fn set_column(&mut self, field: Field, column: Column) {
        let visible = self.schema.visible;
        match self.schema.position(&field.name) {
            Some(position) => {
                let old_column = std::mem::replace(&mut self.columns[position], column);
                let old_field = std::mem::replace(&mut self.schema.fields[position], field);
                // A row is found again by the key that was read, and not by what replaces it.
                let mut origins = self.schema.origin.iter_mut();
                if let Some((key, _)) = origins.find(|(at, _)| *at == position) {
                    *key = self.columns.len();
                    self.columns.push(old_column);
                    self.schema.fields.push(old_field);
                }
            }
            None => {
                self.columns.insert(visible, column);
                self.schema.fields.insert(visible, field);
                self.schema.visible += 1;
                for (position, _) in &mut self.schema.origin {
                    *position += usize::from(*position >= visible);
                }
            }
        }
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

    /// A copy of the visible cells of the row that has not been ended, if it has them all.
    pub fn unended_row(&self) -> Option<Self> {
        let visible: Vec<usize> = (0..self.schema.visible).collect();
        let is_whole = visible.iter().all(|&at| self.columns[at].len() > self.rows);
        is_whole.then(|| self.select(&[self.rows], &visible))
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
