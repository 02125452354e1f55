//! What a catalogue gives only as the text of a definition.

use partwise_base::Result;
use sqlparser::tokenizer::Token;

use crate::Engine;
use crate::tokens::{self, Located, Quoting};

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

/// The WHERE of a SQLite index.
pub fn index_condition(definition: &str) -> Result<Option<String>> {
    let tokens = tokens::code(definition, &Quoting(Engine::Sqlite))?;
    let keyword = tokens.iter().find(|token| token.is(&["WHERE"]));
    let both_ends = keyword.zip(tokens.last());
    Ok(
        both_ends
            .map(|(keyword, last)| definition[keyword.bytes.end..last.bytes.end].trim().into()),
    )
}

/// The labels in a MySQL type such as `enum('a','it''s')`.
pub fn quoted_texts(type_name: &str) -> Result<Vec<String>> {
    let tokens = tokens::code(type_name, &Quoting(Engine::MySql))?;
    let text = |located: Located| match located.token {
        Token::SingleQuotedString(text) => Some(text),
        _ => None,
    };
    Ok(tokens.into_iter().filter_map(text).collect())
}

/// The columns of its own table that a trigger may set: in `NEW`, or with an UPDATE.
pub fn set_by_trigger(body: &str, table: &str, engine: Engine) -> Result<Vec<String>> {
    let tokens = tokens::code(body, &Quoting(engine))?;
    let mut columns = Vec::new();
    let mut updates_own_table = false;
    let mut is_in_set_list = false;
    for (at, token) in tokens.iter().enumerate() {
        let rest = &tokens[at + 1..];
        if token.is(&["UPDATE"]) {
            let mut before_set = rest.iter().take_while(|it| !it.is(&["SET", "ON"]));
            let is_own = |name: &str| name.eq_ignore_ascii_case(table);
            updates_own_table = before_set.any(|it| it.name().is_some_and(is_own));
        } else if token.is(&["SET"]) {
            is_in_set_list = updates_own_table;
        } else if token.is(&["WHERE"]) || token.token == Token::SemiColon {
            updates_own_table = false;
            is_in_set_list = false;
        }
        let is_in_list = token.is(&["SET"]) || token.token == Token::Comma;
        let begins_statement =
            token.is(&["BEGIN", "THEN", "ELSE", "LOOP"]) || token.token == Token::SemiColon;
        let column = match rest {
            // `NEW.id := OLD.id` is the usual way to keep a column as it is.
            [_, _, column, _, old, _, same, end, ..]
                if old.is(&["OLD"])
                    && same.name() == column.name()
                    && end.token == Token::SemiColon =>
            {
                None
            }
            [new, dot, column, next, ..] if new.is(&["NEW"]) && dot.token == Token::Period => {
                let is_assigned = matches!(next.token, Token::Eq | Token::Assignment);
                let is_set = is_assigned && (is_in_list || begins_statement) || token.is(&["INTO"]);
                column.name().filter(|_| is_set)
            }
            [column, next, ..] if is_in_set_list && is_in_list && next.token == Token::Eq => {
                column.name()
            }
            _ => None,
        };
        columns.extend(column.map(String::from));
    }
    Ok(columns)
}

#[cfg(test)]
mod tests {
    use crate::Engine::{MySql, Postgres, Sqlite};

    #[test]
    fn a_trigger_sets_what_it_assigns_and_not_what_it_compares() {
        for (engine, body, wanted) in [
            (
                Postgres,
                "BEGIN IF NEW.a = 1 THEN NEW.b = 2; END IF; NEW.id := OLD.id; \
                 SELECT 1 INTO NEW.c; RETURN NEW; END",
                "b c",
            ),
            (MySql, "SET NEW.a = NOW(), NEW.b = NEW.c", "a b"),
            (
                Sqlite,
                "CREATE TRIGGER x AFTER UPDATE ON t BEGIN UPDATE log SET a = 1; \
                 UPDATE t SET b = 1, c = 2 WHERE id = NEW.id; END",
                "b c",
            ),
        ] {
            assert_eq!(
                super::set_by_trigger(body, "t", engine).unwrap().join(" "),
                wanted
            );
        }
    }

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
