//! The chat protocol and its approvals.

use super::*;

#[test]
fn a_turn_pauses_at_an_approval_and_the_decision_carries_the_rest() {
    let w = World::with_replies([vec![say("Writing."), write("out.txt")], done()]);
    let s = serve(&w, &[]);
    let first = s.chat("t", "Go.").rest();
    assert_eq!(kinds(&first), "message.start message.delta tool.call message.end");
    let end = first.last().unwrap();
    assert_eq!([&end["status"], &end["approval"]["body"]["path"]], ["awaiting_approval", "out.txt"]);
    let id = string(&end["approval"]["approval_id"]);
    assert_eq!(s.chat("t", "Hurry.").refused(409, "approval_pending")["approvals"][0]["approval_id"], id);
    s.decide("t", &id[..6], "approve").refused(404, "approval_not_found");
    assert_eq!(w.read("out.txt"), None);

    // The next server has only the journal.
    drop(s);
    let s = serve(&w, &[]);
    let rest = s.decide("t", &id, "approve").rest();
    assert_eq!(kinds(&rest), "message.start tool.result message.delta message.end");
    assert_eq!((words(&rest).as_str(), w.read("out.txt").unwrap().as_str()), ("All done.", "héllo\n"));
    assert_eq!(rest.last().unwrap()["usage"]["output_tokens"], 14);
    s.decide("t", &id, "reject").refused(409, "approval_not_pending");
    assert_eq!(s.get("/approvals").json()["approvals"][0]["decided_by"], "default through lev serve");
    assert_eq!(s.get("/approvals?status=pending").json(), json!({"approvals": []}));
    assert_eq!(s.said("t"), ["Go."]);
}

#[test]
fn an_approval_that_nobody_decides_expires() {
    let w = World::with_replies([vec![write("out.txt")], done()]);
    w.configure("[limits]\ninteraction_timeout_secs = 1");
    let s = serve(&w, &[]);
    let id = s.park("t");
    w.completes(&string(&s.get("/v1/sessions/t").json()["run_id"]));
    s.decide("t", &id, "approve").refused(410, "approval_expired");
    assert_eq!(w.read("out.txt"), None);
}

#[test]
fn of_racing_first_messages_one_starts_the_thread_and_the_run_outlives_its_stream() {
    let gate = Gate::default();
    let w = World::with_replies([vec![gate.hold(), say("Late.")]]);
    let s = serve(&w, &[]);
    let mut replies =
        std::thread::scope(|scope| [(); 6].map(|()| scope.spawn(|| s.chat("t", "Go."))).map(|it| it.join().unwrap()));
    replies.sort_by_key(|reply| reply.status);
    let [mut winner, losers @ ..] = replies;
    for reply in losers {
        reply.refused(409, "thread_busy");
    }
    let run = string(&winner.until("message.start")["run_id"]);
    drop(winner);
    until("the stream to be let go", || s.get("/metrics").text().contains("\nlev_http_streams 0\n").then_some(()));
    gate.open();
    w.completes(&run);
    assert_eq!((s.get("/runs").json()["items"].as_array().unwrap().len(), s.said("t")), (1, vec!["Go.".to_owned()]));
}

#[test]
fn a_failed_run_ends_in_an_error_event_with_inert_text() {
    let w = World::with_replies([refuse(400, "no \x1b[2J way")]);
    let end = serve(&w, &[]).chat("t", "Go.").last();
    assert_eq!([&end["type"], &end["code"]], ["error", "run_failed"]);
    assert_has(&string(&end["message"]), "way");
    assert!(!string(&end["message"]).contains('\x1b'));
}

#[test]
fn a_stream_is_kept_alive_and_survives_a_crash_of_the_daemon_without_repeating_text() {
    let gate = Gate::default();
    let w = World::in_order([vec![say("One, "), gate.hold()], vec![say("One, "), say("two.")]]);
    w.configure("[serve]\nkeep_alive_secs = 0.05");
    let daemon = w.daemon(&[]);
    let s = serve(&w, &[]);
    let mut stream = s.chat("t", "Count.");
    assert_eq!(stream.until("message.delta")["text"], "One, ");
    assert_eq!(stream.body.by_ref().lines().next().unwrap().unwrap(), ":");
    drop(daemon);
    let rest = stream.rest();
    assert_eq!((kinds(&rest).as_str(), words(&rest).as_str()), ("message.delta message.end", "two."));
    gate.open();
}

#[test]
fn a_reader_that_stalls_holds_up_neither_its_run_nor_others_and_then_gets_every_word() {
    let piece = "word ".repeat(4000);
    let long = vec![say(&piece); 400];
    let w = World::new(move |request| if request.task().contains("Long") { long.clone() } else { done() });
    let s = serve(&w, &[]);
    let mut stalled = s.chat("slow", "Long.");
    w.completes(&string(&stalled.until("message.start")["run_id"]));
    assert_eq!(words(&s.chat("quick", "Short.").rest()), "All done.");
    assert_eq!(words(&stalled.rest()).len(), 400 * piece.len());
}

#[test]
fn a_question_takes_the_comment_as_its_answer() {
    let w = World::with_replies([vec![call("ask_user_text", json!({"prompt": "Which?"}))], done()]);
    w.unnudged("[stages.work]\navailable_tools = [\"ask_user_text\"]");
    let s = serve(&w, &[]);
    let id = s.park("t");
    s.decide("t", &id, "approve").refused(400, "bad_request");
    let answer = json!({"decision": "approve", "comment": "the red one"});
    assert_eq!(s.post(&format!("/threads/t/approvals/{id}"), answer).last()["status"], "ok");
    assert_eq!(w.model.last().results(), ["the red one"]);
}

#[test]
fn a_childs_request_belongs_to_the_thread_of_its_root() {
    let w = World::new(|request| match (request.task().contains("Help."), request.results().is_empty()) {
        (false, true) => vec![call("spawn_agent", json!({"blueprint": "helper", "task": "Help.", "wait": true}))],
        (true, true) => vec![write("out.txt")],
        (_, false) => done(),
    });
    w.install("helper", "[stages.work]\navailable_tools = [\"write_file\"]");
    w.unnudged("[stages.work]\navailable_tools = [\"spawn_agent\", \"write_file\"]");
    w.configure(&format!("[serve.approvals]\nwrite_file = [\"release\"]\n{PEOPLE}"));
    let s = serve(&w, &["--yolo"]);
    let id = s.park("t");
    let ann = s.with_token("ann-token");
    let listed = &ann.get("/approvals?status=pending").json()["approvals"][0];
    assert_eq!([&listed["approval_id"], &listed["thread_id"], &listed["path"]], [&id, "t", "write_file"]);
    assert_eq!(ann.decide("t", &id, "approve").last()["status"], "ok");
    assert_eq!(w.read("out.txt").unwrap(), "héllo\n");
}

#[test]
fn a_submitted_output_is_said() {
    let w = World::with_replies([vec![call("submit_output", json!({"content": "Forty-two."}))], vec![say(" Bye.")]]);
    w.unnudged("[stages.work]\navailable_tools = [\"submit_output\"]");
    assert_has(&words(&serve(&w, &[]).chat("t", "Go.").rest()), "Forty-two.");
}

#[test]
fn a_run_at_its_budget_ends_the_stream_and_says_how_to_go_on() {
    let w = World::with_replies([vec![call("list_dir", json!({"path": "."}))]]);
    let s = serve(&w, &["--max-tokens", "1"]);
    let end = s.chat("t", "Go.").last();
    assert_eq!([&end["type"], &end["code"]], ["error", "run_paused"]);
    assert_has(&string(&s.chat("t", "More.").refused(409, "thread_busy")["detail"]), "lev resume");
}

#[test]
fn a_deleted_threads_id_starts_afresh() {
    let w = World::with_replies([done()]);
    let s = serve(&w, &[]);
    s.chat("t", "Old.").rest();
    let events = s.get("/v1/sessions/t/events");
    assert_eq!(s.send("DELETE", "/threads/t", &[], "").status, 204);
    assert_eq!(events.last()["code"], "thread_not_found");
    s.get("/threads/t/messages").refused(404, "thread_not_found");
    s.chat("t", "New.").rest();
    assert_eq!(s.said("t"), ["New."]);
}

#[test]
fn a_server_that_remembers_a_long_thread_tells_it_as_a_new_server_does() {
    let long = vec![say(&"word ".repeat(10_000)), write("out.txt")];
    let w = World::with_replies([long, done()]);
    let s = serve(&w, &[]);
    let id = s.park("t");
    let run = string(&s.get("/v1/sessions/t").json()["run_id"]);
    w.ok(&["respond", &id, "--approve"]);
    w.completes(&run);
    w.ok(&["daemon", "restart"]);
    s.decide("t", &id, "approve").refused(409, "approval_not_pending");
    assert_eq!(words(&s.chat("t", "Again.").rest()), "All done.");
    let new = serve(&w, &[]);
    for path in ["/threads/t/messages", "/threads/t/approvals", "/v1/sessions/t"] {
        assert_eq!(s.get(path).json(), new.get(path).json());
    }
}

#[test]
fn a_reply_that_loses_its_server_is_followed_on_the_next_from_its_start() {
    let gate = Gate::default();
    let w = World::with_replies([vec![say("One, "), gate.hold(), say("two.")]]);
    serve(&w, &[]).chat("t", "Count.").until("message.delta");
    let s = serve(&w, &[]);
    let mut events = s.get("/v1/sessions/t/events");
    assert_eq!(events.until("TEXT_MESSAGE_CONTENT")["delta"], "One, ");
    gate.open();
    assert_eq!(events.until("TEXT_MESSAGE_CONTENT")["delta"], "two.");
    events.until("RUN_FINISHED");
    assert_eq!(w.model.count(), 1);
}
