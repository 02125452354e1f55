//! A file's seal: a sum over its records, each mixed with its line number.
//!
//! A replay finds rejected rows by their lines. If lines have moved, it would write some rows twice
//! and lose others. So a load keeps the file's seal, and a replay takes the rejected lines' shares
//! out of it. What is left must be the seal of the other lines as they are now.

use std::collections::BTreeMap;

use partwise_base::{Result, bail};

use crate::Reader;

/// Between these, the caller can be told to stop.
pub(crate) const RECORDS_PER_TURN: u64 = 4096;
const ADVICE: &str = "fix rejected rows in place, adding, removing and changing no other line \
                      (leave a line empty to drop its row)";

/// The lines of a file that a replay reads.
#[derive(Clone, Debug, Default)]
pub struct RejectedLines {
    /// Each with the checksum of the record that stood before it, or zero if that is not known.
    pub lines: BTreeMap<u64, u32>,
    /// The seal of all other lines. Files that format 1 loaded have none.
    pub seal_of_rest: Option<u64>,
}

/// What one record adds to the seal. This is the mixing step of SplitMix64, and a stored format.
#[inline]
pub fn share(line: u64, checksum: u32) -> u64 {
    let mut mixed = line.rotate_left(32) ^ u64::from(checksum);
    mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}

/// The seal before a file's first record. The header is in it, since a change there would give the
/// rejected lines' cells to other columns.
pub fn of_header(reader: &dyn Reader) -> u64 {
    share(0, reader.checksum())
}

impl RejectedLines {
    /// Reads the whole file, and fails unless the lines are where they were.
    pub async fn verify(&self, reader: &mut dyn Reader) -> Result<()> {
        let mut wanted = self.lines.iter().peekable();
        let mut seal = of_header(reader);
        // Unknown after a rejected record, which may have been corrected.
        let mut previous = Some(reader.checksum());
        let mut records = 0;
        while reader.advance()? {
            let line = reader.line();
            if let Some((_, &expected)) = wanted.next_if(|(wanted, _)| **wanted == line) {
                let has_moved = expected != 0 && previous.is_some_and(|found| found != expected);
                if has_moved && self.seal_of_rest.is_none() {
                    bail!(Permanent, "line {line} is not where it was; {ADVICE}");
                }
                previous = None;
            } else {
                let checksum = reader.checksum();
                if !reader.is_blank() {
                    seal = seal.wrapping_add(share(line, checksum));
                }
                previous = Some(checksum);
            }
            records += 1;
            if records % RECORDS_PER_TURN == 0 {
                tokio::task::yield_now().await;
            }
        }
        if let Some((line, _)) = wanted.next() {
            bail!(Permanent, "line {line} is not where it was; {ADVICE}");
        }
        if self.seal_of_rest.is_some_and(|expected| expected != seal) {
            bail!(
                Permanent,
                "lines that were not rejected have moved or changed; {ADVICE}"
            );
        }
        Ok(())
    }
}

/// The first of some loads from which a file differs only in the rejected lines. It reads the file
/// once, however many they are.
pub async fn first_that_fits(
    candidates: &[RejectedLines],
    reader: &mut dyn Reader,
) -> Result<Option<usize>> {
    let lines = candidates.iter().flat_map(|it| it.lines.keys());
    let mut shares: BTreeMap<u64, u64> = lines.map(|line| (*line, 0)).collect();
    let mut whole = of_header(reader);
    let mut records = 0;
    while reader.advance()? {
        if !reader.is_blank() {
            let own = share(reader.line(), reader.checksum());
            whole = whole.wrapping_add(own);
            shares.entry(reader.line()).and_modify(|it| *it = own);
        }
        records += 1;
        if records % RECORDS_PER_TURN == 0 {
            tokio::task::yield_now().await;
        }
    }
    let fits = |candidate: &RejectedLines| {
        let rejected = candidate.lines.keys().map(|line| shares[line]);
        Some(rejected.fold(whole, u64::wrapping_sub)) == candidate.seal_of_rest
    };
    Ok(candidates.iter().position(fits))
}
