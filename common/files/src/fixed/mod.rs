//! Fixed width: each column has its positions in a line.

mod line;
mod writer;

use std::borrow::Cow;

use encoding_rs::{Encoding, X_USER_DEFINED};
use line::Spelling;
use partwise_base::{Result, bail};
use partwise_data::Batch;
use partwise_job::{FileField, FileFormat, FileRead, Type, Widths};
use regex::Regex;
pub use writer::FixedRows;

use crate::cells::{Cells, Found, RowFilter, compile};
use crate::text::{Decoding, Ending, Lines, Start};
use crate::{FileCut, Format, FoundColumn, InputFile, Parsed, Reader, Reading, cuts};

pub struct Fixed;

/// The nearest line above that has a pattern.
struct Above {
    pattern: Regex,
    line: Option<String>,
}

struct FixedReader {
    lines: Lines,
    spelling: Spelling,
    rows: RowFilter,
    cells: Cells,
    aboves: Vec<Above>,
    /// For each field, its place in `aboves`.
    above_of_field: Vec<Option<usize>>,
    length: Option<usize>,
    /// The last row's length in characters and in bytes, while the job has not said which count.
    last_lengths: Option<(usize, usize)>,
    doubts_widths: Option<&'static Encoding>,
}

impl FixedReader {
    fn open(input: &InputFile, reading: &Reading) -> Result<Self> {
        let Reading { read, fields, .. } = reading;
        let start = Start::of(input, FileFormat::Fixed)?;
        let encoding = start.marked.unwrap_or(read.encoding);
        let counts_bytes = read.widths == Some(Widths::Bytes);
        if counts_bytes && !encoding.is_ascii_compatible() {
            bail!(
                Permanent,
                "in {}, widths count characters; take `widths` out",
                encoding.name()
            );
        }
        let decoding = start.decode(if counts_bytes {
            X_USER_DEFINED
        } else {
            encoding
        });
        let mut aboves: Vec<Above> = Vec::new();
        let mut above_of_field = Vec::new();
        for pattern in fields.iter().map(|field| field.column.above.as_deref()) {
            let known = aboves
                .iter()
                .position(|it| Some(it.pattern.as_str()) == pattern);
            above_of_field.push(pattern.map(|_| known.unwrap_or(aboves.len())));
            if let Some(pattern) = pattern.filter(|_| known.is_none()) {
                let pattern = compile(pattern)?;
                aboves.push(Above {
                    pattern,
                    line: None,
                });
            }
        }
        let may_count_bytes = read.widths.is_none() && encoding.is_ascii_compatible();
        let mut reader = Self {
            lines: Lines::of_file(decoding)?,
            spelling: Spelling(counts_bytes.then_some(encoding)),
            rows: RowFilter::new(read)?,
            cells: Cells::new(reading, FileFormat::Fixed)?,
            aboves,
            above_of_field,
            length: read.length.map(|it| it.get().into()),
            last_lengths: None,
            doubts_widths: Some(encoding).filter(|it| may_count_bytes && !it.is_single_byte()),
        };
        reader.look_at_start(read)?;
        Ok(reader)
    }

    /// Finds what would make every row wrong, before any is written.
    fn look_at_start(&mut self, read: &FileRead) -> Result<()> {
        let start = self.lines.ahead().to_owned();
        if !start.trim_end().contains(['\n', '\r']) {
            let ends = read
                .fields
                .iter()
                .flat_map(|it| it.column.at)
                .map(|at| at.range().end);
            let width = ends.max().unwrap_or_default();
            match self.length {
                Some(length) => self.lines.ending = Ending::After(length),
                None if start.trim_end().chars().count() >= 2 * width => bail!(
                    Permanent,
                    "it is one long line, which may hold many records; give their `length` in `read`"
                ),
                None => {}
            }
            return Ok(());
        }
        let whole_lines = start.rsplit_once('\n').map_or("", |(whole, _)| whole);
        for (line, number) in whole_lines.lines().zip(1..) {
            self.last_lengths = self.check_widths(line, number)?;
        }
        self.last_lengths = None;
        Ok(())
    }

    /// Rows of equal bytes and unequal characters were laid out in bytes. Returns the lengths to
    /// hold the next row against.
    #[inline]
    fn check_widths(&self, line: &str, number: u64) -> Result<Option<(usize, usize)>> {
        let Some(encoding) = self.doubts_widths.filter(|_| self.rows.passes(|| line)) else {
            return Ok(self.last_lengths);
        };
        let own = match line.is_ascii() {
            true => (line.len(), line.len()),
            false => (line.chars().count(), encoding.encode(line).0.len()),
        };
        if self
            .last_lengths
            .is_some_and(|last| last.1 == own.1 && last.0 != own.0)
        {
            bail!(
                Permanent,
                "line {number} has as many bytes as the row before it, but not as many characters; \
                 set widths = \"bytes\" in `read`, or \"characters\" if that is what `at` counts"
            );
        }
        Ok(Some(own))
    }

    fn jump(&mut self, input: &InputFile, cut: &FileCut) -> Result<()> {
        let encoding = self.lines.encoding();
        let lines_from = |offset, line| {
            let decoding = match offset {
                // Past a byte order mark.
                0 => Start::of(input, FileFormat::Fixed)?.decode(encoding),
                _ => Decoding::from(input, offset, encoding)?,
            };
            Result::<_>::Ok(Lines::new(decoding, line))
        };
        for (above, offset) in self.aboves.iter_mut().zip(&cut.above) {
            if let Some(offset) = offset {
                let mut lines = lines_from(*offset, 1)?;
                above.line = lines.advance()?.then(|| lines.current().into());
            }
        }
        self.lines = lines_from(cut.offset, cut.line)?;
        Ok(())
    }

    /// Gives each cut the lines above it that its rows take columns from.
    fn note_lines_above(&mut self, input: &InputFile, cuts: &mut [FileCut]) -> Result<()> {
        let mut offsets = vec![None; self.aboves.len()];
        let mut previous = FileCut::at(0, 1);
        for cut in cuts {
            let mut numbers = vec![None; self.aboves.len()];
            while self.lines.number + 1 < cut.line && self.lines.advance()? {
                let record = self.spelling.record(self.lines.current());
                for (above, number) in self.aboves.iter().zip(&mut numbers) {
                    if above.pattern.is_match(&record) {
                        *number = Some(self.lines.number);
                    }
                }
            }
            for (offset, number) in offsets.iter_mut().zip(numbers) {
                if let Some(number) = number {
                    *offset = cuts::after_lines(input, previous.offset, number - previous.line)?;
                }
            }
            cut.above.clone_from(&offsets);
            previous = cut.clone();
        }
        Ok(())
    }

    fn found(&self, position: usize) -> Found<'_> {
        let field = &self.cells.fields[position];
        let line = match self.above_of_field[position].map(|at| &self.aboves[at].line) {
            None => self.lines.current(),
            Some(Some(line)) => line,
            Some(None) => return Found::Unfit("has no line above with its `above` pattern".into()),
        };
        let range = field.column.at.map_or(0..0, |at| at.range());
        let (text, is_whole) = line::slice(line, range);
        // Editors drop the spaces at a line's end, but a number that stops there has lost digits.
        if !is_whole && !stays_text(field) && !text.trim().is_empty() {
            return Found::Unfit("is cut off by the end of its line".into());
        }
        match self.spelling.text(text) {
            Some(text) => Found::Text(text),
            None => Found::Unfit("has a broken character; check `at` and `encoding`".into()),
        }
    }
}

fn stays_text(field: &FileField) -> bool {
    let becomes_a_number = field
        .later_number
        .or(field.target)
        .is_some_and(|it| it.is_number());
    field.column.kind() == Type::Text && !becomes_a_number
}

impl Format for Fixed {
    fn columns(&self, _: &InputFile, _: &FileRead, _: &[String]) -> Result<Vec<FoundColumn>> {
        Ok(Vec::new())
    }

    fn reader(
        &self,
        input: &InputFile,
        reading: &Reading,
        from: Option<&FileCut>,
    ) -> Result<Box<dyn Reader>> {
        let mut reader = FixedReader::open(input, reading)?;
        if let Some(cut) = from {
            reader.jump(input, cut)?;
        }
        Ok(Box::new(reader))
    }

    fn cuts(&self, input: &InputFile, reading: &Reading, slices: u64) -> Result<Vec<FileCut>> {
        let mut reader = FixedReader::open(input, reading)?;
        let lines = &reader.lines;
        if lines.ending != Ending::Mark(b'\n') || !lines.encoding().is_ascii_compatible() {
            return Ok(Vec::new());
        }
        let mut cuts = cuts::between_lines(input, slices)?;
        if !reader.aboves.is_empty() {
            reader.note_lines_above(input, &mut cuts)?;
        }
        Ok(cuts)
    }
}

impl Reader for FixedReader {
    fn advance(&mut self) -> Result<bool> {
        // The line that is left is above all that follow.
        for above in &mut self.aboves {
            let line = self.lines.current();
            if !line.is_empty() && above.pattern.is_match(&self.spelling.record(line)) {
                above.line = Some(line.into());
            }
        }
        if !self.lines.advance()? {
            return Ok(false);
        }
        self.last_lengths = self.check_widths(self.lines.current(), self.lines.number)?;
        Ok(true)
    }

    /// Old systems end a file with the character SUB.
    fn is_blank(&self) -> bool {
        matches!(self.lines.current().trim(), "" | "\x1a")
    }

    fn line(&self) -> u64 {
        self.lines.number
    }

    fn parse(&self, into: &mut Batch) -> Parsed {
        if !self.rows.passes(|| self.record()) {
            return Parsed::Filtered;
        }
        let line = self.lines.current();
        if let Some(length) = self.length
            && line.chars().count() != length
        {
            let found = line.chars().count();
            return Parsed::Rejected(format!("its length is {found}, where `length` is {length}"));
        }
        if line.contains('\t') {
            return Parsed::Rejected("it has a tab, which may stand for several spaces".into());
        }
        self.cells.parse(|field| self.found(field), into)
    }

    fn push_raw(&self, into: &mut Batch) {
        self.cells.push_raw(|field| self.found(field), into);
    }

    fn record(&self) -> Cow<'_, str> {
        self.spelling.record(self.lines.current())
    }

    fn cell(&self, place: &FileField) -> Option<Cow<'_, str>> {
        let (text, _) = line::slice(self.lines.current(), place.column.at?.range());
        self.spelling.text(text)
    }
}
