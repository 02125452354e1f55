//! The transforms that are Partwise's SQL. A row on which an expression fails is rejected.

use async_trait::async_trait;
use partwise_base::{Result, bail};
use partwise_data::{Batch, Column, Field, spelling};
use partwise_expr::{Failures, Program};
use partwise_plan::{Derived, Selected};

use super::{Attempt, Transform};
use crate::chunk::Dropped;
use crate::sink::taken_rows;
use crate::verdicts::{Verdicts, all_rows};

pub struct Where(pub Program);

pub struct Select(pub Vec<Selected>);

/// Adds the columns that only the writers use.
pub struct Derive(pub Vec<Derived>);

/// A column that is handed on keeps the kind that it has in this batch.
fn field_of(name: &str, value: &Program, batch: &Batch) -> Field {
    let original = value
        .copied_column()
        .and_then(|it| batch.schema.position(it));
    Field::new(
        name,
        original.map_or(value.kind(), |at| batch.schema.fields[at].kind),
    )
}

#[async_trait(?Send)]
impl Transform for Where {
    async fn apply(&mut self, batch: &mut Batch, _: Attempt<'_>) -> Result<Dropped> {
        let mut failures = Failures::new();
        let rows = self.0.select(batch, &all_rows(batch), &mut failures)?;
        Ok(Verdicts::keeping(&rows, batch, failures).apply(batch))
    }
}

#[async_trait(?Send)]
impl Transform for Select {
    async fn apply(&mut self, batch: &mut Batch, _: Attempt<'_>) -> Result<Dropped> {
        let rows = all_rows(batch);
        let mut verdicts = Verdicts::keeping_all(batch);
        let mut fields: Vec<Field> = Vec::new();
        let mut columns: Vec<Column> = Vec::new();
        for item in &self.0 {
            let Selected::Named { name, value } = item else {
                // Planning has refused this, but for the columns that a program has added.
                if let Some(twice) = fields
                    .iter()
                    .find(|it| batch.schema.position(&it.name).is_some())
                {
                    bail!(
                        Permanent,
                        "`select`: two columns are named {}; put it after \"*\" to replace the other",
                        twice.name
                    );
                }
                fields.extend_from_slice(batch.schema.visible_fields());
                columns.extend_from_slice(&batch.columns[..batch.schema.visible]);
                continue;
            };
            let field = field_of(name, value, batch);
            let column = value.evaluate(batch, &rows, &mut verdicts.failures)?;
            match spelling::position(fields.iter().map(|it| it.name.as_str()), name) {
                Some(at) => {
                    fields[at] = field;
                    columns[at] = column;
                }
                None => {
                    fields.push(field);
                    columns.push(column);
                }
            }
        }
        // Before the columns change, so that a reject shows what its expression was given.
        let (kept, dropped) = verdicts.settle(batch);
        batch.set_visible(fields, columns);
        if kept.contains(&false) {
            batch.retain(&kept);
        }
        Ok(dropped)
    }
}

#[async_trait(?Send)]
impl Transform for Derive {
    async fn apply(&mut self, batch: &mut Batch, _: Attempt<'_>) -> Result<Dropped> {
        let mut verdicts = Verdicts::keeping_all(batch);
        for derived in &self.0 {
            let mut rows = taken_rows(derived.only_if, batch);
            if let Some(filter) = &derived.filter {
                rows = filter.select(batch, &rows, &mut verdicts.failures)?;
            }
            let column = derived
                .value
                .evaluate(batch, &rows, &mut verdicts.failures)?;
            let field = field_of(&derived.name, &derived.value, batch);
            batch.add_derived(field, column);
        }
        Ok(verdicts.apply(batch))
    }
}
