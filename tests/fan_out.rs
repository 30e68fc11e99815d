//! Stages that split their work among workers.

use crate::children::{HELPER, child_of, status};
use crate::harness::*;

pub const SPLIT: &str = r#"
    [context.regions]
    rules = { kind = "pinned", seed = { literal = "Shared rules." } }
    found = { kind = "pinned", max_tokens = 500 }
    [stages.split]
    mode = "fan_out"
    split_prompt = "Split it."
    worker_stage = "worker"
    merge_stage = "merge"
    results_region = "found"
    max_workers = 2
    transitions.mend = { condition = "error" }
    [stages.worker]
    allow_as_worker = true
    available_tools = ["shell"]
    [stages.merge]
    transitions = {}
    [stages.mend]"#;

pub fn fan_out(ids: &[&str]) -> Vec<Step> {
    vec![call(
        "fan_out",
        json!({"items": ids.iter().map(|id| json!({"id": id, "context": {"n": id}})).collect::<Value>()}),
    )]
}

fn splitting(ids: &'static [&str], worker: impl Fn(&str) -> Vec<Step> + Send + Sync + 'static) -> World {
    World::new(move |request| match request.task().strip_prefix("Work item id: ") {
        Some(item) => worker(item.lines().next().unwrap()),
        None if request.tools() == ["fan_out"] => fan_out(ids),
        None => done(),
    })
}

#[test]
fn workers_run_a_few_at_a_time_and_share_one_report_equally() {
    let gate = Gate::default();
    let held = gate.clone();
    let w = splitting(&["a", "b", "bad", "long", "extra"], move |id| match id {
        "bad" => refuse(400, "it broke"),
        "long" => vec![say(&"x".repeat(9000))],
        id => vec![held.hold(), say(&format!("Found {id}."))],
    });
    w.unnudged(&SPLIT.replace("max_workers", "max_items = 4\nmax_workers"));
    let run = w.run(&[]);
    w.model.wait_for(3);
    assert_eq!(
        (w.meta(&run)["children"].as_array().unwrap().len(), &w.meta(&run)["waiting_on"]["reason"]),
        (2, &json!("fan_out_workers"))
    );
    gate.open();
    w.completes(&run);
    let calls = w.model.requests();
    assert!(calls[0].system().starts_with("Split it.") && calls[1].system().ends_with("Shared rules."));
    assert!(calls.iter().any(|it| it.task() == "Work item id: a\nContext: {\"n\":\"a\"}"));
    let report = calls[5].system().split_once("## found\n").unwrap().1;
    let start = "4 workers: 3 succeeded, 1 failed; 1 item over `max_items` left out\n\n## worker a\nFound a.\n\n\
        ## worker b\nFound b.\n\n## worker bad\n[error] ";
    assert!(report.starts_with(start) && report.contains("it broke") && report.len() <= 2000, "{report}");
    assert_eq!((calls.len(), w.path(&run)), (6, "split merge".into()));
}

#[test]
fn fail_all_cancels_the_other_workers_and_fails_the_stage() {
    let w = splitting(&["slow", "bad", "never"], |id| {
        if id == "bad" { refuse(400, "it broke") } else { vec![Gate::default().hold()] }
    });
    w.unnudged(&SPLIT.replace("max_workers", "on_worker_failure = \"fail_all\"\nmax_workers"));
    let run = w.run(&[]);
    w.completes(&run);
    assert_eq!((w.path(&run), status(&w, &child_of(&w, &run, 0))), ("split mend".into(), "cancelled".into()));
    assert_has(w.model.last().last_text(), "worker bad ended with the status error");
    assert_has(w.model.last().system(), "1 item not started");
}

#[test]
fn workers_can_be_an_installed_agent_named_or_found_and_a_missing_one_fails_the_stage() {
    for (source, path) in [
        ("worker_agent = \"helper\"", "merge"),
        ("worker_query = \"HELP\"", "merge"),
        ("worker_agent = \"gone\"", "mend"),
    ] {
        let w = splitting(&["a"], |_| vec![say("Found.")]);
        w.install("helper", HELPER);
        w.unnudged(&SPLIT.replace("worker_stage = \"worker\"", source).replace("results_region = \"found\"", ""));
        let run = w.run(&[]);
        w.completes(&run);
        assert_eq!(w.path(&run), format!("split {path}"));
        assert_has(&w.model.last().results()[0], if path == "merge" { "## worker a\nFound." } else { "`gone`" });
    }
}

#[test]
fn a_stage_that_never_splits_is_urged_and_then_moves_on_flagged() {
    let w = World::with_replies([done()]);
    w.blueprint(SPLIT);
    let run = w.run(&[]);
    w.completes(&run);
    assert_eq!((w.model.count(), &w.meta(&run)["flags"]["splits_degraded"]), (5, &json!(1)));
}

fn is_worker(request: &Request) -> bool {
    request.task().starts_with("Work item id: ")
}

fn worker_calls(w: &World) -> usize {
    w.model.requests().iter().filter(|it| is_worker(it)).count()
}

#[test]
fn compacting_while_workers_run_does_not_split_the_work_again() {
    let gate = Gate::default();
    let held = gate.clone();
    let w = World::new(move |request| match request {
        _ if request.is_summary() => vec![say("Summary.")],
        _ if is_worker(request) => vec![held.hold(), say("Found.")],
        _ if request.tools() == ["fan_out"] => fan_out(&["a"]),
        _ => done(),
    });
    w.unnudged(SPLIT);
    let run = w.run(&[]);
    w.model.wait_for(2);
    w.ok(&["compact", &run]);
    gate.open();
    w.completes(&run);
    assert_eq!(worker_calls(&w), 1);
}

#[test]
fn a_run_that_is_cancelled_after_its_workers_is_not_urged_to_start_them_again() {
    let w = World::new(|request| match request.number {
        _ if is_worker(request) => vec![say("Found.")],
        0 => fan_out(&["a"]),
        2 => vec![Gate::default().hold()],
        _ if request.last_text().contains("Call fan_out") => fan_out(&["a"]),
        _ => vec![say("merge")],
    });
    let routed = "transitions.merge = {}\ntransitions.mend = {}";
    w.unnudged(
        &SPLIT.replace("merge_stage = \"merge\"", "").replace("transitions.mend = { condition = \"error\" }", routed),
    );
    let run = w.run(&[]);
    w.model.wait_for(3);
    w.ok(&["cancel", &run]);
    w.ok(&["msg", &run, "Go on."]);
    w.nth_event(&run, "completed", 1);
    assert_eq!(worker_calls(&w), 1);
}

#[test]
fn a_second_fan_out_in_one_reply_does_not_undo_fail_all() {
    let w = World::new(|request| match request.number {
        _ if request.task().starts_with("Work item id: bad") => refuse(400, "it broke"),
        0 => [fan_out(&["bad"]), fan_out(&["good"])].concat(),
        _ => done(),
    });
    w.unnudged(&SPLIT.replace("max_workers", "on_worker_failure = \"fail_all\"\nmax_workers"));
    let run = w.run(&[]);
    w.completes(&run);
    assert_eq!(w.path(&run), "split mend");
}

#[test]
fn max_items_holds_for_all_fan_outs_of_a_visit() {
    let w = World::new(|request| match request.number {
        0 => [fan_out(&["a", "b"]), fan_out(&["c", "d"])].concat(),
        _ => done(),
    });
    w.unnudged(&SPLIT.replace("max_workers", "max_items = 2\nmax_workers"));
    w.completes(&w.run(&[]));
    assert_eq!(worker_calls(&w), 2);
}

/// What the merge stage is shown of 30 workers that each give one short line.
fn merged_after(extra: &str) -> String {
    let w = World::new(|request| match request.number {
        0 => {
            let ids: Vec<_> = (0..30).map(|id| id.to_string()).collect();
            fan_out(&ids.iter().map(String::as_str).collect::<Vec<_>>())
        }
        _ if is_worker(request) => vec![say("The key is under the mat.")],
        _ => done(),
    });
    w.unnudged(&SPLIT.replace("results_region = \"found\"", extra).replace("max_workers = 2", ""));
    w.completes(&w.run(&[]));
    w.model.last().results().remove(0)
}

#[test]
fn a_limit_on_routed_tool_results_does_not_erase_the_workers_results() {
    assert_eq!(merged_after("").matches("under the mat").count(), 30);
    let report = merged_after("tool_routing = { max_result_tokens = 1000 }");
    assert_eq!(report.matches("under the mat").count(), 30, "{report}");
}

#[test]
fn workers_start_although_a_required_input_has_been_summarised() {
    let w = World::new(|request| match request {
        _ if request.is_summary() => vec![say("Summary.")],
        _ if request.tools() == ["fan_out"] => fan_out(&["a"]),
        _ => done(),
    });
    let input = "diff = { kind = \"compacting\", seed = \"input\", required = true }\n[compaction]\n\
        [stages.scan]\ntransitions.split = { transform = \"compact\" }\n[stages.split]";
    w.unnudged(&SPLIT.replace("[stages.split]", input));
    let run = w.run(&["--diff", "+ a line"]);
    w.completes(&run);
    assert_eq!(w.path(&run), "scan split merge", "{}", w.model.last().last_text());
}

#[test]
fn a_gate_on_the_edge_to_the_merge_stage_holds_or_is_named() {
    let w = World::new(|request| if request.number == 0 { fan_out(&["a"]) } else { done() });
    let gated = "transitions.merge = { gate = { require_regions = [\"empty\"] } }\ntransitions.mend";
    w.unnudged(&SPLIT.replace("transitions.mend", gated).replace("found = ", "empty = {}\nfound = "));
    let is_named = w.lev(&["validate", ".", "--deny-warnings"]).code != Some(0);
    let run = w.run(&[]);
    w.completes(&run);
    assert!(is_named || w.meta(&run)["flags"]["gates_forced"] == 1, "the gate was neither named nor checked");
}
