//! What is known of a turn so far. Every dialect reads its lines into this one form.
//!
//! Invariant: all that is kept between lines has a bound.

use std::collections::HashSet;
use std::mem::take;

use lev_core::{AgentCall, AgentReport, Meter};
use lev_protocol::text::{excerpt, head_and_tail};
use lev_protocol::{CallResult, CallStatus, Usage};
use serde_json::Value;

use crate::adapter::check_word;
use crate::usage_limit::ReportedLimit;

/// A longer reply is stored as several.
const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_RESULT_BYTES: usize = 100_000;
const MAX_ID_CHARS: usize = 500;
/// The most calls without a result, and the most questions without an answer.
pub(crate) const MAX_OPEN: usize = 256;

/// The state of one turn, with what is yet to be passed on to the run and to the agent.
#[derive(Default)]
pub(crate) struct TurnState {
    /// What the run has not been told yet.
    pub reports: Vec<AgentReport>,
    /// What the agent has not been sent yet.
    pub input: String,
    /// It is set once the turn is over.
    pub outcome: Option<Result<(), String>>,
    /// Whether lev itself ended the turn, in which case the agent gets no time to finish.
    pub is_halted: bool,
    /// The agent's id for the conversation.
    pub session: Option<String>,
    /// The permission mode that the agent must be in.
    pub mode: Option<String>,
    /// The modes that it may turn to by itself, as when it makes a plan.
    pub narrow_modes: Vec<String>,
    /// Whether the agent has stopped itself at the limit on cost.
    pub is_out_of_money: bool,
    /// Set if the stream has said in fields that the failure is a usage limit.
    pub usage_limit: Option<ReportedLimit>,
    /// The running totals that the agent last gave.
    pub meter: Meter,
    pub open_asks: usize,
    open_calls: HashSet<String>,
    /// The reply that is being written.
    text: String,
    thinking: String,
}

/// An agent's id for a call or a task, cut to a length that is safe to keep.
pub(crate) fn bounded_id(id: &str) -> String {
    id.chars().take(MAX_ID_CHARS).collect()
}

impl TurnState {
    pub fn new(meter: Meter) -> Self {
        Self { meter, ..Self::default() }
    }

    /// Queues a message for the agent.
    pub fn send(&mut self, message: &Value) {
        self.input.push_str(&message.to_string());
        self.input.push('\n');
    }

    /// Ends the turn as the agent says, unless it has ended already.
    pub fn finish(&mut self, outcome: Result<(), String>) {
        self.end_reply();
        self.outcome.get_or_insert(outcome);
    }

    /// Ends the turn for a reason of lev's own.
    pub fn halt(&mut self, why: String) {
        self.end_reply();
        self.outcome = Some(Err(why));
        self.is_halted = true;
    }

    /// Halts the turn unless the agent is in the mode that lev asked for.
    pub fn check_mode(&mut self, reported: Option<&str>) {
        let Some(wanted) = &self.mode else { return };
        let found = match reported {
            Some(mode) if mode == wanted => return,
            Some(mode) => format!("is in `{}`", excerpt(mode, 60)),
            None => "reported none".into(),
        };
        self.halt(format!(
            "lev asked for the permission mode `{wanted}` and it {found}, so it was stopped; check its own settings"
        ));
    }

    /// Like [`Self::check_mode`], for a change within the turn, which may also be to a narrow mode.
    pub fn check_new_mode(&mut self, mode: &str) {
        if !self.narrow_modes.iter().any(|narrow| narrow == mode) {
            self.check_mode(Some(mode));
        }
    }

    /// Notes the conversation's id. It goes on a later command line, so one that could be a flag halts the turn.
    pub fn set_session(&mut self, id: Option<String>) {
        let Some(id) = id else { return };
        if self.session.as_ref() == Some(&id) {
            return;
        }
        if let Err(why) = check_word("conversation id", &id) {
            return self.halt(why);
        }
        self.session = Some(id.clone());
        self.reports.push(AgentReport::Session(Some(id)));
    }

    pub fn add_text(&mut self, piece: &str) {
        self.text.push_str(piece);
        self.report_piece(piece, AgentReport::Text);
    }

    pub fn add_thinking(&mut self, piece: &str) {
        self.thinking.push_str(piece);
        self.report_piece(piece, AgentReport::Thinking);
    }

    fn report_piece(&mut self, piece: &str, report: fn(String) -> AgentReport) {
        if !piece.is_empty() {
            self.reports.push(report(piece.to_owned()));
        }
        if self.text.len() + self.thinking.len() > MAX_REPLY_BYTES {
            self.end_reply();
        }
    }

    pub fn has_text(&self) -> bool {
        !self.text.is_empty()
    }

    /// Reports the reply that is being written, if there is one.
    pub fn end_reply(&mut self) {
        if self.text.is_empty() && self.thinking.is_empty() {
            return;
        }
        self.reports.push(AgentReport::Said { text: take(&mut self.text), thinking: take(&mut self.thinking) });
    }

    pub fn notice(&mut self, text: &str) {
        self.reports.push(AgentReport::Notice(excerpt(text, 500)));
    }

    /// Reports a call, unless it is open already.
    pub fn start_call(&mut self, call: AgentCall) {
        self.end_reply();
        let is_new = self.open_calls.insert(call.id.clone());
        if is_new {
            self.reports.push(AgentReport::Called(call));
        }
        self.check_open_count(self.open_calls.len());
    }

    /// Reports that the agent asks whether it may make a call.
    pub fn ask(&mut self, request_id: &Value, call: AgentCall) {
        self.end_reply();
        self.open_asks += 1;
        self.open_calls.insert(call.id.clone());
        self.reports.push(AgentReport::Asked { ask: request_id.to_string(), call });
        self.check_open_count(self.open_asks.max(self.open_calls.len()));
    }

    /// Halts the turn if `count` is over [`MAX_OPEN`].
    pub fn check_open_count(&mut self, count: usize) {
        if count > MAX_OPEN {
            self.halt(format!("it has more than {MAX_OPEN} calls open, which is the limit; ask for less at once"));
        }
    }

    /// Reports a call's result, if the call is open.
    pub fn end_call(&mut self, id: &str, status: CallStatus, text: &str, exit_code: Option<i32>) {
        let Some(id) = self.open_calls.take(&bounded_id(id)) else { return };
        let text = match head_and_tail(text, MAX_RESULT_BYTES) {
            Some((head, tail)) => format!("{head}\n[…]\n{tail}"),
            None => text.to_owned(),
        };
        let result = CallResult { exit_code, ..CallResult::new(status, text) };
        self.reports.push(AgentReport::Returned { id, result });
    }

    pub fn report_usage(&mut self, usage: Usage, cost_usd: Option<f64>) {
        let cost_usd = cost_usd.map(|cost| cost.max(0.0));
        self.reports.push(AgentReport::Used { usage, cost_usd, meter: self.meter });
    }

    /// What a running total has grown by. One that has shrunk has started again, unless it is 0, as after a failure.
    pub fn cost_since(&mut self, total: f64) -> f64 {
        let before = self.meter.cost_usd;
        if total > 0.0 {
            self.meter.cost_usd = total;
        }
        if total < before { total } else { total - before }
    }

    /// What a running total of tokens has grown by. One that has shrunk has started again.
    pub fn usage_since(&mut self, total: Usage) -> Usage {
        let before = std::mem::replace(&mut self.meter.usage, total);
        if total.prompt_tokens < before.prompt_tokens { total } else { subtract(total, before) }
    }
}

/// `total` without `part`. No count goes below 0.
pub(crate) fn subtract(total: Usage, part: Usage) -> Usage {
    Usage {
        prompt_tokens: total.prompt_tokens.saturating_sub(part.prompt_tokens),
        completion_tokens: total.completion_tokens.saturating_sub(part.completion_tokens),
        cached_tokens: total.cached_tokens.saturating_sub(part.cached_tokens),
        cache_write_tokens: total.cache_write_tokens.saturating_sub(part.cache_write_tokens),
        ..Usage::default()
    }
}
