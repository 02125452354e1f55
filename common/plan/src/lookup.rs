//! A `lookup`, with the columns of its table, and the queries that read it.

use partwise_base::{Context, Result, bail};
use partwise_data::pgcopy::Wire;
use partwise_data::{Cell, Conversion, Family, Kind};
use partwise_job::{Lookup, LookupSource, NoMatch};
use partwise_sql::{ColumnInfo, Dialect, Select, Table, schema};
use partwise_syntax::Engine;

use crate::catalogue::Side;
use crate::file_source::type_of;
use crate::stages::Columns;
use crate::{Compiler, Destination, TypePin};

#[derive(Clone)]
pub struct LookupPlan {
    pub database: String,
    /// For messages.
    pub name: String,
    /// In both, the name of the row's column with the table's column.
    pub keys: Vec<(String, ColumnInfo)>,
    pub values: Vec<(String, ColumnInfo)>,
    pub on_missing: NoMatch,
    pub pin: TypePin,
    /// Whether two keys are equal just if their values are. If not, as under a collation that
    /// ignores case, only the database can say which rows match.
    pub has_exact_keys: bool,
    pub is_indexed: bool,
    /// The table, or the query in brackets.
    from: String,
}

/// What a lookup reads.
struct Found {
    name: String,
    from: String,
    columns: Vec<ColumnInfo>,
    /// The table itself, or those that the query reads.
    tables: Vec<Table>,
    pin: TypePin,
    /// Whether `columns` may not tell how their text compares.
    hides_collations: bool,
}

fn check_key(own: &ColumnInfo, theirs: &ColumnInfo, dialect: &dyn Dialect) -> Result<()> {
    use Family::*;
    let family = theirs.kind.family();
    let has_one_spelling = matches!(
        family,
        Boolean | Integer | Decimal | Text | Enum | Bytes | Date | Timestamp | Uuid | Any
    );
    // MySQL compares these by the local time, which the clocks may repeat.
    let is_by_the_clocks = matches!(theirs.kind, Kind::Instant(_))
        && dialect.compare("", "=", Cell::Instant(0)).is_some();
    if !has_one_spelling || is_by_the_clocks {
        bail!(
            Permanent,
            "{} is {}, by which rows cannot be matched for sure; use a `query` that makes text or \
             a number of it",
            theirs.name,
            theirs.type_name
        );
    }
    if Conversion::of(own.kind.family(), family) == Conversion::Refused {
        bail!(
            Permanent,
            "{} is {}, which the row's {} never equals; convert that in `select`",
            theirs.name,
            theirs.type_name,
            own.name
        );
    }
    Ok(())
}

impl Found {
    fn compares_exactly(&self, key: &ColumnInfo) -> bool {
        match key.kind.family() {
            Family::Text | Family::Enum => key.fold.is_none() && !self.hides_collations,
            // SQLite's NUMERIC keeps a float, and a column of no type anything.
            Family::Decimal => matches!(key.kind, Kind::Decimal(_)),
            Family::Any => false,
            _ => true,
        }
    }

    fn column(&self, name: &str) -> Result<ColumnInfo> {
        Ok(self.columns[schema::find(&self.columns, name, &self.name)?].clone())
    }
}

impl Compiler<'_> {
    async fn find_source(&mut self, side: Side, source: &LookupSource) -> Result<Found> {
        let query = match source {
            LookupSource::Query(query) => query,
            LookupSource::Table(name) => {
                let name = self.table_name(side, name)?;
                let (table, pin) = self.inquiry.pinned_table(side, &name).await?;
                self.warn_all(&table.read_doubts);
                return Ok(Found {
                    name: format!("table {name}"),
                    from: table.sql.clone(),
                    columns: table.columns.clone(),
                    // SQLite does not say how a view's columns compare.
                    hides_collations: table.beneath.is_view
                        && self.inquiry.engine(side)? == Engine::Sqlite,
                    tables: vec![table],
                    pin,
                });
            }
        };
        let sql = self.fragment(side, query)?;
        let columns = self.inquiry.describe(side, &sql).await.at(|| "`query`")?;
        crate::table_select::check_distinct(&columns)?;
        let tables = self.tables_read_by(side, &sql).await?;
        let is_loose = |column: &ColumnInfo| column.kind.is_text() && column.fold.is_some();
        let has_loose_text = tables.iter().flat_map(|it| &it.columns).any(is_loose);
        let words = sql.to_lowercase();
        Ok(Found {
            name: "the query".into(),
            from: format!("({sql})"),
            hides_collations: self.inquiry.engine(side)? == Engine::MySql
                || has_loose_text
                || words.contains("collate")
                || words.contains("citext"),
            pin: TypePin::Query {
                sql,
                columns: columns.clone(),
            },
            columns,
            tables,
        })
    }

    /// `index` is its place among the step's lookups.
    pub(crate) async fn lookup(
        &mut self,
        lookup: &Lookup,
        index: usize,
        rows: &Columns,
        destinations: &[Destination],
    ) -> Result<LookupPlan> {
        let side = Side::Lookup(index);
        let mut found = self.find_source(side, &lookup.source).await?;
        let dialect = self.dialect(side)?;
        let mut keys = Vec::new();
        for (own, theirs) in &lookup.on {
            let key = found.column(theirs)?;
            check_key(&rows.find(own)?, &key, &*dialect)?;
            keys.push((own.clone(), key));
        }
        let mut values = Vec::new();
        for (own, theirs) in &lookup.into {
            values.push((own.clone(), found.column(theirs)?));
        }
        let is_used = |name: &str| keys.iter().chain(&values).any(|(_, it)| it.name == name);
        found.pin.keep_only(is_used);
        if self.step.target() == Some(&lookup.database) {
            self.warn_if_written(&found, destinations);
        }
        let is_first_of = |index: &partwise_sql::Index| {
            keys.iter()
                .any(|(_, key)| index.columns.first() == Some(&key.name))
        };
        Ok(LookupPlan {
            database: lookup.database.clone(),
            has_exact_keys: keys.iter().all(|(_, key)| found.compares_exactly(key)),
            is_indexed: found
                .tables
                .iter()
                .flat_map(|it| &it.indexes)
                .any(is_first_of),
            on_missing: lookup.on_missing,
            name: found.name,
            from: found.from,
            pin: found.pin,
            keys,
            values,
        })
    }

    fn warn_if_written(&mut self, found: &Found, destinations: &[Destination]) {
        let row_writers = destinations.iter().filter(|to| to.grouping().is_none());
        for written in row_writers.flat_map(Destination::tables) {
            if found.tables.iter().any(|it| it.shares_rows_with(written)) {
                self.warn(format!(
                    "a lookup reads table {}, which the step writes to; whether a row sees what \
                     earlier rows have written there is left to chance",
                    written.name
                ));
            }
        }
    }
}

impl LookupPlan {
    /// As SQLite's DATE and DATETIME do.
    pub fn keeps_times_as_text(key: &ColumnInfo) -> bool {
        key.kind == Kind::Any && type_of(key).kind().is_time()
    }

    fn items(columns: &[(String, ColumnInfo)], dialect: &dyn Dialect) -> Vec<(String, ColumnInfo)> {
        let item = |(_, column): &(String, ColumnInfo)| {
            (
                format!("found.{}", dialect.quote(&column.name)),
                column.clone(),
            )
        };
        columns.iter().map(item).collect()
    }

    /// Counts the table's rows, but no further than a limit.
    pub fn count_up_to(&self, limit: usize) -> String {
        let from = &self.from;
        format!(
            "SELECT count(*) FROM (SELECT 1 AS one FROM {from} AS found LIMIT {limit}) AS some_rows"
        )
    }

    /// For a key that keeps times as text, each way in which they are spelled: the length, what
    /// follows the day, and what follows the time of day.
    pub fn select_spellings(&self, key: &ColumnInfo, dialect: &dyn Dialect) -> Select {
        let from = &self.from;
        let text = format!("found.{}", dialect.quote(&key.name));
        let item = |name: &str| (name.to_owned(), ColumnInfo::new(name, Kind::Any));
        Select {
            items: ["size", "mark", "ending"].map(item).into(),
            rest: format!(
                "FROM (SELECT DISTINCT length({text}) AS size, substr({text}, 11, 1) AS mark, \
                 ltrim(substr({text}, 12), '0123456789:.') AS ending FROM {from} AS found \
                 WHERE {text} GLOB '[0-9][0-9][0-9][0-9]-*') AS spellings"
            ),
        }
    }

    /// Every row: its values, then its keys.
    pub fn select_all(&self, dialect: &dyn Dialect) -> Select {
        let mut items = Self::items(&self.values, dialect);
        items.extend(Self::items(&self.keys, dialect));
        Select {
            items,
            rest: format!("FROM {} AS found", self.from),
        }
    }

    /// The rows that match some keys: their values, then the number of the key that each matches.
    /// A key is that number and its literals, with commas between them.
    pub fn select_matches(&self, asked: &[String], dialect: &dyn Dialect) -> Select {
        let from = &self.from;
        let keys = Self::items(&self.keys, dialect);
        // The first row matches nothing. It gives the others the types and collations of the table.
        let mut first = vec!["NULL".to_owned()];
        first
            .extend(keys.iter().map(|(key, _)| {
                format!("(SELECT {key} FROM {from} AS found WHERE 1 = 0 LIMIT 0)")
            }));
        let table = if dialect.traits().has_values_tables {
            format!("VALUES ({}), ({})", first.join(", "), asked.join("), ("))
        } else {
            let named = first
                .iter()
                .zip(1..)
                .map(|(sql, n)| format!("{sql} AS column{n}"));
            let first = named.collect::<Vec<_>>().join(", ");
            format!(
                "SELECT {first} UNION ALL SELECT {}",
                asked.join(" UNION ALL SELECT ")
            )
        };
        let equal = keys
            .iter()
            .zip(2..)
            .map(|((key, _), n)| format!("{key} = asked.column{n}"));
        let condition = equal.collect::<Vec<_>>().join(" AND ");
        let number = ColumnInfo {
            wire: Some(Wire::Int4),
            ..ColumnInfo::new("", Kind::BIGINT)
        };
        let mut items = Self::items(&self.values, dialect);
        items.push(("asked.column1".into(), number));
        Select {
            items,
            rest: format!("FROM ({table}) AS asked JOIN {from} AS found ON {condition}"),
        }
    }
}
