//! Reads the records of files, in any format. A cursor is a place inside one of them.

mod wanted;

use async_trait::async_trait;
use partwise_base::{Context, Result};
use partwise_data::{Batch, Cell, Field, Kind, Origin, Schema};
use partwise_files::{InputFile, Parsed, Pass, Progress};
use partwise_plan::{Cursor, FileSource, ReceiptId, Scope, StepPlan};
use partwise_protocol::Reject;
use partwise_sql::ColumnInfo;
pub use wanted::KnownFiles;
use wanted::Wanted;

use super::{Emit, EndOfFile, Source};
use crate::chunk::Dropped;

const REJECTS_PER_SAVE: usize = 256;
const REJECTED_BYTES_PER_SAVE: usize = 4 << 20;
/// For each partition.
const MOST_WARNINGS: usize = 10;
/// Records that give no row still take time. After so many the slot can be told to stop, and after
/// so many the chunk ends.
const RECORDS_PER_TURN: u64 = 1 << 16;
const MOST_SKIPPED_PER_CHUNK: u64 = 1 << 21;

struct OpenFile {
    index: usize,
    input: InputFile,
    pass: Pass,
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
    /// Whether the records' checksums are taken. A step that only sums is simply read again.
    is_sealed: bool,
    /// Whether each chunk moves its files' receipts on. Otherwise the publish task does.
    moves_receipts: bool,
    open: Option<OpenFile>,
    batch: Batch,
    /// The cells of one rejected record, as they stand in the file.
    raw: Batch,
    dropped: Dropped,
    warnings: usize,
}

/// The hidden columns that say where a row came from. A batch has some of the first few.
const ORIGINS: [(&str, Kind, Origin); 5] = [
    ("file", Kind::Text(None), Origin::File),
    ("line", Kind::BIGINT, Origin::Line),
    ("previous checksum", Kind::BIGINT, Origin::Checksum),
    ("checksum", Kind::BIGINT, Origin::Checksum),
    ("record", Kind::Text(None), Origin::Record),
];

fn batch_with(source: &FileSource, origins: usize) -> Batch {
    let mut schema = Schema::new(source.columns().iter().map(ColumnInfo::field));
    for (name, kind, origin) in ORIGINS.into_iter().take(origins) {
        schema.add_hidden(Field::new(name, kind), origin);
    }
    Batch::new(schema)
}

impl OpenFile {
    #[inline]
    fn end_row(&self, name: &str, batch: &mut Batch) {
        let hidden = &mut batch.columns[batch.schema.visible..];
        if let [file, line, ..] = hidden {
            file.push(Cell::Text(name));
            line.push(Cell::Int(self.pass.line as i64));
        }
        if let [_, _, previous, own, ..] = hidden {
            previous.push(Cell::Int(self.pass.previous_checksum.into()));
            own.push(Cell::Int(self.pass.checksum.into()));
        }
        if let [_, _, _, _, record] = hidden {
            record.push(Cell::Text(&self.pass.reader.record()));
        }
        batch.end_row();
    }
}

impl Budget {
    fn is_spent(&self) -> bool {
        self.rows == 0 || self.skipped >= MOST_SKIPPED_PER_CHUNK
    }
}

impl<'a> FileReader<'a> {
    pub fn new(
        plan: &StepPlan,
        source: &'a FileSource,
        scope: &Scope,
        known: &KnownFiles,
    ) -> Result<Self> {
        let step = plan.step();
        let is_sealed = step.seals_files();
        // Rows that are summed as they are read are rejected here or never, and need no place.
        let needs_place = is_sealed || step.transforms_rows();
        let origins = match needs_place {
            true if step.skip_limit > 0 || scope.is_replay() => ORIGINS.len(),
            true if is_sealed => 4,
            true => 2,
            false => 0,
        };
        Ok(Self {
            source,
            files: Wanted::of_scope(plan, source, scope, known)?,
            is_sealed,
            moves_receipts: step.loads_by_chunks(),
            open: None,
            batch: batch_with(source, origins),
            raw: batch_with(source, ORIGINS.len()),
            dropped: Dropped::default(),
            warnings: 0,
        })
    }

    fn receipt_of(&self, index: usize) -> Option<ReceiptId> {
        let planned = self.files[index].planned.as_ref();
        planned?.receipt.filter(|_| self.moves_receipts)
    }

    async fn end_file(&self, index: usize, seal: Option<u64>, to: &mut dyn Emit) -> Result<()> {
        let Some(seal) = seal else { return Ok(()) };
        let Wanted { name, planned, .. } = &self.files[index];
        let slice = &planned
            .as_ref()
            .map(|it| it.slice.clone())
            .unwrap_or_default();
        to.end_file(EndOfFile { name, seal, slice }).await
    }

    /// `None` if nothing of the file is left to read.
    async fn open(
        &mut self,
        index: usize,
        from: &Cursor,
        to: &mut dyn Emit,
    ) -> Result<Option<OpenFile>> {
        let wanted = &self.files[index];
        if wanted.is_withdrawn() {
            return Ok(None);
        }
        let mut from = if from.files_done() == index {
            from.clone()
        } else {
            Cursor::Start
        };
        if let Some(id) = self.receipt_of(index) {
            // It knows of other runs' work too.
            from = match to.progress_of(id).await? {
                None => Cursor::Start,
                Some(Progress {
                    line: Some(line),
                    seal,
                }) => Cursor::Line { index, line, seal },
                Some(Progress { line: None, seal }) => {
                    self.end_file(index, seal, to).await?;
                    return Ok(None);
                }
            };
        }
        let reading = &self.source.reading;
        let (input, pass) = wanted.open(reading, &from, self.is_sealed).await?;
        let unit = reading.read.format_of(input.name()).unit();
        for schema in [&mut self.batch.schema, &mut self.raw.schema] {
            if let Some(line) = schema.find_origin(Origin::Line) {
                schema.fields[line].name = unit.into();
            }
        }
        Ok(Some(OpenFile { index, input, pass }))
    }

    /// Takes the record that the file stands at. Returns its size, if it is rejected.
    #[inline]
    fn take_record(&mut self, file: &OpenFile) -> usize {
        let name = &self.files[file.index].name;
        let mut rejected_bytes = 0;
        match file.pass.reader.parse(&mut self.batch) {
            Parsed::Row => {
                file.end_row(name, &mut self.batch);
                return 0;
            }
            Parsed::Filtered => self.dropped.filtered += 1,
            Parsed::Rejected(cause) => {
                self.raw.clear();
                file.pass.reader.push_raw(&mut self.raw);
                file.end_row(name, &mut self.raw);
                rejected_bytes = self.raw.bytes();
                self.dropped.rejected.push(Reject {
                    cells: self.batch.unended_row(),
                    ..Reject::of(&self.raw, 0, &cause)
                });
            }
        }
        self.batch.discard_row();
        rejected_bytes
    }

    /// Reads until there is something to send, or for one turn. It always moves on in the file.
    fn fill(
        &mut self,
        file: &mut OpenFile,
        budget: &mut Budget,
        most_rejects: usize,
    ) -> Result<Filled> {
        let mut rejected_bytes = 0;
        for _ in 0..RECORDS_PER_TURN {
            if !file.pass.advance()? {
                return Ok(Filled::EndOfFile);
            }
            let is_wanted = match &self.files[file.index].only {
                Some(rejected) => rejected.lines.contains_key(&file.pass.line),
                None => !file.pass.is_blank,
            };
            if !is_wanted {
                budget.skipped += 1;
                continue;
            }
            if file.pass.is_blank {
                // A rejected line that has been emptied drops its row.
                self.dropped.filtered += 1;
            } else {
                rejected_bytes += self.take_record(file);
            }
            budget.rows -= 1;
            if budget.rows == 0
                || self.batch.is_full()
                || self.dropped.rejected.len() > most_rejects
                || rejected_bytes > REJECTED_BYTES_PER_SAVE
            {
                break;
            }
        }
        Ok(Filled::MoreToRead)
    }

    async fn send(&mut self, file: &mut OpenFile, to: &mut dyn Emit) -> Result<()> {
        for warning in file.pass.reader.take_warnings() {
            // A thousand files with one habit would drown every other warning.
            if self.warnings < MOST_WARNINGS {
                self.warnings += 1;
                to.warn(&format!("{}: {warning}", self.files[file.index].name))
                    .await?;
            }
        }
        to.drop_rows(std::mem::take(&mut self.dropped)).await?;
        if self.batch.is_empty() {
            tokio::task::yield_now().await;
        } else {
            to.take(&self.batch).await?;
            self.batch.clear();
        }
        Ok(())
    }

    /// Reads on until the file or the chunk ends.
    async fn read_file(
        &mut self,
        file: &mut OpenFile,
        budget: &mut Budget,
        to: &mut dyn Emit,
    ) -> Result<Filled> {
        let name = self.files[file.index].name.clone();
        loop {
            let most_rejects = to.spare_rejects().min(REJECTS_PER_SAVE);
            let filled = self.fill(file, budget, most_rejects);
            let is_last = budget.is_spent() || !matches!(filled, Ok(Filled::MoreToRead));
            // Before any commit. It also explains a fault, if the file was written to meanwhile.
            if is_last || !self.dropped.rejected.is_empty() {
                file.input.check_unchanged().at(|| &name)?;
            }
            let filled = filled.at(|| &name)?;
            self.send(file, to).await?;
            if is_last {
                return Ok(filled);
            }
        }
    }

    /// How many of the partition's bytes lie before where a file stands.
    fn bytes_before(&self, file: &OpenFile) -> u64 {
        let ahead = match file.input.is_packed() {
            true => 0,
            false => file.pass.reader.bytes_ahead(),
        };
        let position = file.input.position().saturating_sub(ahead);
        let ranges = self.files[..=file.index]
            .iter()
            .flat_map(|it| &it.planned)
            .map(|it| it.bytes());
        let read = ranges
            .enumerate()
            .map(|(index, range)| match index == file.index {
                true => position.clamp(range.start, range.end) - range.start,
                false => range.end - range.start,
            });
        read.sum()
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
        let mut budget = Budget { rows, skipped: 0 };
        for index in from.files_done()..self.files.len() {
            let open = match self.open.take() {
                Some(file) => Some(file),
                None => {
                    let opened = self.open(index, from, to).await;
                    opened.at(|| &self.files[index].name)?
                }
            };
            let Some(mut file) = open else { continue };
            let filled = self.read_file(&mut file, &mut budget, to).await?;
            let Pass { line, seal, .. } = file.pass;
            if let Some(id) = self.receipt_of(index) {
                let line = (filled == Filled::MoreToRead).then_some(line);
                to.note_progress(id, Progress { line, seal });
            }
            if filled == Filled::MoreToRead {
                to.note_bytes(self.bytes_before(&file));
                self.open = Some(file);
                return Ok(Cursor::Line { index, line, seal });
            }
            self.end_file(index, seal, to).await?;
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
            moved_to: None,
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
