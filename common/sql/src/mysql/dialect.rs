//! MySQL's and MariaDB's SQL.

use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::tz::TimeZone;
use partwise_data::calendar::{self, HOUR, SECOND, UNIX_TO_2000};
use partwise_data::{Cell, Kind, clock, decimal};
use partwise_syntax::Engine;

use crate::dialect::{escape_text, is_plain_text, quote_with};
use crate::{Clock, ColumnInfo, Dialect, Traits};

#[derive(Debug)]
pub(crate) struct MySqlDialect {
    pub clock: Clock,
    /// Whether the session is in the job's named zone, rather than at the clock's fixed offset.
    pub follows_zone: bool,
}

/// In a literal, bytes take twice their room as hex, and a third more as base64.
const MOST_BYTES_AS_HEX: usize = 64 << 10;
/// More than any zone's clocks have been put back at once.
const LONGEST_REPEAT: i64 = 3 * HOUR;

pub(super) fn offset_name(seconds: i32) -> String {
    clock::format_offset(i64::from(seconds / 60) * 60 * SECOND)
}

/// Seconds from 1970, with their fraction.
fn unix_time(instant: i64) -> String {
    let mut seconds = String::new();
    decimal::write(&mut seconds, (instant + UNIX_TO_2000).into(), 6);
    seconds
}

fn push_text(text: &str, sql: &mut String) {
    if is_plain_text(text) {
        sql.extend(["'", text, "'"]);
    } else {
        sql.extend(["'", &escape_text(text, "\\0"), "'"]);
    }
}

impl Dialect for MySqlDialect {
    fn traits(&self) -> &'static Traits {
        &Traits {
            engine: Engine::MySql,
            is_a_file: false,
            has_loose_types: false,
            reads_block_writes: false,
            indexes_row_comparisons: false,
            indexes_end_in_primary_key: true,
            upserts_on_any_index: true,
            has_zero_dates: true,
            counts_nothing_in_views: false,
            has_sequences: false,
            has_values_tables: false,
            for_update: " FOR UPDATE",
            defer_flush: None,
            update_alias: "",
            overriding: "",
            long_text: "MEDIUMTEXT",
            table_options: " ENGINE = InnoDB CHARSET = utf8mb4",
        }
    }

    fn quote(&self, name: &str) -> String {
        quote_with("`", name)
    }

    fn push_literal(&self, cell: Cell<'_>, sql: &mut String) {
        match cell {
            Cell::Null => sql.push_str("NULL"),
            Cell::Bool(_) | Cell::Int(0..) => _ = write!(sql, "{cell}"),
            // In brackets, or `1-:x` could begin a comment.
            Cell::Int(_) => _ = write!(sql, "({cell})"),
            Cell::Decimal(digits) if decimal::is_plain(digits) => sql.extend(["(", digits, ")"]),
            Cell::Float(value) if value.is_finite() => _ = write!(sql, "({value:e})"),
            Cell::Bytes(bytes) if bytes.len() > MOST_BYTES_AS_HEX => {
                sql.extend(["FROM_BASE64('", &BASE64_STANDARD.encode(bytes), "')"])
            }
            Cell::Bytes(bytes) => sql.extend(["x'", &hex::encode(bytes), "'"]),
            Cell::Text(text) => push_text(text, sql),
            Cell::Instant(time) if !calendar::is_infinite(time) => {
                let local = time.saturating_add(i64::from(self.clock.offset) * SECOND);
                push_text(&Cell::Timestamp(local).to_string(), sql);
            }
            _ => push_text(&cell.to_string(), sql),
        }
    }

    /// Beside MySQL's own JSON, text would be taken for a JSON string, and equal no document.
    fn comparand_type<'c>(&self, column: &'c ColumnInfo) -> Option<&'c str> {
        (column.base_type == "json").then_some("JSON")
    }

    fn comparand(&self, cell: Cell<'_>) -> String {
        <dyn Dialect>::literal(self, cell)
    }

    /// It holds in any session's zone. The server compares TIMESTAMPs as local times, which the
    /// clocks may repeat, so those only lead the index to the place, and seconds from 1970 decide.
    fn compare(&self, column: &str, operator: &str, cell: Cell<'_>) -> Option<String> {
        let zone = &self.clock.zone;
        let Cell::Instant(instant) = cell else {
            return None;
        };
        if *zone == TimeZone::UTC {
            return None;
        }
        let is_repeated = calendar::is_repeated(calendar::to_local(instant, zone), zone);
        let slack = if is_repeated { LONGEST_REPEAT } else { 0 };
        let mut terms = vec![format!(
            "UNIX_TIMESTAMP({column}) {operator} {}",
            unix_time(instant)
        )];
        if !operator.starts_with('<') {
            terms.push(format!(
                "{column} >= FROM_UNIXTIME({})",
                unix_time(instant - slack)
            ));
        }
        if !operator.starts_with('>') {
            terms.push(format!(
                "{column} <= FROM_UNIXTIME({})",
                unix_time(instant + slack)
            ));
        }
        Some(terms.join(" AND "))
    }

    fn zone_switch(&self, offset: Option<i32>) -> Option<(String, String)> {
        let set = |zone: &str| format!("SET time_zone = {}", <dyn Dialect>::text(self, zone));
        self.follows_zone.then(|| {
            let offset = offset_name(offset.unwrap_or(self.clock.offset));
            (set(&offset), set(self.clock.zone_name()))
        })
    }

    fn comparable(&self, value: &str, column: &ColumnInfo) -> String {
        match column.kind {
            Kind::Enum => {
                let labels = column
                    .labels
                    .iter()
                    .map(|label| <dyn Dialect>::text(self, label));
                format!("FIELD({value}, {})", labels.collect::<Vec<_>>().join(", "))
            }
            Kind::Text(_) | Kind::Padded(_) | Kind::Uuid => {
                format!("CAST(CONVERT({value} USING utf8mb4) AS BINARY)")
            }
            _ => value.into(),
        }
    }

    /// MySQL has no partial indexes.
    fn on_conflict(&self, key: &[String], _: Option<&str>, assignments: &[String]) -> String {
        if assignments.is_empty() {
            format!("ON DUPLICATE KEY UPDATE {0} = {0}", key[0])
        } else {
            format!("ON DUPLICATE KEY UPDATE {}", assignments.join(", "))
        }
    }

    fn existing(&self, column: &str) -> String {
        column.into()
    }

    fn proposed(&self, column: &str) -> String {
        format!("VALUES({column})")
    }

    fn add(&self, left: &str, right: &str, _: Kind) -> String {
        format!("{left} + {right}")
    }

    fn respelled(&self, literal: &str, column: &ColumnInfo) -> Option<String> {
        let type_name = match column.kind {
            Kind::Duration(digits) => format!("TIME({digits})"),
            Kind::Address { .. } => column.base_type.clone(),
            Kind::Json if column.base_type == "json" => "JSON".into(),
            _ => return None,
        };
        Some(format!("CAST(CAST({literal} AS {type_name}) AS CHAR)"))
    }

    fn would_change(&self, cell: Cell<'_>, column: &ColumnInfo) -> Option<&'static str> {
        super::storable::would_change(cell, column)
    }
}
