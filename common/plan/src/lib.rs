//! From a job's step and its databases' catalogues to a [`StepPlan`], which is what both the
//! coordinator and the workers run.
//!
//! The coordinator asks the databases once, and stores their answers as a [`Catalogue`]. A worker
//! compiles the same plan from those answers, and asks nothing.
//!
//! Internal. Only the `partwise` crate is API.

mod aggregates;
mod bound_job;
mod catalogue;
mod comparison;
mod conversions;
mod creation;
mod destination;
mod file_source;
mod file_text;
mod file_writers;
mod flow;
mod guards;
mod key_guard;
mod layout;
mod lookup;
mod moves;
mod names;
mod scope;
mod sessions;
mod set;
mod since;
mod sql_step;
mod stages;
mod table_select;
mod table_source;
mod type_pin;
mod usage;

use std::sync::Arc;

pub use aggregates::{Aggregate, AggregateInput};
pub use bound_job::{BoundJob, load_job};
pub use catalogue::Catalogue;
use catalogue::{Inquiry, Side};
pub use comparison::{ComparisonPlan, SourceKey};
pub use destination::Destination;
pub use file_source::FileSource;
pub use flow::{Flow, Input};
pub use layout::{Baseline, Layout};
pub use lookup::LookupPlan;
pub use moves::MovePlan;
use partwise_base::Result;
use partwise_files::FileEntry;
use partwise_job::{MergeMode, Step, Work};
use partwise_sql::{Keyset, NewTable};
use partwise_syntax::Statement;
pub use scope::{Cursor, FileSlice, Phase, ReceiptId, Scope};
pub use sessions::Sessions;
pub use set::SetPlan;
pub use sql_step::{SqlPlan, fragment, parameter};
pub use stages::{Derived, Selected, Stage};
pub use table_source::TableSource;
pub use type_pin::TypePin;

pub enum Operation {
    Rows(Box<Flow>),
    Sql(SqlPlan),
    Assert(String),
    Command(Vec<String>),
    Set(SetPlan),
}

pub struct StepPlan {
    pub job: Arc<BoundJob>,
    /// The step's place in the job.
    pub position: usize,
    pub operation: Operation,
    pub warnings: Vec<String>,
    /// The databases in which it uses a table that a crash would empty, each with such a table.
    pub unlogged: Vec<(String, String)>,
    /// As it was planned, or else the default.
    pub layout: Layout,
}

/// What earlier runs mean for a step that has not been planned.
#[derive(Default)]
pub struct History {
    /// The files to read, if they are not all that match.
    pub files: Option<Vec<FileEntry>>,
    /// With `since`: whether only the rows beyond a mark are read.
    pub has_mark: bool,
    /// With `since`: the columns that its unfinished ranges hold values of. See `Layout::columns`.
    pub key_columns: Option<[Vec<String>; 3]>,
}

/// What every part of the compiler needs.
struct Compiler<'a> {
    job: &'a BoundJob,
    step: &'a Step,
    /// The step's, once it has been planned.
    layout: Option<&'a Layout>,
    history: History,
    inquiry: Inquiry<'a>,
    warnings: Vec<String>,
}

impl StepPlan {
    /// Asks the databases, and returns their answers too.
    pub async fn compile(
        job: &Arc<BoundJob>,
        position: usize,
        layout: Option<&Layout>,
        sessions: &mut Sessions,
    ) -> Result<(Self, Catalogue)> {
        Self::build_live(job, position, layout, History::default(), sessions).await
    }

    /// The same, for a step that has not been planned and goes on from earlier runs.
    pub async fn compile_for(
        job: &Arc<BoundJob>,
        position: usize,
        history: History,
        sessions: &mut Sessions,
    ) -> Result<(Self, Catalogue)> {
        Self::build_live(job, position, None, history, sessions).await
    }

    async fn build_live(
        job: &Arc<BoundJob>,
        position: usize,
        layout: Option<&Layout>,
        history: History,
        sessions: &mut Sessions,
    ) -> Result<(Self, Catalogue)> {
        let inquiry = Inquiry::live(sessions).await?;
        let (mut plan, catalogue) = Self::build(job, position, layout, history, inquiry).await?;
        let warnings = sessions.check_fit_for(&plan)?;
        plan.warnings.extend(warnings);
        Ok((plan, catalogue))
    }

    /// Makes the same plan again from the answers that were stored.
    pub async fn restore(
        job: &Arc<BoundJob>,
        position: usize,
        layout: &Layout,
        catalogue: Catalogue,
    ) -> Result<Self> {
        let (plan, _) = Self::build(
            job,
            position,
            Some(layout),
            History::default(),
            Inquiry::stored(catalogue),
        )
        .await?;
        Ok(plan)
    }

    async fn build<'a>(
        job: &'a Arc<BoundJob>,
        position: usize,
        layout: Option<&'a Layout>,
        history: History,
        inquiry: Inquiry<'a>,
    ) -> Result<(Self, Catalogue)> {
        let step = job.step(position);
        let mut compiler = Compiler {
            job,
            step,
            layout,
            history,
            inquiry,
            warnings: Vec::new(),
        };
        let operation = match &step.work {
            Work::Rows(rows) => Operation::Rows(Box::new(compiler.flow(rows).await?)),
            Work::Sql(sql) => Operation::Sql(compiler.sql_step(sql).await?),
            Work::Assert(query) => {
                let sql = compiler.fragment(Side::Source, &query.sql)?;
                compiler.tables_read_by(Side::Source, &sql).await?;
                Operation::Assert(sql)
            }
            Work::Command(arguments) => Operation::Command(arguments.clone()),
            Work::Set(set) => Operation::Set(compiler.set_step(set).await?),
        };
        let unlogged = compiler.unlogged(&operation);
        let plan = Self {
            unlogged,
            layout: layout.cloned().unwrap_or_default(),
            job: job.clone(),
            position,
            operation,
            warnings: compiler.warnings,
        };
        Ok((plan, compiler.inquiry.finish()))
    }

    pub fn step(&self) -> &Step {
        self.job.step(self.position)
    }

    pub fn flow(&self) -> Option<&Flow> {
        match &self.operation {
            Operation::Rows(flow) => Some(flow),
            _ => None,
        }
    }

    pub fn file_source(&self) -> Option<&FileSource> {
        self.flow()?.file_source()
    }

    pub fn table_source(&self) -> Option<&TableSource> {
        self.flow()?.table_source()
    }

    /// Those of `create = true` that are missing. Until they are made, the plan is only a sketch.
    pub fn new_tables(&self) -> impl Iterator<Item = &NewTable> {
        let writers = self.flow().into_iter().flat_map(Flow::writers);
        writers.filter_map(|(to, _)| to.new_table.as_ref())
    }

    /// The user's own, of a `sql` step or of its writers.
    fn statements(&self) -> Vec<&Statement> {
        if let Operation::Sql(sql) = &self.operation {
            return sql.statements.iter().collect();
        }
        let writers = self.flow().into_iter().flat_map(Flow::writers);
        writers.flat_map(|(to, _)| &to.statements).collect()
    }

    /// The key that the step is partitioned by.
    pub fn keyset(&self) -> Option<&Keyset> {
        match &self.operation {
            Operation::Sql(sql) => sql.keyset.as_ref(),
            _ => self.table_source().map(|table| &table.keyset),
        }
    }

    /// Whether its rows go to a table that refers to itself, so that one may need another.
    pub fn rows_need_each_other(&self) -> bool {
        self.flow().is_some_and(|flow| flow.rows_need_each_other)
    }

    /// In order. Each starts when every task of the one before is complete.
    pub fn phases(&self) -> Vec<Phase> {
        let step = self.step();
        if !step.scans_to_blobs() {
            return vec![Phase::Scan];
        }
        if step.is_a_move() {
            return vec![Phase::Scan, Phase::Publish, Phase::Delete];
        }
        if step
            .rows()
            .is_some_and(|rows| rows.merge == MergeMode::Atomic)
        {
            return vec![Phase::Scan, Phase::Publish];
        }
        // Two groups that clash may lie in different ranges, where no merge task sees both.
        let mut aggregates = self.flow().into_iter().flat_map(|flow| &flow.aggregates);
        if aggregates.any(|aggregate| aggregate.first_loose_key.is_some()) {
            vec![Phase::Scan, Phase::Check, Phase::Merge]
        } else {
            vec![Phase::Scan, Phase::Merge]
        }
    }
}
