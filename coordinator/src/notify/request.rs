//! One notification's POST.

use std::sync::OnceLock;
use std::time::Duration;

use async_trait::async_trait;
use partwise_base::environment::scrub;
use partwise_base::{Context, Error, Result, bail, error};
use partwise_data::Cell;
use partwise_job::{JobFile, Notify, Template, TemplatePlace, texts_in};
use partwise_plan::load_job;
use partwise_protocol::store::Notification;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, StatusCode, Url};

use super::facts::Facts;

pub const TIMEOUT: Duration = Duration::from_secs(10);

/// Names and counts. A job may be called like its database, and a receiver routes by that name.
const NEVER_SECRET: [&str; 8] = [
    "event", "job", "run", "state", "step", "read", "written", "rejected",
];

/// Only the simulator sets it.
pub static SIMULATED_COURIER: OnceLock<fn() -> Box<dyn Courier>> = OnceLock::new();

pub struct Request {
    pub url: Url,
    pub headers: HeaderMap,
    pub body: serde_json::Value,
}

#[async_trait]
pub trait Courier: Send + Sync {
    async fn post(&self, request: Request) -> Result<StatusCode>;
}

#[async_trait]
impl Courier for Client {
    async fn post(&self, Request { url, headers, body }: Request) -> Result<StatusCode> {
        let request = Client::post(self, url).headers(headers);
        let reply = request.body(body.to_string()).send().await;
        Ok(reply.map_err(failure)?.status())
    }
}

/// A value is filled in once and never read again, so braces or a `${NAME}` in an error stay as they are.
fn fill(template: &str, place: TemplatePlace, facts: &Facts) -> Result<String> {
    let template = Template::parse(template).with_environment()?;
    let text = |name: &str| facts.texts.get(name).map_or("", String::as_str);
    template.fill(place, |name| Some(Cell::Text(text(name))))
}

/// The process that made an error may not have known all secrets, and a program may have printed
/// them into it.
fn take_secrets_out(facts: &mut Facts) {
    // With `${NAME}` in the place of a value, a command would mean another run.
    let harmless = match facts.body["id"].as_i64() {
        Some(run) => format!("partwise status {run}"),
        None => "partwise schedule list".into(),
    };
    let clean = |name: &str, text: &mut String| {
        let scrubbed = scrub(text.clone());
        if scrubbed == *text || NEVER_SECRET.contains(&name) {
            return;
        }
        *text = match name {
            "advice" => format!("See what to do: {harmless}"),
            _ if name.ends_with("/command") => harmless.clone(),
            _ => scrubbed,
        };
    };
    for (pointer, text) in texts_in(&mut facts.body) {
        clean(pointer.trim_start_matches('/'), text);
    }
    for (name, text) in &mut facts.texts {
        clean(name, text);
    }
}

impl Request {
    fn new(notify: &Notify, key: &str, mut facts: Facts) -> Result<Self> {
        take_secrets_out(&mut facts);
        let url = Url::parse(&fill(&notify.url, TemplatePlace::Url, &facts)?).ok();
        let Some(url) = url.filter(|url| matches!(url.scheme(), "http" | "https")) else {
            bail!(Usage, "the url is not an http:// or https:// URL");
        };
        let mut headers = HeaderMap::new();
        let usual = [
            (CONTENT_TYPE.as_str(), "application/json"),
            ("idempotency-key", key),
        ];
        let own = notify
            .headers
            .iter()
            .map(|(name, value)| (&**name, &**value));
        for (name, template) in usual.into_iter().chain(own) {
            let unfit = || error!(Usage, "the header {name} is not valid");
            // An error may have several lines, and a header has one.
            let text = fill(template, TemplatePlace::Argument, &facts)?;
            let text = text.replace(char::is_control, " ");
            headers.insert(
                name.parse::<HeaderName>().map_err(|_| unfit())?,
                HeaderValue::from_bytes(text.as_bytes()).map_err(|_| unfit())?,
            );
        }
        let Some(mut body) = notify.json.clone() else {
            let body = facts.body;
            return Ok(Self { url, headers, body });
        };
        for (_, text) in texts_in(&mut body) {
            *text = fill(text, TemplatePlace::Argument, &facts)?;
        }
        Ok(Self { url, headers, body })
    }
}

/// Without the URL, which is often the secret.
fn failure(cause: reqwest::Error) -> Error {
    if cause.is_timeout() {
        return error!(Outage, "no answer within {} s", TIMEOUT.as_secs());
    }
    let cause = cause.without_url();
    let chain = std::iter::successors(Some(&cause as &dyn std::error::Error), |it| it.source());
    error!(Outage, "{}", chain.last().unwrap_or(&cause))
}

pub fn courier() -> Result<Box<dyn Courier>> {
    if let Some(simulated) = SIMULATED_COURIER.get() {
        return Ok(simulated());
    }
    // A redirect would turn the POST into a GET, whose success would prove nothing.
    let client = Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(TIMEOUT)
        .user_agent(concat!("partwise/", env!("CARGO_PKG_VERSION")))
        .build();
    Ok(Box::new(client.map_err(failure)?))
}

pub async fn send(courier: &dyn Courier, notification: &Notification) -> Result<()> {
    let file = JobFile::from_stored(&notification.definition)?;
    let notify = &file.notify_with_secrets(notification.place, load_job)?;
    let facts = serde_json::from_value(notification.facts.clone())?;
    let request = Request::new(notify, &notification.uuid, facts)?;
    let status = courier.post(request).await?;
    // The reply's body is not shown, since it may quote the request.
    if status.is_redirection() {
        bail!(
            Usage,
            "the service answered HTTP {status}; give the address that it leads to"
        );
    }
    if !status.is_success() {
        bail!(Outage, "the service answered HTTP {status}");
    }
    Ok(())
}

/// Why this process could not send some of a job's notifications, found before there is any.
pub fn warnings(file: &JobFile) -> Vec<String> {
    let check = |place: usize| -> Result<Request> {
        let facts = Facts {
            texts: Default::default(),
            body: Default::default(),
        };
        Request::new(&file.notify_with_secrets(place, load_job)?, "", facts)
    };
    let warning = |place: usize| {
        let failure = check(place)
            .at(|| format!("[[notify]] {}", place + 1))
            .err()?;
        Some(format!("nobody may be told: {failure}"))
    };
    (0..file.job.notify.len()).filter_map(warning).collect()
}
