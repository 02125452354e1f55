//! The receipts and notes of steps that have no target database.

use partwise_base::Result;

use super::Store;
use super::link::{Link, StoreRow, args};
use crate::receipts::{
    Change, Changes, Inbox, Receipt, ReceiptRow, Wanted, changed_meanwhile, check_none_is_new,
};

async fn select(link: &mut Link, inbox: &Inbox, wanted: Wanted<'_>) -> Result<Vec<ReceiptRow>> {
    let condition = wanted.condition(["name_key", "content_key", "state", "number"]);
    let sql = format!("SELECT * FROM partwise_receipt WHERE inbox = $1 AND {condition}");
    let receipt = |row: &StoreRow| {
        Ok(ReceiptRow {
            name_key: row.int("name_key")?,
            number: row.int("number")?,
            content_key: row.int("content_key")?,
            version: row.int("version")?,
            state: row.text("state")?,
            text: row.text("receipt")?,
        })
    };
    link.rows(&sql, args![&inbox.0])
        .await?
        .iter()
        .map(receipt)
        .collect()
}

pub(super) async fn change_receipts(link: &mut Link, changes: &Changes) -> Result<()> {
    const IS_AS_SEEN: &str = "inbox = $1 AND name_key = $2 AND number = $3 AND version = $4";
    for change in &changes.list {
        let (Change::Insert(row) | Change::Update(row) | Change::Delete(row)) = change;
        let all = args![
            &changes.inbox.0,
            row.name_key,
            row.number,
            row.version,
            row.content_key,
            &row.state,
            &row.text
        ];
        let (sql, values) = match change {
            Change::Insert(_) => (
                "INSERT INTO partwise_receipt
                     (inbox, name_key, number, version, content_key, state, receipt)
                 VALUES ($1, $2, $3, $4, $5, $6, $7)"
                    .into(),
                &all[..],
            ),
            Change::Update(_) => (
                format!(
                    "UPDATE partwise_receipt
                     SET version = version + 1, content_key = $5, state = $6, receipt = $7
                     WHERE {IS_AS_SEEN}"
                ),
                &all[..],
            ),
            Change::Delete(_) => (
                format!("DELETE FROM partwise_receipt WHERE {IS_AS_SEEN}"),
                &all[..4],
            ),
        };
        if link.execute(&sql, values).await? != 1 {
            return Err(changed_meanwhile());
        }
    }
    Ok(())
}

impl Store {
    pub(crate) async fn receipts(
        &self,
        inbox: &Inbox,
        wanted: Wanted<'_>,
    ) -> Result<Vec<ReceiptRow>> {
        select(&mut self.link().await?, inbox, wanted).await
    }

    pub(crate) async fn apply_changes(&self, changes: &Changes) -> Result<()> {
        let mut link = self.begin().await?;
        change_receipts(&mut link, changes).await?;
        link.commit().await
    }

    /// Forgets the notes that were made before a generation.
    pub(crate) async fn forget_notes(&self, inbox: &Inbox, generation: i64) -> Result<()> {
        let sql = "DELETE FROM partwise_receipt WHERE inbox = $1 AND content_key < $2";
        self.execute(sql, args![&inbox.0, generation])
            .await
            .map(drop)
    }

    /// See `Book::commit`.
    pub(crate) async fn commit_receipts(&self, changes: &Changes, seen: &[Receipt]) -> Result<()> {
        let mut link = self.begin().await?;
        // Planners take turns on the store's one row.
        link.execute("UPDATE partwise_store SET pruned = pruned", &[])
            .await?;
        let mut found = Vec::new();
        for wanted in changes.searches() {
            found.extend(select(&mut link, &changes.inbox, wanted.as_wanted()).await?);
        }
        check_none_is_new(&found, seen)?;
        change_receipts(&mut link, changes).await?;
        link.commit().await
    }
}
