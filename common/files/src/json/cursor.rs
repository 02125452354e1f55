//! A place in one record's text, from which the parser reads a token at a time.

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType};
use wide::u8x16;

/// The parser's own limit.
pub const MOST_DEPTH: usize = 200;

/// Why a record is no row.
pub struct Fault {
    pub cause: String,
    pub is_cut_short: bool,
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self {
            cause,
            is_cut_short: false,
        }
    }
}

impl From<JiterError> for Fault {
    fn from(fault: JiterError) -> Self {
        use JsonErrorType::*;
        let JiterErrorType::JsonError(kind) = &fault.error_type else {
            return String::from("it is not a JSON object").into();
        };
        Self {
            cause: match kind {
                RecursionLimitExceeded => format!("it is nested more than {MOST_DEPTH} deep"),
                _ => format!("it is not JSON: {kind}, at byte {}", fault.index + 1),
            },
            is_cut_short: matches!(
                kind,
                EofWhileParsingList
                    | EofWhileParsingObject
                    | EofWhileParsingString
                    | EofWhileParsingValue
            ),
        }
    }
}

/// A key is so short that a call to the C library would cost more than comparing it.
#[inline]
fn starts_with(text: &[u8], start: &[u8]) -> bool {
    let Some(text) = text.get(..start.len()) else {
        return false;
    };
    match start.len() {
        8..=16 => {
            text.first_chunk::<8>() == start.first_chunk()
                && text.last_chunk::<8>() == start.last_chunk()
        }
        17..=32 => {
            text.first_chunk::<16>() == start.first_chunk()
                && text.last_chunk::<16>() == start.last_chunk()
        }
        _ => text == start,
    }
}

/// With its quotes. `None` leaves it to the parser, as it does a text near the record's end.
#[inline]
fn len_of_plain_text(text: &[u8]) -> Option<usize> {
    let inside = text.strip_prefix(b"\"")?;
    for (index, block) in inside.as_chunks::<16>().0.iter().enumerate() {
        let block = u8x16::from_array(*block);
        let is = |byte: u8| block.simd_eq(u8x16::splat(byte));
        let is_control = block.min(u8x16::splat(0x1f)).simd_eq(block);
        let marks = (is(b'"') | is(b'\\') | is_control).to_bitmask();
        if marks != 0 {
            let end = index * 16 + marks.trailing_zeros() as usize;
            return (inside[end] == b'"').then_some(end + 2);
        }
    }
    None
}

#[derive(Clone)]
pub struct Cursor<'t> {
    text: &'t [u8],
    pub at: usize,
}

impl<'t> Cursor<'t> {
    pub fn new(text: &'t str) -> Self {
        Self {
            text: text.as_bytes(),
            at: 0,
        }
    }

    /// The parser keeps nothing between two tokens, so a new one can begin at any.
    #[inline]
    pub fn read<T>(
        &mut self,
        read: impl FnOnce(&mut Jiter<'t>) -> Result<T, JiterError>,
    ) -> Result<T, Fault> {
        let mut json = Jiter::new(&self.text[self.at..]);
        let value = read(&mut json).map_err(|mut fault| {
            fault.index += self.at;
            fault
        })?;
        self.at += json.current_index();
        Ok(value)
    }

    /// Passes over these very bytes, if they come next.
    #[inline]
    pub fn passes(&mut self, bytes: &[u8]) -> bool {
        let are_next = starts_with(&self.text[self.at..], bytes);
        if are_next {
            self.at += bytes.len();
        }
        are_next
    }

    /// Passes over the value that comes next. Most are texts with no escape, which need no parser.
    #[inline]
    pub fn skip_value(&mut self) -> Result<(), Fault> {
        match len_of_plain_text(&self.text[self.at..]) {
            Some(len) => self.at += len,
            None => self.read(Jiter::next_skip)?,
        }
        Ok(())
    }

    pub fn since(&self, start: usize) -> &'t [u8] {
        &self.text[start..self.at]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::TestRunner;

    use super::*;

    #[test]
    fn the_short_cuts_agree_with_the_plain_ways() {
        let check = |(text, len, changed): (String, usize, usize)| {
            let mut quick = Cursor::new(&text);
            let mut plain = quick.clone();
            let skipped = quick.skip_value().is_ok();
            prop_assert_eq!(skipped, plain.read(Jiter::next_skip).is_ok());
            prop_assert_eq!(quick.at, plain.at);

            let text = text.as_bytes();
            let mut start = text[..len.min(text.len())].to_vec();
            start
                .iter_mut()
                .skip(changed)
                .take(1)
                .for_each(|it| *it ^= 1);
            prop_assert_eq!(starts_with(text, &start), text.starts_with(&start));
            Ok(())
        };
        let texts = r#""?[a 책]{0,20}["\\\x1fn]{0,2}[a"]{0,20}"#;
        let cases = (texts, 0..40usize, 0..40usize);
        TestRunner::deterministic().run(&cases, check).unwrap();
    }
}
