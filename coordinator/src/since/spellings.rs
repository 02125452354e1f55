//! SQLite's times are text. They sort as times only while all are spelled alike.

use std::collections::BTreeMap;

use partwise_base::{Result, bail};
use partwise_data::Cell;
use partwise_sql::{Bound, Database, Keyset, MarkColumn};

/// SQL for what stands between a time's date and its hour, and for its offset.
fn spelling_of(time: &str) -> String {
    format!("substr({time}, 11, 1) || ltrim(substr({time}, 12), '0123456789:.')")
}

/// Looks at the old mark, and at the rows from the day before it on: no spelling moves a time further.
pub async fn check(
    mark: &MarkColumn,
    keyset: &Keyset,
    old: Option<&Bound>,
    top: &str,
    database: &mut Database,
) -> Result<()> {
    let dialect = &keyset.dialect;
    let name = dialect.quote(&mark.column.name);
    let from = dialect.literal(old.map_or(Cell::Text(top), |old| old.value.cell()));
    // Numbers sort before all text.
    let near = keyset.rest_where(&format!(
        "({name} >= date({from}, '-1 day') OR {name} < '')"
    ));
    let sql = format!(
        "SELECT {}, max({name}) {near} GROUP BY 1 UNION ALL SELECT {}, {from} WHERE length({from}) > 10",
        format_args!(
            "CASE WHEN {name} < '' THEN 'number' ELSE {} END",
            spelling_of(&name)
        ),
        spelling_of(&from),
    );
    let rows = database.query(&sql).await?;
    let examples: BTreeMap<_, _> = rows
        .iter()
        .map(|row| (row[0].to_string(), row[1].cell().brief()))
        .collect();
    if let [one, other, ..] = &examples.values().collect::<Vec<_>>()[..] {
        bail!(
            Permanent,
            "`since`: {one} and {other} are spelled in two ways, and SQLite would not sort them as \
             times. Make them alike, in the table or in a `query` with datetime({0}) AS {0}, and spell \
             a mark that you set as the rows are",
            mark.names[0]
        );
    }
    Ok(())
}
