//! What can be known to be wrong with a step's file writers before any row is read.

use partwise_base::{Context, Result, bail};
use partwise_data::{Field, Kind};
use partwise_job::{FileFormat, FileWrite, PART, RUN, Template};
use partwise_sql::{ColumnInfo, schema};

use crate::{Compiler, Flow};

impl Compiler<'_> {
    pub(crate) fn check_file_writers(&mut self, flow: &Flow) -> Result<()> {
        for (to, columns) in flow.writers() {
            let Some(write) = to.file_write() else {
                continue;
            };
            let place = || format!("file {}", write.path);
            self.job.naming(write)?.pattern().at(place)?;
            if self.step.has_free_columns() && to.grouping().is_none() {
                continue;
            }
            self.check_placeholders(write, columns).at(place)?;
            let picks = to.picks(columns)?;
            let fields: Vec<Field> = picks.iter().map(|&at| columns[at].field()).collect();
            partwise_files::encoder(write, &fields, &self.job.job().zone).at(place)?;
            let untyped = fields.iter().filter(|field| field.kind == Kind::Any);
            let untyped: Vec<&str> = untyped.map(|field| field.name.as_str()).collect();
            if write.format == FileFormat::Parquet && !untyped.is_empty() {
                self.warnings.push(format!(
                    "{}: nothing says what type {} has, so it is written as text; CAST it in a \
                     `select` of `process`",
                    place(),
                    untyped.join(" or ")
                ));
            }
        }
        Ok(())
    }

    fn check_placeholders(&self, write: &FileWrite, columns: &[ColumnInfo]) -> Result<()> {
        for name in &write.by_columns {
            schema::find(columns, name, "what is written")?;
        }
        for name in Template::parse(&write.path).names() {
            let is_built_in = [PART, RUN].contains(&name) && self.job.params.get(name).is_none();
            if is_built_in && schema::position(columns, name).is_some() && self.layout.is_none() {
                bail!(
                    Permanent,
                    "{{{name}}} could be the column or Partwise's own number; rename the column"
                );
            }
        }
        Ok(())
    }
}
