//! Ranges of a table's key. Their JSON is a stored format.

use partwise_data::Value;
use serde::{Deserialize, Serialize};

/// A place between two keys: just before, or just after, all keys that begin with `values`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edge {
    pub values: Vec<Value>,
    pub after: bool,
}

impl Edge {
    pub fn before(values: Vec<Value>) -> Self {
        Self {
            values,
            after: false,
        }
    }

    pub fn after(values: Vec<Value>) -> Self {
        Self {
            values,
            after: true,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Range {
    /// The rows with a NULL in their key. The edges are then values of the primary key.
    pub nulls: bool,
    pub from: Option<Edge>,
    pub to: Option<Edge>,
}

impl Range {
    pub fn between(from: Edge, to: Edge) -> Self {
        Self {
            nulls: false,
            from: Some(from),
            to: Some(to),
        }
    }

    pub fn starting_at(&self, edge: Edge) -> Self {
        Self {
            from: Some(edge),
            ..self.clone()
        }
    }

    pub fn ending_at(&self, edge: Edge) -> Self {
        Self {
            to: Some(edge),
            ..self.clone()
        }
    }
}
