//! Ids, each a type of its own so that one cannot stand in for another.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$about:meta])* $name:ident($inner:ty)) => {
        $(#[$about])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    #[derive(Copy)]
    RunId(i64)
}

id! {
    #[derive(Copy)]
    StepId(i64)
}

id! {
    /// A partition's number in its step.
    #[derive(Copy)]
    PartitionId(i64)
}

id! {
    /// The runs of one `each`.
    #[derive(Copy)]
    SetId(i64)
}

id! { ProcessId(String) }

id! {
    /// Names one claim. Unlike an attempt's number, it is never given out twice, even by a store
    /// that has gone back in time.
    Token(String)
}

impl PartitionId {
    /// The task of the publish phase. Its number is fixed, so that the ledger knows it again
    /// whatever the store has forgotten.
    pub const PUBLISH: Self = Self(0);
    pub const FIRST: Self = Self(1);

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl std::str::FromStr for RunId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}
