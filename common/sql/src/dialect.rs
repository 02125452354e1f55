//! The text in which the databases' SQL differs. Nothing here has a default, so that a new
//! database must answer every question.

use std::fmt::Debug;

use jiff::tz::TimeZone;
use partwise_data::{Cell, Kind, calendar, clock};
use partwise_syntax::Engine;

use crate::ColumnInfo;

/// Facts about a database that code outside its driver depends on.
#[derive(Debug)]
pub struct Traits {
    pub engine: Engine,
    /// It is a file, which only a process that sees the job's folder can open.
    pub is_a_file: bool,
    /// Types belong to values, so any column may hold anything, and dates are text.
    pub has_loose_types: bool,
    /// An open read keeps another connection from committing.
    pub reads_block_writes: bool,
    /// An index serves `(a, b) > (1, 2)`.
    pub indexes_row_comparisons: bool,
    /// Every index is ordered by the primary key after its own columns.
    pub indexes_end_in_primary_key: bool,
    /// Its upsert fires on any unique index, and not only on the key that is named.
    pub upserts_on_any_index: bool,
    /// Its date columns can hold 0000-00-00.
    pub has_zero_dates: bool,
    /// A change to a view counts no row, whatever the view's triggers do.
    pub counts_nothing_in_views: bool,
    /// A column that counts up draws on a sequence, which knows nothing of the values put into it.
    pub has_sequences: bool,
    /// `(VALUES …)` can stand for a table, whose columns are `column1`, `column2` and so on.
    pub has_values_tables: bool,
    /// Ends a SELECT so that its rows are locked. Empty where a transaction locks them all.
    pub for_update: &'static str,
    /// Lets the open transaction commit without waiting for the disk, where a session can ask that.
    pub defer_flush: Option<&'static str>,
    /// Follows the table's name in an UPDATE, so that [`Dialect::existing`] has a meaning.
    pub update_alias: &'static str,
    /// Lets an INSERT give a value to a column that numbers itself.
    pub overriding: &'static str,
    /// The type of the ledger's JSON, and what ends that table's definition.
    pub long_text: &'static str,
    pub table_options: &'static str,
}

pub trait Dialect: Debug + Send + Sync {
    fn traits(&self) -> &'static Traits;
    fn quote(&self, name: &str) -> String;
    fn push_literal(&self, cell: Cell<'_>, sql: &mut String);
    /// A literal to compare with a column.
    fn comparand(&self, cell: Cell<'_>) -> String;
    /// The type that a comparand must be cast to, where the database would not take the column's.
    fn comparand_type<'c>(&self, column: &'c ColumnInfo) -> Option<&'c str>;
    /// Compares a column with a value that was read from it. `None` if a comparand does that.
    fn compare(&self, column: &str, operator: &str, cell: Cell<'_>) -> Option<String>;
    /// For a session whose zone makes some times mean two instants: the statement that puts it at
    /// a fixed offset in seconds, which is by default that of its literals, and the one that
    /// brings it back.
    fn zone_switch(&self, offset: Option<i32>) -> Option<(String, String)>;
    /// Ends an INSERT so that a row whose key is taken changes the row that is there.
    /// `condition` is that of the key's index, if it holds only some rows.
    fn on_conflict(
        &self,
        key: &[String],
        condition: Option<&str>,
        assignments: &[String],
    ) -> String;
    /// A column's value in a form that compares as `min` and `max` do in Partwise.
    fn comparable(&self, value: &str, column: &ColumnInfo) -> String;
    /// In an assignment, the value that the row has now.
    fn existing(&self, column: &str) -> String;
    /// In an upsert's assignment, the value that would have been inserted.
    fn proposed(&self, column: &str) -> String;
    /// A sum that is exact, or else fails.
    fn add(&self, left: &str, right: &str, kind: Kind) -> String;
    /// SQL for the text that a column gives back for a literal, if it may spell that another way.
    fn respelled(&self, literal: &str, column: &ColumnInfo) -> Option<String>;

    /// Why the database would take a value and then change it without a word.
    /// The value has been coerced to the column's kind.
    fn would_change(&self, cell: Cell<'_>, column: &ColumnInfo) -> Option<&'static str>;
}

impl dyn Dialect + '_ {
    pub fn engine(&self) -> Engine {
        self.traits().engine
    }

    pub fn literal(&self, cell: Cell<'_>) -> String {
        let mut sql = String::new();
        self.push_literal(cell, &mut sql);
        sql
    }

    /// A comparand that is cast to the column's type, where it must be.
    pub fn comparand_for(&self, column: &ColumnInfo, cell: Cell<'_>) -> String {
        let comparand = self.comparand(cell);
        match self.comparand_type(column) {
            Some(type_name) => format!("CAST({comparand} AS {type_name})"),
            None => comparand,
        }
    }

    pub fn comparison(&self, column: &str, operator: &str, cell: Cell<'_>) -> String {
        self.compare(column, operator, cell)
            .unwrap_or_else(|| format!("{column} {operator} {}", self.comparand(cell)))
    }

    /// The literal for a parameter. It is an instant only where the clocks repeat an hour.
    pub fn parameter(&self, cell: Cell<'_>, zone: &TimeZone) -> String {
        let Cell::Instant(instant) = cell else {
            return self.literal(cell);
        };
        if !self.traits().has_loose_types {
            return self.literal(cell);
        }
        // Times are text there, on the job's clocks, so only the second pass needs telling apart.
        let local = calendar::to_local(instant, zone);
        let mut text = Cell::Timestamp(local).to_string();
        if calendar::from_local(local, zone) != instant {
            text += &clock::format_offset(local - instant);
        }
        self.text(&text)
    }

    pub fn text(&self, text: &str) -> String {
        self.literal(Cell::Text(text))
    }

    pub fn column_list(&self, columns: &[ColumnInfo]) -> String {
        let names: Vec<String> = columns
            .iter()
            .map(|column| self.quote(&column.name))
            .collect();
        names.join(", ")
    }
}

// The pieces below are the same in several dialects.

pub(crate) fn quote_with(mark: &str, name: &str) -> String {
    format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
}

/// Whether text can stand between quotes as it is.
pub(crate) fn is_plain_text(text: &str) -> bool {
    !text.contains(['\'', '\\', '\0'])
}

/// The inside of a literal in which a backslash escapes.
pub(crate) fn escape_text(text: &str, nul: &str) -> String {
    text.replace('\'', "''")
        .replace('\\', "\\\\")
        .replace('\0', nul)
}

pub(crate) fn standard_on_conflict(
    key: &[String],
    condition: Option<&str>,
    assignments: &[String],
) -> String {
    let mut index = format!("({})", key.join(", "));
    if let Some(condition) = condition {
        index += &format!(" WHERE {condition}");
    }
    if assignments.is_empty() {
        format!("ON CONFLICT {index} DO NOTHING")
    } else {
        format!(
            "ON CONFLICT {index} DO UPDATE SET {}",
            assignments.join(", ")
        )
    }
}
