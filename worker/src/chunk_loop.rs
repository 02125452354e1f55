//! One partition, chunk by chunk.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use partwise_common::database::{Database, Keyset, Placeholder, Statement};
use partwise_common::plan::{self, Layout, Plan, Sink, Work};
use partwise_common::progress::{Position, Range, Scope};
use partwise_common::tenure::Tenure;
use partwise_common::{Class, Context, Result, bail, failpoint};

use crate::pace::Pace;
use crate::pipeline::Pipeline;
use crate::source::{self, keys_left};
use crate::{Worker, child};

/// A step as one slot runs it.
pub struct Task {
    plan: Rc<Plan>,
    layout: Layout,
    pace: Pace,
    pipeline: Option<Pipeline>,
}

impl Task {
    pub fn new(plan: Plan, layout: Layout, worker: &Arc<Worker>, step: i64) -> Result<Self> {
        let plan = Rc::new(plan);
        let pipeline = Pipeline::new(&plan, worker, step)?;
        Ok(Self {
            pace: Pace::new(&plan, worker.stop.clone()),
            plan,
            layout,
            pipeline,
        })
    }

    /// True when the partition is done, and false when it is to be handed back.
    pub async fn run(
        &mut self,
        tenure: &mut Tenure,
        mut database: Option<&mut Database>,
    ) -> Result<bool> {
        let plan = self.plan.clone();
        let mut position = tenure.held.checkpoint.position.clone();
        let dense = self.layout.dense && plan.step().chunk.is_none();
        let mut source = source::open(&plan, &self.layout, &tenure.held.scope, dense);
        self.pace.start_partition();
        while position != Position::Done {
            let Some(rows) = self.pace.next_chunk(&plan, tenure).await? else {
                self.end_chunk(tenure, &position, true).await?;
                return Ok(false);
            };
            self.split_if_wanted(tenure, database.as_deref_mut(), &position)
                .await?;
            let began = Instant::now();
            let before = tenure.counts.read;
            let handled;
            (position, handled) = match (&plan.work, source.as_mut().zip(self.pipeline.as_mut())) {
                (_, Some((source, pipeline))) => {
                    let next = source
                        .read_chunk(
                            database.as_deref_mut(),
                            &position,
                            rows,
                            &mut pipeline.feeding(tenure),
                        )
                        .await?;
                    (next, (tenure.counts.read - before) as u64)
                }
                (
                    Work::Sql {
                        statements,
                        keyset: Some(keyset),
                        ..
                    },
                    _,
                ) => {
                    self.sql_chunk(tenure, statements, keyset, &position, rows, dense)
                        .await?
                }
                _ => (self.single(tenure, database.as_deref_mut()).await?, 0),
            };
            self.end_chunk(tenure, &position, false).await?;
            self.pace
                .chunk_took(tenure, handled, began.elapsed(), position == Position::Done)
                .await?;
        }
        Ok(true)
    }

    /// `leaving` says that no chunk has been read since the last call, and that none will be.
    async fn end_chunk(
        &mut self,
        tenure: &mut Tenure,
        position: &Position,
        leaving: bool,
    ) -> Result<()> {
        let news = !leaving || *position != tenure.held.checkpoint.position;
        let due = match &mut self.pipeline {
            Some(pipeline) if news => {
                pipeline
                    .sink
                    .end_chunk(tenure, leaving || *position == Position::Done)
                    .await?
            }
            _ => news,
        };
        if due {
            tenure.commit(position.clone()).await
        } else {
            Ok(())
        }
    }

    async fn sql_chunk(
        &self,
        tenure: &mut Tenure,
        statements: &[Statement],
        keyset: &Keyset,
        position: &Position,
        rows: u64,
        dense: bool,
    ) -> Result<(Position, u64)> {
        let left = keys_left(&tenure.held.scope, position)?;
        // Without an index each chunk is a scan, so there is only one unless the job asks for more.
        let whole =
            !keyset.pages(&left) && self.plan.step().chunk.is_none() && !self.pace.is_limited();
        let chunk = match whole {
            true => partwise_common::database::Chunk {
                range: left,
                last: true,
                rows,
            },
            false => {
                keyset
                    .next_chunk(tenure.target()?, &left, rows, dense)
                    .await?
            }
        };
        let before = tenure.counts.written;
        self.execute(tenure, statements, Some((keyset, &chunk.range)), false)
            .await?;
        let handled = if chunk.last {
            chunk.rows.min((tenure.counts.written - before) as u64)
        } else {
            chunk.rows
        };
        Ok((source::after(&chunk), handled))
    }

    async fn execute(
        &self,
        tenure: &mut Tenure,
        statements: &[Statement],
        range: Option<(&Keyset, &Range)>,
        alone: bool,
    ) -> Result<()> {
        for (index, statement) in statements.iter().enumerate() {
            let target = tenure.target()?;
            let sql = statement.render(|placeholder| match (placeholder, range) {
                (Placeholder::Range(alias), Some((keyset, range))) => {
                    Ok(keyset.condition(range, alias))
                }
                (other, _) => plan::parameter(&other, target.dialect(), &self.plan.run.params),
            })?;
            let counts = if alone {
                target.execute(&sql).await
            } else {
                target.transact(&sql).await
            };
            // The rows never leave the database, so a bad one cannot be set aside.
            let counts = counts.map_err(|cause| {
                if cause.class == Class::BadRow {
                    cause.classed(Class::Permanent)
                } else {
                    cause
                }
            });
            let counts = if statements.len() > 1 {
                counts.at(|| format!("statement {}", index + 1))?
            } else {
                counts?
            };
            if statement.changes_rows() {
                tenure.counts.written += counts.last().copied().unwrap_or(0) as i64;
            }
        }
        Ok(())
    }

    /// The steps that are one chunk by nature.
    async fn single(
        &self,
        tenure: &mut Tenure,
        database: Option<&mut Database>,
    ) -> Result<Position> {
        match (&self.plan.work, database) {
            (
                Work::Sql {
                    statements, alone, ..
                },
                _,
            ) => self.execute(tenure, statements, None, *alone).await?,
            (Work::Assert(query), Some(database)) => {
                if let (false, value) = database.truth(query).await? {
                    bail!(
                        Permanent,
                        "the assertion does not hold: it gave {value}: {}",
                        tenure.step().assert.as_deref().unwrap_or_default().trim()
                    );
                }
            }
            (Work::Command(arguments), _) => {
                child::run(
                    &self.plan.arguments(arguments)?,
                    self.plan.run.file.folder(),
                )
                .await?
            }
            _ => bail!(
                Permanent,
                "the partition does not fit its step; start over with --fresh"
            ),
        }
        Ok(Position::Done)
    }

    /// Cuts the unread half off a slow partition, for a slot that has nothing to do.
    async fn split_if_wanted(
        &mut self,
        tenure: &mut Tenure,
        database: Option<&mut Database>,
        position: &Position,
    ) -> Result<()> {
        // A file is put together in the order of its partitions' numbers.
        let keeps_order =
            matches!(&self.plan.work, Work::Rows(flow) if matches!(flow.sink, Sink::Files));
        let (Some(keyset), Scope::Keys(range), false) =
            (self.plan.keyset(), tenure.held.scope.clone(), keeps_order)
        else {
            return Ok(());
        };
        let Some(least) = self
            .pace
            .rows_worth_splitting()
            .filter(|_| keyset.pages(&range))
        else {
            return Ok(());
        };
        let left = keys_left(&tenure.held.scope, position)?;
        let database = match database {
            Some(source) => source,
            None => tenure.target()?,
        };
        let rows = match keyset.integers(&left) {
            Some((first, last)) if self.layout.dense => (last - first + 1).max(0) as u64,
            _ => keyset.count(database, &left).await?,
        };
        if rows < least {
            self.pace.stop_splitting();
            return Ok(());
        }
        let half = keyset
            .next_chunk(database, &left, rows / 2, self.layout.dense)
            .await?;
        let kept = Scope::Keys(Range {
            to: half.range.to.clone(),
            ..range.clone()
        });
        failpoint::reach("before-split")?;
        if !half.last
            && tenure
                .store()
                .split(
                    &tenure.held,
                    &kept,
                    Scope::Keys(Range {
                        from: half.range.to,
                        ..range
                    }),
                )
                .await?
        {
            failpoint::reach("after-split")?;
            tenure.held.scope = kept;
        }
        Ok(())
    }
}
