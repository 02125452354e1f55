//! A `sql` step: its statements, once, or once for each chunk of a key.

use std::borrow::Cow;

use async_trait::async_trait;
use partwise_base::{Context, Error, Result, bail};
use partwise_plan::{Cursor, SqlPlan, StepPlan};
use partwise_sql::{Database, Edge, Page, Range, Witness};
use partwise_syntax::{Pragma, Statement};

use super::{Advance, Request, Task};
use crate::chunk::Chunk;
use crate::sink::Output;

pub struct Statements<'a> {
    pub plan: &'a StepPlan,
    pub sql: &'a SqlPlan,
}

async fn run(
    statement: &Statement,
    text: &str,
    is_outside: bool,
    target: &mut Database,
) -> Result<Vec<u64>> {
    if statement.pragma() == Some(Pragma::KeyCheck) {
        return match target.first_row(text).await? {
            (_, 0) => Ok(Vec::new()),
            (first, count) => bail!(
                Permanent,
                "`PRAGMA foreign_key_check` found rows without a parent: {count}, first in table {}",
                first[0]
            ),
        };
    }
    if is_outside {
        return target.execute_outside(statement, text).await;
    }
    // PostgreSQL alters no table that has checks pending.
    if statement.alters_tables() {
        target.check_deferred().await?;
    }
    target.transact(text).await
}

impl Statements<'_> {
    /// Returns how many rows they changed.
    async fn execute(&self, range: &Range, chunk: &mut Chunk<'_>) -> Result<u64> {
        let statements = &self.sql.statements;
        let run_uuid = chunk.claim().run().uuid.clone();
        let target = chunk.target().await?;
        let dialect = &*target.dialect();
        let way_back = target.way_back_from(statements).await?;
        let watched = match self.sql.commits_by_itself {
            true => &[][..],
            false => statements,
        };
        let mut witness = Witness::new(target, &run_uuid, watched).await?;
        let mut changed = 0;
        for (index, statement) in statements.iter().enumerate() {
            witness.before(index, target).await?;
            let is_outside = self.sql.commits_by_itself || index < self.sql.pragmas_before;
            let statement = &match is_outside {
                true => Cow::Borrowed(statement),
                false => target.confine(statement)?,
            };
            let text = self.sql.render(statement, range, dialect, &self.plan.job)?;
            let mut outcome = run(statement, &text, is_outside, target).await;
            if statements.len() > 1 {
                outcome = outcome.at(|| format!("statement {}", index + 1));
            }
            // The rows never leave the database, so a bad one cannot be set aside.
            let counts = outcome.map_err(Error::bad_row_is_permanent)?;
            if statement.changes_rows() {
                changed += counts.last().copied().unwrap_or(0);
            }
        }
        witness.check(target).await?;
        if let Some(sql) = way_back {
            target.execute(&sql).await?;
        }
        chunk.count_written(changed);
        Ok(changed)
    }
}

#[async_trait(?Send)]
impl Task for Statements<'_> {
    async fn run_chunk(&mut self, request: Request<'_>, chunk: &mut Chunk<'_>) -> Result<Advance> {
        let Some(keyset) = &self.sql.keyset else {
            // A lock that makes chunks take turns would open a transaction around the statements.
            if self.sql.commits_by_itself {
                chunk.write_side_by_side();
            }
            self.execute(&Range::default(), chunk).await?;
            return Ok(Advance::DONE);
        };
        let left = request.scope.keys_left(request.from)?;
        // Without an index each chunk is a scan, so there is only one unless the job asks for more.
        let wants_chunks = self.plan.step().chunk.is_some() || request.is_limited;
        let page = if keyset.pages(&left) || wants_chunks {
            keyset
                .next_page(chunk.target().await?, &left, request.rows)
                .await?
        } else {
            Page::last(&left, request.rows)
        };
        let changed = self.execute(&page.range, chunk).await?;
        // The last page's size is only a bound.
        let rows = if page.next.is_some() {
            page.rows
        } else {
            page.rows.min(changed)
        };
        Ok(Advance {
            cursor: Cursor::after(page),
            rows,
        })
    }

    fn stays_in_target(&self) -> bool {
        true
    }

    fn keeps_slot(&self) -> bool {
        self.sql
            .keyset
            .as_ref()
            .is_some_and(|keyset| keyset.is_one_chunk)
    }

    async fn middle(
        &mut self,
        left: &Range,
        least_rows: u64,
        target: Option<&mut Database>,
    ) -> Result<Option<Edge>> {
        match (&self.sql.keyset, target) {
            (Some(keyset), Some(target)) => keyset.middle(target, left, least_rows).await,
            _ => Ok(None),
        }
    }
}
