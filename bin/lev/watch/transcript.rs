//! Prints a run's events as a running transcript.

use std::collections::HashMap;

use anstyle::Style;
use lev_client::{Addition, Milestone, ReplyText, paused};
use lev_protocol::text::excerpt;
use lev_protocol::{
    CallId, CallKind, CallPreview, CallResult, CallStatus, EndReason, EventKind, RunId, RunStatus, StepStatus, Usage,
    WaitReason,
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

pub struct Transcript {
    run: RunId,
    text: ReplyText,
    thinking: ReplyText,
    open_line: Option<OpenLine>,
    /// The calls that are not finished, each with whether its output has been shown live.
    calls: HashMap<CallId, (CallPreview, bool)>,
    /// Those that have started, the oldest first.
    running: Vec<CallId>,
    status: (RunStatus, Option<WaitReason>),
    usage: Usage,
}

impl Transcript {
    pub fn new(run: RunId) -> Self {
        let (text, thinking, calls, running, usage) = Default::default();
        Self { run, text, thinking, open_line: None, calls, running, status: (RunStatus::Starting, None), usage }
    }

    /// What the run is waiting for, unless that is a person.
    pub fn awaited(&self) -> Option<String> {
        match (self.status, self.running.first().and_then(|call| self.calls.get(call))) {
            ((_, Some(WaitReason::Children | WaitReason::FanOutWorkers)), _) => Some("waiting for its children".into()),
            ((RunStatus::Running, _), Some((preview, _))) => Some(format!("running {}", preview.title)),
            ((RunStatus::Running, _), None) => Some("waiting for the model".into()),
            _ => None,
        }
    }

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

    /// The terminal has echoed a newline.
    pub fn line_was_typed(&mut self) {
        terminal::line_was_typed();
        self.open_line = None;
    }

    pub fn shows_prompt(&self) -> bool {
        self.open_line == Some(OpenLine::Prompt)
    }

    pub fn mark(&mut self, milestone: &Milestone) {
        match milestone {
            Milestone::Step(line) => self.line(BOLD, &format!("◆ {line}")),
            Milestone::Setback(line) => self.line(BAD, &format!("◆ {line}")),
            Milestone::Summary { region, text, .. } => {
                self.line(DIM, &format!("◆ summarised {}: {}", excerpt(region, 64), excerpt(text, 80)))
            }
            Milestone::Output(text) => {
                self.end_line();
                terminal::document(text);
            }
        }
    }

    pub fn line(&mut self, style: Style, text: &str) {
        self.end_line();
        terminal::write(style, &format!("{}\n", text.replace('\n', "\n  ")));
    }

    fn stream(&mut self, kind: OpenLine, text: &str) {
        let style = if kind == OpenLine::Reply { PLAIN } else { DIM };
        // A progress bar that redraws its line becomes one line for each state.
        for piece in text.replace("\r\n", "\n").replace('\r', "\n").split_inclusive('\n') {
            if self.open_line != Some(kind) {
                self.end_line();
                terminal::write(PLAIN, if kind == OpenLine::Output { OUTPUT_INDENT } else { "" });
            }
            terminal::write(style, piece);
            self.open_line = (!piece.ends_with('\n')).then_some(kind);
        }
    }

    fn add(&mut self, kind: OpenLine, addition: Addition) {
        match addition {
            Addition::More(text) => self.stream(kind, &text),
            Addition::Restart(text) => {
                if kind == OpenLine::Reply {
                    self.line(DIM, "(the reply starts again)");
                }
                self.stream(kind, &text);
            }
        }
    }

    pub fn show(&mut self, event: &EventKind) {
        if let EventKind::StatusChanged { status, waiting_on } = event {
            self.status = (*status, waiting_on.as_ref().map(|waiting| waiting.reason));
        }
        match event {
            EventKind::ModelChosen { model, .. } => self.line(DIM, &format!("model: {model}")),
            EventKind::MessageQueued { prompt, .. } if prompt.is_blank() => {}
            EventKind::MessageQueued { prompt, .. } => self.line(BOLD, &format!("> {}", prompt.text.trim())),
            EventKind::ThinkingDelta(delta) => {
                let addition = self.thinking.delta(delta);
                self.add(OpenLine::Thinking, addition);
            }
            EventKind::TextDelta(delta) => {
                let addition = self.text.delta(delta);
                self.add(OpenLine::Reply, addition);
            }
            EventKind::ReplyCompleted { message, attempt, text, .. } => {
                let addition = self.text.whole(*message, *attempt, text);
                self.add(OpenLine::Reply, addition);
                self.end_line();
            }
            EventKind::ReplyAbandoned { reason, retry_at_ms: Some(_), .. } => {
                self.line(NOTABLE, &format!("{reason}; trying again"))
            }
            EventKind::TokensUsed { total, .. } => self.usage = *total,
            EventKind::ToolCallProposed { call, preview, .. } => {
                drop(self.calls.insert(*call, (preview.clone(), false)))
            }
            EventKind::ToolCallStarted { call, tool } => {
                self.running.push(*call);
                self.line(BOLD, &self.heading(*call, tool));
            }
            EventKind::ToolCallOutput { call, text, .. } => {
                self.calls.entry(*call).or_default().1 = true;
                self.stream(OpenLine::Output, text);
            }
            EventKind::ToolCallFinished { call, tool, result } => self.finish_call(*call, tool, result),
            EventKind::InteractionSettled { settlement, .. } => self.line(DIM, &format!("  {settlement}")),
            EventKind::StatusChanged { status: RunStatus::Paused, waiting_on } => {
                self.line(NOTABLE, &paused(&self.run, waiting_on.as_ref()))
            }
            EventKind::ModeChanged { mode } => self.line(NOTABLE, &format!("mode: {mode:?}").to_lowercase()),
            EventKind::PlanUpdated { steps } => {
                for step in steps {
                    let mark = match step.status {
                        StepStatus::Pending => ' ',
                        StepStatus::InProgress => '>',
                        StepStatus::Completed => 'x',
                    };
                    self.line(DIM, &format!("[{mark}] {}", step.content));
                }
            }
            EventKind::Notice { text } => self.line(NOTABLE, text),
            EventKind::Completed { reason: EndReason::MaxIterations, .. } => {
                self.line(BAD, &format!("{}; `lev resume {}` lets it go on", EndReason::AT_STEP_LIMIT, self.run));
            }
            EventKind::Completed { status, error, .. } => self.finish(*status, error.as_deref()),
            EventKind::Spawned { .. }
            | EventKind::StatusChanged { .. }
            | EventKind::StageEntered { .. }
            | EventKind::MessageDelivered { .. }
            | EventKind::ReplyStarted { .. }
            | EventKind::ReplyAbandoned { .. }
            | EventKind::ContextUsed { .. }
            | EventKind::InteractionOpened { .. }
            | EventKind::Deleted
            | EventKind::ChildSpawned { .. }
            | EventKind::RouteAnswered { .. }
            | EventKind::StageLeft { .. }
            | EventKind::Summarised { .. }
            | EventKind::Unknown => {}
        }
    }

    fn heading(&self, call: CallId, tool: &str) -> String {
        match self.calls.get(&call) {
            Some((preview, _)) if preview.kind == CallKind::Execute => format!("● $ {}", preview.title),
            Some((preview, _)) => format!("● {}", preview.title),
            None => format!("● {}", excerpt(tool, 64)),
        }
    }

    fn finish_call(&mut self, call: CallId, tool: &str, result: &CallResult) {
        self.running.retain(|running| *running != call);
        let (preview, seen_live) = self.calls.remove(&call).unwrap_or_default();
        if preview.kind == CallKind::Execute && !seen_live {
            let output: Vec<_> = result.text.lines().skip(1).collect();
            let skipped = output.len().saturating_sub(REPLAYED_LINES);
            self.stream(OpenLine::Output, if skipped > 0 { "…\n" } else { "" });
            self.stream(OpenLine::Output, &output[skipped..].join("\n"));
        }
        self.end_line();
        if result.status != CallStatus::Completed {
            self.line(
                BAD,
                &format!("  {}: {}", excerpt(tool, 64), excerpt(result.text.lines().next().unwrap_or_default(), 300)),
            );
        }
    }

    fn finish(&mut self, status: RunStatus, error: Option<&str>) {
        let Usage { prompt_tokens, completion_tokens, .. } = self.usage;
        let tokens = if prompt_tokens > 0 {
            format!(" ({prompt_tokens} tokens in, {completion_tokens} out)")
        } else {
            String::new()
        };
        self.line(if status == RunStatus::Complete { GOOD } else { BAD }, &format!("{status}{tokens}"));
        if let Some(error) = error {
            terminal::aside(&format!(
                "error: {error}\nhint: `lev run --continue {} -t TEXT` goes on from here",
                self.run
            ));
        }
    }
}
