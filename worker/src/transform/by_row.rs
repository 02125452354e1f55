//! Makes a transform of work that takes rows one by one, such as a request or a user's program.
//! Such work costs far more than copying the rows out of their batch and back.

use async_trait::async_trait;
use partwise_base::{Class, Result, error};
use partwise_data::{Batch, Cell, Family, Field, Kind, Origin};
use partwise_job::{Params, Template, TemplatePlace};
use partwise_protocol::{Reject, work_thread};

use super::row::Verdict;
use super::{Attempt, Row, Transform};
use crate::chunk::Dropped;

#[async_trait(?Send)]
pub trait RowWork {
    async fn process(&mut self, rows: &mut Vec<Row>, attempt: Attempt<'_>) -> Result<()>;
}

pub struct ByRow<Work> {
    work: Work,
    /// The columns that its rows have had so far. The list only grows, so each keeps its place.
    names: Vec<String>,
}

impl<Work: RowWork + 'static> ByRow<Work> {
    pub fn boxed(work: Work) -> Box<dyn Transform> {
        Box::new(Self {
            work,
            names: Vec::new(),
        })
    }

    /// `read` is the batch that the rows came from.
    fn gather(&mut self, rows: &[Row], read: &Batch) -> Batch {
        for name in rows.iter().flat_map(Row::names) {
            if !self.names.iter().any(|known| known == name) {
                self.names.push(name.into());
            }
        }
        // A cell shows its own type, but for these kinds, whose cells do not say what they mean.
        let field = |name: &String| {
            let before = read
                .schema
                .position(name)
                .map(|at| read.schema.fields[at].kind);
            let is_needed = |kind: &Kind| {
                matches!(kind, Kind::Float32 | Kind::Padded(_))
                    || matches!(kind.family(), Family::Money | Family::Bits)
            };
            Field::new(name, before.filter(is_needed).unwrap_or(Kind::Any))
        };
        let fields = self.names.iter().map(field);
        let mut schema = read.schema.with_visible(fields);
        // The next transform must know the row by what was read, whatever this one made of it.
        let keeps_contents = schema.find_origin(Origin::SharedKey).is_some()
            && schema.find_origin(Origin::Contents).is_none();
        if keeps_contents {
            schema.add_hidden(Field::new("contents", Kind::Bytes), Origin::Contents);
        }
        let mut batch = Batch::new(schema);
        for row in rows {
            let (visible, hidden) = batch.columns.split_at_mut(self.names.len());
            for (name, column) in self.names.iter().zip(visible) {
                match row.cell(name) {
                    Some(cell) => column.push(cell),
                    None => column.push_absent(),
                }
            }
            let origin = read
                .schema
                .origin
                .iter()
                .map(|&(at, _)| read.columns[at].get(row.index));
            let contents = keeps_contents.then_some(Cell::Bytes(&row.identity));
            for (cell, column) in origin.chain(contents).zip(hidden) {
                column.push(cell);
            }
            batch.end_row();
        }
        batch
    }
}

#[async_trait(?Send)]
impl<Work: RowWork + 'static> Transform for ByRow<Work> {
    async fn apply(&mut self, batch: &mut Batch, attempt: Attempt<'_>) -> Result<Dropped> {
        let mut rows = Row::all_of(batch);
        self.work.process(&mut rows, attempt).await?;
        let mut dropped = Dropped::default();
        for row in &rows {
            match &row.verdict {
                Verdict::Keep => {}
                Verdict::Filter => dropped.filtered += 1,
                Verdict::Reject(cause) => {
                    dropped.rejected.push(Reject::of(batch, row.index, cause))
                }
            }
        }
        rows.retain(|row| row.verdict == Verdict::Keep);
        *batch = self.gather(&rows, batch);
        Ok(dropped)
    }
}

pub fn fill(
    template: &Template,
    place: TemplatePlace,
    params: &Params,
    row: &Row,
) -> Result<String> {
    template.fill(place, |name| params.get(name).or_else(|| row.cell(name)))
}

/// A fault of the row's own rejects it; any other ends the chunk.
pub fn judge(row: &mut Row, outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(cause) if cause.class == Class::BadRow => row.reject(cause),
        other => other?,
    }
    Ok(())
}

/// Runs blocking work on the rows off the slot's runtime, which can then still be told to stop.
pub async fn off_runtime(
    rows: &mut Vec<Row>,
    work: impl FnOnce(&mut [Row]) -> Result<()> + Send + 'static,
) -> Result<()> {
    let mut owned = std::mem::take(rows);
    let joined = tokio::task::spawn_blocking(move || work(&mut owned).map(|()| owned)).await;
    *rows = joined.map_err(|cause| match cause.try_into_panic() {
        Ok(panic) => work_thread::from_panic(&*panic),
        Err(cause) => error!(Transient, "{cause}"),
    })??;
    Ok(())
}
