//! A job with its parameters' values: all that is needed to find its databases and its files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use partwise_base::{Context, Result, bail, error};
use partwise_data::{Value, calendar};
use partwise_files::{Naming, Pattern, is_in_a_bucket, resolve, storage};
use partwise_job::{
    DeleteFile, Download, FileSet, FileWrite, Job, JobFile, Params, Process, RUN, Read, Step,
    Template, TemplatePlace, Work, database_url,
};
use partwise_sql::{Address, Clock};
use uuid::Uuid;

use crate::Phase;

pub fn load_job(path: &Path) -> Result<JobFile> {
    let text = std::fs::read_to_string(path).map_err(|cause| match cause.kind() {
        std::io::ErrorKind::InvalidData => {
            error!(Usage, "{} is not UTF-8; save it as UTF-8", path.display())
        }
        _ => error!(
            Usage,
            "cannot read the job file {}: {cause}",
            path.display()
        ),
    })?;
    JobFile::parse(&text, path, std::path::absolute(path)?)
}

#[derive(Clone, Debug)]
pub struct BoundJob {
    pub file: JobFile,
    pub params: Params,
    /// When its run was created. `None` for a job that is only looked at, and must make nothing.
    pub created: Option<jiff::Timestamp>,
    /// Its run's number. Zero for a job that is only looked at.
    pub run: i64,
}

impl BoundJob {
    pub fn job(&self) -> &Job {
        &self.file.job
    }

    pub fn step(&self, position: usize) -> &Step {
        &self.file.job.steps[position]
    }

    /// The job as one of its steps sees it: the values of `set` steps are parameters too.
    pub fn with_values(self: &Arc<Self>, values: &Params) -> Arc<Self> {
        if values.is_empty() {
            return self.clone();
        }
        Arc::new(Self {
            params: self.params.with(values, &self.job().zone),
            ..Self::clone(self)
        })
    }

    pub fn clock(&self) -> Clock {
        let zone = self.job().zone.clone();
        // A parameter is an instant only where the clocks repeat an hour.
        let instant = |value: &Value| match value {
            Value::Instant(time) => calendar::to_instant(*time),
            _ => None,
        };
        let latest = self.params.0.values().filter_map(instant).max();
        let time = latest.or(self.created).unwrap_or_else(jiff::Timestamp::now);
        Clock {
            offset: zone.to_offset(time).seconds(),
            keeps_offset: latest.is_some(),
            zone,
        }
    }

    pub fn address(&self, database: &str) -> Result<Address> {
        let Some(url) = self.job().databases.get(database) else {
            bail!(Usage, "there is no database `{database}`");
        };
        let url = database_url(url, &self.params).at(|| format!("database {database}"))?;
        let mut address = Address::new(database, url, self.file.folder().into())?;
        address.clock = self.clock();
        Ok(address)
    }

    /// The address for a step's own work.
    pub fn address_for(&self, database: &str, step: &Step) -> Result<Address> {
        let mut address = self.address(database)?;
        address.lock_timeout = step.lock_timeout;
        // Only SQL or `create` can fill a new file.
        let makes_tables = step.creates_tables() && step.target() == Some(database);
        address.create =
            self.created.is_some() && (makes_tables || matches!(step.work, Work::Sql(_)));
        address.may_stand_in = self.created.is_none() && makes_tables;
        address.admits_readers = step.scans_to_target() && step.lookup_databases().next().is_some();
        Ok(address)
    }

    pub fn pattern(&self, files: &FileSet) -> Result<Pattern> {
        Pattern::new(&files.pattern, &self.params, self.file.folder())
    }

    fn path(&self, template: &str) -> Result<PathBuf> {
        let path = Template::of_params(template, TemplatePlace::Path, &self.params)?;
        resolve(self.file.folder(), &path)
    }

    /// What a path that is written to may name.
    fn params_and_run(&self) -> Params {
        let mut params = self.params.clone();
        params.0.entry(RUN.into()).or_insert(Value::Int(self.run));
        params
    }

    /// For `move_to` and `rejects`.
    pub fn output_path(&self, template: &str) -> Result<PathBuf> {
        let path = Template::of_params(template, TemplatePlace::Path, &self.params_and_run())?;
        resolve(self.file.folder(), &path)
    }

    pub fn naming(&self, write: &FileWrite) -> Result<Naming> {
        Naming::new(write, self.params_and_run(), self.file.folder())
    }

    /// Stands for a writer in the store, where no variable's value may.
    pub fn writer_id(&self, step: &Step, naming: &Naming) -> Result<String> {
        let name = serde_json::json!([self.job().name, step.name, naming.outline()?]);
        Ok(Uuid::new_v5(&Uuid::NAMESPACE_OID, name.to_string().as_bytes()).to_string())
    }

    /// For each of a step's file writers, a pattern of all the files that it could make.
    pub fn output_patterns(&self, step: &Step) -> Result<Vec<Pattern>> {
        step.file_writes()
            .map(|write| self.naming(write)?.pattern())
            .collect()
    }

    pub fn delete_root(&self, delete: &DeleteFile) -> Result<PathBuf> {
        self.path(&delete.root)
    }

    /// The folders of `to` that no column has a say in, and the template for the rest of it.
    pub fn download_folder<'a>(&self, download: &'a Download) -> Result<(PathBuf, &'a str)> {
        let to = &download.to;
        let template = Template::parse(to);
        let column = template
            .names()
            .find(|name| self.params.get(name).is_none());
        let fixed = column
            .and_then(|name| to.find(&format!("{{{name}}}")))
            .unwrap_or(to.len());
        let (folder, rest) = to.split_at(to[..fixed].rfind('/').map_or(0, |slash| slash + 1));
        Ok((self.path(folder)?, rest))
    }

    /// A program's arguments, with parameters and variables in place.
    pub fn arguments(&self, templates: &[String]) -> Result<Vec<String>> {
        let fill = |text: &String| Template::of_params(text, TemplatePlace::Argument, &self.params);
        templates.iter().map(fill).collect()
    }

    /// Whether a phase uses files that only a process which sees the job's folder can.
    pub fn needs_folder(&self, step: &Step, phase: Phase) -> bool {
        let is_a_file = |name| self.address(name).is_ok_and(|address| address.is_a_file());
        // A path that cannot be told may be anywhere.
        let is_on_a_disk = |path: Result<PathBuf>| !path.is_ok_and(|it| is_in_a_bucket(&it));
        if phase == Phase::Scan {
            let uses_a_disk = |process: &Process| match process {
                Process::Download(it) => is_on_a_disk(self.download_folder(it).map(|it| it.0)),
                Process::DeleteFile(it) => is_on_a_disk(self.delete_root(it)),
                _ => false,
            };
            let files = step.rows().map(|rows| &rows.read).and_then(Read::files);
            return files.is_some_and(|files| is_on_a_disk(self.pattern(files).map(|it| it.base)))
                || step.processes().iter().any(uses_a_disk)
                || step.databases().any(is_a_file);
        }
        // A comparison looks at its source again, and a move deletes from it.
        if (step.compares() || step.is_a_move()) && step.databases().any(is_a_file) {
            return true;
        }
        // Making the folder anew would hide a volume that is not mounted.
        let patterns = self.output_patterns(step).unwrap_or_default();
        let writes_there = patterns
            .iter()
            .any(|it| it.base.starts_with(self.file.folder()));
        step.target().is_some_and(is_a_file) || phase == Phase::Publish && writes_there
    }

    /// Removes a run's drafts of a step's outputs, after which their writers cannot publish them.
    /// Returns how many there were.
    pub fn discard_output_drafts(&self, step: &Step, run: &str) -> Result<usize> {
        let mut count = 0;
        for pattern in self.output_patterns(step)? {
            for draft in pattern.drafts(run)? {
                storage(&draft).discard_draft(&draft)?;
                count += 1;
            }
        }
        Ok(count)
    }

    /// Removes the half-written files that a step's killed tries have left.
    pub fn discard_drafts(&self, step: &Step, run: &str) -> Result<()> {
        self.discard_output_drafts(step, run)?;
        let mut folders = Vec::new();
        if let Some(path) = &step.rejects {
            folders.extend(
                self.output_path(path)?
                    .parent()
                    .map(|it| (it.to_owned(), 0)),
            );
        }
        if let Some(read) = step.file_read()
            && let Some(folder) = &read.move_to
        {
            folders.push((
                self.output_path(folder)?,
                self.pattern(&read.files)?.depth(),
            ));
        }
        for process in step.processes() {
            if let Process::Download(download) = process {
                let (folder, rest) = self.download_folder(download)?;
                // A placeholder that stands alone may hold a whole path.
                let depth = if Template::parse(rest).is_whole() {
                    usize::MAX
                } else {
                    rest.matches('/').count()
                };
                folders.push((folder, depth));
            }
        }
        for (folder, depth) in folders {
            for draft in storage(&folder).drafts(&folder, depth, run)? {
                storage(&folder).discard_draft(&draft)?;
            }
        }
        Ok(())
    }
}
