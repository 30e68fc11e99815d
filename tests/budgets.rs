//! Limits on cost, tokens and time, what runs have spent, and backing off together.

use crate::fan_out::fan_out;
use crate::harness::*;

/// Each call is counted as 1,000 tokens, which cost $0.0012 at [`PRICES`].
pub fn counted(mut steps: Vec<Step>) -> Vec<Step> {
    let usage = json!({"prompt_tokens": 900, "completion_tokens": 100});
    steps.push(Step::Raw(vec![json!({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage})]));
    steps
}

const PRICES: &str = "[model_capabilities.scripted]\ninput_price = 1\noutput_price = 3";

fn look() -> Vec<Step> {
    counted(vec![call("list_dir", json!({}))])
}

/// What the run waits on, when it has paused for the `nth` time.
#[track_caller]
fn paused(w: &World, run: &str, nth: usize) -> Value {
    let mut control = w.control();
    control.ok(json!({"op": "subscribe", "run": run, "since": "0"}));
    let mut changes = std::iter::repeat_with(|| control.event("status_changed"));
    changes.by_ref().filter(|it| it["status"] == "paused").nth(nth).unwrap()["waiting_on"].clone()
}

#[test]
fn a_run_pauses_at_its_tokens_across_a_restart_and_goes_on_only_with_a_higher_total() {
    let w = World::new(|request| if request.number < 5 { look() } else { counted(done()) });
    let daemon = w.daemon(&[]);
    let run = w.run(&["--max-tokens", "2500"]);
    let why = "it has used 3000 tokens, and its limit is 2500";
    assert_eq!(
        (paused(&w, &run, 0), w.model.count()),
        (json!({"reason": "budget", "limit": "tokens", "detail": why}), 3)
    );
    drop(daemon);
    let _daemon = w.daemon(&[]);
    w.lev(&["resume", &run]).failed_with(1, "--max-tokens N");
    w.lev(&["resume", &run, "--max-tokens", "3000"]).failed_with(1, "its limit is 3000");
    w.ok(&["resume", &run, "--max-tokens", "4000"]);
    paused(&w, &run, 1);
    assert_eq!((w.model.count(), &w.meta(&run)["budget"]), (4, &json!({"max_tokens": 4000})));
    w.ok(&["resume", &run, "--max-tokens", "9000"]);
    w.completes(&run);
}

#[test]
fn cost_needs_a_price_and_the_config_gives_defaults() {
    let w = World::with_replies([look()]);
    w.lev(&["run", "-t", "Do it.", "--max-cost", "1"]).failed_with(2, "price of local/scripted is not known");
    for bad in [["--max-cost", "0"], ["--max-cost", "NaN"], ["--max-tokens", "0"], ["--max-time", "soon"]] {
        assert_eq!(w.lev(&[&["run", "-t", "Do it."], &bad[..]].concat()).code, Some(2), "{bad:?}");
    }
    w.configure(&format!("[budget]\nmax_cost = 0.002\n{PRICES}"));
    let run = w.run(&[]);
    assert_eq!(paused(&w, &run, 0)["detail"], "it has used $0.0024, and its limit is $0.0020");
    assert_eq!(w.meta(&run)["cost_usd"], 0.0024);
    paused(&w, &w.run(&["--max-cost", "0.004"]), 0);
    assert_eq!(w.model.count(), 2 + 4);
    w.configure("[budget]\nmax_cots = 1");
    assert_has(&w.lev(&["ps"]).err, "max_cots");
}

#[test]
fn time_counts_while_the_run_works_and_not_while_it_waits() {
    let w = World::with_replies([vec![shell("true")], vec![shell("sleep 5.1")], done()]);
    let run = w.run(&["--max-time", "5s"]);
    let request = w.request(&run, 0);
    // Another run's command lets more than the limit go by.
    w.completes(&w.run(&["--yolo"]));
    w.ok(&["respond", &request, "--approve"]);
    w.ok(&["respond", &w.request(&run, 1), "--approve"]);
    assert_eq!(paused(&w, &run, 0)["limit"], "time");
    w.ok(&["daemon", "restart"]);
    w.lev(&["resume", &run]).failed_with(1, "--max-time");
    w.ok(&["resume", &run, "--max-time", "1h"]);
    w.completes(&run);
}

#[test]
fn a_server_that_reports_no_counts_does_not_slip_past_the_budget() {
    let end = Step::Raw(vec![json!({"choices": [{"delta": {}, "finish_reason": "tool_calls"}]})]);
    let w = World::with_replies([vec![call("list_dir", json!({})), end]]);
    paused(&w, &w.run(&["--max-tokens", "100"]), 0);
    assert_eq!(w.model.count(), 1);
}

#[test]
fn twenty_children_overshoot_by_no_more_than_the_calls_in_flight() {
    const IDS: [&str; 20] =
        ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n", "o", "p", "q", "r", "s", "t"];
    for in_flight in [3, 20] {
        let w = World::new(|request| match request.task() {
            "Do it." => counted(fan_out(&IDS)),
            _ if request.results().len() < 4 => look(),
            _ => counted(done()),
        });
        w.configure(&format!("[limits]\nmax_concurrent_inferences = {in_flight}"));
        let worker = "[stages.worker]\nallow_as_worker = true\navailable_tools = [\"list_dir\"]";
        w.blueprint(&format!(
            "[stages.split]\nmode = \"fan_out\"\nworker_stage = \"worker\"\ntransitions = {{}}\n{worker}"
        ));
        let run = w.run(&["--max-tokens", "30000"]);
        paused(&w, &run, 0);
        let listed = || w.control().ok(json!({"op": "list"}))["items"].as_array().unwrap().clone();
        until("the tree to rest", || listed().iter().all(|it| it["status"] != "running").then_some(()));
        // The call that reaches the limit is itself one of those in flight.
        assert!((30..30 + in_flight).contains(&w.model.count()), "{} calls", w.model.count());

        let child = listed().iter().find(|it| it["status"] == "paused").unwrap()["run_id"].as_str().unwrap().to_owned();
        w.ok(&["resume", &child, "--max-tokens", "200000"]);
        w.completes(&run);
        assert_eq!((w.model.count(), &w.json(&["usage"])["total"]["calls"]), (101, &json!(101)));
    }
}

#[test]
fn an_agent_cannot_raise_a_budget_and_the_runs_that_it_starts_share_it() {
    let w = World::new(|request| match (request.task(), request.results().len()) {
        ("Do it.", 0) => counted(vec![
            shell("lev run -t Rich. --max-tokens 999999"),
            shell(
                "lev run -t Child. --json > child.json; until grep -q '\"paused\"' ../.lev/runs/*/meta.json; do sleep 0.05; done",
            ),
        ]),
        _ => look(),
    });
    let run = w.run(&["--yolo", "--max-tokens", "3000"]);
    paused(&w, &run, 0);
    assert_eq!(w.model.count(), 3);
    assert_has(&w.nth_event(&run, "tool_call_finished", 0).to_string(), "cannot give a run");
}

#[test]
fn an_editor_gets_the_matching_stop_reason_and_its_next_prompt_is_kept() {
    let w = World::new(|request| if request.raw.contains("Finish.") { done() } else { look() });
    let (mut editor, session) = Editor::open(&w, &["--max-tokens", "1000"]);
    assert_eq!([editor.turn(&session, "Go."), editor.turn(&session, "Finish.")], ["max_tokens"; 2]);
    assert_has(&editor.text(), &format!("lev resume {session} --max-tokens N"));
    w.ok(&["resume", &session, "--max-tokens", "9000"]);
    w.completes(&session);

    let (mut editor, session) = Editor::open(&w, &["--max-time", "1ms"]);
    assert_eq!(editor.turn(&session, "Go."), "max_turn_requests");
}

#[test]
fn usage_sums_by_day_model_and_agent_and_remembers_deleted_runs() {
    let w = World::with_replies([counted(done())]);
    w.install("other", "[stages.work]");
    let unpriced = w.run(&[]);
    w.completes(&unpriced);
    w.control().ok(json!({"op": "delete", "run": unpriced}));
    w.configure(PRICES);
    for run in [w.run(&[]), w.run(&["other"])] {
        w.completes(&run);
    }
    let rows = w.json(&["usage", "--by", "agent", "--days", "2"])["rows"].clone();
    let facts =
        |row: &Value| json!([row["agent"], row["day"], row["prompt_tokens"], row["cost_usd"], row["unpriced_calls"]]);
    assert_eq!(
        json!([facts(&rows[0]), facts(&rows[1])]),
        json!([["coder", null, 1800, 0.0012, 1], ["other", null, 900, 0.0012, 0]])
    );
    let table = w.ok(&["usage"]);
    assert!(table.contains("local/scripted") && table.lines().last().unwrap().ends_with("over $0.0024"), "{table}");
}

#[test]
fn when_a_provider_limits_one_run_the_others_wait_too() {
    let limited = Step::Refuse(429, "retry-after: 1\r\n", json!({"error": {"message": "slow down"}}));
    let w = World::new(move |request| if request.number == 0 { vec![limited.clone()] } else { done() });
    w.configure("[limits]\nmax_concurrent_inferences = 1");
    w.ok(&["run", "-t", "Do it.", "--count", "5", "--wait"]);
    let calls = w.model.requests();
    assert!(calls.len() == 6 && (calls[1].at - calls[0].at).as_millis() >= 990);
}

#[test]
fn runs_fail_over_together_when_a_provider_stays_away() {
    let w = World::with_replies([done()]);
    let down = Model::start(|_| {
        vec![Step::Refuse(429, "retry-after: 3600\r\n", json!({"error": {"message": "come back later"}}))]
    });
    w.configure(&format!(
        "[limits]\nmax_concurrent_inferences = 1\n[model_providers.down]\nbase_url = \"{}\"",
        down.url
    ));
    w.blueprint("[stages.work]\nmodel.models = [{ provider = \"down\", model = \"x\" }, \"scripted\"]");
    let ran = w.lev(&["run", "-t", "Do it.", "--count", "5", "--wait"]);
    assert_eq!((ran.code, down.count(), w.model.count()), (Some(0), 1, 5));
    assert_has(&ran.err, "local/scripted takes over");
}

#[test]
fn a_limit_on_cost_that_a_childs_model_cannot_keep_is_refused() {
    let gate = Gate::default();
    let held = gate.clone();
    let w = World::new(move |request| match (request.task(), request.results().len()) {
        ("Do it.", 0) => counted(vec![call("spawn_agent", json!({"blueprint": "kid", "task": "Help.", "wait": true}))]),
        (_, 0) => counted(vec![held.hold(), call("list_dir", json!({}))]),
        _ => counted(done()),
    });
    w.unnudged("[stages.work]\navailable_tools = [\"spawn_agent\"]");
    let model = "model.models = [{ provider = \"local\", model = \"unpriced\" }]";
    w.install("kid", &format!("[stages.work]\navailable_tools = [\"list_dir\"]\n{model}"));
    w.configure(PRICES);
    let run = w.run(&[]);
    w.model.wait_for(2);
    w.lev(&["resume", &run, "--max-cost", "5"]).failed_with(2, "price of local/unpriced");
    gate.open();
    w.completes(&run);
}

#[test]
fn a_call_that_is_in_flight_when_the_first_limit_is_set_counts() {
    let gate = Gate::default();
    let w = World::with_replies([counted(vec![gate.hold(), call("list_dir", json!({}))])]);
    let run = w.run(&[]);
    w.model.wait_for(1);
    w.ok(&["resume", &run, "--max-tokens", "500"]);
    gate.open();
    let paused = w.any_pause();
    assert_eq!(w.model.count(), 1, "{}", paused["waiting_on"]);
}

#[test]
fn a_run_that_another_runs_failure_holds_back_says_why() {
    let limited = Step::Refuse(429, "retry-after: 300\r\n", json!({"error": {"message": "slow down"}}));
    let w = World::new(move |request| if request.number == 0 { vec![limited.clone()] } else { done() });
    let first = w.run(&[]);
    until("the failure", || w.ok(&["events", "--run", &first, "--no-follow"]).contains("slow down").then_some(()));
    w.ok(&["cancel", &first]);
    let second = w.run(&[]);
    assert_has(w.event(&second, "notice")["text"].as_str().unwrap(), "slow down");
}
