//! Holds each pair of columns against the table of conversions, before any row is read.

use partwise_base::{Result, bail};
use partwise_data::{Conversion, Family, Kind};
use partwise_sql::{ColumnInfo, OnMissing, TableTarget, Writer, schema};
use partwise_syntax::Engine;

use crate::Compiler;
use crate::catalogue::Side;
use crate::key_guard::TableChange;
use crate::usage::added_columns;

/// Arrays pass as text, so the database must read each element as strictly as Partwise would.
fn of_elements(from: Kind, to: Kind) -> Conversion {
    match (from.family(), to.family()) {
        (_, Family::Text)
        | (Family::Integer | Family::Float, Family::Decimal)
        | (Family::Date, Family::Timestamp) => Conversion::Whole,
        (Family::Text | Family::Enum, Family::Enum) | (Family::Decimal, Family::Integer) => {
            Conversion::ByRow
        }
        (Family::Text, _) => Conversion::ByDatabase,
        (Family::Float, _) if to == Kind::Float32 => Conversion::ByDatabase,
        (Family::Other | Family::Mac, _) => Conversion::Refused,
        (from, to) if from == to => Conversion::Whole,
        _ => Conversion::Refused,
    }
}

/// Whether a database that is given a value as a literal may store another without an error.
fn may_change_as_literal(from: Kind, to: Kind) -> bool {
    use Kind::{
        Bits, Date, Decimal, Duration, Enum, Flag, Float32, Float64, Instant, Int, Numeric, Time,
        Timestamp,
    };
    match (from, to) {
        (Bits { .. }, Bits { .. }) => false,
        (Bits { .. }, _) => !to.is_text(),
        (Int { .. }, Enum) | (Float64, Float32) => true,
        (Timestamp(_) | Instant(_), Date) => true,
        (
            Timestamp(given) | Instant(given) | Time(given) | Duration(given),
            Timestamp(kept) | Instant(kept) | Time(kept) | Duration(kept),
        ) => given > kept,
        (Decimal(Some((_, given))), Decimal(Some((_, kept)))) => given > kept,
        (Decimal(Some((digits, _))), Numeric(_) | Float64) => digits > f64::DIGITS,
        (Decimal(Some((_, places))), Int { .. } | Flag) => places > 0,
        (Decimal(_) | Numeric(_) | Float32 | Float64, Int { .. } | Flag | Decimal(Some(_))) => true,
        (Decimal(None), Numeric(_)) => true,
        _ => false,
    }
}

/// Whether a column of lengths of time would take a bare number for something other than seconds.
/// MySQL's `TIME` reads 130 as a minute and a half, and `interval hour` as 130 hours.
fn has_own_unit(column: &ColumnInfo) -> bool {
    match (column.kind, &column.narrowing) {
        (Kind::Duration(_), _) => true,
        (Kind::Interval, Some((sized, _))) => !sized.starts_with("interval("),
        _ => false,
    }
}

fn conversion(from: &ColumnInfo, to: &ColumnInfo) -> Conversion {
    let is_same_type = from.base_type == to.base_type;
    match (from.kind, to.kind, from.element.zip(to.element)) {
        (Kind::Array, Kind::Array, Some((from, to))) if !is_same_type => of_elements(from, to),
        (Kind::Other, Kind::Other, _) if !is_same_type => Conversion::Refused,
        (from, _, _) if from.is_number() && has_own_unit(to) => Conversion::Refused,
        (from, to, _) => Conversion::of(from.family(), to.family()),
    }
}

/// SQL for the source's database that turns a value into one which the column takes, as it is
/// most often meant. Text will do where nothing else is usual, since that is read row by row.
fn expression(name: &str, from: Family, to: &ColumnInfo, engine: Engine) -> String {
    use Family::{
        Array, Bytes, Date, Decimal, Float, Integer, Interval, Json, Time, Timestamp, ZonedTime,
    };
    let template = match (from, to.kind.family(), engine) {
        (
            Date | Timestamp | Time | ZonedTime | Interval,
            Integer | Decimal | Float,
            Engine::Postgres,
        ) => "extract(epoch FROM {})",
        (Date | Timestamp, Integer | Decimal | Float, Engine::MySql) => "UNIX_TIMESTAMP({})",
        (Interval, Integer | Decimal | Float, Engine::MySql) => "TIME_TO_SEC({})",
        (Integer | Decimal | Float, Date | Timestamp, Engine::Postgres) => "to_timestamp({})",
        (Integer | Decimal | Float, Date | Timestamp, Engine::MySql) => "FROM_UNIXTIME({})",
        (Integer | Decimal | Float, Date | Timestamp, Engine::Sqlite) => {
            "datetime({}, 'unixepoch')"
        }
        (Integer | Decimal | Float, Time | Interval, Engine::Postgres) => {
            "{} * interval '1 second'"
        }
        (Integer | Decimal | Float, Time | Interval, Engine::MySql) => "SEC_TO_TIME({})",
        (Timestamp, Time | ZonedTime | Interval, _) | (ZonedTime, Interval, _) => {
            "CAST({} AS time)"
        }
        (_, Json, Engine::Postgres) => "to_jsonb({})",
        (_, Json, Engine::MySql) => "JSON_QUOTE(CAST({} AS CHAR))",
        (Json, _, Engine::Postgres) => return format!("{name} #>> '{{}}'"),
        (Json, _, Engine::MySql) => "JSON_UNQUOTE({})",
        (Array, Array, _) => return format!("CAST({name} AS {})", to.type_name),
        (Array, _, _) => "{}[1]",
        (_, Array, Engine::Postgres) => "ARRAY[{}]",
        (Bytes, _, Engine::Postgres) => "convert_from({}, 'UTF8')",
        (_, _, Engine::MySql) => "CAST({} AS CHAR)",
        _ => "CAST({} AS text)",
    };
    template.replace("{}", name)
}

impl Compiler<'_> {
    /// `rows` are the columns that the writer was bound to.
    pub(crate) fn check_conversions(&mut self, rows: &[ColumnInfo], writer: &Writer) -> Result<()> {
        let Writer::Table(target) = writer else {
            return Ok(());
        };
        self.check_target(rows, target)?;
        match &target.on_missing {
            OnMissing::Divert(other) => self.check_target(rows, other),
            _ => Ok(()),
        }
    }

    /// A writer's `sql` is the database's to read. This warns where an INSERT plainly puts a column
    /// of the rows into one that may not keep it.
    pub(crate) fn warn_of_literals(&mut self, rows: &[ColumnInfo], change: &TableChange) {
        for insertion in change.effect.insertion.iter() {
            for (name, origin) in insertion.given.iter().zip(&insertion.origins) {
                let from = origin
                    .as_ref()
                    .and_then(|(origin, _)| schema::position(rows, origin));
                if let Some((from, to)) = from.map(|at| &rows[at]).zip(change.table.find(name))
                    && may_change_as_literal(from.kind, to.kind)
                {
                    self.warn(format!(
                        "`sql` puts :{} into {}.{name}, which is {}; the database may round or \
                         misread it there, where a writer with `table` would convert or reject it",
                        from.name, change.table.name, to.type_name
                    ));
                }
            }
        }
    }

    fn check_target(&mut self, rows: &[ColumnInfo], target: &TableTarget) -> Result<()> {
        let table = &target.change.table.name;
        for (&input, to) in target.inputs.iter().zip(&target.change.columns) {
            let from = &rows[input];
            let place = format!("{table}.{} is {}", to.name, to.type_name);
            match conversion(from, to) {
                Conversion::Whole | Conversion::ByRow => {}
                Conversion::ByDatabase if from.kind.is_number() => self.warn(format!(
                    "{place}, and its values are numbers, which count as seconds; for another \
                     unit, convert them in `select`"
                )),
                Conversion::ByDatabase => self.warn(format!(
                    "{place}, and its values come as text; Partwise leaves reading that to the \
                     database, which may round or respell it"
                )),
                Conversion::Refused => {
                    let advice = self.advice(from, to)?;
                    bail!(
                        Permanent,
                        "{place}, and the step's values for it never fit that; {advice}"
                    )
                }
            }
        }
        Ok(())
    }

    fn advice(&mut self, from: &ColumnInfo, to: &ColumnInfo) -> Result<String> {
        if added_columns(self.step).any(|name| *name == from.name) {
            return Ok("convert them with CAST in a `select` of `process`".into());
        }
        if self.step.source().is_none() {
            return Ok("give the column another `type` in `columns`".into());
        }
        if self.step.only_aggregates() {
            return Ok(
                "convert what they are made of in `select`, or change the column's type".into(),
            );
        }
        let dialect = self.dialect(Side::Source)?;
        let is_plain = from
            .name
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        let name = if is_plain {
            from.name.clone()
        } else {
            dialect.quote(&from.name)
        };
        let sql = expression(&name, from.kind.family(), to, dialect.engine());
        let item = format!("{sql} AS {name}");
        Ok(format!(
            "they are {}, so convert them in `select`, as with {item:?}",
            from.type_name
        ))
    }
}
