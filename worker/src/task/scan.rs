//! The scan of a step of rows: from its source, through its pipeline.

use async_trait::async_trait;
use partwise_base::Result;
use partwise_plan::Cursor;
use partwise_sql::{Database, Edge, Range};

use super::{Advance, Request, Task};
use crate::chunk::Chunk;
use crate::pipeline::{Feed, Pipeline};
use crate::source::Source;

pub struct Scan<'a> {
    pub source: Box<dyn Source + 'a>,
    pub pipeline: &'a mut Pipeline,
}

#[async_trait(?Send)]
impl Task for Scan<'_> {
    async fn run_chunk(&mut self, request: Request<'_>, chunk: &mut Chunk<'_>) -> Result<Advance> {
        let before = chunk.rows_read();
        let mut cursor = request.from.clone();
        loop {
            let mut feed = Feed::new(self.pipeline, chunk);
            let reading = self
                .source
                .read(request.scope, &cursor, request.rows, &mut feed);
            cursor = reading.await?;
            feed.finish().await?;
            let ended = self.pipeline.sink.end_rows(cursor == Cursor::Done, chunk);
            if let Some(handled) = ended.await? {
                chunk.record_handled(handled).await?;
                break;
            }
        }
        Ok(Advance {
            cursor,
            rows: (chunk.rows_read() - before) as u64,
        })
    }

    fn is_due(&self) -> bool {
        self.pipeline.sink.is_due()
    }

    async fn flush(&mut self, chunk: &mut Chunk<'_>) -> Result<()> {
        self.pipeline.sink.flush(chunk).await
    }

    async fn middle(
        &mut self,
        left: &Range,
        least_rows: u64,
        _: Option<&mut Database>,
    ) -> Result<Option<Edge>> {
        if self.pipeline.sink.keeps_order() {
            return Ok(None);
        }
        self.source.middle(left, least_rows).await
    }

    fn keeps_slot(&self) -> bool {
        self.source.has_read_ahead()
    }
}
