//! One request, and where its redirects lead.

use std::sync::Once;

use partwise_base::{Result, bail};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, LOCATION};
use reqwest::{Method, Response, StatusCode, Url};

use super::client::failure;

const MOST_REDIRECTS: usize = 5;

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<String>,
}

/// Whether two URLs differ by a slash at the end of their path.
fn is_respelled(url: &Url, next: &Url) -> bool {
    let [path, next] = [url.path(), next.path()];
    path != next && path.trim_end_matches('/') == next.trim_end_matches('/')
}

impl Request {
    /// Returns the first answer that is no redirect.
    pub async fn send(mut self, client: &reqwest::Client) -> Result<Response> {
        for _ in 0..=MOST_REDIRECTS {
            let mut request = client.request(self.method.clone(), self.url.clone());
            let expects_a_body = matches!(self.method, Method::POST | Method::PUT | Method::PATCH);
            match &self.body {
                Some(body) => request = request.body(body.clone()),
                None if expects_a_body => request = request.header(CONTENT_LENGTH, 0),
                None => {}
            }
            let sending = request.headers(self.headers.clone()).send();
            let response = sending.await.map_err(failure)?;
            let location = response.headers().get(LOCATION);
            let next = location
                .filter(|_| response.status().is_redirection())
                .and_then(|it| self.url.join(str::from_utf8(it.as_bytes()).ok()?).ok());
            match next {
                Some(next) => self.redirect(response.status(), next)?,
                None => return Ok(response),
            }
        }
        bail!(
            BadRow,
            "the service redirects more than {MOST_REDIRECTS} times"
        )
    }

    fn redirect(&mut self, status: StatusCode, next: Url) -> Result<()> {
        // After these the work is done, and the new address only shows its result. After 301, or a
        // 302 that only corrects the address, it is not, and a GET would lose the row.
        let shows_result = match status {
            StatusCode::SEE_OTHER => self.method != Method::HEAD,
            StatusCode::FOUND => self.method == Method::POST && !is_respelled(&self.url, &next),
            _ => false,
        };
        let is_elsewhere = next.origin() != self.url.origin();
        // A 302 to another host is most often a page to log in on.
        if is_elsewhere && self.method != Method::GET && status != StatusCode::SEE_OTHER {
            bail!(
                Permanent,
                "the service redirects to another host, where the row is not sent; \
                 put the final URL in the job"
            );
        }
        if shows_result && status == StatusCode::FOUND {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                tracing::warn!(
                    "the service answers a POST with 302, which is taken to mean that it is done; \
                     if that leads to a login or a new address, the rows have not arrived"
                )
            });
        }
        if shows_result {
            self.method = Method::GET;
            self.body = None;
            self.headers.remove(CONTENT_TYPE);
        }
        if is_elsewhere {
            self.headers.clear();
        }
        self.url = next;
        Ok(())
    }
}
