//! Tables of events and the updates that they yield, and a comparison of live streams with their replay.

use lev_protocol::{CallStatus, Usage};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

const CHILD: &str = "worker-1-c";

fn transcript() -> Transcript {
    Transcript::new(RunId("root".into()))
}

/// An event is the root's unless it has a `run_id`.
fn apply(transcript: &mut Transcript, mut event: Value) -> Vec<TranscriptUpdate> {
    event.as_object_mut().unwrap().entry("run_id").or_insert(json!("root"));
    event["at_ms"] = json!(0);
    transcript.apply(serde_json::from_value(event).unwrap())
}

/// Gives each row's event to one transcript, and compares what it yields with the rest of the row.
#[track_caller]
fn check(rows: &[(Value, &[&str])]) -> Transcript {
    let mut transcript = transcript();
    for (event, expected) in rows {
        let updates: Vec<_> = apply(&mut transcript, event.clone()).iter().map(describe).collect();
        assert_eq!(updates, *expected, "after {event}");
    }
    transcript
}

fn describe(update: &TranscriptUpdate) -> String {
    if let TranscriptUpdate::Text(TextPiece { voice, text, is_restart, revision, is_streamed, .. }) = update {
        let source = if *is_streamed { "streamed" } else { "stored" };
        let sign = if *is_restart { '=' } else { '+' };
        format!("{source} {voice:?}.{revision} {sign}{text}")
    } else if let TranscriptUpdate::ReplyCompleted(reply) = update {
        format!("reply {:?} with {} calls", reply.text, reply.calls.len())
    } else if let TranscriptUpdate::ReplyAbandoned { will_retry, .. } = update {
        format!("abandoned, retry: {will_retry}")
    } else if let TranscriptUpdate::Call(call) = update {
        describe_call(call)
    } else if let TranscriptUpdate::ChildCall(call) = update {
        format!("child's {}", describe_call(call))
    } else if let TranscriptUpdate::RequestOpened(request) = update {
        format!("opened {}", request.id)
    } else if let TranscriptUpdate::RequestSettled { request, settlement } = update {
        format!("{} {settlement}", request.id)
    } else if let TranscriptUpdate::OutputSubmitted(Submission { text, is_json, .. }) = update {
        format!("output {text}, json: {is_json}")
    } else if let TranscriptUpdate::Summarised(summary) = update {
        format!("{}, the turn: {}", summary.line(), summary.is_the_turn)
    } else if let TranscriptUpdate::Milestone(milestone) = update {
        format!("{milestone:?}")
    } else {
        // The other updates only repeat their event, so their name is enough.
        format!("{update:?}").chars().take_while(char::is_ascii_alphabetic).collect()
    }
}

fn describe_call(update: &CallUpdate) -> String {
    let step = match update {
        CallUpdate::Proposed(call) => format!("proposed as {}", call.title().unwrap()),
        CallUpdate::Dispatched { is_for_client: true, .. } => "dispatched to the client".into(),
        CallUpdate::Dispatched { is_for_client: false, .. } => "dispatched".into(),
        CallUpdate::Started(call) => format!("started as {}", call.title().unwrap_or(&call.tool)),
        CallUpdate::Output { text, .. } => format!("wrote {text}"),
        CallUpdate::Finished { call, .. } => format!("finished, streamed: {}", call.has_streamed_output),
    };
    format!("#{} {step}", update.key().call)
}

fn of_child(mut event: Value) -> Value {
    event["run_id"] = json!(CHILD);
    event
}

fn delta(kind: &str, attempt: u32, offset: usize, text: &str) -> Value {
    json!({"type": kind, "message": 2, "attempt": attempt, "offset": offset, "text": text})
}

fn text(attempt: u32, offset: usize, text: &str) -> Value {
    delta("text_delta", attempt, offset, text)
}

fn abandoned(attempt: u32) -> Value {
    json!({"type": "reply_abandoned", "message": 2, "attempt": attempt, "reason": "cut", "retry_at_ms": 1})
}

fn reply(attempt: u32, text: &str, thinking: &str) -> Value {
    json!({"type": "reply_completed", "message": 2, "attempt": attempt, "text": text, "thinking": thinking})
}

fn calls(tool: &str, arguments: &[Value]) -> Value {
    let call = |(arguments, call)| json!({"call": call, "tool": tool, "arguments": arguments});
    let calls: Value = arguments.iter().zip(1..).map(call).collect();
    json!({"type": "reply_completed", "message": 2, "attempt": 1, "text": "", "calls": calls})
}

fn proposed(call: u32, title: &str) -> Value {
    json!({"type": "tool_call_proposed", "call": call, "tool": "shell", "kind": "execute", "title": title})
}

fn started(call: u32) -> Value {
    json!({"type": "tool_call_started", "call": call, "tool": "shell"})
}

fn finished(call: u32, tool: &str, status: &str) -> Value {
    json!({"type": "tool_call_finished", "call": call, "tool": tool, "status": status, "text": ""})
}

fn opened(id: &str, call: u32, kind: &str) -> Value {
    let request = json!({
        "id": id, "run_id": "root", "call": call, "kind": kind, "stage": "s", "prompt": "?", "tool": "shell",
        "arguments": {}, "preview": {"kind": "other", "title": ""},
    });
    json!({"type": "interaction_opened", "request": request})
}

fn expired(id: &str, call: u32) -> Value {
    json!({"type": "interaction_settled", "request_id": id, "call": call, "settlement": {"how": "expired"}})
}

fn ended(status: &str, reason: &str, error: Option<&str>) -> Value {
    json!({"type": "completed", "status": status, "reason": reason, "error": error})
}

fn child_spawned() -> Value {
    json!({"type": "child_spawned", "call": 1, "child": CHILD, "label": "item"})
}

#[test]
fn overlaps_show_once_and_the_stored_reply_fills_a_gap() {
    check(&[
        (delta("thinking_delta", 1, 0, "Hm"), &["streamed Thinking.0 +Hm"]),
        (text(1, 0, "One"), &["streamed Text.0 +One"]),
        (text(1, 0, "One two"), &["streamed Text.0 + two"]),
        (text(1, 3, " two"), &[]),
        (text(1, 13, " four"), &[]),
        (
            reply(1, "One two three four", "Hm."),
            &["stored Thinking.0 +.", "stored Text.0 + three four", r#"reply "One two three four" with 0 calls"#],
        ),
    ]);
}

#[test]
fn a_retry_restarts_the_text_only_where_it_says_something_else() {
    check(&[
        (text(1, 0, "First try"), &["streamed Text.0 +First try"]),
        (abandoned(1), &["abandoned, retry: true"]),
        (text(2, 0, "First "), &[]),
        (text(2, 6, "again"), &["streamed Text.1 =First again"]),
        (abandoned(2), &["abandoned, retry: true"]),
        (reply(3, "First", ""), &["stored Text.2 =First", r#"reply "First" with 0 calls"#]),
    ]);
}

#[test]
fn a_display_that_has_erased_an_attempt_gets_the_retry_from_its_start() {
    let mut transcript = check(&[(text(1, 0, "First try"), &["streamed Text.0 +First try"])]);
    transcript.forget_partial_reply();
    assert_eq!(describe(&apply(&mut transcript, text(2, 0, "First"))[0]), "streamed Text.0 +First");
}

#[test]
fn a_call_is_dispatched_once_when_it_first_asks_starts_or_finishes() {
    let transcript = check(&[
        (calls("shell", &[json!({}), json!({}), json!({}), json!({})]), &[r#"reply "" with 4 calls"#]),
        (proposed(1, "make"), &["#1 proposed as make"]),
        (opened("q", 1, "tool_approval"), &["#1 dispatched", "opened q"]),
        (expired("q", 1), &["q closed unanswered"]),
        (started(1), &["#1 started as make"]),
        (json!({"type": "tool_call_output", "call": 1, "offset": 0, "text": "ok"}), &["#1 wrote ok"]),
        (finished(1, "shell", "completed"), &["#1 finished, streamed: true"]),
        (finished(2, "shell", "failed"), &["#2 dispatched", "#2 finished, streamed: false"]),
        (opened("r", 3, "client_tool"), &["#3 dispatched to the client", "opened r"]),
        (started(4), &["#4 dispatched", "#4 started as shell"]),
    ]);
    assert_eq!(transcript.running_call().map(|call| call.key.call), Some(CallId(4)));
    let is_open = |id: &str| transcript.open_request(&RequestId(id.into())).is_some();
    assert_eq!([is_open("q"), is_open("r")], [false, true]);
}

#[test]
fn a_child_shows_its_calls_and_usage_but_not_its_words() {
    let tokens = json!({"type": "tokens_used", "call": Usage::default(), "total": Usage::default()});
    let transcript = check(&[
        (proposed(1, "make"), &["#1 proposed as make"]),
        (of_child(text(1, 0, "Hello")), &[]),
        (of_child(reply(1, "Hello", "")), &[]),
        (of_child(tokens), &["Usage"]),
        (of_child(proposed(1, "ls")), &["child's #1 proposed as ls"]),
        (of_child(started(1)), &["child's #1 dispatched", "child's #1 started as ls"]),
        (of_child(json!({"type": "status_changed", "status": "running"})), &[]),
        (started(1), &["#1 dispatched", "#1 started as make"]),
    ]);
    assert_eq!(transcript.running_call().and_then(ToolCall::title), Some("make"));
    assert_eq!(transcript.status(), RunStatus::Starting);
    assert_eq!(transcript.last_reply(), "");
}

#[test]
fn a_child_is_introduced_once_whichever_side_speaks_first() {
    let tasked = of_child(json!({"type": "message_queued", "message": 1, "text": "item"}));
    let introduction = r#"Step("child c (item) started")"#;
    check(&[(child_spawned(), &["ChildSpawned", introduction]), (tasked.clone(), &[])]);
    check(&[(tasked, &[introduction]), (child_spawned(), &["ChildSpawned"])]);
}

#[test]
fn each_ending_of_a_child_is_one_line_and_does_not_end_the_roots_turn() {
    let at_limit = format!(r#"Setback("child c {}")"#, lev_protocol::EndReason::AT_STEP_LIMIT);
    let transcript = check(&[
        (of_child(ended("complete", "done", None)), &[r#"Step("child c is complete")"#]),
        (of_child(ended("complete", "max_iterations", None)), &[&at_limit]),
        (of_child(ended("cancelled", "cancelled", None)), &[r#"Setback("child c ended: cancelled")"#]),
        (of_child(ended("error", "failed", Some("no key"))), &[r#"Setback("child c failed: no key")"#]),
    ]);
    assert_eq!(transcript.last_ending(), None);
}

#[test]
fn only_the_roots_changes_of_stage_are_told() {
    let entered = |stage| json!({"type": "stage_entered", "stage": stage, "index": 0});
    check(&[
        (entered("a"), &["Stage"]),
        (of_child(entered("x")), &[]),
        (json!({"type": "stage_left", "stage": "a", "to": "b", "condition": "stuck"}), &["Stage"]),
        (entered("b"), &["Stage", r#"Step("stage: a → b (stuck)")"#]),
    ]);
}

#[test]
fn a_refused_submission_is_no_output() {
    let tool = "submit_output";
    let contents = [json!({"content": "bad"}), json!({"content": "good"}), json!({"content": [1]})];
    check(&[
        (calls(tool, &contents), &[r#"reply "" with 3 calls"#]),
        (finished(1, tool, "failed"), &["#1 dispatched", "#1 finished, streamed: false"]),
        (
            finished(2, tool, "completed"),
            &["#2 dispatched", "#2 finished, streamed: false", "output good, json: false"],
        ),
        (finished(3, tool, "completed"), &["#3 dispatched", "#3 finished, streamed: false", "output [1], json: true"]),
    ]);
}

#[test]
fn a_summary_between_turns_is_a_turn_of_its_own() {
    let summarised = json!({"type": "summarised", "region": "notes", "text": "Short."});
    check(&[
        (summarised.clone(), &["summarised notes: Short., the turn: false"]),
        (ended("complete", "done", None), &["TurnEnded"]),
        (summarised.clone(), &["summarised notes: Short., the turn: true"]),
        (json!({"type": "message_delivered", "message": 3}), &["MessageDelivered"]),
        (summarised, &["summarised notes: Short., the turn: false"]),
    ]);
}

#[test]
fn a_commands_result_splits_into_its_ending_and_its_output() {
    let cases = [
        (CallStatus::Completed, "exit status 0", "exit status 0", ""),
        (CallStatus::Completed, "exit status 0\na\nb\n", "exit status 0", "a\nb\n"),
        (CallStatus::Failed, "exit status 2\nno rule", "exit status 2", "no rule"),
    ];
    for (status, text, ending, output) in cases {
        assert_eq!(CommandText::of(&CallResult::new(status, text)), CommandText { ending, output });
    }
}

/// A piece that the model writes, and how often it arrives: never, once, or again after a reconnection.
#[derive(Clone, Debug)]
struct Written {
    voice: Voice,
    text: String,
    arrivals: usize,
}

/// Replies, each as its attempts, of which the last succeeds.
fn replies() -> impl Strategy<Value = Vec<Vec<Vec<Written>>>> {
    use prop::collection::vec;
    let voice = prop::sample::select(&[Voice::Text, Voice::Thinking][..]);
    let written = (voice, "[aé]{1,3}", 0..3usize).prop_map(|(voice, text, arrivals)| Written { voice, text, arrivals });
    vec(vec(vec(written, 0..8), 1..4), 1..4)
}

fn live_events(replies: &[Vec<Vec<Written>>]) -> Vec<Value> {
    let mut events = Vec::new();
    for (attempts, message) in replies.iter().zip(1..) {
        let first_event = events.len();
        for (pieces, attempt) in attempts.iter().zip(1..) {
            let mut text = String::new();
            let mut thinking = String::new();
            for piece in pieces {
                let (kind, whole) = match piece.voice {
                    Voice::Text => ("text_delta", &mut text),
                    Voice::Thinking => ("thinking_delta", &mut thinking),
                };
                if piece.arrivals > 0 {
                    events.push(delta(kind, attempt, whole.len(), &piece.text));
                }
                whole.push_str(&piece.text);
                if piece.arrivals > 1 {
                    events.push(delta(kind, attempt, 0, whole));
                }
            }
            let is_last = attempt as usize == attempts.len();
            events.push(if is_last { reply(attempt, &text, &thinking) } else { abandoned(attempt) });
        }
        for event in &mut events[first_event..] {
            event["message"] = json!(message);
        }
    }
    events
}

/// The text and the thinking that a display holds when each reply completes.
fn displayed(events: Vec<Value>) -> Vec<[String; 2]> {
    let mut transcript = transcript();
    let mut replies = Vec::new();
    let mut display = <[String; 2]>::default();
    for update in events.into_iter().flat_map(|event| apply(&mut transcript, event)) {
        if let TranscriptUpdate::Text(piece) = update {
            let shown = &mut display[piece.voice as usize];
            if piece.is_restart {
                shown.clear();
            }
            shown.push_str(&piece.text);
        } else if let TranscriptUpdate::ReplyCompleted(reply) = update {
            assert_eq!(display, [reply.text, reply.thinking]);
            replies.push(std::mem::take(&mut display));
        }
    }
    replies
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn live_and_replayed_events_give_the_same_text(replies in replies()) {
        let live = live_events(&replies);
        let stored: Vec<_> = live.iter().filter(|event| event.get("offset").is_none()).cloned().collect();
        let replayed = displayed(stored);
        prop_assert_eq!(replayed.len(), replies.len());
        prop_assert_eq!(displayed(live), replayed);
    }
}
