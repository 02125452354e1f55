//! The paths of a writer's files, where its `file` names columns or `{part}`.

use std::path::{Path, PathBuf};

use partwise_base::{Result, bail, error};
use partwise_data::Cell;
use partwise_job::{FileWrite, PART, Params, Template, TemplatePlace};

use crate::{Pattern, resolve};

/// Of one file's or folder's name. A disk allows 255, and a draft's name is longer than its file's.
const LONGEST_NAME: usize = 220;
/// Stands for a value while a pattern is made. No path has it.
const ANY: &str = "\u{1}";

#[derive(Clone)]
pub struct Naming {
    template: Template,
    params: Params,
    columns: Vec<String>,
    folder: PathBuf,
    /// How many bytes of every name are its fixed folders.
    fixed: usize,
}

/// A value as part of a name. No two values give the same, and none hides a file, leaves its folder
/// or is refused by a common disk. The escapes are those that Hive and DuckDB undo.
fn escape(value: &str) -> String {
    let mut name = String::new();
    for (at, letter) in value.char_indices() {
        let is_at_an_end = at == 0 || at + letter.len_utf8() == value.len();
        let is_unsafe = letter.is_ascii_control()
            || "%/\\:*?\"<>|=".contains(letter)
            || is_at_an_end && matches!(letter, '.' | ' ');
        match is_unsafe {
            true => name += &format!("%{:02X}", u32::from(letter)),
            false => name.push(letter),
        }
    }
    name
}

impl Naming {
    /// `params` has the run's number too.
    pub fn new(write: &FileWrite, params: Params, folder: &Path) -> Result<Self> {
        let mut naming = Self {
            template: Template::parse(&write.path).with_environment()?,
            params,
            columns: write.by_columns.clone(),
            folder: folder.into(),
            fixed: 0,
        };
        let outline = naming.outline()?;
        let before_values = &outline[..outline.find(ANY).unwrap_or(outline.len())];
        naming.fixed = before_values.rfind('/').map_or(0, |slash| slash + 1);
        Ok(naming)
    }

    /// From the folder that its pattern starts in. `values` are those of the writer's `by_columns`.
    pub fn name(&self, values: &[Cell<'_>], partition: i64) -> Result<String> {
        let mut escaped = Vec::new();
        for (column, value) in self.columns.iter().zip(values) {
            let text = value.to_string();
            if text.is_empty() {
                bail!(
                    BadRow,
                    "{column} is {}, which cannot name a file; give it a word in `select`",
                    value.brief()
                );
            }
            escaped.push(escape(&text));
        }
        // So that names sort as their partitions do.
        let number = format!("{partition:05}");
        let name = self.template.fill(TemplatePlace::Path, |name| {
            let column = self.columns.iter().position(|it| it == name);
            let own = column
                .and_then(|at| escaped.get(at))
                .or((name == PART).then_some(&number));
            self.params.get(name).or(own.map(|it| Cell::Text(it)))
        })?;
        if !values.is_empty()
            && name[self.fixed..]
                .split('/')
                .any(|part| part.len() > LONGEST_NAME)
        {
            let columns = self.columns.join(" and ");
            bail!(
                BadRow,
                "{columns} would make a name of more than {LONGEST_NAME} bytes"
            );
        }
        Ok(name[self.fixed..].into())
    }

    /// Its names, with a mark in the place of each value.
    pub fn outline(&self) -> Result<String> {
        let value = |name: &str| self.params.get(name).or(Some(Cell::Text(ANY)));
        let text = self.template.fill(TemplatePlace::Path, value);
        text.map_err(|cause| error!(Usage, "{cause}"))
    }

    /// Matches every name that it could make.
    pub fn pattern(&self) -> Result<Pattern> {
        let text = self.outline()?;
        let (prefix, rest) = text.split_at(self.fixed);
        Ok(Pattern {
            prefix: prefix.into(),
            base: resolve(&self.folder, prefix)?,
            rest: glob::Pattern::escape(rest).replace(ANY, "?*"),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::TestRunner;

    use super::*;

    #[test]
    fn a_value_stays_in_its_folder_and_can_be_read_from_its_name() {
        let check = |value: String| {
            let name = escape(&value);
            prop_assert!(!name.contains(['/', '\\', '\0']) && !name.starts_with('.'));
            let decoded = percent_encoding::percent_decode_str(&name).decode_utf8_lossy();
            prop_assert_eq!(decoded, value);
            Ok(())
        };
        let values = "[./\\\\%2Fa \u{0}책]{1,8}";
        TestRunner::deterministic().run(&values, check).unwrap();
    }
}
