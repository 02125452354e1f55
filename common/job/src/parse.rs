//! From TOML text to a checked job, with errors that show their line.

use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use partwise_base::{Result, error, suggest};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::de::{DeTable, DeValue};

use crate::keys::JobKeys;
use crate::{FileColumn, JobFile, check};

impl JobFile {
    /// `given` is the path as the user gave it, for messages.
    pub fn parse(text: &str, given: &Path, absolute: PathBuf) -> Result<Self> {
        let fault_at =
            |offset: usize, cause: &str| error!(Usage, "{}", show(given, text, offset, cause));
        let misread = |error: toml::de::Error| {
            fault_at(
                error.span().map_or(0, |span| span.start),
                &reword(error.message()),
            )
        };
        let keys: JobKeys = toml::from_str(text).map_err(misread)?;
        let document = DeValue::Table(DeTable::parse(text).map_err(misread)?.into_inner());
        check::check(&keys)
            .map_err(|fault| fault_at(offset(&document, &fault.key), &fault.cause))?;
        let line_ends: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
        let line = |step: usize| {
            let start = offset(&document, &["step".into(), step.to_string()]);
            1 + line_ends.partition_point(|&end| end < start)
        };
        let lines = (0..keys.steps.len()).map(line).collect();
        Self::new(keys, absolute, lines)
    }
}

/// Where a key stands, or else the nearest table around it.
fn offset(document: &DeValue<'_>, key: &[String]) -> usize {
    let mut value = document;
    let mut offset = 0;
    for part in key {
        let next = match (value, part.parse::<usize>()) {
            (DeValue::Array(items), Ok(index)) => items.get(index),
            (DeValue::Table(_), Ok(_)) => continue,
            _ => value.get(part.as_str()),
        };
        let Some(next) = next else { break };
        value = next.get_ref();
        offset = next.span().start;
    }
    offset
}

fn show(path: &Path, text: &str, offset: usize, cause: &str) -> String {
    let number = 1 + text
        .bytes()
        .take(offset)
        .filter(|&byte| byte == b'\n')
        .count();
    let line = text.lines().nth(number - 1).unwrap_or_default().trim();
    // A line that may hold a secret is named but not repeated.
    let above = text
        .lines()
        .take(number)
        .filter(|line| line.trim_start().starts_with('['));
    let is_in_headers =
        line.contains("headers") || above.last().is_some_and(|table| table.contains("headers"));
    let has_url = line.contains("://") || line.contains("${") && line.contains('?');
    let private = has_url || is_in_headers || crate::secrets::names_a_secret(line);
    let line: String = if private {
        "…".into()
    } else {
        line.chars().take(200).collect()
    };
    format!("{}:{number}: {cause}\n  {number} | {line}", path.display())
}

/// Turns serde's "unknown field `x`, expected one of …" into advice.
fn reword(message: &str) -> String {
    // The name of a Rust type means nothing to the author of a job.
    if let Some((found, _)) = message.rsplit_once(", expected struct ") {
        return format!("{found}, expected a table of keys, written {{ key = value }}");
    }
    let what = match message.split_once(" `") {
        Some(("unknown field", _)) => "key",
        Some(("unknown variant", _)) => "word",
        _ => return message.replace("missing field", "missing key"),
    };
    let mut quoted = message.split('`').skip(1).step_by(2);
    let unknown = quoted.next().unwrap_or_default();
    format!("unknown {what} `{unknown}`; {}", suggest(unknown, quoted))
}

/// Takes `[step.write]` as well as `[[step.write]]`. An untagged enum would lose the errors' lines.
pub(super) fn one_or_more<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    struct Either<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Either<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a table or a list of tables")
        }

        fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Vec<T>, A::Error> {
            Ok(vec![T::deserialize(MapAccessDeserializer::new(table))?])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(list))
        }
    }

    from.deserialize_any(Either(PhantomData))
}

/// What a name stands for when it is listed with no value of its own.
pub(super) trait FromName {
    fn from_name(name: &str) -> Self;
}

/// The other side's column has the same name.
impl FromName for String {
    fn from_name(name: &str) -> Self {
        name.into()
    }
}

impl FromName for FileColumn {
    fn from_name(_: &str) -> Self {
        Self::default()
    }
}

/// Takes `"id"` and `["id", "day"]` as well as a table by name, as every key that names columns does.
pub(super) fn names_or_table<'de, D: Deserializer<'de>, T: Deserialize<'de> + FromName>(
    from: D,
) -> Result<IndexMap<String, T>, D::Error> {
    struct Either<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de> + FromName> Visitor<'de> for Either<T> {
        type Value = IndexMap<String, T>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a name, a list of names, or a table")
        }

        fn visit_str<E>(self, name: &str) -> Result<Self::Value, E> {
            Ok(IndexMap::from([(name.into(), T::from_name(name))]))
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            let mut table = IndexMap::new();
            while let Some(name) = list.next_element::<String>()? {
                let value = T::from_name(&name);
                table.insert(name, value);
            }
            Ok(table)
        }

        fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
            IndexMap::deserialize(MapAccessDeserializer::new(table))
        }
    }

    from.deserialize_any(Either(PhantomData))
}
