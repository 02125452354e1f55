//! Finds out whether code that Partwise cannot see has rolled a chunk's statements back.
//!
//! A MySQL procedure may run ROLLBACK, or hide a deadlock in a handler, and the statements after it
//! then go on as if nothing had happened. A savepoint would also be lost by a procedure that
//! commits, which loses no row. So a row is written beside the statements, and looked for later.
//!
//! It is a row of the ledger whose `part` is below every mark's. One that a procedure has committed
//! may stay behind; nothing reads it, and it goes with the run's other rows.

use partwise_base::{Context, Result, bail};
use partwise_syntax::Statement;
use uuid::Uuid;

use crate::Database;
use crate::ledger::{COLUMNS, Ledger, MARK, TABLE};

/// Watches one chunk's statements.
pub struct Witness<'a> {
    ledger: Ledger<'a>,
    step: i64,
    /// The statements before which a new row is written.
    places: Vec<usize>,
    /// The ledger, as it is found from wherever the statements go.
    table: String,
    /// The `part` of the row that has not been looked for yet.
    open: Option<i64>,
}

/// Each statement that may roll back needs a row from after the last such statement, which may have
/// committed. It is written as early as possible, so that `ROW_COUNT()` still tells of the user's
/// own change.
fn places(statements: &[Statement]) -> Vec<usize> {
    let mut places = Vec::new();
    let mut earliest = 0;
    for (index, statement) in statements.iter().enumerate() {
        if statement.may_end_transaction() {
            // The first statement has nothing before it to undo.
            if index > 0 {
                places.push(earliest);
            }
            earliest = index + 1;
        }
    }
    places
}

impl<'a> Witness<'a> {
    /// Call it before any of the statements has run.
    pub async fn new(
        database: &mut Database,
        ledger: Ledger<'a>,
        step: i64,
        statements: &[Statement],
    ) -> Result<Self> {
        let places = places(statements);
        let mut table = TABLE.to_owned();
        if !places.is_empty() && statements.iter().any(Statement::may_change_namespace) {
            let home = database.query("SELECT DATABASE()").await?[0][0].to_string();
            table = format!("{}.{TABLE}", database.dialect().quote(&home));
        }
        Ok(Self {
            ledger,
            step,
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
        let part = MARK - 1 - (Uuid::new_v4().as_u64_pair().0 >> 2) as i64;
        let row = self.ledger.values(self.step, part, 0, "NULL");
        let sql = format!("INSERT INTO {} ({COLUMNS}) VALUES {row}", self.table);
        database.transact(&sql).await.at(|| TABLE)?;
        self.open = Some(part);
        Ok(())
    }

    /// Call it after the last statement. It fails if the row is gone.
    pub async fn check(&mut self, database: &mut Database) -> Result<()> {
        let Some(part) = self.open.take() else {
            return Ok(());
        };
        let of_step = self.ledger.of_step(self.step);
        let table = &self.table;
        let sql = format!("DELETE FROM {table} WHERE {of_step} AND part = {part}");
        if database.transact(&sql).await.at(|| TABLE)? != [1] {
            bail!(
                Permanent,
                "a statement has rolled back those before it, as a procedure does that runs \
                 ROLLBACK, or whose handler hides a deadlock; let it raise its error with \
                 RESIGNAL, or roll back to a savepoint of its own"
            );
        }
        Ok(())
    }
}
