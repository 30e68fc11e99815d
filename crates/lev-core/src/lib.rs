//! A run as a pure state machine.
//!
//! [`Run::handle`] turns an input into events, [`Run::advance`] says what follows by itself or what the run needs
//! from outside, and [`Run::apply`] folds an event into the state.
//!
//! Invariant: there is no I/O, clock or randomness here, and `apply` decides nothing. Replaying a run's events gives
//! the state that the run had.

mod answers;
mod apply;
mod checkpoints;
mod children;
mod client_tools;
mod context_tools;
mod conversation;
mod delegation;
mod event;
mod failures;
mod fan_out;
mod fit;
mod fork;
mod guest;
mod input;
mod inspection;
mod model_call;
mod models;
mod notification;
mod output;
mod own_tools;
mod permission;
mod prompt;
mod publish;
mod regions;
mod repetition;
mod review;
mod routes;
mod seen_files;
mod session;
mod snapshot;
mod stage_end;
mod state;
mod summaries;
mod summary;
#[cfg(test)]
mod tests;
mod tool_calls;
mod trust;
mod turn;
mod written_calls;

pub use children::{Assignment, Errand, Outcome, Recruit};
pub use conversation::{Entry, Exchange, Part, Reply, Stop, ToolCall};
pub use delegation::Delegation;
pub use event::{EVENT_VERSION, Event, Launch, Settings};
pub use failures::PATIENCE_MS;
pub use fork::Heritage;
pub use guest::{Access, GuestCall, Heard, Hosted, Meter, Readiness, Via};
pub use input::{Failure, FailureKind, Input, Message, Need, Opening, Step, Tick};
pub use model_call::NO_MESSAGE;
pub use models::{ModelChoice, ModelPlan};
pub use output::Outputs;
pub use own_tools::Contact;
pub use permission::Rights;
pub use prompt::ModelRequest;
pub use review::{Action, Review, ShellCommand, ShellLine};
pub use seen_files::{Knowledge, SeenFiles, Sighting};
pub use state::{Clearance, Run};
pub use trust::{ProjectTrust, TrustAnswer};
