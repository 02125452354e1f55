//! The text in which the databases' SQL differs. Nothing here has a default, so that a new
//! database must answer every question.

use std::fmt::Debug;

use partwise_data::{Cell, Kind};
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
    pub begin: &'static str,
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
    /// Ends an INSERT so that a row whose key is taken changes the row that is there.
    fn on_conflict(&self, key: &[String], assignments: &[String]) -> String;
    /// In an assignment, the value that the row has now.
    fn existing(&self, column: &str) -> String;
    /// In an upsert's assignment, the value that would have been inserted.
    fn proposed(&self, column: &str) -> String;
    /// A sum that is exact, or else fails.
    fn add(&self, left: &str, right: &str, kind: Kind) -> String;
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

pub(crate) fn standard_on_conflict(key: &[String], assignments: &[String]) -> String {
    let key = key.join(", ");
    if assignments.is_empty() {
        format!("ON CONFLICT ({key}) DO NOTHING")
    } else {
        format!(
            "ON CONFLICT ({key}) DO UPDATE SET {}",
            assignments.join(", ")
        )
    }
}
