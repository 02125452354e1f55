//! Names, numbers and dates as people write them. What could mean two things is an error.

mod moment;

use std::borrow::Cow;

pub use moment::moment;

use crate::decimal;

/// Finds a name: exactly, or else without regard to case and surrounding space.
pub fn position<'a>(
    mut names: impl Iterator<Item = &'a str> + Clone,
    wanted: &str,
) -> Option<usize> {
    names
        .clone()
        .position(|name| name == wanted)
        .or_else(|| names.position(|name| same_name(name, wanted)))
}

pub fn same_name(a: &str, b: &str) -> bool {
    a.trim()
        .chars()
        .flat_map(char::to_lowercase)
        .eq(b.trim().chars().flat_map(char::to_lowercase))
}

pub fn boolean(text: &str) -> Option<bool> {
    let is = |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let yes = is(["true", "t", "yes", "y", "on", "1"]);
    (yes || is(["false", "f", "no", "n", "off", "0"])).then_some(yes)
}

/// `1.5E+3` as plain digits.
pub fn scientific(text: &str) -> Option<String> {
    let (mantissa, exponent) = text.split_once(['e', 'E'])?;
    let (negative, whole, fraction) = decimal::parts(mantissa)?;
    let exponent = exponent
        .parse::<i16>()
        .ok()
        .filter(|e| e.unsigned_abs() <= 400)?;
    let point = whole.len() as isize + isize::from(exponent);
    let zeros = "0".repeat(usize::try_from(1 - point).unwrap_or(0));
    let point = point.max(1) as usize;
    let mut digits = format!("{zeros}{whole}{fraction}");
    // Not by a format's width, which panics above 65,535.
    digits += &"0".repeat(point.saturating_sub(digits.len()));
    let (whole, fraction) = digits.split_at(point);
    Some(
        [
            if negative { "-" } else { "" },
            whole,
            if fraction.is_empty() { "" } else { "." },
            fraction,
        ]
        .concat(),
    )
}

/// The plain digits of a number. `mark` is the decimal mark, if the job states one.
pub fn number(text: &str, mark: Option<char>, integer: bool) -> Result<Cow<'_, str>, String> {
    let point = mark.unwrap_or('.');
    if point == '.' && decimal::is_plain(text) {
        return Ok(text.strip_prefix('+').unwrap_or(text).into());
    }
    let text = text.replace('\u{2212}', "-");
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(&text);
    let (whole, fraction) = unsigned
        .split_once(point)
        .map_or((unsigned, None), |(a, b)| (a, Some(b)));
    let separators = [
        if point == '.' { ',' } else { '.' },
        ' ',
        '\u{a0}',
        '\u{202f}',
        '\'',
        '\u{2019}',
    ];
    let groups: Vec<&str> = whole.split(separators).collect();
    let grouped = groups.len() == 1
        || (1..=3).contains(&groups[0].len())
            && !groups[0].starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3);
    let sign = if text.starts_with('-') { "-" } else { "" };
    let plain = [
        sign,
        &groups.concat(),
        fraction.map_or("", |_| "."),
        fraction.unwrap_or(""),
    ]
    .concat();
    let plain = Some(plain.clone())
        .filter(|p| decimal::is_plain(p))
        .or_else(|| {
            // A spreadsheet shows a long integer as 9.78893E+12, and its last digits are gone.
            scientific(&plain).filter(|_| !integer)
        });
    let lone_comma =
        mark.is_none() && groups.len() == 2 && fraction.is_none() && whole.contains(',');
    match plain {
        Some(_) if grouped && lone_comma && !integer => Err(
            "could have a decimal comma or a thousands separator; set decimal = \",\" or \
                \".\" in read"
                .into(),
        ),
        Some(plain) if grouped => Ok(plain.into()),
        Some(_) if point == '.' && whole.contains(',') => {
            Err("is not a number; for decimal commas, set decimal = \",\" in read".into())
        }
        Some(_) if point == ',' => Err("is not a number with a decimal comma, as read.decimal \
            says"
            .into()),
        _ => Err(if integer {
            "is not an integer"
        } else {
            "is not a number"
        }
        .into()),
    }
}

/// Whether a number's one mark may part thousands or begin a fraction, as in `2.000`.
pub fn has_two_meanings(text: &str, mark: char) -> bool {
    let unsigned = text.trim_start_matches(['-', '+', '\u{2212}']);
    unsigned.split_once(mark).is_some_and(|(before, after)| {
        let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        (1..=3).contains(&before.len())
            && after.len() == 3
            && !before.starts_with('0')
            && is_digits(before)
            && is_digits(after)
    })
}

/// The plain digits of money as PostgreSQL prints it. In any locale, that is with all its places.
pub fn printed_money(text: &str, places: u32) -> Option<String> {
    // A processor may have put another spelling in its place.
    if decimal::is_plain(text) {
        return Some(text.into());
    }
    let mut numbers = text.rsplit(|letter: char| !letter.is_ascii_digit());
    let fraction = numbers.find(|digits| !digits.is_empty())?;
    if places > 0 && fraction.len() != places as usize {
        return None;
    }
    let digits: String = text.chars().filter(char::is_ascii_digit).collect();
    let units: i128 = digits.parse().ok()?;
    let is_negative = text.contains(['-', '(']);
    let mut plain = String::new();
    decimal::write(&mut plain, if is_negative { -units } else { units }, places);
    Some(plain)
}

/// The plain digits of an amount that may have a currency's sign, as in `-$1,234.50`.
pub fn money(text: &str, point: char) -> Option<String> {
    let start = text.find(|letter: char| letter.is_ascii_digit() || letter == point)?;
    let end = text.rfind(|letter: char| letter.is_ascii_digit())? + 1;
    let digits = number(text.get(start..end)?, Some(point), false).ok()?;
    let around = [&text[..start], &text[end..]].concat();
    // Letters may be a currency, but also `k` for thousands or `CR` for credit.
    let is_sign =
        |mark: char| "$-+() ".contains(mark) || !mark.is_ascii() && !mark.is_alphanumeric();
    if !around.chars().all(is_sign) || around.contains('(') != around.contains(')') {
        return None;
    }
    let is_negative = around.contains(['-', '\u{2212}', '(']);
    Some(format!("{}{digits}", if is_negative { "-" } else { "" }))
}

/// Bytes as Partwise and PostgreSQL write them: `\x00ff`.
pub fn bytes(text: &str) -> Option<Vec<u8>> {
    hex::decode(text.strip_prefix("\\x")?).ok()
}

/// Whether it is one of the words by which programs write a missing value.
pub fn may_mean_null(text: &str) -> bool {
    const WORDS: &[&str] = &[
        "\\N", "NULL", "(null)", "NA", "N/A", "#N/A", "n.a.", "<NA>", "NaN", "NaT", "None", "nil",
        "-", "--", "?", ".", "..",
    ];
    WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_may_have_more_digits_than_a_format_can_pad() {
        let digits = "1".repeat(70_000);
        assert_eq!(scientific(&format!("{digits}e1")), Some(digits + "0"));
        let mut small = String::new();
        decimal::write(&mut small, 1, 70_000);
        assert_eq!(small, format!("0.{}1", "0".repeat(69_999)));
    }

    #[test]
    fn numbers_have_one_reading_or_none() {
        for (text, mark, plain) in [
            ("1,234.50", None, "1234.50"),
            ("1.234,5", Some(','), "1234.5"),
            ("\u{2212}1 000", None, "-1000"),
            ("1.5E-3", None, "0.0015"),
            ("1,234", Some('.'), "1234"),
        ] {
            assert_eq!(number(text, mark, false).unwrap(), plain);
        }
        for (text, mark) in [("1,234", None), ("2,6", None), ("2.6", Some(','))] {
            assert!(
                number(text, mark, false).unwrap_err().contains("decimal"),
                "{text}"
            );
        }
        assert!(number("9.78893E+12", None, true).is_err());
    }

    #[test]
    fn no_text_causes_a_panic() {
        let mut runner = proptest::test_runner::TestRunner::new_with_rng(
            proptest::test_runner::Config::with_cases(20_000),
            crate::seeded().new_rng(),
        );
        let check = |text: String| {
            if let Ok(digits) = number(&text, Some(','), false) {
                assert!(decimal::is_plain(&digits), "{text}");
            }
            let _ = moment(&text, None);
            Ok(())
        };
        runner
            .run(&"(2024-01-0)?[0-9.,:/ eEtTZ+é년-]{0,14}(am)?", check)
            .unwrap();
    }
}
