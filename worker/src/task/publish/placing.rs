//! Gives a step's files their real names, and removes the parts that they take the place of.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use partwise_base::{Result, bail, failpoint};
use partwise_files::{FileEntry, FinishedFile, in_parallel, stat, storage};
use partwise_plan::StepPlan;
use partwise_protocol::receipts::Owed;

use super::files::Drafts;
use super::head::HeadChange;
use super::receipts::Receipts;
use crate::chunk::Chunk;

/// What a step has published under its writers' patterns: each file's sizes and plans.
#[derive(Default)]
struct Published(BTreeMap<PathBuf, Vec<(u64, String)>>);

impl Published {
    /// By any plan, unless one is given. The size tells ours from another's of the same name.
    fn has(&self, path: &PathBuf, found: &FileEntry, plan: Option<&str>) -> bool {
        let mut versions = self.0.get(path).into_iter().flatten();
        versions.any(|(bytes, by)| *bytes == found.bytes && plan.is_none_or(|plan| plan == by))
    }
}

/// Fails if a file is in the way. Returns the old parts to remove.
fn look_around(
    plan: &StepPlan,
    plan_id: &str,
    all: &[Drafts],
    published: &Published,
) -> Result<Vec<(PathBuf, FileEntry)>> {
    let mut new = BTreeSet::new();
    for (_, file) in all.iter().flat_map(|drafts| &drafts.files) {
        if !new.insert(&file.path) {
            bail!(
                Permanent,
                "two writers would share {}; give them folders of their own",
                file.path.display()
            );
        }
    }
    let keeps_all = plan.step().takes_rows_once();
    let mut old = Vec::new();
    for drafts in all.iter().filter(|it| keeps_all || it.write.makes_many()) {
        let pattern = drafts.naming.pattern()?;
        for found in pattern.list()? {
            let path = pattern.base.join(&found.name);
            if keeps_all {
                // Unless an earlier try of this very task wrote it.
                if new.contains(&path) && !published.has(&path, &found, Some(plan_id)) {
                    bail!(
                        Permanent,
                        "{} is there already. No later run writes its rows again, so it is \
                         never replaced; move it away, or put {{run}} in `file`. If the state store \
                         has gone back, look first whether it has these very rows",
                        path.display()
                    );
                }
            } else if !published.has(&path, &found, None) {
                bail!(
                    Permanent,
                    "{} matches `file`, but this step has not published it, and readers would take \
                     it for one of the parts; remove it, or write to another folder",
                    path.display()
                );
            } else if !new.contains(&path) {
                old.push((path, found));
            }
        }
    }
    Ok(old)
}

fn remove_if_unchanged((path, version): (PathBuf, FileEntry)) -> Result<()> {
    if stat(&path)?.is_some_and(|found| found.is_same_version(&version)) {
        storage(&path).delete(&path)?;
    }
    Ok(())
}

pub async fn place(
    plan: &StepPlan,
    all: Vec<Drafts>,
    receipts: &Receipts,
    head: &mut HeadChange,
    chunk: &mut Chunk<'_>,
) -> Result<()> {
    let step = plan.step();
    let store = chunk.claim().store().clone();
    let plan_id = chunk.claim().plan_id().to_owned();
    // One file that is simply replaced needs no record.
    let is_recorded = step.takes_rows_once() || step.file_writes().any(|it| it.makes_many());
    let mut writers = Vec::new();
    let mut published = Published::default();
    for drafts in all.iter().filter(|_| is_recorded) {
        let writer = plan.job.writer_id(step, &drafts.naming)?;
        let folder = drafts.naming.pattern()?.base;
        for file in store.published(&writer).await? {
            let versions = published.0.entry(folder.join(file.name)).or_default();
            versions.push((file.bytes, file.plan_id));
        }
        writers.push(writer);
    }
    let old = look_around(plan, &plan_id, &all, &published)?;
    chunk.check_still_wanted().await?;
    if is_recorded {
        failpoint::reach("before-publishing")?;
        let mut records = Vec::new();
        for (writer, drafts) in writers.iter().zip(&all) {
            let files = drafts.files.iter();
            records.extend(files.map(|(name, file)| (writer.as_str(), name.clone(), file.bytes)));
        }
        receipts.settle(Some(Owed::Files), chunk);
        head.save(chunk)?;
        chunk.claim().note_publishing(&records).await?;
    }
    failpoint::reach("before-rename")?;
    for drafts in all {
        let publish = |(_, file): (String, FinishedFile)| {
            file.publish()?;
            failpoint::reach("after-rename")
        };
        in_parallel(drafts.files, publish).await?;
    }
    if is_recorded {
        chunk.check_still_wanted().await?;
        in_parallel(old, remove_if_unchanged).await?;
        for writer in &writers {
            store.forget_published(writer, Some(&plan_id)).await?;
        }
    }
    Ok(())
}
