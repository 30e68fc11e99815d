//! What a run is told of the other agent that takes its turns.

use lev_core::{AgentReport, AgentStart, Input, StreamPosition, UsageLimit};
use lev_protocol::{CallResult, Usage};
use serde_json::{Value, json};

use super::TestInput;
use crate::harness::setup::{from_stored, with};

fn ready(can_ask: bool, is_unguarded: bool, hooks: Option<&str>) -> TestInput {
    let readiness =
        AgentStart { shown: "other --print".into(), is_unguarded, can_ask, hooks: hooks.map(str::to_owned) };
    Input::AgentPrepared(Ok(readiness)).into()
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
    Input::AgentPrepared(Err(why.into())).into()
}

fn report(report: AgentReport) -> TestInput {
    Input::AgentReported(report).into()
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
    report(AgentReport::Asked { ask: "q".into(), call: from_stored(&call) })
}

pub fn agent_calls(call: Value) -> TestInput {
    report(AgentReport::Called(from_stored(&call)))
}

/// The call `t1` has this result.
pub fn agent_call_ends(result: CallResult) -> TestInput {
    report(AgentReport::Returned { id: "t1".into(), result })
}

/// The agent's output has been read up to the first report of this line.
pub fn agent_read_to(line: u64) -> TestInput {
    Input::AgentRead(StreamPosition { line, report: 1 }).into()
}

pub fn agent_streams(text: &str) -> TestInput {
    report(AgentReport::Text(text.into()))
}

pub fn agent_says(text: &str) -> TestInput {
    report(AgentReport::Said { text: text.into(), thinking: String::new() })
}

pub fn agent_session(session: &str) -> TestInput {
    report(AgentReport::Session(Some(session.into())))
}

pub fn agent_uses(prompt_tokens: u64, cost_usd: f64) -> TestInput {
    let usage = Usage { prompt_tokens, ..Usage::default() };
    let meter = from_stored(&json!({"usage": usage, "cost_usd": cost_usd}));
    report(AgentReport::Used { usage, cost_usd: Some(cost_usd), meter })
}

pub fn agent_mode_unverified() -> TestInput {
    report(AgentReport::Unverified)
}

pub fn agent_exits() -> TestInput {
    report(AgentReport::Ended(Ok(())))
}

pub fn agent_fails(why: &str) -> TestInput {
    report(AgentReport::Ended(Err(why.into())))
}

pub fn agent_stops_at_cost_limit() -> TestInput {
    report(AgentReport::OutOfMoney("it reached its limit on cost".into()))
}

pub fn agent_at_limit(resets_at_ms: Option<i64>) -> TestInput {
    report(AgentReport::AtUsageLimit(UsageLimit { error: "it has hit its limit".into(), resets_at_ms }))
}
