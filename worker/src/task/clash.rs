//! Finds two groups that the target would take for one row, such as `iOS` and `ios`.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use jiff::tz::TimeZone;
use partwise_base::{Error, Result, error};
use partwise_data::{Batch, Cell, Column, Kind, decimal, sortkey};
use partwise_plan::{Aggregate, Destination};
use partwise_sql::{ColumnInfo, Database};

const FOLDED_AT_ONCE: usize = 500;
/// Values remembered for each column, to spare asking again and to name both sides of a clash.
const REMEMBERED: usize = 100_000;

/// One of the target's key columns.
struct KeyColumn {
    info: ColumnInfo,
    /// The batch's values as the column will hold them. One that it will reject stays as it was.
    held: Column,
    /// What each text counts as, by the database's word.
    folded: HashMap<String, Vec<u8>>,
}

pub struct Clashes {
    table: String,
    keys: Vec<KeyColumn>,
    /// The first key whose values may meet. Groups come sorted, so those that share the keys before
    /// it come together, and only they need be kept in mind.
    first_loose: usize,
    prefix: Vec<u8>,
    seen: HashSet<(u64, u64)>,
    hashers: [RandomState; 2],
}

impl KeyColumn {
    fn hold(&mut self, given: &Column, rows: usize, from: Kind, zone: &TimeZone) {
        self.held = Column::default();
        for cell in (0..rows).map(|row| given.get(row)) {
            if self
                .info
                .kind
                .coerce(cell, from, zone, &mut self.held)
                .is_err()
            {
                self.held.push(cell);
            }
        }
    }

    /// Asks the database what each new text counts as.
    async fn learn(&mut self, rows: usize, database: &mut Database) -> Result<()> {
        let Some(fold) = &self.info.fold else {
            return Ok(());
        };
        if self.folded.len() > REMEMBERED {
            self.folded.clear();
        }
        let new_text = |row| match self.held.get(row) {
            Cell::Text(text) if !self.folded.contains_key(text) && !text.contains('\0') => {
                Some(text)
            }
            _ => None,
        };
        let new = Vec::from_iter((0..rows).filter_map(new_text).collect::<HashSet<_>>());
        let mut waiting: Vec<&[&str]> = new.chunks(FOLDED_AT_ONCE).collect();
        while let Some(texts) = waiting.pop() {
            let item = |text: &&str| fold.replace("{}", &database.dialect().text(text));
            let sql = format!(
                "SELECT {}",
                texts.iter().map(item).collect::<Vec<_>>().join(", ")
            );
            match database.try_query(&sql).await? {
                Some(answers) => {
                    for (text, answer) in texts.iter().zip(answers.concat()) {
                        // NULL is what MySQL makes of a value that it cannot read.
                        if !answer.cell().is_null() {
                            self.folded
                                .insert((*text).into(), answer.to_string().into_bytes());
                        }
                    }
                }
                // A text that is no value of the column's will be rejected, and meets no other.
                None if texts.len() == 1 => {}
                None => waiting.extend(texts.chunks(texts.len().div_ceil(2))),
            }
        }
        Ok(())
    }

    /// Bytes that are equal for values which the column takes for equal.
    fn encode(&self, row: usize, bytes: &mut Vec<u8>) {
        let number = |digits: &str, bytes: &mut Vec<u8>| {
            sortkey::encode(Cell::Decimal(&decimal::canonical(digits)), bytes)
        };
        match self.held.get(row) {
            Cell::Text(text) if let Some(folded) = self.folded.get(text) => {
                sortkey::encode(Cell::Bytes(folded), bytes)
            }
            Cell::Decimal(digits) => number(digits, bytes),
            // In a column of no type, 1 and 1.0 are equal.
            cell @ (Cell::Int(_) | Cell::Float(_)) => number(&cell.to_string(), bytes),
            cell => sortkey::encode(cell, bytes),
        }
    }

    /// Another text that counts as this row's, if one is remembered.
    fn twin(&self, row: usize) -> Option<String> {
        let text = self.held.get(row).to_string();
        let own = self.folded.get(&text)?;
        let twins = self
            .folded
            .iter()
            .filter(|(other, fold)| **other != text && *fold == own);
        twins.map(|(other, _)| Cell::Text(other).brief()).min()
    }
}

impl Clashes {
    /// `None` if the target tells all groups apart.
    pub fn new(to: &Destination, aggregate: &Aggregate) -> Option<Self> {
        let table = to.table.as_ref()?;
        let key = |key: &ColumnInfo| {
            Some(KeyColumn {
                info: table.find(&key.name)?.clone(),
                held: Column::default(),
                folded: HashMap::new(),
            })
        };
        Some(Self {
            table: table.name.clone(),
            first_loose: aggregate.first_loose_key?,
            keys: aggregate.columns[..aggregate.output.keys.len()]
                .iter()
                .filter_map(key)
                .collect(),
            prefix: Vec::new(),
            seen: HashSet::new(),
            hashers: Default::default(),
        })
    }

    pub async fn check(
        &mut self,
        batch: &Batch,
        database: &mut Database,
        zone: &TimeZone,
    ) -> Result<()> {
        for (at, key) in self.keys.iter_mut().enumerate().skip(self.first_loose) {
            key.hold(
                &batch.columns[at],
                batch.len(),
                batch.schema.fields[at].kind,
                zone,
            );
            key.learn(batch.len(), database).await?;
        }
        let mut bytes = Vec::new();
        for row in 0..batch.len() {
            bytes.clear();
            for cell in batch.row(row).take(self.first_loose) {
                sortkey::encode(cell, &mut bytes);
            }
            if bytes != self.prefix {
                self.prefix.clone_from(&bytes);
                self.seen.clear();
            }
            for key in &self.keys[self.first_loose..] {
                key.encode(row, &mut bytes);
            }
            let [first, second] = self
                .hashers
                .each_ref()
                .map(|hasher| hasher.hash_one(&bytes));
            if !self.seen.insert((first, second)) {
                return Err(self.refusal(batch, row));
            }
        }
        Ok(())
    }

    fn refusal(&self, batch: &Batch, row: usize) -> Error {
        let this: Vec<String> = batch
            .row(row)
            .take(self.keys.len())
            .map(Cell::brief)
            .collect();
        let mut other = this.clone();
        for (key, shown) in self.keys.iter().zip(&mut other).skip(self.first_loose) {
            if let Some(twin) = key.twin(row) {
                *shown = twin;
            }
        }
        let other = if other == this {
            "another spelling of it".into()
        } else {
            format!("({})", other.join(", "))
        };
        let is_collated = |key: &KeyColumn| key.info.kind.is_text() && key.info.fold.is_some();
        let advice = if self.keys[self.first_loose..].iter().any(is_collated) {
            "with lower() or trim(), or give the column a collation that tells them apart"
        } else {
            "or with a `type` in `columns`"
        };
        error!(
            Permanent,
            "table {} takes the groups ({}) and {other} for one row; make them one in `select`, \
             {advice}",
            self.table,
            this.join(", ")
        )
    }
}
