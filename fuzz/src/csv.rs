//! CSV with its header, its typed cells and its cuts.

use std::sync::LazyLock;

use partwise_files::Reading;

use crate::{choose, files};

const TEXTS: &str = "columns = { a = {}, b = {} }";
const NUMBERED: &str = "columns = { a = { from = 1 }, b = { from = 2 } }";
const TYPED: &str = "columns = { a = { type = 'integer' }, b = { type = 'decimal' }, \
                     c = { type = 'date' }, d = { type = 'timestamp' }, e = { type = 'boolean' } }";

static READINGS: LazyLock<[Reading; 8]> = LazyLock::new(|| {
    let settings = [
        (TEXTS, ""),
        (TYPED, ""),
        (TEXTS, "trim = false"),
        (TEXTS, r"escape = '\'"),
        (TEXTS, "quote = false"),
        (NUMBERED, "header = false\ndelimiter = ';'"),
        (TEXTS, "encoding = 'euc-kr'"),
        (TYPED, "decimal = ','\nnull = ['-']"),
    ];
    settings.map(|(columns, keys)| files::reading(&format!("format = 'csv'\n{columns}\n{keys}")))
});

pub fn check(input: &[u8]) -> bool {
    choose(input, &*READINGS).is_some_and(|(reading, bytes)| files::check(reading, bytes))
}
