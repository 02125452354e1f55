//! Rows as lines of fixed width. A value that does not fit is refused, and never cut.

use jiff::tz::TimeZone;
use partwise_base::{Result, bail, suggest};
use partwise_data::{Batch, Cell, Field, as_printed, calendar, decimal, spelling};
use partwise_job::{Align, Charset, FileWrite, FixedColumn, Widths};

use crate::format::names_of;
use crate::output::{TextRows, encode, unspellable};

pub struct FixedRows {
    /// From left to right, each with its place among the file's columns.
    layout: Vec<(usize, FixedColumn)>,
    charset: Charset,
    widths: Widths,
    line_end: &'static str,
    zone: TimeZone,
}

fn with_implied_point(cell: Cell<'_>, places: u8) -> Result<String, String> {
    let digits = cell.to_string();
    let (units, scale) =
        decimal::scaled(decimal::normalize(digits.trim())).ok_or("is not a number")?;
    let more = u32::from(places).checked_sub(scale);
    let more = more.ok_or(format!(
        "has more than {places} places, and would be rounded"
    ))?;
    Ok(decimal::rescale(units, more)
        .ok_or("is too large")?
        .to_string())
}

impl FixedRows {
    pub fn new(write: &FileWrite, fields: &[Field], zone: &TimeZone) -> Result<Self> {
        let names = names_of(fields);
        let mut layout = Vec::new();
        for (name, column) in &write.layout {
            let Some(position) = spelling::position(names.iter().copied(), name) else {
                bail!(
                    Permanent,
                    "there is no column `{name}`; {}",
                    suggest(name, &names)
                );
            };
            layout.push((position, column.clone()));
        }
        layout.sort_by_key(|(_, column)| column.at.0);
        Ok(Self {
            layout,
            charset: write.charset,
            widths: write.widths,
            line_end: write.line_end.text(),
            zone: zone.clone(),
        })
    }

    fn formatted(&self, cell: Cell<'_>, format: &str) -> Result<String, String> {
        let cell = match cell {
            // SQLite's dates are text.
            Cell::Text(text) => spelling::moment(text, None)?,
            other => other,
        };
        let (time, zone) = match cell {
            Cell::Date(date) => (calendar::midnight(date), &TimeZone::UTC),
            Cell::Timestamp(time) => (Some(time), &TimeZone::UTC),
            Cell::Instant(time) => (Some(time), &self.zone),
            _ => return Err("is not a date or a time, which `format` is for".into()),
        };
        let instant = time
            .and_then(calendar::to_instant)
            .ok_or("is too far off")?;
        let formatted =
            jiff::fmt::strtime::format(format, &instant.to_zoned_datetime(zone.clone()));
        formatted.map_err(|cause| format!("cannot be written in its `format`: {cause}"))
    }

    fn push_cell(
        &self,
        cell: Cell<'_>,
        column: &FixedColumn,
        out: &mut String,
    ) -> Result<(), String> {
        let text = match (column.places, &column.format) {
            _ if cell.is_null() => String::new(),
            (Some(places), _) => with_implied_point(cell, places)?,
            (_, Some(format)) => self.formatted(cell, format)?,
            _ => cell.to_string(),
        };
        if text.contains(char::is_control) {
            return Err("has a line's end, a tab or another control character".into());
        }
        let (len, unit) = match self.widths {
            Widths::Characters => (text.chars().count(), "characters"),
            Widths::Bytes => (encode(self.charset, &text).len(), "bytes"),
        };
        let width = column.at.range().len();
        let room = width.checked_sub(len);
        let room = room.ok_or_else(|| format!("takes {len} {unit}, and its column has {width}"))?;
        let is_number = column.places.is_some()
            || matches!(cell, Cell::Int(_) | Cell::Decimal(_) | Cell::Float(_));
        let goes_right = column
            .align
            .map_or(is_number || column.pad == Some('0'), |it| {
                it == Align::Right
            });
        let usual_pad = if is_number && goes_right && decimal::is_plain(&text) {
            '0'
        } else {
            ' '
        };
        // Zeros would make a value of NULL.
        let pad = if cell.is_null() {
            ' '
        } else {
            column.pad.unwrap_or(usual_pad)
        };
        let (before, after) = match text.strip_prefix('-') {
            _ if !goes_right => (&*text, ""),
            Some(digits) if pad == '0' => ("-", digits),
            _ => ("", &*text),
        };
        out.push_str(before);
        out.extend(std::iter::repeat_n(pad, room));
        out.push_str(after);
        Ok(())
    }

    fn push_line(
        &self,
        batch: &Batch,
        columns: &[usize],
        row: usize,
        out: &mut String,
    ) -> Result<(), String> {
        let mut filled = 0;
        for (position, layout) in &self.layout {
            let column = columns[*position];
            let Field { name, kind } = &batch.schema.fields[column];
            let cell = as_printed(batch.columns[column].get(row), *kind);
            out.extend(std::iter::repeat_n(' ', layout.at.range().start - filled));
            let pushed = self.push_cell(cell, layout, out);
            pushed.map_err(|why| format!("column {name}: {} {why}", cell.brief()))?;
            filled = layout.at.range().end;
        }
        out.push_str(self.line_end);
        Ok(())
    }
}

impl TextRows for FixedRows {
    fn header(&self) -> String {
        String::new()
    }

    fn refusal(&mut self, batch: &Batch, columns: &[usize], row: usize) -> Option<String> {
        unspellable(self.charset, batch, columns, row).or_else(|| {
            self.push_line(batch, columns, row, &mut String::new())
                .err()
        })
    }

    fn push_row(&mut self, batch: &Batch, columns: &[usize], row: usize, out: &mut String) {
        // It has not been refused.
        let _ = self.push_line(batch, columns, row, out);
    }
}
