//! The names that `encoding` takes.

use encoding_rs::Encoding;
use partwise_base::{Result, error};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Charset {
    pub encoding: &'static Encoding,
    /// The highest character that may be written. The web's `ascii` and `latin1` both mean
    /// windows-1252, which is right for reading, but has characters that those two lack.
    pub highest: char,
    /// Whether a written file begins with a byte order mark.
    pub has_mark: bool,
}

impl Charset {
    pub const UTF_8: Self = Self {
        encoding: &encoding_rs::UTF_8_INIT,
        highest: char::MAX,
        has_mark: false,
    };

    /// UTF-8 if none is stated.
    pub(crate) fn named(stated: Option<&str>) -> Result<Self> {
        let stated = stated.unwrap_or("utf-8");
        let name = stated.to_lowercase().replace('_', "-");
        let label = match name.as_str() {
            "cp949" | "ms949" => "euc-kr",
            "cp932" => "shift_jis",
            "cp936" => "gbk",
            "latin-1" => "latin1",
            "utf-8-sig" => "utf-8",
            _ => stated,
        };
        let encoding = Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
            let advice = "use a name like utf-8, euc-kr, windows-1252 or utf-16";
            error!(Usage, "{stated:?} is not an encoding; {advice}")
        })?;
        Ok(Self {
            encoding,
            highest: match name.as_str() {
                "ascii" | "us-ascii" => '\x7f',
                "latin1" | "latin-1" | "iso-8859-1" => '\u{ff}',
                _ => char::MAX,
            },
            has_mark: matches!(name.as_str(), "utf-8-sig" | "utf-16"),
        })
    }
}
