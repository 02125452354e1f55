//! Waits for the transactions that could still add a row below a bound.

use std::collections::HashSet;
use std::time::Duration;

use partwise_base::{Notice, Result, Wait};
use partwise_sql::{Database, OpenTransaction, Table, Transactions};
use tokio::time::Instant;

/// Longer than InnoDB keeps its list of transactions.
const POLL: Duration = Duration::from_millis(150);
/// A transaction that has not written to the table may be a report that runs for hours.
const PATIENCE_WITH_OTHERS: Duration = Duration::from_secs(1);

pub enum Waited {
    Seen {
        for_writers: bool,
        /// Those that have not written to the table, and could yet stamp a row with their start.
        others: Vec<OpenTransaction>,
    },
    /// With the reason.
    Blind(&'static str),
}

fn ids<'a>(transactions: impl IntoIterator<Item = &'a OpenTransaction>) -> HashSet<String> {
    transactions
        .into_iter()
        .filter_map(|it| it.id.clone())
        .collect()
}

/// Waits for those that are open now, and for none that begins later. Of those that do not write,
/// only the ones matter that began before `stamped_until`, an instant; for ids it is `None`.
pub async fn wait(
    table: &Table,
    stamped_until: Option<i64>,
    database: &mut Database,
    notice: &Notice,
) -> Result<Waited> {
    let began = Instant::now();
    let mut awaited: Option<HashSet<String>> = None;
    let mut last_others = HashSet::new();
    let mut for_writers = false;
    loop {
        let mut open = match database.open_transactions(table).await? {
            Transactions::Open(open) => open,
            Transactions::Hidden(why) => return Ok(Waited::Blind(why)),
        };
        let present = ids(&open);
        let awaited = awaited.get_or_insert_with(|| present.clone());
        // One that has gone may have become a writer, under another id.
        if !last_others.is_subset(&present) {
            awaited.extend(ids(open.iter().filter(|it| it.is_writer)));
        }
        open.retain(|it| it.id.as_ref().is_none_or(|id| awaited.contains(id)));
        let writes =
            |it: &OpenTransaction| it.is_writer || it.has_drawn_id && stamped_until.is_none();
        let (writers, mut others): (Vec<_>, Vec<_>) = open.into_iter().partition(writes);
        others.retain(|it| {
            stamped_until.is_some_and(|until| it.began.is_none_or(|began| began < until))
        });
        last_others = ids(&others);
        if writers.is_empty() && (others.is_empty() || began.elapsed() >= PATIENCE_WITH_OTHERS) {
            notice.clear();
            return Ok(Waited::Seen {
                for_writers,
                others,
            });
        }
        if let Some(writer) = writers.first() {
            for_writers = true;
            notice.set(Wait::Source, format!(
                "an open writer to end, since its rows may lie below the new mark: {} in database {}",
                writer.session,
                database.address().name
            ));
        }
        tokio::time::sleep(POLL).await;
    }
}
