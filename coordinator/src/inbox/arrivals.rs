//! Which of an inbox's files have arrived whole. An object in a bucket appears only once it has. On
//! a disk nothing proves it, so each sign of an upload leaves the file for a later run.

use std::collections::BTreeMap;
use std::time::Duration;

use partwise_base::{Notice, Result, Wait};
use partwise_data::calendar;
use partwise_files::{FileEntry, Pattern, is_in_a_bucket, open_for_writing};

/// What upload tools call a file until they are done with it.
const TEMPORARY_ENDINGS: [&str; 6] = [
    ".part",
    ".filepart",
    ".partial",
    ".crdownload",
    ".tmp",
    ".uploading",
];
/// So many files are named in warnings.
const MOST_NAMED: usize = 10;

const CHANGING: &str = "is still changing";
const OPEN: &str = "is open for writing";

#[derive(Default)]
pub struct Arrivals {
    pub whole: Vec<FileEntry>,
    /// By name, with the reason.
    pub left: BTreeMap<String, &'static str>,
}

/// How long until every file has been still for `settle`, if none changes again.
fn time_to_wait(files: &[FileEntry], settle: Duration) -> Duration {
    let now = calendar::from_instant(jiff::Timestamp::now());
    let age =
        |file: &FileEntry| Duration::from_micros(now.saturating_sub(file.modified).max(0) as u64);
    settle.saturating_sub(files.iter().map(age).min().unwrap_or(settle))
}

impl Arrivals {
    pub async fn of(pattern: &Pattern, settle: Duration, notice: &Notice) -> Result<Self> {
        let mut files = pattern.list()?;
        let is_on_a_disk = !is_in_a_bucket(&pattern.base);
        let mut arrivals = Self::default();
        let wait = time_to_wait(&files, settle);
        if is_on_a_disk && !wait.is_zero() {
            notice.set(Wait::Source, "new files to be still, as `settle` says");
            tokio::time::sleep(wait).await;
            notice.clear();
            let mut still = Vec::new();
            for file in files {
                match pattern.stat(&file.name)? {
                    Some(now) if now == file => still.push(file),
                    Some(_) => _ = arrivals.left.insert(file.name, CHANGING),
                    None => {}
                }
            }
            files = still;
        }
        let open = if is_on_a_disk && !files.is_empty() {
            open_for_writing()
        } else {
            Default::default()
        };
        // A pattern that asks for such names means them.
        let is_temporary = |name: &str| {
            let has_ending = |ending: &&str| {
                name.to_lowercase().ends_with(ending) && !pattern.to_string().ends_with(ending)
            };
            TEMPORARY_ENDINGS.iter().any(has_ending)
        };
        for file in files {
            let path = || pattern.base.join(&file.name).canonicalize();
            let reason = if file.bytes == 0 {
                "is empty"
            } else if is_temporary(&file.name) {
                "is named as an upload that has not ended"
            } else if !open.is_empty() && path().is_ok_and(|path| open.contains(&path)) {
                OPEN
            } else {
                arrivals.whole.push(file);
                continue;
            };
            arrivals.left.insert(file.name, reason);
        }
        Ok(arrivals)
    }

    /// Leaves the files whose names come after one that is on its way. An empty or a temporary file
    /// holds none back, since it may lie there for ever.
    pub fn keep_order(&mut self) {
        let mut on_their_way = self
            .left
            .iter()
            .filter(|(_, why)| [CHANGING, OPEN].contains(why));
        let Some((first, _)) = on_their_way.next() else {
            return;
        };
        let ahead = self.whole.partition_point(|file| file.name < *first);
        for file in self.whole.split_off(ahead) {
            self.left
                .insert(file.name, "comes after a file that has not arrived");
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let warning = |(name, reason)| format!("{name} {reason}, and is left for a later run");
        some_of(self.left.iter().map(warning).collect())
    }
}

/// A thousand files with one habit would drown every other warning.
pub fn some_of(mut warnings: Vec<String>) -> Vec<String> {
    if warnings.len() > MOST_NAMED {
        let more = warnings.split_off(MOST_NAMED).len();
        warnings[MOST_NAMED - 1] += &format!("; so it is with {more} more files");
    }
    warnings
}
