//! A run as a pure state machine.
//!
//! [`Run::handle`] turns an input into events, and [`Run::advance`] says what follows by itself or what the run needs
//! from outside. [`Run::apply`] folds an event into the state, and [`Run::effects`] lists what the daemon must do once
//! events are stored.
//!
//! Each folder holds one part of a run's state, with private fields, and the decisions that are about it.
//!
//! Invariant: there is no I/O, clock or randomness here, and `apply` decides nothing. Replaying a run's events gives
//! the state that the run had.

mod calls;
mod children;
mod context;
mod external;
mod files;
mod goal;
mod hooks;
mod jobs;
mod models;
mod permissions;
mod run;
mod stages;
mod views;

pub use calls::Clearance;
pub use calls::resolve::{ChildTool, ContextTool, JobTool, RegionFileTool, ToolKind, Toolbox};
pub use calls::review::{Action, Review, ShellCommand, ShellLine};
pub use calls::seen_files::{Knowledge, SeenFiles, Sighting};
pub use calls::tool_call::{ToolCall, WrittenCall};
pub use children::Children;
pub use children::delegation::Delegation;
pub use children::task::{Assignment, ChildSource, ChildTask, Outcome};
pub use children::tools::ChildRequest;
pub use context::briefing::{Environment, GitStatus};
pub use context::guidance::{Guidance, LoadedSkill, NestedInstructions};
pub use context::messages::{Entry, Exchange, Part, Reply, Stop};
pub use context::prompt::ModelRequest;
pub use external::types::{
    AgentAccess, AgentCall, AgentReport, AgentStart, ExternalEvent, Meter, StreamPosition, UsageLimit, Via,
};
pub use external::{AgentProgress, ExternalAgent};
pub use files::{BegunUndo, FileWork, Files, FilesEvent};
pub use goal::types::{CheckRecord, CheckResult, CheckVerdict, Goal};
pub use hooks::types::{HookEvent, HookOutput, HookRecord, HookSubject, RoundOutcome, SessionSource, Trigger};
pub use jobs::setup::{SETUP_JOB, WorktreeSetup};
pub use jobs::tools::{JobAction, JobRequest};
pub use jobs::{FoundJobs, JobReport, MAX_RUNNING_JOBS};
pub use models::call::NO_MESSAGE;
pub use models::failures::{Failure, FailureKind, PATIENCE_MS};
pub use models::{ModelChoice, ModelPlan, Models};
pub use permissions::explain::Explanation;
pub use permissions::hosts::HostVerdict;
pub use permissions::matching::as_in_rules;
pub use permissions::rights::Rights;
pub use permissions::rules::{PathPattern, Reach, Rule, Ruleset, Target, fits_pattern};
pub use permissions::sandbox::SandboxInfo;
pub use permissions::trust::{ProjectTrust, TrustAnswer, TrustQuestion, TrustSubject};
pub use run::event::{EVENT_VERSION, Event};
pub use run::expansion::{Expansion, ExpansionPart, InlineCommand};
pub use run::fork::ForkState;
pub use run::input::{Input, Message, Need, Step, Tick, TurnSetup};
pub use run::launch::{Launch, Settings, TrustedServers};
pub use run::moves::NewPlace;
pub use run::{Effect, Run};
pub use stages::output::Outputs;
