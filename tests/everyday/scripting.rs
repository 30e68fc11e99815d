//! `lev run` in a script: `--exit-on-park`, `--events`, and a task in the wrong place.

use crate::budgets::counted;
use crate::fan_out::fan_out;
use crate::harness::*;

const PRICES: &str = "[model_capabilities.scripted]\ninput_price = 1\noutput_price = 3";

fn run(w: &World, flags: &[&str]) -> Ran {
    w.lev(&[&["run", "-t", "Do it."], flags].concat())
}

fn lines(ran: &Ran) -> Vec<Value> {
    ran.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// A world whose run starts one worker, which gives these replies in turn.
fn with_worker(replies: [Vec<Step>; 2]) -> World {
    let w = World::new(move |request| match request.task() {
        "Do it." if request.replies() == 0 => counted(fan_out(&["a"])),
        "Do it." => counted(done()),
        _ => counted(replies[request.replies().min(1)].clone()),
    });
    w.configure(PRICES);
    let worker = "[stages.worker]\nallow_as_worker = true\navailable_tools = [\"write_file\"]";
    w.unnudged(&format!("[stages.split]\nmode = \"fan_out\"\nworker_stage = \"worker\"\ntransitions = {{}}\n{worker}"));
    w
}

#[test]
fn a_request_ends_the_wait_with_4_and_stays_open_also_on_a_terminal() {
    let w = World::with_replies([vec![shell("touch made")], done()]);
    let ran = run(&w, &["--wait", "--exit-on-park"]);
    let open = w.json(&["respond"])[0].clone();
    let (id, request) = (text(&open["agent_id"]), text(&open["id"]));
    ran.failed_with(4, &format!("parked: {id} waits for an approval: $ touch made\n  lev respond {request} --approve"));

    // Nothing new happens to a run that is parked already.
    let again = w.lev(&["run", "--continue", id, "-t", "More.", "--exit-on-park", "--json"]);
    again.failed_with(4, request);
    assert_eq!(lines(&again)[0]["parked"][0]["request_id"], request);

    let mut screen = Screen::terminal(w.command(&["run", "-t", "Do it.", "--exit-on-park"]));
    screen.expect("parked: ");
    assert_eq!((screen.process.exit_code(), screen.text.contains("[y]es")), (Some(4), false));

    w.ok(&["respond", request, "--approve"]);
    w.completes(id);
    // The request in its past does not count.
    assert_eq!(w.json(&["run", "--continue", id, "-t", "Again.", "--exit-on-park"])["parked"], json!([]));
    w.lev(&["fork", id, "--exit-on-park"]).failed_with(2, "give it one with -t");
}

#[test]
fn a_budget_ends_the_wait_and_the_json_says_how_to_raise_it() {
    let w = World::with_replies([counted(vec![call("list_dir", json!({}))])]);
    let ran = run(&w, &["--max-tokens", "500", "--exit-on-park", "--json"]);
    let [row] = &lines(&ran)[..] else { panic!("{}", ran.out) };
    let id = text(&row["run_id"]);
    let hint = format!("lev respond {id} --max-tokens N");
    ran.failed_with(4, &hint);
    let detail = "it has used 1000 tokens, and its limit is 500";
    let parked = json!({"run_id": id, "reason": "budget", "detail": detail, "limit": "tokens", "request_id": null, "hint": hint});
    assert_eq!((&row["parked"], &w.meta(id)["status"]), (&json!([parked]), &json!("paused")));
    w.lev(&["fork", id, "-t", "Go on.", "--max-tokens", "500", "--exit-on-park"]).failed_with(4, "reached its budget");
}

#[test]
fn of_several_runs_each_is_waited_for_and_a_failure_counts_most() {
    for (other, code) in [(done(), 4), (refuse(400, "no"), 1)] {
        let w = World::new(move |request| if request.number == 0 { vec![write("a")] } else { other.clone() });
        let ran = run(&w, &["--count", "2", "--exit-on-park", "--json"]);
        ran.failed_with(code, "waits for an approval");
        let rows = lines(&ran).remove(0);
        let mut parked: Vec<_> = (0..2).map(|at| rows[at]["parked"].as_array().unwrap().len()).collect();
        parked.sort_unstable();
        assert_eq!(parked, [0, 1]);
    }
}

#[test]
fn the_wait_outlasts_a_restart_and_passes_over_a_request_that_is_already_settled() {
    let gate = Gate::default();
    let w = World::with_replies([vec![gate.hold(), write("a")], vec![write("b")]]);
    let mut screen = Screen::piped(w.command(&["run", "-t", "Do it.", "--exit-on-park"]));
    let id = screen.run_id();
    w.model.wait_for(1);
    w.ok(&["daemon", "restart"]);
    screen.expect("trying again");
    screen.process.signal(rustix::process::Signal::STOP);
    gate.open();
    w.ok(&["respond", &w.request(&id, 0), "--approve"]);
    let second = w.request(&id, 1);
    screen.process.signal(rustix::process::Signal::CONT);
    screen.expect(&format!("lev respond {second}"));
    assert_eq!(screen.process.exit_code(), Some(4));
}

#[test]
fn events_are_the_trees_and_end_with_its_outcome_and_cost() {
    let w = with_worker([vec![write("a")], done()]);
    let ran = run(&w, &["--events", "--yolo"]);
    let mut events = lines(&ran);
    let mut outcome = events.pop().unwrap();
    let id = text(&events[0]["run_id"]).to_owned();

    events.retain(|event| event["cursor"].is_string());
    let stored = lines(&w.lev(&["events", "--run", &id, "--tree", "--no-follow"]));
    assert_eq!((ran.code, events), (Some(0), stored));

    let calls = w.model.count();
    assert!((outcome["cost_usd"].take().as_f64().unwrap() - 0.0012 * calls as f64).abs() < 1e-9);
    let expected = json!({
        "type": "outcome", "run_id": id, "status": "complete", "reason": "done", "error": null, "parked": [],
        "result": null, "cost_usd": null, "prompt_tokens": 900 * calls,
        "completion_tokens": 100 * calls, "cached_tokens": 0, "cache_write_tokens": 0,
    });
    assert_eq!(outcome, expected);
}

#[test]
fn events_end_at_a_childs_request() {
    let w = with_worker([vec![write("a")], done()]);
    w.ok(&["trust"]);
    let ran = run(&w, &["--events", "--exit-on-park"]);
    ran.failed_with(4, "waits for an approval");
    let events = lines(&ran);
    let opened = events.iter().find(|event| event["type"] == "interaction_opened").unwrap();
    let outcome = events.last().unwrap();
    assert_ne!(outcome["run_id"], opened["run_id"]);
    assert_eq!((&outcome["parked"][0]["request_id"], &outcome["reason"]), (&opened["request"]["id"], &Value::Null));
}

#[test]
fn events_give_the_result_and_tell_of_a_later_turn_alone_and_of_its_failure() {
    let w = World::in_order([done()]);
    let first = lines(&run(&w, &["--events"])).pop().unwrap();
    // The scripted model has no price.
    assert_eq!((&first["result"], &first["cost_usd"]), (&json!("All done."), &Value::Null));
    let ran = run(&w, &["--continue", text(&first["run_id"]), "--events"]);
    ran.failed_with(1, "one call too many");
    let events = lines(&ran);
    let outcome = events.last().unwrap();
    assert_eq!((&events[0]["type"], &outcome["status"]), (&json!("message_queued"), &json!("error")));
    assert_eq!(events.iter().filter(|event| event["type"] == "completed").count(), 1);
    assert_has(text(&outcome["error"]), "one call too many");
}

#[test]
fn ctrl_c_cancels_the_run_and_the_events_still_end_with_its_outcome() {
    let w = World::with_replies([vec![Gate::default().hold()]]);
    let mut screen = Screen::piped(w.command(&["run", "-t", "Do it.", "--events"]));
    w.model.wait_for(1);
    screen.process.signal(rustix::process::Signal::INT);
    screen.expect(r#""type":"outcome""#);
    screen.expect("\n");
    let outcome: Value = serde_json::from_str(screen.text.lines().last().unwrap()).unwrap();
    assert_eq!((screen.process.exit_code(), &outcome["status"]), (Some(1), &json!("cancelled")));
}

#[test]
fn a_task_without_its_flag_gets_the_corrected_line_and_starts_nothing() {
    let w = World::with_replies([done()]);
    let cases: [(&[&str], &str); 6] = [
        (&["fix the bug", "--yolo"], "lev run --yolo -t 'fix the bug'"),
        (&["fix", "the", "bug"], "lev run -t 'fix the bug'"),
        (&["coder", "don't touch src/a.rs"], r"lev run coder -t 'don'\''t touch src/a.rs'"),
        (&["read src/a.rs"], "lev run -t 'read src/a.rs'"),
        (&["--continue", "7f3a", "again"], "lev run --continue 7f3a -t again"),
        (&["-t", "fix", "the", "bug"], "needs quotes"),
    ];
    for (words, hint) in cases {
        w.lev(&[&["run"], words].concat()).failed_with(2, hint);
    }
    assert_eq!(w.json(&["daemon", "status"])["running"], false);

    w.install("my helper", "[stages.work]");
    w.completes(&w.run(&["my helper"]));
}
