//! The command with which a project readies a new worktree. It is a job that the run's first turn waits for.
//!
//! Invariant: it starts at most once, and only if the user trusts it.

use std::path::PathBuf;

use lev_blueprint::tools::SHELL;
use lev_protocol::text::excerpt;
use lev_protocol::{CallId, Interaction};
use serde::{Deserialize, Serialize};

use super::KEPT_COMMAND_CHARS;
use crate::permissions::judge::not_permitted;
use crate::{Event, Need, ProjectTrust, Run, Step, Tick, TrustSubject};

/// Stands for the set-up command among a run's jobs. No call has this number.
pub const SETUP_JOB: CallId = CallId(0);

/// A project's set-up command, as it was when the worktree was made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorktreeSetup {
    /// The project's config, in the user's checkout.
    pub file: PathBuf,
    pub command: String,
}

impl Run {
    /// The step of a run whose worktree is not ready yet.
    pub(crate) fn setup_step(&self) -> Option<Step> {
        if self.jobs().is_setup_due {
            if self.rules().is_ruled_out(SHELL) {
                return Some(Step::Emit(skipped(&not_permitted(SHELL))));
            }
            return Some(Step::Need(Need::WorktreeSetup));
        }
        let is_running = self.jobs().running().any(|(job, _)| job == SETUP_JOB);
        if is_running { Some(Step::Wait) } else { None }
    }

    /// Starts the command, asks whether it is trusted, or goes on without it.
    pub(crate) fn admit_setup(&self, trust: Result<ProjectTrust, String>, tick: Tick) -> Vec<Event> {
        let Some(WorktreeSetup { file, command }) = self.launch().setup.as_deref() else { return Vec::new() };
        let file = file.display().to_string();
        match trust {
            Ok(ProjectTrust::Granted) => {
                let command = excerpt(command, KEPT_COMMAND_CHARS);
                vec![Event::JobStarted { job: SETUP_JOB, command, has_input: false, confined: true }]
            }
            Ok(ProjectTrust::Undecided { digest, shown }) => vec![self.trust_request(&file, &digest, &shown, tick)],
            Ok(ProjectTrust::Declined) => skipped(&format!("{file} is not trusted; `lev trust` changes that")),
            Err(why) => skipped(&why),
        }
    }

    /// Goes on without the command if `request`, which no one has answered, was about it.
    ///
    /// Silence is not remembered, and a turn keeps only its last word on trust. Were the command still due, this
    /// request and the one about the blueprint would bring each other back for ever.
    pub(crate) fn skip_unanswered_setup(&self, request: &Interaction) -> Vec<Event> {
        match (&self.launch().setup, TrustSubject::of(request)) {
            (Some(setup), Some(subject)) if subject.file == setup.file => {
                skipped(&format!("no one said in time whether {} is trusted", setup.file.display()))
            }
            _ => Vec::new(),
        }
    }
}

fn skipped(why: &str) -> Vec<Event> {
    vec![Event::Noticed { text: format!("the project's set-up command does not run: {why}") }, Event::SetupSkipped]
}
