//! `delete = true`, into a table.

use rustix::process::Signal;

use super::*;

const ARCHIVE: &str =
    "CREATE TABLE archive (id BIGINT NOT NULL PRIMARY KEY, n INTEGER CHECK (n <> 13))";
const READ: &str = "table = 'source', where = 'n >= 0', delete = true";

/// Twelve rows in three chunks, to another database of the same kind.
fn archiving(from: &Db) -> (Db, Site) {
    let to = Db::new(from.kind);
    let keys = "chunk = 4\npartition = { count = 1 }";
    let site = across(
        from.with_source(12),
        to.run(ARCHIVE),
        keys,
        READ,
        "table = 'archive'",
    );
    (to, site)
}

fn rows(db: &Db, table: &str) -> String {
    db.rows(&format!("SELECT id, n FROM {table} ORDER BY id"))
        .join(" ")
}

fn a_row_that_changes_after_a_crash_ends_in_one_place(from: &Db) {
    for goes_on in [true, false] {
        let from = Db::new(from.kind);
        let (to, site) = archiving(&from);
        site.killed_at("before-source-commit", 0);
        assert_eq!([from.count("source"), to.count("archive")], [12, 4]);
        from.run("UPDATE source SET n = 7 WHERE id = 1; UPDATE source SET n = -1 WHERE id = 2; DELETE FROM source WHERE id > 6");
        if goes_on {
            site.killed_at("after-withdrawal", 0);
        } else {
            site.partwise("cancel 1").exits(0);
            assert_eq!([from.count("source"), to.count("archive")], [6, 0]);
            assert_eq!(to.count("partwise_checkpoint WHERE store = 'withdrawn'"), 0);
            let cancelled = &site.status()["steps"][0];
            assert_eq!([&cancelled["written"], &cancelled["deleted"]], [0, 0]);
        }
        let done = site.run();
        assert_eq!(rows(&from, "source"), "2|-1");
        assert_eq!(rows(&to, "archive"), "1|7 3|0 4|0 5|0 6|0");
        assert_eq!([&done["written"], &done["deleted"]], [5, 5]);
        site.partwise("prune --older-than 0s").exits(0);
        assert_eq!(
            [&from, &to].map(|db| db.count("partwise_checkpoint")),
            [0, 0]
        );
    }
}
on_each_database!(a_row_that_changes_after_a_crash_ends_in_one_place);

#[test]
fn rows_that_a_cancel_withdrew_are_moved_if_the_store_loses_the_cancel() {
    let from = Db::new(Kind::Postgres);
    let (to, site) = archiving(&from);
    let site = site.with_postgres_store();
    site.killed_at("before-source-commit", 0);
    site.store().back_up();
    site.start_failing("cancel 1", "before-clean-up=return(kill)")
        .wait();
    assert_eq!([from.count("source"), to.count("archive")], [12, 0]);
    site.store().restore();
    site.run();
    assert_eq!([from.count("source"), to.count("archive")], [0, 12]);
}

fn a_new_row_with_an_old_key_does_not_pass_for_the_moved_one(from: &Db) {
    let (to, site) = archiving(from);
    site.killed_at("before-commit", 0);
    site.killed_at("after-source-commit", 0);
    from.run("INSERT INTO source VALUES (1, -5)");
    site.killed_at("after-source-commit", 1);
    assert_eq!(counts(&site.run()), [12, 0, 0, 12]);
    assert_eq!(rows(from, "source"), "1|-5");
    assert_eq!(
        to.one("SELECT count(*), max(n), min(n) FROM archive"),
        "12|0|0"
    );
    site.partwise("run job.toml --redo work")
        .exits(2)
        .says("no longer in its source");
}
on_each_database!(a_new_row_with_an_old_key_does_not_pass_for_the_moved_one);

#[test]
fn a_run_of_another_store_finishes_the_chunk_and_so_does_one_that_failed() {
    let from = Db::new(Kind::MySql);
    let (to, site) = archiving(&from);
    site.killed_at("before-source-commit", 0);
    std::fs::remove_dir_all(site.path(".partwise")).unwrap();
    from.run("UPDATE source SET n = 13 WHERE id = 6");
    site.killed_at("before-source-commit", 0);
    from.run("UPDATE source SET n = 13 WHERE id = 1");
    // Its rows are withdrawn as it fails, and lie behind its cursor.
    site.refuses(1, "skip_limit");
    assert_eq!([from.count("source"), to.count("archive")], [12, 0]);
    from.run("UPDATE source SET n = 1");
    site.run();
    assert_eq!(to.one("SELECT count(*), sum(n) FROM archive"), "12|12");
    assert_eq!(from.count("source"), 0);
}

#[test]
fn the_application_cannot_change_a_row_between_its_copy_and_its_delete() {
    for kind in [Kind::Postgres, Kind::MySql] {
        let from = Db::new(kind);
        let (to, site) = archiving(&from);
        site.edit(
            "delete = true",
            "delete = true, select = ['id', 'n + 1 AS n']",
        );
        let run = site
            .start_failing("run job.toml", "after-write=1*return(freeze)")
            .once_frozen();
        let impatient = from.pick(
            "SET lock_timeout = 50",
            "SET innodb_lock_wait_timeout = 1",
            "",
        );
        let changed = from.session().try_rows(&format!(
            "{impatient}; UPDATE source SET n = 9 WHERE id = 1"
        ));
        assert!(changed.is_err());
        run.signal(Signal::CONT);
        run.wait().exits(0);
        assert_eq!(to.one("SELECT count(*), sum(n) FROM archive"), "12|12");
    }
}

fn only_rows_that_were_written_leave(db: &Db) {
    db.with_source(8).run(ARCHIVE).run(
        "ALTER TABLE source ADD note TEXT; UPDATE source SET n = 13 WHERE id = 1; INSERT INTO archive VALUES (5, 5);
         CREATE TABLE child (id BIGINT, FOREIGN KEY (id) REFERENCES source (id) ON DELETE CASCADE);
         INSERT INTO child VALUES (4)",
    );
    let site = Site::new(
        db,
        &step(&format!(
            "read = {{ {READ} }}\nskip_limit = 3\nchunk = 3\nprocess = {{ where = 'id <> 2' }}\nwrite = {{ table = 'archive', if = 'id <> 3' }}"
        )),
    );
    site.partwise("plan job.toml")
        .exits(0)
        .says("does not carry note");
    site.killed_at("before-commit", 1);
    assert_eq!(counts(&site.run()), [8, 2, 3, 3]);
    assert_eq!(rows(db, "source"), "1|13 2|0 3|0 4|0 5|0");
    assert_eq!(db.count("child"), 1);
    assert!(causes(&site, 1)[0].contains("still has children"));
    db.run("DELETE FROM child; UPDATE source SET n = 1 WHERE id = 1");
    site.partwise("rejects 1 --replay").exits(0);
    assert_eq!(rows(db, "source"), "2|0 3|0 5|0");
    assert_eq!(rows(db, "archive"), "1|1 4|0 5|5 6|0 7|0 8|0");
}
on_each_database!(only_rows_that_were_written_leave);

#[test]
fn a_move_that_could_lose_rows_is_refused() {
    let from = Db::new(Kind::Postgres);
    let (to, site) = archiving(&from);
    to.run("ALTER TABLE archive SET UNLOGGED");
    site.refuses(1, "unlogged");
    to.run("ALTER TABLE archive SET LOGGED; ALTER TABLE archive DROP CONSTRAINT archive_pkey");
    site.refuses(1, "needs the key");
    to.run("ALTER TABLE archive ADD PRIMARY KEY (id)");
    from.run(
        "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
         CREATE TRIGGER keep BEFORE DELETE ON source FOR EACH ROW EXECUTE FUNCTION keep()",
    );
    site.refuses(1, "still has rows");
    assert_eq!(to.count("archive"), 0);
    let onto_itself = across(&from, &from, "", READ, "table = 'source', mode = 'upsert'");
    onto_itself.refuses(1, "would end nowhere");
}

#[test]
fn a_source_that_may_keep_no_ledger_is_moved_with_a_warning() {
    let from = Db::new(Kind::Postgres);
    let (to, site) = archiving(&from);
    let site = site.with(
        "APP_URL",
        &from.account("SELECT, UPDATE, DELETE", &["source"]),
    );
    site.killed_at("after-source-commit", 0);
    site.killed_at("before-source-commit", 0);
    from.run("UPDATE source SET n = 1");
    site.partwise("run job.toml")
        .exits(0)
        .says("keeps no ledger");
    assert_eq!(to.one("SELECT count(*), sum(n) FROM archive"), "12|8");
    assert_eq!(from.count("source"), 0);
}

#[test]
fn an_upsert_that_could_fold_two_rows_into_one_is_refused() {
    let [from, to] = [Kind::Postgres, Kind::MySql].map(Db::new);
    let table = "CREATE TABLE t (id VARCHAR(9) PRIMARY KEY, n INTEGER)";
    from.run(table)
        .run("INSERT INTO t VALUES ('a', 1), ('A', 2)");
    let site = across(
        &from,
        to.run(table),
        "skip_limit = 1",
        "table = 't', delete = true",
        "table = 't', mode = 'upsert'",
    );
    site.refuses(1, "may take two rows of the source for one");
    site.edit("upsert", "insert");
    assert_eq!(counts(&site.run()), [2, 0, 1, 1]);
    let exact = match to.is_mariadb() {
        true => "utf8mb4_nopad_bin",
        false => "utf8mb4_0900_bin",
    };
    to.run(&format!(
        "DELETE FROM t; ALTER TABLE t MODIFY id VARCHAR(9) COLLATE {exact}"
    ));
    site.edit("insert", "upsert");
    assert_eq!(site.run()["deleted"], 1);
}
