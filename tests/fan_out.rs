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
