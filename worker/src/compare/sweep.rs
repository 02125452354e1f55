//! The last task of a comparison: it deletes or reports the target's extra rows, and decides about
//! the rows that the scan has left in doubt.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use async_trait::async_trait;
use partwise_base::{Result, bail, failpoint};
use partwise_data::{Batch, Origin};
use partwise_job::TableWrite;
use partwise_plan::{Destination, Flow, Scope, StepPlan};
use partwise_protocol::store::BlobRef;
use partwise_protocol::{MOST_DIFFERENCES, Reject};
use partwise_sql::keys::{self, Key};
use partwise_sql::{Deletion, Fate, TargetKey};

use super::differ::{Differ, Finding};
use super::extras::{Join, KeyList, Leftovers};
use super::met::Met;
use super::scan::families_with;
use super::second_look::{LiveSource, SecondLook};
use super::{DOUBTFUL_ROWS, MET_KEYS};
use crate::chunk::{Chunk, Dropped};
use crate::sink::staged::rows_of_blob;
use crate::sink::{Output, lock_tables};
use crate::task::{Advance, Request, Task};

/// Time for a change to reach the other side.
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
/// A row that keeps changing is looked at so often.
const MOST_LOOKS: usize = 5;

pub struct Sweep<'a> {
    plan: &'a StepPlan,
    to: &'a Destination,
    write: &'a TableWrite,
    key: &'a TargetKey,
    second_look: SecondLook<'a>,
    memory: usize,
    /// How many more differences `verify` reports.
    room: usize,
}

/// The doubtful rows, in batches that are worth a look each.
struct Doubtful<'b> {
    blobs: std::slice::Iter<'b, BlobRef>,
    next: Option<Batch>,
}

impl Doubtful<'_> {
    async fn next(&mut self, chunk: &Chunk<'_>) -> Result<Option<Batch>> {
        let mut page = self.next.take();
        for blob in self
            .blobs
            .by_ref()
            .filter(|blob| blob.stream == DOUBTFUL_ROWS)
        {
            let rows = rows_of_blob(&chunk.read_blob(blob).await?)?;
            // The numbers of families hold only within one batch.
            let has_families = rows.schema.find_origin(Origin::Family).is_some();
            match &mut page {
                None => page = Some(rows),
                Some(page) if page.schema == rows.schema && !has_families && !page.is_full() => {
                    page.append(rows)
                }
                Some(_) => {
                    self.next = Some(rows);
                    break;
                }
            }
        }
        Ok(page)
    }
}

#[async_trait(?Send)]
impl Task for Sweep<'_> {
    async fn run_chunk(&mut self, _: Request<'_>, chunk: &mut Chunk<'_>) -> Result<Advance> {
        let blobs = chunk.proven_blobs().await?;
        let of_keys = || blobs.iter().filter(|blob| blob.stream == MET_KEYS);
        let mut join = Join::new(
            self.key,
            of_keys().map(|it| it.summary.groups).sum(),
            self.memory,
        )?;
        for blob in of_keys() {
            join.add_blob(&chunk.read_blob(blob).await?)?;
        }
        let doubtful = Doubtful {
            blobs: blobs.iter(),
            next: None,
        };
        if self.plan.step().mirrors() {
            self.delete_extras(join, !blobs.is_empty(), chunk).await?;
            self.write_refused(doubtful, chunk).await?;
        } else {
            self.report(join, doubtful, chunk).await?;
        }
        for pin in &self.to.pins {
            pin.check(chunk.target().await?).await?;
        }
        failpoint::reach("after-sweep")?;
        Ok(Advance::DONE)
    }
}

impl<'a> Sweep<'a> {
    /// `memory` is in bytes.
    pub fn new(
        plan: &'a StepPlan,
        flow: &'a Flow,
        source: Option<LiveSource<'a>>,
        memory: usize,
    ) -> Result<Self> {
        let comparison = flow.comparison.as_ref().ok_or_else(Scope::misfit)?;
        let to = &flow.destinations[0];
        let zone = plan.job.job().zone.clone();
        Ok(Self {
            plan,
            to,
            write: to.table_write().ok_or_else(Scope::misfit)?,
            key: &comparison.key,
            second_look: SecondLook::new(Differ::new(plan, flow)?, comparison, source, zone),
            memory,
            room: plan.step().skip_limit as usize + MOST_DIFFERENCES as usize,
        })
    }

    fn keys_of(&self, page: &Batch) -> Vec<Key> {
        let key = |row| {
            page.row(row)
                .take(self.key.columns.len())
                .map(|it| it.to_value())
                .collect()
        };
        (0..page.len()).map(key).collect()
    }

    fn describe_duplicate(&self, key: &Key) -> String {
        format!(
            "duplicate: the source has several rows that table {} takes for {}",
            self.key.table.name,
            keys::describe(&self.key.columns, key)
        )
    }

    /// In the chunk's one transaction, so that a failure deletes nothing.
    async fn delete_extras(
        &mut self,
        join: Join<'_>,
        has_input: bool,
        chunk: &mut Chunk<'_>,
    ) -> Result<()> {
        let table = &self.key.table;
        let has_unreadable_key = join.has_unreadable_key;
        let Leftovers {
            mut extra,
            mut shared,
            old_rows,
        } = join.finish(chunk.target().await?).await?;
        if let Some(page) = shared.next_page()? {
            bail!(
                Permanent,
                "{}, and only one of them can be there. Nothing was deleted; make the source's \
                 keys unique, and run again",
                self.describe_duplicate(&self.keys_of(&page)[0])
            );
        }
        let mut confirmed = KeyList::new(self.key);
        while let Some(mut page) = extra.next_page()? {
            self.second_look.at_extras(&mut page, chunk).await?;
            confirmed.push(&page)?;
        }
        let count = confirmed.count;
        let limit = self.write.max_deletes;
        if count == 0 {
            return Ok(());
        } else if has_unreadable_key {
            let warning = format!(
                "a rejected row's key could not be read, so nothing was deleted; table {} keeps \
                 {count} rows that the source may lack",
                table.name
            );
            return chunk.warn(&warning).await;
        } else if !has_input && !self.write.allow_empty {
            bail!(
                Permanent,
                "there is no input, so `mirror` would only empty {}; if that is right, set \
                 allow_empty = true and max_deletes = \"100%\"",
                table.name
            );
        } else if !limit.allows(count, old_rows) {
            bail!(
                Permanent,
                "`mirror` would delete {count} of the {old_rows} rows of {}, which is more than \
                 max_deletes = {limit}. Nothing was deleted; see that the source is whole, or raise \
                 the limit, and run again",
                table.name
            );
        }
        self.delete(confirmed.rewound()?, chunk).await
    }

    async fn delete(&self, mut rows: KeyList, chunk: &mut Chunk<'_>) -> Result<()> {
        let deletion = Deletion {
            table: &self.key.table,
            key: &self.key.columns,
            filter: self.key.filter.as_deref(),
            referrers: &self.to.referrers,
        };
        let target = chunk.target().await?;
        lock_tables(
            target,
            &[format!("table {}", deletion.table.identity)].into(),
        )
        .await?;
        let refers_to_itself = !deletion.table.references.is_empty();
        let mut deleted = 0;
        let mut parents = Vec::new();
        while let Some(page) = rows.next_page()? {
            let (gone, staying) = deletion
                .delete_childless(target, self.keys_of(&page))
                .await?;
            deleted += gone;
            parents.extend(staying);
            if !parents.is_empty() && !refers_to_itself {
                break;
            }
        }
        // Their children may have been on a later page.
        let (gone, staying) = deletion.delete_childless(target, parents).await?;
        if let Some(parent) = staying.first() {
            return Err(deletion.refusal(target, parent).await?);
        }
        chunk.count_deleted(deleted + gone);
        Ok(())
    }

    /// The scan has met no such key in the target, and so has not seen whether two rows share it.
    async fn missing_keys(
        &mut self,
        batches: &[Batch],
        chunk: &mut Chunk<'_>,
    ) -> Result<HashSet<String>> {
        let differ = &mut self.second_look.differ;
        let mut keys = HashSet::new();
        for rows in batches {
            let findings = differ
                .examine(rows, chunk.target().await?, &mut Met::default())
                .await?;
            let missing = (0..rows.len()).filter(|&row| findings[row] == Finding::Missing);
            keys.extend(missing.map(|row| differ.describe_key(rows, row)));
        }
        Ok(keys)
    }

    /// Tries them for as long as one that is written may have made room for another.
    async fn write_refused(
        &mut self,
        mut doubtful: Doubtful<'_>,
        chunk: &mut Chunk<'_>,
    ) -> Result<()> {
        let mut left = Vec::new();
        while let Some(rows) = doubtful.next(chunk).await? {
            left.push(rows);
        }
        let were_missing = self.missing_keys(&left, chunk).await?;
        loop {
            let mut rejects = Vec::new();
            let mut written = 0;
            for rows in &mut left {
                let differ = &mut self.second_look.differ;
                let target = chunk.target().await?;
                let met = &mut Met::default();
                let findings = differ.examine(rows, target, met).await?;
                let has_a_twin = |row: &usize| {
                    matches!(findings[*row], Finding::Same | Finding::Different(_))
                        && were_missing.contains(&differ.describe_key(rows, *row))
                };
                if let Some(row) = (0..rows.len()).find(has_a_twin) {
                    bail!(
                        Permanent,
                        "duplicate: the source has several rows {}. Nothing was deleted; make its keys unique, and run again",
                        differ.describe_key(rows, row)
                    );
                }
                let (outcome, refused) = differ
                    .mend(rows, &findings, usize::MAX, target, met)
                    .await?;
                let fates = outcome.fates;
                let causes: BTreeMap<_, _> = outcome.rejected.into_iter().chain(refused).collect();
                for family in rows.runs_of(Origin::Family) {
                    written += i64::from(fates[family.clone()].contains(&Fate::Written));
                    let cause = causes.range(family).next();
                    rejects.extend(cause.map(|(&row, cause)| Reject::of(rows, row, cause)));
                }
                // Backwards, so that a chain of rows that each need the next takes one more pass.
                let mut again = families_with(rows, |row| causes.contains_key(&row));
                again.reverse();
                *rows = rows.reordered(&again);
            }
            left.retain(|rows| !rows.is_empty());
            left.reverse();
            chunk.counts().filtered -= written;
            chunk.count_written(written as u64);
            if written == 0 || rejects.is_empty() {
                chunk.counts().filtered -= rejects.len() as i64;
                return reject(rejects, chunk).await;
            }
        }
    }

    async fn report(
        &mut self,
        mut join: Join<'_>,
        mut doubtful: Doubtful<'_>,
        chunk: &mut Chunk<'_>,
    ) -> Result<()> {
        while self.room > 0
            && let Some(rows) = doubtful.next(chunk).await?
        {
            let mut met = Met::default();
            let rejects = self.lasting_differences(rows, &mut met, chunk).await?;
            join.spare(&met)?;
            chunk.counts().filtered -= rejects.len() as i64;
            self.add_to_report(rejects, chunk).await?;
        }
        let Leftovers {
            mut extra,
            mut shared,
            ..
        } = join.finish(chunk.target().await?).await?;
        let columns = &self.key.columns;
        while self.room > 0
            && let Some(page) = shared.next_page()?
        {
            let keys = self.keys_of(&page);
            let rejects = keys
                .iter()
                .map(|key| Reject::of_key(columns, key, &self.describe_duplicate(key)));
            self.add_to_report(rejects.collect(), chunk).await?;
        }
        while self.room > 0
            && let Some(mut page) = extra.next_page()?
        {
            tokio::time::sleep(BETWEEN_LOOKS).await;
            self.second_look.at_extras(&mut page, chunk).await?;
            let cause = |key: &Key| self.second_look.extra(&keys::describe(columns, key));
            let keys = self.keys_of(&page);
            let rejects = keys
                .iter()
                .map(|key| Reject::of_key(columns, key, &cause(key)));
            self.add_to_report(rejects.collect(), chunk).await?;
        }
        if self.room == 0 {
            chunk
                .warn("there are so many differences that the report may not have them all")
                .await?;
        }
        Ok(())
    }

    async fn add_to_report(&mut self, rejects: Vec<Reject>, chunk: &mut Chunk<'_>) -> Result<()> {
        self.room = self.room.saturating_sub(rejects.len());
        reject(rejects, chunk).await
    }

    /// A row is right once the sides agree on it, and wrong once two looks show the same difference.
    async fn lasting_differences(
        &mut self,
        mut rows: Batch,
        met: &mut Met,
        chunk: &mut Chunk<'_>,
    ) -> Result<Vec<Reject>> {
        let mut causes = Vec::new();
        for look in 0..MOST_LOOKS {
            if look > 0 {
                tokio::time::sleep(BETWEEN_LOOKS).await;
            }
            failpoint::reach("before-second-look")?;
            let now = self.second_look.at_rows(&rows, met, chunk).await?;
            let is_steady = now == causes;
            rows.retain(&now.iter().map(Option::is_some).collect::<Vec<_>>());
            causes = now.into_iter().filter(Option::is_some).collect();
            if is_steady || rows.is_empty() {
                break;
            }
        }
        let firsts = rows.runs_of(Origin::Family).map(|family| family.start);
        let reject = |row: usize| Some(Reject::of(&rows, row, causes[row].as_ref()?));
        Ok(firsts.filter_map(reject).collect())
    }
}

async fn reject(rejected: Vec<Reject>, chunk: &mut Chunk<'_>) -> Result<()> {
    chunk
        .record_dropped(Dropped {
            filtered: 0,
            rejected,
        })
        .await
}
