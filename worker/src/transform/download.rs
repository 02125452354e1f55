//! `download`: one file for each row, which appears whole or not at all.

use std::io::Write;
use std::path::{Component, Path};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use cap_std::fs::Dir;
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use partwise_common::job::{self, Template, TemplatePlace};
use partwise_common::tenure::Tenure;
use partwise_common::{Context, Result, bail, error};

use super::client::{Client, DEFAULT_TIMEOUT, Site, failure};
use super::delete_file::confined;
use super::{Stage, fill, judge};
use crate::Row;

pub struct Download {
    client: Client,
    /// The folders of `to` that no column has a say in.
    folder: Dir,
    name: Template,
}

impl Download {
    pub fn new(job: &job::Download, site: Site) -> Result<Self> {
        let run = site.plan.run.clone();
        let column = Template::parse(&job.to)
            .names()
            .find(|name| run.params.get(name).is_none())
            .map(|name| format!("{{{name}}}"));
        let fixed = column
            .and_then(|column| job.to.find(&column))
            .unwrap_or(job.to.len());
        let (folder, name) = job
            .to
            .split_at(job.to[..fixed].rfind('/').map_or(0, |slash| slash + 1));
        let folder = run.file.folder().join(Template::of_params(
            folder,
            TemplatePlace::Path,
            &run.params,
        )?);
        let opened = std::fs::create_dir_all(&folder)
            .and_then(|()| Dir::open_ambient_dir(&folder, cap_std::ambient_authority()));
        // The timeout is on silence, so a large file may take as long as it needs.
        let builder = reqwest::Client::builder()
            .read_timeout(job.timeout.map_or(DEFAULT_TIMEOUT, |span| span.0));
        let client = Client::new(site, builder, &job.url, job.headers.iter(), job.concurrency)?;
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

    async fn download(&self, row: &Row, tenure: &Tenure) -> Result<()> {
        let name = fill(&self.name, TemplatePlace::Path, &tenure.run.params, row)?;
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
        let partial =
            |attempt: i64| parent.join(format!(".{}.{attempt}.partial", self.client.key(row)));
        (1..tenure.held.attempt).for_each(|earlier| _ = self.folder.remove_file(partial(earlier)));
        // A file from before this run is an old one, and is replaced.
        let created = SystemTime::UNIX_EPOCH + Duration::from_millis(tenure.run.created as u64);
        if self
            .folder
            .metadata(path)
            .and_then(|found| found.modified())
            .is_ok_and(|time| time.into_std() >= created)
        {
            return Ok(());
        }
        self.folder.create_dir_all(&parent).map_err(confined)?;
        let partial = partial(tenure.held.attempt);
        let fetched = self
            .client
            .persist(tenure, async || self.fetch(row, &partial).await)
            .await;
        let placed = fetched.and_then(|()| {
            self.folder
                .rename(&partial, &self.folder, path)
                .map_err(confined)
        });
        placed
            .inspect_err(|_| _ = self.folder.remove_file(&partial))
            .at(|| &name)?;
        Ok(self.folder.open(&parent)?.sync_all()?)
    }
}

#[async_trait(?Send)]
impl Stage for Download {
    async fn process(&mut self, rows: &mut Vec<Row>, tenure: &Tenure) -> Result<()> {
        let this = &*self;
        let downloads = rows.iter_mut().map(|row| async move {
            let outcome = this.download(row, tenure).await.at(|| "download");
            judge(row, outcome)
        });
        downloads
            .collect::<FuturesUnordered<_>>()
            .try_collect()
            .await
    }
}
