//! From one cell's text to a value of its field's type.

use partwise_data::{Cell, Column, Family, Kind, Value, calendar, decimal, spelling};
use partwise_job::{FileField, Type};

const NEEDS_A_TYPE: &str = "would be read with a decimal point; give the column a `type`";

/// What a file's numbers may have for a decimal mark.
#[derive(Clone, Copy)]
pub struct Numbers {
    /// The job's word on it.
    pub mark: Option<char>,
    /// Semicolons are how spreadsheets save where the mark is a comma.
    pub has_semicolons: bool,
    pub has_commas: bool,
    /// Whether a number near the top of the file can only be read with a decimal point.
    pub shows_point: bool,
}

impl Numbers {
    /// For numbers that the format itself spells, and not a person.
    pub const POINT: Self = Self::marked(Some('.'));

    pub const fn marked(mark: Option<char>) -> Self {
        Self {
            mark,
            has_semicolons: false,
            has_commas: false,
            shows_point: false,
        }
    }

    /// Refuses `2.000` and `2,000` where nothing says whether that is two or two thousand.
    #[inline]
    fn check(self, text: &str, is_integer: bool) -> Result<(), String> {
        if self.mark.is_some() || self.has_commas {
            return Ok(());
        }
        let doubts_point = is_integer || self.has_semicolons && !self.shows_point;
        let doubts_comma = self.has_semicolons && !self.shows_point;
        if doubts_point && spelling::has_two_meanings(text, '.')
            || doubts_comma && spelling::has_two_meanings(text, ',')
        {
            return Err(
                "has two meanings: its mark may part thousands or begin a fraction; set \
                        decimal = \",\" or \".\" in read"
                    .into(),
            );
        }
        Ok(())
    }

    fn integer(self, text: &str) -> Result<Value, String> {
        self.check(text, true)?;
        let digits = spelling::number(text, self.mark, true)?;
        let value = Cell::Decimal(&digits).as_integer();
        Ok(Value::integer(value.ok_or("is not an integer")?))
    }

    /// The nearest float, as long as that keeps every digit before the point.
    fn float(self, text: &str) -> Result<f64, String> {
        if !text.contains(|letter: char| letter.is_ascii_digit()) {
            return text.parse().map_err(|_| "is not a number".into());
        }
        self.check(text, false)?;
        let digits = spelling::number(text, self.mark, false)?;
        let value: f64 = digits.parse().map_err(|_| "is not a number")?;
        let is = |printed: String| decimal::compare(&printed, &digits).is_eq();
        let is_lost = match value.abs() {
            0.0 => !is("0".into()),
            f64::INFINITY => true,
            // With an exponent, the last digits are not meant to be exact.
            9e15.. => {
                !text.contains(['e', 'E']) && !is(value.to_string()) && !is(format!("{value:.0}"))
            }
            _ => false,
        };
        if is_lost {
            return Err("would be rounded: a float keeps too few digits; use a decimal".into());
        }
        Ok(value)
    }

    /// A field of text that becomes a number later on is read there, with a decimal point.
    fn check_text(self, text: &str, target: Kind) -> Result<(), String> {
        let text = text.trim();
        let has_mark = |mark| spelling::has_two_meanings(text, mark);
        if self.mark == Some(',') && (has_mark('.') || has_mark(',')) {
            return Err(NEEDS_A_TYPE.into());
        }
        self.check(text, target.family() == Family::Integer)
    }
}

/// Whether an empty cell can be a value of the field.
pub fn may_be_empty(field: &FileField) -> bool {
    let takes_text = |kind: Kind| kind.is_text() || kind == Kind::Any;
    field.column.kind() == Type::Text && field.target.is_none_or(takes_text)
}

fn push_text(
    field: &FileField,
    text: &str,
    numbers: Numbers,
    into: &mut Column,
) -> Result<(), String> {
    match field.target.map(|kind| (kind, kind.family())) {
        Some((_, Family::Bytes)) if let Some(bytes) = spelling::bytes(text) => {
            into.push(Cell::Bytes(&bytes));
            return Ok(());
        }
        Some((kind, Family::Integer | Family::Decimal | Family::Float | Family::Money)) => {
            numbers.check_text(text, kind)?
        }
        _ if let Some(kind) = field.later_number => {
            numbers.check_text(text, kind)?;
            // A lookup would take 1,5 for no number, and so for a key that its table lacks.
            if text.contains(',') && spelling::number(text.trim(), numbers.mark, false).is_ok() {
                return Err(NEEDS_A_TYPE.into());
            }
        }
        _ => {}
    }
    into.push(Cell::Text(text));
    Ok(())
}

/// Digits whose last few are the fraction. Their sign may stand after them.
fn push_implied(text: &str, places: u8, into: &mut Column) -> Result<(), String> {
    let signed = match text.strip_suffix('-') {
        Some(digits) => format!("-{digits}").parse(),
        None => text.strip_suffix('+').unwrap_or(text).parse(),
    };
    let units: i128 = signed.map_err(|_| "is not digits alone, as `places` says")?;
    into.push_decimal(|out| decimal::write(out, units, places.into()));
    Ok(())
}

fn push_moment(field: &FileField, text: &str, into: &mut Column) -> Result<(), String> {
    // MySQL's 0000-00-00 goes on as text, which only such a column takes.
    let moment = match spelling::moment(text, field.column.format.as_deref()) {
        Ok(moment) if !text.starts_with("0000-") => moment,
        _ if calendar::time_of_zero_date(text).is_some() => {
            into.push(Cell::Text(text));
            return Ok(());
        }
        other => other?,
    };
    push_as_moment(field, moment, into)
}

pub fn push_as_moment(
    field: &FileField,
    moment: Cell<'_>,
    into: &mut Column,
) -> Result<(), String> {
    into.push(match (moment, field.column.kind()) {
        (Cell::Date(date), Type::Timestamp) => {
            Cell::Timestamp(calendar::midnight(date).ok_or("is too far off")?)
        }
        (Cell::Timestamp(time), Type::Date) if time % calendar::DAY == 0 => {
            Cell::Date(calendar::date_of(time))
        }
        (Cell::Timestamp(_) | Cell::Instant(_), Type::Date) => {
            return Err(
                "has a time of day, which a date would lose; use type = \"timestamp\"".into(),
            );
        }
        _ => moment,
    });
    Ok(())
}

#[inline]
pub fn push(
    field: &FileField,
    text: &str,
    numbers: Numbers,
    into: &mut Column,
) -> Result<(), String> {
    match field.column.kind() {
        Type::Text => push_text(field, text, numbers, into)?,
        Type::Integer => match text.parse() {
            Ok(value) => into.push(Cell::Int(value)),
            Err(_) => match spelling::boolean(text) {
                Some(truth) if field.target == Some(Kind::Flag) => {
                    into.push(Cell::Int(truth.into()))
                }
                _ => into.push(numbers.integer(text)?.cell()),
            },
        },
        Type::Decimal if let Some(places) = field.column.places => {
            push_implied(text, places, into)?
        }
        // As text, these reach a column that has them, and no sum.
        Type::Decimal if decimal::is_special(text) => into.push(Cell::Text(text)),
        Type::Decimal => {
            numbers.check(text, false)?;
            into.push(Cell::Decimal(&spelling::number(text, numbers.mark, false)?));
        }
        Type::Float => into.push(Cell::Float(numbers.float(text)?)),
        Type::Boolean => {
            let truth = spelling::boolean(text).ok_or("is not true or false")?;
            into.push(Cell::Bool(truth));
        }
        Type::Date | Type::Timestamp => push_moment(field, text, into)?,
    }
    Ok(())
}
