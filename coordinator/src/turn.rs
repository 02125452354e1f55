//! A step with `since` or `delete` that is stopped while its files get their names.

use partwise_base::Result;
use partwise_protocol::notes::Notebook;
use partwise_protocol::receipts::Book;

use crate::inbox;
use crate::step_task::StepTask;

/// `drafts` is how many of its drafts have just been removed. If all its files are there, they
/// count. If all were still drafts, none does. Otherwise someone may have fetched one, and only a
/// person can tell.
pub async fn settle(task: &StepTask, drafts: usize) -> Result<()> {
    if task.row.layout.as_ref().is_none_or(|it| it.turn.is_none()) {
        return Ok(());
    }
    let notebook = Notebook::of(&task.run.job, task.step())?;
    let book = &mut Book::Store(task.store());
    let Some(mut head) = notebook.head(book).await? else {
        return Ok(());
    };
    let publishing = head.value.publishing.as_ref();
    if publishing.map(|it| it.plan.as_str()) != task.row.plan_id() {
        return Ok(());
    }
    let (there, all) = inbox::count_published(task).await?;
    if there == all {
        head.value.finish();
    } else if there == 0 && drafts == all {
        head.value.publishing = None;
    } else {
        return Ok(());
    }
    notebook.commit(book, vec![head.update()?]).await
}
