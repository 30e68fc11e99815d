//! A turn that a pause, a budget or the daemon's death cuts into.

use rustix::process::Signal;

use super::*;

/// Gemini CLI, which stays in a call unless it is resumed.
fn in_a_call() -> String {
    format!("cat > prompt; [[ $* = *--resume* ]] && play gemini-resume && exit; play gemini-tool 1,3; {LINGER}")
}

#[cfg(target_os = "linux")]
fn until_frozen(pid: u32, wanted: bool) {
    let is_frozen = || std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ");
    until("the command to be frozen or thawed", || (is_frozen() == wanted).then_some(()));
}

fn limit_of_pause(w: &World, run: &str) -> Value {
    until("the pause", || Some(w.meta(run)["waiting_on"]["limit"].clone()).filter(Value::is_string))
}

#[test]
fn with_no_daemon_for_too_long_no_process_is_left_and_the_turn_is_not_run_again() {
    let w = World::in_order([]);
    stand_in(&w, "gemini", "[limits]\nlinger = 0", &in_a_call());
    let daemon = w.daemon(&[]);
    let run = w.run(&["--via", "gemini"]);
    let pid = w.pid();
    w.event(&run, "tool_call_started");
    daemon.signal(Signal::KILL);
    drop(daemon);
    until("the command to end", || (!is_alive(pid)).then_some(()));
    let _daemon = w.daemon(&[]);
    assert_has(&w.error_of(&run), "may have done all, part or none");
    assert_eq!(w.event(&run, "tool_call_finished")["status"], "outcome_unknown");
    next_turn(&w, &run, 1);
    let starts = lines(&w, "args");
    assert_eq!((starts.len(), lines(&w, "prompt")), (2, vec!["Again.".into()]));
    assert_has(&starts[1], "--resume 806c225e");
}

#[test]
fn a_turn_goes_on_through_a_crash_and_a_restart_and_each_event_is_stored_once() {
    let script = "mkfifo go; play claude-tool 1,3; cat go; play claude-tool '4,$'";
    let history = |interrupt: &dyn Fn(&World, Process)| {
        let w = hosting("claude", script);
        let daemon = w.daemon(&[]);
        let run = w.run(&["--via", "claude", "--yolo"]);
        w.event(&run, "tool_call_started");
        interrupt(&w, daemon);
        std::fs::write(w.work.join("go"), "").unwrap();
        w.completes(&run);
        assert_eq!(lines(&w, "args").len(), 1);
        let events = w.ok(&["events", "--run", &run, "--no-follow"]);
        let kinds: Vec<_> = events.lines().map(|line| line.parse::<Value>().unwrap()["type"].clone()).collect();
        (kinds, w.ok(&["result", &run]), w.meta(&run)["cost_usd"].clone())
    };
    let undisturbed = history(&|_, daemon| std::mem::forget(daemon));
    let disturbed = history(&|w, daemon| {
        drop(daemon);
        w.ok(&["daemon", "start"]);
        w.ok(&["daemon", "restart"]);
    });
    assert_eq!(disturbed, undisturbed);
}

#[test]
fn an_open_approval_keeps_its_id_through_a_restart_and_its_answer_is_sent_once() {
    let w = hosting("claude", "hear; play claude-approval 1,3; hear; cat go; play claude-approval '4,$'; cat >> heard");
    assert_eq!(finish(w.program("mkfifo", &["go"])).code, Some(0));
    let run = w.run(&["--via", "claude"]);
    let request = w.request(&run, 0);
    w.ok(&["daemon", "restart"]);
    w.ok(&["respond", &request, "--approve"]);
    w.ok(&["daemon", "restart"]);
    std::fs::write(w.work.join("go"), "").unwrap();
    w.completes(&run);
    let heard = lines(&w, "heard");
    assert!(heard.len() == 2 && heard[1].contains(r#""behavior":"allow""#), "{heard:?}");
}

#[test]
fn stopping_the_daemon_ends_the_agent_and_its_request_approves_nothing() {
    let w = hosting("claude", &format!("echo $$ > pid; {ASKS}"));
    let run = w.run(&["--via", "claude"]);
    let request = w.request(&run, 0);
    w.ok(&["daemon", "stop"]);
    assert!(!is_alive(w.pid()));
    w.ok(&["daemon", "start"]);
    assert_has(&w.error_of(&run), "lev was stopped");
    w.lev(&["respond", &request, "--approve"]).failed_with(1, "withdrawn");
    assert!(!w.read("heard").unwrap().contains("behavior"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_pause_freezes_all_that_the_agent_has_started_and_a_cancel_still_ends_it() {
    let w = hosting("gemini", &in_a_call());
    let run = w.run(&["--via", "gemini"]);
    let pid = w.pid();
    for (verb, is_frozen) in [("pause", true), ("resume", false), ("pause", true)] {
        w.ok(&[verb, &run]);
        until_frozen(pid, is_frozen);
    }
    w.ok(&["cancel", &run]);
    assert_eq!((is_alive(pid), lines(&w, "args").len()), (false, 1));
}

#[test]
#[cfg(target_os = "linux")]
fn a_limit_that_is_set_during_a_turn_freezes_the_agent_until_it_is_raised() {
    let w = hosting("gemini", &in_a_call());
    let run = w.run(&["--via", "gemini"]);
    let pid = w.pid();
    // The turn may be past any small limit already, and such a limit is refused.
    let mut limits = (0..).map(|power| format!("{}ms", 50 << power));
    limits.find(|limit| w.lev(&["resume", &run, "--max-time", limit]).code == Some(0));
    assert_eq!(limit_of_pause(&w, &run), "time");
    until_frozen(pid, true);
    w.ok(&["resume", &run, "--max-time", "1h"]);
    until_frozen(pid, false);
}

#[test]
fn tokens_count_during_a_turn_and_only_once() {
    let stream = |event| json!({"type": "stream_event", "event": event});
    let usage = print(&[
        stream(json!({"type": "message_start", "message": {"usage": {"input_tokens": 100, "output_tokens": 1}}})),
        stream(json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 10}})),
    ]);
    let script = format!("mkfifo go; play claude-tool 1,2; {usage} play claude-tool 3; cat go; play claude-tool '4,$'");
    let w = hosting("claude", &script);
    let run = w.run(&["--via", "claude", "--yolo", "--max-tokens", "50"]);
    assert_eq!(limit_of_pause(&w, &run), "tokens");
    w.ok(&["resume", &run, "--max-tokens", "1000"]);
    std::fs::write(w.work.join("go"), "").unwrap();
    w.completes(&run);
    let total = &w.nth_event(&run, "tokens_used", 1)["total"];
    assert_eq!([&total["prompt_tokens"], &total["completion_tokens"]], [200, 20]);
}

#[test]
fn a_limit_on_cost_holds_back_the_next_turn() {
    let w = hosting("claude", CLAUDE);
    let run = w.run(&["--via", "claude", "--max-cost", "0.0002"]);
    w.completes(&run);
    w.ok(&["msg", &run, "Again."]);
    assert_eq!((limit_of_pause(&w, &run), lines(&w, "args").len()), (json!("cost"), 1));
    w.ok(&["resume", &run, "--max-cost", "1"]);
    assert_eq!(w.nth_event(&run, "completed", 1)["status"], "complete");
}

#[test]
fn an_agent_that_stops_at_what_was_left_to_spend_goes_on_when_the_limit_is_raised() {
    let result = json!({"type": "result", "subtype": "error_max_budget_usd", "is_error": true, "usage": {}, "total_cost_usd": 0.75});
    let stops = format!("hear; play claude-text 1; {}", print(&[result]));
    let w = hosting("claude", &stops);
    let run = w.run(&["--via", "claude", "--max-cost", "0.5"]);
    assert_eq!(limit_of_pause(&w, &run), "cost");
    w.wait_until_idle();
    // This time its total does not grow, so the limit at which it stops is not lev's.
    w.ok(&["resume", &run, "--max-cost", "2"]);
    assert_has(&w.error_of(&run), "error_max_budget_usd");
    let told = |args: &String| args.split("--max-budget-usd=").nth(1).unwrap().split(' ').next().map(str::to_owned);
    assert_eq!(lines(&w, "args").iter().filter_map(told).collect::<Vec<_>>(), ["0.5", "1.25"]);
    assert_has(&lines(&w, "heard")[1], "interrupted by a limit on cost");
}
