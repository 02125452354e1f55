//! `move_to`. Each file's new name is noted first, so that a later try and a replay can find it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use partwise_base::{Context, Result, bail, error, failpoint};
use partwise_files::{DraftName, InputFile, Moved, Pattern, in_parallel, move_file, stat};
use partwise_job::{Once, Packing};
use partwise_plan::Sessions;
use partwise_protocol::store::StepFile;

use super::arrivals::some_of;
use super::{Load, Loads};
use crate::step_task::StepTask;

fn folder(task: &StepTask) -> Result<Option<PathBuf>> {
    let move_to = task
        .step()
        .file_read()
        .and_then(|read| read.move_to.as_ref());
    move_to
        .map(|it| task.run.job.output_path(it).at(|| "`move_to`"))
        .transpose()
}

/// Fails if a moved file would still be one of the inbox's.
pub fn check_folder(task: &StepTask, pattern: &Pattern) -> Result<()> {
    let Some(folder) = folder(task)? else {
        return Ok(());
    };
    let Ok(inside) = folder.strip_prefix(&pattern.base) else {
        return Ok(());
    };
    let matches = pattern.matcher()?;
    let is_listed_there =
        |file: &partwise_files::FileEntry| matches(&inside.join(&file.name).to_string_lossy());
    if pattern.list()?.iter().any(is_listed_there) {
        bail!(
            Permanent,
            "files in `move_to` would still match {pattern}; move them out of it"
        );
    }
    Ok(())
}

/// `a.csv.gz` as `a.7.csv.gz`, so that it is still read as what it is.
fn numbered(name: &str, number: &str) -> String {
    let start = name.rfind('/').map_or(0, |slash| slash + 1);
    let unpacked = match Packing::of(&name[start..]) {
        (Some(Packing::Zip), _) => &name[start..],
        (_, unpacked) => unpacked,
    };
    let end = start + unpacked.rfind('.').unwrap_or(unpacked.len());
    format!("{}.{number}{}", &name[..end], &name[end..])
}

/// `reserved` are the names that the run's other files may get.
fn free_name(folder: &Path, name: &str, run: i64, reserved: &BTreeSet<String>) -> Result<String> {
    let mut candidate = name.to_owned();
    let mut tries = 0;
    // A folder or a broken link is no file, but has its name all the same.
    let is_taken =
        |path: PathBuf| Result::<_>::Ok(stat(&path)?.is_some() || path.symlink_metadata().is_ok());
    while is_taken(folder.join(&candidate))? || tries > 0 && reserved.contains(&candidate) {
        tries += 1;
        candidate = match tries {
            1 => numbered(name, &run.to_string()),
            _ => numbered(name, &format!("{run}-{tries}")),
        };
    }
    Ok(candidate)
}

/// The files whose content has no load that is done. Between a run's planning and its resume, one
/// may have been forgotten, or the file that it is a copy of may have been taken away.
async fn not_loaded(
    task: &StepTask,
    inbox: &Pattern,
    files: &[StepFile],
) -> Result<BTreeSet<String>> {
    let Some(once) = task.step().once().filter(|_| task.run.revision > 1) else {
        return Ok(BTreeSet::new());
    };
    let mut unchanged = Vec::new();
    for StepFile { version, .. } in files {
        unchanged.extend(
            inbox
                .stat(&version.name)?
                .filter(|it| it.is_same_version(version)),
        );
    }
    let members = inbox.unpack(unchanged)?;
    let inputs = members.iter().map(|it| InputFile::new(&inbox.base, it));
    let digests = in_parallel(inputs.collect(), |it: InputFile| Ok(it.digests(&[])?.whole)).await?;

    let mut sessions = Sessions::open(&task.run.job, task.step(), &task.notice).await?;
    let mut loads = Loads::new(task.store(), &task.run, task.position)?;
    let known = loads.find_by_digest(&digests, &mut sessions).await?;
    sessions.close().await;
    let mut names = BTreeSet::new();
    for (member, digest) in members.iter().zip(&digests) {
        let name = loads.name_of(&member.name);
        let counts =
            |it: &Load| it.is_done() && (once == Once::Content || it.content().name == name);
        if !known
            .get(digest)
            .is_some_and(|same| same.iter().any(counts))
        {
            names.insert(member.stored_name().to_owned());
        }
    }
    Ok(names)
}

pub async fn move_files(task: &StepTask) -> Result<()> {
    let Some((folder, read)) = folder(task)?.zip(task.step().file_read()) else {
        return Ok(());
    };
    let store = task.store();
    let known = store.step_files(task.row.id).await?;
    let reserved: BTreeSet<String> = known.keys().cloned().collect();
    let mut files: Vec<StepFile> = known.into_values().filter(|it| it.is_to_move).collect();
    let inbox = task.run.job.pattern(&read.files)?;
    let unloaded = not_loaded(task, &inbox, &files).await?;
    files.retain(|file| !unloaded.contains(&file.version.name));
    let warning = |name| format!("{name} is not loaded, and is left for a later run");
    for warning in some_of(unloaded.iter().map(warning).collect()) {
        store.warn(task.row.id, &warning).await?;
    }
    if files.is_empty() {
        return Ok(());
    }
    let to = folder.clone();
    let run = task.run.id.0;
    let choose = move |mut file: StepFile| {
        if file.moved_to.is_none() {
            file.moved_to =
                Some(free_name(&to, &file.version.name, run, &reserved).at(|| "`move_to`")?);
        }
        Ok(file)
    };
    let files = in_parallel(files, choose).await?;
    store.save_files(&task.driving, task.row.id, &files).await?;
    failpoint::reach("before-move")?;

    let run = task.run.uuid.clone();
    let writer = store.env().random_id().simple().to_string();
    let move_one = move |file: StepFile| {
        let to = folder.join(file.moved_to.as_deref().unwrap_or_default());
        let draft = DraftName {
            run: &run,
            writer: &writer,
        };
        let moved = move_file(&inbox.base, &file.version, &to, draft);
        let moved = moved.at(|| format!("moving {} to {}", file.version.name, to.display()))?;
        failpoint::reach("after-move")?;
        Ok((file, moved))
    };
    let mut outcomes = in_parallel(files, move_one).await?;
    let mut warnings = Vec::new();
    for (file, moved) in &mut outcomes {
        file.is_to_move = *moved == Moved::NameIsTaken;
        file.moved_to
            .take_if(|_| matches!(moved, Moved::HasChanged | Moved::NameIsTaken));
        if *moved == Moved::HasChanged {
            warnings.push(format!(
                "{} has changed since it was read, and is not moved",
                file.version.name
            ));
        }
    }
    for warning in some_of(warnings) {
        store.warn(task.row.id, &warning).await?;
    }
    let files: Vec<StepFile> = outcomes.into_iter().map(|(file, _)| file).collect();
    store.save_files(&task.driving, task.row.id, &files).await?;
    match files.iter().find(|file| file.is_to_move) {
        Some(file) => Err(error!(
            Contention,
            "another file has taken the new name of {}", file.version.name
        )),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::numbered;

    #[test]
    fn a_numbered_name_keeps_its_extensions() {
        let names = ["a.csv", "v1.2/2024.01.05.csv.gz", "a.b.zip", "a"];
        let expected = ["a.7.csv", "v1.2/2024.01.05.7.csv.gz", "a.b.7.zip", "a.7"];
        assert_eq!(names.map(|name| numbered(name, "7")), expected);
    }
}
