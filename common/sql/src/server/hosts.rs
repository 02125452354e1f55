//! Finds, among a URL's hosts, the one to work with.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;

use partwise_base::{Class, Code, Error, Result, error, lock};

use super::Server;

/// For each list of hosts, the one that served last. It is tried first, so that a host which has
/// died is waited for once, and not by every connection.
static LAST_FOUND: Mutex<BTreeMap<Vec<Host>, usize>> = Mutex::new(BTreeMap::new());

/// What is missing is the driver's default.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Host {
    /// Or the path of a socket.
    pub name: Option<String>,
    pub port: Option<u16>,
}

/// What a server says of itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Role {
    pub is_standby: bool,
    pub is_read_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Primary,
    Writable,
    Standby,
    ReadOnly,
    PreferPrimary,
    PreferStandby,
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name.as_deref().unwrap_or("the default host"))?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl Wanted {
    /// Why a server is not the one.
    fn objection(self, role: Role) -> Option<&'static str> {
        match self {
            Self::Primary | Self::PreferPrimary if role.is_standby => {
                Some("it is a standby, and a primary is wanted")
            }
            Self::Standby | Self::PreferStandby if !role.is_standby => {
                Some("it is a primary, and a standby is wanted")
            }
            Self::Writable if role.is_read_only => Some("it is read-only"),
            Self::ReadOnly if !role.is_read_only => Some("it is not read-only"),
            _ => None,
        }
    }

    fn takes_second_best(self) -> bool {
        matches!(self, Self::PreferPrimary | Self::PreferStandby)
    }
}

impl Server {
    /// A standby may lack the latest rows, so of several hosts one is used only where the URL
    /// allows that.
    fn wanted(&self) -> Wanted {
        self.wanted.unwrap_or(match self.hosts.len() {
            1 => Wanted::PreferPrimary,
            _ => Wanted::Primary,
        })
    }

    /// The same server, with one of its hosts alone, whatever that has become.
    pub fn only(&self, host: usize) -> Self {
        Self {
            hosts: vec![self.hosts[host].clone()],
            wanted: None,
            ..self.clone()
        }
    }

    /// `connect` is given a host's place in the list.
    pub async fn find<C, F>(&self, connect: impl Fn(usize) -> F) -> Result<C>
    where
        F: Future<Output = Result<(C, Role)>>,
    {
        let wanted = self.wanted();
        let first = lock(&LAST_FOUND).get(&self.hosts).copied().unwrap_or(0);
        let mut second_best = None;
        let mut failures = BTreeMap::new();
        for host in (first..self.hosts.len()).chain(0..first) {
            let (connection, role) = match connect(host).await {
                Ok(connected) => connected,
                Err(cause) => {
                    failures.insert(host, cause);
                    continue;
                }
            };
            match wanted.objection(role) {
                None if host == first => return Ok(connection),
                None => {
                    lock(&LAST_FOUND).insert(self.hosts.clone(), host);
                    return Ok(connection);
                }
                Some(_) if wanted.takes_second_best() => _ = second_best.get_or_insert(connection),
                Some(objection) => _ = failures.insert(host, error!(Outage, "{objection}")),
            }
        }
        second_best.ok_or_else(|| self.failure_of_all(failures))
    }

    /// It is waited for if any host may yet serve.
    fn failure_of_all(&self, mut failures: BTreeMap<usize, Error>) -> Error {
        for failure in failures.values_mut() {
            // A server that is starting or stopping may say anything.
            if failure.class == Class::Transient {
                failure.class = Class::Outage;
            }
        }
        let name = |host: usize| match self.may_be_named {
            true => self.hosts[host].to_string(),
            false => format!("host {}", host + 1),
        };
        let causes: Vec<String> = failures
            .iter()
            .map(|(&host, cause)| format!("{}: {cause}", name(host)))
            .collect();
        let most_hopeful = failures.into_values().max_by_key(Error::is_temporary);
        match most_hopeful {
            Some(only) if causes.len() == 1 => only,
            Some(failure) => failure.reworded(|_| causes.join("; ")),
            None => error!(Usage, "it has no host"),
        }
    }

    /// Limits a login.
    pub async fn in_time<T>(&self, login: impl Future<Output = Result<T>>) -> Result<T> {
        let no_answer = || Error::new(Class::Outage, "no answer").with_code(Code::Unreachable);
        let answer = tokio::time::timeout(self.connect_timeout, login).await;
        answer.map_err(|_| no_answer())?
    }
}
