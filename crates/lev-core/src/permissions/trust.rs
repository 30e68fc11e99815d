//! Whether the project that a blueprint came with may act, and the request that asks the user.
//!
//! Invariant: until it is trusted, none of its seed commands, seed tools, scripts and servers runs, and only those of
//! its policies hold that restrict.

use std::path::Path;

use lev_blueprint::Script;
use lev_protocol::text::revealed;
use lev_protocol::{Answer, CallKind, CallPreview, Interaction, InteractionKind, RunMode, Settlement};
use serde::{Deserialize, Serialize};

use crate::run::Phase;
use crate::{Event, Run, Tick};

/// Where a project stands in one turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProjectTrust {
    Granted,
    Declined,
    /// The user has yet to answer for what it brings: `shown`, which `digest` stands for.
    Undecided {
        digest: String,
        shown: String,
    },
}

/// How the request of this turn was settled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrustAnswer {
    pub digest: String,
    pub is_trusted: bool,
}

impl Run {
    /// Whether the blueprint's acts wait for the user's word.
    pub fn needs_trust(&self) -> bool {
        self.launch.from_project && !self.launch.is_named_by_user && self.mode != RunMode::Yolo
    }

    pub fn is_distrusted(&self) -> bool {
        self.turn.settings.trust.as_ref().is_some_and(|trust| *trust != ProjectTrust::Granted)
    }

    /// The answer that was given in the turn that is under way.
    pub fn trust_answer(&self) -> Option<&TrustAnswer> {
        if self.is_between_turns() { None } else { self.turn.trust_answer.as_ref() }
    }

    /// Whether seeds that were held back at the spawn have yet to run.
    pub fn owes_seeds(&self) -> bool {
        self.owes_seeds
    }

    /// The scripts that lie beside the blueprint, and not in the user's home.
    pub fn own_scripts(&self) -> impl Iterator<Item = &Script> {
        let folder = Path::new(&self.launch.origin).with_file_name("tools");
        self.blueprint.scripts.iter().filter(move |script| Path::new(&script.origin).parent() == Some(&folder))
    }

    pub(crate) fn is_withheld(&self, tool: &str) -> bool {
        self.is_distrusted() && self.own_scripts().any(|script| script.name == tool)
    }

    /// Opens the request, if the turn cannot begin without it.
    pub(crate) fn ask_for_trust(&self, tick: Tick) -> Option<Vec<Event>> {
        let Some(ProjectTrust::Undecided { digest, shown }) = &self.turn.settings.trust else { return None };
        let blueprint = &self.launch.origin;
        let title = format!("Trust {blueprint}, which brings:\n\n{shown}");
        let preview = CallPreview { kind: CallKind::Execute, title, ..CallPreview::default() };
        let prompt = revealed(&preview.title).into_owned();
        let request = Interaction {
            tool: Interaction::TRUST_PROJECT.into(),
            arguments: serde_json::json!({ "blueprint": blueprint, "digest": digest }),
            caution: Some(
                "the answer is remembered until any of this changes; after a no, the run does without".into(),
            ),
            ..self.request(None, InteractionKind::ToolApproval, prompt, &preview, tick)
        };
        Some(vec![Event::RequestOpened(Box::new(request))])
    }

    /// The turn is opened again, now that it is known what the project may do.
    pub(crate) fn settle_trust(&mut self, settlement: &Settlement) {
        self.phase = Phase::Ready { retry: None };
        let Some(ProjectTrust::Undecided { digest, .. }) = &self.turn.settings.trust else { return };
        let is_trusted = matches!(settlement, Settlement::Answered { answer: Answer::Approve { .. }, .. });
        self.turn.trust_answer = Some(TrustAnswer { digest: digest.clone(), is_trusted });
        self.turn.settings.is_stale = true;
    }
}
