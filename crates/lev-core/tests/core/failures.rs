//! What follows a model call that failed: another try, another model, a pause or the end of the turn.

use crate::harness::*;

/// A run that goes on trying for this long after its quick tries.
fn patient(retry_secs: u32) -> Setup {
    agent().settings(json!({"retry_secs": retry_secs}))
}

fn with_fallback() -> Setup {
    agent().stage_models(&[&["first", "second"]])
}

/// Adds two failures and their waits, so that the last quick try is under way.
fn at_last_quick_try(setup: Setup, failure: fn() -> TestInput) -> Setup {
    setup.then(failure()).then(wait_ms(500)).then(failure()).then(wait_ms(1000))
}

/// The run after one exchange, with its second model call under way.
fn after_an_exchange(setup: Setup) -> Setup {
    setup.then(read("a")).then(returns(1, "ok"))
}

#[test]
fn trouble_that_may_pass_is_tried_again_with_backoff_up_to_the_users_limit() {
    let mut run = agent().start();
    run.check(overloaded(), &["reply_abandoned retry_at_ms=500 counted", "needs to wait 500 ms"]);
    run.check(wait_ms(500), &["reply_started attempt=2"]);
    run.check(overloaded(), &["reply_abandoned retry_at_ms=1500 counted", "needs to wait 1000 ms"]);
    run.check(wait_ms(1000), &["reply_started attempt=3"]);
    run.check(overloaded(), &["reply_abandoned counted", "turn_ended reason=failed: overloaded (tried 3 times)"]);
}

#[test]
fn a_reply_gives_the_next_call_all_its_tries() {
    let mut run = after_an_exchange(at_last_quick_try(agent(), overloaded)).start();
    run.check(overloaded(), &["reply_abandoned retry_at_ms=2000 counted", "needs to wait 500 ms"]);
}

#[test]
fn each_kind_of_failure_has_its_own_response() {
    const AT_ONCE: &[&str] = &["reply_abandoned retry_at_ms=0", "reply_started attempt=2"];
    let cases: [(TestInput, &[&str]); 7] = [
        (parameter_dropped(), AT_ONCE),
        (rate_limited(7000), &["reply_abandoned retry_at_ms=7000 counted", "needs to wait 7000 ms"]),
        (no_credit(), &["reply_abandoned", "paused reason=needs_setup: no credit"]),
        (out_of_time(), &["reply_abandoned", "reply_started attempt=2"]),
        (fatal_error(), &["reply_abandoned counted", "turn_ended reason=failed: it broke"]),
        (rejected("bad request"), &["reply_abandoned counted", "turn_ended reason=failed: bad request"]),
        (stale_reasoning(), &["reply_abandoned counted", "turn_ended reason=failed: bad signature"]),
    ];
    for (failure, events) in cases {
        agent().start().check(failure, events);
    }
}

#[test]
fn an_outage_is_waited_out_and_then_pauses_the_run() {
    let mut run = at_last_quick_try(patient(5), overloaded).start();
    run.check(
        overloaded(),
        &[
            "reply_abandoned retry_at_ms=4000 counted",
            "outage_lasted why=overloaded lasted_ms=2500",
            "needs to wait 2500 ms",
        ],
    );
    assert_eq!(run.status(), "running: provider");
    run.feed(wait_ms(2500)).check(
        overloaded(),
        &[
            "reply_abandoned retry_at_ms=6500 counted",
            "outage_lasted why=overloaded lasted_ms=5000",
            "needs to wait 2500 ms",
        ],
    );
    run.feed(wait_ms(2500)).check(
        overloaded(),
        &[
            "reply_abandoned",
            "paused reason=provider: overloaded (tried 5 times)",
            "outage_lasted why=overloaded lasted_ms=5000",
        ],
    );
    assert_eq!(run.status(), "paused: provider");

    run.feed(resume());
    assert_eq!(run.status(), "running");
    run.check(overloaded(), &["reply_abandoned retry_at_ms=7000 counted", "needs to wait 500 ms"]);
}

#[test]
fn a_reply_ends_an_outage() {
    let run = at_last_quick_try(patient(60), overloaded).then(overloaded()).then(wait_ms(2500)).then(read("a")).start();
    assert_eq!(run.status(), "running");
}

#[test]
fn a_long_wait_that_the_provider_asks_for_is_shown_or_avoided() {
    patient(60).start().check(
        rate_limited(30_000),
        &[
            "reply_abandoned retry_at_ms=30000 counted",
            "outage_lasted why='slow down' lasted_ms=30000",
            "needs to wait 30000 ms",
        ],
    );
    patient(60).start().check(
        rate_limited(60_000),
        &["reply_abandoned", "paused reason=provider: slow down", "outage_lasted why='slow down' lasted_ms=0"],
    );
    with_fallback().start().check(
        rate_limited(20_000),
        &[
            "reply_abandoned retry_at_ms=0",
            "noticed: acme/first failed, so acme/second takes over: slow down",
            "failed_over",
            "model_chosen model=second",
            "reply_started attempt=2",
        ],
    );
    with_fallback()
        .start()
        .check(rate_limited(19_999), &["reply_abandoned retry_at_ms=19999 counted", "needs to wait 19999 ms"]);
}

#[test]
fn a_first_call_that_cannot_connect_fails_soon_but_a_later_one_or_a_childs_waits() {
    let status_after = |setup| at_last_quick_try(setup, no_connection).then(no_connection()).start().status();
    assert_eq!(status_after(patient(60)), "error");
    assert_eq!(status_after(after_an_exchange(patient(60))), "running: provider");
    assert_eq!(status_after(patient(60).launch(json!({"ancestors": ["root"]}))), "running: provider");
}

#[test]
fn the_next_model_takes_over_and_the_last_ones_failure_counts() {
    let mut run = with_fallback().start();
    run.check(
        fatal_error(),
        &[
            "reply_abandoned retry_at_ms=0",
            "noticed: acme/first failed, so acme/second takes over: it broke",
            "failed_over",
            "model_chosen model=second",
            "reply_started attempt=2",
        ],
    );
    assert_eq!(run.prompt().model, "second");
    run.check(fatal_error(), &["reply_abandoned counted", "turn_ended reason=failed: it broke"]);

    with_fallback().start().check(
        no_credit(),
        &[
            "reply_abandoned retry_at_ms=0",
            "noticed: acme/first failed, so acme/second takes over: no credit",
            "failed_over",
            "model_chosen model=second",
            "reply_started attempt=2",
        ],
    );
    at_last_quick_try(with_fallback(), overloaded).start().check(
        overloaded(),
        &[
            "reply_abandoned retry_at_ms=1500",
            "noticed: acme/first failed, so acme/second takes over: overloaded (tried 3 times)",
            "failed_over",
            "model_chosen model=second",
            "reply_started attempt=4",
        ],
    );
}

#[test]
fn a_run_that_waits_for_a_model_that_is_down_takes_its_fallback() {
    let waiting = |setup: Setup| setup.then(occupy_slots()).then(parameter_dropped()).start();
    waiting(with_fallback()).check(
        model_down(),
        &[
            "noticed: acme/first failed, so acme/second takes over: it is down",
            "failed_over",
            "model_chosen model=second",
            "needs a slot for the model",
        ],
    );
    waiting(agent()).check(model_down(), &["needs a slot for the model"]);
}

#[test]
fn each_round_of_an_outage_begins_with_the_first_model() {
    let setup = with_fallback().settings(json!({"model_attempts": 1, "retry_secs": 60}));
    let mut run = setup.then(overloaded()).start();
    run.check(
        overloaded(),
        &[
            "reply_abandoned retry_at_ms=2500 counted",
            "outage_lasted why=overloaded lasted_ms=2500",
            "model_chosen model=first",
            "needs to wait 2500 ms",
        ],
    );
    run.feed(wait_ms(2500)).feed(overloaded());
    assert_eq!(run.prompt().model, "second");
}

#[test]
fn a_new_turn_tries_the_first_model_again_only_after_all_have_failed() {
    let model_after =
        |last| with_fallback().then(fatal_error()).then(last).then(message("More.")).start().prompt().model;
    assert_eq!(model_after(fatal_error()), "first");
    assert_eq!(model_after(done()), "second");
}

#[test]
fn each_stage_begins_with_its_own_model_unless_the_user_has_picked_one() {
    let two_stages = blueprint("[stages.one]\n[stages.two]").stage_models(&[&["first"], &["second"]]);
    assert_eq!(two_stages.clone().then(done()).start().prompt().model, "second");

    let mut run = two_stages.start();
    run.check(set_model(model("picked")), &["models_planned picked=acme/picked", "model_chosen model=picked"]);
    assert_eq!(run.feed(done()).prompt().model, "picked");
    assert_eq!(run.child(agent()).spawn().launch()["model"], "acme/picked");
}

#[test]
fn the_failure_of_a_model_that_the_user_has_replaced_does_not_count() {
    let mut run = agent().then(set_model(model("picked"))).start();
    run.check(fatal_error(), &["reply_abandoned retry_at_ms=0", "reply_started attempt=2"]);
}

#[test]
fn reasoning_that_the_provider_no_longer_accepts_is_dropped() {
    let mut run = agent().then(done().with_signed_reasoning()).then(message("More.")).start();
    run.check_messages(&["User: The task.", "Agent: (reasoning) Done.", "User: More."]);
    run.check(stale_reasoning(), &["reply_abandoned retry_at_ms=0", "reasoning_dropped", "reply_started attempt=2"]);
    run.check_messages(&["User: The task.", "Agent: Done.", "User: More."]);
}

#[test]
fn an_image_is_left_out_when_it_may_be_what_the_provider_refuses() {
    const DROPPED: &[&str] = &[
        "reply_abandoned retry_at_ms=0",
        "noticed: the provider refused a request with an image, so the image is left out",
        "images_dropped",
        "reply_started attempt=2",
    ];
    let showing = || agent().first_message(message(TASK).with_image(4));
    showing()
        .start()
        .check(rejected("bad request"), DROPPED)
        .check_messages(&["User: The task.\n[System] The provider refused an image here, so you cannot see it."]);
    showing().start().check(prompt_too_long(), DROPPED);
    after_an_exchange(showing()).start().check(rejected("bad Image"), DROPPED);
    after_an_exchange(showing())
        .start()
        .check(rejected("bad request"), &["reply_abandoned counted", "turn_ended reason=failed: bad request"]);
}

#[test]
fn a_prompt_that_the_provider_finds_too_long_is_made_shorter_while_it_can_be() {
    agent().then(read("a")).then(returns(1, &"x".repeat(4000))).start().check(
        prompt_too_long(),
        &[
            "reply_abandoned retry_at_ms=0",
            "window_narrowed estimate_tokens=881",
            "results_cut max_bytes=2725",
            "reply_started attempt=2",
        ],
    );
    agent().start().check(
        prompt_too_long(),
        &[
            "reply_abandoned counted",
            "turn_ended reason=failed: too long; nothing more can be left out, so use a larger window",
        ],
    );
}
