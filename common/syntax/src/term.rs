//! The small language of `group_by` and `aggregate`: `name`, or `function(name)`, with `AS name`.

use sqlparser::dialect::Dialect;
use sqlparser::tokenizer::Token;

use crate::tokens;

#[derive(Debug, PartialEq, Eq)]
pub struct Term {
    /// In lower case.
    pub function: Option<String>,
    pub argument: Argument,
    pub alias: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Argument {
    Star,
    Column(String),
    Distinct(String),
}

/// A file's column may be called `order` or `2024`, so no word is reserved and a digit may lead.
#[derive(Debug)]
struct Names;

impl Dialect for Names {
    fn is_identifier_start(&self, letter: char) -> bool {
        letter.is_alphanumeric() || letter == '_'
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        self.is_identifier_start(letter)
    }

    fn supports_numeric_prefix(&self) -> bool {
        true
    }
}

impl Term {
    pub fn parse(text: &str) -> Option<Self> {
        let tokens = tokens::code(text, &Names).ok()?;
        let name = |located: &tokens::Located| match &located.token {
            Token::Number(..) => Some(text[located.bytes.clone()].to_owned()),
            _ => located.name().map(String::from),
        };
        let (term, alias) = match &tokens[..] {
            [term @ .., keyword, alias] if keyword.is(&["AS"]) => (term, Some(name(alias)?)),
            term => (term, None),
        };
        let (function, inside) = match term {
            [_] => (None, term),
            [function, open, inside @ .., close]
                if open.token == Token::LParen && close.token == Token::RParen =>
            {
                (Some(function.name()?.to_lowercase()), inside)
            }
            _ => return None,
        };
        let argument = match inside {
            [star] if star.token == Token::Mul => Argument::Star,
            [column] => Argument::Column(name(column)?),
            [keyword, column] if keyword.is(&["DISTINCT"]) => Argument::Distinct(name(column)?),
            _ => return None,
        };
        Some(Self {
            function,
            argument,
            alias,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_word_is_a_name() {
        for name in [
            "order",
            "2024",
            "1st",
            "대출_건수",
            "\"a b\"",
            "`a-b`",
            "b",
            "x",
            "n",
            "e1",
        ] {
            let term = Term::parse(&format!(" Count( distinct {name} ) as {name}")).unwrap();
            let bare = name.trim_matches(['"', '`']);
            assert_eq!(term.function.as_deref(), Some("count"));
            assert_eq!(term.argument, Argument::Distinct(bare.into()));
            assert_eq!(term.alias.as_deref(), Some(bare));
        }
    }

    #[test]
    fn an_expression_is_no_term() {
        for text in ["", "a + 1", "sum(a * b)", "sum(a", "a b", "'a'"] {
            assert_eq!(Term::parse(text), None, "{text}");
        }
    }
}
