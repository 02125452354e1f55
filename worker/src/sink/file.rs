//! Rows as pieces of files, left as blobs for the publish task to join.

use std::time::Duration;

use async_trait::async_trait;
use jiff::tz::TimeZone;
use partwise_base::{Class, Result, bail};
use partwise_data::aggregate::Summary;
use partwise_data::{Batch, Cell, Field, Origin, Schema, as_printed};
use partwise_files::{Encoder, NamedRows, Naming};
use partwise_job::{FileFormat, FileWrite};
use partwise_plan::{BoundJob, Destination, Scope, StepPlan};
use partwise_protocol::store::NewBlob;
use partwise_sql::{Fate, Outcome, schema};
use tokio::time::Instant;

use super::{Output, RowWriter, Tally, columns_of, is_taken};

/// A piece of Parquet is a row group, which should be large. It waits so long for more rows.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// What is known once a writer's first rows have come.
struct Columns {
    fields: Vec<Field>,
    encoder: Box<dyn Encoder>,
    /// With a file for each value. The encoder then only tells what it would refuse.
    named: Option<NamedRows>,
}

/// One writer's rows since its last piece.
pub struct FileRows {
    to: Destination,
    write: FileWrite,
    naming: Naming,
    zone: TimeZone,
    columns: Option<Columns>,
    /// In the batch at hand: the file's columns, and those that its name has.
    picks: Vec<usize>,
    name_columns: Vec<usize>,
}

impl FileRows {
    pub fn new(job: &BoundJob, to: &Destination) -> Result<Self> {
        let write = to.file_write().ok_or_else(Scope::misfit)?;
        Ok(Self {
            to: to.clone(),
            write: write.clone(),
            naming: job.naming(write)?,
            zone: job.job().zone.clone(),
            columns: None,
            picks: Vec::new(),
            name_columns: Vec::new(),
        })
    }

    /// Comes before each batch's rows.
    pub fn meet(&mut self, schema: &Schema) -> Result<()> {
        let given = columns_of(schema);
        self.picks = self.to.picks(&given)?;
        let of_name = self.write.by_columns.iter();
        let found = of_name.map(|name| schema::find(&given, name, "what is written"));
        self.name_columns = found.collect::<Result<_>>()?;
        let fields: Vec<Field> = self
            .picks
            .iter()
            .map(|&at| schema.fields[at].clone())
            .collect();
        let names = |fields: &[Field]| fields.iter().map(|it| it.name.clone()).collect::<Vec<_>>();
        match &self.columns {
            Some(known) if names(&known.fields) != names(&fields) => bail!(
                Permanent,
                "a processor gives some rows other columns than the rest; name the file's with \
                 `columns`"
            ),
            Some(_) => {}
            None => {
                self.columns = Some(Columns {
                    encoder: partwise_files::encoder(&self.write, &fields, &self.zone)?,
                    named: (!self.name_columns.is_empty()).then(|| NamedRows::new(&fields)),
                    fields,
                })
            }
        }
        Ok(())
    }

    fn values_of_name<'b>(&self, batch: &'b Batch, row: usize) -> Vec<Cell<'b>> {
        let cell =
            |&at: &usize| as_printed(batch.columns[at].get(row), batch.schema.fields[at].kind);
        self.name_columns.iter().map(cell).collect()
    }

    /// Why no file can hold a row.
    #[inline]
    pub fn refusal(&mut self, batch: &Batch, row: usize) -> Result<Option<String>> {
        if !self.name_columns.is_empty() {
            match self.naming.name(&self.values_of_name(batch, row), 0) {
                Err(cause) if cause.class == Class::BadRow => return Ok(Some(cause.message)),
                named => drop(named?),
            }
        }
        let columns = self.columns.as_mut().ok_or_else(Scope::misfit)?;
        Ok(columns.encoder.refusal(batch, &self.picks, row))
    }

    #[inline]
    pub fn push(&mut self, batch: &Batch, row: usize, partition: i64) -> Result<()> {
        let values = self.values_of_name(batch, row);
        let columns = self.columns.as_mut().ok_or_else(Scope::misfit)?;
        let Some(named) = &mut columns.named else {
            return columns.encoder.push_row(batch, &self.picks, row);
        };
        let cells = self.picks.iter().map(|&at| batch.columns[at].get(row));
        named.push(self.naming.name(&values, partition)?, &values, cells)
    }

    /// Takes every row, or else none and returns false.
    fn push_all(&mut self, batch: &Batch) -> bool {
        let takes_all = self.to.condition.is_none() && self.name_columns.is_empty();
        let columns = self.columns.as_mut().filter(|_| takes_all);
        columns.is_some_and(|it| it.encoder.push_all(batch, &self.picks))
    }

    pub fn full_piece(&mut self) -> Result<Option<Vec<u8>>> {
        let is_full = |it: &Columns| {
            it.named
                .as_ref()
                .map_or(it.encoder.is_full(), NamedRows::is_full)
        };
        match self.columns.as_ref().is_some_and(is_full) {
            true => self.any_piece(),
            false => Ok(None),
        }
    }

    /// `None` if it holds no row.
    pub fn any_piece(&mut self) -> Result<Option<Vec<u8>>> {
        match &mut self.columns {
            Some(Columns {
                named: Some(named), ..
            }) if !named.is_empty() => named.take_piece().map(Some),
            Some(Columns { encoder, .. }) if !encoder.is_empty() => encoder.take_piece().map(Some),
            _ => Ok(None),
        }
    }
}

/// One piece under way for each of the step's writers.
pub struct FilePieces {
    files: Vec<FileRows>,
    /// Whether rows may stay in memory over several chunks, and when the last were saved.
    may_wait: bool,
    flushed: Instant,
}

impl FilePieces {
    pub fn new(plan: &StepPlan, destinations: &[Destination]) -> Result<Self> {
        let files = destinations.iter().map(|to| FileRows::new(&plan.job, to));
        let step = plan.step();
        let has_row_groups = step
            .file_writes()
            .any(|it| it.format == FileFormat::Parquet);
        Ok(Self {
            files: files.collect::<Result<_>>()?,
            may_wait: has_row_groups && !step.has_side_effects(),
            flushed: Instant::now(),
        })
    }

    async fn save(
        &mut self,
        piece_of: fn(&mut FileRows) -> Result<Option<Vec<u8>>>,
        output: &mut dyn Output,
    ) -> Result<()> {
        for (stream, file) in self.files.iter_mut().enumerate() {
            if let Some(bytes) = piece_of(file)? {
                let blob = NewBlob {
                    stream,
                    spill: 0,
                    bytes,
                    summary: Summary::default(),
                };
                output.save_blob(blob).await?;
            }
        }
        Ok(())
    }

    fn push_row_by_row(&mut self, batch: &Batch, partition: i64) -> Result<Outcome> {
        let mut outcome = Outcome {
            fates: vec![Fate::PassedOver; batch.len()],
            rejected: Vec::new(),
        };
        for family in batch.runs_of(Origin::Family) {
            // A family is in all of its files, or in none.
            if let Some(rejected) = self.refusal(batch, family.clone())? {
                outcome.fates[family].fill(Fate::Rejected);
                outcome.rejected.push(rejected);
                continue;
            }
            for row in family {
                for file in &mut self.files {
                    if is_taken(file.to.condition, batch, row) {
                        file.push(batch, row, partition)?;
                        outcome.fates[row] = Fate::Written;
                    }
                }
            }
        }
        Ok(outcome)
    }

    /// The first row of a family that one of its files refuses, and why.
    fn refusal(
        &mut self,
        batch: &Batch,
        family: std::ops::Range<usize>,
    ) -> Result<Option<(usize, String)>> {
        for row in family {
            for file in &mut self.files {
                if is_taken(file.to.condition, batch, row)
                    && let Some(cause) = file.refusal(batch, row)?
                {
                    return Ok(Some((row, cause)));
                }
            }
        }
        Ok(None)
    }
}

#[async_trait(?Send)]
impl RowWriter for FilePieces {
    async fn write(
        &mut self,
        batch: &Batch,
        tally: &mut Tally,
        output: &mut dyn Output,
    ) -> Result<()> {
        for file in &mut self.files {
            if (0..batch.len()).any(|row| is_taken(file.to.condition, batch, row)) {
                file.meet(&batch.schema)?;
            }
        }
        // With several files, a row that one takes may yet be refused by another.
        let outcome = if self.files.len() == 1 && self.files[0].push_all(batch) {
            Outcome {
                fates: vec![Fate::Written; batch.len()],
                rejected: Vec::new(),
            }
        } else {
            self.push_row_by_row(batch, output.partition())?
        };
        tally.count(batch, outcome)?;
        self.save(FileRows::full_piece, output).await
    }

    async fn flush(&mut self, output: &mut dyn Output) -> Result<()> {
        self.flushed = Instant::now();
        self.save(FileRows::any_piece, output).await
    }

    fn is_due(&self) -> bool {
        !self.may_wait || self.flushed.elapsed() >= LONGEST_WAIT
    }

    fn keeps_order(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{Bench, batch};

    const TABLES: &str = "CREATE TABLE source (id INTEGER PRIMARY KEY, n INTEGER)";

    #[tokio::test]
    async fn each_file_gets_a_piece_with_its_own_columns() {
        let writers = "[{ file = 'a.csv' }, { file = 'b.tsv', columns = ['n', 'id'] }]";
        let job = format!("read = {{ table = 'source' }}\nwrite = {writers}");
        let mut bench = Bench::new(TABLES, &job).await;
        let mut sink = bench.sink();
        sink.write(
            &batch(&["id", "n"], &[&[1, 10], &[2, 20]]),
            &mut bench.output,
        )
        .await
        .unwrap();
        sink.flush(&mut bench.output).await.unwrap();
        sink.flush(&mut bench.output).await.unwrap();
        let pieces: Vec<_> = bench
            .output
            .blobs
            .iter()
            .map(|it| String::from_utf8_lossy(&it.bytes[5..]))
            .collect();
        assert_eq!(pieces, ["id,n\n1,10\n2,20\n", "n\tid\n10\t1\n20\t2\n"]);
    }

    #[tokio::test]
    async fn rows_with_other_columns_are_refused() {
        let mut bench = Bench::new(
            TABLES,
            "read = { table = 'source' }\nwrite = { file = 'a.csv' }",
        )
        .await;
        let mut sink = bench.sink();
        sink.write(&batch(&["id"], &[&[1]]), &mut bench.output)
            .await
            .unwrap();
        assert!(
            sink.write(&batch(&["id", "n"], &[&[2, 2]]), &mut bench.output)
                .await
                .is_err()
        );
    }
}
