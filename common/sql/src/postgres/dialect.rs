//! PostgreSQL's SQL.

use std::fmt::Write;

use partwise_data::{Cell, Kind, decimal};
use partwise_syntax::Engine;

use super::types::ONE_BYTE_CHAR;
use crate::dialect::{escape_text, is_plain_text, quote_with, standard_on_conflict};
use crate::{ColumnInfo, Dialect, Traits};

#[derive(Debug)]
pub(crate) struct PostgresDialect;

fn push_text(text: &str, sql: &mut String) {
    if is_plain_text(text) {
        sql.extend(["'", text, "'"]);
    } else {
        sql.extend(["E'", &escape_text(text, "\\000"), "'"]);
    }
}

impl Dialect for PostgresDialect {
    fn traits(&self) -> &'static Traits {
        &Traits {
            engine: Engine::Postgres,
            is_a_file: false,
            has_loose_types: false,
            reads_block_writes: false,
            indexes_row_comparisons: true,
            indexes_end_in_primary_key: false,
            upserts_on_any_index: false,
            has_zero_dates: false,
            counts_nothing_in_views: false,
            has_sequences: true,
            has_values_tables: true,
            for_update: " FOR UPDATE",
            defer_flush: Some("SET LOCAL synchronous_commit = off"),
            update_alias: " AS old",
            overriding: "OVERRIDING SYSTEM VALUE",
            long_text: "TEXT",
            table_options: "",
        }
    }

    fn quote(&self, name: &str) -> String {
        quote_with("\"", name)
    }

    fn push_literal(&self, cell: Cell<'_>, sql: &mut String) {
        let cast = |sql: &mut String, type_name: &str| {
            push_text(&cell.to_string(), sql);
            sql.extend(["::", type_name]);
        };
        match cell {
            Cell::Null => sql.push_str("NULL"),
            Cell::Bool(_) | Cell::Int(0..) => _ = write!(sql, "{cell}"),
            // In brackets, or `1-:x` would begin a comment.
            Cell::Int(_) => _ = write!(sql, "({cell})"),
            Cell::Decimal(digits) if decimal::is_plain(digits) => sql.extend(["(", digits, ")"]),
            Cell::Text(text) => push_text(text, sql),
            Cell::Decimal(_) => cast(sql, "numeric"),
            Cell::Float(_) => cast(sql, "float8"),
            Cell::Bytes(_) => cast(sql, "bytea"),
            Cell::Date(_) => cast(sql, "date"),
            Cell::Timestamp(_) => cast(sql, "timestamp"),
            Cell::Instant(_) => cast(sql, "timestamptz"),
        }
    }

    /// Without a type of its own, a literal takes the column's.
    /// Beside a composite type, a literal is a record of no type.
    fn comparand_type<'c>(&self, column: &'c ColumnInfo) -> Option<&'c str> {
        (column.kind == Kind::Other).then_some(&column.type_name)
    }

    fn comparand(&self, cell: Cell<'_>) -> String {
        if cell.is_null() {
            "NULL".into()
        } else {
            super::SQL.text(&cell.to_string())
        }
    }

    fn compare(&self, _: &str, _: &str, _: Cell<'_>) -> Option<String> {
        None
    }

    fn zone_switch(&self, _: Option<i32>) -> Option<(String, String)> {
        None
    }

    fn on_conflict(
        &self,
        key: &[String],
        condition: Option<&str>,
        assignments: &[String],
    ) -> String {
        standard_on_conflict(key, condition, assignments)
    }

    fn comparable(&self, value: &str, column: &ColumnInfo) -> String {
        if column.kind.is_text() {
            return format!("CAST({value} AS text) COLLATE \"C\"");
        }
        format!("CAST({value} AS {})", column.type_name)
    }

    fn existing(&self, column: &str) -> String {
        format!("old.{column}")
    }

    fn proposed(&self, column: &str) -> String {
        format!("excluded.{column}")
    }

    fn add(&self, left: &str, right: &str, _: Kind) -> String {
        format!("{left} + {right}")
    }

    fn respelled(&self, literal: &str, column: &ColumnInfo) -> Option<String> {
        let is_kept = column.kind.is_text() || matches!(column.kind, Kind::Enum | Kind::Uuid);
        let sized = column.narrowing.as_ref().map(|(sized, _)| sized);
        let type_name = sized.unwrap_or(&column.type_name);
        (column.kind.travels_as_text() && !is_kept)
            .then(|| format!("CAST({literal} AS {type_name})::text"))
    }

    fn would_change(&self, cell: Cell<'_>, column: &ColumnInfo) -> Option<&'static str> {
        // A byte above 127 is spelled as in `\351`.
        let is_one_byte = |text: &str| {
            let octal = text.strip_prefix('\\').filter(|digits| digits.len() == 3);
            text.len() <= 1
                || octal.is_some_and(|digits| {
                    u8::from_str_radix(digits, 8).is_ok_and(|byte| byte > 127)
                })
        };
        let is_char = column.base_type == ONE_BYTE_CHAR && column.kind.is_text();
        matches!(cell, Cell::Text(text) if is_char && !is_one_byte(text))
            .then_some("is too long: the column takes one byte")
    }
}
