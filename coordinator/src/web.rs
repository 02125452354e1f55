//! The status page, metrics and health. Every route only reads.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use partwise_common::heartbeat::Heartbeat;
use partwise_common::store::status::{RunStatus, WorkerStatus};
use partwise_common::{Class, Error};

const RECENT_RUNS: i64 = 30;
/// A scrape must still tell that the store is down.
const GAUGES_WITHIN: Duration = Duration::from_secs(3);
const STINTS: i64 = 600;
const REJECTS: i64 = 100;
/// The page builds its text with `textContent`; this makes sure that nothing else could run either.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";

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

/// Every process has the probes and its own metrics. A coordinator has the page and the store's too.
pub fn routes(heartbeat: Arc<Heartbeat>) -> Router {
    let mut router = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    if heartbeat.process.role == "coordinator" {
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

async fn run(State(heartbeat): Shared, Path(id): Path<i64>) -> Result<Json<RunStatus>, Failure> {
    Ok(Json(heartbeat.store.status(id).await?))
}

async fn workers(State(heartbeat): Shared) -> Result<Json<Vec<WorkerStatus>>, Failure> {
    Ok(Json(heartbeat.store.workers().await?))
}

/// For the page alone; its shape may change.
async fn details(
    State(heartbeat): Shared,
    Path(id): Path<i64>,
) -> Result<Json<serde_json::Value>, Failure> {
    let store = &heartbeat.store;
    let mut grids = Vec::new();
    for step in store.steps(id).await? {
        grids.push(store.grid(step.id).await?);
    }
    let run = store.status(id).await?;
    let stints = store.stints(id, STINTS).await?;
    let rejects = store.rejects(id, 0, REJECTS).await?;
    Ok(Json(
        serde_json::json!({ "run": run, "grids": grids, "stints": stints, "rejects": rejects }),
    ))
}

async fn metrics(State(heartbeat): Shared) -> impl IntoResponse {
    let own = [
        ("slots", heartbeat.process.slots),
        ("claims", heartbeat.busy()),
        ("store_up", heartbeat.reaches_store().into()),
    ];
    let mut gauges: Vec<_> = own
        .map(|(name, figure)| (name.to_owned(), String::new(), figure as i64))
        .into();
    if heartbeat.process.role == "coordinator" {
        let asked = tokio::time::timeout(GAUGES_WITHIN, heartbeat.store.gauges()).await;
        gauges.extend(asked.into_iter().flatten().flatten());
        let states = [
            (
                "runs",
                &["running", "paused", "completed", "failed", "cancelled"][..],
            ),
            ("partitions", &["pending", "running", "completed", "failed"]),
        ];
        // A series that exists from the start lets an alert see it rise.
        gauges.extend(states.iter().flat_map(|(name, states)| {
            states
                .iter()
                .map(|state| (name.to_string(), state.to_string(), 0))
        }));
    }
    gauges.sort_by(|a, b| (&a.0, &a.1).cmp(&(&b.0, &b.1)));
    gauges.dedup_by(|a, b| (&a.0, &a.1) == (&b.0, &b.1));
    let mut text = String::new();
    for family in gauges.chunk_by(|a, b| a.0 == b.0) {
        let _ = writeln!(text, "# TYPE partwise_{} gauge", family[0].0);
        for (name, state, figure) in family {
            let labels = if state.is_empty() {
                String::new()
            } else {
                format!("{{state=\"{state}\"}}")
            };
            let _ = writeln!(text, "partwise_{name}{labels} {figure}");
        }
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text)
}
