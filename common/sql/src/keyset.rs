//! Reads a table in the order of its key, a page at a time. The database does all the comparing.

use std::sync::Arc;

use partwise_base::Result;
use partwise_data::{Kind, Value};

use crate::{ColumnInfo, Database, Dialect, Edge, Range, Select, keys};

/// Rows in the order of a key.
#[derive(Clone, Debug)]
pub struct Keyset {
    pub dialect: Arc<dyn Dialect>,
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
    /// Whether integer keys are so even that a width can stand for a count.
    pub dense: bool,
    /// Whether all rows are one range and one page, because the step's own changes could make a
    /// later page meet a row again.
    pub is_one_chunk: bool,
}

/// The rows of one chunk.
pub struct Page {
    pub range: Range,
    /// Where the next page starts, unless this is the last.
    pub next: Option<Edge>,
    /// At most this many rows, unless a tie or an insert adds some.
    pub rows: u64,
}

impl Page {
    pub fn last(range: &Range, rows: u64) -> Self {
        Self {
            range: range.clone(),
            next: None,
            rows,
        }
    }
}

impl Keyset {
    /// One column of distinct integers, where arithmetic can stand in for a look at the index.
    fn counts_up(&self) -> bool {
        self.unique && matches!(&self.key[..], [only] if matches!(only.kind, Kind::Int { .. }))
    }

    /// The same rows, as far as they meet one more condition.
    pub fn narrowed(&self, condition: &str) -> Self {
        let filter = match &self.filter {
            Some(own) => format!("({own}) AND ({condition})"),
            None => condition.into(),
        };
        Self {
            filter: Some(filter),
            ..self.clone()
        }
    }

    pub fn order_of(&self, range: &Range) -> &[ColumnInfo] {
        if range.nulls {
            &self.primary
        } else {
            &self.order
        }
    }

    /// Whether a page's end can be found without a scan.
    pub fn pages(&self, range: &Range) -> bool {
        if self.is_one_chunk {
            true
        } else if range.nulls {
            !self.primary.is_empty()
        } else {
            self.indexed
        }
    }

    /// The key's columns as they are stored, which is what an edge must hold.
    pub fn items(&self, columns: &[ColumnInfo]) -> Vec<(String, ColumnInfo)> {
        keys::items(&*self.dialect, columns)
    }

    /// SQL that is true for the rows of a range.
    pub fn condition(&self, range: &Range, alias: Option<&str>) -> String {
        let prefix = alias.map_or(String::new(), |alias| format!("{alias}."));
        let name = |column: &ColumnInfo| format!("{prefix}{}", self.dialect.quote(&column.name));
        let nullable = self.key.iter().filter(|column| column.nullable).map(name);
        let mut terms = Vec::new();
        if range.nulls {
            let any_null: String = nullable.map(|name| name + " IS NULL OR ").collect();
            terms.push(any_null + "1 = 0");
        } else if !self.is_one_chunk {
            terms.extend(nullable.map(|name| name + " IS NOT NULL"));
        }
        let names: Vec<String> = self.order_of(range).iter().map(name).collect();
        if let Some(edge) = &range.from {
            let operator = if edge.after { ">" } else { ">=" };
            terms.push(self.compare(&names, operator, &edge.values));
        }
        if let Some(edge) = &range.to {
            let operator = if edge.after { "<=" } else { "<" };
            terms.push(self.compare(&names, operator, &edge.values));
        }
        terms.extend(self.filter.clone());
        if terms.is_empty() {
            "(1 = 1)".into()
        } else {
            format!("(({}))", terms.join(") AND ("))
        }
    }

    pub(crate) fn compare(&self, names: &[String], operator: &str, values: &[Value]) -> String {
        let names = &names[..values.len().min(names.len())];
        if self.dialect.traits().indexes_row_comparisons {
            let values: Vec<String> = values
                .iter()
                .map(|value| self.dialect.comparand(value.cell()))
                .collect();
            return format!("({}) {operator} ({})", names.join(", "), values.join(", "));
        }
        let strictly = operator.trim_end_matches('=');
        let mut sql = String::new();
        for (name, value) in names.iter().zip(values).rev() {
            let is = |operator| self.dialect.comparison(name, operator, value.cell());
            sql = if sql.is_empty() {
                is(operator)
            } else {
                format!("{} OR {} AND ({sql})", is(strictly), is("="))
            };
        }
        sql
    }

    /// A query of the rows that meet a condition, whatever their key, from FROM on.
    pub fn rest_where(&self, condition: &str) -> String {
        let filter = self.filter.as_deref().unwrap_or("1 = 1");
        format!("FROM {} WHERE ({filter}) AND ({condition})", self.from)
    }

    /// A query of a range, from FROM on.
    pub fn rest(&self, range: &Range) -> String {
        format!("FROM {} WHERE {}", self.from, self.condition(range, None))
    }

    /// The query for some columns of a range, in their own order.
    pub fn select_sorted(&self, range: &Range, columns: &[ColumnInfo]) -> Select {
        let rest = format!(
            "{} ORDER BY {}",
            self.rest(range),
            self.dialect.column_list(columns)
        );
        Select {
            items: self.items(columns),
            rest,
        }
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
        let mut select = self.select_sorted(range, columns);
        select.rest += &format!(" LIMIT {limit} OFFSET {skip}");
        database.rows(&select).await
    }

    pub async fn last_key(
        &self,
        database: &mut Database,
        range: &Range,
    ) -> Result<Option<Vec<Value>>> {
        let items = self.items(&self.key);
        let backwards: Vec<String> = items
            .iter()
            .map(|(name, _)| format!("{name} DESC"))
            .collect();
        let rest = format!(
            "{} ORDER BY {} LIMIT 1",
            self.rest(range),
            backwards.join(", ")
        );
        Ok(database.rows(&Select { items, rest }).await?.pop())
    }

    pub async fn count(&self, database: &mut Database, range: &Range) -> Result<u64> {
        let sql = format!("SELECT count(*) {}", self.rest(range));
        Ok(database.integer(&sql).await? as u64)
    }

    /// The first and last integer of a range, if the key counts up.
    pub fn integers(&self, range: &Range) -> Option<(i128, i128)> {
        if !self.counts_up() || range.nulls {
            return None;
        }
        // SQLite's integer columns may hold other things.
        let integer = |edge: &Edge| match &edge.values[..] {
            [value @ (Value::Int(_) | Value::Decimal(_))] => value.cell().as_integer(),
            _ => None,
        };
        let from = range.from.as_ref()?;
        let to = range.to.as_ref()?;
        let first = integer(from)? + i128::from(from.after);
        let last = integer(to)? - i128::from(!to.after);
        Some((first, last))
    }

    /// The next `rows` rows of what is left of a range. It ends between two values of the order.
    pub async fn next_page(
        &self,
        database: &mut Database,
        left: &Range,
        rows: u64,
    ) -> Result<Page> {
        if self.is_one_chunk {
            return Ok(Page::last(left, u64::MAX));
        }
        let order = self.order_of(left);
        let last_key = match self.integers(left) {
            Some((first, last)) if last - first < rows.into() => {
                return Ok(Page::last(left, (last - first + 1).max(0) as u64));
            }
            Some((first, _)) if self.dense => vec![Value::integer(first + i128::from(rows) - 1)],
            _ if order.is_empty() => return Ok(Page::last(left, rows)),
            _ => {
                // The second key only shows that another page follows.
                let mut keys = self.keys(database, left, order, rows - 1, 2).await?;
                if keys.len() < 2 {
                    return Ok(Page::last(left, rows));
                }
                keys.swap_remove(0)
            }
        };
        let end = Edge::after(last_key);
        Ok(Page {
            range: left.ending_at(end.clone()),
            next: Some(end),
            rows,
        })
    }

    /// The middle of what is left of a range, if that has at least `least` rows.
    pub async fn middle(
        &self,
        database: &mut Database,
        left: &Range,
        least: u64,
    ) -> Result<Option<Edge>> {
        if !self.pages(left) || self.is_one_chunk {
            return Ok(None);
        }
        let rows = match self.integers(left) {
            Some((first, last)) if self.dense => (last - first + 1).max(0) as u64,
            _ => self.count(database, left).await?,
        };
        if rows < least.max(2) {
            return Ok(None);
        }
        Ok(self.next_page(database, left, rows / 2).await?.next)
    }
}
