//! How `verify` ends: it reports the differences that last.

use std::time::Duration;

use partwise_base::{Result, failpoint};
use partwise_data::{Batch, Origin};
use partwise_protocol::Reject;
use partwise_sql::keys::{self, Key};

use super::{Doubtful, Sweep, reject};
use crate::chunk::Chunk;
use crate::compare::extras::{Join, Leftovers};
use crate::compare::met::Met;
use crate::sink::Output;

/// Time for a change to reach the other side.
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
/// A row that keeps changing is looked at so often.
const MOST_LOOKS: usize = 5;

impl Sweep<'_> {
    pub(super) async fn report(
        &mut self,
        mut join: Join<'_>,
        mut doubtful: Doubtful<'_>,
        chunk: &mut Chunk<'_>,
    ) -> Result<()> {
        while self.room > 0
            && let Some(rows) = doubtful.next(chunk).await?
        {
            let mut met = Met::default();
            let rejects = self.lasting_differences(rows, &mut met, chunk).await?;
            join.spare(&met)?;
            chunk.counts().filtered -= rejects.len() as i64;
            self.add_to_report(rejects, chunk).await?;
        }
        let Leftovers {
            mut extra,
            mut shared,
            ..
        } = join.finish(chunk.target().await?).await?;
        let columns = &self.key.columns;
        while self.room > 0
            && let Some(page) = shared.next_page()?
        {
            let keys = self.keys_of(&page);
            let rejects = keys
                .iter()
                .map(|key| Reject::of_key(columns, key, &self.describe_duplicate(key)));
            self.add_to_report(rejects.collect(), chunk).await?;
        }
        while self.room > 0
            && let Some(mut page) = extra.next_page()?
        {
            tokio::time::sleep(BETWEEN_LOOKS).await;
            self.second_look.at_extras(&mut page, chunk).await?;
            let cause = |key: &Key| self.second_look.extra(&keys::describe(columns, key));
            let keys = self.keys_of(&page);
            let rejects = keys
                .iter()
                .map(|key| Reject::of_key(columns, key, &cause(key)));
            self.add_to_report(rejects.collect(), chunk).await?;
        }
        if self.room == 0 {
            chunk
                .warn("there are so many differences that the report may not have them all")
                .await?;
        }
        Ok(())
    }

    async fn add_to_report(&mut self, rejects: Vec<Reject>, chunk: &mut Chunk<'_>) -> Result<()> {
        self.room = self.room.saturating_sub(rejects.len());
        reject(rejects, chunk).await
    }

    /// A row is right once the sides agree on it, and wrong once two looks show the same difference.
    async fn lasting_differences(
        &mut self,
        mut rows: Batch,
        met: &mut Met,
        chunk: &mut Chunk<'_>,
    ) -> Result<Vec<Reject>> {
        let mut causes = Vec::new();
        for look in 0..MOST_LOOKS {
            if look > 0 {
                tokio::time::sleep(BETWEEN_LOOKS).await;
            }
            failpoint::reach("before-second-look")?;
            let now = self.second_look.at_rows(&rows, met, chunk).await?;
            let is_steady = now == causes;
            rows.retain(&now.iter().map(Option::is_some).collect::<Vec<_>>());
            causes = now.into_iter().filter(Option::is_some).collect();
            if is_steady || rows.is_empty() {
                break;
            }
        }
        let firsts = rows.runs_of(Origin::Family).map(|family| family.start);
        let reject = |row: usize| Some(Reject::of(&rows, row, causes[row].as_ref()?));
        Ok(firsts.filter_map(reject).collect())
    }
}
