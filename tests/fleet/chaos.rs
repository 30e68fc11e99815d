//! Runs with approvals on several machines, while daemons, `lev join`, connections and the database fail at random.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, mpsc};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::{Machine, Team, UNCONFINED, one_command};
use crate::harness::*;

const LEASE: Duration = Duration::from_secs(2);
/// Nothing at all may fail to move on for longer than this.
const PATIENCE: Duration = Duration::from_secs(90);
const ANSWERERS: usize = 8;

/// Sends a request under its key until it has an outcome that no fault explains.
fn acknowledged(t: &Team, request: &Value) -> Value {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let reply = t.hub().ask(request).unwrap_or(json!({"error": {"code": "no_daemon"}}));
        let is_passing =
            ["no_daemon", "unreachable", "wrong_state"].contains(&reply["error"]["code"].as_str().unwrap_or(""));
        if !is_passing {
            return reply;
        }
        assert!(Instant::now() < deadline, "{request}: {reply}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// The machine that drains. Its requests get no answer meanwhile, so that its runs move.
#[derive(Default)]
struct Draining {
    name: Mutex<Option<String>>,
    has_ended: Condvar,
}

impl Draining {
    fn begin(&self, t: &Team, name: String) {
        *self.name.lock().unwrap() = Some(name.clone());
        // Parked runs gather there first.
        std::thread::sleep(Duration::from_secs(2));
        t.ok(&["fleet", "drain", &name]);
    }

    fn end(&self, t: &Team) {
        let name = self.name.lock().unwrap().take();
        self.has_ended.notify_all();
        if let Some(name) = name {
            t.ok(&["fleet", "undrain", &name]);
        }
    }

    fn wait_out(&self, machine: &str) {
        let name = self.name.lock().unwrap();
        drop(self.has_ended.wait_timeout_while(name, PATIENCE, |name| name.as_deref() == Some(machine)).unwrap());
    }
}

/// Breaks one thing after another, and counts each kind.
fn break_things(
    t: &Team,
    machines: &mut [Machine],
    seed: u64,
    is_over: &AtomicBool,
    total: &AtomicUsize,
    draining: &Draining,
) -> BTreeMap<&'static str, usize> {
    const KINDS: [&str; 7] =
        ["join killed", "daemon killed", "cut", "frozen", "database crashed", "drained", "one-way"];
    let mut counts = BTreeMap::new();
    for round in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
        let index = dice(seed, ("machine", round), machines.len() as u64) as usize;
        let machine = &mut machines[index];
        // Every kind comes once before chance decides.
        let kind =
            KINDS[if round < KINDS.len() { round } else { dice(seed, ("kind", round), KINDS.len() as u64) as usize }];
        let past_the_lease = LEASE + Duration::from_millis(500);
        match kind {
            "join killed" => machine.start(),
            "daemon killed" => machine.kill_daemon(),
            "cut" => machine.wire.cut(),
            "frozen" => {
                machine.signal(Signal::STOP);
                std::thread::sleep(past_the_lease);
                machine.signal(Signal::CONT);
            }
            "database crashed" => {
                t.db.crash();
                t.db.recover();
            }
            "drained" => {
                draining.end(t);
                draining.begin(t, format!("box{index}"));
            }
            _ => {
                machine.wire.drop_replies();
                std::thread::sleep(Duration::from_millis(500));
                machine.wire.mend();
            }
        }
        *counts.entry(kind).or_default() += 1;
        total.fetch_add(1, Ordering::Relaxed);
        std::thread::sleep(Duration::from_millis(200 + dice(seed, ("pause", round), 1500)));
        // A drain lasts through the next fault, which so falls among its moves.
        if kind != "drained" {
            draining.end(t);
        }
    }
    draining.end(t);
    counts
}

/// Every stored event from the start, until `is_last` says so. It goes on from its cursor after any fault.
fn follow(t: &Team, mut is_last: impl FnMut(&Value) -> bool) -> Vec<Value> {
    let mut events: Vec<Value> = Vec::new();
    loop {
        let since = events.last().map_or(json!("0"), |event| event["cursor"].clone());
        let mut hub = t.hub();
        let subscribed = hub.ask(&json!({"op": "subscribe", "since": since}));
        if subscribed.is_none_or(|reply| reply["error"]["code"] == "no_daemon") {
            std::thread::sleep(Duration::from_millis(100));
            continue;
        }
        while let Some(mut frame) = hub.frame() {
            assert!(frame["error"].is_null(), "{frame}");
            let event = frame["event"].take();
            if event["seq"].is_u64() {
                let has_ended = is_last(&event);
                events.push(event);
                if has_ended {
                    return events;
                }
            }
        }
    }
}

/// Sets a flag when it is dropped, so that a failed test ends its other threads.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Returns how many moves there were.
fn survives(seed: u64, machine_count: usize, runs: usize) -> usize {
    let t = Team::with_lease(&format!("{}s", LEASE.as_secs()), one_command);
    let mut machines: Vec<_> = (0..machine_count)
        .map(|index| t.prepare(&format!("box{index}"), "capacity = 4", UNCONFINED).joined())
        .collect();
    let began = Instant::now();
    let is_over = AtomicBool::new(false);
    let fault_count = AtomicUsize::new(0);
    let ended = AtomicUsize::new(0);
    let draining = Draining::default();
    let (opened, to_answer) = mpsc::channel::<Value>();
    let to_answer = Mutex::new(to_answer);
    let answered = Mutex::new(BTreeSet::new());

    let (events, faults) = std::thread::scope(|scope| {
        let over = Raise(&is_over);
        let breaker = scope.spawn(|| break_things(&t, &mut machines, seed, &is_over, &fault_count, &draining));
        scope.spawn(|| {
            for number in (0..runs).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                // Runs are queued all along, and some are left for each of the first faults.
                let is_due = || number < ended.load(Ordering::Relaxed) + 40 && number * 8 / runs <= fault_count.load(Ordering::Relaxed);
                while !is_due() && !is_over.load(Ordering::Relaxed) {
                    std::thread::sleep(Duration::from_millis(20));
                }
                let task = format!("PLANTED {number}");
                let spawn = json!({"op": "spawn", "key": task, "task": task, "workdir": t.laptop.work, "env": {"PATH": "/usr/bin:/bin"}});
                let reply = acknowledged(&t, &spawn);
                assert!(reply["error"].is_null(), "{reply}");
            }
        });
        for _ in 0..ANSWERERS {
            scope.spawn(|| {
                while let Ok(event) = { to_answer.lock().unwrap().recv() } {
                    let id = event["request"]["id"].as_str().unwrap();
                    std::thread::sleep(Duration::from_millis(dice(seed, id, 300)));
                    draining.wait_out(event["machine"].as_str().unwrap());
                    let reply = acknowledged(
                        &t,
                        &json!({"op": "respond", "request": id, "key": id, "answer": {"type": "approve"}}),
                    );
                    match reply["error"]["message"].as_str() {
                        None => drop(answered.lock().unwrap().insert(id.to_owned())),
                        // The run has moved, and asks anew.
                        Some(refusal) => assert_has(refusal, "already withdrawn"),
                    }
                }
            });
        }
        let events = follow(&t, |event| {
            if event["type"] == "interaction_opened" {
                opened.send(event.clone()).unwrap();
            }
            event["type"] == "completed" && ended.fetch_add(1, Ordering::Relaxed) + 1 == runs
        });
        drop((over, opened));
        (events, breaker.join().unwrap())
    });

    let mut effects = t.effects();
    effects.sort();
    let mut tasks: Vec<_> = (0..runs).map(|number| format!("PLANTED {number}")).collect();
    tasks.sort();
    assert_eq!(effects, tasks, "seed {seed}");
    let positions: Vec<_> = events.iter().map(|event| event["seq"].as_u64().unwrap()).collect();
    assert_eq!(positions, Vec::from_iter(1..=positions.len() as u64), "seed {seed}");
    let approved = events.iter().filter(|event| event["settlement"]["how"] == "answered");
    let approved: BTreeSet<_> = approved.map(|event| event["request_id"].as_str().unwrap().to_owned()).collect();
    assert_eq!(approved, *answered.lock().unwrap(), "seed {seed}");
    assert_eq!(approved.len(), runs);
    assert_same_as_journals(&events, &machines);

    until("the last pushes", || {
        (t.db.sql("SELECT count(*) FROM lev.submissions WHERE pushed IS NULL") == "0").then_some(())
    });
    let branches = t.laptop.sh("git --git-dir=../app.git for-each-ref --format='%(subject)' refs/heads/lev | sort -u");
    assert_eq!(branches.lines().count(), runs);
    let dump = t.db.dump();
    assert!(!dump.contains("PLANTED") && !dump.contains("504c414e544544"));
    let moves = events.iter().filter(|event| event["type"] == "arrived").count();
    println!("seed {seed}: {runs} runs, {} events, {moves} moves, {faults:?}, {:?}", events.len(), began.elapsed());
    moves
}

/// What the subscriber saw of each run is what the journal of its last machine has, in that order.
fn assert_same_as_journals(events: &[Value], machines: &[Machine]) {
    let without_place = |event: &Value| {
        let mut event = event.as_object().unwrap().clone();
        event.retain(|key, _| !["seq", "cursor", "machine"].contains(&key.as_str()));
        event
    };
    let mut seen = BTreeMap::<&str, Vec<&Value>>::new();
    // The rest are the fleet's own: that a run is queued, and what has been pushed.
    for event in events.iter().filter(|event| event["machine"].is_string() && event["type"] != "notice") {
        seen.entry(event["run_id"].as_str().unwrap()).or_default().push(event);
    }
    for (run, events) in seen {
        let last = events.last().unwrap();
        assert_eq!(last["status"], "complete", "{last}");
        let world = &machines[last["machine"].as_str().unwrap()[3..].parse::<usize>().unwrap()].world;
        let mut daemon = until("the daemon", || {
            let mut daemon = Control::connect(&world.home)?;
            daemon.ask(&json!({"op": "hello", "protocol": 1})).map(|_| daemon)
        });
        daemon.ok(json!({"op": "subscribe", "run": run, "since": "0"}));
        let mut journal = daemon.events_through("completed");
        journal.retain(|event| event["type"] != "notice");
        assert_eq!(
            events.into_iter().map(without_place).collect::<Vec<_>>(),
            journal.iter().map(without_place).collect::<Vec<_>>()
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL; `just fleet` runs it"]
fn every_run_runs_once_and_every_event_comes_once() {
    survives(1, 3, 60);
}

#[test]
#[ignore = "long; `just soak` runs it"]
fn soak_of_2000_runs_on_4_machines() {
    let seed = std::env::var("LEV_SEED").map_or(2, |seed| seed.parse().unwrap());
    let moves = survives(seed, 4, 2000);
    assert!(moves > 0, "seed {seed}: no run has moved");
}
