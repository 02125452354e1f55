//! An expression with its types settled, and how it is evaluated.
//!
//! Each operation handles a list of rows at a time. CASE, AND, OR and `coalesce` pass on only the
//! rows that are still undecided, so an operand fails no row that would never have reached it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::tz::TimeZone;
use partwise_base::{Result, bail, error, suggest};
use partwise_data::{Batch, Cell, Column, Kind, Origin, as_printed};

use crate::read;
use crate::scalar::{Outcome, Scalar};
use crate::types::Type;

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
    Call {
        work: Work,
        nulls: Nulls,
    },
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

/// An operation's result for a list of rows.
enum Values<'a> {
    Same(&'a Scalar<'a>),
    Each(Vec<Scalar<'a>>),
}

struct Evaluation<'a, 'f> {
    batch: &'a Batch,
    program: &'a Program,
    failures: &'f mut Failures,
}

impl<'a> Values<'a> {
    #[inline]
    fn get(&self, index: usize) -> &Scalar<'a> {
        match self {
            Self::Same(value) => value,
            Self::Each(values) => &values[index],
        }
    }

    fn take(&mut self, index: usize) -> Scalar<'a> {
        match self {
            Self::Same(value) => (*value).clone(),
            Self::Each(values) => std::mem::replace(&mut values[index], Scalar::Null),
        }
    }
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

    fn values(&mut self, node: &'a Typed, rows: &[usize]) -> Result<Values<'a>> {
        let operands = &node.operands;
        Ok(Values::Each(match &node.operation {
            Operation::Constant(value) => return Ok(Values::Same(value)),
            _ if rows.is_empty() => Vec::new(),
            Operation::Column { name, misfit } => self.column(name, node.gives, *misfit, rows)?,
            Operation::Origin(origin) => self.origin(*origin, rows)?,
            Operation::Logic { decided_by } => self.logic(*decided_by, operands, rows)?,
            Operation::Case => self.case(operands, rows)?,
            Operation::Coalesce => self.coalesce(operands, rows)?,
            Operation::Call { work, nulls } => self.call(work, *nulls, operands, rows)?,
        }))
    }

    fn column(
        &mut self,
        name: &str,
        wanted: Type,
        misfit: Misfit,
        rows: &[usize],
    ) -> Result<Vec<Scalar<'a>>> {
        let position = find_column(self.batch, name)?;
        let column = &self.batch.columns[position];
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
        Ok(rows.iter().map(value).collect())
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
            let values = self.values(operand, &pick(rows, &undecided))?;
            for (index, place) in std::mem::take(&mut undecided).into_iter().enumerate() {
                match values.get(index) {
                    Scalar::Bool(truth) if *truth == decided_by => {
                        results[place] = Scalar::Bool(decided_by);
                        continue;
                    }
                    Scalar::Null => results[place] = Scalar::Null,
                    _ => {}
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
        let mut values = self.values(node, &pick(rows, places))?;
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
            let truths = self.values(condition, &pick(rows, &undecided))?;
            let mut chosen = Vec::new();
            for (index, place) in std::mem::take(&mut undecided).into_iter().enumerate() {
                match truths.get(index) {
                    Scalar::Bool(true) => chosen.push(place),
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

    fn call(
        &mut self,
        work: &Work,
        nulls: Nulls,
        operands: &'a [Typed],
        rows: &[usize],
    ) -> Result<Vec<Scalar<'a>>> {
        let mut inputs = Vec::new();
        for operand in operands {
            inputs.push(self.values(operand, rows)?);
        }
        let zone = &self.program.zone;
        let mut apply = |arguments: &[&Scalar<'a>], row: usize| {
            if nulls == Nulls::GiveNull && arguments.iter().any(|it| it.is_null()) {
                return Scalar::Null;
            }
            work(arguments, zone).unwrap_or_else(|why| self.fail(row, &why))
        };
        let rows = rows.iter().enumerate();
        // An operator, which is most of what is computed, needs no list for its operands.
        if let [left, right] = &inputs[..] {
            let result = |(index, &row)| apply(&[left.get(index), right.get(index)], row);
            return Ok(rows.map(result).collect());
        }
        let mut arguments = Vec::new();
        let result = |(index, &row)| {
            arguments.clear();
            arguments.extend(inputs.iter().map(|values| values.get(index)));
            apply(&arguments, row)
        };
        Ok(rows.map(result).collect())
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

    /// Calls `take` with each row and its value.
    fn run(
        &self,
        batch: &Batch,
        rows: &[usize],
        failures: &mut Failures,
        mut take: impl FnMut(usize, &Scalar<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut evaluation = Evaluation {
            batch,
            program: self,
            failures,
        };
        for rows in rows.chunks(ROWS_AT_ONCE) {
            let values = evaluation.values(&self.root, rows)?;
            for (index, &row) in rows.iter().enumerate() {
                take(row, values.get(index))?;
            }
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
        self.run(batch, rows, failures, |row, value| {
            if matches!(value, Scalar::Bool(true)) {
                selected.push(row);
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
        let pad = |column: &mut Column, rows: usize| {
            (column.len()..rows).for_each(|_| column.push(Cell::Null));
        };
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
            None => self.run(batch, rows, failures, |row, value| {
                pad(&mut column, row);
                value.push_to(&mut column);
                column
                    .check_size()
                    .map_err(|why| error!(Permanent, "{why}"))
            })?,
        }
        pad(&mut column, batch.len());
        Ok(column)
    }
}
