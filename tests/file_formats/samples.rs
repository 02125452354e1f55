//! The same rows as a file of each format, made without Partwise's own writers.

use std::io::Write;
use std::sync::Arc;

use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::file::writer::SerializedFileWriter;
use zip::write::SimpleFileOptions;

/// An id, a name and an amount.
pub type Row = [String; 3];

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in members {
        writer
            .start_file(*name, SimpleFileOptions::default())
            .unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

pub fn text_cell(text: &str) -> String {
    format!("<c t=\"inlineStr\"><is><t>{}</t></is></c>", escaped(text))
}

/// Sheets by name, each with its rows' cells as XML. Style 1 is a date, and 2 a duration.
pub fn workbook(sheets: &[(&str, Vec<String>)]) -> Vec<u8> {
    const KINDS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let relation = |id: usize, kind: &str, target: &str| {
        format!("<Relationship Id=\"r{id}\" Type=\"{KINDS}/{kind}\" Target=\"{target}\"/>")
    };
    let mut names = String::new();
    let mut relations = String::new();
    let mut parts = Vec::new();
    for (id, (name, rows)) in sheets.iter().enumerate() {
        names += &format!("<sheet name=\"{name}\" sheetId=\"{id}\" r:id=\"r{id}\"/>");
        relations += &relation(id, "worksheet", &format!("worksheets/{id}.xml"));
        let rows: String = rows
            .iter()
            .map(|cells| format!("<row>{cells}</row>"))
            .collect();
        let sheet = format!("<worksheet><sheetData>{rows}</sheetData></worksheet>");
        parts.push((format!("xl/worksheets/{id}.xml"), sheet));
    }
    let root = relation(0, "officeDocument", "xl/workbook.xml");
    let styles = "<xf numFmtId=\"0\"/><xf numFmtId=\"14\"/><xf numFmtId=\"46\"/>";
    let others = [
        (
            "_rels/.rels",
            format!("<Relationships>{root}</Relationships>"),
        ),
        (
            "xl/_rels/workbook.xml.rels",
            format!("<Relationships>{relations}</Relationships>"),
        ),
        (
            "xl/workbook.xml",
            format!(
                "<workbook xmlns:r=\"{KINDS}\"><sheets>{names}</sheets><calcPr fullCalcOnLoad=\"1\"/></workbook>"
            ),
        ),
        (
            "xl/styles.xml",
            format!("<styleSheet><cellXfs>{styles}</cellXfs></styleSheet>"),
        ),
    ];
    parts.extend(others.map(|(name, text)| (name.into(), text)));
    zip(&Vec::from_iter(
        parts.iter().map(|(name, text)| (&**name, text.as_bytes())),
    ))
}

/// `write` gets each row group's number, and each stored column's with its writer.
pub fn parquet(
    schema: &str,
    groups: usize,
    write: impl Fn(usize, usize, &mut ColumnWriter<'_>),
) -> Vec<u8> {
    let schema = parquet::schema::parser::parse_message_type(&format!("message m {{ {schema} }}"));
    let mut file =
        SerializedFileWriter::new(Vec::new(), Arc::new(schema.unwrap()), Arc::default()).unwrap();
    for group in 0..groups {
        let mut columns = file.next_row_group().unwrap();
        let mut index = 0;
        while let Some(mut column) = columns.next_column().unwrap() {
            write(group, index, column.untyped());
            column.close().unwrap();
            index += 1;
        }
        columns.close().unwrap();
    }
    file.into_inner().unwrap()
}

fn parquet_of(rows: &[Row]) -> Vec<u8> {
    let groups: Vec<&[Row]> = rows.chunks(rows.len().div_ceil(8).max(3)).collect();
    let schema =
        "required binary id (UTF8); required binary name (UTF8); required binary amount (UTF8);";
    parquet(schema, groups.len(), |group, column, writer| {
        let ColumnWriter::ByteArrayColumnWriter(writer) = writer else {
            panic!()
        };
        let values: Vec<ByteArray> = groups[group]
            .iter()
            .map(|row| (&*row[column]).into())
            .collect();
        for some in values.chunks(100) {
            writer.write_batch(some, None, None).unwrap();
        }
    })
}

/// What a test needs to know of a format.
#[derive(Clone, Copy)]
pub struct Sample(pub &'static str);

impl Sample {
    pub const ALL: [Self; 7] = [
        Self("csv"),
        Self("jsonl"),
        Self("json"),
        Self("parquet"),
        Self("fixed"),
        Self("xlsx"),
        Self("xml"),
    ];

    /// The keys of `read`, but for `files`.
    pub fn keys(self) -> String {
        let places = ["at = [1, 8], ", "at = [50, 2000], ", "at = [9, 49], "];
        let [id, name, amount] = if self.0 == "fixed" { places } else { [""; 3] };
        let own = match self.0 {
            "json" => "records = '/data/rows'",
            "xml" => "records = 'row'",
            "fixed" => "widths = 'characters'",
            _ => "",
        };
        format!(
            "{own}\ncolumns.id = {{ {id}type = 'integer' }}\n\
             columns.name = {{ {name}type = 'text' }}\n\
             columns.amount = {{ {amount}type = 'decimal' }}"
        )
    }

    /// Of the `nth` row, from 1.
    pub fn place(self, nth: usize) -> String {
        match self.0 {
            "csv" => format!("line {}", nth + 1),
            "xlsx" => format!("row {}", nth + 1),
            "parquet" => format!("row {nth}"),
            "json" | "xml" => format!("record {nth}"),
            _ => format!("line {nth}"),
        }
    }

    pub fn bytes(self, rows: &[Row]) -> Vec<u8> {
        let each = |spell: &dyn Fn(&Row) -> String| rows.iter().map(spell).collect::<Vec<_>>();
        let object = |[id, name, amount]: &Row| {
            let is_a_number = amount.parse::<f64>().is_ok();
            let amount = if is_a_number {
                amount.clone()
            } else {
                format!("{amount:?}")
            };
            format!(
                "{{\"id\": {id}, \"name\": {}, \"amount\": {amount}}}",
                serde_json::json!(name)
            )
        };
        match self.0 {
            "csv" => {
                let line = |[id, name, amount]: &Row| {
                    format!("{id},\"{}\",{amount}\n", name.replace('"', "\"\""))
                };
                format!("id,name,amount\n{}", each(&line).concat()).into()
            }
            "jsonl" => (each(&object).join("\n") + "\n").into(),
            "json" => format!(
                "{{\"meta\": [\"]\"], \"data\": {{\"rows\": [\n{}]}}, \"end\": 1}}",
                each(&object).join(",\n")
            )
            .into(),
            "fixed" => each(&|[id, name, amount]| format!("{id:>8}{amount:>41}{name}\n"))
                .concat()
                .into(),
            "xml" => {
                let element = |[id, name, amount]: &Row| {
                    format!(
                        "<row id='{id}'><name>{}</name><amount>{amount}</amount></row>\n",
                        escaped(name)
                    )
                };
                format!(
                    "<?xml version='1.0'?><rows xmlns='urn:x'>{}</rows>",
                    each(&element).concat()
                )
                .into()
            }
            "xlsx" => {
                let header = ["id", "name", "amount"].map(text_cell).concat();
                let cells = each(&|[id, name, amount]| {
                    format!("<c><v>{id}</v></c>{}{}", text_cell(name), text_cell(amount))
                });
                workbook(&[("Rows", [vec![header], cells].concat())])
            }
            _ => parquet_of(rows),
        }
    }
}
