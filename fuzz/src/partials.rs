//! What a scan leaves for a later phase: blocks of groups, rows, met keys, and pieces of files.

use std::sync::LazyLock;

use partwise_data::aggregate::{Function, Key, KeyRange, Merge, Output, Sameness, SortedRuns};
use partwise_data::{Batch, Order};
use partwise_job::{FileWrite, JobFile, Target};
use partwise_worker::parsers::{keys_of_blob, rows_of_blob};

use crate::{choose, printed};

/// Stands between the blobs of one input.
const SEPARATOR: &[u8] = b"~~~~";

type Read = fn(&[&[u8]]) -> Option<()>;

/// Pieces of Parquet are left out, since a library reads them.
const KINDS: [Read; 4] = [groups, rows, met_keys, text_pieces];

static CSV_FILE: LazyLock<FileWrite> = LazyLock::new(|| file_write("a.csv"));

fn file_write(name: &str) -> FileWrite {
    let job = format!("[[step]]\nname = 'a'\nread.files = 'b.csv'\nwrite.file = '{name}'");
    let file = JobFile::parse(&job, "job.toml".as_ref(), "/job.toml".into()).unwrap();
    match &file.job.steps[0].writes()[0].target {
        Target::File(write) => FileWrite::clone(write),
        _ => unreachable!("the step writes a file"),
    }
}

/// Of the sample rows, by their first column.
fn output() -> Output {
    use Function::*;
    let functions = vec![
        CountRows,
        Sum(0),
        Sum(1),
        Avg(2),
        Min(3),
        Max(9),
        CountDistinct(9),
    ];
    let key = Key {
        column: 0,
        unit: None,
        sameness: Sameness::Number,
    };
    Output {
        has_mixed_numbers: true,
        keys: vec![key],
        orders: vec![Order::Natural; functions.len()],
        functions,
    }
}

/// Each two blobs are the two streams of one sorted run.
fn groups(blobs: &[&[u8]]) -> Option<()> {
    let output = output();
    let mut runs = SortedRuns::new().unwrap();
    for (place, blob) in blobs.iter().enumerate() {
        runs.append(place % 2, place as u64 / 2, blob).ok()?;
    }
    let places = vec![Some(2); output.functions.len()];
    let mut merge = Merge::new(&mut runs, 0, &output, places, KeyRange::default()).ok()?;
    let mut batch = Batch::unnamed(output.keys.len() + output.functions.len());
    merge.fill(&mut batch, usize::MAX).ok()?;
    printed(&batch).pop().map(drop)
}

fn rows(blobs: &[&[u8]]) -> Option<()> {
    let batch = rows_of_blob(blobs[0]).ok()?;
    let _ = batch.schema.visible_fields();
    for &(position, _) in &batch.schema.origin {
        let _ = batch.schema.name(position);
    }
    printed(&batch).pop().map(drop)
}

fn met_keys(blobs: &[&[u8]]) -> Option<()> {
    keys_of_blob(blobs[0]).ok()?.last().map(drop)
}

fn text_pieces(pieces: &[&[u8]]) -> Option<()> {
    let mut assembler = partwise_files::assembler(&CSV_FILE);
    let mut file = Vec::new();
    for piece in pieces {
        assembler.append(piece.to_vec(), &mut file).ok()?;
    }
    assembler.finish(&mut file).ok()
}

fn split(mut rest: &[u8]) -> Vec<&[u8]> {
    let mut blobs = Vec::new();
    while let Some(end) = rest.windows(SEPARATOR.len()).position(|it| it == SEPARATOR) {
        blobs.push(&rest[..end]);
        rest = &rest[end + SEPARATOR.len()..];
    }
    blobs.push(rest);
    blobs
}

pub fn check(input: &[u8]) -> bool {
    choose(input, &KINDS).is_some_and(|(read, rest)| read(&split(rest)).is_some())
}
