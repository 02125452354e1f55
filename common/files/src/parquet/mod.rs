//! Parquet. Only the wanted columns are read, and a file is cut between its row groups.

mod arrow;
mod damage;
mod leaf;
mod nested;
mod values;
mod writer;

use std::borrow::Cow;
use std::sync::Mutex;

use damage::{guarded, unreadable};
use leaf::{Chunks, Leaf};
use nested::Node;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use partwise_base::{Result, bail, error, suggest};
use partwise_data::{Batch, Cell, Kind, as_printed};
use partwise_job::{FileField, FileFormat, FileRead, Type};
use values::Meaning;
pub use writer::{ParquetAssembler, ParquetEncoder};

use crate::cells::{Cells, Found};
use crate::input::Seekable;
use crate::{FileCut, Format, FoundColumn, InputFile, Parsed, Reader, Reading, header, json, text};

/// So many rows are decoded at a time, or as many as take about so many bytes.
const BLOCK_ROWS: u64 = 4096;
const BLOCK_BYTES: u64 = 4 << 20;
const LARGEST_FOOTER: u32 = 256 << 20;

pub struct Parquet;

/// A column at the top of a file's schema.
struct TopColumn {
    name: String,
    /// Its stored columns, each with its meaning or with the name of a type that is not read.
    leaves: Vec<(usize, Result<Meaning, String>)>,
    nested: Option<Node>,
}

impl TopColumn {
    fn kind(&self) -> Option<Kind> {
        match (&self.nested, &self.leaves[..]) {
            (None, [(_, meaning)]) => meaning.as_ref().ok().map(|it| it.kind),
            _ => Some(Kind::Json),
        }
    }
}

struct Footer {
    file: Seekable,
    metadata: ParquetMetaData,
}

impl Footer {
    fn read(input: &InputFile) -> Result<Self> {
        let file = input.seekable()?;
        let end = file.bytes(file.len.saturating_sub(8)..file.len)?;
        let length = end.strip_suffix(b"PAR1").and_then(|it| it.try_into().ok());
        let Some(length) = length.map(u32::from_le_bytes) else {
            let start = file.bytes(0..file.len.min(8))?;
            match text::signature(&start) {
                _ if start.starts_with(b"PARE") => {
                    bail!(Permanent, "it is encrypted; decrypt it first")
                }
                _ if start.is_empty() || start.starts_with(b"PAR1") => bail!(
                    Permanent,
                    "it has no footer, so it is cut short or is still being written; when it is \
                     whole, run again"
                ),
                Some(what) => bail!(Permanent, "it is not Parquet, but {what}"),
                None => bail!(
                    Permanent,
                    "it is not Parquet, which begins with PAR1; set `format`"
                ),
            }
        };
        if length > LARGEST_FOOTER {
            bail!(
                Permanent,
                "its footer passes the limit of 256 MB; fetch the file again"
            );
        }
        let chunks = Chunks(Mutex::new(file.reader()));
        let metadata = guarded(|| ParquetMetaDataReader::new().parse_and_finish(&chunks))?;
        let counts = metadata
            .row_groups()
            .iter()
            .map(|it| u32::try_from(it.num_rows()));
        if counts.into_iter().any(|it| it.is_err()) {
            return Err(unreadable(ParquetError::General(
                "a row group's count is wrong".into(),
            )));
        }
        Ok(Self { file, metadata })
    }

    fn columns(&self) -> Result<Vec<TopColumn>> {
        let schema = self.metadata.file_metadata().schema_descr();
        guarded(|| {
            let column = |field: &parquet::schema::types::TypePtr| TopColumn {
                name: field.name().into(),
                leaves: Vec::new(),
                nested: (field.is_group() || nested::is_repeated(field))
                    .then(|| Node::of_column(field)),
            };
            let mut columns: Vec<_> = schema
                .root_schema()
                .get_fields()
                .iter()
                .map(column)
                .collect();
            for (index, leaf) in schema.columns().iter().enumerate() {
                let top = &mut columns[schema.get_column_root_idx(index)];
                top.leaves.push((index, Meaning::of(leaf)));
            }
            Ok(columns)
        })
    }

    /// Before each row group, and after the last: how many rows there are.
    fn rows_before(&self) -> Vec<u64> {
        let counts = self
            .metadata
            .row_groups()
            .iter()
            .map(|it| it.num_rows() as u64);
        let sums = counts.scan(0, |sum, rows| {
            *sum += rows;
            Some(*sum)
        });
        [0].into_iter().chain(sums).collect()
    }
}

/// A field, and the row's value for it.
struct Wanted {
    stored: Vec<(usize, Meaning)>,
    leaves: Vec<Leaf>,
    nested: Option<Node>,
    json: String,
    unfit: Option<String>,
    as_text: bool,
}

fn check_no_hidden_meaning(
    field: &FileField,
    footer: &Footer,
    place: usize,
    column: &TopColumn,
) -> Result<()> {
    // It has no `own` kind if the job gives it a type, and so knows what it reads.
    if field.own.is_some()
        && column.kind() == Some(Kind::BIGINT)
        && let Some(what) =
            arrow::hidden_meaning(footer.metadata.file_metadata(), place, &column.name)
    {
        bail!(
            Permanent,
            "its column `{}` holds {what}, as bare counts of some unit; to read those, give it \
             type = \"integer\" in `columns`",
            column.name
        );
    }
    Ok(())
}

impl Wanted {
    fn new(field: &FileField, footer: &Footer) -> Result<Self> {
        let mut columns = footer.columns()?;
        let names: Vec<String> = columns.iter().map(|it| it.name.clone()).collect();
        let name = field.spellings().join("` or `");
        let column = match header::places(field, &names)[..] {
            [place] => {
                check_no_hidden_meaning(field, footer, place, &columns[place])?;
                columns.swap_remove(place)
            }
            [] => bail!(
                Permanent,
                "it has no column `{name}`; {}",
                suggest(&name, &names)
            ),
            _ => bail!(Permanent, "it has the column `{name}` twice"),
        };
        // A column that has only NULLs may have no type.
        if let Some((own, kind)) = field.own.zip(column.kind())
            && own.family() != kind.family()
            && ![own, kind].contains(&Kind::Any)
        {
            bail!(
                Permanent,
                "its column `{name}` has another type than in the first file; give its `type` in \
                 `columns`"
            );
        }
        let mut stored = Vec::new();
        for (index, meaning) in column.leaves {
            let meaning = meaning.map_err(|kind| {
                let advice = "list the others in `columns`";
                error!(
                    Permanent,
                    "its column `{name}` has the type {kind}, which is not read; {advice}"
                )
            })?;
            stored.push((index, meaning));
        }
        Ok(Self {
            stored,
            leaves: Vec::new(),
            nested: column.nested,
            json: String::new(),
            unfit: None,
            as_text: field.column.stated == Some(Type::Text) && field.own.is_none(),
        })
    }

    #[inline]
    fn found(&self) -> Found<'_> {
        match (&self.nested, &self.unfit) {
            (None, _) => self.leaves[0].found(self.as_text),
            (_, Some(why)) => Found::Unfit(why.into()),
            _ if self.json == "null" => Found::NULL,
            _ => Found::Text(self.json.as_str().into()),
        }
    }

    fn kind(&self) -> Kind {
        self.nested
            .as_ref()
            .map_or_else(|| self.stored[0].1.kind, |_| Kind::Json)
    }
}

impl Format for Parquet {
    fn columns(&self, input: &InputFile, _: &FileRead, _: &[String]) -> Result<Vec<FoundColumn>> {
        let found = |column: TopColumn| FoundColumn {
            kind: column.kind(),
            name: column.name,
        };
        Ok(Footer::read(input)?
            .columns()?
            .into_iter()
            .map(found)
            .collect())
    }

    fn reader(
        &self,
        input: &InputFile,
        reading: &Reading,
        from: Option<&FileCut>,
    ) -> Result<Box<dyn Reader>> {
        let footer = Footer::read(input)?;
        let names: Vec<String> = footer.columns()?.into_iter().map(|it| it.name).collect();
        reading.check_none_is_missed(&names)?;
        let wanted = reading
            .fields
            .iter()
            .map(|field| Wanted::new(field, &footer));
        let rows_before = footer.rows_before();
        let row = from.map_or(0, |cut| cut.line - 1);
        Ok(Box::new(ParquetReader {
            wanted: wanted.collect::<Result<_>>()?,
            cells: Cells::new(reading, FileFormat::Parquet)?,
            input: input.clone(),
            next_group: rows_before.partition_point(|before| *before < row),
            total_rows: rows_before.last().copied().unwrap_or_default(),
            footer,
            row,
            left_in_group: 0,
            left_in_block: 0,
            block_rows: BLOCK_ROWS,
        }))
    }

    fn cuts(&self, input: &InputFile, _: &Reading, slices: u64) -> Result<Vec<FileCut>> {
        let rows_before = Footer::read(input)?.rows_before();
        let total = rows_before.last().copied().unwrap_or_default();
        let mut cuts = Vec::new();
        for slice in 1..slices {
            let wanted = share(total, slice, slices);
            let nearest = rows_before
                .iter()
                .min_by_key(|before| before.abs_diff(wanted));
            if let Some(&before) = nearest.filter(|before| (1..total).contains(before)) {
                // The offset only weighs the slice.
                cuts.push(FileCut::at(
                    share(input.entry.bytes, before, total),
                    before + 1,
                ));
            }
        }
        cuts.dedup();
        Ok(cuts)
    }
}

fn share(whole: u64, part: u64, of: u64) -> u64 {
    (u128::from(whole) * u128::from(part) / u128::from(of.max(1))) as u64
}

struct ParquetReader {
    input: InputFile,
    footer: Footer,
    wanted: Vec<Wanted>,
    cells: Cells,
    next_group: usize,
    row: u64,
    total_rows: u64,
    /// After the current row. Those of the group are not decoded yet.
    left_in_group: u64,
    left_in_block: u64,
    block_rows: u64,
}

impl ParquetReader {
    /// False at the end of the file.
    fn read_block(&mut self) -> Result<bool, ParquetError> {
        while self.left_in_group == 0 {
            let Some(group) = self.footer.metadata.row_groups().get(self.next_group) else {
                return Ok(false);
            };
            self.next_group += 1;
            self.left_in_group = group.num_rows() as u64;
            let mut bytes = 1u64;
            for wanted in self.wanted.iter_mut().filter(|_| group.num_rows() > 0) {
                wanted.leaves.clear();
                for &(column, meaning) in &wanted.stored {
                    wanted
                        .leaves
                        .push(Leaf::open(&self.footer.file, group, column, meaning)?);
                    bytes = bytes.saturating_add(group.column(column).uncompressed_size() as u64);
                }
            }
            self.block_rows = share(self.left_in_group, BLOCK_BYTES, bytes).clamp(1, BLOCK_ROWS);
        }
        self.left_in_block = self.block_rows.min(self.left_in_group);
        self.left_in_group -= self.left_in_block;
        for leaf in self.wanted.iter_mut().flat_map(|it| &mut it.leaves) {
            leaf.read(self.left_in_block as usize)?;
        }
        let size = self.input.entry.stored_bytes();
        self.input
            .set_position(share(size, self.row, self.total_rows));
        Ok(true)
    }

    #[inline]
    fn found(&self, field: usize) -> Found<'_> {
        match self.wanted[field].found() {
            // As another type, a float of 32 bits is the number that it prints as.
            Found::Value(cell @ Cell::Float(_))
                if self.cells.fields[field].own != Some(Kind::Float32) =>
            {
                Found::Value(as_printed(cell, self.wanted[field].kind()))
            }
            found => found,
        }
    }
}

impl Reader for ParquetReader {
    fn advance(&mut self) -> Result<bool> {
        let begins_block = self.left_in_block == 0;
        if begins_block && !guarded(|| self.read_block())? {
            return Ok(false);
        }
        for wanted in &mut self.wanted {
            match &wanted.nested {
                Some(node) => {
                    wanted.json.clear();
                    wanted.unfit = None;
                    node.write(&mut wanted.leaves, &mut wanted.json, &mut wanted.unfit);
                    if wanted.json.len() > text::LONGEST_RECORD {
                        wanted.unfit = Some("passes the limit of 16 MB".into());
                    }
                }
                None if begins_block => {}
                None => wanted.leaves[0].step(),
            }
        }
        self.left_in_block -= 1;
        self.row += 1;
        Ok(true)
    }

    fn is_blank(&self) -> bool {
        false
    }

    fn line(&self) -> u64 {
        self.row
    }

    fn parse(&self, into: &mut Batch) -> Parsed {
        self.cells.parse(|field| self.found(field), into)
    }

    fn push_raw(&self, into: &mut Batch) {
        self.cells.push_raw(|field| self.found(field), into);
    }

    /// The columns that are read, as a JSON object.
    fn record(&self) -> Cow<'_, str> {
        let mut text = String::with_capacity(256);
        for (field, wanted) in self.cells.fields.iter().zip(&self.wanted) {
            // Before the first row, there are no values.
            if wanted.leaves.is_empty() {
                return "".into();
            }
            text.push(if text.is_empty() { '{' } else { ',' });
            json::write_value(Cell::Text(&field.name), Kind::Text(None), &mut text);
            text.push(':');
            nested::write_found(&wanted.found(), wanted.kind(), &mut text);
        }
        (text + "}").into()
    }
}
