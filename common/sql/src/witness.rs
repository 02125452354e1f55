//! Finds out whether code that Partwise cannot see has rolled a chunk's statements back.
//!
//! A MySQL procedure may run ROLLBACK, or hide a deadlock in a handler, and the statements after it
//! then go on as if nothing had happened. A savepoint would also be lost by a procedure that
//! commits, which loses no row. So a row is written to the ledger beside the statements, and looked
//! for later. One that a procedure has committed may stay until `prune`, and nothing reads it.

use partwise_base::{Context, Result, bail};
use partwise_syntax::{Engine, Statement};
use uuid::Uuid;

use crate::Database;
use crate::ledger::{COLUMNS, TABLE};

/// The `run` and `step` of all these rows; their real run is in `job_identity`. They sort before
/// every other row, since InnoDB's DELETE of a range waits for the row that follows the range.
const RUN: &str = "'0'";
const STEP: i64 = 0;

/// Watches one chunk's statements.
pub struct Witness<'a> {
    run: &'a str,
    /// The statements before which a new row is written.
    places: Vec<usize>,
    /// The ledger, as it is found from wherever the statements go.
    table: String,
    /// The `part` of the row that has not been looked for yet.
    open: Option<i64>,
}

/// Each statement that may roll back needs a row from after the last such statement, which may have
/// committed. For `[UPDATE, CALL, UPDATE, CALL]`, the places are 0 and 2.
fn places(statements: &[Statement]) -> Vec<usize> {
    // Such a statement must come right after the user's own, or it would count our row.
    let reads_row_count = |index: usize| {
        let mut words = statements[index].words();
        index > 0 && words.any(|word| word.eq_ignore_ascii_case("ROW_COUNT"))
    };
    let mut places = Vec::new();
    let mut earliest = 0;
    for (index, statement) in statements.iter().enumerate() {
        if statement.may_end_transaction() {
            // The first statement has nothing before it to undo.
            if index > 0 {
                places.extend((earliest..=index).find(|place| !reads_row_count(*place)));
            }
            earliest = index + 1;
        }
    }
    places
}

/// By its whole key, so that it locks no other.
fn deletion(table: &str, part: impl std::fmt::Display) -> String {
    format!("DELETE FROM {table} WHERE run = {RUN} AND step = {STEP} AND part = {part}")
}

/// Removes the rows that a run has left behind.
pub(crate) async fn delete_leftovers(database: &mut Database, run: &str) -> Result<()> {
    if database.dialect().engine() != Engine::MySql {
        return Ok(());
    }
    let sql = format!("SELECT part FROM {TABLE} WHERE run = {RUN} AND job_identity = '{run}'");
    for row in database.query(&sql).await? {
        database.execute(&deletion(TABLE, &row[0])).await?;
    }
    Ok(())
}

impl<'a> Witness<'a> {
    /// Call it before any of the statements has run. `run` is the run's UUID.
    pub async fn new(
        database: &mut Database,
        run: &'a str,
        statements: &[Statement],
    ) -> Result<Self> {
        let places = places(statements);
        let mut table = TABLE.to_owned();
        if !places.is_empty() && statements.iter().any(Statement::may_change_namespace) {
            let home = database.query("SELECT DATABASE()").await?[0][0].to_string();
            table = format!("{}.{TABLE}", database.dialect().quote(&home));
        }
        Ok(Self {
            run,
            places,
            table,
            open: None,
        })
    }

    /// Call it before each statement, with its index.
    pub async fn before(&mut self, index: usize, database: &mut Database) -> Result<()> {
        if !self.places.contains(&index) {
            return Ok(());
        }
        self.check(database).await?;
        // Random, so that no row of another chunk or try passes for this one.
        let part = (Uuid::new_v4().as_u64_pair().1 >> 1) as i64;
        let Self { run, table, .. } = self;
        let row = format!("({RUN}, {STEP}, {part}, 0, 0, NULL, '{run}', '')");
        let sql = format!("INSERT INTO {table} ({COLUMNS}) VALUES {row}");
        database.transact(&sql).await.at(|| TABLE)?;
        self.open = Some(part);
        Ok(())
    }

    /// Fails if the last row is gone. The caller needs it only after the last statement.
    pub async fn check(&mut self, database: &mut Database) -> Result<()> {
        let Some(part) = self.open.take() else {
            return Ok(());
        };
        let deleted = database.transact(&deletion(&self.table, part)).await;
        if deleted.at(|| TABLE)? != [1] {
            bail!(
                Permanent,
                "a statement has rolled back those before it, as a procedure does that runs \
                 ROLLBACK, or whose handler hides a deadlock; let it raise its error with \
                 RESIGNAL, or roll back to a savepoint of its own. If another procedure has \
                 committed a part of the chunk, undo that before you run again"
            );
        }
        Ok(())
    }
}
