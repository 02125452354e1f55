//! Objects in S3, or in a server that speaks its protocol.

use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use partwise_base::{Context, Result};
use partwise_data::calendar;
use tokio::sync::mpsc;

use super::client::{self, Object, classify, wait_for};
use super::upload::{self, Upload};
use super::{Draft, DraftName, FileEntry, Storage, changed_while_read};
use crate::Pattern;

const REQUESTS_AT_ONCE: usize = 16;
/// Of what the socket gives at a time, which is up to some hundred kilobytes.
const PIECES_READ_AHEAD: usize = 8;

pub struct Buckets;

fn entry(name: &str, object: &ObjectMeta) -> FileEntry {
    // A listing has milliseconds and quotes where an object's own headers may not.
    let seconds = object.last_modified.timestamp();
    FileEntry {
        name: name.into(),
        bytes: object.size,
        modified: seconds * calendar::SECOND - calendar::UNIX_TO_2000,
        tag: object.e_tag.as_ref().map(|it| it.trim_matches('"').into()),
        member: None,
    }
}

fn unless_missing<T>(outcome: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match outcome {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The wanted objects under a folder whose names begin with `start`, page by page.
fn list(
    folder: &Path,
    start: &str,
    depth: usize,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Vec<(String, ObjectMeta)>> {
    let Object { client, key } = Object::at(folder)?;
    let folder = format!("{key}/").trim_start_matches('/').to_owned();
    // MinIO takes these for steps of a path, and refuses them.
    let start = if matches!(start, "." | "..") {
        ""
    } else {
        start
    };
    let mut found = Vec::new();
    let mut options = PaginatedListOptions {
        delimiter: (depth == 0).then_some("/".into()),
        ..PaginatedListOptions::default()
    };
    loop {
        let client = client.clone();
        let prefix = format!("{folder}{start}");
        let asked = options.clone();
        let page = wait_for(async move { client.list_paginated(Some(&prefix), asked).await })?;
        for object in page.result.objects {
            let name = object.location.as_ref().strip_prefix(&folder);
            if let Some(name) = name.filter(|name| is_wanted(name)) {
                found.push((name.to_owned(), object));
            }
        }
        options.page_token = page.page_token;
        if options.page_token.is_none() {
            return Ok(found);
        }
    }
}

/// Fails unless a folder's bucket exists, and may be listed.
pub fn check_bucket(folder: &Path) -> Result<()> {
    list(folder, ".partwise", 0, |_| false).map(drop)
}

/// An object's bytes as they arrive. Dropping it ends the request.
struct Body {
    arriving: mpsc::Receiver<Result<Bytes>>,
    piece: Bytes,
    left: u64,
}

impl Read for Body {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() && self.left > 0 {
            // Not `blocking_recv`, which refuses to run on a slot's own runtime.
            let next =
                futures::executor::block_on(tokio::task::unconstrained(self.arriving.recv()));
            let cut_off = || partwise_base::error!(Outage, "S3 hung up in the middle of an object");
            self.piece = next.ok_or_else(cut_off)??;
            self.left = self.left.saturating_sub(self.piece.len() as u64);
        }
        let len = into.len().min(self.piece.len());
        self.piece.copy_to_slice(&mut into[..len]);
        Ok(len)
    }
}

impl Storage for Buckets {
    fn list(&self, pattern: &Pattern) -> Result<Vec<FileEntry>> {
        let matcher = pattern.matcher()?;
        let listed = list(&pattern.base, pattern.start(), pattern.depth(), matcher);
        let client = Object::at(&pattern.base)?.client;
        let described = stream::iter(listed.at(|| pattern)?).map(move |(name, object)| {
            let client = client.clone();
            async move {
                // Some servers list no tags. And the empty object that stands for a folder is
                // listed without its slash, under which name there is none.
                let object = match object.e_tag.is_none() || object.size == 0 {
                    true => unless_missing(client.head(&object.location).await)?,
                    false => Some(object),
                };
                Ok(object.map(|object| entry(&name, &object)))
            }
        });
        let entries: Vec<_> = wait_for(described.buffered(REQUESTS_AT_ONCE).try_collect())?;
        let mut files: Vec<FileEntry> = entries.into_iter().flatten().collect();
        files.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(files)
    }

    fn stat(&self, folder: &Path, name: &str) -> Result<Option<FileEntry>> {
        let Object { client, key } = Object::at(&folder.join(name))?;
        let object = wait_for(async move { unless_missing(client.head(&key).await) })?;
        Ok(object.map(|object| entry(name, &object)))
    }

    fn read(
        &self,
        path: &Path,
        version: &FileEntry,
        range: Range<u64>,
    ) -> Result<Box<dyn Read + Send>> {
        if range.is_empty() {
            return Ok(Box::new(io::empty()));
        }
        let Object { client, key } = Object::at(path)?;
        let options = GetOptions {
            if_match: version.tag.as_ref().map(|tag| format!("\"{tag}\"")),
            range: Some(range.clone().into()),
            ..GetOptions::default()
        };
        let reply = wait_for(async move { client.get_opts(&key, options).await })?;
        // Not every server heeds the condition.
        if entry("", &reply.meta).tag != version.tag {
            return Err(changed_while_read());
        }
        let (sender, arriving) = mpsc::channel(PIECES_READ_AHEAD);
        let mut pieces = reply.into_stream();
        client::start(async move {
            while let Some(piece) = pieces.next().await {
                if sender.send(piece.map_err(classify)).await.is_err() {
                    return;
                }
            }
        })?;
        Ok(Box::new(Body {
            arriving,
            piece: Bytes::new(),
            left: range.end - range.start,
        }))
    }

    fn put(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let Object { client, key } = Object::at(path)?;
        let payload = bytes.to_vec().into();
        wait_for(async move { client.put(&key, payload).await.map(drop) })
    }

    fn get(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let Object { client, key } = Object::at(path)?;
        wait_for(async move {
            let whole = async { Ok(client.get(&key).await?.bytes().await?.into()) };
            unless_missing(whole.await)
        })
    }

    fn delete(&self, path: &Path) -> Result<()> {
        let Object { client, key } = Object::at(path)?;
        let deleted = wait_for(async move { unless_missing(client.delete(&key).await) });
        deleted.map(drop).at(|| path.display())
    }

    fn delete_folder(&self, folder: &Path) -> Result<()> {
        let client = Object::at(folder)?.client;
        let objects = list(folder, "", usize::MAX, |_| true).at(|| folder.display())?;
        let deletions = stream::iter(objects).map(move |(_, object)| {
            let client = client.clone();
            async move { unless_missing(client.delete(&object.location).await).map(drop) }
        });
        wait_for(deletions.buffer_unordered(REQUESTS_AT_ONCE).try_collect())
    }

    fn draft(&self, path: &Path, name: DraftName<'_>) -> Result<Box<dyn Draft>> {
        Ok(Box::new(Upload::begin(path, name.beside(path))?))
    }

    fn drafts(&self, folder: &Path, depth: usize, run: &str) -> Result<Vec<PathBuf>> {
        let is_a_draft = |name: &str| {
            let last = name.rsplit('/').next().unwrap_or(name);
            DraftName::file_of(last, run).is_some()
        };
        let drafts = list(folder, "", depth, is_a_draft).at(|| folder.display())?;
        Ok(drafts.iter().map(|(name, _)| folder.join(name)).collect())
    }

    fn discard_draft(&self, draft: &Path) -> Result<()> {
        upload::discard(draft).at(|| draft.display())
    }
}
