//! An expression with its types settled, and how it is evaluated.
//!
//! Each operation handles a list of rows at a time. CASE, AND, OR and `coalesce` pass on only the
//! rows that are still undecided, so an operand fails no row that would never have reached it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::tz::TimeZone;
use partwise_base::{Result, bail, error, suggest};
use partwise_data::{Batch, Cell, Column, Kind, Origin, as_printed};

use crate::integers::{self, IntegerOperator};
use crate::read;
use crate::scalar::{Outcome, Scalar};
use crate::types::Type;
use crate::values::{Computed, Values};

/// So many rows' values stay in the processor's cache.
const ROWS_AT_ONCE: usize = 512;

/// Why some rows of a batch have no value. The first cause that a row meets is kept.
pub type Failures = BTreeMap<usize, String>;

pub(crate) type Work = Box<dyn Fn(&[&Scalar<'_>], &TimeZone) -> Outcome + Send + Sync>;

#[derive(Clone)]
pub struct Program {
    pub(crate) root: Arc<Typed>,
    /// The column's name and kind, if the program only hands that column on.
    pub(crate) copies: Option<(String, Kind)>,
    pub(crate) text: Arc<str>,
    pub(crate) zone: TimeZone,
}

pub(crate) struct Typed {
    pub operation: Operation,
    pub operands: Vec<Typed>,
    pub gives: Type,
}

pub(crate) enum Operation {
    Constant(Scalar<'static>),
    Column {
        name: String,
        misfit: Misfit,
    },
    Origin(Origin),
    /// AND, which one false operand decides, or OR, which one true operand does.
    Logic {
        decided_by: bool,
    },
    Case,
    Coalesce,
    Call(Call),
}

pub(crate) struct Call {
    pub work: Work,
    pub nulls: Nulls,
    /// Gives what `work` gives, for two lists of integers.
    pub for_integers: Option<IntegerOperator>,
}

/// What becomes of a cell that is not of its column's type.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Misfit {
    Fails,
    /// For a CAST, or a test for NULL, which can take any.
    StaysAsItIs,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Nulls {
    GiveNull,
    ArePassed,
}

struct Evaluation<'a, 'f> {
    batch: &'a Batch,
    program: &'a Program,
    failures: &'f mut Failures,
}

/// Only a program's columns can be missing, since planning has seen all others.
fn find_column(batch: &Batch, name: &str) -> Result<usize> {
    batch.schema.position(name).ok_or_else(|| {
        let known = batch.schema.visible_fields().iter();
        let advice = suggest(name, known.map(|field| &field.name));
        error!(
            Permanent,
            "what the processors give has no column `{name}`; {advice}"
        )
    })
}

/// The rows at some places of a list.
fn pick(rows: &[usize], places: &[usize]) -> Vec<usize> {
    places.iter().map(|&place| rows[place]).collect()
}

/// Fills a column with NULL, up to a row.
#[inline]
fn pad(column: &mut Column, row: usize) {
    (column.len()..row).for_each(|_| column.push(Cell::Null));
}

fn push_results(column: &mut Column, rows: &[usize], results: Computed<'_>) -> Result<()> {
    if let Computed::Integers(list) = results {
        for (&row, value) in rows.iter().zip(list) {
            pad(column, row);
            column.push(Cell::Int(value));
        }
        return Ok(());
    }
    let values = results.into_values();
    for (index, &row) in rows.iter().enumerate() {
        pad(column, row);
        values.get(index).push_to(column);
        column
            .check_size()
            .map_err(|why| error!(Permanent, "{why}"))?;
    }
    Ok(())
}

impl<'a> Evaluation<'a, '_> {
    /// The row goes on with NULL, and its caller drops it.
    #[cold]
    fn fail(&mut self, row: usize, why: &str) -> Scalar<'a> {
        let words = self.program.text.split_whitespace();
        let text: String = words.collect::<Vec<_>>().join(" ");
        let shown = &text[..text.floor_char_boundary(200)];
        self.failures
            .entry(row)
            .or_insert_with(|| format!("{why}, in: {shown}"));
        Scalar::Null
    }

    fn compute(&mut self, node: &'a Typed, rows: &[usize]) -> Result<Computed<'a>> {
        let operands = &node.operands;
        let values = match &node.operation {
            Operation::Constant(value) => return Ok(Computed::Any(Values::Same(value))),
            _ if rows.is_empty() => Vec::new(),
            Operation::Column { name, misfit } => {
                return self.column(name, node.gives, *misfit, rows);
            }
            Operation::Call(call) => return self.call(call, operands, rows),
            Operation::Origin(origin) => self.origin(*origin, rows)?,
            Operation::Logic { decided_by } => self.logic(*decided_by, operands, rows)?,
            Operation::Case => self.case(operands, rows)?,
            Operation::Coalesce => self.coalesce(operands, rows)?,
        };
        Ok(Computed::Any(Values::Each(values)))
    }

    fn column(
        &mut self,
        name: &str,
        wanted: Type,
        misfit: Misfit,
        rows: &[usize],
    ) -> Result<Computed<'a>> {
        let position = find_column(self.batch, name)?;
        let column = &self.batch.columns[position];
        if wanted == Type::Integer
            && let Some(list) = integers::read(column, rows)
        {
            return Ok(Computed::Integers(list));
        }
        let kind = self.batch.schema.fields[position].kind;
        let zone = &self.program.zone;
        let value = |&row: &usize| {
            let cell = match misfit {
                Misfit::Fails => column.get(row),
                // A single float is cast by the digits that it shows.
                Misfit::StaysAsItIs => as_printed(column.get(row), kind),
            };
            match read::as_type(cell, kind, wanted, zone) {
                Some(value) => value,
                None if misfit == Misfit::StaysAsItIs => read::as_it_is(cell),
                None => self.fail(
                    row,
                    &format!("{name} is {}, which is no {wanted}", cell.brief()),
                ),
            }
        };
        let values = rows.iter().map(value).collect();
        Ok(Computed::Any(Values::Each(values)))
    }

    fn origin(&self, origin: Origin, rows: &[usize]) -> Result<Vec<Scalar<'a>>> {
        let Some(position) = self.batch.schema.find_origin(origin) else {
            bail!(Permanent, "these rows do not say where they came from");
        };
        let column = &self.batch.columns[position];
        let value = |&row: &usize| read::as_it_is(column.get(row));
        Ok(rows.iter().map(value).collect())
    }

    fn logic(
        &mut self,
        decided_by: bool,
        operands: &'a [Typed],
        rows: &[usize],
    ) -> Result<Vec<Scalar<'a>>> {
        let mut results = vec![Scalar::Bool(!decided_by); rows.len()];
        let mut undecided: Vec<usize> = (0..rows.len()).collect();
        for operand in operands {
            let truths = self.compute(operand, &pick(rows, &undecided))?;
            for (index, place) in std::mem::take(&mut undecided).into_iter().enumerate() {
                match truths.truth(index) {
                    Some(truth) if truth == decided_by => {
                        results[place] = Scalar::Bool(decided_by);
                        continue;
                    }
                    Some(_) => {}
                    None => results[place] = Scalar::Null,
                }
                undecided.push(place);
            }
        }
        Ok(results)
    }

    /// Evaluates a node for the rows at some places, and puts its values there.
    fn fill(
        &mut self,
        results: &mut [Scalar<'a>],
        node: &'a Typed,
        rows: &[usize],
        places: &[usize],
    ) -> Result<()> {
        let mut values = self.compute(node, &pick(rows, places))?.into_values();
        for (index, &place) in places.iter().enumerate() {
            results[place] = values.take(index);
        }
        Ok(())
    }

    fn case(&mut self, operands: &'a [Typed], rows: &[usize]) -> Result<Vec<Scalar<'a>>> {
        let mut results = vec![Scalar::Null; rows.len()];
        let mut undecided: Vec<usize> = (0..rows.len()).collect();
        for arm in operands.chunks(2) {
            let [condition, result] = arm else {
                self.fill(&mut results, &arm[0], rows, &undecided)?;
                break;
            };
            let truths = self.compute(condition, &pick(rows, &undecided))?;
            let mut chosen = Vec::new();
            for (index, place) in std::mem::take(&mut undecided).into_iter().enumerate() {
                match truths.truth(index) {
                    Some(true) => chosen.push(place),
                    _ => undecided.push(place),
                }
            }
            self.fill(&mut results, result, rows, &chosen)?;
        }
        Ok(results)
    }

    fn coalesce(&mut self, operands: &'a [Typed], rows: &[usize]) -> Result<Vec<Scalar<'a>>> {
        let mut results = vec![Scalar::Null; rows.len()];
        let mut undecided: Vec<usize> = (0..rows.len()).collect();
        for operand in operands {
            self.fill(&mut results, operand, rows, &undecided)?;
            undecided.retain(|&place| results[place].is_null());
        }
        Ok(results)
    }

    fn call(&mut self, call: &Call, operands: &'a [Typed], rows: &[usize]) -> Result<Computed<'a>> {
        let mut inputs = Vec::new();
        for operand in operands {
            inputs.push(self.compute(operand, rows)?);
        }
        if let (Some(operator), [left, right]) = (call.for_integers, &inputs[..])
            && let Some(left) = left.integers(rows.len())
            && let Some(right) = right.integers(rows.len())
            && let Some(results) = operator.apply(&left, &right)
        {
            return Ok(results);
        }
        let inputs: Vec<Values<'a>> = inputs.into_iter().map(Computed::into_values).collect();
        let results = self.call_by_row(call, &inputs, rows);
        Ok(Computed::Any(Values::Each(results)))
    }

    fn call_by_row(
        &mut self,
        call: &Call,
        inputs: &[Values<'a>],
        rows: &[usize],
    ) -> Vec<Scalar<'a>> {
        let zone = &self.program.zone;
        let mut apply = |arguments: &[&Scalar<'a>], row: usize| {
            if call.nulls == Nulls::GiveNull && arguments.iter().any(|it| it.is_null()) {
                return Scalar::Null;
            }
            (call.work)(arguments, zone).unwrap_or_else(|why| self.fail(row, &why))
        };
        let rows = rows.iter().enumerate();
        // An operator, which is most of what is computed, needs no list for its operands.
        if let [left, right] = inputs {
            let result = |(index, &row)| apply(&[left.get(index), right.get(index)], row);
            return rows.map(result).collect();
        }
        let mut arguments = Vec::new();
        let result = |(index, &row)| {
            arguments.clear();
            arguments.extend(inputs.iter().map(|values| values.get(index)));
            apply(&arguments, row)
        };
        rows.map(result).collect()
    }
}

impl Program {
    /// Of its results.
    pub fn kind(&self) -> Kind {
        match &self.copies {
            Some((_, kind)) => *kind,
            None => self.root.gives.kind(),
        }
    }

    /// The column's name, if the program only hands that column on.
    pub fn copied_column(&self) -> Option<&str> {
        self.copies.as_ref().map(|(name, _)| name.as_str())
    }

    /// Calls `take` with some rows at a time, and their values.
    fn run(
        &self,
        batch: &Batch,
        rows: &[usize],
        failures: &mut Failures,
        mut take: impl FnMut(&[usize], Computed<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut evaluation = Evaluation {
            batch,
            program: self,
            failures,
        };
        for rows in rows.chunks(ROWS_AT_ONCE) {
            take(rows, evaluation.compute(&self.root, rows)?)?;
        }
        Ok(())
    }

    /// Those of `rows` for which a condition is true.
    pub fn select(
        &self,
        batch: &Batch,
        rows: &[usize],
        failures: &mut Failures,
    ) -> Result<Vec<usize>> {
        let mut selected = Vec::with_capacity(rows.len());
        self.run(batch, rows, failures, |rows, truths| {
            for (index, &row) in rows.iter().enumerate() {
                if truths.truth(index) == Some(true) {
                    selected.push(row);
                }
            }
            Ok(())
        })?;
        Ok(selected)
    }

    /// A column for the batch, with values in `rows`, which ascend, and NULL in all others.
    pub fn evaluate(
        &self,
        batch: &Batch,
        rows: &[usize],
        failures: &mut Failures,
    ) -> Result<Column> {
        let mut column = Column::default();
        match self.copied_column() {
            Some(name) if rows.len() == batch.len() => {
                column.clone_from(&batch.columns[find_column(batch, name)?]);
            }
            Some(name) => {
                let original = &batch.columns[find_column(batch, name)?];
                for &row in rows {
                    pad(&mut column, row);
                    column.push(original.get(row));
                }
            }
            None => self.run(batch, rows, failures, |rows, results| {
                push_results(&mut column, rows, results)
            })?,
        }
        pad(&mut column, batch.len());
        Ok(column)
    }
}
