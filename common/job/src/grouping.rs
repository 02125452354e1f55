//! What `group_by` and `aggregate` say.
//!
//! The simplest forms are read as a `Term`, in which any word is a column's name. All others are
//! Partwise's SQL.

use partwise_data::aggregate::Function;
use partwise_data::calendar::Unit;
use partwise_expr::{AggregateCall, Expression, SelectItem};
use partwise_syntax::{Argument, Term};

use crate::keys::{WriteKeys, listed};

/// What a key or a function takes from each row.
#[derive(Clone, Debug, PartialEq)]
pub struct Operand {
    pub value: Expression,
    /// Where this is not true, the value is NULL, which every function passes over.
    pub filter: Option<Expression>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GroupKey {
    pub operand: Operand,
    pub unit: Option<Unit>,
    /// The target's column.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Grouping {
    pub keys: Vec<GroupKey>,
    /// Each with the target's column.
    pub figures: Vec<(String, Function<Operand>)>,
}

impl Operand {
    fn of_column(name: &str) -> Self {
        Self {
            value: Expression::column(name),
            filter: None,
        }
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        [&self.value].into_iter().chain(&self.filter)
    }

    /// The column's name, if it is a column of all rows and nothing more.
    pub fn as_column(&self) -> Option<&str> {
        self.value.as_column().filter(|_| self.filter.is_none())
    }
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

    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        let figures = self
            .figures
            .iter()
            .filter_map(|(_, function)| function.column());
        self.keys.iter().map(|key| &key.operand).chain(figures)
    }

    /// Whether it takes more from a row than its columns as they are.
    pub fn computes(&self) -> bool {
        self.operands().any(|it| it.as_column().is_none())
    }

    /// The columns that are read.
    pub fn inputs(&self) -> impl Iterator<Item = &String> {
        let expressions = self.operands().flat_map(Operand::expressions);
        expressions.flat_map(Expression::columns)
    }

    /// The columns that are written: keys, then figures.
    pub fn outputs(&self) -> Vec<String> {
        let keys = self.keys.iter().map(|key| key.name.clone());
        keys.chain(self.figures.iter().map(|(name, _)| name.clone()))
            .collect()
    }
}

fn simple_key(text: &str) -> Option<GroupKey> {
    let term = Term::parse(text)?;
    let Argument::Column(column) = term.argument else {
        return None;
    };
    let unit = match term.function {
        Some(unit) => Some(Unit::named(&unit)?),
        None => None,
    };
    Some(GroupKey {
        operand: Operand::of_column(&column),
        name: term.alias.unwrap_or(column),
        unit,
    })
}

pub(crate) fn key(text: &str) -> Result<GroupKey, String> {
    if let Some(key) = simple_key(text) {
        return Ok(key);
    }
    let items = SelectItem::parse(text).map_err(|why| format!("cannot group by this: {why}"))?;
    let Ok([SelectItem::Named { name, value }]) = <[_; 1]>::try_from(items) else {
        return Err(format!(
            "cannot group by {text:?}; give each key as a string of its own, in a list"
        ));
    };
    Ok(GroupKey {
        operand: Operand {
            value,
            filter: None,
        },
        unit: None,
        name,
    })
}

fn simple_call(text: &str) -> Option<AggregateCall> {
    let term = Term::parse(text).filter(|term| term.alias.is_none())?;
    Some(AggregateCall {
        function: term.function?,
        is_distinct: matches!(term.argument, Argument::Distinct(_)),
        argument: match term.argument {
            Argument::Star => None,
            Argument::Column(name) | Argument::Distinct(name) => Some(Expression::column(&name)),
        },
        filter: None,
    })
}

fn function(call: AggregateCall) -> Option<Function<Operand>> {
    let name = (call.function.as_str(), call.is_distinct);
    let operand = match (call.argument, call.filter) {
        (Some(value), filter) => Operand { value, filter },
        (None, _) if name != ("count", false) => return None,
        (None, None) => return Some(Function::CountRows),
        // Any value that is never NULL counts the rows.
        (None, filter) => Operand {
            value: Expression::parse("1").ok()?,
            filter,
        },
    };
    Some(match name {
        ("count", false) => Function::Count(operand),
        ("count", true) => Function::CountDistinct(operand),
        ("sum", false) => Function::Sum(operand),
        ("min", false) => Function::Min(operand),
        ("max", false) => Function::Max(operand),
        ("avg", false) => Function::Avg(operand),
        _ => return None,
    })
}

pub(crate) fn figure(text: &str) -> Result<Function<Operand>, String> {
    let call = match simple_call(text) {
        Some(call) => Some(call),
        None => AggregateCall::parse(text)?,
    };
    call.and_then(function).ok_or_else(|| {
        format!(
            "{text:?} is not an aggregate; use count(*), count(distinct x), or count, sum, min, \
             max or avg of an expression, with an optional FILTER (WHERE …). To compute with its \
             result, add a step"
        )
    })
}
