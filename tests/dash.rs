//! `lev dash`, on a terminal. Its views and its guard are tested key by key in `lev-dash`.

mod tmux;
pub mod window;

use rustix::process::Signal;

use crate::harness::*;
use window::Window;

/// `setsid` keeps it from finding the terminal in which the tests run, and taking that one's size.
fn command(w: &World) -> std::process::Command {
    w.program("setsid", &[env!("CARGO_BIN_EXE_lev"), "dash"])
}

fn dash(w: &World) -> Window {
    let mut window = Window::new(command(w));
    window.expect("? help");
    window
}

#[test]
fn a_run_is_started_streamed_approved_denied_and_continued() {
    let gate = Gate::default();
    let first = vec![say("Thinking **aloud**"), gate.hold(), write("a"), shell("echo one\nrm a")];
    let w = World::with_replies([first, done(), vec![say("Once more.")]]);
    let mut window = dash(&w);
    window.press("sDo it.\r");
    window.expect("  Thinking aloud\n");
    gate.open();
    window.expect("This run waits for you");
    window.press("\t");
    window.expect("│ +héllo\n");
    window.expect("y approve");
    window.press("y");
    window.expect("│ echo one\n│ rm a\n");
    window.expect("y approve");
    window.press("dkeep it\r");
    window.expect("Nothing waits for you");
    window.press("\t");
    window.expect("■ complete");
    assert_eq!(w.read("a").unwrap(), "héllo\n");
    assert_has(&w.model.last().results()[1], "keep it");
    window.press("mAgain.\r");
    window.expect("Once more.");
    assert_eq!(w.model.last().last_text(), "Again.");
}

#[test]
fn a_yes_approves_neither_a_request_to_come_nor_the_one_after_an_answer_from_elsewhere() {
    let w = World::with_replies([vec![write("a")], done()]);
    let mut window = dash(&w);
    window.press("\ty?");
    window.expect("Everywhere");
    window.press(" ");
    let first = w.request(&w.run(&[]), 0);
    let second = w.request(&w.run(&[]), 0);
    window.expect("1 of 2");
    window.expect("y approve");
    w.ok(&["respond", &first, "--deny"]);
    window.expect("That request was denied by lev respond.");
    window.press("yq");
    window.ends_restored();
    assert_eq!((w.read("a"), w.json(&["respond"]).to_string().contains(&second)), (None, true));
}

#[test]
fn a_run_is_paused_resumed_and_cancelled_and_a_refusal_is_shown() {
    let w = World::with_replies([vec![Gate::default().hold()]]);
    let run = w.run(&[]);
    let mut window = dash(&w);
    window.expect("running ─");
    window.press("r");
    window.expect("! cannot resume run");
    window.press("p");
    window.expect("paused ─");
    window.press("r");
    window.expect("running ─");
    window.press("xy");
    window.expect("cancelled ─");
    assert_eq!(w.event(&run, "completed")["status"], "cancelled");
}

#[test]
fn a_request_is_answered_across_a_restart_of_the_daemon() {
    let w = World::with_replies([vec![write("a")], done()]);
    let run = w.run(&[]);
    let mut window = dash(&w);
    window.press("\t");
    window.expect("y approve");
    w.ok(&["daemon", "restart"]);
    w.request(&w.run(&[]), 0);
    window.expect("1 of 2");
    window.expect("y approve");
    window.press("y");
    w.completes(&run);
}

#[test]
fn a_stopped_daemon_is_left_stopped_and_found_again() {
    let w = World::new(|request| if request.last_text() == "Again." { vec![say("Once more.")] } else { done() });
    w.completes(&w.run(&[]));
    let mut window = dash(&w);
    window.expect("All done.");
    w.ok(&["daemon", "stop"]);
    window.expect("not live: the daemon is not running");
    w.completes(&w.run(&[]));
    window.expect("2 ended");
    w.ok(&["daemon", "stop"]);
    window.expect("has not come back");
    // This is when the daemon returns, not a wait for anything: by then only the new socket can wake the dashboard.
    std::thread::sleep(std::time::Duration::from_millis(1500));
    w.completes(&w.run(&[]));
    window.expect("3 ended");
    window.press("mAgain.\r");
    window.expect("Once more.");
}

#[test]
fn a_daemon_that_is_killed_is_started_again_and_its_request_answered() {
    let w = World::with_replies([vec![write("a")], done()]);
    let daemon = w.daemon(&[]);
    let run = w.run(&[]);
    let mut window = dash(&w);
    window.press("\t");
    window.expect("y approve");
    drop(daemon);
    until("a new daemon", || Control::connect(&w.home)?.ask(&json!({"op": "hello", "protocol": 1})));
    window.press("y");
    window.expect("✓ approved the request");
    w.completes(&run);
    w.ok(&["daemon", "stop"]);
    window.expect("not live");
    w.ok(&["daemon", "start"]);
    window.expect("✓ approved the request");
}

#[test]
fn a_deleted_run_leaves_and_a_cursor_that_is_refused_has_all_loaded_afresh() {
    let w = World::with_replies([done()]);
    let [first, second] = [(); 2].map(|()| w.run(&[]));
    for run in [&first, &second] {
        w.completes(run);
    }
    let mut window = dash(&w);
    window.expect("2 ended");
    w.control().ok(json!({"op": "delete", "run": second}));
    window.expect("1 ended");
    window.expect(&format!("─ {} complete", &first.rsplit('-').next().unwrap()[..6]));
    // A new journal refuses the old cursor, as a pruned one does.
    w.ok(&["daemon", "stop"]);
    assert_eq!(finish(w.program("sh", &["-c", "cd ../.lev && rm -r world.db* runs"])).code, Some(0));
    w.ok(&["daemon", "start"]);
    window.expect("No runs yet");
    window.press("sDo it.\r");
    window.expect("All done.");
    window.press("q");
    assert!(!window.ends_restored().contains("cursor"));
}

#[test]
fn an_older_daemon_is_spoken_of_on_the_screen() {
    let w = World::with_replies([done()]);
    crate::service::versions::start_older_daemon(&w, "0.0.1");
    let mut window = dash(&w);
    window.expect("! the daemon is lev 0.0.1");
    window.press("sDo it.\r");
    window.expect("All done.");
    window.press("q");
    assert!(!window.ends_restored().contains("warning:"));
}

#[test]
fn a_hosted_agents_request_is_approved_and_its_context_is_not_made_up() {
    let w = World::in_order([]);
    let recording = concat!(env!("CARGO_MANIFEST_DIR"), "/crates/lev-delegate/recordings/claude-approval.jsonl");
    w.write("script", format!("#!/bin/sh\nread _; head -n 3 '{recording}'; read _; tail -n +4 '{recording}'\n"));
    assert_eq!(finish(w.program("install", &["script", "agent"])).code, Some(0));
    w.configure(&format!("[other_agents.claude]\ncommand = {}", json!(w.work.join("agent"))));
    let run = w.run(&["--via", "claude"]);
    let mut window = dash(&w);
    window.press("\t");
    window.expect("│ echo hi > out.txt");
    window.expect("y approve");
    window.press("y\t3");
    window.expect("another agent keeps the context");
    w.completes(&run);
}

#[test]
fn every_page_of_runs_is_listed_with_its_stages_and_context() {
    let w = World::with_replies([done()]);
    w.ok(&["daemon", "start"]);
    w.unnudged("[stages.draft]\n[stages.draft.transitions.polish]\n[stages.polish]");
    // Long tags fill a page with fewer runs.
    let tags: serde_json::Map<_, _> = (0..16).map(|name| (name.to_string(), json!("x".repeat(500)))).collect();
    for _ in 0..6 {
        w.control().ok(json!({"op": "spawn", "workdir": w.work, "count": 100, "tags": tags}));
    }
    w.completes(&w.run(&[]));
    assert!(!w.control().ok(json!({"op": "list"}))["next_page"].is_null(), "one page holds them all");
    let mut window = dash(&w);
    window.expect("600 active · 1 ended");
    window.press("/do it\r2");
    window.expect("1 of 601");
    window.expect("└─→ polish        always, taken 1×");
    window.resize(30, 8);
    window.expect("lev dash needs");
    window.resize(120, 40);
    window.expect("AGENT");
    window.press("3");
    window.expect("\nconversation ");
}

#[test]
fn foreign_text_is_inert_and_colour_can_be_turned_off() {
    let w = World::with_replies([vec![say("a\x1b]0;title\x07b")]]);
    w.completes(&w.run(&[]));
    for (no_colour, is_coloured) in [("", true), ("1", false)] {
        let mut command = command(&w);
        command.env("NO_COLOR", no_colour);
        let mut window = Window::new(command);
        window.expect("a\\u{1b}]0;title\\u{7}b");
        window.press("\x03");
        let written = window.ends_restored();
        assert_eq!((written.contains("\x1b]"), written.contains("38;5;")), (false, is_coloured));
    }
}

#[test]
fn a_signal_gives_the_terminal_back() {
    let w = World::with_replies([done()]);
    for signal in [Signal::TERM, Signal::HUP, Signal::INT, Signal::QUIT] {
        let window = dash(&w);
        window.process.signal(signal);
        window.ends_restored();
    }
}

#[test]
fn it_ends_when_its_terminal_closes_without_a_signal() {
    let w = World::with_replies([done()]);
    let (mut master, slave) = window::open(80, 24);
    let mut process = window::start(command(&w), slave);
    std::io::Read::read_exact(&mut master, &mut [0]).unwrap();
    drop(master);
    // It fails if it was drawing at the time.
    assert!(matches!(process.exit_code(), Some(0 | 1)));
}

#[test]
fn off_a_terminal_it_says_what_to_use_instead() {
    World::with_replies([done()]).lev(&["dash"]).failed_with(2, "`lev ps`");
}

#[test]
fn a_run_at_its_budget_is_in_the_inbox_where_its_limit_is_raised() {
    let w = World::with_replies([crate::budgets::counted(vec![call("list_dir", json!({}))]), done()]);
    let run = w.run(&["--max-tokens", "500"]);
    w.any_pause();
    let mut window = dash(&w);
    window.press("\t");
    window.expect("│ it has used 1000 tokens, and its limit is 500");
    window.expect("r raise the limit");
    window.press("r9000\r");
    window.expect("Nothing waits for you");
    w.completes(&run);
    assert_eq!(w.meta(&run)["budget"], json!({"max_tokens": 9000}));
}

#[test]
fn a_run_is_started_in_plan_mode_and_its_mode_and_model_are_changed() {
    let w = World::with_replies([vec![write("a")], done()]);
    let mut window = dash(&w);
    window.press("s\x1b[ZDo it.\r");
    window.expect("■ complete");
    window.expect("o mode: plan  M model: local/scripted");
    assert_has(&w.model.last().results()[0], "plan mode is on");
    window.press("oyo\t\r");
    window.expect("o mode: yolo");
    window.press("M");
    window.expect("\n  local/scripted\n");
    window.press("local/other\r");
    window.expect("M model: local/other");
}
