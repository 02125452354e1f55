//! One large file on several slots.

use crate::file_formats::samples::{Sample, gzip};
use crate::file_formats::{ITEM, assert_loaded, rows, site};
use crate::support::*;

fn partitions(step: &serde_json::Value) -> i64 {
    step["partitions"]["total"].as_i64().unwrap()
}

#[test]
fn slices_keep_their_line_numbers_through_a_kill_and_a_replay() {
    for sample in ["csv", "jsonl", "fixed", "parquet"].map(Sample) {
        let db = Db::new(Kind::Postgres);
        let site = site(
            db.run(ITEM),
            sample,
            "partition = { count = 4 }\nchunk = 30\nskip_limit = 2",
        );
        let name = format!("a.{}", sample.0);
        let good = rows(400);
        let mut bad = good.clone();
        bad[9][2] = "x".into();
        bad[389][2] = "x".into();
        site.write(&format!("in/{name}"), sample.bytes(&bad));
        site.killed_at("after-commit", 5);
        assert_eq!(partitions(&site.run()), 4);
        let mut places: Vec<String> = site
            .list("rejects 1")
            .iter()
            .map(|it| it["place"].as_str().unwrap().into())
            .collect();
        places.sort();
        assert_eq!(
            places,
            [10, 390].map(|nth| format!("{name}, {}", sample.place(nth)))
        );
        site.write(&format!("in/{name}"), sample.bytes(&good));
        site.partwise("rejects 1 --replay").exits(0);
        assert_loaded(&db, &good);
    }
}

#[test]
fn rows_inside_a_quoted_cell_stay_there() {
    let db = Db::new(Kind::Postgres);
    let sample = Sample("csv");
    let site = site(db.run(ITEM), sample, "partition = { count = 16 }");
    let mut rows = rows(60);
    for row in rows.iter_mut().step_by(7) {
        row[1] = "9,inside,9\n".repeat(300) + "end";
    }
    site.write("in/a.csv", sample.bytes(&rows));
    assert!(partitions(&site.run()) > 4);
    assert_loaded(&db, &rows);
}

on_each_database!(a_bad_line_is_corrected_in_place);
fn a_bad_line_is_corrected_in_place(db: &Db) {
    db.run("CREATE TABLE copy (id BIGINT, n INTEGER)");
    let job = step(
        "read = { files = 'a.csv' }\npartition = { count = 4 }\nchunk = 100\nwrite = { table = 'copy' }",
    );
    let site = Site::new(db, &job).with("PARTWISE_SLOTS", "1");
    let file: String = (1..=2000).map(|id| format!("{id},0\n")).collect();
    let write = |line: &str| {
        site.write(
            "a.csv",
            format!("id,n\n{}", file.replace("\n1300,0\n", line)),
        )
    };
    write("\n1300,a long and bad value\n");
    site.refuses(1, "line 1301");
    // A row more above would give the finished slices' rows to their neighbours.
    site.write("a.csv", format!("id,n\n0,0\n{file}"));
    site.refuses(1, "fix a bad line in place");
    write("\n1300,0\n");
    site.run();
    assert_eq!(
        db.one("SELECT count(*), count(DISTINCT id), min(id) FROM copy"),
        "2000|2000|1"
    );
}

#[test]
fn a_large_file_is_cut_unless_it_is_packed_or_its_order_matters() {
    let db = Db::new(Kind::Sqlite);
    db.run("CREATE TABLE item (id BIGINT PRIMARY KEY, name TEXT)");
    let file = format!(
        "id,name\n{}",
        format!("1,{}\n", "x".repeat(1000)).repeat(34_000)
    );
    let planned = |name: &str, keys: &str| {
        let site = Site::new(
            &db,
            &step(&format!("read = {{ files = '{name}' }}\n{keys}")),
        );
        site.write(
            name,
            if name.ends_with("gz") {
                gzip(file.as_bytes())
            } else {
                file.clone().into()
            },
        );
        site.list("plan job.toml")[0]["partitions"]
            .as_i64()
            .unwrap()
    };
    let upsert = "write = { table = 'item', mode = 'upsert' }";
    assert_eq!(planned("a.csv", "write = { table = 'item' }"), 4);
    assert_eq!(planned("a.csv", upsert), 1);
    assert_eq!(
        planned(
            "a.csv",
            "write = { sql = 'DELETE FROM item WHERE id = :id' }"
        ),
        1
    );
    assert_eq!(
        planned("a.csv", &format!("{upsert}\npartition = {{ count = 3 }}")),
        3
    );
    assert_eq!(
        planned(
            "a.csv.gz",
            "write = { table = 'item' }\npartition = { count = 3 }"
        ),
        1
    );
}

#[test]
fn a_file_that_is_written_keeps_the_order_and_the_lines_above() {
    let site = Site::empty();
    let batch = |number| format!("5{number:03}\n") + &"6    \n".repeat(700);
    let batches: String = (1..=5).map(batch).collect();
    site.write("a.dat", format!("\u{feff}{batches}"));
    let read = "files = 'a.dat', lines = '^6', columns.batch = { at = [2, 4], above = '^5', type = 'integer' }, select = ['batch', 'line() AS line']";
    site.write("job.toml", format!("[[step]]\nname = 'work'\npartition = {{ count = 12 }}\nread = {{ {read} }}\nwrite = {{ file = 'out.csv' }}"));
    assert!(partitions(&site.run()) > 9);
    let lines = (1..=3505).filter(|line| line % 701 != 1);
    let expected: String = lines
        .map(|line| format!("{},{line}\n", (line - 1) / 701 + 1))
        .collect();
    assert_eq!(site.read("out.csv"), format!("batch,line\n{expected}"));
}

#[test]
fn progress_and_time_left_come_from_bytes() {
    let db = Db::new(Kind::Sqlite);
    db.run("CREATE TABLE item (name TEXT)");
    let site = Site::new(
        &db,
        &step("read = { files = 'a.csv' }\nchunk = 100\nrate = 1000\nwrite = { table = 'item' }"),
    );
    site.write(
        "a.csv",
        format!("name\n{}", format!("{}\n", "x".repeat(1000)).repeat(7000)),
    );
    let _run = site.start("run job.toml");
    until("a step that is about a third done", || {
        let step = &site.status()["steps"][0];
        let share = step["read"].as_f64().unwrap_or(0.0) / 7000.0;
        let is_told = (step["progress"].as_f64().unwrap_or(0.0) - share).abs() < 0.1;
        assert!(share < 1.0, "{step}");
        share > 0.3 && is_told && step["seconds_left"].is_number()
    });
}
