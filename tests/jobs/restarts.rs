//! What becomes of a command when its daemon goes.

use rustix::process::Signal;

use super::*;

fn counted_command() -> Step {
    shell(&format!("echo once >> count; echo before; {HOLD}; echo after; exit 3"))
}

#[test]
fn a_command_goes_on_through_a_crash_a_signal_and_a_restart() {
    let w = World::with_replies([vec![counted_command()], done()]);
    let daemon = w.daemon(&[]);
    let mut screen = Screen::piped(w.command(&["run", "-t", "Do it.", "--yolo", "--wait"]));
    let run = screen.run_id();
    w.pid();
    drop(daemon);
    w.ok(&["daemon", "start"]);
    w.ok(&["daemon", "restart"]);
    let pid = w.control().ok(json!({"op": "status"}))["pid"].as_i64().unwrap();
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid as i32).unwrap(), Signal::TERM).unwrap();
    until_gone(pid as u32);
    w.ok(&["daemon", "start"]);

    let_go(&w);
    w.completes(&run);
    assert_eq!(w.model.last().results(), ["[error] exit status 3\nbefore\nafter\n"]);
    assert_eq!(w.read("count").unwrap(), "once\n");
    until_no_folder_is_left(&w);
}

#[test]
fn one_that_ends_while_no_daemon_runs_gives_its_real_result() {
    let w = World::with_replies([vec![counted_command(), write("next")], done()]);
    let daemon = w.daemon(&[]);
    let run = w.run(&["--yolo"]);
    let pid = w.pid();
    drop(daemon);
    let_go(&w);
    until_gone(pid);
    let _daemon = w.daemon(&[]);
    w.completes(&run);
    assert_eq!(w.model.last().results()[0], "[error] exit status 3\nbefore\nafter\n");
    assert_eq!((w.read("count").unwrap(), w.read("next").is_some()), ("once\n".into(), true));
}

#[test]
fn with_no_daemon_for_too_long_its_whole_tree_ends_and_it_is_not_repeated() {
    let w = World::with_replies([vec![shell(&format!("echo once >> count; {LINGER}"))], done()]);
    w.configure("[limits]\nlinger = \"100ms\"");
    let daemon = w.daemon(&[]);
    let run = w.run(&["--yolo"]);
    let pid = w.pid();
    drop(daemon);
    until_gone(pid);
    let _daemon = w.daemon(&[]);
    w.completes(&run);
    let result = &w.model.last().results()[0];
    assert!(result.contains("outcome unknown") && result.contains("stayed away too long"), "{result}");
    assert_eq!(w.read("count").unwrap(), "once\n");
}

#[test]
fn stopping_the_daemon_ends_it_at_once_also_after_a_crash() {
    for has_crashed in [false, true] {
        let w = World::with_replies([vec![shell(LINGER)], done()]);
        let daemon = w.daemon(&[]);
        let run = w.run(&["--yolo"]);
        let pid = w.pid();
        if has_crashed {
            daemon.signal(Signal::KILL);
            until_gone(daemon.0.id());
        }
        w.ok(&["daemon", "stop"]);
        assert!(!is_alive(pid), "crashed: {has_crashed}");
        w.ok(&["daemon", "start"]);
        w.completes(&run);
        assert_has(&w.model.last().results()[0], "lev was stopped, and ended it");
    }
}

#[test]
fn a_forced_cancel_ends_that_runs_command_and_no_other() {
    let w = World::new(|request| match (request.task(), request.results().len()) {
        ("Do it.", 0) => vec![shell(LINGER)],
        (_, 0) => vec![shell("touch other; until [ -e go ]; do sleep 0.01; done")],
        _ => done(),
    });
    let daemon = w.daemon(&[]);
    let cancelled = w.run(&["--yolo"]);
    let other = w.json(&["run", "--yolo", "-t", "Other."])["run_id"].as_str().unwrap().to_owned();
    let pid = w.pid();
    until("the other command", || w.read("other"));
    drop(daemon);
    w.ok(&["cancel", "--force", &cancelled]);
    assert!(!is_alive(pid));
    let _daemon = w.daemon(&[]);
    let_go(&w);
    w.completes(&other);
    assert_eq!(w.model.last().results(), ["exit status 0"]);
}

#[test]
fn a_surviving_command_is_not_taken_for_the_user_and_starts_no_daemon() {
    let script = format!(
        "{HOLD}; lev daemon start 2>&1; lev daemon stop 2>&1; touch tried; \
         until [ -s request ]; do sleep 0.01; done; lev respond $(cat request) --approve 2>&1"
    );
    let w = World::new(move |request| match (request.task(), request.results().len()) {
        ("Do it.", 0) => vec![shell(&script)],
        (_, 0) => vec![write("made")],
        _ => done(),
    });
    let daemon = w.daemon(&[]);
    let parked = w.json(&["run", "-t", "Write."])["run_id"].as_str().unwrap().to_owned();
    let request = w.request(&parked, 0);
    let run = w.run(&["--yolo"]);
    w.pid();
    drop(daemon);
    let_go(&w);
    until("the command to try", || w.read("tried"));
    assert!(Control::connect(&w.home).is_none());

    let _daemon = w.daemon(&[]);
    w.write("request", &request);
    w.completes(&run);
    let result = &w.model.last().results()[0];
    assert_eq!(result.matches("cannot start one or act in its place").count(), 2, "{result}");
    assert_has(result, "cannot answer requests");
    assert_eq!((w.json(&["respond"])[0]["id"].clone(), w.read("made")), (json!(request), None));
}

#[test]
fn a_background_job_keeps_its_input_and_its_unread_output_through_a_crash() {
    let gate = Gate::default();
    let w = World::with_replies([
        vec![background("while read -r line; do echo \"got $line\"; done")],
        vec![call("write_job", json!({"job": 1, "input": "one\n", "wait_secs": 0}))],
        vec![gate.hold(), call("write_job", json!({"job": 1, "input": "two\n", "close": true, "wait_secs": 30}))],
        done(),
    ]);
    let daemon = w.daemon(&[]);
    let run = w.run(&["--yolo"]);
    w.model.wait_for(3);
    drop(daemon);
    let _daemon = w.daemon(&[]);
    gate.open();
    w.completes(&run);
    let results = w.model.last().results().concat();
    assert_eq!(["got one", "got two", "has ended: exit status 0"].map(|it| results.matches(it).count()), [1; 3]);
}

#[test]
fn what_the_notify_command_leaves_behind_is_ended() {
    let w = World::with_replies([done()]);
    let command = "setsid sh -c 'echo $$ > ../work/pid; exec tail -f /dev/null' & until [ -s ../work/pid ]; do :; done";
    w.configure(&format!("[notify]\ncommand = {}", json!(command)));
    w.completes(&w.run(&[]));
    until_gone(w.pid());
}

#[test]
fn the_time_that_a_command_has_worked_still_counts_after_a_restart() {
    let w = World::with_replies([vec![shell("sleep 1; echo $$ > pid; sleep 60")], done()]);
    let daemon = w.daemon(&[]);
    let run = w.run(&["--yolo", "--max-time", "1h"]);
    w.pid();
    drop(daemon);
    let _daemon = w.daemon(&[]);
    w.ok(&["pause", &run]);
    w.lev(&["resume", &run, "--max-time", "900ms"]).failed_with(1, "cannot go on");
}
