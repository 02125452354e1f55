//! Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Table, presets};
use partwise_protocol::RunState;
use partwise_protocol::store::status::RunStatus;

use super::arguments::Format;

static CLOSED: AtomicBool = AtomicBool::new(false);

/// A closed pipe is the reader's choice, and no failure of ours.
pub fn print(text: impl Display) {
    CLOSED.store(
        writeln!(std::io::stdout(), "{text}").is_err(),
        Ordering::Relaxed,
    );
}

/// For text that is printed as it is. A closed pipe takes everything.
pub struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        match std::io::stdout().write(bytes) {
            Err(cause) if cause.kind() == std::io::ErrorKind::BrokenPipe => Ok(bytes.len()),
            written => written,
        }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        std::io::stdout().flush()
    }
}

pub fn is_closed() -> bool {
    CLOSED.load(Ordering::Relaxed)
}

pub fn say(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", plain(&text.to_string()));
}

pub fn json(value: &impl serde::Serialize) {
    print(serde_json::to_string_pretty(value).unwrap_or_default());
}

/// Users' text with its control characters spelled out, so that it cannot steer a terminal.
pub fn plain(text: &str) -> String {
    let spelled = |letter: char| {
        if letter.is_control() && letter != '\n' {
            letter.escape_default().to_string()
        } else {
            letter.into()
        }
    };
    text.chars().map(spelled).collect()
}

pub fn number(value: i64) -> String {
    indicatif::HumanCount(value.max(0) as u64).to_string()
}

pub fn span(seconds: f64) -> String {
    match seconds as u64 {
        0..60 => format!("{seconds:.1}s"),
        whole @ 60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole => format!("{}h{:02}m", whole / 3600, whole % 3600 / 60),
    }
}

/// A name that begins with `>` heads a column of figures. Columns that are all empty are left out.
pub fn table(names: &[&str], rows: Vec<Vec<String>>) -> String {
    let shown: Vec<usize> = (0..names.len())
        .filter(|&at| rows.iter().any(|row| !row[at].is_empty()))
        .collect();
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(shown.iter().map(|&at| names[at].trim_start_matches('>')));
    table.set_content_arrangement(ContentArrangement::Dynamic);
    // Squeezed too far, every figure would break across lines.
    if table
        .width()
        .is_some_and(|width| usize::from(width) < shown.len() * 8)
    {
        let cell = |row: &[String], at: usize| {
            format!(
                "{:<11} {}\n",
                names[at].trim_start_matches('>'),
                plain(&row[at])
            )
        };
        let record = |row: &Vec<String>| {
            shown
                .iter()
                .filter(|&&at| !row[at].is_empty())
                .map(|&at| cell(row, at))
                .collect::<String>()
        };
        return rows.iter().map(record).collect::<Vec<_>>().join("\n");
    }
    table.add_rows(
        rows.iter()
            .map(|row| shown.iter().map(|&at| plain(&row[at])).collect::<Vec<_>>()),
    );
    for (column, &at) in table.column_iter_mut().zip(&shown) {
        column.set_padding((0, 1));
        if names[at].starts_with('>') {
            column
                .set_constraint(ColumnConstraint::ContentWidth)
                .set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// Each as `name=value`.
pub fn values(params: &serde_json::Value) -> Vec<String> {
    let values = params.as_object().into_iter().flatten();
    let values = values.map(|(name, value)| {
        format!(
            "{name}={}",
            value
                .as_str()
                .map_or_else(|| value.to_string(), String::from)
        )
    });
    values.collect()
}

pub fn params(run: &RunStatus) -> String {
    values(&run.params)
        .into_iter()
        .chain(run.key.iter().map(|key| format!("--key {key}")))
        .collect::<Vec<_>>()
        .join(" ")
}

pub fn describe(run: &RunStatus) -> String {
    let going = run.state == RunState::Running;
    let rows = run.steps.iter().map(|step| {
        let counts = step.counts;
        let parts = step.partitions;
        let mut row = vec![
            step.name.clone(),
            step.state.to_string(),
            span(step.seconds),
            format!("{}/{}", parts.completed, parts.total),
        ];
        row.extend([counts.read, counts.filtered, counts.rejected].map(number));
        row.push(if run.steps.iter().any(|step| step.counts.aggregated > 0) {
            number(counts.aggregated)
        } else {
            String::new()
        });
        row.push(number(counts.written));
        let has_deleted = run.steps.iter().any(|step| step.counts.deleted > 0);
        row.push(if has_deleted {
            number(counts.deleted)
        } else {
            String::new()
        });
        row.push(
            step.rate
                .filter(|_| going)
                .map(|rate| number(rate as i64))
                .unwrap_or_default(),
        );
        row.push(step.seconds_left.map(span).unwrap_or_default());
        row
    });
    let names = [
        "step",
        "state",
        ">time",
        ">partitions",
        ">read",
        ">filtered",
        ">rejected",
        ">aggregated",
        ">written",
        ">deleted",
        ">rows/s",
        ">left",
    ];
    let title = format!("run {}: {} {}", run.id, run.job, params(run));
    let mut lines = vec![
        format!("{}, {}, {}", title.trim_end(), run.state, span(run.seconds)),
        table(&names, rows.collect()),
    ];
    lines.extend(
        run.waiting
            .iter()
            .filter(|reason| {
                run.steps
                    .iter()
                    .all(|step| step.waiting.as_ref() != Some(reason))
            })
            .map(|reason| format!("waiting for {reason}")),
    );
    for step in &run.steps {
        lines.extend(
            step.waiting
                .iter()
                .map(|reason| format!("{} is waiting for {reason}", step.name)),
        );
        lines.extend((step.counts.rejected > 0).then(|| {
            format!(
                "{} set rows aside; see `partwise rejects {}`",
                step.name, run.id
            )
        }));
    }
    plain(&lines.join("\n"))
}

pub fn warnings(run: &RunStatus) -> impl Iterator<Item = String> {
    run.steps.iter().flat_map(|step| {
        step.warnings
            .iter()
            .map(|warning| format!("warning: step {}: {warning}", step.name))
    })
}

/// The end of `run`. Its failure is the caller's to report.
pub fn run(run: &RunStatus, format: Format) {
    if format.json {
        json(run)
    } else {
        print(describe(run))
    }
    warnings(run).for_each(say);
}
