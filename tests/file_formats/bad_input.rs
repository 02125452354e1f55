//! Files that are not what they claim, are cut short, or would never end.

use super::samples::{Sample, zip};
use super::{refused, rows};
use crate::support::*;

/// Runs under a limit on its memory, and returns what the failed job has said.
#[track_caller]
fn fails_in_little_memory(name: &str, contents: &[u8], keys: &str) -> Outcome {
    let site = Site::empty().with("PARTWISE_SLOTS", "1");
    site.write(name, contents);
    let job = format!(
        "[[step]]\nname = 'work'\nwrite = {{ file = 'out.csv' }}\n[step.read]\nfiles = '{name}'\n{keys}"
    );
    site.write("job.toml", job);
    let outcome = site.under("ulimit -d 400000", "run job.toml").exits(1);
    assert!(!site.path("out.csv").exists());
    outcome.says(name).hides("panicked")
}

#[test]
fn a_file_of_another_format_is_never_read_as_rows() {
    for claimed in Sample::ALL {
        for actual in Sample::ALL.into_iter().filter(|it| it.0 != claimed.0) {
            let name = format!("a.{}", claimed.0);
            fails_in_little_memory(&name, &actual.bytes(&rows(3)), &claimed.keys());
        }
    }
    refused(
        "a.csv",
        Sample("parquet").bytes(&rows(3)),
        "",
        "not CSV, but Parquet",
    );
    refused("a.csv", "<!DOCTYPE html><p>Sign in", "", "a web page");
    refused("a.jsonl", "[\n{\"a\": 1}\n]\n", "", "set format = \"json\"");
    refused(
        "a.xlsx",
        b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
        "",
        "an xls workbook",
    );
    refused("a.csv.gz", "a,b\n1,2\n", "", "gzip data");
}

#[test]
fn a_file_that_is_cut_short_says_so() {
    let half = |bytes: Vec<u8>| bytes[..bytes.len() * 2 / 3 + 3].to_vec();
    let plain: Vec<_> = (1..=50)
        .map(|id| [format!("{id}"), "a".into(), "1".into()])
        .collect();
    for sample in ["jsonl", "json", "parquet", "xlsx", "xml"].map(Sample) {
        let name = format!("a.{}", sample.0);
        fails_in_little_memory(&name, &half(sample.bytes(&plain)), &sample.keys())
            .says("cut short");
    }
    let csv = Sample("csv").bytes(&rows(50));
    for (name, packed) in [
        ("a.csv.zst", zstd::encode_all(&csv[..], 1).unwrap()),
        ("a.zip", zip(&[("a.csv", &csv)])),
    ] {
        fails_in_little_memory(name, &half(packed), "").says("cut short");
    }
}

#[test]
fn a_damaged_parquet_file_never_panics() {
    let sample = Sample("parquet");
    let whole = sample.bytes(&rows(9));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..30 {
        let mut bytes = whole.clone();
        for _ in 0..4 {
            bytes[random.usize(..whole.len())] = random.u8(..);
        }
        let (_, _, outcome) = super::converted("a.parquet", bytes, &sample.keys());
        assert!(matches!(outcome.code, Some(0 | 1)), "{outcome:?}");
        outcome.hides("panicked");
    }
}

#[test]
fn what_expands_without_end_is_refused() {
    let mut bomb = zip(&[("a.csv", b"a\n")]);
    // The size in the directory, which is all that is looked at before the refusal.
    let directory = bomb.windows(4).position(|it| it == b"PK\x01\x02").unwrap();
    bomb[directory + 24..][..4].copy_from_slice(&4_000_000_000u32.to_le_bytes());
    for name in ["a.zip", "a.xlsx"] {
        fails_in_little_memory(name, &bomb, "").says("zip bomb");
    }
    let mut liar = zip(&[("a.csv", "a\n".repeat(100_000).as_bytes())]);
    let directory = liar.windows(4).position(|it| it == b"PK\x01\x02").unwrap();
    liar[directory + 24..][..4].copy_from_slice(&1000u32.to_le_bytes());
    fails_in_little_memory("a.zip", &liar, "").says("past its stated size");

    let line = format!("{}\n", "a".repeat(1023)).repeat(1024);
    let frames = zstd::encode_all(line.as_bytes(), 1).unwrap().repeat(4000);
    fails_in_little_memory(
        "a.txt.zst",
        &frames,
        "lines = '^b'\ncolumns.a = { at = [1, 1] }",
    )
    .says("zip bomb");
}

#[test]
fn a_zip_with_two_files_of_one_name_is_refused() {
    let mut file = zip(&[("a.csv", b"n\n1\n"), ("b.csv", b"n\n2\n")]);
    while let Some(at) = file.windows(5).position(|it| it == b"b.csv") {
        file[at] = b'a';
    }
    fails_in_little_memory("a.zip", &file, "").says("two files of one name");
}

#[test]
fn entities_are_never_expanded() {
    let laughs =
        "<!DOCTYPE r [<!ENTITY a 'ha'><!ENTITY b '&a;&a;&a;'>]><r><row><x>&b;</x></row></r>";
    fails_in_little_memory("a.xml", laughs.as_bytes(), "records = 'row'").says("declares entities");
    let unknown = "<r><row><x>a&nbsp;b</x></row></r>";
    fails_in_little_memory("a.xml", unknown.as_bytes(), "records = 'row'")
        .says("&nbsp; is not expanded");
}

#[test]
fn nesting_has_a_limit() {
    let deep = format!("{{\"a\": {}", "[".repeat(1_000_000));
    for (name, text, keys) in [
        ("a.json", format!("[{deep}"), ""),
        ("a.jsonl", format!("{deep}\n"), ""),
        ("a.xml", "<a>".repeat(1_000_000), "records = 'row'"),
    ] {
        fails_in_little_memory(name, text.as_bytes(), keys).says("more than 200 deep");
    }
}
