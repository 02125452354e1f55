//! A partner who is told of a bad line often sends the whole file again, with that line corrected. Its
//! content is new, but nearly all of its rows are written.

use std::collections::BTreeMap;

use partwise_base::{Result, bail};
use partwise_data::Value;
use partwise_files::seal::{self, RejectedLines};
use partwise_files::{InputFile, Reading};
use partwise_plan::ReceiptId;
use partwise_protocol::store::Store;
use partwise_protocol::{RunId, RunState, StepId};

use super::Load;
use super::loads::planned_receipts;
use crate::replay::sealed_lines;

/// What one earlier run has set aside.
struct SetAside {
    run: RunId,
    can_be_replayed: bool,
    /// Each of these is by file.
    origins: BTreeMap<String, Vec<Vec<Value>>>,
    seals: BTreeMap<String, u64>,
    receipts: BTreeMap<String, ReceiptId>,
}

/// The run whose rejected lines are all that differs in a file.
#[derive(Clone, Copy)]
pub struct Corrected {
    pub run: RunId,
    pub can_be_replayed: bool,
}

pub struct Corrections(Vec<SetAside>);

impl Corrections {
    /// `steps` are those that have rejects, oldest first.
    pub async fn of(store: &Store, steps: &[(RunId, StepId)], only_rows: bool) -> Result<Self> {
        let mut all = Vec::new();
        for &(run, step) in steps {
            let rejects = store.replayable(step).await?;
            let mut origins = BTreeMap::<String, Vec<Vec<Value>>>::new();
            for origin in rejects.origins {
                origins
                    .entry(origin[0].to_string())
                    .or_default()
                    .push(origin);
            }
            let is_cancelled = store.run_row(run).await?.state == RunState::Cancelled;
            all.push(SetAside {
                run,
                can_be_replayed: only_rows && !is_cancelled,
                origins,
                seals: rejects.seals,
                receipts: planned_receipts(store, step).await?,
            });
        }
        Ok(Self(all))
    }

    /// Each way in which a file could be a correction of one load.
    fn ways(&self, name: &str, load: &Load) -> Vec<(Corrected, RejectedLines)> {
        let mut ways = Vec::new();
        let mut of_all_runs = Vec::new();
        let mut last_run = None;
        for earlier in &self.0 {
            let has_read_it = earlier.receipts.get(name).is_some_and(|id| load.has(*id));
            let Some(origins) = earlier.origins.get(name).filter(|_| has_read_it) else {
                continue;
            };
            let corrected = Corrected {
                run: earlier.run,
                can_be_replayed: earlier.can_be_replayed,
            };
            let lines = earlier
                .seals
                .get(name)
                .and_then(|it| sealed_lines(*it, origins));
            ways.extend(lines.map(|lines| (corrected, lines)));
            of_all_runs.extend_from_slice(origins);
            last_run = Some(earlier.run);
        }
        // If one run has finished what another began, only the receipts have the whole seal.
        if let Some((run, seal)) = last_run.zip(load.seal()) {
            let corrected = Corrected {
                run,
                can_be_replayed: false,
            };
            ways.extend(sealed_lines(seal, &of_all_runs).map(|lines| (corrected, lines)));
        }
        ways
    }

    /// `own` are the loads of the file's name.
    pub async fn find(
        &self,
        input: &InputFile,
        reading: &Reading,
        own: &[Load],
    ) -> Result<Option<Corrected>> {
        let ways = own.iter().flat_map(|load| self.ways(input.name(), load));
        let (runs, candidates): (Vec<Corrected>, Vec<RejectedLines>) = ways.unzip();
        if candidates.is_empty() {
            return Ok(None);
        }
        let mut reader = reading.reader(input)?;
        let of_header = seal::of_header(&*reader);
        let Some(found) = seal::first_that_fits(&candidates, &mut *reader).await? else {
            return Ok(None);
        };
        if candidates[found].seal_of_rest == Some(of_header) {
            let run = runs[found].run;
            bail!(
                Permanent,
                "run {run} rejected every row of a file of this name, and this one may or may not \
                 be its correction. To have it loaded, use `partwise inbox JOB --forget {}`",
                own[0].content().name
            );
        }
        Ok(Some(runs[found]))
    }
}
