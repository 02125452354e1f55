//! What `plan` and `try` make of the steps that come earlier, since they run none of them.

use std::sync::Arc;

use partwise_base::{Code, Error, Notice, Result};
use partwise_data::Value;
use partwise_job::{JobFile, Params, Step, Work};
use partwise_plan::{BoundJob, Operation, Scope, Sessions, StepPlan};
use partwise_syntax::Statement;

/// Goes through a job's steps without running any, for `plan` and `try`.
pub struct Rehearsal {
    job: Arc<BoundJob>,
    follows_definitions: Vec<bool>,
    follows_new_files: Vec<bool>,
    /// For each step, whether it follows a `set` whose values cannot be had yet.
    lacks_values: Vec<bool>,
    /// What the `set` steps would read now.
    values: Params,
}

impl Rehearsal {
    pub fn new(file: JobFile, params: Params) -> Self {
        let job = Arc::new(BoundJob {
            file,
            params,
            created: None,
            run: 0,
        });
        let steps = &job.job().steps;
        Self {
            follows_definitions: job
                .job()
                .follows(|earlier| may_define(&job, &steps[earlier])),
            follows_new_files: job.job().follows(|earlier| may_make_files(&steps[earlier])),
            lacks_values: vec![false; steps.len()],
            values: Params::default(),
            job,
        }
    }

    /// The job as a step sees it.
    pub fn job_for(&self, position: usize) -> Arc<BoundJob> {
        let sets = self.job.job().sets_before(position);
        let names: Vec<&String> = sets.flat_map(|(_, set)| set.queries.keys()).collect();
        let value = |name: &String| self.values.0.get(name).cloned().unwrap_or(Value::Null);
        let values = names.into_iter().map(|name| (name.clone(), value(name)));
        self.job.with_values(&Params(values.collect()))
    }

    /// Whether something is missing that an earlier step, or this step's own SQL, will make.
    pub fn may_yet_be_made(&self, position: usize, cause: &Error) -> bool {
        let step = self.job.step(position);
        let is_own_sql = matches!(step.work, Work::Sql(_)) && may_define(&self.job, step);
        match cause.code {
            _ if self.lacks_values[position] => true,
            Code::MissingObject | Code::UnfilledColumn => {
                self.follows_definitions[position] || is_own_sql
            }
            Code::MissingFiles => self.follows_new_files[position],
            _ => false,
        }
    }

    /// Whether an earlier step may make a program, or give a value that names it.
    pub fn may_yet_have_programs(&self, position: usize) -> bool {
        self.follows_new_files[position] || self.lacks_values[position]
    }

    /// Reads the values of a `set` step, in a session that can change nothing. Returns warnings.
    pub async fn set(&mut self, position: usize) -> Result<Vec<String>> {
        let reading = async {
            let job = self.job_for(position);
            let mut sessions = Sessions::open(&job, job.step(position), &Notice::default()).await?;
            let (plan, _) = StepPlan::compile(&job, position, None, &mut sessions).await?;
            let Operation::Set(set) = &plan.operation else {
                return Err(Scope::misfit());
            };
            let database = sessions.partitioned()?;
            database.forbid_writes().await?;
            // It may fail on rows that an earlier step will change, or because it takes a number.
            let (values, warnings) = set.read(database).await.unwrap_or_else(|cause| {
                let warning = format!("its values cannot be read without running the job: {cause}");
                (Params::default(), vec![warning])
            });
            sessions.close().await;
            Ok((values, [plan.warnings, warnings].concat()))
        };
        let (values, outcome) = match reading.await {
            Ok((values, warnings)) => (values, Ok(warnings)),
            Err(cause) => (Params::default(), Err(cause)),
        };
        if values.is_empty() || values.0.values().any(|value| *value == Value::Null) {
            let followers = self.job.job().follows(|earlier| earlier == position);
            for (lacks, follows) in self.lacks_values.iter_mut().zip(followers) {
                *lacks |= follows;
            }
        }
        self.values.0.extend(values.0);
        outcome
    }
}

/// Whether a step could make a table or a column.
fn may_define(job: &BoundJob, step: &Step) -> bool {
    let Work::Sql(sql) = &step.work else {
        return matches!(step.work, Work::Command(_)) || step.creates_tables();
    };
    let Ok(address) = job.address(&sql.database) else {
        return false;
    };
    let texts = sql.statements.iter();
    texts
        .flat_map(|text| Statement::split(text, address.engine))
        .flatten()
        .any(|it| it.may_define())
}

fn may_make_files(step: &Step) -> bool {
    step.runs_programs() || step.has_side_effects() || step.writes_files()
}
