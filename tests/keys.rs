//! Partitions and chunks cover every row exactly once, whatever the keys are.

use serde_json::Value;

use crate::support::*;

/// Copies rows with these keys, and returns how many rows each partition read.
#[track_caller]
fn copy_by(db: &Db, key_type: &str, index: &str, keys: &[&str], settings: &str) -> Vec<i64> {
    db.run(&format!(
        "DROP TABLE IF EXISTS source; DROP TABLE IF EXISTS copy; CREATE TABLE copy (id BIGINT, n \
         INTEGER);
         CREATE TABLE source (id BIGINT NOT NULL PRIMARY KEY, k {key_type}, j INTEGER, n \
         INTEGER); {index}"
    ));
    db.insert(
        "source",
        keys.iter()
            .enumerate()
            .map(|(id, key)| format!("{id}, {key}, {}, 0", ["1", "2", "NULL", "1", "3"][id % 5])),
    );
    let table = settings.replace("partition = {", "partition = { table = \"source\",");
    let both = format!(
        "{}[[step]]\nname = \"add\"\nsql = \"UPDATE source SET n = n + 1 WHERE :range\"\n{table}",
        copy_step(settings)
    );
    let site = Site::new(db, &format!("timezone = \"Europe/Berlin\"\n{both}"));
    let context = format!("{key_type} {index} {settings} {keys:?}");
    let outcome = site.partwise("run job.toml --json");
    assert_eq!(outcome.code, Some(0), "{context}: {}", outcome.stderr);
    let once = format!("{0}|{0}|{0}", keys.len());
    assert_eq!(
        db.one(
            "SELECT count(*), count(DISTINCT id), (SELECT count(*) FROM source WHERE n = 1) \
            FROM copy"
        ),
        once,
        "{context}"
    );
    site.list("partitions 1 --step work")
        .iter()
        .map(|part| part["read"].as_i64().unwrap())
        .collect()
}

const INDEX: &str = "CREATE INDEX by_k ON source (k)";
const UNIQUE: &str = "CREATE UNIQUE INDEX by_k ON source (k)";

fn few_and_null_keys(db: &Db) {
    assert_eq!(
        copy_by(
            db,
            "BIGINT",
            INDEX,
            &["1", "2", "NULL"],
            "partition = { by = \"k\" }"
        ),
        [1, 1, 1]
    );
    assert_eq!(
        copy_by(db, "BIGINT", INDEX, &[], "partition = { by = \"k\" }"),
        [0; 0]
    );
    assert_eq!(
        copy_by(
            db,
            "BIGINT",
            UNIQUE,
            &["1", "2", "3", "4", "5"],
            "partition = { by = \"k\", count = 10 }"
        ),
        [1; 5]
    );
}
on_each_database!(few_and_null_keys);

fn extreme_and_sparse_keys(db: &Db) {
    let extremes = ["-9223372036854775808", "0", "9223372036854775807"];
    for settings in [
        "partition = { by = \"k\" }",
        "partition = { by = \"k\", size = 1000 }",
    ] {
        assert_eq!(
            copy_by(db, "BIGINT", UNIQUE, &extremes, settings),
            [1, 1, 1]
        );
    }
    copy_by(
        db,
        "BIGINT",
        UNIQUE,
        &extremes,
        "partition = { by = \"k\", count = 1 }\nchunk = 1",
    );
    copy_by(
        db,
        "BIGINT",
        UNIQUE,
        &["2260418954055131340", "3875220057236942850"],
        "partition = { by = \"k\", count = 3 }",
    );
    copy_by(
        db,
        "BIGINT",
        UNIQUE,
        &["1", "2", "638000000000000000"],
        "partition = { by = \"k\", count = 1 }\nchunk = 1000",
    );
    copy_by(
        db,
        "BIGINT",
        UNIQUE,
        &["-3", "-2", "-1", "0", "1"],
        "partition = { by = \"k\", count = 1 }\nchunk = 2",
    );
    if db.kind == Kind::MySql {
        let unsigned = ["1", "9223372036854775808", "18446744073709551615"];
        copy_by(
            db,
            "BIGINT UNSIGNED",
            UNIQUE,
            &unsigned,
            "partition = { by = \"k\", count = 2 }\nchunk = 1",
        );
        assert_eq!(
            copy_by(
                db,
                "BIGINT UNSIGNED",
                UNIQUE,
                &unsigned,
                "partition = { by = \"k\", size = 10 }"
            ),
            [1, 1, 1]
        );
    }
}
on_each_database!(extreme_and_sparse_keys);

fn ties(db: &Db) {
    let huge = [vec!["1"], vec!["2"; 300], vec!["3"]].concat();
    for index in ["", INDEX, "CREATE INDEX by_k ON source (k, id)"] {
        copy_by(
            db,
            "BIGINT",
            index,
            &["1", "2", "2", "3"],
            "partition = { by = \"k\", count = 1 }\nchunk = 2",
        );
        copy_by(
            db,
            "BIGINT",
            index,
            &huge,
            "partition = { by = \"k\", count = 3 }\nchunk = 20",
        );
    }
}
on_each_database!(ties);

fn skewed_keys_give_even_partitions(db: &Db) {
    let keys: Vec<String> = (0..400_i64).map(|n| n.pow(6).to_string()).collect();
    let keys: Vec<&str> = keys.iter().map(String::as_str).collect();
    for index in ["", UNIQUE] {
        assert_eq!(
            copy_by(
                db,
                "BIGINT",
                index,
                &keys,
                "partition = { by = \"k\", count = 4 }"
            ),
            [100; 4]
        );
    }
}
on_each_database!(skewed_keys_give_even_partitions);

fn days_and_months_follow_the_zone(db: &Db) {
    let hours = |first: &str, count: i64| {
        let hour =
            |n| first.parse::<jiff::Timestamp>().unwrap() + jiff::SignedDuration::from_hours(n);
        (0..count)
            .map(move |n| {
                format!(
                    "'{}'",
                    hour(n).strftime(db.pick("%F %T+00", "%F %T", "%FT%TZ"))
                )
            })
            .collect::<Vec<_>>()
    };
    let keys = [
        hours("2026-03-28T23:00Z", 23),
        hours("2026-10-24T22:00Z", 26),
    ]
    .concat();
    let keys: Vec<&str> = keys.iter().map(String::as_str).collect();
    let instant = db.pick("timestamptz", "TIMESTAMP NULL", "TEXT");
    assert_eq!(
        copy_by(
            db,
            instant,
            INDEX,
            &keys,
            "partition = { by = \"k\", every = \"day\" }"
        ),
        [23, 25, 1]
    );
    let dates = [
        "'2024-01-31'",
        "'2024-02-01'",
        "'2024-02-29'",
        "'2024-03-01'",
        "'2024-03-30'",
        "'2024-03-31'",
        "'2031-01-01'",
    ];
    assert_eq!(
        copy_by(
            db,
            "DATE",
            INDEX,
            &dates,
            "partition = { by = \"k\", every = \"month\" }"
        ),
        [1, 2, 3, 1]
    );
}
on_each_database!(days_and_months_follow_the_zone);

fn any_keys_are_covered_exactly_once(db: &Db) {
    let pools: &[(&str, &[&str])] = &[
        (
            "BIGINT",
            &[
                "0",
                "-1",
                "1",
                "7",
                "8",
                "9",
                "1000",
                "-9223372036854775807",
                "9223372036854775807",
            ],
        ),
        ("SMALLINT", &["-32768", "32767", "0", "5", "6"]),
        (
            "VARCHAR(20)",
            &[
                "''", "'a'", "'A'", "'a '", "'b'", "'é'", "'e'", "'한글'", "'it''s'", "'😀'",
                "'10'", "'9'",
            ],
        ),
        (
            "DECIMAL(20,3)",
            &["0", "0.001", "-0.1", "0.1", "1.5", "2", "12345678901.234"],
        ),
        (
            "DOUBLE PRECISION",
            &["0", "0.1", "0.30000000000000004", "-1e300", "1e-300", "3"],
        ),
        (
            db.pick("real", "FLOAT", "REAL"),
            &["0.1", "0.2", "-7.7", "1e30"],
        ),
        (
            "DATE",
            &[
                "'1000-01-01'",
                "'2024-02-29'",
                "'2024-03-01'",
                "'2024-03-04'",
                "'9999-12-31'",
            ],
        ),
        (
            db.pick("timestamp", "DATETIME(6)", "DATETIME"),
            &[
                "'2024-01-01 00:00:00'",
                "'2024-01-01 00:00:00.000001'",
                "'1969-12-31 23:59:59.5'",
            ],
        ),
        ("BOOLEAN", &["TRUE", "FALSE"]),
        match db.kind {
            Kind::Postgres => ("bytea", &["'\\x'", "'\\x00'", "'\\xff00'", "'\\x27'"]),
            _ => ("VARBINARY(8)", &["x''", "x'00'", "x'ff00'", "x'27'"]),
        },
        match db.kind {
            Kind::Postgres => ("uuid", &["gen_random_uuid()"]),
            Kind::MySql => ("TIME", &["'-10:00:00'", "'09:00:00'", "'100:00:00'"]),
            Kind::Sqlite => ("", &["1", "1.5", "'1'", "x'01'", "-2"]),
        },
    ];
    let mut random = fastrand::Rng::with_seed(db.kind as u64);
    for (key_type, pool) in pools.iter().cycle().take(pools.len() * 2) {
        let keys: Vec<&str> = (0..random.usize(1..25))
            .map(|_| {
                if random.u8(..8) == 0 {
                    "NULL"
                } else {
                    pool[random.usize(..pool.len())]
                }
            })
            .collect();
        let index = *random
            .choice(&["", INDEX, INDEX, "CREATE INDEX by_k ON source (k, j)"])
            .unwrap();
        let form = match (random.bool(), *key_type) {
            (true, "BIGINT" | "SMALLINT") => format!("by = \"k\", size = {}", random.u8(1..10)),
            (true, "DATE" | "timestamp" | "DATETIME(6)" | "DATETIME") => format!(
                "by = \"k\", every = \"{}\"",
                random.choice(["hour", "week", "year"]).unwrap()
            ),
            _ => format!(
                "by = {}, count = {}",
                random.choice(["\"k\"", "[\"k\", \"j\"]"]).unwrap(),
                random.u8(1..6)
            ),
        };
        copy_by(
            db,
            key_type,
            index,
            &keys,
            &format!("partition = {{ {form} }}\nchunk = {}", random.u8(1..5)),
        );
    }
}
on_each_database!(any_keys_are_covered_exactly_once);

fn a_writer_may_change_what_where_filters_on(db: &Db) {
    let job = "read = { table = \"source\", where = \"n = 0\" }\nchunk = 7\n\
        write = { sql = \"UPDATE source SET n = n + 1 WHERE id = :id\" }";
    assert_eq!(
        Site::new(db.with_source(100), &step(job)).run()["written"],
        100
    );
    db.assert_incremented(1);
}
on_each_database!(a_writer_may_change_what_where_filters_on);

fn a_writer_that_assigns_the_key_is_refused(db: &Db) {
    db.with_source(10);
    for job in [
        "partition = { table = \"source\" }\nsql = \"UPDATE source SET n = 1, id = id + 100 WHERE \
         :range\"",
        "read = { table = \"source\" }\npartition = { by = \"n\" }\n\
         write = { sql = \"UPDATE source SET n = 1 WHERE id = :id\" }",
        "read = { table = \"source\", select = [\"id\", \"n + 1 AS n\"] }\n\
         partition = { by = \"n\" }\nwrite = { table = \"source\", mode = \"update\" }",
    ] {
        Site::new(db, &step(job)).refuses(1, "the key that it is partitioned by");
    }
    db.assert_incremented(0);
}
on_each_database!(a_writer_that_assigns_the_key_is_refused);

fn rows_above_the_planned_maximum_are_left_with_a_warning(db: &Db) {
    let job = "read = { table = \"source\" }\nwrite = { sql = \"INSERT INTO source VALUES (:id + \
        100, 0)\" }";
    Site::new(db.with_source(10), &step(job))
        .partwise("run job.toml")
        .exits(0)
        .says("10 rows arrived above the planned maximum");
    assert_eq!(db.count("source"), 20);
}
on_each_database!(rows_above_the_planned_maximum_are_left_with_a_warning);

fn a_query_is_read_by_its_key(db: &Db) {
    let job = "read = { query = \"SELECT a.id, b.n FROM source a JOIN source b ON b.id = a.id; -- \
        all\" }\npartition = { by = \"n\" }\nchunk = 9\nwrite = { table = \"copy\" }";
    db.with_source(200).run("UPDATE source SET n = id % 30");
    Site::new(db, &step(job)).run();
    db.assert_copied_once();
}
on_each_database!(a_query_is_read_by_its_key);

fn a_range_names_its_table_and_keeps_the_filter(db: &Db) {
    let sql = "INSERT INTO copy SELECT m.id, o.n FROM source m JOIN (SELECT 5 AS n) o ON 1 = 1 \
        WHERE :range(m)";
    let job = format!(
        "partition = {{ table = \"source\", where = \"id % 2 = 0\" }}\nchunk = 3\nsql = \"{sql}\""
    );
    let done: Value = Site::new(db.with_source(40), &step(&job)).run();
    assert_eq!(
        (
            done["written"].as_i64(),
            db.one("SELECT count(*), sum(id) FROM copy")
        ),
        (Some(20), "20|420".into())
    );
}
on_each_database!(a_range_names_its_table_and_keeps_the_filter);

#[test]
fn a_key_that_sorts_unlike_it_compares_is_refused() {
    let db = Db::new(Kind::MySql);
    db.with_source(1)
        .run("ALTER TABLE source ADD size ENUM('small', 'large')");
    Site::new(&db, &copy_step("partition = { by = \"size\" }"))
        .refuses(1, "does not sort as it compares");
}

#[test]
fn a_wide_even_key_is_cut_without_counting() {
    let db = Db::new(Kind::Postgres);
    db.with_source(0).run(
        "INSERT INTO source SELECT n, 0 FROM generate_series(-5, 299994) n WHERE n NOT BETWEEN \
         4000 AND 5000",
    );
    assert_eq!(
        Site::new(&db, &copy_step("partition = { count = 3 }")).run()["read"],
        298_999
    );
    db.assert_copied_once();
}

#[test]
fn a_key_that_changes_through_a_join_or_a_generated_column_is_refused() {
    let db = Db::new(Kind::MySql);
    db.with_source(9).run(
        "ALTER TABLE source ADD twice INT AS (n * 2) STORED; CREATE TABLE one ENGINE = MyISAM \
         SELECT 1 AS id",
    );
    let job = |by, set| {
        let sql = format!(
            "UPDATE copy c RIGHT JOIN one o ON 1 JOIN source AS s ON 1 SET {set} WHERE :range(s)"
        );
        Site::new(
            &db,
            &step(&format!(
                "partition = {{ table = \"source\", by = \"{by}\" }}\nsql = \"{sql}\""
            )),
        )
    };
    job("id", "s.id = s.id + 10").refuses(1, "the key that it is partitioned by");
    job("twice", "s.n = s.n + 1").refuses(1, "the key that it is partitioned by");
    job("id", "o.id = 2").refuses(1, "has no transactions");
    job("id", "s.n = s.n + 1").run();
    db.assert_incremented(1);
}
