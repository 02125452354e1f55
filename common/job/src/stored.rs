//! A job as the store keeps it: JSON, without the secrets that its file may spell out.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Job, JobFile, Process};
use crate::{Result, error};

const WITHHELD: &str = "<withheld>";

#[derive(Deserialize, Serialize)]
struct Stored {
    job: Job,
    path: PathBuf,
    lines: Vec<usize>,
}

pub(super) fn names_a_secret(text: &str) -> bool {
    let text = text.to_lowercase();
    [
        "authorization",
        "cookie",
        "token",
        "secret",
        "password",
        "api-key",
        "api_key",
        "apikey",
    ]
    .iter()
    .any(|word| text.contains(word))
}

/// A variable's default is in the file too.
fn spells_a_secret(name: &str, value: &str) -> bool {
    names_a_secret(name) && (!value.contains('{') || value.contains(":-"))
}

fn url_spells_a_secret(url: &str) -> bool {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let password = rest
        .rsplit_once('@')
        .and_then(|(account, _)| account.split_once(':'));
    let mut options = rest
        .split(['?', '&'])
        .skip(1)
        .filter_map(|option| option.split_once('='));
    password.is_some_and(|(_, password)| !password.starts_with("${") || password.contains(":-"))
        || options.any(|(name, value)| spells_a_secret(name, value))
}

/// Each value that could be a secret, under a name that is stable, and whether it is one.
fn sensitive(job: &mut Job) -> Vec<(String, bool, &mut String)> {
    let mut found = Vec::new();
    for (name, url) in &mut job.databases {
        found.push((format!("databases.{name}"), url_spells_a_secret(url), url));
    }
    for step in &mut job.steps {
        for (index, process) in step.process.iter_mut().enumerate() {
            let (url, headers) = match process {
                Process::Http(http) => (&mut http.url, &mut http.headers),
                Process::Download(download) => (&mut download.url, &mut download.headers),
                _ => continue,
            };
            let place = format!("processor {} of step {}", index + 1, step.name);
            found.push((format!("the url in {place}"), url_spells_a_secret(url), url));
            for (name, value) in headers {
                found.push((
                    format!("{name} in {place}"),
                    spells_a_secret(name, value),
                    value,
                ));
            }
        }
    }
    found
}

impl JobFile {
    pub fn to_stored(&self) -> Result<String> {
        let mut job = self.job.clone();
        for (_, _, value) in sensitive(&mut job)
            .into_iter()
            .filter(|(_, secret, _)| *secret)
        {
            *value = WITHHELD.into();
        }
        Ok(serde_json::to_string(&Stored {
            job,
            path: self.path.clone(),
            lines: self.lines.clone(),
        })?)
    }

    pub fn from_stored(text: &str) -> Result<Self> {
        let Stored { job, path, lines } = serde_json::from_str(text)?;
        Ok(Self { job, path, lines })
    }

    /// Takes the withheld values from the file, if there are any.
    pub fn restore_secrets(&mut self) -> Result<()> {
        let mut on_disk = None;
        for (name, _, value) in sensitive(&mut self.job)
            .into_iter()
            .filter(|(_, _, value)| *value == WITHHELD)
        {
            let file = on_disk
                .get_or_insert_with(|| Self::load(&self.path).ok())
                .as_mut();
            let found = file.and_then(|file| {
                sensitive(&mut file.job)
                    .into_iter()
                    .find(|found| found.0 == name)
            });
            let (_, _, secret) = found.ok_or_else(|| {
                error!(
                    Usage,
                    "{name} holds a secret, which is not stored, and this process cannot read it from {}; \
                     write ${{NAME}} in its place and set that variable",
                    self.path.display()
                )
            })?;
            value.clone_from(secret);
        }
        Ok(())
    }
}
