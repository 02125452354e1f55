//! What planning decided, and holds for as long as the step's partitions do.

use partwise_base::{Result, bail};
use partwise_data::{Kind, Order};
use partwise_job::{FileField, Params};
use partwise_sql::{Edge, Window};
use serde::{Deserialize, Serialize};

use crate::{Input, Operation, Scope, StepPlan};

/// Its JSON is a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    /// Tells this plan from any other of the same step. Empty in format 1.
    pub id: String,
    /// The run's revision when the step was planned.
    pub revision: i64,
    /// The sum of the partitions' `Scope::tiling`.
    pub tiling: u32,
    /// An estimate.
    pub rows: Option<u64>,
    /// For a SQL step: how many of its statements count each row as written.
    pub writes: u64,
    /// Whether integer keys are so even that a width can stand for a count.
    pub dense: bool,
    /// Whether a partition is read with one statement, and so cannot give its slot to another run.
    /// Only `status` reads this. The slot itself asks its task.
    pub keeps_slot: bool,
    /// See `Keyset::is_one_chunk`.
    pub is_one_chunk: bool,
    /// After the greatest key.
    pub ceiling: Option<Edge>,
    /// The key, the order and the primary key that cursors hold values of.
    pub columns: Option<[Vec<String>; 3]>,
    /// The columns that rejects are found again by.
    pub origin: Option<Vec<String>>,
    /// The columns of files whose job names none.
    pub fields: Vec<FileField>,
    /// The types of the columns that are summed or grouped by.
    pub kinds: Vec<(String, Kind)>,
    /// The values of the `set` steps that it follows, and its own if it is one.
    #[serde(skip_serializing_if = "Params::is_empty")]
    pub values: Params,
    /// For a step with `since` or `delete` that publishes all its rows at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
    /// For a move between two databases: whether the source has a ledger, which shows its commits.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_source_ledger: bool,
}

/// A plan's place among all that have published for its step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Baseline {
    /// How many had published when it was made. It may publish only if that is still so.
    pub generation: i64,
    /// With `since`: the rows that it reads.
    pub window: Option<Window>,
}

impl Layout {
    /// The part that follows from the plan alone. Cutting the partitions fills in the rest.
    pub fn of(plan: &StepPlan) -> Self {
        let mut layout = Self {
            keeps_slot: true,
            ..Self::default()
        };
        match &plan.operation {
            Operation::Sql(sql) => {
                if let Some(keyset) = &sql.keyset {
                    let changes = sql.statements.iter().filter(|it| it.changes_rows());
                    layout.writes = changes.count() as u64;
                    layout.columns = Some(crate::table_source::key_names(keyset));
                    layout.keeps_slot = !keyset.indexed && plan.step().chunk.is_none();
                }
            }
            Operation::Rows(flow) => {
                layout.keeps_slot = false;
                layout.kinds = flow.aggregated_kinds();
                match &flow.input {
                    Input::Table(table) => {
                        layout.columns = Some(table.key_names.clone());
                        layout.origin = Some(table.origin_names.clone());
                        layout.keeps_slot = !table.keyset.indexed;
                    }
                    Input::Files(files) => layout.fields.clone_from(&files.reading.fields),
                    Input::Paths(_) => {}
                }
            }
            Operation::Assert(_) | Operation::Command(_) | Operation::Set(_) => {}
        }
        layout.is_one_chunk = plan.keyset().is_some_and(|keyset| keyset.is_one_chunk);
        layout.keeps_slot |= layout.is_one_chunk;
        layout
    }

    pub fn cover(&mut self, scopes: &[Scope]) {
        self.tiling = scopes.iter().map(Scope::tiling).fold(0, u32::wrapping_add);
    }

    /// Sums of one type would not merge with those of another: 7 and "7" would be two groups.
    pub fn check_kinds(&self, plan: &StepPlan) -> Result<()> {
        for (input, now) in Self::of(plan).kinds.into_iter().enumerate() {
            // Format 1 took the least and the greatest of any such type as text.
            let outputs = plan
                .flow()
                .into_iter()
                .flat_map(|flow| &flow.aggregates)
                .map(|it| &it.output);
            let mut figures = outputs.flat_map(|it| it.functions.iter().zip(&it.orders));
            let has_own_order = figures.any(|(function, order)| {
                function.column() == Some(&input) && *order != Order::Natural
            });
            let is_alike = |kind: Kind| kind == now.1 || now.1.has_cells_of(kind) && !has_own_order;
            if self
                .kinds
                .iter()
                .any(|(name, kind)| *name == now.0 && !is_alike(*kind))
            {
                bail!(
                    Permanent[TypeChanged],
                    "{} has another type than when the step began to sum it; run again to sum it \
                     anew, with --fresh if the step has processors",
                    now.0
                );
            }
        }
        Ok(())
    }
}
