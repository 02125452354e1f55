//! Finds the fields of CSV records, 64 bytes at a time, without copying any of them.

use std::borrow::Cow;

use wide::u8x16;

const BLOCK: usize = 64;
/// The rest of a wider record is one last field, so a huge line of separators takes no memory.
pub const MOST_CELLS: usize = 1 << 16;

/// Where a field lies in the text, with its quotes.
#[derive(Clone, Copy, Debug)]
pub struct CellRange {
    start: usize,
    end: usize,
}

impl CellRange {
    #[inline]
    pub fn text(self, buffer: &str) -> Cow<'_, str> {
        let raw = &buffer[self.start..self.end];
        let Some(mut rest) = raw.strip_prefix('"') else {
            return raw.into();
        };
        if let Some(inner) = rest.strip_suffix('"').filter(|inner| !inner.contains('"')) {
            return inner.into();
        }
        let mut text = String::new();
        while let Some((before, after)) = rest.split_once('"') {
            text.push_str(before);
            rest = after;
            let Some(after) = after.strip_prefix('"') else {
                break;
            };
            text.push('"');
            rest = after;
        }
        (text + rest).into()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Scanned {
    /// A record, which ends before `end` and spans `lines` lines.
    Record {
        end: usize,
        lines: u64,
    },
    /// The text ends before the record does.
    NeedsMore,
    UnclosedQuote,
    End,
}

/// A quote opens a field only as its first byte; elsewhere it is data.
pub struct Scanner {
    delimiter: u8,
    /// The block whose marks are known. Records are shorter than blocks often enough to keep it.
    block: Option<(usize, u64)>,
}

impl Scanner {
    pub fn delimiter(&self) -> u8 {
        self.delimiter
    }

    pub fn new(delimiter: u8) -> Self {
        Self {
            delimiter,
            block: None,
        }
    }

    /// Call after the text has moved or grown.
    pub fn reset(&mut self) {
        self.block = None;
    }

    /// A bit for each delimiter, quote and line end in the block at `base`.
    #[inline(always)]
    fn marks(&self, text: &[u8], base: usize) -> u64 {
        let mut padded = [0; BLOCK];
        let block = text[base..].first_chunk::<BLOCK>().unwrap_or_else(|| {
            padded[..text.len() - base].copy_from_slice(&text[base..]);
            &padded
        });
        block
            .as_chunks::<16>()
            .0
            .iter()
            .enumerate()
            .fold(0, |marks, (lane, bytes)| {
                let is = |byte: u8| u8x16::from_array(*bytes).simd_eq(u8x16::splat(byte));
                let found = (is(self.delimiter) | is(b'"') | is(b'\n') | is(b'\r')).to_bitmask();
                marks | u64::from(found) << (lane * 16)
            })
    }

    /// Scans the record at `start`. `whole` says that no more text will follow.
    #[inline]
    pub fn record(
        &mut self,
        text: &[u8],
        start: usize,
        whole: bool,
        fields: &mut Vec<CellRange>,
    ) -> Scanned {
        fields.clear();
        let mut base = start - start % BLOCK;
        let known = self.block.filter(|(at, _)| *at == base);
        let mut all = known.map_or_else(|| self.marks(text, base), |(_, marks)| marks);
        let mut marks = all & u64::MAX << (start - base);
        // `opens` is the one place where a quote would open, or reopen, a quoted run.
        let mut field = start;
        let mut opens = start;
        let mut quoted = false;
        let mut lines = 1;
        loop {
            while marks == 0 {
                base += BLOCK;
                if base >= text.len() {
                    fields.push(CellRange {
                        start: field,
                        end: text.len(),
                    });
                    return match (whole, quoted) {
                        (false, _) => Scanned::NeedsMore,
                        (true, true) => Scanned::UnclosedQuote,
                        (true, false) if start == text.len() => Scanned::End,
                        (true, false) => Scanned::Record {
                            end: text.len(),
                            lines,
                        },
                    };
                }
                all = self.marks(text, base);
                marks = all;
            }
            let at = base + marks.trailing_zeros() as usize;
            marks &= marks - 1;
            let byte = text[at];
            if byte == self.delimiter {
                if !quoted {
                    if fields.len() < MOST_CELLS {
                        fields.push(CellRange {
                            start: field,
                            end: at,
                        });
                        field = at + 1;
                    }
                    opens = at + 1;
                }
            } else if byte == b'"' {
                if quoted {
                    opens = at + 1;
                }
                quoted = !quoted && at == opens;
            } else if quoted {
                lines += u64::from(byte == b'\n');
            } else {
                let next = text.get(at + 1).filter(|_| byte == b'\r');
                if byte == b'\r' && next.is_none() && !whole {
                    return Scanned::NeedsMore;
                }
                fields.push(CellRange {
                    start: field,
                    end: at,
                });
                self.block = Some((base, all));
                return Scanned::Record {
                    end: at + 1 + usize::from(next == Some(&b'\n')),
                    lines,
                };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, TestRunner};

    use super::*;

    /// Scans text that arrives `step` bytes at a time. `None` if a quote is left open.
    fn records(text: &str, step: usize) -> Option<Vec<Vec<String>>> {
        let mut scanner = Scanner::new(b',');
        let mut fields = Vec::new();
        let mut found = Vec::new();
        let mut start = 0;
        let mut known = 0;
        loop {
            match scanner.record(
                &text.as_bytes()[..known],
                start,
                known == text.len(),
                &mut fields,
            ) {
                Scanned::Record { end, .. } => {
                    if !text[start..end].trim_matches(['\r', '\n']).is_empty() {
                        found.push(
                            fields
                                .iter()
                                .map(|field| field.text(text).into_owned())
                                .collect(),
                        );
                    }
                    start = end;
                }
                Scanned::NeedsMore => {
                    known = text.len().min(known + step);
                    scanner.reset();
                }
                Scanned::UnclosedQuote => return None,
                Scanned::End => return Some(found),
            }
        }
    }

    #[test]
    fn reads_any_text_as_the_csv_crate_does() {
        let plain = |text: &str| -> Vec<Vec<String>> {
            let mut reader = csv::ReaderBuilder::new()
                .has_headers(false)
                .flexible(true)
                .from_reader(text.as_bytes());
            reader
                .records()
                .map(|record| record.unwrap().iter().map(String::from).collect())
                .collect()
        };
        let check = |(text, step): (String, usize)| {
            // The crate closes an open quote at the end of the text; we refuse it.
            let ours = records(&text, step).or_else(|| records(&format!("{text}\""), step));
            prop_assert_eq!(ours, Some(plain(&text)));
            Ok(())
        };
        let mut runner =
            TestRunner::new_with_rng(Config::with_cases(3000), crate::seeded().new_rng());
        runner
            .run(&("[ab 책,,\"\"\r\n]{0,200}", 1..150usize), check)
            .unwrap();
    }
}
