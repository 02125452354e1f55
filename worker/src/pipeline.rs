//! From a source's batches, through the processors, to the sink.

use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use partwise_common::Result;
use partwise_common::database::Consumer;
use partwise_common::job::Mode;
use partwise_common::plan::{Plan, Work};
use partwise_common::progress::Reject;
use partwise_common::tenure::Tenure;
use partwise_data::Batch;

use crate::Worker;
use crate::row::{Row, Verdict};
use crate::sink::{self, Sink};
use crate::transform::{self, Stage};

pub struct Pipeline {
    stages: Vec<Box<dyn Stage>>,
    /// The columns seen after the processors. For aggregates and files it only grows, so each keeps its place.
    names: Vec<String>,
    pub sink: Box<dyn Sink>,
}

/// A pipeline with the partition that it works for.
pub struct Feed<'a> {
    pipeline: &'a mut Pipeline,
    pub tenure: &'a mut Tenure,
}

impl Pipeline {
    pub fn new(plan: &Rc<Plan>, worker: &Arc<Worker>, step: i64) -> Result<Option<Self>> {
        let Work::Rows(flow) = &plan.work else {
            return Ok(None);
        };
        let stages = (0..plan.step().process.len())
            .map(|index| transform::stage(plan, index, worker, step))
            .collect::<Result<_>>()?;
        let memory = worker.options.memory / worker.heartbeat.process.slots;
        Ok(Some(Self {
            stages,
            names: Vec::new(),
            sink: sink::open(plan, flow, memory),
        }))
    }

    pub fn feeding<'a>(&'a mut self, tenure: &'a mut Tenure) -> Feed<'a> {
        Feed {
            pipeline: self,
            tenure,
        }
    }

    async fn process(&mut self, batch: &Batch, tenure: &mut Tenure) -> Result<()> {
        let mut rows = Row::all_of(batch);
        for stage in &mut self.stages {
            stage.process(&mut rows, tenure).await?;
            let rejected = rows.iter().filter_map(|row| {
                if let Verdict::Reject(cause) = &row.verdict {
                    Some((row.index, cause))
                } else {
                    None
                }
            });
            tenure
                .reject(
                    rejected
                        .map(|(index, cause)| Reject::of(batch, index, cause))
                        .collect(),
                )
                .await?;
            tenure.counts.filtered += rows
                .iter()
                .filter(|row| row.verdict == Verdict::Filter)
                .count() as i64;
            rows.retain(|row| row.verdict == Verdict::Keep);
        }
        // A table's column that a row lacks keeps its value or its default, so only like rows go together.
        let writes = &tenure.step().write;
        let by_columns = writes
            .iter()
            .any(|write| write.table.is_some() && !write.aggregates());
        if by_columns
            && writes
                .iter()
                .all(|write| write.table.is_some() && write.mode == Mode::Insert)
        {
            rows.sort_by(|a, b| a.names().cmp(b.names()));
        }
        for alike in rows.chunk_by(|a, b| !by_columns || a.names().eq(b.names())) {
            if by_columns {
                self.names.clear();
            }
            let processed = self.gather(alike, batch);
            self.sink.write(&processed, tenure).await?;
        }
        Ok(())
    }

    /// `batch` is where the rows came from.
    fn gather(&mut self, rows: &[Row], batch: &Batch) -> Batch {
        for name in rows.iter().flat_map(Row::names) {
            if !self.names.iter().any(|known| known == name) {
                self.names.push(name.into());
            }
        }
        let origin = batch.origin.iter().map(|&at| batch.names[at].clone());
        let mut processed = Batch::new(self.names.iter().cloned().chain(origin).collect());
        processed.visible = self.names.len();
        processed.origin = (self.names.len()..processed.names.len()).collect();
        for row in rows {
            let cells = self
                .names
                .iter()
                .map(|name| row.cell(name).unwrap_or(partwise_data::Cell::Null));
            processed.push_row(
                cells.chain(
                    batch
                        .origin
                        .iter()
                        .map(|&at| batch.columns[at].get(row.index)),
                ),
            );
        }
        processed
    }
}

#[async_trait(?Send)]
impl Consumer for Feed<'_> {
    async fn take(&mut self, batch: &Batch) -> Result<()> {
        self.tenure.counts.read += batch.len() as i64;
        if self.pipeline.stages.is_empty() {
            return self.pipeline.sink.write(batch, self.tenure).await;
        }
        self.pipeline.process(batch, self.tenure).await
    }
}
