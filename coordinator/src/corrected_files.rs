//! When a run is resumed, its files may have been corrected. Workers read no other version than the
//! planned one until it has been checked here: what is written must be as it was, and the trailer
//! must still agree.

use std::collections::BTreeMap;

use partwise_base::{Context, Result, bail};
use partwise_files::{FileEntry, Progress, Slice, check_as_read, check_trailer, off_thread};
use partwise_job::Once;
use partwise_plan::{Cursor, FileSlice, FileSource, Phase, Sessions, StepPlan};
use partwise_protocol::Keeper;
use partwise_protocol::receipts::Content;
use partwise_protocol::store::StepFile;

use crate::inbox::{Arrivals, Load, Loads};
use crate::step_task::StepTask;

/// A slice as it was planned, and how far its own run has read it.
type Planned = (FileSlice, Option<Progress>);

/// A file as it was planned, which may be one of several in a zip.
struct Member {
    planned: FileEntry,
    /// With `once`, unless its receipts are gone.
    load: Option<Load>,
    /// The slices that have committed anything.
    read: Vec<(Slice, Progress)>,
    is_done: bool,
}

struct Correcting<'a> {
    task: &'a StepTask,
    source: &'a FileSource,
    sessions: &'a mut Sessions,
    /// With `once`.
    loads: Option<Loads>,
}

/// Returns the files whose new versions are accepted, and those that the step goes on without.
pub async fn accept(
    task: &StepTask,
    plan: &StepPlan,
    sessions: &mut Sessions,
) -> Result<Vec<StepFile>> {
    let Some(source) = plan.file_source() else {
        return Ok(Vec::new());
    };
    let known = task.store().step_files(task.row.id).await?;
    let listed = source.pattern.list()?.into_iter();
    let mut listed: BTreeMap<String, FileEntry> = listed.map(|it| (it.name.clone(), it)).collect();
    let loads = task
        .step()
        .once()
        .map(|_| Loads::new(task.store(), &task.run, task.position));
    let mut correcting = Correcting {
        task,
        source,
        sessions,
        loads: loads.transpose()?,
    };
    let mut accepted = Vec::new();
    for (name, planned) in correcting.planned().await? {
        let file = known.get(&name).cloned().unwrap_or_else(|| StepFile {
            version: planned[0].0.file.stored(),
            ..StepFile::default()
        });
        let now = listed.remove(&name);
        if !file.is_withdrawn
            && now
                .as_ref()
                .is_none_or(|it| !it.is_same_version(&file.version))
        {
            accepted.extend(correcting.check(file, now, &planned).await.at(|| &name)?);
        }
    }
    if let Some(loads) = &mut correcting.loads {
        loads.commit(correcting.sessions).await?;
    }
    Ok(accepted)
}

impl Correcting<'_> {
    /// By stored file, in order.
    async fn planned(&mut self) -> Result<BTreeMap<String, Vec<Planned>>> {
        let task = self.task;
        let mut in_ledger = BTreeMap::new();
        if let Some(target) = &mut self.sessions.target
            && Keeper::of(task.step(), Phase::Scan) == Keeper::Ledger
        {
            in_ledger = task.ledger(target).checkpoints().await?;
        }
        let seals = task.store().seals(task.row.id).await?.into_iter();
        let seals: BTreeMap<_, _> = seals
            .map(|it| ((it.part, it.file, it.first_line), it.seal))
            .collect();
        let mut files = BTreeMap::<String, Vec<Planned>>::new();
        for (part, scope, in_store) in task.store().scopes(task.row.id).await? {
            let cursor = in_ledger.remove(&part).map_or(in_store, |it| it.cursor);
            for (index, slice) in scope.slices().into_iter().enumerate() {
                let of_slice = (part, slice.file.name.clone(), slice.slice.first_line());
                let progress = match cursor {
                    _ if index < cursor.files_done() => Some(Progress {
                        line: None,
                        seal: seals.get(&of_slice).copied(),
                    }),
                    Cursor::Line {
                        index: at,
                        line,
                        seal,
                    } if at == index => Some(Progress {
                        line: Some(line),
                        seal,
                    }),
                    _ => None,
                };
                files
                    .entry(slice.file.stored_name().into())
                    .or_default()
                    .push((slice, progress));
            }
        }
        for slices in files.values_mut() {
            slices.sort_by_cached_key(|(it, _)| (it.file.name.clone(), it.slice.first_line()));
        }
        Ok(files)
    }

    /// The receipts of one file's slices, unless they are gone.
    async fn load_of(&mut self, slices: &[Planned]) -> Result<Option<Load>> {
        let Some(loads) = &mut self.loads else {
            return Ok(None);
        };
        let first = &slices[0].0;
        let own = loads
            .find_by_name(&[loads.name_of(&first.file.name)], self.sessions)
            .await?;
        let has_slice = |load: &Load| first.receipt.is_some_and(|id| load.has(id));
        Ok(own.into_values().flatten().find(has_slice))
    }

    /// For one stored file that is another version now, or is gone.
    async fn check(
        &mut self,
        file: StepFile,
        now: Option<FileEntry>,
        planned: &[Planned],
    ) -> Result<Option<StepFile>> {
        let step = self.task.step();
        let has_receipts = self.loads.is_some() && step.loads_by_chunks();
        let mut members = Vec::new();
        for slices in planned.chunk_by(|a, b| a.0.file.name == b.0.file.name) {
            let load = self.load_of(slices).await?;
            let own = slices
                .iter()
                .filter_map(|(it, progress)| Some((it.slice.clone(), (*progress)?)));
            let read: Vec<(Slice, Progress)> = match &load {
                Some(load) if has_receipts => load.progress(),
                _ => own.collect(),
            };
            let is_done = read.len() == slices.len() && read.iter().all(|it| it.1.line.is_none());
            members.push(Member {
                planned: slices[0].0.file.clone(),
                load,
                read,
                is_done,
            });
        }
        // What has been read whole stays as it was read, and only that version is moved.
        if members.iter().all(|it| it.is_done) {
            return Ok(None);
        }
        let is_untouched = has_receipts && members.iter().all(|it| it.read.is_empty());
        let Some(now) = now else {
            // Otherwise the worker that needs it says so.
            return match is_untouched {
                true => self.withdraw(file, &members, "is gone").await.map(Some),
                false => Ok(None),
            };
        };
        let read = &self.source.reading.read;
        if read.is_an_inbox() {
            let arrivals =
                Arrivals::of(&self.source.pattern, read.settle, &self.task.notice).await?;
            if !arrivals.whole.contains(&now) {
                bail!(
                    Permanent,
                    "it is still being written; when it is whole, run again"
                );
            }
        }
        let entries = self.source.pattern.unpack(vec![now.clone()])?;
        for (member, entry) in pair(&members, &entries)? {
            let content = self.check_member(member, entry).await?;
            let Some((content, load)) = content.zip(member.load.as_ref()) else {
                continue;
            };
            if is_untouched && entries.len() == 1 && self.is_loaded(&content).await? {
                return self
                    .withdraw(file, &members, "is now one that has been loaded")
                    .await
                    .map(Some);
            }
            if let Some(loads) = &mut self.loads {
                loads.renew(load, &content);
            }
        }
        Ok(Some(StepFile {
            version: now,
            ..file
        }))
    }

    /// With `once`, returns its content.
    async fn check_member(&self, member: &Member, now: &FileEntry) -> Result<Option<Content>> {
        let checksum = |it: &FileEntry| it.member.as_ref().map(|it| (it.bytes, it.crc));
        if member.is_done && checksum(&member.planned) != checksum(now) {
            bail!(
                Permanent,
                "{} has changed, and its rows are written; put it back as it was",
                now.name
            );
        }
        let input = self.source.input(now);
        let reading = self.source.reading.clone();
        let read = if member.is_done {
            Vec::new()
        } else {
            member.read.clone()
        };
        let name = self.loads.as_ref().map(|loads| loads.name_of(&now.name));
        off_thread(move || {
            check_as_read(&input, &reading, &read)?;
            check_trailer(&input, &reading)?;
            let content = name.map(|name| Ok(Content::of(name, &input, &input.digests(&[])?)));
            content.transpose()
        })
        .await
    }

    async fn is_loaded(&mut self, content: &Content) -> Result<bool> {
        let Some(loads) = &mut self.loads else {
            return Ok(false);
        };
        let same = loads
            .find_by_digest(std::slice::from_ref(&content.digest), self.sessions)
            .await?;
        let by_content = self.task.step().once() == Some(Once::Content);
        let counts = |it: &Load| it.is_begun() && (by_content || it.content().name == content.name);
        Ok(same.values().flatten().any(counts))
    }

    /// For a file of which nothing has been written.
    async fn withdraw(
        &mut self,
        file: StepFile,
        members: &[Member],
        why: &str,
    ) -> Result<StepFile> {
        if let Some(loads) = &mut self.loads {
            members
                .iter()
                .flat_map(|it| &it.load)
                .for_each(|load| loads.delete(load));
        }
        let warning = format!(
            "{} {why}, and the step goes on without it",
            file.version.name
        );
        self.task.store().warn(self.task.row.id, &warning).await?;
        Ok(StepFile {
            is_withdrawn: true,
            is_to_move: false,
            ..file
        })
    }
}

/// Each member with what it is now. A zip may not have gained or lost any.
fn pair<'m>(
    members: &'m [Member],
    entries: &'m [FileEntry],
) -> Result<Vec<(&'m Member, &'m FileEntry)>> {
    let planned = members.iter().map(|it| &it.planned.name);
    if planned.ne(entries.iter().map(|it| &it.name)) {
        bail!(
            Permanent,
            "it does not hold just the files that were planned; put it back as it was, or start \
                 over with --fresh"
        );
    }
    Ok(members.iter().zip(entries).collect())
}
