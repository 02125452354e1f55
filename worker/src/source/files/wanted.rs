//! The files of a partition, and how each is opened where its reading had stopped.

use std::collections::BTreeMap;

use partwise_base::{Result, bail, error};
use partwise_files::seal::RejectedLines;
use partwise_files::{InputFile, Offsets, Pass, Pattern, Reading, checksum_of_start, stored_name};
use partwise_plan::{Cursor, FileSlice, FileSource, Scope, StepPlan};
use partwise_protocol::store::StepFile;

/// By name: the files that the coordinator has looked at again, when their run was resumed.
pub type KnownFiles = BTreeMap<String, StepFile>;

pub struct Wanted {
    pub name: String,
    pattern: Pattern,
    /// Its name under `pattern`, which differs once it has been moved.
    found_as: String,
    /// Unless it is replayed.
    pub planned: Option<FileSlice>,
    known: Option<StepFile>,
    /// In a replay.
    pub only: Option<RejectedLines>,
}

impl Wanted {
    pub fn of_scope(
        plan: &StepPlan,
        source: &FileSource,
        scope: &Scope,
        known: &KnownFiles,
    ) -> Result<Vec<Self>> {
        let named = |name: &str| Self {
            name: name.into(),
            pattern: source.pattern.clone(),
            found_as: name.into(),
            planned: None,
            known: None,
            only: None,
        };
        if !scope.is_replay() {
            let planned = |slice: FileSlice| Self {
                known: known.get(slice.file.stored_name()).cloned(),
                planned: Some(slice.clone()),
                ..named(&slice.file.name)
            };
            return Ok(scope.slices().into_iter().map(planned).collect());
        }
        let mut files = Vec::new();
        for (name, lines) in FileSource::rejected_lines(scope)? {
            let mut file = named(&name);
            file.only = Some(lines);
            if let Scope::Lines {
                moved_to: Some(moved_to),
                ..
            } = scope
            {
                file.pattern = source.moved(&plan.job)?;
                file.found_as = name.replacen(stored_name(&name), moved_to, 1);
            }
            files.push(file);
        }
        Ok(files)
    }

    pub fn is_withdrawn(&self) -> bool {
        self.known.as_ref().is_some_and(|it| it.is_withdrawn)
    }

    /// The version to read, which must be the one that the coordinator has checked.
    fn find(&self) -> Result<(InputFile, Offsets)> {
        // A new run would miss a file that `once` has begun, too.
        let has_receipt = self.planned.as_ref().is_some_and(|it| it.receipt.is_some());
        let other_way = if has_receipt {
            ""
        } else {
            ", or start over with --fresh"
        };
        let missing = || {
            error!(
                Permanent[MissingFiles],
                "the file is gone; put it back{other_way}"
            )
        };
        let mut offsets = Offsets::AreOutdated;
        let mut file = None;
        if let Some(planned) = &self.planned {
            let checked = self.known.as_ref().map_or(&planned.file, |it| &it.version);
            let stored = self
                .pattern
                .stat(planned.file.stored_name())?
                .ok_or_else(missing)?;
            if !stored.is_same_version(checked) {
                bail!(
                    Permanent,
                    "the file changed after the step was planned; when it is whole, run again"
                );
            }
            if stored.is_same_version(&planned.file) {
                file = Some(planned.file.clone());
                if !planned.is_of_other_version {
                    offsets = Offsets::Hold;
                }
            }
        }
        let file = match file {
            Some(file) => file,
            None => self.pattern.find(&self.found_as)?.ok_or_else(missing)?,
        };
        Ok((InputFile::new(&self.pattern.base, &file), offsets))
    }

    /// `from` is a place in this file, or the start.
    pub async fn open(
        &self,
        reading: &Reading,
        from: &Cursor,
        is_sealed: bool,
    ) -> Result<(InputFile, Pass)> {
        let (input, offsets) = self.find()?;
        if let Some(lines) = &self.only {
            lines.verify(&mut *reading.reader(&input)?).await?;
        }
        let slice = self
            .planned
            .as_ref()
            .map(|it| it.slice.clone())
            .unwrap_or_default();
        let mut pass = Pass::open(&input, reading, &slice, offsets, is_sealed).await?;
        match *from {
            Cursor::Line { line, seal, .. } => pass.skip(line, seal).await?,
            Cursor::File {
                offset, line, crc, ..
            } => {
                if checksum_of_start(&input, &reading.read, offset)? != crc {
                    bail!(
                        Permanent,
                        "the file has changed before line {line}, in rows that are written; put \
                         those back as they were, or start over with --fresh"
                    );
                }
                pass.skip_until(line).await?;
            }
            _ => {}
        }
        Ok((input, pass))
    }
}
