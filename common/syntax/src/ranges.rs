//! Whether `:range` really narrows the condition that it stands in.

use sqlparser::tokenizer::Token;

use crate::Statement;
use crate::tokens::Located;

/// The words that begin a condition, and those that begin any other clause.
const CONDITIONS: &[&str] = &["WHERE", "ON", "HAVING", "WHEN"];
const LISTS_OF_TABLES: &[&str] = &["FROM", "JOIN", "USING", "UNION", "INTERSECT", "EXCEPT"];
const LISTS_OF_VALUES: &[&str] = &[
    "SELECT",
    "SET",
    "VALUES",
    "GROUP",
    "ORDER",
    "LIMIT",
    "RETURNING",
    "THEN",
];

#[derive(Clone, Copy, Default, PartialEq)]
enum Clause {
    #[default]
    Tables,
    Condition,
    /// Here a range chooses a value, and no rows.
    Values,
}

/// Whether some parts of a whole are narrowed, and whether some are not.
#[derive(Clone, Copy, Default)]
struct Alternatives {
    /// Of the part that is being read.
    is_narrowed: bool,
    some_were: bool,
    some_were_not: bool,
}

impl Alternatives {
    fn end_part(&mut self) {
        self.some_were |= self.is_narrowed;
        self.some_were_not |= !self.is_narrowed;
        self.is_narrowed = false;
    }

    /// Returns whether one part was narrowed and another was not.
    fn end(&mut self) -> bool {
        self.end_part();
        let ended = std::mem::take(self);
        ended.some_were && ended.some_were_not
    }
}

/// What is known at one depth of brackets.
#[derive(Clone, Copy, Default)]
struct Level {
    /// The place of its opening bracket.
    start: usize,
    clause: Clause,
    /// In an outer join or after EXCEPT, rows that the range leaves out are in the result.
    is_outer_join: bool,
    is_subtracted: bool,
    open_cases: u32,
    /// The sides of an OR, and the branches of a UNION.
    sides: Alternatives,
    branches: Alternatives,
    is_narrowed: bool,
}

impl Level {
    /// Takes note of a range, or of something that one narrows, at the current place.
    fn narrow(&mut self) {
        if self.clause != Clause::Values
            && !self.is_outer_join
            && !self.is_subtracted
            && self.open_cases == 0
        {
            self.sides.is_narrowed = true;
            self.branches.is_narrowed = true;
            self.is_narrowed = true;
        }
    }

    /// Returns whether the clause that `token` ends has an alternative which is not narrowed.
    fn read_word(&mut self, token: &Located, before: &[Located]) -> bool {
        if token.is(&["CASE"]) {
            self.open_cases += 1;
        } else if self.open_cases > 0 {
            self.open_cases -= u32::from(token.is(&["END"]));
        } else if token.is(&["OR", "XOR"]) {
            self.sides.end_part();
        } else if let Some(clause) = clause_begun_by(token) {
            self.clause = clause;
            if !token.is(&["ON"]) {
                self.is_outer_join =
                    token.is(&["JOIN"]) && ends_with(before, &["LEFT", "RIGHT", "FULL", "OUTER"]);
            }
            if token.is(&["UNION"]) {
                self.branches.end_part();
            }
            self.is_subtracted |= token.is(&["EXCEPT"]);
            return self.sides.end();
        }
        false
    }
}

fn clause_begun_by(token: &Located) -> Option<Clause> {
    let clauses = [
        (CONDITIONS, Clause::Condition),
        (LISTS_OF_TABLES, Clause::Tables),
        (LISTS_OF_VALUES, Clause::Values),
    ];
    let found = clauses.into_iter().find(|(words, _)| token.is(words));
    found.map(|(_, clause)| clause)
}

fn ends_with(tokens: &[Located], words: &[&str]) -> bool {
    tokens.last().is_some_and(|token| token.is(words))
}

fn is_negated(before: &[Located]) -> bool {
    let mut words = before
        .iter()
        .rev()
        .skip_while(|it| it.is(&["IN", "EXISTS"]));
    words.next().is_some_and(|word| word.is(&["NOT"]))
}

/// Whether narrowing what stands in brackets narrows the clause around them.
fn passes_range_on(before: &[Located], inside: &[Located], around: Clause) -> bool {
    let is_query = inside.first().is_some_and(|it| it.is(&["SELECT", "WITH"]));
    let is_one_value =
        is_query && around == Clause::Condition && !ends_with(before, &["IN", "EXISTS", "ANY"]);
    !is_negated(before) && !is_one_value
}

/// The name of a WITH query, if `inside` is the body of one that only reads.
fn name_of_query<'a>(before: &'a [Located], inside: &[Located]) -> Option<&'a str> {
    let mut words = before
        .iter()
        .rev()
        .skip_while(|it| it.is(&["NOT", "MATERIALIZED"]));
    match (words.next(), words.next(), inside.first()) {
        (Some(word), Some(name), Some(first)) if word.is(&["AS"]) && first.is(&["SELECT"]) => {
            // In CREATE TABLE … AS, the same words make a table.
            let is_listed = words.next()?;
            name.name()
                .filter(|_| is_listed.is(&["WITH", "RECURSIVE"]) || is_listed.token == Token::Comma)
        }
        _ => None,
    }
}

impl Statement {
    /// Whether it has `:range`, and yet rows outside a chunk's range can be changed by it, as with
    /// `:range AND a OR b` or `NOT EXISTS (… :range)`. In doubt, the answer is yes.
    pub fn has_leaking_range(&self) -> bool {
        let is_range =
            |token: &Located| self.range_starts().any(|start| start == token.bytes.start);
        // A recursive query's second branch is narrowed by its first.
        let minds_branches = !self.tokens.iter().any(|token| token.is(&["RECURSIVE"]));
        let mut narrowed_queries: Vec<&str> = Vec::new();
        let mut outer = Vec::new();
        let mut level = Level::default();
        let mut leaks = false;
        for (at, token) in self.tokens.iter().enumerate() {
            let before = &self.tokens[..at];
            let is_narrowed_query = level.clause == Clause::Tables
                && token.name().is_some_and(|name| {
                    narrowed_queries
                        .iter()
                        .any(|it| it.eq_ignore_ascii_case(name))
                });
            if token.token == Token::LParen {
                let clause = if level.clause == Clause::Condition {
                    Clause::Condition
                } else {
                    Clause::Tables
                };
                outer.push(std::mem::replace(
                    &mut level,
                    Level {
                        start: at,
                        clause,
                        ..Level::default()
                    },
                ));
            } else if token.token == Token::RParen {
                let mut inner = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                leaks |= inner.sides.end() | (inner.branches.end() && minds_branches);
                let inside = before.get(inner.start + 1..).unwrap_or_default();
                let before = &before[..inner.start];
                match name_of_query(before, inside) {
                    _ if !inner.is_narrowed => {}
                    Some(name) => narrowed_queries.push(name),
                    None if passes_range_on(before, inside, level.clause) => level.narrow(),
                    None => {}
                }
            } else if is_range(token) && !is_negated(before) || is_narrowed_query {
                level.narrow();
            } else {
                leaks |= level.read_word(token, before);
            }
        }
        leaks |= level.sides.end() | (level.branches.end() && minds_branches);
        leaks || !level.is_narrowed && self.range_starts().next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use crate::{Engine, Statement};

    #[test]
    fn every_alternative_needs_the_range() {
        for (condition, leaks) in [
            (":range AND a OR b", true),
            ("b OR :range(t)", true),
            ("a AND (:range OR b)", true),
            ("id IN (SELECT id FROM t WHERE :range) OR b", true),
            ("NOT (:range)", true),
            (
                "id IN (SELECT id FROM t WHERE :range UNION ALL SELECT 1)",
                true,
            ),
            ("id IN (SELECT 1 UNION SELECT id FROM t WHERE :range)", true),
            (
                "id IN (SELECT a FROM t WHERE :range UNION SELECT b FROM t WHERE :range)",
                false,
            ),
            (":range AND id IN (SELECT 1 UNION SELECT 2)", false),
            (":range AND (a OR b)", false),
            ("(:range AND a) OR (b AND :range)", false),
            (":range AND CASE WHEN a OR b THEN 1 END = 1", false),
            (":range AND EXISTS (SELECT 1 FROM u WHERE a OR b)", false),
        ] {
            let sql =
                format!("UPDATE OR IGNORE t SET n = a OR b WHERE {condition} RETURNING a OR b");
            let statement = Statement::split(&sql, Engine::Sqlite).unwrap().remove(0);
            assert_eq!(statement.has_leaking_range(), leaks, "{condition}");
        }
    }

    #[test]
    fn a_range_narrows_only_where_it_chooses_rows() {
        const SOME: &str = "(SELECT id FROM a WHERE :range)";
        for (sql, leaks) in [
            ("DELETE FROM b WHERE NOT EXISTS {}", true),
            ("DELETE FROM b WHERE id NOT IN {}", true),
            ("DELETE FROM b WHERE id <> ALL {}", true),
            ("DELETE FROM b WHERE {} IS NULL", true),
            (
                "DELETE FROM b WHERE id IN (SELECT id FROM b EXCEPT {})",
                true,
            ),
            (
                "WITH x AS {} DELETE FROM b WHERE id NOT IN (SELECT id FROM x)",
                true,
            ),
            ("UPDATE b SET k = {}", true),
            (
                "INSERT INTO b SELECT 1 FROM c LEFT JOIN a ON :range(a)",
                true,
            ),
            (
                "INSERT INTO b SELECT 1 FROM c LEFT OUTER JOIN {} x ON true",
                true,
            ),
            ("DELETE FROM b WHERE id IN {}", false),
            ("DELETE FROM b USING {} x WHERE x.id = b.id", false),
            ("DELETE FROM b WHERE :range(b) AND NOT EXISTS {}", false),
            ("UPDATE b SET k = {} WHERE EXISTS {}", false),
            ("UPDATE b JOIN {} x ON x.id = b.id SET n = 1", false),
            ("INSERT INTO b (id) {} ON CONFLICT DO NOTHING", false),
            (
                "INSERT INTO b SELECT 1 FROM a LEFT JOIN c ON true WHERE :range(a)",
                false,
            ),
            (
                "WITH x AS {}, y AS (SELECT * FROM x) UPDATE b SET n = 1 FROM y WHERE y.id = b.id",
                false,
            ),
            (
                "WITH x AS (DELETE FROM a WHERE :range RETURNING *) INSERT INTO b SELECT * FROM x",
                false,
            ),
            (
                "MERGE INTO b USING {} x ON x.id = b.id WHEN MATCHED THEN DELETE",
                false,
            ),
            ("CREATE TEMP TABLE x AS {}", false),
        ] {
            let statement = Statement::split(&sql.replace("{}", SOME), Engine::Postgres)
                .unwrap()
                .remove(0);
            assert_eq!(statement.has_leaking_range(), leaks, "{sql}");
        }
    }
}
