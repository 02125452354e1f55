//! Tasks: what one chunk of a partition does, for each kind of step and each phase.

mod check;
mod clash;
pub mod groups;
mod merge;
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
    const DONE: Self = Self {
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

/// A slot's memory goes in equal parts to each lookup, and to the aggregates.
pub fn share_of_each(memory: usize, step: &Step) -> usize {
    let users = step.lookup_databases().count() + usize::from(step.aggregates());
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
        let blobs = &mut self.blobs;
        Ok(match self.phase {
            Phase::Check => Box::new(check::Check { plan, flow, blobs }),
            Phase::Merge => Box::new(merge::MergeRange::new(plan, flow, blobs)),
            Phase::Publish => Box::new(publish::Publish { plan, flow, blobs }),
            Phase::Scan => {
                let worker = &self.worker;
                let pipeline = match self.pipeline.take() {
                    Some(pipeline) => pipeline,
                    None => {
                        let memory = worker.options.memory / worker.heartbeat.process.slots;
                        let memory = share_of_each(memory, plan.step());
                        let site = Site {
                            plan: self.plan.clone(),
                            run: self.run.uuid.clone(),
                            redone: self.run.redone_at(plan.step()),
                            successes: worker.successes.clone(),
                            memory,
                        };
                        Pipeline {
                            transforms: transform::open_all(&site, &worker.options.processors)?,
                            sink: Sink::for_scan(plan, flow, memory)?,
                        }
                    }
                };
                let source = source::open(plan, flow, scope, source, &self.known_files)?;
                Box::new(scan::Scan {
                    source,
                    pipeline: self.pipeline.insert(pipeline),
                })
            }
        })
    }
}
