//! How much of its table a `mirror` may delete.

use std::fmt;

use crate::keys::MaxDeletesKey;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MaxDeletes {
    Rows(u64),
    Percent(f64),
}

impl MaxDeletes {
    pub(crate) fn of(key: Option<&MaxDeletesKey>) -> Result<Self, String> {
        let share = match key {
            None => return Ok(Self::Percent(10.0)),
            Some(MaxDeletesKey::Rows(rows)) => return Ok(Self::Rows(*rows)),
            Some(MaxDeletesKey::Share(share)) => share,
        };
        let number = share.trim().strip_suffix('%');
        match number.and_then(|number| number.trim().parse().ok()) {
            Some(percent @ 0.0..=100.0) => Ok(Self::Percent(percent)),
            _ => Err(format!(
                "{share:?} is no share; write \"0%\" to \"100%\", or a number of rows without quotes"
            )),
        }
    }

    /// `rows` is how many the table had.
    pub fn allows(self, deletes: u64, rows: u64) -> bool {
        match self {
            Self::Rows(most) => deletes <= most,
            Self::Percent(percent) => deletes as f64 * 100.0 <= percent * rows as f64,
        }
    }
}

impl fmt::Display for MaxDeletes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rows(rows) => rows.fmt(f),
            Self::Percent(percent) => write!(f, "\"{percent}%\""),
        }
    }
}
