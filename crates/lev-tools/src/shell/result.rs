//! How a command has ended, in the words that the model reads.

use lev_process::{ProcessEnding, ProcessExit};
use lev_protocol::text::counted;
use lev_protocol::{CallId, CallResult, CallStatus};

use crate::PreparedCall;

/// How a command ended, and what it printed.
#[derive(Debug)]
pub struct CommandResult {
    pub ending: CommandEnding,
    /// Its standard output and error, masked and cut to size. A note follows if the sandbox may have stopped it.
    pub output: String,
}

/// The reason why a `shell` call no longer waits for its command.
#[derive(Debug, PartialEq)]
pub enum CommandEnding {
    /// It exited with status `code`, and lev ended the `leftovers` programs that it had left in the background.
    Exited {
        code: i32,
        leftovers: usize,
    },
    Signalled(i32),
    /// It reached its time limit, which is unknown for a job that is read later.
    TimedOut {
        after_secs: Option<f64>,
    },
    /// The shell could not be started, for this reason.
    NotStarted(String),
    Cancelled,
    /// It was ended before its time, by neither the user nor the model, for this reason.
    CutShort(&'static str),
    /// It goes on as a job, of whose output `read_bytes` have been shown.
    Detached {
        job: CallId,
        read_bytes: u64,
        cause: DetachCause,
    },
}

/// Why a command goes on in the background.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DetachCause {
    AskedFor,
    WaitIsOver,
    UserMessage,
}

impl CommandEnding {
    /// `was_stopped` says that lev has asked for the end.
    pub fn of(exit: ProcessExit, timeout_secs: Option<f64>, was_stopped: bool) -> Self {
        match exit.ending {
            ProcessEnding::Exited(code) => Self::Exited { code, leftovers: exit.leftovers },
            ProcessEnding::Signalled(signal) => Self::Signalled(signal),
            ProcessEnding::TimedOut => Self::TimedOut { after_secs: timeout_secs },
            ProcessEnding::NotStarted(why) => Self::NotStarted(why),
            _ if was_stopped => Self::Cancelled,
            ProcessEnding::Stopped | ProcessEnding::Lost => Self::CutShort("it was ended from outside"),
            ProcessEnding::ShutDown => Self::CutShort("lev was stopped, and ended it"),
            ProcessEnding::Abandoned => Self::CutShort("it was ended because lev's daemon stayed away too long"),
            ProcessEnding::InputUnread => Self::CutShort("it was ended because it did not read its input"),
            ProcessEnding::OutputOverLimit => Self::CutShort("it was ended because it printed too much"),
        }
    }

    pub fn status(&self) -> CallStatus {
        match self {
            Self::Exited { code: 0, .. } | Self::Detached { .. } => CallStatus::Completed,
            Self::Exited { .. } | Self::Signalled(_) | Self::TimedOut { .. } | Self::NotStarted(_) => {
                CallStatus::Failed
            }
            Self::Cancelled => CallStatus::Cancelled,
            Self::CutShort(_) => CallStatus::OutcomeUnknown,
        }
    }

    pub(super) fn exit_code(&self) -> Option<i32> {
        if let Self::Exited { code, .. } = self { Some(*code) } else { None }
    }

    /// One line on it.
    pub fn summary(&self) -> String {
        match self {
            Self::Exited { code, leftovers: 0 } => format!("exit status {code}"),
            Self::Exited { code, leftovers } => {
                format!("exit status {code}; lev ended {} left in the background", counted(*leftovers, "program"))
            }
            Self::Signalled(signal) => format!("ended by signal {signal}"),
            Self::TimedOut { after_secs: Some(secs) } => format!("timed out after {secs} s and was ended"),
            Self::TimedOut { after_secs: None } => "timed out and was ended".into(),
            Self::NotStarted(why) => format!("cannot start the shell: {why}"),
            Self::Cancelled => "the user cancelled it".into(),
            Self::CutShort(why) => {
                format!("{why}. It may have done all, part or none of its work, so check before you repeat it")
            }
            Self::Detached { job, cause, .. } => {
                let lead = match cause {
                    DetachCause::AskedFor => "it runs",
                    DetachCause::WaitIsOver => "it has not ended yet, and goes on",
                    DetachCause::UserMessage => "the user has sent a message, so it goes on",
                };
                format!(
                    "{lead} as job {job}; read_job gives its new output or waits for it, and stop_job ends it, as does the end of your turn"
                )
            }
        }
    }
}

impl CommandResult {
    /// The result as the model sees it: a line on the ending, and then the output.
    pub fn to_call_result(&self) -> CallResult {
        let mut result = with_output(self.ending.status(), self.ending.summary(), &self.output);
        result.exit_code = self.ending.exit_code();
        result
    }
}

pub(super) fn with_output(status: CallStatus, mut first_line: String, output: &str) -> CallResult {
    if !output.is_empty() {
        first_line.push('\n');
        first_line.push_str(output);
    }
    CallResult::new(status, first_line)
}

/// Tells the model if the sandbox may have stopped a part of the command.
pub(super) fn add_sandbox_note(prepared: &PreparedCall, line: &str, has_failed: bool, output: &mut String) {
    let Some(confinement) = &prepared.sandbox else { return };
    if !confinement.may_have_stopped(line, output, has_failed) {
        return;
    }
    let limits = confinement.describe_limits(confinement.cell.is_some());
    let way_out = if prepared.may_leave_sandbox {
        "If it needs more, call shell again with `outside_sandbox: true` to ask the user."
    } else {
        "These limits cannot be lifted now, so work within them."
    };
    output.truncate(output.trim_end_matches('\n').len());
    if !output.is_empty() {
        output.push('\n');
    }
    *output += &format!("[This command ran in a sandbox, which may be why it failed. {limits} {way_out}]");
}
