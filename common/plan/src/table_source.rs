//! A table or a query as a source of rows, and the key that it is read by.

use partwise_base::{Context, Result, bail};
use partwise_data::pgcopy::Wire;
use partwise_data::spelling::same_name;
use partwise_data::{Field, Kind, Origin, Schema};
use partwise_job::{Cut, Query, TableRead};
use partwise_sql::{ColumnInfo, Keyset, Table, schema};
use partwise_syntax::{Sources, Statement};

use crate::catalogue::Side;
use crate::key_guard::{TableChange, may_change};
use crate::{Compiler, TypePin};

/// Begins the name under which a key's column stands beside the user's `select`.
const HIDDEN: &str = "partwise_";

#[derive(Clone, Debug)]
pub struct TableSource {
    pub keyset: Keyset,
    pub columns: Vec<ColumnInfo>,
    /// What tells one row from another, as well as the table can.
    pub origin: Vec<ColumnInfo>,
    /// Whether no two rows have the same origin, unless it holds a NULL.
    origin_has_unique_index: bool,
    pub pin: TypePin,
    /// The key's and the origin's columns under the table's own names, for the layout.
    pub(crate) key_names: [Vec<String>; 3],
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

fn check_distinct(columns: &[ColumnInfo]) -> Result<()> {
    for (at, column) in columns.iter().enumerate() {
        if columns[..at].iter().any(|other| other.name == column.name) {
            bail!(
                Permanent,
                "two columns are named {}; rename one with AS",
                column.name
            );
        }
    }
    Ok(())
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
        if let Some(planned) = self.layout.and_then(|layout| layout.columns.clone()) {
            return Ok(planned);
        }
        let key = match self.partition_key() {
            [] => table.primary_key().to_vec(),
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
        let pages_ties =
            !table.is_unique_by(&key) && (is_implied || table.is_indexed_by(&extended));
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
        let (table, pin) = self.lookup.pinned_table(Side::Source, &read.table).await?;
        self.warn_all(&table.read_doubts);
        let keyset = self
            .keyset(Side::Source, &table, read.filter.as_deref(), changes)
            .await?;
        let origin = self.choose_origin(&table, &keyset, changes)?;
        let mut source = TableSource {
            columns: table.columns.clone(),
            origin_has_unique_index: table.is_unique_by(&names(&origin)),
            key_names: key_names(&keyset),
            origin_names: names(&origin),
            keyset,
            origin,
            pin,
        };
        if let Some(select) = &read.select {
            self.apply_select(&mut source, &table, select).await?;
        }
        Ok(source)
    }

    /// Makes the source a query of its table.
    async fn apply_select(
        &mut self,
        source: &mut TableSource,
        table: &Table,
        select: &[String],
    ) -> Result<()> {
        let keyset = &mut source.keyset;
        let dialect = keyset.dialect.clone();
        let mut items = Vec::new();
        for item in select {
            items.push(match table.find(item) {
                Some(column) => dialect.quote(&column.name),
                None => self.fragment(Side::Source, item)?,
            });
        }
        let filter = keyset.filter.take().unwrap_or("1 = 1".into());
        let from = format!("FROM {} WHERE {filter}", table.sql);
        let described = self
            .lookup
            .describe(&format!("SELECT {} {from}", items.join(", ")))
            .await;
        source.columns = described.at(|| "`select`")?;
        check_distinct(&source.columns)?;
        // The table knows more of its own columns than a query's description does.
        for column in &mut source.columns {
            let is_as_it_is = |item: &String| {
                item == "*" || table.find(item).is_some_and(|own| own.name == column.name)
            };
            let own = table.columns.iter().find(|own| own.name == column.name);
            if let Some(own) = own.filter(|_| select.iter().any(is_as_it_is)) {
                column.clone_from(own);
            }
        }

        // The key goes along under names of its own, since `select` may drop or reuse its names.
        let hidden = [
            &mut keyset.key,
            &mut keyset.order,
            &mut keyset.primary,
            &mut source.origin,
        ];
        for column in hidden.into_iter().flatten() {
            let alias = format!("{HIDDEN}{}", column.name);
            let item = format!(
                "{} AS {}",
                dialect.quote(&column.name),
                dialect.quote(&alias)
            );
            if !items.contains(&item) {
                items.push(item);
            }
            column.name = alias;
        }
        keyset.from = format!("(SELECT {} {from}) AS partwise_source", items.join(", "));

        let query = Statement::split(&keyset.from, dialect.engine())?;
        let is_named = |name: &str| {
            query
                .iter()
                .flat_map(Statement::words)
                .any(|word| same_name(word, name))
        };
        let shown = &source.columns;
        source
            .pin
            .keep_only(|name| is_named(name) || schema::position(shown, name).is_some());
        Ok(())
    }

    /// Nothing says what a range of a query costs, so each partition reads it once, to the end.
    pub(crate) async fn query_source(
        &mut self,
        query: &Query,
        changes: &[TableChange],
    ) -> Result<TableSource> {
        let sql = self.fragment(Side::Source, &query.sql)?;
        let columns = self.lookup.describe(&sql).await.at(|| "`query`")?;
        check_distinct(&columns)?;
        let mut key = Vec::new();
        for name in self.partition_key() {
            key.push(columns[schema::find(&columns, name, "the query")?].clone());
        }

        let dialect = self.dialect(Side::Source)?;
        // To the guards, a query is a view with no name.
        let mut view = Table::default();
        view.beneath.is_view = true;
        view.beneath
            .note_query(&Sources::of(&sql, dialect.engine())?);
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
        Ok(TableSource {
            key_names: key_names(&keyset),
            origin_names: names(&key),
            pin: TypePin::Query {
                sql,
                columns: columns.clone(),
            },
            keyset,
            columns,
            origin: key,
            origin_has_unique_index: false,
        })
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
