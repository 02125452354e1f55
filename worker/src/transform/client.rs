//! Requests for rows: templates, redirects, and the rules that tell a bad row from an outage.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use partwise_common::job::{Template, TemplatePlace};
use partwise_common::plan::{self, Plan, Work};
use partwise_common::tenure::Tenure;
use partwise_common::{Class, Error, Result, bail, error};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION, RETRY_AFTER};
use reqwest::{Method, Response, StatusCode, Url};
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::fill;
use crate::{Row, Worker};

const TRIES: u32 = 4;
const MOST_REDIRECTS: usize = 5;
const DEFAULT_CONCURRENCY: u16 = 4;
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// For each step and processor, when the latest request that succeeded was sent, over all slots.
#[derive(Default)]
pub struct Successes(Mutex<HashMap<(i64, usize), Instant>>);

/// Which processor of which step makes the requests.
pub struct Site {
    pub plan: Rc<Plan>,
    pub worker: Arc<Worker>,
    pub step: i64,
    pub index: usize,
}

pub struct Client {
    pub site: Site,
    client: reqwest::Client,
    url: Template,
    headers: Vec<(HeaderName, Template)>,
    permits: Semaphore,
    /// What the last `Retry-After` asked for.
    quiet_until: Cell<Instant>,
}

/// Without the URL, which may hold a secret.
pub fn failure(cause: reqwest::Error) -> Error {
    let root = std::iter::successors(Some(&cause as &dyn std::error::Error), |error| {
        error.source()
    })
    .last();
    let text = root
        .map(ToString::to_string)
        .filter(|text| !text.contains("://"))
        .unwrap_or_else(|| "the request failed".into());
    match (cause.is_connect(), cause.is_timeout()) {
        (true, _) if text.contains("certificate") => error!(Permanent, "{text}"),
        (true, _) => error!(Outage, "no connection: {text}"),
        (false, true) => error!(Transient, "no answer within the timeout"),
        _ if cause.is_builder() => error!(BadRow, "the request cannot be made: {text}"),
        _ if cause.is_body() || cause.is_decode() => {
            error!(Transient, "the reply was cut short: {text}")
        }
        _ => error!(Outage, "the connection broke: {text}"),
    }
}

impl Client {
    pub fn new<'a>(
        site: Site,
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
            .map_err(|cause| failure(cause).classed(Class::Permanent))?;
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
        Ok(Self {
            site,
            client,
            url,
            headers,
            permits,
            quiet_until: Cell::new(Instant::now()),
        })
    }

    /// The same for a row on every try of its run, whichever partition holds it.
    pub fn key(&self, row: &Row) -> Uuid {
        let Site { plan, index, .. } = &self.site;
        let mut name = [
            format!("{} {} {index} ", plan.run.uuid, plan.step().name).as_bytes(),
            &row.identity,
        ]
        .concat();
        if matches!(&plan.work, Work::Rows(flow) if matches!(&flow.source, plan::Source::Table(table) if !table.origin_is_unique))
        {
            name.extend(&row.contents);
        }
        Uuid::new_v5(&Uuid::NAMESPACE_OID, &name)
    }

    /// Sends one request and follows its redirects. Any answer but a success is an error.
    pub async fn send(
        &self,
        row: &Row,
        mut method: Method,
        mut body: Option<String>,
    ) -> Result<Response> {
        let params = &self.site.plan.run.params;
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
        let mut url = Url::parse(&address)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(unfit)?;
        let value = |text: &str| {
            HeaderValue::from_bytes(text.as_bytes())
                .map_err(|_| error!(BadRow, "a header's value is not valid"))
        };
        let mut headers = HeaderMap::new();
        headers.insert("idempotency-key", value(&self.key(row).to_string())?);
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
        for _ in 0..=MOST_REDIRECTS {
            let request = self
                .client
                .request(method.clone(), url.clone())
                .headers(headers.clone());
            let response = body
                .iter()
                .fold(request, |request, body| request.body(body.clone()))
                .send()
                .await
                .map_err(failure)?;
            let header = |name| {
                response
                    .headers()
                    .get(name)
                    .and_then(|value: &HeaderValue| value.to_str().ok())
            };
            let status = response.status();
            let Some(next) = header(LOCATION)
                .filter(|_| status.is_redirection())
                .and_then(|location| url.join(location).ok())
            else {
                if status.is_success() {
                    return Ok(response);
                }
                self.quiet_until.set(
                    self.quiet_until
                        .get()
                        .max(Instant::now() + self.retry_after(header(RETRY_AFTER))),
                );
                return Err(Error::from_http(
                    status.as_u16(),
                    format!("the service answered HTTP {status}"),
                ));
            };
            if status == StatusCode::SEE_OTHER {
                method = Method::GET;
                body = None;
            }
            if next.origin() != url.origin() {
                headers.clear();
                if method != Method::GET {
                    bail!(
                        Permanent,
                        "the service redirects to another host, where the row is not sent; put the final URL in the job"
                    );
                }
            }
            url = next;
        }
        bail!(
            BadRow,
            "the service redirects more than {MOST_REDIRECTS} times"
        )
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
            .min(self.site.plan.step().retry_for())
    }

    fn last_success(&self, sent: Option<Instant>) -> Option<Instant> {
        let mut all = self
            .site
            .worker
            .successes
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let key = (self.site.step, self.site.index);
        let latest = all.get(&key).copied().max(sent)?;
        if all.insert(key, latest).is_none() {
            all.retain(|_, time| time.elapsed() < Duration::from_secs(3600));
        }
        Some(latest)
    }

    /// Tries an exchange until it succeeds, the row proves bad, or an outage outlasts `retry_for`.
    pub async fn persist<T>(
        &self,
        tenure: &Tenure,
        exchange: impl AsyncFn() -> Result<T>,
    ) -> Result<T> {
        let mut strikes = 0;
        let mut round = 0;
        let mut first_failure = None;
        loop {
            let permit = self.permits.acquire().await;
            while Instant::now() < self.quiet_until.get() {
                tokio::time::sleep_until(self.quiet_until.get().into()).await;
            }
            let sent = Instant::now();
            let cause = match exchange().await {
                Err(cause) if matches!(cause.class, Class::Outage | Class::Transient) => cause,
                outcome => {
                    self.last_success(outcome.is_ok().then_some(sent));
                    tenure.ticket.notice.set(None);
                    return outcome;
                }
            };
            // Only a request sent after this row first failed can show that the service is up.
            let since = *first_failure.get_or_insert_with(Instant::now);
            if cause.class == Class::Transient || self.last_success(None) > Some(since) {
                strikes += 1;
            } else if since.elapsed() >= tenure.step().retry_for() {
                return Err(cause.waited_out(tenure.step().retry_for()));
            } else {
                tenure.ticket.notice.set(Some(format!(
                    "an outage of the HTTP service to end: {cause}"
                )));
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
