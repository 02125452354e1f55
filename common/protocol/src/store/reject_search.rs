//! A step's rejects as operators list, count and search them.

use std::cmp::Ordering;

use partwise_base::Result;
use partwise_data::Value;
use serde::Serialize;

use super::link::{StoreRow, args};
use super::rejects::REJECTS_PER_PAGE;
use super::{StepRow, Store};
use crate::{PartitionId, StepId};

/// The rejects `j` of the step `$1` whose chunks are known to have committed, and that pass a filter
/// in `$2` to `$4`. A long value is cut short in `cells`, but not in `whole`.
const FOUND: &str = r"FROM partwise_reject j
    JOIN partwise_partition p ON p.step = $1 AND p.part = j.part AND j.seq <= p.seq
    WHERE j.step = $1 AND ($2 IS NULL OR coalesce(j.pattern, j.cause) = $2)
      AND ($3 IS NULL OR lower(j.place) LIKE lower($3) ESCAPE '!'
           OR lower(j.cause) LIKE lower($3) ESCAPE '!' OR lower(j.cells) LIKE lower($4) ESCAPE '!'
           OR lower(nullif(j.whole, 'null')) LIKE lower($4) ESCAPE '!')";

#[derive(Clone, Default)]
pub struct RejectFilter {
    /// That of a [`RejectGroup`].
    pub pattern: Option<String>,
    /// Text in the place, the cause or a value, in either letter case; on SQLite, of A to Z alone.
    pub search: Option<String>,
}

/// Its JSON is a promise to users.
#[derive(Debug, Serialize)]
pub struct RejectStatus {
    #[serde(skip)]
    pub id: i64,
    pub step: String,
    pub partition: PartitionId,
    pub place: String,
    pub cause: String,
    pub row: serde_json::Value,
}

/// The rejects whose causes differ only in their rows' values.
#[derive(Serialize)]
pub struct RejectGroup {
    pub pattern: String,
    pub rows: i64,
}

/// The values of `FOUND` for a filter.
struct Terms {
    pattern: Option<String>,
    in_text: Option<String>,
    in_json: Option<String>,
}

impl Terms {
    fn of(filter: &RejectFilter) -> Self {
        let anywhere = |text: &str| {
            let literal = text
                .replace('!', "!!")
                .replace('%', "!%")
                .replace('_', "!_");
            format!("%{literal}%")
        };
        let search = filter.search.as_deref();
        let as_json = search.map(|text| serde_json::Value::from(text).to_string());
        Self {
            pattern: filter.pattern.clone(),
            in_text: search.map(anywhere),
            in_json: as_json.map(|quoted| anywhere(&quoted[1..quoted.len() - 1])),
        }
    }
}

macro_rules! found_args {
    ($step:expr, $terms:expr $(, $more:expr)*) => {
        args![
            $step, $terms.pattern.as_deref(), $terms.in_text.as_deref(), $terms.in_json.as_deref()
            $(, $more)*
        ]
    };
}

fn compare_origins(a: &[Value], b: &[Value]) -> Ordering {
    let mut orders = a.iter().zip(b).map(|(a, b)| a.cell().compare(b.cell()));
    let first = orders.find(|order| order.is_ne());
    first.unwrap_or(a.len().cmp(&b.len()))
}

impl Store {
    /// A page of them, in the order in which they were saved.
    pub async fn rejects(
        &self,
        step: &StepRow,
        filter: &RejectFilter,
        after: i64,
        limit: i64,
    ) -> Result<Vec<RejectStatus>> {
        let sql = format!(
            "SELECT j.id, j.part, j.place, j.cause, j.cells {FOUND} AND j.id > $5
             ORDER BY j.id LIMIT $6"
        );
        let status = |row: &StoreRow| {
            Ok(RejectStatus {
                id: row.int("id")?,
                step: step.name.clone(),
                partition: PartitionId(row.int("part")?),
                place: row.text("place")?,
                cause: row.text("cause")?,
                row: row.json("cells")?,
            })
        };
        let terms = Terms::of(filter);
        let rows = self
            .rows(&sql, found_args![step.id, terms, after, limit])
            .await?;
        rows.iter().map(status).collect()
    }

    /// The largest groups, and how many rejects there are in all groups.
    pub async fn reject_groups(
        &self,
        step: StepId,
        filter: &RejectFilter,
        most: i64,
    ) -> Result<(Vec<RejectGroup>, i64)> {
        let sql = format!(
            "SELECT coalesce(j.pattern, j.cause) AS shared, count(*) AS found,
                    CAST(sum(count(*)) OVER () AS BIGINT) AS total
             {FOUND} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT $5"
        );
        let terms = Terms::of(filter);
        let mut groups = Vec::new();
        let mut total = 0;
        for row in self.rows(&sql, found_args![step, terms, most]).await? {
            total = row.int("total")?;
            groups.push(RejectGroup {
                pattern: row.text("shared")?,
                rows: row.int("found")?,
            });
        }
        Ok((groups, total))
    }

    /// Their ids, by file and line or by key. Those that a replay has finished with are left out.
    pub async fn rejects_in_order(&self, step: StepId, filter: &RejectFilter) -> Result<Vec<i64>> {
        let sql = format!(
            "SELECT j.id, j.origin {FOUND} AND j.id > $5 AND (j.replayed_by IS NULL OR EXISTS (
                 SELECT 1 FROM partwise_partition o WHERE o.step = $1 AND o.state <> 'completed'))
             ORDER BY j.id LIMIT $6"
        );
        let terms = Terms::of(filter);
        let mut rejects: Vec<(i64, Vec<Value>)> = Vec::new();
        loop {
            let after = rejects.last().map_or(0, |(id, _)| *id);
            let values = found_args![step, terms, after, REJECTS_PER_PAGE];
            let rows = self.rows(&sql, values).await?;
            if rows.is_empty() {
                break;
            }
            for row in rows {
                rejects.push((row.int("id")?, row.json("origin")?));
            }
        }
        rejects.sort_by(|a, b| compare_origins(&a.1, &b.1));
        Ok(rejects.into_iter().map(|(id, _)| id).collect())
    }
}
