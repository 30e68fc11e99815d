//! A stage's interaction points, at which a person judges its work.
//!
//! Invariant: neither a denial nor silence passes a required checkpoint.

use lev_blueprint::{InteractionPoint, Stage, Style, Unattended};
use lev_protocol::{Answer, CallPreview, EndReason, Error, Interaction, InteractionKind, RunMode};
use serde::{Deserialize, Serialize};

use crate::stages::end::Objection;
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
    pub(crate) fn have_begun(self) -> bool {
        self.passed > 0 || self.editing
    }

    /// A point whose document changes after its approval has to be passed again.
    pub(crate) fn after_a_write(self, stage: &Stage, region: &str) -> Self {
        let mut passed = stage.interaction_points.iter().take(self.passed);
        let changed = passed.position(|point| point.document_region.as_deref() == Some(region));
        changed.map_or(self, |passed| Self { passed, is_stale: true, ..Self::default() })
    }

    fn pass(self) -> Event {
        Event::CheckpointsMoved(Self { passed: self.passed + 1, ..Self::default() })
    }

    fn next_round(self) -> Event {
        Event::CheckpointsMoved(Self { rounds: self.rounds + 1, editing: false, ..self })
    }
}

fn is_required(point: &InteractionPoint) -> bool {
    point.required.unwrap_or(true)
}

fn keep_document(point: &InteractionPoint, text: &str) -> Vec<Event> {
    let region = point.document_region.clone().filter(|_| !text.trim().is_empty());
    region.map(|region| Event::DocumentKept { region, text: text.to_owned() }).into_iter().collect()
}

impl Run {
    fn point(&self) -> Option<&InteractionPoint> {
        self.stage().interaction_points.get(self.visit.checkpoints.passed)
    }

    pub(crate) fn next_checkpoint(&self, tick: Tick) -> Option<Vec<Event>> {
        let (point, progress, document) = (self.point()?, self.visit.checkpoints, &self.visit.document);
        if let Some(view) =
            point.document_region.as_ref().filter(|_| progress.is_stale).and_then(|it| self.any_view(it))
        {
            let current = Event::DocumentEdited { text: self.content_of(view) };
            return Some(vec![current, Event::CheckpointsMoved(Checkpoints { is_stale: false, ..progress })]);
        }
        let mut events = keep_document(point, document);
        let skipped = match point.unattended {
            Unattended::AutoApprove if self.mode == RunMode::Yolo => Some("this run is unattended".to_owned()),
            _ => (progress.rounds >= MAX_ROUNDS).then(|| format!("it has had its {MAX_ROUNDS} rounds")),
        };
        if let Some(why) = skipped {
            let text = format!("checkpoint `{}` is passed unasked, because {why}", point.name);
            return Some([events, vec![Event::Noticed { text }, progress.pass()]].concat());
        }
        let (kind, prompt) = match point.style {
            _ if progress.editing => (InteractionKind::EditText, "Edit the text"),
            Style::FreeText => (InteractionKind::FreeText, &*point.prompt),
            Style::MultipleChoice => (InteractionKind::MultipleChoice, &*point.prompt),
            Style::Confirm => (InteractionKind::Confirm, &*point.prompt),
        };
        let preview = CallPreview { title: point.name.clone(), ..CallPreview::default() };
        events.push(Event::RequestOpened(Box::new(Interaction {
            options: if kind == InteractionKind::MultipleChoice { point.options.clone() } else { Vec::new() },
            body: Some(document.clone()).filter(|text| progress.editing || !text.trim().is_empty()),
            optional: progress.editing || (!is_required(point) && kind != InteractionKind::Confirm),
            ..self.request(None, kind, prompt.to_owned(), &preview, tick)
        })));
        Some(events)
    }

    /// What follows from an answer to the open checkpoint.
    pub(crate) fn judge_checkpoint(&self, request: &Interaction, answer: &Answer) -> Result<Vec<Event>, Error> {
        let (Some(point), progress) = (self.point(), self.visit.checkpoints) else { return Ok(Vec::new()) };
        let said = match answer {
            Answer::Approve { .. } if request.kind == InteractionKind::FreeText => return Ok(vec![progress.pass()]),
            Answer::Deny { feedback: Some(feedback), .. } if !feedback.trim().is_empty() => {
                let text = format!("The user wants changes before this goes on: {feedback}");
                return Ok(vec![
                    Event::CheckpointsMoved(Checkpoints { editing: false, ..progress }),
                    Objection::User.raise(&text),
                ]);
            }
            Answer::Deny { .. } if progress.editing => {
                return Ok(vec![Event::CheckpointsMoved(Checkpoints { editing: false, ..progress })]);
            }
            Answer::Deny { .. } if request.optional => return Ok(vec![progress.pass()]),
            Answer::Deny { .. } => "no".to_owned(),
            _ => crate::calls::answers::result_of(request, answer)?.map(|result| result.text).unwrap_or_default(),
        };
        if progress.editing {
            return Ok([self.take_edit(point, said), vec![progress.next_round()]].concat());
        }
        let is_said = |option: &String| option.trim().to_lowercase() == said.trim().to_lowercase();
        let is_refused = matches!(answer, Answer::Deny { .. }) || (point.style == Style::Confirm && said == "no");
        Ok(if let Some((_, directive)) = point.directives.iter().find(|(option, _)| is_said(option)) {
            vec![progress.next_round(), Objection::User.raise(directive)]
        } else if point.edit_options.iter().any(is_said) {
            vec![Event::CheckpointsMoved(Checkpoints { editing: true, ..progress })]
        } else if is_refused || point.abort_options.iter().any(is_said) {
            let text = format!("the user stopped the run at checkpoint `{}`", point.name);
            vec![Event::Noticed { text }, Event::CancelRequested]
        } else {
            let text = format!("[System] The user was asked: {}\nTheir answer: {said}", point.prompt.trim());
            vec![Event::Noted { text }, progress.pass()]
        })
    }

    fn take_edit(&self, point: &InteractionPoint, text: String) -> Vec<Event> {
        if text == self.visit.document {
            return Vec::new();
        }
        let note = match &point.document_region {
            Some(region) => {
                format!("[System] The user has edited your text. The region `{region}` holds their version.")
            }
            None => format!("[System] The user has edited your text. It now reads:\n{text}"),
        };
        [keep_document(point, &text), vec![Event::DocumentEdited { text }, Event::Noted { text: note }]].concat()
    }

    pub(crate) fn expire_checkpoint(&self) -> Vec<Event> {
        match self.point() {
            Some(point) if is_required(point) => {
                let error = format!("no one answered checkpoint `{}` in time; a message continues the run", point.name);
                self.end(EndReason::Failed, Some(error))
            }
            _ => vec![self.visit.checkpoints.pass()],
        }
    }
}
