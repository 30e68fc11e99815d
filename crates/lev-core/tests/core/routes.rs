//! Which edge a stage takes.

use crate::harness::*;

const FORK: &str = r#"
    [stages.pick]
    available_tools = ["read_file"]
    transition_prompt = "Where to?"
    transitions = { zebra = { hint = "stripes" }, apple = {} }
    [stages.apple]
    description = "fruit"
    transitions = {}
    [stages.zebra]"#;

/// The model is being asked for the route.
fn at_the_fork() -> Setup {
    blueprint(FORK).then(done())
}

fn at_a_fork_that_may_finish() -> Setup {
    blueprint(&FORK.replace("transition_prompt", "allow_complete = true\ntransition_prompt")).then(done())
}

#[test]
fn stages_follow_in_file_order_from_the_entry() {
    let mut run = blueprint("agent.entry_stage = \"plan\"\n[stages.skipped]\n[stages.plan]\n[stages.build]").start();
    run.check(
        done(),
        &[
            "stage_left stage=plan to=build condition=always",
            "stage_entered stage=build index=2",
            "noted: [System] Stage `plan` is over. You are now in stage `build`; follow its instructions.",
            "reply_started",
        ],
    );
    run.check(done(), &["turn_ended reason=done"]);
    assert_eq!(run.path(), "plan build");
}

#[test]
fn a_single_edge_is_taken_without_asking_and_an_empty_table_ends_the_run() {
    let text = "[stages.a]\ntransitions = { c = {} }\n[stages.b]\n[stages.c]\ntransitions = {}\n[stages.d]";
    let run = blueprint(text).then(done()).then(done()).start();
    assert_eq!([run.path(), run.status()], ["a c", "complete"]);
}

#[test]
fn the_model_picks_the_edge_in_a_call_that_leaves_no_trace() {
    let mut run = blueprint(FORK).start();
    let system = run.prompt().system;
    run.check(done(), &["routing_begun", "reply_started"]);
    run.check_messages(&[
        "User: The task.",
        "Agent: Done.",
        "[System] Where to?\n\n- zebra: stripes\n- apple: fruit\n\nReply with the stage's name alone.",
    ]);

    let prompt = run.prompt();
    assert_eq!(prompt.system, system);
    assert_eq!((prompt.may_call_tools, prompt.temperature, prompt.max_output_tokens), (false, Some(0.0), 256));
    run.check(
        say("APPLE, I think"),
        &[
            "route_answered to=apple: APPLE, I think",
            "stage_left stage=pick to=apple condition=always",
            "stage_entered stage=apple index=1",
            "noted: [System] Stage `pick` is over. You are now in stage `apple`; follow its instructions.",
            "reply_started",
        ],
    );
    run.check_messages(&[
        "User: The task.",
        "Agent: Done.",
        "[System] Stage `pick` is over. You are now in stage `apple`; follow its instructions.",
    ]);
}

#[test]
fn the_answer_is_read_after_any_reasoning_and_may_end_the_run_where_that_is_allowed() {
    let cases = [
        (at_the_fork(), "zebra", "pick zebra"),
        (at_the_fork(), "apple, not zebra", "pick apple"),
        (at_the_fork(), "<think>zebra? No.</think>apple", "pick apple"),
        (at_the_fork(), "DONE", "pick zebra"),
        (at_a_fork_that_may_finish(), "apple", "pick apple"),
        (at_a_fork_that_may_finish(), "DONE", "pick"),
    ];
    for (setup, answer, path) in cases {
        assert_eq!(setup.then(say(answer)).start().path(), path, "{answer}");
    }
}

#[test]
fn an_unclear_route_takes_the_first_edge_in_the_file_or_finishes_where_it_may() {
    let mut run = at_the_fork().start();
    run.check(
        say("Who knows?"),
        &[
            "noticed: the model named no stage, so the first edge, to `zebra`, is taken",
            "route_answered to=zebra: Who knows?",
            "stage_left stage=pick to=zebra condition=always",
            "stage_entered stage=zebra index=2",
            "noted: [System] Stage `pick` is over. You are now in stage `zebra`; follow its instructions.",
            "reply_started",
        ],
    );
    run.check(done(), &["turn_ended reason=done"]);
    at_a_fork_that_may_finish().start().check(
        say("Who knows?"),
        &[
            "noticed: the model named no stage, so the run finishes",
            "route_answered: Who knows?",
            "turn_ended reason=done",
        ],
    );
}

#[test]
fn an_empty_answer_takes_no_edge_and_is_asked_for_again_with_room() {
    for answer in [say("").stopped_by("max_tokens"), say("<think>Zebra? No.</think>")] {
        let mut run = at_the_fork().start();
        run.check(answer, &["routing_begun roomy", "reply_started"]);
        assert_eq!(run.prompt().max_output_tokens, 500);
        run.feed(say("apple")).feed(done());
        assert_eq!([run.path(), run.status()], ["pick apple", "complete"]);
    }
    at_the_fork()
        .then(say(""))
        .then(say(""))
        .then(say(""))
        .start()
        .check(say(""), &["turn_ended reason=failed: the model gave no answer on which stage comes next"]);
}

#[test]
fn a_snapshot_tells_the_choice_to_finish_from_no_choice() {
    let answered = |answer| at_a_fork_that_may_finish().then(pause()).then(say(answer)).then(load_snapshot()).start();
    answered("DONE").check(resume(), &["resumed", "turn_ended reason=done"]);
    assert_eq!(answered("apple").feed(resume()).path(), "pick apple");

    let mut unanswered = blueprint(FORK).then(pause()).then(done()).then(load_snapshot()).start();
    unanswered.check(resume(), &["resumed", "routing_begun", "reply_started"]);
}

#[test]
fn a_message_during_the_routing_call_is_answered_before_the_route_is_asked_again() {
    let mut run = at_the_fork().then(message("Wait.")).start();
    run.check(say("apple"), &["route_answered to=apple: apple", "message_delivered message=3", "reply_started"]);
    run.check(done(), &["routing_begun", "reply_started"]);
}

#[test]
fn a_loop_ends_at_max_revisits_by_its_dead_end_edge_or_else_fails() {
    let looping = |edge: &str| {
        let text = format!(
            "[stages.try]\nmax_revisits = 1\ntransitions = {{ check = {{}} }}\n\
             [stages.check]\ntransitions = {{ try = {{}}, giveup = {{ {edge} }} }}\n[stages.giveup]"
        );
        blueprint(&text).then(done()).then(done()).then(done()).start()
    };
    let mut run = looping("condition = \"dead_end\"");
    run.check(
        done(),
        &[
            "noticed: every stage after `check` has been entered as often as `max_revisits` allows",
            "stage_left stage=check to=giveup condition=dead_end: every stage after `check` has been entered as \
             often as `max_revisits` allows",
            "stage_entered stage=giveup index=2",
            "noted: [System] Stage `check` is over. You are now in stage `giveup`; follow its instructions. The \
             reason: every stage after `check` has been entered as often as `max_revisits` allows",
            "reply_started",
        ],
    );
    run.feed(done());
    assert_eq!([run.path(), run.status()], ["try check try check giveup", "complete"]);

    assert_eq!(looping("condition = \"error\"").feed(done()).path(), "try check try check giveup");
    looping("condition = \"stuck\", stuck_after_iterations = 9").check(
        done(),
        &["turn_ended reason=failed: every stage after `check` has been entered as often as `max_revisits` allows"],
    );
}

const MENDING: &str = r#"
    context.regions.error_report = { kind = "pinned" }
    [stages.work]
    transitions = { mend = { condition = "error" } }
    [stages.mend]
    transitions = { work = { condition = "error" } }"#;

#[test]
fn a_failed_stage_takes_its_error_edge_with_a_report() {
    let mut run = blueprint(MENDING).start();
    run.check(
        fatal_error(),
        &[
            "reply_abandoned counted",
            "noticed: stage `work` failed: it broke",
            "stage_left stage=work to=mend condition=error: stage `work` failed: it broke",
            "stage_entered stage=mend index=1",
            "region_seeded region=error_report: stage `work` failed: it broke",
            "noted: [System] Stage `work` is over. You are now in stage `mend`; follow its instructions. The \
             region `error_report` says why.",
            "reply_started",
        ],
    );
    assert_eq!(run.prompt().region("error_report"), "stage `work` failed: it broke");
    run.check(done(), &["turn_ended reason=done"]);
}

#[test]
fn stages_that_fail_one_after_another_end_the_run() {
    let mut run = blueprint(MENDING).then(fatal_error()).then(fatal_error()).then(fatal_error()).start();
    run.check(fatal_error(), &["reply_abandoned counted", "turn_ended reason=failed: it broke"]);
    assert_eq!(run.path(), "work mend work mend");
}

fn with_way_out(edge: &str) -> Setup {
    let work = "[stages.work]\navailable_tools = [\"write_file\"]\nmax_iterations = 5";
    blueprint(&format!("{work}\ntransitions = {{ out = {{ {edge} }} }}\n[stages.out]")).yolo()
}

#[test]
fn each_threshold_of_a_stuck_edge_and_the_cap_lead_out_of_a_busy_stage() {
    let stuck = |after: &str| format!("is stuck: it has not finished after {after}");
    let cases = [
        ("condition = \"stuck\", stuck_after_iterations = 3", 3, stuck("3 model calls")),
        ("condition = \"stuck\", stuck_after_tool_calls = 4", 2, stuck("4 tool calls")),
        ("condition = \"stuck\", stuck_after_same_file_edits = 2", 2, stuck("2 edits of same.txt")),
        ("condition = \"max_iterations\"", 5, "reached its limit of model calls before it had finished".into()),
    ];
    for (edge, replies, reason) in cases {
        let mut run = with_way_out(edge).start();
        for reply in 0..replies {
            assert_eq!(run.path(), "work", "{edge}");
            run.feed(calls([write("same.txt"), write(&format!("{reply}.txt"))]));
            run.feed(returns(2 * reply + 1, "ok")).feed(returns(2 * reply + 2, "ok"));
        }
        let arrival = "[System] Stage `work` is over. You are now in stage `out`; follow its instructions.";
        assert_eq!(run.prompt().messages.pop(), Some(format!("{arrival} The reason: stage `work` {reason}")));
        run.feed(done());
        assert_eq!([run.path(), run.status()], ["work out", "complete"]);
    }
}

#[test]
fn only_time_with_work_in_flight_makes_a_stage_stuck() {
    let minute = || wait_ms(60_000);
    let timed = || with_way_out("condition = \"stuck\", stuck_after_minutes = 1");
    let cases = [
        (timed().then(minute()).then(write("a")), "work out"),
        (timed().then(write("a")).then(minute()), "work out"),
        (timed().then(minute()).then(restart()).then(write("a")), "work"),
        (timed().then(write("a")).then(minute()).then(restart()), "work"),
        (timed().then(overloaded()).then(minute()).then(write("a")), "work"),
        (timed().mode(Ask).then(write("a")).then(minute()).then(approve()), "work"),
    ];
    for (row, (setup, path)) in cases.into_iter().enumerate() {
        assert_eq!(setup.then(returns(1, "ok")).start().path(), path, "in row {row}");
    }
}

#[test]
fn neither_a_wait_for_a_host_nor_a_restart_that_loses_a_job_makes_a_stage_stuck() {
    let text = r#"
        [stages.work]
        available_tools = ["shell"]
        transitions = { out = { condition = "stuck", stuck_after_minutes = 1 } }
        [stages.out]"#;
    let command = blueprint(text).sandboxed().then(shell("serve").confined()).then(approve());
    let cases = [
        (command.clone().then(wait_ms(60_000)), "work out"),
        (command.clone().then(connects_to("a.example")).then(wait_ms(60_000)).then(approve()), "work"),
        (command.then(goes_to_background(1)).then(wait_ms(60_000)).then(restart()), "work"),
    ];
    for (row, (setup, path)) in cases.into_iter().enumerate() {
        assert_eq!(setup.then(returns(1, "ok")).start().path(), path, "in row {row}");
    }
}

const GATED: &str = r#"
    [context.regions]
    notes = { kind = "pinned" }
    todo = { kind = "checklist" }
    [stages.work]
    available_tools = ["write_file", "context_append", "todo_add", "todo_done"]
    [stages.work.transitions.end.gate]
    require_modifications = true
    require_region_updated = "notes"
    require_region_entries = { region = "notes", at_least = 2 }
    require_no_open_items = "todo"
    max_attempts = 2
    [stages.end]"#;

#[test]
fn a_gate_sends_the_model_back_until_it_holds() {
    let note = || put("context_append", "notes", "A note.");
    let mut run = blueprint(GATED).yolo().then(call("todo_add", json!({"region": "todo", "item": "Test it"}))).start();
    run.check(
        done(),
        &[
            "reminded objection=gate: [System] You cannot go on to `end` yet: no file has been changed, and the \
             region `notes` has not been updated in this stage, and the region `notes` has fewer than 2 entries, \
             and the checklist `todo` has open items.",
            "reply_started",
        ],
    );
    run.feed(calls([note(), note(), call("todo_done", json!({"region": "todo", "id": 1})), write("a")]));
    run.feed(returns(5, "ok")).feed(done()).feed(done());
    assert_eq!([run.path(), run.status()], ["work end", "complete"]);
    assert_eq!(run.summary().flags.gates_forced, 0);
}

#[test]
fn a_gate_gives_way_and_is_flagged_when_its_attempts_run_out() {
    let mut run = blueprint(&GATED.replace("max_attempts", "message = \"Not yet.\"\nmax_attempts")).start();
    for _ in 0..2 {
        run.check(done(), &["reminded objection=gate: [System] Not yet.", "reply_started"]);
    }
    run.check(
        done(),
        &[
            "noticed: stage `work` ends although no file has been changed, and the region `notes` has not been \
             updated in this stage, and the region `notes` has fewer than 2 entries",
            "waived objection=gate",
            "stage_left stage=work to=end condition=always",
            "stage_entered stage=end index=1",
            "noted: [System] Stage `work` is over. You are now in stage `end`; follow its instructions.",
            "reply_started",
        ],
    );
    run.check(done(), &["turn_ended reason=done"]);
    assert_eq!(run.summary().flags.gates_forced, 1);
}

#[test]
fn a_write_that_was_denied_passes_a_gate_and_one_that_failed_does_not() {
    let text = "[stages.work]\navailable_tools = [\"write_file\"]\n\
                transitions.end.gate.require_modifications = true\n[stages.end]";
    assert_eq!(blueprint(text).then(write("a")).then(deny()).then(done()).start().path(), "work end");
    assert_eq!(blueprint(text).then(write("a").invalid("no content")).then(done()).start().path(), "work");
}
