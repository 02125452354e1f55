//! Every column type of the three databases, with values at its edges.

use partwise_data::Family::{self, *};

use crate::support::{Db, Kind};

pub struct Type {
    pub sql: &'static str,
    pub family: Family,
    /// Literals. The first is an ordinary value, which any column of a like type has room for.
    pub values: &'static [&'static str],
}

const fn of(sql: &'static str, family: Family, values: &'static [&'static str]) -> Type {
    Type {
        sql,
        family,
        values,
    }
}

pub const POSTGRES_SETUP: &str = "
    CREATE TYPE level AS ENUM ('1', 'low', 'high', 'so so');
    CREATE TYPE pair AS (a int, b text);
    CREATE DOMAIN code AS varchar(3); CREATE DOMAIN short_code AS code;
    CREATE DOMAIN price AS numeric(5,2); CREATE DOMAIN net_price AS price;
    CREATE DOMAIN days AS interval day; CREATE DOMAIN prices AS net_price[];";

/// Text that looks like a value of every other type, well and badly.
#[rustfmt::skip]
const TEXTS: &[&str] = &[
    "'1'", "''", "' '", "'ab  '", "'LOW'", "'low'", "'NULL'", "'=1+1'", "'한😀'", "'a,\"b\"\n|c'",
    "'007'", "'1.005'", "'1e3'", "'12abc'", "'300'", "'true'", "'NaN'", "'2024-02-29'",
    "'2024-02-30'", "'2024-02-29 10:00:00.5'", "'10:00:00.5'", "'10:00:00+09'", "'25:00:00'",
    "'3 days 10:00:00'", "'00000101'", "'10.0.0.0/8'", "'::1'", "'{\"a\": 1}'",
    "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'", "'08:00:2b:01:02:03'",
];
#[rustfmt::skip]
const INTEGERS: &[&str] = &[
    "1", "0", "-1", "2", "24", "101", "128", "256", "2024", "16777217", "9007199254740993",
    "9223372036854775807", "-9223372036854775807",
];
const DOUBLES: &[&str] = &[
    "1",
    "0.1",
    "-1.005",
    "0.123456789012",
    "1e300",
    "1e-300",
    "16777217",
];
const UUID: &str = "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'";

#[rustfmt::skip]
const POSTGRES: &[Type] = &[
    of("boolean", Boolean, &["true", "false"]),
    of("smallint", Integer, &["1", "-32768", "32767"]),
    of("integer", Integer, &["1", "-2147483648", "2147483647"]),
    of("bigint", Integer, INTEGERS),
    of("oid", Integer, &["1", "4294967295"]),
    of("numeric", Decimal, &["1", "1.50", "0.001", "-1200", "'NaN'", "'Infinity'", "123456789012345678901234567890.123456789"]),
    of("net_price", Decimal, &["1", "-999.99", "0.10"]),
    of("real", Float, &["1", "0.1", "-1.25", "3.4028235e38", "'NaN'", "'-Infinity'"]),
    of("double precision", Float, DOUBLES),
    of("money", Money, &["1", "-1234.5", "0.05", "92233720368547758.07"]),
    of("bit(1)", Bits, &["B'1'", "B'0'"]),
    of("bit(8)", Bits, &["B'00000001'", "B'00000101'", "B'11111111'"]),
    of("varbit", Bits, &["B'1'", "B'1010'", "B'100000000'"]),
    of("text", Text, TEXTS),
    of("short_code", Text, &["'1'", "'한글임'", "'a  '"]),
    of("char(5)", Text, &["'1'", "'ab'", "''", "' a b'"]),
    of("name", Text, &["'1'"]),
    of("\"char\"", Text, &["'1'", "'x'"]),
    of("level", Enum, &["'1'", "'high'", "'so so'"]),
    of("bytea", Bytes, &[r"'\x31'", r"'\x'", r"'\x00ff'", r"'\xa0eebc999c0b4ef8bb6d6bb9bd380a11'"]),
    of("date", Date, &["'2024-02-29'", "'0001-01-01'", "'9999-12-31'", "'0044-03-15 BC'", "'12345-01-01'", "'infinity'"]),
    of("timestamp", Timestamp, &["'2024-02-29 10:00'", "'2024-02-29'", "'1969-12-31 23:59:59.999999'", "'0044-03-15 10:00 BC'", "'-infinity'"]),
    of("timestamp(0)", Timestamp, &["'2024-02-29 10:00'"]),
    of("timestamptz", Timestamp, &["'2024-02-29 10:00+09'", "'2040-01-01 00:00:00.5Z'", "'infinity'"]),
    of("time", Time, &["'10:00'", "'24:00'", "'23:59:59.999999'"]),
    of("time(0)", Time, &["'10:00'"]),
    of("timetz", ZonedTime, &["'10:00+00'", "'10:00+09'", "'00:00:00.5-03:30'"]),
    of("interval", Interval, &["'1 day'", "'10:00'", "'-00:00:01.5'", "'3 days 10:00'", "'1 mon -1 day'", "'40 days'"]),
    of("interval(0)", Interval, &["'1 day'"]),
    of("days", Interval, &["'1 day'", "'9 days'"]),
    of("uuid", Uuid, &[UUID]),
    of("inet", Address, &["'::1'", "'10.0.0.1'", "'10.0.0.1/8'", "'2001:db8::/32'"]),
    of("cidr", Address, &["'::1'", "'10.0.0.0/8'"]),
    of("macaddr", Mac, &["'08:00:2b:01:02:03'"]),
    of("macaddr8", Mac, &["'08:00:2b:01:02:03:04:05'"]),
    of("json", Json, &["'1'", "'{\"a\":  [1.50, null]}'", "'\"x\"'", "'null'", "'true'"]),
    of("jsonb", Json, &["'1'", "'{\"a\": 12345678901234567890.5}'"]),
    of("integer[]", Array, &["'{1}'", "'{}'", "'{{1,2},{3,NULL}}'", "'[0:0]={70000}'"]),
    of("numeric[]", Array, &["'{1}'", "'{1.005}'"]),
    of("prices", Array, &["'{1}'", "'{0.10}'"]),
    of("text[]", Array, &["'{1}'", "'{\"a b\",\"\",\"NULL\",NULL}'", "'{abcd}'"]),
    of("varchar(3)[]", Array, &["'{1}'"]),
    of("int4range", Other, &["'[1,5)'", "'empty'"]),
    of("tstzrange", Other, &["'[2024-01-01,)'"]),
    of("point", Other, &["'(0.1,2)'"]),
    of("tsvector", Other, &["'a b'"]),
    of("xml", Other, &["'<a>b</a>'"]),
    of("pair", Other, &["'(1,\"a,b\")'"]),
];

#[rustfmt::skip]
const MYSQL: &[Type] = &[
    of("BOOLEAN", Integer, &["1", "0", "2"]),
    of("TINYINT UNSIGNED", Integer, &["1", "255"]),
    of("SMALLINT", Integer, &["1", "-32768"]),
    of("MEDIUMINT", Integer, &["1", "-8388608"]),
    of("INT(5) UNSIGNED", Integer, &["1", "4294967295"]),
    of("BIGINT", Integer, INTEGERS),
    of("BIGINT UNSIGNED", Integer, &["1", "18446744073709551615"]),
    of("YEAR", Integer, &["2024", "0", "2155"]),
    of("DECIMAL(40,10)", Decimal, &["1", "-0.0000000001", "123456789012345678901234567890.5"]),
    of("DECIMAL(5,2)", Decimal, &["1", "-999.99"]),
    of("FLOAT", Float, &["1", "0.1", "-1.25"]),
    of("DOUBLE", Float, DOUBLES),
    of("DOUBLE(8,2)", Float, &["1", "0.25"]),
    of("BIT(1)", Bits, &["b'1'", "b'0'"]),
    of("BIT(8)", Bits, &["b'1'", "b'1010'", "101", "255"]),
    of("BIT(64)", Bits, &["b'1'", "18446744073709551615"]),
    of("TEXT", Text, TEXTS),
    of("VARCHAR(3)", Text, &["'1'", "'a  '"]),
    of("CHAR(5)", Text, &["'1'", "'ab'", "''"]),
    of("VARCHAR(40) CHARSET latin1", Text, &["'1'", "'é'"]),
    of("ENUM('low','1','high','so so','2')", Enum, &["'1'", "'high'", "'2'"]),
    of("SET('low','1','high')", Enum, &["'1'", "''", "'low,high'"]),
    of("BLOB", Bytes, &["x'31'", "x''", "x'00ff'"]),
    of("VARBINARY(40)", Bytes, &["x'31'", "x'00'"]),
    of("BINARY(16)", Bytes, &["x'a0eebc999c0b4ef8bb6d6bb9bd380a11'"]),
    of("DATE", Date, &["'2024-02-29'", "'1000-01-01'", "'0000-00-00'", "'2024-00-00'"]),
    of("DATETIME", Timestamp, &["'2024-02-29 10:00'", "'9999-12-31 23:59:59'", "'0000-00-00'"]),
    of("DATETIME(6)", Timestamp, &["'2024-02-29 10:00'", "'2024-02-29 00:00:00.000001'"]),
    of("TIMESTAMP(3) NULL", Timestamp, &["'2024-02-29 10:00'", "'1970-01-01 00:00:01.5'", "'0000-00-00'"]),
    of("TIME", Interval, &["'24:00'", "'-838:59:59'", "'10:00'"]),
    of("TIME(6)", Interval, &["'24:00'", "'-00:00:00.000001'"]),
    of("JSON", Json, &["'1'", "'{\"a\": [true]}'"]),
];

#[rustfmt::skip]
const MARIADB_ONLY: &[Type] = &[
    of("UUID", Uuid, &[UUID]),
    of("INET6", Address, &["'::1'", "'2001:db8::ff'"]),
    of("INET4", Address, &["'10.0.0.1'"]),
];

#[rustfmt::skip]
const SQLITE: &[Type] = &[
    of("INTEGER", Integer, INTEGERS),
    of("BOOLEAN", Boolean, &["1", "0"]),
    of("DECIMAL(12,2)", Decimal, &["1", "0.1", "-1234.56"]),
    of("REAL", Float, DOUBLES),
    of("TEXT", Text, TEXTS),
    of("BLOB", Any, &["x'31'", "x'00ff'"]),
    of("DATE", Any, &["'2024-02-29'"]),
    of("DATETIME", Any, &["'2024-02-29 10:00:00'", "'2024-02-29 10:00:00.500000'"]),
    of("UUID", Any, &[UUID]),
];

pub fn types_of(db: &Db) -> Vec<&'static Type> {
    match db.kind {
        Kind::Postgres => POSTGRES.iter().collect(),
        Kind::Sqlite => SQLITE.iter().collect(),
        Kind::MySql if db.is_mariadb() => MYSQL.iter().chain(MARIADB_ONLY).collect(),
        Kind::MySql => MYSQL.iter().collect(),
    }
}
