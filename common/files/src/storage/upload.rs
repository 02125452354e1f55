//! A draft in a bucket is a multipart upload that has not been completed.
//!
//! Completing an upload always overwrites, whoever has written the object since. But one that has
//! been aborted cannot be completed. So each upload's id stands in a small hidden object, its
//! *marker*, and a successor aborts those that it finds, just as it removes drafts from a disk.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use object_store::multipart::{MultipartStore, PartId};
use partwise_base::{Error, Result};
use serde::{Deserialize, Serialize};

use super::bucket::Buckets;
use super::client::{self, Object, Pending, classify, status_of, wait_for};
use super::{Draft, Storage, draft_is_gone, file_name};

/// S3 wants 5 MiB in each but the last, and at most 10,000 of them. So they grow.
const FIRST_PART_BYTES: usize = 6 << 20;
const PARTS_OF_ONE_SIZE: usize = 1000;
const PARTS_AT_ONCE: usize = 2;

/// Its JSON is a stored format.
#[derive(Serialize, Deserialize)]
struct Marker {
    file: String,
    upload: String,
}

pub struct Upload {
    object: Object,
    id: String,
    marker: PathBuf,
    buffer: Vec<u8>,
    bytes: u64,
    sending: VecDeque<Pending<object_store::Result<PartId>>>,
    sent: Vec<PartId>,
    is_over: bool,
}

/// Servers differ in what they answer for an upload that they do not have.
fn may_be_gone(cause: &object_store::Error) -> bool {
    matches!(status_of(cause), Some(403 | 404))
}

pub fn discard(marker: &Path) -> Result<()> {
    let Some(text) = Buckets.get(marker)? else {
        return Ok(());
    };
    let Marker { file, upload } = serde_json::from_slice(&text)?;
    let Object { client, key } = Object::at(&marker.with_file_name(file))?;
    wait_for(async move {
        match client.abort_multipart(&key, &upload).await {
            // It is gone only if it takes no part either. Else the account may not abort it.
            Err(cause) if may_be_gone(&cause) => {
                match client.put_part(&key, &upload, 9999, "-".into()).await {
                    Err(cause) if may_be_gone(&cause) => Ok(()),
                    outcome => outcome.and(Err(cause)),
                }
            }
            aborted => aborted,
        }
    })?;
    Buckets.delete(marker)
}

impl Upload {
    pub fn begin(path: &Path, marker: PathBuf) -> Result<Self> {
        let object = Object::at(path)?;
        let Object { client, key } = object.clone();
        let id = wait_for(async move { client.create_multipart(&key).await })?;
        let text = serde_json::to_vec(&Marker {
            file: file_name(path),
            upload: id.clone(),
        })?;
        Buckets.put(&marker, &text)?;
        Ok(Self {
            object,
            id,
            marker,
            buffer: Vec::new(),
            bytes: 0,
            sending: VecDeque::new(),
            sent: Vec::new(),
            is_over: false,
        })
    }

    fn parts(&self) -> usize {
        self.sent.len() + self.sending.len()
    }

    fn failure(cause: object_store::Error) -> Error {
        // The account has begun the upload, so it lacks no right to go on with it.
        if may_be_gone(&cause) {
            draft_is_gone()
        } else {
            classify(cause)
        }
    }

    fn send_part(&mut self) -> Result<()> {
        let Object { client, key } = self.object.clone();
        let id = self.id.clone();
        let number = self.parts();
        let payload = std::mem::take(&mut self.buffer).into();
        let request = async move { client.put_part(&key, &id, number, payload).await };
        self.sending.push_back(client::start(request)?);
        self.wait_until_sending(PARTS_AT_ONCE - 1)
    }

    fn wait_until_sending(&mut self, most: usize) -> Result<()> {
        while self.sending.len() > most
            && let Some(part) = self.sending.pop_front()
        {
            self.sent.push(part.wait()?.map_err(Self::failure)?);
        }
        Ok(())
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.extend_from_slice(bytes);
        self.bytes += bytes.len() as u64;
        if self.buffer.len() >= FIRST_PART_BYTES << (self.parts() / PARTS_OF_ONE_SIZE) {
            self.send_part()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Draft for Upload {
    fn finish(&mut self) -> Result<u64> {
        if !self.buffer.is_empty() || self.parts() == 0 {
            self.send_part()?;
        }
        self.wait_until_sending(0)?;
        Ok(self.bytes)
    }

    fn discard(mut self: Box<Self>) -> Result<()> {
        self.is_over = true;
        discard(&self.marker)
    }

    fn publish(mut self: Box<Self>) -> Result<()> {
        let Object { client, key } = self.object.clone();
        let id = self.id.clone();
        let parts = std::mem::take(&mut self.sent);
        let request = async move { client.complete_multipart(&key, &id, parts).await };
        client::start(request)?.wait()?.map_err(Self::failure)?;
        self.is_over = true;
        Buckets.delete(&self.marker)
    }
}

impl Drop for Upload {
    /// It does not wait: the server may be why it is dropped. The next try clears what is left.
    fn drop(&mut self) {
        if self.is_over {
            return;
        }
        let Ok(marker) = Object::at(&self.marker) else {
            return;
        };
        let Object { client, key } = self.object.clone();
        let id = std::mem::take(&mut self.id);
        let _ = client::start(async move {
            client.abort_multipart(&key, &id).await?;
            object_store::ObjectStoreExt::delete(&client, &marker.key).await
        });
    }
}
