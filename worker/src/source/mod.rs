//! Readers: each gives one partition's rows, a chunk at a time.

mod cells;
mod files;
mod keep;
mod paths;
mod table;

use async_trait::async_trait;
use partwise_common::database::{Chunk, Database};
use partwise_common::plan::{self, Layout, Plan, Work};
use partwise_common::progress::{Position, Range, Scope};
use partwise_common::{Error, Result, error};

use crate::pipeline::Feed;

#[async_trait(?Send)]
pub trait Source {
    /// Feeds on about `rows` rows from a position, and returns the position after them.
    async fn read_chunk(
        &mut self,
        database: Option<&mut Database>,
        from: &Position,
        rows: u64,
        to: &mut Feed<'_>,
    ) -> Result<Position>;
}

pub fn open<'a>(
    plan: &'a Plan,
    layout: &Layout,
    scope: &Scope,
    dense: bool,
) -> Option<Box<dyn Source + 'a>> {
    let (Work::Rows(flow), Some(read)) = (&plan.work, &plan.step().read) else {
        return None;
    };
    Some(match &flow.source {
        plan::Source::Table(source) => Box::new(table::Table::new(plan, source, dense)),
        plan::Source::Paths(pattern) => Box::new(paths::Paths { pattern }),
        plan::Source::Files(source) => {
            let may_be_mended = layout.revision != plan.run.revision;
            Box::new(files::Files::new(
                plan.step(),
                read,
                source,
                scope.clone(),
                may_be_mended,
            ))
        }
    })
}

fn misfit() -> Error {
    error!(
        Permanent,
        "the partition does not fit what its step reads; start over with --fresh"
    )
}

pub fn keys_left(scope: &Scope, position: &Position) -> Result<Range> {
    match (scope, position) {
        (Scope::Keys(range), Position::Start) => Ok(range.clone()),
        (Scope::Keys(range), Position::Key(edge)) => Ok(Range {
            from: Some(edge.clone()),
            ..range.clone()
        }),
        _ => Err(misfit()),
    }
}

pub fn after(chunk: &Chunk) -> Position {
    chunk
        .range
        .to
        .clone()
        .filter(|_| !chunk.last)
        .map_or(Position::Done, Position::Key)
}
