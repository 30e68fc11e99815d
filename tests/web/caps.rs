//! What the server's flags let a run have that is started from the console.

use super::*;

#[test]
fn by_default_a_run_asks_and_starts_only_in_a_known_project_with_a_listed_agent() {
    let w = World::with_replies([vec![write("a")], done()]);
    w.write("other/agent.leviath", "[agent]\nname = \"other\"\n[stages.work]\n");
    let other = w.work.join("other");
    let console = Console::start(&w, &[]);
    let agent_by_path = format!("agent:{}", other.display());
    for (field, status, words) in [
        (("mode", "yolo"), 403, "--yolo"),
        (("mode", "odd"), 400, "no such mode"),
        (("project", "/"), 403, "projects that its form lists"),
        (("project", other.to_str().unwrap()), 403, "projects that its form lists"),
        (("agent", &agent_by_path), 400, "no such agent"),
        (("agent", "via:sh"), 400, "no such agent"),
        (("model", "replay/../config.toml"), 403, "recording"),
        (("task", " "), 400, "what the agent is to do"),
        (("max_cost", "NaN"), 400, "cost"),
        (("cron", "@daily"), 400, "both a name and a time"),
    ] {
        refused(console.new_run(&w, &[field]), status, words);
    }
    assert_eq!(w.model.count(), 0);

    let [run, again] = [(); 2].map(|()| opened(console.new_run(&w, &[("key", "one")])));
    assert_eq!(run, again);
    w.request(&run, 0);
    assert_eq!(w.read("a"), None);
}

#[test]
fn the_flags_bound_the_folder_the_agent_the_model_and_the_budget() {
    let w = World::with_replies([vec![call("list_dir", json!({}))], done()]);
    w.write("inside/file", "");
    let inside = w.work.join("inside");
    let outside = w.run(&[]);
    w.completes(&outside);
    let console = Console::start(&w, &["--workdir", "inside", "--agent", "coder", "--max-tokens", "5", "--yolo"]);
    let project = ("project", inside.to_str().unwrap());
    console.page("/runs", &outside);

    refused(console.new_run(&w, &[]), 403, "projects that its form lists");
    refused(console.post(&format!("/runs/{outside}/fork"), &[("task", "Again.")]), 403, "--workdir");
    refused(console.new_run(&w, &[project, ("agent", "agent:reviewer")]), 403, "starts only coder");
    refused(console.new_run(&w, &[project, ("max_tokens", "6")]), 403, "at most 5 tokens");

    let run = opened(console.new_run(&w, &[project, ("mode", "yolo")]));
    console.page("/", "has reached its budget");
    refused(console.post(&format!("/runs/{run}/resume"), &[("max_tokens", "999999")]), 403, "--max-tokens");
    assert_eq!(w.meta(&run)["status"], "paused");
}

#[test]
fn a_fork_is_no_way_around_the_flags() {
    let w = World::with_replies([vec![write("a")], done()]);
    w.install("other", "[stages.work]\n");
    let of_other_agent = w.run(&["other"]);
    let planning = w.run(&["--mode", "plan"]);
    w.completes(&planning);
    let console = Console::start(&w, &["--agent", "coder", "--sandbox"]);
    let fork = |run: &str| console.post(&format!("/runs/{run}/fork"), &[("task", "Again.")]);
    refused(fork(&of_other_agent), 403, "starts only coder");
    assert_has(&w.ok(&["mode", &opened(fork(&planning))]), "plan");
}

#[test]
fn a_fork_in_the_consoles_sandbox_loses_the_network() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!("echo > /dev/tcp/127.0.0.1/{} && echo reached", listener.local_addr().unwrap().port());
    let w = World::in_order([vec![shell(&connect)], done(), vec![shell(&connect)], done()]);
    let source = w.run(&["--sandbox-network"]);
    w.completes(&source);
    let console = Console::start(&w, &["--sandbox"]);
    w.completes(&opened(console.post(&format!("/runs/{source}/fork"), &[("task", "Again.")])));
    let results = w.model.last().results();
    assert_eq!(
        results.iter().map(|result| result.contains("\nreached")).collect::<Vec<_>>(),
        [true, false],
        "{results:?}"
    );
}

#[test]
fn a_schedule_is_fired_only_if_it_fits_the_flags() {
    let w = World::with_replies([done()]);
    w.write("inside/file", "");
    let console = Console::start(&w, &["--workdir", "inside", "--max-time", "1h"]);
    for (name, flags, refusal) in [
        ("outside", "--max-time 1h", Some("--workdir")),
        ("long", "--workdir inside --max-time 2h", Some("--max-time")),
        ("untimed", "--workdir inside --max-tokens 9", Some("--max-time")),
        ("bold", "--workdir inside --max-time 1h --yolo", Some("--yolo")),
        ("fit", "--workdir inside --max-time 1h", None),
    ] {
        let add = ["schedule", "add", name, "--cron", "0 3 29 2 *", "--", "-t", "Do it."];
        w.ok(&add.into_iter().chain(flags.split(' ')).collect::<Vec<_>>());
        let reply = console.post("/schedules", &[("name", name), ("change", "run")]);
        match refusal {
            Some(flag) => refused(reply, 403, flag),
            None => assert_eq!(reply.json()["notice"], "Started."),
        }
    }

    let budget = json!({"max_time_ms": 1000});
    let spawn = json!({"task": "Do it.", "workdir": w.work.join("inside"), "mode": "yolo", "budget": budget});
    w.control()
        .ok(json!({"op": "add_schedule", "name": "script", "cron": "0 3 29 2 *", "time_zone": "UTC", "spawn": spawn}));
    refused(console.post("/schedules", &[("name", "script"), ("change", "run")]), 403, "--yolo");
}

#[test]
fn another_agent_that_is_installed_is_offered_and_its_turn_is_shown() {
    let w = crate::adapters::hosting("claude", crate::adapters::CLAUDE);
    let console = Console::start(&w, &[]);
    console.page("/new", "via claude");
    let run = opened(console.new_run(&w, &[("agent", "via:claude")]));
    assert_has(&console.page(&format!("/runs/{run}"), "Turn finished"), "entry reply");
    assert_has(&w.read("heard").unwrap(), "Do it.");
}
