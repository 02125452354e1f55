//! Where a database is, and how its sessions are set up.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use partwise_base::{Class, Result, error};
use partwise_syntax::Engine;
use url::{Position, Url};

use crate::Dialect;
use crate::connection::Connection;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// All that it takes to open a session. It holds a secret, so it is never printed.
#[derive(Clone, PartialEq)]
pub struct Address {
    pub name: String,
    pub engine: Engine,
    pub url: String,
    /// Where the path of a SQLite file starts.
    pub folder: PathBuf,
    pub zone: String,
    /// The zone's distance from UTC when the run was created, in seconds.
    pub offset: i32,
    pub lock_timeout: Option<Duration>,
    /// Whether a SQLite file that is not there may be made.
    pub create: bool,
}

impl Address {
    /// A session in UTC, with the server's own lock timeout.
    pub fn new(name: &str, url: String, folder: PathBuf) -> Result<Self> {
        let engine = Engine::of_url(&url).ok_or_else(|| {
            error!(
                Usage,
                "the URL of database {name} must begin with postgres://, mysql:// or sqlite://"
            )
        })?;
        Ok(Self {
            name: name.into(),
            engine,
            url,
            folder,
            zone: "UTC".into(),
            offset: 0,
            lock_timeout: None,
            create: false,
        })
    }

    pub fn dialect(&self) -> Arc<dyn Dialect> {
        crate::dialect(self.engine, self.offset)
    }

    pub fn is_a_file(&self) -> bool {
        self.dialect().traits().is_a_file
    }

    pub(crate) async fn connect(&self) -> Result<Box<dyn Connection>> {
        let mut failure = match tokio::time::timeout(CONNECT_TIMEOUT, crate::connect(self)).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(failure)) => failure,
            Err(_) => error!(Outage, "no answer"),
        };
        // A server that is starting or stopping may say anything.
        if failure.class == Class::Transient {
            failure.class = Class::Outage;
        }
        let advice = if failure.is_temporary() {
            ""
        } else {
            "; check its URL"
        };
        let server = match server_of(&self.url) {
            Some(server) if !self.is_a_file() => format!(" at {server}"),
            _ => String::new(),
        };
        let name = &self.name;
        Err(failure.reworded(|cause| {
            format!("cannot connect to database {name}{server}: {cause}{advice}")
        }))
    }
}

/// Host and port. A password with a bare `/`, `?` or `#` in it would pass for them, so there are
/// none unless the URL's last `@` ends the user's part.
fn server_of(url: &str) -> Option<String> {
    let url = Url::parse(url).ok()?;
    let is_sure = !url.username().is_empty() && !url[Position::AfterPort..].contains('@');
    is_sure.then(|| url[Position::BeforeHost..Position::AfterPort].to_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_server_is_named_without_any_of_a_password() {
        for (url, server) in [
            (
                "postgres://app:se@cret@db:5432/app?sslmode=require",
                Some("db:5432"),
            ),
            ("mysql://app@db", Some("db")),
            ("postgres://app:12@34/cret@db/app", None),
            ("postgres://app:1234/app", None),
            ("postgres://app:secret/app", None),
        ] {
            assert_eq!(super::server_of(url).as_deref(), server);
        }
    }
}
