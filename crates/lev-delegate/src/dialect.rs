//! What the stream formats have in common.
//!
//! Invariant: a line that a dialect does not know is skipped, and all that is kept between lines has a bound.

mod acp;
mod claude;
mod codex;
mod gemini;
mod json;
mod pi;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use lev_core::{Access, GuestCall, Heard, Meter};
use lev_protocol::text::{excerpt, head_and_tail};
use lev_protocol::{CallKind, CallPreview, CallResult, CallStatus, FileChange, Usage};
use serde_json::Value;

pub(crate) use self::json::parse;
use crate::adapter::check_word;
use crate::{Adapter, StreamFormat, TurnOptions};

/// A longer reply is stored as several.
const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_RESULT_BYTES: usize = 100_000;
/// Calls without a result, and questions without an answer.
const MAX_OPEN: usize = 256;

pub(crate) trait Dialect: Send {
    fn read(&mut self, event: &Value, out: &mut Out);

    /// For a dialect that has reported a question.
    fn answer(&mut self, _ask: &str, _refusal: Option<&str>, _out: &mut Out) {}
}

/// The dialect, which has said its first words to `out`.
pub(crate) fn open(adapter: &Adapter, options: &TurnOptions, out: &mut Out) -> Box<dyn Dialect> {
    if !adapter.can_ask() && adapter.reads_prompt() {
        out.input.clone_from(&options.prompt);
    }
    out.mode = adapter.mode_name(options.access).map(str::to_owned);
    out.narrow_modes = [Access::Ask, Access::Plan].map(|access| adapter.mode_name(access).map(str::to_owned));
    if let (Some(mode), Access::Ask, false, None) = (&out.mode, options.access, adapter.can_ask(), &options.session) {
        let name = &adapter.name;
        out.notice(&format!(
            "{name} cannot ask for approvals, so it can do only what its mode `{mode}` allows; \
             for more, use --yolo or an agent that asks"
        ));
    }
    let is_checked =
        out.mode.is_some() && matches!(adapter.format, StreamFormat::Claude | StreamFormat::Codex | StreamFormat::Acp);
    out.heard.extend((!is_checked).then_some(Heard::Unverified));
    match adapter.format {
        StreamFormat::Claude => Box::new(claude::Claude::open(&options.prompt, out)),
        StreamFormat::ClaudeLike => Box::new(claude::Claude::default()),
        StreamFormat::Codex => Box::new(codex::Codex),
        StreamFormat::Gemini => Box::new(gemini::Gemini),
        StreamFormat::Pi => Box::new(pi::Pi::default()),
        StreamFormat::Acp => Box::new(acp::Acp::open(adapter, options, out)),
    }
}

/// What has come of the lines so far.
#[derive(Default)]
pub(crate) struct Out {
    /// For the run.
    pub heard: Vec<Heard>,
    /// For the agent.
    pub input: String,
    pub outcome: Option<Result<(), String>>,
    /// The outcome is lev's own, so the agent gets no time to finish.
    pub is_halted: bool,
    pub session: Option<String>,
    /// The permission mode that the agent must be in.
    pub mode: Option<String>,
    /// Those that it may turn to by itself, as when it makes a plan.
    narrow_modes: [Option<String>; 2],
    /// It has stopped itself at the limit on cost.
    pub is_out_of_money: bool,
    pub meter: Meter,
    pub open_asks: usize,
    open_calls: HashSet<String>,
    text: String,
    thinking: String,
}

impl Out {
    pub fn new(meter: Meter) -> Self {
        Self { meter, ..Self::default() }
    }

    fn send(&mut self, message: &Value) {
        self.input.extend([message.to_string(), "\n".into()]);
    }

    pub fn finish(&mut self, outcome: Result<(), String>) {
        self.flush();
        self.outcome.get_or_insert(outcome);
    }

    pub fn halt(&mut self, why: String) {
        self.flush();
        (self.outcome, self.is_halted) = (Some(Err(why)), true);
    }

    pub fn check_mode(&mut self, reported: Option<&str>) {
        let Some(wanted) = self.mode.as_ref().filter(|wanted| Some(wanted.as_str()) != reported) else { return };
        let found = reported.map_or("reported none".into(), |mode| format!("is in `{}`", excerpt(mode, 60)));
        self.halt(format!(
            "lev asked for the permission mode `{wanted}` and it {found}, so it was stopped; check its own settings"
        ));
    }

    fn mode_changed(&mut self, mode: &str) {
        if !self.narrow_modes.iter().flatten().any(|narrow| narrow == mode) {
            self.check_mode(Some(mode));
        }
    }

    /// The id goes on a later command line, so one that could be a flag is not kept.
    fn session(&mut self, id: &Value) {
        let Some(id) = id.as_str().filter(|id| self.session.as_deref() != Some(id)) else { return };
        match check_word("conversation id", id) {
            Ok(()) => self.heard.push(Heard::Session(Some(self.session.insert(id.to_owned()).clone()))),
            Err(why) => self.halt(why),
        }
    }

    fn text(&mut self, piece: &str) {
        self.text.push_str(piece);
        self.piece(piece, Heard::Text);
    }

    fn thinking(&mut self, piece: &str) {
        self.thinking.push_str(piece);
        self.piece(piece, Heard::Thinking);
    }

    fn piece(&mut self, piece: &str, kind: fn(String) -> Heard) {
        self.heard.extend((!piece.is_empty()).then(|| kind(piece.to_owned())));
        if self.text.len() + self.thinking.len() > MAX_REPLY_BYTES {
            self.flush();
        }
    }

    fn has_text(&self) -> bool {
        !self.text.is_empty()
    }

    /// Ends the reply that is being written.
    pub fn flush(&mut self) {
        let (text, thinking) = (std::mem::take(&mut self.text), std::mem::take(&mut self.thinking));
        self.heard.extend((!text.is_empty() || !thinking.is_empty()).then_some(Heard::Said { text, thinking }));
    }

    pub fn notice(&mut self, text: &str) {
        self.heard.push(Heard::Notice(excerpt(text, 500)));
    }

    fn call(&mut self, call: GuestCall) {
        self.flush();
        if self.open_calls.insert(call.id.clone()) {
            self.heard.push(Heard::Called(call));
        }
        self.check_open(self.open_calls.len());
    }

    /// `id` is that of the agent's request.
    fn ask(&mut self, id: &Value, call: GuestCall) {
        self.flush();
        self.open_asks += 1;
        self.open_calls.insert(call.id.clone());
        self.heard.push(Heard::Asked { ask: id.to_string(), call });
        self.check_open(self.open_asks.max(self.open_calls.len()));
    }

    fn check_open(&mut self, count: usize) {
        if count > MAX_OPEN {
            self.halt(format!("it has more than {MAX_OPEN} calls open, which is the limit; ask for less at once"));
        }
    }

    fn result(&mut self, id: &Value, status: CallStatus, text: &str, exit_code: &Value) {
        let cut = head_and_tail(text, MAX_RESULT_BYTES).map(|(head, tail)| format!("{head}\n[…]\n{tail}"));
        let exit_code = exit_code.as_i64().and_then(|code| i32::try_from(code).ok());
        let result = CallResult { exit_code, ..CallResult::new(status, cut.as_deref().unwrap_or(text)) };
        self.heard.extend(self.open_calls.take(&call_id(id)).map(|id| Heard::Returned { id, result }));
    }

    fn used(&mut self, usage: Usage, cost_usd: Option<f64>) {
        self.heard.push(Heard::Used { usage, cost_usd: cost_usd.map(|cost| cost.max(0.0)), meter: self.meter });
    }

    /// What a running total has grown by. One that has shrunk has started again, unless it is 0, as after a failure.
    fn cost_since(&mut self, total: f64) -> f64 {
        let before = self.meter.cost_usd;
        self.meter.cost_usd = if total > 0.0 { total } else { before };
        if total < before { total } else { total - before }
    }

    fn usage_since(&mut self, total: Usage) -> Usage {
        let before = std::mem::replace(&mut self.meter.usage, total);
        let before = if total.prompt_tokens < before.prompt_tokens { Usage::default() } else { before };
        less(total, before)
    }
}

fn less(total: Usage, part: Usage) -> Usage {
    Usage {
        prompt_tokens: total.prompt_tokens.saturating_sub(part.prompt_tokens),
        completion_tokens: total.completion_tokens.saturating_sub(part.completion_tokens),
        cached_tokens: total.cached_tokens.saturating_sub(part.cached_tokens),
        cache_write_tokens: total.cache_write_tokens.saturating_sub(part.cache_write_tokens),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string, or the text in a list of blocks.
fn content(value: &Value) -> String {
    let blocks = || items(value).iter().filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n");
    value.as_str().map_or_else(blocks, str::to_owned)
}

fn call_id(id: &Value) -> String {
    text(id).chars().take(500).collect()
}

fn status(has_failed: bool) -> CallStatus {
    if has_failed { CallStatus::Failed } else { CallStatus::Completed }
}

/// `names` are those of the input, output, cache read and cache write counts.
fn counts(usage: &Value, names: [&str; 4]) -> Usage {
    // No real count comes near this, and the journal's sums must not overflow.
    let [prompt_tokens, completion_tokens, cached_tokens, cache_write_tokens] =
        names.map(|name| usage[name].as_u64().unwrap_or(0).min(1 << 40));
    Usage { prompt_tokens, completion_tokens, cached_tokens, cache_write_tokens }
}

/// For an agent whose input count leaves out the cache.
fn with_cache(usage: Usage) -> Usage {
    Usage { prompt_tokens: usage.prompt_tokens + usage.cached_tokens + usage.cache_write_tokens, ..usage }
}

/// The agents name their common tools alike. A tool that is not among them gets no rights by its arguments' looks.
fn describe(id: &Value, tool: &str, arguments: &Value) -> GuestCall {
    let first = |names: &[&str]| names.iter().find_map(|name| arguments[name].as_str());
    let (tool, path) = (excerpt(tool, 80), first(&["file_path", "notebook_path", "path", "dir_path"]));
    let kind = match tool.to_lowercase().as_str() {
        "bash" | "powershell" | "shell" | "run_shell_command" => CallKind::Execute,
        "write" | "edit" | "multiedit" | "notebookedit" | "write_file" | "replace" => CallKind::Edit,
        "read" | "read_file" | "ls" | "list_directory" => CallKind::Read,
        "grep" | "glob" | "find" | "grep_search" => CallKind::Search,
        _ => CallKind::Other,
    };
    let title = match (kind, first(&["command", "cmd"]), path) {
        (CallKind::Execute, Some(command), _) => command.to_owned(),
        (CallKind::Edit | CallKind::Read, _, Some(path)) => format!("{tool} {path}"),
        _ => format!("{tool} {}", excerpt(&arguments.to_string(), 2000)),
    };
    let written = path.zip(first(&["new_string", "content"])).filter(|_| kind == CallKind::Edit);
    let change = written.map(|(path, new_text)| FileChange {
        path: path.into(),
        old_text: first(&["old_string"]).map(str::to_owned),
        new_text: new_text.to_owned(),
        first_line: 1,
    });
    let paths = path.filter(|path| path.starts_with('/')).map(Into::into).into_iter().collect();
    GuestCall {
        id: call_id(id),
        tool,
        arguments: arguments.clone(),
        preview: CallPreview { kind, title, paths, change },
        ..GuestCall::default()
    }
}
