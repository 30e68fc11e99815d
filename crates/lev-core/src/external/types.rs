//! What passes between a run and the code that hosts another agent.

use std::path::PathBuf;

use lev_protocol::{CallId, CallPreview, CallResult, Grant, PlanStep, Usage};
use serde::{Deserialize, Serialize};

use crate::{Reach, ShellLine};

/// Which agent takes a run's turns, and how. It is what `--via` and its flags say.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Via {
    pub agent: String,
    pub effort: Option<String>,
    /// How long each turn may take, without the time in which it waits for a person.
    pub timeout_secs: Option<u32>,
    /// The agents that take over from each other at their usage limits, in order. It is empty if there is only one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub listed: Vec<String>,
}

impl Via {
    /// Whether the agent is the one that `--model` and `--effort` were meant for. Others have names of their own.
    pub fn is_first_listed(&self) -> bool {
        self.listed.first().is_none_or(|first| *first == self.agent)
    }
}

/// An agent's word that it has used up its plan.
#[derive(Clone, Debug, PartialEq)]
pub struct UsageLimit {
    /// The failure as the user is told it.
    pub error: String,
    /// When it says that the limit ends. That may be in the past.
    pub resets_at_ms: Option<i64>,
}

/// The permission mode that another agent is started in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AgentAccess {
    Ask,
    Plan,
    Full,
}

/// The running totals that an agent last reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meter {
    pub usage: Usage,
    pub cost_usd: f64,
}

/// A tool call that another agent makes. What follows `preview` is what lev has found, for a call that it is asked
/// about.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentCall {
    /// The agent's own id for the call.
    pub id: String,
    pub tool: String,
    pub arguments: serde_json::Value,
    pub preview: CallPreview,
    /// It is a command that redirects into a file.
    pub redirects: bool,
    /// A path of it that lies outside the workdir.
    pub outside: Option<PathBuf>,
    /// Why it needs an approval of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caution: Option<String>,
    /// The kinds of call that a command belongs to, which the user may have declined for good.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kinds: Vec<Grant>,
    /// What rules are tried on.
    #[serde(skip_serializing_if = "Reach::is_empty")]
    pub reach: Reach,
    /// Its commands, if it runs a shell line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shell: Option<ShellLine>,
}

/// One thing that another agent has said or done, in a form that belongs to none of them.
#[derive(Clone, Debug, PartialEq)]
pub enum AgentReport {
    /// The id by which it can resume the conversation, or `None` when it has lost that conversation.
    Session(Option<String>),
    /// A live piece of the text that [`Self::Said`] will state in full.
    Text(String),
    /// A live piece of its reasoning.
    Thinking(String),
    /// A whole reply.
    Said { text: String, thinking: String },
    /// It makes a call.
    Called(AgentCall),
    /// It asks whether it may make a call, and waits for an answer to this `ask`.
    Asked { ask: String, call: AgentCall },
    /// The call with this id has ended.
    Returned { id: String, result: CallResult },
    /// What it has used since its last such report.
    Used { usage: Usage, cost_usd: Option<f64>, meter: Meter },
    /// Its plan, in place of the last one.
    Plan(Vec<PlanStep>),
    /// Something to tell the user.
    Notice(String),
    /// It does not say which permission mode it is in.
    Unverified,
    /// It is still at work, and the time budget has run out.
    Overtime,
    /// Its processes are gone, and its turn has succeeded or failed.
    Ended(Result<(), String>),
    /// Its processes are gone, because it has stopped itself at the limit on cost.
    OutOfMoney(String),
    /// Its processes are gone, because its provider lets it do no more for now.
    AtUsageLimit(UsageLimit),
}

/// The place of a report in an agent's output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StreamPosition {
    /// How many lines had been read.
    pub line: u64,
    /// The report's number among those of that line, from 1.
    pub report: u32,
}

/// How another agent would be started now.
#[derive(Clone, Debug, PartialEq)]
pub struct AgentStart {
    /// Its permission mode, folder and command, as a person is shown them.
    pub shown: String,
    /// It has no mode in which it holds back.
    pub is_unguarded: bool,
    /// It passes its questions on to lev.
    pub can_ask: bool,
    /// The files of the project from which it would run commands.
    pub hooks: Option<String>,
}

/// The stored events that only the run of another agent has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExternalEvent {
    /// The process starts, once this is committed. `asks` says that its calls may wait for an approval.
    Started { asks: bool, confined: bool },
    /// The reports up to this place are in the journal.
    Read(StreamPosition),
    /// A new daemon takes up the process.
    Resumed,
    /// The agent has a new id for its conversation, or has lost the conversation.
    Session(Option<String>),
    /// The agent has reported new totals.
    Metered(Meter),
    /// The agent does not say which permission mode it is in.
    Unverified,
    /// The agent asks about a call. An empty `ask` is lev's own question, whether the agent may start.
    Asked { ask: String, call: CallId, about: Box<AgentCall>, caution: Option<String> },
    /// The oldest question is answered, and the agent is told once this is committed.
    Answered { ask: String, refusal: Option<String> },
    /// Its process is gone and its turn is not over. The next process is told `note`.
    Interrupted { note: String },
    /// Its process is gone and it has done what it was told. The goal's check decides whether the turn is over.
    Stopped,
    /// The agent is at its usage limit, and is not started before this time.
    LimitReached { until_ms: i64 },
    /// The user wants the agents tried at once.
    LimitsForgotten,
    /// Another of the listed agents takes the run's turns from here on.
    HandedOver { to: String },
}
