//! A run as a pure state machine.
//!
//! [`Run::handle`] turns an input into events, [`Run::advance`] says what follows by itself or what the run needs
//! from outside, and [`Run::apply`] folds an event into the state.
//!
//! Invariant: there is no I/O, clock or randomness here, and `apply` decides nothing. Replaying a run's events gives
//! the state that the run had.

mod calls;
mod children;
mod context;
mod external;
mod models;
mod permissions;
mod run;
mod stages;
mod views;

pub use calls::own_tools::Contact;
pub use calls::review::{Action, Review, ShellCommand, ShellLine};
pub use calls::seen_files::{Knowledge, SeenFiles, Sighting};
pub use children::delegation::Delegation;
pub use children::{Assignment, Errand, Outcome, Recruit};
pub use context::conversation::{Entry, Exchange, Part, Reply, Stop, ToolCall};
pub use context::prompt::ModelRequest;
pub use external::{Access, GuestCall, Heard, Hosted, Meter, Readiness, Via};
pub use models::call::NO_MESSAGE;
pub use models::failures::PATIENCE_MS;
pub use models::{ModelChoice, ModelPlan};
pub use permissions::Rights;
pub use permissions::trust::{ProjectTrust, TrustAnswer};
pub use run::event::{EVENT_VERSION, Event, Launch, Settings};
pub use run::fork::Heritage;
pub use run::input::{Failure, FailureKind, Input, Message, Need, Opening, Step, Tick};
pub use run::{Clearance, Run};
pub use stages::output::Outputs;
