//! Plans a step with `since`. `partwise_protocol::marks` tells how its mark moves.

mod bound;
mod register;
mod spellings;
mod writers;

use std::collections::BTreeSet;

use partwise_base::{Result, bail, failpoint};
use partwise_job::Template;
use partwise_plan::{Baseline, History, Layout, Scope, Sessions, StepPlan, TableSource};
use partwise_protocol::marks::{Head, MarkSource, Piece};
use partwise_protocol::notes::{self, Note, Notebook, SourceId};
use partwise_protocol::receipts::Book;
use partwise_protocol::store::MorePartitions;
use partwise_sql::{MarkColumn, Window, ledger};
pub use register::{KnownMark, Register, Verdict};

use crate::planning;
use crate::step_task::StepTask;

/// A step's mark while the step is planned.
pub(crate) struct Marking<'a> {
    task: &'a StepTask,
    notebook: Notebook,
    head: Note<Head>,
    pieces: Vec<Note<Piece>>,
    pub warnings: Vec<String>,
}

fn marked(plan: &StepPlan) -> Result<(&TableSource, &MarkColumn)> {
    let table = plan.table_source().ok_or_else(Scope::misfit)?;
    Ok((table, table.mark.as_ref().ok_or_else(Scope::misfit)?))
}

fn scope_of(piece: &Note<Piece>) -> Scope {
    Scope::Piece {
        id: piece.key,
        range: piece.value.left.clone(),
    }
}

impl<'a> Marking<'a> {
    /// `None` for a step that has no `since`.
    pub async fn begin(task: &'a StepTask, sessions: &mut Sessions) -> Result<Option<Self>> {
        if task.step().since().is_none() {
            return Ok(None);
        }
        if let Some(target) = &mut sessions.target {
            ledger::create_if_missing(target).await?;
        }
        let notebook = Notebook::of(&task.run.job, task.step())?;
        let book = &mut Book::of(sessions.target.as_mut(), task.store());
        // The head first. Whoever adds a piece changes it, so a change to it then finds that out.
        let head = notebook.head_or_new(book).await?;
        head.value.check_not_publishing(None, &task.step().name)?;
        Ok(Some(Self {
            pieces: notebook.pieces(book).await?,
            task,
            notebook,
            head,
            warnings: Vec::new(),
        }))
    }

    pub fn history(&self) -> History {
        History {
            files: None,
            has_mark: self.head.value.mark.is_some(),
            key_columns: self.pieces.first().map(|it| it.value.columns.clone()),
        }
    }

    /// A table that was dropped to be loaded anew would get only the newest rows.
    pub fn check_may_create(&self, plan: &StepPlan) -> Result<()> {
        let step = plan.step();
        let mut tables = step.writes().iter().filter_map(|write| write.table());
        let has_changing_name =
            tables.any(|it| Template::parse(&it.table).names().next().is_some());
        if let Some((table, mark)) = plan.new_tables().next().zip(self.head.value.mark.as_ref())
            && self.head.value.source.is_some()
            && !has_changing_name
        {
            bail!(
                Permanent,
                "table {} is missing, and the mark is at {}, so a new one would lack the rows up to \
                 there. To load all of them, first use `partwise marks JOB --set {}=`",
                table.name,
                mark.value,
                step.name
            );
        }
        Ok(())
    }

    /// A mark means nothing in another table, or for a target that lacks the rows behind it.
    /// Returns what it is a place in.
    async fn check_source(&self, plan: &StepPlan, sessions: &mut Sessions) -> Result<MarkSource> {
        let (table, mark) = marked(plan)?;
        let database = sessions.partitioned()?;
        let mut names = [std::slice::from_ref(&table.table.name), &mark.names].concat();
        // As the job spells them, since a parameter may give each night a table of its own.
        let written = plan
            .step()
            .writes()
            .iter()
            .filter_map(|write| write.table());
        names.extend(BTreeSet::from_iter(written.map(|it| it.table.clone())));
        if let Some((known, mark)) = self
            .head
            .value
            .source
            .as_ref()
            .zip(self.head.value.mark.as_ref())
        {
            let is_same_database = known.database.is(database).await?;
            if !is_same_database || known.names != names {
                bail!(
                    Permanent,
                    "the step's mark, {0}, was taken {1}. If it holds here too, confirm \
                     it with `partwise marks JOB --set '{2}={0}'`, and otherwise set it anew. For \
                     several sources, put a parameter in the URL or the table's name",
                    mark.value,
                    if is_same_database {
                        "in another table, on other columns, or for other target tables"
                    } else {
                        "in another database"
                    },
                    plan.step().name
                );
            }
        }
        let database = SourceId::of(database).await?;
        Ok(MarkSource { database, names })
    }

    /// The rows beyond the mark, cut into ranges. `None` if there are none.
    async fn next_window(
        &mut self,
        plan: &StepPlan,
        sessions: &mut Sessions,
        slots: usize,
        layout: &mut Layout,
    ) -> Result<Option<(Window, Vec<Scope>)>> {
        let (table, mark) = marked(plan)?;
        let search = bound::Search {
            table,
            mark,
            old: self.head.value.mark.as_ref(),
            lag: plan.step().since().and_then(|since| since.lag),
            zone: &plan.job.job().zone,
            notice: &self.task.notice,
            warnings: &mut self.warnings,
        };
        let database = sessions.partitioned()?;
        let Some(until) = search.next_bound(database).await? else {
            return Ok(None);
        };
        let after = self.head.value.mark.clone();
        let window = Window { after, until };
        let keyset = mark.narrow(&table.keyset, &window);
        let scopes = planning::by_key(plan, &keyset, database, slots, layout).await?;
        // Later rows are the next run's, and no cause for a warning.
        layout.ceiling = None;
        if scopes.is_empty() {
            return Ok(None);
        }
        planning::check_roots(plan)?;
        Ok(Some((window, scopes)))
    }

    /// Moves the mark, and returns all the pieces that are open then.
    async fn open_pieces(
        &mut self,
        plan: &StepPlan,
        sessions: &mut Sessions,
        slots: usize,
        layout: &mut Layout,
    ) -> Result<Vec<Scope>> {
        let source = self.check_source(plan, sessions).await?;
        let next = self.next_window(plan, sessions, slots, layout).await?;
        let book = &mut Book::of(sessions.target.as_mut(), self.task.store());
        let mut pieces = self.notebook.pieces(book).await?;
        // Its width of a chunk was found for other rows.
        layout.dense &= pieces.is_empty();
        if let Some((window, scopes)) = next {
            // A chunk that is under way may hold an old version of a row whose new one is in this
            // window. It must not commit after that has.
            let mut changes = pieces
                .iter_mut()
                .map(Note::update)
                .collect::<Result<Vec<_>>>()?;
            for scope in scopes {
                let piece = Piece {
                    window: window.clone(),
                    ceiling: None,
                    columns: marked(plan)?.0.key_names.clone(),
                    left: scope.keys_left(&Default::default())?,
                };
                let piece = Note::new(notes::random_key(self.task.store().env()), 0, piece);
                changes.push(piece.insert()?);
                pieces.push(piece);
            }
            let head = &mut self.head.value;
            head.mark = Some(window.until);
            head.source = Some(source);
            head.generation += 1;
            changes.insert(0, self.head.update()?);
            failpoint::reach("before-mark")?;
            self.notebook.commit(book, changes).await?;
            failpoint::reach("after-mark")?;
        } else if self
            .notebook
            .head(book)
            .await?
            .map(|it| it.value.generation)
            != Some(self.head.value.generation)
        {
            // Those pieces may be another run's new ones, cut by other columns than this plan's.
            return Err(partwise_protocol::receipts::changed_meanwhile());
        }
        Ok(pieces.iter().map(scope_of).collect())
    }

    pub async fn cut(
        &mut self,
        plan: &StepPlan,
        sessions: &mut Sessions,
        slots: usize,
    ) -> Result<(Layout, Vec<Scope>)> {
        let mut layout = Layout::of(plan);
        let scopes = if plan.step().scans_to_blobs() {
            self.fix_baseline(plan, sessions, slots, &mut layout)
                .await?
        } else {
            self.open_pieces(plan, sessions, slots, &mut layout).await?
        };
        layout.cover(&scopes);
        Ok((layout, scopes))
    }

    /// For a step that moves its mark only as it publishes.
    async fn fix_baseline(
        &mut self,
        plan: &StepPlan,
        sessions: &mut Sessions,
        slots: usize,
        layout: &mut Layout,
    ) -> Result<Vec<Scope>> {
        if !self.pieces.is_empty() {
            bail!(
                Permanent,
                "an earlier run has left rows behind the mark unwritten, when the step had no \
                 totals and no file. Let a run finish them with its writers as they were"
            );
        }
        let source = self.check_source(plan, sessions).await?;
        let Some((window, scopes)) = self.next_window(plan, sessions, slots, layout).await? else {
            return Ok(Vec::new());
        };
        layout.baseline = Some(Baseline {
            generation: self.head.value.generation,
            window: Some(window),
        });
        self.head.value.source = Some(source);
        let book = &mut Book::of(sessions.target.as_mut(), self.task.store());
        self.notebook
            .commit(book, vec![self.head.update()?])
            .await?;
        Ok(scopes)
    }
}

/// A run that goes on a night later takes that day's rows too, or it would end with the target a
/// day behind.
pub(crate) async fn catch_up(
    task: &StepTask,
    plan: &StepPlan,
    sessions: &mut Sessions,
) -> Result<Option<MorePartitions>> {
    let store = task.store();
    if task.step().since().is_none() {
        return Ok(None);
    }
    if task.step().scans_to_blobs() {
        let warning =
            "it goes on with the rows that it was planned with; the next run takes later ones";
        return store.warn(task.row.id, warning).await.map(|()| None);
    }
    let mut known = BTreeSet::new();
    for (_, scope, _) in store.scopes(task.row.id).await? {
        match scope {
            Scope::Piece { id, .. } => known.insert(id),
            // A replay reads its rejects, and nothing else.
            _ => return Ok(None),
        };
    }
    let Some(mut marking) = Marking::begin(task, sessions).await? else {
        return Ok(None);
    };
    let mut layout = plan.layout.clone();
    if marking
        .history()
        .key_columns
        .is_some_and(|columns| Some(columns) != layout.columns)
    {
        let warning = "a later run has left rows unwritten, which the next new run takes";
        return store.warn(task.row.id, warning).await.map(|()| None);
    }
    let highest = store.highest_part(task.row.id).await?;
    task.check_ledger(async |ledger| ledger.check_nothing_above(highest).await)
        .await?;
    let slots = task.coordinator.slots().await?.total;
    let mut scopes = marking
        .open_pieces(plan, sessions, slots, &mut layout)
        .await?;
    scopes.retain(|scope| !matches!(scope, Scope::Piece { id, .. } if known.contains(id)));
    for warning in &marking.warnings {
        store.warn(task.row.id, warning).await?;
    }
    layout.rows = None;
    layout.tiling = scopes
        .iter()
        .map(Scope::tiling)
        .fold(layout.tiling, u32::wrapping_add);
    Ok(Some(MorePartitions { layout, scopes }))
}
