//! A run is groups in key order, cut into blocks. A block is a version byte, then for each group
//! the length of its key, the key, and its states.

pub const BLOCK_BYTES: usize = 1 << 20;
pub const VERSION: u8 = 1;

pub fn new_block() -> Vec<u8> {
    vec![VERSION]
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
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = *input.split_off_first()?;
        number |= u128::from(byte & 127).checked_shl(shift)?;
        if byte < 128 {
            return Some(number);
        }
        shift += 7;
    }
}

#[inline]
pub fn put_key(out: &mut Vec<u8>, key: &[u8]) {
    put_number(out, key.len() as u128);
    out.extend_from_slice(key);
}
