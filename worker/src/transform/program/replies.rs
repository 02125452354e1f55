//! Holds a program's answers against the rows that it was sent.

use std::collections::VecDeque;
use std::ops::Range;

use partwise_base::{Error, Result, bail, error};
use partwise_data::{Batch, Cell, Family, spelling};
use partwise_protocol::Reject;

use super::answer::{AnsweredRow, Line, family_before, push_value};
use crate::transform::offspring::Offspring;

pub struct Replies<'a> {
    batch: &'a Batch,
    /// The id of the batch's first row. No id is ever used twice.
    first_id: u64,
    /// The program's batches that it has not ended yet: each one's number and rows.
    open: VecDeque<(u64, Range<usize>)>,
    is_answered: Vec<bool>,
    offspring: &'a mut Offspring,
    /// For each column of the offspring, the batch's column of its name.
    originals: Vec<Option<usize>>,
}

impl<'a> Replies<'a> {
    pub fn new(
        batch: &'a Batch,
        first_id: u64,
        open: VecDeque<(u64, Range<usize>)>,
        offspring: &'a mut Offspring,
    ) -> Self {
        let names = offspring.names().iter();
        Self {
            originals: names.map(|name| batch.schema.position(name)).collect(),
            is_answered: vec![false; batch.len()],
            batch,
            first_id,
            open,
            offspring,
        }
    }

    pub fn are_complete(&self) -> bool {
        self.open.is_empty()
    }

    fn place(&self, row: usize) -> String {
        Reject::of(self.batch, row, "").place
    }

    fn first_unanswered(&self) -> Option<usize> {
        let (_, rows) = self.open.front()?;
        rows.clone().find(|&row| !self.is_answered[row])
    }

    /// What the program owes, for a message.
    pub fn awaited(&self) -> String {
        match (self.first_unanswered(), self.open.front()) {
            (Some(row), _) => format!("the first row without an answer is {}", self.place(row)),
            (None, Some((number, _))) => {
                format!("it has not ended its batch with {{\"done\": {number}}}")
            }
            (None, None) => "it has answered every row".into(),
        }
    }

    fn nonsense(&self, line: &[u8], why: impl std::fmt::Display) -> Error {
        let shown = Cell::Text(String::from_utf8_lossy(line).trim()).brief();
        error!(
            Permanent,
            "answered {shown}, which is no answer ({why}); {}",
            self.awaited()
        )
    }

    /// The row of an id, which is now answered.
    fn take_id(&mut self, id: u64) -> Result<usize> {
        let row = id.checked_sub(self.first_id).map(|row| row as usize);
        let is_open = |row: &usize| {
            self.open
                .front()
                .is_some_and(|(_, rows)| rows.contains(row))
        };
        match row {
            Some(row) if self.is_answered.get(row) == Some(&true) => {
                bail!(
                    Permanent,
                    "answered the id {id} twice, which is {}",
                    self.place(row)
                )
            }
            Some(row) if is_open(&row) => {
                self.is_answered[row] = true;
                Ok(row)
            }
            _ => bail!(
                Permanent,
                "answered the id {id}, which is not in the batch that it has; {}",
                self.awaited()
            ),
        }
    }

    /// Most programs give the columns in one order, so the place after the last is tried first.
    fn column_named(&mut self, name: &str, guess: usize) -> usize {
        let names = self.offspring.names();
        if names.get(guess).is_some_and(|known| known == name) {
            return guess;
        }
        spelling::position(names.iter().map(String::as_str), name)
            .filter(|&at| {
                names[at] == name || self.originals[at] == self.batch.schema.position(name)
            })
            .unwrap_or_else(|| {
                self.originals.push(self.batch.schema.position(name));
                self.offspring.add_column(name)
            })
    }

    fn add_row(&mut self, row: &AnsweredRow<'_>, parent: usize, line: &[u8]) -> Result<()> {
        let mut guess = 0;
        for (name, value) in &row.0 {
            let place = self.column_named(&name.0, guess);
            guess = place + 1;
            let before = self.originals[place].map_or(Family::Any, |at| {
                family_before(
                    value,
                    self.batch.schema.fields[at].kind,
                    &self.batch.columns[at],
                    parent,
                )
            });
            let Some(column) = self.offspring.column(place) else {
                let why = format!("it has {} twice for {}", name.0, self.place(parent));
                return Err(self.nonsense(line, why));
            };
            if let Err(why) = push_value(value, before, column) {
                return Err(self.nonsense(line, why));
            }
        }
        self.offspring.end_row(parent)
    }

    fn end_batch(&mut self, number: u64) -> Result<()> {
        if self.open.front().is_none_or(|(open, _)| *open != number) {
            bail!(
                Permanent,
                "ended batch {number}, which it does not have; {}",
                self.awaited()
            );
        }
        if self.first_unanswered().is_some() {
            bail!(Permanent, "ended its batch too early; {}", self.awaited());
        }
        self.open.pop_front();
        Ok(())
    }

    pub fn take(&mut self, bytes: &[u8]) -> Result<()> {
        let text = std::str::from_utf8(bytes).map_err(|why| self.nonsense(bytes, why))?;
        // A list would pass for the fields in their order.
        if !text.trim_start().starts_with('{') {
            return Err(self.nonsense(bytes, "it is no JSON object"));
        }
        let line: Line<'_> = serde_json::from_str(text).map_err(|why| self.nonsense(bytes, why))?;
        match (line.id, line.rows, line.error, line.fatal, line.done) {
            (Some(id), Some(rows), None, None, None) => {
                let parent = self.take_id(id)?;
                rows.iter()
                    .try_for_each(|row| self.add_row(row, parent, bytes))
            }
            (Some(id), None, Some(cause), None, None) => {
                let row = self.take_id(id)?;
                self.offspring.failures.insert(row, cause);
                Ok(())
            }
            (Some(id), None, None, Some(cause), None) => {
                let row = self.take_id(id)?;
                bail!(Transient, "failed on {}: {cause}", self.place(row))
            }
            (None, None, None, Some(cause), None) => bail!(Transient, "failed: {cause}"),
            (None, None, None, None, Some(number)) => self.end_batch(number),
            _ => Err(self.nonsense(
                bytes,
                "it needs `id` with `rows` or `error`, or else `done`",
            )),
        }
    }
}
