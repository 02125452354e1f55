//! What can be known to be wrong from the job file alone.

/// Each named key of a table, and whether it is present.
macro_rules! keys {
    ($table:expr; $($key:ident),+) => { &[$((stringify!($key), $table.$key.is_some())),+] };
}

mod each;
mod expressions;
mod file_read;
mod file_write;
mod in_step;
mod notify;
mod process;
mod read;
mod set;
mod write;

use partwise_base::{environment, suggest};
use partwise_syntax::{Engine, Statement};

use crate::keys::{JobKeys, StepKeys, listed};
use crate::{Now, RUN, Template, When, params};

const MISPLACED_RANGE: &str = ":range belongs in a partitioned `sql` step";

pub struct Fault {
    pub key: Vec<String>,
    pub cause: String,
}

type Checked = Result<(), Fault>;

/// The path to a key, for finding its line.
#[derive(Clone)]
struct At(Vec<String>);

impl At {
    fn key(&self, key: impl ToString) -> Self {
        Self([&self.0[..], &[key.to_string()]].concat())
    }

    fn fault(&self, cause: impl ToString) -> Fault {
        Fault {
            key: self.0.clone(),
            cause: cause.to_string(),
        }
    }

    fn refuse_if(&self, wrong: bool, cause: impl ToString) -> Checked {
        if wrong {
            Err(self.fault(cause))
        } else {
            Ok(())
        }
    }

    /// Refuses the first of some keys that is present.
    fn none_of(&self, keys: &[(&str, bool)], why: &str) -> Checked {
        match keys.iter().find(|(_, present)| *present) {
            Some((key, _)) => Err(self.key(key).fault(format!("`{key}` {why}"))),
            None => Ok(()),
        }
    }

    fn one_of(&self, what: &str, keys: &[(&str, bool)]) -> Checked {
        let names: Vec<String> = keys.iter().map(|(key, _)| format!("`{key}`")).collect();
        let present = keys.iter().filter(|(_, present)| *present).count();
        self.refuse_if(
            present != 1,
            format!("{what} needs exactly one of {}", names.join(", ")),
        )
    }
}

pub fn check(job: &JobKeys) -> Checked {
    let top = At(Vec::new());
    let zone = job
        .zone()
        .map_err(|error| top.key("timezone").fault(error))?;
    top.refuse_if(job.steps.is_empty(), "the job has no step; add a [[step]]")?;
    let is_outside = job.at_once.is_some_and(|runs| !(1..=1024).contains(&runs));
    top.key("at_once")
        .refuse_if(is_outside, "`at_once` is 1 to 1024")?;
    notify::check_stalled_after(job.stalled_after, &top)?;
    for (index, keys) in job.notify.iter().enumerate() {
        notify::check_notify(job, keys, &top.key("notify").key(index))?;
    }
    for (name, param) in &job.params {
        let at = top.key("params").key(name);
        at.refuse_if(name == "range", "`range` is taken; rename it")?;
        each::check_each(job, param, &zone, &at.key("each"))?;
        if let Some(default) = param.default.as_ref().map(ToString::to_string) {
            params::parse(
                param.kind,
                &default,
                Now::at(jiff::Timestamp::UNIX_EPOCH, &zone),
                &zone,
            )
            .map_err(|why| at.fault(format!("the default {default:?} {why}")))?;
        }
    }
    for (position, step) in job.steps.iter().enumerate() {
        let at = top.key("step").key(position);
        check_place(job, position, &at)?;
        if let Some(queries) = &step.set {
            set::check_names(job, position, queries, &at.key("set"))?;
        }
    }
    job.order().map_err(|position| {
        top.key("step")
            .key(position)
            .key("after")
            .fault("this step would wait for itself")
    })?;
    // Each step is checked in a job whose parameters are those that it can use.
    let mut its_job = job.clone();
    for (position, step) in job.steps.iter().enumerate() {
        let at = top.key("step").key(position);
        its_job.params = set::parameters_of(job, position);
        check_step(&its_job, step, &at)?;
        expressions::check_expressions(&its_job, step, &at)?;
    }
    Ok(())
}

/// A step's name, and the steps that it follows.
fn check_place(job: &JobKeys, position: usize, at: &At) -> Checked {
    let step = &job.steps[position];
    let is_second = job.position(&step.name) != Some(position);
    at.key("name")
        .refuse_if(is_second, "another step has this name")?;
    let fits = (1..=100).contains(&step.name.chars().count());
    at.key("name")
        .refuse_if(!fits, "a name has 1 to 100 characters")?;
    if let Some(name) = listed(&step.after)
        .iter()
        .find(|name| job.position(name).is_none())
    {
        let advice = suggest(name, job.steps.iter().map(|step| &step.name));
        return Err(at
            .key("after")
            .fault(format!("there is no step `{name}`; {advice}")));
    }
    let is_alone = step.when == When::Failure && job.after(position).is_empty();
    at.key("when").refuse_if(
        is_alone,
        "this step follows no other, so it would never run",
    )
}

fn check_step(job: &JobKeys, step: &StepKeys, at: &At) -> Checked {
    at.one_of("a step", keys!(step; read, sql, assert, command, set))?;
    let numbers = [
        ("attempts", step.attempts),
        ("max_running", step.max_running),
        ("rate", step.rate),
    ];
    at.none_of(
        &numbers.map(|(key, number)| (key, number == Some(0))),
        "must be at least 1",
    )?;
    let is_outside = step.chunk.is_some_and(|rows| !(1..1 << 40).contains(&rows));
    at.key("chunk")
        .refuse_if(is_outside, "`chunk` is 1 to 2^40")?;

    let handles_rows = [
        ("process", !step.process.is_empty()),
        ("write", !step.write.is_empty()),
    ];
    if let Some(path) = &step.rejects {
        let at = at.key("rejects");
        at.refuse_if(step.read.is_none(), "`rejects` needs `read`")?;
        file_write::check_rejects(job, step, path, &at)?;
    }
    if let Some(read) = &step.read {
        read::check_read(job, step, read, &at.key("read"))?;
        let goes_nowhere = step.process.is_empty() && step.write.is_empty();
        at.refuse_if(goes_nowhere, "the rows go nowhere; add [[step.write]]")?;
    } else if let Some(command) = &step.command {
        at.none_of(&handles_rows, "needs `read`")?;
        check_arguments(job, command, &at.key("command"))?;
    } else {
        at.none_of(&handles_rows, "needs `read`")?;
        check_database(job, job.source(step), at)?;
    }
    if let Some(sql) = &step.sql {
        check_script(job, step, sql.list(), &at.key("sql"))?;
    }
    if let Some(query) = &step.assert {
        check_query(job, job.source(step), query, &at.key("assert"))?;
    }
    for (name, query) in step.set.iter().flatten() {
        check_reading(job, job.source(step), query, &at.key("set").key(name))?;
    }
    if let Some((database, query)) = job.pause_while(step) {
        at.key("pause_while").refuse_if(
            step.set.is_some(),
            "a `set` has no chunks to hold back; put `pause_while` on the steps that follow it",
        )?;
        check_database(job, database, &at.key("pause_while"))?;
        check_query(job, database, query, &at.key("pause_while"))?;
    }
    if let Some(partition) = &step.partition {
        read::check_partition(job, step, partition, &at.key("partition"))?;
    }
    for (index, process) in step.process.iter().enumerate() {
        process::check_process(job, step, process, &at.key("process").key(index))?;
    }
    write::check_writes(job, step, at)?;
    in_step::check(job, step, at)
}

fn check_database(job: &JobKeys, name: Option<&str>, at: &At) -> Checked {
    let known: Vec<&str> = job.databases.keys().map(String::as_str).collect();
    let cause = match name {
        Some(name) if known.contains(&name) => return Ok(()),
        _ if known.is_empty() => "the job has no database; add one under [databases]".into(),
        Some(name) => format!("there is no database `{name}`; {}", suggest(name, known)),
        None => format!("say which `database`: {}", known.join(" or ")),
    };
    Err(at.key("database").fault(cause))
}

fn engine_of(job: &JobKeys, database: Option<&str>) -> Option<Engine> {
    Engine::of_url(&environment::expand(job.databases.get(database?)?).ok()?)
}

/// Quoting differs by engine. Where the URL is not known here, the step's start checks again.
fn statements(
    job: &JobKeys,
    database: Option<&str>,
    texts: &[String],
    at: &At,
) -> Result<Vec<Statement>, Fault> {
    let mut statements = Vec::new();
    for text in texts {
        let split = match engine_of(job, database) {
            Some(engine) => Statement::split(text, engine),
            None => Statement::split(text, Engine::Postgres)
                .or_else(|_| Statement::split(text, Engine::MySql))
                .or_else(|_| Statement::split(text, Engine::Sqlite)),
        };
        statements.extend(split.map_err(|cause| at.fault(cause))?);
    }
    at.refuse_if(statements.is_empty(), "there is no statement here")?;
    at.refuse_if(
        statements.iter().any(Statement::controls_transaction),
        crate::OWN_TRANSACTION,
    )?;
    Ok(statements)
}

/// The same, for SQL in which every `:name` must be a parameter.
fn statements_of_params(
    job: &JobKeys,
    database: Option<&str>,
    texts: &[String],
    at: &At,
) -> Result<Vec<Statement>, Fault> {
    let statements = statements(job, database, texts, at)?;
    let unknown = statements
        .iter()
        .flat_map(Statement::names)
        .find(|name| !job.params.contains_key(*name));
    if let Some(name) = unknown
        && engine_of(job, database).is_some()
    {
        return Err(at.fault(format!(
            ":{name} is no parameter; {}",
            suggest(name, job.params.keys())
        )));
    }
    Ok(statements)
}

fn check_script(job: &JobKeys, step: &StepKeys, texts: &[String], at: &At) -> Checked {
    let statements = statements_of_params(job, job.source(step), texts, at)?;
    match (
        statements.iter().any(Statement::uses_range),
        &step.partition,
    ) {
        (true, None) => Err(at.fault(":range needs `partition = { table = … }`")),
        (false, Some(_)) => Err(at.fault(
            "no statement uses :range, so each chunk would repeat the whole work; add WHERE :range",
        )),
        _ => Ok(()),
    }
}

fn check_query(job: &JobKeys, database: Option<&str>, text: &str, at: &At) -> Checked {
    let statements = statements_of_params(job, database, &[text.into()], at)?;
    at.refuse_if(
        statements.iter().any(Statement::uses_range),
        MISPLACED_RANGE,
    )
}

/// For a query that may run any number of times, also under `plan` and `try`.
fn check_reading(job: &JobKeys, database: Option<&str>, text: &str, at: &At) -> Checked {
    check_query(job, database, text, at)?;
    let statements = statements(job, database, &[text.into()], at)?;
    at.refuse_if(
        statements.len() > 1 || !statements.iter().all(Statement::is_a_query),
        "this must be one query that only reads; change rows in a step with `sql`",
    )
}

fn check_arguments(job: &JobKeys, arguments: &[String], at: &At) -> Checked {
    at.refuse_if(
        arguments.is_empty(),
        "name a program, as in [\"python3\", \"tidy.py\"]",
    )?;
    arguments
        .iter()
        .try_for_each(|text| check_template(job, text, at))
}

/// For a template in which every `{name}` must be a parameter.
fn check_template(job: &JobKeys, text: &str, at: &At) -> Checked {
    check_names(text, |name| job.params.contains_key(name), at)
}

/// For a path that a step writes to, which may also have the run's number.
fn check_output_path(job: &JobKeys, text: &str, at: &At) -> Checked {
    check_names(
        text,
        |name| name == RUN || job.params.contains_key(name),
        at,
    )
}

fn check_names(text: &str, is_known: impl Fn(&str) -> bool, at: &At) -> Checked {
    match Template::parse(text).names().find(|name| !is_known(name)) {
        Some(name) => Err(at.fault(format!(
            "{{{name}}} is no parameter; write {{{{{name}}}}} for the braces themselves"
        ))),
        None => Ok(()),
    }
}

fn check_delimiter(delimiter: Option<char>, at: &At) -> Checked {
    let is_unfit =
        |mark: char| !mark.is_ascii() || mark.is_alphanumeric() || "\"\r\n\0".contains(mark);
    let cause = "`delimiter` is one ASCII mark other than a quote or a line end";
    at.key("delimiter")
        .refuse_if(delimiter.is_some_and(is_unfit), cause)
}
