//! Where a database is, and how its sessions are set up.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::tz::TimeZone;
use partwise_base::{Context, Result, environment, error};
use partwise_syntax::Engine;

use crate::Dialect;
use crate::activity::SessionId;
use crate::connection::Connection;
use crate::mysql::{MySql, MySqlUrl};
use crate::postgres::{Postgres, PostgresUrl};
use crate::server::Server;
use crate::sqlite::Sqlite;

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

/// A URL, as its driver reads it.
#[derive(Clone)]
pub(crate) enum Location {
    Postgres(Arc<PostgresUrl>),
    MySql(Arc<MySqlUrl>),
    Sqlite,
}

/// All that it takes to open a session. It holds a secret, so it is never printed.
#[derive(Clone)]
pub struct Address {
    pub name: String,
    pub engine: Engine,
    pub url: String,
    pub(crate) location: Location,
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

impl Location {
    fn server(&self) -> Option<&Server> {
        match self {
            Self::Postgres(url) => Some(&url.server),
            Self::MySql(url) => Some(&url.server),
            Self::Sqlite => None,
        }
    }
}

impl Address {
    /// A session in UTC, with the server's own lock timeout.
    pub fn new(name: &str, url: String, folder: PathBuf) -> Result<Self> {
        let engine = Engine::of_url(&url).ok_or_else(|| {
            error!(
                Usage,
                "the URL of database {name} must begin with postgres://, mysql:// or sqlite://, \
                 with or without jdbc: before it"
            )
        })?;
        let place = || format!("the URL of database {name}");
        let location = match engine {
            Engine::Postgres => Location::Postgres(PostgresUrl::parse(&url).at(place)?.into()),
            Engine::MySql => Location::MySql(MySqlUrl::parse(&url).at(place)?.into()),
            Engine::Sqlite => Location::Sqlite,
        };
        if let Some(server) = location.server().filter(|it| it.may_be_named) {
            environment::make_public(server.user.as_deref().unwrap_or_default());
        }
        Ok(Self {
            name: name.into(),
            engine,
            url,
            location,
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
        let place = match &self.location {
            // A tenant may be a schema.
            Location::Postgres(url) => format!("{} {:?}", url.server.place(), url.settings),
            Location::MySql(url) => url.server.place(),
            Location::Sqlite => format!("{} {}", self.folder.display(), self.url),
        };
        uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_URL, place.as_bytes()).to_string()
    }

    /// Of the URL's options that have no effect.
    pub fn warning(&self) -> Option<String> {
        let warning = self.location.server()?.warning.as_ref()?;
        Some(format!("in the URL of database {}, {warning}", self.name))
    }

    pub(crate) async fn connect(&self) -> Result<Box<dyn Connection>> {
        let connecting = match &self.location {
            Location::Postgres(url) => Postgres::connect(url, self).boxed_local(),
            Location::MySql(url) => MySql::connect(url, self).boxed_local(),
            Location::Sqlite => Sqlite::connect(self).boxed_local(),
        };
        connecting.await.map_err(|failure| {
            let advice = match failure.is_temporary() {
                true => "",
                false => "; check its URL",
            };
            let server = self.location.server().map(Server::at).unwrap_or_default();
            let name = &self.name;
            failure.reworded(|cause| {
                format!("cannot connect to database {name}{server}: {cause}{advice}")
            })
        })
    }

    /// A second connection to a session's own host. `None` if that is no server.
    pub(crate) async fn connect_beside(
        &self,
        session: &SessionId,
        within: Duration,
    ) -> Result<Option<Box<dyn Connection>>> {
        let narrow = |server: &mut Server| {
            *server = server.only(session.host);
            server.connect_timeout = within;
        };
        let connected = match &self.location {
            Location::Postgres(url) => {
                let mut url = PostgresUrl::clone(url);
                narrow(&mut url.server);
                Postgres::connect(&url, self).boxed_local().await
            }
            Location::MySql(url) => {
                let mut url = MySqlUrl::clone(url);
                narrow(&mut url.server);
                MySql::connect(&url, self).boxed_local().await
            }
            Location::Sqlite => return Ok(None),
        };
        connected.map(Some)
    }
}
