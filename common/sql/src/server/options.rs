//! The options of a URL. A driver takes out those that it honours, and none is left without a word.

use std::time::Duration;

use partwise_base::{Result, bail, error};
use url::{Position, Url};

/// An option with one of these in its name says how the connection is secured, or where it leads.
const NEVER_IGNORED: &[&str] = &[
    "auth", "binding", "cert", "crypt", "gss", "kerberos", "key", "krb", "proxy", "require",
    "service", "ssl", "tls", "trust", "verify",
];
const BOOLEANS: &[(&str, bool)] = &[
    ("true", true),
    ("", true),
    ("1", true),
    ("yes", true),
    ("on", true),
    ("false", false),
    ("0", false),
    ("no", false),
    ("off", false),
];

pub struct Options {
    /// Names and values, as they are written.
    left: Vec<(String, String)>,
    /// The names that the driver has asked for.
    known: Vec<&'static str>,
    /// The options that have no effect.
    ignored: Vec<String>,
    pub(super) may_be_named: bool,
    /// Some options mean more to a JDBC driver than to the server's own client.
    pub is_jdbc: bool,
}

/// `sslMode`, `ssl-mode` and `ssl_mode` are one name, and so it is with values.
fn folded(word: &str) -> String {
    word.replace(['-', '_'], "").to_lowercase()
}

/// Whether an `@` follows the host, other than in an option's value that is known to hold one.
fn has_stray_at_sign(url: &Url) -> bool {
    let is_in_an_option = url.query_pairs().any(|(name, value)| {
        !["user", "password"].contains(&&*folded(&name)) && value.contains('@')
    });
    let is_in_a_name = url.query_pairs().any(|(name, _)| name.contains('@'));
    is_in_an_option || is_in_a_name || url[Position::BeforePath..Position::AfterPath].contains('@')
}

/// Whether an option without a value follows a password, as it does if that has a bare `&`.
fn may_have_cut_password(url: &Url) -> bool {
    let mut after = url
        .query_pairs()
        .skip_while(|(name, _)| folded(name) != "password")
        .skip(1);
    after.any(|(name, value)| value.is_empty() && name != "ssl")
}

impl Options {
    pub fn of(url: &Url, is_jdbc: bool) -> Self {
        Self {
            left: url.query_pairs().into_owned().collect(),
            known: Vec::new(),
            ignored: Vec::new(),
            may_be_named: !has_stray_at_sign(url) && !may_have_cut_password(url),
            is_jdbc,
        }
    }

    pub fn has(&self, names: &[&str]) -> bool {
        let is_given = |name: &&str| self.left.iter().any(|it| folded(&it.0) == folded(name));
        names.iter().any(is_given)
    }

    /// Gives an option the value of a variable, unless the URL has one of its names.
    pub fn default_from(&mut self, variable: &str, names: &[&str]) {
        if let Ok(value) = std::env::var(variable)
            && !value.is_empty()
            && !self.has(names)
        {
            self.left.push((names[0].into(), value));
        }
    }

    /// Takes out the options whose names pass a test, in their order.
    pub fn take_where(&mut self, test: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        self.left.extract_if(.., |(name, _)| test(name)).collect()
    }

    /// The last value under any of an option's names.
    pub fn text(&mut self, names: &[&'static str]) -> Option<String> {
        self.known.extend(names);
        let mut given = self.take_where(|it| names.iter().any(|name| folded(name) == folded(it)));
        let (_, value) = given.pop()?;
        if given.iter().any(|(_, earlier)| *earlier != value) {
            self.ignore(format!("all but the last {}", names[0]));
        }
        Some(value)
    }

    pub fn choice<T: Copy>(
        &mut self,
        names: &[&'static str],
        choices: &[(&str, T)],
    ) -> Result<Option<T>> {
        let Some(given) = self.text(names) else {
            return Ok(None);
        };
        match choices.iter().find(|it| folded(it.0) == folded(&given)) {
            Some(&(_, chosen)) => Ok(Some(chosen)),
            None => {
                let words = choices.iter().map(|it| it.0).filter(|it| !it.is_empty());
                let words = words.collect::<Vec<_>>().join(", ");
                bail!(Usage, "Partwise can honour {} only as: {words}", names[0])
            }
        }
    }

    pub fn flag(&mut self, names: &[&'static str]) -> Result<Option<bool>> {
        self.choice(names, BOOLEANS)
    }

    /// A whole number of `unit`. Zero means no limit.
    pub fn timeout(&mut self, names: &[&'static str], unit: Duration) -> Result<Option<Duration>> {
        const NO_LIMIT: Duration = Duration::from_secs(86_400);
        let Some(given) = self.text(names) else {
            return Ok(None);
        };
        let count: u32 = given
            .parse()
            .map_err(|_| error!(Usage, "{} must be a whole number", names[0]))?;
        Ok(Some(if count == 0 { NO_LIMIT } else { unit * count }))
    }

    pub fn ignore(&mut self, what: String) {
        self.ignored.push(what);
    }

    /// Refuses what it would be unsafe to leave out, and returns a warning of the rest.
    pub fn finish(mut self) -> Result<Option<String>> {
        if !self.left.is_empty() && !self.may_be_named {
            bail!(
                Usage,
                "what seems to be an option may be a part of its password; {}",
                super::ENCODE_IT
            );
        }
        for (name, _) in self.left {
            let word = folded(&name);
            let is_near =
                |known: &&&str| strsim::osa_distance(&folded(known), &word) <= 1 + known.len() / 12;
            if let Some(known) = self.known.iter().find(is_near) {
                bail!(Usage, "there is no option {name}; did you mean {known}?");
            }
            if NEVER_IGNORED.iter().any(|part| word.contains(part)) {
                bail!(
                    Usage,
                    "Partwise cannot honour the option {name}, and does not connect without it; \
                     take it out, and see \"URLs\" in the manual's operations page for what to use"
                );
            }
            self.ignored.push(name);
        }
        let names = self.ignored.join(", ");
        Ok((!names.is_empty())
            .then(|| format!("these options have no effect in Partwise: {names}")))
    }
}
