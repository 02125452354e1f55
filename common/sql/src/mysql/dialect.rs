//! MySQL's and MariaDB's SQL.

use std::fmt::Write;

use partwise_data::calendar::{self, SECOND};
use partwise_data::{Cell, Kind, decimal};
use partwise_syntax::Engine;

use crate::dialect::{escape_text, is_plain_text, quote_with};
use crate::{ColumnInfo, Dialect, Traits};

#[derive(Debug)]
pub(crate) struct MySqlDialect {
    /// The session runs at this many seconds from UTC, so that no instant is ambiguous.
    pub offset: i32,
}

fn push_text(text: &str, sql: &mut String) {
    if is_plain_text(text) {
        sql.extend(["'", text, "'"]);
    } else {
        sql.extend(["'", &escape_text(text, "\\0"), "'"]);
    }
}

impl Dialect for MySqlDialect {
    fn traits(&self) -> &'static Traits {
        &Traits {
            engine: Engine::MySql,
            is_a_file: false,
            has_loose_types: false,
            reads_block_writes: false,
            indexes_row_comparisons: false,
            indexes_end_in_primary_key: true,
            upserts_on_any_index: true,
            begin: "BEGIN",
            update_alias: "",
            overriding: "",
            long_text: "MEDIUMTEXT",
            table_options: " ENGINE = InnoDB CHARSET = utf8mb4",
        }
    }

    fn quote(&self, name: &str) -> String {
        quote_with("`", name)
    }

    fn push_literal(&self, cell: Cell<'_>, sql: &mut String) {
        match cell {
            Cell::Null => sql.push_str("NULL"),
            Cell::Bool(_) | Cell::Int(0..) => _ = write!(sql, "{cell}"),
            // In brackets, or `1-:x` could begin a comment.
            Cell::Int(_) => _ = write!(sql, "({cell})"),
            Cell::Decimal(digits) if decimal::is_plain(digits) => sql.extend(["(", digits, ")"]),
            Cell::Float(value) if value.is_finite() => _ = write!(sql, "({value:e})"),
            Cell::Bytes(bytes) => sql.extend(["x'", &hex::encode(bytes), "'"]),
            Cell::Text(text) => push_text(text, sql),
            Cell::Instant(time) if !calendar::is_infinite(time) => {
                let local = time.saturating_add(i64::from(self.offset) * SECOND);
                push_text(&Cell::Timestamp(local).to_string(), sql);
            }
            _ => push_text(&cell.to_string(), sql),
        }
    }

    fn comparand(&self, cell: Cell<'_>) -> String {
        <dyn Dialect>::literal(self, cell)
    }

    fn on_conflict(&self, key: &[String], assignments: &[String]) -> String {
        if assignments.is_empty() {
            format!("ON DUPLICATE KEY UPDATE {0} = {0}", key[0])
        } else {
            format!("ON DUPLICATE KEY UPDATE {}", assignments.join(", "))
        }
    }

    fn existing(&self, column: &str) -> String {
        column.into()
    }

    fn proposed(&self, column: &str) -> String {
        format!("VALUES({column})")
    }

    fn add(&self, left: &str, right: &str, _: Kind) -> String {
        format!("{left} + {right}")
    }

    fn would_change(&self, cell: Cell<'_>, column: &ColumnInfo) -> Option<&'static str> {
        super::storable::would_change(cell, &column.type_name)
    }
}
