//! `partwise marks`.

use std::sync::Arc;

use partwise_base::{Context, Result, bail, suggest};
use partwise_coordinator::sets::Fan;
use partwise_coordinator::since::{KnownMark, Register, Verdict};
use partwise_job::{Job, Now, Read, Step};
use partwise_plan::{BoundJob, load_job};
use partwise_protocol::status::assignments;
use partwise_protocol::store::Store;

use super::arguments::MarksArguments;
use super::listing::Listing;
use super::output::say;

fn row(mark: &KnownMark) -> Vec<String> {
    vec![
        mark.step.clone(),
        assignments(&mark.params).join(" "),
        mark.column.clone(),
        mark.mark.clone().unwrap_or("none yet".into()),
        match mark.unfinished {
            0 => String::new(),
            ranges => format!("{ranges} ranges, which the next run takes first"),
        },
    ]
}

fn find_step(job: &Job, name: &str, keys: &str, has_them: impl Fn(&Step) -> bool) -> Result<usize> {
    match job.position(name).filter(|&at| has_them(&job.steps[at])) {
        Some(position) => Ok(position),
        None => {
            let fitting = job.steps.iter().filter(|step| has_them(step));
            bail!(
                Usage,
                "no step `{name}` has {keys}; {}",
                suggest(name, fitting.map(|it| &it.name))
            )
        }
    }
}

/// The words of the job's URLs, and of some steps' sources and tables.
fn names_beside_files(job: &Job, is_chosen: impl Fn(&Step) -> bool) -> Vec<String> {
    let mut texts: Vec<&String> = job.databases.values().collect();
    for rows in job
        .steps
        .iter()
        .filter(|step| is_chosen(step))
        .filter_map(Step::rows)
    {
        match &rows.read {
            Read::Table(read) => texts.extend(
                read.select
                    .iter()
                    .flatten()
                    .chain(&read.filter)
                    .chain([&read.table]),
            ),
            Read::Query(query) => texts.push(&query.sql),
            Read::Files(_) | Read::Paths(_) => {}
        }
        texts.extend(
            rows.writes
                .iter()
                .filter_map(|write| Some(&write.table()?.table)),
        );
    }
    let words = texts
        .into_iter()
        .flat_map(|text| text.split(|it: char| !it.is_alphanumeric() && it != '_'));
    words.map(String::from).collect()
}

pub async fn marks(store: &Store, arguments: MarksArguments) -> Result<()> {
    let MarksArguments {
        job,
        set,
        published,
        unpublished,
        format,
    } = arguments;
    let mut file = load_job(&job.job)?;
    let has_mark = |step: &Step| step.since().is_some();
    let verdict = published.map(|step| (step, Verdict::Published));
    let verdict = verdict.or(unpublished.map(|step| (step, Verdict::Unpublished)));
    if verdict.is_none() && !file.job.steps.iter().any(has_mark) {
        bail!(Usage, "no step of this job has `since`");
    }
    // A parameter that only names a file, say, need not be given.
    let looked_at = |step: &Step| step.since().is_some() || step.is_a_move();
    let needed = names_beside_files(&file.job, looked_at);
    let is_given = |name: &String| job.params.iter().any(|(other, _)| other == name);
    file.job
        .params
        .retain(|name, param| needed.contains(name) || is_given(name) || param.default.is_some());

    let now = Now::at(jiff::Timestamp::now(), &file.job.zone);
    let fan = Fan::of(&file, &job.params, &[], now).await?;
    let register = |params: &partwise_job::Params, position| Register {
        store,
        job: Arc::new(BoundJob {
            file: file.clone(),
            params: params.clone(),
            created: None,
            run: 0,
        }),
        position,
    };
    if (set.is_some() || verdict.is_some()) && fan.combinations.len() > 1 {
        let example = fan.describe(&fan.combinations[0]);
        bail!(
            Usage,
            "each value has a mark of its own; say which with -p, as in {example}"
        );
    }
    if let Some((name, verdict)) = verdict {
        let publishes = |step: &Step| looked_at(step) && step.writes_files();
        let position = find_step(
            &file.job,
            &name,
            "a file with `since` or `delete`",
            publishes,
        )?;
        register(&fan.combinations[0], position)
            .decide(verdict)
            .await?;
        say(format!("the next run of step {name} goes on from there"));
    }
    if let Some((name, value)) = set {
        let position = find_step(&file.job, &name, "`since`", has_mark)?;
        let given_up = register(&fan.combinations[0], position).set(&value).await?;
        if given_up > 0 {
            say(format!(
                "warning: {given_up} unfinished ranges behind the new mark will not be written"
            ));
        }
    }
    let mut marks: Vec<KnownMark> = Vec::new();
    let mut seen = std::collections::HashSet::new();
    for params in &fan.combinations {
        for (position, _) in file
            .job
            .steps
            .iter()
            .enumerate()
            .filter(|(_, step)| has_mark(step))
        {
            let mark = register(params, position)
                .show()
                .await
                .at(|| file.place(position))?;
            if seen.insert((position, mark.params.to_string())) {
                marks.push(mark);
            }
        }
    }
    let names = ["step", "parameters", "since", "mark", "unfinished"];
    Listing::new(format, &names, row).print_all(&marks, "no step has a mark");
    Ok(())
}
