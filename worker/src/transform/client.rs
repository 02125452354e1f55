//! Requests for rows: templates, keys, and the rules that tell a bad row from an outage.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use partwise_base::retry::Record;
use partwise_base::{Class, Code, Error, Result, Wait, bail, error, lock};
use partwise_job::{Template, TemplatePlace};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Method, Response, StatusCode, Url};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use uuid::Uuid;

use super::by_row::fill;
use super::request::Request;
use super::{Attempt, Row, Site, reply};

const TRIES: u32 = 4;
const IDEMPOTENCY_KEY: &str = "idempotency-key";
const CONFLICT_PAUSE: Duration = Duration::from_millis(500);
const DEFAULT_CONCURRENCY: u16 = 4;
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// For each step and processor, when the latest request that succeeded was sent, over all slots.
#[derive(Default)]
pub struct Successes(Mutex<HashMap<String, Instant>>);

pub struct Client {
    pub site: Site,
    /// Which processor of which step of which run makes the requests.
    name: String,
    client: reqwest::Client,
    url: Template,
    headers: Vec<(HeaderName, Template)>,
    permits: Semaphore,
    /// What the last `Retry-After` asked for.
    quiet_until: Cell<Instant>,
    made: Instant,
}

fn class_of(status: StatusCode) -> Class {
    match status.as_u16() {
        401 | 403 => Class::Permanent,
        429 | 502..=504 => Class::Outage,
        408 | 500.. => Class::Transient,
        _ => Class::BadRow,
    }
}

fn root_cause<'a>(
    mut error: &'a (dyn std::error::Error + 'static),
) -> &'a (dyn std::error::Error + 'static) {
    loop {
        // An I/O error does not give what it wraps as its source.
        let wrapped = error
            .downcast_ref::<std::io::Error>()
            .and_then(std::io::Error::get_ref);
        match wrapped.map(|inner| inner as _).or(error.source()) {
            Some(inner) => error = inner,
            None => return error,
        }
    }
}

/// Without the URL, which may hold a secret.
pub fn failure(cause: reqwest::Error) -> Error {
    let root = root_cause(&cause);
    let is_distrusted = matches!(
        root.downcast_ref(),
        Some(rustls::Error::InvalidCertificate(_))
    );
    let mut text = root.to_string();
    if text.contains("://") {
        text = "the request failed".into();
    }
    if is_distrusted {
        error!(Permanent, "{text}")
    } else if cause.is_connect() {
        error!(Outage, "no connection: {text}")
    } else if cause.is_timeout() {
        error!(Transient, "no answer within the timeout")
    } else if cause.is_builder() {
        error!(BadRow, "the request cannot be made: {text}")
    } else if cause.is_body() || cause.is_decode() {
        error!(Transient, "the reply was cut short: {text}")
    } else {
        error!(Outage, "the connection broke: {text}")
    }
}

impl Client {
    /// `index` is the processor's place in its step.
    pub fn new<'a>(
        site: &Site,
        index: usize,
        builder: reqwest::ClientBuilder,
        url: &str,
        headers: impl Iterator<Item = (&'a String, &'a String)>,
        concurrency: Option<u16>,
    ) -> Result<Self> {
        let builder = builder
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(10));
        let client = builder
            .user_agent(concat!("partwise/", env!("CARGO_PKG_VERSION")))
            .build()
            .map_err(|cause| failure(cause).with_class(Class::Permanent))?;
        let header = |(name, value): (&String, &String)| {
            Ok((
                name.parse()
                    .map_err(|_| error!(Permanent, "{name:?} is not a header's name"))?,
                Template::parse(value).with_environment()?,
            ))
        };
        let url = Template::parse(url).with_environment()?;
        let headers = headers.map(header).collect::<Result<_>>()?;
        let permits = Semaphore::new(concurrency.unwrap_or(DEFAULT_CONCURRENCY).into());
        let redone = site
            .redone
            .map(|time| format!("{time} "))
            .unwrap_or_default();
        Ok(Self {
            name: format!("{} {} {index} {redone}", site.run, site.plan.step().name),
            site: site.clone(),
            client,
            url,
            headers,
            permits,
            quiet_until: Cell::new(Instant::now()),
            made: Instant::now(),
        })
    }

    /// The same for a row on every try of its run, whichever partition holds it.
    pub fn key(&self, row: &Row) -> Uuid {
        Uuid::new_v5(
            &Uuid::NAMESPACE_OID,
            &[self.name.as_bytes(), &row.identity].concat(),
        )
    }

    fn request(&self, row: &Row, method: Method, body: Option<String>) -> Result<Request> {
        let params = &self.site.plan.job.params;
        let address = fill(&self.url, TemplatePlace::Url, params, row)?;
        let unfit = || {
            Error::new(
                if self.url.is_whole() {
                    Class::BadRow
                } else {
                    Class::Permanent
                },
                "the url is not an http:// or https:// URL",
            )
        };
        let url = Url::parse(&address)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(unfit)?;
        let value = |text: &str| {
            HeaderValue::from_bytes(text.as_bytes())
                .map_err(|_| error!(BadRow, "a header's value is not valid"))
        };
        let mut headers = HeaderMap::new();
        headers.insert(IDEMPOTENCY_KEY, value(&self.key(row).to_string())?);
        headers.extend(
            body.as_ref()
                .map(|_| (CONTENT_TYPE, HeaderValue::from_static("application/json"))),
        );
        for (name, template) in &self.headers {
            headers.insert(
                name,
                value(&fill(template, TemplatePlace::Header, params, row)?)?,
            );
        }
        Ok(Request {
            method,
            url,
            headers,
            body,
        })
    }

    /// The request again, under a key that only this very request has. `None` if the key is the
    /// job's own.
    fn with_new_key(&self, row: &Row, mut request: Request) -> Option<Request> {
        if self.headers.iter().any(|(name, _)| name == IDEMPOTENCY_KEY) {
            return None;
        }
        let body = request.body.as_deref().unwrap_or_default();
        let contents = format!("{} {body}", request.url);
        let key = Uuid::new_v5(&self.key(row), contents.as_bytes()).to_string();
        request.headers.insert(IDEMPOTENCY_KEY, key.parse().ok()?);
        Some(request)
    }

    /// Sends one request and follows its redirects. Any answer but a success is an error.
    pub async fn send(
        &self,
        row: &Row,
        attempt: Attempt<'_>,
        method: Method,
        body: Option<String>,
    ) -> Result<Response> {
        let request = self.request(row, method, body)?;
        let spare = attempt.is_replay.then(|| request.clone());
        let mut response = request.send(&self.client).await?;
        // A replay sends the old key first, since the call may have been done before its row was
        // rejected. A service refuses that key with a corrected row, and 409 may mean "done".
        let is_refused = response.status().is_client_error()
            && class_of(response.status()) == Class::BadRow
            && response.status() != StatusCode::CONFLICT;
        if let Some(request) = spare.filter(|it| is_refused && !it.method.is_safe())
            && let Some(request) = self.with_new_key(row, request)
        {
            response = request.send(&self.client).await?;
        }
        match response.status().is_success() {
            true => Ok(response),
            false => Err(self.refusal(response).await),
        }
    }

    async fn refusal(&self, response: Response) -> Error {
        let status = response.status();
        let wait = response.headers().get(RETRY_AFTER);
        let asked = Instant::now() + self.retry_after(wait.and_then(|it| it.to_str().ok()));
        self.quiet_until.set(asked.max(self.quiet_until.get()));
        let class = class_of(status);
        // One that refuses a login may quote it.
        let start = match class {
            Class::Permanent => String::new(),
            _ => reply::start_of(response).await,
        };
        let error = Error::new(class, format!("the service answered HTTP {status}{start}"));
        match status {
            StatusCode::CONFLICT => error.with_code(Code::Conflict),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => error.with_code(Code::Denied),
            _ => error,
        }
    }

    fn retry_after(&self, value: Option<&str>) -> Duration {
        let seconds = value
            .and_then(|text| text.trim().parse().ok())
            .map(Duration::from_secs);
        let date = value.and_then(|text| {
            jiff::fmt::rfc2822::DateTimeParser::new()
                .parse_timestamp(text)
                .ok()
        });
        let wait = seconds.or_else(|| Duration::try_from(date? - jiff::Timestamp::now()).ok());
        wait.unwrap_or_default()
            .min(self.site.plan.step().retry.retry_for)
    }

    fn last_success(&self) -> Option<Instant> {
        lock(&self.site.successes.0).get(&self.name).copied()
    }

    fn note_success(&self, sent: Instant) {
        let mut all = lock(&self.site.successes.0);
        if let Some(latest) = all.get_mut(&self.name) {
            *latest = sent.max(*latest);
            return;
        }
        all.retain(|_, time| time.elapsed() < Duration::from_secs(3600));
        all.insert(self.name.clone(), sent);
    }

    /// Tries an exchange until it succeeds, the row proves bad, or an outage outlasts `retry_for`.
    pub async fn retrying<T>(
        &self,
        attempt: Attempt<'_>,
        exchange: impl AsyncFn() -> Result<T>,
    ) -> Result<T> {
        let notice = attempt.notice;
        let policy = self.site.plan.step().retry;
        // While a request that we have lost sight of may still be at work, 409 says just that.
        let longest_work = DEFAULT_TIMEOUT.min(policy.retry_for);
        let follows_a_cut =
            !attempt.earlier_writers.is_empty() && self.made.elapsed() < longest_work;
        let mut in_doubt_until = follows_a_cut.then(|| self.made + longest_work);
        let mut strikes = 0;
        let mut round = 0;
        let mut first_failure = None;
        loop {
            let permit = self.permits.acquire().await;
            while Instant::now() < self.quiet_until.get() {
                tokio::time::sleep_until(self.quiet_until.get()).await;
            }
            let sent = Instant::now();
            let cause = match exchange().await {
                Err(cause) if matches!(cause.class, Class::Outage | Class::Transient) => cause,
                Err(cause) if cause.code == Code::Conflict && in_doubt_until.is_some() => {
                    if Some(Instant::now()) > in_doubt_until {
                        notice.clear();
                        bail!(
                            BadRow,
                            "an earlier try had failed, and may yet have been done; then {cause}"
                        );
                    }
                    notice.set(
                        Wait::Retry,
                        "the HTTP service to end an earlier try of a request",
                    );
                    drop(permit);
                    tokio::time::sleep(CONFLICT_PAUSE).await;
                    continue;
                }
                outcome => {
                    if outcome.is_ok() {
                        self.note_success(sent);
                    }
                    notice.clear();
                    return outcome;
                }
            };
            in_doubt_until = Some(Instant::now() + longest_work.max(sent.elapsed() * TRIES));
            // Only a request sent after this row first failed can show that the service is up.
            let since = *first_failure.get_or_insert_with(Instant::now);
            if cause.class == Class::Transient || self.last_success() > Some(since) {
                strikes += 1;
            } else {
                policy.judge(
                    &cause,
                    Record {
                        outage: since.elapsed(),
                        ..Record::default()
                    },
                )?;
                notice.set(
                    Wait::Outage,
                    format!("an outage of the HTTP service to end: {cause}"),
                );
                // With the permit in hand, so that a service that is down is not flooded.
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            if strikes == TRIES {
                bail!(BadRow, "{cause}, {TRIES} times");
            }
            drop(permit);
            tokio::time::sleep(Duration::from_millis(40 << round.min(5))).await;
            round += 1;
        }
    }
}
