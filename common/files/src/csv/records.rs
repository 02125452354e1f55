//! The records of one file, decoded as a stream.

use std::borrow::Cow;

use partwise_base::{Result, bail};
use partwise_data::csv::{CellRange, Flaws, MOST_CELLS, Scanned, Scanner, Syntax};
use partwise_job::FileRead;

use crate::text::{Decoding, LONGEST_RECORD};

/// How much is searched for the header, after the first line.
const HEAD_BYTES: usize = 64 << 10;

pub struct Records {
    pub(super) decoding: Decoding,
    text: String,
    /// Where in `text` the current record, and the next, begin.
    current: usize,
    next: usize,
    scanner: Scanner,
    fields: Vec<CellRange>,
    /// The line on which the current record, and the next, begin.
    pub line: u64,
    pub next_line: u64,
    /// How many lines the current record has.
    pub lines: u64,
    pub flaws: Flaws,
    /// How many cells a row has. Zero until the header has been read.
    row_width: usize,
    blanks: Blanks,
}

/// Which records are no rows, for having nothing in them.
#[derive(Clone, Copy, PartialEq)]
enum Blanks {
    /// Those whose cells hold nothing but space.
    AllEmpty,
    /// The same, unless a cell is quoted: with `null` given, `""` is a value.
    AllEmptyAndUnquoted,
    /// With `trim = false` too, only a line with no character, and not where that can be a row.
    NoCharacter,
}

impl Records {
    pub fn new(decoding: Decoding, read: &FileRead) -> Self {
        let trims = read.trim.unwrap_or(true);
        Self {
            decoding,
            text: String::new(),
            current: 0,
            next: 0,
            scanner: Scanner::new(Syntax {
                delimiter: b',',
                quotes: read.quote.unwrap_or(true),
                escape: read.escape.map(|mark| mark as u8),
                trims,
                lone_return_ends: true,
            }),
            fields: Vec::new(),
            line: 0,
            next_line: 1,
            lines: 0,
            flaws: Flaws::default(),
            row_width: 0,
            blanks: match (&read.null, trims) {
                (None, _) => Blanks::AllEmpty,
                (Some(_), true) => Blanks::AllEmptyAndUnquoted,
                (Some(_), false) => Blanks::NoCharacter,
            },
        }
    }

    /// The records of another part of the same file, which begins a record on `line`.
    pub(super) fn elsewhere(&self, decoding: Decoding, line: u64) -> Self {
        Self {
            decoding,
            text: String::new(),
            current: 0,
            next: 0,
            scanner: Scanner::new(self.syntax()),
            fields: Vec::new(),
            line: 0,
            next_line: line,
            lines: 0,
            flaws: Flaws::default(),
            row_width: self.row_width,
            blanks: self.blanks,
        }
    }

    fn read_more(&mut self) -> Result<()> {
        self.text.drain(..self.next);
        self.current = 0;
        self.next = 0;
        self.scanner.reset();
        self.decoding.append(&mut self.text, self.next_line)
    }

    /// The start of the file, and whether that is all of it. Call before any record is read.
    pub(super) fn head(&mut self) -> Result<(&str, bool)> {
        let mut first_line = 0;
        while !self.decoding.is_done && first_line < LONGEST_RECORD {
            let rest = self.text.as_bytes()[first_line..].iter();
            first_line += rest
                .take_while(|byte| !matches!(byte, b'\n' | b'\r'))
                .count();
            if self.text.len() >= first_line + HEAD_BYTES {
                break;
            }
            self.read_more()?;
        }
        Ok((&self.text, self.decoding.is_done))
    }

    pub fn bytes_ahead(&self) -> usize {
        self.text.len() - self.next
    }

    pub fn syntax(&self) -> Syntax {
        self.scanner.syntax
    }

    /// Call before any record is read.
    pub(super) fn set_delimiter(&mut self, delimiter: u8) {
        let mut syntax = Syntax {
            delimiter,
            ..self.syntax()
        };
        syntax.lone_return_ends = lines_end_in_returns(&self.text, self.decoding.is_done, syntax);
        self.scanner = Scanner::new(syntax);
    }

    pub(super) fn set_row_width(&mut self, cells: usize) {
        self.row_width = cells;
    }

    /// Whether a line has the separators of a whole row.
    fn is_like_a_row(&self, line: &str) -> bool {
        let cells = line.split(char::from(self.syntax().delimiter)).count();
        self.row_width > 1 && cells >= self.row_width
    }

    /// Whether a record of several lines would be several rows if its quotes were data.
    pub fn could_be_rows(&self) -> bool {
        let ends = [self.raw().lines().next(), self.raw().lines().last()];
        !self.flaws.stray_quote && ends.iter().flatten().all(|line| self.is_like_a_row(line))
    }

    /// A quote that was left open has swallowed the rows after it. This gives them back, so that
    /// only the line with that quote is rejected.
    fn end_at_first_line(&mut self) {
        let mut swallowed = self.raw().lines().skip(1);
        let are_rows = swallowed.all(|line| line.trim().is_empty() || self.is_like_a_row(line));
        if let Some(line_end) = self.raw().find('\n').filter(|_| are_rows) {
            let line = &self.text.as_bytes()[..self.current + line_end];
            Scanner::new(self.syntax()).record(line, self.current, true, &mut self.fields);
            self.next = self.current + line_end + 1;
            self.lines = 1;
        }
    }

    /// Moves to the next record. False at the end of the file.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            match self.scanner.record(
                self.text.as_bytes(),
                self.next,
                self.decoding.is_done,
                &mut self.fields,
            ) {
                Scanned::Record { end, lines, flaws } => {
                    self.current = self.next;
                    self.next = end;
                    self.lines = lines;
                    self.flaws = flaws;
                    if flaws.stray_quote && lines > 1 {
                        self.end_at_first_line();
                    }
                    self.line = self.next_line;
                    self.next_line += self.lines;
                    return Ok(true);
                }
                Scanned::End => return Ok(false),
                Scanned::UnclosedQuote => {
                    bail!(
                        Permanent,
                        "line {}: a quote opens and never closes; fix the file, or see `quote` and \
                         `escape` in `read`",
                        self.next_line
                    )
                }
                Scanned::NeedsMore if self.text.len() - self.next > LONGEST_RECORD => {
                    bail!(
                        Permanent,
                        "line {}: a record passes the limit of 16 MB; \
                         look for a quote that never closes, and see `quote` in `read`",
                        self.next_line
                    )
                }
                Scanned::NeedsMore => self.read_more()?,
            }
        }
    }

    pub fn width(&self) -> usize {
        self.fields.len()
    }

    /// The record as it stands in the file, without its line's end.
    pub fn raw(&self) -> &str {
        self.text[self.current..self.next].trim_end_matches(['\r', '\n'])
    }

    /// Whether `raw` is this text. It is asked of every row, and the first byte mostly tells.
    #[inline]
    pub fn is_spelled(&self, text: &str) -> bool {
        let first = self.text.as_bytes().get(self.current);
        (text.is_empty() || first == text.as_bytes().first()) && self.raw() == text
    }

    #[inline(always)]
    pub fn cell(&self, index: usize) -> Cow<'_, str> {
        match self.fields.get(index) {
            Some(field) => field.text(&self.text, &self.scanner.syntax),
            None => "".into(),
        }
    }

    /// A cell that has an escape, without the space around it that is not escaped.
    #[inline]
    pub fn escaped_cell(&self, index: usize) -> Option<Cow<'_, str>> {
        let escape = char::from(self.scanner.syntax.escape?);
        let field = self.fields.get(index)?;
        let has_escape = field.raw(&self.text).contains(escape);
        has_escape.then(|| {
            field
                .trimmed(&self.text, escape)
                .text(&self.text, &self.scanner.syntax)
        })
    }

    /// With its quotes and escapes.
    #[inline]
    pub fn raw_cell(&self, index: usize) -> &str {
        self.fields
            .get(index)
            .map_or("", |field| field.raw(&self.text))
    }

    pub fn is_quoted(&self, index: usize) -> bool {
        let field = self.fields.get(index);
        field.is_some_and(|field| field.is_quoted(&self.text, &self.scanner.syntax))
    }

    #[inline]
    pub fn unknown_escape(&self, index: usize) -> Option<char> {
        let escape = self.scanner.syntax.escape?;
        self.fields.get(index)?.unknown_escape(&self.text, escape)
    }

    /// Whether so little follows that the record may be part of a footer.
    pub fn is_near_the_end(&self) -> bool {
        self.text[self.next..].lines().nth(3).is_none()
    }

    /// Whether every cell from one on is empty.
    #[inline]
    pub fn is_blank_from(&self, index: usize) -> bool {
        let delimiter = self.scanner.syntax.delimiter;
        (index..self.width()).all(|index| trimmed(&self.cell(index), index, delimiter).is_empty())
    }

    /// Whether the record is no row, for having nothing in it.
    #[inline]
    pub fn is_blank(&self) -> bool {
        let first = self.text.as_bytes().get(self.current);
        if first.is_some_and(u8::is_ascii_alphanumeric) {
            return false;
        }
        match self.blanks {
            Blanks::AllEmpty => self.is_blank_from(0),
            Blanks::AllEmptyAndUnquoted => self.is_blank_from(0) && !self.raw().contains('"'),
            Blanks::NoCharacter => self.raw().is_empty() && self.row_width != 1,
        }
    }
}

/// Whether a file's first record ends in a carriage return alone.
pub(super) fn lines_end_in_returns(head: &str, whole: bool, syntax: Syntax) -> bool {
    match Scanner::new(syntax).record(head.as_bytes(), 0, whole, &mut Vec::new()) {
        Scanned::Record { end, .. } => {
            head[..end].ends_with('\r') && !head[end..].trim_start_matches('\r').starts_with('\n')
        }
        _ => false,
    }
}

/// The last cell of a very wide record is all the rest of it, separators included.
#[inline]
pub(super) fn trimmed(cell: &str, index: usize, delimiter: u8) -> &str {
    if index < MOST_CELLS {
        return cell.trim();
    }
    cell.trim_matches(|letter: char| letter == char::from(delimiter) || letter.is_whitespace())
}
