//! Announces tool calls to the client and keeps them up to date.
//!
//! Of a descendant's calls, only those that ask are shown.
//!
//! Invariant: a call that was announced gets a final status before its turn's result.

use std::time::Duration;

use agent_client_protocol_schema::v1::SessionUpdate;
use lev_client::transcript::{CallKey, CallUpdate, CommandText, ToolCall, Transcript};
use lev_protocol::{Answer, CallKind, CallPreview, CallResult, CallStatus, Interaction, InteractionKind, Settlement};
use serde_json::Value;
use tokio::time::Instant;

use super::Renderer;
use crate::escapes::{self, EscapeFilter};
use crate::host::Host;
use crate::tool_calls;
use crate::wording::sentence;

/// Without a terminal, each update replaces the call's content, so updates are short and not too frequent.
const OUTPUT_TAIL_BYTES: usize = 4000;
const OUTPUT_EVERY: Duration = Duration::from_millis(100);

/// How an unfinished call is shown in the client.
pub(super) struct CallDisplay {
    preview: CallPreview,
    /// They are sent only with the call's first announcement.
    arguments: Option<Value>,
    /// The client has been told of the call, and has not been told that it failed.
    is_announced: bool,
    has_terminal: bool,
    /// It keeps colours if the call has a terminal.
    filter: EscapeFilter,
    /// The end of the output so far.
    tail: String,
}

impl CallDisplay {
    fn new(host: &Host, preview: CallPreview, arguments: Option<Value>) -> Self {
        let has_terminal = host.shows_terminals && preview.kind == CallKind::Execute;
        let filter = if has_terminal { EscapeFilter::keeping_colours() } else { EscapeFilter::default() };
        Self { preview, arguments, is_announced: false, has_terminal, filter, tail: String::new() }
    }
}

/// A call with output that has not been sent, and when to send it.
pub(super) struct DueOutput {
    call: CallKey,
    at: Instant,
}

/// The call that an approval is about, with a title that says whose it is.
pub(crate) fn approval_subject(transcript: &Transcript, request: &Interaction) -> (CallKey, CallPreview) {
    let mut preview = request.preview.clone();
    if request.is_about_trust() {
        // It is no command, so it gets no terminal.
        preview.kind = CallKind::Other;
    }
    if let Some(child) = transcript.child_name(&request.run_id) {
        preview.title = format!("{child}: {}", preview.title);
    }
    (transcript.key_of_request(request), preview)
}

fn is_question(call: &ToolCall) -> bool {
    call.tool.starts_with("ask_user_") || matches!(&*call.tool, "present_for_review" | "edit_document")
}

impl Renderer {
    /// Announces a call of the root, if this update is the time for it.
    pub(super) async fn announce_own_call(&mut self, update: &CallUpdate) {
        let is_known = self.calls.contains_key(update.key());
        match update {
            // A question may end the turn, so it must not leave a call open.
            CallUpdate::Proposed(call) | CallUpdate::Finished { call, .. } if is_question(call) => {}
            CallUpdate::Proposed(call) => {
                let arguments = if is_known { None } else { call.arguments().cloned() };
                self.announce(call.key.clone(), call.preview.clone().unwrap_or_default(), arguments).await;
            }
            // A call that was never proposed is worth showing only if it failed.
            CallUpdate::Finished { call, result } if !is_known && result.status != CallStatus::Completed => {
                let preview = tool_calls::preview_of_invalid(&call.tool, call.arguments());
                self.announce(call.key.clone(), preview, call.arguments().cloned()).await;
            }
            CallUpdate::Dispatched { .. }
            | CallUpdate::Started(_)
            | CallUpdate::Output { .. }
            | CallUpdate::Finished { .. } => {}
        }
    }

    /// Announces the call that an approval is about, unless the client has it already.
    pub(super) async fn announce_approval(&mut self, transcript: &Transcript, request: &Interaction) {
        let (call, preview) = approval_subject(transcript, request);
        if request.kind == InteractionKind::ToolApproval && !self.calls.contains_key(&call) {
            self.announce(call, preview, Some(request.arguments.clone())).await;
        }
    }

    async fn announce(&mut self, call: CallKey, preview: CallPreview, arguments: Option<Value>) {
        self.calls.insert(call, CallDisplay::new(&self.host, preview, arguments));
        self.show_open_calls().await;
    }

    /// Announces the calls under way that the client does not know, as after a resume.
    pub async fn show_open_calls(&mut self) {
        if self.sender.is_muted {
            return;
        }
        for (call, display) in self.calls.iter_mut().filter(|(_, display)| !display.is_announced) {
            display.is_announced = true;
            let mut proposed = tool_calls::proposed(&self.host, call, &display.preview, display.arguments.take());
            if self.host.is_gas_city() {
                // It would print a large change whole.
                proposed.content.clear();
            }
            if display.has_terminal {
                proposed = tool_calls::with_terminal(proposed);
            }
            let line = tool_calls::line_of_call(&proposed);
            self.sender.update_with_line(SessionUpdate::ToolCall(proposed), Some(&line)).await;
        }
    }

    /// Passes on the progress of a call, if the client is shown that call.
    pub(super) async fn update_call(&mut self, update: &CallUpdate) {
        match update {
            CallUpdate::Started(call) if self.calls.contains_key(&call.key) => {
                self.sender.update(SessionUpdate::ToolCallUpdate(tool_calls::started(&call.key))).await;
            }
            CallUpdate::Output { key, text } => self.add_output(key, text).await,
            CallUpdate::Finished { call, result } => self.finish(&call.key, result).await,
            CallUpdate::Proposed(_) | CallUpdate::Dispatched { .. } | CallUpdate::Started(_) => {}
        }
    }

    async fn add_output(&mut self, call: &CallKey, text: &str) {
        // Gas City would add each update to its buffer, not replace the last.
        if self.host.is_gas_city() {
            return;
        }
        let Some(display) = self.calls.get_mut(call) else { return };
        let text = display.filter.push(text);
        display.tail.push_str(&text);
        let excess_bytes = display.tail.len().saturating_sub(OUTPUT_TAIL_BYTES);
        display.tail.drain(..display.tail.ceil_char_boundary(excess_bytes));

        if display.has_terminal {
            self.send_to_terminal(call, &text).await;
        } else if self.due_output.is_none() {
            self.due_output = Some(DueOutput { call: call.clone(), at: Instant::now() + OUTPUT_EVERY });
        }
    }

    async fn send_to_terminal(&mut self, call: &CallKey, mut text: &str) {
        while !text.is_empty() {
            let (piece, rest) = text.split_at(text.floor_char_boundary(OUTPUT_TAIL_BYTES));
            self.sender.update(SessionUpdate::ToolCallUpdate(tool_calls::terminal_output(call, piece))).await;
            text = rest;
        }
    }

    /// When [`Self::send_due_output`] is to be called.
    pub fn output_due_at(&self) -> Option<Instant> {
        self.due_output.as_ref().map(|due| due.at)
    }

    pub async fn send_due_output(&mut self) {
        if let Some(DueOutput { call, .. }) = self.due_output.take()
            && let Some(display) = self.calls.get(&call)
        {
            self.sender.update(SessionUpdate::ToolCallUpdate(tool_calls::output(&call, &display.tail))).await;
        }
    }

    /// A request to trust a project or to reach a host is shown as a call, and its answer is all the result there is.
    pub(super) async fn finish_without_call(&mut self, call: &CallKey, settlement: &Settlement) {
        let is_approved = matches!(settlement, Settlement::Answered { answer: Answer::Approve { .. }, .. });
        let status = if is_approved { CallStatus::Completed } else { CallStatus::Denied };
        self.finish(call, &CallResult::new(status, settlement.to_string())).await;
    }

    async fn finish(&mut self, call: &CallKey, result: &CallResult) {
        let Some(display) = self.calls.remove(call) else { return };
        self.due_output.take_if(|due| due.call == *call);
        let mut finished = tool_calls::finished(&self.host, call, display.preview.kind, result);
        if display.has_terminal {
            self.complete_terminal(call, display, result).await;
            finished = tool_calls::with_terminal_exit(finished, result.exit_code);
        }
        let line = tool_calls::line_of_result(&finished);
        self.sender.update_with_line(SessionUpdate::ToolCallUpdate(finished), line.as_deref()).await;
    }

    /// Writes what the terminal lacks: the output in a replay, and how the command ended if no exit code says so.
    async fn complete_terminal(&mut self, call: &CallKey, mut display: CallDisplay, result: &CallResult) {
        let CommandText { ending, output } = CommandText::of(result);
        if display.tail.is_empty() {
            display.tail = display.filter.push(output);
            self.send_to_terminal(call, &display.tail).await;
        }
        if result.exit_code.is_none() {
            let gap = if display.tail.is_empty() || display.tail.ends_with('\n') { "" } else { "\n" };
            self.send_to_terminal(call, &format!("{gap}{}", sentence(&escapes::plain(ending)))).await;
        }
    }

    /// Fails the announced calls, for a turn that ends here without the daemon's word on them.
    pub async fn fail_open_calls(&mut self, why: &str) {
        let announced = self.calls.iter().filter(|(_, display)| display.is_announced);
        let announced: Vec<_> = announced.map(|(call, display)| (call.clone(), display.preview.clone())).collect();
        for (call, preview) in announced {
            self.finish(&call, &CallResult::failed(why)).await;
            // The daemon still has it, so it is announced again if the run goes on.
            self.calls.insert(call, CallDisplay::new(&self.host, preview, None));
        }
        self.sender.flush().await;
    }
}
