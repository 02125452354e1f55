//! The keys of `[[notify]]`.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Names;
use crate::Span;

tables! {
    #[schemars(rename = "Notify")]
    pub struct NotifyKeys {
        /// Any of "failed", "stalled", "completed", "rejected" and "missed". Default: "failed".
        pub on: Option<Names>,
        /// It is sent a POST.
        pub url: String,
        /// The body. Its texts may have {job}, {run}, {state}, {step} and {error}. Default: the run's JSON.
        pub json: Option<serde_json::Value>,
        #[serde(default)]
        pub headers: IndexMap<String, String>,
        /// With "stalled", in place of the job's own.
        pub stalled_after: Option<Span>,
    }
}
