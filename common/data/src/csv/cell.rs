//! One cell of a record: where it lies, and the text that it stands for.

use std::borrow::Cow;

use super::Syntax;

/// Where a cell lies in the text, with its quotes.
#[derive(Clone, Copy, Debug)]
pub struct CellRange {
    pub(super) start: usize,
    pub(super) end: usize,
}

/// What a letter means after the escape, in the files of MySQL and PostgreSQL.
fn escaped(letter: char) -> Option<char> {
    Some(match letter {
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'b' => '\x08',
        'f' => '\x0c',
        'v' => '\x0b',
        '0' => '\0',
        'Z' => '\x1a',
        _ if letter.is_alphanumeric() => return None,
        _ => letter,
    })
}

impl CellRange {
    #[inline]
    pub fn raw(self, buffer: &str) -> &str {
        &buffer[self.start..self.end]
    }

    /// Without the space around it, but for one that follows an escape.
    pub fn trimmed(self, buffer: &str, escape: char) -> Self {
        let rest = self.raw(buffer).trim_start();
        let start = self.end - rest.len();
        let solid = rest.trim_end();
        let escapes = solid
            .chars()
            .rev()
            .take_while(|letter| *letter == escape)
            .count();
        let escaped = rest[solid.len()..]
            .chars()
            .next()
            .filter(|_| escapes % 2 == 1);
        Self {
            start,
            end: start + solid.len() + escaped.map_or(0, char::len_utf8),
        }
    }

    /// What follows the quote that opens it, if one does.
    #[inline]
    fn after_quote<'t>(self, buffer: &'t str, syntax: &Syntax) -> Option<&'t str> {
        let raw = self.raw(buffer);
        match raw.as_bytes().first() {
            Some(b'"') if syntax.quotes => Some(&raw[1..]),
            Some(b' ') if syntax.quotes && syntax.trims => {
                raw.trim_start_matches(' ').strip_prefix('"')
            }
            _ => None,
        }
    }

    pub fn is_quoted(self, buffer: &str, syntax: &Syntax) -> bool {
        self.after_quote(buffer, syntax).is_some()
    }

    /// The first letter after an escape that has no meaning there.
    pub fn unknown_escape(self, buffer: &str, escape: u8) -> Option<char> {
        let mut letters = self.raw(buffer).chars();
        while letters.any(|letter| letter == char::from(escape)) {
            let next = letters.next().unwrap_or(' ');
            if escaped(next).is_none() {
                return Some(next);
            }
        }
        None
    }

    /// Most cells are their own text, and their first byte tells.
    #[inline(always)]
    pub fn text<'t>(self, buffer: &'t str, syntax: &Syntax) -> Cow<'t, str> {
        let raw = self.raw(buffer);
        let may_be_quoted = matches!(raw.as_bytes().first(), Some(b'"' | b' '));
        if may_be_quoted || syntax.escape.is_some() {
            self.unquoted(buffer, syntax)
        } else {
            raw.into()
        }
    }

    /// Without its quotes, and with its escapes undone.
    fn unquoted<'t>(self, buffer: &'t str, syntax: &Syntax) -> Cow<'t, str> {
        let inside = self.after_quote(buffer, syntax);
        let rest = inside.unwrap_or(self.raw(buffer));
        if syntax
            .escape
            .is_none_or(|escape| !rest.contains(char::from(escape)))
        {
            if inside.is_none() {
                return rest.into();
            }
            if let Some(plain) = rest.strip_suffix('"').filter(|plain| !plain.contains('"')) {
                return plain.into();
            }
        }
        unescape(rest, inside.is_some(), syntax.escape.map(char::from)).into()
    }
}

fn unescape(spelled: &str, mut is_in_quotes: bool, escape: Option<char>) -> String {
    let mut text = String::with_capacity(spelled.len());
    let mut letters = spelled.chars().peekable();
    while let Some(letter) = letters.next() {
        if Some(letter) == escape {
            match letters.next_if(|next| escaped(*next).is_some()) {
                Some(next) => text.extend(escaped(next)),
                None => text.push(letter),
            }
        } else if letter == '"' && is_in_quotes {
            is_in_quotes = letters.next_if_eq(&'"').is_some();
            text.extend(is_in_quotes.then_some('"'));
        } else {
            text.push(letter);
        }
    }
    text
}
