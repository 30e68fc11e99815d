//! `lev rm` and `lev prune`.

use crate::children::{HELPER, child_of};
use crate::harness::*;

fn listed(w: &World) -> Vec<String> {
    let runs = w.control().ok(json!({"op": "list"}))["items"].as_array().unwrap().clone();
    runs.iter().map(|run| run["run_id"].as_str().unwrap().to_owned()).collect()
}

fn finished(w: &World, task: &str) -> String {
    let run = w.json(&["run", "-t", task])["run_id"].as_str().unwrap().to_owned();
    w.completes(&run);
    run
}

/// The journal as it lies on the disk.
fn journal(w: &World) -> String {
    let bytes = ["world.db", "world.db-wal"].map(|name| std::fs::read(w.home.join(name)).unwrap_or_default());
    String::from_utf8_lossy(&bytes.concat()).into_owned()
}

#[test]
fn a_removed_run_leaves_no_text_or_file_and_its_room_is_given_back() {
    let w = World::new(|request| vec![say(&format!("{} ", request.task()).repeat(100_000))]);
    let kept = finished(&w, "ok");
    let gone = finished(&w, "zebra-crossing");
    let before = journal(&w);
    let usage = w.json(&["usage"]);
    assert!(before.contains("zebra-crossing"));
    assert_eq!(w.ok(&["rm", &gone]), format!("removed {gone}\n"));
    let after = journal(&w);
    assert!(!after.contains("zebra") && after.len() + 1_000_000 < before.len(), "{} bytes are left", after.len());
    assert_eq!((listed(&w), w.run_file(&gone, "").exists(), w.json(&["usage"])), (vec![kept.clone()], false, usage));
    let events = w.ok(&["events", "--no-follow"]);
    let left: Vec<Value> = events.lines().filter(|it| it.contains(&gone)).map(|it| it.parse().unwrap()).collect();
    assert_eq!((left.len(), &left[0]["type"]), (1, &json!("deleted")));
    w.lev(&["result", &gone]).failed_with(1, "no run");
    w.lev(&["rm", &gone]).failed_with(1, "no run");
    w.ok(&["daemon", "restart"]);
    assert!(w.ok(&["result", &kept]).starts_with("ok ok") && !w.run_file(&gone, "").exists());
}

#[test]
fn an_unfinished_run_is_never_touched() {
    let w = World::new(|request| if request.task() == "Do it." { vec![write("a")] } else { done() });
    let parked = w.run(&[]);
    let first = finished(&w, "One.");
    let second = finished(&w, "Two.");
    let request = w.request(&parked, 0);
    let idle = w.control().ok(json!({"op": "spawn", "workdir": w.work}))["run_ids"][0].as_str().unwrap().to_owned();
    let refused = w.lev(&["rm", &parked, &first]);
    refused.failed_with(1, &format!("it is waiting_input\nhint: `lev cancel {parked}` ends it"));
    assert_eq!(refused.out, format!("removed {first}\n"));
    assert_eq!(w.ok(&["prune", "--older-than", "1h"]), "removed 0 runs\n");
    assert_eq!(w.ok(&["prune", "--older-than", "0s", "--dry-run"]), format!("{second}\n"));
    assert_eq!(w.json(&["prune", "--older-than", "0s"]), json!({"run_ids": [second], "kept_worktrees": []}));
    assert_eq!((listed(&w), &w.json(&["respond"])[0]["id"]), (vec![idle, parked], &json!(request)));
    w.lev(&["prune", "--older-than", "30"]).failed_with(2, "write it like 30d");
}

#[test]
fn a_tree_goes_whole_and_only_when_all_of_it_has_ended() {
    let w = World::new(|request| match (request.task(), request.results().len()) {
        ("Do it.", 0) => vec![call("spawn_agent", json!({"blueprint": "helper", "task": "Help.", "wait": false}))],
        ("Help.", 0) => vec![write("a")],
        _ => done(),
    });
    w.unnudged("[stages.lead]\navailable_tools = [\"@subagent\"]");
    w.install("helper", HELPER);
    let run = w.run(&[]);
    let child = child_of(&w, &run, 0);
    let request = w.request(&child, 0);
    w.completes(&run);
    w.lev(&["rm", &run]).failed_with(1, &format!("its child {child} is waiting_input"));
    assert_eq!(w.ok(&["prune", "--older-than", "0s"]), "removed 0 runs\n");
    w.ok(&["respond", &request, "--approve"]);
    w.completes(&child);
    w.lev(&["rm", &child]).failed_with(1, &format!("`lev rm {run}` removes both"));
    assert_eq!(w.ok(&["rm", &run]), format!("removed {run}\nremoved {child}\n"));
    assert_eq!(std::fs::read_dir(w.home.join("runs")).unwrap().count(), 0);
}

#[test]
fn a_cursor_before_removed_events_is_an_error_and_a_key_starts_no_second_run() {
    let w = World::with_replies([done()]);
    let other = finished(&w, "Other.");
    let early = w.event(&other, "spawned")["cursor"].clone();
    let spawn = json!({"op": "spawn", "key": "k", "task": "Go.", "workdir": w.work});
    let run = w.control().ok(spawn.clone())["run_ids"][0].as_str().unwrap().to_owned();
    let late = w.event(&run, "completed")["cursor"].clone();
    let mut live = w.control();
    live.ok(json!({"op": "subscribe", "run": run}));
    w.ok(&["rm", &run]);
    assert_eq!(live.event("deleted")["run_id"], run);
    assert_eq!(w.control().error_code(json!({"op": "subscribe", "since": early})), "bad_cursor");
    for (request, first) in [(json!({"since": late}), "deleted"), (json!({"since": early, "run": other}), "completed")]
    {
        let mut control = w.control();
        let mut request = request;
        request["op"] = "subscribe".into();
        control.ok(request);
        control.event(first);
    }
    assert_eq!((w.control().error_code(spawn), w.model.count()), (json!("key_reused"), 2));
}

#[test]
fn prune_frees_a_session_that_an_editor_deleted_and_keeps_a_worktree_with_changes() {
    let w =
        World::new(
            |request| {
                if request.task() == "Do it." && request.results().is_empty() { vec![write("a")] } else { done() }
            },
        );
    w.write("first", "");
    crate::worktrees::commit_all(&w);
    let deleted = finished(&w, "zebra-crossing");
    w.control().ok(json!({"op": "delete", "run": deleted}));
    assert_eq!(w.json(&["prune", "--older-than", "1y"])["run_ids"], json!([deleted]));
    assert!(!journal(&w).contains("zebra"));
    let changed = w.run(&["--worktree", "--yolo"]);
    let unchanged = w.json(&["run", "-t", "Look.", "--worktree"])["run_id"].as_str().unwrap().to_owned();
    for run in [&changed, &unchanged] {
        w.completes(run);
    }
    let place = |run: &str| w.home.join("worktrees").join(run);
    assert_eq!(w.json(&["prune", "--older-than", "0s"])["kept_worktrees"], json!([place(&changed)]));
    assert_eq!((place(&changed).join("a").exists(), place(&unchanged).exists()), (true, false));
}

#[test]
fn a_worktree_stays_while_a_fork_works_there_and_a_run_stays_while_it_is_taken_over() {
    let w = World::new(|request| if request.last_text() == "Write." { vec![write("a")] } else { done() });
    w.write("first", "");
    crate::worktrees::commit_all(&w);
    let source = w.run(&["--worktree"]);
    w.completes(&source);
    let fork = w.json(&["fork", &source, "-t", "Write."])["run_id"].as_str().unwrap().to_owned();
    let request = w.request(&fork, 0);
    let lock = std::fs::File::create(w.run_file(&source, "takeover.lock")).unwrap();
    lock.lock().unwrap();
    w.lev(&["rm", &source]).failed_with(1, "it is taken over");
    assert_eq!(w.ok(&["prune", "--older-than", "0s"]), "removed 0 runs\n");
    lock.unlock().unwrap();
    let place = w.home.join("worktrees").join(&source);
    assert_eq!(w.json(&["prune", "--older-than", "0s"]), json!({"run_ids": [source], "kept_worktrees": [place]}));
    w.ok(&["respond", &request, "--approve"]);
    w.completes(&fork);
    assert!(place.join("a").exists());
}

#[test]
fn a_run_that_gets_a_message_during_a_prune_keeps_all_its_children() {
    let help = call("spawn_agent", json!({"blueprint": "helper", "task": "Help.", "wait": true}));
    let w = World::new(move |request| match request.last_text() {
        "Do it." => vec![help.clone(); 4],
        "Stay." => vec![write("a")],
        _ => done(),
    });
    w.unnudged("[stages.lead]\navailable_tools = [\"@subagent\", \"write_file\"]");
    w.install("helper", HELPER);
    for lookups in 0..6 {
        let run = w.run(&[]);
        w.completes(&run);
        let before = listed(&w).len();
        let mut pruner = w.control();
        let mut user = w.control();
        pruner.write(b"{\"op\":\"prune\",\"older_than_secs\":0}\n");
        // Each of these lets the prune get a little further.
        for _ in 0..lookups * 2 {
            user.ask(&json!({"op": "list"}));
        }
        let is_continued = user.error_code(json!({"op": "message", "run": run, "text": "Stay."})).is_null();
        let removed = pruner.frame().unwrap()["ok"]["run_ids"].as_array().unwrap().len();
        assert_eq!((removed, listed(&w).len()), if is_continued { (0, before) } else { (5, before - 5) });
    }
}
