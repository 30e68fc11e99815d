//! What sends the model back when it has stopped, and what a run's result then is.

use crate::harness::*;

const DONE: &[&str] = &["turn_ended reason=done"];
const EMPTY: &[&str] = &[
    "reminded objection=unusable: [System] Your reply was empty. Go on with the work, or if it is done, say what you \
     did.",
    "reply_started",
];

#[test]
fn an_empty_reply_is_asked_again_three_times_and_then_fails_the_turn() {
    let mut run = agent().start();
    for reply in [say(""), say(" \n"), calls([]).with_signed_reasoning()] {
        run.check(reply, EMPTY);
    }
    run.check(say(""), &["turn_ended reason=failed: the model was asked again 3 times, and its reply was empty"]);
}

#[test]
fn a_real_call_makes_up_for_earlier_empty_replies() {
    let silent = agent().then(say("")).then(say("")).then(say(""));
    silent.then(read("a")).then(returns(1, "ok")).start().check(say(""), EMPTY);
}

#[test]
fn a_call_written_as_text_is_asked_again_if_it_names_an_offered_tool() {
    let written = || say(r#"{"name": "shell", "arguments": {"command": "ls"}}"#);
    let mut run = agent().start();
    run.check(
        written(),
        &[
            "reminded objection=unusable: [System] Your reply has a tool call written as text, so nothing ran. \
             Make the call through the tool interface. If it was only an example, put it between single backticks.",
            "reply_started",
        ],
    );
    run.feed(written()).feed(written()).check(
        written(),
        &["turn_ended reason=failed: the model was asked again 3 times, and it wrote a tool call as text; check \
             that the server reads this model's calls"],
    );
    blueprint("[stages.work]\navailable_tools = [\"grep\"]").start().check(written(), DONE);
}

#[test]
fn a_reply_that_is_cut_runs_no_call_and_is_continued() {
    let mut run = agent().yolo().start();
    run.check(
        calls([write("a")]).with_text("One, ").stopped_by("max_tokens"),
        &[
            "reminded objection=cut_short: [System] Your reply was cut at the output limit, and no tool call in it \
             was run. Go on from where it stopped, in smaller pieces.",
            "reply_started",
        ],
    );
    run.check(say("two."), DONE);
    assert_eq!(run.outcome(), "agent run: complete\n\nOne, two.");

    agent().then(say("All of it.").stopped_by("max_tokens")).start().check(say(""), DONE);
}

#[test]
fn replies_that_are_cut_again_and_again_fail_the_turn() {
    let cut = || say("More").stopped_by("max_tokens");
    let mut run = agent().then(cut()).then(cut()).then(cut()).start();
    run.check(
        cut(),
        &["turn_ended reason=max_tokens: reply after reply was cut at the output limit; raise max_output_tokens \
             for this model"],
    );
    assert!(run.summary().final_output.unwrap().truncated);
}

#[test]
fn a_reply_that_the_provider_broke_off_is_continued_without_a_word() {
    agent().start().check(say("So far").stopped_by("unfinished"), &["reply_started"]);
}

#[test]
fn a_refusal_ends_the_turn_and_is_kept_from_later_ones() {
    let mut run = agent().yolo().then(done()).then(message("Something bad.")).start();
    run.check(calls([write("a")]).stopped_by("refusal"), &["turn_ended reason=refusal: the model refused to go on"]);
    run.feed(message("Something good.")).check_messages(&["User: The task.", "Agent: Done.", "User: Something good."]);
}

#[test]
fn an_idle_model_is_nudged_three_times_but_never_without_tools_nor_on_a_follow_up() {
    let mut run = nudging_blueprint("[stages.talk]\n[stages.work]\navailable_tools = [\"read_file\"]").start();
    assert_eq!(run.feed(done()).path(), "talk work");
    for _ in 0..3 {
        run.check(
            done(),
            &[
                "reminded objection=no_call: [System] You have not used a tool yet. If the work needs one, call it \
             now; words alone change nothing.",
                "reply_started",
            ],
        );
    }
    run.check(done(), DONE);
    run.feed(message("Thanks. Why?")).check(done(), DONE);
    assert_eq!(run.path(), "talk work");
}

#[test]
fn a_stage_words_and_counts_its_own_nudge_and_a_call_ends_it() {
    let nudging =
        |nudge: &str| nudging_blueprint(&format!("[stages.work]\navailable_tools = [\"read_file\"]\n{nudge}"));
    let mut run = nudging("nudge = { text = \"Look first.\" }").start();
    run.check(done(), &["reminded objection=no_call: [System] Look first.", "reply_started"]);
    run.feed(read("a")).feed(returns(1, "ok")).check(done(), DONE);

    nudging("nudge = { max = 1 }").then(done()).start().check(done(), DONE);
    nudging("max_iterations = 1").start().check(done(), DONE);
}

const REQUIRING: &str = r#"
    context.regions.plan = { kind = "pinned", required = true, required_message = "Fill {region}." }
    [stages.work]
    available_tools = ["context_write"]
    max_revisits = 2"#;

#[test]
fn an_empty_required_region_is_asked_for_and_then_flagged() {
    let mut run = blueprint(REQUIRING).start();
    for _ in 0..2 {
        run.check(done(), &["reminded objection=regions: [System] Fill plan.", "reply_started"]);
    }
    run.check(
        done(),
        &[
            "noticed: stage `work` ends although required regions are empty: plan",
            "waived objection=regions regions=[plan]",
            "turn_ended reason=done",
        ],
    );
    assert_eq!(run.summary().flags.required_regions_abandoned, ["plan"]);
    run.feed(message("Thanks.")).check(done(), DONE);
}

#[test]
fn a_required_region_is_not_asked_for_when_it_is_filled_or_cannot_be() {
    blueprint(REQUIRING).then(put("context_write", "plan", "A plan.")).start().check(done(), DONE);
    blueprint(&REQUIRING.replace("context_write", "read_file")).start().check(done(), DONE);
}

fn output_stage() -> Setup {
    blueprint("[stages.work]\nmode = \"output\"")
}

#[test]
fn a_required_output_is_asked_for_three_times_and_then_fails_the_turn() {
    for setup in [output_stage(), blueprint("[stages.work]").launch(json!({"output": {"format": "json"}}))] {
        let mut run = setup.start();
        for _ in 0..3 {
            run.check(
                done(),
                &[
                    "reminded objection=output: [System] This task needs an output. Call submit_output with your final \
             answer.",
                    "reply_started",
                ],
            );
        }
        run.check(
            done(),
            &[
                "noticed: stage `work` ends although it submitted no output",
                "waived objection=output",
                "turn_ended reason=failed: stage `work` needs an output, and the model submitted none",
            ],
        );
        assert!(run.summary().flags.output_forced);
    }
}

#[test]
fn the_result_is_the_last_submission_or_else_the_last_reply() {
    let submitted = || output_stage().then(submit("First.")).then(submit("Second.")).then(say(""));
    let cases = [
        (agent().then(done()), "complete\n\nDone."),
        (agent().then(fatal_error()), "error\n\nit broke"),
        (agent().then(cancel()), "cancelled"),
        (agent(), "running"),
        (submitted(), "complete\n\nSecond."),
        (submitted().then(message("And in 2020?")).then(say("It was 9.")), "complete\n\nIt was 9."),
    ];
    for (setup, outcome) in cases {
        assert_eq!(setup.start().outcome(), format!("agent run: {outcome}"));
    }
}

#[test]
fn a_later_stage_reads_the_output() {
    let run = blueprint("[stages.one]\nmode = \"output\"\n[stages.two]").then(submit("42")).then(done()).start();
    assert_eq!(run.prompt().region("final_output"), "42");
}

#[test]
fn a_run_stops_at_its_limit_of_model_calls_and_a_message_continues_it() {
    let mut run = blueprint("[stages.work]\navailable_tools = [\"read_file\"]\nmax_iterations = 3").start();
    run.feed(read("a")).feed(returns(1, "ok")).feed(read("b")).feed(returns(2, "ok")).feed(read("c"));
    run.check(
        returns(3, "ok"),
        &[
            "call_finished call=3: ok",
            "noticed: stopped at the limit of 3 model calls; a message continues the run",
            "stage_capped",
            "turn_ended reason=max_iterations",
        ],
    );
    let flags = run.summary().flags;
    assert!(flags.max_iterations_hit && flags.stopped_at_step_limit && flags.empty_output);
    assert_eq!(run.outcome(), "agent run: complete\n\n[it stopped at its step limit, so the work may be unfinished]");

    run.feed(message("Go on.")).check(done(), DONE);
    assert_eq!(run.summary().flags, lev_protocol::RunFlags::default());
}

#[test]
fn a_stage_at_the_configs_limit_moves_on_to_the_next() {
    let setup = blueprint("[stages.one]\navailable_tools = [\"read_file\"]\n[stages.two]");
    setup.settings(json!({"default_max_iterations": 1})).then(read("a")).start().check(
        returns(1, "ok"),
        &[
            "call_finished call=1: ok",
            "noticed: stage `one` has reached its limit of 1 model calls",
            "stage_capped",
            "stage_left stage=one to=two condition=always",
            "stage_entered stage=two index=1",
            "noted: [System] Stage `one` is over. You are now in stage `two`; follow its instructions.",
            "reply_started",
        ],
    );
}
