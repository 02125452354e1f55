//! `{name}` in URLs, paths, headers and arguments.

use std::sync::LazyLock;

use partwise_base::{Class, Result, bail, environment, error};
use partwise_data::Cell;
use partwise_syntax::Engine;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;

use super::Params;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// Where the text lands, which decides how a value is escaped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TemplatePlace {
    Url,
    /// A value is part of one file or folder name.
    Path,
    /// A value may be a path of its own, because the caller confines the result.
    ConfinedPath,
    Pattern,
    Header,
    Argument,
}

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Variable(String, Option<String>),
    Name(String),
}

#[derive(Clone, Debug)]
pub struct Template(Vec<Piece>);

impl Template {
    /// `{{name}}` stands for `{name}`. Other braces are text.
    pub fn parse(text: &str) -> Self {
        static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
            let names = r"\{(?<escaped>\{\w+\})\}|\{(?<name>[^\W\d]\w*)\}";
            Regex::new(&format!("{}|{names}", environment::VARIABLE)).expect("a fixed pattern")
        });
        let mut pieces = Vec::new();
        let mut copied = 0;
        for found in PATTERN.captures_iter(text) {
            let part = |name| found.name(name).map(|part| part.as_str().to_owned());
            pieces.push(Piece::Text(text[copied..found.get_match().start()].into()));
            pieces.extend(part("variable").map(|name| Piece::Variable(name, part("default"))));
            pieces.extend(
                part("escaped")
                    .map(Piece::Text)
                    .or(part("name").map(Piece::Name)),
            );
            copied = found.get_match().end();
        }
        pieces.push(Piece::Text(text[copied..].into()));
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        Self(pieces)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| {
            if let Piece::Name(name) = piece {
                Some(name.as_str())
            } else {
                None
            }
        })
    }

    /// Whether it is one placeholder alone, which is taken as it is.
    pub fn is_whole(&self) -> bool {
        matches!(self.0[..], [Piece::Name(_)])
    }

    /// Fills in the environment, once for all rows.
    pub fn with_environment(mut self) -> Result<Self> {
        for piece in &mut self.0 {
            if let Piece::Variable(name, default) = piece {
                *piece = Piece::Text(environment::lookup(name, default.as_deref())?);
            }
        }
        Ok(self)
    }

    pub fn of_params(text: &str, place: TemplatePlace, params: &Params) -> Result<String> {
        let filled = Self::parse(text)
            .with_environment()?
            .fill(place, |name| params.get(name));
        filled.map_err(|error| error.with_class(Class::Usage))
    }

    /// Variables that are not filled in yet keep their names.
    pub fn fill<'a>(
        &self,
        place: TemplatePlace,
        value: impl Fn(&str) -> Option<Cell<'a>>,
    ) -> Result<String> {
        let mut filled = String::new();
        for piece in &self.0 {
            let name = match piece {
                Piece::Name(name) => name,
                Piece::Text(text) => {
                    filled += text;
                    continue;
                }
                Piece::Variable(name, _) => {
                    filled += &format!("${{{name}}}");
                    continue;
                }
            };
            let cell = value(name)
                .ok_or_else(|| error!(Permanent, "{{{name}}} is no parameter and no column"))?;
            let text = cell.to_string();
            let whole = self.is_whole();
            let refusal = match place {
                _ if cell.is_null() => Some("cannot stand in a template"),
                TemplatePlace::Header if text.contains(char::is_control) => {
                    Some("cannot stand in a header")
                }
                _ if text.contains('\0') => Some("holds a NUL character"),
                _ if whole => None,
                TemplatePlace::Path if text.contains('/') || text == ".." => {
                    Some("would lead to another folder")
                }
                // Clients resolve these as steps in the path, however they are escaped.
                TemplatePlace::Url if matches!(&*text, "." | "..") && !filled.contains('?') => {
                    Some("would change the path")
                }
                _ => None,
            };
            if let Some(why) = refusal {
                bail!(BadRow, "{name} is {}, which {why}", cell.brief());
            }
            match place {
                TemplatePlace::Url if !whole => filled.extend(utf8_percent_encode(&text, RESERVED)),
                TemplatePlace::Pattern if !whole => filled += &glob::Pattern::escape(&text),
                _ => filled += &text,
            }
        }
        Ok(filled)
    }
}

/// A database's URL with its variables and parameters in place. Braces around anything but a
/// parameter's name are text, as they may be in a password.
pub fn database_url(text: &str, params: &Params) -> Result<String> {
    let template = Template::parse(text);
    if template.names().all(|name| params.get(name).is_none()) {
        return environment::expand(text);
    }
    let mut url = String::new();
    for piece in template.with_environment()?.0 {
        match piece {
            Piece::Text(text) | Piece::Variable(text, _) => url += &text,
            Piece::Name(name) => match params.get(&name) {
                Some(value) => push_into_path(&mut url, &name, value)?,
                None => url += &format!("{{{name}}}"),
            },
        }
    }
    Ok(url)
}

/// A value may name a database or a file. It has no say in the host, the account or the options.
fn push_into_path(url: &mut String, name: &str, value: Cell<'_>) -> Result<()> {
    let is_past_the_host = match Engine::of_url(url) {
        Some(Engine::Sqlite) => true,
        Some(_) => url
            .split_once("://")
            .is_some_and(|(_, rest)| rest.contains('/')),
        None => false,
    };
    if !is_past_the_host || url.contains(['?', '#']) {
        bail!(
            Usage,
            "{{{name}}} may stand only in the URL's path, after the host and before any `?`, as in \
             postgres://host/{{{name}}}?sslmode=require"
        );
    }
    let text = value.to_string();
    if text.contains(['/', '\0']) || text.chars().all(|letter| letter == '.') {
        bail!(
            Usage,
            "{name} is {}, which cannot be the name of a database",
            value.brief()
        );
    }
    url.extend(utf8_percent_encode(&text, RESERVED));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_values() {
        let fill =
            |text, place, value| Template::parse(text).fill(place, |_| Some(Cell::Text(value)));
        assert_eq!(
            fill("http://h/{a}?q={a}", TemplatePlace::Url, "a/b &?").unwrap(),
            "http://h/a%2Fb%20%26%3F?q=a%2Fb%20%26%3F"
        );
        assert_eq!(
            fill("{a}", TemplatePlace::Url, "http://h/x?y").unwrap(),
            "http://h/x?y"
        );
        assert_eq!(
            fill("{{a}} {\"b\": {a}}", TemplatePlace::Argument, "1").unwrap(),
            "{a} {\"b\": 1}"
        );
        assert!(fill("http://h/{a}/x", TemplatePlace::Url, "..").is_err());
        assert!(fill("out/{a}.csv", TemplatePlace::Path, "../x").is_err());
        assert!(fill("{a}", TemplatePlace::Header, "x\r\nHost: y").is_err());
    }
}
