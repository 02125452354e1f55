//! `{name}` in the names of tables. A value is always part of one identifier, whatever it holds.

use partwise_base::{Result, bail};
use partwise_job::{Template, TemplatePlace};
use partwise_sql::Dialect;
use partwise_sql::postgres::LONGEST_NAME;
use partwise_sql::schema::{name_parts, unquoted};
use partwise_syntax::{Engine, fill_identifiers};

use crate::catalogue::Side;
use crate::{BoundJob, Compiler};

impl BoundJob {
    /// `None` if it names no parameter.
    fn identifier(&self, text: &str, engine: Engine) -> Result<Option<String>> {
        let template = Template::parse(text);
        if template.names().all(|name| self.params.get(name).is_none()) {
            return Ok(None);
        }
        let name = Template::of_params(text, TemplatePlace::Argument, &self.params)?;
        if name.is_empty() || engine == Engine::Postgres && name.len() > LONGEST_NAME {
            bail!(
                Usage,
                "{text} gives {name:?}, which is too short or too long for a name in the database"
            );
        }
        Ok(Some(name))
    }

    /// The name of a `table`, with the parameters in place.
    pub fn table_name(&self, text: &str, engine: Engine) -> Result<String> {
        let fill = |part: &str| -> Result<String> {
            let is_plain = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '_';
            Ok(match self.identifier(&unquoted(part), engine)? {
                None => part.into(),
                Some(name) if name.chars().all(is_plain) => name,
                Some(name) => format!("`{}`", name.replace('`', "``")),
            })
        };
        let (Some(schema), bare) = name_parts(text) else {
            return fill(text);
        };
        let filled = fill(schema)?;
        if engine == Engine::Sqlite && filled != schema {
            bail!(
                Usage,
                "SQLite has no schemas, so every value of {schema} would mean the same table; put \
                 it in the file's name"
            );
        }
        Ok(format!("{filled}.{}", fill(bare)?))
    }

    /// Users' SQL, with a quoted identifier for each word that has a `{name}` in it.
    pub(crate) fn with_identifiers(&self, sql: &str, dialect: &dyn Dialect) -> Result<String> {
        fill_identifiers(sql, dialect.engine(), |word| {
            let name = self.identifier(word, dialect.engine())?;
            Ok(name.map(|name| dialect.quote(&name)))
        })
    }
}

impl Compiler<'_> {
    pub(crate) fn table_name(&mut self, side: Side, text: &str) -> Result<String> {
        self.job.table_name(text, self.inquiry.engine(side)?)
    }
}
