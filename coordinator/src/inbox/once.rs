//! Holds an inbox's files against its receipts: which are new, which are unfinished, and which are
//! passed over.

use std::collections::{BTreeMap, BTreeSet};

use partwise_base::{Context, Error, Result, bail, error};
use partwise_files::{FileEntry, InputFile, Pattern, check_as_read, in_parallel, stored_name};
use partwise_job::Once;
use partwise_plan::{FileSlice, FileSource, Scope, Sessions};
use partwise_protocol::receipts::{Content, Original, Receipt, UNDER_WAY, Wanted};
use partwise_protocol::{RunId, StepId};
use partwise_sql::ledger;

use super::arrivals::some_of;
use super::corrections::{Corrected, Corrections};
use super::{Load, Loads};
use crate::step_task::StepTask;

/// A file that has arrived, and what is known of its name.
struct Arrival {
    input: InputFile,
    content: Content,
    /// Its name's loads.
    own: Vec<Load>,
    /// Of those, the ones whose whole content it begins with.
    grown_from: Vec<Original>,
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

fn has_grown(name: &str) -> Error {
    error!(
        Permanent,
        "{name} has grown since it was loaded, so its upload may not have ended then. Deliver only \
         the new rows, under a new name, and check its old last row; or {}",
        forget_advice(name)
    )
}

/// Of the earlier runs that have rejects, oldest first.
fn reminder(with_rejects: &[(RunId, StepId)]) -> Option<String> {
    const MOST_NAMED: usize = 20;
    let ((last, _), earlier) = with_rejects.split_last()?;
    let mut text = format!(
        "run {last} has set rows aside, which no later run loads; see `partwise rejects {last}`"
    );
    let named = earlier
        .iter()
        .rev()
        .take(MOST_NAMED)
        .map(|(run, _)| run.to_string());
    if !earlier.is_empty() {
        let more = if earlier.len() > MOST_NAMED {
            " and more"
        } else {
            ""
        };
        text += &format!(
            ". So have these runs: {}{more}",
            Vec::from_iter(named).join(", ")
        );
    }
    Some(text)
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
            let mut grown_from = Vec::new();
            let content = match known {
                Some(known) => known.clone(),
                None => {
                    let is_loaded = |it: &&Load| it.is_done() && it.content().has_records;
                    let earlier = || own.iter().filter(is_loaded);
                    let lengths: BTreeSet<u64> = earlier().map(|it| it.content().bytes).collect();
                    let digests = input
                        .digests(&Vec::from_iter(lengths))
                        .at(|| input.name())?;
                    let is_its_start = |it: &&Load| {
                        let Content { digest, bytes, .. } = it.content();
                        *bytes < digests.bytes && digests.of_starts.contains(digest)
                    };
                    grown_from = earlier()
                        .filter(is_its_start)
                        .map(|it| it.0[0].original)
                        .collect();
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
                grown_from,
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
            // Its load was finished from what seemed a corrected version, and was only its start.
            let receipt = &loaded.0[0];
            if receipt.load != receipt.original.load
                && arrival.grown_from.contains(&receipt.original)
            {
                return Err(has_grown(name));
            }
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
        let is_known = |it: &Arrival| it.continues.is_none() && it.own.iter().any(Load::is_done);
        // Their rejects are read only if a known name has come again.
        let needed = if self.candidates.iter().any(is_known) {
            &with_rejects[..]
        } else {
            &[]
        };
        let only_rows = !task.step().scans_to_blobs();
        let corrections = Corrections::of(task.store(), needed, only_rows).await?;
        for arrival in std::mem::take(&mut self.candidates) {
            let name = &arrival.content.name;
            if !is_known(&arrival) {
                new.push(arrival);
                continue;
            }
            let corrected = corrections.find(&arrival.input, &source.reading, &arrival.own);
            if let Some(Corrected {
                run,
                can_be_replayed,
            }) = corrected.await.at(|| name)?
            {
                self.held.insert(arrival.input.entry.stored_name().into());
                let advice = match can_be_replayed {
                    true => format!("`partwise rejects {run} --replay` loads those"),
                    false => "take it away, and deliver only those lines, under a new name".into(),
                };
                self.warnings.push(format!(
                    "{name} differs only in the lines that run {run} rejected, and is passed over; \
                     {advice}"
                ));
            } else if !arrival.grown_from.is_empty() {
                return Err(has_grown(name));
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
        self.warnings.extend(reminder(&with_rejects));

        let reading = source.reading.clone();
        let check = move |mut arrival: Arrival| {
            let input = &arrival.input;
            let corrected = arrival
                .continues
                .iter()
                .find(|it| it.content().digest != arrival.content.digest);
            if let Some(load) = corrected {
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
