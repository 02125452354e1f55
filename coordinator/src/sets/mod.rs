//! `each` and `--each`: one command, and an ordinary run for each combination of values.

mod values;

use std::collections::HashSet;

use partwise_base::Result;
use partwise_job::{JobFile, Now, Params};
use partwise_protocol::store::{NewSet, Store};
use partwise_protocol::{RunState, SetId};
use values::Source;

use crate::launch::{Repeat, identity};

/// In a title.
const LONGEST_LIST: usize = 80;

/// What a command or a schedule asks for.
pub struct Fan {
    /// The parameters that all its runs share.
    pub fixed: Params,
    pub combinations: Vec<Params>,
    varied: Vec<(String, Source)>,
}

/// The set that a command's runs belong to.
pub struct OpenSet {
    pub id: SetId,
    /// Whether an earlier command has begun it.
    pub is_old: bool,
    repeat: Repeat,
}

impl OpenSet {
    /// A run that the set has is gone on with. One from outside it may have to be done again.
    pub async fn repeat_for(&self, store: &Store, identity: &str) -> Result<Repeat> {
        // Asked each time, since another command may be filling the set too.
        Ok(match store.has_member(self.id, identity).await? {
            true => Repeat::No,
            false => self.repeat,
        })
    }
}

impl Fan {
    /// With nothing varied, it has one combination.
    pub async fn of(
        file: &JobFile,
        given: &[(String, String)],
        flags: &[(String, String)],
        now: Now<'_>,
    ) -> Result<Self> {
        let varied = values::varied(file, given, flags)?;
        let combinations = values::combinations(file, given, &varied, now).await?;
        let mut fixed = combinations[0].clone();
        fixed
            .0
            .retain(|name, _| varied.iter().all(|(other, _)| other != name));
        Ok(Self {
            fixed,
            combinations,
            varied,
        })
    }

    pub fn is_a_set(&self) -> bool {
        !self.varied.is_empty()
    }

    /// As in `day=2026-01-01 tenant=acme`.
    pub fn describe(&self, params: &Params) -> String {
        let own = self
            .varied
            .iter()
            .filter_map(|(name, _)| Some(format!("{name}={}", params.get(name)?)));
        own.collect::<Vec<_>>().join(" ")
    }

    /// A key names the set, so each run needs more to be told from the others.
    pub fn key_of(&self, key: Option<&str>, params: &Params) -> Option<String> {
        key.map(|key| match self.is_a_set() {
            true => format!("{key} {}", self.describe(params)),
            false => key.into(),
        })
    }

    pub fn title(&self) -> String {
        let fixed = self
            .fixed
            .0
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        let varied = self.varied.iter().map(|(name, source)| match source {
            Source::Flag(list) if list.len() > LONGEST_LIST => format!(
                "{name}={}…",
                &list[..list.floor_char_boundary(LONGEST_LIST)]
            ),
            Source::Flag(list) => format!("{name}={list}"),
            Source::Job(_) => format!("each {name}"),
        });
        fixed.chain(varied).collect::<Vec<_>>().join(" ")
    }

    /// The same for the same command. What a query gives has no say, since it changes by the day.
    pub fn identity(&self, file: &JobFile, key: Option<&str>) -> String {
        let sources = self.varied.iter().map(|(name, source)| match source {
            Source::Flag(list) => (name, Some(list)),
            Source::Job(_) => (name, None),
        });
        let name = serde_json::json!([file.job.name, "set", sources.collect::<Vec<_>>()]);
        identity(&name.to_string(), &self.fixed, key)
    }

    /// The last set of the same command, or a new one:
    ///
    /// | The command | The last set has work left | It is over |
    /// |---|---|---|
    /// | is plain | goes on with it | goes on with it, which does only cancelled runs and new values |
    /// | has `--again`, or is routine | goes on with it | starts anew |
    /// | has `--fresh` | starts anew | starts anew |
    pub async fn open(
        &self,
        store: &Store,
        file: &JobFile,
        key: Option<&str>,
        asked: Repeat,
        redoes: bool,
    ) -> Result<OpenSet> {
        let own = self.identity(file, key);
        let latest = store.latest_set(&own).await?;
        let members = match latest {
            Some(set) => store.members(set.id).await?,
            None => Vec::new(),
        };
        let of_run = |params| identity(&file.job.name, params, self.key_of(key, params).as_deref());
        let wanted: HashSet<String> = self.combinations.iter().map(of_run).collect();
        // A tenant that has failed and is gone holds up no other.
        let mut still_wanted = members.iter().filter(|it| wanted.contains(&it.identity));
        let is_over =
            still_wanted.all(|it| matches!(it.state, RunState::Completed | RunState::Cancelled));
        // As for a job with no parameters: nothing tells tonight's set from last night's.
        let is_routine = key.is_none()
            && self.fixed.is_empty()
            && self
                .varied
                .iter()
                .all(|(_, source)| matches!(source, Source::Job(_)));
        let repeats = is_routine && !redoes || asked != Repeat::No;
        let old =
            latest.filter(|set| asked != Repeat::Fresh && !(repeats && set.is_filled && is_over));
        let new = NewSet {
            job: &file.job,
            identity: &own,
            generation: latest.map_or(1, |set| set.generation + i64::from(old.is_none())),
            title: &self.title(),
            repeats: old.map_or(repeats, |set| set.repeats),
        };

        Ok(OpenSet {
            id: store.save_set(&new).await?,
            is_old: old.is_some(),
            repeat: match asked {
                Repeat::No if new.repeats => Repeat::Again,
                _ => asked,
            },
        })
    }
}
