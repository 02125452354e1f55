//! `lookup`: columns from the one row of a table that matches.
//!
//! A table that fits the slot's memory is read once, whole. Any other is asked for the keys of each
//! batch that are not remembered yet, and so is one whose keys only its database can compare.

mod answers;
mod keys;
mod time_spellings;

use answers::{Answer, Answers, BYTES_PER_KEY};
use async_trait::async_trait;
use keys::{Keys, extend_key};
use partwise_base::{Context, Notice, Result, bail, error};
use partwise_data::{Batch, Cell, Column, Field};
use partwise_job::NoMatch;
use partwise_plan::LookupPlan;
use partwise_sql::{Address, Consumer, Database, Dialect};
use time_spellings::Spelling;

use super::{Attempt, Site, Transform};
use crate::chunk::Dropped;
use crate::verdicts::Verdicts;

/// Beyond these a table is not read whole, however much memory there is: a small job would spend
/// its time on that.
const MOST_ROWS_HELD: usize = 2_000_000;
const MOST_BYTES_HELD: usize = 1 << 30;
/// More than a source's batch has.
const MOST_KEYS_PER_QUERY: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
enum Holding {
    NothingYet,
    WholeTable,
    KeysThatWereAsked,
}

pub struct Lookup {
    plan: LookupPlan,
    address: Address,
    dialect: std::sync::Arc<dyn Dialect>,
    most_bytes: usize,
    database: Option<Database>,
    holding: Holding,
    answers: Answers,
    /// For each key, how its column spells times. Only SQLite has any.
    spellings: Vec<Vec<Spelling>>,
}

/// Takes the rows of a whole table, until they outgrow the memory.
struct Loading<'a> {
    plan: &'a LookupPlan,
    answers: &'a mut Answers,
    most_bytes: usize,
}

#[async_trait(?Send)]
impl Consumer for Loading<'_> {
    async fn take(&mut self, batch: &Batch) -> Result<()> {
        let columns = &batch.columns[self.plan.values.len()..];
        let mut key = Vec::new();
        for row in 0..batch.len() {
            if columns.iter().any(|column| column.get(row).is_null()) {
                continue;
            }
            key.clear();
            for (column, (_, info)) in columns.iter().zip(&self.plan.keys) {
                extend_key(&mut key, column.get(row), info.kind);
            }
            self.answers.note_match(&key, batch, row);
        }
        if self.answers.bytes() > self.most_bytes {
            bail!(Transient, "the table does not fit");
        }
        Ok(())
    }
}

/// Takes the rows that match the keys which were asked for. Each ends in the number of its asker.
struct Matching<'a> {
    keys: &'a Keys,
    answers: &'a mut Answers,
}

#[async_trait(?Send)]
impl Consumer for Matching<'_> {
    async fn take(&mut self, batch: &Batch) -> Result<()> {
        for row in 0..batch.len() {
            let asker = batch.row(row).last().and_then(Cell::as_integer);
            let asker = asker.ok_or_else(|| error!(Transient, "a match has no number"))?;
            self.answers
                .note_match(self.keys.of(asker as usize), batch, row);
        }
        let mut sizes = self.answers.values.columns.iter().map(Column::check_size);
        sizes.try_for_each(|size| size.map_err(|why| error!(Permanent, "{why}")))
    }
}

impl Lookup {
    pub fn new(plan: &LookupPlan, site: &Site) -> Result<Self> {
        let address = site
            .plan
            .job
            .address_for(&plan.database, site.plan.step())?;
        Ok(Self {
            plan: plan.clone(),
            dialect: partwise_sql::dialect(address.engine, &address.clock),
            address,
            most_bytes: site.memory.min(MOST_BYTES_HELD),
            database: None,
            holding: Holding::NothingYet,
            answers: Answers::new(plan.values.len(), 0),
            spellings: Vec::new(),
        })
    }

    /// The caller puts it back if it can be used again.
    async fn take_session(&mut self, notice: &Notice) -> Result<Database> {
        let Some(mut database) = self.database.take() else {
            return Database::open(&self.address, notice).await;
        };
        database.report_to(notice);
        Ok(database)
    }

    async fn find_spellings(&mut self, notice: &Notice) -> Result<Vec<Vec<Spelling>>> {
        let mut of_keys = Vec::new();
        for (_, key) in self.plan.keys.clone() {
            let mut rows = Vec::new();
            if LookupPlan::keeps_times_as_text(&key) {
                let select = self.plan.select_spellings(&key, &*self.dialect);
                let mut database = self.take_session(notice).await?;
                rows = database.rows(&select).await?;
                self.database = Some(database);
            }
            of_keys.push(rows.iter().filter_map(|row| Spelling::of(row)).collect());
        }
        Ok(of_keys)
    }

    /// Reads the whole table, if it fits.
    async fn load(&mut self, notice: &Notice) -> Result<Holding> {
        if !self.plan.has_exact_keys {
            return Ok(Holding::KeysThatWereAsked);
        }
        let mut database = self.take_session(notice).await?;
        let most_rows = MOST_ROWS_HELD.min(self.most_bytes / BYTES_PER_KEY);
        let rows = database
            .integer(&self.plan.count_up_to(most_rows + 1))
            .await? as usize;
        if rows > most_rows {
            self.database = Some(database);
            return Ok(self.too_large());
        }
        let mut answers = Answers::new(self.plan.values.len(), rows);
        let select = self.plan.select_all(&*self.dialect);
        let mut loading = Loading {
            plan: &self.plan,
            answers: &mut answers,
            most_bytes: self.most_bytes,
        };
        let mut batch = Batch::unnamed(select.items.len());
        let loaded = database.scan(&select, &mut batch, &mut loading).await;
        if answers.bytes() > self.most_bytes {
            // The session is dropped, since it is in the middle of an answer.
            return Ok(self.too_large());
        }
        loaded?;
        self.plan.pin.check(&mut database).await?;
        database.close().await;
        self.answers = answers;
        Ok(Holding::WholeTable)
    }

    fn too_large(&self) -> Holding {
        if !self.plan.is_indexed {
            tracing::warn!(
                "lookup: {} does not fit the memory, and its key has no index, so each batch reads \
                 all of it; add an index, or raise --memory",
                self.plan.name
            );
        }
        Holding::KeysThatWereAsked
    }

    /// Makes sure that there is an answer for each key.
    async fn ask(&mut self, keys: &Keys, notice: &Notice) -> Result<()> {
        if self.answers.bytes() > self.most_bytes {
            self.answers = Answers::new(self.plan.values.len(), 0);
        }
        let mut questions = Vec::new();
        for row in 0..keys.len() {
            if !keys.has_null(row) && self.answers.get(keys.of(row)).is_none() {
                self.answers.note_no_match(keys.of(row));
                let zone = &self.address.clock.zone;
                let dialect = &*self.dialect;
                questions.extend(keys.questions(row, &self.plan, &self.spellings, dialect, zone));
            }
            if questions.len() >= MOST_KEYS_PER_QUERY {
                self.query(&std::mem::take(&mut questions), keys, notice)
                    .await?;
            }
        }
        self.query(&questions, keys, notice).await
    }

    async fn query(&mut self, questions: &[String], keys: &Keys, notice: &Notice) -> Result<()> {
        for questions in questions.chunks(MOST_KEYS_PER_QUERY) {
            let mut database = self.take_session(notice).await?;
            let select = self.plan.select_matches(questions, &*self.dialect);
            let mut matching = Matching {
                keys,
                answers: &mut self.answers,
            };
            let mut batch = Batch::unnamed(select.items.len());
            database.scan(&select, &mut batch, &mut matching).await?;
            self.plan.pin.check(&mut database).await?;
            self.database = Some(database);
        }
        Ok(())
    }

    fn cause(&self, how_many: &str, batch: &Batch, row: usize) -> String {
        let term = |(name, column): &(String, partwise_sql::ColumnInfo)| {
            let cell = batch
                .schema
                .position(name)
                .map(|at| batch.columns[at].get(row));
            format!("{} = {}", column.name, cell.unwrap_or(Cell::Null).brief())
        };
        let terms: Vec<String> = self.plan.keys.iter().map(term).collect();
        format!(
            "lookup: {} has {how_many} with {}",
            self.plan.name,
            terms.join(" and ")
        )
    }

    async fn look_up(&mut self, batch: &mut Batch, notice: &Notice) -> Result<Dropped> {
        if self.holding == Holding::NothingYet {
            self.spellings = self.find_spellings(notice).await?;
            self.holding = self.load(notice).await?;
        }
        let keys = Keys::of_batch(batch, &self.plan, &self.address.clock.zone)?;
        if self.holding == Holding::KeysThatWereAsked {
            self.ask(&keys, notice).await?;
        }
        // No key with a NULL is ever remembered.
        let answer = |row| self.answers.get(keys.of(row)).unwrap_or(Answer::NoMatch);
        let answers: Vec<Answer> = (0..batch.len()).map(answer).collect();

        let mut verdicts = Verdicts::keeping_all(batch);
        for (row, answer) in answers.iter().enumerate() {
            match (answer, self.plan.on_missing) {
                (Answer::Match(_), _) | (Answer::NoMatch, NoMatch::Null) => {}
                (Answer::NoMatch, NoMatch::Ignore) => verdicts.kept[row] = false,
                (Answer::NoMatch, NoMatch::Reject) => {
                    let cause = self.cause("no row", batch, row) + "; see `on_missing`";
                    verdicts.failures.insert(row, cause);
                }
                (Answer::SeveralMatches, _) => {
                    verdicts
                        .failures
                        .insert(row, self.cause("several rows", batch, row));
                }
            }
        }
        // Before the columns change, so that a reject shows the row as it came.
        let (kept, dropped) = verdicts.settle(batch);
        for ((name, info), values) in self.plan.values.iter().zip(&self.answers.values.columns) {
            let mut column = Column::default();
            for answer in &answers {
                column.push(match answer {
                    Answer::Match(row) => values.get(*row as usize),
                    _ => Cell::Null,
                });
                column
                    .check_size()
                    .map_err(|why| error!(Permanent, "{why}"))?;
            }
            batch.set_column(Field::new(name, info.kind), column);
        }
        if kept.contains(&false) {
            batch.retain(&kept);
        }
        Ok(dropped)
    }
}

#[async_trait(?Send)]
impl Transform for Lookup {
    async fn apply(&mut self, batch: &mut Batch, attempt: Attempt<'_>) -> Result<Dropped> {
        let looked_up = self.look_up(batch, attempt.notice).await;
        // A query that fails on a value does not say for which row.
        let looked_up = looked_up.map_err(|cause| cause.bad_row_is_permanent());
        looked_up.at(|| format!("lookup in {}", self.plan.name))
    }
}
