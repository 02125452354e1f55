//! The publish task: a step's blobs become all its outputs, together or not at all.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;

use async_trait::async_trait;
use partwise_base::{Context, Result, bail, error, failpoint};
use partwise_data::aggregate::KeyRange;
use partwise_data::csv;
use partwise_files::{Draft, Encoder};
use partwise_job::{FileWrite, Mode};
use partwise_plan::{Aggregate, Flow, StepPlan, fragment};
use partwise_protocol::Reject;

use super::clash::Clashes;
use super::groups::{Blobs, MergedAhead};
use super::{Advance, Request, Task};
use crate::chunk::Chunk;
use crate::sink::{Handled, Output, Sink, lock_tables, tables_to_lock};

pub struct Publish<'a> {
    pub plan: &'a StepPlan,
    pub flow: &'a Flow,
    pub blobs: &'a mut Blobs,
}

enum Contents<'a> {
    /// The rows of a writer, by its place among the row writers, which is also its stream.
    Pieces(usize),
    Groups(&'a Aggregate),
}

struct OutputFile {
    draft: Box<dyn Draft>,
    encoder: Box<dyn Encoder>,
    path: PathBuf,
}

impl OutputFile {
    fn start(&mut self, header: &str) -> Result<()> {
        let bytes = self.encoder.start(header);
        self.draft.write_all(&bytes).at(|| self.path.display())
    }

    fn write_header<'a>(&mut self, names: impl Iterator<Item = &'a String>) -> Result<()> {
        let names: Vec<&str> = names.map(String::as_str).collect();
        self.encoder.check_names(&names)?;
        self.start(&self.encoder.header(&names))
    }

    fn write_rows(&mut self, text: &str) -> Result<()> {
        let bytes = self.encoder.bytes(text);
        self.draft.write_all(&bytes).at(|| self.path.display())
    }
}

#[async_trait(?Send)]
impl Task for Publish<'_> {
    async fn run_chunk(&mut self, _: Request<'_>, chunk: &mut Chunk<'_>) -> Result<Advance> {
        if self.plan.step().writes_files() {
            self.publish_files(chunk).await?;
        } else {
            self.write_tables(chunk).await?;
            failpoint::reach("while-merging")?;
        }
        Ok(Advance::DONE)
    }
}

impl Publish<'_> {
    async fn groups(&mut self, aggregate: &Aggregate, chunk: &Chunk<'_>) -> Result<MergedAhead> {
        let merge = self
            .blobs
            .merge(aggregate, KeyRange::default(), chunk)
            .await?;
        Ok(MergedAhead::new(merge, aggregate))
    }

    /// All in the chunk's one transaction.
    async fn write_tables(&mut self, chunk: &mut Chunk<'_>) -> Result<()> {
        let Self { plan, flow, .. } = *self;
        let blobs = self.blobs.list(chunk).await?.iter();
        let streams_with_input: BTreeSet<usize> = blobs.map(|blob| blob.stream).collect();
        let outputs = || flow.aggregates.iter().map(|it| (&it.to, it));

        let target = chunk.target().await?;
        let mut tables = BTreeSet::new();
        for (to, aggregate) in outputs() {
            let writer = to.bind(&aggregate.columns, &plan.job.params)?;
            tables.extend(tables_to_lock(to, &writer, &*target.dialect()));
        }
        lock_tables(target, &tables).await?;
        // Every deletion comes first, since two outputs may share a table.
        for (to, aggregate) in outputs() {
            let Some((write, table)) = to.table_write().zip(to.table.as_ref()) else {
                continue;
            };
            if write.mode != Mode::Replace {
                continue;
            }
            if !streams_with_input.contains(&aggregate.stream) && !write.allow_empty {
                bail!(
                    Permanent,
                    "there is no input, so `replace` would only empty {}; if that is right, set \
                     allow_empty = true",
                    table.name
                );
            }
            let filter = write.filter.as_deref().unwrap_or("1 = 1");
            let filter = fragment(filter, &*target.dialect(), &plan.job)?;
            let deleted = target
                .transact(&format!("DELETE FROM {} WHERE {filter}", table.sql))
                .await;
            deleted.at(|| format!("table {}", table.name))?;
        }

        for (to, aggregate) in outputs() {
            let mut groups = self.groups(aggregate, chunk).await?;
            let mut clashes = Clashes::new(to, aggregate);
            let mut sink = Sink::for_groups(plan, aggregate);
            while let Some(batch) = groups.next().await? {
                if let Some(clashes) = &mut clashes {
                    clashes
                        .check(&batch, chunk.target().await?, &plan.job.job().zone)
                        .await?;
                }
                let handled = sink.write(&batch, chunk).await?;
                chunk.record_handled(handled).await?;
            }
            sink.flush(chunk).await?;
        }
        Ok(())
    }

    /// Each is written under a hidden name. They get their real names once all are whole.
    async fn publish_files(&mut self, chunk: &mut Chunk<'_>) -> Result<()> {
        let flow = self.flow;
        let mut files = Vec::new();
        let pieces = flow.destinations.iter().zip((0..).map(Contents::Pieces));
        let groups = flow
            .aggregates
            .iter()
            .map(|it| (&it.to, Contents::Groups(it)));
        for (to, contents) in pieces.chain(groups) {
            let Some(write) = to.file_write() else {
                continue;
            };
            let mut file = self.draft(write, chunk)?;
            // Between the listing and the removal, or a woken worker would remove its successor's.
            chunk.check_still_wanted().await?;
            file.draft.discard_earlier()?;
            match contents {
                Contents::Pieces(output) => self.join_pieces(&mut file, output, chunk).await?,
                Contents::Groups(groups) => self.write_groups(&mut file, groups, chunk).await?,
            }
            file.draft.finish().at(|| file.path.display())?;
            files.push(file);
        }
        failpoint::reach("while-merging")?;
        chunk.check_still_wanted().await?;
        failpoint::reach("before-rename")?;
        for file in files {
            file.draft.publish().at(|| file.path.display())?;
            failpoint::reach("after-rename")?;
        }
        Ok(())
    }

    fn draft(&self, write: &FileWrite, chunk: &Chunk<'_>) -> Result<OutputFile> {
        let path = self.plan.job.output_path(write)?;
        let home = self.plan.job.file.folder();
        // Making it anew would hide a volume that is not mounted.
        if path.starts_with(home) && !home.is_dir() {
            bail!(
                Permanent,
                "this process cannot see the job's folder, {}; mount it at the same path",
                home.display()
            );
        }
        let draft = partwise_files::storage(&path).draft(&path, chunk.attempt().drafts);
        Ok(OutputFile {
            draft: draft.at(|| path.display())?,
            encoder: partwise_files::encoder(write),
            path,
        })
    }

    async fn write_groups(
        &mut self,
        file: &mut OutputFile,
        aggregate: &Aggregate,
        chunk: &mut Chunk<'_>,
    ) -> Result<()> {
        file.write_header(aggregate.columns.iter().map(|column| &column.name))?;
        let columns: Vec<usize> = (0..aggregate.columns.len()).collect();
        let mut groups = self.groups(aggregate, chunk).await?;
        while let Some(batch) = groups.next().await? {
            let mut text = String::new();
            let mut handled = Handled::default();
            for row in 0..batch.len() {
                match file.encoder.refusal(&batch, &columns, row) {
                    Some(cause) => handled
                        .dropped
                        .rejected
                        .push(Reject::of(&batch, row, &cause)),
                    None => file.encoder.push_row(&batch, &columns, row, &mut text),
                }
            }
            handled.written = batch.len() - handled.dropped.len();
            file.write_rows(&text)?;
            chunk.record_handled(handled).await?;
        }
        Ok(())
    }

    /// Partitions are numbered in key order, so their pieces need only be put end to end.
    async fn join_pieces(
        &mut self,
        file: &mut OutputFile,
        output: usize,
        chunk: &Chunk<'_>,
    ) -> Result<()> {
        let mut first_header = None;
        for blob in self
            .blobs
            .list(chunk)
            .await?
            .iter()
            .filter(|blob| blob.stream == output)
        {
            let bytes = chunk.read_blob(blob).await?;
            let (header, rows) = csv::split_block(&bytes).ok_or_else(|| {
                error!(
                    Permanent,
                    "a partial was stored by a newer Partwise; upgrade this process"
                )
            })?;
            match &first_header {
                None => file.start(first_header.insert(header.to_owned()))?,
                Some(first) if first == header => {}
                Some(_) => bail!(
                    Permanent,
                    "some rows have other columns than the rest; name the file's with `columns`"
                ),
            }
            file.write_rows(rows)?;
        }
        if first_header.is_none() {
            let columns = &self.flow.columns;
            let picks = self.flow.destinations[output]
                .picks(columns)
                .unwrap_or_default();
            file.write_header(picks.iter().map(|&at| &columns[at].name))?;
        }
        Ok(())
    }
}
