//! A home in each stored format still opens, whole.

use crate::harness::*;

/// A world with the recorded journal, its daemon, and the id of its first run.
fn opened(format: u32) -> (World, Process, String) {
    let w = World::with_replies([done()]);
    let recorded = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("runs/home-v{format}"));
    std::fs::copy(recorded.join("world.db"), w.home.join("world.db")).unwrap();
    let daemon = w.daemon(&[]);
    // A later release may add fields to an event, but must keep those that it had.
    let lines = |text: String| text.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
    let then = lines(w.read(recorded.join("events.jsonl")).unwrap());
    let now = lines(w.ok(&["events", "--no-follow"]));
    assert_eq!(then.len(), now.len());
    for (then, now) in then.iter().zip(&now) {
        for (field, value) in then.as_object().unwrap() {
            assert_eq!(&now[field], value, "{field} of {now}");
        }
    }
    let counted = then.iter().filter_map(|event| event["call"]["prompt_tokens"].as_u64()).sum::<u64>();
    assert!(counted > 0 && w.json(&["usage"])["total"]["prompt_tokens"] == counted);
    (w, daemon, then[0]["run_id"].as_str().unwrap().to_owned())
}

#[test]
fn format_1_has_its_result_and_its_parked_run_goes_on() {
    let (w, _daemon, run) = opened(1);
    assert_eq!(w.ok(&["result", &run]), "The folder is empty.\n");
    let parked = &w.json(&["respond"])[0];
    w.ok(&["respond", parked["id"].as_str().unwrap(), "blue"]);
    w.completes(parked["agent_id"].as_str().unwrap());
    assert_eq!(w.model.last().results(), ["blue"]);
}

#[test]
fn format_2_goes_on_from_its_checkpoint_with_its_regions_summary_and_budget() {
    let (w, _daemon, run) = opened(2);
    w.ok(&["respond", &w.request(&run, 0), "--approve"]);
    w.completes(&run);
    let last = w.model.last();
    for it in ["Keep it short.", "## worker b\nSeven.", "## plan\nAdd them up."] {
        assert_has(last.system(), it);
    }
    assert_has(last.task(), "Two parts were counted.");
    assert_eq!((w.path(&run), &w.meta(&run)["budget"]["max_tokens"]), ("split plan report".into(), &json!(100_000)));
}

#[test]
fn format_3_has_its_finished_staged_forked_and_removed_runs_and_its_parked_run_goes_on() {
    let (w, _daemon, finished) = opened(3);
    let listed = w.control().ok(json!({"op": "list"}))["items"].as_array().unwrap().clone();
    let [fork, parked, staged, _] = [0, 1, 2, 3].map(|index| listed[index]["run_id"].as_str().unwrap());
    assert_eq!((listed.len(), w.ok(&["result", &finished])), (4, "The folder is empty.\n".into()));
    assert_eq!((w.path(staged), w.ok(&["result", staged])), ("plan report".into(), "Nothing needs doing.\n".into()));
    assert_eq!(w.control().ok(json!({"op": "list", "tag": ["ticket", "7"]}))["items"][0]["run_id"], parked);
    w.ok(&["respond", &w.request(parked, 0), "blue"]);
    w.completes(parked);
    assert_eq!(w.model.last().results(), ["blue"]);
    w.ok(&["run", "--continue", fork, "-t", "Sure?", "--wait"]);
    assert_has(&w.model.last().raw, "The folder is empty.");
}

#[test]
fn format_4_has_its_trusted_project_and_its_request_for_trust_goes_on() {
    let (w, _daemon, finished) = opened(4);
    assert_eq!(w.ok(&["result", &finished]), "The notes say hello.\n");
    assert_eq!(w.json(&["trust", "--list"])[0]["blueprint"], "/tmp/project/agent.leviath");
    let parked = &w.json(&["respond"])[0];
    w.ok(&["respond", parked["id"].as_str().unwrap(), "--approve"]);
    w.completes(parked["agent_id"].as_str().unwrap());
    assert_eq!(w.json(&["trust", "--list"]).as_array().unwrap().len(), 2);
}

#[test]
fn format_5_has_its_search_index_and_its_schedule_fires_again() {
    let (w, _daemon, finished) = opened(5);
    assert_eq!(crate::search::found(&w, "CAFE tidy"), [finished.as_str()]);
    let schedule = &w.json(&["schedule", "list"])[0];
    assert_eq!((&schedule["status"], &schedule["firings"][0]["run_ids"]), (&json!("restored"), &json!([finished])));
    assert_has(&w.ok(&["schedule", "resume", "nightly"]), "(Europe/Paris)");
    // Its folder is /usr/share, which every machine has.
    w.install("looker", "[stages.work]");
    let fired = w.json(&["schedule", "run", "nightly"]);
    w.completes(fired["run_ids"][0].as_str().unwrap());
    assert_eq!(w.model.last().task(), "Is the café tidy?");
}

#[test]
fn runs_from_before_format_5_are_found_by_their_words() {
    for (format, words) in [(1, "folder EMPTY"), (4, "notes hello")] {
        let (w, _daemon, finished) = opened(format);
        assert_eq!(crate::search::found(&w, words), [finished]);
    }
}

#[test]
fn a_journal_from_before_format_3_shrinks_when_it_is_pruned() {
    let (w, _daemon, _) = opened(1);
    let long = w.json(&["run", "-t", &"A long task. ".repeat(9000), "--count", "10", "--wait"]);
    w.ok(&["prune", "--older-than", "0s"]);
    assert!(std::fs::metadata(w.home.join("world.db")).unwrap().len() < 200_000, "{long}");
    w.ok(&["respond", w.json(&["respond"])[0]["id"].as_str().unwrap(), "blue"]);
}
