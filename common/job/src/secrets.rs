//! Keeps the secrets that a job file spells out from the store, and takes them back from the file.

use std::path::Path;
use std::sync::LazyLock;

use partwise_base::{Result, environment, error};
use regex::{Captures, Regex};
use url::{Position, Url};

use crate::keys::JobKeys;
use crate::{JobFile, Process};

const WITHHELD: &str = "<withheld>";
/// Stands for a variable or a column while a URL is parsed. It is valid in every part of one.
const VARIABLE: &str = "000000000000000001";

/// A value that could be a secret.
struct Sensitive<'a> {
    /// Where it stands. The same for the stored job and for its file.
    place: String,
    is_secret: bool,
    value: &'a mut String,
}

pub(crate) fn names_a_secret(text: &str) -> bool {
    const WORDS: &[&str] = &[
        "authorization",
        "cookie",
        "token",
        "secret",
        "password",
        "api-key",
        "api_key",
        "apikey",
    ];
    let text = text.to_lowercase();
    WORDS.iter().any(|word| text.contains(word))
}

/// A variable's default is in the file too, so only a variable without one keeps a secret out.
fn header_spells_a_secret(name: &str, value: &str) -> bool {
    let is_filled_in = value.contains('{');
    names_a_secret(name) && (!is_filled_in || value.contains(":-"))
}

fn url_spells_a_secret(template: &str) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(r"{}|\{{\w+\}}", environment::VARIABLE)).expect("a fixed pattern")
    });
    let text = PATTERN.replace_all(template, |found: &Captures<'_>| {
        found
            .name("default")
            .map_or(VARIABLE, |default| default.as_str())
            .to_owned()
    });
    // A variable may stand for the scheme and the server.
    let relative = || Url::parse("relative:///")?.join(&text);
    let Ok(url) = Url::parse(&text).or_else(|_| relative()) else {
        return text.contains('@') || names_a_secret(&text);
    };
    let has_password = url
        .password()
        .is_some_and(|password| !password.starts_with(VARIABLE));
    // A bare `/`, `?` or `#` in a password makes its start pass for a port or a path.
    let rest = &url[Position::BeforePort..];
    let has_misread_password = rest.contains('@') && (url.port().is_some() || rest.contains(':'));
    let mut options = url.query_pairs();
    has_password
        || has_misread_password
        || options.any(|(name, value)| names_a_secret(&name) && !value.contains(VARIABLE))
}

fn sensitive(job: &mut JobKeys) -> Vec<Sensitive<'_>> {
    let mut found = Vec::new();
    for (name, value) in &mut job.databases {
        let place = format!("databases.{name}");
        found.push(Sensitive {
            place,
            is_secret: url_spells_a_secret(value),
            value,
        });
    }
    for step in &mut job.steps {
        for (index, process) in step.process.iter_mut().enumerate() {
            let (value, headers) = match process {
                Process::Http(http) => (&mut http.url, &mut http.headers),
                Process::Download(download) => (&mut download.url, &mut download.headers),
                _ => continue,
            };
            let processor = format!("processor {} of step {}", index + 1, step.name);
            let place = format!("the url in {processor}");
            found.push(Sensitive {
                place,
                is_secret: url_spells_a_secret(value),
                value,
            });
            for (name, value) in headers {
                let place = format!("{name} in {processor}");
                found.push(Sensitive {
                    place,
                    is_secret: header_spells_a_secret(name, value),
                    value,
                });
            }
        }
    }
    found
}

pub(crate) fn withhold(mut job: JobKeys) -> JobKeys {
    for found in sensitive(&mut job) {
        if found.is_secret {
            *found.value = WITHHELD.into();
        }
    }
    job
}

impl JobFile {
    /// Takes the values that were withheld from the file, which is loaded only if there are any.
    pub fn with_secrets(self, load: impl FnOnce(&Path) -> Result<Self>) -> Result<Self> {
        let mut keys = self.keys.clone();
        let mut withheld = sensitive(&mut keys);
        withheld.retain(|found| *found.value == WITHHELD);
        if withheld.is_empty() {
            return Ok(self);
        }
        let mut on_disk = load(&self.path).ok();
        let spelled = on_disk
            .as_mut()
            .map_or(vec![], |file| sensitive(&mut file.keys));
        for Sensitive { place, value, .. } in withheld {
            let found = spelled.iter().find(|found| found.place == place).ok_or_else(|| {
                error!(
                    Usage,
                    "{place} holds a secret, which is not stored, and this process cannot read it \
                     from {}; write ${{NAME}} in its place and set that variable",
                    self.path.display()
                )
            })?;
            value.clone_from(found.value);
        }
        Self::new(keys, self.path, self.lines)
    }
}

#[cfg(test)]
mod tests {
    use super::url_spells_a_secret;

    #[test]
    fn a_secret_is_found_wherever_a_url_spells_it() {
        for url in [
            "postgres://app:hunter2@db/app",
            "postgres://app:12/34@db/app",
            "postgres://app:a#b@db/app",
            "postgres://app:${PASSWORD:-hunter2}@db/app",
            "postgres://app:hunter2@${HOST}:${PORT}/app",
            "${URL:-mysql://app:hunter2@db/app}",
            "${SCHEME}://app:hunter2@db/app",
            "${BASE}/rates/{id}?api_key=hunter2",
            "postgres://db/app?password=hunter%7B2%7D",
        ] {
            assert!(url_spells_a_secret(url), "{url}");
        }
    }

    #[test]
    fn a_variable_or_a_column_is_no_secret() {
        for url in [
            "${APP_URL}",
            "{url}",
            "postgres://app:${PASSWORD}@${HOST}:${PORT}/app",
            "postgres://app@db/app",
            "sqlite://my data/app.db",
            "sqlite://${NAME}.db",
            "https://host/users/a@b?token=${TOKEN}&page_token={next}",
            "https://host/?token=v1-${TOKEN}",
            "http://localhost:{port}/x?token=${TOKEN}",
        ] {
            assert!(!url_spells_a_secret(url), "{url}");
        }
    }
}
