//! Requests about the rules that hold in a project.
//!
//! Each names a folder, and brings the caller's environment, which says where the user's own settings are.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Env;

/// What becomes of a call. The variants are ordered from the loosest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    Allow,
    Ask,
    Deny,
}

impl Policy {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }
}

/// Lists the rules and the saved approvals that hold in a folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    pub workdir: PathBuf,
    #[serde(default)]
    pub env: Env,
}

/// The reply to [`Rules`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuleListing {
    /// The root of the project that the folder lies in.
    pub project: PathBuf,
    /// The strictest come first.
    pub rules: Vec<ListedRule>,
    pub warnings: Vec<String>,
}

/// A rule, or an approval for always.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListedRule {
    /// What [`RevokeRule`] takes. Only what lev has saved has one.
    pub id: Option<String>,
    pub policy: Policy,
    pub rule: String,
    pub file: PathBuf,
    /// It does not hold, because its file is not trusted.
    pub waits_for_trust: bool,
}

/// Saves a rule for the folder's project.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AddRule {
    pub workdir: PathBuf,
    pub policy: Policy,
    pub rule: String,
    #[serde(default)]
    pub env: Env,
}

/// Takes back what lev has saved for the folder's project.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RevokeRule {
    pub workdir: PathBuf,
    /// The id or the text of one. Without it, all go.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(default)]
    pub env: Env,
}

/// Asks what would become of a call by the bundled `coder` in the mode `ask`. Nothing runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TestRule {
    pub workdir: PathBuf,
    pub call: TriedCall,
    #[serde(default)]
    pub env: Env,
}

/// A call that is only tried against the rules.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TriedCall {
    /// A shell line.
    Command(String),
    /// Reading this path.
    Read(String),
    /// Changing this path.
    Edit(String),
    /// Fetching this URL.
    Fetch(String),
}

/// The reply to [`TestRule`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuleVerdict {
    pub policy: Policy,
    /// The rules that decide, if any do.
    pub rules: Vec<ListedRule>,
    /// One sentence for each thing that counts.
    pub reasons: Vec<String>,
    pub warnings: Vec<String>,
}

/// Asks for the rules that would have spared the user the most questions in the folder's project.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SuggestRules {
    pub workdir: PathBuf,
    #[serde(default)]
    pub env: Env,
}

/// Allow rules that would have let some past calls run unasked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suggestion {
    /// There are several if the same lines need them all.
    pub rules: Vec<String>,
    /// How many questions that the user approved would not have been asked.
    pub saved: usize,
    /// The calls that the user denied, and that would have run.
    pub let_through: Vec<String>,
}
