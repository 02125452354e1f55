//! One statement of a user's, with its `:name`s and `:range`s.

use std::ops::Range;

use partwise_base::Result;
use sqlparser::tokenizer::{Token, Whitespace};

use crate::Engine;
use crate::tokens::{self, Located, Quoting};

#[derive(Clone, Debug)]
pub struct Statement {
    pub(crate) engine: Engine,
    /// With a space in place of each comment, so that it can stand inside other SQL.
    pub(crate) text: String,
    /// Without space and comments.
    pub(crate) tokens: Vec<Located>,
    placeholders: Vec<(Placeholder, Range<usize>)>,
    /// Whether it has a comment that the server runs, as MySQL does `/*! */` and MariaDB `/*M! */`.
    pub(crate) has_code_in_comment: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placeholder {
    /// `:name`, a parameter or a column.
    Name(String),
    /// `:range` or `:range(alias)`, a chunk's condition on the key.
    Range { alias: Option<String> },
}

/// SQLite's PRAGMAs, some of which do not do in a transaction what they are there for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pragma {
    /// Sets `foreign_keys`, which a transaction ignores.
    ForeignKeys {
        on: bool,
    },
    /// `foreign_key_check`, which tells of a fault by a row and not by an error.
    KeyCheck,
    Other,
}

/// Follows BEGIN and END in a trigger or routine, whose semicolons do not end the statement.
#[derive(Default)]
struct Blocks {
    defines_routine: bool,
    depth: i32,
}

impl Blocks {
    /// Takes note of the last of a statement's tokens.
    fn see(&mut self, tokens: &[Located]) {
        let [first, .., token] = tokens else { return };
        let follows_end = tokens[tokens.len() - 2].is(&["END"]);
        if first.is(&["CREATE"]) && token.is(&["TRIGGER", "PROCEDURE", "FUNCTION", "EVENT"]) {
            self.defines_routine = true;
        } else if token.is(&["END"]) {
            self.depth -= 1;
        } else if follows_end && token.is(&["IF", "LOOP", "WHILE", "REPEAT"]) {
            // That END closed a block whose start was not counted.
            self.depth += 1;
        } else if token.is(&["BEGIN"]) || !follows_end && token.is(&["CASE"]) {
            self.depth += 1;
        }
    }

    fn is_open(&self) -> bool {
        self.defines_routine && self.depth > 0
    }
}

impl Statement {
    /// Cuts text into its statements. Fails if a quote or a comment never closes.
    pub fn split(sql: &str, engine: Engine) -> Result<Vec<Self>> {
        let empty = || Self {
            engine,
            text: String::new(),
            tokens: vec![],
            placeholders: vec![],
            has_code_in_comment: false,
        };
        let mut statements = Vec::new();
        let mut current = empty();
        let mut blocks = Blocks::default();
        for Located { token, bytes } in tokens::tokenize(sql, &Quoting(engine))? {
            let text = &sql[bytes];
            match token {
                Token::SemiColon if !blocks.is_open() => {
                    statements.push(std::mem::replace(&mut current, empty()));
                    blocks = Blocks::default();
                }
                Token::Whitespace(Whitespace::MultiLineComment(inside))
                    if engine == Engine::MySql
                        && (inside.starts_with('!') || inside.starts_with("M!")) =>
                {
                    current.has_code_in_comment = true;
                    current.text += text;
                }
                // An optimiser's hint.
                Token::Whitespace(Whitespace::MultiLineComment(inside))
                    if inside.starts_with('+') =>
                {
                    current.text += text
                }
                Token::Whitespace(Whitespace::Newline) => current.text.push('\n'),
                Token::Whitespace(_) => current.text.push(' '),
                token => {
                    let bytes = current.text.len()..current.text.len() + text.len();
                    current.tokens.push(Located { token, bytes });
                    current.text += text;
                    blocks.see(&current.tokens);
                }
            }
        }
        statements.push(current);
        statements
            .retain(|statement| !statement.tokens.is_empty() || statement.has_code_in_comment);
        for statement in &mut statements {
            let found = (0..statement.tokens.len()).filter_map(|at| statement.placeholder_at(at));
            statement.placeholders = found.collect();
        }
        Ok(statements)
    }

    fn placeholder_at(&self, index: usize) -> Option<(Placeholder, Range<usize>)> {
        let [colon, word, rest @ ..] = &self.tokens[index..] else {
            return None;
        };
        let name = word
            .name()
            .filter(|name| **name == self.text[word.bytes.clone()])?;
        if colon.token != Token::Colon || colon.bytes.end != word.bytes.start {
            return None;
        }
        // Right after a word or a bracket, a colon belongs to a slice such as a[1:n].
        let before = &self.text[..colon.bytes.start];
        if before.ends_with(|last: char| last.is_alphanumeric() || last == '_' || last == ']') {
            return None;
        }
        let start = colon.bytes.start;
        Some(match (name, rest) {
            ("range", [open, alias, close, ..])
                if open.token == Token::LParen && close.token == Token::RParen =>
            {
                let alias = Some(self.text[alias.bytes.clone()].to_owned());
                (Placeholder::Range { alias }, start..close.bytes.end)
            }
            ("range", _) => (Placeholder::Range { alias: None }, start..word.bytes.end),
            _ => (Placeholder::Name(name.into()), start..word.bytes.end),
        })
    }

    pub(crate) fn has_at(&self, index: usize, keywords: &[&str]) -> bool {
        self.tokens
            .get(index)
            .is_some_and(|token| token.is(keywords))
    }

    pub(crate) fn starts_with(&self, keywords: &[&str]) -> bool {
        self.has_at(0, keywords)
    }

    pub(crate) fn count(&self, keywords: &[&str]) -> usize {
        self.tokens
            .iter()
            .filter(|token| token.is(keywords))
            .count()
    }

    /// Every word in it, whether a keyword or a name.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.tokens.iter().filter_map(Located::name)
    }

    pub fn controls_transaction(&self) -> bool {
        const CONTROLS: &[&str] = &[
            "BEGIN",
            "START",
            "COMMIT",
            "END",
            "ROLLBACK",
            "ABORT",
            "SAVEPOINT",
            "RELEASE",
            "XA",
            "UNLOCK",
        ];
        let prepares = self.starts_with(&["PREPARE"]) && self.has_at(1, &["TRANSACTION"]);
        let sets_autocommit = self.starts_with(&["SET"])
            && self
                .words()
                .any(|word| word.eq_ignore_ascii_case("autocommit"));
        self.starts_with(CONTROLS) || prepares || sets_autocommit
    }

    /// Whether it commits by itself, or refuses to run in a transaction.
    pub fn commits_by_itself(&self) -> bool {
        const COMMIT_IN_MYSQL: &[&str] = &[
            "ALTER", "ANALYZE", "CHECK", "CREATE", "DROP", "FLUSH", "GRANT", "LOCK", "OPTIMIZE",
            "RENAME", "REPAIR", "REVOKE", "TRUNCATE",
        ];
        match self.engine {
            Engine::MySql => self.starts_with(COMMIT_IN_MYSQL) && !self.has_at(1, &["TEMPORARY"]),
            Engine::Postgres | Engine::Sqlite => {
                let concurrent = self.count(&["CONCURRENTLY"]) > 0;
                self.starts_with(&["VACUUM"]) || concurrent && !self.starts_with(&["REFRESH"])
            }
        }
    }

    pub fn pragma(&self) -> Option<Pragma> {
        if self.engine != Engine::Sqlite || !self.starts_with(&["PRAGMA"]) {
            return None;
        }
        let (name, after) = tokens::dotted_name(&self.tokens[1..]);
        let value =
            after.map(|sign| self.text[sign.bytes.end..].trim_matches([' ', '\n', ')', '\'', '"']));
        match (name.last()?.to_lowercase().as_str(), value) {
            ("foreign_keys", Some(value)) => Some(Pragma::ForeignKeys {
                on: ["on", "1", "true", "yes"].contains(&&*value.to_lowercase()),
            }),
            ("foreign_key_check", _) => Some(Pragma::KeyCheck),
            // It lasts for one transaction, so it belongs with the work.
            ("defer_foreign_keys", _) => None,
            _ => Some(Pragma::Other),
        }
    }

    /// Whether it runs SQL that it does not spell out, or that Partwise does not look into.
    pub fn runs_unseen_code(&self) -> bool {
        let has_inner_statement = self.starts_with(&["SET"]) && self.has_at(1, &["STATEMENT"]);
        let runs_what_it_explains = self.starts_with(&["EXPLAIN", "ANALYZE"])
            && self.count(&["ANALYZE"]) > 0
            && self.count(&["INSERT", "UPDATE", "DELETE"]) > 0;
        let calls_with_range = self.starts_with(&["SELECT"]) && self.uses_range();
        self.starts_with(&[
            "CALL", "DO", "EXECUTE", "LOAD", "COPY", "IF", "FOR", "WHILE",
        ]) || has_inner_statement
            || runs_what_it_explains
            || calls_with_range
    }

    /// Whether it may commit or roll back the open transaction without an error. Only MySQL allows
    /// that, and there a function or a trigger cannot. Whatever else is not known counts.
    pub fn may_end_transaction(&self) -> bool {
        const HARMLESS: &[&str] = &[
            "DEALLOCATE",
            "DELETE",
            "DO",
            "INSERT",
            "LOAD",
            "PREPARE",
            "REPLACE",
            "SELECT",
            "SHOW",
            "UPDATE",
            "USE",
            "WITH",
        ];
        let sets_variables = self.starts_with(&["SET"]) && !self.has_at(1, &["STATEMENT"]);
        let is_temporary = self.starts_with(&["CREATE", "DROP"]) && self.has_at(1, &["TEMPORARY"]);
        let is_harmless = self.starts_with(HARMLESS) || sets_variables || is_temporary;
        self.engine == Engine::MySql && (self.has_code_in_comment || !is_harmless)
    }

    /// Whether the count that the server reports for it is of rows changed.
    pub fn changes_rows(&self) -> bool {
        const CHANGES: &[&str] = &["INSERT", "UPDATE", "DELETE", "MERGE"];
        let changes_after_with = self.starts_with(&["WITH"]) && self.count(CHANGES) > 0;
        self.starts_with(CHANGES) || self.starts_with(&["REPLACE"]) || changes_after_with
    }

    /// Whether it has the form of a query that only reads. A function in it may do anything.
    pub fn is_a_query(&self) -> bool {
        let is_bracketed = self
            .tokens
            .first()
            .is_some_and(|it| it.token == Token::LParen);
        let selects = is_bracketed || self.starts_with(&["SELECT", "WITH", "VALUES", "TABLE"]);
        selects && !self.changes_rows() && self.count(&["INTO"]) == 0
    }

    /// Whether it is one of the statements that PostgreSQL refuses on a table with checks pending.
    pub fn alters_tables(&self) -> bool {
        const ALTERS: &[&str] = &["ALTER", "CLUSTER", "CREATE", "DROP", "REINDEX", "TRUNCATE"];
        self.engine == Engine::Postgres && self.starts_with(ALTERS)
    }

    /// Whether it may make a table or a column. A routine or a `DO` block may do anything.
    pub fn may_define(&self) -> bool {
        self.starts_with(&["CREATE", "ALTER", "RENAME", "CALL", "DO", "SELECT"])
    }

    /// The names of its parameters and columns.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.placeholders
            .iter()
            .filter_map(|(placeholder, _)| match placeholder {
                Placeholder::Name(name) => Some(name.as_str()),
                Placeholder::Range { .. } => None,
            })
    }

    pub fn uses_range(&self) -> bool {
        self.range_starts().next().is_some()
    }

    /// Its text with NULL for each placeholder, to be looked into and not to be run.
    pub fn outline(&self) -> String {
        self.render(|_| Ok("NULL".into())).unwrap_or_default()
    }

    /// Where in its text each `:range` begins.
    pub(crate) fn range_starts(&self) -> impl Iterator<Item = usize> {
        let ranges = self.placeholders.iter();
        let ranges =
            ranges.filter(|(placeholder, _)| matches!(placeholder, Placeholder::Range { .. }));
        ranges.map(|(_, bytes)| bytes.start)
    }

    /// Its text, with SQL in place of each placeholder.
    pub fn render(&self, mut fill: impl FnMut(&Placeholder) -> Result<String>) -> Result<String> {
        let mut sql = String::new();
        let mut copied = 0;
        for (placeholder, bytes) in &self.placeholders {
            // The spaces keep a literal from joining its neighbours, as in E'…'.
            sql.extend([
                &self.text[copied..bytes.start],
                " ",
                &fill(placeholder)?,
                " ",
            ]);
            copied = bytes.end;
        }
        sql += &self.text[copied..];
        Ok(sql.trim().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(sql: &str, engine: Engine) -> Vec<String> {
        Statement::split(sql, engine).unwrap()[0]
            .names()
            .map(String::from)
            .collect()
    }

    #[test]
    fn placeholders_are_found_only_in_code() {
        let sql = "SELECT :a, ':b', E'\\':c\\xe2', \":d\", x::int, y[1:n], $q$ :e; $q$ \
                   /* :f /* :g */ */ -- :h\n, '책'||:i, z=:날짜::date, j ?| :k, 0-:l";
        assert_eq!(names(sql, Engine::Postgres), ["a", "i", "날짜", "k", "l"]);
        let sql = "SELECT 'it\\'s :a', \"\\\":z\", @x := :b, 1--:c /*!50000 :d */ # :e";
        assert_eq!(names(sql, Engine::MySql), ["b", "c"]);
        assert_eq!(names("SELECT [a :b], '\\', :c", Engine::Sqlite), ["c"]);
    }

    #[test]
    fn the_text_is_sent_as_it_was_written() {
        let sql =
            "SELECT /*+ hint */ 'é\r\n''',/*! x */ `a``b`, 1.e3 -- gone\nFROM t WHERE :range(`o`)";
        let statement = Statement::split(sql, Engine::MySql).unwrap().remove(0);
        let rendered = statement.render(|placeholder| {
            assert_eq!(
                *placeholder,
                Placeholder::Range {
                    alias: Some("`o`".into())
                }
            );
            Ok("R".into())
        });
        assert_eq!(
            rendered.unwrap().replace("  ", " ").replace(" \n", " "),
            "SELECT /*+ hint */ 'é\r\n''',/*! x */ `a``b`, 1.e3 FROM t WHERE R"
        );
    }

    #[test]
    fn code_in_a_comment_is_sent_and_is_not_taken_for_understood() {
        for sql in [
            "DELETE FROM t WHERE a /*M! AND b */",
            "/*!40101 DELETE FROM t */",
        ] {
            let statement = Statement::split(sql, Engine::MySql).unwrap().remove(0);
            assert_eq!(statement.render(|_| unreachable!()).unwrap(), sql);
            assert!(statement.effects().unparsed.is_some());
        }
    }

    #[test]
    fn a_trigger_is_one_statement() {
        let sql = "CREATE TRIGGER t AFTER INSERT ON a FOR EACH ROW BEGIN IF x THEN \
                   SELECT CASE WHEN 1 THEN 2 END; END IF; END; SELECT ';';";
        assert_eq!(Statement::split(sql, Engine::Sqlite).unwrap().len(), 2);
    }

    #[test]
    fn a_quote_that_never_closes_is_refused() {
        assert!(Statement::split("SELECT 'a", Engine::Postgres).is_err());
    }
}
