//! `rust`: a processor that a program built on the library has registered.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use partwise_base::{Context, Result, error};

use super::by_row::{RowWork, off_runtime};
use super::{Attempt, Processor, Row};

pub struct Registered {
    name: String,
    processor: Arc<dyn Processor>,
}

impl Registered {
    pub fn find(name: &str, processors: &HashMap<String, Arc<dyn Processor>>) -> Result<Self> {
        let found = processors.get(name).cloned();
        let processor = found.ok_or_else(|| error!(Permanent, "there is no processor `{name}`"))?;
        Ok(Self {
            name: name.into(),
            processor,
        })
    }
}

#[async_trait(?Send)]
impl RowWork for Registered {
    async fn process(&mut self, rows: &mut Vec<Row>, _: Attempt<'_>) -> Result<()> {
        let processor = self.processor.clone();
        let work = move |rows: &mut [Row]| {
            processor
                .process(rows)
                .map_err(|cause| error!(Transient, "{cause}"))
        };
        off_runtime(rows, work)
            .await
            .at(|| format!("processor {}", self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::BoxError;
    use crate::testing::{Bench, batch};

    fn double(rows: &mut [Row]) -> Result<(), BoxError> {
        for row in rows {
            match row.get::<i64>("n")?.unwrap_or_default() {
                0 => row.filter(),
                10.. => row.reject("too large"),
                n => row.set("n", n * 2),
            }
        }
        Ok(())
    }

    /// Makes `n` rows of each, numbered from 1.
    fn count_up(rows: &mut [Row]) -> Result<(), BoxError> {
        for row in rows {
            let numbered = |n: i64| {
                let mut copy = row.clone();
                copy.set("n", n);
                copy
            };
            let copies = (1..=row.get("n")?.unwrap_or_default())
                .map(numbered)
                .collect();
            row.expand(copies);
        }
        Ok(())
    }

    #[tokio::test]
    async fn the_rows_that_come_of_one_count_as_one_and_are_rejected_together() {
        let job = "read = { table = 'source' }
                   process = [{ rust = 'count' }, { rust = 'double' }, { rust = 'count' }]";
        let mut bench = Bench::new("CREATE TABLE source (id INTEGER PRIMARY KEY, n)", job).await;
        bench.processors.insert("count".into(), Arc::new(count_up));
        bench.processors.insert("double".into(), Arc::new(double));
        let rows = batch(&["id", "n"], &[&[1, 0], &[2, 12], &[3, 2]]);
        let left = bench.transform(rows).await.unwrap();
        assert_eq!(left.rows, ["3|1", "3|2", "3|1", "3|2", "3|3", "3|4"]);
        assert_eq!(left.dropped.filtered, 1);
        assert_eq!(left.rejected_places(), ["id = 2"]);
    }

    #[tokio::test]
    async fn a_row_keeps_its_origin_through_several_processors() {
        let job =
            "read = { table = 'source' }\nprocess = [{ rust = 'double' }, { rust = 'double' }]";
        let mut bench = Bench::new("CREATE TABLE source (id INTEGER PRIMARY KEY, n)", job).await;
        bench.processors.insert("double".into(), Arc::new(double));
        let rows = batch(&["id", "n"], &[&[1, 0], &[2, 10], &[3, 6], &[4, 1]]);
        let left = bench.transform(rows).await.unwrap();
        assert_eq!(left.rows, ["4|4"]);
        assert_eq!(left.dropped.filtered, 1);
        assert_eq!(left.rejected_places(), ["id = 2", "id = 3"]);
    }
}
