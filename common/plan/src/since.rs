//! What `since` adds to a source, and what its mark belongs to.

use partwise_base::{Context, Result, bail};
use partwise_data::{Family, Kind};
use partwise_job::{Lag, Mode, Params, Read, Step, Template, Type, Write};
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
        let may_be_either = is_loose && column.kind != Kind::Bool;
        if !is_an_id && !column.kind.is_time() && !may_be_either {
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
        self.check_whose_mark()?;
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

    fn check_whose_mark(&mut self) -> Result<()> {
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
        // Each target keeps marks of its own.
        let url = self.step.target().and_then(|name| job.databases.get(name));
        let url = Template::parse(url.map_or("", String::as_str));
        for (name, param) in &job.params {
            let is_a_time = matches!(param.kind, Type::Date | Type::Timestamp);
            let keys = self.job.file.keys_that_mention(self.step, name);
            let is_in = |some: &[&str]| keys.iter().any(|key| some.contains(&key.as_str()));
            if of_source.contains(name) {
                let default = param.default.as_ref().map(ToString::to_string);
                let moves =
                    is_a_time && default.is_some_and(|it| it.starts_with(char::is_alphabetic));
                // In a table's name or a URL, each value has other rows.
                if moves && is_in(&["where", "select", "query"]) {
                    self.check_may_take_again(name)?;
                }
                continue;
            }
            if keys.is_empty() || url.names().any(|it| it == name) {
                continue;
            }
            let sharing = format!(
                "all values of `{name}` share one mark, since the source does not use it, so a row \
                 goes to only one of their runs; use it in the `where` of `read`"
            );
            if param.each.is_some() || is_in(&["where", "if"]) {
                bail!(Permanent, "{sharing}");
            }
            // A day in a file's name or a column only says which night's run took a row.
            if !is_a_time || is_in(&["table"]) {
                self.warn(sharing);
            }
        }
        Ok(())
    }

    /// For a parameter of the source whose default moves with the clock.
    fn check_may_take_again(&mut self, name: &str) -> Result<()> {
        let risk = format!(
            "each value of `{name}` has a mark of its own, and its default moves with the clock, so \
             a later run takes the same rows again; to hold the newest back, use `lag` in its place"
        );
        let overwrites = |write: &Write| {
            write
                .table()
                .is_some_and(|it| matches!(it.mode, Mode::Upsert | Mode::Update))
        };
        if !self.step.writes().iter().all(overwrites) {
            bail!(Permanent, "{risk}");
        }
        self.warn(risk);
        Ok(())
    }

    /// A step that commits by chunks has a window for each partition instead.
    pub(crate) fn narrow_to_window(&self, source: &mut TableSource) {
        let window = self
            .layout
            .and_then(|it| it.baseline.as_ref()?.window.as_ref());
        if let Some((mark, window)) = source.mark.as_ref().zip(window) {
            source.keyset = mark.narrow(&source.keyset, window);
        }
    }
}
