//! `partwise_checkpoint`: each partition's progress, kept in the database that it writes to,
//! so that a chunk and its checkpoint are one transaction.

use std::collections::BTreeMap;

use super::{Database, Dialect};
use crate::progress::Checkpoint;
use crate::store::Run;
use crate::{Class, Context, Error, Result, bail};

pub const TABLE: &str = "partwise_checkpoint";

/// The row of a step itself, which is no partition's.
const MARK: i64 = -1;

pub fn definition(dialect: Dialect) -> String {
    let (text, engine) = if dialect.is_mysql() {
        ("MEDIUMTEXT", " ENGINE = InnoDB CHARSET = utf8mb4")
    } else {
        ("TEXT", "")
    };
    format!(
        "CREATE TABLE IF NOT EXISTS {TABLE} (run VARCHAR(36) NOT NULL, step BIGINT NOT NULL, part BIGINT NOT NULL, \
         attempt BIGINT NOT NULL, seq BIGINT NOT NULL, progress {text}, job_identity VARCHAR(36) NOT NULL, \
         store VARCHAR(36) NOT NULL, PRIMARY KEY (run, step, part)){engine}"
    )
}

/// Makes the table if it is missing, and refuses a run that another store has left half done.
pub async fn prepare(database: &mut Database, run: &Run) -> Result<()> {
    let name = database.address().name.clone();
    let dialect = database.dialect();
    if database.find_table(TABLE).await?.is_none() {
        let created = database.execute(&definition(dialect)).await;
        match created {
            Err(cause) if cause.passes() => return Err(cause),
            // Two steps may race to make it.
            Err(cause) if database.find_table(TABLE).await?.is_none() => bail!(
                Permanent,
                "cannot create the table {TABLE} in database {name}: {cause}. Ask an administrator to run this, and to \
                 grant SELECT, INSERT, UPDATE and DELETE on it:\n{};",
                definition(dialect)
            ),
            _ => {}
        }
    }
    let others = format!(
        "FROM {TABLE} WHERE job_identity = '{}' AND store <> '{}'",
        run.identity, run.store
    );
    let unfinished = database
        .query(&format!("SELECT run {others} AND seq > 0 LIMIT 1"))
        .await;
    if let Some(row) = unfinished
        .at(|| format!("{TABLE} in database {name}"))?
        .pop()
    {
        bail!(
            Permanent,
            "database {name} holds work of an unfinished run of this job, with these parameters, from another state \
             store; starting over would repeat it. Point --state at that store and go on there. If it is lost, undo \
             that work, then run: DELETE FROM {TABLE} WHERE run = '{}';",
            row[0]
        );
    }
    Ok(())
}

pub async fn clear(database: &mut Database, run: &Run) -> Result<()> {
    if database.find_table(TABLE).await?.is_some() {
        database
            .execute(&format!("DELETE FROM {TABLE} WHERE run = '{}'", run.uuid))
            .await?;
    }
    Ok(())
}

pub async fn completed(database: &mut Database, run: &Run, step: i64) -> Result<i64> {
    let done = database.dialect().text(r#"%"position":"done"%"#);
    let sql = format!(
        "SELECT count(*) FROM {TABLE} WHERE run = '{}' AND step = {step} AND progress LIKE {done}",
        run.uuid
    );
    Ok(database.query(&sql).await.at(|| TABLE)?[0][0]
        .cell()
        .as_integer()
        .unwrap_or_default() as i64)
}

/// Shows later processes that this is the database which the step was planned in.
pub async fn mark(database: &mut Database, run: &Run, step: i64) -> Result<()> {
    let sql = raise(database.dialect(), run, step, &[(MARK, 0)]);
    database.execute(&sql).await.map(drop).at(|| TABLE)
}

pub async fn check_mark(database: &mut Database, run: &Run, step: i64) -> Result<()> {
    let sql = format!(
        "SELECT 1 FROM {TABLE} WHERE run = '{}' AND step = {step} AND part = {MARK}",
        run.uuid
    );
    if database.query(&sql).await.at(|| TABLE)?.is_empty() {
        let name = &database.address().name;
        bail!(
            Permanent,
            "database {name} is not the one that the step was planned in; check its URL, or start over with --fresh"
        );
    }
    Ok(())
}

/// Makes the step's other chunks wait until this one ends.
pub async fn take_turn(database: &mut Database, run: &Run, step: i64) -> Result<()> {
    let sql = raise(database.dialect(), run, step, &[(MARK, 0)]);
    database.transact(&sql).await.map(drop).at(|| TABLE)
}

fn raise(dialect: Dialect, run: &Run, step: i64, parts: &[(i64, i64)]) -> String {
    let row = |(part, attempt): &(i64, i64)| {
        format!(
            "('{}', {step}, {part}, {attempt}, 0, '{}', '{}')",
            run.uuid, run.identity, run.store
        )
    };
    let old = format!("{TABLE}.attempt");
    let new = dialect.proposed("attempt");
    let raise = [format!(
        "attempt = CASE WHEN {old} < {new} THEN {new} ELSE {old} END"
    )];
    format!(
        "INSERT INTO {TABLE} (run, step, part, attempt, seq, job_identity, store) VALUES {} {}",
        parts.iter().map(row).collect::<Vec<_>>().join(", "),
        dialect.on_conflict(&["run, step, part".into()], &raise)
    )
}

/// Creates or raises the rows of (partition, attempt), which shuts out every earlier attempt, and
/// returns the checkpoints of those that no later attempt has taken.
pub async fn fence(
    database: &mut Database,
    run: &Run,
    step: i64,
    parts: &[(i64, i64)],
) -> Result<BTreeMap<i64, Checkpoint>> {
    let insert = raise(database.dialect(), run, step, parts);
    database.execute(&insert).await.at(|| TABLE)?;
    let numbers = parts
        .iter()
        .map(|(part, _)| part.to_string())
        .collect::<Vec<_>>()
        .join(", ");
    let select = format!(
        "SELECT part, attempt, progress FROM {TABLE} WHERE run = '{}' AND step = {step} AND part IN ({numbers})",
        run.uuid
    );
    let mut held = BTreeMap::new();
    for row in database.query(&select).await? {
        let [part, attempt] =
            [0, 1].map(|at| row[at].cell().as_integer().unwrap_or_default() as i64);
        if parts.contains(&(part, attempt)) {
            let progress = row[2].to_string();
            held.insert(
                part,
                if progress.is_empty() {
                    Checkpoint::default()
                } else {
                    serde_json::from_str(&progress)?
                },
            );
        }
    }
    Ok(held)
}

/// Commits the transaction together with its checkpoint, if the row is still as this attempt left it.
pub async fn commit(
    database: &mut Database,
    run: &Run,
    step: i64,
    (part, attempt): (i64, i64),
    next: &Checkpoint,
) -> Result<()> {
    let update = format!(
        "UPDATE {TABLE} SET seq = {}, progress = {} WHERE run = '{}' AND step = {step} AND part = {part} \
         AND attempt = {attempt} AND seq = {}",
        next.sequence,
        database.dialect().text(&serde_json::to_string(next)?),
        run.uuid,
        next.sequence - 1,
    );
    if database.transact(&update).await? != [1] {
        return Err(Error::superseded());
    }
    crate::failpoint::reach("before-commit")?;
    database.commit().await.map_err(|cause| match cause.class {
        Class::BadRow => cause.classed(Class::Permanent),
        _ => cause,
    })
}
