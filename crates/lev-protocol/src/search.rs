//! Finding runs by their words.

use serde::{Deserialize, Serialize};

/// Finds runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    pub text: String,
}

/// All that a search has found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SearchResults {}
