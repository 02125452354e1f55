//! Rows as a table in the text of a statement, for what COPY cannot do.

use std::fmt::Write;

use partwise_base::{Result, bail};

use super::{Postgres, SQL};
use crate::connection::{Connection, Rows};

/// SQL for one column's values, as a set of texts.
fn texts(rows: &Rows<'_>, index: usize) -> Result<String> {
    let column = &rows.batch.columns[index];
    let mut array = String::from("{");
    let mut text = String::new();
    for cell in rows.range.clone().map(|row| column.get(row)) {
        text.clear();
        let _ = write!(text, "{cell}");
        if cell.is_null() {
            array += "NULL,";
        } else if text.contains(['"', '\\']) {
            let escaped = text.replace('\\', "\\\\").replace('"', "\\\"");
            array.extend(["\"", &escaped, "\","]);
        } else {
            array.extend(["\"", &text, "\","]);
        }
    }
    if array.contains('\0') {
        bail!(
            BadRow,
            "column {}: PostgreSQL cannot store a NUL character in text",
            rows.columns[index].name
        );
    }
    array.pop();
    Ok(format!("unnest({}::text[])", SQL.text(&(array + "}"))))
}

/// The rows as a table named `new`, with their number from 1 in `partwise_row`.
pub fn as_table(rows: &Rows<'_>) -> Result<String> {
    let mut arrays = Vec::new();
    let mut items = Vec::new();
    for (index, info) in rows.columns.iter().enumerate() {
        arrays.push(texts(rows, index)?);
        let name = SQL.quote(&info.name);
        items.push(format!("c{index}::{} AS {name}", info.type_name));
    }
    let names: String = (0..items.len())
        .map(|index| format!("c{index}, "))
        .collect();
    let items = items.join(", ");
    let arrays = arrays.join(", ");
    Ok(format!(
        "(SELECT {items}, partwise_row \
         FROM ROWS FROM ({arrays}) WITH ORDINALITY AS a({names}partwise_row)) AS new"
    ))
}

/// Has the database say whether a column's size would cut a value, as `interval day` does hours.
pub async fn check_sizes(database: &mut Postgres, rows: &Rows<'_>) -> Result<()> {
    for (index, info) in rows.columns.iter().enumerate() {
        let Some((sized, unsized_type)) = &info.narrowing else {
            continue;
        };
        let whole = format!("given::{unsized_type}");
        let sql = format!(
            "SELECT given, {whole}::{sized}::text FROM {} AS given \
             WHERE {whole}::{sized}::{unsized_type} <> {whole} LIMIT 1",
            texts(rows, index)?
        );
        if let Some(row) = database.query(&sql).await?.pop() {
            bail!(
                BadRow,
                "column {}: {} would be rounded or cut to {}, since the column is {sized}",
                info.name,
                row[0].cell().brief(),
                row[1].cell().brief()
            );
        }
    }
    Ok(())
}
