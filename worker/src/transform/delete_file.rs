//! `delete_file`: removes each row's file, and nothing outside the root.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use cap_std::fs::Dir;
use partwise_common::job::{self, Params, Template, TemplatePlace};
use partwise_common::plan::{Plan, Source, Work};
use partwise_common::tenure::Tenure;
use partwise_common::{Context, Error, Result, error, work_thread};

use super::{Stage, fill, judge, off_runtime};
use crate::Row;

const DEFAULT_CONCURRENCY: u16 = 8;
/// Fewer are not worth a thread.
const ROWS_PER_THREAD: usize = 4;

pub struct DeleteFile(Arc<Root>);

struct Root {
    dir: Dir,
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
    pub fn new(job: &job::DeleteFile, plan: &Plan) -> Result<Self> {
        let root = plan.run.root(job)?;
        let place = || format!("delete_file: the root {}", root.display());
        let dir = Dir::open_ambient_dir(&root, cap_std::ambient_authority()).at(place)?;
        let resolved = root.canonicalize().at(place)?;
        let lists_paths =
            matches!(&plan.work, Work::Rows(flow) if matches!(flow.source, Source::Paths(_)));
        Ok(Self(Arc::new(Root {
            dir,
            spellings: [root, resolved],
            start: if lists_paths {
                plan.run.file.folder().into()
            } else {
                PathBuf::new()
            },
            path: Template::parse(&job.path).with_environment()?,
            params: plan.run.params.clone(),
            prune: job.prune_empty_dirs,
            threads: job.concurrency.unwrap_or(DEFAULT_CONCURRENCY).into(),
        })))
    }
}

impl Root {
    /// Returns the folder that held the file.
    fn delete(&self, row: &Row) -> Result<Option<PathBuf>> {
        let text = fill(&self.path, TemplatePlace::ConfinedPath, &self.params, row)?;
        let path = self.start.join(&text);
        let inside = self
            .spellings
            .iter()
            .find_map(|root| path.strip_prefix(root).ok())
            .unwrap_or(&path);
        if inside.file_name().is_none() {
            return Err(error!(BadRow, "{text:?} names no file"));
        }
        // Past a folder that does not exist, `..` would look like a file that is already gone.
        if inside
            .components()
            .any(|part| part == std::path::Component::ParentDir)
            && self.dir.symlink_metadata(inside).is_err()
        {
            return Err(error!(
                BadRow,
                "{text}: it leads outside the folder that it is confined to"
            ));
        }
        match self.dir.remove_file(inside) {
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
        for folder in folders.iter().rev() {
            // Removing a folder that is not empty fails, and that ends the climb.
            let removed = |folder: &&Path| {
                self.dir
                    .remove_dir(folder)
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
impl Stage for DeleteFile {
    async fn process(&mut self, rows: &mut Vec<Row>, _: &Tenure) -> Result<()> {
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
