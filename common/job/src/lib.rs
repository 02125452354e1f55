//! The job file: its keys, its checks, and the form in which the store keeps it.

mod check;
pub mod grouping;
mod keys;
mod params;
mod parse;
mod span;
mod stored;
mod template;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use check::MOST_PARTITIONS;
use jiff::tz::TimeZone;
pub use keys::*;
pub use params::Params;
pub use parse::suggest;
pub use span::Span;
pub use template::{Place as TemplatePlace, Template};

use crate::{Result, error};

/// A job that has passed the checks which need no database.
#[derive(Clone, Debug)]
pub struct JobFile {
    pub job: Job,
    /// Absolute.
    pub path: PathBuf,
    /// Where each step begins.
    pub lines: Vec<usize>,
}

impl JobFile {
    pub fn name(&self) -> String {
        let stem = || {
            self.path
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        };
        self.job.name.clone().unwrap_or_else(stem)
    }

    /// Where relative paths start.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }

    /// A step's place in the file, for a message.
    pub fn place(&self, step: usize) -> String {
        format!(
            "{}:{}",
            self.path.file_name().unwrap_or_default().display(),
            self.lines[step]
        )
    }
}

pub fn schema() -> serde_json::Value {
    schemars::schema_for!(Job).to_value()
}

impl Job {
    pub fn zone(&self) -> Result<TimeZone> {
        let Some(name) = &self.timezone else {
            return Ok(TimeZone::UTC);
        };
        TimeZone::get(name).map_err(|_| {
            error!(
                Usage,
                "{name:?} is not a time zone; use a name like Asia/Seoul"
            )
        })
    }

    pub fn position(&self, step: &str) -> Option<usize> {
        self.steps.iter().position(|other| other.name == step)
    }

    /// The steps that one waits for directly.
    pub fn before(&self, step: usize) -> Vec<usize> {
        match &self.steps[step].after {
            Some(names) => names
                .list()
                .iter()
                .filter_map(|name| self.position(name))
                .collect(),
            None => step.checked_sub(1).into_iter().collect(),
        }
    }

    /// The steps that one follows, however far back.
    pub fn ancestors(&self, step: usize) -> Vec<usize> {
        let mut found = Vec::new();
        let mut next = self.before(step);
        while let Some(step) = next.pop() {
            if !found.contains(&step) {
                found.push(step);
                next.extend(self.before(step));
            }
        }
        found
    }

    /// The database that a part of a step means.
    fn database<'a>(&'a self, step: &'a Step, named: &'a Option<String>) -> Option<&'a str> {
        let only = self
            .databases
            .keys()
            .next()
            .filter(|_| self.databases.len() == 1);
        named
            .as_ref()
            .or(step.database.as_ref())
            .or(only)
            .map(String::as_str)
    }

    pub fn source<'a>(&'a self, step: &'a Step) -> Option<&'a str> {
        match &step.read {
            Some(read) if read.pattern().is_some() => None,
            Some(read) => self.database(step, &read.database),
            None => self
                .database(step, &None)
                .filter(|_| step.command.is_none()),
        }
    }

    /// The database that the step writes to, which holds its ledger.
    pub fn target<'a>(&'a self, step: &'a Step) -> Option<&'a str> {
        match step.write.iter().find(|write| write.file.is_none()) {
            Some(write) => self.database(step, &write.database),
            None => self.database(step, &None).filter(|_| step.sql.is_some()),
        }
    }

    /// The database and the query of `pause_while`.
    pub fn pause_while<'a>(&'a self, step: &'a Step) -> Option<(Option<&'a str>, &'a str)> {
        let (named, sql) = match step.pause_while.as_ref()? {
            PauseWhile::Query(sql) => (None, sql),
            PauseWhile::In { database, sql } => (database.as_deref(), sql),
        };
        Some((
            named
                .or(self.target(step))
                .or(self.source(step))
                .or(self.database(step, &None)),
            sql,
        ))
    }
}

impl Step {
    pub fn attempts(&self) -> i64 {
        self.attempts
            .unwrap_or(if self.command.is_some() { 1 } else { 3 })
            .into()
    }

    pub fn retry_for(&self) -> Duration {
        self.retry_for
            .map_or(Duration::from_secs(600), |span| span.0)
    }

    pub fn aggregates(&self) -> bool {
        self.write.iter().any(Write::aggregates)
    }

    /// Whether partitions leave partials in the store, for a merge to write.
    pub fn merges(&self) -> bool {
        self.write
            .iter()
            .any(|write| write.aggregates() || write.file.is_some())
    }

    pub fn runs_programs(&self) -> bool {
        self.command.is_some()
            || self
                .process
                .iter()
                .any(|process| matches!(process, Process::Exec(_)))
    }

    /// Whether a processor may use or add any column.
    pub fn has_free_columns(&self) -> bool {
        self.process
            .iter()
            .any(|process| matches!(process, Process::Exec(_) | Process::Rust(_)))
    }
}

impl Read {
    pub fn pattern(&self) -> Option<&str> {
        self.files.as_deref().or(self.paths.as_deref())
    }
}

impl Write {
    pub fn aggregates(&self) -> bool {
        self.group_by.is_some() || !self.aggregate.is_empty()
    }
}

impl Process {
    /// The templates that are filled for each row.
    pub fn templates(&self) -> Vec<&String> {
        match self {
            Self::Http(http) => http.headers.values().chain([&http.url]).collect(),
            Self::Download(download) => download
                .headers
                .values()
                .chain([&download.url, &download.to])
                .collect(),
            Self::DeleteFile(delete) => vec![&delete.path],
            Self::Exec(_) | Self::Rust(_) => vec![],
        }
    }
}
