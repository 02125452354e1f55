//! The rows that `since` takes in one run. The JSON of `Window` is a stored format.

use partwise_base::Result;
use partwise_data::Value;
use serde::{Deserialize, Serialize};

use crate::keys::{self, Key};
use crate::{ColumnInfo, Database, Keyset, Select};

/// Of a larger tie, only the greatest key is kept.
const MOST_LISTED: usize = 500;

/// The rows that had a bound's very value when it was taken. More may get that value later.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tie {
    pub rows: u64,
    pub keys: TieKeys,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TieKeys {
    Listed(Vec<Key>),
    UpTo(Key),
}

/// Parts all rows in two: those within it, and those beyond.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bound {
    pub value: Value,
    /// Without it, every row of that value is within.
    pub tie: Option<Tie>,
}

/// The rows beyond one bound and within another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub after: Option<Bound>,
    pub until: Bound,
}

/// The column of `since`, under the name that its keyset knows it by.
#[derive(Clone, Debug)]
pub struct MarkColumn {
    pub column: ColumnInfo,
    /// What tells the rows of one value apart. Empty if the column is unique.
    pub tie_key: Vec<ColumnInfo>,
    /// The table's own names for the column, and then for those.
    pub names: Vec<String>,
}

impl MarkColumn {
    pub fn is(&self, keyset: &Keyset, operator: &str, value: &Value) -> String {
        let name = keyset.dialect.quote(&self.column.name);
        let comparison = keyset.dialect.comparison(&name, operator, value.cell());
        format!("({comparison})")
    }

    /// SQL that is 1 for the rows of a tie's keys and 0 for all others, even with a NULL in a key.
    fn is_in_tie(&self, keyset: &Keyset, tie: &Tie) -> String {
        let condition = match &tie.keys {
            TieKeys::Listed(listed) => keys::condition(&*keyset.dialect, &self.tie_key, listed),
            TieKeys::UpTo(last) => {
                let quoted = |column: &ColumnInfo| keyset.dialect.quote(&column.name);
                let names: Vec<String> = self.tie_key.iter().map(quoted).collect();
                keyset.compare(&names, "<=", last)
            }
        };
        format!("CASE WHEN {condition} THEN 1 ELSE 0 END")
    }

    pub fn within(&self, keyset: &Keyset, bound: &Bound) -> String {
        let is = |operator| self.is(keyset, operator, &bound.value);
        match &bound.tie {
            None => is("<="),
            Some(tie) => {
                let tie = self.is_in_tie(keyset, tie);
                format!("{} AND ({} OR {tie} = 1)", is("<="), is("<"))
            }
        }
    }

    pub fn beyond(&self, keyset: &Keyset, bound: &Bound) -> String {
        let is = |operator| self.is(keyset, operator, &bound.value);
        match &bound.tie {
            None => is(">"),
            Some(tie) => {
                let tie = self.is_in_tie(keyset, tie);
                format!("{} AND ({} OR {tie} = 0)", is(">="), is(">"))
            }
        }
    }

    pub fn narrow(&self, keyset: &Keyset, window: &Window) -> Keyset {
        let within = keyset.narrowed(&self.within(keyset, &window.until));
        match &window.after {
            Some(after) => within.narrowed(&self.beyond(keyset, after)),
            None => within,
        }
    }

    /// The greatest value among the rows that meet a condition.
    pub async fn greatest(
        &self,
        keyset: &Keyset,
        condition: &str,
        database: &mut Database,
    ) -> Result<Option<Value>> {
        let name = keyset.dialect.quote(&self.column.name);
        let rest = keyset.rest_where(&format!("{name} IS NOT NULL AND {condition}"));
        let select = Select {
            items: keyset.items(std::slice::from_ref(&self.column)),
            rest: format!("{rest} ORDER BY {name} DESC LIMIT 1"),
        };
        Ok(database.rows(&select).await?.concat().pop())
    }

    /// How many rows of a bound's very value are within it now.
    pub async fn count_tie(
        &self,
        keyset: &Keyset,
        bound: &Bound,
        database: &mut Database,
    ) -> Result<u64> {
        let is_at = self.is(keyset, "=", &bound.value);
        let rest = keyset.rest_where(&format!("{is_at} AND {}", self.within(keyset, bound)));
        Ok(database.integer(&format!("SELECT count(*) {rest}")).await? as u64)
    }

    /// The bound that has within it all rows up to a value, as they are now.
    pub async fn bound_at(
        &self,
        keyset: &Keyset,
        value: Value,
        database: &mut Database,
    ) -> Result<Bound> {
        if self.tie_key.is_empty() {
            return Ok(Bound { value, tie: None });
        }
        let items = keyset.items(&self.tie_key);
        let backwards: Vec<String> = items.iter().map(|(it, _)| format!("{it} DESC")).collect();
        let rest = format!(
            "{} ORDER BY {} LIMIT {}",
            keyset.rest_where(&self.is(keyset, "=", &value)),
            backwards.join(", "),
            MOST_LISTED + 1
        );
        let mut found = database.rows(&Select { items, rest }).await?;
        let mut rows = found.len() as u64;
        let is_listed = found.len() <= MOST_LISTED;
        let keys = match is_listed {
            true => TieKeys::Listed(found),
            false => TieKeys::UpTo(found.swap_remove(0)),
        };
        let mut bound = Bound {
            value,
            tie: Some(Tie { rows, keys }),
        };
        if !is_listed {
            rows = self.count_tie(keyset, &bound, database).await?;
            bound.tie = bound.tie.map(|tie| Tie { rows, ..tie });
        }
        Ok(bound)
    }
}
