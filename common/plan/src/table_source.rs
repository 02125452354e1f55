//! A table or a query as a source of rows, and the key that it is read by.

use std::collections::BTreeSet;

use partwise_base::{Context, Result, bail};
use partwise_data::pgcopy::Wire;
use partwise_data::{Field, Kind, Origin, Schema};
use partwise_job::{Cut, Query, TableRead};
use partwise_sql::{ColumnInfo, Keyset, MarkColumn, Table, schema};
use partwise_syntax::Sources;

use crate::catalogue::Side;
use crate::key_guard::{TableChange, may_change};
use crate::table_select::check_distinct;
use crate::{Compiler, TypePin};

#[derive(Clone, Debug)]
pub struct TableSource {
    /// For a query, a view with no name.
    pub table: Table,
    pub keyset: Keyset,
    /// With `since`.
    pub mark: Option<MarkColumn>,
    pub columns: Vec<ColumnInfo>,
    /// What tells one row from another, as well as the table can.
    pub origin: Vec<ColumnInfo>,
    /// Whether no two rows have the same origin, unless it holds a NULL.
    origin_has_unique_index: bool,
    pub pin: TypePin,
    /// Whether each row says which of its neighbours share its key.
    pub marks_ties: bool,
    /// The key's and the origin's columns under the table's own names, for the layout.
    pub key_names: [Vec<String>; 3],
    pub(crate) origin_names: Vec<String>,
}

fn names(columns: &[ColumnInfo]) -> Vec<String> {
    columns.iter().map(|column| column.name.clone()).collect()
}

pub(crate) fn key_names(keyset: &Keyset) -> [Vec<String>; 3] {
    [
        names(&keyset.key),
        names(&keyset.order),
        names(&keyset.primary),
    ]
}

fn columns_of(table: &Table, names: &[String]) -> Result<Vec<ColumnInfo>> {
    names
        .iter()
        .map(|name| table.column(name).cloned())
        .collect()
}

/// The primary key, if it sorts as it compares and the step leaves it alone.
fn steady_primary_key(table: &Table, changes: &[TableChange]) -> Result<Vec<ColumnInfo>> {
    let columns = columns_of(table, table.primary_key())?;
    let is_steady =
        |column: &ColumnInfo| column.ordered && !may_change(table, &column.name, changes);
    Ok(if columns.iter().all(is_steady) {
        columns
    } else {
        Vec::new()
    })
}

impl Compiler<'_> {
    fn partition_key(&self) -> &[String] {
        self.step
            .partitioning()
            .map_or(&[], |partitioning| &partitioning.by)
    }

    /// The key, the order and the primary key.
    fn choose_key(
        &mut self,
        side: Side,
        table: &Table,
        changes: &[TableChange],
    ) -> Result<[Vec<String>; 3]> {
        let planned = self.layout.and_then(|layout| layout.columns.clone());
        if let Some(planned) = planned.or(self.history.key_columns.clone()) {
            let [key, order, _] = &planned;
            if self.step.keeps_ties_together() && key != order {
                bail!(
                    Permanent,
                    "the step began without a program that takes batches, and may have parted rows \
                     that share a key; start over with --fresh"
                );
            }
            return Ok(planned);
        }
        let key = match self.partition_key() {
            [] => self.usual_key(table)?,
            by => names(&columns_of(table, by)?),
        };
        if key.is_empty() {
            bail!(
                Permanent,
                "table {} has no primary key; name a key with partition = {{ by = \"…\" }}",
                table.name
            );
        }
        let mut primary = steady_primary_key(table, changes)?;
        if primary.iter().any(|column| column.nullable) {
            primary.clear();
        }
        let primary = names(&primary);
        let mut extended = key.clone();
        extended.extend(primary.iter().filter(|name| !key.contains(name)).cloned());
        let is_implied = self.dialect(side)?.traits().indexes_end_in_primary_key
            && table.indexes.iter().any(|index| index.columns == key);
        let pages_ties = !table.is_unique_by(&key)
            && !self.step.keeps_ties_together()
            && (is_implied || table.is_indexed_by(&extended));
        let order = if pages_ties { extended } else { key.clone() };
        Ok([key, order, primary])
    }

    pub(crate) async fn keyset(
        &mut self,
        side: Side,
        table: &Table,
        filter: Option<&str>,
        changes: &[TableChange],
    ) -> Result<Keyset> {
        let [key, order, primary] = self.choose_key(side, table, changes)?;
        let mut keyset = Keyset {
            is_one_chunk: false,
            dialect: self.dialect(side)?,
            from: table.sql.clone(),
            filter: filter.map(|sql| self.fragment(side, sql)).transpose()?,
            key: columns_of(table, &key)?,
            order: columns_of(table, &order)?,
            primary: columns_of(table, &primary)?,
            indexed: table.is_indexed_by(&key),
            unique: table.is_unique_by(&key),
            // A `chunk` in the job is a number of rows, which a width would only come close to.
            dense: self.layout.is_some_and(|layout| layout.dense) && self.step.chunk.is_none(),
        };
        self.guard_key(side, table, &mut keyset, changes).await?;
        self.check_key(&keyset)?;
        if !keyset.indexed {
            self.warnings.push(format!(
                "the key ({}) has no index, so each partition scans the whole table; add one, or \
                 use few partitions",
                key.join(", ")
            ));
        }
        Ok(keyset)
    }

    fn check_key(&self, keyset: &Keyset) -> Result<()> {
        if let Some(column) = keyset.key.iter().find(|column| !column.ordered) {
            bail!(
                Permanent,
                "{} is of type {}, which does not sort as it compares; partition by another column",
                column.name,
                column.type_name
            );
        }
        let is_one = |test: fn(Kind) -> bool| match &keyset.key[..] {
            [only] => only.kind == Kind::Any || test(only.kind),
            _ => false,
        };
        let is_whole =
            |kind| matches!(kind, Kind::Int { .. } | Kind::Decimal(_) | Kind::Numeric(_));
        let may_hold_dates = is_one(Kind::is_time) || keyset.dialect.traits().has_loose_types;
        match self
            .step
            .partitioning()
            .map(|partitioning| partitioning.cut)
        {
            Some(Cut::Width(_)) if !is_one(is_whole) => {
                bail!(
                    Permanent,
                    "`size` needs a key of one integer column; use `count` for any other"
                )
            }
            Some(Cut::Period(_)) if !may_hold_dates => {
                bail!(
                    Permanent,
                    "`every` needs a key of one date or timestamp column; use `count` for any other"
                )
            }
            _ => Ok(()),
        }
    }

    fn choose_origin(
        &self,
        table: &Table,
        keyset: &Keyset,
        changes: &[TableChange],
    ) -> Result<Vec<ColumnInfo>> {
        if let Some(planned) = self.layout.and_then(|layout| layout.origin.as_ref()) {
            return columns_of(table, planned);
        }
        if !keyset.primary.is_empty() {
            return Ok(keyset.primary.clone());
        }
        // SQLite lets a primary key be NULL. It cannot page rows then, but it finds the others.
        let primary = steady_primary_key(table, changes)?;
        let is_format_1 = self.layout.is_some();
        Ok(if primary.is_empty() || is_format_1 {
            keyset.key.clone()
        } else {
            primary
        })
    }

    pub(crate) async fn table_source(
        &mut self,
        read: &TableRead,
        changes: &[TableChange],
    ) -> Result<TableSource> {
        let name = self.table_name(Side::Source, &read.table)?;
        let (table, pin) = self.inquiry.pinned_table(Side::Source, &name).await?;
        self.warn_all(&table.read_doubts);
        let keyset = self
            .keyset(Side::Source, &table, read.filter.as_deref(), changes)
            .await?;
        let mut origin = self.choose_origin(&table, &keyset, changes)?;
        let mark = self.mark_column(&table, &table.columns, &mut origin)?;
        let mut source = TableSource {
            columns: table.columns.clone(),
            marks_ties: self.step.keeps_ties_together() && !keyset.unique,
            origin_has_unique_index: table.is_unique_by(&names(&origin)),
            key_names: key_names(&keyset),
            origin_names: names(&origin),
            keyset,
            mark,
            origin,
            pin,
            table: table.clone(),
        };
        if let Some(select) = &read.select {
            self.apply_select(&mut source, &table, select).await?;
        }
        self.narrow_to_window(&mut source);
        Ok(source)
    }

    /// Nothing says what a range of a query costs, so each partition reads it once, to the end.
    pub(crate) async fn query_source(
        &mut self,
        query: &Query,
        changes: &[TableChange],
    ) -> Result<TableSource> {
        let sql = self.fragment(Side::Source, &query.sql)?;
        let columns = self
            .inquiry
            .describe(Side::Source, &sql)
            .await
            .at(|| "`query`")?;
        check_distinct(&columns)?;
        let mut key = Vec::new();
        for name in self.partition_key() {
            key.push(columns[schema::find(&columns, name, "the query")?].clone());
        }

        let dialect = self.dialect(Side::Source)?;
        // To the guards, a query is a view with no name.
        let mut view = Table::default();
        view.beneath.is_view = true;
        let sources = Sources::of(&sql, dialect.engine())?;
        view.beneath.note_query(&sources);
        for table in self.tables_read_by(Side::Source, &sql).await? {
            view.rest_on(&table);
        }
        let mut keyset = Keyset {
            is_one_chunk: false,
            dialect,
            from: format!("({sql}) AS partwise_source"),
            filter: None,
            order: key.clone(),
            key: key.clone(),
            primary: Vec::new(),
            indexed: false,
            unique: false,
            dense: false,
        };
        self.guard_key(Side::Source, &view, &mut keyset, changes)
            .await?;
        self.check_key(&keyset)?;
        let mut origin = key;
        let mut mark = self.mark_column(&view, &columns, &mut origin)?;
        // A mark means nothing in a query of other tables.
        if let Some(mark) = &mut mark {
            mark.names.extend(BTreeSet::from_iter(sources.tables));
        }
        let mut source = TableSource {
            mark,
            table: view,
            marks_ties: self.step.keeps_ties_together(),
            key_names: key_names(&keyset),
            origin_names: names(&origin),
            pin: TypePin::Query {
                sql,
                columns: columns.clone(),
            },
            keyset,
            columns,
            origin,
            origin_has_unique_index: false,
        };
        self.narrow_to_window(&mut source);
        Ok(source)
    }
}

impl TableSource {
    pub fn origin_is_unique(&self) -> bool {
        self.origin_has_unique_index && self.origin.iter().all(|column| !column.nullable)
    }

    /// If so, rows that tie in the key's order are exactly those that share an origin.
    pub fn origin_is_the_key(&self) -> bool {
        self.origin_names == self.key_names[0]
    }

    /// Leaves out the columns that nothing uses.
    pub(crate) fn keep_only(&mut self, is_used: impl Fn(&str) -> bool) {
        self.columns.retain(|column| is_used(&column.name));
        let keys = self.key_names.concat();
        self.pin
            .keep_only(|name| is_used(name) || keys.iter().any(|key| key == name));
    }

    /// SQL that is 1 for a row whose origin other rows may share.
    fn may_share_origin(&self) -> String {
        if !self.origin_has_unique_index {
            return "1".into();
        }
        let is_null =
            |column: &ColumnInfo| format!("{} IS NULL", self.keyset.dialect.quote(&column.name));
        let terms: Vec<String> = self.origin.iter().map(is_null).collect();
        format!("CASE WHEN {} THEN 1 ELSE 0 END", terms.join(" OR "))
    }

    /// SQL for a number that is the same for rows whose keys the database takes for equal. A key
    /// with a NULL equals no other.
    fn tie(&self) -> String {
        let dialect = &self.keyset.dialect;
        let is_known = |column: &ColumnInfo| format!("{} IS NOT NULL", dialect.quote(&column.name));
        let terms: Vec<String> = self.keyset.key.iter().map(is_known).collect();
        format!(
            "CASE WHEN {} THEN dense_rank() OVER (ORDER BY {}) END",
            terms.join(" AND "),
            dialect.column_list(&self.keyset.key)
        )
    }

    /// What to select, and the schema of the result: the user's columns, then the origin's.
    pub fn select_list(&self) -> (Vec<(String, ColumnInfo)>, Schema) {
        let item = |column: &ColumnInfo| (self.keyset.dialect.quote(&column.name), column.clone());
        let mut items: Vec<_> = self.columns.iter().map(item).collect();
        let mut schema = Schema::new(self.columns.iter().map(ColumnInfo::field));
        let origin = self
            .keyset
            .items(&self.origin)
            .into_iter()
            .zip(&self.origin_names);
        for ((sql, stored), name) in origin {
            let is_same = |(selected, column): &(String, ColumnInfo)| {
                *selected == sql && (column.kind == stored.kind || column.kind == Kind::BIGINT)
            };
            match items.iter().position(is_same) {
                Some(position) => schema.origin.push((position, Origin::Key)),
                None => {
                    schema.add_hidden(Field::new(name, stored.kind), Origin::Key);
                    items.push((sql, stored));
                }
            }
        }
        if self.marks_ties {
            let rank = ColumnInfo {
                wire: Some(Wire::Int8),
                ..ColumnInfo::new("", Kind::BIGINT)
            };
            schema.add_hidden(rank.field(), Origin::Tie);
            items.push((self.tie(), rank));
        }
        if !self.origin.is_empty() && !self.origin_is_unique() {
            let flag = ColumnInfo {
                wire: Some(Wire::Int4),
                ..ColumnInfo::new("", Kind::BIGINT)
            };
            schema.add_hidden(flag.field(), Origin::SharedKey);
            items.push((self.may_share_origin(), flag));
        }
        (items, schema)
    }
}
