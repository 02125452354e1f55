//! The collations in a SQLite table's definition, which no pragma gives.

use partwise_base::Result;
use sqlparser::tokenizer::Token;

use crate::Engine;
use crate::tokens::{self, Quoting};

/// Each column of a CREATE TABLE that has a COLLATE, with that collation's name.
/// Tokens serve better than the parser here: SQLite takes almost any words for a column's type.
pub fn column_collations(definition: &str) -> Result<Vec<(String, String)>> {
    let mut collations = Vec::new();
    let mut depth = 0;
    let mut column = None;
    for pair in tokens::code(definition, &Quoting(Engine::Sqlite))?.windows(2) {
        let next = match &pair[1].token {
            Token::SingleQuotedString(name) => Some(name.clone()),
            _ => pair[1].name().map(String::from),
        };
        match pair[0].token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            _ => {}
        }
        if depth == 1 && matches!(pair[0].token, Token::LParen | Token::Comma) {
            column = next;
        } else if depth == 1 && pair[0].is(&["COLLATE"]) {
            collations.extend(column.clone().zip(next));
        }
    }
    Ok(collations)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_collation_belongs_to_its_own_column() {
        let table = "CREATE TABLE t (a DECIMAL(9, 2) COLLATE NOCASE, ab TEXT /* COLLATE x */, \
                     [c d] TEXT DEFAULT ',' COLLATE rtrim, UNIQUE (ab COLLATE NOCASE))";
        let pair = |column: &str, collation: &str| (column.to_owned(), collation.to_owned());
        assert_eq!(
            super::column_collations(table).unwrap(),
            [pair("a", "NOCASE"), pair("c d", "rtrim")]
        );
    }
}
