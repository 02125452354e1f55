//! Reading CSV, writing it, and deleting files.

use std::io::{Read, Write};

use crate::support::*;

const TYPED: &str = r#"[step.read]
files = "in/*"
columns.id = { from = ["ID", "No."], type = "integer" }
columns.name = {}
columns.price = { type = "decimal" }
columns.day = { type = "date" }
[step.write]
table = "item""#;

fn items(db: &Db) -> &Db {
    db.run("CREATE TABLE item (id INTEGER, name VARCHAR(20), price DECIMAL(9,2), day DATE)")
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn numbers(range: std::ops::RangeInclusive<i64>) -> String {
    range.fold("id,n\n".into(), |text, id| text + &format!("{id},0\n"))
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let db = Db::new(Kind::Postgres);
    items(&db);
    let clean = "id,name,price,day\n1,\"Kim, \"\"K\"\"\",1234.5,2024-03-25\n2,,0.1,2024-12-01\n";
    let spellings: [(&str, Vec<u8>, &str); 8] = [
        ("a.csv", clean.into(), ""),
        (
            "a.csv.gz",
            [gzip(&clean[..30]), gzip(&clean[30..])].concat(),
            "",
        ),
        (
            "a.csv",
            format!(
                "\u{feff}Price list\r\n\r\n{}",
                clean.replace(
                    '\n',
                    "\r\n\
            ,,,\r\n"
                )
            )
            .into(),
            "",
        ),
        (
            "a.csv",
            "sep=;\n Day ;PRICE;No.;Name;\n25.03.2024;1.234,50;1;\"Kim, \"\"K\"\"\";\n\
             2024/12/01;0,1; 2 ; ;"
                .into(),
            "decimal = \",\"",
        ),
        (
            "a.tsv",
            "id\tname\tprice\tday\r1\tKim, \"K\"\t1,234.50\t25 Mar 2024\r2\t\t.1\t2024-12-01 \
             00:00:00\r"
                .into(),
            "",
        ),
        (
            "a.txt",
            "extra|id|name|price|day\nx|1|Kim, \"K\"|1234.5|20240325\ny|2||1E-1|2024-12-1\n".into(),
            "",
        ),
        (
            "a.csv",
            format!("\u{feff}{clean}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect(),
            "encoding = \"utf-16\"",
        ),
        (
            "a.csv",
            [&b"\xb5\xb5\xbc\xad\n"[..], clean.as_bytes()].concat(),
            "encoding = \"cp949\"",
        ),
    ];
    for (name, bytes, keys) in spellings {
        let site = Site::new(
            db.run("DELETE FROM item"),
            &step(&TYPED.replace("files =", &format!("{keys}\nfiles ="))),
        );
        site.write(&format!("in/{name}"), &bytes);
        site.run();
        assert_eq!(
            db.rows("TABLE item ORDER BY id"),
            ["1|Kim, \"K\"|1234.50|2024-03-25", "2|NULL|0.10|2024-12-01"],
            "{}",
            String::from_utf8_lossy(&bytes)
        );
    }
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    let db = Db::new(Kind::Sqlite);
    let header = "id,name,price,day\n";
    let whole = gzip(&"id,name,price,day\n".repeat(2));
    items(&db);
    for (name, bytes, words) in [
        (
            "a.csv",
            [header.as_bytes(), b"1,\xb5\xb5,1,2024-01-01\n"].concat(),
            "line 2 is not valid UTF-8; set `encoding`",
        ),
        ("a.csv.gz", whole[..whole.len() - 6].into(), "cut short"),
        (
            "a.csv",
            format!("{header}1,\"open,1,2024-01-01\n").into(),
            "line 2: a quote opens and never closes",
        ),
        (
            "a.csv",
            format!("{header}1,\"{}", "x".repeat(17 << 20)).into(),
            "limit of 16 MB",
        ),
        ("a.csv", "id,nmae,price,day\n".into(), "did you mean `nmae`"),
        (
            "a.csv",
            format!("{header}1,a,1,03/04/2024\n").into(),
            "format",
        ),
        (
            "a.csv",
            format!("{header}1,a,1,5,2024-01-01\n").into(),
            "line 2: the row has 5 cells",
        ),
    ] {
        let site = Site::new(&db, &step(TYPED));
        site.write(&format!("in/{name}"), bytes);
        site.refuses(1, words).says(name);
    }
    assert_eq!(db.count("item"), 0);
    let site = Site::new(&db, &step(TYPED));
    site.refuses(1, "no file matches");
    site.edit("files =", "allow_empty = true\nfiles =");
    assert_eq!(site.run()["read"], 0);
}

fn the_target_gives_the_types_and_rejects_name_their_line(db: &Db) {
    let site = Site::new(
        items(db),
        &step("read = { files = \"*.csv\" }\nskip_limit = 2\nwrite = { table = \"item\" }"),
    );
    let text = "Name,ID,Day,Price\n\"two\nlines\",1,2024/1/31,1.5\nb,two,2024-01-01,1\n\
        c,3,2024-01-01,1\nd,4,2024-02-30,1\n";
    site.write("a.csv", text);
    assert_eq!(site.run()["rejected"], 2);
    site.partwise("rejects 1")
        .says("a.csv, line 4")
        .says("column id: \"two\"")
        .says("a.csv, line 6");
    site.write(
        "a.csv",
        text.replace("c,3", "added,9,2024-01-01,1\nc,3")
            .replace("b,two", "b,2"),
    );
    site.partwise("rejects 1 --replay")
        .exits(1)
        .says("have moved or changed");
    site.write(
        "a.csv",
        text.replace("b,two", "b,2").replace("02-30", "02-29"),
    );
    site.partwise("rejects 1 --replay").exits(0);
    assert_eq!(
        db.rows("SELECT id, day FROM item ORDER BY id"),
        [
            "1|2024-01-31",
            "2|2024-01-01",
            "3|2024-01-01",
            "4|2024-02-29"
        ]
    );
}
on_each_database!(the_target_gives_the_types_and_rejects_name_their_line);

fn a_restart_goes_on_inside_a_file(db: &Db) {
    let site = Site::new(
        db.with_source(300),
        &step("read = { files = \"in/*\" }\nchunk = 30\nwrite = { table = \"copy\" }"),
    );
    site.write("in/a.csv", numbers(1..=100));
    site.write("in/b.csv.gz", gzip(&numbers(101..=300)));
    site.write("in/empty.csv", "");
    site.start_failing("run job.toml", "after-commit=4*off->return(kill)")
        .wait();
    assert_eq!(site.run()["read"], 300);
    db.assert_copied_once();
}
on_each_database!(a_restart_goes_on_inside_a_file);

fn a_written_file_is_in_key_order_and_safe_in_a_spreadsheet(db: &Db) {
    db.with_source(2000).run(
        "ALTER TABLE source ADD note VARCHAR(20); UPDATE source SET n = -id, \
        note = CASE id WHEN 1 THEN '=1+1' WHEN 2 THEN '-5' WHEN 3 THEN 'a,\"b\"' WHEN 4 THEN '' \
        END",
    );
    let writers = "write = [{ file = \"out/a.csv.gz\" }, { file = \"out/raw.tsv\", columns = \
        [\"note\", \"id\"], escape_formulas = false }]";
    let site = Site::new(
        db,
        &step(&format!(
            "read = {{ table = \"source\" }}\nchunk = 100\n{writers}"
        )),
    );
    site.start_failing("run job.toml", "while-merging=return(kill)")
        .wait();
    assert!(!site.path("out/a.csv.gz").exists());
    site.run();
    let mut text = String::new();
    flate2::read::GzDecoder::new(std::fs::File::open(site.path("out/a.csv.gz")).unwrap())
        .read_to_string(&mut text)
        .unwrap();
    let rest: String = (5..=2000).map(|id| format!("{id},-{id},\n")).collect();
    assert_eq!(
        text,
        format!("id,n,note\n1,-1,'=1+1\n2,-2,-5\n3,-3,\"a,\"\"b\"\"\"\n4,-4,\"\"\n{rest}")
    );
    assert!(site.read("out/raw.tsv").starts_with("note\tid\n=1+1\t1\n"));
    assert_eq!(site.path("out").read_dir().unwrap().count(), 2);
}
on_each_database!(a_written_file_is_in_key_order_and_safe_in_a_spreadsheet);

#[test]
fn a_file_that_changes_is_refused_where_it_has_been_read() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(
        db.with_source(200),
        &step("read = { files = \"*.csv\" }\nchunk = 10\nrate = 100\nwrite = { table = \"copy\" }"),
    );
    site.write("a.csv", numbers(1..=150));
    let run = site.start("run job.toml");
    until("a first chunk", || db.count("copy") > 0);
    site.write("a.csv", numbers(0..=200));
    run.wait().exits(1).says("a.csv: the file changed");
    site.refuses(1, "in rows that are written");
    site.write("a.csv", numbers(1..=200));
    site.run();
    db.assert_copied_once();
}

#[test]
fn files_are_grouped_by_size_filtered_and_summed_into_a_file() {
    let job = "partition = { count = 2 }\nwrite = { file = \"sums.txt\", group_by = \"code\", \
        aggregate = { n = \"sum(n)\" } }\n\
               [step.read]\nfiles = \"*.csv\"\nheader = false\n\
               columns.code = { from = 2, keep = '\\d{2}' }\n\
               columns.n = { from = 1, type = \"integer\" }";
    let site = Site::new(&Db::new(Kind::Sqlite), &step(job)).clustered();
    site.write("big.csv", "1,07\n".repeat(30));
    (0..3).for_each(|n| site.write(&format!("small{n}.csv"), "2,08\n".repeat(9) + "x,123\n"));
    let _worker = site.worker();
    assert_eq!(site.run()["filtered"], 3);
    assert_eq!(
        site.list("partitions 1")
            .iter()
            .map(|part| part["read"].as_i64().unwrap())
            .collect::<Vec<_>>(),
        [30, 30]
    );
    assert_eq!(site.read("sums.txt"), "code,n\n07,30\n08,54\n");
}

#[test]
fn a_full_disk_leaves_no_file_and_loses_nothing() {
    let db = Db::new(Kind::Postgres);
    let site = Site::new(
        db.with_source(5000),
        &step("read = { table = \"source\" }\nwrite = { file = \"out/a.csv\" }"),
    )
    .with_postgres_store();
    // A limit on the size of files fails a write just as a full disk does.
    let limited = format!(
        "trap '' XFSZ; ulimit -f 16; exec {} run job.toml",
        site.program.display()
    );
    Process::start(site.command("sh").args(["-c", &limited]))
        .wait()
        .exits(1)
        .says("out/a.csv");
    assert_eq!(site.path("out").read_dir().unwrap().count(), 0);
    site.run();
    assert_eq!(site.read("out/a.csv"), numbers(1..=5000));
}

#[test]
fn deleting_stays_under_its_root_and_marks_only_what_is_gone() {
    let db = Db::new(Kind::Sqlite);
    let job = "read = { table = \"file\" }\nskip_limit = 9\n\
        process = { delete_file = { path = \"{path}\", root = \"nas\", prune_empty_dirs = true } \
        }\n\
               write = { sql = \"UPDATE file SET gone = gone + 1 WHERE id = :id\" }";
    let site = Site::new(&db, &step(job));
    let inside = site.path("nas/b/2");
    let outside = site.path("precious");
    let paths = [
        "a/deep/1",
        inside.to_str().unwrap(),
        "already/gone",
        "../precious",
        outside.to_str().unwrap(),
        "link/precious",
        "b",
        "no/../../precious",
    ];
    db.run("CREATE TABLE file (id INTEGER PRIMARY KEY, path TEXT, gone INTEGER)")
        .insert(
            "file",
            paths.iter().map(|path| format!("NULL, '{path}', 0")),
        );
    std::fs::create_dir(site.path("nas")).unwrap();
    site.refuses(1, "is its disk mounted");
    ["nas/a/deep/1", "nas/b/2", "nas/b/kept", "precious"]
        .iter()
        .for_each(|name| site.write(name, "x"));
    std::os::unix::fs::symlink(site.path(""), site.path("nas/link")).unwrap();
    assert_eq!(site.run()["rejected"], 5);
    assert_eq!(
        db.one("SELECT group_concat(gone, '') FROM file"),
        "11100000"
    );
    assert_eq!(
        ["nas/a", "nas/b/2", "nas/b/kept", "precious"].map(|name| site.path(name).exists()),
        [false, false, true, true]
    );
}

#[test]
fn a_merge_that_fails_reads_the_files_again_only_if_they_changed() {
    for (last, attempts, sum) in [(10, 2, "55"), (11, 1, "66")] {
        let db = Db::new(Kind::Sqlite);
        db.run("CREATE TABLE total (n INTEGER CHECK (n = 0))");
        let job = "read = { files = \"*.csv\" }\nwrite = { table = \"total\", aggregate = { n = \
            \"sum(id)\" } }";
        let site = Site::new(&db, &step(job)).with_postgres_store();
        site.write("a.csv", numbers(1..=10));
        site.refuses(1, "CHECK");
        db.run("DROP TABLE total; CREATE TABLE total (n INTEGER)");
        if last != 10 {
            site.write("a.csv", numbers(1..=last));
        }
        site.run();
        // A step that is planned anew has a merge that was never tried.
        assert_eq!(
            site.store()
                .count("partwise_partition WHERE part = 0 AND attempt > 1"),
            attempts - 1
        );
        assert_eq!(db.one("SELECT n FROM total"), sum);
    }
}

#[test]
fn an_empty_file_and_a_missing_column_get_a_warning() {
    let db = Db::new(Kind::Sqlite);
    let site = Site::new(
        items(&db),
        &step("read = { files = \"*.csv\" }\nwrite = { table = \"item\" }"),
    );
    site.write("a.csv", "");
    site.write("b.csv", "id,title,price,day\n1,x,1,2024-01-01\n");
    site.partwise("run job.toml")
        .exits(0)
        .says("a.csv is empty")
        .says("nothing for name, and no column takes its title");
}

#[test]
fn a_figure_needs_a_column_of_the_header_and_a_way_to_compare() {
    let job = "read = { files = \"*.csv\" }\nwrite = { file = \"out.txt\", aggregate = { a = \
        \"count(tip)\", b = \"max(fair)\" } }";
    let site = Site::new(&Db::new(Kind::Sqlite), &step(job));
    site.write("a.csv", "fare,tip\n9.5,1\n130,2\n");
    site.refuses(1, "did you mean `fare`");
    site.edit("fair", "fare");
    site.refuses(1, "give its `type`");
    site.edit("csv\"", "csv\", columns.fare.type = \"decimal\"");
    site.refuses(1, "must list all");
    site.edit("columns.", "columns.tip = {}, columns.");
    site.run();
    assert_eq!(site.read("out.txt"), "a,b\n2,130\n");
}
