//! Stands in for the writers.

use std::cell::RefCell;
use std::rc::Rc;

use async_trait::async_trait;
use partwise_base::Result;
use partwise_data::{Batch, Origin};
use partwise_plan::{BoundJob, Destination, Sessions, StepPlan};
use partwise_sql::{Database, Dialect, Fate, Outcome, Writer};

use super::ShownRow;
use crate::sink::{FileRows, Output, Routes, RowWriter, Tally, columns_of, taken_rows};
use crate::transform::to_json;

pub fn shown(batch: &Batch, row: usize, columns: impl IntoIterator<Item = usize>) -> ShownRow {
    let entry = |at: usize| {
        (
            batch.schema.name(at).into(),
            to_json(batch.columns[at].get(row)),
        )
    };
    columns.into_iter().map(entry).collect()
}

/// A row as one writer would get it, or why that writer would refuse it.
type Taken = (usize, Result<ShownRow, String>);

/// It finds the values that do not fit, but no broken constraint.
pub struct Showing {
    pub routes: Routes,
    dialect: Option<std::sync::Arc<dyn Dialect>>,
    job: std::sync::Arc<BoundJob>,
    /// One list for each destination.
    pub rows: Rc<RefCell<Vec<Vec<ShownRow>>>>,
}

impl Showing {
    pub fn new(plan: &StepPlan, destinations: &[Destination], sessions: &Sessions) -> Self {
        Self {
            routes: Routes::new(&plan.job, destinations, plan.step().has_free_columns()),
            dialect: sessions.target.as_ref().map(Database::dialect),
            job: plan.job.clone(),
            rows: Rc::new(RefCell::new(vec![Vec::new(); destinations.len()])),
        }
    }

    /// For each row of the batch, the destinations that take it.
    fn taken(&mut self, batch: &Batch) -> Result<Vec<Vec<Taken>>> {
        let mut taken = vec![Vec::new(); batch.len()];
        let Some(dialect) = &self.dialect else {
            for (place, to) in self.routes.destinations.iter().enumerate() {
                let mut file = FileRows::new(&self.job, to)?;
                for row in taken_rows(to.condition, batch) {
                    file.meet(&batch.schema)?;
                    let columns = to.picks(&columns_of(&batch.schema))?;
                    let refusal = file.refusal(batch, row)?;
                    taken[row].push((place, refusal.map_or(Ok(shown(batch, row, columns)), Err)));
                }
            }
            return Ok(taken);
        };
        let destinations = self.routes.destinations.clone();
        let (places, routes) = self.routes.of(batch)?;
        for (place, route) in places.into_iter().zip(routes) {
            for row in route.rows {
                let to = &destinations[place];
                let result = match route.writer {
                    // Its table is yet to be made, from these very columns.
                    _ if to.new_table.is_some() => {
                        Ok(shown(batch, row, to.picks(&columns_of(&batch.schema))?))
                    }
                    Writer::Sql(sql) => {
                        let names = sql.statements.iter().flat_map(|it| it.names());
                        Ok(shown(
                            batch,
                            row,
                            names.filter_map(|it| batch.schema.position(it)),
                        ))
                    }
                    Writer::Table(target) => {
                        let shaped =
                            target.shape(batch, row..row + 1, &self.job.job().zone, &**dialect);
                        let names = target.change.columns.iter().map(|it| it.name.clone());
                        let table = &target.change.table.name;
                        shaped
                            .map(|it| names.zip(it.row(0).map(to_json)).collect())
                            .map_err(|cause| format!("table {table}: {cause}"))
                    }
                };
                taken[row].push((place, result));
            }
        }
        Ok(taken)
    }
}

#[async_trait(?Send)]
impl RowWriter for Showing {
    async fn write(&mut self, batch: &Batch, tally: &mut Tally, _: &mut dyn Output) -> Result<()> {
        let taken = self.taken(batch)?;
        let mut outcome = Outcome {
            fates: vec![Fate::PassedOver; batch.len()],
            rejected: Vec::new(),
        };
        for family in batch.runs_of(Origin::Family) {
            let results = || {
                family
                    .clone()
                    .flat_map(|row| taken[row].iter().map(move |it| (row, it)))
            };
            let refusal =
                results().find_map(|(row, (_, result))| Some((row, result.clone().err()?)));
            if let Some(rejected) = refusal {
                outcome.fates[family].fill(Fate::Rejected);
                outcome.rejected.push(rejected);
                continue;
            }
            for (row, (place, result)) in results() {
                self.rows.borrow_mut()[*place].extend(result.clone());
                outcome.fates[row] = Fate::Written;
            }
        }
        tally.count(batch, outcome)
    }

    async fn flush(&mut self, _: &mut dyn Output) -> Result<()> {
        Ok(())
    }
}
