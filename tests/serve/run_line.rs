//! The open run line: client tools, leases and steering.

use super::*;

const MESSAGES: &str = "/v1/runs/t/messages";

fn run(s: &Http, text: &str) -> Reply {
    let tools = json!([{"name": "look", "description": "Looks", "parameters": {"type": "object"}}]);
    s.post("/v1/runs", json!({"threadId": "t", "messages": [{"role": "user", "content": text}], "tools": tools}))
}

fn look(at: &str) -> Step {
    call("look", json!({"at": at}))
}

fn result(call: &Value, text: &str) -> Value {
    json!({"role": "tool", "toolCallId": call, "content": text})
}

fn pending(s: &Http) -> Vec<Value> {
    let session = s.get("/v1/sessions/t").json();
    session["pending_tool_calls"].as_array().unwrap().iter().map(|it| it["id"].clone()).collect()
}

fn steer(s: &Http, text: &str) -> Reply {
    s.post(MESSAGES, json!({"messages": [{"role": "user", "content": text}]}))
}

#[test]
fn the_stream_stays_open_while_the_client_runs_its_tools_in_any_order() {
    let w = World::with_replies([vec![look("a"), look("b")], done()]);
    let s = serve(&w, &[]);
    let mut stream = run(&s, "Go.");
    assert_eq!(stream.header("x-thread-id"), Some("t"));
    let first = stream.until("CUSTOM_TOOL_CALL");
    assert_eq!([&first["toolName"], &first["arguments"]], ["look", r#"{"at":"a"}"#]);
    let answer = |message: Value| s.post(MESSAGES, json!({"messages": [message]}));
    answer(result(&json!("call-0"), "?")).refused(400, "unknown_tool_call");
    let second = &stream.until("CUSTOM_TOOL_CALL")["toolCallId"];
    assert_eq!(pending(&s), [first["toolCallId"].clone(), second.clone()]);
    answer(json!({"role": "tool", "toolCallId": second, "content": "dark", "isError": true})).json();
    assert_eq!(pending(&s), [first["toolCallId"].clone()]);
    for _ in 0..2 {
        assert_eq!(answer(result(&first["toolCallId"], "a cat")).json()["type"], "INPUT_ACCEPTED");
    }
    answer(result(&first["toolCallId"], "a dog")).refused(409, "tool_call_answered");
    assert_eq!(words(&stream.rest()), "All done.");
    assert_eq!(w.model.last().results(), ["a cat", "[error] dark"]);
    let session = s.get("/v1/sessions/t").json();
    assert_eq!((&session["status"], &session["usage"]["tokenUsage"]["turns"]), (&json!("idle"), &json!(2)));
    let other = json!({"threadId": "t", "model": "other", "messages": [{"role": "user", "content": "Again."}]});
    s.post("/v1/runs", other).refused(400, "model_mismatch");
}

#[test]
fn calls_that_stand_together_come_in_one_write_and_wait_for_a_server_call_before_them() {
    let w = World::with_replies([vec![look("a"), write("out.txt"), look("b"), look("c")], done()]);
    let s = serve(&w, &["--yolo"]);
    let mut stream = run(&s, "Go.");
    let first = stream.until("CUSTOM_TOOL_CALL")["toolCallId"].clone();
    assert_eq!((pending(&s), w.read("out.txt")), (vec![first.clone()], None));
    s.post(MESSAGES, json!({"messages": [result(&first, "A")]})).json();
    let second = stream.until("CUSTOM_TOOL_CALL")["toolCallId"].clone();
    assert_has(&String::from_utf8_lossy(stream.body.buffer()), "CUSTOM_TOOL_CALL");
    let third = stream.until("CUSTOM_TOOL_CALL")["toolCallId"].clone();
    s.post(MESSAGES, json!({"messages": [result(&third, "C"), result(&third, "C")]})).refused(400, "bad_request");
    s.post(MESSAGES, json!({"messages": [result(&third, "C"), result(&second, "B")]})).json();
    assert_eq!(words(&stream.rest()), "All done.");
    let results = w.model.last().results();
    assert_eq!([&results[0], &results[2], &results[3]], ["A", "B", "C"]);
}

#[test]
fn usage_comes_before_the_end_and_agrees_with_the_session() {
    let w = World::with_replies([done()]);
    let s = serve(&w, &[]);
    let events = run(&s, "Go.").rest();
    let order = "RUN_STARTED TEXT_MESSAGE_START TEXT_MESSAGE_CONTENT TEXT_MESSAGE_END RUN_USAGE RUN_FINISHED";
    assert_eq!(kinds(&events), order);
    let told = &events[events.len() - 2];
    let kept = &s.get("/v1/sessions/t").json()["usage"];
    assert_eq!([&told["usage"], &told["contextTokens"]], [&kept["tokenUsage"], &kept["contextTokens"]]);
    assert_ne!(told["contextTokens"], 0);
}

#[test]
fn a_call_outlasts_its_stream_the_server_and_the_daemon() {
    let w = World::with_replies([vec![look("a")], done()]);
    let daemon = w.daemon(&[]);
    let call = run(&serve(&w, &[]), "Go.").until("CUSTOM_TOOL_CALL")["toolCallId"].clone();
    drop(daemon);
    let _daemon = w.daemon(&[]);
    let s = serve(&w, &[]);
    let session = s.get("/v1/sessions/t").json();
    assert_eq!((&session["status"], &session["pending_tool_calls"][0]["id"]), (&json!("running"), &call));
    let mut events = s.get("/v1/sessions/t/events");
    assert_eq!(events.until("MESSAGES_SNAPSHOT")["pendingToolCalls"], session["pending_tool_calls"]);
    s.post(MESSAGES, json!({"messages": [result(&call, "a cat")]})).json();
    assert_eq!(events.until("TOOL_CALL_RESULT")["result"], "a cat");
    events.until("RUN_FINISHED");
    assert_eq!((w.model.count(), w.model.last().results()), (2, vec!["a cat".to_owned()]));
}

#[test]
fn a_late_result_is_refused_with_its_whole_batch() {
    let gate = Gate::default();
    let w = World::with_replies([vec![look("a"), look("b")], vec![gate.hold(), say("Gave up.")]]);
    w.configure("[serve]\nlease_secs = 0.05");
    let s = serve(&w, &[]);
    let mut stream = run(&s, "Go.");
    let call = stream.until("CUSTOM_TOOL_CALL")["toolCallId"].clone();
    assert_eq!(stream.until("TOOL_CALL_RESULT")["isError"], true);
    let batch = json!({"messages": [{"role": "user", "content": "Also."}, result(&call, "a cat")]});
    assert_eq!(s.post(MESSAGES, batch).refused(400, "tool_call_expired")["details"], json!({"expiredIds": [call]}));
    gate.open();
    assert_eq!(words(&stream.rest()), "Gave up.");
    assert_eq!(w.model.last().results(), ["[error] outcome unknown: the client gave no result in time"; 2]);
    assert_eq!(s.said("t"), ["Go."]);
}

#[test]
fn steering_during_the_last_reply_is_delivered_on_the_same_stream() {
    let gate = Gate::default();
    let w = World::in_order([vec![say("First."), gate.hold()], vec![say("Second.")]]);
    let s = serve(&w, &[]);
    let mut stream = run(&s, "Go.");
    stream.until("TEXT_MESSAGE_CONTENT");
    let accepted = steer(&s, "Also this.").json();
    gate.open();
    assert_eq!(stream.until("QUEUED_MESSAGE_DELIVERED")["messageId"], string(&accepted["messageId"]));
    let rest = stream.rest();
    assert_eq!((words(&rest).as_str(), &rest.last().unwrap()["type"]), ("Second.", &json!("RUN_FINISHED")));
    assert_has(w.model.last().last_text(), "Also this.");
    steer(&s, "Too late.").refused(409, "no_active_run");
    assert_eq!(s.said("t"), ["Go.", "Also this."]);
}

#[test]
fn steering_that_races_the_end_of_the_turn_is_either_delivered_or_not_stored() {
    let w = World::new(|_| done());
    let s = serve(&w, &[]);
    let mut expected = Vec::new();
    for round in 0..12 {
        let mut stream = run(&s, "Go.");
        stream.until(["RUN_STARTED", "TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_END"][round % 3]);
        let text = format!("Steer {round}.");
        let reply = steer(&s, &text);
        let rest = stream.rest();
        assert_eq!(rest.last().unwrap()["type"], "RUN_FINISHED");
        let delivered = rest.iter().find(|it| it["type"] == "QUEUED_MESSAGE_DELIVERED");
        assert_eq!(w.model.last().raw.contains(&text), delivered.is_some());
        expected.push("Go.".to_owned());
        if let Some(delivered) = delivered {
            assert_eq!(reply.json()["messageId"], delivered["messageId"]);
            expected.push(text);
        } else {
            reply.refused(409, "no_active_run");
        }
    }
    assert_eq!(s.said("t"), expected);
}

#[test]
fn a_stop_releases_the_pending_call() {
    let w = World::with_replies([vec![look("a")], done()]);
    let s = serve(&w, &[]);
    let mut stream = run(&s, "Go.");
    let call = stream.until("CUSTOM_TOOL_CALL")["toolCallId"].clone();
    assert_eq!(s.post("/v1/sessions/t/stop", json!({})).json()["stopped"], true);
    assert_eq!(stream.last()["outcome"]["type"], "cancelled");
    s.post(MESSAGES, json!({"messages": [result(&call, "a cat")]})).refused(400, "tool_call_expired");
    let session = s.get("/v1/sessions/t").json();
    assert!(session["status"] == "interrupted" && session["last_run_interrupted_at"].is_i64(), "{session}");
}

#[test]
fn a_stop_closes_every_call_that_the_client_holds() {
    let w = World::with_replies([vec![look("a"), look("b")], done()]);
    let s = serve(&w, &[]);
    run(&s, "Go.").until("CUSTOM_TOOL_CALL");
    s.post("/v1/sessions/t/stop", json!({})).json();
    assert_eq!((pending(&s), w.json(&["respond"])), (Vec::new(), json!([])));
}

#[test]
fn a_server_tool_waits_on_the_open_line_for_lev_respond_and_the_thread_can_be_compacted() {
    let w = World::in_order([vec![write("out.txt")], done(), vec![say("A summary.")], done()]);
    let s = serve(&w, &[]);
    let mut stream = run(&s, "Go.");
    w.ok(&["respond", &string(&stream.until("APPROVAL_REQUIRED")["approval"]["approval_id"]), "--approve"]);
    assert_eq!(words(&stream.rest()), "All done.");
    assert_eq!(s.post("/v1/sessions/t/compact", json!({})).json()["compacted"], true);
    assert_eq!(words(&run(&s, "Again.").rest()), "All done.");
    assert_has(&w.model.last().raw, "A summary.");
}
