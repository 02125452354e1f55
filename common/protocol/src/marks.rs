//! The mark of `since`, and how it moves without losing or repeating a row.
//!
//! **A step that commits by chunks** moves its mark when it is planned. In the same transaction, the
//! rows up to the new mark become *pieces*: ranges of keys that are yet to be written. Each chunk
//! shortens its piece as it commits, and the last removes it. So whatever becomes of the run, the
//! pieces that are left are just the rows that are missing, and the next run takes them along.
//!
//! **A step that publishes at once**, as totals and files do, moves its mark as it publishes. It may
//! do so only if no other plan has published since it was made. A move into files publishes under
//! the same rule, with no mark.

use partwise_base::{Error, Result, error};
use partwise_plan::Baseline;
use partwise_sql::{Bound, Range, Window};
use serde::{Deserialize, Serialize};

use crate::RunId;
use crate::notes::{Note, Notebook, Noted, SourceId};
use crate::receipts::{Book, Wanted};

const OPEN: &str = "open";
/// No piece has this key.
const HEAD_KEY: i64 = 0;
/// How many plans [`Head::published_when_stopped`] keeps. Each is a failed run, which is soon
/// resumed or never. One that has been forgotten fails as overtaken.
const MOST_REMEMBERED: usize = 100;

/// A step's own note.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Head {
    pub mark: Option<Bound>,
    /// What the mark is a place in. `None` after it was set by hand.
    pub source: Option<MarkSource>,
    /// Rises whenever a plan publishes, and whenever the mark moves in another way.
    pub generation: i64,
    /// A plan whose files are getting their names, which no transaction covers.
    pub publishing: Option<Publishing>,
    /// The plan that published last.
    pub published: Option<String>,
    /// The plans whose files turned out to be all there after they were stopped, oldest first.
    /// Their runs do not know that, and may be resumed after others have published.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub published_when_stopped: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MarkSource {
    pub database: SourceId,
    /// The table, the column, those that tell a tie's rows apart, and the target tables.
    pub names: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Publishing {
    pub run: RunId,
    pub plan: String,
    /// Where the mark is once they all have them.
    pub mark: Option<Bound>,
    /// Whether an earlier try may have given some of them their names too.
    pub is_a_retry: bool,
    /// Whether it was stopped before some had one. Their rows are then in no file.
    pub lacks_files: bool,
}

/// Rows that are behind the mark, and have not been written yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    pub window: Window,
    /// A mark that was set back by hand. The rows beyond it are taken anew, and so not here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<Bound>,
    /// See `Layout::columns`.
    pub columns: [Vec<String>; 3],
    pub left: Range,
}

impl Noted for Head {
    fn state(&self) -> &str {
        "head"
    }
}

impl Noted for Piece {
    fn state(&self) -> &str {
        OPEN
    }
}

impl Head {
    /// Fails while a plan other than this one has files that may or may not have been delivered.
    pub fn check_not_publishing(&self, own_plan: Option<&str>, step: &str) -> Result<()> {
        match &self.publishing {
            Some(Publishing { run, plan, .. }) if Some(plan.as_str()) != own_plan => Err(error!(
                Permanent,
                "run {run} is giving its files their names, or was stopped while it did. Let it \
                 end, or resume it. If it cannot go on, use `partwise marks JOB --published {step}` \
                 if every one of its files was delivered, or remove them and use `--unpublished {step}`"
            )),
            _ => Ok(()),
        }
    }

    /// A plan is about to publish.
    pub fn begin(&mut self, baseline: &Baseline, run: RunId, plan: &str) -> Result<()> {
        if self.generation != baseline.generation {
            return Err(overtaken());
        }
        self.publishing = Some(Publishing {
            is_a_retry: self.publishing.is_some(),
            lacks_files: false,
            run,
            plan: plan.into(),
            mark: baseline.window.as_ref().map(|window| window.until.clone()),
        });
        Ok(())
    }

    /// It has published.
    pub fn finish(&mut self) {
        if let Some(Publishing { plan, mark, .. }) = self.publishing.take() {
            self.mark = mark.or(self.mark.take());
            self.generation += 1;
            self.published = Some(plan);
        }
    }

    /// The plan has published, and was stopped before it could say so.
    pub fn finish_stopped(&mut self) {
        let plans = &mut self.published_when_stopped;
        plans.extend(self.publishing.iter().map(|it| it.plan.clone()));
        if plans.len() > MOST_REMEMBERED {
            plans.remove(0);
        }
        self.finish();
    }

    pub fn has_published(&self, plan: &str) -> bool {
        let mut plans = self.published.iter().chain(&self.published_when_stopped);
        plans.any(|it| it == plan)
    }
}

pub fn overtaken() -> Error {
    error!(
        Permanent[LoadedElsewhere],
        "another run has published rows of this step meanwhile, or its mark was set; run again to \
         go on from there"
    )
}

impl Notebook {
    pub async fn head(&self, book: &mut Book<'_>) -> Result<Option<Note<Head>>> {
        Ok(self.find(book, Wanted::Names(&[HEAD_KEY])).await?.pop())
    }

    pub async fn head_or_new(&self, book: &mut Book<'_>) -> Result<Note<Head>> {
        if let Some(head) = self.head(book).await? {
            return Ok(head);
        }
        let head = Note::new(HEAD_KEY, 0, Head::default());
        self.commit(book, vec![head.insert()?]).await?;
        Ok(head)
    }

    pub async fn pieces(&self, book: &mut Book<'_>) -> Result<Vec<Note<Piece>>> {
        self.find(book, Wanted::State(OPEN)).await
    }

    /// `None` once it is done.
    pub async fn piece(&self, book: &mut Book<'_>, id: i64) -> Result<Option<Note<Piece>>> {
        Ok(self.find(book, Wanted::Names(&[id])).await?.pop())
    }
}
