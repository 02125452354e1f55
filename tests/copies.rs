//! Between databases, a value arrives whole or its row is rejected.

use crate::support::*;

fn copy(from: &Db, source: &str, to: &Db, target: &str, keys: &str) -> Site {
    let job = format!(
        "timezone = \"Asia/Seoul\"\n[databases]\nold = \"${{APP_URL}}\"\nnew = \"${{NEW_URL}}\"\n\
         [[step]]\nname = \"copy\"\n{keys}\n\
         read = {{ database = \"old\", table = \"{source}\" }}\n\
         write = {{ database = \"new\", table = \"{target}\" }}"
    );
    Site::new(from, &job).with("NEW_URL", &to.url)
}

fn wide_table(db: &Db, name: &str) {
    let columns = db.pick(
        "i bigint, d numeric(40,10), f float8, t text, b bytea, day date, ts timestamp, tz \
         timestamptz, ok boolean",
        "i BIGINT, d DECIMAL(40,10), f DOUBLE, t TEXT COLLATE utf8mb4_bin, b BLOB, day DATE, ts \
         DATETIME(6), tz TIMESTAMP(6) NULL, ok BOOLEAN",
        "i INTEGER, d TEXT, f REAL, t TEXT, b BLOB, day DATE, ts DATETIME, tz DATETIME, ok BOOLEAN",
    );
    db.run(&format!(
        "CREATE TABLE {name} (id BIGINT NOT NULL PRIMARY KEY, {columns})"
    ));
}

fn random_row(random: &mut fastrand::Rng, id: usize) -> String {
    let text: String = (0..random.usize(..6))
        .map(|_| {
            random
                .choice([
                    "a", "''", "\\", "\"", "😀", "한", " ", "\n", "\t", "NULL", "\\N", "{", ",",
                ])
                .unwrap()
        })
        .collect();
    let bytes: String = (0..random.usize(..5))
        .map(|_| format!("{:02x}", random.u8(..)))
        .collect();
    let any = random.i64(..);
    let float = f64::from_bits(random.u64(..0x7ff0 << 48));
    let cells = [
        random
            .choice([i64::MIN, i64::MAX, 0, any])
            .unwrap()
            .to_string(),
        format!(
            "{}.{:010}",
            random.i128(-10_i128.pow(29)..10_i128.pow(29)),
            random.u32(..)
        ),
        format!("{:e}", random.choice([float, -float, 0.1, 5e-324]).unwrap()),
        text,
        format!("\\x{bytes}"),
        format!(
            "{:04}-10-{:02}",
            random.choice([1, 1000, 1582, 1969, 9999]).unwrap(),
            random.u8(1..29)
        ),
        format!(
            "{:04}-03-29 02:30:00.{:06}",
            random.u16(1..9999),
            random.u32(..1_000_000)
        ),
        format!(
            "{}-10-25 00:59:59.{:06}-03",
            random.u16(1971..2037),
            random.u32(..1_000_000)
        ),
        random.bool().to_string(),
    ];
    cells.iter().fold(id.to_string(), |row, cell| {
        if random.u8(..9) == 0 {
            row + ", NULL"
        } else {
            format!("{row}, '{cell}'")
        }
    })
}

#[test]
fn values_come_back_whole_from_a_round_through_every_pair() {
    let [home, postgres, mysql, other_mysql, sqlite, other_sqlite] = [
        Kind::Postgres,
        Kind::Postgres,
        Kind::MySql,
        Kind::MySql,
        Kind::Sqlite,
        Kind::Sqlite,
    ]
    .map(Db::new);
    let mut random = fastrand::Rng::with_seed(7);
    wide_table(&home, "t0");
    home.insert("t0", (0..2500).map(|id| random_row(&mut random, id)));
    let route = [
        &home,
        &postgres,
        &mysql,
        &other_mysql,
        &sqlite,
        &other_sqlite,
        &postgres,
        &sqlite,
        &mysql,
        &home,
    ];
    for (hop, pair) in route.windows(2).enumerate() {
        wide_table(pair[1], &format!("t{}", hop + 1));
        copy(
            pair[0],
            &format!("t{hop}"),
            pair[1],
            &format!("t{}", hop + 1),
            "",
        )
        .run();
    }
    assert_eq!(home.count("t9"), 2500);
    assert_eq!(home.rows("TABLE t9 EXCEPT TABLE t0"), [""; 0]);
}

#[test]
fn what_does_not_fit_is_rejected_with_its_cause() {
    let [from, postgres, mysql, sqlite] =
        [Kind::Postgres, Kind::Postgres, Kind::MySql, Kind::Sqlite].map(Db::new);
    let cases = [
        (
            &mysql,
            "numeric",
            "1.005",
            "DECIMAL(5,2)",
            "would be rounded",
        ),
        (
            &mysql,
            "bigint",
            "128",
            "TINYINT",
            "outside the column's range",
        ),
        (
            &mysql,
            "timestamp",
            "'2024-01-01 00:00:00.5'",
            "DATETIME",
            "finer fraction",
        ),
        (
            &mysql,
            "timestamp",
            "'2024-01-01 10:00'",
            "DATE",
            "time of day",
        ),
        (&mysql, "text", "'ab  '", "VARCHAR(2)", "too long"),
        (
            &mysql,
            "text",
            "'😀'",
            "VARCHAR(2) CHARSET latin1",
            "ncorrect string value",
        ),
        (&mysql, "float8", "'NaN'", "DOUBLE", "MySQL can store"),
        (
            &mysql,
            "float8",
            "0.123456789012",
            "FLOAT",
            "would be rounded",
        ),
        (&mysql, "date", "'0044-03-15 BC'", "DATE", "years"),
        (
            &mysql,
            "timestamptz",
            "'1960-01-01Z'",
            "TIMESTAMP NULL",
            "ncorrect datetime",
        ),
        (
            &sqlite,
            "numeric",
            "12345678901234567890.12",
            "DECIMAL(22,2)",
            "would be rounded",
        ),
        (&sqlite, "float8", "'NaN'", "REAL", "NULL in SQLite"),
        (&sqlite, "text", "'00123'", "STRING", "turned into a number"),
        (&mysql, "float8", "1.239", "DOUBLE(8,2)", "would be rounded"),
        (&mysql, "time", "'10:00:00.7'", "TIME", "finer fraction"),
        (&mysql, "int", "24", "YEAR", "century"),
        (&mysql, "int", "2", "ENUM('5', '1')", "position"),
        (
            &postgres,
            "interval",
            "'1.7s'",
            "interval(0)",
            "would be rounded",
        ),
        (
            &postgres,
            "numeric[]",
            "'{1.239}'",
            "numeric(5,2)[]",
            "would be rounded",
        ),
        (&postgres, "numeric", "1.239", "money", "would be rounded"),
    ];
    for (index, (to, source_type, value, target_type, words)) in cases.into_iter().enumerate() {
        let table = format!("t{index}");
        from.run(&format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, v {source_type}); INSERT \
            INTO {table} VALUES (1, {value}), (2, NULL)"
        ));
        to.run(&format!(
            "CREATE TABLE {table} (id INTEGER, v {target_type})"
        ));
        let site = copy(&from, &table, to, &table, "skip_limit = 1");
        assert_eq!(site.run()["written"], 1, "{value} into {target_type}");
        site.partwise("rejects 1").says(words);
    }
    mysql.run(
        "SET sql_mode = ''; CREATE TABLE odd (id INTEGER PRIMARY KEY, day DATE, t TEXT); \
        INSERT INTO odd VALUES (1, '0000-00-00', ''), (2, NULL, 'a\\0b')",
    );
    from.run("CREATE TABLE odd (id int, day date, t text)");
    let site = copy(&mysql, "odd", &from, "odd", "skip_limit = 2");
    assert_eq!(site.run()["rejected"], 2);
    site.partwise("rejects 1").says("0000-00-00");
}

#[test]
fn every_postgres_type_passes() {
    let [from, to] = [Kind::Postgres; 2].map(Db::new);
    for db in [&from, &to] {
        db.run(
            "CREATE TYPE mood AS ENUM ('sad', 'so so'); CREATE TYPE pair AS (a int, b text); \
            CREATE DOMAIN positive AS int CHECK (VALUE > 0);
                CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, twice int \
                GENERATED ALWAYS AS (id * 2) STORED, m mood, ms mood[],
                    j json, jb jsonb, i interval, r tstzrange, n numeric, f real, d date, u uuid, \
                    p pair, o positive, c char(3), bits bit(3),
                    net inet, at timetz, cash money, words tsvector, grid int[][], \"Odd \
                    \"\"Name\" point)",
        );
    }
    from.run(r#"INSERT INTO t VALUES (DEFAULT, DEFAULT, 'so so', '{sad,"so so",NULL}', '{"a":  "\\"}', '[1.50]', '-1 mon 2 days -03:00', '[2024-01-01,)', 'NaN',
                '-Infinity', 'infinity', gen_random_uuid(), '(1,"a,b")', 5, 'a', '101', '10.0.0.1', '10:00+09', 1.5, 'a b', '{{1},{2}}', '(0.1,2)');
                INSERT INTO t DEFAULT VALUES"#);
    let site = copy(&from, "t", &to, "t", "");
    site.run();
    assert_eq!(
        to.rows("SELECT t::text FROM t ORDER BY id"),
        from.rows("SELECT t::text FROM t ORDER BY id")
    );
    to.run("UPDATE t SET m = NULL, c = 'z'; DELETE FROM t WHERE id = 2");
    site.edit(
        "database = \"new\"",
        "database = \"new\", mode = \"upsert\"",
    );
    site.run();
    assert_eq!(
        to.rows("SELECT t::text FROM t ORDER BY id"),
        from.rows("SELECT t::text FROM t ORDER BY id")
    );
}

fn a_chunk_that_fails_leaves_none_of_its_rows_in_the_second_database(to: &Db) {
    let from = Db::new(Kind::Postgres);
    from.with_source(20_000);
    to.run("CREATE TABLE copy (id BIGINT CHECK (id <> 19999), n INTEGER)");
    copy(
        &from,
        "source",
        to,
        "copy",
        "partition = { count = 1 }\nchunk = 10000",
    )
    // On a slow machine, an idle slot would get half of the range, and the chunks would differ.
    .with("PARTWISE_SLOTS", "1")
    .refuses(1, "id = 19999");
    assert_eq!(to.one("SELECT count(*), max(id) FROM copy"), "10000|10000");
}
on_each_database!(a_chunk_that_fails_leaves_none_of_its_rows_in_the_second_database);

#[test]
fn a_double_with_places_fits_a_column_of_its_own_type() {
    let db = Db::new(Kind::MySql);
    db.with_source(2000).run(
        "ALTER TABLE source MODIFY n DOUBLE(10,2); ALTER TABLE copy MODIFY n DOUBLE(10,2);
         UPDATE source SET n = (id - 1000) / 100",
    );
    Site::new(&db, &copy_step("")).run();
    let same = "source JOIN copy USING (id) WHERE source.n + 0e0 = copy.n + 0e0";
    assert_eq!(db.count(same), 2000);
}
