//! The view of a run's rejects, and their download.

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, Version, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt, stream};
use partwise_base::{Error, Result};
use partwise_protocol::store::RejectFilter;
use partwise_protocol::{RunId, work_thread};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc;

use super::runs::find_step;
use super::{Failure, Shared, View};
use crate::rejects_file;

const REJECTS_PER_PAGE: usize = 50;
const GROUPS: i64 = 20;
/// A download is given up if its reader takes nothing for this long, since it holds up the next.
const READER_PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

#[derive(Deserialize)]
pub struct Choice {
    step: Option<String>,
    cause: Option<String>,
    search: Option<String>,
    after: Option<i64>,
}

impl Choice {
    fn filter(&self) -> RejectFilter {
        // No store can hold a NUL, or be asked for one.
        let plain = |text: &String| text.replace('\0', "\\0");
        RejectFilter {
            pattern: self.cause.as_ref().map(plain),
            search: self.search.as_ref().map(plain),
        }
    }
}

pub async fn rejects(
    State(site): Shared,
    Path(id): Path<RunId>,
    Query(choice): Query<Choice>,
) -> View {
    let store = site.store();
    site.view(async {
        let run = store.status(id).await?;
        let with_rejects = run.steps.iter().find(|step| step.counts.rejected > 0);
        let usual = with_rejects.or(run.steps.first()).map(|step| &step.name);
        let name = choice.step.as_ref().or(usual).cloned().unwrap_or_default();
        let step = find_step(store, id, &name).await?;
        let filter = choice.filter();
        let of_any_cause = RejectFilter {
            pattern: None,
            ..filter.clone()
        };
        let (groups, total) = store.reject_groups(step.id, &of_any_cause, GROUPS).await?;
        let listed = groups
            .iter()
            .find(|it| Some(&it.pattern) == filter.pattern.as_ref());
        let found = match (&filter.pattern, listed) {
            (None, _) => total,
            (_, Some(group)) => group.rows,
            (_, None) => store.reject_groups(step.id, &filter, 1).await?.1,
        };
        let after = choice.after.unwrap_or(0);
        let limit = REJECTS_PER_PAGE as i64 + 1;
        let mut rejects = store.rejects(&step, &filter, after, limit).await?;
        let next = (rejects.len() > REJECTS_PER_PAGE).then(|| rejects[REJECTS_PER_PAGE - 1].id);
        rejects.truncate(REJECTS_PER_PAGE);
        Ok(json!({
            "run": run,
            "step": name,
            "groups": groups,
            "total": total,
            "found": found,
            "rejects": rejects,
            "next": next,
        }))
    })
    .await
}

/// The file of `rejects --csv`. An error half way breaks the connection, so no browser takes a part
/// for the whole.
pub async fn download(
    State(site): Shared,
    Path(id): Path<RunId>,
    Query(choice): Query<Choice>,
    version: Version,
) -> Result<Response, Failure> {
    // There, a closed connection is the usual end of a file, so a broken one would look whole.
    if version < Version::HTTP_11 {
        let message = "a download needs HTTP/1.1; in nginx, set `proxy_http_version 1.1`\n";
        return Ok((StatusCode::HTTP_VERSION_NOT_SUPPORTED, message).into_response());
    }
    let store = site.store().clone();
    store.run_row(id).await?;
    let steps = match &choice.step {
        Some(name) => vec![find_step(&store, id, name).await?],
        None => store.steps(id).await?,
    };
    let turn = site.downloads.clone().acquire_owned().await;
    let (sender, mut receiver) = mpsc::channel(4);
    let writing = work_thread::spawn(site.store().env(), "download", async move || {
        let _turn = turn;
        let send = async |bytes| {
            let sent = sender.send_timeout(bytes, READER_PATIENCE).await;
            sent.map_err(|_| Error::superseded())
        };
        rejects_file::stream(&store, &steps, &choice.filter(), send).await
    })?;
    let pieces = stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok);
    let end = stream::once(writing).map_ok(|()| Vec::new());
    let body = Body::from_stream(pieces.chain(end));
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()),
        (
            header::CONTENT_DISPOSITION,
            format!("attachment; filename=\"run-{id}-rejects.csv\""),
        ),
    ];
    Ok((headers, body).into_response())
}
