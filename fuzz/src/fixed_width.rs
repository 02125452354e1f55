//! Fixed-width files, by characters and by bytes, with and without line ends.

use std::sync::LazyLock;

use partwise_files::Reading;

use crate::{choose, files};

const COLUMNS: &str = "format = 'fixed'
    columns.name = { at = [2, 7] }
    columns.amount = { at = [8, 13], type = 'decimal', places = 2 }
    columns.day = { at = [14, 21], type = 'date' }";

const BANK: &str = "lines = '^6'
    columns.company = { at = [2, 9], above = '^5' }
    trailer.line = '^9'
    trailer.check = { 'count(*)' = { at = [2, 4] }, 'sum(amount)' = { at = [5, 12] } }";

static READINGS: LazyLock<[Reading; 6]> = LazyLock::new(|| {
    let settings = [
        "",
        BANK,
        "length = 21",
        "widths = 'bytes'",
        "widths = 'bytes'\nencoding = 'euc-kr'\nlength = 21",
        "lines = '^6'\ntrim = false",
    ];
    settings.map(|keys| files::reading(&format!("{COLUMNS}\n{keys}")))
});

pub fn check(input: &[u8]) -> bool {
    choose(input, &*READINGS).is_some_and(|(reading, bytes)| files::check(reading, bytes))
}
