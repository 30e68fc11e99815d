//! What a run's result must look like, and what comes with it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorCode, MAX_JSON_DEPTH, is_too_deep};

/// What a run's result must look like. It comes from a blueprint's `output` tables and the `--output-*` flags.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OutputSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub example: Option<String>,
    /// A JSON Schema.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifacts: Option<Vec<ArtifactSpec>>,
}

impl OutputSpec {
    /// Refuses a schema that is too deep to be sent or stored and then read back.
    pub fn check_depth(&self) -> Result<(), Error> {
        if self.schema.as_ref().is_some_and(is_too_deep) {
            let message = format!("the output schema has more than {MAX_JSON_DEPTH} levels");
            return Err(Error::new(ErrorCode::BadArgument, message).with_hint("flatten it with `$defs` and `$ref`"));
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// These keys, and those of `base` where one is unset.
    #[must_use]
    pub fn over(&self, base: &Self) -> Self {
        Self {
            format: self.format.clone().or_else(|| base.format.clone()),
            instructions: self.instructions.clone().or_else(|| base.instructions.clone()),
            example: self.example.clone().or_else(|| base.example.clone()),
            schema: self.schema.clone().or_else(|| base.schema.clone()),
            artifacts: self.artifacts.clone().or_else(|| base.artifacts.clone()),
        }
    }
}

/// A file that the output is to come with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArtifactSpec {
    pub name: String,
    /// A MIME type, or a pattern such as `image/*`.
    #[serde(default, rename = "type")]
    pub media_type: Option<String>,
    #[serde(default)]
    pub required: bool,
    #[serde(default)]
    pub description: String,
}

/// A file that came with an output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    pub name: String,
    /// The copy in the run's folder.
    pub path: PathBuf,
    pub mime_type: String,
    pub size: u64,
    pub sha256: String,
}

/// Describes the file `final_output`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputInfo {
    pub stage: String,
    pub submitted_at: i64,
    /// False when the file holds the last reply.
    pub submitted: bool,
    pub truncated: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<Artifact>,
}
