//! Aggregates agree with the database's own GROUP BY.

use crate::support::*;

fn sales(db: &Db, rows: i64) -> &Db {
    db.run(
        "CREATE TABLE sale (id BIGINT NOT NULL PRIMARY KEY, shop VARCHAR(9), day DATE, cents \
        INTEGER, amount DECIMAL(12,2))",
    );
    let row = |id: i64| {
        let shop = ["'north'", "'south'", "NULL"][id as usize % 3];
        let cents = if id % 7 == 0 {
            "NULL".into()
        } else {
            (id * 37 % 101 - 20).to_string()
        };
        format!(
            "{id}, {shop}, '2024-{:02}-{:02}', {cents}, {}.{:02}",
            id % 3 + 1,
            id % 28 + 1,
            id % 9,
            id % 100
        )
    };
    db.insert("sale", (1..=rows).map(row))
}

fn every_function_from_one_read(db: &Db) {
    sales(db, 3000).run(
        "CREATE TABLE by_shop (shop VARCHAR(9), n BIGINT, priced BIGINT, prices \
        BIGINT, total BIGINT, low INTEGER, last DATE, mean DECIMAL(12,2));
                         CREATE TABLE by_month (month DATE, amount DECIMAL(14,2)); CREATE TABLE \
                         overall (n BIGINT)",
    );
    let job = r#"read = { table = "sale" }
        partition = { by = "day", every = "week" }
        [[step.write]]
        table = "by_shop"
        group_by = ["shop"]
        aggregate = { n = "count(*)", priced = "count(cents)", prices = "COUNT(DISTINCT cents)", total = "sum(cents)", low = "min(cents)", last = "max(day)", mean = "avg(cents)" }
        [[step.write]]
        table = "by_month"
        group_by = ["month(day) AS month"]
        aggregate = { amount = "sum(amount)" }
        [[step.write]]
        table = "overall"
        aggregate = { n = "count(*)" }"#;
    let done = Site::new(db, &step(job)).run();
    assert_eq!(
        [&done["read"], &done["aggregated"], &done["written"]],
        [3000, 3000, 7]
    );
    let direct = "SELECT shop, count(*), count(cents), count(DISTINCT cents), sum(cents), \
        min(cents), max(day), round(avg(cents), 2) FROM sale GROUP BY shop";
    assert_eq!(
        db.rows("SELECT * FROM by_shop ORDER BY 1"),
        db.rows(&format!("{direct} ORDER BY 1"))
    );
    let cents = |month| {
        (1..=3000)
            .filter(|id| id % 3 + 1 == month)
            .map(|id| id % 9 * 100 + id % 100)
            .sum::<i64>()
    };
    let months: Vec<String> = (1..=3)
        .map(|month| format!("2024-0{month}-01|{}", cents(month)))
        .collect();
    assert_eq!(
        db.rows(&format!(
            "SELECT month, CAST(round(amount * 100) AS {}) FROM by_month ORDER BY 1",
            db.pick("bigint", "SIGNED", "INTEGER")
        )),
        months
    );
    assert_eq!(db.one("SELECT n FROM overall"), "3000");
}
on_each_database!(every_function_from_one_read);

fn add_folds_into_what_is_there(db: &Db) {
    sales(db, 30).run(
        "CREATE TABLE total (shop VARCHAR(9) UNIQUE, n BIGINT, amount \
        DECIMAL(12,2), low INTEGER, high INTEGER);
                       INSERT INTO total VALUES ('north', 1, 0.1, -99, 0), (NULL, 2, NULL, 99, \
                       99)",
    );
    let figures = r#"aggregate = { n = "count(*)", amount = "sum(amount)", low = "min(cents)", high = "max(cents)" }"#;
    let site = Site::new(
        db,
        &step(&format!(
            "read = {{ table = \"sale\" }}\n[step.write]\ntable = \"total\"\ngroup_by = \"shop\"\n\
             mode = \"add\"\n{figures}"
        )),
    );
    site.run();
    site.run();
    let before = "SELECT 'north' AS shop, 1 AS n, 0.1 AS amount, -99 AS low, 0 AS high UNION ALL \
        SELECT NULL, 2, NULL, 99, 99";
    let all = format!("{before} UNION ALL SELECT shop, 2, amount * 2, cents, cents FROM sale");
    let figures = |from: &str| {
        db.rows(&format!(
            "SELECT shop, sum(n), round(sum(amount) * 100), min(low), max(high) FROM \
            {from} GROUP BY shop ORDER BY 2"
        ))
    };
    assert_eq!(
        (figures("total"), db.count("total")),
        (figures(&format!("({all}) AS t")), 3)
    );
}
on_each_database!(add_folds_into_what_is_there);

fn replace_is_whole_or_not_at_all(db: &Db) {
    sales(db, 30).run(
        "CREATE TABLE daily (day DATE, n INTEGER); INSERT INTO daily VALUES \
        ('2024-01-04', 99), ('2020-01-01', 5);
                       CREATE TABLE small (n INTEGER CHECK (n < 3))",
    );
    let job = r#"read = { table = "sale", where = "id <= 3" }
        write = [{ table = "daily", group_by = "day", aggregate = { n = "count(*)" }, mode = "replace", where = "day >= '2024-01-01'" },
                 { table = "small", aggregate = { n = "count(*)" } }]"#;
    let site = Site::new(db, &step(job));
    site.refuses(1, "table small");
    assert_eq!(db.one("SELECT sum(n) FROM daily"), "104");
    site.edit("id <= 3", "id < 0");
    site.refuses(1, "allow_empty");
    site.edit("id < 0", "id <= 2");
    site.run();
    assert_eq!(
        db.rows("SELECT * FROM daily ORDER BY 1"),
        ["2020-01-01|5", "2024-02-02|1", "2024-03-03|1"]
    );
}
on_each_database!(replace_is_whole_or_not_at_all);

fn groups_that_clash_fail_the_step_by_name(db: &Db) {
    db.run(db.pick("CREATE EXTENSION citext", "DO 0", "SELECT 1"));
    let loose = db.pick("citext", "VARCHAR(9)", "TEXT COLLATE NOCASE");
    db.run(&format!(
        "CREATE TABLE hit (id INTEGER NOT NULL PRIMARY KEY, os VARCHAR(9)); INSERT \
        INTO hit VALUES (1, 'iOS'), (2, 'ios'), (3, 'Linux');
                     CREATE TABLE per_os (os {loose} PRIMARY KEY, n INTEGER)"
    ));
    let job = "read = { table = \"hit\" }\nskip_limit = 9\n\
        write = { table = \"per_os\", group_by = \"os\", aggregate = { n = \"count(*)\" }, mode = \
        \"upsert\" }";
    let site = Site::new(db, &step(job));
    site.refuses(1, "(\"ios\") and (\"iOS\")");
    assert_eq!(db.count("per_os"), 0);
    site.edit(
        "table = \"hit\"",
        "table = \"hit\", select = \"lower(os) AS os\"",
    );
    site.run();
    assert_eq!(
        db.rows("SELECT * FROM per_os ORDER BY n"),
        ["linux|1", "ios|2"]
    );
}
on_each_database!(groups_that_clash_fail_the_step_by_name);

#[test]
fn groups_spill_under_a_small_budget() {
    let db = Db::new(Kind::Postgres);
    db.with_source(0)
        .run("INSERT INTO source SELECT n, n % 50021 FROM generate_series(1, 150000) n");
    let job = "read = { table = \"source\" }\n\
        write = { table = \"copy\", group_by = \"n\", aggregate = { id = \"sum(id)\" } }";
    let site = Site::new(&db, &step(job))
        .with("PARTWISE_MEMORY", "1MB")
        .with_postgres_store();
    site.run();
    assert_eq!(
        db.count("(SELECT sum(id), n FROM source GROUP BY n EXCEPT ALL TABLE copy) AS missing"),
        0
    );
    assert_eq!(db.count("copy"), 50021);
    let spills: i64 = site
        .store()
        .one("SELECT last_value FROM partwise_partial_id_seq")
        .parse()
        .unwrap();
    assert!(spills > 10, "{spills} blocks");
    assert_eq!(site.store().count("partwise_partial"), 0);
}

#[test]
fn sums_are_exact_past_64_bits() {
    let db = Db::new(Kind::Postgres);
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, big bigint, fine numeric); CREATE TABLE s (big \
        numeric, fine numeric);
            INSERT INTO t SELECT n, 9223372036854775807, 0.000000000000000001 + n FROM \
            generate_series(1, 10) n",
    );
    Site::new(
        &db,
        &step(
            "read = { table = \"t\" }\n\
        write = { table = \"s\", aggregate = { big = \"sum(big)\", fine = \"sum(fine)\" } \
        }",
        ),
    )
    .run();
    assert_eq!(
        db.one("TABLE s"),
        db.one("SELECT sum(big), sum(fine) FROM t")
    );
}

#[test]
fn a_sum_that_sqlite_would_round_is_not_added() {
    for (kind, held) in [
        ("DECIMAL(16,2)", "12345678901234.56"),
        ("INTEGER", "9223372036854775807"),
    ] {
        let db = Db::new(Kind::Sqlite);
        db.with_source(1).run(&format!(
            "CREATE TABLE total (n {kind}); INSERT INTO total VALUES ({held})"
        ));
        let job = "read = { table = \"source\" }\n\
            write = { table = \"total\", mode = \"add\", aggregate = { n = \"count(*)\" } }";
        Site::new(&db, &step(job)).refuses(1, "than SQLite can add exactly");
    }
}
