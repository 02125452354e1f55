//! `keep`: a pattern that a cell must match whole.

use partwise_base::{Result, error};
use regex::Regex;

pub struct Keep {
    pattern: Regex,
    /// For a pattern that tells no digit from another: whether it matches each number of digits.
    by_length: Vec<bool>,
}

impl Keep {
    pub fn new(keep: &str) -> Result<Self> {
        let compile =
            |text: &str| Regex::new(text).map_err(|cause| error!(Permanent, "`keep`: {cause}"));
        let pattern = compile(&format!("^(?:{keep})$"))?;
        let only_counts = compile(r"^(\\d|\[0-9\]|\{[0-9,]+\}|[+*?|()])*$")?.is_match(keep);
        let lengths = (0..32).filter(|_| only_counts);
        Ok(Self {
            by_length: lengths
                .map(|len| pattern.is_match(&"0".repeat(len)))
                .collect(),
            pattern,
        })
    }

    #[inline]
    pub fn matches(&self, text: &str) -> bool {
        match self.by_length.get(text.len()) {
            Some(&matches) if text.bytes().all(|byte| byte.is_ascii_digit()) => matches,
            _ => self.pattern.is_match(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortcut_agrees_with_the_pattern() {
        let counting = [r"\d{3}", r"[0-9]{1,2}|\d{4}", r"(\d\d)+"];
        for pattern in counting.into_iter().chain([r"9\d*", r"[0-8]+", r"\d{2}X?"]) {
            let keep = Keep::new(pattern).unwrap();
            assert_eq!(keep.by_length.is_empty(), !counting.contains(&pattern));
            for text in (0..12_000)
                .step_by(7)
                .flat_map(|n| [format!("{n}"), format!("{n}X")])
            {
                assert_eq!(
                    keep.matches(&text),
                    keep.pattern.is_match(&text),
                    "{pattern} {text}"
                );
            }
        }
    }
}
