//! What else has to do with a table: the tables that refer to it, and the sessions that write to it.

use partwise_base::Result;
use partwise_data::Value;

use super::Postgres;
use crate::connection::{Connection, instant_of};
use crate::{Children, OpenTransaction, Table, Transactions};

const YES: Value = Value::Bool(true);

/// The table's own number, and those of its partitions or of a view's tables. A query has no own.
fn numbers(table: &Table) -> String {
    let beneath = table.beneath.tables.iter().map(String::as_str);
    beneath.chain(["0"]).collect::<Vec<_>>().join(", ")
}

pub async fn children(database: &mut Postgres, table: &Table) -> Result<Children> {
    // A partition has a copy of each constraint that refers to its parent table.
    let sql = format!(
        "SELECT c.oid, conrelid::regclass::text, child.attname, parent.attname,
                confdeltype NOT IN ('a', 'r'), row_security_active(conrelid)
         FROM pg_constraint c CROSS JOIN unnest(conkey, confkey) WITH ORDINALITY AS k(own, other, place)
         JOIN pg_attribute child ON child.attrelid = conrelid AND child.attnum = own
         JOIN pg_attribute parent ON parent.attrelid = confrelid AND parent.attnum = other
         WHERE confrelid IN ({0}) AND NOT EXISTS (
             SELECT FROM pg_constraint p WHERE p.oid = c.conparentid AND p.confrelid IN ({0}))
         ORDER BY c.oid, place",
        numbers(table)
    );
    let rows = database.query(&sql).await?;
    let hidden = rows.iter().find(|row| row[4] == YES && row[5] == YES);
    let doubt = hidden.map(|row| {
        format!(
            "row-level security on {} may hide children of {} from this account, and a delete would \
             cascade to those; use an account with BYPASSRLS",
            row[1], table.name
        )
    });
    Ok(Children {
        doubt,
        ..Children::of(&rows)
    })
}

/// Every account may see the locks. Only when another's transaction began takes a privilege.
pub async fn open_transactions(database: &mut Postgres, table: &Table) -> Result<Transactions> {
    if database.query("SELECT pg_is_in_recovery()").await? == [[YES]] {
        return Ok(Transactions::Hidden(
            "it is a standby, which does not know the transactions of its primary",
        ));
    }
    // A transaction that has drawn an id holds the sequence until it ends. Autovacuum has no user.
    let sql = format!(
        "SELECT concat(virtualtransaction, ' ', l.pid),
                coalesce('session ' || l.pid || ' (' || usename || ')', 'a prepared transaction'),
                coalesce(bool_or(mode IN ('RowExclusiveLock', 'ShareRowExclusiveLock',
                                          'ExclusiveLock', 'AccessExclusiveLock')
                    AND locktype = 'relation' AND (relation IN ({0}) OR relation IN (
                        SELECT objid FROM pg_depend JOIN pg_sequence ON seqrelid = objid
                        WHERE classid = 'pg_class'::regclass AND refobjid IN ({0})))), false),
                (extract(epoch FROM xact_start) * 1e6)::bigint, l.pid IS NULL,
                coalesce(bool_or(mode = 'RowExclusiveLock'
                    AND relation IN (SELECT seqrelid FROM pg_sequence)), false)

         FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid
         JOIN pg_database d ON d.oid = coalesce(a.datid, l.database)
         WHERE d.datname = current_database() AND virtualtransaction NOT LIKE '%/0'
           AND (l.pid IS NULL OR usesysid IS NOT NULL AND l.pid <> pg_backend_pid())
         GROUP BY virtualtransaction, l.pid, usename, xact_start",
        numbers(table)
    );
    let mut open = Vec::new();
    for row in database.query(&sql).await? {
        let is_writer = row[2] == YES;
        // A prepared transaction can write nothing more.
        if is_writer || row[4] != YES {
            open.push(OpenTransaction {
                id: (row[4] != YES).then(|| row[0].to_string()),
                has_drawn_id: row[5] == YES,
                session: row[1].to_string(),
                is_writer,
                began: instant_of(&row[3]),
            });
        }
    }
    Ok(Transactions::Open(open))
}
