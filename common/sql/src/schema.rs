//! What the catalogue says of a table. The store keeps it with a step's plan.

use partwise_base::{Result, error, suggest};
use partwise_data::pgcopy::Wire;
use partwise_data::{Cell, Field, Kind, Value, spelling};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ColumnInfo {
    pub name: String,
    pub kind: Kind,
    /// In the database's own words.
    pub type_name: String,
    /// PostgreSQL's binary form, where we know it.
    pub wire: Option<Wire>,
    /// The digits kept after a point, where the kind does not say and the database would round.
    pub places: Option<u32>,
    pub nullable: bool,
    pub has_default: bool,
    pub generated: bool,
    /// Whether it sorts as it compares, which a key must.
    pub ordered: bool,
    /// SQL around `{}` that gives equal results for text that the column takes for equal.
    pub fold: Option<String>,
}

impl ColumnInfo {
    pub fn new(name: impl Into<String>, kind: Kind) -> Self {
        let name = name.into();
        let type_name = String::new();
        Self {
            name,
            kind,
            type_name,
            wire: None,
            places: None,
            nullable: true,
            has_default: false,
            generated: false,
            ordered: true,
            fold: None,
        }
    }

    pub fn field(&self) -> Field {
        Field::new(&self.name, self.kind)
    }

    /// Whether an INSERT must give it a value.
    pub fn is_required(&self) -> bool {
        !self.nullable && !self.has_default && !self.generated
    }

    pub(crate) fn would_round(&self, cell: Cell<'_>) -> bool {
        let Some(places) = self.places else {
            return false;
        };
        let text = match cell {
            Cell::Float(value) if self.kind == Kind::Float32 => (value as f32).to_string(),
            Cell::Float(value) => value.to_string(),
            _ => cell.to_string(),
        };
        // An array or an interval may have several points.
        text.split('.').skip(1).any(|rest| {
            let fraction = rest.split(|letter: char| !letter.is_ascii_digit()).next();
            fraction.unwrap_or_default().trim_end_matches('0').len() > places as usize
        })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Index {
    pub columns: Vec<String>,
    pub unique: bool,
    pub primary: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Table {
    /// As the user wrote it.
    pub name: String,
    /// Quoted, and the same for every spelling of one table.
    pub sql: String,
    /// The same for every account and search path, so that different jobs lock the same name.
    pub identity: String,
    pub columns: Vec<ColumnInfo>,
    pub indexes: Vec<Index>,
    /// Whether PostgreSQL's COPY may write to it.
    pub takes_copy: bool,
    /// Why a rollback or a crash would not leave it as its ledger says.
    pub unsafe_because: Option<String>,
}

impl Table {
    pub fn primary_key(&self) -> &[String] {
        self.indexes
            .iter()
            .find(|index| index.primary)
            .map_or(&[], |index| &index.columns)
    }

    pub fn find(&self, name: &str) -> Option<&ColumnInfo> {
        position(&self.columns, name).map(|at| &self.columns[at])
    }

    pub fn column(&self, name: &str) -> Result<&ColumnInfo> {
        let position = find(&self.columns, name, &format!("table {}", self.name))?;
        Ok(&self.columns[position])
    }

    pub fn is_indexed_by(&self, key: &[String]) -> bool {
        self.indexes
            .iter()
            .any(|index| index.columns.starts_with(key))
    }

    /// Whether no two rows can share these columns' values.
    pub fn is_unique_by(&self, key: &[String]) -> bool {
        self.indexes
            .iter()
            .any(|index| index.unique && index.columns.iter().all(|column| key.contains(column)))
    }

    /// Rows of (index, column, unique, primary), in each index's order.
    pub(super) fn with_indexes(mut self, rows: &[Vec<Value>]) -> Self {
        let truth = |value: &Value| value.cell().as_integer() == Some(1);
        let index = |rows: &[Vec<Value>]| Index {
            columns: rows.iter().map(|row| row[1].to_string()).collect(),
            unique: truth(&rows[0][2]),
            primary: truth(&rows[0][3]),
        };
        self.indexes
            .extend(rows.chunk_by(|a, b| a[0] == b[0]).map(index));
        self
    }
}

pub fn position(columns: &[ColumnInfo], name: &str) -> Option<usize> {
    spelling::position(columns.iter().map(|column| column.name.as_str()), name)
}

/// `owner` is what the columns belong to, for the message.
pub fn find(columns: &[ColumnInfo], name: &str, owner: &str) -> Result<usize> {
    position(columns, name).ok_or_else(|| {
        let advice = suggest(name, columns.iter().map(|column| &column.name));
        error!(
            Permanent[MissingObject],
            "{owner} has no column `{name}`; {advice}"
        )
    })
}

/// The numbers in a type such as `decimal(12, 2)`.
pub(super) fn type_size(type_name: &str) -> (Option<u32>, Option<u32>) {
    let inside = type_name.split(['(', ')']).nth(1).unwrap_or_default();
    let mut numbers = inside.split(',').map(|number| number.trim().parse().ok());
    (numbers.next().flatten(), numbers.next().flatten())
}

/// `schema.table`, either part in quotes or not.
pub fn split_name(name: &str) -> (Option<&str>, &str) {
    const QUOTES: [char; 2] = ['"', '`'];
    let outside_quotes =
        |(at, _): &(usize, &str)| name[..*at].matches(QUOTES).count().is_multiple_of(2);
    match name.match_indices('.').find(outside_quotes) {
        Some((at, _)) => (
            Some(name[..at].trim_matches(QUOTES)),
            name[at + 1..].trim_matches(QUOTES),
        ),
        None => (None, name.trim_matches(QUOTES)),
    }
}
