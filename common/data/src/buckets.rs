//! Joins two sets of keys that are larger than memory. Both are dealt by a hash into buckets on a
//! temporary file, and each pair of buckets is small enough to be joined by itself.

use std::fs::File;
use std::hash::BuildHasher;
use std::io;
use std::os::unix::fs::FileExt;

use foldhash::fast::FixedState;

const LEAST_BUFFER: usize = 1 << 10;
const MOST_BUFFER: usize = 64 << 10;

/// Adds a key and its value, each after its length.
#[inline]
pub fn push_entry(key: &[u8], value: &[u8], bytes: &mut Vec<u8>) {
    for part in [key, value] {
        match u8::try_from(part.len()) {
            Ok(length) if length < u8::MAX => bytes.push(length),
            _ => {
                bytes.push(u8::MAX);
                bytes.extend((part.len() as u32).to_le_bytes());
            }
        }
        bytes.extend_from_slice(part);
    }
}

#[inline]
fn take_part<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = match *bytes.split_off_first()? {
        u8::MAX => u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?) as usize,
        length => length.into(),
    };
    bytes.split_off(..length)
}

/// The keys and values that [`push_entry`] has added.
pub fn entries(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || Some((take_part(&mut bytes)?, take_part(&mut bytes)?)))
}

#[derive(Clone, Default)]
struct Bucket {
    /// Where its earlier entries lie in the file, as (offset, length).
    blocks: Vec<(u64, usize)>,
    buffer: Vec<u8>,
}

pub struct Buckets {
    /// Fixed, so that the same keys come out in the same order each time.
    hasher: FixedState,
    buckets: Vec<Bucket>,
    buffer_bytes: usize,
    file: File,
    file_bytes: u64,
}

impl Buckets {
    /// Two whose buckets of one number get the same keys. Together they buffer about `memory` bytes.
    pub fn pair(count: usize, memory: usize) -> io::Result<[Self; 2]> {
        let one = || -> io::Result<Self> {
            Ok(Self {
                hasher: FixedState::default(),
                buckets: vec![Bucket::default(); count],
                buffer_bytes: (memory / 4 / count).clamp(LEAST_BUFFER, MOST_BUFFER),
                file: tempfile::tempfile()?,
                file_bytes: 0,
            })
        };
        Ok([one()?, one()?])
    }

    pub fn count(&self) -> usize {
        self.buckets.len()
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        let number = self.hasher.hash_one(key) as usize % self.buckets.len();
        let bucket = &mut self.buckets[number];
        push_entry(key, value, &mut bucket.buffer);
        if bucket.buffer.len() >= self.buffer_bytes {
            self.file.write_all_at(&bucket.buffer, self.file_bytes)?;
            bucket.blocks.push((self.file_bytes, bucket.buffer.len()));
            self.file_bytes += bucket.buffer.len() as u64;
            bucket.buffer.clear();
        }
        Ok(())
    }

    /// Empties a bucket, and gives its entries in blocks.
    pub fn take(&mut self, number: usize) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        let Bucket { blocks, buffer } = std::mem::take(&mut self.buckets[number]);
        let read = |(offset, length)| {
            let mut block = vec![0; length];
            self.file.read_exact_at(&mut block, offset).map(|()| block)
        };
        blocks.into_iter().map(read).chain([Ok(buffer)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_comes_back_whole_from_the_same_bucket_of_both() {
        let mut pair = Buckets::pair(7, 0).unwrap();
        let keys: Vec<Vec<u8>> = (0..600).map(|length| vec![length as u8; length]).collect();
        for buckets in &mut pair {
            keys.iter()
                .for_each(|key| buckets.push(key, b"value").unwrap());
        }
        let mut found = Vec::new();
        for number in 0..7 {
            let [left, right] = pair.each_mut().map(|buckets| {
                let blocks = buckets.take(number).map(Result::unwrap);
                blocks.collect::<Vec<_>>().concat()
            });
            assert_eq!(left, right);
            assert!(entries(&left).all(|(_, value)| value == b"value"));
            found.extend(entries(&left).map(|(key, _)| key.to_vec()));
        }
        found.sort_by_key(Vec::len);
        assert_eq!(found, keys);
    }
}
