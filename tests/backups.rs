//! A copy of the home repeats nothing by itself.

use crate::harness::*;

/// A run that is about to deploy, and the gate that lets it.
fn about_to_deploy() -> (World, Gate, String) {
    let gate = Gate::default();
    let w = World::with_replies([vec![gate.hold(), shell("echo x >> deployed")], done()]);
    let run = w.run_with(&[("PRIVATE", "made-up-value")], &["--yolo"]);
    w.model.wait_for(1);
    (w, gate, run)
}

#[track_caller]
fn sh(w: &World, script: &str) {
    let ran = finish(w.program("sh", &["-ec", script]));
    assert_eq!(ran.code, Some(0), "{}", ran.err);
}

#[test]
fn a_restored_home_holds_its_working_runs_however_it_was_put_back() {
    for restore in ["rm -r .lev; cp -a copy .lev", "cp -a copy/. .lev", "cp copy/world.db* .lev"] {
        let (w, gate, run) = about_to_deploy();
        sh(&w, "cp -a ../.lev ../copy");
        gate.open();
        w.completes(&run);
        w.ok(&["daemon", "stop"]);
        sh(&w, &format!("cd ..; rm copy/control.sock; {restore}"));
        let _daemon = w.daemon(&[]);
        assert_eq!(w.any_pause()["waiting_on"]["reason"], "restored", "{restore}");
        assert_eq!(w.read("deployed").unwrap(), "x\n");
    }
}

#[test]
fn an_older_journal_is_known_after_a_crash_too() {
    let (w, gate, run) = about_to_deploy();
    sh(&w, "mkdir ../copy; cp ../.lev/world.db* ../copy");
    gate.open();
    w.completes(&run);
    let pid = w.control().ok(json!({"op": "status"}))["pid"].as_u64().unwrap() as u32;
    sh(&w, &format!("kill -9 {pid}"));
    until("the daemon to end", || (!is_alive(pid)).then_some(()));
    sh(&w, "cp ../copy/* ../.lev");
    let _daemon = w.daemon(&[]);
    assert_eq!(w.any_pause()["waiting_on"]["reason"], "restored");
}

#[test]
fn a_parked_run_of_a_backup_waits_for_an_environment() {
    let w = World::with_replies([vec![shell("echo $ROOM > seen")], done()]);
    let run = w.run(&[]);
    let request = w.request(&run, 0);
    sh(&w, "lev backup ../kept; lev daemon stop; cd ..; rm -r .lev/world.db* .lev/env; cp kept .lev/world.db");
    let _daemon = w.daemon(&[]);
    w.ok(&["respond", &request, "--approve"]);
    assert_eq!((w.any_pause()["run_id"].as_str(), w.read("seen")), (Some(&*run), None));
    assert_eq!(w.lev_with(&[("ROOM", "attic")], &["resume", &run]).code, Some(0));
    w.completes(&run);
    assert_eq!(w.read("seen").unwrap(), "attic\n");
}

#[test]
fn a_backup_holds_no_environment_and_its_runs_go_on_when_resumed() {
    let (w, gate, run) = about_to_deploy();
    w.ok(&["backup", "../lev é.db"]);
    w.lev(&["backup", "../lev é.db"]).failed_with(2, "it exists");
    assert_eq!(finish(w.program("grep", &["-c", "made-up-value", "../lev é.db"])).out, "0\n");
    w.ok(&["daemon", "stop"]);
    sh(&w, "cd ..; mv .lev old; mkdir .lev; cp old/config.toml .lev; cp 'lev é.db' .lev/world.db");
    gate.open();
    let _daemon = w.daemon(&[]);
    assert_eq!(w.any_pause()["run_id"], run);
    assert_eq!(w.meta(&run)["status"], "paused");
    w.ok(&["resume", &run]);
    w.completes(&run);
    assert_eq!(w.read("deployed").unwrap(), "x\n");
}

#[test]
fn a_home_that_is_only_moved_goes_on() {
    let (w, gate, run) = about_to_deploy();
    w.ok(&["daemon", "stop"]);
    sh(&w, "cd ..; mv .lev away; mv away .lev");
    gate.open();
    let _daemon = w.daemon(&[]);
    w.completes(&run);
}

#[test]
fn a_command_in_a_copy_does_not_reach_the_originals_daemon() {
    let w = World::with_replies([done()]);
    w.ok(&["daemon", "start", "--socket", w.root.join("elsewhere.sock").to_str().unwrap()]);
    let run = w.run(&[]);
    w.completes(&run);
    sh(&w, "cp -a ../.lev ../copy");
    let copy = w.root.join("copy");
    let in_copy = |arguments: &[&str]| w.lev_with(&[("LEV_HOME", copy.to_str().unwrap())], arguments);
    let removed = in_copy(&["rm", &run]);
    in_copy(&["daemon", "stop"]);
    assert_has(&removed.out, "removed");
    assert_eq!(w.control().ok(json!({"op": "list"}))["items"][0]["run_id"], run);
}
