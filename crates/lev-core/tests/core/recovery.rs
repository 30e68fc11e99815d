//! What a run does after a crash of the daemon, a fault in lev, or the restoring of a backup.

use crate::harness::*;

const OUTCOME_UNKNOWN: &str = "call_finished call=1: [error] outcome unknown: lev was stopped while this call ran. It \
                               may have done all, part or none of its work, and it was not run again. Check before you \
                               repeat it";

fn spawn_helper(wait: bool) -> Call {
    call("spawn_agent", json!({"blueprint": "helper", "task": "Help.", "wait": wait}))
}

#[test]
fn a_restart_does_not_repeat_a_call_that_may_have_changed_something() {
    let setup = agent().yolo().script("/project", "count").mcp_tool("db", "query");
    for call in [write("a"), edit("a"), shell("make deploy"), shell("ls"), tool("count"), tool("db__query")] {
        setup.clone().then(call).start().check(restart(), &[OUTCOME_UNKNOWN, "reply_started"]);
    }
}

#[test]
fn a_restart_repeats_the_reads_that_were_running() {
    agent().yolo().then(calls([read("a"), tool("web_fetch"), write("a")])).start().check(
        restart(),
        &[
            "call_interrupted call=1",
            "call_interrupted call=2",
            "call_started call=1 tool=read_file",
            "call_started call=2 tool=web_fetch",
        ],
    );
}

#[test]
fn a_restart_reports_a_started_write_and_retries_a_started_read() {
    let mut run = agent().then(calls([write("a"), read("a")])).start();
    run.check(restart(), &[]);
    run.feed(approve());
    run.check(restart(), &[OUTCOME_UNKNOWN, "call_started call=2 tool=read_file"]);
    run.check(restart(), &["call_interrupted call=2", "call_started call=2 tool=read_file"]);
}

#[test]
fn a_request_and_an_approval_outlast_a_restart() {
    let mut run = agent().then(occupy_slots()).then(write("a")).then(restart()).start();
    run.check(approve(), &["request_settled call=1 how=answered", "needs a slot for call 1"]);
    run.check(restart(), &["needs a slot for call 1"]);
    run.check(free_slots(), &["call_started call=1 tool=write_file"]);
}

#[test]
fn a_restart_does_not_use_up_a_model_calls_tries() {
    let mut run = agent().start();
    for attempt in 2..=6 {
        run.check(restart(), &["reply_abandoned retry_at_ms=0", &format!("reply_started attempt={attempt}")]);
    }
    run.check_in_full(
        restart(),
        &[
            "reply_abandoned message=2 attempt=6 reason='the daemon restarted' retry_at_ms=0",
            "reply_started message=2 attempt=7 estimate_tokens=146 tool_bytes=400",
        ],
    );
    run.check(overloaded(), &["reply_abandoned retry_at_ms=500 counted", "needs to wait 500 ms"]);
}

#[test]
fn a_restart_changes_nothing_in_a_run_that_has_nothing_in_flight() {
    agent().spawn().check(restart(), &[]);
    agent().then(done()).start().check(restart(), &[]);
    agent().then(pause()).then(write("a")).start().check(restart(), &[]);
    agent().then(overloaded()).start().check(restart(), &["needs to wait 500 ms"]);
}

#[test]
fn a_restart_neither_loses_a_child_nor_starts_it_twice() {
    let mut run = agent().then(spawn_helper(true)).start();
    run.check(restart(), &["needs children for Help."]);
    run.feed(children_spawned(&["kid"]));
    run.check(restart(), &["needs to wait for kid"]);
}

#[test]
fn a_restart_repeats_a_call_that_only_contacts_a_child() {
    let parent = agent().then(spawn_helper(false)).then(children_spawned(&["kid"]));
    let cases = [
        ("check_agent", json!({"agent_id": "kid"})),
        ("kill_agent", json!({"agent_id": "kid"})),
        ("send_to_agent", json!({"agent_id": "kid", "message": "Hurry."})),
    ];
    for (name, arguments) in cases {
        let mut run = parent.clone().then(call(name, arguments)).start();
        run.check(restart(), &["call_interrupted call=2", &format!("call_started call=2 tool={name}")]);
    }
}

#[test]
fn a_restart_finishes_a_cancel() {
    let cancelling = |call| agent().yolo().then(call).then(cancel()).start();
    cancelling(shell("make")).check(restart(), &[OUTCOME_UNKNOWN, "turn_ended reason=cancelled"]);
    cancelling(read("a")).check(
        restart(),
        &[
            "call_interrupted call=1",
            "call_finished call=1: [cancelled] the user cancelled the turn before this call ran",
            "turn_ended reason=cancelled",
        ],
    );
}

#[test]
fn a_restart_fails_the_turn_of_another_agent_that_was_working() {
    let working = external_agent().yolo().then(agent_ready()).then(agent_calls(agent_command("make")));
    working.start().check(
        restart(),
        &[
            "call_finished call=1: [error] outcome unknown: the agent stopped before it reported this call's result",
            "turn_ended reason=failed: lev was stopped while other worked, so it may have done all, part or none \
             of the task; check that, and then send `lev msg run TEXT`",
        ],
    );
    external_agent().start().check(restart(), &["needs the agent"]);
}

#[test]
fn a_restart_takes_up_a_command_whose_job_it_finds_and_gives_its_real_result() {
    let running = agent().yolo().then(calls([shell("make"), read("a")]));
    running.start().check(restart_finding(&["2"]), &[OUTCOME_UNKNOWN, "call_started call=2 tool=read_file"]);
    for found in [restart_finding(&["1"]), restart_finding_reserved("1")] {
        let mut run = running.start();
        run.check(found.clone(), &["call_resumed call=1"]).check_effects(found, &["take up call 1"]);
        run.check(returns(1, "built"), &["call_finished call=1: built", "call_started call=2 tool=read_file"]);
    }
}

#[test]
fn what_a_restart_takes_up_during_a_cancel_is_told_again_to_stop() {
    let mut command = agent().yolo().then(shell("make")).then(cancel()).start();
    command.check_effects(restart_finding(&["1"]), &["take up call 1", "stop"]);
    command.check(returns(1, "built"), &["call_finished call=1: built", "turn_ended reason=cancelled"]);

    let mut other = external_agent().then(agent_ready()).then(cancel()).start();
    other.check_effects(restart_finding(&["agent-1"]), &["take up the agent", "stop"]);
    other.check(agent_fails("it was killed"), &["turn_ended reason=cancelled"]);
}

#[test]
fn a_restart_does_not_start_what_was_cancelled_before_it_had_started() {
    agent().yolo().then(shell("make deploy")).then(cancel()).start().check(
        restart_finding_reserved("1"),
        &[
            "call_interrupted call=1",
            "call_finished call=1: [cancelled] the user cancelled the turn before this call ran",
            "turn_ended reason=cancelled",
        ],
    );
    external_agent()
        .then(agent_ready())
        .then(cancel())
        .start()
        .check(restart_finding_reserved("agent-1"), &["turn_ended reason=cancelled"]);
    agent().with_setup_command().then(setup_trusted()).then(cancel()).start().check(
        restart_finding_reserved("0"),
        &["job_ended job=0 command='npm ci' ending='it did not start'", "turn_ended reason=cancelled"],
    );
}

#[test]
fn a_restart_takes_up_another_agent_where_it_was_and_its_open_approval_keeps_its_id() {
    let asks = |id: &str| agent_asks(with(agent_command("make"), json!({"id": id})));
    let answered = external_agent().then(agent_ready()).then(wait_ms(30)).then(asks("t1")).then(deny_with("no"));
    let mut run = answered.then(agent_read_to(7)).then(asks("t2")).then(agent_streams("So")).then(wait_ms(900)).start();
    run.check(restart_finding(&["agent-1"]), &["reply_abandoned retry_at_ms=30", "hosted resumed"]);
    assert_eq!(run.agent_progress(), r#"line 7, answers [Some("the user declined this call: no")], 30 ms"#);
    run.check_effects(approve(), &["answer q: yes"]);
}

#[test]
fn the_job_of_an_agents_earlier_process_is_not_taken_for_its_present_one() {
    let first = external_agent().then(agent_ready()).then(agent_session("s1"));
    let mut run = first.then(agent_stops_at_cost_limit()).then(agent_ready()).start();
    assert_eq!([run.holds_job("agent-1"), run.holds_job("agent-2")], [false, true]);
    run.feed(restart_finding(&["agent-1"]));
    assert_eq!(run.status(), "error");
}

#[test]
fn a_new_daemon_looks_only_at_runs_that_have_work_or_a_deadline() {
    let cases = [
        (agent(), Some(0)),
        (agent().then(read("a")), Some(0)),
        (agent().then(pause()), Some(0)),
        (agent().then(overloaded()), Some(500)),
        (agent().then(write("a")), None),
        (agent().settings(json!({"interaction_timeout_secs": 9})).then(write("a")), Some(9000)),
        (agent().then(pause()).then(read("a")), None),
        (agent().then(done()), None),
        (external_agent().then(agent_ready()), Some(0)),
    ];
    for (row, (setup, wake_at_ms)) in cases.into_iter().enumerate() {
        assert_eq!(setup.start().wake_at_ms(), wake_at_ms, "in row {row}");
    }
}

#[test]
fn a_restored_home_pauses_only_runs_that_would_go_on() {
    agent().then(write("a")).start().check(
        home_restored(),
        &["paused reason=restored: this home is a copy, so the run's next steps may have been taken already; \
             check that first"],
    );
    agent().then(done()).start().check(home_restored(), &[]);
    agent().then(read("a")).then(cancel()).start().check(home_restored(), &[]);
}

#[test]
fn a_fault_in_lev_closes_everything_and_starts_nothing() {
    agent()
        .then(message("Unread."))
        .start()
        .check(break_down(), &["reply_abandoned", "turn_ended reason=failed: a fault in lev"]);
    agent().then(calls([read("a"), write("a")])).start().check(
        break_down(),
        &[
            "call_finished call=1: [error] outcome unknown: lev broke down while this call ran",
            "call_finished call=2: [cancelled] lev broke down before this call ran",
            "turn_ended reason=failed: a fault in lev",
        ],
    );
    agent().then(write("a")).start().check(
        break_down(),
        &[
            "request_settled call=1 how=cancelled",
            "call_finished call=1: [cancelled] lev broke down before this call ran",
            "turn_ended reason=failed: a fault in lev",
        ],
    );
    agent().then(done()).start().check(break_down(), &[]);
}

#[test]
fn a_report_that_the_run_no_longer_waits_for_is_ignored() {
    let reports = [
        done(),
        fatal_error(),
        model_down(),
        returns(1, "late"),
        reviewed_again(1, read("a")),
        reopen(json!({})),
        children_spawned(&["kid"]),
        child_completes("kid", "Late."),
        agent_ready(),
        agent_says("Late."),
        agent_read_to(1),
        goes_to_background(1),
        has_read_end(1, 1),
        job_ends(1),
        setup_trusted(),
    ];
    for report in reports {
        agent().then(write("a")).start().check_in_full(report, &[]);
    }
}
