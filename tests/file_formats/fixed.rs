use super::{assert_causes, read, refused};
use crate::support::*;

const PAYMENTS: &str = "5ACME  \n60000012345Kim\n7note\n6000000100-Lee\n5OTHER\n60000000005\n90030000012250\n9999999999\n";
const LAYOUT: &str = "lines = '^6'
columns.company = { at = [2, 7], above = '^5' }
columns.amount = { at = [2, 11], type = 'decimal', places = 2 }
columns.name = { at = [12, 20] }
trailer = { line = '^90', check = { 'count(*)' = { at = [2, 4] }, 'sum(amount)' = { at = [5, 14] } } }";

#[test]
fn a_file_of_several_kinds_of_line_is_read_however_its_lines_end() {
    for ending in ["\n", "\r\n", "\r"] {
        let (rows, causes) = read("a.ach", PAYMENTS.replace('\n', ending) + "\x1a", LAYOUT);
        assert_eq!(rows, "ACME,123.45,Kim\nACME,-1.00,Lee\nOTHER,0.05,\n");
        assert!(causes.is_empty());
    }
    let unbroken: String = PAYMENTS.lines().map(|line| format!("{line:20}")).collect();
    refused("a.ach", &unbroken, LAYOUT, "give their `length`");
    assert_eq!(
        read("a.ach", &unbroken, &format!("length = 20\n{LAYOUT}"))
            .0
            .lines()
            .count(),
        3
    );
}

#[test]
fn no_row_commits_before_the_trailer_agrees() {
    let db = Db::new(Kind::Sqlite);
    db.run("CREATE TABLE payment (company TEXT, amount TEXT, name TEXT)");
    let site = Site::new(
        &db,
        &step(&format!(
            "chunk = 1\nwrite = {{ table = 'payment' }}\n[step.read]\nfiles = 'a.ach'\n{LAYOUT}"
        )),
    );
    for (contents, words) in [
        (
            PAYMENTS.replace("9003", "9004"),
            "has 4 for count(*), and the file has 3",
        ),
        (
            PAYMENTS.replace("12345", "12346"),
            "has 122.50 for sum(amount), and the file has 122.51",
        ),
        (PAYMENTS.replace("12345", "1234x"), "line 2 is not in it"),
        (PAYMENTS[..30].into(), "no trailer"),
        (PAYMENTS.repeat(2), "lines 7 and 15 both"),
    ] {
        site.write("a.ach", contents);
        site.refuses(1, words);
        assert_eq!(db.count("payment"), 0);
    }
    site.write("a.ach", PAYMENTS);
    site.killed_at("after-commit", 1);
    // A resume checks a corrected file's trailer again.
    site.write("a.ach", PAYMENTS.replace("60000000005", "60000000006"));
    site.refuses(1, "the trailer has");
    site.write("a.ach", PAYMENTS);
    site.run();
    assert_eq!(db.count("payment"), 3);
}

#[test]
fn a_trailer_in_csv_is_no_row_and_may_count_other_lines() {
    let file = "kind;amount;n\nA;1,50;\nB;2;\nA;3;\nTOTAL;4,5;3\n";
    let keys = "decimal = ','\ncolumns.amount = { type = 'decimal' }\ntrailer.line = '^TOTAL'
                trailer.check = { 'count(*)' = { from = 3 }, 'sum(amount)' = [{ from = 'amount', lines = '^A' }] }";
    assert_eq!(read("a.csv", file, keys).0, "1.50\n2\n3\n");
    refused(
        "a.csv",
        file.replace("B;2;\n", ""),
        keys,
        "has 3 for count(*)",
    );
}

#[test]
fn widths_count_characters_unless_the_job_says_bytes() {
    // In CP949 each of these letters has two bytes. The last name is cut in the middle of one.
    let file = b"\xb1\xe8  0012\nKim 0034\nKim\xb10056\n";
    let keys = "encoding = 'cp949'\ncolumns = { name = { at = [1, 4] }, n = { at = [5, 8], type = 'integer' } }";
    let (rows, causes) = read("a.dat", file, &format!("widths = 'bytes'\n{keys}"));
    assert_eq!(rows, "김,12\nKim,34\n");
    assert_causes(&causes, &["broken character"]);
    refused("a.dat", &file[..18], keys, "set widths = \"bytes\"");

    let in_utf8 = keys.replace("cp949", "utf-8");
    let (rows, causes) = read("a.dat", "김   0012\nKim 0034\nLee 0\nA\t0078\n", &in_utf8);
    assert_eq!(rows, "김,12\nKim,34\n");
    assert_causes(&causes, &["cut off", "a tab"]);
    let of_eight = format!("length = 8\n{in_utf8}");
    let (rows, causes) = read("a.dat", "Kim 0034\nLe 0034\n", &of_eight);
    assert_eq!(rows, "Kim,34\n");
    assert_causes(&causes, &["8"]);
}

#[test]
fn a_number_that_is_cut_off_is_rejected_with_no_type_too() {
    let db = Db::new(Kind::Sqlite);
    db.run("CREATE TABLE copy (n INTEGER)");
    let keys =
        "read = { files = 'a.dat', columns.n = { at = [1, 5] } }\nwrite = { table = 'copy' }";
    let site = Site::new(&db, &step(keys));
    site.write("a.dat", "12500\n125\n");
    site.refuses(1, "cut off");
}
