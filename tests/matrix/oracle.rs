//! Whether two values are the same, by the databases' own word. Each prints its value as text, and
//! PostgreSQL reads both texts as one type that is wide enough for either, and compares them.

use std::collections::BTreeMap;

use partwise_data::Family::{self, *};

use super::types::Type;
use crate::support::{Db, Kind};

/// How a pair of values is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    /// As PostgreSQL's type of this name.
    As(&'static str),
    Exactly,
    /// Without trailing spaces, which a CHAR column gives no meaning.
    Unpadded,
    AsBytes,
}

fn is_padded(column: &Type) -> bool {
    column.sql.to_lowercase().starts_with("char")
}

fn is_bytes(column: &Type) -> bool {
    column.family == Bytes || column.sql == "BLOB"
}

pub fn reading(from: &Type, to: &Type) -> Reading {
    let either = |family: Family| from.family == family || to.family == family;
    let is_number = |family| matches!(family, Boolean | Integer | Decimal | Float | Money | Bits);
    let is_single = |column: &Type| matches!(column.sql, "real" | "FLOAT");
    let is_uuid_as_bytes = to.sql == "BINARY(16)" && !is_bytes(from);
    match () {
        _ if is_uuid_as_bytes || to.family == Uuid => Reading::As("uuid"),
        _ if is_bytes(from) || to.family == Bytes => Reading::AsBytes,
        _ if either(Uuid) => Reading::As("uuid"),
        _ if to.family == Bits && matches!(from.family, Text | Enum | Any) => Reading::As("bits"),
        _ if to.family == Any && matches!(from.family, Text | Enum | Any | Json) => {
            Reading::As("loosely")
        }
        _ if is_single(from) && to.family == Float => Reading::As("real"),
        _ if is_number(to.family) => Reading::As("number"),
        _ if from.family == Bits => Reading::Exactly,
        _ if is_number(from.family) && to.family == Interval => Reading::As("seconds"),
        _ if is_number(from.family) => Reading::As("number"),
        _ if either(Date) || either(Timestamp) => Reading::As("timestamptz"),
        _ if either(ZonedTime) => Reading::As("timetz"),
        _ if either(Time) || either(Interval) => Reading::As("interval"),
        _ if either(Address) => Reading::As("inet"),
        _ if either(Mac) => Reading::As("macaddr8"),
        _ if either(Json) => Reading::As("jsonb"),
        _ if from.family == Array && to.family == Array => Reading::As("numeric[]"),
        _ if is_padded(from) || is_padded(to) => Reading::Unpadded,
        _ => Reading::Exactly,
    }
}

/// SQL for a column's value as text, in a spelling that suits the reading.
pub fn printed(db: &Db, name: &str, column: &Type, reading: Reading) -> String {
    let as_hex = reading == Reading::AsBytes;
    let template = match (db.kind, column.family) {
        (Kind::Postgres, Bytes) => "encode({}, 'hex')",
        // A cast to text would drop a char's padding.
        (Kind::Postgres, Text) if as_hex => "encode(convert_to(concat({}), 'UTF8'), 'hex')",
        (Kind::Postgres, _) if as_hex => "encode(convert_to({}::text, 'UTF8'), 'hex')",
        (Kind::Postgres, Text) => "concat({})",
        (Kind::Postgres, Float) if column.sql == "real" => "'single ' || {}::float8",
        (Kind::Postgres, Money) => "{}::numeric::text",
        (Kind::Postgres, Bits) if reading == Reading::As("number") => {
            "(SELECT sum(substr(reverse({}::text), n, 1)::int * 2::numeric ^ (n - 1))::numeric(30)::text \
              FROM generate_series(1, length({})) AS n)"
        }
        (Kind::Postgres, _) => "{}::text",
        (Kind::MySql, Bytes) => "lower(hex({}))",
        (Kind::MySql, _) if as_hex => "lower(hex(CONVERT(CAST({} AS CHAR) USING utf8mb4)))",
        (Kind::MySql, Bits) => "CAST(CAST({} AS UNSIGNED) AS CHAR)",
        // MySQL prints only six digits of a single float.
        (Kind::MySql, Float) if column.sql == "FLOAT" => "concat('single ', CAST({} AS DOUBLE))",
        (Kind::MySql, _) => "CAST({} AS CHAR)",
        (Kind::Sqlite, _) if as_hex => "lower(hex({}))",
        (Kind::Sqlite, _) => {
            "CASE typeof({}) WHEN 'real' THEN 'double ' || format('%!.20g', {}) WHEN 'blob' THEN lower(hex({})) \
             ELSE CAST({} AS TEXT) END"
        }
    };
    format!(
        "CASE WHEN {name} IS NOT NULL THEN {} END",
        template.replace("{}", name)
    )
}

/// Reads text as a type, or else leaves it as it is. `number` is any number, truth or money.
const SAME: &str = r"
    CREATE FUNCTION pg_temp.numbers(given text) RETURNS numeric[] LANGUAGE sql AS $$
        SELECT CASE WHEN given ~* '^\s*(true|false)\s*$' THEN ARRAY[given::boolean::int::numeric]
                    WHEN given ~ '[$]' THEN ARRAY[given::money::numeric]
                    -- A float is its shortest digits, or its exact value.
                    WHEN given LIKE 'single %' THEN ARRAY[substr(given, 8)::float8::real::text::numeric, substr(given, 8)::numeric]
                    WHEN given LIKE 'double %' THEN ARRAY[substr(given, 8)::float8::text::numeric]
                    ELSE ARRAY[given::numeric] END $$;
    CREATE FUNCTION pg_temp.same(a text, b text, type text) RETURNS boolean LANGUAGE plpgsql AS $$
    DECLARE answer boolean;
    BEGIN
        IF a = b THEN RETURN true; END IF;
        IF type = 'number' THEN RETURN pg_temp.numbers(a) && pg_temp.numbers(b); END IF;
        IF type = 'seconds' THEN RETURN extract(epoch FROM b::interval) = ANY (pg_temp.numbers(a)); END IF;
        -- Text is a string of bits, or the number that they make.
        IF type = 'bits' THEN RETURN rtrim(a) = b OR a ~ '^[01]{8}$' AND a::bit(8)::int = b::int OR pg_temp.same(a, b, 'number'); END IF;
        -- SQLite may keep text as a number that prints as that text.
        IF type = 'loosely' THEN RETURN a = substr(b, 8)::float8::text; END IF;
        IF type = 'real' THEN RETURN (pg_temp.numbers(a))[1]::real = (pg_temp.numbers(b))[1]::real; END IF;
        -- MySQL's zero dates are no dates here.
        IF a ~ '^\d{4}-00-00' THEN RETURN left(a, 10) = left(b, 10) AND substr(a, 11) || substr(b, 11) !~ '[1-9]'; END IF;
        EXECUTE format('SELECT %L::%s = %L::%2$s', a, type, b) INTO answer;
        RETURN answer;
    EXCEPTION WHEN data_exception THEN RETURN false;
    END $$;";

/// Pairs of values that should be the same, each under a label for the failure's message.
#[derive(Default)]
pub struct Claims(BTreeMap<String, (String, String, Reading)>);

impl Claims {
    pub fn add(&mut self, label: String, given: &str, found: &str, reading: Reading) {
        self.0.insert(label, (given.into(), found.into(), reading));
    }

    /// The pairs that differ.
    pub fn faults(&self, judge: &Db) -> Vec<String> {
        let quoted = |text: &str| format!("'{}'", text.replace('\'', "''"));
        let mut faults = Vec::new();
        let mut questions = Vec::new();
        for (label, (given, found, reading)) in &self.0 {
            let fault = format!("{label}: {given:?} became {found:?}");
            match reading {
                _ if given == found => {}
                Reading::As(type_name) => {
                    let texts = [&fault, given, found, *type_name].map(quoted);
                    questions.push(format!("({})", texts.join(", ")));
                }
                Reading::Unpadded if given.trim_end_matches(' ') == found.trim_end_matches(' ') => {
                }
                _ => faults.push(fault),
            }
        }
        if !questions.is_empty() {
            faults.extend(judge.rows(&format!(
                "{SAME} SELECT fault FROM (VALUES {}) AS pair(fault, a, b, type) \
                 WHERE pg_temp.same(a, b, type) IS NOT TRUE",
                questions.join(", ")
            )));
        }
        faults
    }
}
