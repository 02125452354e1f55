//! Prints a list a page at a time, so that a long one needs no more memory than a short one.

use serde::Serialize;

use super::arguments::Format;
use super::output::{print, say, table};

pub struct Listing<'a, Item> {
    format: Format,
    names: &'a [&'a str],
    row: fn(&Item) -> Vec<String>,
    /// In JSON, an item is printed once it is known whether a comma follows it.
    last_item: Option<String>,
    is_empty: bool,
}

impl<'a, Item: Serialize> Listing<'a, Item> {
    pub fn new(format: Format, names: &'a [&'a str], row: fn(&Item) -> Vec<String>) -> Self {
        Self {
            format,
            names,
            row,
            last_item: None,
            is_empty: true,
        }
    }

    pub fn add_page(&mut self, items: &[Item]) {
        if items.is_empty() {
            return;
        }
        self.is_empty = false;
        if !self.format.json {
            return print(table(self.names, items.iter().map(self.row).collect()));
        }
        let mut lines = Vec::new();
        for item in items {
            let text = serde_json::to_string_pretty(item).unwrap_or_default();
            let indented = format!("  {}", text.replace('\n', "\n  "));
            lines.push(
                self.last_item
                    .replace(indented)
                    .map_or("[".into(), |last| last + ","),
            );
        }
        print(lines.join("\n"));
    }

    /// `none` is what a person is told of an empty list.
    pub fn finish(self, none: &str) {
        match self.last_item {
            Some(last) => print(last + "\n]"),
            None if self.format.json => print("[]"),
            None if self.is_empty => say(none),
            None => {}
        }
    }

    /// For a list that is one page.
    pub fn print_all(mut self, items: &[Item], none: &str) {
        self.add_page(items);
        self.finish(none);
    }
}
