//! A `set` step. Its values are read when it is planned, and so are saved once, with its layout.

use partwise_base::{Context, Result, bail};
use partwise_data::{Kind, Value};
use partwise_job::{Params, SetWork, Work};
use partwise_sql::{ColumnInfo, Database, Select};
use partwise_syntax::Engine;

use crate::Compiler;
use crate::catalogue::Side;

pub struct SetPlan {
    /// Each value's name, and the query that gives it.
    selects: Vec<(String, Select)>,
}

impl Compiler<'_> {
    async fn value_query(&mut self, query: &str) -> Result<Select> {
        let sql = self.fragment(Side::Source, query)?;
        self.tables_read_by(Side::Source, &sql).await?;
        let columns = self.inquiry.describe(Side::Source, &sql).await?;
        let Ok([column]) = <[ColumnInfo; 1]>::try_from(columns) else {
            bail!(Permanent, "the query must give one column");
        };
        // The query's own name for its column may be anything, so it gets one of ours.
        let named = format!("WITH partwise_query (v) AS ({sql}) SELECT v FROM partwise_query");
        Ok(Select {
            items: vec![("v".into(), column)],
            rest: format!("FROM ({named}) AS partwise_value LIMIT 2"),
        })
    }

    /// The values that are read from SQLite, where a sum of decimals is an integer whenever it
    /// happens to be whole.
    pub(crate) fn untyped_parameters(&self) -> Vec<String> {
        let mut names = Vec::new();
        for step in &self.job.job().steps {
            if let Work::Set(set) = &step.work
                && let Ok(address) = self.job.address(&set.database)
                && address.engine == Engine::Sqlite
            {
                names.extend(set.queries.keys().cloned());
            }
        }
        names
    }

    pub(crate) async fn set_step(&mut self, work: &SetWork) -> Result<SetPlan> {
        let mut selects = Vec::new();
        for (name, query) in &work.queries {
            let select = self.value_query(query).await;
            selects.push((name.clone(), select.at(|| format!("set {name}"))?));
        }
        Ok(SetPlan { selects })
    }
}

/// A parameter does not know that it was a CHAR, whose trailing spaces mean nothing.
fn without_padding(value: &Value, kind: Kind) -> Value {
    match (value, kind) {
        (Value::Text(text), Kind::Padded(_)) => Value::Text(text.trim_end_matches(' ').into()),
        _ => value.clone(),
    }
}

impl SetPlan {
    /// Returns warnings too.
    pub async fn read(&self, database: &mut Database) -> Result<(Params, Vec<String>)> {
        let mut values = Params::default();
        let mut warnings = Vec::new();
        for (name, select) in &self.selects {
            let rows = database.rows(select).await;
            let rows = rows.map_err(|cause| cause.bad_row_is_permanent());
            let value = match &rows.at(|| format!("set {name}"))?[..] {
                [row] => without_padding(&row[0], select.items[0].1.kind),
                [] => bail!(
                    Permanent,
                    "set {name}: the query gave no row, and must give one"
                ),
                _ => bail!(
                    Permanent,
                    "set {name}: the query gave several rows, and must give one"
                ),
            };
            if value == Value::Null {
                warnings.push(format!(
                    "{name} is NULL, with which no comparison is true; coalesce(…, 0) gives a value \
                     for an empty table"
                ));
            }
            values.0.insert(name.clone(), value);
        }
        Ok((values, warnings))
    }
}
