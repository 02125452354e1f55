//! Writing JSON Lines, Parquet and fixed width, and a file for each value or partition.

use crate::support::*;

fn export(db: &Db, write: &str, keys: &str) -> Site {
    Site::new(
        db,
        &step(&format!(
            "read = {{ table = 'source' }}\nwrite = {{ {write} }}\n{keys}"
        )),
    )
}

on_each_database!(a_table_comes_back_from_each_format_as_it_was);
fn a_table_comes_back_from_each_format_as_it_was(db: &Db) {
    let own = db.pick(
        "at TIMESTAMPTZ, wide NUMERIC, tag UUID, doc JSONB, data BYTEA, small REAL",
        "at DATETIME(6), wide BIGINT UNSIGNED, tag TIME, doc JSON, data BLOB, small FLOAT",
        "at DATETIME, wide INTEGER, tag TEXT, doc TEXT, data BLOB, small REAL",
    );
    let values = db.pick(
        "'2024-03-31 01:30:00.000001+02', -12345678901234567890.5, gen_random_uuid(), '{\"a\": [1.10]}', '\\x00ff'",
        "'2024-03-31 01:30:00.000001', 18446744073709551615, '-100:00:01', '[1.10]', x'00ff'",
        "'2024-03-31 01:30:00', -9223372036854775808, '', 'null', x'00ff'",
    );
    let columns = format!(
        "id INTEGER PRIMARY KEY, name VARCHAR(20), price DECIMAL(9, 2), day DATE, ok BOOLEAN, {own}"
    );
    db.run(&format!(
        "CREATE TABLE source ({columns}); CREATE TABLE copy ({columns});
         INSERT INTO source VALUES (1, ' \"책\"\n', -0.05, '1969-12-31', true, {values}, 0.1);
         INSERT INTO source (id) VALUES (2); INSERT INTO source (id, name) VALUES (3, '')"
    ));
    let same = [
        "name", "price", "day", "ok", "at", "wide", "tag", "doc", "data", "small",
    ]
    .map(|it| format!("(s.{it} = c.{it} OR s.{it} IS NULL AND c.{it} IS NULL)"));
    // SQLite's BLOB is a column of no type.
    let cast = "process = [{ select = ['id', 'name', 'price', 'day', 'ok', 'at', 'wide', 'tag', 'doc', 'data::bytea AS data', 'small'] }]";
    let process = db.pick("", "", cast);
    for file in ["a.parquet", "a.jsonl", "a.jsonl.zst"] {
        db.run("DELETE FROM copy");
        let load = format!(
            "[[step]]\nname = 'load'\nread = {{ files = '{file}' }}\nwrite = {{ table = 'copy' }}"
        );
        let site = export(
            db,
            &format!("file = '{file}'"),
            &format!("partition = {{ size = 1 }}\n{process}\n{load}"),
        );
        site.killed_at("after-commit", 1);
        site.run();
        let equal = db.count(&format!(
            "source s JOIN copy c ON s.id = c.id AND {}",
            same.join(" AND ")
        ));
        assert_eq!(
            equal,
            3,
            "{file}: {:?}",
            db.rows("SELECT name, at, wide, doc, small FROM copy")
        );
    }
}

#[test]
fn totals_in_parquet_have_the_types_of_what_is_summed() {
    let db = Db::new(Kind::Postgres);
    db.run(
        "CREATE TABLE source (id INTEGER PRIMARY KEY, price NUMERIC(9, 2), tiny FLOAT8);
         INSERT INTO source VALUES (1, 0.5, 1e-30), (2, 1, 0)",
    );
    let totals = "n = 'count(*)', ids = 'sum(id)', price = 'sum(price)', tiny = 'sum(tiny)'";
    let read_back = "[[step]]\nname = 'back'\nread = { files = 'a.parquet', where = 'tiny > 0', select = ['n', 'ids', 'price'] }\nwrite = { file = 'a.csv' }";
    let site = export(
        &db,
        &format!("file = 'a.parquet', aggregate = {{ {totals} }}"),
        read_back,
    );
    site.run();
    assert_eq!(site.read("a.csv"), "n,ids,price\n2,3,1.50\n");
}

#[test]
fn what_parquet_cannot_hold_is_rejected_and_never_rounded() {
    let db = Db::new(Kind::Postgres);
    db.run(
        "CREATE TABLE source (id INTEGER PRIMARY KEY, n NUMERIC, day DATE);
         INSERT INTO source VALUES (1, 1e-19, NULL), (2, 1e20, NULL), (3, 'NaN', NULL), (4, 1, 'infinity'), (5, 1e-18, NULL)",
    );
    let site = export(&db, "file = 'a.parquet'", "skip_limit = 4");
    assert_eq!(counts(&site.run()), [5, 0, 4, 1]);
    site.partwise("rejects 1").says("numeric(38, 18)");

    // In one batch, whose first columns are gathered before the bad value is met.
    let read_back =
        "[[step]]\nname = 'back'\nread = { files = 'a.parquet' }\nwrite = { file = 'a.csv' }";
    let keys = format!("skip_limit = 4\npartition = {{ count = 1 }}\n{read_back}");
    let site = export(&db, "file = 'a.parquet'", &keys);
    site.run();
    assert_eq!(site.read("a.csv"), "id,n,day\n5,0.000000000000000001,\n");
}

#[test]
fn fixed_width_pads_and_rejects_what_does_not_fit() {
    let db = Db::new(Kind::Postgres);
    db.run(
        "CREATE TABLE source (id INTEGER PRIMARY KEY, name TEXT, amount NUMERIC, day DATE);
         INSERT INTO source VALUES (1, '김', -1.5, '2024-03-25'), (2, NULL, NULL, NULL), (3, '김김김', 1, NULL),
             (4, 'a', 0.001, NULL), (5, 'a', 10000, NULL), (6, E'a\\nb', 1, NULL)",
    );
    let columns = "id = { at = [1, 3], pad = ' ' }, name = { at = [5, 9] }, amount = { at = [10, 15], places = 2 }, day = { at = [16, 21], format = '%y%m%d' }";
    let write =
        format!("file = 'a.dat', encoding = 'cp949', widths = 'bytes', columns = {{ {columns} }}");
    let site = export(&db, &write, "skip_limit = 4");
    assert_eq!(counts(&site.run()), [6, 0, 4, 2]);
    let expected = [&b"  1 \xb1\xe8   -00150240325\n  2"[..], &[b' '; 18], b"\n"].concat();
    assert_eq!(std::fs::read(site.path("a.dat")).unwrap(), expected);
    let said = site
        .partwise("rejects 1 --csv")
        .says("takes 6 bytes, and its column has 5");
    said.says("would be rounded")
        .says("takes 7 bytes")
        .says("line's end");
    site.edit("[5, 9]", "[3, 9]");
    site.refuses(2, "`name` overlaps `id`");
}

#[test]
fn each_value_gets_a_file_of_its_own_inside_the_folder() {
    let db = Db::new(Kind::Postgres);
    let values = [
        "'a'",
        "'../up'",
        "'..'",
        "'a/b'",
        "'a%2Fb'",
        "'A'",
        "'a'",
        "NULL",
        "''",
        "repeat('x', 300)",
    ];
    db.run("CREATE TABLE source (id INTEGER PRIMARY KEY, shop TEXT)")
        .insert(
            "source",
            values
                .iter()
                .enumerate()
                .map(|(id, shop)| format!("{id}, {shop}")),
        );
    let site = export(
        &db,
        "file = 'out/{shop}/rows.csv', columns = 'id'",
        "skip_limit = 3\npartition = { size = 2 }",
    );
    site.killed_at("after-rename", 2);
    assert_eq!(counts(&site.run()), [10, 0, 3, 7]);
    let folders = ["%2E%2E", "%2E.%2Fup", "A", "a%252Fb", "a%2Fb", "a"];
    assert_eq!(
        site.names_in("out"),
        folders.map(|it| format!("{it}/rows.csv"))
    );
    assert_eq!(site.read("out/a/rows.csv"), "id\n0\n6\n");

    db.run("DELETE FROM source WHERE id NOT IN (0, 5)");
    site.write("out/other/rows.csv", "not ours");
    site.refuses(1, "this step has not published it");
    std::fs::remove_file(site.path("out/other/rows.csv")).unwrap();
    site.write("out/notes.txt", "no part");
    site.run();
    assert_eq!(
        site.names_in("out"),
        ["A/rows.csv", "a/rows.csv", "notes.txt"]
    );
}

#[test]
fn two_values_never_share_a_name() {
    let db = Db::new(Kind::Sqlite);
    db.run("CREATE TABLE source (id INTEGER PRIMARY KEY, a TEXT, b TEXT); INSERT INTO source VALUES (1, 'x-y', 'z'), (2, 'x', 'y-z')");
    for keys in ["partition = { count = 1 }", "partition = { size = 1 }"] {
        let site = export(&db, "file = 'out/{a}-{b}.csv'", keys);
        site.refuses(1, "would share the file x-y-z.csv");
        assert_eq!(site.names_in("out"), [""; 0]);
    }
    export(&db, "file = '{c}.csv'", "").refuses(1, "`c`");
    export(&db, "file = 'a.xlsx'", "").refuses(2, "is read but not written");
    export(&db, "file = 'gs://lake/a.csv'", "").refuses(1, "gs:// is no place for files");
}

#[test]
fn partitions_and_totals_get_files_too_and_old_parts_go() {
    let db = Db::new(Kind::Sqlite);
    db.with_source(6).run("UPDATE source SET n = id % 2");
    let totals = "{ file = 'sums/{n}.jsonl', group_by = 'n', aggregate = { ids = 'sum(id)' } }";
    let writers =
        format!("write = [{{ file = 'out/part-{{part}}.csv', columns = 'id' }}, {totals}]");
    let site = Site::new(
        &db,
        &step(&format!(
            "read = {{ table = 'source' }}\npartition = {{ size = 2 }}\n{writers}"
        )),
    );
    site.run();
    assert!(site.names_in("out").len() > 2);
    assert_eq!(site.read("sums/1.jsonl"), "{\"n\":1,\"ids\":9}\n");
    db.run("DELETE FROM source WHERE id <> 2");
    site.partwise("prune --older-than 0s").exits(0);
    site.run();
    assert_eq!(site.names_in("out"), ["part-00001.csv"]);
    assert_eq!(site.names_in("sums"), ["0.jsonl"]);
}

#[test]
fn ten_thousand_values_need_no_more_descriptors_and_little_more_memory() {
    let db = Db::new(Kind::Postgres);
    db.run("CREATE TABLE source (id INTEGER PRIMARY KEY, n INTEGER); INSERT INTO source SELECT id, 0 FROM generate_series(1, 30000) id");
    let [few, many] = [10, 10_000].map(|values| {
        db.run(&format!("UPDATE source SET n = id % {values}"));
        let site = export(&db, "file = 'out/{n}.csv'", "");
        let memory = site.measure("run job.toml").memory;
        assert_eq!(site.names_in("out").len(), values);
        (site, memory)
    });
    assert!(many.1 < few.1 + (16 << 20), "{} and {}", few.1, many.1);
    many.0.under("ulimit -n 100", "run job.toml").exits(0);
    assert_eq!(many.0.read("out/7.csv"), "id,n\n7,7\n10007,7\n20007,7\n");
}
