//! From a scan's blobs to the finished groups of one aggregate.

use std::collections::BTreeMap;

use partwise_base::{Result, error, tasks};
use partwise_data::aggregate::{KeyRange, Merge, SortedRuns};
use partwise_data::{Batch, Kind, Origin, Schema};
use partwise_plan::{Aggregate, Destination};
use partwise_protocol::store::BlobRef;
use partwise_sql::ColumnInfo;
use tokio::task::JoinHandle;

use crate::chunk::Chunk;

/// The places of a mean whose column declares none.
const FREE_PLACES: u32 = 16;

/// The list of a step's blobs. It cannot change once the scan is complete, so a slot asks once.
#[derive(Default)]
pub struct Blobs(Option<Vec<BlobRef>>);

impl Blobs {
    pub async fn list(&mut self, chunk: &Chunk<'_>) -> Result<&[BlobRef]> {
        let blobs = match self.0.take() {
            Some(blobs) => blobs,
            None => chunk.proven_blobs().await?,
        };
        Ok(self.0.insert(blobs))
    }

    /// Fetches the blobs that may hold groups of the range, and begins to merge them.
    pub async fn merge(
        &mut self,
        aggregate: &Aggregate,
        range: KeyRange,
        chunk: &Chunk<'_>,
    ) -> Result<Merge> {
        let streams = aggregate.streams();
        let mut runs = SortedRuns::new()?;
        let mut numbers = BTreeMap::new();
        for blob in self.list(chunk).await? {
            if streams.contains(&blob.stream) && blob.summary.may_overlap(&range) {
                let unused = numbers.len() as u64;
                let number = *numbers.entry(blob.sorted_run).or_insert(unused);
                runs.append(blob.stream, number, &chunk.read_blob(blob).await?)?;
            }
        }
        // Very many runs are first merged in passes, and the slot must stay able to stop meanwhile.
        let opening = opening(aggregate, runs, range);
        Ok(tasks::spawn_blocking(opening)
            .await
            .map_err(|_| ended_early())??)
    }
}

/// The work that begins to merge an aggregate's sorted runs.
pub fn opening(
    aggregate: &Aggregate,
    mut runs: SortedRuns,
    range: KeyRange,
) -> impl FnOnce() -> std::io::Result<Merge> + use<> {
    let output = aggregate.output.clone();
    let stream = aggregate.stream;
    let figures = &aggregate.columns[output.keys.len()..];
    let places = figures.iter().map(|it| places(&aggregate.to, it)).collect();
    move || Merge::new(&mut runs, stream, &output, places, range)
}

/// A mean is the one figure that is rounded: to its column's places, unless that is a float.
fn places(to: &Destination, figure: &ColumnInfo) -> Option<u32> {
    let stored = to.table.as_ref().and_then(|table| table.find(&figure.name));
    match stored.map(|column| column.kind) {
        Some(Kind::Decimal(Some((_, places))) | Kind::Numeric(Some(places))) => Some(places),
        Some(Kind::Int { .. }) => Some(0),
        Some(Kind::Float32 | Kind::Float64 | Kind::Numeric(None) | Kind::Any) => None,
        _ => Some(FREE_PLACES),
    }
}

/// For an aggregate's finished rows. A reject names its group by the keys.
pub fn empty_batch(aggregate: &Aggregate) -> Batch {
    let mut schema = Schema::new(aggregate.columns.iter().map(ColumnInfo::field));
    schema.origin = (0..aggregate.output.keys.len())
        .map(|key| (key, Origin::Key))
        .collect();
    Batch::new(schema)
}

fn ended_early() -> partwise_base::Error {
    error!(Transient, "the merge's thread ended early")
}

/// Batches of groups, merged on another thread while this one waits for the target.
pub struct MergedAhead {
    empty: Batch,
    /// `None` after the last batch.
    filling: Option<JoinHandle<std::io::Result<(Merge, Batch)>>>,
}

impl MergedAhead {
    pub fn new(merge: Merge, aggregate: &Aggregate) -> Self {
        let mut ahead = Self {
            empty: empty_batch(aggregate),
            filling: None,
        };
        ahead.fill_next(merge);
        ahead
    }

    fn fill_next(&mut self, mut merge: Merge) {
        let mut batch = self.empty.clone();
        self.filling = Some(tasks::spawn_blocking(move || {
            merge.fill(&mut batch, usize::MAX)?;
            Ok((merge, batch))
        }));
    }

    /// Not to be called again after an error, or after it has given `None`.
    pub async fn next(&mut self) -> Result<Option<Batch>> {
        let filling = self.filling.take().ok_or_else(ended_early)?;
        let (merge, batch) = filling.await.map_err(|_| ended_early())??;
        if batch.is_empty() {
            return Ok(None);
        }
        self.fill_next(merge);
        Ok(Some(batch))
    }
}
