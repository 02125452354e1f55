//! A table's `select`, which is the database's own SQL.

use partwise_base::{Context, Result, bail};
use partwise_data::spelling::same_name;
use partwise_sql::{ColumnInfo, Dialect, Table, schema};
use partwise_syntax::{Engine, Statement, list_items};

use crate::catalogue::Side;
use crate::{Compiler, TableSource};

/// Begins the name under which a key's column stands beside the user's `select`.
const HIDDEN: &str = "partwise_";

pub(crate) fn check_distinct(columns: &[ColumnInfo]) -> Result<()> {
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

/// After `*`, an item takes the place of the column of its name. Returns the items with the star
/// spelled out and those columns replaced, and the names of the columns; or `None` if there are none.
fn replace_after_star(
    items: &[String],
    columns: &[ColumnInfo],
    dialect: &dyn Dialect,
) -> Result<Option<(Vec<String>, Vec<String>)>> {
    let mut single = Vec::new();
    for item in items {
        single.extend(list_items(item, dialect.engine())?);
    }
    let Some(star) = single.iter().position(|item| *item == "*") else {
        return Ok(None);
    };
    let later_items = &single[star + 1..];
    // With another star, nothing says which item gives which column.
    if single.iter().filter(|item| item.ends_with('*')).count() > 1 {
        return Ok(None);
    }
    let (starred, later) = columns[star..].split_at(columns.len() - star - later_items.len());
    let mut spelled: Vec<String> = starred.iter().map(|it| dialect.quote(&it.name)).collect();
    let mut replaced = Vec::new();
    for (item, column) in later_items.iter().zip(later) {
        // Only PostgreSQL can have both `a` and "A".
        let is_same = |other: &ColumnInfo| match dialect.engine() {
            Engine::Postgres => other.name == column.name,
            Engine::MySql | Engine::Sqlite => same_name(&other.name, &column.name),
        };
        // The line's end closes any comment that the item ends in.
        let item = format!("{item}\n");
        match starred.iter().position(is_same) {
            Some(at) if !replaced.contains(&starred[at].name) => {
                spelled[at] = item;
                replaced.push(starred[at].name.clone());
            }
            _ => spelled.push(item),
        }
    }
    spelled.splice(..0, single[..star].iter().map(|item| format!("{item}\n")));
    Ok((!replaced.is_empty()).then_some((spelled, replaced)))
}

impl Compiler<'_> {
    /// Makes the source a query of its table.
    pub(crate) async fn apply_select(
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
        let query = |items: &[String]| format!("SELECT {} {from}", items.join(", "));
        let described = self.inquiry.describe(Side::Source, &query(&items)).await;
        source.columns = described.at(|| "`select`")?;
        let mut replaced = Vec::new();
        if let Some(rewritten) = replace_after_star(&items, &source.columns, &*dialect)? {
            (items, replaced) = rewritten;
            source.columns = self.inquiry.describe(Side::Source, &query(&items)).await?;
        }
        check_distinct(&source.columns)?;
        // The table knows more of its own columns than a query's description does.
        for column in &mut source.columns {
            let is_as_it_is = |item: &String| {
                item == "*" || table.find(item).is_some_and(|own| own.name == column.name)
            };
            let own = table.columns.iter().find(|own| own.name == column.name);
            let own = own.filter(|own| !replaced.contains(&own.name));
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
        let of_mark = source.mark.iter_mut();
        let of_mark = of_mark.flat_map(|it| it.tie_key.iter_mut().chain([&mut it.column]));
        for column in hidden.into_iter().flatten().chain(of_mark) {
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
}
