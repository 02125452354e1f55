//! A bad row costs only itself.

use std::io::Read;
use std::process::Stdio;

use crate::support::*;

fn picky(db: &Db, rows: i64, bad: &str) {
    db.with_source(rows).run(&format!(
        "DROP TABLE copy; CREATE TABLE copy (id BIGINT, n INTEGER \
        CHECK (n = 0)); UPDATE source SET n = 1 WHERE {bad}"
    ));
}

fn neighbours_are_written_and_corrected_rows_replayed_once(db: &Db) {
    picky(db, 500, "id IN (1, 250, 251, 500)");
    let site = Site::new(db, &copy_step("skip_limit = 4"));
    let done = site.run();
    assert_eq!(
        [&done["read"], &done["written"], &done["rejected"]],
        [500, 496, 4]
    );
    let mut places: Vec<_> = site
        .list("rejects 1")
        .iter()
        .map(|reject| reject["place"].as_str().unwrap().to_owned())
        .collect();
    places.sort();
    assert_eq!(places, ["id = 1", "id = 250", "id = 251", "id = 500"]);

    db.run("UPDATE source SET n = 0 WHERE id < 251; DELETE FROM source WHERE id = 500");
    let done = site.partwise("rejects 1 --replay --json").exits(0).json()["steps"][0].clone();
    assert_eq!(
        [
            &done["read"],
            &done["written"],
            &done["filtered"],
            &done["rejected"]
        ],
        [500, 498, 1, 1]
    );
    db.run("UPDATE source SET n = 0");
    site.partwise("rejects 1 --replay").exits(0);
    site.partwise("rejects 1 --replay")
        .exits(0)
        .says("to try again: 0");
    assert!(site.list("rejects 1").is_empty());
    db.assert_copied_once();
}
on_each_database!(neighbours_are_written_and_corrected_rows_replayed_once);

fn a_replay_leaves_rows_whose_key_is_shared(db: &Db) {
    picky(db, 4, "id IN (2, 4)");
    let read = "read = { query = \"SELECT CASE WHEN id < 3 THEN 1 ELSE id END AS id, n FROM \
        source\" }\npartition = { by = \"id\" }";
    let site = Site::new(
        db,
        &step(&format!(
            "{read}\nskip_limit = 2\nwrite = {{ table = \"copy\" }}"
        )),
    );
    site.run();
    site.partwise("rejects 1 --replay")
        .exits(0)
        .says("1 stay set aside");
    db.run("DELETE FROM source WHERE id = 2; UPDATE source SET n = 0");
    site.partwise("rejects 1 --replay").exits(0);
    assert_eq!(
        (
            db.rows("SELECT id FROM copy ORDER BY id"),
            site.list("rejects 1").len()
        ),
        (["1", "3", "4"].map(String::from).into(), 1)
    );
}
on_each_database!(a_replay_leaves_rows_whose_key_is_shared);

fn the_limit_holds_over_all_partitions_and_tries(db: &Db) {
    picky(db, 400, "id % 40 = 0");
    let site = Site::new(
        db,
        &copy_step("partition = { count = 8 }\nchunk = 10\nskip_limit = 9"),
    );
    site.refuses(1, "skip_limit = 9");
    site.refuses(1, "skip_limit = 9");
    site.edit("skip_limit = 9", "skip_limit = 10");
    assert_eq!(site.run()["rejected"], 10);
    assert_eq!(
        (
            site.list("rejects 1").len(),
            db.one("SELECT count(*), count(DISTINCT id) FROM copy")
        ),
        (10, "390|390".into())
    );
}
on_each_database!(the_limit_holds_over_all_partitions_and_tries);

fn a_restart_goes_on_at_the_chunk_that_failed(db: &Db) {
    picky(db, 4, "id = 4");
    let site = Site::new(db, &copy_step("partition = { count = 1 }\nchunk = 2"));
    site.refuses(1, "id = 4");
    assert_eq!(db.rows("SELECT id FROM copy ORDER BY id"), ["1", "2"]);
    db.run("UPDATE source SET n = 0");
    site.run();
    db.assert_copied_once();
}
on_each_database!(a_restart_goes_on_at_the_chunk_that_failed);

fn a_row_is_in_all_writers_or_in_none(db: &Db) {
    picky(db, 20, "id = 7");
    db.run("CREATE TABLE lenient (id BIGINT)");
    Site::new(
        db,
        &step(
            "read = { table = \"source\" }\nskip_limit = 1\n\
        write = [{ table = \"lenient\" }, { table = \"copy\" }]",
        ),
    )
    .run();
    assert_eq!(
        [
            db.count("lenient"),
            db.count("copy"),
            db.count("lenient WHERE id = 7")
        ],
        [19, 19, 0]
    );
}
on_each_database!(a_row_is_in_all_writers_or_in_none);

#[test]
fn good_too_long_good_in_one_chunk() {
    let db = Db::new(Kind::Postgres);
    db.run(
        "CREATE TABLE source (id int PRIMARY KEY, name text); INSERT INTO source VALUES (1, \
        'ok'), (2, 'much too long'), (3, 'fine');
            CREATE TABLE copy (id int, name varchar(4))",
    );
    let site = Site::new(&db, &copy_step("partition = { count = 1 }\nskip_limit = 1"));
    site.run();
    assert_eq!(db.rows("SELECT id FROM copy ORDER BY 1"), ["1", "3"]);
    let reject = &site.list("rejects 1")[0];
    assert!(
        reject["cause"]
            .as_str()
            .unwrap()
            .contains("column name: \"much too long\" is too long"),
        "{reject}"
    );
    assert_eq!(reject["row"]["name"], "much too long");
}

#[test]
fn a_deferred_constraint_is_pinned_on_its_row() {
    let db = Db::new(Kind::Postgres);
    db.with_source(5).run(
        "CREATE TABLE parent (id bigint PRIMARY KEY); INSERT INTO parent VALUES \
        (1), (2), (4), (5);
                           ALTER TABLE copy ADD FOREIGN KEY (id) REFERENCES parent DEFERRABLE \
                           INITIALLY DEFERRED",
    );
    assert_eq!(
        Site::new(&db, &copy_step("partition = { count = 1 }\nskip_limit = 1")).run()["written"],
        4
    );
}

#[test]
fn rejects_of_a_chunk_that_died_are_not_counted_twice() {
    let db = Db::new(Kind::Postgres);
    picky(&db, 10, "id = 5");
    let site = Site::new(&db, &copy_step("skip_limit = 1"));
    assert_eq!(
        site.start_failing("run job.toml", "after-rejects=return(kill)")
            .wait()
            .code,
        None
    );
    assert_eq!(site.run()["rejected"], 1);
    assert_eq!(site.list("rejects 1").len(), 1);
}

#[test]
fn a_value_that_cannot_be_summed_is_set_aside_and_not_replayed() {
    let db = Db::new(Kind::Sqlite);
    db.with_source(3)
        .run("UPDATE source SET n = CASE id WHEN 2 THEN 'n/a' ELSE id END");
    let site = Site::new(
        &db,
        &step(
            "read = { table = \"source\" }\nskip_limit = 1\n\
             write = { table = \"copy\", aggregate = { n = \"sum(n)\" } }",
        ),
    );
    assert_eq!(
        (
            site.run()["rejected"].as_i64(),
            db.one("SELECT n FROM copy")
        ),
        (Some(1), "4".into())
    );
    site.partwise("rejects 1 --replay")
        .exits(2)
        .says("aggregates");
}

#[test]
fn a_list_of_rejects_that_a_replay_overtakes_fails() {
    let db = Db::new(Kind::Sqlite);
    picky(&db, 3000, "id > 0");
    let site = Site::new(&db, &copy_step("skip_limit = 3000"));
    site.run();
    let mut listing = site.command(env!("CARGO_BIN_EXE_partwise"));
    let listing = listing.args(["rejects", "1", "--csv"]);
    let listing = listing.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut listing = listing.spawn().unwrap();
    // It has begun, and stands still once the pipe is full.
    listing
        .stdout
        .as_mut()
        .unwrap()
        .read_exact(&mut [0])
        .unwrap();
    db.run("UPDATE source SET n = 0");
    site.partwise("rejects 1 --replay").exits(0);
    let listed = listing.wait_with_output().unwrap();
    assert_eq!(listed.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&listed.stderr).contains("some may be missing"));
}

#[test]
fn the_page_searches_a_long_value_to_its_end_and_gives_no_download_that_could_hide_a_break() {
    let db = Db::new(Kind::Sqlite);
    let job = "read = { files = 'in.csv' }\nwrite = { table = 'copy' }\nskip_limit = 2";
    let site = Site::new(db.with_source(0), &step(job));
    site.write(
        "in.csv",
        format!("id,n\n1,{}needle\n2,hay\n", "x".repeat(2000)),
    );
    site.run();
    let port = free_port();
    let _coordinator = site.coordinator_on(port);
    let found = get(port, "GET /page/runs/1/rejects?search=NEEDLE");
    assert!(found.contains("\"found\":1,"), "{found}");
    let over_http_1_0 = get(port, "GET /page/runs/1/rejects.csv");
    assert!(over_http_1_0.contains("needs HTTP/1.1"), "{over_http_1_0}");
}
