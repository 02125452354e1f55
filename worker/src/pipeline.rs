//! From a source's batches, through the transforms, to the sink.

use async_trait::async_trait;
use partwise_base::Result;
use partwise_data::{Batch, Origin};
use partwise_files::Progress;
use partwise_plan::ReceiptId;
use partwise_protocol::stopwatch::Activity;
use partwise_sql::Consumer;

use crate::chunk::{Chunk, Dropped};
use crate::sink::{Output, Sink};
use crate::source::{Emit, EndOfFile};
use crate::ties::LastTie;
use crate::transform::Transform;

pub struct Pipeline {
    pub transforms: Vec<Box<dyn Transform>>,
    pub sink: Sink,
}

/// A pipeline with the chunk that counts its rows.
pub struct Feed<'a, 'claim> {
    pipeline: &'a mut Pipeline,
    chunk: &'a mut Chunk<'claim>,
    last_tie: LastTie,
}

impl<'a, 'claim> Feed<'a, 'claim> {
    pub fn new(pipeline: &'a mut Pipeline, chunk: &'a mut Chunk<'claim>) -> Self {
        // Whatever time is not spent in here is the source's.
        chunk.spend_time_on(Activity::Reading);
        Self {
            pipeline,
            chunk,
            last_tie: LastTie::default(),
        }
    }

    /// Comes when the source has stopped.
    pub async fn finish(mut self) -> Result<()> {
        if let Some(batch) = self.last_tie.finish() {
            self.transform_and_write(batch).await?;
        }
        self.chunk.spend_time_on(Activity::Writing);
        Ok(())
    }

    async fn pass_on(&mut self, batch: &Batch) -> Result<()> {
        if self.pipeline.transforms.is_empty() {
            return self.write(batch).await;
        }
        if batch.schema.find_origin(Origin::Tie).is_none() {
            // The source uses its batch again, with the columns that it has now.
            return self.transform_and_write(batch.clone()).await;
        }
        match self.last_tie.push(batch)? {
            Some(whole) => self.transform_and_write(whole).await,
            None => Ok(()),
        }
    }

    async fn transform_and_write(&mut self, mut batch: Batch) -> Result<()> {
        self.chunk.spend_time_on(Activity::Processing);
        for transform in &mut self.pipeline.transforms {
            let dropped = transform.apply(&mut batch, self.chunk.attempt()).await?;
            self.pipeline
                .sink
                .hear_of(&dropped.rejected, self.chunk)
                .await?;
            self.chunk.record_dropped(dropped).await?;
            if batch.is_empty() {
                return Ok(());
            }
        }
        self.write(&batch).await
    }

    async fn write(&mut self, batch: &Batch) -> Result<()> {
        self.chunk.spend_time_on(self.chunk.activity_of_writers());
        let handled = self.pipeline.sink.write(batch, self.chunk).await?;
        self.chunk.record_handled(handled).await
    }
}

#[async_trait(?Send)]
impl Consumer for Feed<'_, '_> {
    async fn take(&mut self, batch: &Batch) -> Result<()> {
        self.chunk.count_read(batch.len());
        // A scan that never waits for a server must still notice that it has been called off.
        tokio::task::yield_now().await;
        self.pass_on(batch).await?;
        self.chunk.spend_time_on(Activity::Reading);
        Ok(())
    }
}

#[async_trait(?Send)]
impl Emit for Feed<'_, '_> {
    async fn drop_rows(&mut self, dropped: Dropped) -> Result<()> {
        self.chunk.count_read(dropped.len());
        self.pipeline
            .sink
            .hear_of(&dropped.rejected, self.chunk)
            .await?;
        self.chunk.record_dropped(dropped).await
    }

    async fn end_file(&mut self, end: EndOfFile<'_>) -> Result<()> {
        let rows_wait = self.pipeline.sink.keeps_order();
        self.chunk.save_seal(end, rows_wait).await
    }

    async fn progress_of(&mut self, receipt: ReceiptId) -> Result<Option<Progress>> {
        self.chunk.progress_of(receipt).await
    }

    fn note_progress(&mut self, receipt: ReceiptId, progress: Progress) {
        self.chunk.note_progress(receipt, progress);
    }

    fn note_bytes(&mut self, bytes: u64) {
        self.chunk.note_bytes(bytes);
    }

    async fn warn(&mut self, warning: &str) -> Result<()> {
        self.chunk.warn(warning).await
    }

    fn spare_rejects(&self) -> usize {
        self.chunk.spare_rejects()
    }
}
