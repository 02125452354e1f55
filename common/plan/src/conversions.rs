//! Holds each pair of columns against the table of conversions, before any row is read.

use partwise_base::{Result, bail};
use partwise_data::{Conversion, Family, Kind};
use partwise_sql::{ColumnInfo, OnMissing, TableTarget, Writer};
use partwise_syntax::Engine;

use crate::Compiler;
use crate::catalogue::Side;

/// Arrays pass as text, so the database must read each element as strictly as Partwise would.
fn of_elements(from: Kind, to: Kind) -> Conversion {
    match (from.family(), to.family()) {
        (_, Family::Text)
        | (Family::Integer, Family::Decimal)
        | (Family::Date, Family::Timestamp) => Conversion::Whole,
        (Family::Text | Family::Enum, Family::Enum) | (Family::Decimal, Family::Integer) => {
            Conversion::ByRow
        }
        (Family::Text, _) => Conversion::ByDatabase,
        (Family::Float, _) if to == Kind::Float32 => Conversion::Refused,
        (Family::Other | Family::Mac, _) => Conversion::Refused,
        (from, to) if from == to => Conversion::Whole,
        _ => Conversion::Refused,
    }
}

fn conversion(from: &ColumnInfo, to: &ColumnInfo) -> Conversion {
    let is_same_type = from.base_type == to.base_type;
    match (from.kind, to.kind, from.element.zip(to.element)) {
        (Kind::Array, Kind::Array, Some((from, to))) if !is_same_type => of_elements(from, to),
        (Kind::Other, Kind::Other, _) if !is_same_type => Conversion::Refused,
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

    fn check_target(&mut self, rows: &[ColumnInfo], target: &TableTarget) -> Result<()> {
        let table = &target.change.table.name;
        for (&input, to) in target.inputs.iter().zip(&target.change.columns) {
            let from = &rows[input];
            let place = format!("{table}.{} is {}", to.name, to.type_name);
            match conversion(from, to) {
                Conversion::Whole | Conversion::ByRow => {}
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
        if self.step.source().is_none() {
            return Ok("give the column another `type` in `columns`".into());
        }
        if self.step.aggregates() {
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
