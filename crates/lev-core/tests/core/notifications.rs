//! Which events a user is told of when they are not watching.

use lev_protocol::Limit;

use crate::harness::*;

fn child() -> Setup {
    agent().launch(json!({"ancestors": ["root"]}))
}

#[test]
fn the_user_is_told_when_any_run_needs_them_and_when_a_root_ends() {
    let one_step = || agent().settings(json!({"default_max_iterations": 1}));
    let cases: [(Setup, &[&str]); 13] = [
        (agent().then(read("a")), &[]),
        (agent().then(write("a")), &["parked: run asks: Allow write_file: Write a"]),
        (child().then(write("a")), &["parked: run asks: Allow write_file: Write a"]),
        (agent().first_message(message(TASK).with_client_tool("tab")).then(tool("tab")), &[]),
        (agent().then(pause()), &[]),
        (agent().then(no_credit()), &["parked: run is paused: no credit"]),
        (child().then(over_budget(Limit::Cost)), &["parked: run is paused: it is at its limit"]),
        (agent().then(done()), &["ended: run is complete"]),
        (agent().then(cancel()), &["ended: run is cancelled"]),
        (agent().then(fatal_error()), &["ended: run failed: it broke"]),
        (
            one_step().then(read("a")).then(returns(1, "ok")),
            &["ended: run stopped at its step limit, so the work may be unfinished"],
        ),
        (child().then(done()), &[]),
        (agent().then(done()).then(compact()).then(say("Gist.")), &["ended: run is complete"]),
    ];
    for (setup, expected) in cases {
        let line = |told: &Value| format!("{}: {}", told["event"].as_str().unwrap(), told["text"].as_str().unwrap());
        let told: Vec<String> = setup.start().notifications("").iter().map(line).collect();
        assert_eq!(told, expected);
    }
}

#[test]
fn an_end_comes_with_the_start_of_the_result_or_with_the_error() {
    let about_the_run = json!({
        "delivery_id": "id", "event": "ended", "at_ms": 0, "run_id": "run", "parent_run_id": null, "agent": "tester",
        "title": TASK, "workdir": "/project",
    });
    let complete =
        json!({"status": "complete", "text": "run is complete", "reason": "done", "result": "é".repeat(2048)});
    let failed = json!({"status": "error", "text": "run failed: it broke", "reason": "failed", "error": "it broke"});
    for (last_input, fields) in [(done(), complete), (fatal_error(), failed)] {
        let told = agent().then(last_input).start().notifications(&"é".repeat(3000));
        assert_eq!(told, [with(about_the_run.clone(), fields)]);
    }
}
