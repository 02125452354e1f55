//! New tables.

use partwise_data::{Kind, calendar};
use partwise_syntax::Engine;

use super::MySql;
use crate::connection::Connection;
use crate::{ColumnInfo, NewTable};

/// The characters that fit into an index, with some room for a key's other columns.
const INDEXED_CHARACTERS: u32 = 750;
/// All of a row's VARCHARs share 64 KB, so longer ones become TEXT.
const LONGEST_VARCHAR: u32 = 255;

impl MySql {
    fn text_type(&self, column: &ColumnInfo, table: &NewTable) -> String {
        let in_key = INDEXED_CHARACTERS / table.key.len().max(1) as u32;
        let name = match column.kind {
            Kind::Uuid => "char(36)".into(),
            Kind::Padded(Some(length @ ..=LONGEST_VARCHAR)) => format!("char({length})"),
            Kind::Text(Some(length)) if table.is_key(column) => {
                format!("varchar({})", length.min(in_key))
            }
            _ if table.is_key(column) => format!("varchar({in_key})"),
            Kind::Text(Some(length @ ..=LONGEST_VARCHAR)) => format!("varchar({length})"),
            _ => "longtext".into(),
        };
        // The usual collations would take `a`, `A` and `a ` for one key.
        match self.is_mariadb() {
            true => name + " COLLATE utf8mb4_nopad_bin",
            false => name + " COLLATE utf8mb4_0900_bin",
        }
    }

    /// For a column of another MySQL table.
    fn native_type(&self, column: &ColumnInfo) -> Option<String> {
        let collation = column.collation.as_ref()?;
        let dialect = self.dialect();
        let name = match column.kind {
            Kind::Enum => {
                let labels: Vec<String> = column.labels.iter().map(|it| dialect.text(it)).collect();
                format!("{}({})", column.base_type, labels.join(", "))
            }
            Kind::Json => return None,
            _ => column.type_name.clone(),
        };
        Some(format!("{name} COLLATE {}", dialect.quote(collation)))
    }

    fn type_of(&self, column: &ColumnInfo, table: &NewTable) -> String {
        let is_native = table.is_native(column, Engine::MySql);
        if let Some(name) = self.native_type(column).filter(|_| is_native) {
            return name;
        }
        let has_one_offset = calendar::steady_offset(&self.dialect.clock.zone).is_some();
        match column.kind {
            Kind::Bool => "boolean".into(),
            Kind::Flag if is_native && column.type_name != "boolean" => column.type_name.clone(),
            Kind::Flag => "smallint".into(),
            Kind::Int { bits, unsigned } => {
                let name = match bits {
                    ..=8 => "tinyint",
                    9..=16 => "smallint",
                    17..=24 => "mediumint",
                    25..=32 => "int",
                    _ => "bigint",
                };
                format!("{name}{}", if unsigned { " unsigned" } else { "" })
            }
            Kind::BitField(width) => format!("bit({})", width.unwrap_or(64)),
            Kind::Float32 => "float".into(),
            Kind::Float64 => "double".into(),
            Kind::Decimal(Some((digits @ ..=65, places @ ..=30))) => {
                format!("decimal({}, {places})", digits.max(places))
            }
            Kind::Decimal(_) | Kind::Numeric(_) => "decimal(65, 30)".into(),
            Kind::Money { places, .. } => format!("decimal(19, {places})"),
            Kind::Binary {
                length,
                varying: false,
            } => format!("binary({length})"),
            Kind::Binary {
                length,
                varying: true,
            } => format!("varbinary({length})"),
            Kind::Bytes if table.is_key(column) => format!("varbinary({INDEXED_CHARACTERS})"),
            Kind::Bytes => "longblob".into(),
            Kind::Date => "date".into(),
            Kind::Timestamp(digits) => format!("datetime({digits})"),
            // TIMESTAMP ends in 2038, but only it tells apart the hours that the clocks repeat.
            Kind::Instant(digits) if has_one_offset && !is_native => format!("datetime({digits})"),
            Kind::Instant(digits) if column.nullable => format!("timestamp({digits}) NULL"),
            // With no default of its own, it may be given an ON UPDATE too.
            Kind::Instant(digits) => {
                format!("timestamp({digits}) DEFAULT CURRENT_TIMESTAMP({digits})")
            }
            Kind::Time(digits) | Kind::Duration(digits) => format!("time({digits})"),
            // MySQL's own JSON respells a document, and MariaDB's keeps it.
            Kind::Json
                if !table.is_key(column)
                    && (self.is_mariadb() || is_native && column.base_type == "json") =>
            {
                "json".into()
            }
            Kind::Uuid | Kind::Address { .. } if is_native && self.is_mariadb() => {
                column.type_name.clone()
            }
            _ => self.text_type(column, table),
        }
    }

    pub(super) fn table_definition(&self, table: &NewTable) -> String {
        table.statement(&*self.dialect(), |column| match table.numbers(column) {
            true => self.type_of(column, table) + " AUTO_INCREMENT",
            false => self.type_of(column, table),
        })
    }
}
