//! `http`: one request for each row.

use async_trait::async_trait;
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use partwise_base::{Context, Result, bail, error};
use partwise_job as job;
use reqwest::Method;
use serde_json::Value as Json;

use super::by_row::{RowWork, judge};
use super::client::{Client, DEFAULT_TIMEOUT};
use super::reply::{self, Coding};
use super::{Attempt, Row, Site};

pub struct Http {
    job: job::Http,
    method: Method,
    client: Client,
}

impl Http {
    pub fn new(job: &job::Http, site: &Site, index: usize) -> Result<Self> {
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
            client: Client::new(
                site,
                index,
                builder,
                &job.url,
                job.headers.iter(),
                job.concurrency,
            )?,
            job: job.clone(),
            method,
        })
    }

    fn body(&self, row: &Row) -> Result<Option<String>> {
        let Some(names) = &self.job.json else {
            return Ok(None);
        };
        let params = &self.client.site.plan.job.params;
        let mut object = serde_json::Map::new();
        for name in names.list() {
            let Some(cell) = params.get(name).or_else(|| row.cell(name)) else {
                bail!(Permanent, "`json`: {name} is no parameter and no column");
            };
            object.insert(name.clone(), super::row::to_json(cell));
        }
        Ok(Some(Json::Object(object).to_string()))
    }

    async fn exchange(&self, row: &Row, attempt: Attempt<'_>) -> Result<Vec<u8>> {
        let method = self.method.clone();
        let response = self
            .client
            .send(row, attempt, method, self.body(row)?)
            .await?;
        // One that nobody wants is read too, so that the connection can be used again.
        let coding = match self.job.into.is_empty() {
            true => Coding::Plain,
            false => Coding::of(&response)?,
        };
        reply::read(response, coding).await
    }

    async fn call(&self, row: &mut Row, attempt: Attempt<'_>) -> Result<()> {
        let exchange = async || self.exchange(row, attempt).await;
        let body = self.client.retrying(attempt, exchange).await?;
        if self.job.into.is_empty() {
            return Ok(());
        }
        let unfit = |why: &str| error!(BadRow, "the reply {why}{}", reply::shown(&body));
        let json: Json = serde_json::from_slice(&body)
            .map_err(|cause| unfit(&format!("is not JSON ({cause})")))?;
        for (name, pointer) in &self.job.into {
            let value = json.pointer(pointer).cloned();
            let value = value.ok_or_else(|| unfit(&format!("has nothing at {pointer}")))?;
            row.set(name, value);
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl RowWork for Http {
    async fn process(&mut self, rows: &mut Vec<Row>, attempt: Attempt<'_>) -> Result<()> {
        let this = &*self;
        let calls = rows.iter_mut().map(|row| async move {
            let outcome = this.call(row, attempt).await.at(|| "http");
            judge(row, outcome)
        });
        calls.collect::<FuturesUnordered<_>>().try_collect().await
    }
}

#[cfg(test)]
mod tests {
    use axum::extract::Path;
    use axum::http::StatusCode;
    use axum::routing::get;

    use crate::testing::{Bench, batch, serve};

    #[tokio::test]
    async fn a_reply_fills_a_column_and_a_refusal_rejects_its_row() {
        let square = async |Path(id): Path<i64>| match id {
            2 => Err(StatusCode::NOT_FOUND),
            _ => Ok(format!("{{\"square\": {}}}", id * id)),
        };
        let url = serve(axum::Router::new().route("/{id}", get(square))).await;
        let http = format!("url = '{url}/{{id}}', into = {{ n = '/square' }}");
        let job = format!("read = {{ table = 'source' }}\nprocess = {{ http = {{ {http} }} }}");
        let bench = Bench::new("CREATE TABLE source (id INTEGER PRIMARY KEY)", &job).await;
        let left = bench
            .transform(batch(&["id"], &[&[1], &[2], &[3]]))
            .await
            .unwrap();
        assert_eq!(left.rows, ["1|1", "3|9"]);
        assert_eq!(left.rejected_places(), ["id = 2"]);
    }
}
