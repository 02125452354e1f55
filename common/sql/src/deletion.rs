//! Deletes that take no other row with them.

use std::collections::{HashMap, HashSet};

use partwise_base::{Context, Error, Result, bail, error};
use partwise_data::Value;
use serde::{Deserialize, Serialize};

use crate::keys::{self, Key};
use crate::{ColumnInfo, Database, Dialect, Select, Table};

/// A foreign key, as the table that it refers to sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Referrer {
    /// The child table, quoted as `Table::sql` is.
    pub table: String,
    pub columns: Vec<String>,
    pub parents: Vec<String>,
    /// Whether a delete may change or delete the child, rather than fail.
    pub may_cascade: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Children {
    pub referrers: Vec<Referrer>,
    /// A warning, if there may be children that this account cannot see.
    pub doubt: Option<String>,
}

impl Children {
    /// Rows of (constraint, child table, column, parent's column, whether it may cascade), in each
    /// constraint's order.
    pub(crate) fn of(rows: &[Vec<Value>]) -> Self {
        let referrer = |rows: &[Vec<Value>]| Referrer {
            table: rows[0][1].to_string(),
            columns: rows.iter().map(|row| row[2].to_string()).collect(),
            parents: rows.iter().map(|row| row[3].to_string()).collect(),
            may_cascade: rows[0][4].cell().as_integer() != Some(0),
        };
        let constraints = rows.chunk_by(|a, b| a[..2] == b[..2]);
        Self {
            referrers: constraints.map(referrer).collect(),
            doubt: None,
        }
    }
}

impl Referrer {
    /// A query of the children of a row of `parent`, which the query around it names so.
    fn query(&self, parent: &Table, dialect: &dyn Dialect) -> String {
        let pair = |(column, of_parent): (&String, &String)| {
            let column = dialect.quote(column);
            let of_parent = dialect.quote(of_parent);
            format!("partwise_child.{column} = {}.{of_parent}", parent.sql)
        };
        let pairs: Vec<String> = self.columns.iter().zip(&self.parents).map(pair).collect();
        format!(
            "SELECT 1 FROM {} AS partwise_child WHERE {}",
            self.table,
            pairs.join(" AND ")
        )
    }
}

/// Everything here joins the open transaction.
pub struct Deletion<'a> {
    pub table: &'a Table,
    pub key: &'a [ColumnInfo],
    /// If given, a key finds only the rows that meet it.
    pub filter: Option<&'a str>,
    pub referrers: &'a [Referrer],
}

impl Deletion<'_> {
    fn conditions(&self, keys: &[Key], dialect: &dyn Dialect) -> Vec<String> {
        let narrowed = |condition: String| match self.filter {
            Some(filter) => format!("{condition} AND ({filter})"),
            None => condition,
        };
        keys::conditions(dialect, self.key, keys)
            .into_iter()
            .map(narrowed)
            .collect()
    }

    fn keys_where(&self, condition: &str, dialect: &dyn Dialect) -> Select {
        Select {
            items: keys::items(dialect, self.key),
            rest: format!("FROM {} WHERE {condition}", self.table.sql),
        }
    }

    /// Keeps rows from changing, and from getting children. Returns those that are there.
    pub async fn lock(&self, database: &mut Database, keys: &[Key]) -> Result<Vec<Key>> {
        database.begin().await?;
        let dialect = &*database.dialect();
        let mut locked = Vec::new();
        for condition in self.conditions(keys, dialect) {
            let mut select = self.keys_where(&condition, dialect);
            select.rest += dialect.traits().for_update;
            locked.extend(database.rows(&select).await?);
        }
        Ok(locked)
    }

    /// The rows that have children, by their encoded keys, each with a child's table.
    pub async fn parents(
        &self,
        database: &mut Database,
        keys: &[Key],
    ) -> Result<HashMap<Vec<u8>, &str>> {
        let dialect = &*database.dialect();
        let mut parents = HashMap::new();
        for referrer in self.referrers {
            let mut children = referrer.query(self.table, dialect);
            if referrer.table == self.table.sql {
                // A row that is its own parent takes no other with it.
                let differs = |name: &String| {
                    format!(
                        "partwise_child.{0} <> {1}.{0}",
                        dialect.quote(name),
                        self.table.sql
                    )
                };
                let terms: Vec<String> = referrer.parents.iter().map(differs).collect();
                children += &format!(" AND ({})", terms.join(" OR "));
            }
            for condition in self.conditions(keys, dialect) {
                let select =
                    self.keys_where(&format!("{condition} AND EXISTS ({children})"), dialect);
                let found = database.rows(&select).await;
                for key in found.at(|| format!("looking for children in {}", referrer.table))? {
                    parents.insert(keys::encode(&key), referrer.table.as_str());
                }
            }
        }
        Ok(parents)
    }

    /// For rows that are locked, and have no children. Returns how many went.
    pub async fn delete(&self, database: &mut Database, keys: &[Key]) -> Result<u64> {
        let conditions = self.conditions(keys, &*database.dialect());
        let mut deleted = 0;
        for condition in &conditions {
            let sql = format!("DELETE FROM {} WHERE {condition}", self.table.sql);
            let counts = database
                .transact(&sql)
                .await
                .map_err(|it| self.failure(it))?;
            deleted += counts.iter().sum::<u64>();
        }
        if deleted < keys.len() as u64 {
            for condition in &conditions {
                self.check_none_left(database, condition).await?;
            }
        }
        Ok(deleted)
    }

    /// A delete may pass rows over with no error.
    async fn check_none_left(&self, database: &mut Database, condition: &str) -> Result<()> {
        let sql = format!("SELECT 1 FROM {} WHERE {condition} LIMIT 1", self.table.sql);
        if !database.query(&sql).await?.is_empty() {
            bail!(
                Permanent,
                "table {} still has rows that were to be deleted; does a trigger, a rule or a policy keep them?",
                self.table.name
            );
        }
        Ok(())
    }

    /// The same, for rows that must all go, and with no constraint left for the commit to fail on.
    pub async fn delete_all(&self, database: &mut Database, keys: &[Key]) -> Result<()> {
        let deleted = self.delete(database, keys).await?;
        if deleted != keys.len() as u64 {
            bail!(
                Permanent,
                "table {} has deleted {deleted} rows where {} were to go; does a trigger, a rule or \
                 a policy keep them?",
                self.table.name,
                keys.len()
            );
        }
        database
            .check_deferred()
            .await
            .map_err(|it| self.failure(it))
    }

    /// Deletes those that have no children, also once the others of them have gone. Returns how many
    /// went, and the keys that stay.
    pub async fn delete_childless(
        &self,
        database: &mut Database,
        mut keys: Vec<Key>,
    ) -> Result<(u64, Vec<Key>)> {
        if self.referrers.is_empty() {
            return Ok((self.delete(database, &keys).await?, Vec::new()));
        }
        keys = self.lock(database, &keys).await?;
        let mut deleted = 0;
        loop {
            let parents: HashSet<_> = self.parents(database, &keys).await?.into_keys().collect();
            let (staying, going): (Vec<_>, Vec<_>) = keys
                .into_iter()
                .partition(|key| parents.contains(&keys::encode(key)));
            if going.is_empty() {
                return Ok((deleted, staying));
            }
            deleted += self.delete(database, &going).await?;
            keys = staying;
        }
    }

    /// The error for a row that must go, and has a child.
    pub async fn refusal(&self, database: &mut Database, key: &Key) -> Result<Error> {
        let parents = self.parents(database, std::slice::from_ref(key)).await?;
        Ok(error!(
            Permanent,
            "the row {} of table {} has children in {}, and Partwise lets no delete cascade; delete \
             those first",
            keys::describe(self.key, key),
            self.table.name,
            parents.into_values().next().unwrap_or("another table")
        ))
    }

    /// Deletes the rows that meet a condition, unless that would cascade. It needs no key.
    pub async fn delete_where(&self, database: &mut Database, filter: &str) -> Result<u64> {
        let dialect = &*database.dialect();
        let rows = format!("FROM {} WHERE ({filter})", self.table.sql);
        let cascading = || self.referrers.iter().filter(|it| it.may_cascade);
        if cascading().next().is_some() {
            database.begin().await?;
            let for_update = dialect.traits().for_update;
            database
                .first_row(&format!("SELECT 1 {rows}{for_update}"))
                .await?;
        }
        for referrer in cascading() {
            let mut children = referrer.query(self.table, dialect);
            if referrer.table == self.table.sql {
                // Within this query, the condition's columns are the child's.
                children += &format!(" AND ({filter}) IS NOT TRUE");
            }
            let sql = format!("SELECT 1 {rows} AND EXISTS ({children}) LIMIT 1");
            if !database.query(&sql).await?.is_empty() {
                bail!(
                    Permanent,
                    "rows of table {} have children in {}, to which their delete would cascade; use \
                     mode = \"mirror\", or replace those too, in a later writer of this step",
                    self.table.name,
                    referrer.table
                );
            }
        }
        let before = database.integer(&format!("SELECT count(*) {rows}")).await?;
        let counts = database.transact(&format!("DELETE {rows}")).await;
        let deleted: u64 = counts.map_err(|it| self.failure(it))?.iter().sum();
        if deleted < before as u64 {
            self.check_none_left(database, &format!("({filter})"))
                .await?;
        }
        Ok(deleted)
    }

    fn failure(&self, cause: Error) -> Error {
        let table = &self.table.name;
        let cause = cause.bad_row_is_permanent();
        cause.reworded(|cause| format!("table {table}: {cause}"))
    }
}
