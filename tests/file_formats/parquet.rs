use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, Int96};

use super::samples::parquet;
use super::{assert_causes, read};
use crate::support::*;

#[test]
fn each_type_is_whole_or_is_rejected() {
    let schema = "required int64 nanos (TIMESTAMP(NANOS, true)); required int96 old;
                  required int64 big (INTEGER(64, false)); required binary price (DECIMAL(40, 2));";
    let file = parquet(schema, 1, |_, column, writer| {
        let day = |julian: u32| Int96::from(vec![1000, 0, julian]);
        let price = ByteArray::from(vec![0xff, 0x38]);
        let written = match writer {
            ColumnWriter::Int64ColumnWriter(it) if column == 0 => {
                it.write_batch(&[-1000, 1, 0], None, None)
            }
            ColumnWriter::Int64ColumnWriter(it) => it.write_batch(&[-1; 3], None, None),
            ColumnWriter::Int96ColumnWriter(it) => {
                it.write_batch(&[day(5_373_484), day(0), day(107_000_000)], None, None)
            }
            ColumnWriter::ByteArrayColumnWriter(it) => it.write_batch(&vec![price; 3], None, None),
            _ => panic!(),
        };
        written.unwrap();
    });
    let (rows, causes) = read("a.parquet", &file, "");
    assert_eq!(
        rows,
        "1969-12-31 23:59:59.999999+00:00,9999-12-31 00:00:00.000001+00:00,18446744073709551615,-2.00\n"
    );
    assert_causes(&causes, &["nanoseconds", "outside the years"]);
    let (rows, _) = read("a.parquet", &file, "columns.nanos = { type = 'text' }");
    assert!(
        rows.contains("\n1970-01-01 00:00:00.000000001+00:00\n"),
        "{rows}"
    );
}

#[test]
fn nested_values_come_as_json() {
    let schema = "optional group tags (LIST) { repeated group list { optional group element {
                      optional int32 a; repeated int32 b; } } }
                  optional group names (MAP) { repeated group key_value {
                      required int32 key; optional int32 value; } }";
    // Values, definition levels and repetition levels, for three rows.
    let leaves: [(&[i32], &[i16], &[i16]); 4] = [
        (&[1], &[4, 2, 3, 1, 0], &[0, 1, 1, 0, 0]),
        (&[2, 3], &[4, 4, 2, 3, 1, 0], &[0, 2, 1, 1, 0, 0]),
        (&[7, 8], &[0, 2, 2, 1], &[0, 0, 1, 0]),
        (&[9], &[0, 3, 2, 1], &[0, 0, 1, 0]),
    ];
    let file = parquet(schema, 1, |_, column, writer| {
        let ColumnWriter::Int32ColumnWriter(writer) = writer else {
            panic!()
        };
        let (values, definitions, repetitions) = leaves[column];
        writer
            .write_batch(values, Some(definitions), Some(repetitions))
            .unwrap();
    });
    let (_, site, _) = super::converted("a.parquet", file, "");
    site.edit(
        "'out.csv', escape_formulas = false, header = false",
        "'out.jsonl'",
    );
    site.run();
    let expected = r#"{"tags":[{"a":1,"b":[2,3]},null,{"a":null,"b":[]}],"names":null}
{"tags":[],"names":{"7":9,"8":null}}
{"tags":null,"names":{}}
"#;
    assert_eq!(site.read("out.jsonl"), expected);
}

#[test]
fn only_the_wanted_columns_are_read() {
    let row = |id| [format!("{id}"), format!("{id:0>2000}"), "1".into()];
    let file = super::Sample("parquet").bytes(&Vec::from_iter((0..10_000).map(row)));
    let site = Site::empty();
    site.write("a.parquet", &file);
    let write = "write = { file = 'sum.csv', aggregate = { ids = 'sum(id)' } }";
    site.write(
        "job.toml",
        format!("[[step]]\nname = 'work'\nread = {{ files = 'a.parquet' }}\n{write}"),
    );
    let cost = site.measure("run job.toml");
    assert_eq!(site.read("sum.csv"), "ids\n49995000\n");
    assert!(cost.bytes_read < file.len() as u64 / 4, "{cost:?}");
}
