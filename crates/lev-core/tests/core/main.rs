//! The core's tests, with a module for each subject.
//!
//! A test gives a run a history and an input, and checks the events that follow:
//!
//! ```text
//! let mut run = agent().then(read("a")).start();
//! run.check(restart(), &["call_interrupted call=1", "call_started call=1 tool=read_file"]);
//! ```
//!
//! `harness/setup.rs` builds the history, `harness/inputs/` the inputs, and `harness/lines.rs` the events' lines.

mod answers;
mod briefing;
mod budgets;
mod calls;
mod checkpoints;
mod children;
mod clearing;
mod compaction;
mod effects;
mod external_permissions;
mod external_turns;
mod failures;
mod fan_out;
mod files;
mod forks;
mod goals;
mod guidance;
mod harness;
mod hooks;
mod hosts;
mod jobs;
mod lookup;
mod meaning;
mod moves;
mod notifications;
mod permissions;
mod properties;
mod publishing;
mod recovery;
mod regions;
mod repetition;
mod routes;
mod rules;
mod sandbox;
mod seen_files;
mod stage_ends;
mod status;
mod steering;
mod stored;
mod tool_names;
mod trust;
mod usage_limits;
mod window;
mod worktree_setup;
