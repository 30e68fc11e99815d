//! AG-UI when things go wrong. The real client, in `interop/http`, covers the usual flows.

use super::*;

fn run(s: &Http, messages: &[&Value], resume: Value) -> Reply {
    s.post("/agui", json!({"threadId": "t", "runId": "r", "messages": messages, "resume": resume}))
}

fn message(id: &str, role: &str, content: &str) -> Value {
    json!({"id": id, "role": role, "content": content})
}

#[test]
fn a_resent_message_is_stored_once_and_its_turn_is_told_again() {
    let w = World::in_order([refuse(400, "not now"), done()]);
    let s = serve(&w, &[]);
    let [one, two, three] = [("1", "One."), ("2", "Two."), ("3", "Three.")].map(|(id, text)| message(id, "user", text));
    assert_eq!(kinds(&run(&s, &[&one], Value::Null).rest()), "RUN_STARTED RUN_ERROR");
    for _ in 0..2 {
        assert_eq!(words(&run(&s, &[&one, &two, &three], Value::Null).rest()), "All done.");
    }
    assert_eq!((s.said("t"), w.model.count()), (vec!["One.".to_owned(), "Two.\n\nThree.".to_owned()], 2));
}

#[test]
fn a_new_thread_gets_the_history_that_the_client_brings() {
    let w = World::with_replies([done()]);
    let history = [("system", "Be terse."), ("user", "A colour?"), ("assistant", "Teal."), ("user", "Why?")];
    let history = history.map(|(role, text)| message(text, role, text));
    run(&serve(&w, &[]), &history.each_ref(), Value::Null).rest();
    for it in &history {
        assert_has(&w.model.last().raw, &string(&it["content"]));
    }
}

#[test]
fn an_interrupt_that_was_answered_elsewhere_resumes_with_the_rest_of_the_turn() {
    let w = World::with_replies([vec![write("out.txt")], done()]);
    let s = serve(&w, &[]);
    let history = [&message("1", "user", "Go."), &message("2", "assistant", "")];
    let end = run(&s, &history[..1], Value::Null).last();
    let id = string(&end["outcome"]["interrupts"][0]["id"]);
    run(&s, &history, json!([{"interruptId": id, "status": "resolved"}])).refused(400, "bad_request");
    w.ok(&["respond", &id, "--deny"]);
    let rest =
        run(&s, &history, json!([{"interruptId": id, "status": "resolved", "payload": {"approved": true}}])).rest();
    assert_eq!([&rest[1]["name"], &rest[1]["value"]["approval"]["status"]], ["lev.already_settled", "rejected"]);
    assert_has(&string(&rest[2]["content"]), "[denied]");
    assert_eq!((words(&rest).as_str(), w.read("out.txt")), ("All done.", None));
}

#[test]
fn a_cancelled_interrupt_rejects_its_call_whatever_the_payload() {
    let w = World::with_replies([vec![write("out.txt")], done()]);
    let s = serve(&w, &[]);
    let history = [&message("1", "user", "Go."), &message("2", "assistant", "")];
    let id = run(&s, &history[..1], Value::Null).last()["outcome"]["interrupts"][0]["id"].clone();
    let cancelled = json!({"interruptId": id, "status": "cancelled", "payload": {}});
    run(&s, &history, json!([cancelled, cancelled])).refused(400, "bad_request");
    assert_eq!((words(&run(&s, &history, json!([cancelled])).rest()).as_str(), w.read("out.txt")), ("All done.", None));
}

#[test]
fn a_retry_that_says_something_else_voids_the_first_message() {
    let gate = Gate::default();
    let w = World::in_order([vec![say("Wrong"), gate.hold(), Step::Cut], vec![say("Right.")]]);
    let s = serve(&w, &[]);
    let mut stream = run(&s, &[&message("1", "user", "Go.")], Value::Null);
    let first = stream.until("TEXT_MESSAGE_CONTENT")["messageId"].clone();
    gate.open();
    assert_eq!(stream.until("CUSTOM")["value"]["messageId"], first);
    assert_ne!(stream.until("TEXT_MESSAGE_START")["messageId"], first);
    let rest = stream.rest();
    assert_eq!(
        (words(&rest).as_str(), rest.iter().filter(|it| it["type"] == "TEXT_MESSAGE_END").count()),
        ("Right.", 2)
    );
}

#[test]
fn a_system_message_that_ends_every_input_hides_no_new_message() {
    let w = World::new(|_| done());
    let s = serve(&w, &[]);
    let system = message("s", "system", "Be terse.");
    let one = message("1", "user", "One.");
    let two = message("2", "user", "Two.");
    run(&s, &[&one, &system], Value::Null).rest();
    for _ in 0..2 {
        run(&s, &[&one, &message("a", "assistant", "All done."), &two, &system], Value::Null).rest();
    }
    assert_eq!(w.model.count(), 2);
    assert_has(w.model.last().last_text(), "Two.");
}

#[test]
fn a_result_after_its_lease_is_reported_unused_with_the_rest_of_the_turn() {
    let w = World::with_replies([vec![call("look", json!({}))], done()]);
    w.configure("[serve]\nlease_secs = 0.05");
    let s = serve(&w, &[]);
    let go = message("1", "user", "Go.");
    let input = json!({"threadId": "t", "runId": "r", "messages": [go], "tools": [{"name": "look"}]});
    let call = s.post("/agui", input).until("TOOL_CALL_START")["toolCallId"].clone();
    w.completes(&string(&s.get("/v1/sessions/t").json()["run_id"]));
    let late = json!({"id": "3", "role": "tool", "toolCallId": call, "content": "a cat"});
    let rest = run(&s, &[&go, &message("2", "assistant", ""), &late], Value::Null).rest();
    assert_eq!(rest[1], json!({"type": "CUSTOM", "name": "lev.tool_call_expired", "value": {"toolCallId": call}}));
    assert_eq!((words(&rest).as_str(), w.model.count()), ("All done.", 2));
}
