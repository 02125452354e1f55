use super::{assert_causes, converted, read, refused};
use crate::support::*;

#[test]
fn values_are_found_by_key_or_pointer_and_keep_their_digits() {
    let lines = r#"{"ID": 1, "user": {"tags": ["a", "b/é"]}, "n": 123456789012345678901234567890.10}

{"id": 2, "ID": 9, "user": null, "n": 1.5e3}
{"id": 3, "id": 4}
{"id": 5, "n": "n/a"}
{"id": 6,}
[7]
{"other": 8}
{"n": -0.0, "id": 9.0, "user": {"tags": ["x", "\u00e9\n"]}}
"#;
    let keys = "columns.id = { type = 'integer' }\ncolumns.tag = { from = '/user/tags/1' }\ncolumns.n = { type = 'decimal' }";
    let (rows, causes) = read("a.jsonl", lines.replace('\n', "\r\n"), keys);
    assert_eq!(
        rows,
        "1,b/é,123456789012345678901234567890.10\n2,,1500\n9,\"é\n\",-0.0\n"
    );
    assert_causes(
        &causes,
        &[
            "twice",
            "null = ",
            "not JSON",
            "not a JSON object",
            "none of the columns",
        ],
    );
}

#[test]
fn a_file_keeps_its_types_on_the_way_to_another() {
    let lines = "{\"a\":1,\"b\":\" x \",\"c\":{\"d\":[1.10]},\"e\":true}\n{\"a\":2.50,\"b\":\"\",\"c\":null,\"e\":null}\n";
    let (_, site, _) = converted("a.ndjson", lines, "");
    site.edit(
        "'out.csv', escape_formulas = false, header = false",
        "'out.jsonl'",
    );
    site.run();
    assert_eq!(site.read("out.jsonl"), lines);
}

#[test]
fn a_key_that_the_first_records_lack_is_not_lost() {
    let lines = "{\"id\": 1}\n".repeat(1500) + "{\"id\": 2, \"n\": 7, \"unused\": 0}\n";
    let db = Db::new(Kind::Postgres);
    db.run("CREATE TABLE copy (id BIGINT, n INTEGER)");
    let site = Site::new(
        &db,
        &step("read = { files = 'a.jsonl' }\nwrite = { table = 'copy' }"),
    );
    site.write("a.jsonl", &lines);
    site.run();
    assert_eq!(db.one("SELECT count(*), sum(n) FROM copy"), "1501|7");
    assert_causes(
        &read("a.jsonl", &lines, "").1,
        &["`n`, which the first records lack"],
    );

    let misspelled = "columns = { id = {}, m = {} }";
    converted("a.jsonl", &lines, misspelled)
        .2
        .says("no record has `m`");
}

#[test]
fn a_column_that_no_file_speaks_of_is_left_alone() {
    let db = Db::new(Kind::Postgres);
    db.run("CREATE TABLE item (id INTEGER PRIMARY KEY, n INTEGER, note TEXT, state TEXT DEFAULT 'new')");
    let site = Site::new(
        &db,
        &step("read = { files = '*.json' }\nwrite = { table = 'item' }"),
    );
    site.write("a.json", "[]");
    site.write("b.json", r#"[{"id": 1, "n": 1, "note": "kept"}]"#);
    site.run();
    site.edit("'item'", "'item', mode = 'update'");
    site.write("b.json", r#"[{"id": 1, "n": 2}]"#);
    site.run();
    assert_eq!(db.one("SELECT * FROM item"), "1|2|kept|new");
}

#[test]
fn a_number_may_stand_for_null() {
    let lines = "{\"a\": -999, \"b\": 1}\n";
    assert_eq!(read("a.jsonl", lines, "null = '-999'").0, ",1\n");
}

#[test]
fn a_document_says_where_its_records_are() {
    let wrapped = "\u{feff}{\"page\": 1, \"result\": {\"items\": [{\"a\": 1}, null, {\"a\": 2}]}}";
    assert_eq!(
        read("a.json", wrapped, "records = '/result/items'").0,
        "1\n2\n"
    );
    refused("a.json", wrapped, "", "set records = \"/result/items\"");
    refused("a.json", wrapped, "records = '/result/item'", "items");
    refused("a.json", wrapped, "records = '/page'", "no array");
    refused("a.json", "[{\"a\": 1}] [{\"a\": 2}]", "", "more follows");
    refused("a.json", "[{\"a\": 1} {\"a\": 2}]", "", ", or ] is missing");
    refused("a.json", r#"{"a": {"0": 1, "1": 2}}"#, "", "whole columns");
    assert_causes(&read("a.json", "[[1, 2]]", "").1, &["not a JSON object"]);
    // As many tools write it, whatever the name says.
    assert_eq!(read("a.json", "{\"a\": 1}\n{\n\"a\": 2}\n", "").0, "1\n2\n");
}
