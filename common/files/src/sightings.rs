//! Where records name their own values, a missing one is NULL. So would a misspelled one be, in
//! every row, were nothing said.

use partwise_job::FileField;

use crate::Reading;

pub const HAS_NONE: &str = "it has none of the columns that are read; check `from` and `records`";

pub struct Sightings {
    /// For each field, whether a record has had it. Only what the job lists can be misspelled.
    was_seen: Vec<bool>,
}

impl Sightings {
    pub fn new(reading: &Reading) -> Self {
        Self {
            was_seen: vec![reading.read.fields.is_empty(); reading.fields.len()],
        }
    }

    #[inline]
    pub fn note(&mut self, field: usize) {
        self.was_seen[field] = true;
    }

    /// At the end of a file. Earlier slices had readers of their own.
    pub fn warnings(&self, fields: &[FileField]) -> Vec<String> {
        let unseen = fields
            .iter()
            .zip(&self.was_seen)
            .filter(|(_, seen)| !**seen);
        let names: Vec<String> = unseen
            .map(|(it, _)| it.spellings().join("` or `"))
            .collect();
        if names.is_empty() || names.len() == fields.len() {
            return Vec::new();
        }
        vec![format!(
            "no record has `{}`, in the part of the file that was read last; check the spelling",
            names.join("`, `")
        )]
    }
}
