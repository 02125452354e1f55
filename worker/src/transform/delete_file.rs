//! `delete_file`: removes each row's file, and nothing outside the root.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use cap_std::fs::Dir;
use partwise_base::{Class, Context, Error, Result, error};
use partwise_files::{check_object_name, is_in_a_bucket, resolve, storage};
use partwise_job::{self as job, Params, Template, TemplatePlace};
use partwise_plan::{Input, StepPlan};
use partwise_protocol::work_thread;

use super::by_row::{RowWork, fill, judge, off_runtime};
use super::{Attempt, Row};

const DEFAULT_CONCURRENCY: u16 = 8;
/// Fewer are not worth a thread.
const ROWS_PER_THREAD: usize = 4;

pub struct DeleteFile(Arc<Root>);

struct Root {
    /// `None` in a bucket.
    dir: Option<Dir>,
    /// The ways in which a path may spell the root: as given, and with its links resolved.
    spellings: [PathBuf; 2],
    /// Where relative paths start, if not at the root: those of `read.paths` start at the job.
    start: PathBuf,
    path: Template,
    params: Params,
    prune: bool,
    threads: usize,
}

/// Tells a path that is at fault from a disk or an account that is.
pub fn confined(cause: io::Error) -> Error {
    match cause.kind() {
        ErrorKind::PermissionDenied if cause.raw_os_error().is_none() => {
            error!(BadRow, "it leads outside the folder that it is confined to")
        }
        ErrorKind::IsADirectory | ErrorKind::InvalidFilename | ErrorKind::InvalidInput => {
            error!(BadRow, "{cause}")
        }
        _ => cause.into(),
    }
}

impl DeleteFile {
    pub fn new(job: &job::DeleteFile, plan: &StepPlan) -> Result<Self> {
        let root = plan.job.delete_root(job)?;
        let place = || format!("delete_file: the root {}", root.display());
        let mut dir = None;
        let mut resolved = root.clone();
        if !is_in_a_bucket(&root) {
            dir = Some(Dir::open_ambient_dir(&root, cap_std::ambient_authority()).at(place)?);
            resolved = root.canonicalize().at(place)?;
        }
        let lists_paths = plan
            .flow()
            .is_some_and(|flow| matches!(flow.input, Input::Paths(_)));
        Ok(Self(Arc::new(Root {
            dir,
            spellings: [root, resolved],
            start: if lists_paths {
                plan.job.file.folder().into()
            } else {
                PathBuf::new()
            },
            path: Template::parse(&job.path).with_environment()?,
            params: plan.job.params.clone(),
            prune: job.prune_empty_dirs,
            threads: job.concurrency.unwrap_or(DEFAULT_CONCURRENCY).into(),
        })))
    }
}

impl Root {
    /// Returns the folder that held the file.
    fn delete(&self, row: &Row) -> Result<Option<PathBuf>> {
        let text = fill(&self.path, TemplatePlace::ConfinedPath, &self.params, row)?;
        let path = resolve(&self.start, &text).map_err(|it| it.with_class(Class::BadRow))?;
        let inside = self
            .spellings
            .iter()
            .find_map(|root| path.strip_prefix(root).ok())
            .unwrap_or(&path);
        if inside.file_name().is_none() {
            return Err(error!(BadRow, "{text:?} names no file"));
        }
        // On a disk, that would be a relative path whose file is already gone.
        let is_elsewhere = is_in_a_bucket(inside) || self.dir.is_none() && inside.is_absolute();
        if is_elsewhere {
            return Err(error!(BadRow, "{text}: it is outside the root"));
        }
        let Some(dir) = &self.dir else {
            let object = self.spellings[0].join(inside);
            check_object_name(&object)?;
            return storage(&object).delete(&object).map(|()| None);
        };
        // Past a folder that does not exist, `..` would look like a file that is already gone.
        if inside
            .components()
            .any(|part| part == std::path::Component::ParentDir)
            && dir.symlink_metadata(inside).is_err()
        {
            return Err(error!(
                BadRow,
                "{text}: it leads outside the folder that it is confined to"
            ));
        }
        match dir.remove_file(inside) {
            Err(cause)
                if !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Err(confined(cause)).at(|| &text)
            }
            _ => Ok(inside.parent().map(Path::to_owned)),
        }
    }

    fn delete_all(&self, rows: &mut [Row]) -> Result<()> {
        let mut folders = BTreeSet::new();
        for row in rows {
            let outcome = self
                .delete(row)
                .map(|folder| folders.extend(folder.filter(|_| self.prune)));
            judge(row, outcome.at(|| "delete_file"))?;
        }
        let Some(dir) = &self.dir else { return Ok(()) };
        for folder in folders.iter().rev() {
            // Removing a folder that is not empty fails, and that ends the climb.
            let removed = |folder: &&Path| {
                dir.remove_dir(folder)
                    .map_or_else(|cause| cause.kind() == ErrorKind::NotFound, |()| true)
            };
            folder
                .ancestors()
                .take_while(|folder| folder.file_name().is_some())
                .take_while(removed)
                .for_each(drop);
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl RowWork for DeleteFile {
    async fn process(&mut self, rows: &mut Vec<Row>, _: Attempt<'_>) -> Result<()> {
        let root = self.0.clone();
        let share = rows.len().div_ceil(root.threads).max(ROWS_PER_THREAD);
        off_runtime(rows, move |rows| {
            std::thread::scope(|scope| {
                let threads: Vec<_> = rows
                    .chunks_mut(share)
                    .map(|rows| scope.spawn(|| root.delete_all(rows)))
                    .collect();
                threads.into_iter().try_for_each(|thread| {
                    thread
                        .join()
                        .map_err(|panic| work_thread::from_panic(&*panic))?
                })
            })
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use partwise_data::Cell;

    use crate::testing::{Bench, batch};

    #[tokio::test]
    async fn a_file_is_deleted_only_inside_the_root() {
        let files = [("nas/old", ""), ("nas/kept", ""), ("outside", "")];
        let sql = "CREATE TABLE source (id INTEGER PRIMARY KEY, path TEXT)";
        let job = "read = { table = 'source' }
                   process = { delete_file = { path = '{path}', root = 'nas' } }";
        let bench = Bench::with_files(&files, sql, job).await;
        let mut rows = batch(&["id", "path"], &[]);
        for (id, path) in [(1, "old"), (2, "../outside"), (3, "gone already")] {
            rows.push_row([Cell::Int(id), Cell::Text(path)]);
        }
        let left = bench.transform(rows).await.unwrap();
        assert_eq!(left.rows, ["1|old", "3|gone already"]);
        assert_eq!(left.rejected_places(), ["id = 2"]);
        let exists = files.map(|(name, _)| bench.folder.path().join(name).exists());
        assert_eq!(exists, [false, true, true]);
    }
}
