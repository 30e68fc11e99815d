//! A blueprint's content, with the file's own key names and defaults.

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::tools::Policies;

/// The region that is sent as chat messages.
pub const CONVERSATION: &str = "conversation";

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Blueprint {
    pub agent: Agent,
    pub tool_permissions: Policies,
    pub context: Context,
    /// In file order.
    pub stages: IndexMap<String, Stage>,
    pub mcp_servers: Vec<lev_protocol::McpServer>,
    pub(crate) repetition_detection: Switch,
    pub(crate) sandbox: Option<Sandbox>,
    pub(crate) security: Security,
}

impl Blueprint {
    pub fn entry_stage(&self) -> usize {
        self.agent.entry_stage.as_ref().and_then(|name| self.stages.get_index_of(name)).unwrap_or(0)
    }

    /// The name and content of a stage, by an index that came from this blueprint.
    pub fn stage(&self, index: usize) -> (&str, &Stage) {
        let (name, stage) = self.stages.get_index(index).expect("a checked blueprint has every stage it names");
        (name, stage)
    }
}

#[derive(Debug, Deserialize)]
#[serde(default)]
pub struct Agent {
    pub name: String,
    pub version: String,
    pub description: String,
    pub entry_stage: Option<String>,
    pub max_child_depth: usize,
    pub(crate) nudge: Switch,
}

impl Default for Agent {
    fn default() -> Self {
        Self {
            name: "unnamed".into(),
            version: "0.1.0".into(),
            description: String::new(),
            entry_stage: None,
            max_child_depth: 3,
            nudge: Switch::default(),
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Switch {
    pub enabled: bool,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Sandbox {
    pub kind: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Security {
    pub taint_tracking: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    #[serde(alias = "interactive")]
    Autonomous,
    /// The stage must call `submit_output`.
    Output,
    FanOut,
    InteractivePoints,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Stage {
    pub mode: Mode,
    pub description: String,
    pub system_prompt: String,
    /// After loading: only tools that exist, under their own names.
    pub available_tools: Vec<String>,
    /// Questions that are offered even under `--yolo`.
    pub required_tools: Vec<String>,
    pub tool_permissions: Policies,
    pub max_iterations: Option<u32>,
    pub require_output: bool,
    pub model: ModelTable,
    pub(crate) transitions: IndexMap<String, IgnoredAny>,
    pub(crate) tool_routing: Option<ToolRouting>,
    pub(crate) sandbox: Option<Sandbox>,
    /// The format gives it no effect on a run.
    allow_blocking_tools: bool,
}

#[derive(Debug, Deserialize)]
pub(crate) struct ToolRouting {
    pub default_region: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ModelTable {
    /// After loading it also holds the entry that `provider` and `model` spell.
    pub models: Vec<ModelEntry>,
    pub(crate) provider: Option<String>,
    pub(crate) model: Option<String>,
    pub allow_user_default: Option<bool>,
    pub request_timeout_secs: Option<u64>,
    /// Sent to the provider as written, except `max_output_tokens`.
    pub parameters: serde_json::Map<String, serde_json::Value>,
}

impl ModelTable {
    /// `parameters.max_output_tokens`, which is a count or a share of the window.
    pub fn max_output_tokens(&self, window_tokens: u64) -> Option<u64> {
        let written = self.parameters.get("max_output_tokens")?;
        let share = || Some(Share::try_from(written.as_str()?.to_owned()).ok()?.of(window_tokens));
        written.as_u64().or_else(share).filter(|tokens| *tokens > 0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(untagged, expecting = "expected a model's name, or a table with `provider` and `model`")]
pub enum ModelEntry {
    Name(String),
    Pinned { provider: String, model: String },
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Context {
    pub regions: IndexMap<String, Region>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RegionKind {
    Pinned,
    SlidingWindow,
    #[default]
    Temporary,
    Clearable,
    Compacting,
    CompactHistory,
    #[serde(alias = "hash_map")]
    Hashmap,
    Checklist,
    Custom,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    #[default]
    PerItem,
    Bulk,
    Compact,
}

/// How often a region changes. Calmer regions come first in the prompt, so that its prefix can be cached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Volatility {
    Stable,
    Grows,
    #[default]
    Rewritten,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Region {
    pub kind: RegionKind,
    pub description: String,
    pub budget: Option<Share>,
    pub max_tokens: Option<u64>,
    pub min_tokens: Option<u64>,
    pub max_items: Option<usize>,
    pub strategy: Strategy,
    pub overflow: Option<usize>,
    pub volatility: Volatility,
    pub required: bool,
    pub required_message: Option<String>,
    pub seed: Option<Seed>,
}

impl Region {
    pub fn budget_tokens(&self, window_tokens: u64) -> u64 {
        let size = match self.budget {
            Some(share) => share.of(window_tokens).min(self.max_tokens.unwrap_or(u64::MAX)),
            None => self.max_tokens.unwrap_or(5000),
        };
        size.max(self.min_tokens.unwrap_or(0))
    }

    /// The name of the caller's input that fills the region. The task fills none: it is the first user message.
    pub fn input<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        let Some(Seed::Caller(key)) = &self.seed else { return None };
        Some(if key == "input" { name } else { key }).filter(|key| !matches!(*key, "task" | "task_input"))
    }
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected an input's name, or a table such as { files = [\"NOTES.md\"] }")]
pub enum Seed {
    Caller(String),
    Literal { literal: String },
    Files { files: Vec<String> },
    Other(IndexMap<String, IgnoredAny>),
}

/// A part of the model's window, written `"40%"`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Share(f64);

impl Share {
    pub fn of(self, tokens: u64) -> u64 {
        (tokens as f64 * self.0 / 100.0) as u64
    }
}

impl TryFrom<String> for Share {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok()) {
            Some(percent) if percent > 0.0 && percent <= 100.0 => Ok(Self(percent)),
            _ => Err(format!("`{text}` is not a share of the window; write one from \"1%\" to \"100%\"")),
        }
    }
}
