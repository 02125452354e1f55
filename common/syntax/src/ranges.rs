//! Whether `:range` really narrows the condition that it stands in.

use sqlparser::tokenizer::Token;

use crate::Statement;
use crate::tokens::Located;

/// The words at which a condition begins or ends.
const CLAUSES: &[&str] = &[
    "WHERE",
    "ON",
    "HAVING",
    "SELECT",
    "FROM",
    "JOIN",
    "SET",
    "GROUP",
    "ORDER",
    "LIMIT",
    "UNION",
    "EXCEPT",
    "INTERSECT",
    "RETURNING",
    "WHEN",
    "THEN",
];

/// What is known of the condition at one depth of brackets.
#[derive(Clone, Copy, Default)]
struct Condition {
    /// Of the alternative that is being read, and of those before it.
    has_range: bool,
    some_had_range: bool,
    some_had_none: bool,
    /// Whether any clause at this depth had it.
    holds_range: bool,
}

impl Condition {
    fn end_alternative(&mut self) {
        self.some_had_range |= self.has_range;
        self.some_had_none |= !self.has_range;
        self.holds_range |= self.has_range;
        self.has_range = false;
    }

    /// Returns whether one alternative had the range and another did not.
    fn end_clause(&mut self) -> bool {
        self.end_alternative();
        std::mem::take(&mut self.some_had_range) & std::mem::take(&mut self.some_had_none)
    }
}

impl Statement {
    /// Whether rows outside a chunk's range can meet its condition, as in `:range AND a OR b`.
    pub fn has_leaking_range(&self) -> bool {
        let is_range =
            |token: &Located| self.range_starts().any(|start| start == token.bytes.start);
        let mut outer = Vec::new();
        let mut condition = Condition::default();
        let mut open_cases = 0;
        let mut leaks = false;
        for (at, token) in self.tokens.iter().enumerate() {
            if token.token == Token::LParen {
                outer.push(std::mem::take(&mut condition));
            } else if token.token == Token::RParen {
                leaks |= condition.end_clause();
                let holds_range = condition.holds_range;
                condition = outer.pop().unwrap_or_default();
                condition.has_range |= holds_range;
            } else if is_range(token) {
                condition.has_range = true;
                let mut before = self.tokens[..at].iter().rev();
                let previous = before.find(|it| it.token != Token::LParen);
                // In a CASE, it chooses a value and no rows.
                leaks |= open_cases > 0 || previous.is_some_and(|it| it.is(&["NOT"]));
            } else if token.is(&["CASE"]) {
                open_cases += 1;
            } else if token.is(&["END"]) && open_cases > 0 {
                open_cases -= 1;
            } else if open_cases == 0 && token.is(&["OR", "XOR"]) {
                condition.end_alternative();
            } else if open_cases == 0 && token.is(CLAUSES) {
                leaks |= condition.end_clause();
            }
        }
        leaks | condition.end_clause()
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
}
