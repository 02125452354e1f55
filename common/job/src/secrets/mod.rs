//! Keeps the secrets that a job file spells out from the store, and takes them back from the file.

mod places;

use std::path::Path;

use indexmap::IndexMap;
use partwise_base::environment::{self, WITHHELD};
use partwise_base::{Result, bail, error};
pub(crate) use places::names_a_secret;

use crate::keys::{ExecKeys, JobKeys, NotifyKeys, ProcessKeys};
use crate::{JobFile, Notify, texts_in};

/// A value that could hold a secret.
struct Sensitive<'a> {
    /// Where it stands. The same for the stored job and for its file.
    place: String,
    /// The pieces of it that may be secret.
    secrets: Vec<String>,
    value: &'a mut String,
}

fn add_arguments<'a>(arguments: &'a mut [String], owner: &str, found: &mut Vec<Sensitive<'a>>) {
    let mut previous = String::new();
    for (value, number) in arguments.iter_mut().zip(0..) {
        let secrets = places::in_argument(value, &previous);
        previous.clone_from(value);
        found.push(Sensitive {
            place: format!("argument {number} of {owner}"),
            secrets,
            value,
        });
    }
}

fn add_headers<'a>(
    headers: &'a mut IndexMap<String, String>,
    owner: &str,
    found: &mut Vec<Sensitive<'a>>,
) {
    for (name, value) in headers {
        found.push(Sensitive {
            place: format!("{name} in {owner}"),
            secrets: places::in_header(name, value),
            value,
        });
    }
}

fn of_notifications(all: &mut [NotifyKeys]) -> Vec<Sensitive<'_>> {
    let mut found = Vec::new();
    for (index, notify) in all.iter_mut().enumerate() {
        let owner = format!("[[notify]] {}", index + 1);
        found.push(Sensitive {
            place: format!("the url in {owner}"),
            secrets: places::in_webhook(&notify.url),
            value: &mut notify.url,
        });
        add_headers(&mut notify.headers, &owner, &mut found);
        for (pointer, value) in notify.json.iter_mut().flat_map(texts_in) {
            found.push(Sensitive {
                place: format!("json{pointer} in {owner}"),
                secrets: places::in_field(&pointer, value),
                value,
            });
        }
    }
    found
}

/// The places of those that are the same as one, but for their secrets.
fn lookalikes(job: &JobKeys, of: &NotifyKeys) -> Vec<usize> {
    let spelling = |notify| serde_json::to_string(notify).ok();
    let all = withhold(job.clone()).notify;
    let places = 0..all.len();
    places
        .filter(|&place| spelling(&all[place]) == spelling(of))
        .collect()
}

fn of_steps(job: &mut JobKeys) -> Vec<Sensitive<'_>> {
    let mut found = Vec::new();
    for (name, value) in &mut job.databases {
        found.push(Sensitive {
            place: format!("databases.{name}"),
            secrets: places::in_url(value),
            value,
        });
    }
    for step in &mut job.steps {
        if let Some(arguments) = &mut step.command {
            add_arguments(arguments, &format!("step {}", step.name), &mut found);
        }
        for (index, process) in step.process.iter_mut().enumerate() {
            let processor = format!("processor {} of step {}", index + 1, step.name);
            let (value, headers) = match process {
                ProcessKeys::Http(http) => (&mut http.url, &mut http.headers),
                ProcessKeys::Download(download) => (&mut download.url, &mut download.headers),
                ProcessKeys::Exec(
                    ExecKeys::ByLine(command) | ExecKeys::ByBatch { command, .. },
                ) => {
                    add_arguments(command, &processor, &mut found);
                    continue;
                }
                ProcessKeys::Where(_)
                | ProcessKeys::Select(_)
                | ProcessKeys::Lookup(_)
                | ProcessKeys::DeleteFile(_)
                | ProcessKeys::Rust(_) => continue,
            };
            found.push(Sensitive {
                place: format!("the url in {processor}"),
                secrets: places::in_url(value),
                value,
            });
            add_headers(headers, &processor, &mut found);
        }
    }
    found
}

fn visit_sensitive(job: &mut JobKeys, mut visit: impl FnMut(Sensitive<'_>)) {
    of_steps(job).into_iter().for_each(&mut visit);
    of_notifications(&mut job.notify)
        .into_iter()
        .for_each(visit);
}

/// Keeps the job's secrets out of this process's messages, in which a program may repeat them.
pub(crate) fn hide(job: &JobKeys) {
    visit_sensitive(&mut job.clone(), |found| {
        found.secrets.iter().for_each(|it| environment::hide(it));
    });
    // A worker sends no notification, and would never look these up. Its programs inherit them.
    for found in of_notifications(&mut job.notify.clone()) {
        environment::hide_variables_in(found.value);
    }
}

pub(crate) fn withhold(mut job: JobKeys) -> JobKeys {
    visit_sensitive(&mut job, |found| {
        if !found.secrets.is_empty() {
            *found.value = WITHHELD.into();
        }
    });
    job
}

impl JobFile {
    /// One `[[notify]]`, with the values that were withheld from it. It has no name, and the file may
    /// have been edited since. So it is taken only from one that is the same in all else: another's
    /// secret would go to the wrong service.
    pub fn notify_with_secrets(
        &self,
        place: usize,
        load: impl FnOnce(&Path) -> Result<Self>,
    ) -> Result<Notify> {
        let Some(own) = self.keys.notify.get(place) else {
            bail!(Permanent, "its job has no such [[notify]]");
        };
        if !serde_json::to_string(own)?.contains(WITHHELD) {
            return Ok(self.job.notify[place].clone());
        }
        let unfit = |cause: &str| {
            error!(
                Usage,
                "it spells out a secret, which is not stored, and {} {cause}; put the file back as \
                 it was. For later notifications, write ${{NAME}} in the secret's place, and add the \
                 schedule or resume the run with that file",
                self.path.display()
            )
        };
        let file = load(&self.path).map_err(|_| unfit("cannot be read by this process"))?;
        let stored = lookalikes(&self.keys, own);
        let in_file = lookalikes(&file.keys, own);
        let rank = stored.iter().position(|&other| other == place);
        let rank = rank.filter(|_| stored.len() == in_file.len());
        let rank = rank.ok_or_else(|| unfit("no longer has this [[notify]] as it was"))?;
        Ok(file.job.notify[in_file[rank]].clone())
    }

    /// Takes the values that were withheld from the file, which is loaded only if there are any.
    pub fn with_secrets(self, load: impl FnOnce(&Path) -> Result<Self>) -> Result<Self> {
        let mut keys = self.keys.clone();
        let mut withheld = of_steps(&mut keys);
        withheld.retain(|found| *found.value == WITHHELD);
        if withheld.is_empty() {
            return Ok(self);
        }
        let mut on_disk = load(&self.path).ok();
        let spelled = on_disk
            .as_mut()
            .map_or(vec![], |file| of_steps(&mut file.keys));
        for Sensitive { place, value, .. } in withheld {
            let found = spelled.iter().find(|found| found.place == place).ok_or_else(|| {
                error!(
                    Usage,
                    "{place} may hold a secret, so it is not stored, and this process cannot read it \
                     from {}; write ${{NAME}} in its place and set that variable",
                    self.path.display()
                )
            })?;
            value.clone_from(found.value);
        }
        Ok(Self {
            stored: self.stored,
            ..Self::new(keys, self.path, self.lines)?
        })
    }
}
