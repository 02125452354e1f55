//! Multi-row INSERTs that stay within the server's packet.

use partwise_base::{Result, bail};
use partwise_data::Cell;

use super::wire::StatementId;
use super::{MySql, values};
use crate::Dialect;
use crate::connection::{Rows, insert_literals};

/// Values in one prepared INSERT. One size a table keeps the server's statements few.
const VALUES_PER_INSERT: usize = 2048;
/// A server takes only so many prepared statements, from all its sessions together.
const MOST_PREPARED: usize = 32;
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

    async fn prepared(&mut self, sql: String) -> Result<StatementId> {
        if let Some((_, statement)) = self.inserts.iter().find(|(known, _)| *known == sql) {
            return Ok(*statement);
        }
        if self.inserts.len() == MOST_PREPARED {
            let (_, oldest) = self.inserts.remove(0);
            self.wire.close_statement(oldest);
        }
        let (statement, _) = self.wire.prepare(&sql).await?;
        self.inserts.push((sql, statement));
        Ok(statement)
    }

    /// `count` rows at a time by a prepared statement, and the rest as literals.
    async fn insert_by(&mut self, count: usize, mut rows: Rows<'_>, ending: &str) -> Result<()> {
        let dialect: &dyn Dialect = &*self.dialect.clone();
        if rows.range.len() >= count {
            let row = format!("({})", vec!["?"; rows.columns.len()].join(","));
            let sql = format!(
                "INSERT INTO {} ({}) VALUES {} {ending}",
                rows.table.sql,
                dialect.column_list(rows.columns),
                vec![row; count].join(",")
            );
            let statement = self.prepared(sql).await?;
            while rows.range.len() >= count {
                let some = rows.range.start..rows.range.start + count;
                rows.range.start = some.end;
                // The server inserts the rows before these meanwhile. Its reply is read, and an
                // error in it returned, before these are sent.
                let values = values::encode(rows.batch, some, self.dialect.clock.offset);
                self.wire.send_execute(statement, &values).await?;
            }
            self.wire.skip_replies().await?;
        }
        insert_literals(self, dialect, rows, ending).await.map(drop)
    }
}
