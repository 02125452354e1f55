//! A step's processors, in their checked form.

use std::time::Duration;

use indexmap::IndexMap;
use partwise_expr::{Expression, SelectItem};

use crate::{DeleteFile, Download, Http, NoMatch};

#[derive(Clone, Debug, PartialEq)]
pub enum Process {
    Where(Expression),
    Select(Vec<SelectItem>),
    Lookup(Lookup),
    Http(Http),
    Download(Download),
    DeleteFile(DeleteFile),
    /// A program that answers one line with one.
    Exec(Vec<String>),
    BatchProgram(BatchProgram),
    Rust(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lookup {
    pub database: String,
    pub source: LookupSource,
    /// In both, the row's column with the table's.
    pub on: IndexMap<String, String>,
    pub into: IndexMap<String, String>,
    pub on_missing: NoMatch,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LookupSource {
    Table(String),
    Query(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct BatchProgram {
    pub command: Vec<String>,
    pub batch: usize,
    /// How long it may give no answer.
    pub timeout: Duration,
}

impl Process {
    /// Its key in the job file.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Where(_) => "where",
            Self::Select(_) => "select",
            Self::Lookup(_) => "lookup",
            Self::Http(_) => "http",
            Self::Download(_) => "download",
            Self::DeleteFile(_) => "delete_file",
            Self::Exec(_) | Self::BatchProgram(_) => "exec",
            Self::Rust(_) => "rust",
        }
    }

    /// Whether it does nothing but change its rows, so that running it twice leaves no trace.
    pub fn is_pure(&self) -> bool {
        matches!(self, Self::Where(_) | Self::Select(_) | Self::Lookup(_))
    }

    /// Whether it is the user's own code, which may use, drop or add any column.
    pub fn is_users_code(&self) -> bool {
        matches!(self, Self::Exec(_) | Self::BatchProgram(_) | Self::Rust(_))
    }

    /// The arguments of the program that it starts.
    pub fn command(&self) -> Option<&[String]> {
        match self {
            Self::Exec(command) | Self::BatchProgram(BatchProgram { command, .. }) => Some(command),
            _ => None,
        }
    }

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
            _ => vec![],
        }
    }

    pub fn expressions(&self) -> Vec<&Expression> {
        match self {
            Self::Where(condition) => vec![condition],
            Self::Select(items) => named(items).map(|(_, value)| value).collect(),
            _ => vec![],
        }
    }

    /// The columns that its expressions or its `on` name.
    pub fn used_columns(&self) -> Vec<&String> {
        match self {
            Self::Lookup(lookup) => lookup.on.keys().collect(),
            _ => self
                .expressions()
                .into_iter()
                .flat_map(Expression::columns)
                .collect(),
        }
    }

    /// The columns that it is known to add, or to give new values.
    pub fn added_columns(&self) -> Vec<&String> {
        match self {
            Self::Http(http) => http.into.keys().collect(),
            Self::Lookup(lookup) => lookup.into.keys().collect(),
            Self::Select(items) => {
                let is_new =
                    |(name, value): &(&String, &Expression)| value.as_column() != Some(name);
                named(items).filter(is_new).map(|(name, _)| name).collect()
            }
            _ => vec![],
        }
    }

    /// Whether only the columns that it names go on.
    pub fn drops_other_columns(&self) -> bool {
        matches!(self, Self::Select(items) if !items.contains(&SelectItem::All))
    }
}

fn named(items: &[SelectItem]) -> impl Iterator<Item = (&String, &Expression)> {
    items.iter().filter_map(|item| match item {
        SelectItem::Named { name, value } => Some((name, value)),
        SelectItem::All => None,
    })
}
