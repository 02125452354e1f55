//! Positions in a line.
//!
//! Where they count bytes, the file is first decoded as x-user-defined, which gives each byte a
//! character of its own. Positions then count characters too, and each field is decoded by itself.

use std::borrow::Cow;
use std::ops::Range;

use encoding_rs::{Encoding, X_USER_DEFINED};

/// The characters in a range, and whether the line has all of them.
#[inline]
pub fn slice(line: &str, range: Range<usize>) -> (&str, bool) {
    if line
        .as_bytes()
        .get(..range.end)
        .is_some_and(<[u8]>::is_ascii)
    {
        return (&line[range], true);
    }
    let mut offsets = line.char_indices().map(|(at, _)| at).chain([line.len()]);
    let start = offsets.nth(range.start).unwrap_or(line.len());
    let end = offsets.nth(range.len().saturating_sub(1));
    (&line[start..end.unwrap_or(line.len())], end.is_some())
}

/// The file's true encoding, if its lines hold a character for each byte.
pub struct Spelling(pub Option<&'static Encoding>);

impl Spelling {
    /// `None` if it begins or ends inside a character.
    #[inline]
    pub fn text<'t>(&self, field: &'t str) -> Option<Cow<'t, str>> {
        let Some(encoding) = self.0.filter(|_| !field.is_ascii()) else {
            return Some(field.into());
        };
        let bytes = X_USER_DEFINED.encode(field).0;
        let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes)?;
        Some(text.into_owned().into())
    }

    /// A whole line, for patterns and for people. A column that is not read may be broken.
    #[inline]
    pub fn record<'t>(&self, line: &'t str) -> Cow<'t, str> {
        let Some(encoding) = self.0.filter(|_| !line.is_ascii()) else {
            return line.into();
        };
        let bytes = X_USER_DEFINED.encode(line).0;
        encoding
            .decode_without_bom_handling(&bytes)
            .0
            .into_owned()
            .into()
    }
}
