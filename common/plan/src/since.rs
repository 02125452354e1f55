//! What `since` adds to a source, and what its mark belongs to.

use partwise_base::{Context, Result, bail};
use partwise_data::{Family, Kind};
use partwise_job::{Lag, Params, Read, Step, Template};
use partwise_sql::{ColumnInfo, MarkColumn, Table, schema};
use partwise_syntax::Statement;

use crate::{BoundJob, Compiler, TableSource};

impl BoundJob {
    /// The names in a step's source: in its database's URL, its table and its SQL.
    fn names_in_source(&self, step: &Step) -> Result<Vec<String>> {
        let (database, templates, sql): (_, Vec<_>, Vec<_>) = match step.rows().map(|it| &it.read) {
            Some(Read::Table(read)) => {
                let sql = read.select.iter().flatten().chain(&read.filter);
                (&read.database, vec![&read.table], sql.collect())
            }
            Some(Read::Query(query)) => (&query.database, Vec::new(), vec![&query.sql]),
            _ => return Ok(Vec::new()),
        };
        let mut names = Vec::new();
        // A move that goes on from another's work may well have another `where`.
        let sql = if step.is_a_move() { Vec::new() } else { sql };
        for text in templates
            .iter()
            .chain(&sql)
            .copied()
            .chain(self.job().databases.get(database))
        {
            names.extend(Template::parse(text).names().map(String::from));
        }
        let engine = self.address(database)?.engine;
        for text in sql {
            let statements = Statement::split(text, engine)?;
            names.extend(
                statements
                    .iter()
                    .flat_map(Statement::names)
                    .map(String::from),
            );
        }
        Ok(names)
    }

    /// The parameters that a step's source uses. Each of their values has a mark of its own.
    pub fn params_of_source(&self, step: &Step) -> Result<Params> {
        let names = self.names_in_source(step)?;
        let mut params = self.params.clone();
        // The value of a `set` is another in each run, and the mark must stay the same.
        params
            .0
            .retain(|name, _| names.contains(name) && self.job().params.contains_key(name));
        Ok(params)
    }
}

impl Compiler<'_> {
    /// The primary key; or the column of `since`, where its index leads to the few new rows.
    pub(crate) fn usual_key(&self, table: &Table) -> Result<Vec<String>> {
        let primary = table.primary_key().to_vec();
        let Some(since) = self.step.since() else {
            return Ok(primary);
        };
        let own = vec![table.column(&since.column).at(|| "`since`")?.name.clone()];
        let is_better = primary.is_empty() || self.history.has_mark && table.is_indexed_by(&own);
        Ok(if is_better { own } else { primary })
    }

    /// It adds the column to the origin. A row that has changed since it was rejected belongs to a
    /// later run, and a replay must not write it too.
    pub(crate) fn mark_column(
        &mut self,
        table: &Table,
        columns: &[ColumnInfo],
        origin: &mut Vec<ColumnInfo>,
    ) -> Result<Option<MarkColumn>> {
        let Some(since) = self.step.since() else {
            return Ok(None);
        };
        let found = schema::find(columns, &since.column, "what the step reads");
        let column = columns[found.at(|| "`since`")?].clone();
        let is_loose = self.dialect(crate::Side::Source)?.traits().has_loose_types;
        let is_an_id = matches!(column.kind.family(), Family::Integer | Family::Decimal);
        if !is_an_id && !column.kind.is_time() && !(is_loose && column.kind != Kind::Bool) {
            bail!(
                Permanent,
                "`since` needs a time or a rising number, and {} is {}",
                column.name,
                column.type_name
            );
        }
        if column.kind.is_time() && matches!(since.lag, Some(Lag::Ids(1..))) {
            bail!(
                Permanent,
                "{} is a time, so `lag` is a span, such as \"5m\"",
                column.name
            );
        }
        self.warn_of_shared_marks()?;
        let mut tie_key = origin.clone();
        tie_key.retain(|it| it.name != column.name);
        if tie_key.len() == origin.len() {
            origin.push(column.clone());
        }
        if table.is_unique_by(std::slice::from_ref(&column.name)) {
            tie_key.clear();
        } else if tie_key.is_empty() {
            // It tells no rows apart, but they are still counted.
            tie_key.push(column.clone());
        }
        let names = [&column]
            .into_iter()
            .chain(&tie_key)
            .map(|it| it.name.clone())
            .collect();
        Ok(Some(MarkColumn {
            column,
            tie_key,
            names,
        }))
    }

    fn warn_of_shared_marks(&mut self) -> Result<()> {
        let job = self.job.job();
        let of_source = self.job.names_in_source(self.step)?;
        let is_set =
            |name: &&String| self.job.params.get(name).is_some() && !job.params.contains_key(*name);
        if let Some(name) = of_source.iter().find(is_set) {
            self.warn(format!(
                "the mark passes the rows that :{name} leaves out of this run, and no later run \
                 takes them"
            ));
        }
        let tables = self.step.writes().iter().filter_map(|write| write.table());
        for table in tables {
            for name in Template::parse(&table.table).names() {
                if job.params.contains_key(name) && !of_source.iter().any(|it| it == name) {
                    self.warn(format!(
                        "all values of {{{name}}} share one mark, since the source does not use it; \
                         each row goes to only one of their tables"
                    ));
                }
            }
        }
        Ok(())
    }

    /// A step that commits by chunks has a window for each partition instead.
    pub(crate) fn narrow_to_window(&self, source: &mut TableSource) {
        let window = self.layout.and_then(|it| it.turn.as_ref()?.window.as_ref());
        if let Some((mark, window)) = source.mark.as_ref().zip(window) {
            source.keyset = mark.narrow(&source.keyset, window);
        }
    }
}
