//! What can be known to be wrong from the job file alone.

use partwise_data::aggregate::Function;

use super::grouping::{self, Grouping};
use super::*;
use crate::database::{Dialect, Statement};

pub const MOST_PARTITIONS: u64 = 1_000_000;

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

    fn refuse(&self, wrong: bool, cause: impl ToString) -> Checked {
        if wrong {
            Err(self.fault(cause))
        } else {
            Ok(())
        }
    }

    /// Refuses the first of some keys that is present.
    fn none_of(&self, keys: &[(&str, bool)], why: &str) -> Checked {
        keys.iter()
            .try_for_each(|(key, present)| self.key(key).refuse(*present, format!("`{key}` {why}")))
    }

    fn one_of(&self, what: &str, keys: &[(&str, bool)]) -> Checked {
        let names = keys
            .iter()
            .map(|(key, _)| format!("`{key}`"))
            .collect::<Vec<_>>()
            .join(", ");
        let present = keys.iter().filter(|(_, present)| *present).count();
        self.refuse(present != 1, format!("{what} needs exactly one of {names}"))
    }
}

/// Each named key of a table, and whether it is present.
macro_rules! keys {
    ($table:expr; $($key:ident),+) => { &[$((stringify!($key), $table.$key.is_some())),+] };
}

pub(super) fn check(job: &Job) -> Checked {
    let top = At(Vec::new());
    let zone = job
        .zone()
        .map_err(|error| top.key("timezone").fault(error))?;
    top.refuse(job.steps.is_empty(), "the job has no step; add a [[step]]")?;
    for (name, param) in &job.params {
        let Some(default) = param.default.as_ref().map(Scalar::to_string) else {
            continue;
        };
        super::params::parse(param.kind, &default, jiff::Timestamp::now(), &zone).map_err(
            |why| {
                top.key("params")
                    .key(name)
                    .fault(format!("the default {default:?} {why}"))
            },
        )?;
    }
    top.key("params").key("range").refuse(
        job.params.contains_key("range"),
        "`range` is taken; rename it",
    )?;
    for (index, step) in job.steps.iter().enumerate() {
        let at = top.key("step").key(index);
        at.key("name").refuse(
            job.position(&step.name) != Some(index),
            "another step has this name",
        )?;
        at.key("name").refuse(
            !(1..=100).contains(&step.name.chars().count()),
            "a name has 1 to 100 characters",
        )?;
        for name in listed(&step.after)
            .iter()
            .filter(|name| job.position(name).is_none())
        {
            let advice = suggest(name, job.steps.iter().map(|step| step.name.as_str()));
            at.key("after")
                .refuse(true, format!("there is no step `{name}`; {advice}"))?;
        }
        at.key("after").refuse(
            job.ancestors(index).contains(&index),
            "this step would wait for itself",
        )?;
        let alone = step.when == When::Failure && job.before(index).is_empty();
        at.key("when")
            .refuse(alone, "this step follows no other, so it would never run")?;
        check_step(job, step, &at)?;
    }
    Ok(())
}

fn check_step(job: &Job, step: &Step, at: &At) -> Checked {
    at.one_of("a step", keys!(step; read, sql, assert, command))?;
    let numbers = [
        ("attempts", step.attempts),
        ("max_running", step.max_running),
        ("rate", step.rate),
    ];
    at.none_of(
        &numbers.map(|(key, number)| (key, number == Some(0))),
        "must be at least 1",
    )?;
    at.key("chunk").refuse(
        step.chunk.is_some_and(|rows| rows == 0 || rows >> 40 > 0),
        "`chunk` is 1 to 2^40",
    )?;
    if let Some(read) = &step.read {
        check_read(job, step, read, &at.key("read"))?;
        at.refuse(
            step.process.is_empty() && step.write.is_empty(),
            "the rows go nowhere; add [[step.write]]",
        )?;
    } else {
        at.none_of(
            &[
                ("process", !step.process.is_empty()),
                ("write", !step.write.is_empty()),
            ],
            "needs `read`",
        )?;
        match &step.command {
            Some(command) => check_arguments(job, command, &at.key("command"))?,
            None => check_database(job, job.source(step), at)?,
        }
    }
    if let Some(sql) = &step.sql {
        let ranges = check_sql(job, job.source(step), sql.list(), true, &at.key("sql"))?;
        at.key("sql").refuse(
            ranges && step.partition.is_none(),
            ":range needs `partition = { table = … }`",
        )?;
        let repeats =
            "no statement uses :range, so each chunk would repeat the whole work; add WHERE :range";
        at.key("sql")
            .refuse(!ranges && step.partition.is_some(), repeats)?;
    }
    if let Some(query) = &step.assert {
        check_query(job, job.source(step), query, &at.key("assert"))?;
    }
    if let Some((database, query)) = job.pause_while(step) {
        check_database(job, database, &at.key("pause_while"))?;
        check_query(job, database, query, &at.key("pause_while"))?;
    }
    if let Some(partition) = &step.partition {
        check_partition(job, step, partition, &at.key("partition"))?;
    }
    for (index, process) in step.process.iter().enumerate() {
        check_process(job, process, &at.key("process").key(index))?;
    }
    for (index, write) in step.write.iter().enumerate() {
        check_write(job, step, write, &at.key("write").key(index))?;
    }
    Ok(())
}

fn check_database(job: &Job, name: Option<&str>, at: &At) -> Checked {
    let known = || job.databases.keys().map(String::as_str);
    let cause = match name {
        Some(name) if job.databases.contains_key(name) => return Ok(()),
        _ if job.databases.is_empty() => {
            "the job has no database; add one under [databases]".into()
        }
        Some(name) => format!("there is no database `{name}`; {}", suggest(name, known())),
        None => format!(
            "say which `database`: {}",
            known().collect::<Vec<_>>().join(" or ")
        ),
    };
    Err(at.key("database").fault(cause))
}

/// Returns whether any statement uses `:range`.
fn check_sql(
    job: &Job,
    database: Option<&str>,
    texts: &[String],
    only_params: bool,
    at: &At,
) -> Result<bool, Fault> {
    // Quoting differs by dialect. If the URL is not known here, the step's start checks again.
    let url = database.and_then(|name| crate::environment::expand(job.databases.get(name)?).ok());
    let dialect = url.and_then(|url| Dialect::of(&url, 0));
    let statements: Vec<Statement> = texts
        .iter()
        .flat_map(|text| Statement::split(text, dialect.unwrap_or(Dialect::Postgres)))
        .collect();
    at.refuse(statements.is_empty(), "there is no statement here")?;
    for statement in &statements {
        let control = "Partwise begins and ends each transaction itself; take out BEGIN, COMMIT and their kin";
        at.refuse(statement.controls_transaction(), control)?;
        for name in statement
            .names()
            .filter(|name| only_params && dialect.is_some() && !job.params.contains_key(*name))
        {
            at.refuse(
                true,
                format!(
                    ":{name} is no parameter; {}",
                    suggest(name, job.params.keys().map(String::as_str))
                ),
            )?;
        }
    }
    Ok(statements.iter().any(Statement::uses_range))
}

fn check_query(job: &Job, database: Option<&str>, text: &str, at: &At) -> Checked {
    at.refuse(
        check_sql(job, database, &[text.into()], true, at)?,
        ":range belongs in a partitioned `sql` step",
    )
}

fn check_arguments(job: &Job, arguments: &[String], at: &At) -> Checked {
    at.refuse(
        arguments.is_empty(),
        "name a program, as in [\"python3\", \"tidy.py\"]",
    )?;
    for template in arguments.iter().map(|text| Template::parse(text)) {
        for name in template
            .names()
            .filter(|name| !job.params.contains_key(*name))
        {
            at.refuse(
                true,
                format!(
                    "{{{name}}} is no parameter; write {{{{{name}}}}} for the braces themselves"
                ),
            )?;
        }
    }
    Ok(())
}

fn check_read(job: &Job, step: &Step, read: &Read, at: &At) -> Checked {
    at.one_of("`read`", keys!(read; table, query, files, paths))?;
    if read.files.is_none() {
        at.none_of(
            keys!(read; encoding, delimiter, decimal, trim, header),
            "needs `files`",
        )?;
        at.none_of(
            &[("columns", !read.columns.is_empty())],
            "needs `files`; for a table, use `select`",
        )?;
    }
    if read.table.is_none() {
        at.none_of(
            &[
                ("select", read.select.is_some()),
                ("where", read.filter.is_some()),
            ],
            "needs `table`",
        )?;
    }
    let Some(pattern) = read.pattern() else {
        check_database(job, job.source(step), at)?;
        let keyed = step
            .partition
            .as_ref()
            .is_some_and(|partition| partition.by.is_some());
        at.refuse(
            read.query.is_some() && !keyed,
            "a `query` needs `partition.by`, one of its output columns",
        )?;
        let mut texts = listed(&read.select)
            .iter()
            .chain(&read.filter)
            .chain(&read.query);
        return texts.try_for_each(|text| check_query(job, job.source(step), text, at));
    };
    check_arguments(job, &[pattern.into()], at)?;
    crate::files::encoding(read).map_err(|error| at.key("encoding").fault(error))?;
    check_delimiter(read.delimiter, at)?;
    at.key("decimal").refuse(
        !matches!(read.decimal, None | Some('.' | ',')),
        "`decimal` is \".\" or \",\"",
    )?;
    for (name, column) in &read.columns {
        let at = at.key("columns").key(name);
        let unplaced =
            read.header == Some(false) && !matches!(column.from, Some(Place::Position(_)));
        at.refuse(
            unplaced,
            "with `header = false`, `from` is a position, counted from 1",
        )?;
        let timed = matches!(column.kind, Type::Date | Type::Timestamp);
        at.refuse(
            column.format.is_some() && !timed,
            "`format` needs `type = \"date\"` or \"timestamp\"",
        )?;
        if let Some(keep) = &column.keep {
            regex::Regex::new(keep)
                .map_err(|error| at.fault(format!("`keep` is not a pattern: {error}")))?;
        }
    }
    at.key("header").refuse(
        read.header == Some(false) && read.columns.is_empty(),
        "`header = false` needs `columns`",
    )
}

fn check_delimiter(delimiter: Option<char>, at: &At) -> Checked {
    let wrong = delimiter.is_some_and(|mark| {
        !mark.is_ascii() || mark.is_alphanumeric() || "\"\r\n\0".contains(mark)
    });
    at.key("delimiter").refuse(
        wrong,
        "`delimiter` is one ASCII mark other than a quote or a line end",
    )
}

fn check_partition(job: &Job, step: &Step, partition: &Partition, at: &At) -> Checked {
    let forms = keys!(partition; count, size, every);
    at.refuse(
        forms.iter().filter(|form| form.1).count() > 1,
        "give only one of `count`, `size` and `every`",
    )?;
    let outside = partition
        .count
        .is_some_and(|count| !(1..=MOST_PARTITIONS).contains(&count));
    at.key("count")
        .refuse(outside, format!("`count` is 1 to {MOST_PARTITIONS}"))?;
    at.key("size")
        .refuse(partition.size == Some(0), "`size` must be at least 1")?;
    at.key("by").refuse(
        partition.by.as_ref().is_some_and(|by| by.list().is_empty()),
        "`by` names no column",
    )?;
    let Some(read) = &step.read else {
        at.refuse(
            step.sql.is_none(),
            "only steps with `read` or `sql` have partitions",
        )?;
        at.refuse(
            partition.table.is_none(),
            "name the `table` that :range walks",
        )?;
        return partition
            .filter
            .iter()
            .try_for_each(|text| check_query(job, job.source(step), text, at));
    };
    at.none_of(
        &[
            ("table", partition.table.is_some()),
            ("where", partition.filter.is_some()),
        ],
        "goes in `read`",
    )?;
    match read.pattern() {
        Some(_) => at.none_of(
            keys!(partition; by, size, every),
            "does not apply to files; `count` does",
        ),
        None => Ok(()),
    }
}

fn check_process(job: &Job, process: &Process, at: &At) -> Checked {
    let concurrency = match process {
        Process::Exec(arguments) => return check_arguments(job, arguments, at),
        Process::Rust(_) => None,
        Process::Download(download) => download.concurrency,
        Process::DeleteFile(delete) => {
            check_arguments(job, std::slice::from_ref(&delete.root), at)?;
            delete.concurrency
        }
        Process::Http(http) => {
            let method = http.method.as_deref().unwrap_or("GET");
            at.refuse(
                method.is_empty() || !method.bytes().all(|b| b.is_ascii_alphabetic()),
                "`method` is no HTTP method",
            )?;
            let unrooted = http
                .into
                .values()
                .any(|pointer| !pointer.is_empty() && !pointer.starts_with('/'));
            at.refuse(
                unrooted,
                "a JSON pointer in `into` starts with a slash, as in \"/data/rate\"",
            )?;
            http.concurrency
        }
    };
    at.refuse(
        concurrency.is_some_and(|count| !(1..=1024).contains(&count)),
        "`concurrency` is 1 to 1024",
    )
}

fn check_write(job: &Job, step: &Step, write: &Write, at: &At) -> Checked {
    at.one_of("a writer", keys!(write; table, sql, file))?;
    at.refuse(
        write.aggregates() != step.aggregates(),
        "a step has row writers or aggregates, not both",
    )?;
    let one_target = "a step writes to one database, or to files, so that a chunk is one transaction; add a step";
    at.refuse(
        write.file.is_some() != step.write[0].file.is_some(),
        one_target,
    )?;
    if write.table.is_none() {
        at.none_of(
            &[
                ("mode", write.mode != Mode::Insert),
                ("key", write.key.is_some()),
            ],
            "needs `table`",
        )?;
    }
    if let Some(file) = &write.file {
        check_arguments(job, std::slice::from_ref(file), &at.key("file"))?;
        check_delimiter(write.delimiter, at)?;
        at.refuse(
            step.write
                .iter()
                .filter(|other| other.file == write.file)
                .count()
                > 1,
            "two writers share this file",
        )?;
    } else {
        let database = job.database(step, &write.database);
        check_database(job, database, at)?;
        at.key("database")
            .refuse(database != job.target(step), one_target)?;
        at.none_of(keys!(write; delimiter, escape_formulas), "needs `file`")?;
    }
    if let Some(sql) = &write.sql {
        let ranges = check_sql(
            job,
            job.target(step),
            std::slice::from_ref(sql),
            false,
            &at.key("sql"),
        )?;
        at.key("sql")
            .refuse(ranges, ":range belongs in a partitioned `sql` step")?;
        at.none_of(keys!(write; columns), "does not apply to `sql`")?;
    }
    at.key("key").refuse(
        write.key.is_some() && matches!(write.mode, Mode::Insert | Mode::Replace),
        "`key` needs a `mode` that finds rows",
    )?;
    at.key("on_missing").refuse(
        write.on_missing.is_some() && write.mode != Mode::Update,
        "`on_missing` needs `mode = \"update\"`",
    )?;
    if write.mode == Mode::Replace {
        at.one_of(
            "`mode = \"replace\"`",
            &[("where", write.filter.is_some()), ("all = true", write.all)],
        )?;
        write
            .filter
            .iter()
            .try_for_each(|text| check_query(job, job.target(step), text, &at.key("where")))?;
    } else {
        at.none_of(
            &[("where", write.filter.is_some()), ("all", write.all)],
            "needs `mode = \"replace\"`",
        )?;
    }
    if !write.aggregates() {
        return at.key("mode").refuse(
            matches!(write.mode, Mode::Add | Mode::Replace),
            "this mode is for aggregates",
        );
    }
    at.none_of(keys!(write; columns), "does not apply to aggregates")?;
    for text in listed(&write.group_by) {
        grouping::key(text).map_err(|cause| at.key("group_by").fault(cause))?;
    }
    let grouping = Grouping::of(write).map_err(|cause| at.key("aggregate").fault(cause))?;
    let outputs = grouping.outputs();
    at.refuse(
        outputs.is_empty(),
        "name a key in `group_by`, or a figure in `aggregate`",
    )?;
    for (_, name) in outputs
        .iter()
        .enumerate()
        .filter(|(index, name)| outputs[..*index].contains(name))
    {
        at.refuse(
            true,
            format!("two values would go to the column `{name}`; rename one with AS"),
        )?;
    }
    let unaddable = grouping
        .figures
        .iter()
        .any(|(_, f)| matches!(f, Function::Avg(_) | Function::CountDistinct(_)));
    at.key("mode").refuse(
        write.mode == Mode::Add && unaddable,
        "averages and distinct counts cannot be added up; keep a sum and a count",
    )
}
