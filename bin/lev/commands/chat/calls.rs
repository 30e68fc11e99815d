//! Shows tool calls: in the live area while they run, and in a few rows for good when they have finished.

use std::collections::{BTreeMap, HashSet};

use lev_client::transcript::{CallKey, CallUpdate, CommandText, ToolCall, Transcript};
use lev_dash::text::{ACCENT, BAD, BOLD, Break, DIM, GOOD, PLAIN, Row, Wrapper};
use lev_protocol::text::{counted, excerpt};
use lev_protocol::{CallKind, CallResult, CallStatus};
use ratatui::text::Span;

use super::scrollback::{Scrollback, Tail, last_lines, one_row};
use crate::watch::request::diffs;

const MAX_LIVE_CALLS: usize = 4;
const LIVE_OUTPUT_LINES: usize = 3;
const OUTPUT_LINES: usize = 5;
const DIFF_LINES: usize = 40;
const HEADING_ROWS: usize = 3;
const FAILURE_CHARS: usize = 300;
/// Tools whose success is shown in another way: as the plan, the result, or a question and its answer.
const SHOWN_OTHERWISE: [&str; 3] = ["update_plan", "submit_output", "ask_user_"];

/// A call that has started.
struct RunningCall {
    heading: String,
    output: Tail,
}

/// The calls of the run and of its descendants that are under way.
#[derive(Default)]
pub struct Calls {
    running: BTreeMap<CallKey, RunningCall>,
    /// The calls whose diff has been printed for their approval, and is not printed again.
    reviewed: HashSet<CallKey>,
}

impl Calls {
    pub fn mark_reviewed(&mut self, key: CallKey) {
        self.reviewed.insert(key);
    }

    /// Takes a step of a call. A descendant's calls are shown only while they run.
    pub fn apply(&mut self, update: CallUpdate, scrollback: &mut Scrollback) {
        match update {
            CallUpdate::Started(call) => {
                self.running.insert(call.key.clone(), RunningCall { heading: heading(&call), output: Tail::default() });
            }
            CallUpdate::Output { key, text } => {
                if let Some(call) = self.running.get_mut(&key) {
                    call.output.push(&text);
                }
            }
            CallUpdate::Finished { call, result } => {
                self.running.remove(&call.key);
                let was_reviewed = self.reviewed.remove(&call.key);
                if call.key.child.is_none() {
                    print(&call, &result, was_reviewed, scrollback);
                }
            }
            CallUpdate::Proposed(_) | CallUpdate::Dispatched { .. } => {}
        }
    }

    pub fn live_rows(&self, transcript: &Transcript, width: usize) -> Vec<Row> {
        let mut rows = Vec::new();
        for (key, call) in self.running.iter().take(MAX_LIVE_CALLS) {
            match key.child.as_ref().and_then(|child| transcript.child_name(child)) {
                Some(child) => rows.push(one_row("  ○ ", &format!("{child}: {}", call.heading), DIM, width)),
                None => rows.push(one_row("○ ", &call.heading, ACCENT, width)),
            }
            if self.running.len() == 1 {
                rows.extend(last_lines(call.output.text(), LIVE_OUTPUT_LINES, width));
            }
        }
        if self.running.len() > MAX_LIVE_CALLS {
            rows.push(one_row("  ", &format!("… and {} more", self.running.len() - MAX_LIVE_CALLS), DIM, width));
        }
        rows
    }
}

fn heading(call: &ToolCall) -> String {
    match call.title() {
        Some(command) if call.is_command() => format!("$ {}", command.trim_end()),
        Some(title) => title.to_owned(),
        None => excerpt(&call.tool, 64),
    }
}

fn print(call: &ToolCall, result: &CallResult, was_reviewed: bool, scrollback: &mut Scrollback) {
    let has_succeeded = result.status == CallStatus::Completed;
    if has_succeeded && SHOWN_OTHERWISE.iter().any(|name| call.tool.starts_with(name)) {
        return;
    }
    print_heading(call, has_succeeded, scrollback);
    if call.is_command() {
        print_output(result, scrollback);
        return;
    }
    if !has_succeeded {
        print_failure(result, scrollback);
        return;
    }

    let width = scrollback.width;
    let Some(preview) = &call.preview else { return };
    if preview.has_changes() {
        let diff = diffs(preview);
        let count = |sign| diff.lines().filter(|line| line.starts_with(sign)).count();
        scrollback.line("    ", &format!("{} added, {} removed", counted(count('+'), "line"), count('-')), DIM);
        if !was_reviewed {
            scrollback.diff(&diff, DIFF_LINES);
        }
        return;
    }
    let lines = result.text.lines().count();
    let summary = match preview.kind {
        CallKind::Read => counted(lines, "line"),
        CallKind::Search if lines > 1 => counted(lines, "line"),
        CallKind::Search | CallKind::Edit | CallKind::Execute | CallKind::Other => excerpt(&result.text, width),
    };
    if !summary.is_empty() {
        scrollback.extend([one_row("    ", &summary, DIM, width)]);
    }
}

fn print_heading(call: &ToolCall, has_succeeded: bool, scrollback: &mut Scrollback) {
    let mark = if has_succeeded { Span::styled("● ", GOOD) } else { Span::styled("✗ ", BAD) };
    let mut wrapper = Wrapper::new(mark, Span::styled("    ", PLAIN), scrollback.width);
    wrapper.push(&heading(call), BOLD, Break::AtWords);
    let mut rows = wrapper.finish();
    if rows.len() > HEADING_ROWS {
        rows.truncate(HEADING_ROWS - 1);
        rows.push(one_row("    ", "…", DIM, scrollback.width));
    }
    scrollback.gap();
    scrollback.extend(rows);
}

/// Prints the end of a command's output, and how it ended unless that was well.
fn print_output(result: &CallResult, scrollback: &mut Scrollback) {
    let CommandText { ending, output } = CommandText::of(result);
    let earlier = output.trim_end().lines().count().saturating_sub(OUTPUT_LINES);
    if earlier > 0 {
        scrollback.line("    ", &format!("… {} before", counted(earlier, "line")), DIM);
    }
    scrollback.extend(last_lines(output, OUTPUT_LINES, scrollback.width));
    match result.exit_code {
        _ if result.status != CallStatus::Completed => print_failure(result, scrollback),
        Some(0) => {}
        Some(_) => scrollback.line("    ", &excerpt(ending, FAILURE_CHARS), BAD),
        None => scrollback.line("    ", &excerpt(ending, FAILURE_CHARS), DIM),
    }
}

fn print_failure(result: &CallResult, scrollback: &mut Scrollback) {
    scrollback.line("    ", &excerpt(CommandText::of(result).ending, FAILURE_CHARS), BAD);
}
