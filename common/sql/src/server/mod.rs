//! A database server's URL, in the parts that PostgreSQL and MySQL have in common, and the way from
//! it to a connection.
//!
//! The driver is never given the URL itself, since it passes over what it does not know.

mod hosts;
mod options;
mod tls;

use std::time::Duration;

pub use hosts::{Host, Role, Wanted};
pub use options::Options;
use partwise_base::{Error, Result, bail, error, urls};
use percent_encoding::percent_decode_str;
pub use tls::{Tls, TlsMode, lacks_tls};
use tokio::net::TcpStream;
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ENCODE_IT: &str = "in a password, write / ? # & as %2F %3F %23 %26";

/// It holds a secret, so it is never printed.
#[derive(Clone)]
pub struct Server {
    /// There is at least one.
    pub hosts: Vec<Host>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: Option<String>,
    pub tls: Tls,
    /// If the URL says so.
    pub wanted: Option<Wanted>,
    /// For each host.
    pub connect_timeout: Duration,
    /// A password with a bare `/`, `?` or `#` in it passes for a host, a port or an option. Where
    /// that may have happened, messages name no part of the URL.
    pub may_be_named: bool,
    /// Of the options that have no effect.
    pub warning: Option<String>,
}

/// An IPv6 address has them in a URL, and nowhere else.
fn without_brackets(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

pub async fn dial(host: &str, port: u16) -> Result<TcpStream> {
    let server = TcpStream::connect((without_brackets(host), port)).await;
    let server = server.map_err(Error::from_socket)?;
    server.set_nodelay(true).map_err(Error::from_socket)?;
    Ok(server)
}

fn decoded(part: &str) -> Result<Option<String>> {
    let text = percent_decode_str(part).decode_utf8();
    let text = text.map_err(|_| error!(Usage, "it has a % that is not UTF-8; write % as %25"))?;
    Ok((!text.is_empty()).then(|| text.into_owned()))
}

/// As in `?user=app;password=secret`.
fn parts_by_semicolons(url: &Url) -> bool {
    let has_option = |text: &str| text.split_once(';').is_some_and(|it| it.1.contains('='));
    let mut options = url.query().unwrap_or_default().split('&');
    let is_a_password = |option: &str| option.to_lowercase().starts_with("password=");
    has_option(url.path()) || options.any(|it| !is_a_password(it) && has_option(it))
}

impl Server {
    /// Reads all but the options that are a driver's own, and hands those on.
    pub fn parse(text: &str) -> Result<(Self, Options)> {
        let after_jdbc = urls::after_jdbc(text);
        let mut each = Vec::new();
        for url in urls::one_for_each_host(after_jdbc.unwrap_or(text)) {
            let url = Url::parse(&url).map_err(|cause| error!(Usage, "{cause}; {ENCODE_IT}"))?;
            each.push(url);
        }
        let url = &each[0];
        if url.cannot_be_a_base() {
            bail!(
                Usage,
                "write it as {}://host/database, with commas between several hosts",
                url.scheme()
            );
        }
        let mut options = Options::of(url, after_jdbc.is_some());
        match url.fragment() {
            Some(rest) if rest.contains(['@', '=']) => {
                bail!(Usage, "what follows its # would be lost; {ENCODE_IT}")
            }
            Some(_) => options.ignore("what follows its #".into()),
            None => {}
        }
        let mut hosts = Vec::new();
        for url in &each {
            hosts.push(Host {
                name: decoded(url.host_str().unwrap_or_default())?,
                port: url.port(),
            });
        }
        if hosts.len() > 1 && hosts.iter().any(|host| host.name.is_none()) {
            bail!(Usage, "its list of hosts has an empty place");
        }
        // Neither may be looked up or shown, since each may hold a password.
        let is_a_list = |name: &String| name.contains(['(', '=', ';']);
        if hosts
            .iter()
            .filter_map(|it| it.name.as_ref())
            .any(is_a_list)
        {
            bail!(
                Usage,
                "write each of its hosts as name:port, and its options after a ?"
            );
        }
        if parts_by_semicolons(url) {
            bail!(
                Usage,
                "part its options from each other with &, and from its path with ?"
            );
        }
        let password = decoded(url.password().unwrap_or_default())?;
        let database = decoded(url.path().trim_start_matches('/'))?;
        let server = Self {
            hosts,
            user: options.text(&["user"]).or(decoded(url.username())?),
            password: options.text(&["password"]).or(password),
            database: options.text(&["dbname"]).or(database),
            tls: Tls::default(),
            wanted: None,
            connect_timeout: CONNECT_TIMEOUT,
            may_be_named: options.may_be_named,
            warning: None,
        };
        Ok((server, options))
    }

    /// The account and the database, and the hosts in any order. It holds no password.
    pub fn place(&self) -> String {
        let mut hosts: Vec<String> = self.hosts.iter().map(Host::to_string).collect();
        hosts.sort();
        format!("{:?} {hosts:?} {:?}", self.user, self.database)
    }

    /// Such as ` at db:5432`. Empty for several hosts, each of which is named with its own failure.
    pub fn at(&self) -> String {
        match &self.hosts[..] {
            // Without an account, `app:1234` may be one whose host has been left out.
            [host] if self.may_be_named && self.user.is_some() => format!(" at {host}"),
            _ => String::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Server;

    #[test]
    fn a_server_is_named_without_any_of_a_password() {
        for (url, named) in [
            ("postgres://app:se@cret@db:5432/app", " at db:5432"),
            ("jdbc:mysql://db/app?user=a@b&password=c@d", " at db"),
            ("postgres://app:12@34/cret@db/app", ""),
            ("postgres://app:12@34?cret@db/app", ""),
            ("postgres://app:1234/app", ""),
        ] {
            assert_eq!(Server::parse(url).unwrap().0.at(), named);
        }
        for url in [
            "postgres://app:secret/app",
            "jdbc:postgresql://db/app?user=app;password=secret",
            "jdbc:mysql://db/app;user=app;password=secret",
            "jdbc:mysql://(host=db,user=app,password=secret)/app",
        ] {
            assert!(!Server::parse(url).err().unwrap().message.contains("secret"));
        }
    }
}
