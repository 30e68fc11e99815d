//! Renders the updates of a transcript as session updates.

mod calls;

use std::collections::BTreeMap;

use agent_client_protocol_schema::v1::{self as acp, SessionUpdate};
use lev_client::transcript::{
    CallKey, Milestone, Summary, TextPiece, Transcript, TranscriptUpdate, UsageUpdate, Voice,
};
use lev_protocol::text::{inert, title_of};
use lev_protocol::{MessageId, PlanStep, Prompt, RunId, RunStatus, StepStatus, Waiting};

use crate::host::Host;
use crate::prompt::{self, MessagePart};
use crate::update_sender::{ChunkKind, UpdateSender};
use crate::wire::{Peer, fit};
pub(crate) use calls::approval_subject;
use calls::{CallDisplay, DueOutput};

/// A plan has at most 100 steps.
const MAX_STEP_BYTES: usize = 500;
const FIRST_MESSAGE: MessageId = MessageId(1);

/// Shows a run tree to the client, and keeps track of what the client has on display.
pub(crate) struct Renderer {
    pub sender: UpdateSender,
    /// The user has asked for a summary, so the next one is shown whole.
    pub awaits_summary: bool,
    host: Host,
    /// The unfinished calls that the client is shown.
    calls: BTreeMap<CallKey, CallDisplay>,
    due_output: Option<DueOutput>,
}

impl Renderer {
    pub fn new(root: &RunId, peer: &Peer, host: &Host) -> Self {
        Self {
            sender: UpdateSender::new(root.clone(), peer.clone(), host),
            awaits_summary: false,
            host: host.clone(),
            calls: BTreeMap::new(),
            due_output: None,
        }
    }

    pub async fn render(&mut self, transcript: &Transcript, update: &TranscriptUpdate) {
        match update {
            TranscriptUpdate::MessageQueued { message: FIRST_MESSAGE, prompt } if !prompt.is_blank() => {
                let title = acp::SessionInfoUpdate::new().title(inert(&title_of(&prompt.text)).into_owned());
                self.sender.update(SessionUpdate::SessionInfoUpdate(title)).await;
            }
            TranscriptUpdate::Text(piece) => self.show_text(piece).await,
            TranscriptUpdate::ReplyCompleted(_) => self.sender.flush().await,
            TranscriptUpdate::Call(update) => {
                self.announce_own_call(update).await;
                self.update_call(update).await;
            }
            TranscriptUpdate::ChildCall(update) => self.update_call(update).await,
            TranscriptUpdate::RequestOpened(request) => self.announce_approval(transcript, request).await,
            TranscriptUpdate::RequestSettled { request, settlement } if !request.has_call() => {
                self.finish_without_call(&transcript.key_of_request(request), settlement).await;
            }
            TranscriptUpdate::OutputSubmitted(output) => self.sender.say(&output.text).await,
            TranscriptUpdate::Milestone(Milestone::Step(line) | Milestone::Setback(line)) => {
                self.sender.say(&format!("[{line}]")).await;
            }
            TranscriptUpdate::Summarised(summary) => self.show_summary(summary).await,
            TranscriptUpdate::StatusChanged {
                status: RunStatus::Running,
                waiting_on: Some(Waiting { detail: Some(why), .. }),
            } => self.sender.say(&format!("[{why}; trying again]")).await,
            TranscriptUpdate::PlanUpdated(steps) => {
                let plan = acp::Plan::new(steps.iter().map(plan_entry).collect());
                self.sender.update(SessionUpdate::Plan(plan)).await;
            }
            TranscriptUpdate::Notice(text) => self.sender.say(text).await,
            TranscriptUpdate::Usage(UsageUpdate::Context { used_tokens, window_tokens }) => {
                let usage = acp::UsageUpdate::new(*used_tokens, *window_tokens);
                self.sender.update(SessionUpdate::UsageUpdate(usage)).await;
            }
            TranscriptUpdate::TurnEnded(_) => self.awaits_summary = false,
            TranscriptUpdate::MessageQueued { .. }
            | TranscriptUpdate::MessageDelivered(_)
            | TranscriptUpdate::MessageRejected(_)
            | TranscriptUpdate::ReplyAbandoned { .. }
            | TranscriptUpdate::RequestSettled { .. }
            | TranscriptUpdate::Stage(_)
            | TranscriptUpdate::ChildSpawned { .. }
            | TranscriptUpdate::StatusChanged { .. }
            | TranscriptUpdate::ModelChosen { .. }
            | TranscriptUpdate::ModeChanged(_)
            | TranscriptUpdate::Usage(_) => {}
        }
    }

    /// Shows a message that this client has not just sent.
    pub async fn show_message(&mut self, message: &Prompt) {
        for piece in prompt::as_typed(&message.text) {
            match piece {
                MessagePart::Text(text) => self.sender.text(ChunkKind::User, text).await,
                MessagePart::Mention(uri) => {
                    let link = acp::ResourceLink::new(title_of(uri), uri);
                    let chunk = acp::ContentChunk::new(acp::ContentBlock::ResourceLink(link));
                    self.sender.update(SessionUpdate::UserMessageChunk(chunk)).await;
                }
            }
        }
        self.sender.text(ChunkKind::User, &"\n[image]".repeat(message.images.len())).await;
    }

    async fn show_text(&mut self, piece: &TextPiece) {
        let kind = match piece.voice {
            Voice::Text => ChunkKind::Agent,
            // A retry that has no thinking needs no word on the thinking that was cut off.
            Voice::Thinking if piece.text.is_empty() => return,
            Voice::Thinking => ChunkKind::Thought,
        };
        if piece.is_restart {
            self.sender.text(kind, &format!("\n\n[that was cut off, and starts again]\n\n{}", piece.text)).await;
        } else {
            self.sender.text(kind, &piece.text).await;
        }
    }

    async fn show_summary(&mut self, summary: &Summary) {
        let mut text = format!("[summarised {}]", summary.region);
        if summary.is_the_turn || self.awaits_summary {
            text += &format!("\n\n{}", summary.text);
        }
        if summary.region == "conversation" {
            self.awaits_summary = false;
        }
        self.sender.say(&text).await;
    }
}

fn plan_entry(step: &PlanStep) -> acp::PlanEntry {
    let status = match step.status {
        StepStatus::Pending => acp::PlanEntryStatus::Pending,
        StepStatus::InProgress => acp::PlanEntryStatus::InProgress,
        StepStatus::Completed => acp::PlanEntryStatus::Completed,
    };
    acp::PlanEntry::new(fit(&step.content, MAX_STEP_BYTES), acp::PlanEntryPriority::Medium, status)
}
