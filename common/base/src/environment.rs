//! `${NAME}`: values that each process takes from its own environment and never repeats.

use std::collections::BTreeMap;
use std::sync::{LazyLock, PoisonError, RwLock};

use regex::Regex;

use crate::{Result, error};

pub const VARIABLE: &str = r"\$\{(?<variable>[A-Za-z_][A-Za-z0-9_]*)(?::-(?<default>[^}]*))?\}";
/// Shorter values, such as a port, would turn up in unrelated words.
const SHORTEST_SECRET: usize = 6;

static USED: RwLock<BTreeMap<String, String>> = RwLock::new(BTreeMap::new());

pub fn lookup(name: &str, default: Option<&str>) -> Result<String> {
    let Some(value) = std::env::var(name).ok().filter(|value| !value.is_empty()) else {
        let unset = || {
            error!(
                Usage,
                "the variable {name} is not set; export it for this process"
            )
        };
        return default.map(str::to_owned).ok_or_else(unset);
    };
    if value.len() >= SHORTEST_SECRET {
        USED.write()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(value.clone(), format!("${{{name}}}"));
    }
    Ok(value)
}

pub fn expand(text: &str) -> Result<String> {
    static PATTERN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(VARIABLE).expect("a fixed pattern"));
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

/// Puts each variable's name back in place of its value, and drops NULs, which no store can hold.
pub fn scrub(message: String) -> String {
    let used = USED.read().unwrap_or_else(PoisonError::into_inner);
    // In reverse, a value comes before those that are prefixes of it.
    used.iter()
        .rev()
        .fold(message.replace('\0', "\\0"), |text, (value, name)| {
            text.replace(value, name)
        })
}
