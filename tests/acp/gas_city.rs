//! Gas City, in both of its dialects.

use rustix::process::Signal;

use crate::harness::*;

fn gas_city(w: &World, flags: &[&str]) -> (Editor, String) {
    let mut host = Editor::start(w, flags);
    host.call("initialize", json!({"protocolVersion": 1, "clientInfo": {"name": "gc", "version": "1.0"}}));
    let session = host.new_session(w);
    (host, session)
}

#[test]
fn the_early_dialect_needs_no_version_or_folder_and_reads_text_elsewhere() {
    let w = World::with_replies([done()]);
    let mut host = Editor::start(&w, &[]);
    host.checks_schema = false;
    host.call("initialize", json!({"clientInfo": {"name": "gc", "version": "1.0"}}));
    let session = host.call("session/new", Value::Null)["result"]["sessionId"].as_str().unwrap().to_owned();
    let content = json!([{"type": "text"}, {"type": "text", "text": "Go."}]);
    host.about(&session, "session/prompt", json!({"messages": [{"role": "user", "content": content}]}));
    let read: Vec<_> = host.frames.iter().filter_map(|frame| frame["params"]["content"][0]["text"].as_str()).collect();
    assert_eq!((read, w.meta(&session)["workdir"].clone()), (vec!["All done."], json!(w.work)));
}

#[test]
fn text_comes_in_whole_lines_and_a_failure_comes_as_text_too() {
    let gate = Gate::default();
    let lines = vec![say("one "), say("line\nand "), gate.hold(), say("another")];
    let w = World::new(move |request| if request.number == 0 { lines.clone() } else { refuse(401, "no") });
    let (mut host, session) = gas_city(&w, &[]);
    let turns = [host.prompt(&session, "One."), host.prompt(&session, "Two.")];
    host.expect_text("one line");
    gate.open();
    let error = host.reply(&turns[1])["error"]["message"].as_str().unwrap().to_owned();
    let chunks: Vec<_> = host.updates("agent_message_chunk").iter().map(|it| it["content"]["text"].clone()).collect();
    assert_eq!(chunks, ["one line\n", "and another", &format!("Error: {error}\n")]);
}

#[test]
fn a_long_wait_shows_signs_of_life() {
    let w = World::with_replies([vec![write("a")]]);
    let (mut host, session) = gas_city(&w, &[]);
    host.prompt(&session, "Go.");
    // The harness waits 30 s at most.
    host.expect(|frame| frame["params"]["update"]["updatedAt"].is_string());
    assert_has(&host.text(), "lev respond");
}

#[test]
fn sigint_cancels_the_turn_and_keeps_the_bridge() {
    let w = World::with_replies([vec![shell("echo $$ > pid; sleep 60")], done()]);
    let (mut host, session) = gas_city(&w, &["--yolo"]);
    let turn = host.prompt(&session, "One.");
    w.pid();
    host.process.signal(Signal::INT);
    assert_eq!([host.stop_reason(&turn), host.turn(&session, "Two.")], ["cancelled", "end_turn"]);
}

#[test]
fn closing_the_input_or_sigterm_pauses_the_run() {
    let w = World::with_replies([vec![Gate::default().hold()]]);
    for (calls, by_signal) in [(1, false), (2, true)] {
        let (mut host, session) = gas_city(&w, &[]);
        host.prompt(&session, "Go.");
        w.model.wait_for(calls);
        if by_signal {
            host.process.signal(Signal::TERM);
        } else {
            host.process.0.stdin.take();
        }
        assert_eq!((host.process.exit_code(), w.meta(&session)["status"].clone()), (Some(0), json!("paused")));
    }
}
