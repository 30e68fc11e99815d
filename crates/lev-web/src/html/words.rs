//! Puts text, times, amounts and a run's status on a page.

use std::time::Duration;

use chrono::{DateTime, SecondsFormat};
use lev_protocol::text::{inert, revealed};
use lev_protocol::{Budget, RunStatus, RunSummary, Usage, dollars};
use maud::{Markup, Render, html};

/// Text from a user, a model or a tool. What would reorder or break a line is spelled out.
pub struct Text<'a>(pub &'a str);

impl Render for Text<'_> {
    fn render_to(&self, page: &mut String) {
        inert(&self.0.replace("\r\n", "\n")).render_to(page);
    }
}

/// Text that a person is to approve. What would show as nothing is spelled out too.
pub struct Exact<'a>(pub &'a str);

impl Render for Exact<'_> {
    fn render_to(&self, page: &mut String) {
        inert(&revealed(self.0)).render_to(page);
    }
}

/// A message as a sentence. One that starts with a name, such as a path, keeps its spelling.
pub fn sentence(message: &str) -> String {
    let mut sentence = message.trim().to_owned();
    let first_word = sentence.split(' ').next().unwrap_or_default();
    if !first_word.is_empty() && first_word != "lev" && first_word.bytes().all(|byte| byte.is_ascii_lowercase()) {
        sentence[..1].make_ascii_uppercase();
    }
    if !sentence.ends_with(['.', '?', '!']) {
        sentence.push('.');
    }
    sentence
}

pub fn title_of(run: &RunSummary) -> String {
    inert(run.title.as_deref().unwrap_or(run.run_id.as_str())).into_owned()
}

pub fn project_of(run: &RunSummary) -> String {
    inert(&lev_client::project_name(run.project_root())).into_owned()
}

/// A moment. The script words it for the reader's own clock.
pub fn time(at_ms: i64) -> Markup {
    let at = DateTime::from_timestamp_millis(at_ms).unwrap_or_default();
    html! { time datetime=(at.to_rfc3339_opts(SecondsFormat::Secs, true)) { (at.format("%Y-%m-%d %H:%M UTC")) } }
}

pub fn tokens_of(usage: &Usage) -> u64 {
    usage.prompt_tokens + usage.completion_tokens
}

pub fn limits(budget: &Budget) -> String {
    let mut limits = Vec::new();
    limits.extend(budget.max_cost_usd.map(dollars));
    limits.extend(budget.max_tokens.map(|tokens| format!("{tokens} tokens")));
    limits.extend(budget.max_time_ms.map(|ms| humantime::format_duration(Duration::from_millis(ms)).to_string()));
    limits.join(", ")
}

/// Where a run stands, as a person sorts it. What needs them most comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Waiting,
    Working,
    Paused,
    Failed,
    Done,
    Cancelled,
}

impl Standing {
    pub const ALL: [Self; 6] = [Self::Waiting, Self::Working, Self::Paused, Self::Failed, Self::Done, Self::Cancelled];

    /// `is_waiting` says that the run, or one below it, has something in the inbox.
    pub fn of(status: RunStatus, is_waiting: bool) -> Self {
        match status {
            _ if is_waiting => Self::Waiting,
            RunStatus::Starting | RunStatus::Running | RunStatus::WaitingInput => Self::Working,
            RunStatus::Paused => Self::Paused,
            RunStatus::Error => Self::Failed,
            RunStatus::Complete => Self::Done,
            RunStatus::Cancelled => Self::Cancelled,
        }
    }

    /// Its word in an address, and its class.
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Working => "working",
            Self::Paused => "paused",
            Self::Failed => "failed",
            Self::Done => "done",
            Self::Cancelled => "cancelled",
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Waiting => "Needs you",
            Self::Working => "Working",
            Self::Paused => "Paused",
            Self::Failed => "Failed",
            Self::Done => "Done",
            Self::Cancelled => "Cancelled",
        }
    }
}

impl Render for Standing {
    fn render(&self) -> Markup {
        html! { span class={ "badge " (self.name()) } { (self.label()) } }
    }
}

/// What a run's status alone does not say.
pub fn caveats(run: &RunSummary) -> Markup {
    html! {
        @if run.landed.is_some() { span.badge.done { "Landed" } }
        @if run.flags.stopped_at_step_limit { span.badge.paused { "Stopped at its step limit" } }
        @if run.flags.unverified { span.badge.paused { "Goal not met" } }
    }
}
