//! Which tables and columns a statement changes, for the guards that keep each row to one change.

use sqlparser::ast::{
    self, Assignment, AssignmentTarget, Expr, FromTable, MergeAction, MergeUpdateKind, ObjectName,
    OnConflictAction, OnInsert, SetExpr, TableFactor, TableObject, TableWithJoins,
};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::tokens::{Located, dotted_name, without_byte_escapes};
use crate::{Insertion, Placeholder, Statement};

/// Stand for `:range` and begin each `:name` while a statement is parsed.
const RANGE: &str = "partwise_range";
pub(crate) const VALUE: &str = "partwise_value_";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Effects {
    pub tables: Vec<TableEffect>,
    /// Why the parser could not read the statement. `tables` is then a guess from its words, and
    /// the guard that uses it must say so.
    pub unparsed: Option<String>,
    /// Whether a WITH clause changes rows, which the server leaves out of the statement's count.
    pub has_uncounted_changes: bool,
    /// The names of the WITH clauses so far that have `:range` in them.
    ranged_queries: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableEffect {
    /// As it is spelled, with its schema and quotes.
    pub table: String,
    /// The columns that may be set in it. One that names no table is listed for each.
    pub assigned: Vec<String>,
    /// Whether it is only joined, and so is changed only if it has one of those columns.
    pub joined: bool,
    /// The columns that are set to themselves, which keeps the server from changing them.
    pub kept: Vec<String>,
    pub updates: bool,
    pub insertion: Option<Insertion>,
    /// Whether the part of the statement that changes it has no `:range`.
    pub lacks_range: bool,
}

/// A column after SET, with the table or alias in front of it.
struct Assigned {
    qualifier: Option<String>,
    column: String,
    is_kept: bool,
}

impl Statement {
    pub fn effects(&self) -> Effects {
        let mut effects = self.visible_effects();
        if self.has_code_in_comment {
            let cause = "it has a comment that the server may run";
            effects.unparsed.get_or_insert_with(|| cause.into());
        }
        effects
    }

    fn visible_effects(&self) -> Effects {
        if !self.changes_rows() {
            return Effects::default();
        }
        let name = |placeholder: &Placeholder| match placeholder {
            Placeholder::Range { .. } => Ok(format!("({RANGE})")),
            Placeholder::Name(name) => Ok(format!("({VALUE}{name})")),
        };
        let sql = self.render(name).unwrap_or_default();
        match Parser::parse_sql(self.engine.grammar(), &without_byte_escapes(&sql)) {
            Ok(trees) => {
                let mut effects = Effects::default();
                for tree in &trees {
                    effects.add_statement(tree);
                }
                effects
            }
            Err(cause) => Effects {
                tables: self.guess_tables(),
                unparsed: Some(cause.to_string()),
                ..Effects::default()
            },
        }
    }

    /// Whether it updates or deletes with no `:range`, and no other table that could narrow it.
    pub fn changes_whole_table(&self) -> bool {
        let own_from = usize::from(self.starts_with(&["DELETE"]));
        let reads_others = self.count(&["SELECT", "JOIN", "USING", "FROM"]) > own_from;
        self.starts_with(&["UPDATE", "DELETE"])
            && !self.uses_range()
            && !reads_others
            && self.effects().tables.len() == 1
    }

    /// Takes the names after the leading keywords for tables, and each `name =` that follows SET
    /// or a comma for an assignment.
    fn guess_tables(&self) -> Vec<TableEffect> {
        const MODIFIERS: &[&str] = &["FROM", "IGNORE", "LOW_PRIORITY", "ONLY", "QUICK"];
        let is_name = |token: &Located| token.name().is_some() && !token.is(MODIFIERS);
        let mut assigned = Vec::new();
        let mut tables = Vec::new();
        let mut lists_tables = self.starts_with(&["UPDATE"]);
        for (at, token) in self.tokens.iter().enumerate() {
            let rest = &self.tokens[at + 1..];
            let is_comma = token.token == Token::Comma;
            lists_tables &= !token.is(&["SET"]);
            let joined = lists_tables && (is_comma || token.is(&["JOIN", "STRAIGHT_JOIN"]));
            if joined || token.is(&["UPDATE", "INTO", "DELETE"]) {
                let start = rest.iter().position(is_name).unwrap_or(rest.len());
                tables.push((dotted_name(&rest[start..]).0.join("."), joined));
            } else if is_comma || token.is(&["SET"]) {
                let (mut parts, after) = dotted_name(rest);
                if after.is_some_and(|next| next.token == Token::Eq) {
                    assigned.extend(parts.pop().map(String::from));
                }
            }
        }
        let effect = |(table, joined)| TableEffect {
            table,
            assigned: assigned.clone(),
            joined,
            kept: Vec::new(),
            updates: self.count(&["UPDATE"]) > 0,
            insertion: (self.count(&["INTO"]) > 0).then(Insertion::default),
            lacks_range: !self.uses_range(),
        };
        tables.into_iter().map(effect).collect()
    }
}

impl Effects {
    fn add_statement(&mut self, statement: &ast::Statement) {
        let first = self.tables.len();
        match statement {
            ast::Statement::Query(query) => return self.add_query(query),
            ast::Statement::Insert(insert) => self.add_insert(insert),
            ast::Statement::Update(update) => {
                self.add_joined(&update.table, &assigned(&update.assignments));
            }
            ast::Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) =
                    &delete.from;
                for tables in from {
                    self.add_joined(tables, &[]);
                }
            }
            ast::Statement::Merge(merge) => {
                let mut all = Vec::new();
                let mut insertion = None;
                for clause in &merge.clauses {
                    match &clause.action {
                        MergeAction::Update(update) => {
                            if let MergeUpdateKind::Set(assignments) = &update.kind {
                                all.extend(assigned(assignments));
                            }
                        }
                        MergeAction::Insert(_) => insertion = Some(Insertion::default()),
                        _ => {}
                    }
                }
                self.add_factor(&merge.table, &all, false);
                for effect in &mut self.tables[first..] {
                    effect.insertion.clone_from(&insertion);
                }
            }
            _ => {}
        }
        let lacks_range = !self.is_ranged(statement);
        for effect in &mut self.tables[first..] {
            effect.lacks_range = lacks_range;
        }
    }

    /// Whether some SQL has `:range` in it, or reads a WITH clause that has.
    fn is_ranged(&self, sql: &impl ToString) -> bool {
        let sql = sql.to_string();
        let mut words = sql.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        words.any(|word| {
            let mut queries = self.ranged_queries.iter();
            word == RANGE || queries.any(|name| name.eq_ignore_ascii_case(word))
        })
    }

    /// PostgreSQL changes rows in a WITH clause too.
    fn add_query(&mut self, query: &ast::Query) {
        for common in query.with.iter().flat_map(|with| &with.cte_tables) {
            let before = self.tables.len();
            self.add_query(&common.query);
            self.has_uncounted_changes |= self.tables.len() > before;
            if self.is_ranged(&common.query) {
                self.ranged_queries.push(common.alias.name.value.clone());
            }
        }
        if let SetExpr::Insert(change)
        | SetExpr::Update(change)
        | SetExpr::Delete(change)
        | SetExpr::Merge(change) = &*query.body
        {
            self.add_statement(change);
        }
    }

    fn add_insert(&mut self, insert: &ast::Insert) {
        let TableObject::TableName(name) = &insert.table else {
            return;
        };
        let mut all = Vec::new();
        match &insert.on {
            Some(OnInsert::DuplicateKeyUpdate(assignments)) => all.extend(assigned(assignments)),
            Some(OnInsert::OnConflict(conflict)) => {
                if let OnConflictAction::DoUpdate(update) = &conflict.action {
                    all.extend(assigned(&update.assignments));
                }
            }
            _ => {}
        }
        self.tables.push(TableEffect {
            insertion: Some(Insertion::of(insert)),
            ..TableEffect::setting(name.to_string(), all.iter())
        });
    }

    fn add_joined(&mut self, tables: &TableWithJoins, all: &[Assigned]) {
        self.add_factor(&tables.relation, all, false);
        for join in &tables.joins {
            self.add_factor(&join.relation, all, true);
        }
    }

    fn add_factor(&mut self, factor: &TableFactor, all: &[Assigned], joined: bool) {
        let (name, alias) = match factor {
            TableFactor::Table { name, alias, .. } => (name, alias),
            TableFactor::NestedJoin {
                table_with_joins, ..
            } => {
                return self.add_joined(table_with_joins, all);
            }
            _ => return,
        };
        let mut called = parts(name).split_off(name.0.len().saturating_sub(1));
        called.extend(alias.iter().map(|alias| alias.name.value.clone()));
        let is_ours = |assigned: &&Assigned| match &assigned.qualifier {
            Some(qualifier) => called
                .iter()
                .any(|name| name.eq_ignore_ascii_case(qualifier)),
            None => true,
        };
        // The parser takes the keyword in `UPDATE ONLY t` or `UPDATE IGNORE t` for the table.
        let is_modifier =
            ["ONLY", "IGNORE", "LOW_PRIORITY"].contains(&&*name.to_string().to_uppercase());
        let table = match alias {
            Some(alias) if is_modifier => alias.name.to_string(),
            _ => name.to_string(),
        };
        self.tables.push(TableEffect {
            joined,
            ..TableEffect::setting(table, all.iter().filter(is_ours))
        });
    }
}

impl TableEffect {
    fn setting<'a>(table: String, columns: impl Iterator<Item = &'a Assigned>) -> Self {
        let mut effect = Self {
            table,
            ..Self::default()
        };
        for assigned in columns {
            effect.updates = true;
            let list = if assigned.is_kept {
                &mut effect.kept
            } else {
                &mut effect.assigned
            };
            list.push(assigned.column.clone());
        }
        effect
    }
}

pub(crate) fn parts(name: &ObjectName) -> Vec<String> {
    name.0
        .iter()
        .filter_map(|part| Some(part.as_ident()?.value.clone()))
        .collect()
}

fn assigned(assignments: &[Assignment]) -> Vec<Assigned> {
    let mut all = Vec::new();
    for assignment in assignments {
        let targets = match &assignment.target {
            AssignmentTarget::ColumnName(name) => std::slice::from_ref(name),
            AssignmentTarget::Tuple(names) => names,
        };
        for target in targets {
            let mut parts = parts(target);
            let column = parts.pop().unwrap_or_default();
            all.push(Assigned {
                // `id = id` is MySQL's way to say "on a duplicate, do nothing".
                is_kept: matches!(&assignment.value, Expr::Identifier(same) if same.value == column),
                qualifier: parts.pop(),
                column,
            });
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use crate::Engine::{self, MySql, Postgres, Sqlite};
    use crate::Statement;

    /// Each table with the columns that are set in it, and `?` if that is a guess.
    fn effects(engine: Engine, sql: &str) -> String {
        let effects = Statement::split(sql, engine).unwrap()[0].effects();
        let tables = effects.tables.iter();
        let listed: String = tables
            .map(|t| format!("{}({})", t.table, t.assigned.join(" ")))
            .collect();
        listed + if effects.unparsed.is_some() { "?" } else { "" }
    }

    #[test]
    fn assignments_are_told_from_comparisons() {
        for (engine, sql, wanted) in [
            (
                Postgres,
                "UPDATE s.\"m\" x SET a = f(1, b), (c, d) = (1, :p) WHERE id = 1 AND :range(x)",
                "s.\"m\"(a c d)",
            ),
            (
                Postgres,
                "WITH g AS (DELETE FROM a WHERE :range RETURNING *) INSERT INTO b SELECT * FROM g",
                "a()b()",
            ),
            (
                Postgres,
                "INSERT INTO t VALUES (1) ON CONFLICT (k) DO UPDATE SET id = 2",
                "t(id)",
            ),
            (
                Postgres,
                "MERGE INTO t USING s ON true WHEN MATCHED THEN UPDATE SET id = 2",
                "t(id)",
            ),
            (
                MySql,
                "UPDATE a x JOIN b ON x.id = b.id SET b.id = 1, n = 2",
                "a(n)b(id n)",
            ),
            (
                MySql,
                "INSERT INTO t VALUES (1) ON DUPLICATE KEY UPDATE k = k, id = 2",
                "t(id)",
            ),
            (Sqlite, "UPDATE OR IGNORE t SET id = id + 100", "t(id)"),
            (Sqlite, "SELECT 1", ""),
        ] {
            assert_eq!(effects(engine, sql), wanted, "{sql}");
        }
    }

    #[test]
    fn a_modifier_is_no_table() {
        for (engine, sql) in [
            (Postgres, "UPDATE ONLY t SET id = 1"),
            (Postgres, "UPDATE ONLY t AS x SET id = 1"),
            (MySql, "UPDATE IGNORE t SET id = 1"),
            (MySql, "UPDATE LOW_PRIORITY IGNORE t SET t.id = 1"),
        ] {
            assert_eq!(effects(engine, sql).trim_end_matches('?'), "t(id)", "{sql}");
        }
    }

    #[test]
    fn what_cannot_be_parsed_is_marked_and_still_looked_at() {
        assert_eq!(
            effects(MySql, "UPDATE a, s.b SET b.id = 1 WHERE x = 2"),
            "a(id)s.b(id)?"
        );
    }
}
