//! Ranges of groups, for a merge on several workers.

use serde::{Deserialize, Serialize};

use super::Summary;

/// The groups whose sort key is at least `from`, and less than `to`. Its JSON is a stored format.
///
/// No sort key is the start of another. So the values of a `count(distinct x)`, whose keys begin
/// with their group's, lie in the same range as that group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyRange {
    pub from: Vec<u8>,
    pub to: Option<Vec<u8>>,
}

impl KeyRange {
    pub fn ends_after(&self, key: &[u8]) -> bool {
        self.to.as_ref().is_none_or(|to| key < &to[..])
    }

    /// Up to `count` ranges that hold every possible key once, and about equally many of the
    /// blocks' groups.
    pub fn cut(blocks: &[&Summary], count: u64) -> Vec<Self> {
        let mut samples = Vec::new();
        for block in blocks {
            let weight = block.groups as f64 / block.samples.len() as f64;
            samples.extend(block.samples.iter().map(|sample| (sample, weight)));
        }
        samples.sort_by_key(|(sample, _)| *sample);
        let share = samples.iter().map(|(_, weight)| weight).sum::<f64>() / count as f64;

        let mut ranges = Vec::new();
        let mut from = Vec::new();
        let mut passed = 0.0;
        for (sample, weight) in samples {
            let cuts = ranges.len() as u64 + 1;
            if cuts < count && passed >= share * cuts as f64 && *sample > from {
                let from = std::mem::replace(&mut from, sample.clone());
                ranges.push(Self {
                    from,
                    to: Some(sample.clone()),
                });
            }
            passed += weight;
        }
        ranges.push(Self { from, to: None });
        ranges
    }
}
