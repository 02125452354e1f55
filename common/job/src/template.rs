//! `{name}` in URLs, paths, headers and arguments.

use std::sync::LazyLock;

use partwise_base::{Class, Result, bail, environment, error};
use partwise_data::Cell;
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
