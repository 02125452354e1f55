//! Holds an inbox's files against its receipts: which are new, which are unfinished, and which are
//! passed over.

use std::collections::{BTreeMap, BTreeSet};

use partwise_base::{Context, Result, bail};
use partwise_files::{FileEntry, InputFile, Pattern, check_as_read, in_parallel, stored_name};
use partwise_job::Once;
use partwise_plan::{FileSlice, FileSource, Scope, Sessions};
use partwise_protocol::receipts::{Content, Receipt, UNDER_WAY, Wanted};
use partwise_protocol::{RunId, StepId};
use partwise_sql::ledger;

use super::arrivals::some_of;
use super::{Load, Loads};
use crate::replay;
use crate::step_task::StepTask;

/// A file that has arrived, and what is known of its name.
struct Arrival {
    input: InputFile,
    content: Content,
    /// Its name's loads.
    own: Vec<Load>,
    /// Whether it begins with the whole of one of those.
    has_grown: bool,
    /// The unfinished one that it goes on with.
    continues: Option<Load>,
}

pub struct Survey {
    once: Once,
    loads: Loads,
    /// The files to load, as far as can be told without reading their records.
    candidates: Vec<Arrival>,
    /// Stored files that must stay where they are.
    held: BTreeSet<String>,
    of_copies: Vec<String>,
    warnings: Vec<String>,
}

fn forget_advice(name: &str) -> String {
    format!("take its rows out and use `partwise inbox JOB --forget {name}`")
}

impl Survey {
    /// `left` are the files that are there, and have not arrived whole.
    pub async fn take(
        task: &StepTask,
        pattern: &Pattern,
        files: Vec<FileEntry>,
        left: &BTreeMap<String, &str>,
        sessions: &mut Sessions,
    ) -> Result<Self> {
        if let Some(target) = &mut sessions.target {
            ledger::create_if_missing(target).await?;
        }
        let mut survey = Self {
            once: task.step().once().ok_or_else(Scope::misfit)?,
            loads: Loads::new(task.store(), &task.run, task.position)?,
            candidates: Vec::new(),
            held: BTreeSet::new(),
            of_copies: Vec::new(),
            warnings: Vec::new(),
        };
        let arrivals = survey.identify(pattern, files, sessions).await?;
        let present: BTreeSet<String> = arrivals.iter().map(|it| it.content.name.clone()).collect();
        survey
            .check_none_is_missing(pattern, &present, left, sessions)
            .await?;

        let digests: Vec<String> = arrivals
            .iter()
            .map(|it| it.content.digest.clone())
            .collect();
        let mut by_digest = survey.loads.find_by_digest(&digests, sessions).await?;
        // By digest: the name under which this run loads it.
        let mut taken = BTreeMap::new();
        // Unfinished files come first, so that none is taken for a copy of a new one.
        let (unfinished, others): (Vec<_>, Vec<_>) =
            arrivals.into_iter().partition(|it| it.continues.is_some());
        for arrival in unfinished.into_iter().chain(others) {
            let same = by_digest.entry(arrival.content.digest.clone()).or_default();
            let original = taken.get(&arrival.content.digest);
            if survey
                .is_to_load(&arrival, same, original)
                .at(|| arrival.input.name())?
            {
                taken.insert(arrival.content.digest.clone(), arrival.content.name.clone());
                survey.candidates.push(arrival);
            }
        }
        survey
            .candidates
            .sort_by(|a, b| a.input.name().cmp(b.input.name()));
        Ok(survey)
    }

    /// Reads each file that is not known by its version, for its digest.
    async fn identify(
        &mut self,
        pattern: &Pattern,
        files: Vec<FileEntry>,
        sessions: &mut Sessions,
    ) -> Result<Vec<Arrival>> {
        let names: Vec<String> = files
            .iter()
            .map(|it| self.loads.name_of(&it.name))
            .collect();
        let mut by_name = self.loads.find_by_name(&names, sessions).await?;
        let with_own = files.iter().zip(names).map(|(file, name)| {
            let own = by_name.remove(&name).unwrap_or_default();
            (InputFile::new(&pattern.base, file), name, own)
        });
        let identify = |(input, name, own): (InputFile, String, Vec<Load>)| {
            let contents = || own.iter().map(Load::content);
            let change_stamp = input.change_stamp();
            let known =
                contents().find(|it| it.version == input.entry && it.change_stamp == change_stamp);
            let mut has_grown = false;
            let content = match known {
                Some(known) => known.clone(),
                None => {
                    let loaded = own.iter().filter(|it| it.is_done()).map(Load::content);
                    let earlier: Vec<&Content> = loaded.filter(|it| it.has_records).collect();
                    let lengths: BTreeSet<u64> = earlier.iter().map(|it| it.bytes).collect();
                    let digests = input
                        .digests(&Vec::from_iter(lengths))
                        .at(|| input.name())?;
                    has_grown = earlier
                        .iter()
                        .any(|it| digests.of_starts.contains(&it.digest));
                    Content::of(name, &input, &digests)
                }
            };
            let goes_on = |it: &&Load| {
                !it.is_done() && (it.is_begun() || it.content().digest == content.digest)
            };
            let continues = own.iter().find(goes_on).cloned();
            Ok(Arrival {
                input,
                content,
                own,
                has_grown,
                continues,
            })
        };
        in_parallel(with_own.collect(), identify).await
    }

    /// Half a file in the target must not be forgotten just because the file has gone.
    async fn check_none_is_missing(
        &mut self,
        pattern: &Pattern,
        present: &BTreeSet<String>,
        left: &BTreeMap<String, &str>,
        sessions: &mut Sessions,
    ) -> Result<()> {
        // Of a file in slices, this finds only some receipts.
        let under_way = self.loads.find(Wanted::State(UNDER_WAY), sessions).await?;
        let names = under_way.iter().map(|it| it.content().name.clone());
        let missing: Vec<String> = names.filter(|name| !present.contains(name)).collect();
        let matches = pattern.matcher()?;
        for (name, loads) in self.loads.find_by_name(&missing, sessions).await? {
            let Some(load) = loads.iter().find(|it| it.is_begun() && !it.is_done()) else {
                continue;
            };
            if let Some(owing) = load.0.iter().find(|it| it.owed.is_some()) {
                return Err(owing.is_owed_by_another()).at(|| &name);
            }
            let listed = self.loads.as_listed(&name).map(stored_name);
            if listed.is_some_and(|it| matches(it) && !left.contains_key(it)) {
                bail!(
                    Permanent,
                    "{name} is loaded in part, and is gone; put it back under that name, or {}",
                    forget_advice(&name)
                );
            }
            self.warnings.push(format!(
                "{name} is loaded in part, and this run cannot finish it"
            ));
        }
        Ok(())
    }

    /// `same` are the loads that have the file's content, and `original` is the name under which
    /// this run loads that content already.
    fn is_to_load(
        &mut self,
        arrival: &Arrival,
        same: &mut Vec<Load>,
        original: Option<&String>,
    ) -> Result<bool> {
        let Arrival { content, own, .. } = arrival;
        let name = &content.name;
        if let Some(load) = &arrival.continues {
            return match load.0.iter().find(|it| it.owed.is_some()) {
                Some(owing) => Err(owing.is_owed_by_another()),
                None => Ok(true),
            };
        }
        // A run has planned another content under this name, and has written none of it.
        for stale in own.iter().filter(|it| !it.is_done()) {
            self.loads.delete(stale);
        }
        if let Some(loaded) = own
            .iter()
            .find(|it| it.is_done() && it.content().digest == content.digest)
        {
            let has_records = loaded.content().has_records;
            self.loads.renew(
                loaded,
                &Content {
                    has_records,
                    ..content.clone()
                },
            );
            return Ok(false);
        }
        let loaded = same.iter().find(|it| it.is_done()).cloned();
        let other = loaded.as_ref().map(|it| &it.content().name).or(original);
        match (self.once, other) {
            (Once::Name, Some(other)) => {
                self.of_copies.push(format!(
                    "{name} has the content of {other}, and is loaded too; once = \"content\" \
                     would pass it over"
                ));
                Ok(true)
            }
            (Once::Name, None) => Ok(true),
            (Once::Content, Some(other)) => {
                self.of_copies
                    .push(format!("{name} is a copy of {other}, and is passed over"));
                if let Some(loaded) = &loaded {
                    self.loads.add_as_loaded(content, loaded);
                }
                Ok(false)
            }
            (Once::Content, None) => {
                for unfinished in same.drain(..) {
                    let first = &unfinished.content().name;
                    if unfinished.is_begun() {
                        bail!(
                            Permanent,
                            "it is a copy of {first}, which is loaded in part; give it that name, \
                             or {}",
                            forget_advice(first)
                        );
                    }
                    // Or the run that planned it could still be resumed, and load it too.
                    self.loads.delete(&unfinished);
                }
                Ok(true)
            }
        }
    }

    pub fn files(&self) -> Vec<FileEntry> {
        self.candidates
            .iter()
            .map(|it| it.input.entry.clone())
            .collect()
    }

    /// The checks that need to read records. Returns each file to load, as its slices.
    pub async fn confirm(
        &mut self,
        task: &StepTask,
        source: &FileSource,
    ) -> Result<Vec<Vec<FileSlice>>> {
        let mut new = Vec::new();
        let with_rejects = task.store().others_with_rejects(task.row.id).await?;
        for arrival in std::mem::take(&mut self.candidates) {
            let name = &arrival.content.name;
            if arrival.continues.is_some() || !arrival.own.iter().any(Load::is_done) {
                new.push(arrival);
            } else if let Some(run) =
                mended_for(task, source, &arrival.input, &with_rejects).await?
            {
                self.held.insert(arrival.input.entry.stored_name().into());
                self.warnings.push(format!(
                    "{name} differs only in the lines that run {run} rejected, and is passed over; \
                     `partwise rejects {run} --replay` loads those"
                ));
            } else if arrival.has_grown {
                bail!(
                    Permanent,
                    "{name} has grown since it was loaded, so its upload may not have ended then. \
                     Deliver only the new rows, under a new name, and check its old last row; or {}",
                    forget_advice(name)
                );
            } else if self.once == Once::Name {
                bail!(
                    Permanent,
                    "{name} has been loaded, and has other content now. If these are new rows, \
                     give it a new name, or set once = \"content\"; if it corrects the old, {}",
                    forget_advice(name)
                );
            } else {
                new.push(arrival);
            }
        }
        if let Some((run, _)) = with_rejects.last() {
            self.warnings.push(format!(
                "run {run} has set rows aside, which no later run loads; see `partwise rejects {run}`"
            ));
        }

        let reading = source.reading.clone();
        let check = move |mut arrival: Arrival| {
            let input = &arrival.input;
            let mended = arrival
                .continues
                .iter()
                .find(|it| it.content().digest != arrival.content.digest);
            if let Some(load) = mended {
                let advice = forget_advice(&arrival.content.name);
                check_as_read(input, &reading, &load.progress()).map_err(|cause| {
                    cause.reworded(|cause| format!("{}: {cause}; or {advice}", input.name()))
                })?;
            }
            arrival.content.has_records = reading.has_records(input).at(|| input.name())?;
            Ok(arrival)
        };
        self.candidates = in_parallel(new, check).await?;

        let mut files = Vec::new();
        for arrival in &self.candidates {
            let whole = FileSlice::whole(arrival.input.entry.clone());
            let Some(load) = &arrival.continues else {
                files.push(vec![whole]);
                continue;
            };
            let unfinished = self.loads.renew(load, &arrival.content).0.into_iter();
            let slices = unfinished.map(|receipt| FileSlice {
                slice: receipt.slice,
                is_of_other_version: receipt.is_of_other_version,
                receipt: Some(receipt.id),
                ..whole.clone()
            });
            files.push(slices.collect());
        }
        Ok(files)
    }

    /// Gives each slice that has no receipt its own, and commits all that has been decided.
    pub async fn record(
        &mut self,
        task: &StepTask,
        scopes: &mut [Scope],
        sessions: &mut Sessions,
    ) -> Result<()> {
        let new_load =
            |it: &'_ Arrival| (it.input.name().to_owned(), self.loads.begin(&it.content));
        let new: BTreeMap<String, Receipt> = self.candidates.iter().map(new_load).collect();
        for scope in scopes {
            let Scope::Slices(slices) = scope else {
                continue;
            };
            for slice in slices.iter_mut().filter(|it| it.receipt.is_none()) {
                let mut receipt = new.get(&slice.file.name).ok_or_else(Scope::misfit)?.clone();
                receipt.slice = slice.slice.clone();
                slice.receipt = Some(self.loads.add(receipt));
            }
        }
        task.store().touch(&task.driving).await?;
        self.loads.commit(sessions).await
    }

    pub fn holds(&self, stored: &str) -> bool {
        self.held.contains(stored)
    }

    pub fn warnings(&self) -> Vec<String> {
        [
            some_of(self.warnings.clone()),
            some_of(self.of_copies.clone()),
        ]
        .concat()
    }
}

/// The run whose rejected lines are all that differs in a file, if there is one.
async fn mended_for(
    task: &StepTask,
    source: &FileSource,
    input: &InputFile,
    with_rejects: &[(RunId, StepId)],
) -> Result<Option<RunId>> {
    for (run, step) in with_rejects.iter().rev() {
        let mut rejects = task.store().replayable(*step).await?;
        rejects
            .origins
            .retain(|origin| origin[0].to_string() == input.name());
        for scope in replay::by_file(rejects) {
            for (_, lines) in FileSource::rejected_lines(&scope)? {
                let mut reader = source.reading.reader(input).at(|| input.name())?;
                match lines.verify(&mut *reader).await {
                    Ok(()) if lines.seal_of_rest.is_some() => return Ok(Some(*run)),
                    Err(cause) if cause.is_temporary() => return Err(cause),
                    _ => {}
                }
            }
        }
    }
    Ok(None)
}
