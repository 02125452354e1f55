//! Finds the fields of CSV records, 64 bytes at a time, without copying any of them.

use wide::u8x16;

use super::CellRange;

const BLOCK: usize = 64;
/// The rest of a wider record is one last field, so a huge line of separators takes no memory.
pub const MOST_CELLS: usize = 1 << 16;

/// How a file marks its cells and records.
#[derive(Clone, Copy, Debug)]
pub struct Syntax {
    pub delimiter: u8,
    pub quotes: bool,
    pub escape: Option<u8>,
    /// Whether space around a cell is dropped, and so may stand before its opening quote.
    pub trims: bool,
    /// Whether a carriage return ends a record with no line feed after it, as in old Mac files.
    pub lone_return_ends: bool,
}

/// What a record has that a well-formed one does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flaws {
    /// Text follows a closing quote, so that quote or the opening one was meant as data.
    pub stray_quote: bool,
    /// A carriage return stands in a cell that has no quotes.
    pub lone_return: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Scanned {
    /// A record, which ends before `end` and spans `lines` lines.
    Record {
        end: usize,
        lines: u64,
        flaws: Flaws,
    },
    /// The text ends before the record does.
    NeedsMore,
    UnclosedQuote,
    End,
}

/// A quote opens a field only at its start; elsewhere it is data.
pub struct Scanner {
    pub syntax: Syntax,
    /// The block whose marks are known. Records are shorter than blocks often enough to keep it.
    block: Option<(usize, u64)>,
}

fn is_spaces(text: &[u8]) -> bool {
    text.iter().all(|byte| *byte == b' ')
}

impl Scanner {
    pub fn new(syntax: Syntax) -> Self {
        Self {
            syntax,
            block: None,
        }
    }

    /// Call after the text has moved or grown.
    pub fn reset(&mut self) {
        self.block = None;
    }

    /// A bit for each delimiter, quote, escape and line end in the block at `base`.
    #[inline(always)]
    fn marks<const ESCAPES: bool>(&self, text: &[u8], base: usize) -> u64 {
        let mut padded = [0; BLOCK];
        let block = text[base..].first_chunk::<BLOCK>().unwrap_or_else(|| {
            padded[..text.len() - base].copy_from_slice(&text[base..]);
            &padded
        });
        let delimiter = self.syntax.delimiter;
        // Where quotes are data, the delimiter is looked for twice, which adds nothing.
        let quote = if self.syntax.quotes { b'"' } else { delimiter };
        let escape = self.syntax.escape.filter(|_| ESCAPES);
        let mut marks = 0;
        for (lane, bytes) in block.as_chunks::<16>().0.iter().enumerate() {
            let is = |byte: u8| u8x16::from_array(*bytes).simd_eq(u8x16::splat(byte));
            let mut found = is(delimiter) | is(quote) | is(b'\n') | is(b'\r');
            if let Some(escape) = escape {
                found |= is(escape);
            }
            marks |= u64::from(found.to_bitmask()) << (lane * 16);
        }
        marks
    }

    /// Whether a cell ends right after a closing quote, or a second quote makes the two one.
    #[inline(always)]
    fn closes_well(&self, rest: &[u8]) -> bool {
        let ends = |byte: &u8| [self.syntax.delimiter, b'\n', b'\r'].contains(byte);
        match rest.first() {
            Some(next) if *next == b'"' || ends(next) => true,
            _ => {
                let mut after_space = rest
                    .iter()
                    .skip_while(|it| !ends(it) && b" \t".contains(it));
                after_space.next().is_none_or(ends)
            }
        }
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
        // Compiled twice, so that files without escapes do not pay for them at every mark.
        match self.syntax.escape {
            Some(_) => self.scan::<true>(text, start, whole, fields),
            None => self.scan::<false>(text, start, whole, fields),
        }
    }

    fn scan<const ESCAPES: bool>(
        &mut self,
        text: &[u8],
        start: usize,
        whole: bool,
        fields: &mut Vec<CellRange>,
    ) -> Scanned {
        fields.clear();
        let mut base = start - start % BLOCK;
        let known = self.block.filter(|(at, _)| *at == base);
        let mut all = known.map_or_else(|| self.marks::<ESCAPES>(text, base), |(_, marks)| marks);
        let mut marks = all & u64::MAX << (start - base);
        let mut field = start;
        // The one place where a quote would open, or reopen, a quoted run.
        let mut opens = start;
        let mut quoted = false;
        // Marks before this place are data: they are escaped, or are in a run of returns.
        let mut data_until = start;
        let mut lines = 1;
        let mut flaws = Flaws::default();
        loop {
            while marks == 0 {
                base += BLOCK;
                if base >= text.len() {
                    let end = text.len();
                    fields.push(CellRange { start: field, end });
                    return match (whole, quoted) {
                        (false, _) => Scanned::NeedsMore,
                        (true, true) => Scanned::UnclosedQuote,
                        (true, false) if start == end => Scanned::End,
                        (true, false) => Scanned::Record { end, lines, flaws },
                    };
                }
                all = self.marks::<ESCAPES>(text, base);
                marks = all;
            }
            let at = base + marks.trailing_zeros() as usize;
            marks &= marks - 1;
            let byte = text[at];
            if ESCAPES && at < data_until {
                lines += u64::from(byte == b'\n');
            } else if byte == self.syntax.delimiter {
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
                    quoted = false;
                    opens = at + 1;
                    flaws.stray_quote |= !self.closes_well(&text[opens..]);
                } else if at == opens {
                    quoted = true;
                } else if opens == field {
                    quoted = self.syntax.trims && is_spaces(&text[field..at]);
                    // No later quote of this cell opens it.
                    opens = usize::MAX;
                }
            } else if ESCAPES && Some(byte) == self.syntax.escape {
                data_until = at + 2;
            } else if quoted || at < data_until {
                lines += u64::from(byte == b'\n');
            } else {
                let mut end = at + 1;
                if byte == b'\r' {
                    // Some programs end a line in two returns and a line feed.
                    let mut after = end;
                    while !self.syntax.lone_return_ends && text.get(after) == Some(&b'\r') {
                        after += 1;
                    }
                    match text.get(after) {
                        None if !whole => return Scanned::NeedsMore,
                        None => end = after,
                        Some(b'\n') => end = after + 1,
                        Some(_) if self.syntax.lone_return_ends || at == start => {}
                        Some(_) => {
                            flaws.lone_return = true;
                            flaws.stray_quote |= at == opens && at != field;
                            data_until = after;
                            continue;
                        }
                    }
                }
                fields.push(CellRange {
                    start: field,
                    end: at,
                });
                self.block = Some((base, all));
                return Scanned::Record { end, lines, flaws };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, TestRunner};

    use super::*;

    const USUAL: Syntax = Syntax {
        delimiter: b',',
        quotes: true,
        escape: None,
        trims: false,
        lone_return_ends: true,
    };

    /// The cells of the first record, and its flaws.
    fn first(text: &str, syntax: Syntax) -> (Vec<String>, Flaws) {
        let mut fields = Vec::new();
        let scanned = Scanner::new(syntax).record(text.as_bytes(), 0, true, &mut fields);
        let Scanned::Record { flaws, .. } = scanned else {
            panic!("{scanned:?} in {text:?}")
        };
        let cells = fields.iter().map(|field| field.text(text, &syntax).into());
        (cells.collect(), flaws)
    }

    #[test]
    fn text_after_a_closing_quote_is_a_flaw() {
        for text in [r#"1,"the "Blue" room""#, "\"a\nb,\"c\"", r#""a" "b""#] {
            assert!(first(text, USUAL).1.stray_quote, "{text}");
        }
        for text in [r#""a""b" ,"""#, r#"12" nail,a"b"c"#] {
            assert_eq!(first(text, USUAL).1, Flaws::default(), "{text}");
        }
    }

    #[test]
    fn an_escape_takes_the_meaning_from_the_next_mark() {
        let escape = Some(b'\\');
        let (cells, flaws) = first(
            "a\\,b,\"c\\\"\\\\\",d\\\ne\\t\nf",
            Syntax { escape, ..USUAL },
        );
        assert_eq!(cells, ["a,b", "c\"\\", "d\ne\t"]);
        assert_eq!(flaws, Flaws::default());
    }

    /// Scans text that arrives `step` bytes at a time. `None` if a quote is left open.
    fn records(text: &str, step: usize) -> Option<Vec<Vec<String>>> {
        let mut scanner = Scanner::new(USUAL);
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
                                .map(|field| field.text(text, &USUAL).into_owned())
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
