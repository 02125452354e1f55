//! A pattern of file names.

use std::path::{Path, PathBuf};

use partwise_base::{Context, Result, error};
use partwise_job::{Packing, Params, Template, TemplatePlace};

use crate::storage::file_name;
use crate::{DraftName, FileEntry, archive, resolve, storage};

const WILDCARDS: [char; 3] = ['*', '?', '['];

#[derive(Clone, Debug)]
pub struct Pattern {
    /// The folders before the first wildcard, as the job spells them.
    pub prefix: PathBuf,
    /// The same, from the root.
    pub base: PathBuf,
    pub(crate) rest: String,
}

/// The name of the zip, if a name is that of a member.
pub fn stored_name(name: &str) -> &str {
    let mut folders = name.match_indices('/').map(|(end, _)| &name[..end]);
    let archive = folders.find(|it| Packing::of(it).0 == Some(Packing::Zip));
    archive.unwrap_or(name)
}

impl Pattern {
    pub fn new(text: &str, params: &Params, folder: &Path) -> Result<Self> {
        Self::parse(
            &Template::of_params(text, TemplatePlace::Pattern, params)?,
            folder,
        )
    }

    /// `text` has no placeholder left.
    pub fn parse(text: &str, folder: &Path) -> Result<Self> {
        let literal = &text[..text.find(WILDCARDS).unwrap_or(text.len())];
        let (prefix, rest) = text.split_at(literal.rfind('/').map_or(0, |slash| slash + 1));
        Ok(Self {
            prefix: prefix.into(),
            base: resolve(folder, prefix)?,
            rest: rest.into(),
        })
    }

    /// Matches one file alone.
    pub fn of_file(path: &Path) -> Self {
        let folder = path.parent().unwrap_or(path);
        Self {
            prefix: folder.into(),
            base: folder.into(),
            rest: glob::Pattern::escape(&file_name(path)),
        }
    }

    /// A zip is one file here.
    pub fn list(&self) -> Result<Vec<FileEntry>> {
        storage(&self.base).list(self)
    }

    pub fn stat(&self, name: &str) -> Result<Option<FileEntry>> {
        storage(&self.base).stat(&self.base, name)
    }

    /// Each zip's members, in the place of the zip.
    pub fn unpack(&self, stored: Vec<FileEntry>) -> Result<Vec<FileEntry>> {
        let mut files = Vec::new();
        for file in stored {
            if Packing::of(&file.name).0 == Some(Packing::Zip) {
                files.extend(archive::members(&self.base, &file).at(|| &file.name)?);
            } else {
                files.push(file);
            }
        }
        Ok(files)
    }

    /// A file or a zip's member, as it is now.
    pub fn find(&self, name: &str) -> Result<Option<FileEntry>> {
        if let Some(file) = self.stat(name)? {
            return Ok(Some(file));
        }
        let Some(archive) = self.stat(stored_name(name))? else {
            return Ok(None);
        };
        let mut members = self.unpack(vec![archive])?.into_iter();
        Ok(members.find(|member| member.name == name))
    }

    /// The same files, in another folder.
    pub fn moved_to(&self, base: PathBuf) -> Self {
        Self {
            base,
            ..self.clone()
        }
    }

    /// Whether a name, from `base`, is one that would be listed.
    pub fn matcher(&self) -> Result<impl Fn(&str) -> bool> {
        let glob = glob::Pattern::new(&self.rest)
            .map_err(|cause| error!(Permanent, "{self} is not a pattern: {}", cause.msg))?;
        let options = glob::MatchOptions {
            require_literal_separator: true,
            ..glob::MatchOptions::new()
        };
        Ok(move |name: &str| glob.matches_with(name, options) && !self.hides(name))
    }

    /// A run's drafts of files that match.
    pub fn drafts(&self, run: &str) -> Result<Vec<PathBuf>> {
        let matches = self.matcher()?;
        let mut drafts = storage(&self.base).drafts(&self.base, self.depth(), run)?;
        drafts.retain(|draft| {
            let hidden = file_name(draft);
            let file = draft.with_file_name(DraftName::file_of(&hidden, run).unwrap_or_default());
            let name = file.strip_prefix(&self.base);
            name.is_ok_and(|name| matches(&name.to_string_lossy()))
        });
        Ok(drafts)
    }

    /// How every name begins.
    pub(crate) fn start(&self) -> &str {
        &self.rest[..self.rest.find(WILDCARDS).unwrap_or(self.rest.len())]
    }

    /// How many folders below `base` a file may lie.
    pub fn depth(&self) -> usize {
        if self.rest.contains("**") {
            return usize::MAX;
        }
        self.rest.matches('/').count()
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
