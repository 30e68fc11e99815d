//! What the daemon is told to do once events are stored.

use lev_protocol::Limit;

use crate::harness::*;

fn with_child() -> Setup {
    agent().then(call("spawn_agent", json!({"blueprint": "helper", "task": "Help."}))).then(children_spawned(&["kid"]))
}

fn child() -> Setup {
    agent().launch(json!({"ancestors": ["root", "parent"]}))
}

#[track_caller]
fn check_effects(cases: Vec<(Setup, TestInput, &[&str])>) {
    for (setup, input, expected) in cases {
        setup.start().check_effects(input, expected);
    }
}

#[test]
fn a_model_call_or_a_tool_call_starts_only_when_it_is_cleared() {
    agent().spawn().check_effects(message(TASK), &["call the model for message 2, attempt 1"]);
    check_effects(vec![
        (agent(), calls([read("a"), read("b")]), &["run call 1", "run call 2"]),
        (agent(), shell("make").into(), &[]),
        (agent().then(shell("make")), approve(), &["run call 1"]),
        (agent().then(shell("make")), deny(), &["call the model for message 3, attempt 1"]),
        (agent(), done(), &[]),
    ]);
}

#[test]
fn a_restart_repeats_a_read_and_never_a_command() {
    check_effects(vec![
        (agent().then(read("a")), restart(), &["run call 1"]),
        (agent().yolo().then(shell("make")), restart(), &["call the model for message 3, attempt 1"]),
    ]);
}

#[test]
fn a_cancel_stops_what_is_in_flight() {
    check_effects(vec![(agent(), cancel(), &["stop"]), (agent().then(read("a")), cancel(), &["stop"])]);
}

#[test]
fn a_child_is_contacted_by_the_daemon_and_waited_for_by_the_run() {
    let about = |tool| call(tool, json!({"agent_id": "kid"})).into();
    check_effects(vec![
        (with_child(), about("check_agent"), &["for call 2, ask kid: Check"]),
        (with_child(), about("kill_agent"), &["for call 2, ask kid: Kill"]),
        (with_child(), about("wait_for_agent"), &[]),
    ]);
}

#[test]
fn a_parent_is_woken_when_its_child_ends_or_reaches_a_limit() {
    check_effects(vec![
        (child(), done(), &["wake parent"]),
        (child().then(occupy_slots()).then(read("a")), over_budget(Limit::Tokens), &["wake parent"]),
        (child().then(occupy_slots()).then(read("a")), pause(), &[]),
    ]);
}

#[test]
fn only_an_answer_about_trust_is_remembered() {
    let undecided = || {
        let trust = json!({"trust": {"undecided": {"digest": "d1", "shown": "ls"}}});
        agent().launch(json!({"from_project": true})).settings(trust)
    };
    check_effects(vec![
        (undecided(), approve(), &["remember d1 as true by test"]),
        (undecided(), deny(), &["remember d1 as false by test"]),
        (undecided(), cancel(), &["stop"]),
    ]);
}

#[test]
fn another_agent_is_started_and_answered_and_makes_its_own_calls() {
    let working = || external_agent().then(agent_ready());
    check_effects(vec![
        (external_agent(), agent_ready(), &["start the agent"]),
        (working(), agent_streams("All "), &[]),
        (working(), agent_calls(agent_command("make")), &[]),
        (working(), agent_asks(agent_command("make")), &[]),
        (working().then(agent_asks(agent_command("make"))), approve(), &["answer q: yes"]),
    ]);
}
