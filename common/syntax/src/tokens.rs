//! `sqlparser`'s tokens, each with its place in the text.
//!
//! What is sent to a database is always the user's own text, cut at these places. It is never
//! printed back from tokens or from a syntax tree, which could change its meaning.

use std::any::TypeId;
use std::ops::Range;

use partwise_base::{Result, error};
use sqlparser::dialect::Dialect;
use sqlparser::tokenizer::{Location, Token, Tokenizer};

use crate::Engine;

#[derive(Clone, Debug)]
pub struct Located {
    pub token: Token,
    pub bytes: Range<usize>,
}

impl Located {
    /// The name, if it is a word in quotes or not.
    pub fn name(&self) -> Option<&str> {
        match &self.token {
            Token::Word(word) => Some(&word.value),
            _ => None,
        }
    }

    /// Whether it is one of these words, in any case and without quotes.
    pub fn is(&self, keywords: &[&str]) -> bool {
        let Token::Word(word) = &self.token else {
            return false;
        };
        let matches = |keyword: &&str| word.value.eq_ignore_ascii_case(keyword);
        word.quote_style.is_none() && keywords.iter().any(matches)
    }
}

/// The parts of the `a.b.c` that some tokens begin with, and the token after it.
pub fn dotted_name(mut tokens: &[Located]) -> (Vec<&str>, Option<&Located>) {
    let mut parts = Vec::new();
    while let Some(name) = tokens.first().and_then(Located::name) {
        parts.push(name);
        match tokens.get(1) {
            Some(next) if next.token == Token::Period => tokens = &tokens[2..],
            next => return (parts, next),
        }
    }
    (parts, None)
}

/// An engine's rules for quotes and comments, and no more. Its whole dialect would also read
/// inside MySQL's `/*! */`, and report places that are not in the text.
#[derive(Debug)]
pub struct Quoting(pub Engine);

impl Dialect for Quoting {
    fn dialect(&self) -> TypeId {
        self.0.grammar().dialect()
    }

    fn is_identifier_start(&self, letter: char) -> bool {
        letter.is_alphabetic() || letter == '_'
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        letter.is_alphanumeric() || letter == '_' || letter == '$'
    }

    fn is_delimited_identifier_start(&self, letter: char) -> bool {
        self.0.grammar().is_delimited_identifier_start(letter)
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        self.0.grammar().supports_string_literal_backslash_escape()
    }

    fn supports_string_escape_constant(&self) -> bool {
        self.0.grammar().supports_string_escape_constant()
    }

    fn supports_nested_comments(&self) -> bool {
        self.0.grammar().supports_nested_comments()
    }

    fn requires_single_line_comment_whitespace(&self) -> bool {
        self.0.grammar().requires_single_line_comment_whitespace()
    }

    fn supports_hash_comment(&self) -> bool {
        self.0.grammar().supports_hash_comment()
    }

    fn supports_dollar_placeholder(&self) -> bool {
        self.0 != Engine::Postgres
    }
}

/// The tokenizer refuses `E'\xe2'` and other escapes that are no whole character. This puts `_`
/// in place of what follows such a backslash, which moves no token.
pub fn without_byte_escapes(sql: &str) -> String {
    let mut escaped = false;
    let mask = |letter: char| {
        let names_bytes = escaped && matches!(letter, 'x' | 'u' | 'U' | '0'..='7');
        escaped = !escaped && letter == '\\';
        if names_bytes { '_' } else { letter }
    };
    sql.chars().map(mask).collect()
}

/// All the tokens, with space and comments.
pub fn tokenize(sql: &str, dialect: &dyn Dialect) -> Result<Vec<Located>> {
    let tokens = Tokenizer::new(dialect, &without_byte_escapes(sql))
        .tokenize_with_location()
        .map_err(|cause| error!(Permanent, "the SQL cannot be read: {cause}"))?;
    // The tokenizer counts lines and characters, where slices need bytes.
    let mut letters = sql.chars();
    let mut location = Location::new(1, 1);
    let mut offset = 0;
    let mut located = Vec::new();
    for token in tokens {
        let start = offset;
        while location < token.span.end
            && let Some(letter) = letters.next()
        {
            offset += letter.len_utf8();
            location = match letter {
                '\n' => Location::new(location.line + 1, 1),
                _ => Location::new(location.line, location.column + 1),
            };
        }
        located.push(Located {
            token: token.token,
            bytes: start..offset,
        });
    }
    Ok(located)
}

/// The tokens without space and comments.
pub fn code(sql: &str, dialect: &dyn Dialect) -> Result<Vec<Located>> {
    let mut tokens = tokenize(sql, dialect)?;
    tokens.retain(|located| !matches!(located.token, Token::Whitespace(_)));
    Ok(tokens)
}

/// The items of a list, which commas outside brackets part.
pub fn list_items(sql: &str, engine: Engine) -> Result<Vec<&str>> {
    let mut items = Vec::new();
    let mut start = 0;
    let mut depth = 0;
    for located in code(sql, &Quoting(engine))? {
        match located.token {
            Token::LParen | Token::LBracket => depth += 1,
            Token::RParen | Token::RBracket => depth -= 1,
            Token::Comma if depth == 0 => {
                items.push(sql[start..located.bytes.start].trim());
                start = located.bytes.end;
            }
            _ => {}
        }
    }
    items.push(sql[start..].trim());
    Ok(items)
}
