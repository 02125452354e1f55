//! What a table does by itself: its keys, its triggers, and the counts that follow from them.

use serde_json::Value;

use crate::support::*;

fn postgres_and_sqlite() -> [Db; 2] {
    [Kind::Postgres, Kind::Sqlite].map(Db::new)
}

fn counts(step: &Value) -> [i64; 3] {
    ["written", "filtered", "rejected"].map(|name| step[name].as_i64().unwrap())
}

#[test]
fn an_upsert_follows_a_partial_index() {
    // Without a value for a required column, the database's own upsert cannot be used.
    for extra in ["", ", required INTEGER NOT NULL"] {
        for db in postgres_and_sqlite() {
            let value = if extra.is_empty() { "" } else { ", 0" };
            db.with_source(1).run(&format!(
                "DROP TABLE copy; CREATE TABLE copy (id BIGINT, n INTEGER, gone INTEGER DEFAULT 0 {extra});
                 CREATE UNIQUE INDEX live ON copy (id) WHERE gone = 0;
                 INSERT INTO copy VALUES (1, 7, 1 {value}), (1, 8, 0 {value})"
            ));
            Site::new(&db, &(copy_step("") + "mode = 'upsert'\nkey = 'id'")).run();
            assert_eq!(
                db.rows("SELECT gone, n FROM copy ORDER BY gone"),
                ["0|0", "1|7"]
            );
        }
    }
}

#[test]
fn a_deferred_key_waits_for_all_writers_and_statements() {
    for db in postgres_and_sqlite() {
        db.with_source(9).run(
            "UPDATE source SET n = id; UPDATE source SET n = 99 WHERE id = 5;
             CREATE TABLE parent (id BIGINT PRIMARY KEY);
             CREATE TABLE child (n BIGINT REFERENCES parent DEFERRABLE INITIALLY DEFERRED)",
        );
        let job = "skip_limit = 1\nread = { table = 'source' }\nwrite = [{ table = 'child' }, { table = 'parent' }]";
        assert_eq!(counts(&Site::new(&db, &step(job)).run()), [8, 0, 1]);
        assert_eq!([db.count("child"), db.count("parent")], [8, 8]);

        let sql = "sql = ['INSERT INTO child VALUES (5)', 'INSERT INTO parent VALUES (5)', 'CREATE INDEX by_n ON child (n)']";
        Site::new(&db, &step(sql)).run();
        assert_eq!(db.count("child"), 9);
    }
}

fn a_row_may_come_before_its_parent(db: &Db) {
    // Each row's parent comes later, across chunks. Row 3 has none, and 2 is its child.
    db.with_source(300).run(
        "UPDATE source SET n = id + 50 WHERE id <= 250; UPDATE source SET n = NULL WHERE id > 250;
         UPDATE source SET n = 999 WHERE id = 3; UPDATE source SET n = 3 WHERE id = 2;
         DROP TABLE copy; CREATE TABLE copy (id BIGINT PRIMARY KEY, n BIGINT, FOREIGN KEY (n) REFERENCES copy (id))",
    );
    // MySQL checks row by row, so it can take no circle.
    if db.kind != Kind::MySql {
        db.run("UPDATE source SET n = 10 WHERE id = 260");
    }
    let site = Site::new(db, &copy_step("chunk = 20\nskip_limit = 2"));
    site.start_failing("run job.toml", "before-commit=return(kill)")
        .wait();
    assert_eq!(counts(&site.run()), [298, 0, 2]);
    db.run("UPDATE source SET n = NULL WHERE id = 3");
    site.partwise("rejects 1 --replay").exits(0);
    db.assert_copied_once();
}
on_each_database!(a_row_may_come_before_its_parent);

#[test]
fn a_rollback_that_sqlite_raises_costs_only_its_row() {
    for schema in [
        "CREATE TRIGGER picky BEFORE INSERT ON copy WHEN NEW.id IN (7, 9000) BEGIN SELECT RAISE(ROLLBACK, 'no'); END",
        "DROP TABLE copy; CREATE TABLE copy (id BIGINT, n INTEGER NOT NULL ON CONFLICT ROLLBACK);
         UPDATE source SET n = NULL WHERE id IN (7, 9000)",
    ] {
        let db = Db::new(Kind::Sqlite);
        db.with_source(10_000).run(schema);
        let site = Site::new(
            &db,
            &copy_step("partition = { count = 1 }\nchunk = 10000\nskip_limit = 2"),
        );
        assert_eq!(counts(&site.run()), [9998, 0, 2]);
        db.run("DELETE FROM source WHERE id IN (7, 9000)")
            .assert_copied_once();
    }
}

#[test]
fn sqlite_rebuilds_a_table_with_its_foreign_keys_off() {
    let db = Db::new(Kind::Sqlite);
    db.with_source(3).run(
        "CREATE TABLE child (id BIGINT REFERENCES source ON DELETE CASCADE); INSERT INTO child VALUES (1), (2)",
    );
    let rebuild = "sql = \"\"\"PRAGMA foreign_keys = OFF; CREATE TABLE new (id BIGINT PRIMARY KEY);
        INSERT INTO new SELECT id FROM source WHERE id <> 2; DROP TABLE source; ALTER TABLE new RENAME TO source;
        PRAGMA foreign_key_check; PRAGMA foreign_keys = ON\"\"\"";
    let site = Site::new(&db, &step(rebuild));
    site.refuses(1, "rows without a parent: 1");
    site.edit(" WHERE id <> 2", "");
    site.run();
    assert_eq!(db.count("child"), 2);
    for sql in [
        "PRAGMA foreign_keys = OFF",
        "DELETE FROM copy; PRAGMA foreign_keys = 0; DROP TABLE source",
    ] {
        Site::new(&db, &step(&format!("sql = '{sql}'"))).refuses(1, "would have no effect");
    }
}

fn a_statement_that_changes_no_row_is_not_counted_as_written(db: &Db) {
    db.with_source(9)
        .run("INSERT INTO copy VALUES (2, 0), (3, 0)");
    let job = "skip_limit = 9\nread = { table = 'source' }\n[[step.write]]\nsql = 'UPDATE copy SET n = 0 WHERE id = :id'\n";
    assert_eq!(counts(&Site::new(db, &step(job)).run()), [2, 7, 0]);
    assert_eq!(
        counts(&Site::new(db, &(step(job) + "on_missing = 'reject'")).run()),
        [2, 0, 7]
    );
    let second = "[[step.write]]\nsql = 'UPDATE copy SET n = 0 WHERE id = :id - 1'";
    assert_eq!(
        counts(&Site::new(db, &(step(job) + second)).run()),
        [3, 6, 0]
    );
}
on_each_database!(a_statement_that_changes_no_row_is_not_counted_as_written);

#[test]
fn rows_that_a_trigger_drops_are_not_counted_as_written() {
    for db in postgres_and_sqlite() {
        db.with_source(12)
            .run("CREATE TABLE other (id BIGINT, n INTEGER)");
        for (table, every) in [("copy", 2), ("other", 3)] {
            let trigger = db.pick(
                "CREATE OR REPLACE FUNCTION drop_it() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
                 CREATE TRIGGER {t}_drop BEFORE INSERT ON {t} FOR EACH ROW WHEN (NEW.id % {n} = 0) EXECUTE FUNCTION drop_it()",
                "",
                "CREATE TRIGGER {t}_drop BEFORE INSERT ON {t} WHEN NEW.id % {n} = 0 BEGIN SELECT RAISE(IGNORE); END",
            );
            db.run(
                &trigger
                    .replace("{t}", table)
                    .replace("{n}", &every.to_string()),
            );
        }
        let job = copy_step("partition = { count = 1 }");
        let done = Site::new(&db, &job).run();
        assert_eq!(counts(&done), [6, 6, 0]);
        assert!(done["warnings"].to_string().contains("count as filtered"));
        let both = Site::new(&db, &(job + "[[step.write]]\ntable = 'other'")).run();
        assert_eq!(counts(&both), [10, 2, 0]);
        assert_eq!([db.count("copy"), db.count("other")], [12, 8]);
    }
}

const TREE: &str = "CREATE TABLE tree (id INTEGER PRIMARY KEY, code TEXT UNIQUE, note TEXT,
                    parent TEXT REFERENCES tree (code) DEFERRABLE INITIALLY DEFERRED)";

fn load_tree(db: &Db, write: &str, rows: &str) -> Site {
    db.run(TREE);
    let keys =
        format!("skip_limit = 9\nchunk = 1\nread = {{ files = 'a.csv' }}\nwrite = {{ {write} }}");
    let site = Site::new(db, &step(&keys));
    site.write("a.csv", format!("id,code,parent,note\n{rows}"));
    site
}

#[test]
fn the_later_upsert_wins_though_the_earlier_waits_for_its_parent() {
    for db in postgres_and_sqlite() {
        load_tree(
            &db,
            "table = 'tree', mode = 'upsert'",
            "1,a,z,old\n1,b,,new\n2,z,,\n",
        )
        .run();
        assert_eq!(db.one("SELECT note FROM tree WHERE id = 1"), "new");
    }
}

#[test]
fn a_writers_sql_waits_for_a_deferred_parent_too() {
    for db in postgres_and_sqlite() {
        let write = "sql = 'INSERT INTO tree (id, code, parent) VALUES (:id, :code, :parent)'";
        assert_eq!(
            counts(&load_tree(&db, write, "1,a,c,\n2,b,,\n3,c,,\n").run()),
            [3, 0, 0]
        );
    }
}

#[test]
fn a_file_whose_rows_waited_is_sealed() {
    let db = Db::new(Kind::Sqlite);
    let site = load_tree(&db, "table = 'tree'", "1,a,,\n2,b,z,\n3,c,,\n");
    site.edit("chunk = 1\n", "");
    assert_eq!(counts(&site.run()), [2, 0, 1]);
    site.write("a.csv", "id,code,parent,note\n1,a,,\n3,c,,\n");
    site.partwise("rejects 1 --replay").exits(1).says("changed");
}

#[test]
fn rows_that_wait_do_not_lock_their_own_sqlite_file() {
    // More than SQLite's cache holds, so that a write takes the whole file.
    let db = Db::new(Kind::Sqlite);
    db.with_source(3000).run(
        "ALTER TABLE source ADD note TEXT; UPDATE source SET note = hex(zeroblob(3000)), n = NULL;
         UPDATE source SET n = -1 WHERE id = 900;
         DROP TABLE copy; CREATE TABLE copy (id BIGINT PRIMARY KEY, n BIGINT REFERENCES copy (id), note TEXT)",
    );
    db.run("PRAGMA journal_mode = DELETE");
    assert_eq!(
        counts(&Site::new(&db, &copy_step("chunk = 1000\nskip_limit = 1")).run()),
        [2999, 0, 1]
    );
}
