//! A run's result: the submitted output, else the last reply.

use std::sync::Arc;

use lev_blueprint::tools::SUBMIT_OUTPUT;
use lev_protocol::{OutputInfo, OutputSpec};
use serde::{Deserialize, Serialize};

use crate::{Event, Reply, Run, Stop};

/// What a run has to show for its work. It folds events by itself, so that a run's files can be rebuilt without its
/// blueprint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outputs {
    stage: String,
    last_reply: String,
    /// The last reply stops short, so the next one goes on from it.
    is_cut: bool,
    /// The last reply of a turn that came after the one with the submission.
    later_reply: Option<String>,
    has_submitted_in_turn: bool,
    result: Option<(Arc<str>, OutputInfo)>,
}

impl Outputs {
    pub fn apply(&mut self, event: &Event, at_ms: i64) {
        if let Event::StageEntered { stage, .. } = event {
            self.stage.clone_from(stage);
        } else if let Event::ReplyReceived { reply, .. } = event {
            self.add_reply(reply);
        } else if let Event::OutputSubmitted { text, format, artifacts } = event {
            let info = OutputInfo { format: format.clone(), artifacts: artifacts.clone(), ..self.info(at_ms, true) };
            self.result = Some((text.as_str().into(), info));
            self.later_reply = None;
            self.has_submitted_in_turn = true;
        } else if let Event::DocumentEdited { text } = event {
            self.last_reply.clone_from(text);
        } else if let Event::TurnEnded { .. } = event {
            self.end_turn(at_ms);
        }
    }

    fn add_reply(&mut self, reply: &Reply) {
        let text = reply.text();
        let continues = self.is_cut;
        self.is_cut = matches!(reply.stop, Stop::MaxTokens | Stop::Cancelled) && !text.is_empty();
        if continues {
            self.last_reply.push_str(&text);
        } else if !text.trim().is_empty() {
            self.last_reply = text;
        }
    }

    fn end_turn(&mut self, at_ms: i64) {
        let last_reply = std::mem::take(&mut self.last_reply);
        if !last_reply.is_empty() {
            if !self.is_submitted() {
                self.result = Some((last_reply.into(), self.info(at_ms, false)));
            } else if !self.has_submitted_in_turn {
                self.later_reply = Some(last_reply);
            }
        }
        self.is_cut = false;
        self.has_submitted_in_turn = false;
    }

    fn info(&self, at_ms: i64, submitted: bool) -> OutputInfo {
        OutputInfo {
            stage: self.stage.clone(),
            submitted_at: at_ms / 1000,
            submitted,
            truncated: !submitted && self.is_cut,
            format: None,
            artifacts: Vec::new(),
        }
    }

    pub fn text(&self) -> Option<Arc<str>> {
        self.result.as_ref().map(|(text, _)| Arc::clone(text))
    }

    /// What the latest turn has to show: its submission, else its reply.
    pub(crate) fn latest(&self) -> Option<String> {
        self.later_reply.clone().or_else(|| self.text().map(|text| text.to_string()))
    }

    pub(crate) fn described(&self) -> Option<OutputInfo> {
        self.result.as_ref().map(|(_, info)| info.clone())
    }

    pub(crate) fn is_submitted(&self) -> bool {
        self.result.as_ref().is_some_and(|(_, info)| info.submitted)
    }
}

impl Run {
    /// What the output must look like: the flags over the stage's wishes, and those over the agent's.
    pub fn output_spec(&self) -> OutputSpec {
        let of_blueprint = self.stage().output.over(&self.blueprint().agent.output);
        self.launch().output.over(&of_blueprint)
    }

    /// Whether the `--output-*` flags ask for a submission from an agent that makes none. Its last stage then has to.
    pub(crate) fn caller_wants_output(&self) -> bool {
        !self.launch().output.is_empty()
            && !self.blueprint().stages.values().any(|stage| stage.offers(SUBMIT_OUTPUT))
            && self.blueprint().may_end_at(self.stage_index())
    }

    pub(crate) fn requires_output(&self) -> bool {
        self.stage().require_output || self.caller_wants_output()
    }
}
