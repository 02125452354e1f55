//! `lookup`: the same answers from memory and by the batch, in any database.

use crate::support::*;

/// Too little for 20,000 keys, and enough.
const MEMORIES: [&str; 2] = ["1MB", "200MB"];

fn looking_up(db: &Db, lookup: &str, keys: &str) -> Site {
    Site::new(
        db,
        &copy_step(&format!("{keys}\nprocess = {{ lookup = {{ {lookup} }} }}")),
    )
}

fn a_match_fills_columns_and_the_others_go_as_the_job_says(db: &Db) {
    db.with_source(12_000).run(
        "CREATE TABLE rule (k BIGINT, n INTEGER, other TEXT); CREATE INDEX rule_k ON rule (k);
         INSERT INTO rule VALUES (5, 0, NULL), (NULL, 0, NULL)",
    );
    db.insert("rule", (4..20_000).map(|k| format!("{k}, {}, 'x'", k % 7)));
    let joined = db.one("SELECT sum(id * rule.n) FROM source JOIN rule ON k = id WHERE id <> 5");
    for memory in MEMORIES {
        for (source, on_missing, expected) in [
            ("table = 'rule'", "reject", [12_000, 0, 4, 11_996]),
            ("table = 'rule'", "ignore", [12_000, 3, 1, 11_996]),
            (
                "query = 'SELECT k, n FROM rule'",
                "null",
                [12_000, 0, 1, 11_999],
            ),
        ] {
            db.run("DELETE FROM copy");
            let lookup = format!(
                "{source}, on = {{ id = 'k' }}, into = {{ n = 'n' }}, on_missing = '{on_missing}'"
            );
            let site = looking_up(db, &lookup, "skip_limit = 9").with("PARTWISE_MEMORY", memory);
            assert_eq!(counts(&site.run()), expected, "{memory} {lookup}");
            assert_eq!(db.one("SELECT sum(id * n) FROM copy"), joined);
            site.partwise("rejects 1")
                .says("has several rows with k = 5");
        }
    }
}
on_each_database!(a_match_fills_columns_and_the_others_go_as_the_job_says);

fn keys_match_as_their_database_has_it(db: &Db) {
    let (setup, loose) = match db.kind {
        Kind::Postgres => ("CREATE EXTENSION citext;", "citext"),
        Kind::MySql => ("", "VARCHAR(9) COLLATE utf8mb4_unicode_ci"),
        Kind::Sqlite => ("", "TEXT COLLATE NOCASE"),
    };
    let exact = db.pick("VARCHAR(3)", "VARCHAR(3) COLLATE utf8mb4_bin", "TEXT");
    db.run(&format!(
        "{setup} CREATE TABLE rule (loose {loose}, exact {exact}, amount DECIMAL(6, 2), day DATE, n INTEGER);
         INSERT INTO rule VALUES ('Ab', 'Ab', 1.5, '2024-05-01', 1), ('it''s', 'a\\\\', 7, '2024-05-02', 2)"
    ));
    db.insert(
        "rule",
        (10..20_000).map(|n| format!("'{n}', NULL, NULL, NULL, {n}")),
    );
    let rows =
        "name,amount,day\nAb,1.500,2024-05-01\nAB,07,2024-05-01\nit's,1.504,2024-05-02\nAbcdef,,\n";
    for memory in MEMORIES {
        for (source, on, expected) in [
            ("table = 'rule'", "name = 'loose'", "1,1,2,"),
            (
                "query = 'SELECT loose, n FROM rule'",
                "name = 'loose'",
                "1,1,2,",
            ),
            ("table = 'rule'", "name = 'exact'", "1,,,"),
            ("table = 'rule'", "amount = 'amount'", "1,2,,"),
            ("table = 'rule'", "day = 'day', amount = 'amount'", "1,,,"),
        ] {
            let job = step(&format!(
                "read.files = 'in.csv'\nwrite = {{ file = 'out.csv' }}
                 read.columns = {{ name = {{}}, amount.type = 'decimal', day.type = 'date' }}
                 process.lookup = {{ {source}, on = {{ {on} }}, into.n = 'n', on_missing = 'null' }}"
            ));
            let site = Site::new(db, &job).with("PARTWISE_MEMORY", memory);
            site.write("in.csv", rows);
            site.run();
            let out = site.read("out.csv");
            let found: Vec<_> = out
                .lines()
                .skip(1)
                .map(|it| it.rsplit(',').next().unwrap())
                .collect();
            assert_eq!(found.join(","), expected, "{memory} {source} {on}");
        }
    }
}
on_each_database!(keys_match_as_their_database_has_it);

#[test]
fn a_small_table_is_read_once_and_a_large_one_once_a_batch() {
    let db = Db::new(Kind::Postgres);
    db.with_source(20_000).run(
        "CREATE SEQUENCE asked;
         CREATE VIEW rule AS SELECT id AS k, 1 AS n FROM source WHERE (SELECT nextval('asked')) > 0",
    );
    let queries = MEMORIES.map(|memory| {
        let lookup = "table = 'rule', on = { id = 'k' }, into = { n = 'n' }";
        let site = looking_up(&db, lookup, "chunk = 2000\npartition = { count = 1 }\nmax_running = 1");
        site.with("PARTWISE_MEMORY", memory).with("PARTWISE_SLOTS", "1").run();
        db.one("SELECT currval('asked') FROM (SELECT nextval('asked')) next; ALTER SEQUENCE asked RESTART")
    });
    // One counts the rows, and the test's own look is one more.
    assert_eq!(queries, ["12", "3"]);
}

#[test]
fn a_lookup_may_be_in_another_database_and_a_replay_sees_it_corrected() {
    let db = Db::new(Kind::Sqlite);
    let rules = Db::new(Kind::MySql);
    db.with_source(3);
    rules.run(
        "CREATE TABLE rule (k VARCHAR(9), n INTEGER); INSERT INTO rule VALUES ('1', 10), ('3', 30)",
    );
    // It replaces the very key by which a replay finds the row.
    let lookup = "database = 'rules', table = 'rule', on = { id = 'k' }, into = { id = 'n' }";
    let site =
        looking_up(&db, lookup, "database = 'app'\nskip_limit = 1").with("RULES", &rules.url);
    site.edit("[databases]", "[databases]\nrules = '${RULES}'");
    site.edit(
        "skip_limit = 1\nprocess = { lookup",
        "skip_limit = 1\nprocess = [{ lookup",
    );
    site.edit("} } }", "} } }, { where = 'id > 0' }]");
    site.run();
    site.partwise("rejects 1")
        .says("id = 2")
        .says("table rule has no row with k = 2");
    rules.run("INSERT INTO rule VALUES ('2', 20)");
    site.partwise("rejects 1 --replay").exits(0);
    assert_eq!(
        db.rows("SELECT id FROM copy ORDER BY id"),
        ["10", "20", "30"]
    );
}

#[test]
fn a_large_chunk_in_one_sqlite_file_does_not_lock_its_own_lookup_out() {
    let db = Db::new(Kind::Sqlite);
    db.with_source(30_000).run(
        "ALTER TABLE copy ADD note TEXT; CREATE TABLE rule (k INTEGER PRIMARY KEY, note TEXT);
         INSERT INTO rule SELECT id, hex(zeroblob(200)) FROM source",
    );
    let lookup = "table = 'rule', on = { id = 'k' }, into = { note = 'note' }";
    let keys = "chunk = 30000\npartition = { count = 1 }\ntimeout = '100s'";
    looking_up(&db, lookup, keys)
        .with("PARTWISE_MEMORY", "1MB")
        .run();
    db.assert_copied_once();
}

#[test]
fn what_could_never_match_is_refused_at_planning() {
    let db = Db::new(Kind::Postgres);
    db.with_source(1)
        .run("CREATE TABLE rule (day DATE, ratio FLOAT, k BIGINT, n INTEGER)");
    for (keys, words) in [
        ("on = { id = 'day' }", "which the row's id never equals"),
        ("on = { id = 'ratio' }", "cannot be matched for sure"),
        ("on = { k = 'id' }", "has no column `k`"),
        (
            "on = { id = 'k' }, into = { n = 'm' }",
            "table rule has no column `m`",
        ),
    ] {
        let site = looking_up(&db, &format!("table = 'rule', {keys}"), "");
        site.partwise("plan job.toml").exits(1).says(words);
    }
    let of_the_target = looking_up(&db, "table = 'copy', on = { id = 'id' }", "");
    of_the_target
        .partwise("plan job.toml")
        .exits(0)
        .says("which the step writes to");
}

#[test]
fn sqlites_truths_and_times_match_by_their_values() {
    let db = Db::new(Kind::Sqlite);
    db.with_source(6).run(
        "CREATE TABLE rule (vip BOOLEAN, at DATETIME, n INTEGER);
         INSERT INTO rule VALUES (1, '2024-05-01', 1), (0, '2024-05-02 00:00:00', 2),
             (NULL, '2024-05-03T00:00:00.000', 3), (NULL, '2024-05-04T00:00Z', 4),
             (NULL, '2024-05-05 00:00:00.001', 5)",
    );
    for (key, column, matches) in [
        ("id = 1", "vip", "1|1 2|2 3|2 4|2 5|2 6|2"),
        ("make_date(2024, 5, id)", "at", "1|1 2|2 3|3 4|4"),
        (
            "TIMESTAMP '2024-05-04 00:00:00.001' + id * INTERVAL '1 day'",
            "at",
            "1|5",
        ),
    ] {
        db.run("DELETE FROM copy");
        let process = format!(
            "process = [{{ select = [\"id\", \"{key} AS k\"] }},
                {{ lookup = {{ table = 'rule', on = {{ k = '{column}' }}, into = {{ n = 'n' }}, on_missing = 'ignore' }} }}]"
        );
        Site::new(&db, &copy_step(&process)).run();
        let rows = db.rows("SELECT id, n FROM copy ORDER BY id");
        assert_eq!(rows.join(" "), matches, "{key}");
    }
}

#[test]
fn sqlites_times_match_in_any_offset_and_on_the_right_pass_of_an_hour() {
    let db = Db::new(Kind::Sqlite);
    db.run(
        "CREATE TABLE rule (at DATETIME, n INTEGER);
         INSERT INTO rule VALUES ('2024-10-27 02:30:00', 1), ('2024-10-27 01:30:00+00', 2),
             ('2024-03-31T02:30:00', 3), ('2024-05-01T09:00:00.1200000+0900', 4),
             ('2024-05-02 03:00 -05:30', 5), ('2024-tomorrow', 6), (1714521600, 7)",
    );
    let job = step(
        "read = { files = 'in.csv', columns = { at = { type = 'timestamp' } } }
         process = [{ lookup = { table = 'rule', on = { at = 'at' }, into = { n = 'n' }, on_missing = 'null' } },
             { select = 'coalesce(n, 0) AS n' }]
         write = { file = 'out.csv' }",
    );
    let site = Site::new(&db, &format!("timezone = 'Europe/Berlin'\n{job}"));
    site.write(
        "in.csv",
        "at\n2024-10-27T00:30:00Z\n2024-10-27T01:30:00Z\n2024-03-31 02:30:00\n\
         2024-05-01 02:00:00.12\n2024-05-02T08:30:00Z\n2024-05-02T08:30:01Z\n",
    );
    site.run();
    assert_eq!(site.read("out.csv"), "n\n1\n2\n3\n4\n5\n0\n");
}

#[test]
fn a_column_that_has_one_name_on_both_sides_is_named_once() {
    let db = Db::new(Kind::Sqlite);
    db.run("CREATE TABLE rule (id INTEGER, a TEXT, b TEXT); INSERT INTO rule VALUES (1, 'x', 'y')");
    let keys = "read = { files = 'in.csv', columns = ['id', 'note'] }
                process = { lookup = { table = 'rule', on = 'id', into = ['b', 'a'] } }
                write = { file = 'out.csv' }";
    let site = Site::new(&db, &step(keys));
    site.write("in.csv", "note,other,id\nhello,unused,1\n");
    site.run();
    assert_eq!(site.read("out.csv"), "id,note,b,a\n1,hello,y,x\n");
}
