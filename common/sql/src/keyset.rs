//! Walks a table by its key. The database does all the comparing.

use partwise_data::{Kind, Value};

use super::{ColumnInfo, Database, Dialect, Select};
use crate::progress::{Edge, Range};
use crate::{Result, error};

/// Rows in the order of a key.
#[derive(Clone, Debug)]
pub struct Keyset {
    pub dialect: Dialect,
    /// A table, or a query with an alias.
    pub from: String,
    pub filter: Option<String>,
    pub key: Vec<ColumnInfo>,
    /// The key, then the primary key where an index covers both, so that a huge tie is paged too.
    pub order: Vec<ColumnInfo>,
    /// What rows with a NULL in their key are paged by.
    pub primary: Vec<ColumnInfo>,
    pub indexed: bool,
    pub unique: bool,
}

pub struct Chunk {
    pub range: Range,
    pub last: bool,
    /// At most this many rows, unless a tie or an insert adds some.
    pub rows: u64,
}

impl Keyset {
    /// One column of distinct integers, where arithmetic can stand in for a look at the index.
    pub fn counts_up(&self) -> bool {
        self.unique && matches!(&self.key[..], [only] if matches!(only.kind, Kind::Int { .. }))
    }

    pub fn order_of(&self, range: &Range) -> &[ColumnInfo] {
        if range.nulls {
            &self.primary
        } else {
            &self.order
        }
    }

    /// Whether a chunk's end can be found without a scan.
    pub fn pages(&self, range: &Range) -> bool {
        if range.nulls {
            !self.primary.is_empty()
        } else {
            self.indexed
        }
    }

    pub fn list(&self, columns: &[ColumnInfo], direction: &str) -> String {
        columns
            .iter()
            .map(|column| self.dialect.quote(&column.name) + direction)
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// The key's columns as they are stored, which is what an edge must hold.
    pub fn items(&self, columns: &[ColumnInfo]) -> Vec<(String, ColumnInfo)> {
        let item = |column: &ColumnInfo| {
            let kind = if self.dialect == Dialect::Sqlite {
                Kind::Any
            } else {
                column.kind
            };
            (
                self.dialect.quote(&column.name),
                ColumnInfo {
                    kind,
                    ..column.clone()
                },
            )
        };
        columns.iter().map(item).collect()
    }

    pub fn condition(&self, range: &Range, alias: Option<&str>) -> String {
        let prefix = alias.map_or(String::new(), |alias| format!("{alias}."));
        let name = |column: &ColumnInfo| format!("{prefix}{}", self.dialect.quote(&column.name));
        let nullable = self.key.iter().filter(|column| column.nullable).map(name);
        let mut terms: Vec<String> = match range.nulls {
            true => vec![
                nullable
                    .map(|name| name + " IS NULL")
                    .chain(["1 = 0".into()])
                    .collect::<Vec<_>>()
                    .join(" OR "),
            ],
            false => nullable.map(|name| name + " IS NOT NULL").collect(),
        };
        let names: Vec<String> = self.order_of(range).iter().map(name).collect();
        terms.extend(
            range
                .from
                .iter()
                .map(|edge| self.compare(&names, &edge.values, ">", !edge.after)),
        );
        terms.extend(
            range
                .to
                .iter()
                .map(|edge| self.compare(&names, &edge.values, "<", edge.after)),
        );
        terms.extend(self.filter.clone());
        if terms.is_empty() {
            "(1 = 1)".into()
        } else {
            format!("(({}))", terms.join(") AND ("))
        }
    }

    fn compare(&self, names: &[String], values: &[Value], sign: &str, or_equal: bool) -> String {
        let values: Vec<String> = values
            .iter()
            .map(|value| self.dialect.comparand(value.cell()))
            .collect();
        let names = &names[..values.len().min(names.len())];
        let equal = if or_equal { "=" } else { "" };
        if !self.dialect.is_mysql() {
            return format!(
                "({}) {sign}{equal} ({})",
                names.join(", "),
                values.join(", ")
            );
        }
        // MySQL uses no index for a comparison of rows.
        names
            .iter()
            .zip(&values)
            .rfold(String::new(), |rest, (name, value)| match rest.is_empty() {
                true => format!("{name} {sign}{equal} {value}"),
                false => format!("{name} {sign} {value} OR {name} = {value} AND ({rest})"),
            })
    }

    pub fn rest(&self, range: &Range) -> String {
        format!("FROM {} WHERE {}", self.from, self.condition(range, None))
    }

    /// Up to `limit` keys of a range, from the one that `skip` rows precede. The scan starts at the
    /// range's own edge, so it costs the rows skipped and no more.
    pub async fn keys(
        &self,
        database: &mut Database,
        range: &Range,
        columns: &[ColumnInfo],
        skip: u64,
        limit: u64,
    ) -> Result<Vec<Vec<Value>>> {
        let rest = format!(
            "{} ORDER BY {} LIMIT {limit} OFFSET {skip}",
            self.rest(range),
            self.list(columns, "")
        );
        database
            .rows(&Select {
                items: self.items(columns),
                rest,
            })
            .await
    }

    pub async fn last_key(
        &self,
        database: &mut Database,
        range: &Range,
    ) -> Result<Option<Vec<Value>>> {
        let rest = format!(
            "{} ORDER BY {} LIMIT 1",
            self.rest(range),
            self.list(&self.key, " DESC")
        );
        Ok(database
            .rows(&Select {
                items: self.items(&self.key),
                rest,
            })
            .await?
            .pop())
    }

    pub async fn count(&self, database: &mut Database, range: &Range) -> Result<u64> {
        let rows = database
            .query(&format!("SELECT count(*) {}", self.rest(range)))
            .await?;
        let count = rows.first().and_then(|row| row[0].cell().as_integer());
        count
            .map(|count| count as u64)
            .ok_or_else(|| error!(Transient, "a count gave no number"))
    }

    /// The first and last integer of a range, if the key counts up.
    pub fn integers(&self, range: &Range) -> Option<(i128, i128)> {
        // SQLite's integer columns may hold other things.
        let integer = |edge: &Edge| match &edge.values[..] {
            [value @ (Value::Int(_) | Value::Decimal(_))] => value.cell().as_integer(),
            _ => None,
        };
        let (from, to) = range
            .from
            .as_ref()
            .zip(range.to.as_ref())
            .filter(|_| self.counts_up() && !range.nulls)?;
        Some((
            integer(from)? + i128::from(from.after),
            integer(to)? - i128::from(!to.after),
        ))
    }

    /// The next `rows` rows of what is left of a range. It ends between two values of the order.
    pub async fn next_chunk(
        &self,
        database: &mut Database,
        left: &Range,
        rows: u64,
        dense: bool,
    ) -> Result<Chunk> {
        let all = |rows| {
            Ok(Chunk {
                range: left.clone(),
                last: true,
                rows,
            })
        };
        let end = match self.integers(left) {
            Some((first, last)) if last - first < rows.into() => {
                return all((last - first + 1).max(0) as u64);
            }
            Some((first, _)) if dense => vec![Value::integer(first + i128::from(rows) - 1)],
            _ if self.order_of(left).is_empty() => return all(rows),
            _ => match self
                .keys(database, left, self.order_of(left), rows - 1, 2)
                .await?
            {
                mut keys if keys.len() == 2 => keys.swap_remove(0),
                _ => return all(rows),
            },
        };
        Ok(Chunk {
            range: Range {
                to: Some(Edge::after(end)),
                ..left.clone()
            },
            last: false,
            rows,
        })
    }
}
