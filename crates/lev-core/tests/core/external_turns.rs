//! The course of a turn that another agent takes.

use lev_protocol::CallResult;

use crate::harness::*;

fn working() -> Setup {
    external_agent().then(agent_ready())
}

#[test]
fn what_the_agent_reports_is_stored_as_any_runs_events() {
    let mut run = external_agent().spawn();
    run.check(
        message(TASK),
        &["model_chosen model=main", "turn_started", "message_delivered message=1", "needs the agent"],
    );
    assert_eq!(run.agent_prompt(), TASK);
    run.feed(agent_ready());
    run.check(agent_session("s1"), &["hosted session value=s1"]).check(agent_session("s1"), &[]);
    run.check(agent_streams("All "), &["reply_started"]).check(agent_streams("good."), &[]);
    run.check_in_full(
        agent_says("All good."),
        &["reply_received message=2 attempt=1 reply={parts=[{text='All good.'}] stop=finished}"],
    );
    run.check_in_full(
        agent_uses(100, 0.25),
        &[
            "tokens_used call={prompt_tokens=100 completion_tokens=0 cached_tokens=0 cache_write_tokens=0} \
             total={prompt_tokens=100 completion_tokens=0 cached_tokens=0 cache_write_tokens=0} model=acme/main \
             cost_usd=0.25",
            "hosted metered usage={prompt_tokens=100 completion_tokens=0 cached_tokens=0 cache_write_tokens=0} \
             cost_usd=0.25",
        ],
    );
    run.check(
        agent_mode_unverified(),
        &["hosted unverified", "noticed: other does not report its permission mode, so that is unverified"],
    )
    .check(agent_mode_unverified(), &[]);
    run.check(agent_exits(), &["turn_ended reason=done"]);
    assert_eq!(
        run.outcome(),
        "agent run: complete\n\nAll good.\n\nconversation: run\nusage: 100 tokens in, 0 out, $0.2500\n\
         permission mode: unverified"
    );
}

#[test]
fn each_call_is_announced_once_and_gets_one_result() {
    let make = || agent_calls(agent_command("make"));
    let result = || agent_call_ends(CallResult::completed("built"));
    let mut unasking = working().yolo().start();
    unasking.check(make(), &["reply_started", "call_started call=1 tool=Bash"]).check(make(), &[]);
    unasking.check(result(), &["call_finished call=1: built"]).check(result(), &[]);

    // An agent that asks may still be about to.
    let mut asking = working().start();
    asking.check(make(), &["reply_started"]);
    asking.check(result(), &["call_started call=1 tool=Bash", "call_finished call=1: built"]);
}

#[test]
fn the_end_of_the_process_closes_what_it_left_open() {
    let busy = working().then(agent_calls(with(agent_command("ls"), json!({"id": "t0"}))));
    let mut run = busy.then(agent_asks(agent_command("make"))).then(agent_streams("So")).start();
    run.check(
        agent_fails("it crashed"),
        &[
            "reply_abandoned",
            "request_settled call=2 how=cancelled",
            "call_finished call=1: [error] outcome unknown: the agent stopped before it reported this call's result",
            "call_finished call=2: [cancelled] the agent stopped before this call was approved",
            "turn_ended reason=failed: it crashed",
        ],
    );
}

#[test]
fn an_agent_that_cannot_start_fails_the_turn() {
    let mut run = external_agent().start();
    run.check(agent_cannot_start("it is not installed"), &["turn_ended reason=failed: it is not installed"]);
}

#[test]
fn cancel_ends_the_turn_only_when_the_process_is_gone() {
    let mut run = working().then(agent_calls(agent_command("make"))).start();
    run.check(cancel(), &["cancel_requested"]);
    run.check(
        agent_fails("it was killed"),
        &[
            "call_finished call=1: [cancelled] the agent stopped before it reported this call's result",
            "turn_ended reason=cancelled",
        ],
    );
}

#[test]
fn a_message_during_a_turn_waits_for_the_next_one() {
    let mut run = working().then(message("More.")).start();
    run.check(agent_exits(), &["turn_ended reason=done", "turn_started is_stale", "needs the config"]);
    run.check(reopen(json!({})), &["settings_renewed", "message_delivered message=2", "needs the agent"]);
    assert_eq!(run.agent_prompt(), "More.");
}

#[test]
fn an_agent_that_stops_at_the_limit_on_cost_is_continued_only_if_it_can_resume() {
    working().start().check(agent_stops_at_cost_limit(), &["turn_ended reason=failed: it reached its limit on cost"]);

    let mut run = working().then(agent_session("s1")).then(agent_asks(agent_command("make"))).start();
    run.check(
        agent_stops_at_cost_limit(),
        &[
            "request_settled call=1 how=cancelled",
            "call_finished call=1: [cancelled] the agent stopped before this call was approved",
            "hosted interrupted: [System] You were interrupted by a limit on cost, since raised.\nYour call Bash \
             {\"command\":\"make\"} had no approval yet, and did not run.",
            "needs the agent",
        ],
    );
    assert!(run.agent_prompt().ends_with(
        "and did not run.\n\n[System] Go on from where you were, and repeat nothing that is done. The message that you \
         were working on was:\n\nThe task."
    ));
}

#[test]
fn what_lev_cannot_pass_on_is_refused() {
    let mut run = working().start();
    run.check(
        compact(),
        &["refused code=bad_argument: lev cannot compact the conversation of other; that agent compacts it by \
             itself"],
    );
    run.check(
        message("Look.").with_image(4),
        &["refused code=bad_argument: lev cannot pass images to other; save the image in the working folder, and \
             name it in the message"],
    );
    run.check(
        message("Look.").with_client_tool("tab"),
        &["refused code=bad_argument: lev cannot offer a client's tools to other; send the message without them"],
    );
}
