//! A step of rows: which columns it reads, and where they go.

use partwise_data::Kind;
use partwise_data::aggregate::{Function, Key, Output};
use partwise_data::calendar::Unit;
use partwise_data::spelling::same_name;

use super::usage::{
    added_columns, assigned, check_extremes, check_names, expected_of_files, named_columns,
};
use super::{Destination, FileSource, Layout, Sessions, TableSource};
use crate::database::{ColumnInfo, schema};
use crate::files::Pattern;
use crate::job::grouping::Grouping;
use crate::job::{Params, Read, Step, listed, suggest};
use crate::store::Run;
use crate::{Result, bail};

pub enum Source {
    Table(TableSource),
    Files(FileSource),
    Paths(Pattern),
}

pub enum Sink {
    Rows,
    /// `inputs` are the columns that the outputs count from. Each output comes with its own columns.
    Aggregates {
        inputs: Vec<String>,
        outputs: Vec<(Output, Vec<ColumnInfo>)>,
    },
    Files,
}

pub struct Flow {
    pub source: Source,
    /// The columns after the processors, as far as they can be known.
    pub columns: Vec<ColumnInfo>,
    pub sink: Sink,
    pub destinations: Vec<Destination>,
}

impl Flow {
    pub(super) async fn compile(
        run: &Run,
        step: &Step,
        read: &Read,
        layout: Option<&Layout>,
        sessions: &mut Sessions,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let mut destinations = Vec::new();
        for write in &step.write {
            destinations.push(Destination::find(write, sessions.target.as_mut()).await?);
        }
        let named = named_columns(step, &destinations);
        let takes_all = step.has_free_columns()
            || destinations.iter().any(|to| {
                to.write.file.is_some() && to.grouping.is_none() && to.write.columns.is_none()
            });
        let is_used = |name: &str| {
            let in_table = |to: &Destination| {
                to.grouping.is_none() && to.diverts(name)
                    || to.grouping.is_none()
                        && to
                            .table
                            .as_ref()
                            .is_some_and(|table| match to.write.columns {
                                Some(_) => to.key(table).iter().any(|key| same_name(key, name)),
                                None => table.find(name).is_some(),
                            })
            };
            takes_all
                || named.iter().any(|used| same_name(used, name))
                || destinations.iter().any(in_table)
        };
        let (source, mut columns, chosen) = if let Some(pattern) = read.pattern() {
            let pattern = Pattern::new(pattern, &run.params, run.file.folder())?;
            if read.paths.is_some() {
                let columns = [
                    ("path", Kind::Text(None)),
                    ("bytes", Kind::BIGINT),
                    ("modified", Kind::Instant(6)),
                ];
                (
                    Source::Paths(pattern),
                    columns
                        .map(|(name, kind)| ColumnInfo::new(name, kind))
                        .into(),
                    false,
                )
            } else {
                let expected = expected_of_files(&named, &destinations, &run.params);
                let files =
                    FileSource::compile(pattern, read, layout, &expected, takes_all, warnings)?;
                let columns = files.columns();
                let unread = files
                    .unread
                    .iter()
                    .map(|name| ColumnInfo::new(name, Kind::Text(None)));
                check_names(
                    step,
                    &named,
                    &columns.iter().cloned().chain(unread).collect::<Vec<_>>(),
                    &run.params,
                )?;
                if read.columns.is_empty() {
                    check_extremes(&columns, &destinations)?;
                }
                (Source::Files(files), columns, !read.columns.is_empty())
            }
        } else {
            let assigned = assigned(run, step, read, &destinations, sessions).await?;
            let mut table = TableSource::compile(
                sessions.walked()?,
                step,
                read,
                &run.params,
                layout,
                &assigned,
            )
            .await?;
            let chosen = read.select.is_some() || read.query.is_some();
            let available = table.columns.clone();
            table
                .columns
                .retain(|column| chosen || is_used(&column.name));
            if step.aggregates()
                && step.process.is_empty()
                && step.skip_limit == 0
                && !table.columns.is_empty()
                && table.keyset.dialect != crate::database::Dialect::Sqlite
            {
                // No row is set aside, so the key need not travel with each.
                table.origin.clear();
            }
            check_names(step, &named, &available, &run.params)?;
            if !chosen && !takes_all && available.iter().any(|column| !is_used(&column.name)) {
                warnings.extend(destinations.iter().filter_map(|to| to.mismatch(&available)));
            }
            let columns = table.columns.clone();
            (Source::Table(table), columns, chosen)
        };
        check_names(step, &named, &columns, &run.params)?;
        for added in added_columns(step) {
            columns.retain(|column| !same_name(&column.name, added));
            columns.push(ColumnInfo::new(added, Kind::Any));
        }
        let is_key = |name: &str| {
            step.partition
                .iter()
                .flat_map(|partition| listed(&partition.by))
                .any(|key| same_name(key, name))
        };
        let filters = |name: &str| {
            read.columns
                .get(name)
                .is_some_and(|column| column.keep.is_some())
        };
        if let Some(column) = columns.iter().find(|column| {
            chosen && !is_used(&column.name) && !is_key(&column.name) && !filters(&column.name)
        }) {
            let known = destinations
                .iter()
                .flat_map(|to| &to.table)
                .flat_map(|table| &table.columns)
                .map(|column| column.name.as_str());
            bail!(
                Permanent,
                "the column `{}` is read, but nothing uses it; {}",
                column.name,
                suggest(&column.name, known)
            );
        }
        let sink = sink(step, &columns, &destinations, &run.params)?;
        Ok(Self {
            source,
            columns,
            sink,
            destinations,
        })
    }
}

fn sink(
    step: &Step,
    columns: &[ColumnInfo],
    destinations: &[Destination],
    params: &Params,
) -> Result<Sink> {
    if !step.aggregates() {
        for to in destinations.iter().filter(|_| !step.has_free_columns()) {
            to.bind(columns, params)?;
        }
        return Ok(if step.merges() {
            Sink::Files
        } else {
            Sink::Rows
        });
    }
    let mut inputs = Vec::<String>::new();
    let mut outputs = Vec::new();
    for (to, grouping) in destinations
        .iter()
        .filter_map(|to| Some((to, to.grouping.as_ref()?)))
    {
        let mut input = |name: &String| {
            inputs.extend((!inputs.contains(name)).then(|| name.clone()));
            inputs
                .iter()
                .position(|other| other == name)
                .unwrap_or_default()
        };
        let keys = grouping
            .keys
            .iter()
            .map(|key| Key {
                column: input(&key.column),
                unit: key.unit,
            })
            .collect();
        let functions = grouping
            .figures
            .iter()
            .map(|(_, function)| function.try_map(|name| Ok(input(name))))
            .collect::<Result<_>>()?;
        let results = results(grouping, columns)?;
        to.bind(&results, params)?;
        outputs.push((Output { keys, functions }, results));
    }
    Ok(Sink::Aggregates { inputs, outputs })
}

/// The columns of an aggregate's finished rows.
fn results(grouping: &Grouping, columns: &[ColumnInfo]) -> Result<Vec<ColumnInfo>> {
    let kind =
        |name: &String| schema::position(columns, name).map_or(Kind::Any, |at| columns[at].kind);
    let mut results = Vec::new();
    for key in &grouping.keys {
        let kind = match (key.unit, kind(&key.column)) {
            (Some(_), kind) if kind.is_number() || kind == Kind::Bool => {
                bail!(
                    Permanent,
                    "{} is no date, so it has no days or months to group by",
                    key.column
                )
            }
            (Some(Unit::Hour), _) => Kind::Timestamp(0),
            (Some(_), _) => Kind::Date,
            (None, kind) => kind,
        };
        results.push(ColumnInfo::new(&key.name, kind));
    }
    for (name, function) in &grouping.figures {
        let kind = match function {
            Function::Min(input) | Function::Max(input) => kind(input),
            Function::Sum(input) | Function::Avg(input) if kind(input).is_time() => {
                bail!(Permanent, "{input} is a date, which cannot be summed")
            }
            _ => Kind::Decimal(None),
        };
        results.push(ColumnInfo::new(name, kind));
    }
    Ok(results)
}
