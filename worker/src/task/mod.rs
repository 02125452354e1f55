//! Tasks: what one chunk of a partition does, for each kind of step and each phase.

mod check;
mod clash;
pub mod groups;
mod merge;
mod moves;
mod piece;
mod publish;
mod scan;
mod single;
mod sql;

use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use partwise_base::Result;
use partwise_job::Step;
use partwise_plan::{Cursor, Operation, Phase, Scope, StepPlan};
use partwise_protocol::store::Run;
use partwise_sql::{Database, Edge, Range};

use crate::Worker;
use crate::chunk::Chunk;
use crate::compare::{LiveSource, Sweep};
use crate::pipeline::Pipeline;
use crate::sink::Sink;
use crate::source::{self, KnownFiles};
use crate::transform::{self, Site};

/// The chunk that is wanted.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub scope: &'a Scope,
    pub from: &'a Cursor,
    /// About so many.
    pub rows: u64,
    /// Whether a rate holds the step back.
    pub is_limited: bool,
}

/// What a chunk has done.
pub struct Advance {
    pub cursor: Cursor,
    /// The rows that it is paced by.
    pub rows: u64,
}

impl Advance {
    pub const DONE: Self = Self {
        cursor: Cursor::Done,
        rows: 0,
    };
}

/// One partition's work.
#[async_trait(?Send)]
pub trait Task {
    async fn run_chunk(&mut self, request: Request<'_>, chunk: &mut Chunk<'_>) -> Result<Advance>;

    /// Whether to commit now. Sums stay in memory over many chunks.
    fn is_due(&self) -> bool {
        true
    }

    /// Comes before each commit. Afterwards nothing of the chunk is left in memory.
    async fn flush(&mut self, _chunk: &mut Chunk<'_>) -> Result<()> {
        Ok(())
    }

    /// Whether Partwise does nothing for a chunk outside the target's transaction.
    fn stays_in_target(&self) -> bool {
        false
    }

    /// Comes after each commit.
    async fn committed(&mut self) -> Result<()> {
        Ok(())
    }

    /// Where to split what is left, if the task can be split and has at least so many rows left.
    async fn middle(
        &mut self,
        _left: &Range,
        _least_rows: u64,
        _target: Option<&mut Database>,
    ) -> Result<Option<Edge>> {
        Ok(None)
    }

    /// Whether a new owner would have to repeat much work.
    fn keeps_slot(&self) -> bool {
        false
    }
}

/// What the tasks of one phase share in a slot: programs, HTTP connections, the list of blobs.
pub struct Equipment {
    plan: Rc<StepPlan>,
    phase: Phase,
    known_files: KnownFiles,
    run: Arc<Run>,
    worker: Arc<Worker>,
    /// Made with the first task that has rows to read.
    pipeline: Option<Pipeline>,
    blobs: groups::Blobs,
}

/// A slot's memory goes in equal parts to each lookup, and to the aggregates or the comparison.
pub fn share_of_each(memory: usize, step: &Step) -> usize {
    let users = step.lookup_databases().count() + usize::from(step.aggregates() || step.compares());
    memory / users.max(1)
}

impl Equipment {
    pub fn new(
        plan: Rc<StepPlan>,
        known_files: KnownFiles,
        phase: Phase,
        run: &Arc<Run>,
        worker: &Arc<Worker>,
    ) -> Self {
        Self {
            plan,
            phase,
            known_files,
            run: run.clone(),
            worker: worker.clone(),
            pipeline: None,
            blobs: groups::Blobs::default(),
        }
    }

    pub fn task<'a>(
        &'a mut self,
        scope: &Scope,
        source: Option<&'a mut Database>,
    ) -> Result<Box<dyn Task + 'a>> {
        let plan = &*self.plan;
        let flow = match &plan.operation {
            Operation::Rows(flow) => flow,
            Operation::Sql(sql) => return Ok(Box::new(sql::Statements { plan, sql })),
            // Planning has done all its work.
            Operation::Set(_) => return Err(Scope::misfit()),
            Operation::Command(arguments) => {
                return Ok(Box::new(single::Command { plan, arguments }));
            }
            Operation::Assert(query) => {
                let database = source.ok_or_else(Scope::misfit)?;
                return Ok(Box::new(single::Assertion {
                    plan,
                    query,
                    database,
                }));
            }
        };
        let memory = self.worker.options.memory / self.worker.heartbeat.process.slots;
        let site = Site {
            plan: self.plan.clone(),
            run: self.run.uuid.clone(),
            redone: self.run.redone_at(plan.step()),
            successes: self.worker.successes.clone(),
            memory: share_of_each(memory, plan.step()),
        };
        let transforms = || transform::open_all(&site, &self.worker.options.processors);
        let blobs = &mut self.blobs;
        Ok(match (self.phase, &flow.comparison) {
            (Phase::Check, _) => Box::new(check::Check { plan, flow, blobs }),
            (Phase::Merge, _) => Box::new(merge::MergeRange::new(plan, flow, blobs)),
            (Phase::Publish, None) => Box::new(publish::Publish { plan, flow, blobs }),
            (Phase::Publish, Some(comparison)) => {
                let source = match flow.table_source().zip(source) {
                    Some((table, database)) if comparison.looks_again => Some(LiveSource {
                        table,
                        database,
                        transforms: transforms()?,
                    }),
                    _ => None,
                };
                Box::new(Sweep::new(plan, flow, source, site.memory)?)
            }
            (Phase::Delete, _) => {
                let source = source.ok_or_else(Scope::misfit)?;
                Box::new(moves::DeleteExported::new(plan, source)?)
            }
            (Phase::Scan, _) => {
                let pipeline = match self.pipeline.take() {
                    Some(pipeline) => pipeline,
                    None => Pipeline {
                        transforms: transforms()?,
                        sink: Sink::for_scan(plan, flow, site.memory)?,
                    },
                };
                let pipeline = self.pipeline.insert(pipeline);
                match (scope, source) {
                    (_, Some(source)) if flow.moving.is_some() => {
                        Box::new(moves::Move::new(plan, flow, source, pipeline)?)
                    }
                    (Scope::Piece { .. }, Some(source)) => {
                        Box::new(piece::PieceScan::new(plan, source, pipeline)?)
                    }
                    (_, source) => Box::new(scan::Scan {
                        source: source::open(plan, flow, scope, source, &self.known_files)?,
                        pipeline,
                    }),
                }
            }
        })
    }
}
