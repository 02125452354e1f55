//! Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Table, presets};

static CLOSED: AtomicBool = AtomicBool::new(false);

/// A closed pipe is the reader's choice, and no failure of ours.
pub fn print(text: impl Display) {
    CLOSED.store(
        writeln!(std::io::stdout(), "{text}").is_err(),
        Ordering::Relaxed,
    );
}

/// For text that is printed as it is. A closed pipe takes everything.
pub fn print_bytes(bytes: &[u8]) -> std::io::Result<()> {
    match std::io::stdout().write_all(bytes) {
        Err(cause) if cause.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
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
