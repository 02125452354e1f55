//! Rows as processors see them.

use std::str::FromStr;
use std::sync::Arc;

use partwise_data::{Batch, Cell, Origin, Value, sortkey, spelling};
use serde_json::Value as Json;

/// Any error of a processor's.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Your own code between a step's reader and its writers; a job names it with `rust = "name"`.
///
/// It runs outside any transaction, so after a crash it may see the same rows again. It may block.
pub trait Processor: Send + Sync + 'static {
    /// Changes, filters, rejects or expands each row. An error costs the partition an attempt; a
    /// panic fails it.
    fn process(&self, rows: &mut [Row]) -> Result<(), BoxError>;
}

impl<F: Fn(&mut [Row]) -> Result<(), BoxError> + Send + Sync + 'static> Processor for F {
    fn process(&self, rows: &mut [Row]) -> Result<(), BoxError> {
        self(rows)
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Verdict {
    Keep,
    Filter,
    Expand(Vec<Row>),
    Reject(String),
}

/// One row, with its columns by name.
#[derive(Clone, Debug)]
pub struct Row {
    columns: Vec<(Arc<str>, Value)>,
    /// Its place in the batch that it came from.
    pub(crate) index: usize,
    /// What tells it from the source's other rows, whichever partition reads it.
    pub(crate) identity: Vec<u8>,

    pub(crate) verdict: Verdict,
}

impl Row {
    /// The names of its columns.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|(name, _)| &**name)
    }

    /// A column's value, parsed from its text; `None` is NULL. Dates and times are in ISO 8601.
    pub fn get<T: FromStr<Err: std::fmt::Display>>(
        &self,
        name: &str,
    ) -> Result<Option<T>, BoxError> {
        let cell = self
            .cell(name)
            .ok_or_else(|| format!("there is no column `{name}`"))?;
        let parsed = (!cell.is_null())
            .then(|| cell.to_string().parse::<T>())
            .transpose();
        Ok(parsed.map_err(|cause| format!("column {name} is {}: {cause}", cell.brief()))?)
    }

    /// Sets or adds a column: a string, number, boolean or `Option` of one. Give a decimal as a
    /// string.
    pub fn set(&mut self, name: &str, value: impl Into<Json>) {
        let at = spelling::position(self.columns.iter().map(|(name, _)| &**name), name);
        match at {
            Some(at) => self.columns[at].1 = from_json(value.into(), &self.columns[at].1),
            None => self
                .columns
                .push((name.into(), from_json(value.into(), &Value::Null))),
        }
    }

    /// Leaves the row out, as one that is not wanted.
    pub fn filter(&mut self) {
        self.verdict = Verdict::Filter;
    }

    /// Sets the row aside as bad. It counts against the step's `skip_limit`.
    pub fn reject(&mut self, cause: impl ToString) {
        self.verdict = Verdict::Reject(cause.to_string());
    }

    /// Puts other rows in its place, each made from a clone of it. They are written together or not
    /// at all, and count as this one row. With none, it is filtered.
    ///
    /// ```
    /// # fn by_month(row: &mut partwise_worker::Row) {
    /// let months: Vec<_> = (1..=12)
    ///     .map(|month| {
    ///         let mut copy = row.clone();
    ///         copy.set("month", month);
    ///         copy
    ///     })
    ///     .collect();
    /// row.expand(months);
    /// # }
    /// ```
    pub fn expand(&mut self, rows: Vec<Self>) {
        self.verdict = Verdict::Expand(rows);
    }

    pub(crate) fn cells(&self) -> impl Iterator<Item = (&str, Cell<'_>)> {
        self.columns
            .iter()
            .map(|(name, value)| (&**name, value.cell()))
    }

    pub(crate) fn all_of(batch: &Batch) -> Vec<Self> {
        let fields = batch.schema.visible_fields().iter();
        let names: Vec<Arc<str>> = fields.map(|field| field.name.as_str().into()).collect();
        let row = |index: usize| {
            let columns = names.iter().zip(&batch.columns);
            let present = columns.filter(|(_, column)| !column.is_absent(index));
            Self {
                columns: present
                    .map(|(name, it)| (name.clone(), it.get(index).to_value()))
                    .collect(),
                index,
                identity: identity(batch, index),
                verdict: Verdict::Keep,
            }
        };
        (0..batch.len()).map(row).collect()
    }

    pub(crate) fn cell(&self, name: &str) -> Option<Cell<'_>> {
        spelling::position(self.columns.iter().map(|(name, _)| &**name), name)
            .map(|at| self.columns[at].1.cell())
    }

    pub(crate) fn to_json(&self) -> Json {
        self.columns
            .iter()
            .map(|(name, value)| (name.to_string(), to_json(value.cell())))
            .collect()
    }

    pub(crate) fn replace(&mut self, columns: serde_json::Map<String, Json>) {
        self.columns
            .retain(|(name, _)| columns.contains_key(&**name));
        for (name, value) in columns {
            self.set(&name, value);
        }
    }
}

/// A row's key, and all its values if other rows may share that key.
/// Idempotency keys are made of these bytes, so they must stay the same in every release.
pub(crate) fn identity_as_read(batch: &Batch, row: usize) -> Vec<u8> {
    let cell = |column: usize| batch.columns[column].get(row);
    let mut identity = Vec::new();
    for &(column, origin) in &batch.schema.origin {
        if matches!(origin, Origin::Key | Origin::File | Origin::Line) {
            sortkey::encode(cell(column), &mut identity);
        }
    }
    if batch.schema.find_origin(Origin::SharedKey).is_some() {
        // A tie's number depends on where its chunk began.
        let tie = batch.schema.find_origin(Origin::Tie);
        for column in (0..batch.columns.len()).filter(|at| Some(*at) != tie) {
            sortkey::encode(cell(column), &mut identity);
        }
    }
    identity
}

/// That of the row which was read, and its place among the rows that were made of that one.
fn identity(batch: &Batch, row: usize) -> Vec<u8> {
    let cell = |origin| Some(batch.columns[batch.schema.find_origin(origin)?].get(row));
    let mut identity = match cell(Origin::Contents) {
        Some(Cell::Bytes(known)) => known.to_vec(),
        _ => identity_as_read(batch, row),
    };
    if let Some(Cell::Text(member)) = cell(Origin::Member) {
        identity.extend(member.bytes());
    }
    identity
}

pub fn to_json(cell: Cell<'_>) -> Json {
    match cell {
        Cell::Null => Json::Null,
        Cell::Bool(value) => value.into(),
        Cell::Int(value) => value.into(),
        Cell::Float(value) if value.is_finite() => value.into(),
        Cell::Timestamp(_) | Cell::Instant(_) => cell.to_string().replacen(' ', "T", 1).into(),
        _ => cell.to_string().into(),
    }
}

/// JSON has fewer types than a row, so a value that comes back unchanged keeps the one that it had.
fn from_json(json: Json, before: &Value) -> Value {
    match (json, before) {
        (json, _) if json == to_json(before.cell()) => before.clone(),
        (Json::Null, _) => Value::Null,
        (Json::Bool(value), _) => Value::Bool(value),
        (Json::Number(number), Value::Float(_)) => number
            .as_f64()
            .map_or(Value::Text(number.to_string()), Value::Float),
        (Json::Number(number), _) => number.as_i64().map(Value::Int).unwrap_or_else(|| {
            match spelling::number(number.as_str(), Some('.'), false) {
                Ok(digits) => Value::Decimal(digits.into()),
                Err(_) => Value::Text(number.to_string()),
            }
        }),
        (Json::String(text), Value::Bytes(_)) => text
            .strip_prefix("\\x")
            .and_then(|digits| hex::decode(digits).ok())
            .map_or(Value::Text(text), Value::Bytes),
        (Json::String(text), Value::Decimal(_)) if partwise_data::decimal::is_plain(&text) => {
            Value::Decimal(text)
        }
        (Json::String(text), _) => Value::Text(text),
        (nested, _) => Value::Text(nested.to_string()),
    }
}
