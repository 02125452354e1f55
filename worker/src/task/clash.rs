//! Finds two groups that the target would take for one row, such as `iOS` and `ios`.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use jiff::tz::TimeZone;
use partwise_base::{Result, bail};
use partwise_data::{Batch, Cell, Column, sortkey};
use partwise_plan::{Aggregate, Destination};
use partwise_sql::{ColumnInfo, Database};

const FOLDED_AT_ONCE: usize = 500;
/// Values remembered for each column, to spare asking again and to name both sides of a clash.
const REMEMBERED: usize = 100_000;

pub struct Clashes {
    table: String,
    keys: Vec<ColumnInfo>,
    /// The first key whose values may meet. Groups come sorted, so those that share the keys before
    /// it come together, and only they need be kept in mind.
    first_loose: usize,
    prefix: Vec<u8>,
    seen: HashSet<(u64, u64)>,
    hashers: [RandomState; 2],
    folded: Vec<HashMap<String, Vec<u8>>>,
}

impl Clashes {
    /// `None` if the target tells all groups apart.
    pub fn new(to: &Destination, aggregate: &Aggregate) -> Option<Self> {
        let table = to.table.as_ref()?;
        let first_loose = aggregate.first_loose_key?;
        let keys = aggregate.columns[..aggregate.output.keys.len()].iter();
        let keys: Vec<ColumnInfo> = keys
            .filter_map(|key| table.find(&key.name).cloned())
            .collect();
        let folded = vec![HashMap::new(); keys.len()];
        Some(Self {
            table: table.name.clone(),
            keys,
            first_loose,
            prefix: Vec::new(),
            seen: HashSet::new(),
            hashers: Default::default(),
            folded,
        })
    }

    /// Asks the database what each new text of the batch counts as.
    async fn learn(&mut self, batch: &Batch, database: &mut Database) -> Result<()> {
        for ((key, column), folded) in self.keys.iter().zip(&batch.columns).zip(&mut self.folded) {
            let Some(fold) = &key.fold else { continue };
            if folded.len() > REMEMBERED {
                folded.clear();
            }
            let texts = (0..batch.len()).filter_map(|row| {
                if let Cell::Text(text) = column.get(row) {
                    Some(text)
                } else {
                    None
                }
            });
            let new: Vec<&str> = texts
                .filter(|text| !folded.contains_key(*text) && !text.contains('\0'))
                .collect::<HashSet<_>>()
                .into_iter()
                .collect();
            for some in new.chunks(FOLDED_AT_ONCE) {
                let items: Vec<String> = some
                    .iter()
                    .map(|text| fold.replace("{}", &database.dialect().text(text)))
                    .collect();
                let answers = database
                    .query(&format!("SELECT {}", items.join(", ")))
                    .await?
                    .pop()
                    .unwrap_or_default();
                folded.extend(
                    some.iter().zip(answers).map(|(text, answer)| {
                        ((*text).to_owned(), answer.to_string().into_bytes())
                    }),
                );
            }
        }
        Ok(())
    }

    pub async fn check(
        &mut self,
        batch: &Batch,
        database: &mut Database,
        zone: &TimeZone,
    ) -> Result<()> {
        self.learn(batch, database).await?;
        let mut bytes = Vec::new();
        for row in 0..batch.len() {
            bytes.clear();
            batch
                .row(row)
                .take(self.first_loose)
                .for_each(|cell| sortkey::encode(cell, &mut bytes));
            if bytes != self.prefix {
                self.prefix.clone_from(&bytes);
                self.seen.clear();
            }
            for ((cell, key), folded) in batch
                .row(row)
                .zip(&self.keys)
                .zip(&self.folded)
                .skip(self.first_loose)
            {
                let mut converted = Column::default();
                let stored = match cell {
                    Cell::Text(text) if key.fold.is_some() => {
                        folded.get(text).map_or(cell, |folded| Cell::Bytes(folded))
                    }
                    Cell::Text(_) if key.kind.coerce(cell, zone, &mut converted).is_ok() => {
                        converted.get(0)
                    }
                    _ => cell,
                };
                sortkey::encode(stored, &mut bytes);
            }
            if !self.seen.insert((
                self.hashers[0].hash_one(&bytes),
                self.hashers[1].hash_one(&bytes),
            )) {
                return self.refuse(batch, row);
            }
        }
        Ok(())
    }

    fn refuse(&self, batch: &Batch, row: usize) -> Result<()> {
        let twin = |(cell, folded): (Cell<'_>, &HashMap<String, Vec<u8>>)| {
            let text = cell.to_string();
            let twins = folded
                .iter()
                .filter(|(other, fold)| **other != text && folded.get(&text) == Some(fold));
            twins
                .map(|(other, _)| Cell::Text(other).brief())
                .min()
                .unwrap_or_else(|| cell.brief())
        };
        let this = batch
            .row(row)
            .take(self.keys.len())
            .map(Cell::brief)
            .collect::<Vec<_>>()
            .join(", ");
        let other = batch
            .row(row)
            .zip(&self.folded)
            .map(twin)
            .collect::<Vec<_>>()
            .join(", ");
        let other = if other == this {
            "another spelling of it".into()
        } else {
            format!("({other})")
        };
        bail!(
            Permanent,
            "table {} takes the groups ({this}) and {other} for one row; make them one in \
             `select`, with lower() or trim(), or give the column a binary collation",
            self.table
        )
    }
}
