//! `delete = true`: what a move needs of its tables, so that no row can end in none of them.

use jiff::tz::TimeZone;
use partwise_base::{Result, bail};
use partwise_data::spelling::same_name;
use partwise_data::{Kind, calendar};
use partwise_job::{Mode, Read};
use partwise_sql::{ColumnInfo, Deletion, Index, Keyset, Referrer, Table};
use partwise_syntax::Engine;

use crate::catalogue::Side;
use crate::{Compiler, Destination, Flow};

pub struct MovePlan {
    pub table: Table,
    /// The table itself, with no `select` around it. Its `primary` finds the rows to delete.
    pub keyset: Keyset,
    pub referrers: Vec<Referrer>,
    /// Whether the rows leave and arrive in one transaction.
    pub is_within_one_database: bool,
    /// Between two databases: for each writer, the key by which the move finds its own copies.
    pub copy_keys: Vec<Vec<ColumnInfo>>,
}

impl MovePlan {
    pub fn deletion(&self) -> Deletion<'_> {
        Deletion {
            table: &self.table,
            key: &self.keyset.primary,
            filter: None,
            referrers: &self.referrers,
        }
    }
}

/// With a unique key, a row that has it can only be the one that the move wrote.
fn copy_key(
    to: &Destination,
    table: &Table,
    is_given: impl Fn(&str) -> bool,
) -> Result<Vec<ColumnInfo>> {
    let columns_of = |index: &Index| -> Option<Vec<ColumnInfo>> {
        let is_sure = |it: &&ColumnInfo| {
            !it.nullable && !it.generated && to.writes(&it.name) && is_given(&it.name)
        };
        index
            .columns
            .iter()
            .map(|name| table.find(name).filter(is_sure).cloned())
            .collect()
    };
    let mut unique: Vec<&Index> = table.indexes.iter().filter(|index| index.unique).collect();
    unique.sort_by_key(|index| !index.primary);
    match unique.into_iter().find_map(columns_of) {
        Some(key) => Ok(key),
        None => bail!(
            Permanent,
            "table {} needs the key of the rows, as its primary key or as a unique index on NOT \
             NULL columns, so that after a crash the move can find its own copy",
            table.name
        ),
    }
}

/// Whether two values that differ in the one column are sure to differ in the other.
fn tells_apart(own: &ColumnInfo, theirs: &ColumnInfo, zone: &TimeZone) -> bool {
    let collation = theirs.collation.as_deref().unwrap_or_default();
    let is_exact = collation.ends_with("_nopad_bin") || collation.ends_with("_0900_bin");
    match (own.kind, theirs.kind) {
        (Kind::Int { .. } | Kind::Uuid, _) => true,
        _ if theirs.fold.is_some() && !is_exact => {
            own.fold == theirs.fold && own.collation == theirs.collation
        }
        (Kind::Instant(_), Kind::Timestamp(_)) => calendar::steady_offset(zone).is_some(),
        (Kind::Text(_), Kind::Padded(_) | Kind::Any) => false,
        (_, Kind::Text(_) | Kind::Any) => true,
        (own, theirs) => own.family() == theirs.family(),
    }
}

impl Compiler<'_> {
    pub(crate) async fn move_plan(&mut self, flow: &Flow) -> Result<Option<MovePlan>> {
        let Some(source) = flow.table_source().filter(|_| self.step.is_a_move()) else {
            return Ok(None);
        };
        let table = &source.table;
        self.check_written(table)?;
        self.check_targets_of_move(flow, table)?;
        let filter = match self.step.rows().map(|rows| &rows.read) {
            Some(Read::Table(read)) => read.filter.as_deref(),
            _ => None,
        };
        let keyset = self.keyset(Side::Source, table, filter, &[]).await?;
        if keyset.primary.is_empty() || source.keyset.primary.is_empty() {
            bail!(
                Permanent,
                "a move deletes by the primary key, and table {} has none that is NOT NULL and \
                 sorts as it compares",
                table.name
            );
        }
        if !keyset.indexed || source.keyset.is_one_chunk {
            bail!(
                Permanent,
                "a move locks one chunk at a time, so its key needs an index and must stay as it \
                 is; leave `partition.by` out"
            );
        }
        for to in &flow.destinations {
            self.check_keeps_rows_apart(to, &keyset.primary)?;
        }
        let lost = self.unwritten_columns(flow);
        if !lost.is_empty() {
            self.warn(format!(
                "the move does not carry {} of table {}; those values are deleted with their rows",
                lost.join(", "),
                table.name
            ));
        }
        // SQLite would let neither of two transactions on one file commit.
        let is_one_file =
            self.inquiry.has_one_database() && self.inquiry.engine(Side::Source)? == Engine::Sqlite;
        let is_within_one_database = is_one_file || self.step.source() == self.step.target();
        let is_given = |name: &str| {
            self.step.has_free_columns()
                || partwise_sql::schema::position(&flow.columns, name).is_some()
        };
        let mut copy_keys = Vec::new();
        for to in flow.destinations.iter().filter(|_| !is_within_one_database) {
            copy_keys.extend(
                to.table
                    .as_ref()
                    .map(|it| copy_key(to, it, is_given))
                    .transpose()?,
            );
        }
        Ok(Some(MovePlan {
            referrers: self.referrers(Side::Source, table).await?,
            table: table.clone(),
            keyset,
            is_within_one_database,
            copy_keys,
        }))
    }

    /// An insert refuses a second row with one key. An upsert would let it overwrite the first, which
    /// has been deleted by then.
    fn check_keeps_rows_apart(&mut self, to: &Destination, primary: &[ColumnInfo]) -> Result<()> {
        let Some((write, table)) = to.table_write().zip(to.table.as_ref()) else {
            return Ok(());
        };
        let key = to.key();
        let zone = &self.job.job().zone;
        let is_kept = |own: &ColumnInfo| {
            let is_in_key = key.iter().any(|name| same_name(name, &own.name));
            let is_unchanged = self.is_as_it_was_read(&own.name, self.select_of_table())
                && !self.step.has_free_columns();
            is_in_key
                && is_unchanged
                && table
                    .find(&own.name)
                    .is_some_and(|theirs| tells_apart(own, theirs, zone))
        };
        if write.mode == Mode::Insert || primary.iter().all(is_kept) {
            return Ok(());
        }
        let risk = format!(
            "table {} may take two rows of the source for one, by its key ({}), and the later would \
             overwrite the other",
            table.name,
            key.join(", ")
        );
        if write.key.is_none() {
            bail!(
                Permanent,
                "{risk}. Take `mode` out, so that such a row is rejected and stays; or name `key`, if that is meant"
            );
        }
        self.warn(risk);
        Ok(())
    }

    fn check_targets_of_move(&self, flow: &Flow, source: &Table) -> Result<()> {
        for target in flow.destinations.iter().flat_map(Destination::tables) {
            if self.inquiry.has_one_database() && target.shares_rows_with(source) {
                bail!(
                    Permanent,
                    "the move writes to {}, which it deletes from, so its rows would end nowhere",
                    target.name
                );
            }
        }
        Ok(())
    }
}
