//! Stands in for the chunk.

use async_trait::async_trait;
use partwise_base::{Result, bail};
use partwise_data::Batch;
use partwise_protocol::store::NewBlob;
use partwise_sql::{Consumer, Database};

use crate::chunk::Dropped;
use crate::sink::Output;
use crate::source::{Emit, EndOfFile};

/// All that the source has sent, and all that the sink has saved.
#[derive(Default)]
pub struct Gathered {
    pub rows: Option<Batch>,
    pub read: usize,
    pub dropped: Dropped,
    pub blobs: Vec<NewBlob>,
    pub warnings: Vec<String>,
}

impl Gathered {
    pub fn note(&mut self, dropped: Dropped) {
        self.dropped.filtered += dropped.filtered;
        self.dropped.rejected.extend(dropped.rejected);
    }
}

#[async_trait(?Send)]
impl Consumer for Gathered {
    async fn take(&mut self, batch: &Batch) -> Result<()> {
        self.read += batch.len();
        let all = self
            .rows
            .get_or_insert_with(|| Batch::new(batch.schema.clone()));
        (0..batch.len()).for_each(|row| all.push_from(batch, row));
        let mut sizes = all.columns.iter().map(|column| column.check_size());
        if sizes.any(|size| size.is_err()) {
            bail!(
                Usage,
                "these rows are too large to show; ask for fewer with --rows"
            );
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Emit for Gathered {
    async fn drop_rows(&mut self, dropped: Dropped) -> Result<()> {
        self.read += dropped.len();
        self.note(dropped);
        Ok(())
    }

    async fn end_file(&mut self, _: EndOfFile<'_>) -> Result<()> {
        Ok(())
    }

    async fn warn(&mut self, warning: &str) -> Result<()> {
        self.warnings.push(warning.into());
        Ok(())
    }

    fn spare_rejects(&self) -> usize {
        usize::MAX
    }
}

#[async_trait(?Send)]
impl Output for Gathered {
    async fn target(&mut self) -> Result<&mut Database> {
        bail!(Permanent, "`try` writes to no database")
    }

    async fn save_blob(&mut self, blob: NewBlob) -> Result<()> {
        self.blobs.push(blob);
        Ok(())
    }

    fn dialect(&mut self) -> Result<std::sync::Arc<dyn partwise_sql::Dialect>> {
        Err(partwise_plan::Scope::misfit())
    }

    fn partition(&self) -> i64 {
        1
    }

    fn spare_rejects(&self) -> usize {
        usize::MAX
    }

    async fn warn(&mut self, warning: &str) -> Result<()> {
        Emit::warn(self, warning).await
    }
}
