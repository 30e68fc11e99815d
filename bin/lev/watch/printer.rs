//! Prints the updates of a transcript to a terminal, which cannot take text back.

use anstyle::Style;
use lev_client::transcript::{
    CallUpdate, CommandText, Ending, Milestone, TextPiece, ToolCall, Transcript, TranscriptUpdate, UsageUpdate, Voice,
    outcome_of, paused, question_of,
};
use lev_protocol::text::excerpt;
use lev_protocol::{
    CallResult, EndReason, Interaction, InteractionKind, PlanStep, RequestId, RunId, RunStatus, Settlement, StepStatus,
    Usage,
};

use crate::terminal::{self, BAD, BOLD, DIM, GOOD, NOTABLE, PLAIN};

const OUTPUT_INDENT: &str = "    ";
/// The end of a command's output that is shown when it was not seen live.
const REPLAYED_LINES: usize = 20;

/// What the unfinished last line on the screen holds.
#[derive(Clone, Copy, PartialEq)]
enum OpenLine {
    Reply,
    Thinking,
    Output,
    Prompt,
}

/// Writes to standard output, and starts a new line whenever another kind of text follows.
#[derive(Default)]
pub struct Printer {
    open_line: Option<OpenLine>,
    /// The request after which nothing else has been printed, so that its answer needs no question.
    last_shown: Option<RequestId>,
    /// The totals to print when the turn ends.
    usage: Usage,
    /// Whether the last message that was settled never reached the model.
    was_rejected: bool,
}

impl Printer {
    pub fn end_line(&mut self) {
        if self.open_line.take().is_some() {
            terminal::line("");
        }
    }

    pub fn prompt(&mut self, text: &str) {
        self.end_line();
        terminal::write(BOLD, text);
        self.open_line = Some(OpenLine::Prompt);
    }

    /// Takes note that the terminal has echoed a newline.
    pub fn line_was_typed(&mut self) {
        terminal::line_was_typed();
        self.open_line = None;
    }

    pub fn shows_prompt(&self) -> bool {
        self.open_line == Some(OpenLine::Prompt)
    }

    pub fn request_was_shown(&mut self, request: &Interaction) {
        self.last_shown = Some(request.id.clone());
    }

    pub fn line(&mut self, style: Style, text: &str) {
        self.last_shown = None;
        self.end_line();
        terminal::write(style, &format!("{}\n", text.replace('\n', "\n  ")));
    }

    pub fn print(&mut self, transcript: &Transcript, update: &TranscriptUpdate) {
        match update {
            TranscriptUpdate::MessageQueued { prompt, .. } if !prompt.is_blank() => {
                self.line(BOLD, &format!("> {}", prompt.text.trim()));
            }
            TranscriptUpdate::Text(piece) => self.print_text(piece),
            TranscriptUpdate::ReplyCompleted(_) => self.end_line(),
            TranscriptUpdate::ReplyAbandoned { reason, will_retry: true, .. } => {
                self.line(NOTABLE, &format!("{reason}; trying again"));
            }
            TranscriptUpdate::Call(CallUpdate::Started(call)) => self.print_heading(call),
            TranscriptUpdate::Call(CallUpdate::Output { text, .. }) => self.stream(OpenLine::Output, text),
            TranscriptUpdate::Call(CallUpdate::Finished { call, result }) => self.print_result(call, result),
            TranscriptUpdate::RequestSettled { request, settlement } => {
                self.print_settlement(transcript, request, settlement);
            }
            TranscriptUpdate::OutputSubmitted(output) => {
                self.end_line();
                terminal::document(&output.text);
            }
            TranscriptUpdate::Milestone(Milestone::Step(line)) => self.line(BOLD, &format!("◆ {line}")),
            TranscriptUpdate::Milestone(Milestone::Setback(line)) => {
                self.line(BAD, &format!("◆ {}", terminal::for_fleet(line)));
            }
            TranscriptUpdate::Summarised(summary) => self.line(DIM, &format!("◆ {}", summary.line())),
            TranscriptUpdate::StatusChanged { status: RunStatus::Paused, waiting_on } => {
                self.line(NOTABLE, &terminal::for_fleet(&paused(transcript.root(), waiting_on.as_ref())));
            }
            TranscriptUpdate::ModelChosen { model, .. } => self.line(DIM, &format!("model: {model}")),
            TranscriptUpdate::ModeChanged(mode) => self.line(NOTABLE, &format!("mode: {mode:?}").to_lowercase()),
            TranscriptUpdate::PlanUpdated(steps) => self.print_plan(steps),
            TranscriptUpdate::Notice(text) => self.line(NOTABLE, text),
            TranscriptUpdate::Usage(UsageUpdate::Tokens { total, .. }) => self.usage = *total,
            TranscriptUpdate::TurnEnded(ending) => self.print_ending(transcript.root(), ending),
            TranscriptUpdate::MessageDelivered(_) => self.was_rejected = false,
            TranscriptUpdate::MessageRejected(_) => self.was_rejected = true,
            TranscriptUpdate::MessageQueued { .. }
            | TranscriptUpdate::ReplyAbandoned { .. }
            | TranscriptUpdate::Call(CallUpdate::Proposed(_) | CallUpdate::Dispatched { .. })
            | TranscriptUpdate::ChildCall(_)
            | TranscriptUpdate::RequestOpened(_)
            | TranscriptUpdate::Stage(_)
            | TranscriptUpdate::ChildSpawned { .. }
            | TranscriptUpdate::StatusChanged { .. }
            | TranscriptUpdate::Usage(_) => {}
        }
    }

    fn print_settlement(&mut self, transcript: &Transcript, request: &Interaction, settlement: &Settlement) {
        let child = match transcript.child_name(&request.run_id) {
            Some(child) => format!("{child}: "),
            None => String::new(),
        };
        let is_for_a_person = request.kind != InteractionKind::ClientTool;
        if is_for_a_person && self.last_shown.as_ref() != Some(&request.id) {
            self.line(NOTABLE, &format!("? {child}{}", question_of(request)));
        }
        self.line(DIM, &format!("  {child}{}", outcome_of(request, settlement)));
    }

    fn stream(&mut self, kind: OpenLine, text: &str) {
        self.last_shown = None;
        let style = if kind == OpenLine::Reply { PLAIN } else { DIM };
        // A progress bar that redraws its line becomes one line for each state.
        for piece in text.replace("\r\n", "\n").replace('\r', "\n").split_inclusive('\n') {
            if self.open_line != Some(kind) {
                self.end_line();
                if kind == OpenLine::Output {
                    terminal::write(PLAIN, OUTPUT_INDENT);
                }
            }
            terminal::write(style, piece);
            self.open_line = if piece.ends_with('\n') { None } else { Some(kind) };
        }
    }

    fn print_text(&mut self, piece: &TextPiece) {
        match piece.voice {
            Voice::Text => {
                if piece.is_restart {
                    self.line(DIM, "(the reply starts again)");
                }
                self.stream(OpenLine::Reply, &piece.text);
            }
            // Thinking is shown only while the model is at it.
            Voice::Thinking if piece.is_streamed => self.stream(OpenLine::Thinking, &piece.text),
            Voice::Thinking => {}
        }
    }

    fn print_heading(&mut self, call: &ToolCall) {
        let heading = match call.title() {
            Some(command) if call.is_command() => format!("● $ {command}"),
            Some(title) => format!("● {title}"),
            None => format!("● {}", excerpt(&call.tool, 64)),
        };
        self.line(BOLD, &heading);
    }

    fn print_result(&mut self, call: &ToolCall, result: &CallResult) {
        if call.is_command() && !call.has_streamed_output {
            let lines: Vec<_> = CommandText::of(result).output.lines().collect();
            let skipped = lines.len().saturating_sub(REPLAYED_LINES);
            if skipped > 0 {
                self.stream(OpenLine::Output, "…\n");
            }
            self.stream(OpenLine::Output, &lines[skipped..].join("\n"));
        }
        self.end_line();
        if let Some(failure) = call.failure_line(result) {
            self.line(BAD, &format!("  {failure}"));
        }
    }

    fn print_plan(&mut self, steps: &[PlanStep]) {
        for step in steps {
            let mark = match step.status {
                StepStatus::Pending => ' ',
                StepStatus::InProgress => '>',
                StepStatus::Completed => 'x',
            };
            self.line(DIM, &format!("[{mark}] {}", step.content));
        }
    }

    fn print_ending(&mut self, run: &RunId, ending: &Ending) {
        if ending.is_at_step_limit() {
            self.line(BAD, &format!("{}; `{} resume {run}` lets it go on", EndReason::AT_STEP_LIMIT, terminal::lev()));
            return;
        }
        let Usage { prompt_tokens, completion_tokens, .. } = self.usage;
        let mut line = ending.status.to_string();
        if prompt_tokens > 0 {
            line += &format!(" ({prompt_tokens} tokens in, {completion_tokens} out)");
        }
        self.line(if ending.status == RunStatus::Complete { GOOD } else { BAD }, &line);
        if let Some(error) = &ending.error {
            let was_never_started = terminal::FLEET.get().is_some() && self.was_rejected && prompt_tokens == 0;
            let hint = if was_never_started {
                format!("`lev retry {run}` queues it again as it is")
            } else {
                format!("`lev run --continue {run} -t TEXT` goes on from here")
            };
            terminal::aside(&format!("error: {error}\nhint: {hint}"));
        }
    }
}
