//! What `group_by` and `aggregate` say.

use partwise_data::aggregate::Function;
use partwise_data::calendar::Unit;
use partwise_syntax::{Argument, Term};

use crate::keys::{WriteKeys, listed};

#[derive(Clone, Debug, PartialEq)]
pub struct GroupKey {
    pub column: String,
    pub unit: Option<Unit>,
    /// The target's column.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Grouping {
    pub keys: Vec<GroupKey>,
    /// Each with the target's column.
    pub figures: Vec<(String, Function<String>)>,
}

impl Grouping {
    pub(crate) fn of(write: &WriteKeys) -> Result<Self, String> {
        let keys = listed(&write.group_by).iter().map(|text| key(text));
        let figures = write
            .aggregate
            .iter()
            .map(|(name, text)| Ok((name.clone(), figure(text)?)));
        Ok(Self {
            keys: keys.collect::<Result<_, _>>()?,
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

pub(crate) fn key(text: &str) -> Result<GroupKey, String> {
    let parsed = Term::parse(text).and_then(|term| {
        let Argument::Column(column) = term.argument else {
            return None;
        };
        let unit = match term.function {
            Some(unit) => Some(Unit::named(&unit)?),
            None => None,
        };
        Some(GroupKey {
            name: term.alias.unwrap_or_else(|| column.clone()),
            column,
            unit,
        })
    });
    parsed.ok_or_else(|| {
        format!(
            "cannot group by {text:?}; a key is a column, or hour(), day(), week(), month() or \
             year() of one, with an optional AS. Compute anything else in `select`"
        )
    })
}

fn figure(text: &str) -> Result<Function<String>, String> {
    let term = Term::parse(text).filter(|term| term.alias.is_none());
    let parsed = term.and_then(|term| match (term.function?.as_str(), term.argument) {
        ("count", Argument::Star) => Some(Function::CountRows),
        ("count", Argument::Column(column)) => Some(Function::Count(column)),
        ("count", Argument::Distinct(column)) => Some(Function::CountDistinct(column)),
        ("sum", Argument::Column(column)) => Some(Function::Sum(column)),
        ("min", Argument::Column(column)) => Some(Function::Min(column)),
        ("max", Argument::Column(column)) => Some(Function::Max(column)),
        ("avg", Argument::Column(column)) => Some(Function::Avg(column)),
        _ => None,
    });
    parsed.ok_or_else(|| {
        format!(
            "{text:?} is not an aggregate; use count(*), count(distinct x), or count, sum, min, \
             max or avg of a column. Compute anything else in `select`"
        )
    })
}
