//! The daemon is killed at random while clients spawn, message, answer and follow.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use crate::harness::*;

const AGENT: &str = "[stages.work]\navailable_tools = [\"read_file\", \"write_file\", \"shell\", \"@subagent\"]
                     [context.regions]\nconversation = { kind = \"sliding_window\", max_items = 1000 }";

/// Each side effect adds a line to `effects` that no other adds, also when the model is asked a second time.
fn script(request: &Request) -> Vec<Step> {
    let mark = format!("<{}>", request.number);
    let command = shell(&format!("setsid sleep 600 > /dev/null 2>&1 & echo '{mark}' >> effects; sleep 0.02"));
    let append = call("write_file", json!({"path": "effects", "content": format!("{mark}\n"), "append": true}));
    match (request.task(), request.replies()) {
        (_, 0) => vec![say("First."), call("read_file", json!({"path": "agent.leviath"})), command],
        ("Lead.", 1) => vec![call("spawn_agent", json!({"blueprint": ".", "task": "Help.", "wait": true}))],
        ("Lead.", 2) => vec![append],
        _ if request.last_text().starts_with("Note") => vec![append],
        _ => done(),
    }
}

/// Tries again, on a new connection, until a daemon has seen it through.
fn persist<T>(w: &World, mut attempt: impl FnMut(&mut Control) -> Option<T>) -> T {
    loop {
        let mut control = until("a daemon", || {
            let mut control = Control::connect(&w.home)?;
            control.ask(&json!({"op": "hello", "protocol": 1})).map(|_| control)
        });
        if let Some(outcome) = attempt(&mut control) {
            return outcome;
        }
    }
}

fn acknowledged(w: &World, request: Value) -> Value {
    let reply = persist(w, |control| control.ask(&request));
    assert!(reply["error"].is_null(), "{request}: {reply}");
    reply["ok"].clone()
}

/// Every stored event, up to the deletion of a run.
fn follow(w: &World, mut hear: impl FnMut(&Value)) -> Vec<Value> {
    let mut events: Vec<Value> = Vec::new();
    persist(w, |control| {
        let since = events.last().map_or(json!("0"), |event| event["cursor"].clone());
        control.ask(&json!({"op": "subscribe", "since": since}))?;
        loop {
            let event = control.frame()?["event"].take();
            if event["seq"].is_u64() {
                hear(&event);
                events.push(event);
                if events.last().unwrap()["type"] == "deleted" {
                    return Some(());
                }
            }
        }
    });
    events
}

fn files_under(folder: &Path, files: &mut BTreeMap<PathBuf, String>) {
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files_under(&path, files);
        } else {
            files.insert(path.clone(), std::fs::read_to_string(path).unwrap());
        }
    }
}

fn processes_in(w: &World) -> Vec<PathBuf> {
    let processes = std::fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
    processes.filter(|it| it.join("cwd").read_link().is_ok_and(|folder| folder.starts_with(&w.root))).collect()
}

fn survives(seed: u64, kills: u64) {
    let w = &World::new(script);
    w.unnudged(AGENT);
    let mut daemon = w.daemon(&[]);
    let (rounds, work) = mpsc::sync_channel::<u64>(kills as usize);
    let mut answers = BTreeMap::new();
    let mut messages = BTreeMap::new();
    let mut roots = Vec::new();
    let seen = std::thread::scope(|scope| {
        let answer = |event: &Value| {
            let Some(request) = event["request"]["id"].as_str() else { return };
            let kind = if dice(seed, answers.len(), 4) == 0 { "deny" } else { "approve" };
            acknowledged(w, json!({"op": "respond", "key": request, "request": request, "answer": {"type": kind}}));
            answers.insert(request.to_owned(), kind);
        };
        let followers = [scope.spawn(|| follow(w, answer)), scope.spawn(|| follow(w, |_| {}))];
        let user = scope.spawn(|| {
            for round in work {
let key = round.to_string();
let env = json!({"PATH": "/usr/bin:/bin"});
                let spawn = json!({"op": "spawn", "key": key, "task": "Lead.", "workdir": w.work, "env": env, "allow": ["write_file"]});
                roots.push(acknowledged(w, spawn)["run_ids"][0].clone());
let run = &roots[roots.len() - 1 - dice(seed, ("to", round), (round + 1).min(8)) as usize];
let text = format!("Note {round}.");
                acknowledged(w, json!({"op": "message", "key": key, "run": run, "text": text, "env": env}));
                messages.insert(text, run.clone());
            }
        });
        for round in 0..kills {
            rounds.send(round).unwrap();
            // This is when the fault strikes, not a wait for anything.
            std::thread::sleep(Duration::from_micros(dice(seed, ("kill", round), 250_000)));
            daemon.0.kill().unwrap();
            daemon.0.wait().unwrap();
            daemon = w.daemon(&[]);
        }
        drop(rounds);
        user.join().unwrap();
        let mut control = w.control();
        let mut bus = w.control();
        bus.ok(json!({"op": "subscribe"}));
        let is_unfinished = |run: &Value| run["status"] == "running" || run["status"] == "waiting_input";
        while control.ok(json!({"op": "list"}))["items"].as_array().unwrap().iter().any(is_unfinished) {
            bus.event("completed");
        }
        // An event that tells the followers to stop.
        let spare = control.ok(json!({"op": "spawn", "workdir": w.work}))["run_ids"][0].clone();
        control.ok(json!({"op": "delete", "run": spare}));
        followers.map(|follower| follower.join().unwrap())
    });

    let stored: Vec<Value> = w.ok(&["events", "--no-follow"]).lines().map(|line| line.parse().unwrap()).collect();
    assert!(seen.iter().all(|events| *events == stored), "a subscriber missed or repeated an event");
    let of_type = |kind: &'static str| stored.iter().filter(move |event| event["type"] == kind);
    let runs = w.control().ok(json!({"op": "list"}))["items"].as_array().unwrap().clone();
    assert!(runs.iter().all(|run| run["status"] == "complete"), "{runs:?}");
    let listed: Vec<_> = runs.iter().rev().filter(|run| run["depth"] == 0).map(|run| run["run_id"].clone()).collect();
    assert_eq!((listed, runs.len()), (roots, kills as usize + of_type("child_spawned").count()));

    let notes = of_type("message_queued").filter(|event| event["text"].as_str().unwrap().starts_with("Note"));
    let mut notes: Vec<_> = notes.map(|it| (it["text"].as_str().unwrap().to_owned(), it["run_id"].clone())).collect();
    notes.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(notes, Vec::from_iter(messages));
    assert_eq!(of_type("message_queued").count(), of_type("message_delivered").count());

    let unknown = check_effects(w, &stored, &answers);
    drop(daemon);
    until("every process to end", || processes_in(w).is_empty().then_some(()));
    check_files(w, &runs);
    let runs = runs.len();
    let answers = answers.len();
    let events = stored.len();
    println!("seed {seed}: {kills} kills, {runs} runs, {answers} answers, {unknown} calls cut short, {events} events");
}

/// Each call has one result. It has had its effect once if it completed, and never unless it was allowed to start.
fn check_effects(w: &World, stored: &[Value], answers: &BTreeMap<String, &str>) -> usize {
    let effects = w.read("effects").unwrap_or_default();
    let mut lines = BTreeSet::from_iter(effects.lines());
    assert_eq!(lines.len(), effects.lines().count(), "an effect ran twice");
    let mut stories = BTreeMap::<(String, u64), (Value, Vec<String>)>::new();
    for event in stored {
        let run = event["run_id"].to_string();
        for call in event["calls"].as_array().into_iter().flatten() {
            stories.insert((run.clone(), call["call"].as_u64().unwrap()), (call.clone(), Vec::new()));
        }
        let step = match event["type"].as_str().unwrap() {
            "interaction_settled" => {
                let kind = answers[event["request_id"].as_str().unwrap()];
                assert!(event.to_string().contains(&format!("\"type\":\"{kind}\"")), "{event}");
                kind
            }
            "tool_call_started" => "start",
            "tool_call_finished" => event["status"].as_str().or(event["result"]["status"].as_str()).unwrap(),
            _ => continue,
        };
        stories.get_mut(&(run, event["call"].as_u64().unwrap())).unwrap().1.push(step.to_owned());
    }
    let mut unknown = 0;
    for (call, steps) in stories.values() {
        let arguments = call["arguments"].to_string();
        let story = steps.join(" ");
        let mark = arguments.find('<').and_then(|start| arguments[start..].split_inclusive('>').next());
        let has_run = mark.is_some_and(|mark| lines.remove(mark));
        unknown += usize::from(story.ends_with("outcome_unknown"));
        let is_sound = match (call["tool"].as_str().unwrap(), &*story) {
            ("shell", "approve start completed") | ("write_file", "start completed") => has_run,
            ("write_file", "start outcome_unknown") => true,
            ("shell", "deny denied") => !has_run,
            ("read_file", _) => story.replace("start ", "") == "completed",
            (tool, story) => (tool, story) == ("spawn_agent", "start completed"),
        };
        assert!(is_sound, "{call}: {story}, and its effect: {has_run}");
    }
    assert_eq!(lines, BTreeSet::new(), "these effects belong to no call");
    unknown
}

/// The files are as the daemon would write them afresh from the journal.
fn check_files(w: &World, runs: &[Value]) {
    w.ok(&["daemon", "start"]);
    w.ok(&["daemon", "stop"]);
    let folder = w.home.join("runs");
    let mut left = BTreeMap::new();
    let mut rebuilt = BTreeMap::new();
    files_under(&folder, &mut left);
    std::fs::remove_dir_all(&folder).unwrap();
    w.ok(&["daemon", "start"]);
    let mut control = w.control();
    for run in runs {
        control.ok(json!({"op": "get", "run": run["run_id"]}));
    }
    files_under(&folder, &mut rebuilt);
    for path in left.keys().chain(rebuilt.keys()) {
        assert_eq!(left.get(path), rebuilt.get(path), "{}", path.display());
    }
    assert_eq!(std::fs::read_dir(w.home.join("env")).unwrap().count(), 0);
}

#[test]
fn nothing_is_lost_or_repeated_over_20_kills() {
    survives(1, 20);
}

#[test]
#[ignore = "long; `just soak` runs it"]
fn nothing_is_lost_or_repeated_over_500_kills() {
    survives(std::env::var("LEV_SEED").map_or(2, |seed| seed.parse().unwrap()), 500);
}
