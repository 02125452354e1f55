//! Steps with `once` or `move_to`: which files a run takes, and what becomes of them afterwards.

mod arrivals;
mod corrections;
mod loads;
mod moves;
mod once;
mod publishing;
mod register;

pub(crate) use arrivals::Arrivals;
pub(crate) use loads::{Load, Loads, note_corrected};
pub(crate) use moves::move_files;
use once::Survey;
use partwise_base::{Context, Result, bail};
use partwise_files::{FileEntry, is_in_a_bucket};
use partwise_job::{FileFormat, Step};
use partwise_plan::{FileSlice, FileSource, Layout, Scope, Sessions, StepPlan};
use partwise_protocol::store::StepFile;
pub(crate) use publishing::{count_published, forget_outputs, settle_if_published};
pub use register::{KnownFile, forget, known_files};

use crate::planning::{self, files};
use crate::step_task::StepTask;

/// An inbox while its step is planned.
pub(crate) struct Intake {
    /// What has arrived whole. A zip is one file here.
    stored: Vec<FileEntry>,
    /// What may be loaded. A zip's members are files here.
    files: Vec<FileEntry>,
    survey: Option<Survey>,
    pub warnings: Vec<String>,
}

impl Intake {
    /// `None` for a step that has no inbox.
    pub async fn begin(task: &StepTask, sessions: &mut Sessions) -> Result<Option<Self>> {
        let Some(read) = task.step().file_read().filter(|read| read.is_an_inbox()) else {
            return Ok(None);
        };
        let pattern = task.run.job.pattern(&read.files)?;
        moves::check_folder(task, &pattern)?;
        let mut arrivals = Arrivals::of(&pattern, read.settle, &task.notice).await?;
        if task.step().depends_on_order() {
            arrivals.keep_order();
        }
        let mut intake = Self {
            warnings: arrivals.warnings(),
            files: pattern.unpack(arrivals.whole.clone())?,
            stored: arrivals.whole,
            survey: None,
        };
        if read.once.is_none() {
            files::check_any(&pattern, &intake.stored, task.step()).map_err(
                |cause| match intake.warnings.first() {
                    Some(why) => cause.reworded(|_| format!("no file has arrived whole: {why}")),
                    None => cause,
                },
            )?;
            return Ok(Some(intake));
        }
        // An empty inbox is a success, but one whose disk is not mounted would be one every night.
        if !is_in_a_bucket(&pattern.base) && !pattern.base.is_dir() && !read.files.allow_empty {
            bail!(
                Permanent[MissingFiles],
                "the folder {} does not exist; if that is fine, set allow_empty = true",
                pattern.base.display()
            );
        }
        let survey = Survey::take(
            task,
            &pattern,
            std::mem::take(&mut intake.files),
            &arrivals.left,
            sessions,
        )
        .await?;
        intake.files = survey.files();
        intake.survey = Some(survey);
        Ok(Some(intake))
    }

    pub fn files(&self) -> Vec<FileEntry> {
        self.files.clone()
    }

    /// With `once`, this also gives each slice its receipt.
    pub async fn cut(
        &mut self,
        task: &StepTask,
        plan: &StepPlan,
        sessions: &mut Sessions,
        slots: usize,
    ) -> Result<(Layout, Vec<Scope>)> {
        let source = plan.file_source().ok_or_else(Scope::misfit)?;
        let whole = |file: &FileEntry| vec![FileSlice::whole(file.clone())];
        let slices = match &mut self.survey {
            Some(survey) => survey.confirm(task, source).await?,
            None => self.files.iter().map(whole).collect(),
        };
        let taken = slices.iter().flat_map(|slices| slices.first());
        self.warnings
            .extend(unended(source, taken.map(|it| &it.file))?);
        let mut scopes = files::cut(source, slices, plan, slots.max(2) as u64).await?;
        if !scopes.is_empty() {
            planning::check_roots(plan)?;
        }
        if let Some(survey) = &mut self.survey {
            survey.record(task, &mut scopes, sessions).await?;
            self.stored.retain(|file| !survey.holds(&file.name));
            self.warnings.extend(survey.warnings());
        }
        let mut layout = Layout::of(plan);
        layout.cover(&scopes);
        Ok((layout, scopes))
    }

    /// Those that are loaded, and those that are passed over.
    pub fn files_to_move(&self, step: &Step) -> Vec<StepFile> {
        let moves = step.file_read().is_some_and(|read| read.move_to.is_some());
        let file = |version: &FileEntry| StepFile {
            version: version.clone(),
            is_to_move: true,
            ..StepFile::default()
        };
        self.stored.iter().filter(|_| moves).map(file).collect()
    }
}

/// An upload that has stalled nearly always stops inside a line. Other formats show that anyway.
fn unended<'a>(
    source: &FileSource,
    files: impl Iterator<Item = &'a FileEntry>,
) -> Result<Vec<String>> {
    let read = &source.reading.read;
    let mut warnings = Vec::new();
    if is_in_a_bucket(&source.pattern.base) || read.trailer.is_some() || read.length.is_some() {
        return Ok(warnings);
    }
    for input in files.map(|file| source.input(file)) {
        let name = input.name();
        let has_lines = matches!(read.format_of(name), FileFormat::Csv | FileFormat::Fixed);
        if has_lines && !input.is_packed() && !input.ends_a_line().at(|| name)? {
            warnings.push(format!(
                "{name} does not end its last line, so its upload may have been cut off; a \
                 `trailer` would tell"
            ));
        }
    }
    Ok(arrivals::some_of(warnings))
}
