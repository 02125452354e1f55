//! `PARTWISE_PAGE_PASSWORD`, by HTTP's Basic scheme, which browsers and scripts both speak.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use partwise_base::{Result, bail, environment};
use subtle::ConstantTimeEq;

const CHALLENGE: &str = "Basic realm=\"Partwise\", charset=\"UTF-8\"";

#[derive(Clone)]
pub struct Password(Arc<str>);

impl Password {
    pub const VARIABLE: &str = "PARTWISE_PAGE_PASSWORD";

    /// An empty one is refused: it is more likely a secret that has gone missing than a wish for none.
    pub fn from_environment() -> Result<Option<Self>> {
        let Some(value) = std::env::var_os(Self::VARIABLE) else {
            return Ok(None);
        };
        // A secret that was made with `echo` ends in a line break, which no browser would send.
        let text = value
            .to_str()
            .map(|text| text.trim_end_matches(['\r', '\n']));
        let Some(text) = text.filter(|text| !text.is_empty()) else {
            bail!(
                Usage,
                "{} is empty, or is not UTF-8; give it a password, or unset it for an open page",
                Self::VARIABLE
            );
        };
        environment::hide(text);
        Ok(Some(Self(text.into())))
    }

    /// With any user name.
    fn is_given_in(&self, headers: &HeaderMap) -> bool {
        let given = || {
            let value = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
            let (scheme, encoded) = value.split_once(' ')?;
            let login = BASE64_STANDARD.decode(encoded.trim()).ok()?;
            let colon = login.iter().position(|&byte| byte == b':')?;
            let is_right: bool = login[colon + 1..].ct_eq(self.0.as_bytes()).into();
            Some(is_right && scheme.eq_ignore_ascii_case("basic"))
        };
        given().unwrap_or(false)
    }
}

pub(super) async fn ask(
    State(password): State<Password>,
    request: Request,
    next: Next,
) -> Response {
    if password.is_given_in(request.headers()) {
        return next.run(request).await;
    }
    let words = "this page needs its password, with any user name\n";
    (
        StatusCode::UNAUTHORIZED,
        [(header::WWW_AUTHENTICATE, CHALLENGE)],
        words,
    )
        .into_response()
}
