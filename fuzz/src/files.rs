//! Reads a file whole and in slices, as a step would.

use partwise_data::Batch;
use partwise_files::{
    InputFile, Missed, Offsets, Parsed, Pass, Reading, Slice, check_trailer, stat,
};
use partwise_job::JobFile;

/// `keys` are those of a step's `read`.
pub fn reading(keys: &str) -> Reading {
    let job = format!(
        "[[step]]\nname = 'a'\nwrite = {{ file = 'b' }}\n[step.read]\nfiles = 'input'\n{keys}"
    );
    let file = JobFile::parse(&job, "job.toml".as_ref(), "/job.toml".into()).unwrap();
    let read = file.job.steps[0].file_read().unwrap().clone();
    Reading {
        fields: read.fields.clone(),
        read,
        missed: Missed::Named(Vec::new()),
    }
}

#[derive(Debug, Default, PartialEq)]
struct Records {
    /// Each with its line, and its cells or why it has none.
    list: Vec<(u64, Vec<String>)>,
    failure: Option<String>,
}

fn parse(pass: &Pass, reading: &Reading) -> Vec<String> {
    let mut batch = Batch::unnamed(reading.fields.len());
    match pass.reader.parse(&mut batch) {
        Parsed::Row => {}
        Parsed::Filtered => return Vec::new(),
        Parsed::Rejected(_) => {
            batch.discard_row();
            pass.reader.push_raw(&mut batch);
        }
    }
    batch.end_row();
    let mut cells = crate::printed(&batch).remove(0);
    cells.push(pass.reader.record().into());
    cells
}

fn read_slice(input: &InputFile, reading: &Reading, slice: &Slice, into: &mut Records) {
    let opening = Pass::open(input, reading, slice, Offsets::Hold, true);
    let mut pass = match futures::executor::block_on(opening) {
        Ok(pass) => pass,
        Err(cause) => return into.failure = Some(cause.message),
    };
    loop {
        match pass.advance() {
            Ok(true) if pass.is_blank => {}
            Ok(true) => into.list.push((pass.line, parse(&pass, reading))),
            Ok(false) => return drop(pass.reader.take_warnings()),
            Err(cause) => {
                assert!(!cause.message.contains("cut inside"), "{cause}");
                return into.failure = Some(cause.message);
            }
        }
    }
}

/// The slices must hold just the records of the whole. Returns whether it has any, and no fault.
pub fn check(reading: &Reading, bytes: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("input");
    std::fs::write(&path, bytes).unwrap();
    let input = InputFile::new(folder.path(), &stat(&path).unwrap().unwrap());
    let format = reading.format(&input).unwrap();
    let _ = format.columns(&input, &reading.read, &["a".into()]);
    let _ = check_trailer(&input, reading);

    let mut whole = Records::default();
    read_slice(&input, reading, &Slice::default(), &mut whole);
    let slices = 2 + bytes.len() as u64 % 5;
    let Ok(cuts) = format.cuts(&input, reading, slices) else {
        assert!(
            whole.failure.is_some(),
            "only the search for cuts has failed"
        );
        return false;
    };
    let mut joined = Records::default();
    for slice in Slice::between(&cuts) {
        read_slice(&input, reading, &slice, &mut joined);
    }
    match &whole.failure {
        None => assert_eq!(joined, whole, "cut at {cuts:?}"),
        // This sign of a wrong `widths` is in two rows, and a cut may part them.
        Some(cause) if cause.contains("as many bytes as the row before it") => {}
        // The later slices have records that the whole never comes to.
        Some(cause) => assert!(joined.failure.is_some(), "cut at {cuts:?}: {cause}"),
    }
    whole.failure.is_none() && !whole.list.is_empty()
}
