//! Who has made a request, and what they may ask.
//!
//! Invariant: a command of a run cannot answer a request, and cannot get more done through another run than its own
//! run may do. A command can leave its process tree through the user's own services, so this stops accidents, not
//! attacks.

use lev_process::Supervisors;
use lev_protocol::{Error, ErrorCode, RunId};

use super::runs::StoredRuns;

/// The process from which a request comes.
pub(crate) enum Requester {
    User,
    /// A descendant of one of this run's commands.
    Agent(RunId),
    /// An MCP server, which serves many runs, or a process that was gone before it could be traced.
    Untraced,
}

/// The refusal of something that only the user may do.
pub(crate) fn forbidden(message: String) -> Error {
    Error::new(ErrorCode::Forbidden, message).with_hint("a person can do this from their own terminal")
}

impl Requester {
    /// Traces a process up to the run whose command started it.
    pub fn of_process(supervisors: &Supervisors, pid: Option<i32>) -> Self {
        match pid.map(u32::try_from) {
            // It is outside our namespace, which no descendant is.
            Some(Ok(0)) => Self::User,
            Some(Ok(pid)) => match supervisors.run_of(pid) {
                Ok(None) => Self::User,
                Ok(Some(run)) => Self::Agent(run),
                Err(_) => Self::Untraced,
            },
            Some(Err(_)) | None => Self::Untraced,
        }
    }

    pub fn is_user(&self) -> bool {
        matches!(self, Self::User)
    }

    /// The run that the requester acts for, or `None` for the user. `action` completes "cannot ..." in the refusal.
    pub fn acting_run(&self, action: &str) -> Result<Option<&RunId>, Error> {
        match self {
            Self::User => Ok(None),
            Self::Agent(run) => Ok(Some(run)),
            Self::Untraced => {
                Err(forbidden(format!("an MCP server, or a process that exits before the reply, cannot {action}")))
            }
        }
    }

    pub fn require_user(&self, action: &str) -> Result<(), Error> {
        match self.acting_run(action)? {
            None => Ok(()),
            Some(run) => Err(forbidden(format!("a command of run {run} cannot {action}"))),
        }
    }

    /// An agent may steer only the runs below its own. Returns that agent's run, or `None` for the user.
    pub async fn require_authority(&self, runs: &StoredRuns, target: &RunId) -> Result<Option<&RunId>, Error> {
        let Some(run) = self.acting_run("steer a run")? else { return Ok(None) };
        if runs.load(target).await?.launch().ancestors.contains(run) {
            return Ok(Some(run));
        }
        Err(forbidden(format!("a command of run {run} can steer only runs that it started, and {target} is not one")))
    }
}
