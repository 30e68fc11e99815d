//! Stages that split their work among workers.

use lev_protocol::RunStatus;

use crate::harness::*;

const SPLIT: &str = r#"
    [context.regions]
    rules = { kind = "pinned", seed = { literal = "Shared rules." } }
    found = { kind = "pinned", max_tokens = 500 }
    [stages.split]
    mode = "fan_out"
    worker_stage = "worker"
    merge_stage = "merge"
    results_region = "found"
    transitions.mend = { condition = "error" }
    [stages.worker]
    allow_as_worker = true
    [stages.merge]
    transitions = {}
    [stages.mend]"#;

/// The blueprint, with more keys in its first stage.
fn splitting(keys: &str) -> Setup {
    blueprint(&SPLIT.replace("worker_stage", &format!("{keys}\nworker_stage")))
}

fn items(ids: &[&str]) -> Value {
    ids.iter().map(|id| json!({"id": id})).collect()
}

fn fan_out(ids: &[&str]) -> Call {
    call("fan_out", json!({"items": items(ids)}))
}

fn fails(worker: &str) -> TestInput {
    child_ends(worker, RunStatus::Error, "it broke")
}

#[test]
fn workers_run_a_few_at_a_time_and_the_stage_ends_with_their_report() {
    let mut run = splitting("max_workers = 2").start();
    run.check(
        fan_out(&["a", "b", "c"]),
        &[
            "call_started call=1 tool=fan_out",
            "errand_begun call=1 purpose={fan_out={left_out=0}} recruit={stage=worker} assignments=[{label=a \
             task='Work item id: a\nContext: null'} {label=b task='Work item id: b\nContext: null'} {label=c \
             task='Work item id: c\nContext: null'}] at_once=2",
            "needs children for a, b",
        ],
    );
    run.check(
        children_spawned(&["wa", "wb"]),
        &["child_spawned call=1 child=wa label=a", "child_spawned call=1 child=wb label=b", "needs to wait for wa, wb"],
    );
    assert_eq!(run.status(), "waiting_input: fan_out_workers");
    run.check(fails("wb"), &["child_ended child=wb outcome={status=error text='it broke'}", "needs children for c"]);
    run.feed(children_spawned(&["wc"])).feed(child_completes("wc", "Found c."));
    run.check(
        child_completes("wa", "Found a."),
        &[
            "child_ended child=wa outcome={status=complete text='Found a.'}",
            "region_deposited region=found: 3 workers: 2 succeeded, 1 failed\n\n## worker a\nFound a.\n\n## worker \
             b\n[error] it broke\n\n## worker c\nFound c.",
            "call_finished call=1: 3 workers: 2 succeeded, 1 failed. Their results are in the region `found`.",
            "errand_ended",
            "stage_concluded",
            "stage_left stage=split to=merge condition=always",
            "stage_entered stage=merge index=2",
            "noted: [System] Stage `split` is over. You are now in stage `merge`; follow its instructions.",
            "reply_started",
        ],
    );
}

#[test]
fn the_model_may_ask_for_fewer_workers_than_the_stage_but_not_for_more() {
    let started_at_once = |max_workers: usize| {
        let split = call("fan_out", json!({"items": items(&["a", "b", "c"]), "max_workers": max_workers}));
        splitting("max_workers = 2").then(split).start().verdict(wait_ms(0))
    };
    assert_eq!(started_at_once(0), "needs children for a");
    assert_eq!(started_at_once(1), "needs children for a");
    assert_eq!(started_at_once(9), "needs children for a, b");
}

#[test]
fn the_blueprints_worker_goes_before_the_models() {
    let by_key = |key: &str| blueprint(&SPLIT.replace("worker_stage = \"worker\"", key));
    let cases = [
        (splitting(""), json!({"stage": "worker"})),
        (by_key("worker_agent = \"helper\""), json!({"agent": "helper"})),
        (by_key("worker_query = \"help\""), json!({"query": "help"})),
        (blueprint("[stages.work]\navailable_tools = [\"fan_out\"]"), json!({"agent": "mine"})),
    ];
    for (setup, source) in cases {
        let run = setup.then(call("fan_out", json!({"items": items(&["a"]), "agent": "mine"}))).start();
        assert_eq!(run.events().find_map(|event| event.get("errand_begun")).unwrap()["recruit"], source);
    }
}

#[test]
fn a_fan_out_needs_items_and_a_worker() {
    let plain_stage = blueprint("[stages.work]\navailable_tools = [\"fan_out\"]");
    check_verdicts([
        (splitting(""), fan_out(&[]), "[error] `items` is empty; give one for each piece of work"),
        (plain_stage, fan_out(&["a"]), "[error] say in `agent` which agent is to do the work"),
    ]);
}

#[test]
fn a_worker_has_its_parents_seeds_and_ends_with_its_own_stage() {
    let parent = splitting("").seed("rules", "Shared rules.").start();
    let mut worker = parent.child(splitting("").launch(json!({"worker_stage": "worker"}))).start();
    assert_eq!([worker.path().as_str(), worker.prompt().region("rules")], ["worker", "Shared rules."]);
    worker.check(done(), &["turn_ended reason=done"]);
}

#[test]
fn a_long_result_gets_only_its_share_of_the_report() {
    let mut run = splitting("").then(fan_out(&["long", "short"])).then(children_spawned(&["w1", "w2"])).start();
    run.feed(child_completes("w1", &"x".repeat(9000))).feed(child_completes("w2", "Found."));
    let prompt = run.prompt();
    let (_, report) = prompt.system.split_once("## found\n").unwrap();
    assert!(report.len() <= 2000 && report.ends_with("x\n\n## worker short\nFound."), "{report}");
}

#[test]
fn without_a_region_the_report_is_the_result_whatever_the_limit_on_routed_results() {
    let ids: Vec<String> = (0..30).map(|id| id.to_string()).collect();
    let ids: Vec<&str> = ids.iter().map(String::as_str).collect();
    for keys in ["", "tool_routing = { max_result_tokens = 1000 }"] {
        let setup = blueprint(&SPLIT.replace("results_region = \"found\"", keys));
        let mut run = setup.then(fan_out(&ids)).then(children_spawned(&ids)).start();
        for id in &ids {
            run.feed(child_completes(id, "The key is under the mat."));
        }
        assert_eq!(run.prompt().messages[1].matches("under the mat").count(), 30);
        run.check(done(), &["turn_ended reason=done"]);
    }
}

#[test]
fn fail_all_cancels_the_other_workers_and_fails_the_stage() {
    let setup = splitting("on_worker_failure = \"fail_all\"\nmax_workers = 2");
    let mut run = setup.then(fan_out(&["slow", "bad", "never"])).then(children_spawned(&["w1", "w2"])).start();
    run.check(fails("w2"), &["child_ended child=w2 outcome={status=error text='it broke'}", "needs to cancel w1"]);
    run.check(
        child_ends("w1", RunStatus::Cancelled, ""),
        &[
            "child_ended child=w1 outcome={status=cancelled}",
            "region_deposited region=found: 2 workers: 0 succeeded, 2 failed; 1 item not started\n\n## worker \
             slow\n[cancelled]\n\n## worker bad\n[error] it broke",
            "call_finished call=1: [error] worker bad ended with the status error: it broke\n2 workers: 0 \
             succeeded, 2 failed; 1 item not started. Their results are in the region `found`.",
            "errand_ended: worker bad ended with the status error: it broke",
            "noticed: stage `split` failed: worker bad ended with the status error: it broke",
            "stage_left stage=split to=mend condition=error: stage `split` failed: worker bad ended with the \
             status error: it broke",
            "stage_entered stage=mend index=3",
            "noted: [System] Stage `split` is over. You are now in stage `mend`; follow its instructions. The \
             reason: stage `split` failed: worker bad ended with the status error: it broke",
            "reply_started",
        ],
    );
}

#[test]
fn a_second_fan_out_in_one_reply_does_not_undo_fail_all() {
    let setup = splitting("on_worker_failure = \"fail_all\"").then(calls([fan_out(&["bad"]), fan_out(&["good"])]));
    let run = setup.then(children_spawned(&["w1"])).then(fails("w1")).then(done()).start();
    assert_eq!([run.path(), run.status()], ["split mend", "complete"]);
}

#[test]
fn workers_that_cannot_be_started_fail_the_stage() {
    let run = splitting("").then(fan_out(&["a"])).then(children_cannot_spawn("there is no such agent")).start();
    assert_eq!(run.path(), "split mend");
}

#[test]
fn max_items_holds_for_all_fan_outs_of_a_visit() {
    let setup = splitting("max_items = 2").then(calls([fan_out(&["a", "b", "c"]), fan_out(&["d"])]));
    let mut run = setup.then(children_spawned(&["wa", "wb"])).then(child_completes("wa", "A.")).start();
    run.check(
        child_completes("wb", "B."),
        &[
            "child_ended child=wb outcome={status=complete text=B.}",
            "noticed: 2 workers: 2 succeeded, 0 failed; 1 item over `max_items` left out",
            "region_deposited region=found: 2 workers: 2 succeeded, 0 failed; 1 item over `max_items` left out\n\n\
             ## worker a\nA.\n\n## worker b\nB.",
            "call_finished call=1: 2 workers: 2 succeeded, 0 failed; 1 item over `max_items` left out. Their \
             results are in the region `found`.",
            "errand_ended",
            "call_finished call=2: [error] this stage has had its 2 items (`max_items`)",
            "stage_concluded",
            "stage_left stage=split to=merge condition=always",
            "stage_entered stage=merge index=2",
            "noted: [System] Stage `split` is over. You are now in stage `merge`; follow its instructions.",
            "reply_started",
        ],
    );
    run.check(done(), &["turn_ended reason=done"]);
}

#[test]
fn a_stage_that_never_splits_is_urged_and_then_moves_on_flagged() {
    let mut run = nudging_blueprint(SPLIT).start();
    for _ in 0..3 {
        run.check(
            done(),
            &[
                "reminded objection=fan_out: [System] This stage splits the work. Call fan_out with one item for each \
             piece.",
                "reply_started",
            ],
        );
    }
    run.check(
        done(),
        &[
            "noticed: stage `split` ends although it started no workers",
            "waived objection=fan_out",
            "stage_left stage=split to=merge condition=always",
            "stage_entered stage=merge index=2",
            "noted: [System] Stage `split` is over. You are now in stage `merge`; follow its instructions.",
            "reply_started",
        ],
    );
    run.check(done(), &["turn_ended reason=done"]);
    assert_eq!(run.summary().flags.splits_degraded, 1);
}

#[test]
fn compacting_while_workers_run_does_not_split_the_work_again() {
    let working = splitting("").then(fan_out(&["a"])).then(children_spawned(&["wa"])).then(compact());
    let run = working.then(child_completes("wa", "Found.")).then(say("Gist.")).start();
    assert_eq!(run.path(), "split merge");
}

#[test]
fn a_run_that_is_cancelled_after_its_workers_is_not_urged_to_start_them_again() {
    let edges = "transitions.merge = {}\ntransitions.mend = {}";
    let text =
        SPLIT.replace("merge_stage = \"merge\"", "").replace("transitions.mend = { condition = \"error\" }", edges);
    let reported =
        blueprint(&text).then(fan_out(&["a"])).then(children_spawned(&["wa"])).then(child_completes("wa", "A."));
    let mut run = reported.then(cancel()).then(message("Go on.")).start();
    run.check(done(), &["routing_begun", "reply_started"]);
    run.feed(say("merge")).check(done(), &["turn_ended reason=done"]);
}

#[test]
fn a_gate_on_the_edge_to_the_merge_stage_holds() {
    let setup = splitting("transitions.merge = { gate = { require_regions = [\"rules\"] } }");
    let mut run = setup.then(fan_out(&["a"])).then(children_spawned(&["wa"])).then(child_completes("wa", "A.")).start();
    assert_eq!(
        run.prompt().messages.pop().unwrap(),
        "[System] You cannot go on to `merge` yet: the region `rules` is empty."
    );
    run.feed(done()).feed(done()).feed(done());
    assert_eq!((run.path().as_str(), run.summary().flags.gates_forced), ("split merge", 1));
}
