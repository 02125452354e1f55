//! `mode = "mirror"`.

use super::*;

fn with_twin(db: &Db, rows: i64) -> &Db {
    db.with_source(rows).run(
        "CREATE TABLE twin (id BIGINT NOT NULL PRIMARY KEY, n INTEGER); INSERT INTO twin SELECT * FROM source",
    )
}

fn mirror(keys: &str, write: &str) -> String {
    step(&format!(
        "read = {{ table = 'source' }}\n{keys}\nwrite = {{ table = 'twin', mode = 'mirror'{write} }}"
    ))
}

fn of_file(db: &Db, keys: &str, rows: &str) -> Site {
    let read =
        "files = 'in.csv', columns = { n = { type = 'integer' }, id = { type = 'integer' } }";
    let site = Site::new(
        db,
        &mirror(keys, ", max_deletes = 9").replace("table = 'source'", read),
    );
    site.write("in.csv", format!("n,id\n{rows}"));
    site
}

fn ids(db: &Db) -> String {
    db.rows("SELECT id FROM twin ORDER BY id").join(" ")
}

fn it_changes_only_what_differs_through_any_kill(db: &Db) {
    with_twin(db, 40).run(
        "UPDATE twin SET n = NULL WHERE id IN (3, 30); DELETE FROM twin WHERE id IN (4, 31);
         INSERT INTO twin VALUES (0, 0), (99, 0)",
    );
    let site = Site::new(db, &mirror("chunk = 5\npartition = { count = 2 }", ""));
    for (point, passes) in [
        ("after-blob", 1),
        ("before-commit", 1),
        ("after-commit", 1),
        ("after-sweep", 0),
    ] {
        site.killed_at(point, passes);
        assert_eq!(db.count("twin WHERE id IN (0, 99)"), 2);
    }
    let done = site.run();
    assert_same(db, "source", db, "twin");
    assert_eq!(
        (counts(&done), &done["deleted"]),
        ([40, 36, 0, 4], &2.into())
    );
}
on_each_database!(it_changes_only_what_differs_through_any_kill);

#[test]
fn a_short_or_empty_input_deletes_nothing() {
    let db = Db::new(Kind::Sqlite);
    let site = Site::new(with_twin(&db, 20), &mirror("", ""));
    db.run("DELETE FROM source");
    site.refuses(1, "allow_empty");
    // The rows that it inserts do not make the share look smaller.
    db.insert("source", (4..100).map(|id| format!("{id}, 0")));
    site.refuses(1, "would delete 3 of the 20 rows");
    assert_eq!(db.count("twin WHERE id < 4"), 3);
    db.run("INSERT INTO source VALUES (1, 7)");
    site.run();
    assert_same(&db, "source", &db, "twin");
}

#[test]
fn a_rejected_row_keeps_its_twin_and_an_unreadable_key_keeps_all() {
    let db = Db::new(Kind::Sqlite);
    let keys = "skip_limit = 9\nprocess = { where = '9 / (n - 5) < 99 AND n <> 6' }";
    for unreadable in ["0,4x\n", "0\n", "0,\n"] {
        let db = Db::new(Kind::Sqlite);
        let site = of_file(with_twin(&db, 5), keys, &format!("0,1\n{unreadable}"));
        site.partwise("run job.toml")
            .exits(0)
            .says("nothing was deleted");
        assert_eq!(ids(&db), "1 2 3 4 5");
    }
    let site = of_file(with_twin(&db, 5), keys, "0,1\nlots,2\n5,3\n6,4\n");
    site.run();
    assert_eq!(db.rows("SELECT * FROM twin"), ["1|0", "2|0", "3|0"]);
    site.write("in.csv", "n,id\n0,1\n7,2\n8,3\n");
    site.partwise("rejects 1 --replay").exits(0);
    assert_eq!(db.rows("SELECT * FROM twin"), ["1|0", "2|7", "3|8"]);
}

fn a_key_that_the_source_has_twice_fails_it(db: &Db) {
    with_twin(db, 3);
    for (rows, key) in [("0,1\n1,1\n", "id = 1"), ("0,7\n1,7\n", "id = 7")] {
        of_file(db, "skip_limit = 9", rows)
            .refuses(1, "several rows")
            .says(key);
        assert_eq!(db.count("twin WHERE id < 4"), 3);
    }
}
on_each_database!(a_key_that_the_source_has_twice_fails_it);

fn it_stays_within_its_where(db: &Db) {
    db.with_source(3).run(
        "CREATE TABLE twin (id BIGINT NOT NULL PRIMARY KEY, n INTEGER);
         INSERT INTO twin VALUES (1, 0), (2, 1), (8, 0), (9, 1); INSERT INTO source VALUES (4, 1)",
    );
    let site = Site::new(
        db,
        &mirror("skip_limit = 2", ", where = 'n = 0', max_deletes = 1"),
    );
    site.run();
    assert_eq!(
        db.rows("SELECT * FROM twin ORDER BY id"),
        ["1|0", "2|1", "3|0", "9|1"]
    );
    assert!(
        causes(&site, 1)
            .iter()
            .all(|cause| cause.contains("outside the writer's `where`"))
    );

    // Here each tenant has its own ids.
    db.run(
        "DROP TABLE twin; CREATE TABLE twin (id BIGINT, n INTEGER, tenant INTEGER DEFAULT 1);
            INSERT INTO twin VALUES (1, 5, 1), (1, 5, 2), (8, 5, 1), (8, 5, 2)",
    );
    site.edit("where = 'n = 0'", "where = 'tenant = 1', key = 'id'");
    site.run();
    assert_eq!(
        db.rows("SELECT * FROM twin WHERE id IN (1, 8) ORDER BY 1, 2"),
        ["1|0|1", "1|5|2", "8|5|2"]
    );
}
on_each_database!(it_stays_within_its_where);

fn an_extra_row_gives_up_its_unique_value_but_not_its_children(db: &Db) {
    db.with_source(3).run(
        "UPDATE source SET n = id; CREATE TABLE twin (id BIGINT NOT NULL PRIMARY KEY, n INTEGER UNIQUE);
         INSERT INTO twin VALUES (9, 1), (1, 2);
         CREATE TABLE child (id BIGINT, FOREIGN KEY (id) REFERENCES twin (id) ON DELETE CASCADE);
         INSERT INTO child VALUES (9)",
    );
    let site = Site::new(db, &mirror("", ", max_deletes = 1"));
    site.refuses(1, "id = 9 of table twin has children");
    assert_eq!(db.count("child"), 1);
    db.run("DELETE FROM child");
    assert_eq!(counts(&site.run())[2], 0);
    assert_same(db, "source", db, "twin");
}
on_each_database!(an_extra_row_gives_up_its_unique_value_but_not_its_children);

fn text_keys_are_matched_under_the_targets_collation(db: &Db) {
    let old = Db::new(Kind::Sqlite);
    old.run(
        "CREATE TABLE word (w TEXT PRIMARY KEY NOT NULL, n INTEGER);
             INSERT INTO word VALUES ('a_b', 1), ('Zebra', 2), ('éa', 3), ('it''s', 4), ('', 5)",
    );
    db.run(db.pick(
        "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
         CREATE TABLE word (w text COLLATE loose PRIMARY KEY, n INTEGER)",
        "CREATE TABLE word (w VARCHAR(9) PRIMARY KEY, n INTEGER) CHARSET = utf8mb4",
        "CREATE TABLE word (w TEXT COLLATE NOCASE PRIMARY KEY, n INTEGER)",
    ));
    db.run("INSERT INTO word VALUES ('ZEBRA', 2), ('a_b', 1), ('ab', 9)");
    let site = across(
        &old,
        db,
        "",
        "table = 'word'",
        "table = 'word', mode = 'mirror', max_deletes = 1",
    );
    assert_eq!(counts(&site.run()), [5, 1, 0, 4]);
    let all = "SELECT * FROM word ORDER BY n";
    assert_eq!(db.rows(all), old.rows(all));
    old.run("INSERT INTO word VALUES ('zebra', 6)");
    site.refuses(1, "several rows");
}
on_each_database!(text_keys_are_matched_under_the_targets_collation);

#[test]
fn its_memory_does_not_grow_with_its_keys() {
    let peak = |rows: i64| {
        let [old, new] = [Kind::Postgres; 2].map(Db::new);
        let make = |first| {
            format!(
            "CREATE TABLE t AS SELECT repeat(md5(id::text), 8) AS k FROM generate_series({first}, {rows}) id;
             ALTER TABLE t ADD PRIMARY KEY (k)"
        )
        };
        old.run(&make(1));
        new.run(&make(0));
        let site = across(
            &old,
            &new,
            "chunk = 5000",
            "table = 't'",
            "table = 't', mode = 'mirror'",
        );
        let memory = site
            .with_postgres_store()
            .measure("run job.toml --memory 2MB")
            .memory;
        assert_eq!(new.count("t"), rows);
        memory
    };
    // The larger one's keys alone are 26 MB more.
    let small = peak(60_000);
    let large = peak(160_000);
    assert!(large < small + 13_000_000, "{small} and {large}");
}

fn a_mirror_of_the_keys_alone_only_deletes(db: &Db) {
    with_twin(db, 4).run("UPDATE twin SET n = 7; UPDATE twin SET id = 9 WHERE id = 2");
    let job = mirror("", ", max_deletes = 1, on_missing = 'ignore'");
    let done = Site::new(db, &job.replace("'source'", "'source', select = 'id'")).run();
    assert_eq!(
        db.rows("SELECT * FROM twin ORDER BY id"),
        ["1|7", "3|7", "4|7"]
    );
    assert_eq!((counts(&done), &done["deleted"]), ([4, 4, 0, 0], &1.into()));
}
on_each_database!(a_mirror_of_the_keys_alone_only_deletes);

#[test]
fn a_delete_that_a_trigger_drops_fails_the_step() {
    for mode in ["'mirror', max_deletes = 1", "'replace', all = true"] {
        let db = Db::new(Kind::Sqlite);
        db.with_source(2).run(
            "CREATE TABLE twin (id INTEGER PRIMARY KEY, n INTEGER); INSERT INTO twin VALUES (9, 0);
             CREATE TRIGGER keep BEFORE DELETE ON twin BEGIN SELECT RAISE(IGNORE); END",
        );
        Site::new(&db, &mirror("", "").replace("'mirror'", mode)).refuses(1, "still has rows");
    }
}

#[test]
fn a_key_in_another_spelling_is_not_only_deleted() {
    let [old, new] = [Kind::Postgres, Kind::Sqlite].map(Db::new);
    let table = |time| {
        format!(
            "CREATE TABLE t (at {time} NOT NULL PRIMARY KEY); INSERT INTO t VALUES ('2024-01-01T10:00:00')"
        )
    };
    let write = "table = 't', mode = 'mirror', on_missing = 'ignore', max_deletes = 1";
    across(
        old.run(&table("timestamp")),
        new.run(&table("DATETIME")),
        "",
        "table = 't'",
        write,
    )
    .refuses(1, "in another way");
    assert_eq!(new.count("t"), 1);
}

#[test]
fn two_rows_of_one_key_that_were_put_off_fail_the_step() {
    let db = Db::new(Kind::Sqlite);
    with_twin(&db, 1)
        .run("CREATE UNIQUE INDEX one ON twin (n); INSERT INTO twin VALUES (8, 8), (9, 9)");
    of_file(&db, "", "0,1\n8,5\n9,5\n").refuses(1, "several rows id = 5");
    assert_eq!(ids(&db), "1 8 9");
}
