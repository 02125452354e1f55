//! Which columns a step names, expects and assigns.

use partwise_data::Kind;
use partwise_data::aggregate::Function;
use partwise_data::spelling::same_name;

use super::{Destination, Sessions};
use crate::database::{ColumnInfo, Statement, schema};
use crate::job::grouping::Grouping;
use crate::job::{Params, Process, Read, Step, Template, listed};
use crate::store::Run;
use crate::{Result, bail};

/// Every name that a processor or writer spells out. Some may be parameters.
pub(super) fn named_columns(step: &Step, destinations: &[Destination]) -> Vec<String> {
    let mut names = Vec::new();
    for process in &step.process {
        process
            .templates()
            .into_iter()
            .for_each(|text| names.extend(Template::parse(text).names().map(String::from)));
        if let Process::Http(http) = process {
            names.extend(http.json.iter().flatten().cloned());
        }
    }
    for to in destinations {
        match &to.grouping {
            Some(grouping) => names.extend(grouping.inputs().cloned()),
            None => names.extend(
                to.statements
                    .iter()
                    .flat_map(Statement::names)
                    .map(String::from)
                    .chain(listed(&to.write.columns).to_vec()),
            ),
        }
    }
    names
}

pub(super) fn added_columns(step: &Step) -> impl Iterator<Item = &String> {
    step.process
        .iter()
        .filter_map(|process| {
            if let Process::Http(http) = process {
                Some(http.into.keys())
            } else {
                None
            }
        })
        .flatten()
}

pub(super) fn check_names(
    step: &Step,
    named: &[String],
    columns: &[ColumnInfo],
    params: &Params,
) -> Result<()> {
    let plain = |name: &String| {
        step.write.iter().any(|write| {
            listed(&write.columns).contains(name)
                || Grouping::of(write).is_ok_and(|g| g.inputs().any(|input| input == name))
        })
    };
    for name in named {
        let is_column = schema::position(columns, name).is_some()
            || added_columns(step).any(|added| same_name(added, name));
        match (is_column, params.get(name).is_some() && !plain(name)) {
            (true, true) => bail!(
                Permanent,
                "`{name}` is both a parameter and a column; rename one of them"
            ),
            (false, false) if !step.has_free_columns() => {
                let owner = match &step.read {
                    Some(read) if !read.columns.is_empty() => {
                        "`columns`, which must list all that the step uses,"
                    }
                    Some(read) if read.files.is_some() => "the header",
                    _ => "what the step reads",
                };
                schema::column(columns, name, owner)?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// As text, 9.5 is greater than 130, so a cell is compared as text only where a table says that it is.
pub(super) fn check_extremes(columns: &[ColumnInfo], destinations: &[Destination]) -> Result<()> {
    let is_text = |column: &ColumnInfo| matches!(column.kind, Kind::Text(_));
    for to in destinations {
        for (name, function) in to.grouping.iter().flat_map(|grouping| &grouping.figures) {
            if let Function::Min(input) | Function::Max(input) = function
                && schema::position(columns, input).is_some_and(|at| is_text(&columns[at]))
                && !to
                    .table
                    .as_ref()
                    .is_some_and(|table| table.find(name).is_none_or(is_text))
            {
                bail!(
                    Permanent,
                    "nothing says whether {input} compares as text, numbers or dates; give its `type` in `columns`"
                );
            }
        }
    }
    Ok(())
}

/// The columns that a file's header may hold, with the types that their use calls for.
pub(super) fn expected_of_files(
    named: &[String],
    destinations: &[Destination],
    params: &Params,
) -> Vec<ColumnInfo> {
    let mut expected: Vec<ColumnInfo> = Vec::new();
    for to in destinations {
        let Some(grouping) = &to.grouping else {
            expected.extend(
                to.table
                    .iter()
                    .flat_map(|table| &table.columns)
                    .filter(|column| !column.generated)
                    .cloned(),
            );
            continue;
        };
        let like = |input: &String, output: &String| {
            to.table
                .as_ref()
                .and_then(|table| table.find(output))
                .map(|column| ColumnInfo {
                    name: input.clone(),
                    ..column.clone()
                })
        };
        for (name, function) in &grouping.figures {
            match function {
                Function::Sum(input) | Function::Avg(input) => {
                    expected.insert(0, ColumnInfo::new(input, Kind::Decimal(None)))
                }
                Function::Min(input) | Function::Max(input) => expected.extend(like(input, name)),
                _ => {}
            }
        }
        for key in &grouping.keys {
            match key.unit {
                Some(_) => expected.insert(0, ColumnInfo::new(&key.column, Kind::Timestamp(6))),
                None => expected.extend(like(&key.column, &key.name)),
            }
        }
    }
    expected.extend(
        named
            .iter()
            .filter(|name| params.get(name).is_none())
            .map(|name| ColumnInfo::new(name, Kind::Text(None))),
    );
    (0..expected.len())
        .filter(|&at| schema::position(&expected[..at], &expected[at].name).is_none())
        .map(|at| expected[at].clone())
        .collect()
}

/// The tables and columns that the step's row writers set in the database that it reads.
pub(super) async fn assigned(
    run: &Run,
    step: &Step,
    read: &Read,
    destinations: &[Destination],
    sessions: &mut Sessions,
) -> Result<Vec<(String, String)>> {
    let Some(target) = sessions.target.as_mut() else {
        return Ok(Vec::new());
    };
    let statements: Vec<Statement> = destinations
        .iter()
        .flat_map(|to| to.statements.clone())
        .collect();
    let mut assigned = super::assignments(&statements, target).await?;
    let selects = |name: &str| {
        read.select.as_ref().is_none_or(|select| {
            select.list().iter().any(|item| {
                item == "*"
                    || item
                        .rsplit([' ', '.'])
                        .next()
                        .is_some_and(|last| same_name(last.trim_matches(['"', '`']), name))
            })
        })
    };
    // A column that is written back as it was read has not changed.
    let unchanged = |name: &str| {
        !step.has_free_columns()
            && !added_columns(step).any(|added| same_name(added, name))
            && read.select.as_ref().is_none_or(|select| {
                select
                    .list()
                    .iter()
                    .any(|item| item == "*" || same_name(item, name))
            })
    };
    for (to, table) in destinations
        .iter()
        .filter_map(|to| Some((to, to.table.as_ref()?)))
    {
        let key = to.key(table);
        let picked = listed(&to.write.columns);
        let sets = |name: &&String| {
            let has = |names: &[String]| names.iter().any(|other| same_name(other, name));
            selects(name)
                && (picked.is_empty() || has(picked))
                && !has(&key)
                && (key.is_empty() || !unchanged(name))
        };
        assigned.extend(
            table
                .columns
                .iter()
                .map(|column| &column.name)
                .filter(sets)
                .map(|name| (table.sql.clone(), name.clone())),
        );
    }
    let job = &run.file.job;
    let same_database = sessions
        .source
        .as_ref()
        .is_some_and(|source| source.address().url == target.address().url)
        || job.source(step) == job.target(step);
    Ok(if same_database && !step.aggregates() {
        assigned
    } else {
        Vec::new()
    })
}
