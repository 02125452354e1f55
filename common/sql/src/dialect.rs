//! The fragments of SQL in which the three databases differ.

use std::fmt::Write;

use partwise_data::calendar::{self, SECOND};
use partwise_data::{Cell, decimal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    /// The session runs at this many seconds from UTC, so that no instant is ambiguous.
    MySql {
        offset: i32,
    },
    Sqlite,
}

impl Dialect {
    pub fn of(url: &str, offset: i32) -> Option<Self> {
        Some(match url.split_once(':')?.0 {
            "postgres" | "postgresql" => Self::Postgres,
            "mysql" | "mariadb" => Self::MySql { offset },
            "sqlite" => Self::Sqlite,
            _ => return None,
        })
    }

    pub fn is_mysql(self) -> bool {
        matches!(self, Self::MySql { .. })
    }

    pub fn quote(self, name: &str) -> String {
        // SQLite would read an unknown name in double quotes as text.
        let mark = if self == Self::Postgres { "\"" } else { "`" };
        format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
    }

    pub fn begin(self) -> &'static str {
        match self {
            // A deferred constraint would fail at the commit, where no row can be blamed.
            Self::Postgres => "BEGIN; SET CONSTRAINTS ALL IMMEDIATE",
            Self::MySql { .. } => "BEGIN",
            Self::Sqlite => "BEGIN IMMEDIATE",
        }
    }

    pub fn text(self, text: &str) -> String {
        self.literal(Cell::Text(text))
    }

    pub fn literal(self, cell: Cell<'_>) -> String {
        let mut sql = String::new();
        self.push_literal(cell, &mut sql);
        sql
    }

    /// A literal to compare with a column. PostgreSQL gives an untyped one the column's type.
    pub fn comparand(self, cell: Cell<'_>) -> String {
        match (self, cell) {
            (Self::Postgres, cell) if !cell.is_null() => self.text(&cell.to_string()),
            _ => self.literal(cell),
        }
    }

    pub fn push_literal(self, cell: Cell<'_>, sql: &mut String) {
        let _ = match (cell, self) {
            (Cell::Null, _) => sql.write_str("NULL"),
            (Cell::Bool(_) | Cell::Int(0..), _) => write!(sql, "{cell}"),
            // In brackets, or `1-:x` would begin a comment.
            (Cell::Int(_), _) => write!(sql, "({cell})"),
            (Cell::Decimal(digits), Self::Postgres | Self::MySql { .. })
                if decimal::is_plain(digits) =>
            {
                write!(sql, "({digits})")
            }
            (Cell::Float(value), Self::MySql { .. }) if value.is_finite() => {
                write!(sql, "({value:e})")
            }
            (Cell::Float(value), Self::Sqlite) if !value.is_nan() => {
                sql.write_str(&exact_real(value))
            }
            (Cell::Bytes(bytes), Self::MySql { .. } | Self::Sqlite) => {
                write!(sql, "x'{}'", hex::encode(bytes))
            }
            (Cell::Text(text), _) => return self.push_text(text, sql),
            (Cell::Instant(time), Self::MySql { offset }) if !calendar::is_infinite(time) => {
                write!(
                    sql,
                    "'{}'",
                    Cell::Timestamp(time.saturating_add(i64::from(offset) * SECOND))
                )
            }
            (_, Self::Postgres) => {
                self.push_text(&cell.to_string(), sql);
                sql.write_str(match cell {
                    Cell::Float(_) => "::float8",
                    Cell::Decimal(_) => "::numeric",
                    Cell::Date(_) => "::date",
                    Cell::Timestamp(_) => "::timestamp",
                    Cell::Instant(_) => "::timestamptz",
                    _ => "::bytea",
                })
            }
            _ => return self.push_text(&cell.to_string(), sql),
        };
    }

    fn push_text(self, text: &str, sql: &mut String) {
        if !text.contains(['\'', '\\', '\0']) {
            return sql.extend(["'", text, "'"]);
        }
        let doubled = text.replace('\'', "''");
        let escaped = |nul| doubled.replace('\\', "\\\\").replace('\0', nul);
        let _ = match self {
            Self::Postgres => write!(sql, "E'{}'", escaped("\\000")),
            Self::MySql { .. } => write!(sql, "'{}'", escaped("\\0")),
            Self::Sqlite if text.contains('\0') => {
                write!(sql, "CAST(x'{}' AS TEXT)", hex::encode(text))
            }
            Self::Sqlite => write!(sql, "'{doubled}'"),
        };
    }

    /// Ends an INSERT so that a row whose key is taken changes the row that is there.
    pub fn on_conflict(self, key: &[String], assignments: &[String]) -> String {
        match (self, assignments) {
            (Self::MySql { .. }, []) => format!("ON DUPLICATE KEY UPDATE {0} = {0}", key[0]),
            (Self::MySql { .. }, _) => {
                format!("ON DUPLICATE KEY UPDATE {}", assignments.join(", "))
            }
            (_, []) => format!("ON CONFLICT ({}) DO NOTHING", key.join(", ")),
            _ => format!(
                "ON CONFLICT ({}) DO UPDATE SET {}",
                key.join(", "),
                assignments.join(", ")
            ),
        }
    }

    /// In such an assignment, the value that would have been inserted.
    pub fn proposed(self, column: &str) -> String {
        if self.is_mysql() {
            format!("VALUES({column})")
        } else {
            format!("excluded.{column}")
        }
    }
}

/// SQLite's reading of decimal digits may be a bit off; scaling by powers of two is exact.
fn exact_real(value: f64) -> String {
    if value.is_infinite() {
        return format!("({}9e999)", if value < 0.0 { "-" } else { "" });
    }
    let mut whole = value;
    let mut scaling = String::new();
    while whole.fract() != 0.0 || whole.abs() >= 2f64.powi(62) {
        let large = whole.fract() == 0.0;
        whole = if large {
            whole / 512.0
        } else {
            whole * 2f64.powi(31)
        };
        // Undone in reverse, so that no step on the way is too small to keep its bits.
        scaling.insert_str(0, if large { "*512" } else { "/2147483648" });
    }
    format!("({}*1.0{scaling})", whole as i64)
}
