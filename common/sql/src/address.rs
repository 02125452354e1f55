//! Where a database is, and how its sessions are set up.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use partwise_base::{Class, Result, environment, error};
use partwise_syntax::Engine;
use url::{Position, Url};

use crate::Dialect;
use crate::connection::Connection;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A run's time zone.
#[derive(Clone, Debug, PartialEq)]
pub struct Clock {
    pub zone: TimeZone,
    /// One of the zone's distances from UTC, in seconds. It is fixed for a run, and MySQL is told
    /// instants by it, since no time of a fixed offset has two meanings.
    pub offset: i32,
    /// Whether a MySQL session must keep that offset throughout, for a parameter's sake.
    pub keeps_offset: bool,
}

impl Clock {
    pub const UTC: Self = Self {
        zone: TimeZone::UTC,
        offset: 0,
        keeps_offset: false,
    };

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }
}

/// All that it takes to open a session. It holds a secret, so it is never printed.
#[derive(Clone, PartialEq)]
pub struct Address {
    pub name: String,
    pub engine: Engine,
    pub url: String,
    /// Where the path of a SQLite file starts.
    pub folder: PathBuf,
    pub clock: Clock,
    pub lock_timeout: Option<Duration>,
    /// Whether a SQLite file that is not there may be made.
    pub create: bool,
    /// Whether an empty one in memory may stand in for it, for a job that is only looked at.
    pub may_stand_in: bool,
    /// Whether the slot reads on another connection while this one has a transaction open. SQLite
    /// would lock that reader out once the transaction has outgrown its cache.
    pub admits_readers: bool,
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
        if let Ok(parsed) = Url::parse(&url)
            && server_of(&url).is_some()
        {
            environment::make_public(parsed.username());
        }
        Ok(Self {
            name: name.into(),
            engine,
            url,
            folder,
            clock: Clock::UTC,
            lock_timeout: None,
            create: false,
            may_stand_in: false,
            admits_readers: false,
        })
    }

    pub fn dialect(&self) -> Arc<dyn Dialect> {
        crate::dialect(self.engine, &self.clock)
    }

    pub fn is_a_file(&self) -> bool {
        self.dialect().traits().is_a_file
    }

    /// Tells this address from others, and shows nothing of it. A new password changes nothing.
    pub fn digest(&self) -> String {
        let place = match Url::parse(&self.url) {
            _ if self.is_a_file() => format!("{} {}", self.folder.display(), self.url),
            Ok(url) => {
                const LOCATING: &[&str] = &["host", "port", "dbname", "socket", "options"];
                let options = url.query_pairs();
                let options: Vec<_> = options
                    .filter(|(name, _)| LOCATING.contains(&&**name))
                    .collect();
                let path = &url[Position::BeforeHost..Position::AfterPath];
                format!("{} {path} {options:?}", url.username())
            }
            Err(_) => String::new(),
        };
        uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_URL, place.as_bytes()).to_string()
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
