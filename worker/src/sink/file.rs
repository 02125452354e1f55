//! Rows as CSV text, left in the store for the merge to join into one file.

use async_trait::async_trait;
use partwise_common::plan::Destination;
use partwise_common::tenure::Tenure;
use partwise_common::{Result, bail};
use partwise_data::{Batch, Cell, csv};

use super::{Sink, columns_of};

const BLOCK_BYTES: usize = 1 << 20;

pub struct File {
    /// Each with its header line, and its rows that are not saved yet.
    outputs: Vec<(Destination, String, String)>,
}

impl File {
    pub fn new(destinations: Vec<Destination>) -> Self {
        Self {
            outputs: destinations
                .into_iter()
                .map(|to| (to, String::new(), String::new()))
                .collect(),
        }
    }

    async fn save(&mut self, tenure: &Tenure, least: usize) -> Result<()> {
        for (stream, (_, header, rows)) in self
            .outputs
            .iter_mut()
            .enumerate()
            .filter(|(_, output)| output.2.len() >= least)
        {
            let block = csv::block(header, &std::mem::take(rows));
            tenure
                .store()
                .save_partial(&tenure.held, 0, stream, &block)
                .await?;
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Sink for File {
    async fn write(&mut self, batch: &Batch, tenure: &mut Tenure) -> Result<()> {
        for (to, header, rows) in &mut self.outputs {
            let picks = to.picks(&columns_of(batch))?;
            let (delimiter, guard) = to.csv_style();
            let mut names = String::new();
            csv::write_row(
                picks.iter().map(|&at| Cell::Text(&batch.names[at])),
                delimiter,
                guard,
                &mut names,
            );
            if !header.is_empty() && *header != names {
                bail!(
                    Permanent,
                    "a processor gives some rows other columns than the rest; name the file's with `columns`"
                );
            }
            *header = names;
            (0..batch.len()).for_each(|row| {
                csv::write_row(
                    picks.iter().map(|&at| batch.columns[at].get(row)),
                    delimiter,
                    guard,
                    rows,
                )
            });
        }
        tenure.counts.written += batch.len() as i64;
        self.save(tenure, BLOCK_BYTES).await
    }

    async fn end_chunk(&mut self, tenure: &mut Tenure, _must: bool) -> Result<bool> {
        self.save(tenure, 1).await.map(|()| true)
    }
}
