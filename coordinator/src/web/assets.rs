//! The page's files, which are part of the program. They are served as they are written.

use axum::Router;
use axum::http::header;
use axum::routing::get;

macro_rules! files {
    ($($name:literal),+ $(,)?) => { &[$(($name, include_str!(concat!("../page/", $name)))),+] };
}

const FILES: &[(&str, &str)] = files![
    "page.css",
    "main.js",
    "format.js",
    "html.js",
    "live.js",
    "routes.js",
    "parts/basics.js",
    "parts/grids.js",
    "parts/history-chart.js",
    "parts/notifications.js",
    "parts/process-trouble.js",
    "parts/run-card.js",
    "parts/run-table.js",
    "parts/schedule.js",
    "parts/step-graph.js",
    "parts/step.js",
    "parts/table.js",
    "parts/timeline.js",
    "parts/trouble.js",
    "views/job.js",
    "views/overview.js",
    "views/partition.js",
    "views/processes.js",
    "views/rejects.js",
    "views/run.js",
    "views/runs.js",
    "views/schedules.js",
    "views/set.js",
    "views/step.js",
    "vendor/htm.js",
    "vendor/preact.js",
];

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let file = |kind: &str, text: &'static str| {
        get((
            [(header::CONTENT_TYPE, format!("text/{kind}; charset=utf-8"))],
            text,
        ))
    };
    let mut router = Router::new().route("/", file("html", include_str!("../page/index.html")));
    for (name, text) in FILES {
        let kind = if name.ends_with(".css") {
            "css"
        } else {
            "javascript"
        };
        router = router.route(&format!("/assets/{name}"), file(kind, text));
    }
    router
}
