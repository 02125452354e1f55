//! The ledger's rows that belong to a job and not to a run: the receipts of `once`, the marks of
//! `since`, and the notes of a move. They commit with the rows that they tell of.
//!
//! They use the ledger's columns under other meanings, so that no administrator has to alter it:
//! `run` is the inbox, `step` and `part` the receipt's id, `attempt` a digest of the file's
//! content, `seq` the row's version, and `store` its state.

use partwise_base::{Context, Result};
use partwise_data::Value;

use crate::Database;
use crate::ledger::{TABLE, list};

/// So many keys go into one statement.
pub const KEYS_AT_ONCE: usize = 500;

#[derive(Clone, Debug)]
pub struct ReceiptRow {
    pub name_key: i64,
    pub number: i64,
    pub content_key: i64,
    /// Rises with every change.
    pub version: i64,
    pub state: String,
    pub text: String,
}

/// Which of an inbox's rows are wanted.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    Names(&'a [i64]),
    Contents(&'a [i64]),
    /// One of our own words.
    State(&'static str),
    /// The one row with this name's key and the lowest number.
    FirstNamed(i64),
    /// Any one row in a state, which is a word or an id of our own making.
    AnyIn(&'a str),
    All,
}

impl Wanted<'_> {
    /// `columns` are the table's names for the name's key, the content's key, the state and the number.
    pub fn condition(self, columns: [&str; 4]) -> String {
        match self {
            Self::Names(keys) => format!("{} IN ({})", columns[0], list(keys.iter().copied())),
            Self::Contents(keys) => format!("{} IN ({})", columns[1], list(keys.iter().copied())),
            Self::State(word) => format!("{} = '{word}'", columns[2]),
            Self::FirstNamed(key) => {
                format!("{} = {key} ORDER BY {} LIMIT 1", columns[0], columns[3])
            }
            Self::AnyIn(state) => format!("{} = '{state}' LIMIT 1", columns[2]),
            Self::All => "1 = 1".into(),
        }
    }
}

/// A row, and what becomes of it. An update or a deletion holds only if the row is still at its
/// `version`.
#[derive(Clone, Debug)]
pub enum Change {
    Insert(ReceiptRow),
    Update(ReceiptRow),
    Delete(ReceiptRow),
}

/// `inbox` is a UUID of our own making.
pub async fn select(
    database: &mut Database,
    inbox: &str,
    wanted: Wanted<'_>,
) -> Result<Vec<ReceiptRow>> {
    let sql = format!(
        "SELECT step, part, attempt, seq, store, progress FROM {TABLE} WHERE run = '{inbox}' AND {}",
        wanted.condition(["step", "attempt", "store", "part"])
    );
    let number = |value: &Value| value.cell().as_integer().unwrap_or_default() as i64;
    let row = |values: &Vec<Value>| ReceiptRow {
        name_key: number(&values[0]),
        number: number(&values[1]),
        content_key: number(&values[2]),
        version: number(&values[3]),
        state: values[4].to_string(),
        text: values[5].to_string(),
    };
    Ok(database
        .query(&sql)
        .await
        .at(|| TABLE)?
        .iter()
        .map(row)
        .collect())
}

fn statement(database: &Database, inbox: &str, change: &Change) -> String {
    let (Change::Insert(row) | Change::Update(row) | Change::Delete(row)) = change;
    let ReceiptRow {
        name_key,
        number,
        content_key,
        version,
        state,
        ..
    } = row;
    let text = database.dialect().text(&row.text);
    let is_as_seen =
        format!("run = '{inbox}' AND step = {name_key} AND part = {number} AND seq = {version}");
    match change {
        Change::Insert(_) => format!(
            "INSERT INTO {TABLE} (run, step, part, attempt, seq, progress, job_identity, store) \
             VALUES ('{inbox}', {name_key}, {number}, {content_key}, 0, {text}, '{inbox}', '{state}')"
        ),
        Change::Update(_) => format!(
            "UPDATE {TABLE} SET attempt = {content_key}, seq = seq + 1, progress = {text}, \
             store = '{state}' WHERE {is_as_seen}"
        ),
        Change::Delete(_) => format!("DELETE FROM {TABLE} WHERE {is_as_seen}"),
    }
}

/// Joins the open transaction. Returns whether every row was as it had been seen.
pub async fn change(database: &mut Database, inbox: &str, changes: &[Change]) -> Result<bool> {
    for some in changes.chunks(KEYS_AT_ONCE) {
        let statements: Vec<String> = some
            .iter()
            .map(|it| statement(database, inbox, it))
            .collect();
        let counts = database
            .transact(&statements.join("; "))
            .await
            .at(|| TABLE)?;
        if counts.iter().sum::<u64>() != some.len() as u64 {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Deletes the rows of a name's key, or one of them, whether or not they are there. Joins the open
/// transaction.
pub async fn forget(
    database: &mut Database,
    inbox: &str,
    name_key: i64,
    number: Option<i64>,
) -> Result<()> {
    let mut sql = format!("DELETE FROM {TABLE} WHERE run = '{inbox}' AND step = {name_key}");
    sql.extend(number.map(|number| format!(" AND part = {number}")));
    database.transact(&sql).await.map(drop).at(|| TABLE)
}
