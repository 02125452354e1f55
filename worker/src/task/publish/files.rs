//! Writes a step's files under hidden names.

use std::path::PathBuf;

use partwise_base::{Result, bail};
use partwise_data::Field;
use partwise_files::{
    DraftName, FinishedFile, Naming, OutputFile, RowsByName, in_parallel, storage,
};
use partwise_job::FileWrite;
use partwise_plan::{Aggregate, Destination, Scope};
use partwise_protocol::{PartitionId, Reject};
use partwise_sql::ColumnInfo;

use super::Publish;
use crate::chunk::Chunk;
use crate::sink::{FileRows, Handled};

/// One writer's files, each with its name from the folder that the writer's pattern starts in.
pub struct Drafts {
    pub write: FileWrite,
    pub naming: Naming,
    pub files: Vec<(String, FinishedFile)>,
}

/// Takes one writer's pieces, in order.
struct Joiner {
    drafts: Drafts,
    folder: PathBuf,
    /// The run's UUID, and the try's id.
    draft_name: (String, String),
    open: Option<(String, OutputFile)>,
    /// With a file for each value.
    by_name: Option<RowsByName>,
}

impl Joiner {
    fn begin(&self, name: &str) -> Result<OutputFile> {
        let (run, writer) = &self.draft_name;
        OutputFile::begin(
            &self.folder.join(name),
            &self.drafts.write,
            DraftName { run, writer },
        )
    }

    fn append(&mut self, piece: Vec<u8>, partition: PartitionId) -> Result<()> {
        if let Some(rows) = &mut self.by_name {
            return rows.append(&piece);
        }
        let name = self.drafts.naming.name(&[], partition.0)?;
        if self.open.as_ref().is_none_or(|(open, _)| *open != name) {
            self.finish_open()?;
            self.open = Some((name.clone(), self.begin(&name)?));
        }
        self.open
            .as_mut()
            .map_or(Ok(()), |(_, file)| file.append(piece))
    }

    fn finish_open(&mut self) -> Result<()> {
        if let Some((name, file)) = self.open.take() {
            self.drafts.files.push((name, file.finish()?));
        }
        Ok(())
    }

    /// `fields` are for a file that has no row, and still says what columns it would have.
    async fn finish(mut self, fields: &[Field], zone: jiff::tz::TimeZone) -> Result<Drafts> {
        let Some(rows) = self.by_name.take() else {
            if self.open.is_none() {
                let mut encoder = partwise_files::encoder(&self.drafts.write, fields, &zone)?;
                self.append(encoder.take_piece()?, PartitionId::FIRST)?;
            }
            self.finish_open()?;
            return Ok(self.drafts);
        };
        let write = self.drafts.write.clone();
        let naming = self.drafts.naming.clone();
        let names = rows.names();
        let shared = (self.folder, self.draft_name, write.clone());
        let write_one = move |name: String| {
            let (folder, (run, writer), write) = &shared;
            let mut file =
                OutputFile::begin(&folder.join(&name), write, DraftName { run, writer })?;
            let fields = rows.fields();
            let columns: Vec<usize> = (0..fields.len()).collect();
            let mut encoder = partwise_files::encoder(write, &fields, &zone)?;
            rows.read(&name, |batch| {
                if encoder.is_full() {
                    file.append(encoder.take_piece()?)?;
                }
                (0..batch.len()).try_for_each(|row| encoder.push_row(batch, &columns, row))
            })?;
            file.append(encoder.take_piece()?)?;
            Ok((name, file.finish()?))
        };
        let files = in_parallel(names, write_one).await?;
        Ok(Drafts {
            write,
            naming,
            files,
        })
    }
}

impl Publish<'_> {
    pub(super) async fn draft_files(&mut self, chunk: &mut Chunk<'_>) -> Result<Vec<Drafts>> {
        let Self { plan, flow, .. } = *self;
        let mut earlier = Vec::new();
        for pattern in plan.job.output_patterns(plan.step())? {
            let home = plan.job.file.folder();
            // Making it anew would hide a volume that is not mounted.
            if pattern.base.starts_with(home) && !home.is_dir() {
                bail!(
                    Permanent,
                    "this process cannot see the job's folder, {}; mount it at the same path",
                    home.display()
                );
            }
            earlier.extend(pattern.drafts(chunk.attempt().drafts.run)?);
        }
        // Between the listing and the removal, or a woken worker would remove its successor's.
        chunk.check_still_wanted().await?;
        in_parallel(earlier, |draft| storage(&draft).discard_draft(&draft)).await?;

        let mut all = Vec::new();
        for (stream, to) in flow.destinations.iter().enumerate() {
            let mut joiner = self.joiner(to, chunk)?;
            let blobs = self.blobs.list(chunk).await?.iter();
            // Partitions are numbered in key order, so their pieces need only be put end to end.
            for blob in blobs.filter(|blob| blob.stream == stream) {
                joiner.append(chunk.read_blob(blob).await?, blob.part)?;
            }
            all.push(self.finish(joiner, to, &flow.columns).await?);
        }
        for aggregate in &flow.aggregates {
            let mut joiner = self.joiner(&aggregate.to, chunk)?;
            self.join_groups(&mut joiner, aggregate, chunk).await?;
            all.push(
                self.finish(joiner, &aggregate.to, &aggregate.columns)
                    .await?,
            );
        }
        Ok(all)
    }

    fn joiner(&self, to: &Destination, chunk: &Chunk<'_>) -> Result<Joiner> {
        let write = to.file_write().ok_or_else(Scope::misfit)?.clone();
        let naming = self.plan.job.naming(&write)?;
        let DraftName { run, writer } = chunk.attempt().drafts;
        Ok(Joiner {
            folder: naming.pattern()?.base,
            draft_name: (run.into(), writer.into()),
            open: None,
            by_name: (!write.by_columns.is_empty())
                .then(RowsByName::new)
                .transpose()?,
            drafts: Drafts {
                write,
                naming,
                files: Vec::new(),
            },
        })
    }

    async fn finish(
        &self,
        joiner: Joiner,
        to: &Destination,
        columns: &[ColumnInfo],
    ) -> Result<Drafts> {
        // A column that only a program would have made is not known.
        let known = |name: &String| match partwise_sql::schema::position(columns, name) {
            Some(at) => columns[at].field(),
            None => Field::new(name, partwise_data::Kind::Any),
        };
        let fields: Vec<Field> = match &to.write.columns[..] {
            [] => columns.iter().map(ColumnInfo::field).collect(),
            listed => listed.iter().map(known).collect(),
        };
        joiner
            .finish(&fields, self.plan.job.job().zone.clone())
            .await
    }

    async fn join_groups(
        &mut self,
        joiner: &mut Joiner,
        aggregate: &Aggregate,
        chunk: &mut Chunk<'_>,
    ) -> Result<()> {
        let mut rows = FileRows::new(&self.plan.job, &aggregate.to)?;
        let mut groups = self.groups(aggregate, chunk).await?;
        while let Some(batch) = groups.next().await? {
            rows.meet(&batch.schema)?;
            let mut handled = Handled::default();
            for row in 0..batch.len() {
                match rows.refusal(&batch, row)? {
                    Some(cause) => handled
                        .dropped
                        .rejected
                        .push(Reject::of(&batch, row, &cause)),
                    None => rows.push(&batch, row, 0)?,
                }
            }
            handled.written = batch.len() - handled.dropped.len();
            if let Some(piece) = rows.full_piece()? {
                joiner.append(piece, PartitionId::PUBLISH)?;
            }
            chunk.record_handled(handled).await?;
        }
        match rows.any_piece()? {
            Some(piece) => joiner.append(piece, PartitionId::PUBLISH),
            None => Ok(()),
        }
    }
}
