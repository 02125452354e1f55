//! Whether a step's own changes could bring a row into a chunk that is still to come.
//!
//! A step that plainly sets its key is refused. Where that is only possible, or the server does it,
//! the step runs as one chunk: a single statement meets each row once, whatever becomes of it.

use partwise_base::{Result, bail};
use partwise_data::spelling::same_name;
use partwise_sql::{ColumnInfo, Keyset, Table};
use partwise_syntax::TableEffect;

use crate::Compiler;
use crate::catalogue::Side;

/// What a statement or a writer does to one table.
#[derive(Clone, Debug)]
pub(crate) struct TableChange {
    pub table: Table,
    pub effect: TableEffect,
}

impl TableChange {
    /// Whether one of some columns of its table may be a column of the walked one.
    fn has(&self, columns: &[String], walked: &Table, column: &str) -> bool {
        let theirs = walked.names_beneath(column);
        let mut ours = columns
            .iter()
            .flat_map(|name| self.table.names_beneath(name));
        ours.any(|name| theirs.contains(&name))
    }

    /// Whether it gives new rows a foreign key to their own table.
    pub fn inserts_reference(&self) -> bool {
        let given = self.effect.insertion.iter().flat_map(|it| &it.given);
        let is_given = |name: &String| given.clone().any(|it| same_name(it, name));
        self.table
            .references
            .iter()
            .any(|reference| reference.columns.iter().all(is_given))
    }

    /// Whether one of its table's triggers sets a column of another table.
    fn sets_elsewhere(&self, walked: &Table, column: &str) -> bool {
        // The names of the tables beneath a view or a query are not known.
        let may_be_walked = |table: &str| {
            walked.beneath.is_view || walked.sql.is_empty() || same_name(table, bare_name(walked))
        };
        let names = walked.names_beneath(column);
        let mut set = self.table.beneath.set_elsewhere.iter();
        set.any(|(table, name)| may_be_walked(table) && names.contains(&name.to_lowercase()))
    }

    fn sets(&self, walked: &Table, column: &str) -> bool {
        // A generated column may follow any other.
        let is_generated = walked.find(column).is_some_and(|it| it.generated);
        self.has(&self.effect.assigned, walked, column)
            || is_generated && !self.effect.assigned.is_empty()
    }

    /// How an update may change a column that it does not name.
    fn sets_unasked(&self, walked: &Table, column: &str) -> Option<&'static str> {
        let beneath = &self.table.beneath;
        if !self.effect.updates {
            None
        } else if self.has(&beneath.set_by_trigger, walked, column) {
            Some("a trigger")
        } else {
            let is_kept = self.has(&self.effect.kept, walked, column);
            (self.has(&beneath.set_on_update, walked, column) && !is_kept).then_some("ON UPDATE")
        }
    }

    /// Whether it inserts rows that may lie in a later page of the walked table.
    fn inserts_ahead(&self, walked: &Table, keyset: &Keyset) -> bool {
        let Some(insertion) = &self.effect.insertion else {
            return false;
        };
        let own = |key: &ColumnInfo| {
            let mut columns = self.table.columns.iter();
            columns.find(|it| self.has(std::slice::from_ref(&it.name), walked, &key.name))
        };
        // A view or a query has its key from another table, and at most looks rows up in this one.
        let Some(first) = keyset.key.first().and_then(own) else {
            return false;
        };
        let is_given = self.has(&insertion.given, walked, &first.name);
        let is_above_all = first.counts_up && !is_given;
        // Rows whose key is NULL are paged by the primary key.
        let has_nulls = keyset.key.iter().any(|column| column.nullable);
        let mut paged_by = keyset
            .order
            .iter()
            .chain(keyset.primary.iter().filter(|_| has_nulls));
        // A key that a view computes from this table is another by the time it is read again.
        let is_computed = |key: &ColumnInfo| {
            let beneath = walked.names_beneath(&key.name);
            let mut aliases = walked.beneath.aliases.iter();
            aliases.any(|(alias, _)| same_name(alias, &key.name))
                && beneath.iter().any(|name| self.table.find(name).is_some())
        };
        let is_in_own_page =
            paged_by.all(|key| insertion.distance(&key.name) == Some(0) && !is_computed(key));
        !is_above_all && !is_in_own_page
    }
}

fn bare_name(table: &Table) -> &str {
    let last = table.name.rsplit('.').next().unwrap_or_default();
    last.trim_matches(['"', '`'])
}

fn of<'a>(walked: &'a Table, changes: &'a [TableChange]) -> impl Iterator<Item = &'a TableChange> {
    changes
        .iter()
        .filter(|change| change.table.shares_rows_with(walked))
}

pub(crate) fn may_change(walked: &Table, column: &str, changes: &[TableChange]) -> bool {
    of(walked, changes)
        .any(|it| it.sets(walked, column) || it.sets_unasked(walked, column).is_some())
        || changes.iter().any(|it| it.sets_elsewhere(walked, column))
}

impl Compiler<'_> {
    pub(crate) async fn guard_key(
        &mut self,
        side: Side,
        walked: &Table,
        keyset: &mut Keyset,
        changes: &[TableChange],
    ) -> Result<()> {
        let is_query = walked.sql.is_empty();
        let mut repeat = None;
        for change in of(walked, changes) {
            // Through a view or a query, the same name may be another table's column.
            let is_sure = !walked.beneath.is_view && !change.table.beneath.is_view;
            for name in keyset.order.iter().map(|column| &column.name) {
                let is_named = change.effect.assigned.iter().any(|it| same_name(it, name));
                if change.sets(walked, name) && (is_sure || is_named && is_query) {
                    bail!(
                        Permanent,
                        "the step may change {name}, the key that it is partitioned by, so a row \
                         could move into a later range and be handled twice; partition by a column \
                         that it leaves alone"
                    );
                }
                let through_view = change.sets(walked, name).then_some("the step");
                if let Some(who) = through_view.or(change.sets_unasked(walked, name)) {
                    repeat = Some(format!(
                        "{who} may change {name}, the key that the step is partitioned by \
                         (partition by a column that stays as it is)"
                    ));
                }
            }
            if change.inserts_ahead(walked, keyset)
                && !self
                    .shifts_out_of_reach(side, walked, keyset, change)
                    .await?
            {
                repeat = Some(format!(
                    "the step inserts into {}, which it reads, and could meet its own rows (let \
                     the table number them, or write to another)",
                    change.table.name
                ));
            }
        }
        for name in keyset.order.iter().map(|column| &column.name) {
            if let Some(change) = changes.iter().find(|it| it.sets_elsewhere(walked, name)) {
                repeat = Some(format!(
                    "a trigger on {} may change {name}, the key that the step is partitioned by \
                     (partition by a column that stays as it is)",
                    change.table.name
                ));
            }
        }
        let fills_walked = |change: &&TableChange| {
            change
                .table
                .beneath
                .filled
                .iter()
                .any(|it| same_name(it, bare_name(walked)))
        };
        if let Some(change) = changes.iter().find(fills_walked) {
            repeat = Some(format!(
                "a trigger on {} inserts into {}, so the step could meet those rows",
                change.table.name, walked.name
            ));
        }
        if walked.beneath.ranks_rows && of(walked, changes).next().is_some() {
            repeat = Some(
                "the step changes a table whose rows its source ranks or limits, so they would \
                 shift under it"
                    .into(),
            );
        }
        self.make_one_chunk_if(repeat, keyset);
        Ok(())
    }

    /// Whether it inserts each row so far from the one that it was made of that it lies beyond all.
    async fn shifts_out_of_reach(
        &mut self,
        side: Side,
        walked: &Table,
        keyset: &Keyset,
        change: &TableChange,
    ) -> Result<bool> {
        let [key] = &keyset.key[..] else {
            return Ok(false);
        };
        let insertion = change.effect.insertion.as_ref();
        let is_plain = !key.nullable && !walked.beneath.is_view;
        let Some(distance) = insertion
            .and_then(|it| it.distance(&key.name))
            .filter(|_| is_plain)
        else {
            return Ok(false);
        };
        // The keys were looked at when the step was planned, and now include its own rows.
        if let Some(layout) = self.layout {
            return Ok(!layout.is_one_chunk);
        }
        let sql = format!(
            "SELECT min({0}), max({0}) FROM {1}",
            keyset.dialect.quote(&key.name),
            keyset.from
        );
        let ends = self.inquiry.database(side)?.query(&sql).await?.concat();
        let ends = ends[0].cell().as_integer().zip(ends[1].cell().as_integer());
        Ok(ends.is_some_and(|(least, greatest)| greatest - least < i128::from(distance)))
    }

    /// `repeat` says why chunks could handle a row twice, if they could.
    pub(crate) fn make_one_chunk_if(&mut self, repeat: Option<String>, keyset: &mut Keyset) {
        keyset.is_one_chunk |= self
            .layout
            .map_or(repeat.is_some(), |layout| layout.is_one_chunk);
        let Some(why) = repeat else { return };
        self.warn(if keyset.is_one_chunk {
            format!(
                "{why}. So that each row is handled once, the step is one chunk and one \
                 transaction, whatever `partition`, `chunk` and `rate` say"
            )
        } else {
            format!("{why}. The step was planned in chunks before, so a row may be handled twice")
        });
    }
}
