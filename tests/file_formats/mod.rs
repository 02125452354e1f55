//! Every format that is read passes the suite here. What is particular to one is in the modules.

mod bad_input;
mod fixed;
mod json;
mod parquet;
pub mod samples;
mod xlsx;
mod xml;

use samples::{Row, Sample};

use crate::support::*;

pub const ITEM: &str = "CREATE TABLE item (id BIGINT, name TEXT, amount NUMERIC)";

/// With characters that each format must escape, and more digits than a float has.
pub fn rows(count: usize) -> Vec<Row> {
    let row = |id| {
        [
            format!("{id}"),
            format!("책 <{id}> & \"co\", \\n"),
            format!("{id}2345678901234567890.10"),
        ]
    };
    (1..=count).map(row).collect()
}

pub fn site(db: &Db, sample: Sample, keys: &str) -> Site {
    let read = format!("[step.read]\nfiles = 'in/*'\n{}", sample.keys());
    Site::new(
        db,
        &step(&format!("{keys}\nwrite = {{ table = 'item' }}\n{read}")),
    )
}

#[track_caller]
pub fn assert_loaded(db: &Db, rows: &[Row]) {
    let expected: Vec<String> = rows.iter().map(|row| row.join("|")).collect();
    assert_eq!(
        db.rows("SELECT id, name, amount FROM item ORDER BY id"),
        expected
    );
}

/// Runs a job from one file to CSV, and returns that without its header, and the job's outcome.
#[track_caller]
pub fn converted(name: &str, contents: impl AsRef<[u8]>, keys: &str) -> (String, Site, Outcome) {
    let site = Site::empty();
    site.write(name, contents);
    let job = "[[step]]\nname = 'work'\nskip_limit = 9\nwrite = { file = 'out.csv', escape_formulas = false, header = false }";
    site.write(
        "job.toml",
        format!("{job}\n[step.read]\nfiles = '{name}'\n{keys}"),
    );
    let outcome = site.partwise("run job.toml");
    let rows = std::fs::read_to_string(site.path("out.csv")).unwrap_or_default();
    (rows, site, outcome)
}

/// The rows that a file gives, and the causes of its rejects.
#[track_caller]
pub fn read(name: &str, contents: impl AsRef<[u8]>, keys: &str) -> (String, Vec<String>) {
    let (rows, site, outcome) = converted(name, contents, keys);
    outcome.exits(0);
    let cause = |it: &serde_json::Value| it["cause"].as_str().unwrap().to_owned();
    (rows, site.list("rejects 1").iter().map(cause).collect())
}

#[track_caller]
pub fn refused(name: &str, contents: impl AsRef<[u8]>, keys: &str, words: &str) {
    converted(name, contents, keys)
        .2
        .exits(1)
        .says(words)
        .hides("panicked");
}

#[track_caller]
pub fn assert_causes(causes: &[String], words: &[&str]) {
    let each_fits = causes
        .iter()
        .zip(words)
        .all(|(cause, words)| cause.contains(words));
    assert!(causes.len() == words.len() && each_fits, "{causes:#?}");
}

fn resumes_after_a_kill_at_any_record(sample: Sample) {
    let db = Db::new(Kind::Postgres);
    let site = site(db.run(ITEM), sample, "chunk = 1\nattempts = 9");
    let rows = rows(7);
    site.write(&format!("in/a.{}", sample.0), sample.bytes(&rows));
    for done in 1..=rows.len() {
        site.killed_at("before-commit", 1);
        assert_loaded(&db, &rows[..done]);
    }
    assert_eq!(counts(&site.run()), [7, 0, 0, 7]);
    assert_loaded(&db, &rows);
}

fn rejects_have_their_place_and_are_replayed(sample: Sample) {
    let db = Db::new(Kind::Postgres);
    db.run(ITEM).run("ALTER TABLE item ADD CHECK (id <> 50)");
    let site = site(&db, sample, "skip_limit = 2");
    let name = format!("a.{}", sample.0);
    let good = rows(8);
    let mut bad = good.clone();
    bad[2][2] = "3,5,".into();
    bad[4][0] = "50".into();
    site.write(&format!("in/{name}"), sample.bytes(&bad));
    assert_eq!(counts(&site.run()), [8, 0, 2, 6]);
    let printed = site.partwise("rejects 1 --csv").exits(0).stdout;
    let places = [3, 5].map(|nth| printed.find(&format!("{name}, {}\"", sample.place(nth))));
    assert!(places[0].is_some() && places[0] < places[1], "{printed}");
    assert!(printed.contains("52345678901234567890.10"), "{printed}");

    site.write(&format!("in/{name}"), sample.bytes(&good[1..]));
    site.partwise("rejects 1 --replay")
        .exits(1)
        .says("moved or changed");
    site.write(&format!("in/{name}"), sample.bytes(&good));
    site.partwise("rejects 1 --replay").exits(0);
    assert_loaded(&db, &good);
}

fn a_corrected_file_goes_on_unless_written_rows_have_changed(sample: Sample) {
    let db = Db::new(Kind::Postgres);
    let site = site(db.run(ITEM), sample, "chunk = 2");
    let write = |rows: &[Row]| site.write(&format!("in/a.{}", sample.0), sample.bytes(rows));
    let good = rows(8);
    let mut bad = good.clone();
    bad[5][2] = "x".into();
    write(&bad);
    site.refuses(1, &sample.place(6));
    write(&good[1..]);
    site.refuses(1, "in rows that are written");
    write(&good);
    site.run();
    assert_loaded(&db, &good);
}

fn is_read_packed_too(sample: Sample) {
    let db = Db::new(Kind::Postgres);
    let site = site(db.run(ITEM), sample, "");
    let rows = rows(8);
    let name = |stem: &str| format!("{stem}.{}", sample.0);
    let [a, b, c, d] = [0, 2, 4, 6].map(|first| sample.bytes(&rows[first..first + 2]));
    site.write(&format!("in/{}.gz", name("a")), samples::gzip(&a));
    site.write(
        &format!("in/{}.zst", name("b")),
        zstd::encode_all(&b[..], 1).unwrap(),
    );
    let members = [
        (&*name("c"), &c[..]),
        (&*name("sub/d"), &d[..]),
        ("__MACOSX/._c", b"\0"),
    ];
    site.write("in/two.zip", samples::zip(&members));
    site.run();
    assert_loaded(&db, &rows);
}

fn memory_does_not_grow_with_the_file(sample: Sample) {
    let site = Site::empty().with("PARTWISE_SLOTS", "1");
    let write = "write = { file = 'sum.csv', aggregate = { n = 'count(name)', ids = 'sum(id)', amount = 'sum(amount)' } }";
    let job = format!(
        "[[step]]\nname = 'work'\n{write}\n[step.read]\nfiles = 'in/*'\n{}",
        sample.keys()
    );
    site.write("job.toml", job);
    let [small, large] = [4_000usize, 40_000].map(|count| {
        let row = |id| [format!("{id}"), format!("{id:0>1000}"), "1.5".into()];
        let rows: Vec<Row> = (1..=count).map(row).collect();
        site.write(&format!("in/a.{}", sample.0), sample.bytes(&rows));
        let cost = site.measure("run job.toml");
        let sums = format!("{count},{},{}.0\n", count * (count + 1) / 2, count * 3 / 2);
        assert_eq!(site.read("sum.csv"), format!("n,ids,amount\n{sums}"));
        cost.memory
    });
    // The larger file has 36 MB more.
    assert!(large < small + (15 << 20), "{small} and {large}");
}

macro_rules! suite {
    ($($format:ident)*) => {
        mod conformance {$(
            mod $format {
                suite!(@tests $format: resumes_after_a_kill_at_any_record
                    rejects_have_their_place_and_are_replayed
                    a_corrected_file_goes_on_unless_written_rows_have_changed
                    is_read_packed_too
                    memory_does_not_grow_with_the_file);
            }
        )*}
    };
    (@tests $format:ident: $($test:ident)*) => {$(
        #[test]
        fn $test() {
            crate::file_formats::$test(crate::file_formats::Sample(stringify!($format)));
        }
    )*};
}
suite!(csv jsonl json parquet fixed xlsx xml);

#[test]
fn a_column_that_only_a_later_file_has_is_not_lost_in_silence() {
    let narrow = samples::workbook(&[("A", ["id", "1"].map(samples::text_cell).into())]);
    for sample in ["csv", "jsonl", "parquet", "xlsx"].map(Sample) {
        let site = Site::empty();
        let job =
            "[[step]]\nname = 'work'\nread = { files = 'in/*' }\nwrite = { file = 'out.csv' }";
        site.write("job.toml", job);
        site.write("in/a.xlsx", &narrow);
        site.write(&format!("in/b.{}", sample.0), sample.bytes(&rows(2)));
        let outcome = site
            .partwise("run job.toml")
            .exits((sample.0 != "csv").into());
        outcome.says("so is not read");
    }
}

#[test]
fn keys_that_a_format_has_no_use_for_are_refused() {
    for (name, keys, words) in [
        (
            "a.parquet",
            "delimiter = ';'",
            "`delimiter` is for CSV, not Parquet",
        ),
        ("a.csv", "sheet = 'x'", "`sheet` is for xlsx, not CSV"),
        ("a.xml", "", "XML needs `records`"),
        ("a.txt", "format = 'fixed'", "each with `at"),
        (
            "a.txt",
            "columns.a = { at = [9, 3] }",
            "not a start and a length",
        ),
        ("a.csv", "settle = '1s'", "needs `once` or `move_to`"),
        (
            "a.csv",
            "trailer = { line = 'T', check = { 'avg(a)' = { from = 1 } } }",
            "cannot check",
        ),
    ] {
        converted(name, "", keys).2.exits(2).says(words);
    }
}
