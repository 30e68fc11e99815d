//! Reads, checks and edits `config.toml`, and reads a project's own and the [`setup`] that users bring. No other crate
//! decodes these files.
//!
//! The daemon needs the whole file to be right ([`LiveConfig`]). A command that needs one table decodes only that
//! table, so that a fault elsewhere in the file does not stop it.

mod agent_paths;
mod config;
mod diagnostics;
mod edit;
mod file;
mod live;
mod project;
#[cfg(test)]
mod reference;
mod safety;
mod serve;
pub mod setup;
mod web;

pub use agent_paths::AgentPaths;
pub use config::{BRAVE_KEY_VARIABLE, ConcurrencyLimits, Config, DEFAULT_RESTORE_MB};
pub use diagnostics::Diagnostics;
pub use edit::ConfigFile;
pub use file::ConfigCheck;
pub use live::{LiveConfig, LoadedConfig};
pub use project::ProjectConfig;
pub use safety::{NotifyConfig, SandboxConfig, Webhook};
pub use serve::{ServeTable, TokenTable};
pub use web::console_url;
