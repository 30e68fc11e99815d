//! Many clients at once, and few descriptors or little memory.

use std::sync::Barrier;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};

use super::ids;
use crate::harness::*;

fn status_kb(daemon: &Process, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.0.id())).unwrap();
    status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB")?.parse().ok()).unwrap()
}

fn daemon_under(w: &World, descriptors: usize) -> Process {
    let daemon =
        Process(w.program("sh", &["-c", &format!("ulimit -n {descriptors}; exec lev daemon 2>&-")]).spawn().unwrap());
    until("the daemon to answer", || Control::connect(&w.home)?.ask(&json!({"op": "hello", "protocol": 1})));
    daemon
}

fn raise_own_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum.map(|it| it.min(16_384)), maximum }).unwrap();
}

#[test]
fn of_100_answers_to_one_request_one_wins() {
    let w = World::with_replies([vec![shell("echo ran >> count")], done()]);
    let run = w.run(&[]);
    let request = w.request(&run, 0);
    let start = Barrier::new(100);
    let answer = |number: usize| {
        let mut control = w.control();
        let kind = ["approve", "deny"][number % 2];
        start.wait();
        let request = json!({"op": "respond", "key": number.to_string(), "request": request, "answer": {"type": kind}});
        (kind, control.ask(&request).unwrap()["error"].clone())
    };
    let answers: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..100).map(|number| scope.spawn(move || answer(number))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let (won, lost): (Vec<_>, Vec<_>) = answers.into_iter().partition(|(_, error)| error.is_null());
    assert_eq!(won.len(), 1);
    let was_approved = won[0].0 == "approve";
    for (_, error) in lost {
        assert_eq!(error["code"], "already_answered");
        assert_has(
            error["message"].as_str().unwrap(),
            if was_approved { "already approved" } else { "already denied" },
        );
    }
    w.completes(&run);
    assert_eq!(w.read("count"), was_approved.then(|| "ran\n".into()));
}

#[test]
fn a_thousand_subscribers_that_do_not_read_cost_little_and_miss_nothing() {
    const RUNS: usize = 40;
    raise_own_descriptor_limit();
    let w = World::with_replies([vec![say(&"x".repeat(1000)); 100]]);
    let daemon = w.daemon(&[]);
    w.ok(&["run", "-t", "Do it.", "--count", "8", "--wait"]);
    let before = status_kb(&daemon, "RssAnon:");
    let subscribe = |number: usize| {
        let mut control = w.control();
        control
            .ok(json!({"op": "subscribe", "since": if number.is_multiple_of(2) { json!("0") } else { Value::Null }}));
        control
    };
    let mut crowd: Vec<_> = (0..1000).map(subscribe).collect();
    // Each of them is owed 8 MB.
    w.ok(&["run", "-t", "Do it.", "--count", &RUNS.to_string(), "--wait"]);
    let grown_mb = status_kb(&daemon, "RssAnon:").saturating_sub(before) / 1024;
    assert!(grown_mb < 200, "the daemon grew by {grown_mb} MB");
    let stored = w.ok(&["events", "--no-follow"]);
    let stored: Vec<_> = stored.lines().map(|line| line.parse::<Value>().unwrap()["seq"].as_u64().unwrap()).collect();
    for (control, ends) in crowd.iter_mut().skip(500).zip([RUNS + 8, RUNS]) {
        let seen: Vec<_> =
            (0..ends).flat_map(|_| control.events_through("completed")).filter_map(|it| it["seq"].as_u64()).collect();
        assert!(stored.ends_with(&seen) && (ends == RUNS || seen.len() == stored.len()));
    }
}

fn no_run_fails_under(descriptors: usize, runs: usize) {
    raise_own_descriptor_limit();
    let gate = Gate::default();
    let w = World::with_replies([vec![gate.hold(), call("list_dir", json!({})), shell("echo ran >> count")], done()]);
    w.configure("[limits]\nmax_concurrent_inferences = 5000\nmax_concurrent_tools = 5000");
    let _daemon = daemon_under(&w, descriptors);
    let spawned = ids(&w.json(&["run", "-t", "Do it.", "--yolo", "--count", &runs.to_string()]));
    let mut bus = w.control();
    bus.ok(json!({"op": "subscribe"}));
    let follow = || {
        let mut control = w.control();
        control.error_code(json!({"op": "subscribe", "run": spawned[0]})).is_null().then_some(control)
    };
    let crowd: Vec<_> = std::iter::from_fn(follow).take(descriptors).collect();
    assert!(crowd.len() < descriptors / 2);
    // They fill the place of a client that had left, and was still counted.
    let _spare = [w.control(), w.control()];
    w.lev(&["events"]).failed_with(1, "as many clients as its limit");
    w.ok(&["ps"]);
    gate.open();
    for _ in &spawned {
        let events = bus.events_through("completed");
        assert!(
            events.iter().all(|it| it["type"] != "reply_abandoned") && events.last().unwrap()["status"] == "complete"
        );
    }
    assert_eq!((w.read("count").unwrap().lines().count(), w.model.count()), (runs, 2 * runs));
}

#[test]
fn too_few_descriptors_slow_the_runs_and_fail_none() {
    no_run_fails_under(256, 300);
}

#[test]
#[ignore = "long; `just soak` runs it"]
fn a_limit_of_1024_descriptors_fails_none_of_3000_runs() {
    no_run_fails_under(1024, 3000);
}

#[test]
fn input_past_a_limit_is_refused_under_a_memory_cap() {
    let endless = format!("data: {}", "x".repeat(40 << 20));
    let w = World::with_replies([vec![Step::Bytes(endless)]]);
    let daemon = w.daemon(&[]);
    let cap = Some((status_kb(&daemon, "VmData:") << 10) + (200 << 20));
    prlimit(Some(Pid::from_child(&daemon.0)), Resource::Data, Rlimit { current: cap, maximum: cap }).unwrap();
    let mut control = w.control();
    for _ in 0..300 {
        control.write(&[b'x'; 1 << 20]);
    }
    assert_eq!(control.error_code(json!({})), "too_large");
    assert_has(&w.error_of(&w.run(&[])), "over the limit of 32 MiB");

    let huge = |path: &std::path::Path| std::fs::File::create(path).unwrap().set_len(8 << 30).unwrap();
    huge(&w.work.join("task"));
    let capped = |line: &str| finish(w.program("sh", &["-c", &format!("ulimit -d 200000; {line}")]));
    capped("lev run -t task").failed_with(2, "32 MiB");
    capped("lev run -t - < /dev/zero").failed_with(2, "32 MiB");
    assert_has(&capped("(head -c 40000000 /dev/zero; echo) | lev agent-client").out, "32 MiB");
    huge(&w.work.join("agent.leviath"));
    w.lev(&["run", "-t", "Do it."]).failed_with(1, "4 MiB");
    huge(&w.home.join("config.toml"));
    assert_has(&w.ok(&["daemon", "status"]), "4 MiB");
}
