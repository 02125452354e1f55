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

/// The tables that a trigger inserts into, by their bare names.
pub fn filled_by_trigger(body: &str, engine: Engine) -> Result<Vec<String>> {
    let tokens = tokens::code(body, &Quoting(engine))?;
    let after_into = (1..tokens.len()).filter(|&at| {
        tokens[at].is(&["INTO"]) && tokens[at - 1].is(&["INSERT", "REPLACE", "IGNORE"])
    });
    let names = after_into.filter_map(|at| tokens::dotted_name(&tokens[at + 1..]).0.pop());
    Ok(names.map(String::from).collect())
}

/// The tables and columns that a trigger on `table` may set: in `NEW`, or with an UPDATE.
pub fn set_by_trigger(body: &str, table: &str, engine: Engine) -> Result<Vec<(String, String)>> {
    let tokens = tokens::code(body, &Quoting(engine))?;
    let mut columns = Vec::new();
    // The names between an UPDATE and its SET, among which is the table's.
    let mut updated: Vec<&str> = Vec::new();
    let mut is_in_set_list = false;
    for (at, token) in tokens.iter().enumerate() {
        let rest = &tokens[at + 1..];
        if token.is(&["UPDATE"]) {
            let before_set = rest.iter().take_while(|it| !it.is(&["SET", "ON"]));
            updated = before_set.filter_map(Located::name).collect();
        } else if token.is(&["SET"]) {
            is_in_set_list = !updated.is_empty();
        } else if token.is(&["WHERE"]) || token.token == Token::SemiColon {
            updated.clear();
            is_in_set_list = false;
        }
        let is_in_list = token.is(&["SET"]) || token.token == Token::Comma;
        let begins_statement =
            token.is(&["BEGIN", "THEN", "ELSE", "LOOP"]) || token.token == Token::SemiColon;
        match rest {
            // `NEW.id := OLD.id` is the usual way to keep a column as it is.
            [_, _, column, _, old, _, same, end, ..]
                if old.is(&["OLD"])
                    && same.name() == column.name()
                    && end.token == Token::SemiColon => {}
            [new, dot, column, next, ..] if new.is(&["NEW"]) && dot.token == Token::Period => {
                let is_assigned = matches!(next.token, Token::Eq | Token::Assignment);
                let is_set = is_assigned && (is_in_list || begins_statement) || token.is(&["INTO"]);
                if let Some(name) = column.name().filter(|_| is_set) {
                    columns.push((table.into(), name.into()));
                }
            }
            [column, next, ..]
            | [
                _,
                Located {
                    token: Token::Period,
                    ..
                },
                column,
                next,
                ..,
            ] if is_in_set_list && is_in_list && next.token == Token::Eq => {
                for table in &updated {
                    columns.extend(column.name().map(|name| (table.to_string(), name.into())));
                }
            }
            _ => {}
        }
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
                "t.b t.c",
            ),
            (MySql, "SET NEW.a = NOW(), NEW.b = NEW.c", "t.a t.b"),
            (
                Sqlite,
                "CREATE TRIGGER x AFTER UPDATE ON t BEGIN UPDATE log SET a = 1; \
                 UPDATE t SET b = 1, c = 2 WHERE id = NEW.id; END",
                "log.a t.b t.c",
            ),
        ] {
            let set = super::set_by_trigger(body, "t", engine).unwrap();
            let names: Vec<String> = set
                .iter()
                .map(|(table, column)| format!("{table}.{column}"))
                .collect();
            assert_eq!(names.join(" "), wanted);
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
