//! From the keys about files to their checked form.

use std::time::Duration;

use partwise_base::Result;

use super::list;
use crate::keys::{JobKeys, ReadKeys, WriteColumns, WriteKeys};
use crate::{
    Charset, FileColumn, FileField, FileFormat, FileRead, FileSet, FileWrite, PART, RUN, Template,
    Widths,
};

const DEFAULT_SETTLE: Duration = Duration::from_secs(2);

impl ReadKeys {
    /// Positions can mean nothing but fixed width.
    fn stated_format(&self) -> Option<FileFormat> {
        let has_positions = self.columns.values().any(|column| column.at.is_some());
        self.format.or(has_positions.then_some(FileFormat::Fixed))
    }

    /// The format of every file, if the job file alone shows it.
    pub fn known_format(&self) -> Option<FileFormat> {
        self.stated_format()
            .or_else(|| FileFormat::of_name(self.files.as_deref()?))
    }

    /// Whether a listed column with no `type` takes one from the files.
    pub fn has_own_types(&self) -> bool {
        self.known_format().is_some_and(FileFormat::has_own_types)
    }
}

pub fn file_read(keys: &ReadKeys, files: FileSet) -> Result<FileRead> {
    let field = |(name, column): (&String, &FileColumn)| {
        let mut column = column.clone();
        if !keys.has_own_types() {
            column.stated = Some(column.kind());
        }
        FileField::new(name, column)
    };
    Ok(FileRead {
        format: keys.stated_format(),
        encoding: Charset::named(keys.encoding.as_deref())?.encoding,
        delimiter: keys.delimiter,
        decimal: keys.decimal,
        trim: keys.trim,
        header: keys.header.unwrap_or(true),
        null: list(&keys.null),
        quote: keys.quote,
        escape: keys.escape,
        lines: keys.lines.clone(),
        records: keys.records.clone(),
        sheet: keys.sheet.clone(),
        widths: keys.widths,
        length: keys.length,
        trailer: keys.trailer.clone(),
        once: keys.once,
        move_to: keys.move_to.clone(),
        settle: keys.settle.map_or(DEFAULT_SETTLE, |span| span.0),
        fields: keys.columns.iter().map(field).collect(),
        files,
    })
}

impl JobKeys {
    /// Whether some step may have a parameter of this name.
    pub fn has_value(&self, name: &str) -> bool {
        let mut sets = self.steps.iter().flat_map(|step| &step.set);
        self.params.contains_key(name) || sets.any(|set| set.contains_key(name))
    }
}

pub fn file_write(job: &JobKeys, keys: &WriteKeys, path: &str) -> Result<FileWrite> {
    let mut by_columns = Vec::new();
    let mut by_partition = false;
    for name in Template::parse(path).names() {
        match name {
            _ if job.has_value(name) => {}
            RUN => {}
            PART => by_partition = true,
            _ if by_columns.iter().any(|known| known == name) => {}
            _ => by_columns.push(name.to_owned()),
        }
    }
    let layout = match &keys.columns {
        Some(WriteColumns::Fixed(layout)) => layout.clone(),
        _ => Default::default(),
    };
    let implied = (!layout.is_empty()).then_some(FileFormat::Fixed);
    let format = keys.format.or(implied).or(FileFormat::of_name(path));
    Ok(FileWrite {
        path: path.into(),
        by_columns,
        by_partition,
        format: format.unwrap_or(FileFormat::Csv),
        delimiter: keys.delimiter,
        has_decimal_comma: keys.decimal == Some(','),
        line_end: keys.line_end.unwrap_or(crate::LineEnd::Lf),
        escape_formulas: keys.escape_formulas.unwrap_or(true),
        null: keys.null.clone().unwrap_or_default(),
        header: keys.header.unwrap_or(true),
        charset: Charset::named(keys.encoding.as_deref())?,
        layout,
        widths: keys.widths.unwrap_or(Widths::Characters),
    })
}
