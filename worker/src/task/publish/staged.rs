//! Writes the rows that have waited in blobs, in the publish task's one transaction.

use partwise_base::{Result, bail, failpoint};
use partwise_data::Batch;
use partwise_job::Mode;
use partwise_plan::{Destination, Flow, StepPlan, fragment};
use partwise_protocol::Reject;
use partwise_sql::{Database, Route, Search, Writer};

use super::Publish;
use crate::chunk::Chunk;
use crate::row_blobs::rows_of_blob;
use crate::sink::staged::STAGED_ROWS;
use crate::sink::{Handled, Output, Routes, Sink, taken_rows};

const BEFORE_ROWS: &str = "SAVEPOINT partwise_rows";
const BEFORE_PROBE: &str = "SAVEPOINT partwise_probe";

/// The scan has counted these rows as written, and has them in its totals.
pub fn check_none_rejected(handled: &Handled) -> Result<()> {
    match handled.dropped.rejected.first() {
        Some(Reject { place, cause, .. }) => bail!(
            Permanent,
            "{place}: {cause}. The step writes all its rows or none, so its tables are as they \
             were; fix the row, and run again"
        ),
        None => Ok(()),
    }
}

/// The part of a table that a writer replaces.
struct Replaced<'a> {
    to: &'a Destination,
    /// The query that counts its rows.
    count: String,
    /// How many the writer has been given.
    rows: i64,
}

fn replaced_parts<'a>(
    plan: &StepPlan,
    flow: &'a Flow,
    target: &Database,
) -> Result<Vec<Replaced<'a>>> {
    let mut parts = Vec::new();
    for to in flow
        .destinations
        .iter()
        .filter(|to| to.mode() == Mode::Replace)
    {
        let filter = to.table_write().and_then(|write| write.filter.as_ref());
        if let Some((filter, table)) = filter.zip(to.table.as_ref()) {
            let filter = fragment(filter, &*target.dialect(), &plan.job)?;
            let count = format!("SELECT count(*) FROM {} WHERE {filter}", table.sql);
            parts.push(Replaced { to, count, rows: 0 });
        }
    }
    Ok(parts)
}

impl Publish<'_> {
    pub(super) async fn write_staged(&mut self, chunk: &mut Chunk<'_>) -> Result<()> {
        let Self { plan, flow, .. } = *self;
        let target = chunk.target().await?;
        let mut parts = replaced_parts(plan, flow, target)?;
        target.transact(BEFORE_ROWS).await?;
        let mut sink = Sink::for_staged(plan, flow);
        let mut unwritten = 0;
        let blobs = self.blobs.list(chunk).await?.iter();
        for blob in blobs.filter(|blob| blob.stream == STAGED_ROWS) {
            let batch = rows_of_blob(&chunk.read_blob(blob).await?)?;
            for part in &mut parts {
                part.rows += taken_rows(part.to.condition, &batch).len() as i64;
            }
            let handled = sink.write(&batch, chunk).await?;
            check_none_rejected(&handled)?;
            unwritten += handled.dropped.filtered as i64;
            failpoint::reach("while-replacing")?;
        }
        let handled = sink.end_rows(true, chunk).await?.unwrap_or_default();
        check_none_rejected(&handled)?;
        unwritten += handled.dropped.filtered as i64;
        sink.flush(chunk).await?;
        if unwritten > 0 && plan.step().aggregates() {
            bail!(
                Permanent,
                "{unwritten} rows that are in the totals were not written, by a trigger or by \
                 `on_missing`, so nothing is; leave them out with `where`"
            );
        }
        chunk.counts().written -= unwritten;
        chunk.counts().filtered += unwritten;
        for part in &parts {
            let alike = parts.iter().filter(|other| other.count == part.count);
            let given: i64 = alike.map(|other| other.rows).sum();
            if chunk.target().await?.integer(&part.count).await? < given - unwritten {
                return self.fail_for_row_outside(part, chunk).await;
            }
        }
        Ok(())
    }

    /// Such a row would stay beside its next version. Only the database can tell which it is, and the
    /// table may have no key to ask by, so rows are written again and counted.
    async fn fail_for_row_outside(
        &mut self,
        part: &Replaced<'_>,
        chunk: &mut Chunk<'_>,
    ) -> Result<()> {
        let plan = self.plan;
        let writers = std::slice::from_ref(part.to);
        let mut routes = Routes::new(&plan.job, writers, plan.step().has_free_columns());
        chunk
            .target()
            .await?
            .transact(&format!("ROLLBACK TO {BEFORE_ROWS}"))
            .await?;
        let mut place = String::from("a row");
        let blobs = self.blobs.list(chunk).await?.iter();
        'search: for blob in blobs.filter(|blob| blob.stream == STAGED_ROWS) {
            let batch = rows_of_blob(&chunk.read_blob(blob).await?)?;
            for Route { writer, rows } in routes.of(&batch)?.1 {
                let target = chunk.target().await?;
                let mut suspects = vec![&rows[..]];
                while let Some(rows) = suspects.pop() {
                    if !has_row_outside(plan, part, writer, &batch, rows, target).await? {
                        continue;
                    }
                    if let [row] = rows {
                        place = Reject::of(&batch, *row, "").place;
                        break 'search;
                    }
                    suspects.extend(rows.chunks(rows.len().div_ceil(2)).rev());
                }
            }
        }
        bail!(
            Permanent,
            "{place}: it lies outside the `where` of its writer, so no later run would replace it. \
             The tables are as they were; fix the row, or leave it out with a `where` of `read`"
        )
    }
}

/// It leaves the table as it was.
async fn has_row_outside(
    plan: &StepPlan,
    part: &Replaced<'_>,
    writer: &Writer,
    batch: &Batch,
    rows: &[usize],
    target: &mut Database,
) -> Result<bool> {
    let search = Search {
        zone: &plan.job.job().zone,
        spare: 0,
        checks_deferred: false,
        cuts: None,
        has_families: false,
        names_drops: false,
    };
    let routes = [Route {
        writer,
        rows: rows.to_vec(),
    }];
    target.transact(BEFORE_PROBE).await?;
    let before = target.integer(&part.count).await?;
    let written = Writer::write_if_sound(&routes, target, batch, search).await?;
    let after = target.integer(&part.count).await?;
    target
        .transact(&format!("ROLLBACK TO {BEFORE_PROBE}"))
        .await?;
    Ok(written.is_some() && after - before < rows.len() as i64)
}
