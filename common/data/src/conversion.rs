//! The one table of conversions. Planning refuses by it, and the manual prints it.

use crate::Family::{self, *};

/// What becomes of one family's values in a column of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conversion {
    /// Each value has its like there. It is rejected only if that column is too small for it.
    Whole,
    /// Some values have their like there, and the others are rejected.
    ByRow,
    /// The database reads the value's text in a way that may not be meant, so planning warns.
    ByDatabase,
    Refused,
}

struct Row {
    from: Family,
    name: &'static str,
    /// Besides its own family, text, and a column of no type.
    whole: &'static [Family],
    by_row: &'static [Family],
    by_database: &'static [Family],
}

const fn row(
    from: Family,
    name: &'static str,
    whole: &'static [Family],
    by_row: &'static [Family],
) -> Row {
    Row {
        from,
        name,
        whole,
        by_row,
        by_database: &[],
    }
}

impl Row {
    const fn by_database(mut self, families: &'static [Family]) -> Self {
        self.by_database = families;
        self
    }
}

/// Text is read strictly, as a value of the column's type.
const READ_FROM_TEXT: &[Family] = &[
    Boolean, Integer, Decimal, Float, Money, Bits, Enum, Bytes, Date, Timestamp, Time, ZonedTime,
    Interval, Uuid, Address, Mac, Json,
];

const fn text_row(from: Family, name: &'static str) -> Row {
    row(from, name, &[], READ_FROM_TEXT).by_database(&[Array, Other])
}

/// A number has no unit. PostgreSQL takes it for seconds.
const READ_AS_SECONDS: &[Family] = &[Interval];

#[rustfmt::skip]
const TABLE: &[Row] = &[
    row(Boolean, "boolean", &[Integer, Decimal, Float, Json], &[Bits, Enum]),
    row(Integer, "integer", &[Decimal, Money, Json], &[Boolean, Float, Bits, Enum])
        .by_database(READ_AS_SECONDS),
    row(Decimal, "decimal", &[], &[Boolean, Integer, Float, Money, Bits, Enum, Json])
        .by_database(READ_AS_SECONDS),
    row(Float, "float", &[], &[Boolean, Integer, Decimal, Money, Bits, Enum, Json])
        .by_database(READ_AS_SECONDS),
    row(Money, "money", &[Decimal], &[Integer, Float]),
    row(Bits, "bits", &[], &[Boolean, Integer, Decimal, Float]),
    text_row(Text, "text"),
    text_row(Enum, "enum"),
    row(Bytes, "bytes", &[], &[Text, Uuid]),
    row(Date, "date", &[Timestamp], &[]),
    row(Timestamp, "timestamp", &[], &[Date]),
    row(Time, "time", &[Interval], &[ZonedTime]),
    row(ZonedTime, "time with zone", &[], &[Time]),
    row(Interval, "interval", &[], &[Time, ZonedTime]),
    row(Uuid, "uuid", &[Bytes], &[]),
    row(Address, "IP address", &[], &[]),
    row(Mac, "MAC address", &[], &[]),
    row(Json, "JSON", &[Bytes], &[Boolean, Integer, Decimal, Float]),
    row(Array, "array", &[], &[]),
    row(Other, "any other type", &[Bytes], &[]),
    text_row(Any, "no type"),
];

impl Conversion {
    /// Two arrays, or two unknown types, must also be alike, which their families do not tell.
    pub fn of(from: Family, to: Family) -> Self {
        let Some(row) = TABLE.iter().find(|row| row.from == from) else {
            return Self::Refused;
        };
        if row.by_row.contains(&to) {
            Self::ByRow
        } else if row.by_database.contains(&to) {
            Self::ByDatabase
        } else if row.whole.contains(&to) || [from, Text, Any].contains(&to) {
            Self::Whole
        } else {
            Self::Refused
        }
    }

    /// The table as the manual has it.
    pub fn markdown() -> String {
        let mut text = String::from("| From | Whole into | Row by row into |\n|---|---|---|\n");
        for from in TABLE {
            let list = |wanted: Self| {
                let names: Vec<&str> = TABLE
                    .iter()
                    .filter(|to| !matches!(to.from, Other | Any))
                    .filter(|to| Self::of(from.from, to.from) == wanted)
                    .map(|to| to.name)
                    .collect();
                names.join(", ")
            };
            let whole = list(Self::Whole);
            let by_row = list(Self::ByRow);
            text += &format!("| {} | {whole} | {by_row} |\n", from.name);
        }
        text
    }
}
