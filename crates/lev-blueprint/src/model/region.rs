//! A region of the context, and what fills it at first.

use std::sync::LazyLock;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// The region that is sent as chat messages.
pub const CONVERSATION: &str = "conversation";
pub const TOOL_RESULTS: &str = "tool_results";
/// The region for what an earlier stage submitted.
pub const FINAL_OUTPUT: &str = "final_output";
/// The region that stands for the stage's `system_prompt`, which is never cut.
pub const STAGE_INSTRUCTIONS: &str = "stage_instructions";
pub const TASK: &str = "task";
/// The region to which `keep_results = false` sends results.
pub(crate) const SCRATCH: &str = "scratch";

/// The regions that every stage has, as they are when no one declares them.
pub(crate) static IMPLICIT_REGIONS: LazyLock<[(&str, Region); 4]> = LazyLock::new(|| {
    let sized = |kind, percent| Region { kind, budget: Some(Share(percent)), ..Region::default() };
    [
        (CONVERSATION, Region { max_items: Some(usize::MAX), ..sized(RegionKind::SlidingWindow, 100.0) }),
        (TOOL_RESULTS, Region::default()),
        (FINAL_OUTPUT, sized(RegionKind::Pinned, 20.0)),
        (STAGE_INSTRUCTIONS, sized(RegionKind::Pinned, 100.0)),
    ]
});

pub(crate) fn is_implicit(name: &str) -> bool {
    IMPLICIT_REGIONS.iter().any(|(implicit, _)| *implicit == name)
}

/// The table `[context]`, with the regions of every stage that has no layout of its own.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Context {
    pub regions: IndexMap<String, Region>,
}

/// How a region keeps its items, and what happens to them when room runs out.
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
    /// Its script is not run, and it is kept like a pinned region.
    #[serde(alias = "script")]
    Custom,
}

impl RegionKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pinned => "pinned",
            Self::SlidingWindow => "sliding_window",
            Self::Temporary => "temporary",
            Self::Clearable => "clearable",
            Self::Compacting => "compacting",
            Self::CompactHistory => "compact_history",
            Self::Hashmap => "hashmap",
            Self::Checklist => "checklist",
            Self::Custom => "custom",
        }
    }
}

/// How a sliding window gets rid of its oldest items.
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

/// What a full region does with a write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Admission {
    #[default]
    Evict,
    Reject,
}

/// A named part of the model's context, with a budget of its own.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Region {
    pub kind: RegionKind,
    pub description: String,
    pub describe_in_prompt: bool,
    pub budget: Option<Share>,
    pub max_tokens: Option<u64>,
    pub min_tokens: Option<u64>,
    pub max_items: Option<usize>,
    pub max_entries: Option<usize>,
    pub strategy: Strategy,
    pub overflow: Option<usize>,
    pub compact_count: Option<usize>,
    pub compact_at: Option<Share>,
    pub threshold_tokens: Option<u64>,
    pub source_region: Option<String>,
    pub summarizable: Option<bool>,
    pub admission: Admission,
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

    /// The size past which a `compacting` region is summarised.
    pub fn compaction_tokens(&self, budget_tokens: u64) -> u64 {
        match (self.compact_at, self.threshold_tokens) {
            (None, Some(threshold)) => threshold.min(budget_tokens),
            (share, threshold) => share.unwrap_or(Share(80.0)).of(budget_tokens).min(threshold.unwrap_or(u64::MAX)),
        }
    }

    /// The name under which the caller fills the region that is called `name`, if the caller does.
    fn caller_key<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        if self.seed.is_none() && name == TASK {
            return Some(TASK);
        }
        let Some(Seed::Caller(key) | Seed::Named { caller: key }) = &self.seed else { return None };
        if key == "input" { Some(name) } else { Some(key) }
    }

    pub fn takes_task(&self, name: &str) -> bool {
        matches!(self.caller_key(name), Some(TASK | "task_input"))
    }

    /// The name of the caller's input that fills the region, unless that is the task.
    pub fn input<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        if self.takes_task(name) { None } else { self.caller_key(name) }
    }

    /// The region's `required_message`, with its `name` filled in.
    pub fn required_message_for(&self, name: &str) -> Option<String> {
        self.required_message.as_ref().map(|message| message.replace("{region}", name))
    }
}

/// What fills a region when the run starts.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "expected an input's name, or a table such as { files = [\"NOTES.md\"] }")]
pub enum Seed {
    Caller(String),
    Named { caller: String },
    Literal { literal: String },
    Files { files: Vec<String> },
    Instructions { instructions: bool },
    Command { command: String },
    Tools { tools: Vec<SeedCall> },
    Tool { tool: SeedCall },
    Other(IndexMap<String, IgnoredAny>),
}

/// A tool call that a seed makes.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub enum SeedCall {
    Name(String),
    WithArguments {
        name: String,
        #[serde(default)]
        args: serde_json::Map<String, serde_json::Value>,
    },
}

impl Seed {
    /// The tool calls that fill the region.
    pub fn calls(&self) -> &[SeedCall] {
        match self {
            Self::Tools { tools } => tools,
            Self::Tool { tool } => std::slice::from_ref(tool),
            Self::Caller(_)
            | Self::Named { .. }
            | Self::Literal { .. }
            | Self::Files { .. }
            | Self::Instructions { .. }
            | Self::Command { .. }
            | Self::Other(_) => &[],
        }
    }

    /// Whether it runs a command or calls a tool.
    pub fn acts(&self) -> bool {
        matches!(self, Self::Command { .. } | Self::Tools { .. } | Self::Tool { .. })
    }
}

impl SeedCall {
    pub fn name(&self) -> &str {
        let (Self::Name(name) | Self::WithArguments { name, .. }) = self;
        crate::tools::canonical(name)
    }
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
