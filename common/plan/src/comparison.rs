//! What `mirror` and `verify` need beside their writer.

use partwise_base::Result;
use partwise_data::spelling::same_name;
use partwise_sql::{ColumnInfo, TargetKey, schema};

use crate::catalogue::Side;
use crate::usage::added_columns;
use crate::{Compiler, Destination, Flow};

pub struct ComparisonPlan {
    pub key: TargetKey,
    /// Whether no processor makes the key, so that a row has it from its source on.
    pub key_is_read: bool,
    /// Whether the source can be asked for a row again, at no cost but the time.
    pub looks_again: bool,
    /// If so, and if the source has the target's key.
    pub source_key: Option<SourceKey>,
}

pub struct SourceKey {
    pub columns: Vec<ColumnInfo>,
    pub is_indexed: bool,
}

impl Compiler<'_> {
    /// `None` for any other step, and while the table is yet to be made.
    pub(crate) fn comparison(&mut self, flow: &Flow) -> Result<Option<ComparisonPlan>> {
        let Some(to) = flow.destinations.first().filter(|_| self.step.compares()) else {
            return Ok(None);
        };
        let Some((write, table)) = to.table_write().zip(to.table.as_ref()) else {
            return Ok(None);
        };
        let names = to.key();
        if names.is_empty() {
            return Err(Destination::lacks_key(table));
        }
        let columns = names.iter().map(|name| table.column(name).cloned());
        let filter = write.filter.as_ref();
        let key = TargetKey {
            table: table.clone(),
            columns: columns.collect::<Result<_>>()?,
            filter: filter
                .map(|sql| self.fragment(Side::Target, sql))
                .transpose()?,
        };
        let unwritten = self.unwritten_columns(flow);
        let is_chosen = self.select_of_table().is_some() || !to.write.columns.is_empty();
        if !unwritten.is_empty() && !is_chosen {
            self.warn(format!(
                "table {} has no column for {}, so that is not compared",
                table.name,
                unwritten.join(", ")
            ));
        }
        let in_source = flow
            .table_source()
            .map_or(&flow.columns, |it| &it.table.columns);
        for column in table.columns.iter().filter(|it| it.generated) {
            if self.step.verifies() && schema::position(in_source, &column.name).is_some() {
                self.warn(format!(
                    "table {} computes {} by itself, so that is not compared",
                    table.name, column.name
                ));
            }
        }
        let is_made = |name: &String| added_columns(self.step).any(|it| same_name(it, name));
        // A program may change any column.
        let key_is_read = !names.iter().any(is_made) && !self.step.has_free_columns();
        let source = flow
            .table_source()
            .filter(|_| !self.step.has_side_effects());
        let source_key = source.filter(|_| key_is_read).and_then(|source| {
            let own =
                |name: &String| Some(&source.columns[schema::position(&source.columns, name)?]);
            let columns = names
                .iter()
                .map(|name| own(name).filter(|it| it.ordered).cloned());
            let columns: Vec<ColumnInfo> = columns.collect::<Option<_>>()?;
            let first = &columns[0].name;
            Some(SourceKey {
                is_indexed: source.table.is_indexed_by(std::slice::from_ref(first))
                    && self.is_as_it_was_read(first, self.select_of_table()),
                columns,
            })
        });
        Ok(Some(ComparisonPlan {
            key,
            key_is_read,
            looks_again: source.is_some(),
            source_key,
        }))
    }
}
