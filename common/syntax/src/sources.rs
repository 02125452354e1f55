//! Where a query or a view has its rows and its columns from.
//!
//! This goes by tokens, so that it works on SQL which the parser refuses. It may list too much,
//! which only makes a guard more careful.

use partwise_base::Result;
use sqlparser::tokenizer::Token;

use crate::Engine;
use crate::tokens::{self, Located, Quoting, dotted_name};

const ENDS_A_LIST: &[&str] = &[
    "WHERE",
    "GROUP",
    "ORDER",
    "HAVING",
    "LIMIT",
    "UNION",
    "EXCEPT",
    "INTERSECT",
    "WINDOW",
    "SET",
];

#[derive(Debug, Default)]
pub struct Sources {
    /// The names that stand where a table does.
    pub tables: Vec<String>,
    /// Each selected item that is computed or renamed, with the names that it is made from.
    pub aliases: Vec<(String, Vec<String>)>,
    /// Whether it has a window function or a limit, by which one row depends on the others.
    pub ranks_rows: bool,
}

/// What is being listed, at one depth of brackets.
#[derive(Clone, Copy)]
enum Listing {
    /// With the token at which the current item begins.
    Items(usize),
    Tables,
    Nothing,
}

impl Sources {
    pub fn of(sql: &str, engine: Engine) -> Result<Self> {
        let tokens = tokens::code(sql, &Quoting(engine))?;
        let mut sources = Self {
            ranks_rows: tokens
                .iter()
                .any(|token| token.is(&["OVER", "LIMIT", "OFFSET", "FETCH"])),
            ..Self::default()
        };
        let mut outer = Vec::new();
        let mut listing = Listing::Nothing;
        for (at, token) in tokens.iter().enumerate() {
            let is_comma = token.token == Token::Comma;
            if let Listing::Items(start) = listing
                && (is_comma || token.is(&["FROM"]))
            {
                sources.add_item(&tokens[start..at]);
                listing = Listing::Items(at + 1);
            }
            if token.token == Token::LParen {
                outer.push(listing);
                if !matches!(listing, Listing::Tables) {
                    listing = Listing::Nothing;
                }
            } else if token.token == Token::RParen {
                listing = outer.pop().unwrap_or(Listing::Nothing);
                continue;
            } else if token.is(&["SELECT"]) {
                listing = Listing::Items(at + 1);
            } else if token.is(&["FROM", "JOIN", "STRAIGHT_JOIN", "USING", "TABLE"]) {
                listing = Listing::Tables;
            } else if token.is(ENDS_A_LIST) {
                listing = Listing::Nothing;
            } else if !is_comma && !token.is(&["ONLY"]) {
                continue;
            }
            if matches!(listing, Listing::Tables) {
                sources.add_table(&tokens[at + 1..]);
            }
        }
        Ok(sources)
    }

    fn add_item(&mut self, item: &[Located]) {
        let names = item.iter().filter(|token| !token.is(&["AS"]));
        let mut names: Vec<String> = names.filter_map(Located::name).map(String::from).collect();
        let Some(alias) = names.pop() else { return };
        let (column, after) = dotted_name(item);
        let keeps_its_name =
            after.is_none_or(|next| next.is(&["AS"])) && column.last() == Some(&&*alias);
        if !names.is_empty() && !keeps_its_name {
            self.aliases.push((alias, names));
        }
    }

    fn add_table(&mut self, tokens: &[Located]) {
        if tokens
            .first()
            .is_some_and(|first| first.is(&["SELECT", "ONLY", "LATERAL"]))
        {
            return;
        }
        let (parts, _) = dotted_name(tokens);
        let name = parts.join(".");
        if (1..=2).contains(&parts.len()) && !self.tables.contains(&name) {
            self.tables.push(name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_and_renamed_columns_are_found_at_any_depth() {
        let sql = "SELECT o.id AS k, f(a, b) c, d FROM (`s`.`one` o JOIN two ON (s.one.x = 1)), \
                   (SELECT e AS g FROM three) q WHERE x IN (SELECT 1 FROM four) ORDER BY y, z";
        let sources = Sources::of(sql, Engine::MySql).unwrap();
        assert_eq!(sources.tables, ["s.one", "two", "three", "four"]);
        let aliases = sources.aliases.iter();
        let aliases: Vec<_> = aliases
            .map(|(to, from)| format!("{to}={}", from.join(" ")))
            .collect();
        assert_eq!(aliases, ["k=o id", "c=f a b", "g=e"]);
    }
}
