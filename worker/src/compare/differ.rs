//! Finds how a batch's rows differ from the target's, and makes the target's the same.

use jiff::tz::TimeZone;
use partwise_base::{Result, bail};
use partwise_data::{Batch, Origin};
use partwise_job::OnMissing;
use partwise_plan::{Flow, Scope, StepPlan};
use partwise_protocol::Reject;
use partwise_sql::{
    Comparison, Counterpart, Database, Fate, Outcome, Route, Search, Shaped, TableTarget,
    TargetKey, Writer, keys,
};

use super::met::{Meeting, Met};
use crate::sink::Routes;
use crate::sink::staged::reject_families;

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    /// The writer's `if` is not true of it.
    PassedOver,
    Same,
    Missing,
    Different(String),
    /// No write could make the target have it.
    Unfit(String),
}

pub struct Differ {
    pub routes: Routes,
    pub key: TargetKey,
    zone: TimeZone,
    key_is_read: bool,

    /// Whether `mirror` leaves out the rows that the table lacks.
    pub ignores_missing: bool,
}

impl Differ {
    pub fn new(plan: &StepPlan, flow: &Flow) -> Result<Self> {
        let comparison = flow.comparison.as_ref().ok_or_else(Scope::misfit)?;
        let has_programs = plan.step().has_free_columns();
        let write = flow.destinations[0]
            .table_write()
            .ok_or_else(Scope::misfit)?;
        Ok(Self {
            routes: Routes::new(&plan.job, &flow.destinations, has_programs),
            key: comparison.key.clone(),
            zone: plan.job.job().zone.clone(),
            key_is_read: comparison.key_is_read,
            ignores_missing: write.on_missing == OnMissing::Ignore,
        })
    }

    /// The target's key, as the rows have it.
    pub fn key_of(&self, batch: &Batch, row: usize) -> keys::Key {
        let columns = self.key.columns.iter();
        let inputs = columns.filter_map(|column| batch.schema.position(&column.name));
        inputs
            .map(|at| batch.columns[at].get(row).to_value())
            .collect()
    }

    /// As in `id = 7`.
    pub fn describe_key(&self, batch: &Batch, row: usize) -> String {
        keys::describe(&self.key.columns, &self.key_of(batch, row))
    }

    /// What `verify` reports of a row, if anything.
    pub fn cause(&self, finding: &Finding, batch: &Batch, row: usize) -> Option<String> {
        let table = &self.key.table.name;
        let key = || self.describe_key(batch, row);
        match finding {
            Finding::PassedOver | Finding::Same => None,
            Finding::Missing => Some(format!("missing: table {table} has no row {}", key())),
            Finding::Different(values) => {
                Some(format!("different: in the row {}, {values}", key()))
            }
            Finding::Unfit(cause) => Some(cause.clone()),
        }
    }

    /// One finding for each row. It notes the target's keys that the rows have met.
    pub async fn examine(
        &mut self,
        batch: &Batch,
        target: &mut Database,
        met: &mut Met,
    ) -> Result<Vec<Finding>> {
        let mut findings = vec![Finding::PassedOver; batch.len()];
        let mut unfit = Vec::new();
        let dialect = &*target.dialect();
        for route in self.routes.of(batch)?.1 {
            let table = table_of(route.writer)?;
            let inputs = table.places_of(&self.key.columns);
            let mut shaped = table.shape_fitting(batch, &route.rows, &self.zone, dialect);
            leave_out_null_keys(&mut shaped, &inputs, &self.key);
            let columns = &table.change.columns;
            let comparison =
                Comparison::of(&self.key, &shaped.batch, columns, &inputs, target).await?;
            for (at, &row) in shaped.rows.iter().enumerate() {
                findings[row] = judge(&self.key, table, &shaped.batch, &comparison, at, met);
            }
            unfit.extend(shaped.unfit);
        }
        let rows: Vec<usize> = unfit.iter().map(|(row, _)| *row).collect();
        self.meet(batch, &rows, Meeting::Spared, target, met)
            .await?;
        for (row, cause) in unfit {
            findings[row] = Finding::Unfit(cause);
        }
        Ok(findings)
    }

    /// Notes the target's keys that some rows find. Returns the rows that find none.
    async fn meet(
        &self,
        batch: &Batch,
        rows: &[usize],
        how: Meeting,
        target: &mut Database,
        met: &mut Met,
    ) -> Result<Vec<usize>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let (fitted, fitting) = keys::fit(
            &self.key.columns,
            batch,
            rows,
            &self.zone,
            &*target.dialect(),
        );
        if fitting.len() < rows.len() {
            met.push_unreadable();
        }
        let inputs: Vec<usize> = (0..self.key.columns.len()).collect();
        let found = self.key.find(&fitted, &inputs, &[], target).await?;
        let mut unmet = Vec::new();
        for (row, counterpart) in fitting.into_iter().zip(&found.counterparts) {
            match *counterpart {
                Counterpart::None => unmet.push(row),
                Counterpart::One(theirs) | Counterpart::Several(theirs) => {
                    met.push(&self.key, &found, theirs, how)
                }
            }
        }
        Ok(unmet)
    }

    /// Keeps the target's rows for some that were rejected on their way from counting as extra.
    pub async fn spare(
        &self,
        rejects: &[Reject],
        target: &mut Database,
        met: &mut Met,
    ) -> Result<()> {
        let mut batches: Vec<Batch> = Vec::new();
        for reject in rejects {
            match (
                reject.cells.clone().filter(|_| self.key_is_read),
                batches.last_mut(),
            ) {
                (None, _) => met.push_unreadable(),
                (Some(row), Some(last)) if last.schema == row.schema => last.append(row),
                (Some(row), _) => batches.push(row),
            }
        }
        for batch in batches {
            let rows: Vec<usize> = (0..batch.len()).collect();
            self.meet(&batch, &rows, Meeting::Spared, target, met)
                .await?;
        }
        Ok(())
    }

    /// Updates the rows that differ, and inserts those that are missing. Returns what became of each,
    /// and the rows that the table has refused, of which it looks for `allowed_rejects` and one more.
    pub async fn fix(
        &mut self,
        batch: &Batch,
        findings: &[Finding],
        allowed_rejects: usize,
        target: &mut Database,
        met: &mut Met,
    ) -> Result<(Outcome, Vec<(usize, String)>)> {
        let mut unfit = unfit_among(batch, findings);
        let mut writes = Vec::new();
        for route in self.routes.of(batch)?.1 {
            let mut update = table_of(route.writer)?.clone();
            update.within = Some(self.key.clone());
            let mut insert = update.clone();
            insert.change.folds.clear();
            insert.change.inserts = true;
            update.change.respells_key = true;
            update.change.condition = self.key.scope().map(String::from);
            let rows = route
                .rows
                .into_iter()
                .filter(|&row| unfit.fates[row] != Fate::Rejected);
            let rows = rows.filter(|&row| findings[row] != Finding::Same);
            let (missing, different): (Vec<_>, Vec<_>) =
                rows.partition(|&row| findings[row] == Finding::Missing);
            // Updates first, since they may free a unique value.
            writes.push((Writer::Table(Box::new(update)), different));
            if !self.ignores_missing {
                writes.push((Writer::Table(Box::new(insert)), missing));
            }
        }
        writes.retain(|(_, rows)| !rows.is_empty());
        if writes.is_empty() {
            return Ok((unfit, Vec::new()));
        }
        let routes = writes.iter().map(|(writer, rows)| Route {
            writer,
            rows: rows.clone(),
        });
        let has_families = batch.schema.find_origin(Origin::Family).is_some();
        let cuts: Vec<usize> = batch.runs_of(Origin::Family).map(|it| it.start).collect();
        let search = Search {
            zone: &self.zone,
            spare: allowed_rejects,
            checks_deferred: true,
            cuts: has_families.then_some(&cuts),
            has_families,
            names_drops: true,
        };
        let written = Writer::write_all(&routes.collect::<Vec<_>>(), target, batch, search).await?;
        self.meet_new_rows(batch, findings, &written.fates, target, met)
            .await?;
        for (fate, written) in unfit.fates.iter_mut().zip(written.fates) {
            if *fate != Fate::Rejected {
                *fate = written;
            }
        }
        Ok((unfit, written.rejected))
    }

    /// Only the target can say how it spells a new row's key. A row that it has refused may have met
    /// a twin from another chunk.
    async fn meet_new_rows(
        &self,
        batch: &Batch,
        findings: &[Finding],
        fates: &[Fate],
        target: &mut Database,
        met: &mut Met,
    ) -> Result<()> {
        let is_new = |row: &usize| {
            findings[*row] == Finding::Missing
                && matches!(fates[*row], Fate::Written | Fate::Rejected)
        };
        let rows: Vec<usize> = (0..batch.len()).filter(is_new).collect();
        let unmet = self
            .meet(batch, &rows, Meeting::Inserted, target, met)
            .await?;
        let dropped = fates.iter().position(|fate| *fate == Fate::Dropped);
        if let Some(row) = dropped.or(unmet.into_iter().find(|&row| fates[row] == Fate::Written)) {
            bail!(
                Permanent,
                "table {} does not hold the row {} after it was written, so it cannot be a mirror; \
                 does a trigger drop the row, or change its key?",
                self.key.table.name,
                self.describe_key(batch, row)
            );
        }
        Ok(())
    }
}

fn table_of(writer: &Writer) -> Result<&TableTarget> {
    match writer {
        Writer::Table(table) => Ok(table),
        Writer::Sql(_) => Err(Scope::misfit()),
    }
}

/// The unfit rows as rejected, and all others as left alone.
pub fn unfit_among(batch: &Batch, findings: &[Finding]) -> Outcome {
    let unfit = findings
        .iter()
        .enumerate()
        .filter_map(|(row, finding)| match finding {
            Finding::Unfit(cause) => Some((row, cause.clone())),
            _ => None,
        });
    let mut outcome = Outcome {
        fates: vec![Fate::PassedOver; batch.len()],
        rejected: unfit.collect(),
    };
    reject_families(batch, &mut outcome);
    outcome
}

fn leave_out_null_keys(shaped: &mut Shaped, inputs: &[usize], key: &TargetKey) {
    let has_key = |row| {
        inputs
            .iter()
            .all(|&at| !shaped.batch.columns[at].get(row).is_null())
    };
    let are_kept: Vec<bool> = (0..shaped.batch.len()).map(has_key).collect();
    if !are_kept.contains(&false) {
        return;
    }
    shaped.batch.retain(&are_kept);
    for (row, is_kept) in std::mem::take(&mut shaped.rows).into_iter().zip(are_kept) {
        match is_kept {
            true => shaped.rows.push(row),
            false => shaped.unfit.push((
                row,
                format!("its key ({}) holds a NULL", key.names().join(", ")),
            )),
        }
    }
}

fn judge(
    key: &TargetKey,
    table: &TableTarget,
    shaped: &Batch,
    comparison: &Comparison,
    row: usize,
    met: &mut Met,
) -> Finding {
    let Comparison { found, differences } = comparison;
    let name = &key.table.name;
    let shown = |theirs| keys::describe(&key.columns, &found.rows.values(theirs));
    let theirs = match found.counterparts[row] {
        Counterpart::None => return Finding::Missing,
        Counterpart::One(theirs) => theirs,
        Counterpart::Several(theirs) => {
            met.push(key, found, theirs, Meeting::Spared);
            return Finding::Unfit(format!("table {name} has several rows {}", shown(theirs)));
        }
    };
    if !key.is_within(found, theirs) {
        return Finding::Unfit(format!(
            "table {name} has the row {} outside the writer's `where`",
            shown(theirs)
        ));
    }
    met.push(key, found, theirs, Meeting::Found);
    let Some(differences) = differences.get(&row) else {
        return Finding::Same;
    };
    let describe = |(at, held): &(usize, String)| {
        let column = &table.change.columns[*at];
        let given = partwise_data::as_printed(shaped.columns[*at].get(row), column.kind);
        format!(
            "{} is {} but {held} in table {name}",
            column.name,
            given.brief()
        )
    };
    Finding::Different(
        differences
            .iter()
            .map(describe)
            .collect::<Vec<_>>()
            .join("; "),
    )
}
