//! Reads and checks `agent.leviath`, and holds the bundled agents.
//!
//! Invariant: no key is accepted and then ignored in silence. One that lev does not act on is a warning, or an error
//! if it would have restricted the agent. Runs store their blueprint as text, so text that loaded once must always
//! load.

mod check;
mod locate;
mod model;
pub mod toml_file;
pub mod tools;

pub use check::parse;
pub use locate::{BLUEPRINT_FILE, Source, locate};
pub use model::*;
