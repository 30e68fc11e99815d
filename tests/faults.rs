//! The promises hold when the machine, the daemon or a client misbehaves. `just soak` adds the ignored tests.

mod crowds;
mod fuzzed;
mod kills;
mod storage;

use crate::children::{HELPER, child_of};
use crate::harness::*;

fn ids(spawned: &Value) -> Vec<String> {
    spawned.as_array().unwrap().iter().map(|run| run["run_id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_panic_fails_its_own_run_with_its_children_and_no_other() {
    let gate = Gate::default();
    let held = gate.hold();
    let w = World::new(move |request| match (request.task(), request.results().len()) {
        ("Do it.", 0) => vec![call("spawn_agent", json!({"blueprint": "helper", "task": "Help.", "wait": false}))],
        ("Help.", _) => vec![shell("echo $$ > pid; sleep 60")],
        _ => vec![held.clone(), say("Boom.")],
    });
    w.unnudged("[stages.lead]\navailable_tools = [\"@subagent\"]");
    w.install("helper", HELPER);
    let daemon = w.daemon(&[]);
    let run = w.run(&["--yolo"]);
    let other = ids(&w.json(&["run", "-t", "Other.", "--count", "2"]));
    let child = child_of(&w, &run, 0);
    w.model.wait_for(5);
    let pid = w.pid();
    drop(daemon);
    let _daemon = w.daemon(&[("LEV_PANIC_AT", "driver:Do it.")]);
    gate.open();
    assert_has(&w.error_of(&run), "lev broke down in this run");
    assert_eq!((w.event(&child, "completed")["status"].clone(), is_alive(pid)), (json!("cancelled"), false));
    for run in &other {
        w.completes(run);
    }
    w.wait_until_idle();
    w.ok(&["daemon", "restart"]);
    w.ok(&["run", "--continue", &run, "-t", "Go on.", "--wait"]);
}

#[test]
fn a_daemon_waits_out_what_a_dead_one_left_holding_its_lock_and_socket() {
    let w = World::with_replies([done()]);
    let lock = std::fs::File::create(w.home.join("daemon.lock")).unwrap();
    lock.lock().unwrap();
    let socket = std::os::unix::net::UnixListener::bind(w.home.join("control.sock")).unwrap();
    let _daemon = Process(w.command(&["daemon"]).stderr(std::process::Stdio::null()).spawn().unwrap());
    drop((socket.accept(), socket, lock));
    until("the daemon to answer", || Control::connect(&w.home)?.ask(&json!({"op": "hello", "protocol": 1})));
}

#[test]
fn a_panic_over_one_runs_files_does_not_end_the_writer() {
    let w = World::with_replies([done()]);
    let _daemon = w.daemon(&[("LEV_PANIC_AT", "files:Do it.")]);
    let run = w.run(&[]);
    w.completes(&run);
    assert_eq!(w.meta(&run)["status"], "complete");
}

#[test]
fn a_reply_that_can_never_be_stored_fails_its_run_and_no_other() {
    let w = World::with_replies([done()]);
    let _daemon = w.daemon(&[("LEV_PANIC_AT", "commit:Do it.")]);
    let run = w.run(&[]);
    let others = ids(&w.json(&["run", "-t", "Other.", "--count", "4"]));
    assert_has(&w.error_of(&run), "lev broke down in this run");
    for run in &others {
        w.completes(run);
    }
}

#[test]
fn a_long_run_wakes_from_its_snapshot_and_does_as_well_without_it() {
    let w = World::new(|request| match request.results().len() {
        step if step % 20 == 19 => vec![write(&step.to_string())],
        0..60 => vec![call("list_dir", json!({}))],
        _ => done(),
    });
    w.unnudged(
        "[repetition_detection]\nenabled = false\n[context.regions]\nconversation = { kind = \"sliding_window\", max_items = 1000 }
         [stages.work]\navailable_tools = [\"list_dir\", \"write_file\"]\nmax_iterations = 100",
    );
    let run = w.run(&[]);
    let database = rusqlite::Connection::open(w.home.join("world.db")).unwrap();
    let inspect = || w.control().ok(json!({"op": "inspect", "run": run, "content": true}));
    for (nth, change) in
        ["UPDATE snapshots SET state = '{'", "UPDATE snapshots SET build = 'another'"].iter().enumerate()
    {
        let request = w.request(&run, nth);
        let replayed = inspect();
        w.ok(&["daemon", "restart"]);
        assert_eq!(inspect(), replayed);
        assert_eq!(database.execute(change, []).unwrap(), 1);
        assert_eq!(inspect(), replayed);
        w.ok(&["respond", &request, "--approve"]);
    }
    let request = w.request(&run, 2);
    inspect();
    w.ok(&["daemon", "restart"]);
    // What the snapshot has taken in is not read again.
    database.execute("UPDATE events SET body = '\"resumed\"' WHERE body LIKE '{\"spawned%'", []).unwrap();
    w.ok(&["respond", &request, "--approve"]);
    w.completes(&run);
    assert_eq!(w.model.last().results().len(), 60);
}
