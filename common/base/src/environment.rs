//! `${NAME}`, and the other values that each process keeps out of its messages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, PoisonError, RwLock};

use regex::Regex;

use crate::{Result, error};

pub const VARIABLE: &str = r"\$\{(?<variable>[A-Za-z_][A-Za-z0-9_]*)(?::-(?<default>[^}]*))?\}";
/// Stands for a secret that has no name.
pub const WITHHELD: &str = "<withheld>";
/// Shorter values, such as a port, would turn up in unrelated words.
const SHORTEST_SECRET: usize = 6;
/// Letters alone, and fewer than this, may be a piece of an unrelated name.
const LONGEST_WORD: usize = 16;

static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(VARIABLE).expect("a fixed pattern"));

/// Each value, with what stands in its place.
static HIDDEN: RwLock<BTreeMap<String, String>> = RwLock::new(BTreeMap::new());
static PUBLIC: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());

fn hide_as(value: &str, replacement: String) {
    if value.len() >= SHORTEST_SECRET {
        let mut hidden = HIDDEN.write().unwrap_or_else(PoisonError::into_inner);
        hidden.entry(value.into()).or_insert(replacement);
    }
}

/// Keeps a secret that a job file spells out from every later message.
pub fn hide(secret: &str) {
    hide_as(secret, WITHHELD.into());
}

/// For a value that stands where no secret does, such as an account's name, and that advice must
/// give as it is. A longer value that holds it is still hidden.
pub fn make_public(value: &str) {
    let mut public = PUBLIC.write().unwrap_or_else(PoisonError::into_inner);
    public.insert(value.into());
}

pub fn lookup(name: &str, default: Option<&str>) -> Result<String> {
    let Some(value) = std::env::var(name).ok().filter(|value| !value.is_empty()) else {
        let unset = || {
            error!(
                Usage[MissingVariable],
                "the variable {name} is not set; export it for this process"
            )
        };
        return default.map(str::to_owned).ok_or_else(unset);
    };
    hide_as(&value, format!("${{{name}}}"));
    Ok(value)
}

/// Hides the values of the variables that a text names, as far as this process has them.
pub fn hide_variables_in(text: &str) {
    for found in PATTERN.captures_iter(text) {
        let _ = lookup(&found["variable"], None);
    }
}

pub fn expand(text: &str) -> Result<String> {
    let mut expanded = String::new();
    let mut copied = 0;
    for found in PATTERN.captures_iter(text) {
        expanded += &text[copied..found.get_match().start()];
        expanded += &lookup(
            &found["variable"],
            found.name("default").map(|default| default.as_str()),
        )?;
        copied = found.get_match().end();
    }
    Ok(expanded + &text[copied..])
}

/// Replaces a word only where it stands alone, and not in a longer name.
fn replace_word(text: &str, word: &str, replacement: &str) -> String {
    let is_in_name = |letter: char| letter.is_alphabetic() || letter == '_';
    let mut replaced = String::new();
    let mut copied = 0;
    for (at, _) in text.match_indices(word) {
        let end = at + word.len();
        if !text[..at].ends_with(is_in_name) && !text[end..].starts_with(is_in_name) {
            replaced.extend([&text[copied..at], replacement]);
            copied = end;
        }
    }
    replaced + &text[copied..]
}

/// Takes each hidden value out, and drops NULs, which no store can hold.
pub fn scrub(message: String) -> String {
    let hidden = HIDDEN.read().unwrap_or_else(PoisonError::into_inner);
    let public = PUBLIC.read().unwrap_or_else(PoisonError::into_inner);
    let mut text = message.replace('\0', "\\0");
    // Our own name is in all advice, where hiding it would only show what it is.
    let is_found =
        |value: &&String| text.contains(*value) && !public.contains(*value) && *value != "partwise";
    let mut found: Vec<&String> = hidden.keys().filter(is_found).collect();
    // A value comes before those that are parts of it.
    found.sort_by_key(|value| std::cmp::Reverse(value.len()));
    for value in found {
        let is_word = value.len() < LONGEST_WORD && value.chars().all(char::is_alphabetic);
        text = match is_word {
            true => replace_word(&text, value, &hidden[value]),
            false => text.replace(value, &hidden[value]),
        };
    }
    text
}
