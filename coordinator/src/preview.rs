//! `partwise plan`: what a run would do, and what would fail, found without writing anything.

use std::sync::Arc;

use partwise_base::{Class, Context, Notice, Result, bail};
use partwise_job::{Job, JobFile, Mode, Params, Step, Work};
use partwise_plan::{
    BoundJob, Destination, Flow, Input, Operation, Scope, Sessions, Stage, StepPlan, fragment,
    parameter,
};
use partwise_protocol::notes::Notebook;
use partwise_protocol::receipts::Book;
use partwise_sql::{ColumnInfo, Database, Dialect, Range, Writer, ledger};
use partwise_syntax::Placeholder;
use serde::Serialize;

use crate::connections::{self, Connections};
use crate::programs::check_programs;
use crate::rehearsal::Rehearsal;

/// Partitions whose rows are counted and shown.
const SHOWN: usize = 20;

#[derive(Debug, Default, Serialize)]
pub struct StepPreview {
    pub name: String,
    /// Where the job has several values for a parameter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub params: Option<serde_json::Value>,
    pub after: Vec<String>,
    pub partitions: usize,
    pub rows: Option<u64>,
    /// The first few.
    pub ranges: Vec<RangePreview>,
    /// The statements that make the tables of `create = true`.
    pub creates: Vec<String>,
    /// The most that its slots have open at once, by database.
    pub connections: Connections,
    pub warnings: Vec<String>,
    pub error: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct RangePreview {
    pub range: String,
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
}

/// What the job file alone says of its steps, which have passed its checks.
pub fn outline(job: &Job) -> Vec<StepPreview> {
    let outline = |step: &Step| StepPreview {
        name: step.name.clone(),
        after: step
            .after
            .iter()
            .map(|&it| job.steps[it].name.clone())
            .collect(),
        ..StepPreview::default()
    };
    job.steps.iter().map(outline).collect()
}

/// `runs_here` says that the workers would be this process's own.
pub async fn preview(
    file: JobFile,
    params: Params,
    slots: usize,
    runs_here: bool,
) -> Result<Vec<StepPreview>> {
    let mut previews = outline(&file.job);
    let order = file.job.order.clone();
    let mut rehearsal = Rehearsal::new(file, params);
    for position in order {
        let preview = &mut previews[position];
        let job = rehearsal.job_for(position);
        let step = job.step(position);
        preview.connections = connections::of_step(step, slots);
        let examined = match step.work {
            Work::Set(_) => rehearsal
                .set(position)
                .await
                .map(|it| preview.warnings = it),
            _ => examine(&job, position, slots, preview).await,
        };
        match examined.at(|| job.file.place(position)) {
            Ok(()) => {}
            Err(cause) if rehearsal.may_yet_be_made(position, &cause) => preview
                .warnings
                .push(format!("unless an earlier step sees to it: {cause}")),
            Err(cause) => preview.error = Some(cause.message),
        }
        match check_programs(&job, step).at(|| job.file.place(position)) {
            Ok(()) => {}
            Err(cause) if !runs_here => preview
                .warnings
                .push(format!("unless the workers have it: {cause}")),
            Err(cause) if rehearsal.may_yet_have_programs(position) => preview
                .warnings
                .push(format!("unless an earlier step sees to it: {cause}")),
            Err(cause) => _ = preview.error.get_or_insert(cause.message),
        }
    }
    Ok(previews)
}

async fn examine(
    job: &Arc<BoundJob>,
    position: usize,
    slots: usize,
    preview: &mut StepPreview,
) -> Result<()> {
    let mut sessions = Sessions::open(job, job.step(position), &Notice::default()).await?;
    let (mut plan, _) = StepPlan::compile(job, position, None, &mut sessions).await?;
    preview.warnings.clone_from(&plan.warnings);
    if let Some(target) = sessions
        .target
        .as_mut()
        .filter(|_| plan.step().ledger().is_some())
    {
        check_ledger(target).await?;
        for table in plan.new_tables() {
            if !target.may_create_tables().await? {
                bail!(
                    Permanent,
                    "table {} is missing, and this account may not create it",
                    table.name
                );
            }
            preview.creates.extend(target.definition(table)?);
        }
    }
    narrow_to_mark(&mut plan, &mut sessions, preview).await?;
    rehearse(&plan, &mut sessions).await?;

    let (layout, scopes) = crate::planning::cut_scan(&plan, &mut sessions, slots).await?;
    if plan.step().once().is_some() {
        let note = "these are all the files that match; a run leaves out those that it has loaded";
        preview.warnings.push(note.into());
    }
    let is_huge_and_even = layout.dense && layout.rows > Some(1_000_000);
    for scope in scopes.iter().take(SHOWN) {
        let mut shown = RangePreview {
            range: scope.to_string(),
            rows: None,
            bytes: None,
        };
        match (scope, plan.keyset()) {
            (Scope::Keys(_), _) if is_huge_and_even => {
                shown.rows = layout.rows.map(|rows| rows / scopes.len() as u64)
            }
            (Scope::Keys(range), Some(keyset)) => {
                shown.rows = Some(keyset.count(sessions.partitioned()?, range).await?)
            }
            (Scope::Slices(_), _) => shown.bytes = Some(scope.bytes()),
            (Scope::Files(files), _) => {
                shown.bytes = Some(files.iter().map(|file| file.bytes).sum())
            }
            _ => {}
        }
        preview.ranges.push(shown);
    }
    preview.partitions = scopes.len();
    preview.rows = preview.ranges.iter().map(|range| range.rows).sum();
    if scopes.len() > SHOWN {
        let scaled = preview
            .rows
            .map(|rows| rows * scopes.len() as u64 / SHOWN as u64);
        preview.rows = layout.rows.or(scaled);
    }
    sessions.close().await;
    Ok(())
}

/// With `since`, only the rows beyond the mark are shown, where the target has that.
async fn narrow_to_mark(
    plan: &mut StepPlan,
    sessions: &mut Sessions,
    preview: &mut StepPreview,
) -> Result<()> {
    if plan.step().since().is_none() {
        return Ok(());
    }
    let notebook = Notebook::of(&plan.job, plan.step())?;
    let Some(target) = &mut sessions.target else {
        let note = "these are all the rows that match; a run takes those beyond its mark";
        preview.warnings.push(note.into());
        return Ok(());
    };
    if ledger::exists(target).await?
        && let Some(head) = notebook.head(&mut Book::Ledger(target)).await?
        && let Some(bound) = head.value.mark
        && let Operation::Rows(flow) = &mut plan.operation
        && let Input::Table(table) = &mut flow.input
        && let Some(mark) = &table.mark
    {
        table.keyset = table.keyset.narrowed(&mark.beyond(&table.keyset, &bound));
    }
    Ok(())
}

/// EXPLAIN checks names, types and privileges, and runs nothing.
async fn explain(database: &mut Database, sql: &str) -> Result<()> {
    database.execute(&format!("EXPLAIN {sql}")).await.map(drop)
}

async fn check_ledger(target: &mut Database) -> Result<()> {
    target.check_writable().await?;
    if ledger::exists(target).await? {
        return explain(target, &format!("UPDATE {} SET seq = seq", ledger::TABLE)).await;
    }
    if !target.may_create_tables().await? {
        let setup = ledger::setup(target).await?;
        bail!(
            Permanent,
            "this account may not create {} in database {}. Ask an administrator to run:\n{setup}",
            ledger::TABLE,
            target.address().name
        );
    }
    Ok(())
}

/// Has the databases look over every statement that the step would send.
async fn rehearse(plan: &StepPlan, sessions: &mut Sessions) -> Result<()> {
    match &plan.operation {
        Operation::Command(arguments) => plan.job.arguments(arguments).map(drop),
        Operation::Set(_) => Ok(()),
        Operation::Assert(query) => explain(sessions.partitioned()?, query).await,
        Operation::Rows(flow) => rehearse_flow(plan, flow, sessions).await,
        Operation::Sql(sql) => {
            let database = sessions.partitioned()?;
            let dialect = &*database.dialect();
            // Any other statement may make what the later ones need.
            for statement in sql.statements.iter().take_while(|it| it.changes_rows()) {
                let text = sql.render(statement, &Range::default(), dialect, &plan.job)?;
                explain(database, &text).await?;
            }
            Ok(())
        }
    }
}

async fn rehearse_flow(plan: &StepPlan, flow: &Flow, sessions: &mut Sessions) -> Result<()> {
    if let Some(table) = plan.table_source() {
        let (items, _) = table.select_list();
        let items: Vec<String> = items.into_iter().map(|(sql, _)| sql).collect();
        let select = format!(
            "SELECT {} {}",
            items.join(", "),
            table.keyset.rest(&Range::default())
        );
        explain(sessions.partitioned()?, &select).await?;
    }
    if let Some(moving) = &flow.moving {
        let source = sessions.partitioned()?;
        source.check_writable().await?;
        let table = &moving.table.sql;
        let for_update = source.dialect().traits().for_update;
        explain(source, &format!("SELECT 1 FROM {table}{for_update}")).await?;
        explain(source, &format!("DELETE FROM {table}")).await?;
    }
    let lookups = flow.stages.iter().filter_map(|stage| match stage {
        Stage::Lookup(lookup) => Some(lookup),
        _ => None,
    });
    for (lookup, database) in lookups.zip(&mut sessions.lookups) {
        let select = lookup.select_all(&*database.dialect());
        let items: Vec<String> = select.items.into_iter().map(|(sql, _)| sql).collect();
        explain(
            database,
            &format!("SELECT {} {}", items.join(", "), select.rest),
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
    for (to, columns) in flow.writers() {
        for sql in writer_statements(to, columns, &*target.dialect(), &plan.job)? {
            match explain(target, &sql).await {
                // The NULLs that stand in for values are at fault.
                Err(cause) if cause.class == Class::BadRow => {}
                outcome => outcome?,
            }
        }
    }
    Ok(())
}

/// Statements that need the same rights as a writer's own.
fn writer_statements(
    to: &Destination,
    columns: &[ColumnInfo],
    dialect: &dyn Dialect,
    job: &BoundJob,
) -> Result<Vec<String>> {
    let change = match to.bind(columns, &job.params)? {
        Writer::Table(target) => target.change,
        Writer::Sql(sql) => {
            let fill = |placeholder: &Placeholder| {
                parameter(placeholder, dialect, job).or(Ok("NULL".into()))
            };
            let changes = sql
                .statements
                .iter()
                .filter(|statement| statement.changes_rows());
            return changes.map(|statement| statement.render(fill)).collect();
        }
    };
    let table = &change.table.sql;
    let mut statements = Vec::new();
    if to.mode() == Mode::Verify {
        return Ok(vec![format!(
            "SELECT {} FROM {table}",
            dialect.column_list(&change.columns)
        )]);
    }
    if change.inserts || to.mode() == Mode::Mirror {
        let names = dialect.column_list(&change.columns);
        let nulls = vec!["NULL"; change.columns.len()].join(", ");
        let overriding = dialect.traits().overriding;
        statements.push(format!(
            "INSERT INTO {table} ({names}) {overriding} VALUES ({nulls})"
        ));
    }
    if let Some(last) = change.columns.last().filter(|_| !change.folds.is_empty()) {
        statements.push(format!(
            "UPDATE {table} SET {0} = {0}",
            dialect.quote(&last.name)
        ));
    }
    if let Some(write) = to
        .table_write()
        .filter(|write| matches!(write.mode, Mode::Replace | Mode::Mirror))
    {
        let filter = fragment(write.filter.as_deref().unwrap_or("1 = 0"), dialect, job)?;
        statements.push(format!("DELETE FROM {table} WHERE {filter}"));
    }
    Ok(statements)
}
