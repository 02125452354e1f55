//! Multi-row INSERTs that stay within the server's packet.

use partwise_base::{Result, bail};
use partwise_data::Cell;
use sqlx::mysql::MySqlArguments;
use sqlx::{AssertSqlSafe, Executor};

use super::{MySql, codec};
use crate::Dialect;
use crate::connection::{Rows, insert_literals};

/// Values in one prepared INSERT. One size a table keeps the server's statements few.
const VALUES_PER_INSERT: usize = 2048;
/// More than a value takes in a packet, besides its text or bytes.
const BYTES_PER_VALUE: usize = 32;

fn size(rows: &Rows<'_>, row: usize) -> usize {
    let size = |cell| match cell {
        Cell::Text(text) | Cell::Decimal(text) => text.len() + BYTES_PER_VALUE,
        Cell::Bytes(bytes) => bytes.len() + BYTES_PER_VALUE,
        _ => BYTES_PER_VALUE,
    };
    rows.batch.row(row).map(size).sum()
}

impl MySql {
    /// The server would hang up on more, and that would pass for an outage.
    pub(super) fn check_packet(&self, bytes: usize) -> Result<()> {
        let most = self.most_packet_bytes;
        if bytes >= most {
            bail!(
                BadRow,
                "it takes {bytes} bytes to send, and the server's max_allowed_packet is {most}; \
                 raise that"
            );
        }
        Ok(())
    }

    pub(super) async fn insert_rows(&mut self, rows: Rows<'_>, ending: &str) -> Result<()> {
        // As literals, rows may take twice their size.
        let room = self.most_packet_bytes / 4;
        let usual = (VALUES_PER_INSERT / rows.columns.len())
            .max(1)
            .next_power_of_two();
        if rows.batch.bytes() + usual * rows.columns.len() * BYTES_PER_VALUE < room {
            return self.insert_by(usual, rows, ending).await;
        }
        let mut some = rows.clone();
        while some.range.start < rows.range.end {
            let mut bytes = 0;
            let is_past_the_room = |row: &usize| {
                bytes += size(&rows, *row);
                bytes > room
            };
            let start = some.range.start;
            let end = (start..rows.range.end).find(is_past_the_room);
            some.range.end = end.unwrap_or(rows.range.end).max(start + 1);
            // A row that is large by itself goes as it is, in a prepared statement of its own.
            let count = if end == Some(start) { 1 } else { usual };
            self.check_packet(size(&rows, start))?;
            self.insert_by(count, some.clone(), ending).await?;
            some.range.start = some.range.end;
        }
        Ok(())
    }

    /// `count` rows at a time by a prepared statement, and the rest as literals.
    async fn insert_by(&mut self, count: usize, mut rows: Rows<'_>, ending: &str) -> Result<()> {
        let row = format!("({})", vec!["?"; rows.columns.len()].join(","));
        let dialect: &dyn Dialect = &*self.dialect.clone();
        let offset = self.dialect.clock.offset;
        let names = dialect.column_list(rows.columns);
        let sql = format!(
            "INSERT INTO {} ({names}) VALUES {} {ending}",
            rows.table.sql,
            vec![row; count].join(",")
        );
        let bytes = rows.batch.bytes();
        let mut bind = || -> Result<Option<MySqlArguments>> {
            if rows.range.len() < count {
                return Ok(None);
            }
            let mut values = MySqlArguments::default();
            for row in rows.range.by_ref().take(count) {
                for cell in rows.batch.row(row) {
                    codec::bind(cell, offset, &mut values)?;
                }
            }
            Ok(Some(values))
        };
        let mut next = bind()?;
        while let Some(values) = next {
            let classify = self.sending(bytes);
            // The next rows are bound while the server inserts these.
            let insert = self
                .connection
                .execute(sqlx::query_with(AssertSqlSafe(&*sql), values));
            let (inserted, bound) = futures::future::join(insert, async { bind() }).await;
            inserted.map_err(classify)?;
            next = bound?;
        }
        insert_literals(self, dialect, rows, ending).await.map(drop)
    }
}
