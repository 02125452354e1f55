//! A row of the store's answer.

use std::sync::Arc;

use partwise_base::{Result, error};
use partwise_data::Value;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Decode, Postgres, Row, Sqlite, Type};

/// The types that the store's columns have.
pub trait FromValue: Sized {
    fn from_value(value: &Value) -> Option<Self>;
}

macro_rules! from_value {
    ($($type:ty: $variant:ident),+) => {$(
        impl FromValue for $type {
            fn from_value(value: &Value) -> Option<Self> {
                match value {
                    Value::$variant(inner) => Some(inner.to_owned()),
                    _ => None,
                }
            }
        }
    )+};
}

from_value!(i64: Int, String: Text, Vec<u8>: Bytes);

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            _ => T::from_value(value).map(Some),
        }
    }
}

pub enum StoreRow {
    Postgres(PgRow),
    Sqlite(SqliteRow),
    /// With its columns' names.
    Simulated(Arc<[String]>, Vec<Value>),
}

impl StoreRow {
    pub fn get<T>(&self, column: &str) -> Result<T>
    where
        T: FromValue
            + Type<Postgres>
            + Type<Sqlite>
            + for<'r> Decode<'r, Postgres>
            + for<'r> Decode<'r, Sqlite>,
    {
        let value = match self {
            Self::Postgres(row) => row.try_get(column),
            Self::Sqlite(row) => row.try_get_unchecked(column),
            Self::Simulated(names, values) => {
                let place = names.iter().position(|name| name == column);
                let value = place.and_then(|place| T::from_value(&values[place]));
                value.ok_or_else(|| sqlx::Error::ColumnNotFound(column.into()))
            }
        };
        value.map_err(|cause| error!(Permanent, "the state store: {cause}"))
    }

    pub fn int(&self, column: &str) -> Result<i64> {
        self.get(column)
    }

    pub fn flag(&self, column: &str) -> Result<bool> {
        Ok(self.int(column)? > 0)
    }

    pub fn text(&self, column: &str) -> Result<String> {
        self.get(column)
    }

    pub fn json<T: serde::de::DeserializeOwned>(&self, column: &str) -> Result<T> {
        let text: Option<String> = self.get(column)?;
        Ok(serde_json::from_str(text.as_deref().unwrap_or("null"))?)
    }
}
