//! A run knows which databases it ran against.
//!
//! A job names a database by a variable, which may point to another tenant's tomorrow. So planning
//! notes each database, and whatever would go on with the run, or call it done, looks again.

use partwise_base::{Notice, Result, bail};
use partwise_job::JobFile;
use partwise_plan::{BoundJob, Sessions};
use partwise_protocol::RunId;
use partwise_protocol::store::{KnownDatabase, Run, Store};
use partwise_sql::{Address, Database};

use crate::step_task::StepTask;

/// What to do about a database that the run only reads, and that looks like another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OtherSource {
    Refuse,
    /// The operator has named the run. A dump that is restored elsewhere looks like another too.
    Accept,
}

async fn describe(database: &mut Database) -> Result<KnownDatabase> {
    Ok(KnownDatabase {
        name: database.address().name.clone(),
        address: database.address().digest(),
        fingerprint: database.fingerprint().await?,
    })
}

/// Before a step commits anything. The first step to use a database speaks for the run.
pub(crate) async fn note(task: &StepTask, sessions: &mut Sessions) -> Result<()> {
    let known = task.store().databases(task.run.id).await?;
    let mut has_other_address = false;
    for database in sessions.all() {
        match known.iter().find(|it| it.name == database.address().name) {
            Some(known) => has_other_address |= known.address != database.address().digest(),
            None => {
                let described = describe(database).await?;
                task.store().note_database(task.run.id, &described).await?;
            }
        }
    }
    // This process may have taken the run over, with variables of its own.
    if has_other_address {
        let file = Some(&task.run.job.file);
        recognize(task.store(), task.run.id, file, OtherSource::Refuse).await?;
    }
    Ok(())
}

/// A database's description as it is now, and whether its ledger has anything of the run.
async fn look(address: &Address, run: &Run, is_target: bool) -> Result<(KnownDatabase, bool)> {
    let mut database = Database::open(address, &Notice::default()).await?;
    let described = describe(&mut database).await?;
    let has_marks = is_target && run.ledger().is_in(&mut database).await?;
    database.close().await;
    Ok((described, has_marks))
}

/// Fails unless the job's databases, as this process finds them, are the run's own, and then
/// notes where they are now. Without `file`, the stored job says where to look. Returns warnings.
pub async fn recognize(
    store: &Store,
    id: RunId,
    file: Option<&JobFile>,
    other_source: OtherSource,
) -> Result<Vec<String>> {
    let run = store.run(id).await?;
    let job = BoundJob {
        file: match file {
            Some(file) => file.clone(),
            None => run
                .clone()
                .with_secrets()
                .unwrap_or(run.clone())
                .job
                .file
                .clone(),
        },
        ..(*run.job).clone()
    };
    let rows = store.steps(id).await?;
    let mut warnings = Vec::new();
    let mut moved = Vec::new();
    for known in store.databases(id).await? {
        let name = &known.name;
        // A process that only submits the run need not know where its databases are.
        let Ok(address) = job.address(name) else {
            continue;
        };
        // Planning leaves a mark in a step's target, which goes wherever that database goes.
        let mut steps = rows.iter().zip(&run.job.job().steps);
        let is_target =
            steps.any(|(row, step)| row.layout.is_some() && step.ledger() == Some(name));
        let is_same_address = address.digest() == known.address;
        let (found, has_marks) = match look(&address, &run, is_target).await {
            Ok(looked) => looked,
            Err(_) if is_same_address => continue,
            Err(cause) => return Err(cause),
        };
        let is_same_fingerprint = found.fingerprint == known.fingerprint;
        let is_same = match is_target {
            // A clone has the fingerprint of its original.
            true => has_marks || is_same_fingerprint && is_same_address,
            false => is_same_fingerprint || is_same_address,
        };
        if !is_same && (is_target || other_source == OtherSource::Refuse) {
            let way_on = if is_target {
                String::new()
            } else {
                format!(" If it is the same one, moved, `partwise resume {id}` goes on there.")
            };
            bail!(
                Permanent,
                "database {name} is not the one that run {id} of this job, with these parameters, \
                 ran against; check its URL. To run the job on another database, give that run a \
                 --key or a parameter of its own.{way_on}"
            );
        }
        if !is_same {
            warnings.push(format!(
                "run {id} began on another database than {name} is now, and goes on with this one"
            ));
        }
        if !is_same_fingerprint || !is_same_address {
            moved.push(found);
        }
    }
    // Only now, since a refusal must leave the run as it was.
    for database in &moved {
        store.note_database(id, database).await?;
    }
    Ok(warnings)
}
