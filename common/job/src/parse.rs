//! From TOML text to a checked job, with errors that show their line.

use std::marker::PhantomData;
use std::path::Path;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::de::{DeTable, DeValue};

use super::{Job, JobFile, check};
use crate::{Result, error};

impl JobFile {
    pub fn load(path: &Path) -> Result<Self> {
        let unreadable = |cause: std::io::Error| match cause.kind() {
            std::io::ErrorKind::InvalidData => {
                error!(Usage, "{} is not UTF-8; save it as UTF-8", path.display())
            }
            _ => error!(
                Usage,
                "cannot read the job file {}: {cause}",
                path.display()
            ),
        };
        let text = std::fs::read_to_string(path).map_err(unreadable)?;
        let at = |offset: usize, cause: &str| error!(Usage, "{}", show(path, &text, offset, cause));
        let misread = |error: toml::de::Error| {
            at(
                error.span().map_or(0, |span| span.start),
                &reword(error.message()),
            )
        };
        let job: Job = toml::from_str(&text).map_err(misread)?;
        let document = DeValue::Table(DeTable::parse(&text).map_err(misread)?.into_inner());
        check::check(&job).map_err(|fault| at(offset(&document, &fault.key), &fault.cause))?;
        let line = |step| {
            line_of(
                &text,
                offset(&document, &["step".into(), format!("{step}")]),
            )
        };
        let lines = (0..job.steps.len()).map(line).collect();
        Ok(Self {
            job,
            path: std::path::absolute(path)?,
            lines,
        })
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

fn line_of(text: &str, offset: usize) -> usize {
    1 + text
        .bytes()
        .take(offset)
        .filter(|&byte| byte == b'\n')
        .count()
}

fn show(path: &Path, text: &str, offset: usize, cause: &str) -> String {
    let number = line_of(text, offset);
    let line = text.lines().nth(number - 1).unwrap_or_default().trim();
    // A line that may hold a secret is named but not repeated.
    let private = line.contains("://") && line.contains('@') || super::stored::names_a_secret(line);
    let line: String = if private {
        "…".into()
    } else {
        line.chars().take(200).collect()
    };
    format!("{}:{number}: {cause}\n  {number} | {line}", path.display())
}

/// Turns serde's "unknown field `x`, expected one of …" into advice.
fn reword(message: &str) -> String {
    let what = match message.split_once(" `") {
        Some(("unknown field", _)) => "key",
        Some(("unknown variant", _)) => "word",
        _ => return message.replace("missing field", "missing key"),
    };
    let mut quoted = message.split('`').skip(1).step_by(2);
    let unknown = quoted.next().unwrap_or_default();
    format!("unknown {what} `{unknown}`; {}", suggest(unknown, quoted))
}

/// The nearest known name, or all of them if none is near.
pub fn suggest<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let nearness = |name: &str| strsim::jaro_winkler(&unknown.to_lowercase(), &name.to_lowercase());
    let nearest = known
        .iter()
        .max_by(|a, b| nearness(a).total_cmp(&nearness(b)));
    match nearest {
        Some(name) if nearness(name) > 0.75 || strsim::osa_distance(unknown, name) == 1 => {
            format!("did you mean `{name}`?")
        }
        Some(_) => format!(
            "the choices are {}",
            known[..known.len().min(30)].join(", ")
        ),
        None => "there is none to choose from".into(),
    }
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
