//! `submit_output`: checks a run's result against what was asked for, and keeps the files that come with it.
//!
//! Invariant: every error tells the model what to change before it submits again.

mod artifacts;
mod formats;
#[cfg(test)]
mod tests;
pub mod yaml;

use std::path::Path;

use lev_core::ToolCall;
use lev_protocol::{Artifact, OutputSpec};
use serde::Deserialize;
use serde_json::Value;

use crate::{Workspace, schema, stack};

const MAX_OUTPUT_BYTES: usize = 256 << 10;

/// The arguments of `submit_output`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Submission {
    content: Value,
    artifacts: Option<Vec<artifacts::SubmittedArtifact>>,
}

impl Submission {
    pub fn parse(call: &ToolCall) -> Result<Self, String> {
        call.parse()
    }
}

/// Checks a call of `submit_output`, and gives the content as it is to be kept and the copies of its artifacts. It
/// blocks on the disk, and may be repeated.
pub fn check_submission(
    workspace: &Workspace,
    spec: &OutputSpec,
    artifacts_folder: &Path,
    call: &ToolCall,
) -> Result<(String, Vec<Artifact>), String> {
    let Submission { content, artifacts } = Submission::parse(call)?;
    let content = match content {
        Value::String(text) => text,
        structured => structured.to_string(),
    };
    if content.len() > MAX_OUTPUT_BYTES {
        return Err("the output is over the limit of 256 KiB; put the bulk in a file".into());
    }
    let content = stack::with_room(|| formats::checked(spec, &content))?;
    let wanted = spec.artifacts.as_deref().unwrap_or_default();
    Ok((content, artifacts::keep(workspace, wanted, artifacts_folder, artifacts.unwrap_or_default())?))
}

/// Checks that `schema` is a JSON Schema that refers to nothing outside itself.
pub fn check_schema(schema: &Value) -> Result<(), String> {
    stack::with_room(|| schema::compile(schema).map(drop))
}
