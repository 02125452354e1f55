//! A sheet's rows, streamed. The workbook's shared strings are held in memory.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};

use calamine::{DataRef, Reader as _, Sheet, SheetType, SheetVisible, XlsxError};
use partwise_base::{Error, Result, bail, error, suggest};
use partwise_data::spelling;
use partwise_job::FileRead;

use super::cell::SheetCell;
use crate::header::{Candidate, ROWS_SEARCHED};
use crate::input::Seekable;
use crate::text::LONGEST_RECORD;
use crate::{InputFile, archive};

/// For each part of a workbook that is not a sheet, since those are read whole.
const LARGEST_PART: u64 = 256 << 20;
const ROWS_READ_AHEAD: usize = 16;
/// The format's own limit.
const MOST_COLUMNS: u32 = 1 << 14;

/// Only rows that have a cell are stored.
#[derive(Default)]
pub struct Row {
    pub number: u64,
    pub cells: Vec<SheetCell>,
    /// Of its texts. Many cells may share one long text, so the file's size does not bound this.
    bytes: usize,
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

/// Libraries that cannot compute a formula store 0 for it, and mark the workbook so. A spreadsheet
/// takes the mark away when it saves.
fn is_to_be_computed(file: &Seekable) -> Result<bool> {
    let mut zip = archive::open(file.reader(), file.len)?;
    let Ok(mut part) = zip.by_name("xl/workbook.xml") else {
        return Ok(false);
    };
    let mut text = Vec::new();
    part.read_to_end(&mut text)?;
    let text = String::from_utf8_lossy(&text);
    Ok(text.contains("fullCalcOnLoad=\"1\"") || text.contains("fullCalcOnLoad=\"true\""))
}

/// Ends early if nobody takes the rows.
fn send_rows(
    file: &Seekable,
    sheet: Option<&str>,
    other_sheet: &OnceLock<String>,
    to: &SyncSender<Result<Option<Row>>>,
) -> Result<()> {
    let mut workbook = calamine::Xlsx::new(file.reader()).map_err(unreadable)?;
    let sheets = workbook.sheets_metadata();
    let names = || sheets.iter().map(|it| it.name.as_str());
    let is_visible =
        |it: &Sheet| it.typ == SheetType::WorkSheet && it.visible == SheetVisible::Visible;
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
            .position(is_visible)
            .ok_or_else(|| error!(Permanent, "it has no visible sheet; name one in `sheet`"))?,
    };
    let name = sheets[position].name.clone();
    let others = sheets[position + 1..]
        .iter()
        .filter(|it| sheet.is_none() && is_visible(it));
    for other in Vec::from_iter(others.map(|it| it.name.clone())) {
        let mut cells = workbook
            .worksheet_cells_reader(&other)
            .map_err(unreadable)?;
        if cells.next_cell().map_err(unreadable)?.is_some() {
            other_sheet.get_or_init(|| other);
        }
    }
    let mut cells = workbook.worksheet_cells_reader(&name).map_err(unreadable)?;
    let has_stand_ins = is_to_be_computed(file)?;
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
                ..Row::default()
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
        let is_no_result = match cell.value {
            DataRef::Empty => true,
            DataRef::Float(0.0) | DataRef::Int(0) => has_stand_ins,
            DataRef::DateTime(time) => has_stand_ins && time.as_f64() == 0.0,
            _ => false,
        };
        let value = match cell.formula {
            Some(_) if is_no_result => SheetCell::never_computed(),
            _ => SheetCell::of(cell.value),
        };
        if let SheetCell::Text(text) = &value {
            row.bytes += text.len();
        }
        if row.bytes > LONGEST_RECORD {
            bail!(
                Permanent,
                "row {number} passes the limit of 16 MB; shorten its cells"
            );
        }
        row.cells[column as usize] = value;
    }
    if row.number > 0 {
        let _ = to.send(Ok(Some(row)));
    }
    Ok(())
}

/// The library's reader borrows its workbook, so the two live on a thread of their own.
pub struct Rows {
    /// Those that the search for the header has read.
    pub first: VecDeque<Row>,
    rest: Option<Receiver<Result<Option<Row>>>>,
    /// One that has cells too, if the job does not say which it means.
    pub other_sheet: Arc<OnceLock<String>>,
}

impl Rows {
    pub fn open(input: &InputFile, read: &FileRead) -> Result<Self> {
        let mut rows = Self {
            first: VecDeque::new(),
            rest: None,
            other_sheet: Arc::default(),
        };
        if input.entry.is_empty() {
            return Ok(rows);
        }
        let file = input.seekable()?;
        check_parts(&file)?;
        let sheet = read.sheet.clone();
        let other_sheet = rows.other_sheet.clone();
        let (sender, receiver) = sync_channel(ROWS_READ_AHEAD);
        std::thread::Builder::new()
            .name("xlsx".into())
            .spawn(move || {
                let outcome = send_rows(&file, sheet.as_deref(), &other_sheet, &sender);
                let _ = sender.send(outcome.map(|()| None));
            })?;
        rows.rest = Some(receiver);
        let mut bytes = 0;
        while rows.first.len() < ROWS_SEARCHED
            && bytes < LONGEST_RECORD
            && let Some(row) = rows.receive()?
        {
            bytes += row.bytes;
            rows.first.push_back(row);
        }
        Ok(rows)
    }

    pub fn next(&mut self) -> Result<Option<Row>> {
        match self.first.pop_front() {
            Some(row) => Ok(Some(row)),
            None => self.receive(),
        }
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

    pub fn candidates(&self) -> Vec<Candidate> {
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
