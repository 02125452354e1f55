//! The status page, metrics and health. Every route only reads.
//!
//! The routes under `/api` are a promise to users. Those under `/page` give each view of the page what
//! it shows, and change with it.

mod assets;
mod jobs;
mod marks;
mod overview;
mod password;
mod rejects;
mod runs;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use partwise_base::{Class, Error, Result, error};
use partwise_protocol::heartbeat::Heartbeat;
use partwise_protocol::status::RunStatus;
use partwise_protocol::store::{Store, WorkerStatus};
use partwise_protocol::{Role, RunId};
pub use password::Password;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

const RECENT_RUNS: i64 = 30;
/// With the older ones that are open.
const MOST_RUNS: usize = 200;
/// However many people look, they leave a PostgreSQL store's other connections to the heartbeat and
/// the runs. SQLite has one, at which all take turns.
const VIEWS_AT_ONCE: usize = 2;
const VIEW_WITHIN: Duration = Duration::from_secs(10);
/// The page puts users' text into text nodes only. This makes sure that nothing else could run.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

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
        let status = match self.0.class {
            Class::Usage => StatusCode::NOT_FOUND,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, self.0.message).into_response()
    }
}

struct Site {
    heartbeat: Arc<Heartbeat>,
    views: Semaphore,
    /// Marks are read from users' databases, for one view at a time.
    marks: Semaphore,
    downloads: Arc<Semaphore>,
}

type Shared = State<Arc<Site>>;
type View = Result<Json<Value>, Failure>;

impl Site {
    fn store(&self) -> &Store {
        &self.heartbeat.store
    }

    async fn view(&self, gather: impl Future<Output = Result<Value>>) -> View {
        self.view_in_turn(&self.views, gather).await
    }

    /// With the store's time, by which the page tells how long ago things were.
    async fn view_in_turn(
        &self,
        turns: &Semaphore,
        gather: impl Future<Output = Result<Value>>,
    ) -> View {
        let gathering = async {
            let _turn = turns.acquire().await;
            let now = self.store().now().await?.as_millisecond();
            let mut data = gather.await?;
            keep_digits(&mut data);
            Ok(Json(json!({ "now": now, "data": data })))
        };
        let too_slow = |_| error!(Outage, "the state store does not answer");
        let gathered = tokio::time::timeout(VIEW_WITHIN, gathering).await;
        gathered.map_err(too_slow)?
    }
}

/// JavaScript would round a large integer, such as a key in a rejected row.
fn keep_digits(value: &mut Value) {
    const LARGEST_EXACT: u64 = 1 << 53;
    match value {
        Value::Array(items) => items.iter_mut().for_each(keep_digits),
        Value::Object(fields) => fields.values_mut().for_each(keep_digits),
        Value::Number(number)
            if number
                .as_i64()
                .is_some_and(|it| it.unsigned_abs() >= LARGEST_EXACT) =>
        {
            *value = number.to_string().into();
        }
        _ => {}
    }
}

/// For a process that waits for its store: a restart would not bring that back.
pub fn routes_while_starting() -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .fallback(get(STORE_DOWN))
}

/// Every process has the probes and its own metrics, which ask for no password. A coordinator has the
/// page and the store's metrics too.
pub fn routes(heartbeat: Arc<Heartbeat>, password: Option<Password>) -> Router {
    let mut router = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    if heartbeat.process.role == Role::Coordinator {
        router = router.merge(page_routes(password));
    }
    router.with_state(Arc::new(Site {
        heartbeat,
        views: Semaphore::new(VIEWS_AT_ONCE),
        marks: Semaphore::new(1),
        downloads: Arc::new(Semaphore::new(1)),
    }))
}

fn page_routes(password: Option<Password>) -> Router<Arc<Site>> {
    let mut router = assets::routes()
        .route("/api/runs", get(api_runs))
        .route("/api/runs/{id}", get(api_run))
        .route("/api/workers", get(api_workers))
        .route("/page/overview", get(overview::overview))
        .route("/page/processes", get(overview::processes))
        .route("/page/schedules", get(overview::schedules))
        .route("/page/job", get(jobs::job))
        .route("/page/marks", get(marks::marks))
        .route("/page/sets/{id}", get(jobs::set))
        .route("/page/runs", get(jobs::runs))
        .route("/page/runs/{id}", get(runs::run))
        .route("/page/runs/{id}/step", get(runs::step))
        .route("/page/runs/{id}/partition", get(runs::partition))
        .route("/page/runs/{id}/rejects", get(rejects::rejects))
        .route("/page/runs/{id}/rejects.csv", get(rejects::download));
    if let Some(password) = password {
        router = router.route_layer(from_fn_with_state(password, password::ask));
    }
    router.route_layer(map_response(guard))
}

async fn guard(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

/// The broker has no say here: its outage is waited out, and restarting pods would not end it.
async fn ready(State(site): Shared) -> (StatusCode, &'static str) {
    if site.heartbeat.reaches_store() {
        (StatusCode::OK, "ok\n")
    } else {
        STORE_DOWN
    }
}

async fn api_runs(State(site): Shared) -> Result<Json<Vec<RunStatus>>, Failure> {
    let _turn = site.views.acquire().await;
    let mut runs = site.store().recent_runs(None, RECENT_RUNS).await?;
    runs.truncate(MOST_RUNS);
    Ok(Json(site.store().statuses(runs).await?))
}

async fn api_run(State(site): Shared, Path(id): Path<RunId>) -> Result<Json<RunStatus>, Failure> {
    Ok(Json(site.store().status(id).await?))
}

async fn api_workers(State(site): Shared) -> Result<Json<Vec<WorkerStatus>>, Failure> {
    Ok(Json(site.store().workers().await?))
}

async fn metrics(State(site): Shared) -> impl IntoResponse {
    let text = crate::metrics::render(&site.heartbeat).await;
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text)
}
