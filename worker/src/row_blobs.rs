//! Rows in a blob, for a later task to write or to look at again.

use partwise_base::{Error, Result, error};
use partwise_data::aggregate::Summary;
use partwise_data::{Batch, Schema, sortkey};
use partwise_protocol::store::NewBlob;

/// The first byte of a blob. Then come its schema's length, its schema, and its rows.
const TAG: u8 = 5;
/// Stands for a cell that a program has left out. No encoded cell begins with it.
const ABSENT: u8 = u8::MAX;

/// Some rows with all their hidden columns, so that they can go on as if they had just been read.
pub fn blob_of_rows(batch: &Batch, rows: &[usize], stream: usize) -> Result<NewBlob> {
    let schema = serde_json::to_vec(&batch.schema)?;
    let mut bytes = [&[TAG][..], &(schema.len() as u32).to_be_bytes(), &schema].concat();
    for &row in rows {
        for column in &batch.columns {
            match column.is_absent(row) {
                true => bytes.push(ABSENT),
                false => sortkey::encode(column.get(row), &mut bytes),
            }
        }
    }
    Ok(NewBlob {
        stream,
        spill: 0,
        bytes,
        summary: Summary::default(),
    })
}

pub fn foreign_blob() -> Error {
    error!(
        Permanent,
        "a partial result is not of this step's kind; start over with --fresh"
    )
}

pub fn rows_of_blob(blob: &[u8]) -> Result<Batch> {
    let split = || {
        let (length, rest) = blob.strip_prefix(&[TAG])?.split_first_chunk()?;
        rest.split_at_checked(u32::from_be_bytes(*length) as usize)
    };
    let (schema, mut cells) = split().ok_or_else(foreign_blob)?;
    let schema: Schema = serde_json::from_slice(schema)?;
    let width = schema.fields.len();
    // With no column, a row would take no byte, and the loop below would never end.
    let is_sound = (width > 0 || cells.is_empty())
        && schema.visible <= width
        && schema.origin.iter().all(|(position, _)| *position < width);
    if !is_sound {
        return Err(foreign_blob());
    }
    let mut batch = Batch::new(schema);
    while !cells.is_empty() {
        for column in &mut batch.columns {
            match cells.strip_prefix(&[ABSENT]) {
                Some(rest) => {
                    column.push_absent();
                    cells = rest;
                }
                None => sortkey::decode(&mut cells, column).ok_or_else(foreign_blob)?,
            }
        }
        batch.end_row();
    }
    Ok(batch)
}
