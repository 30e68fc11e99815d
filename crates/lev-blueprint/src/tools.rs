//! The tools that a blueprint or a config can name, and the policies that it can give them.

use std::collections::BTreeMap;

pub use lev_protocol::Policy;
use serde::{Deserialize, Serialize};

/// What a call can do, which decides when it may run and what a crash means for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolClass {
    /// Changes nothing, so it runs beside others and is retried after a crash.
    Reads,
    Writes,
    /// Starts a process, or writes to one.
    Command,
    /// Asks a person.
    Question,
    /// Changes only the run itself.
    Internal,
    /// Starts, asks after or steers a child run.
    Subagent,
    /// Reads from the network. It runs beside others and is retried after a crash, but it needs approval.
    Web,
}

pub const READ_FILE: &str = "read_file";
pub const READ_FILES: &str = "read_files";
pub const LIST_DIR: &str = "list_dir";
pub const WRITE_FILE: &str = "write_file";
pub const EDIT_FILE: &str = "edit_file";
pub const APPLY_PATCH: &str = "apply_patch";
pub const SHELL: &str = "shell";
pub const READ_JOB: &str = "read_job";
pub const WRITE_JOB: &str = "write_job";
pub const STOP_JOB: &str = "stop_job";
pub const SUBMIT_OUTPUT: &str = "submit_output";
pub const FAN_OUT: &str = "fan_out";
pub const SPAWN_AGENT: &str = "spawn_agent";
pub const SKILL: &str = "skill";
pub const DELEGATE: &str = "delegate";
pub const WEB_FETCH: &str = "web_fetch";
pub const WEB_SEARCH: &str = "web_search";
pub const FIND_TOOLS: &str = "find_tools";
pub const USE_TOOL: &str = "use_tool";
pub const CONTEXT_WRITE: &str = "context_write";
pub const CONTEXT_APPEND: &str = "context_append";

/// Every built-in tool, with its class.
pub const BUILT_IN: &[(&str, ToolClass)] = &[
    (READ_FILE, ToolClass::Reads),
    (READ_FILES, ToolClass::Reads),
    (LIST_DIR, ToolClass::Reads),
    ("grep", ToolClass::Reads),
    ("glob", ToolClass::Reads),
    ("current_time", ToolClass::Reads),
    ("locale_info", ToolClass::Reads),
    ("system_info", ToolClass::Reads),
    ("environment_info", ToolClass::Reads),
    ("which_command", ToolClass::Reads),
    ("context_attach", ToolClass::Reads),
    (WRITE_FILE, ToolClass::Writes),
    (EDIT_FILE, ToolClass::Writes),
    (APPLY_PATCH, ToolClass::Writes),
    ("context_export", ToolClass::Writes),
    (SHELL, ToolClass::Command),
    (READ_JOB, ToolClass::Reads),
    (WRITE_JOB, ToolClass::Command),
    (STOP_JOB, ToolClass::Internal),
    (WEB_FETCH, ToolClass::Web),
    (WEB_SEARCH, ToolClass::Web),
    ("ask_user_text", ToolClass::Question),
    ("ask_user_choice", ToolClass::Question),
    ("ask_user_confirm", ToolClass::Question),
    ("edit_document", ToolClass::Question),
    ("present_for_review", ToolClass::Question),
    (SUBMIT_OUTPUT, ToolClass::Internal),
    ("update_plan", ToolClass::Internal),
    ("runtime_info", ToolClass::Internal),
    (FIND_TOOLS, ToolClass::Internal),
    (USE_TOOL, ToolClass::Internal),
    (CONTEXT_WRITE, ToolClass::Internal),
    (CONTEXT_APPEND, ToolClass::Internal),
    ("context_read", ToolClass::Internal),
    ("context_delete", ToolClass::Internal),
    ("context_list", ToolClass::Internal),
    ("todo_add", ToolClass::Internal),
    ("todo_done", ToolClass::Internal),
    ("todo_note", ToolClass::Internal),
    (SKILL, ToolClass::Internal),
    (SPAWN_AGENT, ToolClass::Subagent),
    ("check_agent", ToolClass::Subagent),
    ("wait_for_agent", ToolClass::Subagent),
    ("send_to_agent", ToolClass::Subagent),
    ("kill_agent", ToolClass::Subagent),
    (FAN_OUT, ToolClass::Subagent),
    (DELEGATE, ToolClass::Subagent),
];

/// The name that an alias stands for.
pub fn canonical(name: &str) -> &str {
    if name == "bash" { SHELL } else { name }
}

pub fn class_of(name: &str) -> Option<ToolClass> {
    BUILT_IN.iter().find(|(tool, _)| *tool == name).map(|(_, class)| *class)
}

/// The tool that `name` could stand in for. Unless it has a policy of its own, it is at least as strict as that one.
pub fn sibling_of(name: &str) -> Option<&'static str> {
    match name {
        READ_FILES | "grep" | "context_attach" => Some(READ_FILE),
        EDIT_FILE | "context_export" => Some(WRITE_FILE),
        APPLY_PATCH => Some(EDIT_FILE),
        WRITE_JOB => Some(SHELL),
        _ => None,
    }
}

/// Whether it is built in, or has the form of an MCP server's tool.
pub fn may_exist(name: &str) -> bool {
    class_of(name).is_some() || name.contains("__")
}

/// Whether the tool only speaks to the user or gives their own text, so that `ask` means nothing for it.
pub fn never_asks(name: &str) -> bool {
    class_of(name) == Some(ToolClass::Question) || [SUBMIT_OUTPUT, SKILL, "update_plan"].contains(&name)
}

pub fn default_policy(name: &str) -> Policy {
    if name == DELEGATE {
        return Policy::Ask;
    }
    // It follows its sibling alone.
    if name == WRITE_JOB {
        return Policy::Allow;
    }
    match class_of(name) {
        Some(ToolClass::Reads | ToolClass::Question | ToolClass::Internal | ToolClass::Subagent) => Policy::Allow,
        Some(ToolClass::Writes | ToolClass::Command | ToolClass::Web) | None => Policy::Ask,
    }
}

/// The built-in tool for which `name` looks like a typing error.
pub fn typo_for(name: &str) -> Option<&'static str> {
    nearest_built_in(name, 2)
}

fn nearest_built_in(name: &str, max_edits: usize) -> Option<&'static str> {
    let (edits, tool) = BUILT_IN.iter().map(|(tool, _)| (strsim::damerau_levenshtein(name, tool), *tool)).min()?;
    if edits <= max_edits { Some(tool) } else { None }
}

/// What other agents call lev's tools.
const FOREIGN_NAMES: &[(&str, &str)] = &[
    ("Bash", SHELL),
    ("Edit", EDIT_FILE),
    ("Write", WRITE_FILE),
    ("Read", READ_FILE),
    ("WebFetch", WEB_FETCH),
    ("WebSearch", WEB_SEARCH),
];

/// The built-in tool that another agent calls `name`.
pub fn by_foreign_name(name: &str) -> Option<&'static str> {
    FOREIGN_NAMES.iter().find(|(foreign, _)| *foreign == name).map(|(_, tool)| *tool)
}

/// Why a policy under this name can hold for no tool, and what to write instead. Any other unknown name may be that of
/// a script.
pub fn unusable_restriction(name: &str) -> Option<String> {
    if class_of(name).is_some() {
        return None;
    }
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if !is_name {
        return Some(
            "a policy is for one whole tool, and takes no pattern; list it under `deny` or `ask` in [permissions]"
                .into(),
        );
    }
    if let Some(unprefixed) = name.strip_prefix("mcp__")
        && unprefixed.contains("__")
    {
        return Some(format!("an MCP server's tool has no such prefix; write `{unprefixed}`"));
    }
    let meant = match by_foreign_name(name) {
        Some(tool) => tool,
        None => nearest_built_in(&name.to_lowercase(), 1)?,
    };
    Some(format!("there is no such tool; write `{meant}`"))
}

/// Says that `name` is no tool.
pub fn describe_unknown(name: &str) -> String {
    match typo_for(name) {
        Some(tool) => format!("there is no tool `{name}` (did you mean `{tool}`?)"),
        None => format!("there is no tool `{name}`"),
    }
}

/// Policies by tool. Aliases are folded in, and where two names collide the stricter policy wins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, Policy>")]
pub struct Policies(BTreeMap<String, Policy>);

impl Policies {
    pub fn get(&self, tool: &str) -> Option<Policy> {
        self.0.get(tool).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Policy)> {
        self.0.iter().map(|(tool, policy)| (tool.as_str(), *policy))
    }

    /// These policies, with the entries of `specific` in their place where it has one.
    #[must_use]
    pub fn overridden_by(&self, specific: &Self) -> Self {
        let mut policies = self.clone();
        policies.0.extend(specific.0.clone());
        policies
    }
}

impl FromIterator<(String, Policy)> for Policies {
    fn from_iter<I: IntoIterator<Item = (String, Policy)>>(entries: I) -> Self {
        let mut policies = Self::default();
        for (tool, policy) in entries {
            let entry = policies.0.entry(canonical(&tool).to_owned()).or_insert(policy);
            *entry = policy.max(*entry);
        }
        policies
    }
}

impl From<BTreeMap<String, Policy>> for Policies {
    fn from(entries: BTreeMap<String, Policy>) -> Self {
        entries.into_iter().collect()
    }
}
