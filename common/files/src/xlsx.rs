//! One sheet of an xlsx workbook. Its rows are streamed; its shared strings are held in memory.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use calamine::{DataRef, ExcelDateTime, Reader as _, SheetType, SheetVisible, XlsxError};
use partwise_base::{Error, Result, bail, error, suggest};
use partwise_data::csv::Style;
use partwise_data::{Batch, Cell, Value, calendar, spelling};
use partwise_job::{FileFormat, FileRead, Type};

use crate::cells::{Cells, Found, RowFilter};
use crate::header::{Candidate, ROWS_SEARCHED, choose, fixed_place, guess_names};
use crate::input::Seekable;
use crate::{FileCut, Format, FoundColumn, InputFile, Parsed, Reader, Reading, archive};

/// For each part of a workbook that is not a sheet, since those are read whole.
const LARGEST_PART: u64 = 256 << 20;
const ROWS_READ_AHEAD: usize = 64;
/// The format's own limit.
const MOST_COLUMNS: u32 = 1 << 14;
/// A spreadsheet keeps so many digits of a number.
const DIGITS: usize = 15;

pub struct Xlsx;

#[derive(Clone)]
enum SheetCell {
    Empty,
    Text(String),
    Number(f64),
    Value(Value),
    Unfit(String),
}

/// Only rows that have a cell are stored.
#[derive(Default)]
struct Row {
    number: u64,
    cells: Vec<SheetCell>,
}

fn unreadable(cause: XlsxError) -> Error {
    match cause {
        XlsxError::Io(cause) => cause.into(),
        XlsxError::Zip(cause) => archive::damaged(cause),
        _ => error!(
            Permanent,
            "it is no xlsx workbook, or a damaged one ({cause}); save it again as xlsx"
        ),
    }
}

/// Unpacks every part once, so that a damaged or endless one is found before any row is read.
fn check_parts(file: &Seekable) -> Result<()> {
    let start = file.bytes(0..file.len.min(8))?;
    if let Some(what) = crate::text::signature(&start).filter(|_| !start.starts_with(b"PK")) {
        bail!(Permanent, "it is not xlsx, but {what}");
    }
    let mut zip = archive::open(file.reader(), file.len)?;
    for index in 0..zip.len() {
        let part = zip.by_index(index).map_err(archive::damaged)?;
        let name = part.name().map_err(archive::damaged)?.into_owned();
        let size = part.size();
        if size > LARGEST_PART && !name.contains("worksheets/") {
            bail!(
                Permanent,
                "its {name} passes the limit of 256 MB; save the sheet as CSV"
            );
        }
        let unpacked = io::copy(&mut part.take(size.saturating_add(1)), &mut io::sink());
        let unpacked = unpacked.map_err(|cause| match cause.kind() {
            io::ErrorKind::Other => cause.into(),
            _ => error!(
                Permanent,
                "its {name} is damaged ({cause}); fetch the file again"
            ),
        })?;
        if unpacked != size {
            bail!(
                Permanent,
                "its {name} expands past its stated size; fetch the file again"
            );
        }
    }
    Ok(())
}

fn moment(time: &ExcelDateTime) -> SheetCell {
    let days = time.as_f64();
    if time.is_duration() || (0.0..1.0).contains(&days) {
        let millis = (days.abs() * 86_400_000.0).round() as u64;
        let sign = if days < 0.0 { "-" } else { "" };
        let seconds = millis / 1000;
        let clock = format!(
            "{:02}:{:02}:{:02}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        );
        return SheetCell::Text(match millis % 1000 {
            0 => format!("{sign}{clock}"),
            rest => format!("{sign}{clock}.{rest:03}"),
        });
    }
    let date = (1.0..2_958_466.0)
        .contains(&days)
        .then(|| time.to_ymd_hms_milli());
    let value = date.and_then(|(year, month, day, hour, minute, second, milli)| {
        let date = calendar::checked_days(year.into(), month.into(), day.into())?;
        let seconds = (i64::from(hour) * 60 + i64::from(minute)) * 60 + i64::from(second);
        Some(match seconds * calendar::SECOND + i64::from(milli) * 1000 {
            0 => Value::Date(date),
            clock => Value::Timestamp(calendar::midnight(date)? + clock),
        })
    });
    value.map_or_else(
        || SheetCell::Unfit(format!("is shown as a date, but {days} is none")),
        SheetCell::Value,
    )
}

fn sheet_cell(value: DataRef<'_>, has_formula: bool) -> SheetCell {
    match value {
        DataRef::Empty if has_formula => SheetCell::Unfit(
            "is a formula that has never been computed; open the workbook, and save it".into(),
        ),
        DataRef::Empty => SheetCell::Empty,
        DataRef::Int(whole) => SheetCell::Value(Value::Int(whole)),
        DataRef::Float(number) => SheetCell::Number(number),
        DataRef::Bool(truth) => SheetCell::Value(Value::Bool(truth)),
        DataRef::SharedString(text) => SheetCell::Text(text.into()),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            SheetCell::Text(text)
        }
        DataRef::DateTime(time) => moment(&time),
        DataRef::Error(code) => SheetCell::Unfit(format!("has the error {code}")),
    }
}

/// Ends early if nobody takes the rows.
fn send_rows(
    file: &Seekable,
    sheet: Option<&str>,
    to: &SyncSender<Result<Option<Row>>>,
) -> Result<()> {
    let mut workbook = calamine::Xlsx::new(file.reader()).map_err(unreadable)?;
    let sheets = workbook.sheets_metadata();
    let names = || sheets.iter().map(|it| it.name.as_str());
    let position = match sheet {
        Some(name) => spelling::position(names(), name).ok_or_else(|| {
            error!(
                Permanent,
                "it has no sheet `{name}`; {}",
                suggest(name, names())
            )
        })?,
        // The first that a person sees.
        None => sheets
            .iter()
            .position(|it| it.typ == SheetType::WorkSheet && it.visible == SheetVisible::Visible)
            .ok_or_else(|| error!(Permanent, "it has no visible sheet; name one in `sheet`"))?,
    };
    let name = sheets[position].name.clone();
    let mut cells = workbook.worksheet_cells_reader(&name).map_err(unreadable)?;
    let mut row = Row::default();
    while let Some(cell) = cells
        .next_cell_with_formula_metadata()
        .map_err(unreadable)?
    {
        let number = u64::from(cell.pos.0) + 1;
        let column = cell.pos.1;
        if number != row.number {
            if number < row.number {
                bail!(
                    Permanent,
                    "row {number} is out of order; open the workbook, and save it"
                );
            }
            let next = Row {
                number,
                cells: Vec::new(),
            };
            let full = std::mem::replace(&mut row, next);
            if full.number > 0 && to.send(Ok(Some(full))).is_err() {
                return Ok(());
            }
        }
        if column >= MOST_COLUMNS {
            bail!(
                Permanent,
                "row {number} has a cell past the last column that a sheet can have"
            );
        }
        let width = row.cells.len().max(column as usize + 1);
        row.cells.resize(width, SheetCell::Empty);
        row.cells[column as usize] = sheet_cell(cell.value, cell.formula.is_some());
    }
    if row.number > 0 {
        let _ = to.send(Ok(Some(row)));
    }
    Ok(())
}

impl SheetCell {
    /// A number has the digits that the spreadsheet shows at most, unless a float is wanted.
    fn found(&self, kind: Type) -> Found<'_> {
        match self {
            Self::Empty => Found::NULL,
            Self::Text(text) => Found::Text(text.into()),
            Self::Number(number) if kind == Type::Float => Found::Value(Cell::Float(*number)),
            Self::Number(number) if number.abs() >= 1e15 => Found::Unfit(
                format!(
                    "is {number}, of which a spreadsheet keeps only {DIGITS} digits; store it as \
                     text, or give it type = \"float\""
                )
                .into(),
            ),
            Self::Number(number) => {
                let rounded = format!("{number:.*e}", DIGITS - 1)
                    .parse()
                    .unwrap_or(*number);
                Found::Number(rounded.to_string().into())
            }
            Self::Value(value) => Found::Value(value.cell()),
            Self::Unfit(why) => Found::Unfit(why.into()),
        }
    }

    fn text(&self) -> String {
        match self {
            Self::Number(number) if number.abs() >= 1e15 => number.to_string(),
            Self::Unfit(why) => why.strip_prefix("has the error ").unwrap_or("=").into(),
            other => other.found(Type::Text).text().into_owned(),
        }
    }
}

/// The library's reader borrows its workbook, so the two live on a thread of their own.
struct Rows {
    /// Those that the search for the header has read.
    first: VecDeque<Row>,
    rest: Option<Receiver<Result<Option<Row>>>>,
}

impl Rows {
    fn open(input: &InputFile, read: &FileRead) -> Result<Self> {
        let mut rows = Self {
            first: VecDeque::new(),
            rest: None,
        };
        if input.entry.is_empty() {
            return Ok(rows);
        }
        let file = input.seekable()?;
        check_parts(&file)?;
        let sheet = read.sheet.clone();
        let (sender, receiver) = sync_channel(ROWS_READ_AHEAD);
        std::thread::Builder::new()
            .name("xlsx".into())
            .spawn(move || {
                let outcome = send_rows(&file, sheet.as_deref(), &sender);
                let _ = sender.send(outcome.map(|()| None));
            })?;
        rows.rest = Some(receiver);
        while rows.first.len() < ROWS_SEARCHED
            && let Some(row) = rows.receive()?
        {
            rows.first.push_back(row);
        }
        Ok(rows)
    }

    fn receive(&mut self) -> Result<Option<Row>> {
        let Some(rest) = &self.rest else {
            return Ok(None);
        };
        // Only a panic ends the thread without a last word.
        let row = rest
            .recv()
            .map_err(|_| error!(Permanent, "the workbook is damaged; save it again"))??;
        self.rest.take_if(|_| row.is_none());
        Ok(row)
    }

    fn candidates(&self) -> Vec<Candidate> {
        let width = self
            .first
            .iter()
            .map(|row| row.cells.len())
            .max()
            .unwrap_or(0);
        let candidate = |(row, records): (&Row, usize)| {
            let mut cells: Vec<String> =
                row.cells.iter().map(|it| it.text().trim().into()).collect();
            cells.resize(width, String::new());
            Candidate {
                delimiter: 0,
                records,
                cells,
            }
        };
        let all = self.first.iter().zip(1..).map(candidate);
        all.filter(|row| row.filled() > 0).collect()
    }
}

impl Format for Xlsx {
    fn columns(
        &self,
        input: &InputFile,
        read: &FileRead,
        expected: &[String],
    ) -> Result<Vec<FoundColumn>> {
        let rows = Rows::open(input, read)?;
        let names = guess_names(&rows.candidates(), expected);
        let is_a_name = |cell: &SheetCell| matches!(cell, SheetCell::Text(text) if names.iter().any(|name| name == text.trim()));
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
        let next = match self.rows.first.pop_front() {
            Some(row) => Some(row),
            None => self.rows.receive()?,
        };
        let Some(row) = next else { return Ok(false) };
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

    fn push_raw(&self, into: &mut Batch) {
        self.cells.push_raw(|field| self.found(field), into);
    }

    /// As a line of CSV.
    fn record(&self) -> Cow<'_, str> {
        let style = Style {
            delimiter: ',',
            null: String::new(),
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
