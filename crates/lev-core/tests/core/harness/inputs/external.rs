//! What a run is told of the other agent that takes its turns.

use lev_core::{Heard, Input, Readiness};
use lev_protocol::{CallResult, Usage};
use serde_json::{Value, json};

use super::TestInput;
use crate::harness::setup::{from_stored, with};

fn ready(can_ask: bool, is_unguarded: bool, hooks: Option<&str>) -> TestInput {
    let readiness = Readiness { shown: "other --print".into(), is_unguarded, can_ask, hooks: hooks.map(str::to_owned) };
    Input::GuestReady(Ok(readiness)).into()
}

/// The agent can start, and will pass its questions on to lev.
pub fn agent_ready() -> TestInput {
    ready(true, false, None)
}

/// The agent can start. It holds back by itself, and cannot pass questions on.
pub fn silent_agent_ready() -> TestInput {
    ready(false, false, None)
}

/// The agent can start, and has no mode in which it holds back.
pub fn unguarded_agent_ready() -> TestInput {
    ready(false, true, None)
}

/// The agent can start, and would run commands from these files of the project.
pub fn agent_with_hooks_ready(files: &str) -> TestInput {
    ready(true, false, Some(files))
}

pub fn agent_cannot_start(why: &str) -> TestInput {
    Input::GuestReady(Err(why.into())).into()
}

fn report(report: Heard) -> TestInput {
    Input::Heard(report).into()
}

/// A call of the other agent's, in its stored form, with the id `t1`.
pub fn agent_call(tool: &str, kind: &str) -> Value {
    json!({"id": "t1", "tool": tool, "arguments": {}, "preview": {"kind": kind, "title": format!("Run {tool}")}})
}

pub fn agent_command(line: &str) -> Value {
    let preview = json!({"kind": "execute", "title": line});
    let fields = json!({"arguments": {"command": line}, "preview": preview, "redirects": line.contains('>')});
    with(agent_call("Bash", "execute"), fields)
}

/// The agent asks whether it may make this call. Its question has the id `q`.
pub fn agent_asks(call: Value) -> TestInput {
    report(Heard::Asked { ask: "q".into(), call: from_stored(&call) })
}

pub fn agent_calls(call: Value) -> TestInput {
    report(Heard::Called(from_stored(&call)))
}

/// The call `t1` has this result.
pub fn agent_call_ends(result: CallResult) -> TestInput {
    report(Heard::Returned { id: "t1".into(), result })
}

pub fn agent_streams(text: &str) -> TestInput {
    report(Heard::Text(text.into()))
}

pub fn agent_says(text: &str) -> TestInput {
    report(Heard::Said { text: text.into(), thinking: String::new() })
}

pub fn agent_session(session: &str) -> TestInput {
    report(Heard::Session(Some(session.into())))
}

pub fn agent_uses(prompt_tokens: u64, cost_usd: f64) -> TestInput {
    let usage = Usage { prompt_tokens, ..Usage::default() };
    let meter = from_stored(&json!({"usage": usage, "cost_usd": cost_usd}));
    report(Heard::Used { usage, cost_usd: Some(cost_usd), meter })
}

pub fn agent_mode_unverified() -> TestInput {
    report(Heard::Unverified)
}

pub fn agent_exits() -> TestInput {
    report(Heard::Ended(Ok(())))
}

pub fn agent_fails(why: &str) -> TestInput {
    report(Heard::Ended(Err(why.into())))
}

pub fn agent_stops_at_cost_limit() -> TestInput {
    report(Heard::OutOfMoney("it reached its limit on cost".into()))
}
