//! A run seen from inside: its stages and its context.

use serde::{Deserialize, Serialize};

use crate::{RunId, Usage};

/// The reply to [`crate::Inspect`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inspection {
    pub run_id: RunId,
    /// The blueprint's stages, in file order.
    pub stages: Vec<StageReport>,
    /// The stages that were entered, in order, by their indexes. Only the last 1,000 are kept.
    pub path: Vec<usize>,
    /// The regions of the context. The conversation is among them.
    pub regions: Vec<RegionReport>,
    /// The estimate for the regions that the model sees, its instructions and the conversation.
    pub used_tokens: u64,
    pub window_tokens: u64,
}

/// A stage of a run, and what the run has done in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageReport {
    pub name: String,
    pub index: usize,
    pub description: String,
    pub current: bool,
    /// `provider/model`, once chosen.
    pub model: Option<String>,
    #[serde(flatten)]
    pub totals: StageTotals,
    pub edges: Vec<EdgeReport>,
}

/// The totals over all of a stage's visits. Routing and summary calls count for the stage that made them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StageTotals {
    pub visits: u32,
    pub iterations: u32,
    pub tool_calls: u32,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EdgeReport {
    pub to: String,
    /// The edge's condition, as a blueprint writes it.
    pub condition: String,
}

/// A region of a run's context, and how full it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegionReport {
    pub name: String,
    /// The region's kind, as a blueprint writes it.
    pub kind: String,
    /// The present stage does not show it to the model.
    pub hidden: bool,
    pub used_tokens: u64,
    pub budget_tokens: u64,
    pub entries: usize,
    /// The text as the model reads it. It is present when the request asked for content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
}
