//! A step with `since` or `delete` that is stopped while its files get their names.

use partwise_base::Result;
use partwise_protocol::marks::Publishing;
use partwise_protocol::notes::Notebook;
use partwise_protocol::receipts::Book;

use crate::inbox;
use crate::step_task::StepTask;

/// `drafts` is how many of its drafts have just been removed. If all its files are there, they
/// count. If all were still drafts, none does. Otherwise someone may have fetched one, and only a
/// person can tell.
pub async fn settle(task: &StepTask, drafts: usize) -> Result<()> {
    if task
        .row
        .layout
        .as_ref()
        .is_none_or(|it| it.baseline.is_none())
    {
        return Ok(());
    }
    let notebook = Notebook::of(&task.run.job, task.step())?;
    let book = &mut Book::Store(task.store());
    let Some(mut head) = notebook.head(book).await? else {
        return Ok(());
    };
    let is_own = |it: &&mut Publishing| Some(it.plan.as_str()) == task.row.plan_id();
    let Some(publishing) = head.value.publishing.as_mut().filter(is_own) else {
        return Ok(());
    };
    let files = inbox::count_published(task).await?;
    let were_never_named = drafts > 0 && !publishing.is_a_retry;
    if files.is_whole() {
        head.value.finish_stopped();
    } else if were_never_named && files.there == 0 && drafts == files.all {
        head.value.publishing = None;
    } else {
        publishing.lacks_files |= were_never_named;
    }
    notebook.commit(book, vec![head.update()?]).await
}
