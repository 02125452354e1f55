//! The columns of a batch: their names, their types, and which of them say where a row came from.

use serde::{Deserialize, Serialize};

use crate::{Kind, spelling};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub kind: Kind,
}

/// What a column tells of a row's place in its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// A part of the key by which a table finds the row again.
    Key,
    File,
    Line,
    /// By which a replay knows that a line is still the same one.
    Checksum,
    /// The whole record as its file has it, for a reject to show.
    Record,
    /// 1 where other rows may have the same key, so that a replay could find the wrong one.
    SharedKey,
    /// Where a key may be shared: the row as it was read, before any transform changed it.
    Contents,
    /// A part of the partition key, for a program that must get the rows which share it together.
    Tie,
    /// Where a processor has made several rows of one: a number that those rows, a *family*, share.
    /// They stand side by side in their batch.
    Family,
    /// What tells the rows of a family apart. Empty for an only row.
    Member,
}

/// Its JSON is part of the stored format of rows that wait in blobs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    pub fields: Vec<Field>,
    /// How many leading fields are the user's. The rest are hidden, and never written.
    pub visible: usize,
    /// Positions of fields, visible or hidden.
    pub origin: Vec<(usize, Origin)>,
}

impl Field {
    pub fn new(name: impl Into<String>, kind: Kind) -> Self {
        Self {
            name: name.into(),
            kind,
        }
    }
}

impl Schema {
    pub fn new(fields: impl IntoIterator<Item = Field>) -> Self {
        let fields: Vec<Field> = fields.into_iter().collect();
        Self {
            visible: fields.len(),
            fields,
            origin: Vec::new(),
        }
    }

    pub fn add_hidden(&mut self, field: Field, origin: Origin) {
        self.origin.push((self.fields.len(), origin));
        self.fields.push(field);
    }

    pub fn name(&self, position: usize) -> &str {
        &self.fields[position].name
    }

    pub fn visible_fields(&self) -> &[Field] {
        &self.fields[..self.visible]
    }

    /// Finds a visible column: by its exact name, or else without regard to case.
    pub fn position(&self, name: &str) -> Option<usize> {
        spelling::position(
            self.visible_fields()
                .iter()
                .map(|field| field.name.as_str()),
            name,
        )
    }

    pub fn find_origin(&self, wanted: Origin) -> Option<usize> {
        let found = self.origin.iter().find(|(_, origin)| *origin == wanted);
        found.map(|(position, _)| *position)
    }

    /// The position of a column that the step computes for its writers alone. Those come last,
    /// and are the only hidden ones that are no origin.
    pub fn derived(&self, index: usize) -> usize {
        let origins = self.origin.iter().map(|(position, _)| position + 1);
        origins.fold(self.visible, usize::max) + index
    }

    /// Other visible fields, followed by a hidden copy of each field of this schema's origin.
    pub fn with_visible(&self, fields: impl IntoIterator<Item = Field>) -> Self {
        let mut schema = Self::new(fields);
        for &(position, origin) in &self.origin {
            schema.add_hidden(self.fields[position].clone(), origin);
        }
        schema
    }
}
