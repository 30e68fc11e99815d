//! The set-up that a user and a project bring from other agents: instructions, skills, commands, sub-agents, MCP
//! servers, hooks and rules. All of it is read where those agents keep it, and all of this blocks on the disk.
//!
//! Invariant: a file that cannot be used is named with the cause, and costs only itself. What a project's file would
//! run or allow is listed in an [`Inventory`], and is left out until the user has trusted that very list.

mod access;
mod agents;
mod expansion;
mod front_matter;
mod hooks;
mod instructions;
mod listing;
mod locations;
mod prompts;
mod rules;
mod saved;
mod servers;
mod settings;
mod survey;
mod text;
mod trust;

pub use access::Access;
pub use agents::{Subagent, Subagents};
pub use expansion::Invocation;
pub use hooks::Hook;
pub use instructions::Instructions;
pub use locations::{Locations, Scope};
pub use prompts::{PromptFile, Prompts};
pub use rules::{RuleLists, check_tool_of, parse_rule};
pub use saved::SavedRules;
pub use servers::ServerFile;
pub use settings::{Settings, SettingsFile};
pub use survey::{Finding, Survey};
pub use trust::{Inventory, InventoryBuilder, TrustAnswers, digest, file_of_record, shell_quoted};
