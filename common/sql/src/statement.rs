//! Users' SQL, scanned just enough to find its statements and its `:name`s.

use std::ops::Range;

use super::Dialect;
use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Word,
    QuotedName,
    Literal,
    Placeholder,
    Mark,
    Comment,
}

#[derive(Clone, Debug)]
pub struct Statement {
    /// With each comment replaced by a space, so that it can stand inside other SQL.
    text: String,
    tokens: Vec<(Kind, Range<usize>)>,
}

pub struct Target<'a> {
    /// As it is spelled.
    pub name: &'a str,
    /// Its bare name, and the word after that, which may be an alias.
    pub called: [&'a str; 2],
    /// Whether it may only be read.
    pub joined: bool,
}

pub enum Placeholder<'a> {
    Name(&'a str),
    /// With the table's alias.
    Range(Option<&'a str>),
}

impl Statement {
    pub fn split(sql: &str, dialect: Dialect) -> Vec<Self> {
        let empty = || Self {
            text: String::new(),
            tokens: Vec::new(),
        };
        let mut all = Vec::new();
        let mut current = empty();
        let mut rest = sql;
        while !rest.is_empty() {
            let (kind, len) = next_token(rest, current.text.chars().next_back(), dialect);
            let (token, tail) = rest.split_at(len);
            rest = tail;
            if token == ";" && !current.is_inside_a_body() {
                all.push(std::mem::replace(&mut current, empty()));
            } else if kind == Kind::Comment {
                let hint = token.starts_with("/*+") || token.starts_with("/*!");
                current.text += if hint { token } else { " " };
            } else {
                if !token.trim().is_empty() {
                    current
                        .tokens
                        .push((kind, current.text.len()..current.text.len() + len));
                }
                current.text += token;
            }
        }
        all.push(current);
        all.retain(|statement| !statement.tokens.is_empty());
        all
    }

    fn token(&self, index: usize) -> &str {
        self.tokens
            .get(index)
            .map_or("", |(_, span)| &self.text[span.clone()])
    }

    fn is(&self, index: usize, words: &[&str]) -> bool {
        words
            .iter()
            .any(|word| self.token(index).eq_ignore_ascii_case(word))
    }

    fn count(&self, words: &[&str]) -> usize {
        (0..self.tokens.len())
            .filter(|&index| self.is(index, words))
            .count()
    }

    /// A trigger or routine holds semicolons of its own, between BEGIN and END.
    fn is_inside_a_body(&self) -> bool {
        let named_ends = (1..self.tokens.len()).filter(|&at| {
            self.is(at - 1, &["END"]) && self.is(at, &["IF", "LOOP", "WHILE", "REPEAT", "CASE"])
        });
        self.is(0, &["CREATE"])
            && self.count(&["TRIGGER", "PROCEDURE", "FUNCTION", "EVENT"]) > 0
            && self.count(&["BEGIN", "CASE"])
                + named_ends
                    .map(|at| usize::from(!self.is(at, &["CASE"])))
                    .sum::<usize>()
                > self.count(&["END"]) + self.pairs("END", "CASE")
    }

    fn pairs(&self, first: &str, second: &str) -> usize {
        (1..self.tokens.len())
            .filter(|&at| self.is(at - 1, &[first]) && self.is(at, &[second]))
            .count()
    }

    pub fn controls_transaction(&self) -> bool {
        self.is(
            0,
            &[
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
            ],
        ) || self.is(0, &["PREPARE"]) && self.is(1, &["TRANSACTION"])
            || self.is(0, &["SET"]) && self.text.to_lowercase().contains("autocommit")
    }

    /// Whether the statement commits by itself, or refuses to run in a transaction.
    pub fn runs_alone(&self, dialect: Dialect) -> bool {
        const COMMITS: &[&str] = &[
            "ALTER", "ANALYZE", "CHECK", "CREATE", "DROP", "FLUSH", "GRANT", "LOCK", "OPTIMIZE",
            "RENAME", "REPAIR", "REVOKE", "TRUNCATE",
        ];
        match dialect {
            Dialect::MySql { .. } => self.is(0, COMMITS) && !self.is(1, &["TEMPORARY"]),
            _ => {
                self.is(0, &["VACUUM"])
                    || !self.is(0, &["REFRESH"]) && self.count(&["CONCURRENTLY"]) > 0
            }
        }
    }

    /// Whether the count that the server reports is of rows changed.
    pub fn changes_rows(&self) -> bool {
        const CHANGES: &[&str] = &["INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE"];
        self.is(0, CHANGES) || self.is(0, &["WITH"]) && self.count(&CHANGES[..4]) > 0
    }

    /// Whether it updates or deletes with no `:range`, and no other table that could stand in for one.
    pub fn sweeps(&self) -> bool {
        let reads = self.count(&["SELECT", "JOIN", "USING", "FROM"]) - self.pairs("DELETE", "FROM");
        self.is(0, &["UPDATE", "DELETE"])
            && reads == 0
            && self.targets().len() == 1
            && !self.uses_range()
    }

    fn name(&self, index: usize) -> &str {
        self.token(index).trim_matches(['"', '`'])
    }

    /// The dotted name at a token, and the token after it.
    fn dotted(&self, mut index: usize) -> (Range<usize>, usize) {
        let start = self.tokens.get(index).map_or(0, |(_, span)| span.start);
        while self.token(index + 1) == "." {
            index += 2;
        }
        (
            start..self.tokens.get(index).map_or(start, |(_, span)| span.end),
            index + 1,
        )
    }

    /// The tables that it inserts into, updates or deletes from, and those that an UPDATE joins.
    pub fn targets(&self) -> Vec<Target<'_>> {
        let mut targets = Vec::new();
        let mut depth = 0;
        let mut joining = self.is(0, &["UPDATE"]);
        for at in 0..self.tokens.len() {
            depth += i32::from(self.token(at) == "(") - i32::from(self.token(at) == ")");
            joining &= !self.is(at, &["SET"]);
            let leads = self.is(at, &["UPDATE", "INTO"])
                && (at == 0 || !self.is(at - 1, &["FOR", "KEY", "DO"]))
                || at > 0 && self.is(at - 1, &["DELETE"]) && self.is(at, &["FROM"]);
            if leads || joining && depth == 0 && self.is(at, &["JOIN", "STRAIGHT_JOIN", ","]) {
                let (name, next) = self.dotted(
                    at + 1 + usize::from(self.is(at + 1, &["ONLY", "IGNORE", "LOW_PRIORITY"])),
                );
                let alias = self.name(next + usize::from(self.is(next, &["AS"])));
                targets.push(Target {
                    name: &self.text[name],
                    called: [self.name(next - 1), alias],
                    joined: !leads,
                });
            }
        }
        targets.retain(|target| target.name != "(");
        targets
    }

    /// The columns that follow SET, each with what its table is called there, if that is said.
    pub fn assigned(&self) -> Vec<(Option<&str>, &str)> {
        let mut columns = Vec::new();
        let mut depth = 0;
        let mut list_depth = None;
        for at in 0..self.tokens.len() {
            depth += i32::from(self.token(at) == "(") - i32::from(self.token(at) == ")");
            let level = list_depth == Some(depth);
            if self.is(at, &["SET"]) || level && self.token(at) == "," {
                list_depth = Some(depth);
                let mut next = self.dotted(at + 1).1;
                if self.token(at + 1) != "(" {
                    columns.push((
                        (next > at + 2).then(|| self.name(next - 3)),
                        self.name(next - 1),
                    ));
                }
                while self.token(at + 1) == "(" && self.is(next - 1, &["(", ","]) {
                    columns.push((None, self.name(next)));
                    next += 2;
                }
            } else if list_depth > Some(depth)
                || level && self.is(at, &["WHERE", "FROM", "RETURNING", "ORDER"])
            {
                list_depth = None;
            }
        }
        columns
    }

    fn placeholders(&self) -> impl Iterator<Item = (Placeholder<'_>, Range<usize>)> {
        let found = self
            .tokens
            .iter()
            .enumerate()
            .filter(|(_, (kind, _))| *kind == Kind::Placeholder);
        found.map(|(at, (_, span))| match &self.token(at)[1..] {
            "range" if self.token(at + 1) == "(" && self.token(at + 3) == ")" => (
                Placeholder::Range(Some(self.token(at + 2))),
                span.start..self.tokens[at + 3].1.end,
            ),
            "range" => (Placeholder::Range(None), span.clone()),
            name => (Placeholder::Name(name), span.clone()),
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.placeholders().filter_map(|(found, _)| {
            if let Placeholder::Name(name) = found {
                Some(name)
            } else {
                None
            }
        })
    }

    pub fn uses_range(&self) -> bool {
        self.placeholders()
            .any(|(found, _)| matches!(found, Placeholder::Range(_)))
    }

    pub fn render(
        &self,
        mut fill: impl FnMut(Placeholder<'_>) -> Result<String>,
    ) -> Result<String> {
        let mut sql = String::new();
        let mut copied = 0;
        for (placeholder, span) in self
            .placeholders()
            .filter(|(_, span)| span.start < span.end)
        {
            // The spaces keep a literal from joining its neighbours, as in E'…'.
            sql.extend([
                self.text.get(copied..span.start).unwrap_or_default(),
                " ",
                &fill(placeholder)?,
                " ",
            ]);
            copied = span.end;
        }
        Ok((sql + &self.text[copied..]).trim().into())
    }
}

fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

fn next_token(sql: &str, previous: Option<char>, dialect: Dialect) -> (Kind, usize) {
    let mysql = matches!(dialect, Dialect::MySql { .. });
    let postgres = dialect == Dialect::Postgres;
    let word_end = |from: usize| {
        sql[from..]
            .find(|c| !is_word(c))
            .map_or(sql.len(), |len| from + len)
    };
    let through = |from: usize, end: &str| {
        sql[from..]
            .find(end)
            .map_or(sql.len(), |len| from + len + end.len())
    };
    let mut letters = sql.chars();
    let first = letters.next().unwrap_or(' ');
    match (first, letters.next().unwrap_or(' ')) {
        ('-', '-') if !mysql || !sql[2..].starts_with(|c: char| !c.is_whitespace()) => {
            (Kind::Comment, through(2, "\n"))
        }
        ('#', _) if mysql => (Kind::Comment, through(1, "\n")),
        ('/', '*') => {
            let mut end = through(2, "*/");
            while postgres
                && end < sql.len()
                && sql[..end].matches("/*").count() > sql[..end].matches("*/").count()
            {
                end = through(end, "*/");
            }
            (Kind::Comment, end)
        }
        ('e' | 'E', '\'') if postgres => (Kind::Literal, 1 + quoted_len(&sql[1..], true)),
        ('\'', _) => (Kind::Literal, quoted_len(sql, mysql)),
        ('"' | '`', _) => (Kind::QuotedName, quoted_len(sql, mysql && first == '"')),
        ('$', _)
            if postgres
                && !previous.is_some_and(is_word)
                && sql[word_end(1)..].starts_with('$') =>
        {
            (
                Kind::Literal,
                through(word_end(1) + 1, &sql[..=word_end(1)]),
            )
        }
        (':', ':') => (Kind::Mark, 2),
        // After a word or a bracket, a colon belongs to a slice such as a[1:n].
        (':', next)
            if is_word(next)
                && !next.is_numeric()
                && !previous.is_some_and(|c| is_word(c) || c == ']') =>
        {
            (Kind::Placeholder, word_end(1))
        }
        _ if is_word(first) => (Kind::Word, word_end(0)),
        _ => (Kind::Mark, first.len_utf8()),
    }
}

fn quoted_len(sql: &str, backslashes: bool) -> usize {
    let bytes = sql.as_bytes();
    let mut at = 1;
    while at < bytes.len() {
        if bytes[at] == bytes[0] && bytes.get(at + 1) != Some(&bytes[0]) {
            return at + 1;
        }
        at += if bytes[at] == bytes[0] || backslashes && bytes[at] == b'\\' {
            2
        } else {
            1
        };
    }
    sql.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(sql: &str) -> Statement {
        Statement::split(sql, Dialect::Postgres).remove(0)
    }

    #[test]
    fn placeholders_are_found_only_in_code() {
        let sql = "SELECT :a, ':b', E'\\':c', \":d\", x::int, y[1:n], $q$ :e; $q$ /* :f /* :g */ */ -- :h\n, :i";
        assert_eq!(one(sql).names().collect::<Vec<_>>(), ["a", "i"]);
        let mysql = Statement::split(
            "SELECT 'it\\'s :a', @x := :b # :c",
            Dialect::MySql { offset: 0 },
        );
        assert_eq!(mysql[0].names().collect::<Vec<_>>(), ["b"]);
    }

    #[test]
    fn a_trigger_is_one_statement() {
        let sql = "CREATE TRIGGER t AFTER INSERT ON a FOR EACH ROW BEGIN IF x THEN SELECT CASE WHEN 1 THEN 2 END; \
                   END IF; END; SELECT ';';";
        assert_eq!(Statement::split(sql, Dialect::Sqlite).len(), 2);
    }

    #[test]
    fn assignments_are_told_from_comparisons() {
        let update = one(
            "UPDATE s.\"m\" x SET x.a = f(1, b), (c, d) = (1, 2), e = (SELECT 1 FROM z) WHERE id = 1",
        );
        assert_eq!(
            update.assigned(),
            [(Some("x"), "a"), (None, "c"), (None, "d"), (None, "e")]
        );
        assert!(matches!(
            update.targets()[..],
            [Target {
                name: "s.\"m\"",
                called: ["m", "x"],
                joined: false
            }]
        ));
    }
}
