//! The combinations of values that `each` and `--each` stand for.

use std::collections::HashSet;
use std::time::Duration;

use partwise_base::{Context, Notice, Result, bail, error, suggest};
use partwise_job::{Each, JobFile, MOST_RUNS, Now, Params, each_value};
use partwise_plan::{BoundJob, fragment};
use partwise_sql::Database;

/// There is no run yet whose status could say what it waits for, and other schedules wait too.
const LONGEST_QUERY: Duration = Duration::from_secs(30);

/// Names with their values, as they were typed.
pub type Given = Vec<(String, String)>;

/// Where one parameter gets its values.
#[derive(Clone)]
pub enum Source {
    Flag(String),
    Job(Each),
}

/// The parameters that have several values, in the job's order. `-p` overrides the job's `each`.
pub fn varied(
    file: &JobFile,
    given: &[(String, String)],
    flags: &[(String, String)],
) -> Result<Vec<(String, Source)>> {
    let params = &file.job.params;
    for (at, (name, _)) in flags.iter().enumerate() {
        if !params.contains_key(name) {
            bail!(
                Usage,
                "--each: the job has no parameter `{name}`; {}",
                suggest(name, params.keys())
            );
        }
        if given
            .iter()
            .chain(&flags[..at])
            .any(|(other, _)| other == name)
        {
            bail!(
                Usage,
                "the parameter `{name}` is given twice; list all its values in one --each"
            );
        }
    }
    let mut varied = Vec::new();
    for (name, param) in params
        .iter()
        .filter(|(name, _)| given.iter().all(|it| it.0 != **name))
    {
        let flag = flags.iter().find(|(other, _)| other == name);
        let source = flag.map(|(_, list)| Source::Flag(list.clone()));
        varied.extend(
            source
                .or(param.each.clone().map(Source::Job))
                .map(|it| (name.clone(), it)),
        );
    }
    Ok(varied)
}

/// It may use the parameters that have their values already.
async fn query(
    file: &JobFile,
    params: Params,
    database: Option<&str>,
    sql: &str,
) -> Result<Vec<String>> {
    let only = file.job.databases.keys().next().map(String::as_str);
    let job = BoundJob {
        file: file.clone(),
        params,
        created: None,
        run: 0,
    };
    let address = job.address(database.or(only).unwrap_or_default())?;
    let notice = Notice::default();
    let mut database = Database::open(&address, &notice).await?;
    let dialect = database.dialect();
    database.forbid_writes().await?;
    let sql = fragment(sql, &*dialect, &job)?;
    let Ok(rows) = tokio::time::timeout(LONGEST_QUERY, database.query(&sql)).await else {
        let waiting = notice.get().map(|it| format!(", waiting for {it}"));
        bail!(
            Transient,
            "its query has taken more than {LONGEST_QUERY:?}{}",
            waiting.unwrap_or_default()
        );
    };
    let rows = rows?;
    database.close().await;
    let value = |row: &Vec<partwise_data::Value>| match &row[..] {
        [value] if value.cell().is_null() => Err(error!(Permanent, "its query gives a NULL")),
        [value] => Ok(value.to_string()),
        _ => Err(error!(
            Permanent,
            "its query must give one column, and gives {}",
            row.len()
        )),
    };
    rows.iter().map(value).collect()
}

async fn values_of(
    file: &JobFile,
    name: &str,
    source: &Source,
    known: &Given,
    now: Now<'_>,
) -> Result<Vec<String>> {
    let job = &file.job;
    match source {
        Source::Flag(list) | Source::Job(Each::Range(list)) => {
            let values = each_value(job.params[name].kind, list, now, &job.zone);
            values.map_err(|why| error!(Usage, "{list:?} {why}"))
        }
        Source::Job(Each::List(values)) => Ok(values.iter().map(ToString::to_string).collect()),
        Source::Job(Each::Query { database, sql }) => {
            let params = Params::resolve_some(job, known, now)?;
            query(file, params, database.as_deref(), sql).await
        }
    }
}

/// Each run's parameters, once.
pub async fn combinations(
    file: &JobFile,
    given: &[(String, String)],
    varied: &[(String, Source)],
    now: Now<'_>,
) -> Result<Vec<Params>> {
    let mut all: Vec<Given> = vec![given.to_vec()];
    for (name, source) in varied {
        let mut longer = Vec::new();
        for known in all {
            let values = values_of(file, name, source, &known, now).await;
            for value in values.at(|| format!("each {name}"))? {
                longer.push([&known[..], &[(name.clone(), value)]].concat());
            }
            if longer.len() > MOST_RUNS {
                bail!(
                    Usage,
                    "that would be more than {MOST_RUNS} runs; start them in parts"
                );
            }
        }
        // A mistyped schema would otherwise be a success every night.
        if longer.is_empty() {
            bail!(
                Permanent,
                "each {name}: its query gives no value, so there is nothing to run"
            );
        }
        all = longer;
    }
    let mut seen = HashSet::new();
    let mut combinations = Vec::new();
    for given in all {
        let params = Params::resolve(&file.job, &given, now)?;
        if seen.insert(serde_json::to_string(&params)?) {
            combinations.push(params);
        }
    }
    Ok(combinations)
}
