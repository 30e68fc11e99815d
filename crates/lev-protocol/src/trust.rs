//! Requests that say which projects may act.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Trusts what a project's blueprint brings, as it is now.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trust {
    /// The project's folder, or a blueprint's file, as an absolute path.
    pub path: PathBuf,
}

/// Forgets the answers for the blueprints at or below this absolute path.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Revoke {
    pub path: PathBuf,
}

/// Lists the answers that are remembered.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trusted {}

/// Whether the user trusts one blueprint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrustRecord {
    /// The blueprint's file.
    pub blueprint: PathBuf,
    /// The digest of what was shown. The answer holds only while that stays the same.
    pub digest: String,
    /// False if the user declined.
    pub trusted: bool,
    /// What the blueprint brings, as a person is shown it. It is given only in the reply to `trust`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub shown: String,
}
