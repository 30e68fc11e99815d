//! Messages, cancel, pause and resume.

use crate::harness::*;

#[test]
fn a_message_during_the_last_reply_is_answered_in_the_same_turn() {
    let gate = Gate::default();
    let w = World::with_replies([vec![gate.hold(), say("First.")], vec![say("Second.")]]);
    let run = w.run(&[]);
    w.model.wait_for(1);
    assert_eq!(w.ok(&["msg", &run, "One more thing."]), "message delivered\n");
    gate.open();
    w.completes(&run);
    assert_eq!(w.model.last().with_role("user")[1]["content"], "One more thing.");
    assert_eq!(w.ok(&["result", &run, "--raw"]), "Second.");
}

#[test]
fn a_message_during_a_call_that_fails_starts_a_new_turn() {
    let gate = Gate::default();
    let failing = vec![gate.hold(), Step::Raw(vec![json!({"error": {"type": "invalid_request_error"}})])];
    let w = World::new(move |request| if request.number == 0 { failing.clone() } else { done() });
    let run = w.run(&[]);
    w.model.wait_for(1);
    w.ok(&["msg", &run, "Are you there?"]);
    gate.open();
    assert_eq!(w.nth_event(&run, "completed", 1)["status"], "complete");
    assert_has(&w.model.last().raw, "Are you there?");
}

#[test]
fn a_finished_run_continues_with_its_history_and_the_new_callers_environment() {
    let w = World::with_replies([vec![say("Noted.")], vec![shell("printenv TICKET")], done()]);
    let run = w.run_with(&[("TICKET", "first")], &["--yolo"]);
    w.completes(&run);
    assert_has(&w.ok(&["cancel", &run]), "already ended: complete");
    let ran = w.lev_with(&[("TICKET", "second")], &["run", "--continue", &run[..12], "-t", "Again.", "--wait"]);
    assert_eq!((ran.code, ran.out.contains("All done."), ran.out.contains("Noted.")), (Some(0), true, false));
    assert_eq!(w.model.last().results(), ["exit status 0\nsecond\n"]);
    assert_has(&w.model.last().raw, "Noted.");
}

#[test]
fn cancel_returns_once_even_a_stubborn_tree_is_gone_and_keeps_the_conversation() {
    let stubborn = "trap '' TERM; echo so far; (setsid sleep 60 & echo $! > pid); sleep 60";
    let w = World::with_replies([vec![shell(stubborn), write("never")], done()]);
    let run = w.run(&["--yolo"]);
    let pid = w.pid();
    w.ok(&["kill", &run]);
    assert_eq!((is_alive(pid), w.meta(&run)["status"].clone()), (false, json!("cancelled")));
    w.ok(&["msg", &run, "Go on."]);
    w.nth_event(&run, "completed", 1);
    let results = w.model.last().results();
    assert!(results[0].starts_with("[cancelled]") && results[0].contains("so far"), "{results:?}");
    assert_eq!((results[1].starts_with("[cancelled]"), w.read("never")), (true, None));
}

#[test]
fn cancel_closes_a_request_and_keeps_unread_messages_for_the_next_turn() {
    let w = World::with_replies([vec![write("a")], done()]);
    let run = w.run(&[]);
    let request = w.request(&run, 0);
    w.ok(&["msg", &run, "Unread."]);
    w.ok(&["cancel", &run]);
    w.lev(&["respond", &request, "--approve"]).failed_with(1, "withdrawn");
    assert_eq!((w.model.count(), w.read("a")), (1, None));
    w.ok(&["run", "--continue", &run, "-t", "Now.", "--wait"]);
    assert_eq!(w.model.last().with_role("user")[1]["content"], "Unread.\n\nNow.");
}

#[test]
fn cancel_keeps_the_text_that_was_already_shown() {
    let w = World::with_replies([vec![say("Half a"), Gate::default().hold()], done()]);
    let run = w.run(&[]);
    w.event(&run, "text_delta");
    w.ok(&["cancel", &run]);
    w.ok(&["run", "--continue", &run, "-t", "Now.", "--wait"]);
    assert_eq!(w.model.last().with_role("assistant")[0]["content"], "Half a");
}

#[test]
fn a_reply_that_lands_after_pause_is_kept_and_runs_nothing_until_resume() {
    let gate = Gate::default();
    let w = World::with_replies([vec![gate.hold(), write("a")], done()]);
    let run = w.run(&["--yolo"]);
    w.model.wait_for(1);
    w.lev(&["resume", &run]).failed_with(1, "its status is running");
    w.ok(&["pause", &run]);
    w.lev(&["pause", &run]).failed_with(1, "its status is paused");
    gate.open();
    w.event(&run, "reply_completed");
    w.ok(&["daemon", "restart"]);
    w.wait_until_idle();
    assert_eq!((w.read("a"), w.json(&["ps"])["runs"][0]["status"].clone()), (None, json!("Paused")));
    w.ok(&["resume", &run]);
    w.completes(&run);
    assert_eq!((w.read("a").is_some(), w.model.count()), (true, 2));
}

#[test]
fn cancel_with_force_needs_no_daemon() {
    let w = World::with_replies([vec![Gate::default().hold()]]);
    let run = w.run(&[]);
    w.model.wait_for(1);
    w.ok(&["daemon", "stop"]);
    w.lev(&["cancel", &run]).failed_with(3, "--force");
    w.ok(&["cancel", &run, "--force"]);
    w.ok(&["daemon", "start"]);
    w.wait_until_idle();
    assert_eq!((w.meta(&run)["status"].clone(), w.model.count()), (json!("cancelled"), 1));
}
