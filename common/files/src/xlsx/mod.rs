//! One sheet of an xlsx workbook.

mod cell;
mod rows;

use std::borrow::Cow;

use cell::SheetCell;
use partwise_base::{Result, bail};
use partwise_data::csv::Style;
use partwise_data::{Batch, Cell};
use partwise_job::{FileFormat, FileRead};
use rows::{Row, Rows};

use crate::cells::{Cells, Found, RowFilter};
use crate::header::{ROWS_SEARCHED, choose, fixed_place, guess_names};
use crate::{FileCut, Format, FoundColumn, InputFile, Parsed, Reader, Reading};

pub struct Xlsx;

impl Format for Xlsx {
    fn columns(
        &self,
        input: &InputFile,
        read: &FileRead,
        expected: &[String],
    ) -> Result<Vec<FoundColumn>> {
        let rows = Rows::open(input, read)?;
        let names = guess_names(&rows.candidates(), expected);
        let is_a_name = |cell: &SheetCell| match cell {
            SheetCell::Text(text) => names.iter().any(|name| name == text.trim()),
            _ => false,
        };
        if !names.is_empty() && !rows.first.iter().flat_map(|row| &row.cells).any(is_a_name) {
            bail!(
                Permanent,
                "its first row has no text, so it may be no header; list the `columns`, and if it \
                 is none, set header = false"
            );
        }
        Ok(names.into_iter().map(FoundColumn::untyped).collect())
    }

    fn reader(
        &self,
        input: &InputFile,
        reading: &Reading,
        _: Option<&FileCut>,
    ) -> Result<Box<dyn Reader>> {
        let Reading { read, fields, .. } = reading;
        let mut reader = SheetReader {
            rows: Rows::open(input, read)?,
            row: Row::default(),
            places: None,
            filter: RowFilter::new(read)?,
            cells: Cells::new(reading, FileFormat::Xlsx)?,
        };
        let candidates = reader.rows.candidates();
        if !read.header {
            reader.places = fields.iter().map(fixed_place).collect();
        } else if let Some((header, places)) = choose(
            &candidates,
            fields,
            ". If it should be there, check `sheet`",
        )? {
            reader.row = reader
                .rows
                .first
                .drain(..header.records)
                .next_back()
                .unwrap_or_default();
            reader.places = Some(places);
            reading.check_none_is_missed(&header.cells)?;
        }
        Ok(Box::new(reader))
    }
}

struct SheetReader {
    rows: Rows,
    row: Row,
    /// Without a header, the sheet must hold nothing.
    places: Option<Vec<usize>>,
    filter: RowFilter,
    cells: Cells,
}

impl SheetReader {
    fn found(&self, field: usize) -> Found<'_> {
        let cell = self
            .places
            .as_ref()
            .and_then(|it| self.row.cells.get(it[field]));
        cell.map_or(Found::NULL, |it| {
            it.found(self.cells.fields[field].column.kind())
        })
    }
}

impl Reader for SheetReader {
    fn advance(&mut self) -> Result<bool> {
        let Some(row) = self.rows.next()? else {
            return Ok(false);
        };
        self.row = row;
        if self.places.is_none() && !self.is_blank() {
            bail!(
                Permanent,
                "there is no header in the first {ROWS_SEARCHED} rows"
            );
        }
        Ok(true)
    }

    fn is_blank(&self) -> bool {
        self.row.cells.iter().all(|cell| match cell {
            SheetCell::Text(text) => text.trim().is_empty(),
            other => matches!(other, SheetCell::Empty),
        })
    }

    fn line(&self) -> u64 {
        self.row.number
    }

    fn parse(&self, into: &mut Batch) -> Parsed {
        if !self.filter.passes(|| self.record()) {
            return Parsed::Filtered;
        }
        self.cells.parse(|field| self.found(field), into)
    }

    fn take_warnings(&mut self) -> Vec<String> {
        let other = std::mem::take(&mut self.rows.other_sheet);
        let warning =
            |name| format!("only its first sheet is read, and not `{name}`; say which in `sheet`");
        Vec::from_iter(other.get().map(warning))
    }

    fn push_raw(&self, into: &mut Batch) {
        self.cells.push_raw(|field| self.found(field), into);
    }

    /// As a line of CSV.
    fn record(&self) -> Cow<'_, str> {
        let style = Style {
            delimiter: ',',
            null: String::new(),
            has_decimal_comma: false,
            line_end: "\n",
            escape_formulas: false,
            has_header: true,
        };
        let texts: Vec<String> = self.row.cells.iter().map(SheetCell::text).collect();
        let cells = texts.iter().map(|it| {
            if it.is_empty() {
                Cell::Null
            } else {
                Cell::Text(it)
            }
        });
        let mut line = String::new();
        style.write_row(cells, &mut line);
        line.trim_end_matches([',', '\n']).to_owned().into()
    }
}
