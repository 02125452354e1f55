//! The status page, metrics and health. Every route only reads.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use partwise_base::{Class, Error};
use partwise_protocol::heartbeat::Heartbeat;
use partwise_protocol::store::status::{RunStatus, WorkerStatus};
use partwise_protocol::{Role, RunId};

const RECENT_RUNS: i64 = 30;
const STINTS: i64 = 600;
const REJECTS: i64 = 100;
/// The page builds its text with `textContent`. This makes sure that nothing else could run.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
                      connect-src 'self'; img-src data:; frame-ancestors 'none'";

const STORE_DOWN: (StatusCode, &str) = (
    StatusCode::SERVICE_UNAVAILABLE,
    "the state store is unreachable\n",
);

struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (
            if self.0.class == Class::Usage {
                StatusCode::NOT_FOUND
            } else {
                StatusCode::SERVICE_UNAVAILABLE
            },
            self.0.message,
        )
            .into_response()
    }
}

type Shared = State<Arc<Heartbeat>>;

/// For a process that waits for its store: a restart would not bring that back.
pub fn routes_while_starting() -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .fallback(get(STORE_DOWN))
}

/// Every process has the probes and its own metrics. A coordinator has the page and the store's
/// too.
pub fn routes(heartbeat: Arc<Heartbeat>) -> Router {
    let mut router = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    if heartbeat.process.role == Role::Coordinator {
        let asset = |kind, text: &'static str| {
            get((
                [
                    (header::CONTENT_TYPE, kind),
                    (header::CONTENT_SECURITY_POLICY, POLICY),
                ],
                text,
            ))
        };
        router = router
            .route(
                "/",
                asset("text/html; charset=utf-8", include_str!("page/index.html")),
            )
            .route(
                "/page.js",
                asset(
                    "text/javascript; charset=utf-8",
                    include_str!("page/page.js"),
                ),
            )
            .route(
                "/page.css",
                asset("text/css; charset=utf-8", include_str!("page/page.css")),
            )
            .route("/api/runs", get(runs))
            .route("/api/runs/{id}", get(run))
            .route("/api/workers", get(workers))
            .route("/page/runs/{id}", get(details));
    }
    router.with_state(heartbeat)
}

/// The broker has no say here: its outage is waited out, and restarting pods would not end it.
async fn ready(State(heartbeat): Shared) -> (StatusCode, &'static str) {
    if heartbeat.reaches_store() {
        (StatusCode::OK, "ok\n")
    } else {
        STORE_DOWN
    }
}

async fn runs(State(heartbeat): Shared) -> Result<Json<Vec<RunStatus>>, Failure> {
    Ok(Json(heartbeat.store.recent_runs(RECENT_RUNS).await?))
}

async fn run(State(heartbeat): Shared, Path(id): Path<RunId>) -> Result<Json<RunStatus>, Failure> {
    Ok(Json(heartbeat.store.status(id).await?))
}

async fn workers(State(heartbeat): Shared) -> Result<Json<Vec<WorkerStatus>>, Failure> {
    Ok(Json(heartbeat.store.workers().await?))
}

/// For the page alone; its shape may change.
async fn details(
    State(heartbeat): Shared,
    Path(id): Path<RunId>,
) -> Result<Json<serde_json::Value>, Failure> {
    let store = &heartbeat.store;
    let mut grids = Vec::new();
    let mut rejects = Vec::new();
    for step in store.steps(id).await? {
        grids.push(store.grid(step.id).await?);
        rejects.extend(
            store
                .rejects(&step, 0, REJECTS - rejects.len() as i64)
                .await?,
        );
    }
    let run = store.status(id).await?;
    let stints = store.stints(id, STINTS).await?;

    Ok(Json(
        serde_json::json!({ "run": run, "grids": grids, "stints": stints, "rejects": rejects }),
    ))
}

async fn metrics(State(heartbeat): Shared) -> impl IntoResponse {
    let text = crate::metrics::render(&heartbeat).await;
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text)
}
