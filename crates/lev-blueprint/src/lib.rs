//! Reads and checks `agent.leviath`, and holds the bundled agents.
//!
//! Invariant: no key is accepted and then ignored in silence. One that lev does not act on is a warning, or an error
//! if it would have restricted the agent. Runs store their blueprint as text, so text that loaded once must always
//! load.

mod check;
mod finding;
mod graph;
mod load;
mod locate;
mod model;
mod normalise;
mod scripts;
#[cfg(test)]
mod tests;
pub mod toml_file;
pub mod tools;

pub use check::ExternalChecks;
pub use finding::{Code, Finding, Severity, did_you_mean};
pub use load::{Report, examine, examine_with, load, load_stored, parse};
pub use locate::{AgentLocation, BLUEPRINT_FILE, Installed, Source, find_by_query, installed, locate};
pub use model::*;
