//! A run is groups in key order, cut into blocks. A block is a version byte, then for each group:
//! how many bytes its key shares with the one before, how many follow, those bytes, and its states.

const BLOCK_BYTES: usize = 1 << 20;
pub const VERSION: u8 = 1;

pub struct Block {
    pub bytes: Vec<u8>,
    last_key: Vec<u8>,
}

impl Default for Block {
    fn default() -> Self {
        Self {
            bytes: vec![VERSION],
            last_key: Vec::new(),
        }
    }
}

impl Block {
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= BLOCK_BYTES
    }

    #[inline]
    pub fn put_key(&mut self, key: &[u8]) {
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
