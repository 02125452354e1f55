//! Which rows of a batch each writer takes, and with which columns.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use partwise_base::Result;
use partwise_data::{Batch, Schema};
use partwise_job::Mode;
use partwise_plan::{BoundJob, Destination};
use partwise_sql::{Dialect, Route, Writer};

use super::{columns_of, tables_to_lock, taken_rows};

/// A program could give every row other columns, and the writers must not pile up.
const MOST_BINDINGS: usize = 1000;

/// A writer, by its place, and the visible columns that some rows lack.
type Binding = (usize, Vec<usize>);

pub struct Routes {
    job: Arc<BoundJob>,
    pub destinations: Arc<[Destination]>,
    /// Whether a processor may leave a column out of some rows.
    has_free_columns: bool,
    /// What the writers are bound to. A processor may change the columns at any time.
    schema: Schema,
    writers: HashMap<Binding, Writer>,
}

impl Routes {
    pub fn new(job: &Arc<BoundJob>, destinations: &[Destination], has_free_columns: bool) -> Self {
        Self {
            job: job.clone(),
            destinations: destinations.into(),
            has_free_columns,
            schema: Schema::default(),
            writers: HashMap::new(),
        }
    }

    /// A table's column that a row lacks keeps its value or its default, so only rows with the same
    /// columns can share a statement. Returns each run of such rows, with the columns that they lack.
    fn alike_rows(&self, to: &Destination, batch: &Batch) -> Vec<(Vec<usize>, Vec<usize>)> {
        let rows = taken_rows(to.condition, batch);
        let is_sparse = |at: &usize| batch.columns[*at].has_absent();
        let sparse: Vec<usize> = match self.has_free_columns {
            true => (0..batch.schema.visible).filter(is_sparse).collect(),
            false => Vec::new(),
        };
        if sparse.is_empty() || to.table.is_none() {
            return Vec::from_iter((!rows.is_empty()).then_some((Vec::new(), rows)));
        }
        let lacking = |row: usize| -> Vec<usize> {
            let columns = sparse.iter().copied();
            columns
                .filter(|&at| batch.columns[at].is_absent(row))
                .collect()
        };
        let mut rows: Vec<_> = rows.into_iter().map(|row| (lacking(row), row)).collect();
        let refers_to_itself = to.table.iter().any(|table| !table.references.is_empty());
        if to.mode() == Mode::Insert && !refers_to_itself {
            rows.sort();
        }
        let runs = rows.chunk_by(|a, b| a.0 == b.0);
        runs.map(|run| (run[0].0.clone(), run.iter().map(|(_, row)| *row).collect()))
            .collect()
    }

    fn bind(&mut self, binding: &Binding) -> Result<()> {
        if self.writers.contains_key(binding) {
            return Ok(());
        }
        let (index, lacking) = binding;
        let mut columns = columns_of(&self.schema);
        for &at in lacking {
            // It keeps its place, under a name that no table has.
            columns[at].name.clear();
        }
        let writer = self.destinations[*index].bind(&columns, &self.job.params)?;
        self.writers.insert(binding.clone(), writer);
        Ok(())
    }

    fn follow(&mut self, schema: &Schema) {
        if self.schema != *schema || self.writers.len() > MOST_BINDINGS {
            self.schema = schema.clone();
            self.writers.clear();
        }
    }

    /// Those of all the writers, whichever take rows of this batch, since locks must come first.
    pub fn tables_to_lock(&mut self, batch: &Batch, dialect: &dyn Dialect) -> BTreeSet<String> {
        self.follow(&batch.schema);
        let mut tables = BTreeSet::new();
        for index in 0..self.destinations.len() {
            let binding = (index, Vec::new());
            // A writer that these columns do not fit fails when it is given a row.
            if self.bind(&binding).is_ok() {
                let writer = &self.writers[&binding];
                tables.extend(tables_to_lock(&self.destinations[index], writer, dialect));
            }
        }
        tables
    }

    /// In the order of the writers, and the place of each one's destination.
    pub fn of(&mut self, batch: &Batch) -> Result<(Vec<usize>, Vec<Route<'_>>)> {
        self.follow(&batch.schema);
        let mut runs = Vec::new();
        for index in 0..self.destinations.len() {
            for (lacking, rows) in self.alike_rows(&self.destinations[index], batch) {
                let binding = (index, lacking);
                self.bind(&binding)?;
                runs.push((binding, rows));
            }
        }
        let route = |(binding, rows): (Binding, Vec<usize>)| {
            let writer = &self.writers[&binding];
            (binding.0, Route { writer, rows })
        };
        Ok(runs.into_iter().map(route).unzip())
    }
}
