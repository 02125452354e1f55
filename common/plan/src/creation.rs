//! `create = true`: the columns and the key of a table that is missing.

use partwise_base::{Result, bail};
use partwise_data::Kind;
use partwise_data::spelling::same_name;
use partwise_job::{Mode, Type};
use partwise_sql::{ColumnInfo, NewTable, schema};
use partwise_syntax::Engine;

use crate::catalogue::Side;
use crate::file_source::type_of;
use crate::usage::added_columns;
use crate::{Compiler, Destination, Flow};

impl Compiler<'_> {
    /// Its columns are known only once the step's rows are.
    pub(crate) fn empty_table(&mut self, name: String) -> Result<NewTable> {
        if self.step.has_free_columns() {
            bail!(
                Permanent,
                "table {name} is missing, and `create` cannot know the columns that a program \
                 gives; make it in an earlier step, with `sql`"
            );
        }
        let has_source = self.step.source().is_some();
        Ok(NewTable {
            name,
            columns: Vec::new(),
            source: has_source
                .then(|| self.inquiry.engine(Side::Source))
                .transpose()?,
            key: Vec::new(),
        })
    }

    pub(crate) fn define_new_tables(&mut self, flow: &mut Flow) -> Result<()> {
        let primary = flow
            .table_source()
            .map_or(&[][..], |it| it.table.primary_key());
        let select = self.select_of_table();
        let is_kept = primary.iter().all(|it| self.is_as_it_was_read(it, select));
        let primary = if is_kept {
            primary.to_vec()
        } else {
            Vec::new()
        };
        for to in &mut flow.destinations {
            let picks = to.picks(&flow.columns);
            if to.new_table.is_some() {
                let columns = picks?.into_iter().map(|at| flow.columns[at].clone());
                self.define(to, columns.collect(), &primary)?;
            }
        }
        for aggregate in &mut flow.aggregates {
            let mut columns = aggregate.columns.clone();
            let (keys, figures) = columns.split_at_mut(aggregate.output.keys.len());
            figures.iter_mut().for_each(|figure| figure.nullable = true);
            let keys: Vec<String> = keys.iter().map(|key| key.name.clone()).collect();
            columns
                .iter_mut()
                .for_each(|column| column.counts_up = false);
            self.define(&mut aggregate.to, columns, &keys)?;
        }
        Ok(())
    }

    fn define(
        &mut self,
        to: &mut Destination,
        mut columns: Vec<ColumnInfo>,
        usual_key: &[String],
    ) -> Result<()> {
        let own_key = to.table_write().and_then(|write| write.key.clone());
        let finds_rows = !matches!(to.mode(), Mode::Insert | Mode::Replace);
        let is_of_rows = to.grouping().is_none();
        let Some(table) = &mut to.new_table else {
            return Ok(());
        };
        for column in &mut columns {
            self.settle_type(column, table.source)?;
        }
        for name in own_key.iter().flatten() {
            schema::find(&columns, name, "`key`: what is written")?;
        }
        let key = own_key.as_deref().unwrap_or(usual_key).iter();
        let key = key.map(|name| Some(columns[schema::position(&columns, name)?].name.clone()));
        table.key = key.collect::<Option<_>>().unwrap_or_default();
        if table.key.is_empty() && finds_rows && is_of_rows {
            bail!(
                Permanent,
                "the rows bring no primary key for the new table {}; name one with `key`",
                table.name
            );
        }
        // SQLite lets a primary key hold NULL, and a file says nothing of it.
        for column in columns.iter_mut().filter(|it| table.key.contains(&it.name)) {
            column.nullable &= !is_of_rows;
        }
        table.columns = columns;
        Ok(())
    }

    fn settle_type(&mut self, column: &mut ColumnInfo, source: Option<Engine>) -> Result<()> {
        // What a lookup knows of its own table does not hold for the rows.
        if added_columns(self.step).any(|name| same_name(name, &column.name)) {
            *column = ColumnInfo {
                element: column.element,
                ..ColumnInfo::new(&column.name, column.kind)
            };
        }
        let stays_in_sqlite =
            source == Some(Engine::Sqlite) && self.inquiry.engine(Side::Target)? == Engine::Sqlite;
        if column.kind != Kind::Any || stays_in_sqlite {
            return Ok(());
        }
        column.kind = match type_of(column) {
            _ if column.type_name == "blob" => Kind::Bytes,
            declared @ (Type::Date | Type::Timestamp) => declared.kind(),
            _ => {
                self.warn(format!(
                    "{} has no type that Partwise knows, so it is created as text; for another \
                     type, CAST it in a `select` of `process`",
                    column.name
                ));
                Kind::Text(None)
            }
        };
        Ok(())
    }
}
