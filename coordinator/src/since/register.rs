//! `partwise marks`: shows and changes what a step remembers between its runs.

use std::sync::Arc;

use partwise_base::{Code, Notice, Result, bail, error};
use partwise_data::{Cell, Column, Kind, Value};
use partwise_job::Step;
use partwise_plan::{BoundJob, Sessions, StepPlan};
use partwise_protocol::marks::Publishing;
use partwise_protocol::notes::Notebook;
use partwise_protocol::receipts::Book;
use partwise_protocol::store::Store;
use partwise_sql::{Bound, Database, ledger};
use serde::Serialize;

/// Its JSON is a promise to users.
#[derive(Serialize)]
pub struct KnownMark {
    pub step: String,
    /// Those that the mark belongs to.
    pub params: serde_json::Value,
    pub column: String,
    pub mark: Option<String>,
    /// How many ranges behind it are yet to be written.
    pub unfinished: usize,
}

/// A person's word on files that a stopped run was publishing.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Published,
    Unpublished,
}

pub struct Register<'a> {
    pub store: &'a Store,
    pub job: Arc<BoundJob>,
    pub position: usize,
}

impl Register<'_> {
    fn step(&self) -> &Step {
        self.job.step(self.position)
    }

    async fn open_target(&self) -> Result<Option<Database>> {
        let mut sessions = Sessions::default();
        sessions
            .open_target(&self.job, self.step(), &Notice::default())
            .await?;
        Ok(sessions.target)
    }

    pub async fn show(&self) -> Result<KnownMark> {
        let step = self.step();
        let mut known = KnownMark {
            step: step.name.clone(),
            params: self.job.params_of_source(step)?.to_json(),
            column: step
                .since()
                .map(|since| since.column.clone())
                .unwrap_or_default(),
            mark: None,
            unfinished: 0,
        };
        let mut target = self.open_target().await?;
        if let Some(target) = &mut target
            && !ledger::exists(target).await?
        {
            return Ok(known);
        }
        let notebook = Notebook::of(&self.job, step)?;
        let book = &mut Book::of(target.as_mut(), self.store);
        let head = notebook.head(book).await?;
        known.mark = head.and_then(|head| Some(head.value.mark?.value.to_string()));
        known.unfinished = notebook.pieces(book).await?.len();
        Ok(known)
    }

    async fn parse(&self, text: &str) -> Result<Value> {
        let mut sessions = Sessions::open(&self.job, self.step(), &Notice::default()).await?;
        let (plan, _) = StepPlan::compile(&self.job, self.position, None, &mut sessions).await?;
        sessions.close().await;
        let (table, mark) = super::marked(&plan)?;
        if table.keyset.dialect.traits().has_loose_types {
            let is_a_time = partwise_data::calendar::parse_printed(text).is_some();
            return match text.parse() {
                Ok(number) => Ok(Value::Int(number)),
                Err(_) if is_a_time => Ok(Value::Text(text.into())),
                Err(_) => bail!(
                    Usage,
                    "--set: {text:?} is no whole number and no time in the form 2024-05-31 14:30:00"
                ),
            };
        }
        let mut cells = Column::default();
        let zone = &self.job.job().zone;
        let fitted = mark
            .column
            .kind
            .coerce(Cell::Text(text), Kind::Text(None), zone, &mut cells);
        fitted.map_err(|why| error!(Usage, "--set: {why}"))?;
        Ok(cells.get(0).to_value())
    }

    /// The next run takes the rows above the value, or all if it is empty. Returns how many
    /// unfinished ranges have been given up.
    pub async fn set(&self, text: &str) -> Result<usize> {
        let value = match text.trim() {
            "" => None,
            text => Some(self.parse(text).await?),
        };
        let mark = value.map(|value| Bound { value, tie: None });
        // Only a job that runs may make the file of a SQLite target.
        let mut sessions = Sessions::default();
        let running = BoundJob {
            created: Some(jiff::Timestamp::now()),
            ..BoundJob::clone(&self.job)
        };
        sessions
            .open_target(&running, self.step(), &Notice::default())
            .await?;
        if let Some(target) = &mut sessions.target {
            ledger::create_if_missing(target).await?;
        }
        let notebook = Notebook::of(&self.job, self.step())?;
        let book = &mut Book::of(sessions.target.as_mut(), self.store);
        let mut head = notebook.head_or_new(book).await?;
        head.value.check_not_publishing(None, &self.step().name)?;
        let is_below =
            |new: &Bound, old: &Bound| new.value.cell().compare(old.value.cell()).is_lt();
        let old = head.value.mark.as_ref();
        let is_not_forward = mark
            .as_ref()
            .zip(old)
            .is_some_and(|(new, old)| !is_below(old, new));
        let mut changes = Vec::new();
        let mut given_up = 0;
        for mut piece in notebook.pieces(book).await? {
            // Rows that stay behind the mark are still owed, unless it is moved on past them.
            let Some(new) = mark.as_ref().filter(|_| is_not_forward) else {
                given_up += usize::from(mark.is_some());
                changes.push(piece.delete());
                continue;
            };
            if piece
                .value
                .ceiling
                .as_ref()
                .is_none_or(|old| is_below(new, old))
            {
                piece.value.ceiling = Some(new.clone());
            }
            changes.push(piece.update()?);
        }
        head.value.mark = mark;
        head.value.source = None;
        head.value.generation += 1;
        changes.insert(0, head.update()?);
        notebook.commit(book, changes).await?;
        Ok(given_up)
    }

    pub async fn decide(&self, verdict: Verdict) -> Result<()> {
        let name = &self.step().name;
        let notebook = Notebook::of(&self.job, self.step())?;
        let book = &mut Book::Store(self.store);
        let head = notebook.head(book).await?;
        let publishing = head.as_ref().and_then(|it| it.value.publishing.clone());
        let Some((
            mut head,
            Publishing {
                run, lacks_files, ..
            },
        )) = head.zip(publishing)
        else {
            bail!(
                Usage,
                "no run of step {name} was stopped while it published its files"
            );
        };
        let has_ended = match self.store.run_row(run).await {
            Err(cause) if cause.code == Code::MissingObject => true,
            row => row?.has_ended,
        };
        if !has_ended {
            bail!(
                Usage,
                "run {run} may still publish its files; resume it, or cancel it first"
            );
        }
        if lacks_files && verdict == Verdict::Published {
            bail!(
                Usage,
                "some of the files of run {run} never got their names, so their rows would be lost; \
                 remove the others, and use `--unpublished {name}`"
            );
        }
        match verdict {
            Verdict::Published => head.value.finish_stopped(),
            Verdict::Unpublished => head.value.publishing = None,
        }
        notebook.commit(book, vec![head.update()?]).await
    }
}
