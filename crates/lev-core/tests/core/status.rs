//! A run seen from outside: its summary, its stages and its regions.

use crate::harness::*;

/// A child that has written a file and a plan, and now waits for an approval in its second stage.
fn under_way() -> TestRun {
    let setup = blueprint(
        r#"context.regions.plan = { kind = "pinned", max_tokens = 100 }
        [stages.one]
        description = "Plans."
        available_tools = ["write_file", "context_write"]
        [stages.two]
        available_tools = ["shell"]
        context = { hide = ["plan"] }
        transitions = { one = { condition = "error" } }"#,
    );
    let setup = setup.launch(json!({"ancestors": ["root"], "tags": {"team": "core"}, "allow": ["write_file"]}));
    let mut run = setup.stage_models(&[&["first"], &["second"]]).start();
    run.feed(calls([put("context_write", "plan", "A plan."), write("a")]).using(100, 10)).feed(returns(2, "ok"));
    run.feed(wait_ms(5000)).feed(done().using(200, 20)).feed(shell("make"));
    run
}

#[test]
fn the_summary_has_the_status_and_the_totals() {
    let expected = json!({
        "run_id": "run", "agent_name": "tester", "agent_path": "/project/agent.leviath", "model": "acme/second",
        "workdir": "/project", "status": "waiting_input", "error": null, "current_stage": "two", "stage_index": 1,
        "num_stages": 2, "iteration": 3, "tool_calls": 3, "prompt_tokens": 300, "completion_tokens": 30,
        "cached_tokens": 0, "cache_write_tokens": 0, "cost_usd": null, "started_at": 0, "updated_at": 5,
        "last_progress_at": 5, "title": TASK, "parent_run_id": "root", "depth": 1, "yolo": false, "sandbox": false,
        "tags": {"team": "core"}, "waiting_on": {"reason": "tool_approval"},
        "flags": {
            "modified_files": ["a"], "empty_output": false, "produced_output": false, "max_iterations_hit": false,
            "gates_forced": 0, "output_forced": false, "splits_degraded": 0, "required_regions_abandoned": [],
        },
    });
    assert_eq!(json!(under_way().summary()), expected);
}

#[test]
fn each_stage_has_its_own_totals_and_its_edges_written_or_implied() {
    let expected = json!([
        {
            "name": "one", "index": 0, "description": "Plans.", "current": false, "model": "acme/first", "visits": 1,
            "iterations": 2, "tool_calls": 2, "prompt_tokens": 300, "completion_tokens": 30, "cached_tokens": 0,
            "cache_write_tokens": 0, "edges": [{"to": "two", "condition": "always"}],
        },
        {
            "name": "two", "index": 1, "description": "", "current": true, "model": "acme/second", "visits": 1,
            "iterations": 1, "tool_calls": 1, "prompt_tokens": 0, "completion_tokens": 0, "cached_tokens": 0,
            "cache_write_tokens": 0, "edges": [{"to": "one", "condition": "error"}],
        },
    ]);
    assert_eq!(json!(under_way().inspect().stages), expected);
}

#[test]
fn a_hidden_region_is_reported_last_with_its_content() {
    let expected = json!({
        "name": "plan", "kind": "pinned", "hidden": true, "used_tokens": 2, "budget_tokens": 100, "entries": 1,
        "content": "A plan.",
    });
    assert_eq!(json!(under_way().inspect().regions.last()), expected);
}
