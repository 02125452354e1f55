//! Reads the records of files, in any format. A cursor is a place inside one of them.

use async_trait::async_trait;
use partwise_base::{Context, Result, bail};
use partwise_data::{Batch, Cell, Field, Kind, Origin, Schema};
use partwise_files::seal::{self, RejectedLines};
use partwise_files::{Bookmark, FileEntry, Parsed, Reader, Seek};
use partwise_job::Step;
use partwise_plan::{Cursor, FileSource, Scope};
use partwise_protocol::Reject;
use partwise_sql::ColumnInfo;

use super::{Changes, Emit, Source};
use crate::chunk::Dropped;

const REJECTS_PER_SAVE: usize = 256;
/// For each partition.
const MOST_WARNINGS: usize = 10;
/// Records that give no row still take time. After so many the slot can be told to stop, and after
/// so many the chunk ends.
const RECORDS_PER_TURN: u64 = 1 << 16;
const MOST_SKIPPED_PER_CHUNK: u64 = 1 << 21;

/// A file of the partition.
struct Wanted {
    name: String,
    /// What it must still be, unless it may have been mended.
    planned: Option<FileEntry>,
    /// In a replay.
    only: Option<RejectedLines>,
}

struct OpenFile {
    index: usize,
    /// As it was when it was opened.
    entry: FileEntry,
    reader: Box<dyn Reader>,
    /// Of the record that the reader stands at, and of the one before.
    checksum: u32,
    previous_checksum: u32,
    /// Unknown if format 1 read the start of the file.
    seal: Option<u64>,
}

/// How much of a chunk is left.
struct Budget {
    rows: u64,
    skipped: u64,
}

#[derive(PartialEq)]
enum Filled {
    MoreToRead,
    EndOfFile,
}

pub struct FileReader<'a> {
    source: &'a FileSource,
    files: Vec<Wanted>,
    /// Whether the records' checksums are taken. Only a replay needs them, and sums have none.
    is_sealed: bool,
    open: Option<OpenFile>,
    batch: Batch,
    /// The cells of one rejected record, as they stand in the file.
    raw: Batch,
    dropped: Dropped,
    warnings: usize,
}

fn with_place(mut schema: Schema) -> Schema {
    schema.add_hidden(Field::new("file", Kind::Text(None)), Origin::File);
    schema.add_hidden(Field::new("line", Kind::BIGINT), Origin::Line);
    schema
}

fn with_checksums(mut schema: Schema) -> Schema {
    schema.add_hidden(
        Field::new("previous checksum", Kind::BIGINT),
        Origin::Checksum,
    );
    schema.add_hidden(Field::new("checksum", Kind::BIGINT), Origin::Checksum);
    schema
}

impl OpenFile {
    #[inline]
    fn end_row(&self, batch: &mut Batch) {
        let hidden = &mut batch.columns[batch.schema.visible..];
        if let [name, line, ..] = hidden {
            name.push(Cell::Text(&self.entry.name));
            line.push(Cell::Int(self.reader.line() as i64));
        }
        if let [_, _, previous, own] = hidden {
            previous.push(Cell::Int(self.previous_checksum.into()));
            own.push(Cell::Int(self.checksum.into()));
        }
        batch.end_row();
    }

    fn cursor(&self) -> Cursor {
        let Bookmark { offset, line, crc } = self.reader.bookmark();
        Cursor::File {
            index: self.index,
            offset,
            line,
            crc,
            seal: self.seal,
        }
    }

    async fn seek(&mut self, to: Bookmark) -> Result<()> {
        loop {
            match self.reader.seek(to)? {
                Seek::Underway => tokio::task::yield_now().await,
                Seek::Arrived => return Ok(()),
                Seek::Changed => bail!(
                    Permanent,
                    "the file has changed before line {}, in rows that are written; put those back \
                     as they were, or start over with --fresh",
                    to.line
                ),
            }
        }
    }
}

impl Budget {
    fn is_spent(&self) -> bool {
        self.rows == 0 || self.skipped >= MOST_SKIPPED_PER_CHUNK
    }
}

impl<'a> FileReader<'a> {
    pub fn new(
        step: &Step,
        source: &'a FileSource,
        scope: &Scope,
        changes: Changes,
    ) -> Result<Self> {
        let files = if let Scope::Files(entries) = scope {
            let wanted = |entry: &FileEntry| Wanted {
                name: entry.name.clone(),
                planned: (changes == Changes::None).then(|| entry.clone()),
                only: None,
            };
            entries.iter().map(wanted).collect()
        } else {
            let wanted = |(name, lines)| Wanted {
                name,
                planned: None,
                only: Some(lines),
            };
            FileSource::rejected_lines(scope)?
                .into_iter()
                .map(wanted)
                .collect()
        };
        let is_sealed = !step.only_aggregates();
        let mut schema = Schema::new(source.columns().iter().map(ColumnInfo::field));
        let raw = with_checksums(with_place(schema.clone()));
        if is_sealed {
            schema = raw.clone();
        } else if step.transforms_rows() {
            // Rows that are summed as they are read are rejected here or never, and need no place.
            schema = with_place(schema);
        }
        Ok(Self {
            source,
            files,
            is_sealed,
            open: None,
            batch: Batch::new(schema),
            raw: Batch::new(raw),
            dropped: Dropped::default(),
            warnings: 0,
        })
    }

    async fn open(&self, index: usize, from: &Cursor) -> Result<OpenFile> {
        let Wanted {
            name,
            planned,
            only,
        } = &self.files[index];
        let entry = self.source.pattern.stat(name)?;
        if planned.as_ref().is_some_and(|planned| *planned != entry) {
            bail!(
                Permanent,
                "the file changed after the step was planned; when it is whole, run again"
            );
        }
        if let Some(lines) = only {
            lines.verify(&mut *self.source.open(name)?).await?;
        }
        let reader = self.source.open(name)?;
        let seal = self.is_sealed.then(|| seal::of_header(&*reader));
        let mut file = OpenFile {
            index,
            entry,
            reader,
            checksum: 0,
            previous_checksum: 0,
            seal,
        };
        if let Cursor::File {
            index: cursor_index,
            offset,
            line,
            crc,
            seal,
        } = *from
            && cursor_index == index
        {
            file.seek(Bookmark { offset, line, crc }).await?;
            file.seal = seal;
        }
        file.checksum = file.reader.checksum();
        Ok(file)
    }

    /// Takes the record that the file stands at.
    #[inline]
    fn take_record(&mut self, file: &OpenFile) {
        match file.reader.parse(&mut self.batch) {
            Parsed::Row => return file.end_row(&mut self.batch),
            Parsed::Filtered => self.dropped.filtered += 1,
            Parsed::Rejected(cause) => {
                self.raw.clear();
                file.reader.push_raw(&mut self.raw);
                file.end_row(&mut self.raw);
                self.dropped.rejected.push(Reject::of(&self.raw, 0, &cause));
            }
        }
        self.batch.discard_row();
    }

    /// Reads until there is something to send, or for one turn. It always moves on in the file.
    fn fill(
        &mut self,
        file: &mut OpenFile,
        budget: &mut Budget,
        most_rejects: usize,
    ) -> Result<Filled> {
        for _ in 0..RECORDS_PER_TURN {
            if !file.reader.advance()? {
                return Ok(Filled::EndOfFile);
            }
            let is_blank = file.reader.is_blank();
            if self.is_sealed {
                file.previous_checksum = file.checksum;
                file.checksum = file.reader.checksum();
                if let Some(seal) = file.seal.as_mut().filter(|_| !is_blank) {
                    *seal = seal.wrapping_add(seal::share(file.reader.line(), file.checksum));
                }
            }
            let is_wanted = match &self.files[file.index].only {
                Some(rejected) => rejected.lines.contains_key(&file.reader.line()),
                None => !is_blank,
            };
            if !is_wanted {
                budget.skipped += 1;
                continue;
            }
            if is_blank {
                // A rejected line that has been emptied drops its row.
                self.dropped.filtered += 1;
            } else {
                self.take_record(file);
            }
            budget.rows -= 1;
            if budget.rows == 0
                || self.batch.is_full()
                || self.dropped.rejected.len() > most_rejects
            {
                break;
            }
        }
        Ok(Filled::MoreToRead)
    }

    async fn send(&mut self, to: &mut dyn Emit) -> Result<()> {
        to.drop_rows(std::mem::take(&mut self.dropped)).await?;
        if self.batch.is_empty() {
            tokio::task::yield_now().await;
        } else {
            to.take(&self.batch).await?;
            self.batch.clear();
        }
        Ok(())
    }

    fn check_unchanged(&self, file: &OpenFile) -> Result<()> {
        if self.source.pattern.stat(&file.entry.name)? != file.entry {
            bail!(
                Permanent,
                "the file changed while it was read; when it is whole, run again"
            );
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Source for FileReader<'_> {
    async fn read(
        &mut self,
        _: &Scope,
        from: &Cursor,
        rows: u64,
        to: &mut dyn Emit,
    ) -> Result<Cursor> {
        let first = match from {
            Cursor::File { index, .. } => *index,
            _ => 0,
        };
        let mut budget = Budget { rows, skipped: 0 };
        for index in first..self.files.len() {
            let name = self.files[index].name.clone();
            let mut file = match self.open.take() {
                Some(file) => file,
                None => self.open(index, from).await.at(|| &name)?,
            };
            loop {
                let most_rejects = to.spare_rejects().min(REJECTS_PER_SAVE);
                let filled = self
                    .fill(&mut file, &mut budget, most_rejects)
                    .at(|| &name)?;
                // A replay trusts its line numbers only while the file is the one that it verified.
                if filled == Filled::EndOfFile || self.files[index].only.is_some() {
                    self.check_unchanged(&file).at(|| &name)?;
                }
                for warning in file.reader.take_warnings() {
                    // A thousand files with one habit would drown every other warning.
                    if self.warnings < MOST_WARNINGS {
                        self.warnings += 1;
                        to.warn(&format!("{name}: {warning}")).await?;
                    }
                }
                self.send(to).await?;
                if filled == Filled::EndOfFile {
                    break;
                }
                if budget.is_spent() {
                    return Ok(self.open.insert(file).cursor());
                }
            }
            if let Some(seal) = file.seal {
                to.end_file(&name, seal).await?;
            }
        }
        Ok(Cursor::Done)
    }
}

#[cfg(test)]
mod tests {
    use partwise_data::Value;
    use partwise_files::seal;
    use partwise_plan::Scope;

    use crate::testing::Bench;

    const JOB: &str =
        "read = { files = '*.csv', columns = { id = { type = 'integer', keep = '[^-]*' } } }
                       write = { file = 'out/all.csv' }";

    #[tokio::test]
    async fn every_record_is_a_row_a_reject_or_filtered_in_chunks_of_any_size() {
        let files = [
            ("a.csv", "id\n1\nx\n\n-2\n3\n"),
            ("b.csv", "id\n"),
            ("c.csv", "ID\r\n4"),
        ];
        let mut bench = Bench::with_files(&files, "", JOB).await;
        let mut seals = Vec::new();
        for rows in [1, 2, 100] {
            let read = bench.read_all(&bench.all_files(), rows).await.unwrap();
            assert_eq!(read.rows, ["1", "3", "4"]);
            assert_eq!(read.dropped.filtered, 1);
            let places: Vec<_> = read.dropped.rejected.iter().map(|it| &it.place).collect();
            assert_eq!(places, ["a.csv, line 3"]);
            seals.push(read.seals);
        }
        assert!(seals[0].len() == 3 && seals.iter().all(|other| *other == seals[0]));
    }

    #[tokio::test]
    async fn a_replay_reads_its_lines_only_while_the_others_are_where_they_were() {
        let mut bench = Bench::with_files(&[("a.csv", "id\n1\nx\n3\n")], "", JOB).await;
        let load = bench.read_all(&bench.all_files(), 100).await.unwrap();
        let [.., Value::Int(checksum)] = load.dropped.rejected[0].origin[..] else {
            panic!()
        };
        let seal_of_rest = load.seals[0].wrapping_sub(seal::share(3, checksum as u32));
        let replay = Scope::Lines {
            file: "a.csv".into(),
            lines: vec![3],
            seal_of_rest,
        };

        bench.write("a.csv", "id\n1\n2\n3\n");
        assert_eq!(bench.read_all(&replay, 1).await.unwrap().rows, ["2"]);
        bench.write("a.csv", "id\n1\n3\n");
        assert!(bench.read_all(&replay, 1).await.is_err());
    }

    #[tokio::test]
    async fn a_file_that_has_changed_since_the_plan_is_refused() {
        let mut bench = Bench::with_files(&[("a.csv", "id\n1\n")], "", JOB).await;
        let planned = bench.all_files();
        bench.write("a.csv", "id\n1\n2\n");
        assert!(bench.read_all(&planned, 100).await.is_err());
    }
}
