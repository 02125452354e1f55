//! A run is groups in key order, cut into blocks. A block is a version byte, then for each group:
//! how many bytes its key shares with the one before, how many follow, those bytes, and its states.

const BLOCK_BYTES: usize = 1 << 20;
pub const VERSION: u8 = 1;

/// Enough of a key to tell ranges apart. The store keeps no more than this beside a block.
const SAMPLE_BYTES: usize = 128;
const MOST_SAMPLES: usize = 32;

pub struct Block {
    pub bytes: Vec<u8>,
    last_key: Vec<u8>,
    summary: Summary,
    /// Every so manyth key is a sample.
    stride: u64,
}

/// What a block holds, so that a merge can be cut into ranges without reading any block.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub groups: u64,
    /// The starts of its first key, of others at even steps, and of its last.
    pub samples: Vec<Vec<u8>>,
}

impl Summary {
    /// False only if the block surely has no key in the range.
    pub fn may_overlap(&self, range: &super::KeyRange) -> bool {
        let (Some(first), Some(last)) = (self.samples.first(), self.samples.last()) else {
            return true;
        };
        // A sample that was cut short sorts before its own key.
        let ends_before = *last < range.from && !range.from.starts_with(last);
        !ends_before && range.ends_after(first)
    }
}

fn sample(key: &[u8]) -> Vec<u8> {
    key[..key.len().min(SAMPLE_BYTES)].to_vec()
}

impl Default for Block {
    fn default() -> Self {
        Self {
            bytes: vec![VERSION],
            last_key: Vec::new(),
            summary: Summary::default(),
            stride: 1,
        }
    }
}

impl Block {
    pub fn finish(mut self) -> (Vec<u8>, Summary) {
        self.summary.samples.push(sample(&self.last_key));
        (self.bytes, self.summary)
    }

    #[cold]
    fn take_sample(&mut self, key: &[u8]) {
        let samples = &mut self.summary.samples;
        if samples.len() == MOST_SAMPLES {
            *samples = samples.drain(..).step_by(2).collect();
            self.stride *= 2;
        }
        samples.push(sample(key));
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= BLOCK_BYTES
    }

    #[inline]
    pub fn put_key(&mut self, key: &[u8]) {
        // The stride is a power of two.
        if self.summary.groups & (self.stride - 1) == 0 {
            self.take_sample(key);
        }
        self.summary.groups += 1;
        let shared = self
            .last_key
            .iter()
            .zip(key)
            .take_while(|(a, b)| a == b)
            .count();
        put_number(&mut self.bytes, shared as u128);
        put_number(&mut self.bytes, (key.len() - shared) as u128);
        self.bytes.extend_from_slice(&key[shared..]);
        self.last_key.clear();
        self.last_key.extend_from_slice(key);
    }
}

/// Turns the key before into the one at the front of `input`.
#[inline]
pub fn take_key(input: &mut &[u8], key: &mut Vec<u8>) -> Option<()> {
    key.truncate(take_number(input)? as usize);
    let len = take_number(input)? as usize;
    key.extend_from_slice(input.split_off(..len)?);
    Some(())
}

/// Seven bits to a byte, low bits first.
#[inline]
pub fn put_number(out: &mut Vec<u8>, mut number: u128) {
    while number >= 128 {
        out.push(number as u8 | 128);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub fn take_number(input: &mut &[u8]) -> Option<u128> {
    let mut number = 0;
    let mut shift = 0;
    loop {
        let byte = *input.split_off_first()?;
        number |= u128::from(byte & 127).checked_shl(shift)?;
        if byte < 128 {
            return Some(number);
        }
        shift += 7;
    }
}
