//! One row for each file, as it was when the step was planned.

use async_trait::async_trait;
use partwise_common::Result;
use partwise_common::database::{Consumer, Database};
use partwise_common::files::Pattern;
use partwise_common::progress::{FILE, FileEntry, Position, Scope};
use partwise_data::{Batch, Cell};

use super::{Source, misfit};
use crate::pipeline::Feed;

const FILES_PER_CHUNK: usize = 8192;

pub struct Paths<'a> {
    pub pattern: &'a Pattern,
}

#[async_trait(?Send)]
impl Source for Paths<'_> {
    async fn read_chunk(
        &mut self,
        _: Option<&mut Database>,
        from: &Position,
        rows: u64,
        to: &mut Feed<'_>,
    ) -> Result<Position> {
        let start = if let Position::Index(index) = from {
            *index
        } else {
            0
        };
        let count = (rows as usize).min(FILES_PER_CHUNK);
        let again = |name: String| {
            let found = self
                .pattern
                .base
                .join(&name)
                .metadata()
                .ok()
                .and_then(|found| partwise_common::files::entry(name.clone(), &found).ok());
            found.unwrap_or(FileEntry {
                name,
                bytes: 0,
                modified: 0,
            })
        };
        let (total, files): (usize, Vec<FileEntry>) = match &to.tenure.held.scope {
            Scope::Files(files) => (
                files.len(),
                files.iter().skip(start).take(count).cloned().collect(),
            ),
            Scope::Replay(origins) => (
                origins.len(),
                origins
                    .iter()
                    .flatten()
                    .skip(start)
                    .take(count)
                    .map(|name| again(name.to_string()))
                    .collect(),
            ),
            _ => return Err(misfit()),
        };
        let mut batch = Batch::new(["path", "bytes", "modified", FILE].map(String::from).into());
        batch.visible = 3;
        batch.origin = vec![3];
        for file in &files {
            let path = self.pattern.prefix.join(&file.name);
            batch.push_row([
                Cell::Text(&path.to_string_lossy()),
                Cell::Int(file.bytes as i64),
                Cell::Instant(file.modified),
                Cell::Text(&file.name),
            ]);
        }
        to.take(&batch).await?;
        Ok(if start + count < total {
            Position::Index(start + count)
        } else {
            Position::Done
        })
    }
}
