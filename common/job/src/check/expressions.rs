//! Partwise's SQL, as far as the job file alone can judge it. Planning checks it all again, with
//! the types that only a database or a file's header knows.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use partwise_base::suggest;
use partwise_data::spelling::{position, same_name};
use partwise_data::{Field, Kind, Value};
use partwise_expr::{Expression, Names, Place, SelectItem};

use super::{At, Checked, Fault};
use crate::build::select_items;
use crate::keys::{FileColumn, JobKeys, ProcessKeys, ReadKeys, StepKeys, listed};
use crate::{FileSet, Operand, Type, grouping};

/// What is known of a step's rows at one point on their way.
struct Rows<'a> {
    job: &'a JobKeys,
    /// A column whose type only planning knows is of `Kind::Any`.
    columns: Vec<Field>,
    may_have_more: bool,
    /// A value of each parameter's type. Text has none, since its value decides what it passes for.
    parameters: BTreeMap<String, Value>,
    place: Place,
}

#[derive(Clone, Copy)]
enum Role {
    Value,
    Condition,
}

fn sample(kind: Type) -> Option<Value> {
    Some(match kind {
        Type::Text => return None,
        Type::Integer => Value::Int(1),
        Type::Decimal => Value::Decimal("1".into()),
        Type::Float => Value::Float(1.0),
        Type::Boolean => Value::Bool(true),
        Type::Date => Value::Date(0),
        Type::Timestamp => Value::Timestamp(0),
    })
}

impl<'a> Rows<'a> {
    fn as_read(job: &'a JobKeys, read: &ReadKeys) -> Self {
        let columns = read.columns.iter();
        let kind = |column: &FileColumn| match column.stated {
            None if read.has_own_types() => Kind::Any,
            _ => column.kind().kind(),
        };
        let mut columns: Vec<_> = columns
            .map(|(name, column)| Field::new(name, kind(column)))
            .collect();
        let mut place = Place::Nothing;
        if read.paths.is_some() {
            columns = FileSet::fields_of_paths();
            place = Place::File;
        } else if read.files.is_some() {
            place = Place::FileAndLine;
        }
        let samples = job.params.iter();
        let samples = samples.filter_map(|(name, it)| Some((name.clone(), sample(it.kind)?)));
        Self {
            job,
            may_have_more: columns.is_empty(),
            columns,
            parameters: samples.collect(),
            place,
        }
    }

    fn kind_of(&self, name: &str) -> Option<Kind> {
        let names = self.columns.iter().map(|field| field.name.as_str());
        let known = position(names, name).map(|at| self.columns[at].kind);
        known.or(self.may_have_more.then_some(Kind::Any))
    }

    fn set(&mut self, name: &str, kind: Kind) {
        self.columns.retain(|field| !same_name(&field.name, name));
        self.columns.push(Field::new(name, kind));
    }

    /// Returns the kind of its results.
    fn check(&self, expression: &Expression, role: Role, at: &At) -> Result<Kind, Fault> {
        let known = &self.job.params;
        if let Some(name) = expression.parameters().find(|it| !known.contains_key(*it)) {
            let advice = suggest(name, known.keys());
            return Err(at.fault(format!(":{name} is no parameter; {advice}")));
        }
        let mut columns = expression.columns();
        let mut parameters = expression.parameters();
        if columns.any(|name| self.kind_of(name) == Some(Kind::Any))
            || parameters.any(|name| !self.parameters.contains_key(name))
        {
            return Ok(Kind::Any);
        }
        let names = Names {
            columns: &self.columns,
            may_have_more: false,
            parameters: &self.parameters,
            untyped_parameters: &[],
            place: self.place,
            zone: &TimeZone::UTC,
        };
        let checked = match role {
            Role::Value => expression.check(&names),
            Role::Condition => expression.check_condition(&names),
        };
        Ok(checked.map_err(|why| at.fault(why))?.kind())
    }

    fn condition(&self, text: &str, at: &At) -> Checked {
        let condition = Expression::parse(text).map_err(|why| at.fault(why))?;
        self.check(&condition, Role::Condition, at).map(drop)
    }

    fn select(&mut self, texts: &[String], at: &At) -> Checked {
        let items = select_items(texts).map_err(|why| at.fault(why))?;
        let mut results = Vec::new();
        for item in &items {
            if let SelectItem::Named { name, value } = item {
                results.push((name, self.check(value, Role::Value, at)?));
            }
        }
        if !items.contains(&SelectItem::All) {
            self.columns.clear();
            self.may_have_more = false;
        }
        for (name, kind) in results {
            self.set(name, kind);
        }
        Ok(())
    }

    fn process(&mut self, process: &ProcessKeys, at: &At) -> Checked {
        match process {
            ProcessKeys::Where(text) => self.condition(text, &at.key("where"))?,
            ProcessKeys::Select(texts) => self.select(texts.list(), &at.key("select"))?,
            ProcessKeys::Lookup(lookup) => {
                for name in lookup.on.keys() {
                    let at = at.key("lookup").key("on");
                    self.check(&Expression::column(name), Role::Value, &at)?;
                }
                lookup.into.keys().for_each(|it| self.set(it, Kind::Any));
            }
            ProcessKeys::Http(http) => http.into.keys().for_each(|it| self.set(it, Kind::Any)),
            ProcessKeys::Exec(_) | ProcessKeys::Rust(_) => self.may_have_more = true,
            ProcessKeys::Download(_) | ProcessKeys::DeleteFile(_) => {}
        }
        Ok(())
    }

    /// A column that stands alone is left to planning, which can say what the source has.
    fn operand(&self, operand: &Operand, at: &At) -> Checked {
        if operand.as_column().is_none() {
            self.check(&operand.value, Role::Value, at)?;
        }
        match &operand.filter {
            Some(filter) => self.check(filter, Role::Condition, at).map(drop),
            None => Ok(()),
        }
    }
}

pub(super) fn check_expressions(job: &JobKeys, step: &StepKeys, at: &At) -> Checked {
    let Some(read) = &step.read else {
        return Ok(());
    };
    let mut rows = Rows::as_read(job, read);
    if read.pattern().is_some() {
        if let Some(text) = &read.filter {
            rows.condition(text, &at.key("read").key("where"))?;
        }
        if let Some(texts) = &read.select {
            rows.select(texts.list(), &at.key("read").key("select"))?;
        }
    }
    for (index, process) in step.process.iter().enumerate() {
        rows.process(process, &at.key("process").key(index))?;
    }
    for (index, write) in step.write.iter().enumerate() {
        let at = at.key("write").key(index);
        if let Some(text) = &write.condition {
            rows.condition(text, &at.key("if"))?;
        }
        for text in listed(&write.group_by) {
            let at = at.key("group_by");
            let key = grouping::key(text).map_err(|why| at.fault(why))?;
            rows.operand(&key.operand, &at)?;
        }
        for (name, text) in &write.aggregate {
            let at = at.key("aggregate").key(name);
            let function = grouping::figure(text).map_err(|why| at.fault(why))?;
            if let Some(operand) = function.column() {
                rows.operand(operand, &at)?;
            }
        }
    }
    Ok(())
}
