//! A stage's interaction points, at which a person judges its work.
//!
//! Invariant: neither a denial nor silence passes a required checkpoint.

use lev_blueprint::{InteractionPoint, Stage, Style, Unattended};
use lev_protocol::{Answer, EndReason, Error, Interaction, InteractionKind, RunMode};
use serde::{Deserialize, Serialize};

use super::objections::Objection;
use crate::calls::answers::{is_same_option, result_of};
use crate::calls::schedule::titled;
use crate::{Event, Run, Tick};

/// How often one point is asked.
const MAX_ROUNDS: u32 = 4;

/// How far a visit has come through its points.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoints {
    passed: usize,
    /// The directives and edits that the next point has had.
    rounds: u32,
    /// The user has chosen to edit the text, and has yet to.
    editing: bool,
    /// The model has changed the next point's region since the point was passed.
    #[serde(default)]
    is_stale: bool,
}

impl Checkpoints {
    pub(super) fn have_begun(self) -> bool {
        self.passed > 0 || self.editing
    }

    /// A point whose document changes after its approval has to be passed again.
    pub(super) fn after_a_write(self, stage: &Stage, region: &str) -> Self {
        let mut passed = stage.interaction_points.iter().take(self.passed);
        match passed.position(|point| point.document_region.as_deref() == Some(region)) {
            Some(changed) => Self { passed: changed, is_stale: true, ..Self::default() },
            None => self,
        }
    }

    fn pass(self) -> Event {
        Event::CheckpointsMoved(Self { passed: self.passed + 1, ..Self::default() })
    }

    fn with_editing(self, editing: bool) -> Event {
        Event::CheckpointsMoved(Self { editing, ..self })
    }

    fn next_round(self) -> Event {
        Event::CheckpointsMoved(Self { rounds: self.rounds + 1, editing: false, ..self })
    }
}

fn is_required(point: &InteractionPoint) -> bool {
    point.required.unwrap_or(true)
}

/// Puts the text into the point's region, if it has one and there is any text.
fn keep_document(point: &InteractionPoint, text: &str) -> Vec<Event> {
    match &point.document_region {
        Some(region) if !text.trim().is_empty() => {
            vec![Event::DocumentKept { region: region.clone(), text: text.to_owned() }]
        }
        Some(_) | None => Vec::new(),
    }
}

impl Run {
    fn checkpoints(&self) -> Checkpoints {
        self.stages().visit.checkpoints
    }

    /// The first of the stage's points that has not been passed.
    fn next_point(&self) -> Option<&InteractionPoint> {
        self.stage().interaction_points.get(self.checkpoints().passed)
    }

    /// Asks at the next point or passes it. `None` means that all are passed.
    pub(super) fn next_checkpoint(&self, tick: Tick) -> Option<Vec<Event>> {
        let point = self.next_point()?;
        let progress = self.checkpoints();
        if progress.is_stale
            && let Some(region) = &point.document_region
            && let Some(view) = self.any_view(region)
        {
            let current = Event::DocumentEdited { text: self.content_of(view) };
            return Some(vec![current, Event::CheckpointsMoved(Checkpoints { is_stale: false, ..progress })]);
        }

        let mut events = keep_document(point, &self.stages().visit.document);
        if let Some(why) = self.reason_to_skip(point) {
            events
                .push(Event::Noticed { text: format!("checkpoint `{}` is passed unasked, because {why}", point.name) });
            events.push(progress.pass());
        } else {
            events.push(Event::RequestOpened(Box::new(self.checkpoint_request(point, tick))));
        }
        Some(events)
    }

    fn reason_to_skip(&self, point: &InteractionPoint) -> Option<String> {
        if matches!(point.unattended, Unattended::AutoApprove) && self.mode() == RunMode::Yolo {
            return Some("this run is unattended".to_owned());
        }
        if self.checkpoints().rounds >= MAX_ROUNDS {
            return Some(format!("it has had its {MAX_ROUNDS} rounds"));
        }
        None
    }

    fn checkpoint_request(&self, point: &InteractionPoint, tick: Tick) -> Interaction {
        let document = &self.stages().visit.document;
        let preview = titled(&point.name);
        if self.checkpoints().editing {
            let mut request = self.new_request(None, InteractionKind::EditText, "Edit the text".into(), &preview, tick);
            request.body = Some(document.clone());
            request.optional = true;
            return request;
        }

        let kind = match point.style {
            Style::FreeText => InteractionKind::FreeText,
            Style::MultipleChoice => InteractionKind::MultipleChoice,
            Style::Confirm => InteractionKind::Confirm,
        };
        let mut request = self.new_request(None, kind, point.prompt.clone(), &preview, tick);
        request.optional = !is_required(point) && kind != InteractionKind::Confirm;
        if kind == InteractionKind::MultipleChoice {
            request.options.clone_from(&point.options);
        }
        if !document.trim().is_empty() {
            request.body = Some(document.clone());
        }
        request
    }

    /// What follows from an answer to the open checkpoint.
    pub(crate) fn answer_checkpoint(&self, request: &Interaction, answer: &Answer) -> Result<Vec<Event>, Error> {
        let Some(point) = self.next_point() else { return Ok(Vec::new()) };
        let progress = self.checkpoints();
        let events = match answer {
            Answer::Approve { .. } if request.kind == InteractionKind::FreeText => vec![progress.pass()],
            Answer::Deny { feedback: Some(feedback), .. } if !feedback.trim().is_empty() => {
                let text = format!("The user wants changes before this goes on: {feedback}");
                vec![progress.with_editing(false), Objection::User.raise(&text)]
            }
            Answer::Deny { .. } if progress.editing => vec![progress.with_editing(false)],
            Answer::Deny { .. } if request.optional => vec![progress.pass()],
            Answer::Deny { .. } => self.follow_answer(point, "no", true),
            Answer::Approve { .. } | Answer::Choice { .. } | Answer::Text { .. } | Answer::Result { .. } => {
                let said = result_of(request, answer)?.map(|result| result.text).unwrap_or_default();
                if progress.editing {
                    self.take_edit(point, said)
                } else {
                    let is_refusal = point.style == Style::Confirm && said == "no";
                    self.follow_answer(point, &said, is_refusal)
                }
            }
        };
        Ok(events)
    }

    /// Does what the blueprint ties to the option that the user has chosen.
    fn follow_answer(&self, point: &InteractionPoint, said: &str, is_refusal: bool) -> Vec<Event> {
        let progress = self.checkpoints();
        let is_chosen = |option: &String| is_same_option(option, said);
        if let Some((_, directive)) = point.directives.iter().find(|(option, _)| is_chosen(option)) {
            return vec![progress.next_round(), Objection::User.raise(directive)];
        }
        if point.edit_options.iter().any(is_chosen) {
            return vec![progress.with_editing(true)];
        }
        if is_refusal || point.abort_options.iter().any(is_chosen) {
            let text = format!("the user stopped the run at checkpoint `{}`", point.name);
            return vec![Event::Noticed { text }, Event::CancelRequested];
        }
        let text = format!("[System] The user was asked: {}\nTheir answer: {said}", point.prompt.trim());
        vec![Event::Noted { text }, progress.pass()]
    }

    /// Keeps the user's version of the text, and asks at the same point again.
    fn take_edit(&self, point: &InteractionPoint, text: String) -> Vec<Event> {
        let mut events = Vec::new();
        if text != self.stages().visit.document {
            let note = match &point.document_region {
                Some(region) => {
                    format!("[System] The user has edited your text. The region `{region}` holds their version.")
                }
                None => format!("[System] The user has edited your text. It now reads:\n{text}"),
            };
            events.extend(keep_document(point, &text));
            events.push(Event::DocumentEdited { text });
            events.push(Event::Noted { text: note });
        }
        events.push(self.checkpoints().next_round());
        events
    }

    /// What follows when no one has answered the open checkpoint in time.
    pub(crate) fn expire_checkpoint(&self) -> Vec<Event> {
        match self.next_point() {
            Some(point) if is_required(point) => {
                let error = format!("no one answered checkpoint `{}` in time; a message continues the run", point.name);
                self.end(EndReason::Failed, Some(error))
            }
            Some(_) | None => vec![self.checkpoints().pass()],
        }
    }
}
