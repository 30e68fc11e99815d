//! `--until`: a run that goes on until the user's check passes. `adapters/goals.rs` has those of hosted agents.

use crate::harness::*;

const NEEDS_FIX: &str = "echo ran >> checks; test -e fixed || { echo no-such-fix; exit 3; }";
/// Goes on once the file `go` exists.
const HOLD: &str = "echo $$ > pid; until [ -e go ]; do sleep 0.01; done";

/// A model that makes the file `fixed` when it has heard of a failure, and otherwise stops at once.
fn fixer() -> World {
    let w = World::new(
        |request| {
            if request.last_text().contains("The check `") { vec![shell("touch fixed")] } else { done() }
        },
    );
    w.unnudged("[stages.work]\navailable_tools = [\"shell\"]");
    w
}

fn idler() -> World {
    let w = World::with_replies([done()]);
    w.unnudged("[stages.work]\navailable_tools = [\"shell\"]");
    w
}

fn check_count(w: &World) -> usize {
    w.read("checks").unwrap_or_default().lines().count()
}

#[test]
fn a_failure_goes_back_to_the_model_until_the_check_passes() {
    let w = fixer();
    let ran = w.lev(&["run", "-t", "Do it.", "--allow", "shell", "--wait", "--until", NEEDS_FIX]);
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    for line in ["checking, round 1 of 10", "has failed: exit status 3", "    no-such-fix\n", "the check has passed"] {
        assert_has(&ran.out, line);
    }
    assert_has(w.model.requests()[1].last_text(), "<check_output>\nno-such-fix\n</check_output>");

    let run = ran.out.split_whitespace().nth(1).unwrap();
    let facts = |nth| {
        let event = w.nth_event(run, "check_finished", nth);
        json!([event["round"], event["command"], event["exit_code"], event["passed"]])
    };
    assert_eq!([facts(0), facts(1)], [json!([1, NEEDS_FIX, 3, false]), json!([2, NEEDS_FIX, 0, true])]);
    assert_eq!(w.meta(run)["goal"], json!({"command": NEEDS_FIX, "max_rounds": 10, "rounds": 2, "passed": true}));
    assert_eq!(check_count(&w), 2);
    until("the jobs' folders to go", || w.job_folders().is_empty().then_some(()));
}

#[test]
fn when_the_rounds_end_the_run_has_failed_and_a_resume_gives_it_more() {
    let w = idler();
    let ran = w.lev(&["run", "-t", "Do it.", "--wait", "--until", NEEDS_FIX, "--max-rounds", "2"]);
    ran.failed_with(1, "still fails after 2 rounds: exit status 3");
    let run = ran.out.split_whitespace().nth(1).unwrap();
    let meta = w.meta(run);
    assert_eq!((&meta["status"], &meta["goal"]["passed"], w.model.count()), (&json!("error"), &json!(false), 2));

    w.write("fixed", "");
    w.ok(&["resume", run]);
    assert_eq!((&w.nth_event(run, "completed", 1)["status"], check_count(&w)), (&json!("complete"), 3));
}

#[test]
fn an_editor_sees_the_checks_and_gets_an_error_for_a_goal_that_is_missed() {
    let w = idler();
    let (mut editor, session) = Editor::open(&w, &["--until", NEEDS_FIX, "--max-rounds", "1"]);
    editor.prompt(&session, "Hi.");
    editor.expect_text("the check has failed: exit status 3");
    assert_has(&w.error_of(&session), "still fails after 1 round");
}

#[test]
fn a_budget_pauses_the_run_after_the_check_that_might_have_ended_it() {
    let w = idler();
    let ran = w.lev(&["run", "-t", "Do it.", "--exit-on-park", "--max-tokens", "1", "--until", NEEDS_FIX]);
    ran.failed_with(4, "has reached its budget");
    assert_eq!((check_count(&w), w.model.count()), (1, 1));
}

#[test]
fn the_output_is_bounded_and_masked_and_the_check_has_the_callers_environment_without_keys() {
    let w = idler();
    let check =
        r#"echo "ticket=$TICKET key=$OPENAI_API_KEY."; seq 100000; printf '\033[31m%s\n' "$DEPLOY_TOKEN"; false"#;
    let env = [("TICKET", "é 7"), ("OPENAI_API_KEY", "made-up-key-123456"), ("DEPLOY_TOKEN", "made-up-Token-98765")];
    let run = w.run_with(&env, &["--until", check, "--max-rounds", "2"]);
    w.error_of(&run);
    let told = w.model.last().last_text().to_owned();
    assert!(told.len() < 18 << 10 && told.contains("ticket=é 7 key=.\n1\n") && told.contains("\n100000\n"), "{told}");
    let whole = w.run_file(&run, "results/check-1.txt");
    assert_has(&told, whole.to_str().unwrap());
    for text in [told, w.read(whole).unwrap(), w.ok(&["events", "--no-follow"])] {
        assert!(!text.contains("made-up") && !text.contains('\x1b'));
    }
}

#[test]
fn the_check_of_a_confined_run_is_confined() {
    let w = idler();
    let run = w.run(&["--sandbox", "--until", "touch inside; touch ../.lev/outside; true"]);
    w.completes(&run);
    assert_eq!((w.read("inside").is_some(), w.home.join("outside").exists()), (true, false));
}

#[test]
fn a_check_that_hangs_fails_its_round_and_leaves_no_process() {
    let w = idler();
    let run = w.run(&["--until", HOLD, "--check-timeout", "1s", "--max-rounds", "1"]);
    assert_has(&w.error_of(&run), "timed out after 1 s");
    assert!(!is_alive(w.pid()));
}

#[test]
fn a_cancel_and_the_time_limit_end_a_check_without_a_verdict() {
    let w = idler();
    let run = w.run(&["--until", HOLD]);
    let pid = w.pid();
    w.ok(&["cancel", &run]);
    assert_eq!((&w.event(&run, "completed")["status"], is_alive(pid)), (&json!("cancelled"), false));

    let run = w.run(&["--until", HOLD, "--max-time", "3s", "--max-rounds", "1"]);
    assert_eq!(w.event(&run, "check_finished")["interrupted"], true);
    assert_eq!(w.any_pause()["waiting_on"]["limit"], "time");
    w.write("go", "");
    w.ok(&["resume", &run, "--max-time", "1h"]);
    w.completes(&run);
}

#[test]
fn a_check_goes_on_through_a_crash_and_runs_again_only_if_a_stop_has_ended_it() {
    for (is_crash, expected_checks) in [(true, 1), (false, 2)] {
        let w = idler();
        let daemon = w.daemon(&[]);
        let run = w.run(&["--until", &format!("echo ran >> checks; {HOLD}"), "--max-rounds", "1"]);
        w.pid();
        if !is_crash {
            w.ok(&["daemon", "stop"]);
        }
        drop(daemon);
        let _daemon = w.daemon(&[]);
        w.write("go", "");
        w.completes(&run);
        assert_eq!((check_count(&w), w.model.count()), (expected_checks, 1));
    }
}

/// Takes a run to its end, with a daemon that dies after so many commits. Returns the end, and whether it has died.
pub fn end_despite_a_crash(w: &World, spawn: &Value, commits: u32) -> (Value, bool) {
    let run_to_end = || {
        let mut control = Control::connect(&w.home)?;
        control.ask(&json!({"op": "hello", "protocol": 1}))?;
        control.ask(spawn)?;
        control.ask(&json!({"op": "subscribe", "since": "0"}))?;
        let mut events = std::iter::from_fn(|| Some(control.frame()?["event"].clone()));
        events.find(|event| event["type"] == "completed")
    };
    let mut first = w.daemon(&[("LEV_CRASH_AFTER_COMMITS", &commits.to_string())]);
    if let Some(end) = run_to_end() {
        return (end, false);
    }
    assert_eq!(first.exit_code(), Some(137));
    let _second = w.daemon(&[]);
    (run_to_end().unwrap(), true)
}

#[test]
fn a_crash_after_any_commit_runs_each_rounds_check_once() {
    let mut commits = 1;
    loop {
        let w = fixer();
        let spawn =
            json!({"op": "spawn", "key": "s", "task": "Go.", "workdir": w.work, "yolo": true, "until": NEEDS_FIX});
        let (end, has_crashed) = end_despite_a_crash(&w, &spawn, commits);
        assert_eq!((&end["status"], check_count(&w)), (&json!("complete"), 2), "after commit {commits}");
        if !has_crashed {
            break;
        }
        commits += 1;
    }
    assert!(commits > 6, "only {commits} commits were tried");
}

#[test]
fn an_agents_command_cannot_give_a_run_a_check() {
    let w = World::with_replies([vec![shell("lev run -t Help. --until 'touch unapproved'")], done()]);
    assert_has(&w.results_of(&["--allow", "shell"])[0], "cannot give a run a check with --until");
    assert_eq!(w.read("unapproved"), None);
}

#[test]
fn flags_that_make_no_goal_are_refused() {
    let w = idler();
    for (flags, words) in [
        (&["--until", " "][..], "the command of --until is empty"),
        (&["--max-rounds", "3"], "--until"),
        (&["--until", "true", "--max-rounds", "0"], "--max-rounds"),
        (&["--until", "true", "--check-timeout", "0"], "--check-timeout must be more than 0"),
    ] {
        w.lev(&[&["run", "-t", "Do it."], flags].concat()).failed_with(2, words);
    }
    assert_eq!(w.model.count(), 0);
}
