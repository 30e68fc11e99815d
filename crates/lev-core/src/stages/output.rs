//! A run's result: the submitted output, else the last reply.

use std::sync::Arc;

use lev_protocol::OutputInfo;
use serde::{Deserialize, Serialize};

use crate::{Event, Stop};

/// Folds events by itself, so that a run's files can be rebuilt without its blueprint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outputs {
    stage: String,
    last_reply: String,
    /// The last reply stops short, so the next one goes on from it.
    cut: bool,
    /// The last reply of a turn that came after the one with the submission.
    afterword: Option<String>,
    has_just_submitted: bool,
    result: Option<(Arc<str>, OutputInfo)>,
}

impl Outputs {
    pub fn apply(&mut self, event: &Event, at_ms: i64) {
        if let Event::StageEntered { stage, .. } = event {
            self.stage.clone_from(stage);
        } else if let Event::ReplyReceived { reply, .. } = event {
            let text = reply.text();
            if self.cut {
                self.last_reply.push_str(&text);
            } else if !text.trim().is_empty() {
                self.last_reply = text;
            }
            self.cut = matches!(reply.stop, Stop::MaxTokens | Stop::Cancelled) && !reply.text().is_empty();
        } else if let Event::OutputSubmitted { text, format, artifacts } = event {
            let info = OutputInfo { format: format.clone(), artifacts: artifacts.clone(), ..self.info(at_ms, true) };
            self.result = Some((text.as_str().into(), info));
            (self.afterword, self.has_just_submitted) = (None, true);
        } else if let Event::DocumentEdited { text } = event {
            self.last_reply.clone_from(text);
        } else if let Event::TurnEnded { .. } = event {
            if !self.is_submitted() && !self.last_reply.is_empty() {
                self.result = Some((self.last_reply.as_str().into(), self.info(at_ms, false)));
            } else if !self.has_just_submitted && !self.last_reply.is_empty() {
                self.afterword = Some(self.last_reply.clone());
            }
            self.last_reply.clear();
            (self.cut, self.has_just_submitted) = (false, false);
        }
    }

    fn info(&self, at_ms: i64, submitted: bool) -> OutputInfo {
        OutputInfo {
            stage: self.stage.clone(),
            submitted_at: at_ms / 1000,
            submitted,
            truncated: !submitted && self.cut,
            format: None,
            artifacts: Vec::new(),
        }
    }

    pub fn text(&self) -> Option<Arc<str>> {
        self.result.as_ref().map(|(text, _)| Arc::clone(text))
    }

    /// What the latest turn has to show: its submission, else its reply.
    pub(crate) fn latest(&self) -> Option<String> {
        self.afterword.clone().or_else(|| self.text().map(|text| text.to_string()))
    }

    pub(crate) fn described(&self) -> Option<OutputInfo> {
        self.result.as_ref().map(|(_, info)| info.clone())
    }

    pub(crate) fn is_submitted(&self) -> bool {
        self.result.as_ref().is_some_and(|(_, info)| info.submitted)
    }
}
