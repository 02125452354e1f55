//! `partwise_checkpoint`: each partition's progress, kept in the database that it writes to, so
//! that a chunk and its checkpoint are one transaction.
//!
//! This file has the table's SQL. What its `progress` means is the protocol's business.

use partwise_base::{Context, Error, Result, bail, failpoint};
use partwise_data::Value;

use crate::{Database, Dialect, witness};

pub const TABLE: &str = "partwise_checkpoint";
/// The `part` of a step's own row, which is called its mark.
const MARK: i64 = -1;
pub(crate) const COLUMNS: &str = "run, step, part, attempt, seq, progress, job_identity, store";

/// One run's rows in the ledger. Its ids are UUIDs of our own making, so they need no escaping.
#[derive(Clone, Copy)]
pub struct Ledger<'a> {
    pub run: &'a str,
    pub identity: &'a str,
    pub store: &'a str,
    /// When the run was created, in milliseconds. Its marks keep this as their `attempt`.
    pub created: i64,
}

/// A partition's row, or a step's mark.
pub struct LedgerRow {
    pub step: i64,
    pub part: i64,
    pub attempt: i64,
    pub progress: Option<String>,
}

/// When a commit reaches the server's disk, and its synchronous standbys.
#[derive(Clone, Copy, PartialEq)]
pub enum Flush {
    /// Before it is answered, and with it all of the session's earlier ones.
    Now,
    /// Until then a crash may undo it, rows and checkpoint alike, so nobody may be told of it.
    Later,
}

fn definition(dialect: &dyn Dialect) -> String {
    let text = dialect.traits().long_text;
    let options = dialect.traits().table_options;
    format!(
        "CREATE TABLE IF NOT EXISTS {TABLE} (run VARCHAR(36) NOT NULL, step BIGINT NOT NULL, \
         part BIGINT NOT NULL, attempt BIGINT NOT NULL, seq BIGINT NOT NULL, progress {text}, \
         job_identity VARCHAR(36) NOT NULL, store VARCHAR(36) NOT NULL, \
         PRIMARY KEY (run, step, part)){options}"
    )
}

/// What an administrator must run for an account that may not create tables.
pub async fn setup(database: &mut Database) -> Result<String> {
    let mut sql = definition(&*database.dialect()) + ";";
    if let Some(account) = database.account().await? {
        sql += &format!(" GRANT SELECT, INSERT, UPDATE, DELETE ON {TABLE} TO {account};");
    }
    Ok(sql)
}

/// Fails for one that an administrator has made in a way that a rollback or a crash would undo.
pub async fn exists(database: &mut Database) -> Result<bool> {
    let Some(table) = database.find_table(TABLE).await? else {
        return Ok(false);
    };
    let is_unlogged = table
        .is_unlogged
        .then(|| "it is unlogged; use ALTER TABLE … SET LOGGED".into());
    if let Some(why) = table.unsafe_because.or(is_unlogged) {
        let name = &database.address().name;
        bail!(
            Permanent,
            "{TABLE} in database {name} cannot keep checkpoints: {why}"
        );
    }
    Ok(true)
}

pub async fn create_if_missing(database: &mut Database) -> Result<()> {
    database.check_writable().await?;
    if exists(database).await? {
        return Ok(());
    }
    let definition = definition(&*database.dialect());
    let Err(cause) = database.execute(&definition).await else {
        return Ok(());
    };
    if cause.is_temporary() {
        return Err(cause);
    }
    // Two steps may race to make it.
    if exists(database).await? {
        return Ok(());
    }
    let setup = setup(database).await?;
    bail!(
        Permanent,
        "cannot create the table {TABLE} in database {}: {cause}. Ask an administrator to \
         run:\n{setup}",
        database.address().name
    )
}

pub(crate) fn list(numbers: impl Iterator<Item = i64>) -> String {
    numbers
        .map(|number| number.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

async fn select(database: &mut Database, condition: &str) -> Result<Vec<LedgerRow>> {
    let sql = format!("SELECT step, part, attempt, progress FROM {TABLE} WHERE {condition}");
    let number = |value: &Value| value.cell().as_integer().unwrap_or_default() as i64;
    let row = |values: &Vec<Value>| LedgerRow {
        step: number(&values[0]),
        part: number(&values[1]),
        attempt: number(&values[2]),
        progress: (values[3] != Value::Null).then(|| values[3].to_string()),
    };
    Ok(database
        .query(&sql)
        .await
        .at(|| TABLE)?
        .iter()
        .map(row)
        .collect())
}

/// When the last runs were created that a state store can account for, in milliseconds.
#[derive(Clone, Copy)]
pub struct KnownUntil {
    /// The last other run of one job and its parameters that the store has.
    pub kept: i64,
    /// The last run of any job that it has pruned.
    pub pruned: i64,
}

async fn first_run(database: &mut Database, condition: &str) -> Result<Option<String>> {
    let found = database
        .query(&format!(
            "SELECT run FROM {TABLE} WHERE {condition} LIMIT 1"
        ))
        .await;
    let found = found.at(|| format!("{TABLE} in database {}", database.address().name))?;
    Ok(found.first().map(|row| row[0].to_string()))
}

impl Ledger<'_> {
    fn of_step(&self, step: i64) -> String {
        format!("run = '{}' AND step = {step}", self.run)
    }

    fn values(&self, step: i64, part: i64, attempt: i64, progress: &str) -> String {
        let Self {
            run,
            identity,
            store,
            ..
        } = self;
        format!("('{run}', {step}, {part}, {attempt}, 0, {progress}, '{identity}', '{store}')")
    }

    fn upsert(dialect: &dyn Dialect, rows: &[String], assignment: String) -> String {
        let key = ["run", "step", "part"].map(String::from);
        format!(
            "INSERT INTO {TABLE} ({COLUMNS}) VALUES {} {}",
            rows.join(", "),
            dialect.on_conflict(&key, None, &[assignment])
        )
    }

    /// A run of the same job and parameters that another state store has left half done.
    pub async fn unfinished_run_of_another_store(
        &self,
        database: &mut Database,
    ) -> Result<Option<String>> {
        let Self {
            identity, store, ..
        } = self;
        let condition = format!("job_identity = '{identity}' AND store <> '{store}' AND seq > 0");
        first_run(database, &condition).await
    }

    /// Another run of the same job, parameters and state store, which that store does not know.
    pub async fn unknown_run(
        &self,
        database: &mut Database,
        KnownUntil { kept, pruned }: KnownUntil,
    ) -> Result<Option<String>> {
        let Self {
            run,
            identity,
            store,
            ..
        } = self;
        // A pruned run may have left its marks, but never a checkpoint.
        let with_checkpoints =
            format!("SELECT run FROM {TABLE} WHERE job_identity = '{identity}' AND seq > 0");
        let condition = format!(
            "job_identity = '{identity}' AND store = '{store}' AND run <> '{run}' \
             AND part = {MARK} AND attempt > {kept} \
             AND (attempt > {pruned} OR run IN ({with_checkpoints}))"
        );
        first_run(database, &condition).await
    }

    /// Whether the database has the ledger, with a mark of any run that was created before this one.
    pub async fn has_earlier_run(&self, database: &mut Database) -> Result<bool> {
        // A receipt, which is no run's, has its inbox in both columns.
        let condition = format!(
            "part = {MARK} AND attempt < {} AND run <> job_identity",
            self.created
        );
        Ok(exists(database).await? && first_run(database, &condition).await?.is_some())
    }

    pub async fn mark(&self, database: &mut Database, step: i64) -> Result<Option<LedgerRow>> {
        let condition = format!("{} AND part = {MARK}", self.of_step(step));
        Ok(select(database, &condition).await?.pop())
    }

    pub async fn partitions(&self, database: &mut Database, step: i64) -> Result<Vec<LedgerRow>> {
        select(
            database,
            &format!("{} AND part > {MARK}", self.of_step(step)),
        )
        .await
    }

    /// Whether the database has the ledger, with anything of the run in it.
    pub async fn is_in(&self, database: &mut Database) -> Result<bool> {
        let condition = format!("run = '{}'", self.run);
        Ok(exists(database).await? && first_run(database, &condition).await?.is_some())
    }

    /// The marks of the run's steps other than these, of which there is at least one.
    pub async fn other_marks(
        &self,
        database: &mut Database,
        steps: &[i64],
    ) -> Result<Vec<LedgerRow>> {
        let steps = list(steps.iter().copied());
        let condition = format!(
            "run = '{}' AND part = {MARK} AND step NOT IN ({steps})",
            self.run
        );
        select(database, &condition).await
    }

    /// Leaves a mark that is there already as it is. Joins the open transaction.
    pub async fn add_mark(&self, database: &mut Database, step: i64, progress: &str) -> Result<()> {
        let dialect = &*database.dialect();
        let row = self.values(step, MARK, self.created, &dialect.text(progress));
        let sql = Self::upsert(dialect, &[row], format!("seq = {TABLE}.seq"));
        database.transact(&sql).await.map(drop).at(|| TABLE)
    }

    /// Joins the open transaction.
    pub async fn set_mark(&self, database: &mut Database, step: i64, progress: &str) -> Result<()> {
        let dialect = &*database.dialect();
        let row = self.values(step, MARK, self.created, &dialect.text(progress));
        let assignment = format!("progress = {}", dialect.proposed("progress"));
        let sql = Self::upsert(dialect, &[row], assignment);
        database.transact(&sql).await.map(drop).at(|| TABLE)
    }

    /// Creates or raises the rows of (part, attempt), which shuts out every lower attempt.
    /// Returns the rows as they are then. It must write even where it raises nothing: only then
    /// does its commit flush what an earlier owner has left to [`Flush::Later`].
    pub async fn fence(
        &self,
        database: &mut Database,
        step: i64,
        parts: &[(i64, i64)],
    ) -> Result<Vec<LedgerRow>> {
        let dialect = &*database.dialect();
        let row = |&(part, attempt): &(i64, i64)| self.values(step, part, attempt, "NULL");
        let rows: Vec<String> = parts.iter().map(row).collect();
        let old = format!("{TABLE}.attempt");
        let new = dialect.proposed("attempt");
        let raise = format!("attempt = CASE WHEN {old} < {new} THEN {new} ELSE {old} END");
        database
            .execute(&Self::upsert(dialect, &rows, raise))
            .await
            .at(|| TABLE)?;

        let numbers = || parts.iter().map(|(part, _)| *part);
        // The ledger's statistics are mostly those of an empty table. Given only the list,
        // PostgreSQL would then read all of the step's rows for every claim.
        let condition = format!(
            "{} AND part BETWEEN {} AND {} AND part IN ({})",
            self.of_step(step),
            numbers().min().unwrap_or_default(),
            numbers().max().unwrap_or_default(),
            list(numbers())
        );
        select(database, &condition).await
    }

    /// Commits the open transaction together with its checkpoint, if the partition's row is still
    /// as this attempt left it.
    pub async fn commit(
        &self,
        database: &mut Database,
        next: &LedgerRow,
        sequence: i64,
        flush: Flush,
    ) -> Result<()> {
        let progress = database
            .dialect()
            .text(next.progress.as_deref().unwrap_or_default());
        let mut update = format!(
            "UPDATE {TABLE} SET seq = {sequence}, progress = {progress} \
             WHERE {} AND part = {} AND attempt = {} AND seq = {}",
            self.of_step(next.step),
            next.part,
            next.attempt,
            sequence - 1,
        );
        if let (Flush::Later, Some(setting)) = (flush, database.dialect().traits().defer_flush) {
            update += &format!("; {setting}");
        }
        if database.transact(&update).await?.first() != Some(&1) {
            return Err(Error::superseded());
        }
        failpoint::reach("before-commit")?;
        let committed = database.commit().await;
        committed.map_err(Error::bad_row_is_permanent)?;
        database.has_unflushed_commits = flush == Flush::Later;
        Ok(())
    }

    /// Flushes the session's commits, of which the last was to this partition. A commit flushes only
    /// if it has written something, so the partition's row is written again.
    pub async fn flush(&self, database: &mut Database, step: i64, part: i64) -> Result<()> {
        let of_step = self.of_step(step);
        let touch = format!("UPDATE {TABLE} SET seq = seq WHERE {of_step} AND part = {part}");
        if database.execute(&touch).await.at(|| TABLE)? != [1] {
            return Err(Error::superseded());
        }
        database.has_unflushed_commits = false;
        Ok(())
    }

    /// The highest partition that has a row, or -1.
    pub async fn highest_part(&self, database: &mut Database, step: i64) -> Result<i64> {
        let sql = format!(
            "SELECT coalesce(max(part), {MARK}) FROM {TABLE} WHERE {}",
            self.of_step(step)
        );
        database.integer(&sql).await.at(|| TABLE)
    }

    /// Takes a number above `known` that no partition has, in the open transaction.
    pub async fn reserve_part(
        &self,
        database: &mut Database,
        step: i64,
        known: i64,
    ) -> Result<i64> {
        database
            .lock(&format!("numbers of {} {step}", self.run))
            .await?;
        let part = self.highest_part(database, step).await?.max(known) + 1;
        let row = self.values(step, part, 0, "NULL");
        let sql = Self::upsert(&*database.dialect(), &[row], format!("seq = {TABLE}.seq"));
        database.transact(&sql).await.at(|| TABLE)?;
        Ok(part)
    }

    /// Removes the rows above `known` that no chunk has committed to, which shuts their owners out.
    pub async fn delete_unused(
        &self,
        database: &mut Database,
        step: i64,
        known: i64,
    ) -> Result<()> {
        let of_step = self.of_step(step);
        let sql = format!("DELETE FROM {TABLE} WHERE {of_step} AND part > {known} AND seq = 0");
        database.execute(&sql).await.map(drop).at(|| TABLE)
    }

    /// Shuts out any owner of a partition above `known`, and counts those that have committed.
    pub async fn work_above(&self, database: &mut Database, step: i64, known: i64) -> Result<i64> {
        self.delete_unused(database, step, known).await?;
        let of_step = self.of_step(step);
        // An empty row may be back by now, from a late fence, and is no work.
        let committed = format!("{of_step} AND part > {known} AND seq > 0");
        let sql = format!("SELECT count(*) FROM {TABLE} WHERE {committed}");
        database.integer(&sql).await.at(|| TABLE)
    }

    /// How many of a step's partitions have a `progress` with this text in it.
    pub async fn count_with(&self, database: &mut Database, step: i64, text: &str) -> Result<i64> {
        let pattern = database.dialect().text(&format!("%{text}%"));
        let sql = format!(
            "SELECT count(*) FROM {TABLE} WHERE {} AND progress LIKE {pattern}",
            self.of_step(step)
        );
        database.integer(&sql).await.at(|| TABLE)
    }

    /// Leaves the step's mark, and the partitions above `highest`. Joins the open transaction.
    pub async fn delete_partitions(
        &self,
        database: &mut Database,
        step: i64,
        highest: i64,
    ) -> Result<()> {
        let sql = format!(
            "DELETE FROM {TABLE} WHERE {} AND part > {MARK} AND part <= {highest}",
            self.of_step(step)
        );
        database.transact(&sql).await.map(drop).at(|| TABLE)
    }

    pub async fn delete_step(&self, database: &mut Database, step: i64) -> Result<()> {
        let sql = format!("DELETE FROM {TABLE} WHERE {}", self.of_step(step));
        database.execute(&sql).await.map(drop).at(|| TABLE)
    }

    pub async fn delete_run(&self, database: &mut Database) -> Result<()> {
        let leftovers = witness::delete_leftovers(database, self.run).await;
        leftovers.at(|| TABLE)?;
        let sql = format!("DELETE FROM {TABLE} WHERE run = '{}'", self.run);
        database.execute(&sql).await.map(drop).at(|| TABLE)
    }
}
