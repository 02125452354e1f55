//! The files that a pattern matches.

use std::path::{Path, PathBuf};

use partwise_data::calendar;

use crate::job::{Params, Template, TemplatePlace};
use crate::progress::FileEntry;
use crate::{Context, Result, error};

#[derive(Clone, Debug)]
pub struct Pattern {
    /// The folders before the first wildcard, as the job spells them.
    pub prefix: PathBuf,
    /// The same, from the root.
    pub base: PathBuf,
    rest: String,
}

pub fn entry(name: String, metadata: &std::fs::Metadata) -> Result<FileEntry> {
    let modified =
        jiff::Timestamp::try_from(metadata.modified()?).map_or(0, calendar::from_instant);
    Ok(FileEntry {
        name,
        bytes: metadata.len(),
        modified,
    })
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

    /// In order of name. As in a shell, `*` passes over names that begin with a dot.
    pub fn list(&self) -> Result<Vec<FileEntry>> {
        let whole = format!(
            "{}/{}",
            glob::Pattern::escape(self.base.to_string_lossy().trim_end_matches('/')),
            self.rest
        );
        let paths = glob::glob(&whole)
            .map_err(|cause| error!(Permanent, "{self} is not a pattern: {}", cause.msg))?;
        let wants_hidden = self.rest.split('/').any(|part| part.starts_with('.'));
        let mut files = Vec::new();
        for path in paths {
            let path = path.map_err(|cause| error!(Permanent, "{cause}"))?;
            let name = path.strip_prefix(&self.base).unwrap_or(&path).to_str();
            let name = name.ok_or_else(|| {
                error!(
                    Permanent,
                    "the name {} is not UTF-8; rename it",
                    path.display()
                )
            })?;
            if wants_hidden
                || !name
                    .split('/')
                    .any(|part| part.starts_with('.') && part != "..")
            {
                let metadata = path.metadata().at(|| path.display())?;
                files.extend(
                    metadata
                        .is_file()
                        .then(|| entry(name.into(), &metadata))
                        .transpose()?,
                );
            }
        }
        Ok(files)
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.base.join(&self.rest).display().fmt(f)
    }
}
