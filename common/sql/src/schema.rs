//! What the catalogue says of a table. The store keeps it with a step's plan.

use partwise_base::{Result, error, suggest};
use partwise_data::pgcopy::Wire;
use partwise_data::{Field, Kind, Value, spelling};
use partwise_syntax::{Engine, Sources};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ColumnInfo {
    pub name: String,
    pub kind: Kind,
    /// In the database's own words.
    pub type_name: String,
    /// PostgreSQL's binary form, where we know it.
    pub wire: Option<Wire>,
    /// Of the type itself, under any domain or array, and without its size or schema.
    pub base_type: String,
    /// An enum's values, in their order.
    pub labels: Vec<String>,
    /// What an array holds.
    pub element: Option<Kind>,
    /// The digits kept after a point, in a float that the database would round.
    pub places: Option<u32>,
    /// Where the database cuts by bytes, and the kind counts characters.
    pub most_bytes: Option<u64>,
    /// The type with its size and without, where only the database can tell what that size cuts.
    pub narrowing: Option<(String, String)>,
    /// Whether the table numbers its rows in it, each above the last.
    pub counts_up: bool,
    pub nullable: bool,
    pub has_default: bool,
    pub generated: bool,
    /// Whether it sorts as it compares, which a key must.
    pub ordered: bool,
    /// SQL around `{}` that gives equal results for text that the column takes for equal.
    pub fold: Option<String>,
    /// MySQL's.
    #[serde(default)]
    pub collation: Option<String>,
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
            base_type: String::new(),
            labels: Vec::new(),
            element: None,
            places: None,
            most_bytes: None,
            narrowing: None,
            counts_up: false,
            nullable: true,
            has_default: false,
            generated: false,
            ordered: true,
            fold: None,
            collation: None,
        }
    }

    pub fn field(&self) -> Field {
        Field::new(&self.name, self.kind)
    }

    /// Whether an INSERT must give it a value.
    pub fn is_required(&self) -> bool {
        !self.nullable && !self.has_default && !self.generated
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
    /// Whether PostgreSQL refuses `ON CONFLICT` on it, for a rule or a DEFERRABLE key.
    #[serde(default)]
    pub refuses_on_conflict: bool,
    #[serde(default)]
    pub update_rules: UpdateRules,
    /// Why a rollback or a crash would not leave it as its ledger says.
    pub unsafe_because: Option<String>,
    /// Whether a crash of the server empties it, or a table beneath it.
    pub is_unlogged: bool,
    /// Warnings for a step that reads it, and for one that writes to it.
    pub read_doubts: Vec<String>,
    pub write_doubts: Vec<String>,
    /// Unique indexes that hold only some rows, each with its condition. `indexes` has none such.
    pub partial_keys: Vec<(Vec<String>, String)>,
    /// Its foreign keys to itself.
    pub references: Vec<Reference>,
    pub beneath: Beneath,
}

/// What PostgreSQL's rules make of an UPDATE.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum UpdateRules {
    /// It stays one statement, which can return its rows.
    #[default]
    Returning,
    /// Others run beside it, so it can only count its rows.
    Counting,
    /// Others take its place, and nothing shows whether it has found a row.
    Hiding,
}

/// Some columns of a row hold the `parents` columns of another row of the same table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reference {
    pub columns: Vec<String>,
    pub parents: Vec<String>,
}

/// What a table's name hides: a view's tables, partitions, and what the server does by itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Beneath {
    pub is_view: bool,
    /// The identities of the tables and views that its rows come from or lie in, at any depth.
    pub tables: Vec<String>,
    /// Each column that a view computes or renames, with the names that it is made from.
    pub aliases: Vec<(String, Vec<String>)>,
    /// Whether a view's row depends on the others, by a window function or a limit.
    pub ranks_rows: bool,
    /// The columns that any update of a row changes, unless it sets them.
    pub set_on_update: Vec<String>,
    /// The columns that a trigger may set when a row is updated.
    pub set_by_trigger: Vec<String>,
    /// The other tables, by their bare names, and their columns, that any of its triggers may set.
    pub set_elsewhere: Vec<(String, String)>,
    /// The bare names of the tables that its triggers insert into.
    pub filled: Vec<String>,
}

impl Beneath {
    /// Takes note of the query of a view.
    pub fn note_query(&mut self, sources: &Sources) {
        self.aliases.extend_from_slice(&sources.aliases);
        self.ranks_rows |= sources.ranks_rows;
    }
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

    /// Whether a row of one may be a row of the other.
    pub fn shares_rows_with(&self, other: &Self) -> bool {
        let all = |table: &Self| {
            [
                &table.beneath.tables[..],
                std::slice::from_ref(&table.identity),
            ]
            .concat()
        };
        let theirs = all(other);
        all(self).iter().any(|identity| theirs.contains(identity))
    }

    /// A column's name, and the names of all that it may stand for beneath.
    pub fn names_beneath(&self, column: &str) -> Vec<String> {
        let mut names = vec![column.to_lowercase()];
        let mut next = 0;
        while let Some(name) = names.get(next).cloned() {
            let aliases = self.beneath.aliases.iter();
            let own = aliases.filter(|(alias, _)| alias.to_lowercase() == name);
            for source in own.flat_map(|(_, sources)| sources) {
                names.extend(Some(source.to_lowercase()).filter(|it| !names.contains(it)));
            }
            next += 1;
        }
        names
    }

    /// For a view or a query: takes on what is known of a table that it reads.
    pub fn rest_on(&mut self, base: &Self) {
        self.is_unlogged |= base.is_unlogged;
        self.read_doubts.extend_from_slice(&base.read_doubts);
        self.write_doubts.extend_from_slice(&base.write_doubts);
        let ours = &mut self.beneath;
        ours.filled.extend_from_slice(&base.beneath.filled);
        ours.ranks_rows |= base.beneath.ranks_rows;
        ours.tables.push(base.identity.clone());
        ours.tables.extend_from_slice(&base.beneath.tables);
        ours.aliases.extend_from_slice(&base.beneath.aliases);
        ours.set_on_update
            .extend_from_slice(&base.beneath.set_on_update);
        ours.set_by_trigger
            .extend_from_slice(&base.beneath.set_by_trigger);
        ours.set_elsewhere
            .extend_from_slice(&base.beneath.set_elsewhere);
    }

    /// Takes note of the columns that one of its triggers sets.
    pub(super) fn note_trigger(
        &mut self,
        trigger: &str,
        body: &str,
        table: &str,
        is_on_update: bool,
        engine: Engine,
    ) {
        self.beneath
            .filled
            .extend(partwise_syntax::filled_by_trigger(body, engine).unwrap_or_default());
        match partwise_syntax::set_by_trigger(body, table, engine) {
            Ok(set) => {
                for (changed, column) in set {
                    if !changed.eq_ignore_ascii_case(table) {
                        self.beneath.set_elsewhere.push((changed, column));
                    } else if is_on_update {
                        self.beneath.set_by_trigger.push(column);
                    }
                }
            }
            Err(_) => self.write_doubts.push(format!(
                "Partwise cannot read the trigger {trigger}, so it cannot be sure that it leaves \
                 the partition key alone"
            )),
        }
    }

    /// Rows of (constraint, column, parent's column), in each constraint's order.
    pub(super) fn with_references(mut self, rows: &[Vec<Value>]) -> Self {
        for rows in rows.chunk_by(|a, b| a[0] == b[0]) {
            let names = |at: usize| rows.iter().map(|row| row[at].to_string()).collect();
            self.references.push(Reference {
                columns: names(1),
                // SQLite may leave the parent's columns to its primary key.
                parents: match rows[0][2] {
                    Value::Null => self.primary_key().to_vec(),
                    _ => names(2),
                },
            });
        }
        self
    }

    /// Rows of (index, column, unique, primary, condition), in each index's order.
    pub(super) fn with_indexes(mut self, rows: &[Vec<Value>]) -> Self {
        let truth = |value: &Value| value.cell().as_integer() == Some(1);
        let index = |rows: &[Vec<Value>]| Index {
            columns: rows.iter().map(|row| row[1].to_string()).collect(),
            unique: truth(&rows[0][2]),
            primary: truth(&rows[0][3]),
        };
        for rows in rows.chunk_by(|a, b| a[0] == b[0]) {
            let index = index(rows);
            match &rows[0][4] {
                Value::Null => self.indexes.push(index),
                condition if index.unique => self
                    .partial_keys
                    .push((index.columns, condition.to_string())),
                _ => {}
            }
        }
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

const QUOTES: [char; 2] = ['"', '`'];

pub fn unquoted(part: &str) -> String {
    for mark in ["\"", "`"] {
        if let Some(inside) = part.strip_prefix(mark).and_then(|it| it.strip_suffix(mark)) {
            return inside.replace(&mark.repeat(2), mark);
        }
    }
    part.into()
}

/// `schema.table` as it is written, either part in quotes or not.
pub fn name_parts(name: &str) -> (Option<&str>, &str) {
    let mut open_quote = None;
    for (at, letter) in name.char_indices() {
        match open_quote {
            None if letter == '.' => return (Some(&name[..at]), &name[at + 1..]),
            None if QUOTES.contains(&letter) => open_quote = Some(letter),
            Some(mark) if mark == letter => open_quote = None,
            _ => {}
        }
    }
    (None, name)
}

/// The same, without the quotes.
pub fn split_name(name: &str) -> (Option<String>, String) {
    let (schema, bare) = name_parts(name);
    (schema.map(unquoted), unquoted(bare))
}
