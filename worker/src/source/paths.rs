//! One row for each file, as it was when the step was planned.

use async_trait::async_trait;
use partwise_base::Result;
use partwise_data::{Batch, Cell, Field, Kind, Origin, Schema, Value};
use partwise_files::{FileEntry, Pattern};
use partwise_plan::{Cursor, Input, Scope};
use partwise_sql::ColumnInfo;

use super::{Emit, Source};

const MOST_FILES_PER_CHUNK: u64 = 8192;

pub struct PathReader<'a> {
    pattern: &'a Pattern,
    batch: Batch,
}

impl<'a> PathReader<'a> {
    pub fn new(pattern: &'a Pattern, input: &Input) -> Self {
        let mut schema = Schema::new(input.columns().iter().map(ColumnInfo::field));
        schema.add_hidden(Field::new("file", Kind::Text(None)), Origin::File);
        Self {
            pattern,
            batch: Batch::new(schema),
        }
    }

    /// A file that has gone since it was rejected still gets its row.
    fn look_again(&self, name: &Value) -> Result<FileEntry> {
        let name = name.to_string();
        Ok(self.pattern.stat(&name)?.unwrap_or(FileEntry {
            name,
            ..FileEntry::default()
        }))
    }
}

#[async_trait(?Send)]
impl Source for PathReader<'_> {
    async fn read(
        &mut self,
        scope: &Scope,
        from: &Cursor,
        rows: u64,
        to: &mut dyn Emit,
    ) -> Result<Cursor> {
        let start = match from {
            Cursor::Index(index) => *index,
            _ => 0,
        };
        let count = rows.min(MOST_FILES_PER_CHUNK) as usize;
        let (total, files): (usize, Vec<FileEntry>) = match scope {
            Scope::Files(files) => (
                files.len(),
                files.iter().skip(start).take(count).cloned().collect(),
            ),
            Scope::Replay(origins) => {
                let names = origins.iter().flatten().skip(start).take(count);
                (
                    origins.len(),
                    names
                        .map(|name| self.look_again(name))
                        .collect::<Result<_>>()?,
                )
            }
            _ => return Err(Scope::misfit()),
        };
        self.batch.clear();
        for file in &files {
            let path = self.pattern.prefix.join(&file.name);
            self.batch.push_row([
                Cell::Text(&path.to_string_lossy()),
                Cell::Int(file.bytes as i64),
                Cell::Instant(file.modified),
                Cell::Text(&file.name),
            ]);
        }
        to.take(&self.batch).await?;
        Ok(if start + count < total {
            Cursor::Index(start + count)
        } else {
            Cursor::Done
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Bench;

    #[tokio::test]
    async fn each_file_is_a_row_once() {
        let files = [("in/a.txt", "1"), ("in/b.txt", "22"), ("in/c.txt", "333")];
        let job = "read = { paths = 'in/*' }\nwrite = { file = 'list.csv' }";
        let mut bench = Bench::with_files(&files, "", job).await;
        let read = bench.read_all(&bench.all_files(), 2).await.unwrap();
        let without_times: Vec<_> = read
            .rows
            .iter()
            .map(|row| row.rsplit_once('|').unwrap().0)
            .collect();
        assert_eq!(without_times, ["in/a.txt|1", "in/b.txt|2", "in/c.txt|3"]);
        assert_eq!(read.chunks, 2);
    }
}
