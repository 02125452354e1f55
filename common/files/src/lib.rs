//! Users' files: finding them, and reading CSV records from them.

mod header;
mod pattern;
mod records;

use encoding_rs::Encoding;
pub use header::{Field, Header, guess_names};
pub use pattern::{Pattern, entry};
pub use records::Records;

use crate::job::Read;
use crate::{Result, error};

pub fn encoding(read: &Read) -> Result<&'static Encoding> {
    let stated = read.encoding.as_deref().unwrap_or("utf-8");
    let label = match stated.to_lowercase().replace('_', "-").as_str() {
        "cp949" | "ms949" => "euc-kr",
        "cp932" => "shift_jis",
        "cp936" => "gbk",
        "latin-1" => "latin1",
        "utf-8-sig" => "utf-8",
        _ => stated,
    };
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        error!(
            Usage,
            "{stated:?} is not an encoding; use a name like utf-8, euc-kr, windows-1252 or utf-16"
        )
    })
}

pub fn is_gzip(path: &std::path::Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

pub fn is_tsv(path: &std::path::Path) -> bool {
    path.to_string_lossy()
        .to_lowercase()
        .trim_end_matches(".gz")
        .ends_with(".tsv")
}
