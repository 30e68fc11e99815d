//! Draining a machine, and a kill at each step of a start, a push and a move.

use super::{Machine, Team, UNCONFINED, one_command};
use crate::harness::*;

/// The first command is approved where the run starts, and the second wherever it is by then.
fn two_commands(request: &Request) -> Vec<Step> {
    let task = request.task();
    match request.replies() {
        0 => vec![shell(&format!(
            "echo '{task} 1' >> \"$EFFECTS\"; echo kept > work; echo x > ignored; echo ignored > .gitignore"
        ))],
        1 => vec![shell(&format!("echo '{task} 2' >> \"$EFFECTS\"; ls > seen; cat work >> seen"))],
        _ => done(),
    }
}

/// A run of [`two_commands`] that waits at its second.
fn parked(t: &Team, task: &str) -> String {
    let run = t.run(task, &[]);
    t.ok(&["respond", &t.request(&run, 0), "--approve"]);
    t.request(&run, 1);
    run
}

fn count(events: &[Value], kind: &str) -> usize {
    events.iter().filter(|event| event["type"] == kind).count()
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_drained_machine_moves_a_parked_run_which_asks_anew_and_can_come_back() {
    let t = Team::new(two_commands);
    let first = t.machine("box1");
    let run = parked(&t, "Go.");
    assert_has(&t.lev(&["fleet", "drain", "box1"]).err, "no other machine offers the pool `default`");
    let old_request = t.request(&run, 1);

    let second = t.machine("box2");
    assert_eq!(t.nth_event(&run, "interaction_opened", 2)["machine"], "box2");
    t.lev(&["respond", &old_request, "--approve"]).failed_with(1, "already withdrawn");
    until("box1 to erase its copy", || first.own_runs().is_empty().then_some(()));
    assert_has(&t.ok(&["fleet", "status"]), "drained");

    t.ok(&["fleet", "undrain", "box1"]);
    t.ok(&["fleet", "drain", "box2"]);
    t.ok(&["respond", &t.request(&run, 3), "--approve"]);
    let events = t.follow(&run).events_through("completed");
    assert_eq!(["spawned", "tool_call_finished", "arrived"].map(|kind| count(&events, kind)), [1, 2, 2]);
    assert_eq!(t.pushed(&run, "seen"), "README\nseen\nwork\nkept\n");
    assert_has(&first.world.model.last().raw, "moved to the machine box1");
    assert_eq!(second.world.model.count(), 0);
    assert_has(&t.ok(&["logs", &run]), "status: it is moving to another machine");
    assert_has(&t.ok(&["logs", &run]), "moved to the machine box2");
    assert_has(&t.ok(&["diff", &run]), "+++ b/work");
    assert_eq!(t.json(&["usage"])["total"]["calls"], 3);
    assert_eq!(t.json(&["land", &run])["files"].as_array().unwrap().len(), 3);
    assert_eq!(t.effects(), ["Go. 1", "Go. 2"]);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_tree_moves_as_one_and_a_paused_run_stays_paused() {
    let t = Team::new(|request| match (request.task(), request.replies()) {
        ("Lead.", 0) => vec![call("spawn_agent", json!({"blueprint": "helper", "task": "Help.", "wait": true}))],
        ("Lead.", _) => done(),
        _ => one_command(request),
    });
    let [first, second] = ["box1", "box2"].map(|name| t.prepare(name, "", UNCONFINED));
    for machine in [&first, &second] {
        machine.world.install("helper", "[stages.work]\navailable_tools = [\"shell\", \"@subagent\"]");
    }
    let _first = first.joined();
    let lead = t.run("Lead.", &["helper"]);
    let child = t.nth_event(&lead, "interaction_opened", 0)["run_id"].as_str().unwrap().to_owned();
    assert_eq!(t.meta(&lead)["children"], json!([child]));
    let paused = t.run("Paused.", &[]);
    t.request(&paused, 0);
    t.ok(&["pause", &paused]);

    let _second = second.joined();
    t.ok(&["fleet", "drain", "box1"]);
    t.ok(&["respond", &t.request(&lead, 1), "--approve"]);
    let end = t.nth_event(&lead, "completed", 1);
    assert_eq!((&end["run_id"], &end["status"], &end["machine"]), (&json!(lead), &json!("complete"), &json!("box2")));
    assert_eq!(t.pushed(&lead, "made.txt"), "Help.\n");

    t.nth_event(&paused, "arrived", 0);
    assert_eq!(t.meta(&paused)["status"], "paused");
    t.ok(&["resume", &paused]);
    t.ok(&["respond", &t.request(&paused, 1), "--approve"]);
    t.completes(&paused);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_projects_agent_that_moves_asks_the_new_machine_to_trust_its_own_checkout() {
    let t = Team::new(one_command);
    let agent = r#"
        agent.name = "own"
        context.regions.files = { kind = "pinned", seed = { command = "ls" } }
        stages.work = { available_tools = ["shell"], system_prompt = "Be brief." }"#;
    t.laptop.write("agents/own/agent.leviath", agent);
    t.laptop.sh("git add .; git commit -qm Agent; git push -q");
    let _first = t.machine("box1");
    let moved = t.run("Moved.", &["./agents/own"]);
    t.ok(&["respond", &t.request(&moved, 0), "--approve"]);
    t.request(&moved, 1);

    let second = t.machine("box2");
    t.ok(&["fleet", "drain", "box1"]);
    t.ok(&["respond", &t.request(&moved, 2), "--approve"]);
    let asked = t.nth_event(&moved, "interaction_opened", 3)["request"].take();
    assert_eq!(asked["tool"], "trust_project");
    let file = std::path::Path::new(asked["arguments"]["blueprint"].as_str().unwrap());
    assert!(file.starts_with(&second.world.home) && file.is_file(), "{asked}");
    t.ok(&["respond", asked["id"].as_str().unwrap(), "--approve"]);
    t.completes(&moved);

    let fresh = t.run("Fresh.", &["./agents/own"]);
    assert_eq!(t.nth_event(&fresh, "interaction_opened", 0)["request"]["tool"], "shell");
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_run_with_a_job_stays_and_one_that_its_target_refuses_waits_in_the_queue() {
    let t = Team::new(|request| match (request.task(), request.replies()) {
        ("Serve.", 0) => vec![call("shell", json!({"command": "sleep 600", "background": true}))],
        _ => vec![shell("touch asked")],
    });
    let _first = t.machine("box1");
    let serving = parked(&t, "Serve.");
    let plain = t.run("Plain.", &[]);
    t.request(&plain, 0);
    let _strict = t.prepare("strict", "", "").joined();
    t.ok(&["fleet", "drain", "box1"]);

    assert_has(t.nth_event(&serving, "notice", 0)["text"].as_str().unwrap(), "it has jobs running");
    assert_eq!(t.meta(&serving)["machine"], "box1");
    assert_has(t.nth_event(&plain, "notice", 0)["text"].as_str().unwrap(), "a run outside the sandbox");
    assert_has(&t.ok(&["ps"]), "moving");
    t.ok(&["fleet", "undrain", "box1"]);
    assert_eq!(t.nth_event(&plain, "interaction_opened", 1)["machine"], "box1");
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_run_that_the_targets_daemon_refuses_goes_back_to_the_queue() {
    let t = Team::new(two_commands);
    let _first = t.machine("box1");
    let run = parked(&t, "Go.");
    // Its `lev join` finds git, and its daemon does not.
    let broken = t.prepare("broken", "", &format!("{UNCONFINED}\nenv.PATH = '/nowhere'")).joined();
    t.ok(&["fleet", "drain", "box1"]);

    let mut events = t.follow(&run);
    while !events.event("notice")["text"].as_str().unwrap().starts_with("broken cannot start it") {}
    assert_eq!(broken.own_runs().len(), 0);
    t.ok(&["fleet", "undrain", "box1"]);
    t.ok(&["respond", &t.request(&run, 2), "--approve"]);
    t.completes(&run);
    assert_eq!(t.effects(), ["Go. 1", "Go. 2"]);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_run_that_is_answered_while_its_move_pushes_takes_that_work_along() {
    let t = Team::new(|request| if request.replies() == 2 { vec![shell("touch last")] } else { two_commands(request) });
    let _first = t.machine("box1");
    let run = parked(&t, "Go.");
    t.laptop.write("../app.git/hooks/update", "#!/bin/sh\ntouch held; until [ -e free ]; do sleep 0.05; done\n");
    t.laptop.sh("chmod +x ../app.git/hooks/update");
    let _second = t.machine("box2");
    t.ok(&["fleet", "drain", "box1"]);
    until("the push", || t.laptop.read("../app.git/held"));
    t.ok(&["respond", &t.request(&run, 1), "--approve"]);
    t.request(&run, 2);
    t.laptop.write("../app.git/free", "");

    assert_eq!(t.nth_event(&run, "interaction_opened", 3)["machine"], "box2");
    assert_has(&t.pushed(&run, "seen"), "kept");
    assert_eq!(t.effects(), ["Go. 1", "Go. 2"]);
}

/// Whether something that was set to die has died before `is_done`. It is started again if so.
fn has_died(machine: &mut Machine, mut is_done: impl FnMut() -> bool) -> bool {
    let has_died =
        until("a death or the end", || if machine.has_exited() { Some(true) } else { is_done().then_some(false) });
    machine.start();
    has_died
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_kill_at_each_step_of_a_start_and_a_push_loses_and_repeats_nothing() {
    let t = Team::new(one_command);
    let mut m = t.machine("box1");
    let mut tasks = Vec::new();
    for step in 1.. {
        m.start_with(&[("LEV_CRASH_AFTER_STEPS", &step.to_string())]);
        tasks.push(format!("Step {step}."));
        let run = t.run(&tasks[step - 1], &["--yolo"]);
        let died = has_died(&mut m, || !t.meta(&run)["pushed"].is_null());
        assert_eq!(t.pushed(&run, "made.txt").trim(), tasks[step - 1]);
        assert_eq!(count(&t.follow(&run).events_through("completed"), "spawned"), 1);
        if !died {
            break;
        }
    }
    assert!(tasks.len() >= 6, "{tasks:?}");
    assert_eq!(t.effects(), tasks);
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn a_kill_at_each_step_of_a_move_loses_and_repeats_nothing() {
    let t = Team::new(two_commands);
    let mut machines = [t.machine("box0"), t.machine("box1")];
    t.ok(&["fleet", "drain", "box1"]);
    let mut source = 0;
    let mut expected = Vec::new();
    // The source's `lev join`, the target's, and then their daemons, each at one step after another.
    for (is_target, is_daemon, least) in [(false, false, 7), (true, false, 3), (false, true, 1), (true, true, 1)] {
        for step in 1.. {
            let task = format!("{is_target} {is_daemon} {step}");
            let run = parked(&t, &task);
            let victim = if is_target { 1 - source } else { source };
            let mut daemon = None;
            if is_daemon {
                machines[victim].join = None;
                machines[victim].world.ok(&["daemon", "stop"]);
                daemon = Some(machines[victim].world.daemon(&[("LEV_CRASH_AFTER_COMMITS", &step.to_string())]));
                machines[victim].start();
            } else {
                machines[victim].start_with(&[("LEV_CRASH_AFTER_STEPS", &step.to_string())]);
            }
            t.ok(&["fleet", "drain", &format!("box{source}")]);
            t.ok(&["fleet", "undrain", &format!("box{}", 1 - source)]);
            let is_moved = || {
                t.db.sql("SELECT count(*) FROM lev.chores") == "0"
                    && t.meta(&run)["machine"] == format!("box{}", 1 - source)
                    && t.meta(&run)["status"] == "waiting_input"
            };
            let died = match &mut daemon {
                None => has_died(&mut machines[victim], is_moved),
                Some(daemon) => until("a death or the end", || {
                    if daemon.0.try_wait().unwrap().is_some() { Some(true) } else { is_moved().then_some(false) }
                }),
            };
            drop(daemon);
            source = 1 - source;

            let asked = t.nth_event(&run, "interaction_opened", 2);
            assert_eq!(asked["machine"], format!("box{source}"));
            let answer =
                json!({"op": "respond", "request": asked["request"]["id"], "key": "k", "answer": {"type": "approve"}});
            until("the answer to get through", || t.hub().ask(&answer).filter(|reply| reply["error"].is_null()));
            let events = t.follow(&run).events_through("completed");
            assert_eq!(
                ["spawned", "tool_call_finished", "arrived"].map(|kind| count(&events, kind)),
                [1, 2, 1],
                "{task}"
            );
            assert_has(&t.pushed(&run, "seen"), "kept");
            expected.extend([format!("{task} 1"), format!("{task} 2")]);
            if !died {
                assert!(step > least, "{task}");
                break;
            }
        }
    }
    assert_eq!(t.effects(), expected);
}
