//! `rejects --replay` writes each corrected row once, or changes nothing.

use crate::support::*;

/// Loads a file of ids, in which some lines are none.
fn load(db: &Db, text: &str) -> Site {
    db.run("CREATE TABLE item (id INTEGER)");
    let job = "read = { files = \"in.csv\" }\nskip_limit = 1000\nwrite = { table = \"item\" }";
    let site = Site::new(db, &step(job));
    site.write("in.csv", text);
    site.run();
    site
}

fn ids(db: &Db) -> String {
    db.rows("SELECT id FROM item ORDER BY id").join(",")
}

#[test]
fn a_file_whose_lines_have_shifted_is_refused() {
    let db = Db::new(Kind::Sqlite);
    let site = load(&db, "id\n1\njunk\n2\n2\n3\n");
    for shifted in [
        "id\n1\n2\n2\n3\n",
        "id\n1\n2\n2\n3\n4\n",
        "id\n1\n1\njunk\n2\n2\n3\n",
        "id\n1\n",
    ] {
        site.write("in.csv", shifted);
        site.partwise("rejects 1 --replay")
            .exits(1)
            .says("in place");
        assert_eq!(ids(&db), "1,2,2,3");
        assert_eq!(site.status()["state"], "completed");
    }
    site.write("in.csv", "id\r\n1\r\n7\r\n2\r\n2\r\n3\r\n");
    site.partwise("rejects 1 --replay").exits(0);
    assert_eq!(ids(&db), "1,2,2,3,7");
}

#[test]
fn a_file_whose_header_has_changed_is_refused() {
    let db = Db::new(Kind::Sqlite);
    let site = load(&db, "id,other\n1,10\nx,20\n");
    site.write("in.csv", "other,id\n1,10\n2,20\n");
    site.partwise("rejects 1 --replay")
        .exits(1)
        .says("in place");
    site.write("in.csv", "\u{feff}id,other\n1,10\n2,20\n");
    site.partwise("rejects 1 --replay").exits(0);
    assert_eq!(ids(&db), "1,2");
}

#[test]
fn a_file_is_corrected_over_several_replays() {
    let db = Db::new(Kind::Sqlite);
    let site = load(&db, "id\nx\ny\n3\nz\n");
    for text in [
        "id\n1\nstill bad\n3\nz\n",
        "id\n1\n2\n3\nz\n",
        "id\n1\n2\n3\n\n",
    ] {
        site.write("in.csv", text);
        site.partwise("rejects 1 --replay").exits(0);
    }
    assert_eq!(ids(&db), "1,2,3");
    assert!(site.list("rejects 1").is_empty());
}

#[test]
fn any_number_of_adjacent_lines_are_replayed() {
    let db = Db::new(Kind::Sqlite);
    let lines = |mark: &str| {
        (1..=501)
            .map(|id| format!("{id}{mark}\n"))
            .collect::<String>()
    };
    let site = load(&db, &format!("id\n{}", lines("x")));
    site.write("in.csv", format!("id\n{}", lines("")));
    site.partwise("rejects 1 --replay").exits(0);
    assert_eq!(
        db.one("SELECT count(*), count(DISTINCT id) FROM item"),
        "501|501"
    );
}

#[test]
fn a_replay_that_cannot_start_changes_nothing() {
    let db = Db::new(Kind::Sqlite);
    let site = load(&db, "id\n1\njunk\n");
    std::fs::remove_file(site.path("in.csv")).unwrap();
    site.partwise("rejects 1 --replay").exits(1).says("in.csv");
    assert_eq!(site.status()["state"], "completed");

    site.write("in.csv", "id\n1\n2\n");
    db.run("ALTER TABLE item RENAME TO away");
    site.partwise("rejects 1 --replay")
        .exits(1)
        .says("no table `item`");
    assert_eq!(site.status()["state"], "completed");

    db.run("ALTER TABLE away RENAME TO item");
    site.partwise("rejects 1 --replay").exits(0);
    assert_eq!(ids(&db), "1,2");
}

#[test]
fn a_replay_with_nothing_to_try_changes_nothing() {
    let db = Db::new(Kind::Sqlite);
    db.run("CREATE TABLE source (id INTEGER); INSERT INTO source VALUES (1), (1)");
    db.run("CREATE TABLE copy (id INTEGER CHECK (id = 0))");
    let site = Site::new(
        &db,
        &copy_step("partition = { by = \"id\" }\nskip_limit = 2"),
    );
    site.run();
    site.partwise("rejects 1 --replay")
        .exits(0)
        .says("2 stay set aside");
    assert_eq!(site.status()["state"], "completed");
}

/// SQLite lets such a primary key be NULL, in any number of rows.
#[test]
fn a_key_that_could_be_null_finds_the_rows_in_which_it_is_not() {
    for partition in ["", "partition = { by = \"shop\" }"] {
        let db = Db::new(Kind::Sqlite);
        db.run(
            "CREATE TABLE source (k TEXT PRIMARY KEY, shop INTEGER, n INTEGER);
             CREATE INDEX by_shop ON source (shop);
             INSERT INTO source VALUES ('a', 1, 0), ('b', 1, 1), (NULL, 1, 0), (NULL, 1, 1);
             CREATE TABLE copy (k TEXT, shop INTEGER, n INTEGER CHECK (n = 0))",
        );
        let site = Site::new(&db, &copy_step(&format!("{partition}\nskip_limit = 2")));
        site.run();
        db.run("UPDATE source SET n = 0");
        site.partwise("rejects 1 --replay")
            .exits(0)
            .says("1 stay set aside");
        assert_eq!(db.rows("SELECT k FROM copy ORDER BY k"), ["NULL", "a", "b"]);
    }
}
