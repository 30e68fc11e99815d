//! Messages, cancel, pause and resume, and the other things that a user can do to a run.

use lev_protocol::{CallResult, CallStatus};

use crate::harness::*;

#[test]
fn a_message_starts_a_turn_and_a_reply_with_no_call_ends_it() {
    let mut run = agent().spawn();
    assert_eq!(run.status(), "starting");
    run.check_in_full(
        message(TASK),
        &[
            "message_queued message=1 prompt={text='The task.'}",
            "model_chosen provider=acme model=main window_tokens=100000 max_output_tokens=500",
            "turn_started default_max_iterations=50 model_attempts=3",
            "status_changed status=running",
            "message_delivered message=1",
            "reply_started message=2 attempt=1 estimate_tokens=146 tool_bytes=400",
        ],
    );
    run.check_in_full(
        done().using(200, 5),
        &[
            "reply_received message=2 attempt=1 reply={parts=[{text=Done.}] stop=finished}",
            "tokens_used call={prompt_tokens=200 completion_tokens=5 cached_tokens=0 cache_write_tokens=0} \
             total={prompt_tokens=200 completion_tokens=5 cached_tokens=0 cache_write_tokens=0} model=acme/main",
            "context_measured used_tokens=205 window_tokens=100000",
            "status_changed status=complete",
            "turn_ended reason=done",
        ],
    );
}

#[test]
fn a_finished_run_continues_with_its_history() {
    let mut run = agent().then(done()).start();
    run.check(message("More."), &["turn_started", "message_delivered message=3", "reply_started"]);
    run.check_messages(&["User: The task.", "Agent: Done.", "User: More."]);
}

#[test]
fn a_message_during_the_last_reply_is_answered_in_the_same_turn() {
    let mut run = agent().start();
    run.check(message("One more thing."), &[]);
    run.check(done(), &["message_delivered message=3", "reply_started"]);
    run.check_messages(&["User: The task.", "Agent: Done.", "User: One more thing."]);
}

#[test]
fn a_message_during_a_tool_call_follows_its_result() {
    let mut run = agent().then(read("a")).then(message("Hurry.")).start();
    run.check(returns(1, "ok"), &["call_finished call=1: ok", "message_delivered message=3", "reply_started"]);
}

#[test]
fn a_message_during_a_call_that_fails_starts_a_new_turn_with_the_present_config() {
    let mut run = agent().then(message("Are you there?")).start();
    run.check(
        fatal_error(),
        &["reply_abandoned counted", "turn_ended reason=failed: it broke", "turn_started is_stale", "needs the config"],
    );
    run.check(
        reopen(json!({"permissions": {"read_file": "deny"}})),
        &["settings_renewed permissions={read_file=deny}", "message_delivered message=3", "reply_started"],
    );
    run.check_messages(&["User: The task.", "User: Are you there?"]);
    assert_eq!(run.verdict(read("a")), "[denied] read_file is not permitted in this run");
}

#[test]
fn a_turn_whose_config_cannot_be_read_pauses_until_it_can() {
    let mut run = agent().then(message("More.")).then(fatal_error()).start();
    run.check(reopen_fails("line 3 is broken"), &["paused reason=needs_setup: line 3 is broken"]);
    run.check(resume(), &["resumed", "needs the config"]);
}

#[test]
fn a_turn_that_a_waiting_message_starts_keeps_the_pause_and_the_clients_tools() {
    let setup = agent().first_message(message(TASK).with_client_tool("tab").with_lease_ms(9));
    let mut run = setup.then(message("More.")).then(pause()).start();
    run.check(
        fatal_error(),
        &[
            "reply_abandoned counted",
            "turn_ended reason=failed: it broke",
            "turn_started client_tools=[{name=tab}] lease_ms=9 is_stale",
            "paused",
        ],
    );
    run.feed(resume()).check(
        reopen(json!({})),
        &["settings_renewed client_tools=[{name=tab}] lease_ms=9", "message_delivered message=3", "reply_started"],
    );
}

#[test]
fn a_stage_that_takes_no_messages_leaves_them_to_the_next() {
    let deaf = blueprint("[stages.deaf]\navailable_tools = [\"read_file\"]\naccepts_messages = false\n[stages.open]");
    let mut run = deaf.then(message("Psst.")).then(read("a")).start();
    run.check(returns(1, "ok"), &["call_finished call=1: ok", "reply_started"]);
    run.check(
        done(),
        &[
            "stage_left stage=deaf to=open condition=always",
            "stage_entered stage=open index=1",
            "noted: [System] Stage `deaf` is over. You are now in stage `open`; follow its instructions.",
            "message_delivered message=3",
            "reply_started",
        ],
    );
    assert_eq!(run.prompt().messages.last().unwrap(), "User: Psst.");
}

#[test]
fn a_key_makes_a_message_count_once() {
    let mut run = agent().then(message("More.").keyed("k")).start();
    run.check_in_full(message("More.").keyed("k"), &[]);
    run.check(
        message("Other.").keyed("k"),
        &["refused code=key_reused: this key was already used for a different message; give each message a key \
             of its own"],
    );
}

#[test]
fn a_message_is_refused_when_it_is_empty_or_finds_the_wrong_state() {
    agent().start().check(message(" \n"), &["refused code=bad_argument: the message is empty; say what to do"]);
    agent().start().check(message("").with_image(4), &[]);
    agent().start().check(
        message("Go.").only_if_working(false),
        &["refused code=wrong_state: cannot start a turn of run run: its status is running"],
    );
    agent().then(done()).start().check(
        message("Go.").only_if_working(true),
        &["refused code=wrong_state: cannot steer run run: its status is complete; `lev msg run TEXT` continues it"],
    );
}

#[test]
fn only_a_thousand_messages_may_wait() {
    let mut run = agent().start();
    for _ in 0..1000 {
        run.feed(message("More."));
    }
    run.check(
        message("Too many."),
        &["refused code=too_large: run run has 1000 unread messages, which is the limit; answer or resume the \
             run first"],
    );
}

#[test]
fn cancel_abandons_a_reply_that_has_shown_nothing() {
    agent().start().check_in_full(
        cancel(),
        &[
            "cancel_requested",
            "reply_abandoned message=2 attempt=1 reason=cancelled",
            "status_changed status=cancelled",
            "turn_ended reason=cancelled",
        ],
    );
}

#[test]
fn cancel_keeps_the_text_that_was_already_shown_and_counts_its_tokens() {
    let mut run = agent().start();
    run.check_in_full(
        cancel_after("Half a"),
        &[
            "cancel_requested",
            "reply_received message=2 attempt=1 reply={parts=[{text='Half a'}] stop=cancelled}",
            "tokens_used call={prompt_tokens=146 completion_tokens=2 cached_tokens=0 cache_write_tokens=0} \
             total={prompt_tokens=146 completion_tokens=2 cached_tokens=0 cache_write_tokens=0} model=acme/main",
            "status_changed status=cancelled",
            "turn_ended reason=cancelled",
        ],
    );
    run.feed(message("Now.")).check_messages(&["User: The task.", "Agent: Half a", "User: Now."]);
}

#[test]
fn cancel_ends_the_turn_only_when_a_started_call_has_stopped() {
    let mut run = agent().yolo().then(calls([shell("make"), write("a")])).start();
    run.check(
        cancel(),
        &["cancel_requested", "call_finished call=2: [cancelled] the user cancelled the turn before this call ran"],
    );
    run.check(cancel(), &[]);
    run.check(
        finishes(1, CallResult::new(CallStatus::Cancelled, "so far")),
        &["call_finished call=1: [cancelled] so far", "turn_ended reason=cancelled"],
    );
    run.check(cancel(), &[]);
}

#[test]
fn cancel_closes_a_request_and_keeps_unread_messages_for_the_next_turn() {
    let mut run = agent().then(write("a")).then(message("Unread.")).start();
    run.check(
        cancel(),
        &[
            "cancel_requested",
            "request_settled call=1 how=cancelled",
            "call_finished call=1: [cancelled] the user cancelled the turn before this call ran",
            "turn_ended reason=cancelled",
        ],
    );
    run.check(
        message("Now."),
        &["turn_started", "message_delivered message=3", "message_delivered message=4", "reply_started"],
    );
}

#[test]
fn cancel_reaches_a_run_that_waits() {
    for setup in [agent().then(overloaded()), agent().then(no_credit()), agent().then(pause()).then(done())] {
        setup.start().check(cancel(), &["cancel_requested", "turn_ended reason=cancelled"]);
    }
    agent().spawn().check(cancel(), &["cancel_requested", "turn_ended reason=cancelled"]);
}

#[test]
fn a_reply_that_lands_after_pause_is_kept_and_runs_nothing_until_resume() {
    let mut run = agent().yolo().start();
    run.check_in_full(pause(), &["paused", "status_changed status=paused"]);
    run.check(write("a"), &[]);
    run.check(resume(), &["resumed", "call_started call=1 tool=write_file"]);
}

#[test]
fn pause_and_resume_are_refused_in_the_wrong_state() {
    agent().start().check(resume(), &["refused code=wrong_state: cannot resume run run: its status is running"]);
    agent()
        .then(pause())
        .start()
        .check(pause(), &["refused code=wrong_state: cannot pause run run: its status is paused"]);
    agent().then(done()).start().check(
        pause(),
        &["refused code=wrong_state: cannot pause run run: its status is complete; `lev msg run TEXT` continues it"],
    );
}

#[test]
fn only_a_run_between_turns_is_deleted_and_then_it_takes_nothing() {
    agent().start().check(delete(), &["refused code=wrong_state: cannot delete run run: its status is running"]);
    let mut run = agent().then(done()).start();
    run.check(delete(), &["deleted"]);
    run.check(message("More."), &["refused code=not_found: run run was deleted"]);
    run.check(restart(), &[]);
}

#[test]
fn the_model_is_told_once_when_plan_mode_begins_and_ends() {
    let mut run = agent().then(read("a")).mode(Plan).start();
    let system = run.prompt().system;
    run.check(returns(1, "ok"), &["call_finished call=1: ok", "plan_mode_noted on", "reply_started"]);
    run.feed(read("b")).check(returns(2, "ok"), &["call_finished call=2: ok", "reply_started"]);
    run.feed(done()).feed(set_mode(Ask)).feed(message("Go."));
    run.check_messages(&[
        "User: The task.",
        "Agent: \nCall: read_file {\"path\":\"a\"}\nResult: ok",
        "[System] Plan mode is on. Read and search as you need, change nothing, and reply with a plan.",
        "Agent: \nCall: read_file {\"path\":\"b\"}\nResult: ok",
        "Agent: Done.",
        "User: Go.",
        "[System] Plan mode is off. You may make changes again.",
    ]);
    assert_eq!(run.prompt().system, system);
}
