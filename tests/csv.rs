//! CSV that is malformed or has two meanings, and what is written read back.

use crate::support::*;

const NOTES: &str = "DROP TABLE IF EXISTS t; CREATE TABLE t (id INTEGER, note TEXT)";

/// Loads a file into `t`, with keys for `read`.
fn load(db: &Db, text: impl AsRef<[u8]>, keys: &str) -> Site {
    let job =
        format!("skip_limit = 9\nwrite = {{ table = 't' }}\n[step.read]\nfiles = 'a.csv'\n{keys}");
    let site = Site::new(db, &step(&job));
    site.write("a.csv", text);
    site
}

#[track_caller]
fn assert_loads(db: &Db, text: &str, keys: &str, rows: &[&str], words: &str) {
    let site = load(db.run("DELETE FROM t"), text, keys);
    let said = site.partwise("run job.toml").exits(0).stderr + &site.partwise("rejects 1").stdout;
    assert_eq!(
        db.rows("SELECT * FROM t ORDER BY 1"),
        rows,
        "{text:?}: {said}"
    );
    assert!(said.contains(words), "{text:?}: no {words:?} in {said}");
    assert_eq!(
        words.is_empty(),
        !said.contains("line "),
        "{text:?}: {said}"
    );
}

#[test]
fn bad_quoting_merges_no_rows_and_changes_no_cell_in_silence() {
    let db = Db::new(Kind::Sqlite);
    db.run(NOTES);
    let inches = "id\tnote\n1\t\"Wait\n2\tb\n3\t12\"\n4\td\n";
    let escaped = "id,note\n1,\"a \\\"b\\\" c\"\n2,d\\,e\\\\\n3,\\N\n";
    for (text, keys, rows, words) in [
        (
            inches,
            "",
            &["1|Wait\n2\tb\n3\t12", "4|d"][..],
            "line 2: a quote joins 3 lines",
        ),
        (
            inches,
            "quote = false",
            &["1|\"Wait", "2|b", "3|12\"", "4|d"],
            "",
        ),
        (
            "id,note\n1,\"open\n2,b\n3,\"closed\"\n4,d\n",
            "",
            &["2|b", "3|closed", "4|d"],
            "line 2",
        ),
        (
            "id,note\n1,\"the \"Blue\" room\"\n2,b\n",
            "",
            &["2|b"],
            "quote = false",
        ),
        (
            "id,note\n1,\"two\nlines \"x\" here\"\n2,b\n",
            "",
            &["2|b"],
            "a row of 2 lines",
        ),
        ("id,note\n1,a\rb\n2,c\n", "", &["1|a\rb", "2|c"], ""),
        ("id,note\n1,a\r2,b\n3,c\n", "", &["3|c"], "carriage return"),
        ("id,note\r\r\n1,a\r\r\n", "", &["1|a"], ""),
        ("id, note\n1, \"a, b\" \n", "", &["1|a, b"], ""),
        (escaped, "", &["3|\\N"], "escape = '\\'"),
        ("id,note\n1, \\ta\\  \n", "escape = '\\'", &["1|\ta "], ""),
        ("id,note\nid,note\n", "", &[], "the header again"),
        (
            "1|a, b\n",
            "header = false\ncolumns = { id = { from = 1 }, note = { from = 2 } }",
            &[],
            "would cut them as evenly",
        ),
        (
            escaped,
            "escape = '\\'",
            &["1|a \"b\" c", "2|d,e\\"],
            "null = ['', '\\N']",
        ),
        (
            escaped,
            "escape = '\\'\nnull = '\\N'",
            &["1|a \"b\" c", "2|d,e\\", "3|NULL"],
            "",
        ),
        (
            "id,note\n1,C:\\data\n",
            "escape = '\\'",
            &[],
            "has no meaning",
        ),
    ] {
        assert_loads(&db, text, keys, rows, words);
    }
}

#[test]
fn the_message_names_the_key_that_would_save_the_row() {
    let db = Db::new(Kind::Postgres);
    db.run("CREATE TABLE t (id INTEGER, n INTEGER, at time, note TEXT)");
    let missing = "id,n,at,note\n1,NA,10:00,\"NA\"\n2,2,NA,\n";
    let footer = "id,n,at,note\n1,5,,\nTotal,5,,\n(1 row)\n";
    for (text, keys, rows, words) in [
        (missing, "", &[][..], "null = ['', 'NA']"),
        (
            missing,
            "null = 'NA'",
            &["1|NULL|10:00:00|NA", "2|2|NULL|"],
            "",
        ),
        (
            missing,
            "null = ['NA', '']",
            &["1|NULL|10:00:00|NA", "2|2|NULL|NULL"],
            "",
        ),
        (
            "id,n,at,note\n1,,,\\N\n",
            "",
            &["1|NULL|NULL|\\N"],
            "set null = '\\N'",
        ),
        (footer, "", &["1|5|NULL|NULL"], "`lines`"),
        (footer, "lines = '^\\d'", &["1|5|NULL|NULL"], ""),
    ] {
        assert_loads(&db, text, keys, rows, words);
    }
    let site = load(&db, missing, "");
    site.run();
    assert!(
        site.list("rejects 1")
            .iter()
            .all(|reject| reject["cause"].to_string().contains("null = "))
    );
}

#[test]
fn a_number_with_two_meanings_is_rejected() {
    let db = Db::new(Kind::Postgres);
    db.run("CREATE TABLE t (n INTEGER, d NUMERIC)");
    for (text, keys, rows, words) in [
        ("n;d\n2.000;1\n", "", &[][..], "two meanings"),
        ("n;d\n2,000;1\n", "", &[], "two meanings"),
        ("n;d\n1;2.000\n", "", &[], "two meanings"),
        (
            "n;d\n2.000;1\n",
            "columns = { n = {}, d = {} }",
            &[],
            "two meanings",
        ),
        ("n;d\n2.000;1\n", "decimal = ','", &["2000|1"], ""),
        ("n;d\n1;2.000\n2;0.5\n", "", &["1|2.000", "2|0.5"], ""),
        (
            "n;d\n1;2.000\n2;0.5\n3;12,50\n",
            "",
            &["2|0.5"],
            "two meanings",
        ),
        ("n,d\n2.000,1.000\n", "", &["2|1.000"], ""),
    ] {
        assert_loads(&db, text, keys, rows, words);
    }
}

#[test]
fn times_truths_and_encodings_are_read_as_other_programs_write_them() {
    let db = Db::new(Kind::Postgres);
    db.run("CREATE TABLE t (at timestamptz)");
    let text = "\u{feff}at\n2024-01-02 03:04:05 UTC\n2024-01-02 03:04:05.1234560\n";
    let big_endian: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    load(&db, big_endian, "encoding = 'utf-16'").run();
    assert_eq!(
        db.rows("TABLE t"),
        ["2024-01-02 03:04:05+00", "2024-01-02 03:04:05.123456+00"]
    );

    let db = Db::new(Kind::MySql);
    db.run("CREATE TABLE t (ok BOOLEAN, bit BIT(1))");
    load(&db, "ok,bit\ntrue,false\nN,1\n", "").run();
    assert_eq!(db.rows("SELECT ok, bit + 0 FROM t"), ["1|0", "0|1"]);
}

#[test]
fn a_file_is_written_in_its_encoding_or_the_row_is_rejected() {
    let db = Db::new(Kind::Sqlite);
    db.run("CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT)")
        .run("INSERT INTO t VALUES (1, '한'), (2, '😀'), (3, NULL), (4, 'NA')");
    let writers = "[{ file = 'a.csv', encoding = 'cp949', header = false, null = 'NA' }, \
                   { file = 'b.csv', encoding = 'utf-16', columns = 'id' }]";
    let site = Site::new(
        &db,
        &step(&format!(
            "read = {{ table = 't' }}\nskip_limit = 1\nwrite = {writers}"
        )),
    );
    assert_eq!(site.run()["rejected"], 1);
    let bytes = |name| std::fs::read(site.path(name)).unwrap();
    assert_eq!(bytes("a.csv"), b"1,\xc7\xd1\n3,NA\n4,\"NA\"\n");
    let utf16: Vec<u8> = "\u{feff}id\n1\n3\n4\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(bytes("b.csv"), utf16);
}

fn random_text(random: &mut fastrand::Rng) -> String {
    const PIECES: &[&str] = &[
        "", " ", "\n", "\r", "\r\n", "\t", ",", ";", "|", "\"", "''", "\\", "\\N", "NA", "NULL",
        "c0", "=", "-", "1", "\u{feff}", "\u{a0}", "한", "\\x00",
    ];
    if random.u8(..6) == 0 {
        return "NULL".into();
    }
    let text: String = (0..random.usize(..4))
        .map(|_| PIECES[random.usize(..PIECES.len())])
        .collect();
    format!("'{text}'")
}

fn any_table_survives_an_export_and_a_load(db: &Db) {
    let mut random = fastrand::Rng::with_seed(12);
    let mut job = String::from("[databases]\napp = \"${APP_URL}\"\n");
    let mut tables = Vec::new();
    for case in 0..24 {
        let names: Vec<String> = (0..[1, 1, 2, 3][case % 4])
            .map(|at| format!("c{at}"))
            .collect();
        let columns: Vec<String> = names.iter().map(|name| format!("{name} TEXT")).collect();
        let columns = columns.join(", ");
        db.run(&format!("CREATE TABLE a{case} (id INTEGER PRIMARY KEY, {columns}); CREATE TABLE b{case} ({columns})"));
        let row = |id| {
            let row = names.iter().fold(format!("{id}"), |row, _| {
                row + ", " + &random_text(&mut random)
            });
            row.replace('\\', db.pick("\\", "\\\\", "\\"))
        };
        db.insert(&format!("a{case}"), (0..[2, 60][case / 4 % 2]).map(row));

        let null = ["\\N", "", "NA"][case % 3];
        let file = format!(
            "{case}.{}",
            random.choice(["csv", "tsv", "csv.gz"]).unwrap()
        );
        let has_header = random.bool();
        let place = |(name, at): (&String, usize)| format!(", columns.{name}.from = {at}");
        let places: String = names
            .iter()
            .zip(1..)
            .map(place)
            .filter(|_| !has_header)
            .collect();
        let both = format!("'{file}', null = '{null}', header = {has_header}");
        job += &format!(
            "[[step]]\nname = 'out {case}'\nread = {{ table = 'a{case}' }}\n\
             write = {{ file = {both}, escape_formulas = false, columns = {names:?} }}\n\
             [[step]]\nname = 'in {case}'\nread = {{ files = {both}, trim = false{places} }}\n\
             write = {{ table = 'b{case}' }}\n"
        );
        tables.push(names);
    }
    Site::new(db, &job).run();
    for (case, names) in tables.iter().enumerate() {
        let items: Vec<String> = names
            .iter()
            .map(|name| format!("{name} IS NULL, {name}"))
            .collect();
        let [before, after] = ["a", "b"].map(|table| {
            let mut rows = db.rows(&format!("SELECT {} FROM {table}{case}", items.join(", ")));
            rows.sort();
            rows
        });
        assert_eq!(before, after, "case {case}");
    }
}
on_each_database!(any_table_survives_an_export_and_a_load);

fn decimal_commas_and_windows_line_ends_are_written_and_read_back(db: &Db) {
    let columns =
        "(id INTEGER PRIMARY KEY, price DECIMAL(9, 2), share DOUBLE PRECISION, note TEXT)";
    db.run(&format!(
        "CREATE TABLE item {columns}; CREATE TABLE copy {columns};
         INSERT INTO item VALUES (1, -1234.56, 0.125, 'v1.5')"
    ));
    for (delimiter, row) in [
        (';', "1;-1234,56;0,125;v1.5"),
        (',', "1,\"-1234,56\",\"0,125\",v1.5"),
    ] {
        let keys = format!(
            "read = {{ table = 'item' }}
             write = [
               {{ file = 'a.csv', delimiter = '{delimiter}', decimal = ',', line_end = 'crlf' }},
               {{ file = 'a.txt', columns.id = {{ at = [1, 3] }}, line_end = 'crlf' }},
             ]
             [[step]]
             name = 'back'
             read = {{ files = 'a.csv', decimal = ',' }}
             write = {{ table = 'copy' }}"
        );
        let site = Site::new(db.run("DELETE FROM copy"), &step(&keys));
        site.run();
        let header = "id,price,share,note".replace(',', &delimiter.to_string());
        assert_eq!(site.read("a.csv"), format!("{header}\r\n{row}\r\n"));
        assert_eq!(site.read("a.txt"), "001\r\n");
        assert_eq!(
            db.count("(SELECT * FROM item INTERSECT SELECT * FROM copy) same"),
            1
        );
    }
}
on_each_database!(decimal_commas_and_windows_line_ends_are_written_and_read_back);
