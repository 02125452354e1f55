//! What a statement leaves in its session. Behind a pooler, other clients would get it.

use partwise_base::Result;
use sqlparser::tokenizer::Token;

use crate::{Engine, Statement};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remnant {
    /// A `SET` that `SET LOCAL` can stand for.
    Setting,
    TemporaryTable,
    /// With what to write in its place.
    Other(&'static str),
}

const SESSION_LOCKS: &[&str] = &[
    "pg_advisory_lock",
    "pg_advisory_lock_shared",
    "pg_try_advisory_lock",
    "pg_try_advisory_lock_shared",
];

impl Statement {
    fn has_phrase(&self, phrase: &[&[&str]]) -> bool {
        let is_at = |start| (start..).zip(phrase).all(|(at, any)| self.has_at(at, any));
        (0..self.tokens.len()).any(is_at)
    }

    /// Whether the call whose name is at a token has `true` for its last argument.
    fn ends_in_true(&self, call: usize) -> bool {
        let mut depth = 0;
        for (at, located) in self.tokens.iter().enumerate().skip(call + 1) {
            match located.token {
                Token::LParen => depth += 1,
                Token::RParen if depth == 1 => {
                    return self.has_at(at - 1, &["TRUE"])
                        && self.tokens[at - 2].token == Token::Comma;
                }
                Token::RParen => depth -= 1,
                _ => {}
            }
        }
        false
    }

    fn sets_config_for_the_session(&self) -> bool {
        (0..self.tokens.len()).any(|at| self.has_at(at, &["set_config"]) && !self.ends_in_true(at))
    }

    /// What routines and `DO` blocks leave is not seen.
    pub fn remnant(&self) -> Option<Remnant> {
        const TEMPORARY: &[&str] = &["TEMP", "TEMPORARY"];
        if self.engine != Engine::Postgres {
            return None;
        }
        if self.is_a_setting() {
            if self.has_at(1, &["LOCAL", "TRANSACTION", "CONSTRAINTS"]) {
                return None;
            }
            return Some(match self.has_at(2, &["CHARACTERISTICS"]) {
                true => Remnant::Other("SET TRANSACTION"),
                false => Remnant::Setting,
            });
        }
        let instead = if self.starts_with(&["RESET", "DISCARD"]) {
            "SET LOCAL … TO DEFAULT"
        } else if self.starts_with(&["PREPARE", "DEALLOCATE"]) {
            "the prepared statement itself"
        } else if self.starts_with(&["LISTEN", "LOAD"]) {
            "nothing"
        } else if self.starts_with(&["DECLARE"]) && self.has_phrase(&[&["WITH"], &["HOLD"]]) {
            "a cursor without WITH HOLD"
        } else if self
            .words()
            .any(|it| SESSION_LOCKS.contains(&&*it.to_lowercase()))
        {
            "pg_advisory_xact_lock"
        } else if self.sets_config_for_the_session() {
            "set_config(…, true)"
        } else {
            let is_temporary = self.has_phrase(&[&["INTO"], TEMPORARY])
                || self.has_phrase(&[TEMPORARY, &["TABLE", "VIEW", "RECURSIVE", "SEQUENCE"]])
                || self.starts_with(&["CREATE"]) && self.count(&["pg_temp"]) > 0;
            let goes_by_itself = self.has_phrase(&[&["COMMIT"], &["DROP"]]);
            return (is_temporary && !goes_by_itself).then_some(Remnant::TemporaryTable);
        };
        Some(Remnant::Other(instead))
    }

    /// Whether names may mean other tables after it, or be read with other rights.
    pub fn may_change_namespace(&self) -> bool {
        const SETTINGS: &[&str] = &["search_path", "SCHEMA", "ROLE", "AUTHORIZATION"];
        match self.engine {
            Engine::Postgres => {
                self.is_a_setting() && self.count(SETTINGS) > 0 || self.count(&["set_config"]) > 0
            }
            Engine::MySql => self.starts_with(&["USE"]),
            Engine::Sqlite => false,
        }
    }

    pub fn is_a_setting(&self) -> bool {
        self.starts_with(&["SET"])
    }

    /// For a [`Remnant::Setting`]: the same, until the transaction ends.
    pub fn set_locally(&self) -> Result<Self> {
        let has_scope = self.has_at(1, &["SESSION"]) && !self.has_at(2, &["AUTHORIZATION"]);
        let rest = self.tokens[usize::from(has_scope)].bytes.end;
        let text = format!("SET LOCAL{}", &self.text[rest..]);
        Ok(Self::split(&text, self.engine)?.remove(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(sql: &str) -> Statement {
        Statement::split(sql, Engine::Postgres).unwrap().remove(0)
    }

    #[test]
    fn what_outlives_a_transaction_is_told_from_what_does_not() {
        for sql in [
            "SET LOCAL work_mem = '1GB'",
            "SET CONSTRAINTS ALL DEFERRED",
            "UPDATE reading SET temp = 1",
            "CREATE TABLE reading (temp int)",
            "CREATE TEMP TABLE t ON COMMIT DROP AS SELECT 1",
            "SELECT set_config('a.b', 'c', true), pg_advisory_xact_lock(1)",
            "SELECT 'pg_advisory_lock(1)'",
        ] {
            assert_eq!(parse(sql).remnant(), None, "{sql}");
        }
        for sql in ["create temporary table t (a int)", "SELECT 1 INTO TEMP t"] {
            assert_eq!(parse(sql).remnant(), Some(Remnant::TemporaryTable));
        }
        for sql in [
            "SELECT pg_advisory_lock(1)",
            "SELECT set_config('a.b', lower('c'), false), jsonb_set(a, p, v, true)",
            "PREPARE p AS SELECT 1",
            "RESET ALL",
            "DECLARE c CURSOR WITH HOLD FOR SELECT 1",
            "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY",
        ] {
            assert!(matches!(parse(sql).remnant(), Some(Remnant::Other(_))));
        }
    }

    #[test]
    fn a_setting_is_made_local() {
        for (sql, local) in [
            ("set role app", "SET LOCAL role app"),
            ("SET SESSION a.b = :day", "SET LOCAL a.b = :day"),
            (
                "SET SESSION AUTHORIZATION app",
                "SET LOCAL SESSION AUTHORIZATION app",
            ),
        ] {
            assert_eq!(parse(sql).remnant(), Some(Remnant::Setting));
            assert_eq!(parse(sql).set_locally().unwrap().text, local);
        }
    }
}
