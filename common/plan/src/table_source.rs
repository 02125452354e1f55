//! A table or a query as a source of rows, and the key that it is walked by.

use partwise_data::pgcopy::Wire;
use partwise_data::spelling::same_name;
use partwise_data::{Batch, Kind};

use super::{Layout, fragment};
use crate::database::{ColumnInfo, Database, Dialect, Keyset, Table, schema};
use crate::job::{Params, Read, Step, listed};
use crate::progress::TIED;
use crate::{Context, Result, bail};

/// Begins the name under which a key's column stands beside the user's `select`.
pub const HIDDEN: &str = "partwise_";

#[derive(Clone, Debug)]
pub struct TableSource {
    pub keyset: Keyset,
    pub columns: Vec<ColumnInfo>,
    /// What tells one row from another, as well as the table can.
    pub origin: Vec<ColumnInfo>,
    pub origin_is_unique: bool,
}

/// `assigned` holds the tables and columns that the step sets.
pub(super) fn keyset(
    table: &Table,
    filter: Option<String>,
    step: &Step,
    layout: Option<&Layout>,
    assigned: &[(String, String)],
    dialect: Dialect,
) -> Result<Keyset> {
    // A generated column may follow any other.
    let is_assigned = |name: &String| {
        let generated = table.find(name).is_some_and(|column| column.generated);
        assigned
            .iter()
            .any(|(sql, column)| *sql == table.sql && (generated || same_name(column, name)))
    };
    let by = step
        .partition
        .as_ref()
        .map(|partition| listed(&partition.by))
        .filter(|by| !by.is_empty());
    let key = by
        .unwrap_or(table.primary_key())
        .iter()
        .map(|name| Ok(table.column(name)?.name.clone()))
        .collect::<Result<Vec<_>>>()?;
    if key.is_empty() {
        bail!(
            Permanent,
            "table {} has no primary key; name a key with partition = {{ by = \"…\" }}",
            table.name
        );
    }
    let sound = |name: &String| {
        !is_assigned(name)
            && table
                .find(name)
                .is_some_and(|column| column.ordered && !column.nullable)
    };
    let primary = if table.primary_key().iter().all(sound) {
        table.primary_key()
    } else {
        &[]
    };
    let extended: Vec<String> = key
        .iter()
        .chain(primary.iter().filter(|name| !key.contains(name)))
        .cloned()
        .collect();
    // InnoDB's indexes end in the primary key, and SQLite's in the row's id.
    let implied =
        dialect != Dialect::Postgres && table.indexes.iter().any(|index| index.columns == key);
    let covered = !table.is_unique_by(&key) && (implied || table.is_indexed_by(&extended));
    let chosen = [
        key.clone(),
        if covered { extended } else { key },
        primary.to_vec(),
    ];
    let [key, order, primary] = layout
        .and_then(|layout| layout.columns.clone())
        .unwrap_or(chosen);
    if let Some(name) = order.iter().find(|name| is_assigned(name)) {
        bail!(
            Permanent,
            "the step may change {name}, the key that it is partitioned by, so a row could move into a later range and be \
             handled twice; partition by a column that it leaves alone"
        );
    }
    let columns = |names: &[String]| {
        names
            .iter()
            .map(|name| table.column(name).cloned())
            .collect::<Result<Vec<_>>>()
    };
    let indexed = table.is_indexed_by(&key);
    let unique = table.is_unique_by(&key);
    checked(
        Keyset {
            dialect,
            from: table.sql.clone(),
            filter,
            key: columns(&key)?,
            order: columns(&order)?,
            primary: columns(&primary)?,
            indexed,
            unique,
        },
        step,
    )
}

fn checked(keyset: Keyset, step: &Step) -> Result<Keyset> {
    if let Some(column) = keyset.key.iter().find(|column| !column.ordered) {
        bail!(
            Permanent,
            "{} is of type {}, which does not sort as it compares; partition by another column",
            column.name,
            column.type_name
        );
    }
    let partition = step.partition.clone().unwrap_or_default();
    let fits = |test: fn(Kind) -> bool| matches!(&keyset.key[..], [only] if only.kind == Kind::Any || test(only.kind));
    if partition.size.is_some()
        && !fits(|kind| matches!(kind, Kind::Int { .. } | Kind::Decimal(_) | Kind::Numeric(_)))
    {
        bail!(
            Permanent,
            "`size` needs a key of one integer column; use `count` for any other"
        );
    }
    if partition.every.is_some() && !fits(Kind::is_time) && keyset.dialect != Dialect::Sqlite {
        bail!(
            Permanent,
            "`every` needs a key of one date or timestamp column; use `count` for any other"
        );
    }
    Ok(keyset)
}

impl TableSource {
    pub(super) async fn compile(
        database: &mut Database,
        step: &Step,
        read: &Read,
        params: &Params,
        layout: Option<&Layout>,
        assigned: &[(String, String)],
    ) -> Result<Self> {
        let dialect = database.dialect();
        if let Some(query) = &read.query {
            return Self::of_query(database, step, &fragment(query, dialect, params)?, assigned)
                .await;
        }
        let table = database
            .table(read.table.as_deref().unwrap_or_default())
            .await?;
        let filter = read
            .filter
            .as_ref()
            .map(|sql| fragment(sql, dialect, params))
            .transpose()?;
        let mut keyset = keyset(&table, filter, step, layout, assigned, dialect)?;
        let mut columns = table.columns.clone();
        if let Some(select) = &read.select {
            let item = |sql: &String| {
                table.find(sql).map_or_else(
                    || fragment(sql, dialect, params),
                    |column| Ok(dialect.quote(&column.name)),
                )
            };
            let mut items = select.list().iter().map(item).collect::<Result<Vec<_>>>()?;
            let from = format!(
                "FROM {} WHERE {}",
                table.sql,
                keyset.filter.take().as_deref().unwrap_or("1 = 1")
            );
            columns = distinct(
                database
                    .describe(&format!("SELECT {} {from}", items.join(", ")))
                    .await
                    .at(|| "`select`")?,
            )?;
            // The key goes along under names of its own, since `select` may leave it out or reuse its names.
            for column in keyset
                .key
                .iter_mut()
                .chain(&mut keyset.order)
                .chain(&mut keyset.primary)
            {
                let hidden = format!("{HIDDEN}{}", column.name);
                let item = format!(
                    "{} AS {}",
                    dialect.quote(&column.name),
                    dialect.quote(&hidden)
                );
                items.extend((!items.contains(&item)).then_some(item));
                column.name = hidden;
            }
            keyset.from = format!("(SELECT {} {from}) AS partwise_source", items.join(", "));
        }
        let origin = if keyset.primary.is_empty() {
            keyset.key.clone()
        } else {
            keyset.primary.clone()
        };
        let origin_is_unique = !keyset.primary.is_empty()
            || keyset.unique && keyset.key.iter().all(|column| !column.nullable);
        Ok(Self {
            keyset,
            columns,
            origin,
            origin_is_unique,
        })
    }

    /// Nothing says what a range of a query costs, so each partition reads it once, with one cursor.
    async fn of_query(
        database: &mut Database,
        step: &Step,
        query: &str,
        assigned: &[(String, String)],
    ) -> Result<Self> {
        let columns = distinct(database.describe(query).await.at(|| "`query`")?)?;
        let by = step
            .partition
            .iter()
            .flat_map(|partition| listed(&partition.by));
        let key = by
            .map(|name| schema::column(&columns, name, "the query").cloned())
            .collect::<Result<Vec<_>>>()?;
        let words: Vec<&str> = query
            .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
            .collect();
        let is_read = |table: &str| {
            table
                .trim_matches(['"', '`'])
                .rsplit(['.', '"', '`'])
                .next()
                .is_some_and(|bare| words.iter().any(|word| same_name(word, bare)))
        };
        if let Some((_, name)) = assigned
            .iter()
            .find(|(table, name)| is_read(table) && schema::position(&key, name).is_some())
        {
            bail!(
                Permanent,
                "the step assigns {name}, the key that it is partitioned by; partition by a column that it leaves alone"
            );
        }
        let dialect = database.dialect();
        let from = format!("({query}) AS partwise_source");
        let keyset = Keyset {
            dialect,
            from,
            filter: None,
            order: key.clone(),
            key: key.clone(),
            primary: vec![],
            indexed: false,
            unique: false,
        };
        Ok(Self {
            keyset: checked(keyset, step)?,
            columns,
            origin: key,
            origin_is_unique: false,
        })
    }

    /// What to select, and the empty batch that takes it: the user's columns, then the origin's.
    pub fn shape(&self) -> (Vec<(String, ColumnInfo)>, Batch) {
        let mut items: Vec<_> = self
            .columns
            .iter()
            .map(|column| (self.keyset.dialect.quote(&column.name), column.clone()))
            .collect();
        let mut origin = Vec::new();
        for item in self.keyset.items(&self.origin) {
            let known = items.iter().position(|(sql, column)| {
                *sql == item.0 && (column.kind == item.1.kind || column.kind == Kind::BIGINT)
            });
            origin.push(known.unwrap_or(items.len()));
            items.extend(known.is_none().then_some(item));
        }
        if !self.origin_is_unique && !origin.is_empty() {
            origin.push(items.len());
            items.push((
                "1".into(),
                ColumnInfo {
                    wire: Some(Wire::Int4),
                    ..ColumnInfo::new(TIED, Kind::BIGINT)
                },
            ));
        }
        let name = |(at, (_, column)): (usize, &(String, ColumnInfo))| {
            column
                .name
                .strip_prefix(HIDDEN)
                .filter(|_| at >= self.columns.len())
                .unwrap_or(&column.name)
                .to_owned()
        };
        let mut batch = Batch::new(items.iter().enumerate().map(name).collect());
        batch.visible = self.columns.len();
        batch.origin = origin;
        (items, batch)
    }
}

fn distinct(columns: Vec<ColumnInfo>) -> Result<Vec<ColumnInfo>> {
    match (1..columns.len()).find(|&at| {
        columns[..at]
            .iter()
            .any(|other| other.name == columns[at].name)
    }) {
        Some(at) => bail!(
            Permanent,
            "two columns are named {}; rename one with AS",
            columns[at].name
        ),
        None => Ok(columns),
    }
}
