//! The target's keys that a scan has met.

use partwise_base::Result;
use partwise_data::aggregate::Summary;
use partwise_data::buckets::{entries, push_entry};
use partwise_protocol::store::NewBlob;
use partwise_sql::{Found, TargetKey};

use super::MET_KEYS;
use crate::row_blobs::foreign_blob;

/// The first byte of a blob. Then come its keys, each with how it was met.
const TAG: u8 = 6;

/// Its numbers are a stored format.
#[derive(Clone, Copy, PartialEq)]
pub enum Meeting {
    /// A row of the source has it.
    Found = 0,
    /// The same, and the target did not before.
    Inserted = 1,
    /// A rejected row has it.
    Spared = 2,
    /// It stands for a rejected row whose key is not known.
    Unreadable = 3,
}

pub struct Met {
    bytes: Vec<u8>,
    count: u64,
    identity: Vec<u8>,
}

impl Default for Met {
    fn default() -> Self {
        Self {
            bytes: vec![TAG],
            count: 0,
            identity: Vec::new(),
        }
    }
}

impl Met {
    #[inline]
    pub fn push(&mut self, key: &TargetKey, found: &Found, row: usize, how: Meeting) {
        self.identity.clear();
        key.identify(&found.rows, row, &mut self.identity);
        push_entry(&self.identity, &[how as u8], &mut self.bytes);
        self.count += 1;
    }

    pub fn push_unreadable(&mut self) {
        push_entry(&[], &[Meeting::Unreadable as u8], &mut self.bytes);
        self.count += 1;
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn identities(&self) -> impl Iterator<Item = &[u8]> {
        entries(&self.bytes[1..]).map(|(identity, _)| identity)
    }

    /// `None` if it holds no key.
    pub fn take_blob(&mut self) -> Option<NewBlob> {
        let Self { bytes, count, .. } = std::mem::take(self);
        (count > 0).then(|| NewBlob {
            stream: MET_KEYS,
            spill: 0,
            bytes,
            summary: Summary {
                groups: count,
                samples: Vec::new(),
            },
        })
    }
}

/// Each key's identity, and the number of its [`Meeting`].
pub fn keys_of_blob(blob: &[u8]) -> Result<impl Iterator<Item = (&[u8], &[u8])>> {
    Ok(entries(blob.strip_prefix(&[TAG]).ok_or_else(foreign_blob)?))
}
