//! `download`: one file for each row, which appears whole or not at all.

use std::io::{ErrorKind, Write};
use std::path::{Component, Path};

use async_trait::async_trait;
use cap_std::fs::Dir;
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use partwise_base::{Context, Result, bail, error, failpoint};
use partwise_files::{DraftName, draft_is_gone};
use partwise_job::{self as job, Template, TemplatePlace};

use super::by_row::{RowWork, fill, judge};
use super::client::{Client, DEFAULT_TIMEOUT, failure};
use super::delete_file::confined;
use super::{Attempt, Row, Site};

pub struct Download {
    client: Client,
    /// The folders of `to` that no column has a say in.
    folder: Dir,
    name: Template,
}

impl Download {
    pub fn new(job: &job::Download, site: &Site, index: usize) -> Result<Self> {
        let (folder, name) = site.plan.job.download_folder(job)?;
        let opened = std::fs::create_dir_all(&folder)
            .and_then(|()| Dir::open_ambient_dir(&folder, cap_std::ambient_authority()));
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
            folder: opened.at(|| folder.display())?,
            name: Template::parse(name).with_environment()?,
        })
    }

    async fn fetch(&self, row: &Row, partial: &Path) -> Result<()> {
        let mut response = self.client.send(row, reqwest::Method::GET, None).await?;
        let mut file = self.folder.create(partial).map_err(confined)?;
        while let Some(bytes) = response.chunk().await.map_err(failure)? {
            file.write_all(&bytes)?;
        }
        Ok(tokio::task::spawn_blocking(move || file.sync_all())
            .await
            .map_err(|cause| error!(Transient, "{cause}"))??)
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
        let parent = Path::new(".").join(path.parent().unwrap_or(Path::new("")));
        let key = self.client.key(row).to_string();
        let draft = |name: DraftName<'_>| parent.join(name.of(&key));
        for writer in attempt.earlier_writers {
            let earlier = DraftName {
                writer: &writer.0,
                ..attempt.drafts
            };
            let _ = self.folder.remove_file(draft(earlier));
        }
        // A file from before this run, or its `--redo`, is an old one, and is replaced.
        let modified = self
            .folder
            .metadata(path)
            .and_then(|found| found.modified());
        let modified = modified
            .ok()
            .and_then(|time| jiff::Timestamp::try_from(time.into_std()).ok());
        if modified.is_some() && modified >= job.created.max(self.client.site.redone) {
            return Ok(());
        }
        self.folder.create_dir_all(&parent).map_err(confined)?;
        let partial = draft(attempt.drafts);
        let fetched = self
            .client
            .retrying(attempt.notice, async || self.fetch(row, &partial).await)
            .await;
        failpoint::reach("before-rename")?;
        let placed = fetched.and_then(|()| {
            self.folder
                .rename(&partial, &self.folder, path)
                .map_err(|cause| match cause.kind() {
                    ErrorKind::NotFound => draft_is_gone(),
                    _ => confined(cause),
                })
        });
        placed
            .inspect_err(|_| _ = self.folder.remove_file(&partial))
            .at(|| &name)?;
        Ok(self.folder.open(&parent)?.sync_all()?)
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
