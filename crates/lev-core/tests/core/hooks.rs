//! When hooks run, what they can change, and what becomes of them in a crash or a cancel.

use crate::harness::*;

const ENDED: &str = "hook ended";

fn guarded(call: Call) -> Setup {
    agent().hooks(&["PreToolUse"]).then(call)
}

fn last_message(run: &TestRun) -> String {
    run.prompt().messages.pop().unwrap()
}

#[test]
fn a_session_starts_once_and_what_its_hook_says_reaches_the_model() {
    let mut run = agent().hooks(&["SessionStart"]).start();
    assert_eq!(run.running_hook().unwrap(), "hook-0");
    run.feed(hook_adds("It is Monday."));
    run.check_messages(&["User: The task.", "[System] The user's hooks add this:\nIt is Monday."]);
    run.feed(say("Done.")).feed(message("More."));
    assert_eq!(run.running_hook(), None);
}

#[test]
fn a_session_resumes_after_a_long_rest() {
    let mut run = agent().hooks(&["SessionStart"]).then(hook_passes()).then(say("Done.")).start();
    run.feed(wait_ms(3_600_001)).check(message("More."), &["turn_started", "hook started trigger={session=resume}"]);
}

#[test]
fn a_rejected_task_fails_the_turn_and_never_reaches_the_model() {
    let text = "[context.regions]\ntask = { kind = \"pinned\", seed = \"task_input\" }\n[stages.work]";
    let mut run = blueprint(text).hooks(&["UserPromptSubmit"]).then(hook_blocks("It has a key.")).start();
    assert_eq!(run.summary().error.unwrap(), "a hook rejected the message: It has a key.");

    run.feed(message("Clean.")).feed(hook_passes());
    let prompt = run.prompt();
    assert_eq!(prompt.messages, ["User: Clean."]);
    assert!(!prompt.system.contains(TASK));
}

#[test]
fn a_rejected_message_in_the_middle_of_a_turn_costs_only_itself() {
    let setup = agent().hooks(&["UserPromptSubmit"]).then(hook_passes()).then(read("a")).then(message("Secret."));
    let mut run = setup.then(returns(1, "ok")).start();
    run.check(
        hook_blocks(""),
        &[ENDED, "message_rejected message=3 reason='a hook rejected the message'", "reply_started"],
    );
    assert!(!run.prompt().messages.concat().contains("Secret."));
}

#[test]
fn a_hook_before_a_call_blocks_it_asks_about_it_or_allows_it() {
    check_verdicts([
        (guarded(read("a")), hook_passes(), "runs"),
        (guarded(read("a")), hook_blocks("Not that."), "[denied] a hook blocked this call: Not that."),
        (guarded(read("a")), hooks_disagree("Not that."), "[denied] a hook blocked this call: Not that."),
        (guarded(read("a")).yolo(), hook_asks("Sure?"), "asks"),
        (guarded(shell("make")), hook_passes(), "asks, offering `make …`"),
        (guarded(shell("make")), hook_allows(), "runs"),
    ]);
}

#[test]
fn a_hooks_allow_beats_no_rule_no_policy_and_no_caution() {
    let ruled = |policy| guarded(shell("make")).rules([rule(policy, "command", "make")]);
    check_verdicts([
        (ruled("deny"), hook_allows(), "[denied] the rule `make` in /rules denies this call"),
        (ruled("ask"), hook_allows(), "asks"),
        (guarded(write("a").with_caution()), hook_allows(), "asks"),
        (guarded(read("a").outside()), hook_allows(), "asks"),
    ]);
    let planning = agent().hooks(&["PreToolUse"]).mode(Plan).then(shell("make"));
    assert!(planning.start().verdict(hook_allows()).starts_with("[denied]"));
}

#[test]
fn a_rewritten_call_is_carried_out_as_rewritten_and_the_model_is_told() {
    let mut run = guarded(read("a")).then(hook_rewrites(json!({"path": "b"}))).start();
    assert_eq!(run.carried_out_as(1), r#"read_file {"path":"b"}"#);
    run.feed(returns(1, "ok"));
    assert!(last_message(&run).ends_with(r#"Your call of read_file was changed to {"path":"b"}"#));
}

#[test]
fn a_hook_at_a_request_answers_in_the_persons_place() {
    let asking = |call| agent().hooks(&["PermissionRequest"]).then(call);
    assert_eq!(asking(read("a")).start().running_hook(), None);
    check_verdicts([
        (asking(shell("make")), hook_allows(), "runs"),
        (asking(shell("make")), hook_blocks("No."), "[denied] a hook blocked this call: No."),
        (asking(shell("make")), hook_passes(), "asks, offering `make …`"),
    ]);
    let both = agent().hooks(&["PreToolUse", "PermissionRequest"]).then(read("a")).then(hook_asks("Sure?"));
    assert_eq!(both.start().verdict(hook_allows()), "asks");
}

#[test]
fn a_hook_after_a_call_adds_to_its_result_unless_the_call_did_not_run() {
    let setup = agent().hooks(&["PostToolUse"]);
    let run = setup.clone().then(read("a")).then(returns(1, "ok")).then(hook_blocks("Lint fails.")).start();
    assert!(last_message(&run).ends_with("[a hook adds] Lint fails."), "{}", last_message(&run));
    assert_eq!(setup.then(shell("make")).then(deny()).start().running_hook(), None);
}

#[test]
fn a_stop_hook_sends_the_model_back_eight_times_at_most() {
    let mut run = agent().hooks(&["Stop"]).start();
    for _ in 0..8 {
        run.feed(say("Done.")).feed(hook_blocks("Tests fail."));
        assert!(last_message(&run).ends_with("the work is not done: Tests fail."));
    }
    run.feed(say("Done.")).feed(hook_blocks("Tests fail."));
    assert_eq!(run.status(), "complete");
}

#[test]
fn a_child_has_its_own_stop_event_and_no_session_or_prompt_hooks() {
    let child = |events| agent().launch(json!({"ancestors": ["parent"]})).hooks(events).then(say("Done.")).start();
    assert_eq!(child(&["SessionStart", "UserPromptSubmit", "Stop"]).status(), "complete");
    assert!(child(&["SubagentStop"]).running_hook().is_some());
}

#[test]
fn a_hook_that_halts_ends_the_turn_and_its_calls_do_not_start() {
    let mut run = agent().hooks(&["PreToolUse"]).then(calls([read("a"), read("b")])).start();
    assert_eq!(run.verdict(hook_halts("Enough.")), "[cancelled] a hook stopped the run: Enough.");
    assert_eq!(run.summary().error.unwrap(), "a hook stopped the run: Enough.");
    assert!(run.events().all(|event| event.get("call_started").is_none()));
}

#[test]
fn a_new_daemon_takes_up_a_hook_that_it_finds() {
    for found in [restart_finding(&["hook-0"]), restart_finding_reserved("hook-0")] {
        let mut run = guarded(read("a")).start();
        run.check_effects(found, &["run the hooks"]);
        assert_eq!(run.verdict(hook_passes()), "runs");
    }
}

#[test]
fn a_hook_that_is_lost_does_not_run_again_and_what_it_guards_does_not_go_ahead() {
    let verdict = guarded(read("a")).start().verdict(restart());
    assert!(verdict.starts_with("[denied] a hook blocked this call: it was interrupted"), "{verdict}");

    let mut run = agent().hooks(&["PostToolUse"]).then(read("a")).then(returns(1, "ok")).start();
    run.check(restart(), &[ENDED, "reply_started"]);
}

#[test]
fn a_cancel_stops_the_hook_and_ends_the_turn_only_when_that_is_over() {
    let mut run = guarded(read("a")).start();
    run.check_effects(cancel(), &["stop"]);
    assert!(!run.summary().status.is_finished());
    run.feed(hook_is_interrupted());
    assert_eq!(run.status(), "cancelled");
}

#[test]
fn the_commands_in_a_message_run_in_order_and_their_output_takes_their_place() {
    let command = |line| json!({"command": {"line": line, "words": [], "variables": {}}});
    let parts = json!([{"text": "On "}, command("git branch"), {"text": " at "}, command("date")]);
    let setup = agent().first_message(message("/status").expanding_to(json!({"parts": parts})));
    setup.clone().then(hook_adds("main")).then(hook_adds("noon")).start().check_messages(&["User: On main at noon"]);

    let failed = setup.then(hook_blocks("no such file")).start();
    assert_eq!(
        failed.summary().error.unwrap(),
        "the message was not sent, because a command in it failed: no such file"
    );
}
