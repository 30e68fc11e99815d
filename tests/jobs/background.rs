//! Commands that go on after their call has its result.

use super::*;

#[test]
fn the_model_starts_reads_feeds_and_stops_a_job() {
    let w = World::with_replies([
        vec![background("echo $$ > pid; echo ready; read -r name; echo \"hello $name\"; sleep 60")],
        vec![call("read_job", json!({"job": 1, "wait_secs": 0}))],
        vec![call("write_job", json!({"job": 1, "input": "Zoë\n", "wait_secs": 0}))],
        vec![call("read_job", json!({"job": 1, "wait_secs": 1}))],
        vec![call("stop_job", json!({"job": 1})), shell("kill -0 $(cat pid)"), call("read_job", json!({"job": 1}))],
        done(),
    ]);
    let results = w.results_of(&["--yolo"]);
    assert_has(&results[0], "it runs as job 1");
    let shown = results[..5].concat();
    assert_eq!(["ready\n", "hello Zoë\n"].map(|line| shown.matches(line).count()), [1, 1], "{results:#?}");
    assert_has(&results[4], "job 1 has ended: it was stopped");
    assert_has(&results[5], "No such process");
    assert_has(&results[6], "there is no such job");
}

#[test]
fn a_read_waits_for_a_text_or_for_the_end() {
    let w = World::with_replies([
        vec![background("sleep 0.2; echo listening; read -r _; exit 4")],
        vec![call("read_job", json!({"job": 1, "until": "listening"}))],
        vec![call("write_job", json!({"job": 1, "input": "\n", "wait_secs": 30}))],
        done(),
    ]);
    let results = w.results_of(&["--yolo"]);
    assert!(results[1].starts_with("job 1 has been running") && results[1].ends_with("listening\n"), "{results:#?}");
    assert_eq!(results[2], "[error] job 1 has ended: exit status 4");
}

#[test]
fn a_command_that_outlasts_its_wait_goes_on_and_the_calls_after_it_do_not_run() {
    let slow = call("shell", json!({"command": format!("echo begun; {HOLD}; echo finished"), "wait_secs": 0.2}));
    let w = World::with_replies([
        vec![slow, write("too early")],
        vec![write("go"), call("read_job", json!({"job": 1, "wait_secs": 30}))],
        done(),
    ]);
    let results = w.results_of(&["--yolo"]);
    assert_has(&results[0], "it has not ended yet, and goes on as job 1");
    assert_has(&results[1], "the command before it is still running");
    assert!(results[3].starts_with("job 1 has ended: exit status 0") && results[3].ends_with("finished\n"));
    assert_eq!(w.read("too early"), None);
}

#[test]
fn a_message_reaches_the_model_during_a_long_command() {
    let w = World::with_replies([vec![shell(LINGER)], done()]);
    let run = w.run(&["--yolo"]);
    let pid = w.pid();
    w.ok(&["msg", &run, "Never mind."]);
    w.completes(&run);
    let last = w.model.last();
    assert_has(&last.results()[0], "the user has sent a message, so it goes on as job 1");
    assert_has(last.last_text(), "Still running: job 1");
    assert_eq!((w.model.requests()[1].last_text(), is_alive(pid)), ("Never mind.", false));
}

#[test]
fn jobs_are_listed_and_end_with_the_turn_or_a_cancel() {
    for is_cancelled in [false, true] {
        let gate = Gate::default();
        let w = World::with_replies([vec![background(LINGER)], vec![gate.hold(), say("All done.")]]);
        let run = w.run(&["--yolo"]);
        let pid = w.pid();
        w.model.wait_for(2);
        assert_eq!(w.json(&["ps"])["runs"][0]["jobs"][0]["command"], LINGER);
        assert_has(&w.ok(&["ps"]), "└ job 1");
        if is_cancelled {
            w.ok(&["cancel", &run]);
        } else {
            gate.open();
            w.completes(&run);
        }
        assert_eq!((is_alive(pid), w.event(&run, "job_ended")["job"].clone()), (false, json!(1)));
        until_no_folder_is_left(&w);
    }
}

#[test]
fn the_model_is_told_of_a_job_that_ends_while_it_works() {
    let gate = Gate::default();
    let look = call("list_dir", json!({}));
    let w = World::with_replies([vec![background(&format!("{HOLD}; exit 7"))], vec![gate.hold(), look], done()]);
    let run = w.run(&["--yolo"]);
    w.model.wait_for(2);
    let_go(&w);
    assert_eq!(w.event(&run, "job_ended")["ending"], "exit status 7");
    gate.open();
    w.completes(&run);
    assert_has(w.model.last().last_text(), "has ended: exit status 7");
}

#[test]
fn a_kept_job_outlasts_its_turn_and_a_restart_until_a_cancel() {
    let w = World::with_replies([vec![background(LINGER)], done()]);
    let run = w.run(&["--yolo", "--keep-jobs"]);
    let pid = w.pid();
    w.completes(&run);
    w.ok(&["daemon", "restart"]);
    assert_eq!(w.json(&["ps"])["finished"][0]["jobs"][0]["job"], 1);
    w.lev(&["rm", &run]).failed_with(1, "has jobs running");
    assert!(is_alive(pid));
    w.ok(&["cancel", &run]);
    assert!(!is_alive(pid));
    w.ok(&["rm", &run]);
}

#[test]
fn input_for_a_job_needs_an_approval_as_a_command_does() {
    let w = World::with_replies([
        vec![background("bash")],
        vec![call("write_job", json!({"job": 1, "input": "touch made\n"}))],
        done(),
    ]);
    let run = w.run(&[]);
    w.ok(&["respond", &w.request(&run, 0), "--approve"]);
    let request = w.request(&run, 1);
    assert_has(&w.ok(&["respond"]), "touch made");
    w.ok(&["respond", &request, "--deny"]);
    w.completes(&run);
    assert_eq!(w.read("made"), None);
}

#[test]
fn a_secret_in_a_jobs_output_is_masked() {
    let w = World::with_replies([
        vec![background("read -r _; printenv DEPLOY_TOKEN")],
        vec![call("write_job", json!({"job": 1, "input": "\n", "wait_secs": 30}))],
        done(),
    ]);
    w.completes(&w.run_with(&[("DEPLOY_TOKEN", "made-up-0123456789abcdef")], &["--yolo"]));
    let last = w.model.last();
    assert!(last.results()[1].contains("DEPLOY_TOKEN") && !last.raw.contains("0123456789abcdef"), "{}", last.raw);
}

#[test]
#[cfg(target_os = "linux")]
fn a_job_stands_still_while_the_run_is_at_its_limit_on_time() {
    let wait = call("read_job", json!({"job": 1, "wait_secs": 60}));
    let gate = Gate::default();
    let w = World::with_replies([vec![background(LINGER), wait], vec![gate.hold()]]);
    let run = w.run(&["--yolo", "--max-time", "3s"]);
    let pid = w.pid();
    let is_frozen = || std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ");
    until("the job to stand still", || is_frozen().then_some(()));
    w.ok(&["daemon", "restart"]);
    w.ok(&["resume", &run, "--max-time", "1h"]);
    until("the job to go on", || (!is_frozen()).then_some(()));
}
