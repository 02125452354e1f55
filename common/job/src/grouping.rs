//! The small language of `group_by` and `aggregate`.

use std::sync::LazyLock;

use partwise_data::aggregate::Function;
use partwise_data::calendar::Unit;
use regex::Regex;

use super::{Write, listed};

const NAME: &str = r#"(\w+|"[^"]+"|`[^`]+`)"#;

#[derive(Clone, Debug)]
pub struct GroupKey {
    pub column: String,
    pub unit: Option<Unit>,
    /// The target's column.
    pub name: String,
}

#[derive(Clone, Debug)]
pub struct Grouping {
    pub keys: Vec<GroupKey>,
    pub figures: Vec<(String, Function<String>)>,
}

impl Grouping {
    pub fn of(write: &Write) -> Result<Self, String> {
        let figures = write
            .aggregate
            .iter()
            .map(|(name, text)| Ok((name.clone(), function(text)?)));
        Ok(Self {
            keys: listed(&write.group_by)
                .iter()
                .map(|text| key(text))
                .collect::<Result<_, _>>()?,
            figures: figures.collect::<Result<_, String>>()?,
        })
    }

    /// The columns that are read.
    pub fn inputs(&self) -> impl Iterator<Item = &String> {
        let figures = self
            .figures
            .iter()
            .filter_map(|(_, function)| function.column());
        self.keys.iter().map(|key| &key.column).chain(figures)
    }

    /// The columns that are written: keys, then figures.
    pub fn outputs(&self) -> Vec<String> {
        let keys = self.keys.iter().map(|key| key.name.clone());
        keys.chain(self.figures.iter().map(|(name, _)| name.clone()))
            .collect()
    }
}

fn unquote(name: regex::Match<'_>) -> String {
    name.as_str().trim_matches(['"', '`']).into()
}

pub fn key(text: &str) -> Result<GroupKey, String> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(
            r"(?i)^\s*(?:(\w+)\s*\(\s*{NAME}\s*\)|{NAME})(?:\s+AS\s+{NAME})?\s*$"
        ))
        .expect("a fixed pattern")
    });
    let parsed = PATTERN.captures(text).and_then(|parts| {
        let column = unquote(parts.get(2).or(parts.get(3))?);
        let unit = match parts.get(1) {
            Some(unit) => Some(Unit::named(&unit.as_str().to_lowercase())?),
            None => None,
        };
        Some(GroupKey {
            name: parts.get(4).map_or(column.clone(), unquote),
            column,
            unit,
        })
    });
    parsed.ok_or_else(|| {
        format!(
            "cannot group by {text:?}; a key is a column, or hour(), day(), week(), month() or year() of one, \
             with an optional AS. Compute anything else in `select`"
        )
    })
}

pub fn function(text: &str) -> Result<Function<String>, String> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(
            r"(?i)^\s*(\w+)\s*\(\s*(distinct\s+)?(?:\*|{NAME})\s*\)\s*$"
        ))
        .expect("a fixed pattern")
    });
    let parsed = PATTERN.captures(text).and_then(|parts| {
        Some(
            match (
                &*parts[1].to_lowercase(),
                parts.get(2).is_some(),
                parts.get(3).map(unquote),
            ) {
                ("count", false, None) => Function::CountRows,
                ("count", false, Some(column)) => Function::Count(column),
                ("count", true, Some(column)) => Function::CountDistinct(column),
                ("sum", false, Some(column)) => Function::Sum(column),
                ("min", false, Some(column)) => Function::Min(column),
                ("max", false, Some(column)) => Function::Max(column),
                ("avg", false, Some(column)) => Function::Avg(column),
                _ => return None,
            },
        )
    });
    parsed.ok_or_else(|| {
        format!(
            "{text:?} is not an aggregate; use count(*), count(distinct x), or count, sum, min, max or avg of a \
             column. Compute anything else in `select`"
        )
    })
}
