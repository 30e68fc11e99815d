//! The user's and the project's own commands, which a message starts with a slash.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Env;

/// Lists the commands and skills that a message to a run in this folder can call.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Commands {
    pub workdir: PathBuf,
    /// The caller's environment, which says where their own commands are.
    #[serde(default)]
    pub env: Env,
}

/// A command that the daemon expands when a message starts with `/` and its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlashCommand {
    /// It has no slash.
    pub name: String,
    pub description: String,
    /// What to type after the name, such as `<ticket>`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub argument_hint: Option<String>,
}
