//! The rows that a user's code has made of a batch's rows: none, one or several of each.

use std::sync::atomic::{AtomicI64, Ordering};

use partwise_base::{Result, error};
use partwise_data::{Batch, Cell, Column, Family, Field, Kind, Origin, Schema};
use partwise_expr::Failures;

use crate::chunk::Dropped;
use crate::verdicts::Verdicts;

/// About a gigabyte.
const MOST_CELLS: usize = 1 << 26;

/// Rows of several batches may come to stand side by side, so no number is used twice.
static NEXT_FAMILY: AtomicI64 = AtomicI64::new(0);

/// Push a cell to some of the columns, and then end the row.
#[derive(Default)]
pub struct Offspring {
    /// The columns that rows have had so far. The list only grows, so each keeps its place.
    names: Vec<String>,
    columns: Vec<Column>,
    /// For each new row, the row that it was made of.
    parents: Vec<usize>,
    /// The rows that were rejected.
    pub failures: Failures,
}

impl Offspring {
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Returns its place.
    pub fn add_column(&mut self, name: &str) -> usize {
        let mut column = Column::default();
        self.parents.iter().for_each(|_| column.push_absent());
        self.names.push(name.into());
        self.columns.push(column);
        self.names.len() - 1
    }

    /// `None` if the row has a cell in that column already.
    #[inline]
    pub fn column(&mut self, place: usize) -> Option<&mut Column> {
        Some(&mut self.columns[place]).filter(|column| column.len() == self.parents.len())
    }

    pub fn end_row(&mut self, parent: usize) -> Result<()> {
        self.parents.push(parent);
        for column in &mut self.columns {
            if column.len() < self.parents.len() {
                column.push_absent();
            }
            column
                .check_size()
                .map_err(|why| error!(Permanent, "{why}"))?;
        }
        if self.parents.len() * self.columns.len().max(1) > MOST_CELLS {
            return Err(error!(
                Permanent,
                "one batch has grown to more than {MOST_CELLS} cells; set a smaller `chunk`"
            ));
        }
        Ok(())
    }

    /// A cell shows its own type, but for these kinds, whose cells do not say what they mean.
    fn fields(&self, read: &Schema) -> Vec<Field> {
        let is_needed = |kind: &Kind| {
            matches!(kind, Kind::Float32 | Kind::Padded(_))
                || matches!(kind.family(), Family::Money | Family::Bits)
        };
        let field = |name: &String| {
            let before = read.position(name).map(|at| read.fields[at].kind);
            Field::new(name, before.filter(is_needed).unwrap_or(Kind::Any))
        };
        self.names.iter().map(field).collect()
    }

    /// Puts the new rows in the place of those that they were made of, and is empty again.
    pub fn replace(&mut self, read: &mut Batch) -> Dropped {
        let mut parents = std::mem::take(&mut self.parents);
        let columns = self.columns.iter_mut().map(std::mem::take).collect();
        let mut made = Batch::of(columns, parents.len());
        made.schema = Schema::new(self.fields(&read.schema));
        if !parents.is_sorted() {
            let mut order: Vec<usize> = (0..parents.len()).collect();
            order.sort_by_key(|&row| parents[row]);
            made = made.reordered(&order);
            parents.sort_unstable();
        }
        for &(position, origin) in &read.schema.origin {
            let mut column = Column::default();
            for &parent in &parents {
                column.push(read.columns[position].get(parent));
            }
            made.add_hidden(read.schema.fields[position].clone(), origin, column);
        }
        if parents.windows(2).any(|pair| pair[0] == pair[1]) {
            mark_families(&mut made, &parents);
        }
        let failures = std::mem::take(&mut self.failures);
        let (kept, dropped) = Verdicts::keeping(&parents, read, failures).settle(read);
        let marks: Vec<bool> = parents.iter().map(|&parent| kept[parent]).collect();
        if marks.contains(&false) {
            made.retain(&marks);
        }
        *read = made;
        dropped
    }
}

/// Rows that are of a family already stay in it.
fn mark_families(made: &mut Batch, parents: &[usize]) {
    let earlier = made.schema.find_origin(Origin::Member);
    let mut families = Column::default();
    let mut members = Column::default();
    for siblings in parents.chunk_by(|a, b| a == b) {
        let family = NEXT_FAMILY.fetch_add(1, Ordering::Relaxed);
        let so_far = earlier.map_or(Cell::Text(""), |at| made.columns[at].get(members.len()));
        for number in 1..=siblings.len() {
            families.push(Cell::Int(family));
            match siblings.len() {
                1 => members.push(so_far),
                _ => members.push_text(format_args!("{so_far}.{number}")),
            }
        }
    }
    match earlier {
        Some(at) => made.columns[at] = members,
        None => {
            made.add_hidden(Field::new("family", Kind::BIGINT), Origin::Family, families);
            made.add_hidden(
                Field::new("member", Kind::Text(None)),
                Origin::Member,
                members,
            );
        }
    }
}
