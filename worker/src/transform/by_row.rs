//! Makes a transform of work that takes rows one by one, such as a request or a user's program.
//! Such work costs far more than copying the rows out of their batch and back.

use async_trait::async_trait;
use partwise_base::{Class, Result, error};
use partwise_data::{Batch, Cell, Column, Field, Kind, Origin};
use partwise_job::{Params, Template, TemplatePlace};
use partwise_protocol::work_thread;

use super::offspring::Offspring;
use super::row::{Verdict, identity_as_read};
use super::{Attempt, Row, Transform};
use crate::chunk::Dropped;

#[async_trait(?Send)]
pub trait RowWork {
    async fn process(&mut self, rows: &mut Vec<Row>, attempt: Attempt<'_>) -> Result<()>;
}

pub struct ByRow<Work> {
    work: Work,
    offspring: Offspring,
}

impl<Work: RowWork + 'static> ByRow<Work> {
    pub fn boxed(work: Work) -> Box<dyn Transform> {
        Box::new(Self {
            work,
            offspring: Offspring::default(),
        })
    }

    /// Adds what has become of a row, which was made of the batch's row `parent`.
    fn gather(&mut self, row: &Row, parent: usize) -> Result<()> {
        let offspring = &mut self.offspring;
        match &row.verdict {
            Verdict::Filter => {}
            Verdict::Reject(cause) => _ = offspring.failures.entry(parent).or_insert(cause.clone()),
            Verdict::Expand(rows) => rows.iter().try_for_each(|it| self.gather(it, parent))?,
            Verdict::Keep => {
                for (name, cell) in row.cells() {
                    let known = offspring.names().iter().position(|known| known == name);
                    let place = known.unwrap_or_else(|| offspring.add_column(name));
                    if let Some(column) = offspring.column(place) {
                        column.push(cell);
                    }
                }
                offspring.end_row(parent)?;
            }
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl<Work: RowWork + 'static> Transform for ByRow<Work> {
    async fn apply(&mut self, batch: &mut Batch, attempt: Attempt<'_>) -> Result<Dropped> {
        let mut rows = Row::all_of(batch);
        self.work.process(&mut rows, attempt).await?;
        for row in &rows {
            self.gather(row, row.index)?;
        }
        Ok(self.offspring.replace(batch))
    }
}

/// Where rows may share their key, a request must know its row by what was read, whatever the
/// processors before it have made of that.
pub struct KeepContents;

#[async_trait(?Send)]
impl Transform for KeepContents {
    async fn apply(&mut self, batch: &mut Batch, _: Attempt<'_>) -> Result<Dropped> {
        if batch.schema.find_origin(Origin::SharedKey).is_some() {
            let mut contents = Column::default();
            for row in 0..batch.len() {
                contents.push(Cell::Bytes(&identity_as_read(batch, row)));
            }
            batch.add_hidden(
                Field::new("contents", Kind::Bytes),
                Origin::Contents,
                contents,
            );
        }
        Ok(Dropped::default())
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
    let joined =
        partwise_base::tasks::spawn_blocking(move || work(&mut owned).map(|()| owned)).await;
    *rows = joined.map_err(|cause| match cause.try_into_panic() {
        Ok(panic) => work_thread::from_panic(&*panic),
        Err(cause) => error!(Transient, "{cause}"),
    })??;
    Ok(())
}
