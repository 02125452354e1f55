//! `partwise plan`: what a run would do, and what would fail, found without writing anything.

use std::sync::Arc;

use partwise_common::database::{Database, Dialect, Notice, Placeholder, Writer, ledger};
use partwise_common::job::{JobFile, Mode, Params};
use partwise_common::plan::{self, Plan, Sessions, Sink, Source, Work};
use partwise_common::progress::{Range, Scope};
use partwise_common::store::Run;
use partwise_common::{Class, Context, Result, bail};
use serde::Serialize;

/// Partitions whose rows are counted and shown.
const SHOWN: usize = 20;

#[derive(Debug, Default, Serialize)]
pub struct StepPreview {
    pub name: String,
    pub after: Vec<String>,
    pub partitions: usize,
    pub rows: Option<u64>,
    /// The first few.
    pub ranges: Vec<RangePreview>,
    pub warnings: Vec<String>,
    pub error: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct RangePreview {
    pub range: String,
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
}

pub async fn preview(file: JobFile, params: Params, slots: usize) -> Result<Vec<StepPreview>> {
    let none = String::new;
    let created = jiff::Timestamp::now().as_millisecond();
    let run = Arc::new(Run {
        id: 0,
        uuid: none(),
        identity: none(),
        store: none(),
        revision: 0,
        file,
        params,
        skip: vec![],
        created,
    });
    let job = &run.file.job;
    let mut previews = Vec::new();
    for (position, step) in job.steps.iter().enumerate() {
        let after = job
            .before(position)
            .iter()
            .map(|&before| job.steps[before].name.clone())
            .collect();
        let mut preview = StepPreview {
            name: step.name.clone(),
            after,
            ..StepPreview::default()
        };
        if let Err(cause) = examine(&run, position, slots, &mut preview)
            .await
            .at(|| run.file.place(position))
        {
            if may_yet_be_made(&run, position, &cause) {
                preview
                    .warnings
                    .push(format!("unless an earlier step sees to it: {cause}"));
            } else {
                preview.error = Some(cause.message);
            }
        }
        previews.push(preview);
    }
    Ok(previews)
}

/// Whether something is missing that this step's own SQL, or an earlier step, could create.
fn may_yet_be_made(run: &Run, position: usize, cause: &partwise_common::Error) -> bool {
    let job = &run.file.job;
    let says = |words: &[&str]| words.iter().any(|word| cause.message.contains(word));
    let earlier = || {
        job.ancestors(position)
            .into_iter()
            .chain(job.steps[position].sql.as_ref().map(|_| position))
            .map(|at| &job.steps[at])
    };
    let defines = |sql: &String| {
        ["create", "alter", "rename", "call"]
            .iter()
            .any(|word| sql.to_lowercase().contains(word))
    };
    let changes_schemas = earlier().any(|step| {
        step.runs_programs() || partwise_common::job::listed(&step.sql).iter().any(defines)
    });
    let makes_files = earlier().any(|step| {
        step.runs_programs()
            || !step.process.is_empty()
            || step.write.iter().any(|write| write.file.is_some())
    });
    let missing = says(&[
        "has no table",
        "has no column",
        "not exist",
        "n't exist",
        "no such",
        "Unknown column",
        "there is no file",
        "NOT NULL",
    ]);
    cause.class == Class::Permanent
        && (changes_schemas
            && missing
            && !says(&["cannot connect", "the header has", "`columns`, which"])
            || changes_schemas && says(&["there is no file"])
            || makes_files && says(&["no file matches", "missing or empty"]))
}

async fn examine(
    run: &Arc<Run>,
    position: usize,
    slots: usize,
    preview: &mut StepPreview,
) -> Result<()> {
    let mut sessions = Sessions::default();
    sessions
        .open(run, &run.file.job.steps[position], &Notice::default())
        .await?;
    let plan = Plan::compile(run.clone(), position, None, &mut sessions).await?;
    preview.warnings.clone_from(&plan.warnings);
    if let Some(target) = &mut sessions.target {
        check_ledger(target).await?;
    }
    rehearse(&plan, &mut sessions).await?;
    let (layout, scopes) = crate::planning::partitions(&plan, &mut sessions, slots).await?;
    for scope in scopes.iter().take(SHOWN) {
        let rows = match (scope, plan.keyset()) {
            (Scope::Keys(_), _) if layout.dense && layout.rows > Some(1_000_000) => {
                layout.rows.map(|rows| rows / scopes.len() as u64)
            }
            (Scope::Keys(range), Some(keyset)) => {
                Some(keyset.count(sessions.walked()?, range).await?)
            }
            _ => None,
        };
        let bytes = if let Scope::Files(files) = scope {
            Some(files.iter().map(|file| file.bytes).sum())
        } else {
            None
        };
        preview.ranges.push(RangePreview {
            range: scope.to_string(),
            rows,
            bytes,
        });
    }
    let counted = preview
        .ranges
        .iter()
        .map(|range| range.rows)
        .sum::<Option<u64>>();
    let estimate = layout
        .rows
        .or(counted.map(|rows| rows * scopes.len() as u64 / SHOWN as u64));
    preview.partitions = scopes.len();
    preview.rows = if scopes.len() <= SHOWN {
        counted
    } else {
        estimate
    };
    sessions.close().await;
    Ok(())
}

/// EXPLAIN checks names, types and privileges, and runs nothing.
async fn explain(database: &mut Database, sql: &str) -> Result<()> {
    database.execute(&format!("EXPLAIN {sql}")).await.map(drop)
}

async fn check_ledger(target: &mut Database) -> Result<()> {
    let name = target.address().name.clone();
    let definition = ledger::definition(target.dialect());
    if target.find_table(ledger::TABLE).await?.is_some() {
        return explain(target, &format!("UPDATE {} SET seq = seq", ledger::TABLE)).await;
    }
    let may_create = match target.dialect() {
        Dialect::Postgres => {
            target
                .truth("SELECT has_schema_privilege(current_schema(), 'CREATE')")
                .await?
                .0
        }
        Dialect::MySql { .. } => target.query("SHOW GRANTS").await?.iter().any(|row| {
            ["ALL PRIVILEGES", "CREATE"]
                .iter()
                .any(|right| row[0].to_string().contains(right))
        }),
        Dialect::Sqlite => true,
    };
    if !may_create {
        bail!(
            Permanent,
            "this account may not create {} in database {name}. Ask an administrator to run:\n{definition};",
            ledger::TABLE
        );
    }
    Ok(())
}

/// Has the databases look over every statement that the step would send.
async fn rehearse(plan: &Plan, sessions: &mut Sessions) -> Result<()> {
    let params = &plan.run.params;
    let flow = match &plan.work {
        Work::Command(arguments) => return plan.arguments(arguments).map(drop),
        Work::Assert(query) => return explain(sessions.walked()?, query).await,
        Work::Sql {
            statements, keyset, ..
        } => {
            let database = sessions.walked()?;
            for statement in statements
                .iter()
                .take_while(|statement| statement.changes_rows())
            {
                let sql = statement.render(|placeholder| match (placeholder, keyset) {
                    (Placeholder::Range(alias), Some(keyset)) => {
                        Ok(keyset.condition(&Range::default(), alias))
                    }
                    (other, _) => plan::parameter(&other, database.dialect(), params),
                })?;
                explain(database, &sql).await?;
            }
            return Ok(());
        }
        Work::Rows(flow) => flow,
    };
    if let Source::Table(table) = &flow.source {
        let items: Vec<String> = table.shape().0.into_iter().map(|(sql, _)| sql).collect();
        explain(
            sessions.walked()?,
            &format!(
                "SELECT {} {}",
                items.join(", "),
                table.keyset.rest(&Range::default())
            ),
        )
        .await?;
    }
    let Some(target) = sessions
        .target
        .as_mut()
        .filter(|_| !plan.step().has_free_columns())
    else {
        return Ok(());
    };
    let dialect = target.dialect();
    for (index, to) in flow.destinations.iter().enumerate() {
        let columns = if let Sink::Aggregates { outputs, .. } = &flow.sink {
            &outputs[index].1
        } else {
            &flow.columns
        };
        let statements = match to.bind(columns, params)? {
            Writer::Sql(statements, _) => {
                let unknown = |placeholder: Placeholder<'_>| {
                    plan::parameter(&placeholder, dialect, params).or(Ok("NULL".into()))
                };
                statements
                    .iter()
                    .filter(|statement| statement.changes_rows())
                    .map(|statement| statement.render(unknown))
                    .collect::<Result<_>>()?
            }
            Writer::Table(bound) => {
                let table = &bound.change.table.sql;
                let change = &bound.change;
                let names: Vec<String> = change
                    .columns
                    .iter()
                    .map(|column| dialect.quote(&column.name))
                    .collect();
                let overriding = if dialect == Dialect::Postgres {
                    "OVERRIDING SYSTEM VALUE"
                } else {
                    ""
                };
                let insert = format!(
                    "INSERT INTO {table} ({}) {overriding} VALUES ({})",
                    names.join(", "),
                    vec!["NULL"; names.len()].join(", ")
                );
                let update = format!("UPDATE {table} SET {0} = {0}", names[names.len() - 1]);
                let delete = format!(
                    "DELETE FROM {table} WHERE {}",
                    plan::fragment(
                        to.write.filter.as_deref().unwrap_or("1 = 0"),
                        dialect,
                        params
                    )?
                );
                let needed = [
                    (insert, change.inserts),
                    (update, !change.folds.is_empty()),
                    (delete, to.write.mode == Mode::Replace),
                ];
                needed
                    .into_iter()
                    .filter(|(_, needed)| *needed)
                    .map(|(sql, _)| sql)
                    .collect::<Vec<_>>()
            }
        };
        for sql in statements {
            explain(target, &sql).await.or_else(|cause| {
                if cause.class == Class::BadRow {
                    Ok(())
                } else {
                    Err(cause)
                }
            })?;
        }
    }
    Ok(())
}
