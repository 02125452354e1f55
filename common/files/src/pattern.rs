//! A pattern of file names.

use std::path::{Path, PathBuf};

use partwise_base::Result;
use partwise_job::{Params, Template, TemplatePlace};

use crate::{FileEntry, storage};

#[derive(Clone, Debug)]
pub struct Pattern {
    /// The folders before the first wildcard, as the job spells them.
    pub prefix: PathBuf,
    /// The same, from the root.
    pub base: PathBuf,
    pub(crate) rest: String,
}

impl Pattern {
    pub fn new(text: &str, params: &Params, folder: &Path) -> Result<Self> {
        let text = Template::of_params(text, TemplatePlace::Pattern, params)?;
        let literal = &text[..text.find(['*', '?', '[']).unwrap_or(text.len())];
        let (prefix, rest) = text.split_at(literal.rfind('/').map_or(0, |slash| slash + 1));
        Ok(Self {
            prefix: prefix.into(),
            base: folder.join(prefix),
            rest: rest.into(),
        })
    }

    pub fn list(&self) -> Result<Vec<FileEntry>> {
        storage(&self.base).list(self)
    }

    pub fn stat(&self, name: &str) -> Result<FileEntry> {
        storage(&self.base).stat(&self.base, name)
    }

    /// As in a shell, `*` passes over names that begin with a dot.
    pub(crate) fn hides(&self, name: &str) -> bool {
        let wants_hidden = self.rest.split('/').any(|part| part.starts_with('.'));
        !wants_hidden
            && name
                .split('/')
                .any(|part| part.starts_with('.') && part != "..")
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.base.join(&self.rest).display().fmt(f)
    }
}
