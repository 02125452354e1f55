//! Receipts by file, and the changes that the coordinator makes to them.

use std::collections::{BTreeMap, BTreeSet};

use partwise_base::{Context, Result, bail};
use partwise_files::{InputFile, Progress, Slice, in_parallel};
use partwise_job::{Template, TemplatePlace};
use partwise_plan::{BoundJob, ReceiptId, Scope, Sessions, StepPlan};
use partwise_protocol::StepId;
use partwise_protocol::receipts::{
    Book, Change, Changes, Content, Inbox, Original, Receipt, Wanted, changed_meanwhile, key,
};
use partwise_protocol::store::{Run, Store};

/// The receipts of one content under one name, in the order of their slices. There is at least one.
#[derive(Clone)]
pub struct Load(pub Vec<Receipt>);

impl Load {
    pub fn all_of(receipts: impl IntoIterator<Item = Receipt>) -> Vec<Self> {
        let mut loads = BTreeMap::<i64, BTreeMap<u64, Receipt>>::new();
        for receipt in receipts {
            let slices = loads.entry(receipt.load).or_default();
            slices.insert(receipt.slice.first_line(), receipt);
        }
        loads
            .into_values()
            .map(|slices| Self(slices.into_values().collect()))
            .collect()
    }

    pub fn content(&self) -> &Content {
        &self.0[0].content
    }

    pub fn is_done(&self) -> bool {
        self.0.iter().all(Receipt::is_done)
    }

    pub fn is_begun(&self) -> bool {
        self.0.iter().any(|it| it.progress.is_some())
    }

    pub fn has(&self, id: ReceiptId) -> bool {
        self.0.iter().any(|it| it.id == id)
    }

    /// Of its whole file, if it is done and its step takes seals.
    pub fn seal(&self) -> Option<u64> {
        let add = |sum: u64, it: &Receipt| Some(sum.wrapping_add(it.progress?.seal?));
        self.0.iter().try_fold(0, add).filter(|_| self.is_done())
    }

    /// What its slices have committed.
    pub fn progress(&self) -> Vec<(Slice, Progress)> {
        let begun = |it: &Receipt| Some((it.slice.clone(), it.progress?));
        self.0.iter().filter_map(begun).collect()
    }
}

/// One step's receipts, as a run sees them.
pub struct Loads {
    store: Store,
    run: Run,
    inbox: Inbox,
    changes: BTreeMap<ReceiptId, Change>,
    /// What the names of the run's files have in front of them.
    folder: String,
    seen: BTreeMap<ReceiptId, Receipt>,
    /// The keys of the names of which `seen` has every receipt.
    known_names: BTreeSet<i64>,
}

/// The folders of a pattern that its parameters have a say in. They belong to a file's name, so
/// that two days' files differ. Those before them do not, so that the inbox itself may move.
fn folders_of_params(job: &BoundJob, pattern: &str) -> Result<String> {
    let template = Template::parse(pattern);
    let first = template.names().next();
    let found = first.and_then(|name| pattern.find(&format!("{{{name}}}")));
    let before = &pattern[..found.unwrap_or(pattern.len())];
    let varying = &pattern[before.rfind('/').map_or(0, |slash| slash + 1)..];
    if before.contains(['*', '?', '[']) {
        return Ok(String::new());
    }
    let filled = Template::parse(varying).fill(TemplatePlace::Pattern, |it| job.params.get(it))?;
    let literal = &filled[..filled.find(['*', '?', '[']).unwrap_or(filled.len())];
    Ok(literal[..literal.rfind('/').map_or(0, |slash| slash + 1)].into())
}

impl Loads {
    pub fn new(store: &Store, run: &Run, position: usize) -> Result<Self> {
        let step = run.job.step(position);
        let read = step.file_read().ok_or_else(Scope::misfit)?;
        Ok(Self {
            store: store.clone(),
            run: run.clone(),
            inbox: Inbox::of(run.job.job(), step),
            changes: BTreeMap::new(),
            folder: folders_of_params(&run.job, &read.files.pattern)?,
            seen: BTreeMap::new(),
            known_names: BTreeSet::new(),
        })
    }

    /// The name by which all runs know a file.
    pub fn name_of(&self, listed: &str) -> String {
        format!("{}{listed}", self.folder)
    }

    /// The name under which this run would list a file, if it is in the run's folder.
    pub fn as_listed<'n>(&self, name: &'n str) -> Option<&'n str> {
        name.strip_prefix(&self.folder)
    }

    /// What has been found once is given as it was then, so that all decisions rest on one view.
    /// It fails, to be tried again, if another run has begun a file whose name was looked up before.
    pub async fn find(&mut self, wanted: Wanted<'_>, sessions: &mut Sessions) -> Result<Vec<Load>> {
        let mut book = Book::of(sessions.target.as_mut(), &self.store);
        let found = book.find(&self.inbox, wanted).await?;
        // That file would pass for new by its name, while its receipts counted as seen.
        let is_news =
            |it: &Receipt| self.known_names.contains(&it.id.0) && !self.seen.contains_key(&it.id);
        if found.iter().any(is_news) {
            return Err(changed_meanwhile());
        }
        if let Wanted::Names(keys) = wanted {
            self.known_names.extend(keys);
        }
        let as_first_seen = found
            .into_iter()
            .map(|it| self.seen.entry(it.id).or_insert(it).clone());
        Ok(Load::all_of(as_first_seen))
    }

    pub async fn find_by_name(
        &mut self,
        names: &[String],
        sessions: &mut Sessions,
    ) -> Result<BTreeMap<String, Vec<Load>>> {
        let keys: Vec<i64> = names.iter().map(|name| key(name)).collect();
        let mut by_name = BTreeMap::<String, Vec<Load>>::new();
        for load in self.find(Wanted::Names(&keys), sessions).await? {
            by_name
                .entry(load.content().name.clone())
                .or_default()
                .push(load);
        }
        Ok(by_name)
    }

    pub async fn find_by_digest(
        &mut self,
        digests: &[String],
        sessions: &mut Sessions,
    ) -> Result<BTreeMap<String, Vec<Load>>> {
        let keys: Vec<i64> = digests.iter().map(|digest| key(digest)).collect();
        let mut by_digest = BTreeMap::<String, Vec<Load>>::new();
        for load in self.find(Wanted::Contents(&keys), sessions).await? {
            by_digest
                .entry(load.content().digest.clone())
                .or_default()
                .push(load);
        }
        Ok(by_digest)
    }

    fn random_number(&self) -> i64 {
        (self.store.env().random_id().as_u64_pair().0 >> 1) as i64
    }

    /// What the receipts of a new load have in common.
    pub fn begin(&self, content: &Content) -> Receipt {
        let load = self.random_number();
        Receipt {
            id: ReceiptId(key(&content.name), load),
            load,
            original: Original {
                created: self.run.created,
                load,
            },
            content: content.clone(),
            slice: Slice::default(),
            is_of_other_version: false,
            progress: None,
            owed: None,
            run: self.run.id,
            plan: String::new(),
            row_version: 0,
        }
    }

    pub fn add(&mut self, mut receipt: Receipt) -> ReceiptId {
        receipt.id.1 = self.random_number();
        self.changes
            .insert(receipt.id, Change::Insert(receipt.row()));
        receipt.id
    }

    /// For a content whose rows are those of another load.
    pub fn add_as_loaded(&mut self, content: &Content, by: &Load) {
        let mut receipt = self.begin(content);
        receipt.content.has_records = by.content().has_records;
        receipt.original = by.0[0].original;
        receipt.progress = Some(Receipt::ENDED);
        self.add(receipt);
    }

    pub fn update(&mut self, receipt: &Receipt) {
        self.changes
            .insert(receipt.id, Change::Update(receipt.row()));
    }

    /// A load's file is another version now. Returns the load as it will be.
    pub fn renew(&mut self, load: &Load, content: &Content) -> Load {
        let is_corrected = load.content().digest != content.digest;
        // The file as it was may be delivered once more, and most of its rows are written.
        if is_corrected && load.is_begun() {
            self.add_as_loaded(load.content(), load);
        }
        let mut renewed = load.clone();
        for receipt in renewed.0.iter_mut().filter(|it| it.content != *content) {
            receipt.content = content.clone();
            receipt.is_of_other_version |= is_corrected;
            self.update(receipt);
        }
        renewed
    }

    pub fn delete(&mut self, load: &Load) {
        self.changes
            .extend(load.0.iter().map(|it| (it.id, Change::Delete(it.row()))));
    }

    /// Fails, to be tried again, if another run has changed what was found.
    pub async fn commit(&mut self, sessions: &mut Sessions) -> Result<()> {
        if self.changes.is_empty() {
            return Ok(());
        }
        self.known_names.clear();
        let seen: Vec<Receipt> = std::mem::take(&mut self.seen).into_values().collect();
        let mut book = Book::of(sessions.target.as_mut(), &self.store);
        let changes = Changes {
            inbox: self.inbox.clone(),
            list: std::mem::take(&mut self.changes).into_values().collect(),
        };
        book.commit(&changes, &seen).await
    }
}

/// By the name of each file that a step was planned with: one receipt of the load that it worked on.
pub async fn planned_receipts(store: &Store, step: StepId) -> Result<BTreeMap<String, ReceiptId>> {
    let scopes = store.scopes(step).await?;
    let slices = scopes.iter().flat_map(|(_, scope, _)| scope.slices());
    Ok(slices
        .filter_map(|it| Some((it.file.name, it.receipt?)))
        .collect())
}

/// Before a replay. A file whose rejected lines have been corrected is no new one.
pub async fn note_corrected(
    store: &Store,
    run: &Run,
    step: StepId,
    plan: &StepPlan,
    files: Vec<(String, InputFile)>,
    sessions: &mut Sessions,
) -> Result<()> {
    if plan.step().once().is_none() {
        return Ok(());
    }
    let mut loads = Loads::new(store, run, plan.position)?;
    let planned = planned_receipts(store, step).await?;
    let digest =
        |(name, input): (String, InputFile)| Ok((input.digests(&[]).at(|| &name)?, name, input));
    for (digests, name, input) in in_parallel(files, digest).await? {
        let content = Content::of(loads.name_of(&name), &input, &digests);
        let own = loads
            .find_by_name(std::slice::from_ref(&content.name), sessions)
            .await?;
        let own: Vec<Load> = own.into_values().flatten().collect();
        let was_planned = |load: &&Load| planned.get(&name).is_some_and(|id| load.has(*id));
        let Some(loaded) = own.iter().find(was_planned) else {
            bail!(
                Usage,
                "{name} has been forgotten, so a new run loads all of it, and a replay would write \
                 its rejected rows twice; `partwise prune --drop-rejects` clears them"
            );
        };
        if own.iter().all(|it| it.content().digest != content.digest) {
            loads.add_as_loaded(&content, loaded);
        }
    }
    loads.commit(sessions).await
}
