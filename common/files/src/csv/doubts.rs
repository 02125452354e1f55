//! Records that are well formed, and yet may not mean what they are read as. Each is read by the
//! rules, and the first of each kind in a file is warned of.

use partwise_job::FileRead;

use super::header::Header;
use super::records::Records;

/// Each flag says whether that doubt is still looked for.
pub struct Doubts {
    swallowed_rows: bool,
    null_words: bool,
    empty_lines: bool,
    other_widths: bool,
    rival_delimiter: bool,
    second_header: bool,
    warnings: Vec<String>,
}

impl Doubts {
    pub fn new(read: &FileRead) -> Self {
        Self {
            swallowed_rows: read.quote.is_none(),
            null_words: read.null.is_none() && read.escape.is_none(),
            empty_lines: read.null.is_none(),
            other_widths: !read.header && read.lines.is_none() && read.trailer.is_none(),
            rival_delimiter: true,
            second_header: read.lines.is_none(),
            warnings: Vec::new(),
        }
    }

    #[inline]
    pub fn look_at(&mut self, records: &Records, header: &Header) {
        let line = records.line;
        if self.swallowed_rows && records.lines > 1 && records.could_be_rows() {
            self.swallowed_rows = false;
            self.warnings.push(format!(
                "line {line}: a quote joins {} lines into one row, though each could be a row of \
                 its own; set quote = false in `read` if quotes are data there, or quote = true",
                records.lines
            ));
        }
        if let Some(rival) = header.rival_delimiter.filter(|_| self.rival_delimiter) {
            self.rival_delimiter = false;
            self.warnings.push(format!(
                "line {line}: rows are cut at {:?}, though {:?} would cut them as evenly; set \
                 `delimiter` in `read`",
                char::from(header.delimiter),
                char::from(rival)
            ));
        }
        let header_text = header.text.as_deref().filter(|_| self.second_header);
        if header_text.is_some_and(|text| records.is_spelled(text)) {
            self.second_header = false;
            self.warnings.push(format!(
                "line {line} is the header again, and is read as a row; leave it out with `lines` \
                 in `read`"
            ));
        }
        if self.null_words {
            let mut cells = header
                .text_places
                .iter()
                .map(|&place| records.raw_cell(place));
            if let Some(word) = cells.find(|cell| matches!(*cell, "\\N" | "NULL")) {
                self.null_words = false;
                self.warnings.push(format!(
                    "line {line}: {word} is read as text; if it means NULL, set null = '{word}' in \
                     `read`"
                ));
            }
        }
        if self.empty_lines && header.width == 1 && records.is_blank() {
            self.empty_lines = false;
            self.warnings.push(format!(
                "line {line} is empty, and is passed over; if it is a row whose one value is NULL, \
                 set null = \"\" and trim = false in `read`"
            ));
        }
        if self.other_widths && records.width() != header.width && !records.is_blank() {
            self.other_widths = false;
            self.warnings.push(format!(
                "line {line} has {} cells where most have {}, so its columns may be shifted; if \
                 it is no row of data, leave it out with `lines` in `read`",
                records.width(),
                header.width
            ));
        }
    }

    pub fn take(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }
}
