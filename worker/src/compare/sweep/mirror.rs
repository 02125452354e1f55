//! How `mirror` ends: it deletes the extra rows, and then writes those that the table had refused.

use std::collections::{BTreeMap, HashSet};

use partwise_base::{Result, bail};
use partwise_data::{Batch, Origin};
use partwise_protocol::Reject;
use partwise_sql::{Deletion, Fate, keys};

use super::{Doubtful, Sweep, reject};
use crate::chunk::Chunk;
use crate::compare::differ::Finding;
use crate::compare::extras::{Join, KeyList, Leftovers};
use crate::compare::met::Met;
use crate::compare::scan::families_with;
use crate::sink::{Output, lock_tables};

impl Sweep<'_> {
    /// In the chunk's one transaction, so that a failure deletes nothing.
    pub(super) async fn delete_extras(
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
    ) -> Result<HashSet<Vec<u8>>> {
        let differ = &mut self.second_look.differ;
        let mut all = HashSet::new();
        for rows in batches {
            let findings = differ
                .examine(rows, chunk.target().await?, &mut Met::default())
                .await?;
            let missing = (0..rows.len()).filter(|&row| findings[row] == Finding::Missing);
            all.extend(missing.map(|row| keys::encode(&differ.key_of(rows, row))));
        }
        Ok(all)
    }

    /// Tries them for as long as one that is written may have made room for another.
    pub(super) async fn write_refused(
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
                        && were_missing.contains(&keys::encode(&differ.key_of(rows, *row)))
                };
                if let Some(row) = (0..rows.len()).find(has_a_twin) {
                    bail!(
                        Permanent,
                        "duplicate: the source has several rows {}. Nothing was deleted; make its keys \
                         unique, and run again",
                        differ.describe_key(rows, row)
                    );
                }
                let (outcome, refused) =
                    differ.fix(rows, &findings, usize::MAX, target, met).await?;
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
}
