//! `http`: one request for each row.

use async_trait::async_trait;
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use partwise_common::tenure::Tenure;
use partwise_common::{Context, Result, bail, error, job};
use reqwest::Method;
use serde_json::Value as Json;

use super::client::{Client, DEFAULT_TIMEOUT, Site, failure};
use super::{Stage, judge};
use crate::Row;

const MOST_REPLY_BYTES: usize = 16 << 20;

pub struct Http {
    job: job::Http,
    method: Method,
    client: Client,
}

impl Http {
    pub fn new(job: &job::Http, site: Site) -> Result<Self> {
        let method = job
            .method
            .as_deref()
            .unwrap_or(if job.json.is_some() { "POST" } else { "GET" })
            .to_uppercase();
        let method = method
            .parse()
            .map_err(|_| error!(Permanent, "{method:?} is no HTTP method"))?;
        let builder =
            reqwest::Client::builder().timeout(job.timeout.map_or(DEFAULT_TIMEOUT, |span| span.0));
        Ok(Self {
            client: Client::new(site, builder, &job.url, job.headers.iter(), job.concurrency)?,
            job: job.clone(),
            method,
        })
    }

    fn body(&self, row: &Row) -> Result<Option<String>> {
        let member = |name: &String| {
            let cell = self
                .client
                .site
                .plan
                .run
                .params
                .get(name)
                .or_else(|| row.cell(name));
            Ok((
                name.clone(),
                crate::row::to_json(cell.ok_or_else(|| {
                    error!(Permanent, "`json`: {name} is no parameter and no column")
                })?),
            ))
        };
        self.job
            .json
            .as_ref()
            .map(|names| {
                Ok(names
                    .iter()
                    .map(member)
                    .collect::<Result<Json>>()?
                    .to_string())
            })
            .transpose()
    }

    async fn exchange(&self, row: &Row) -> Result<Vec<u8>> {
        let mut response = self
            .client
            .send(row, self.method.clone(), self.body(row)?)
            .await?;
        let mut reply = Vec::new();
        // Read to the end even if nobody wants it, so that the connection can be used again.
        while let Some(bytes) = response.chunk().await.map_err(failure)? {
            reply.extend(bytes);
            if reply.len() > MOST_REPLY_BYTES {
                bail!(BadRow, "the reply passes the limit of 16 MB");
            }
        }
        Ok(reply)
    }

    async fn call(&self, row: &mut Row, tenure: &Tenure) -> Result<()> {
        let reply = self
            .client
            .persist(tenure, async || self.exchange(row).await)
            .await?;
        if self.job.into.is_empty() {
            return Ok(());
        }
        let reply: Json = serde_json::from_slice(&reply)
            .map_err(|cause| error!(BadRow, "the reply is not JSON: {cause}"))?;
        for (name, pointer) in &self.job.into {
            row.set(
                name,
                reply
                    .pointer(pointer)
                    .cloned()
                    .ok_or_else(|| error!(BadRow, "the reply has nothing at {pointer}"))?,
            );
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Stage for Http {
    async fn process(&mut self, rows: &mut Vec<Row>, tenure: &Tenure) -> Result<()> {
        let this = &*self;
        let calls = rows.iter_mut().map(|row| async move {
            let outcome = this.call(row, tenure).await.at(|| "http");
            judge(row, outcome)
        });
        calls.collect::<FuturesUnordered<_>>().try_collect().await
    }
}
