//! SQLite's SQL.

use std::fmt::Write;

use partwise_data::{Cell, Kind, decimal};
use partwise_syntax::Engine;

use crate::dialect::{quote_with, standard_on_conflict};
use crate::{ColumnInfo, Dialect, Traits};

/// The decimal digits that a float holds for sure.
const FLOAT_DIGITS: i32 = 15;

#[derive(Debug)]
pub(crate) struct SqliteDialect;

fn push_text(text: &str, sql: &mut String) {
    if text.contains('\0') {
        sql.extend(["CAST(x'", &hex::encode(text), "' AS TEXT)"]);
    } else {
        sql.extend(["'", &text.replace('\'', "''"), "'"]);
    }
}

impl Dialect for SqliteDialect {
    fn traits(&self) -> &'static Traits {
        &Traits {
            engine: Engine::Sqlite,
            is_a_file: true,
            has_loose_types: true,
            reads_block_writes: true,
            indexes_row_comparisons: true,
            indexes_end_in_primary_key: true,
            upserts_on_any_index: false,
            has_zero_dates: false,
            counts_nothing_in_views: true,
            has_sequences: false,
            has_values_tables: true,
            for_update: "",
            defer_flush: None,
            update_alias: "",
            overriding: "",
            long_text: "TEXT",
            table_options: "",
        }
    }

    /// SQLite would read an unknown name in double quotes as text.
    fn quote(&self, name: &str) -> String {
        quote_with("`", name)
    }

    fn push_literal(&self, cell: Cell<'_>, sql: &mut String) {
        match cell {
            Cell::Null => sql.push_str("NULL"),
            Cell::Bool(_) | Cell::Int(0..) => _ = write!(sql, "{cell}"),
            // In brackets, or `1-:x` would begin a comment.
            Cell::Int(_) => _ = write!(sql, "({cell})"),
            Cell::Float(value) if !value.is_nan() => sql.push_str(&exact_real(value)),
            Cell::Bytes(bytes) => sql.extend(["x'", &hex::encode(bytes), "'"]),
            Cell::Text(text) => push_text(text, sql),
            _ => push_text(&cell.to_string(), sql),
        }
    }

    fn comparand_type<'c>(&self, _: &'c ColumnInfo) -> Option<&'c str> {
        None
    }

    fn comparand(&self, cell: Cell<'_>) -> String {
        super::SQL.literal(cell)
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

    fn comparable(&self, value: &str, _: &ColumnInfo) -> String {
        format!("{value} COLLATE BINARY")
    }

    fn existing(&self, column: &str) -> String {
        column.into()
    }

    fn proposed(&self, column: &str) -> String {
        format!("excluded.{column}")
    }

    /// SQLite adds decimals, and integers that overflow, as floats.
    fn add(&self, left: &str, right: &str, kind: Kind) -> String {
        let sum = format!("({left} + {right})");
        let digits = match kind {
            Kind::Numeric(places) => FLOAT_DIGITS - places.unwrap_or(2) as i32,
            Kind::Int { .. } => FLOAT_DIGITS,
            _ => return sum,
        };
        // Outside a trigger, a bad JSON path is the one way to fail with words of our own.
        format!(
            "CASE WHEN typeof({sum}) <> 'real' THEN {sum} \
             WHEN abs({sum}) < 1e{digits} THEN CAST(printf('%.15g', {sum}) AS REAL) \
             ELSE json_extract('0', 'a sum has more digits than SQLite can add exactly') END"
        )
    }

    fn respelled(&self, _: &str, _: &ColumnInfo) -> Option<String> {
        None
    }

    fn would_change(&self, cell: Cell<'_>, column: &ColumnInfo) -> Option<&'static str> {
        // A type that SQLite does not know, such as STRING or UUID, prefers numbers.
        let converts =
            column.kind == Kind::Any && !matches!(&*column.type_name, "" | "blob" | "any");
        let text = match cell {
            Cell::Float(value) if value.is_nan() => return Some("would become NULL in SQLite"),
            Cell::Text(text) if converts => text,
            Cell::Decimal(digits) if converts => decimal::normalize(digits),
            _ => return None,
        };
        let has_digits = text.contains(|letter: char| letter.is_ascii_digit());
        let number: f64 = text.trim().parse().ok().filter(|_| has_digits)?;
        let reads_back = match text.parse::<i64>() {
            Ok(whole) => whole.to_string() == text,
            Err(_) => number.to_string() == text && text.len() <= 16,
        };
        (!reads_back)
            .then_some("would be turned into a number by SQLite; declare the column as TEXT")
    }
}

/// SQLite's reading of decimal digits may be a bit off; scaling by powers of two is exact.
fn exact_real(value: f64) -> String {
    if value.is_infinite() {
        return format!("({}9e999)", if value < 0.0 { "-" } else { "" });
    }
    let mut whole = value;
    // Undone in reverse, so that no step on the way is too small to keep its bits.
    let mut scaling = String::new();
    while whole.fract() != 0.0 || whole.abs() >= 2f64.powi(62) {
        if whole.fract() == 0.0 {
            whole /= 512.0;
            scaling.insert_str(0, "*512");
        } else {
            whole *= 2f64.powi(31);
            scaling.insert_str(0, "/2147483648");
        }
    }
    format!("({}*1.0{scaling})", whole as i64)
}
