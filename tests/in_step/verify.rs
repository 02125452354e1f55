//! `mode = "verify"`.

use rustix::process::Signal;

use super::*;

const TABLE: &str = "CREATE TABLE t (a INTEGER NOT NULL, b VARCHAR(9) NOT NULL, x VARCHAR(9), y VARCHAR(9), PRIMARY KEY (a, b))";

fn pair(to: &Db, keys: &str) -> (Db, Site) {
    let from = Db::new(Kind::Sqlite);
    for db in [&from, to] {
        db.run(TABLE)
            .insert("t", (1..=30).map(|a| format!("{a}, 'k', 'a|b', 'c'")));
    }
    let site = across(
        &from,
        to,
        keys,
        "table = 't'",
        "table = 't', mode = 'verify'",
    );
    (from, site)
}

fn every_difference_is_reported_by_an_account_that_only_reads(to: &Db) {
    let (from, mut site) = pair(to, "chunk = 7");
    if to.kind != Kind::Sqlite {
        site = site.with("NEW_URL", &to.account("SELECT", &["t"]));
    }
    site.partwise("plan job.toml").exits(0);
    assert_eq!(counts(&site.run()), [30, 30, 0, 0]);
    from.run("UPDATE t SET y = NULL WHERE a = 2");
    to.run(
        "UPDATE t SET x = 'a', y = 'b|c' WHERE a = 1; UPDATE t SET y = '' WHERE a = 2;
         UPDATE t SET y = 'c ' WHERE a = 3; UPDATE t SET y = 'C' WHERE a = 4;
         DELETE FROM t WHERE a = 25; INSERT INTO t VALUES (25, 'other', 'a|b', 'c')",
    );
    let before = to.rows("SELECT * FROM t");
    site.killed_at("after-sweep", 0);
    site.refuses(1, "6 rows differ");
    assert_eq!(
        causes(&site, 2),
        [
            r#"different: in the row a = 1, b = "k", x is "a|b" but "a" in table t; y is "c" but "b|c" in table t"#,
            r#"different: in the row a = 2, b = "k", y is NULL but "" in table t"#,
            r#"different: in the row a = 3, b = "k", y is "c" but "c " in table t"#,
            r#"different: in the row a = 4, b = "k", y is "c" but "C" in table t"#,
            r#"extra: only table t has the row a = 25, b = "other""#,
            r#"missing: table t has no row a = 25, b = "k""#,
        ]
    );
    assert_eq!(
        site.partwise("rejects 2 --csv")
            .exits(0)
            .stdout
            .lines()
            .count(),
        7
    );
    assert_eq!(to.rows("SELECT * FROM t"), before);
    assert!(
        to.session()
            .try_rows("SELECT * FROM partwise_checkpoint")
            .is_err()
    );

    to.run("DELETE FROM t WHERE a < 5 OR a = 25");
    from.run("DELETE FROM t WHERE a < 5 OR a = 25");
    assert_eq!(counts(&site.run()), [25, 25, 0, 0]);
}
on_each_database!(every_difference_is_reported_by_an_account_that_only_reads);

#[test]
fn a_row_that_was_only_on_its_way_is_not_reported() {
    let to = Db::new(Kind::Postgres);
    let (from, site) = pair(&to, "skip_limit = 9");
    from.run("UPDATE t SET x = 'new' WHERE a IN (1, 2); DELETE FROM t WHERE a = 3");
    to.run("DELETE FROM t WHERE a IN (4, 5)");
    let run = site
        .start_failing("run job.toml", "before-second-look=1*return(freeze)")
        .once_frozen();
    let on_both = "UPDATE t SET x = 'newer' WHERE a = 1; DELETE FROM t WHERE a IN (3, 4);
                   INSERT INTO t VALUES (99, 'k', NULL, NULL)";
    from.run(on_both);
    to.run(on_both)
        .run("INSERT INTO t VALUES (5, 'k', 'a|b', 'c')");
    run.signal(Signal::CONT);
    run.wait().exits(0);
    let causes = causes(&site, 1);
    assert!(
        causes.len() == 1 && causes[0].contains("a = 2"),
        "{causes:?}"
    );

    to.run("UPDATE t SET x = 'new' WHERE a = 2");
    let replayed = site.partwise("rejects 1 --replay --json").exits(0).json();
    assert_eq!(replayed["steps"][0]["rejected"], 0);
}

#[test]
fn a_row_that_either_side_has_twice_is_a_difference() {
    let db = Db::new(Kind::Sqlite);
    db.run("CREATE TABLE t (id INTEGER); INSERT INTO t VALUES (1), (2), (2), (3), (NULL)");
    let site = Site::new(
        &db,
        &step("read = { files = 'in.csv' }\nwrite = { table = 't', mode = 'verify', key = 'id' }"),
    );
    site.write("in.csv", "id\n1\n01\n2\n3\n");
    site.refuses(1, "3 rows differ");
    assert_eq!(
        causes(&site, 1),
        [
            "duplicate: the source has several rows that table t takes for id = 1",
            "extra: only table t has the row id = NULL",
            "table t has several rows id = 2"
        ]
    );
}
