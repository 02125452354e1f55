//! A step, checked against its schemas and compiled into what both sides run.

mod destination;
mod file_source;
mod flow;
mod table_source;
mod usage;

use std::sync::Arc;

pub use destination::Destination;
pub use file_source::FileSource;
pub use flow::{Flow, Sink, Source};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
pub use table_source::TableSource;

use crate::database::{Address, Database, Dialect, Keyset, Notice, Placeholder, Statement};
use crate::files::Field;
use crate::job::{Params, Process, Step, Template, TemplatePlace, listed};
use crate::progress::Edge;
use crate::store::Run;
use crate::{Context, Result, bail, environment, error};

/// What planning found out, and every process must agree on. Its JSON is a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    /// The run's revision when the step was planned.
    pub revision: i64,
    /// The sum of the partitions' `Scope::tiling`.
    pub tiling: u32,
    /// An estimate.
    pub rows: Option<u64>,
    /// For a SQL step: how many of its statements count each row as written.
    pub writes: u64,
    /// Whether integer keys are so even that a width can stand for a count.
    pub dense: bool,
    /// After the greatest key.
    pub ceiling: Option<Edge>,
    /// The key, the order and the primary key that positions are values of.
    pub columns: Option<[Vec<String>; 3]>,
    /// The columns of files whose job names none.
    pub fields: Vec<Field>,
}

pub enum Work {
    Rows(Box<Flow>),
    /// `alone` statements commit by themselves, so they run outside the chunk's transaction.
    Sql {
        statements: Vec<Statement>,
        keyset: Option<Keyset>,
        alone: bool,
    },
    Assert(String),
    Command(Vec<String>),
}

pub struct Plan {
    pub run: Arc<Run>,
    pub position: usize,
    pub zone: TimeZone,
    pub work: Work,
    pub warnings: Vec<String>,
}

/// A step's connections. A step that reads and writes one database has two.
#[derive(Default)]
pub struct Sessions {
    pub source: Option<Database>,
    pub target: Option<Database>,
}

impl Run {
    pub fn address(&self, database: &str, step: Option<&Step>) -> Result<Address> {
        let job = &self.file.job;
        let url = job
            .databases
            .get(database)
            .ok_or_else(|| error!(Usage, "there is no database `{database}`"))?;
        let created = jiff::Timestamp::from_millisecond(self.created).unwrap_or_default();
        Ok(Address {
            name: database.into(),
            url: environment::expand(url).at(|| format!("database {database}"))?,
            folder: self.file.folder().into(),
            zone: job.zone()?.iana_name().unwrap_or("UTC").into(),
            offset: job.zone()?.to_offset(created).seconds(),
            lock_timeout: step.and_then(|step| step.lock_timeout).map(|span| span.0),
            // Only SQL can fill a new file, and a run that is merely planned has no number.
            create: self.id > 0 && step.is_some_and(|step| step.sql.is_some()),
        })
    }

    pub fn root(&self, delete: &crate::job::DeleteFile) -> Result<std::path::PathBuf> {
        Ok(self.file.folder().join(Template::of_params(
            &delete.root,
            TemplatePlace::Path,
            &self.params,
        )?))
    }

    /// Whether the step uses files, which only a process that sees the job's folder can.
    pub fn needs_folder(&self, step: &Step) -> bool {
        let job = &self.file.job;
        let is_file = |name| {
            self.address(name, None)
                .is_ok_and(|address| address.file().is_some())
        };
        step.read
            .as_ref()
            .is_some_and(|read| read.pattern().is_some())
            || step
                .process
                .iter()
                .any(|process| matches!(process, Process::Download(_) | Process::DeleteFile(_)))
            || job
                .source(step)
                .into_iter()
                .chain(job.target(step))
                .any(is_file)
    }
}

impl Sessions {
    /// Opens what the step needs, keeping the connections that already serve.
    pub async fn open(&mut self, run: &Run, step: &Step, notice: &Notice) -> Result<()> {
        let job = &run.file.job;
        let source = job.source(step).filter(|_| step.sql.is_none());
        for (session, name) in [
            (&mut self.source, source),
            (&mut self.target, job.target(step)),
        ] {
            let address = name.map(|name| run.address(name, Some(step))).transpose()?;
            *session = match (session.take(), address) {
                (Some(open), Some(address)) if *open.address() == address => {
                    Some(open.reporting_to(notice))
                }
                (_, Some(address)) => Some(Database::open(&address, notice).await?),
                (_, None) => None,
            };
        }
        Ok(())
    }

    pub async fn close(self) {
        for database in self.source.into_iter().chain(self.target) {
            database.close().await;
        }
    }

    /// The connection on which the step's key is walked.
    pub fn walked(&mut self) -> Result<&mut Database> {
        self.source
            .as_mut()
            .or(self.target.as_mut())
            .ok_or_else(|| error!(Permanent, "the step has no database"))
    }
}

/// One query or expression of the user's, with its parameters in place.
pub fn fragment(sql: &str, dialect: Dialect, params: &Params) -> Result<String> {
    let [statement] = &Statement::split(sql, dialect)[..] else {
        bail!(Permanent, "expected one query or expression, not {sql:?}")
    };
    statement.render(|placeholder| parameter(&placeholder, dialect, params))
}

pub fn parameter(
    placeholder: &Placeholder<'_>,
    dialect: Dialect,
    params: &Params,
) -> Result<String> {
    match placeholder {
        Placeholder::Name(name) => Ok(dialect.literal(
            params
                .get(name)
                .ok_or_else(|| error!(Permanent, ":{name} is no parameter"))?,
        )),
        Placeholder::Range(_) => bail!(Permanent, ":range belongs in a partitioned `sql` step"),
    }
}

fn statements(texts: &[String], dialect: Dialect) -> Result<Vec<Statement>> {
    let statements: Vec<Statement> = texts
        .iter()
        .flat_map(|text| Statement::split(text, dialect))
        .collect();
    if statements.iter().any(Statement::controls_transaction) {
        bail!(
            Permanent,
            "Partwise begins and ends each transaction itself; take out BEGIN, COMMIT and their kin"
        );
    }
    Ok(statements)
}

/// Refuses tables that cannot roll back, and returns the columns that are set in each of the others.
async fn assignments(
    statements: &[Statement],
    database: &mut Database,
) -> Result<Vec<(String, String)>> {
    let mut assigned = Vec::new();
    for statement in statements {
        for target in statement.targets() {
            let Some(table) = database.find_table(target.name).await? else {
                continue;
            };
            let mut columns = statement.assigned();
            columns.retain(|(owner, column)| {
                table.find(column).is_some()
                    && owner.is_none_or(|owner| {
                        target
                            .called
                            .iter()
                            .any(|name| name.eq_ignore_ascii_case(owner))
                    })
            });
            if !target.joined || !columns.is_empty() {
                destination::check_safe(&table)?;
            }
            assigned.extend(
                columns
                    .iter()
                    .map(|(_, column)| (table.sql.clone(), (*column).to_owned())),
            );
        }
    }
    Ok(assigned)
}

impl Plan {
    /// `layout` is the step's, once it has been planned.
    pub async fn compile(
        run: Arc<Run>,
        position: usize,
        layout: Option<&Layout>,
        sessions: &mut Sessions,
    ) -> Result<Self> {
        let step = &run.file.job.steps[position];
        let mut warnings = Vec::new();
        let work = if let Some(read) = &step.read {
            Work::Rows(Box::new(
                Flow::compile(&run, step, read, layout, sessions, &mut warnings).await?,
            ))
        } else if let Some(query) = &step.assert {
            Work::Assert(fragment(query, sessions.walked()?.dialect(), &run.params)?)
        } else if let Some(command) = &step.command {
            Work::Command(command.clone())
        } else {
            compile_sql(&run, step, layout, sessions.walked()?).await?
        };
        let mut plan = Self {
            zone: run.file.job.zone()?,
            run,
            position,
            work,
            warnings,
        };
        if let Some(keyset) = plan.keyset().filter(|keyset| {
            !keyset.indexed
                && plan
                    .step()
                    .read
                    .as_ref()
                    .is_none_or(|read| read.query.is_none())
        }) {
            let key = keyset
                .key
                .iter()
                .map(|column| plan.source_name(column))
                .collect::<Vec<_>>()
                .join(", ");
            plan.warnings.push(format!("the key ({key}) has no index, so each partition scans the whole table; add one, or use few partitions"));
        }
        Ok(plan)
    }

    pub fn step(&self) -> &Step {
        &self.run.file.job.steps[self.position]
    }

    /// What a column of the key is called in its table.
    pub fn source_name<'a>(&self, column: &'a crate::database::ColumnInfo) -> &'a str {
        let renamed = self
            .step()
            .read
            .as_ref()
            .is_some_and(|read| read.select.is_some());
        column
            .name
            .strip_prefix(table_source::HIDDEN)
            .filter(|_| renamed)
            .unwrap_or(&column.name)
    }

    pub fn keyset(&self) -> Option<&Keyset> {
        match &self.work {
            Work::Sql { keyset, .. } => keyset.as_ref(),
            Work::Rows(flow) => match &flow.source {
                Source::Table(table) => Some(&table.keyset),
                _ => None,
            },
            _ => None,
        }
    }

    /// A program's arguments, with parameters and variables in place.
    pub fn arguments(&self, arguments: &[String]) -> Result<Vec<String>> {
        arguments
            .iter()
            .map(|text| Template::of_params(text, TemplatePlace::Argument, &self.run.params))
            .collect()
    }
}

async fn compile_sql(
    run: &Run,
    step: &Step,
    layout: Option<&Layout>,
    database: &mut Database,
) -> Result<Work> {
    let dialect = database.dialect();
    let statements = statements(listed(&step.sql), dialect)?;
    let alone = statements
        .iter()
        .any(|statement| statement.runs_alone(dialect));
    if alone && (step.partition.is_some() || statements.iter().any(Statement::changes_rows)) {
        bail!(
            Permanent,
            "a statement here commits by itself, as DDL does in MySQL, so a crash could repeat the rows changed beside it; \
             give it a step of its own, without `partition`"
        );
    }
    for name in statements.iter().flat_map(Statement::names) {
        parameter(&Placeholder::Name(name), dialect, &run.params)?;
    }
    let assigned = assignments(&statements, database).await?;
    let Some(partition) = &step.partition else {
        return Ok(Work::Sql {
            statements,
            keyset: None,
            alone,
        });
    };
    let table = database
        .table(partition.table.as_deref().unwrap_or_default())
        .await?;
    for (index, statement) in statements
        .iter()
        .enumerate()
        .filter(|(_, statement)| statement.sweeps())
    {
        if let Some(target) = statement.targets().first()
            && database
                .find_table(target.name)
                .await?
                .is_some_and(|changed| changed.sql == table.sql)
        {
            bail!(
                Permanent,
                "statement {} has no :range, so the first chunk would change all of {}; add it to its WHERE",
                index + 1,
                table.name
            );
        }
    }
    let filter = partition
        .filter
        .as_ref()
        .map(|sql| fragment(sql, dialect, &run.params))
        .transpose()?;
    let keyset = table_source::keyset(&table, filter, step, layout, &assigned, dialect)?;
    Ok(Work::Sql {
        statements,
        keyset: Some(keyset),
        alone,
    })
}
