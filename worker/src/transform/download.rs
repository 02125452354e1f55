//! `download`: one file for each row, which appears whole or not at all.

use std::io::{ErrorKind, Seek, Write};
use std::path::{Component, Path, PathBuf};

use async_trait::async_trait;
use cap_std::fs::Dir;
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use partwise_base::{Context, Result, bail, failpoint};
use partwise_data::calendar;
use partwise_files::{
    DraftName, check_object_name, draft_is_gone, is_in_a_bucket, off_thread, stat, storage,
};
use partwise_job::{self as job, Template, TemplatePlace};

use super::by_row::{RowWork, fill, judge};
use super::client::{Client, DEFAULT_TIMEOUT};
use super::delete_file::confined;
use super::reply::{self, Coding};
use super::{Attempt, Row, Site};

pub struct Download {
    client: Client,
    /// The folders of `to` that no column has a say in.
    folder: Folder,
    name: Template,
}

enum Folder {
    OnDisk(Dir),
    InBucket(PathBuf),
}

impl Download {
    pub fn new(job: &job::Download, site: &Site, index: usize) -> Result<Self> {
        let (folder, name) = site.plan.job.download_folder(job)?;
        let folder = if is_in_a_bucket(&folder) {
            Folder::InBucket(folder)
        } else {
            let opened = std::fs::create_dir_all(&folder)
                .and_then(|()| Dir::open_ambient_dir(&folder, cap_std::ambient_authority()));
            Folder::OnDisk(opened.at(|| folder.display())?)
        };
        // The timeout is on silence, so a large file may take as long as it needs.
        let builder = reqwest::Client::builder()
            .read_timeout(job.timeout.map_or(DEFAULT_TIMEOUT, |span| span.0));
        let client = Client::new(
            site,
            index,
            builder,
            &job.url,
            job.headers.iter(),
            job.concurrency,
        )?;
        Ok(Self {
            client,
            folder,
            name: Template::parse(name).with_environment()?,
        })
    }

    async fn fetch(
        &self,
        row: &Row,
        attempt: Attempt<'_>,
        path: &Path,
        into: &mut dyn Write,
    ) -> Result<()> {
        let method = reqwest::Method::GET;
        let response = self.client.send(row, attempt, method, None).await?;
        let ends_in = |it: &str| {
            path.extension()
                .is_some_and(|end| end.eq_ignore_ascii_case(it))
        };
        let coding = match Coding::of(&response)? {
            Coding::Gzip if ends_in("gz") || ends_in("tgz") => Coding::Plain,
            coding => coding,
        };
        reply::copy(response, coding, into).await
    }

    /// A file from before this run, or its `--redo`, is an old one, and is replaced.
    fn is_of_this_run(&self, modified: Option<jiff::Timestamp>) -> bool {
        let site = &self.client.site;
        modified.is_some() && modified >= site.plan.job.created.max(site.redone)
    }

    async fn download(&self, row: &Row, attempt: Attempt<'_>) -> Result<()> {
        let job = &self.client.site.plan.job;
        let name = fill(&self.name, TemplatePlace::Path, &job.params, row)?;
        let path = Path::new(&name);
        if name.is_empty()
            || !path
                .components()
                .all(|part| matches!(part, Component::Normal(_)))
        {
            bail!(
                BadRow,
                "{name:?} is not a file's name inside the target folder"
            );
        }
        match &self.folder {
            Folder::OnDisk(folder) => self.to_disk(folder, path, row, attempt).await,
            Folder::InBucket(folder) => self.to_bucket(folder.join(path), row, attempt).await,
        }
    }

    /// The body goes to a temporary file first, so that no upload holds up the other downloads.
    async fn to_bucket(&self, path: PathBuf, row: &Row, attempt: Attempt<'_>) -> Result<()> {
        check_object_name(&path)?;
        let earlier = attempt.earlier_writers.iter().map(|writer| DraftName {
            writer: &writer.0,
            ..attempt.drafts
        });
        let earlier: Vec<PathBuf> = earlier.map(|name| name.beside(&path)).collect();
        let looked_at = path.clone();
        let there = off_thread(move || {
            earlier
                .iter()
                .try_for_each(|draft| storage(draft).discard_draft(draft))?;
            stat(&looked_at)
        });
        let modified = there
            .await?
            .and_then(|it| calendar::to_instant(it.modified));
        if self.is_of_this_run(modified) {
            return Ok(());
        }
        // Before the request: a successor that does not find it has begun before this has fetched.
        let run = attempt.drafts.run.to_owned();
        let writer = attempt.drafts.writer.to_owned();
        let drafted = path.clone();
        let beginning = move || {
            storage(&drafted).draft(
                &drafted,
                DraftName {
                    run: &run,
                    writer: &writer,
                },
            )
        };
        let mut draft = off_thread(beginning).await?;
        let fetching = async || {
            let mut file = tempfile::tempfile()?;
            self.fetch(row, attempt, &path, &mut file).await?;
            Ok(file)
        };
        let mut file = match self.client.retrying(attempt, fetching).await {
            Ok(file) => file,
            Err(cause) => {
                off_thread(move || draft.discard()).await?;
                return Err(cause);
            }
        };
        off_thread(move || {
            file.rewind()?;
            std::io::copy(&mut file, &mut draft)?;
            draft.finish()?;
            failpoint::reach("before-rename")?;
            draft.publish()
        })
        .await
    }

    async fn to_disk(
        &self,
        folder: &Dir,
        path: &Path,
        row: &Row,
        attempt: Attempt<'_>,
    ) -> Result<()> {
        let parent = Path::new(".").join(path.parent().unwrap_or(Path::new("")));
        let key = self.client.key(row).to_string();
        let draft = |name: DraftName<'_>| parent.join(name.of(&key));
        for writer in attempt.earlier_writers {
            let earlier = DraftName {
                writer: &writer.0,
                ..attempt.drafts
            };
            let _ = folder.remove_file(draft(earlier));
        }
        let modified = folder.metadata(path).and_then(|found| found.modified());
        let modified = modified
            .ok()
            .and_then(|time| jiff::Timestamp::try_from(time.into_std()).ok());
        if self.is_of_this_run(modified) {
            return Ok(());
        }
        folder.create_dir_all(&parent).map_err(confined)?;
        let partial = draft(attempt.drafts);
        let fetching = async || {
            let mut file = folder.create(&partial).map_err(confined)?;
            self.fetch(row, attempt, path, &mut file).await?;
            off_thread(move || Ok(file.sync_all()?)).await
        };
        let fetched = self.client.retrying(attempt, fetching).await;
        failpoint::reach("before-rename")?;
        let placed = fetched.and_then(|()| {
            folder
                .rename(&partial, folder, path)
                .map_err(|cause| match cause.kind() {
                    ErrorKind::NotFound => draft_is_gone(),
                    _ => confined(cause),
                })
        });
        placed
            .inspect_err(|_| _ = folder.remove_file(&partial))
            .at(|| path.display())?;
        Ok(folder.open(&parent)?.sync_all()?)
    }
}

#[async_trait(?Send)]
impl RowWork for Download {
    async fn process(&mut self, rows: &mut Vec<Row>, attempt: Attempt<'_>) -> Result<()> {
        let this = &*self;
        let downloads = rows.iter_mut().map(|row| async move {
            let outcome = this.download(row, attempt).await.at(|| "download");
            judge(row, outcome)
        });
        downloads
            .collect::<FuturesUnordered<_>>()
            .try_collect()
            .await
    }
}

#[cfg(test)]
mod tests {
    use axum::routing::get;

    use crate::testing::{Bench, batch, serve};

    #[tokio::test]
    async fn a_file_appears_whole_and_a_refusal_leaves_nothing() {
        let url = serve(axum::Router::new().route("/1", get("the first"))).await;
        let download = format!("url = '{url}/{{id}}', to = 'got/{{id}}.txt'");
        let job =
            format!("read = {{ table = 'source' }}\nprocess = {{ download = {{ {download} }} }}");
        let bench = Bench::new("CREATE TABLE source (id INTEGER PRIMARY KEY)", &job).await;
        let left = bench
            .transform(batch(&["id"], &[&[1], &[2]]))
            .await
            .unwrap();
        assert_eq!(left.rejected_places(), ["id = 2"]);
        let got = bench.folder.path().join("got");
        assert_eq!(got.read_dir().unwrap().count(), 1);
        assert_eq!(
            std::fs::read_to_string(got.join("1.txt")).unwrap(),
            "the first"
        );
    }
}
