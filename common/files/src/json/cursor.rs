//! A place in one record's text, from which the parser reads a token at a time.

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType};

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
        let are_next = self.text[self.at..].starts_with(bytes);
        if are_next {
            self.at += bytes.len();
        }
        are_next
    }

    pub fn since(&self, start: usize) -> &'t [u8] {
        &self.text[start..self.at]
    }
}
