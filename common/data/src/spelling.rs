//! Names, numbers and dates as people write them. What could mean two things is an error.

use std::borrow::Cow;

use jiff::fmt::strtime;

use crate::calendar::{self, DAY, HOUR};
use crate::{Cell, decimal};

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
    let digits = format!("{:0<point$}", format!("{zeros}{whole}{fraction}"));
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

/// A date, a timestamp or an instant, by a `strftime` format or else in any spelling with one
/// meaning.
pub fn moment(text: &str, format: Option<&str>) -> Result<Cell<'static>, String> {
    let Some(format) = format else {
        return calendar::parse_iso(text).map_or_else(|| free_form(text), Ok);
    };
    let read = || {
        let parsed = strtime::parse(format, text).ok()?;
        if let Ok(instant) = parsed.to_timestamp() {
            return Some(Cell::Instant(calendar::from_instant(instant)));
        }
        parsed
            .to_datetime()
            .ok()
            .map(|time| Cell::Timestamp(calendar::from_civil(time)))
    };
    read()
        .or_else(|| calendar::parse_iso(text))
        .ok_or_else(|| format!("does not match the format {format:?}"))
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

fn free_form(text: &str) -> Result<Cell<'static>, String> {
    const UNKNOWN: &str = "is not a date; give the column a format, such as \"%d/%m/%Y\"";
    let lower = text.to_lowercase();
    let clock_at = lower
        .find(':')
        .and_then(|colon| lower[..colon].rfind([' ', 't']));
    let (date, clock) = clock_at.map_or((&*lower, None), |at| {
        (&lower[..at], Some(lower[at + 1..].trim()))
    });
    let words: Vec<&str> = date
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|w| !w.is_empty())
        .collect();
    let int = |word: &str| word.parse::<u16>().ok().map(i64::from);
    let month = |word: &str| {
        MONTHS
            .iter()
            .position(|name| word.len() >= 3 && name.starts_with(word))
            .map(|index| index as i64 + 1)
    };
    let (year, month, day) = match words[..] {
        [all] if all.len() == 8 => (int(&all[..4]), int(&all[4..6]), int(&all[6..])),
        [y, m, d] if y.len() == 4 && int(y).is_some() => (int(y), month(m).or(int(m)), int(d)),
        [a, b, y] if y.len() == 4 => match (int(a), int(b)) {
            (None, _) => (int(y), month(a), int(b)),
            (_, None) => (int(y), month(b), int(a)),
            // Dots put the day first wherever they are used.
            (Some(d), Some(m)) if date.contains('.') || d > 12 || d == m => {
                (int(y), Some(m), Some(d))
            }
            (Some(m), Some(d)) if d > 12 => (int(y), Some(m), Some(d)),
            _ => {
                return Err(
                    "is ambiguous: day first or month first? Give the column a format, \
                            \"%d/%m/%Y\" or \"%m/%d/%Y\""
                        .into(),
                );
            }
        },
        _ => (None, None, None),
    };
    let date = (|| calendar::checked_days(year?, month?, day?))().ok_or(UNKNOWN)?;
    let Some(clock) = clock else {
        return Ok(Cell::Date(date));
    };
    let half = [("am", 0), ("pm", 12 * HOUR)]
        .into_iter()
        .find(|(word, _)| clock.ends_with(word));
    let time = calendar::parse_clock(half.map_or(clock, |_| clock[..clock.len() - 2].trim()))
        .ok_or(UNKNOWN)?;
    Ok(Cell::Timestamp(
        i64::from(date) * DAY + half.map_or(time, |(_, start)| start + time % (12 * HOUR)),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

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
    fn dates_have_one_reading_or_none() {
        for text in [
            "2024/4/23",
            "23.04.2024",
            "4/23/2024",
            "23-Apr-2024",
            "April 23, 2024",
            "2024년 4월 23일",
        ] {
            assert_eq!(
                moment(text, None).unwrap().to_string(),
                "2024-04-23",
                "{text}"
            );
        }
        assert_eq!(
            moment("4/23/2024 12:05 AM", None).unwrap().to_string(),
            "2024-04-23 00:05:00"
        );
        assert!(
            moment("03/04/2024", None)
                .unwrap_err()
                .contains("ambiguous")
        );
        assert_eq!(
            moment("03/04/2024", Some("%d/%m/%Y")).unwrap().to_string(),
            "2024-04-03 00:00:00"
        );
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
