//! Another agent at its usage limit: the wait for its reset, and the handover to the next one.

use lev_protocol::CallResult;

use crate::harness::*;

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const INTERRUPTED: &str = "[System] You were interrupted by your usage limit, which should be over now.";

fn working() -> Setup {
    external_agent().then(agent_ready()).then(agent_session("s1"))
}

fn parked() -> Setup {
    working().then(agent_at_limit(Some(HOUR_MS)))
}

/// `a` has handed over to `b`, which has yet to start. `a` may be tried again after two hours.
fn handed_over() -> Setup {
    let first = listed_agents(&["a", "b"]).yolo().then(agent_ready()).then(agent_session("of-a"));
    let worked = first.then(agent_says("Half is done.")).then(agent_calls(agent_command("make @all")));
    let built = worked.then(agent_call_ends(CallResult::completed("built")));
    built.then(agent_at_limit(Some(2 * HOUR_MS))).then(reopen(json!({})))
}

#[test]
fn the_run_parks_until_the_stated_reset_and_then_goes_on_in_the_same_conversation() {
    let mut run = working().start();
    run.check(
        agent_at_limit(Some(125 * MINUTE_MS)),
        &[
            &format!("hosted interrupted: {INTERRUPTED}"),
            "noticed: it has hit its limit",
            "hosted limit_reached until_ms=7500000",
            "paused reason=usage_limit: other is at its usage limit, so the run waits 2h 5m and then goes on by itself",
            "needs to wait 7500000 ms",
        ],
    );
    assert_eq!((run.wake_at_ms(), run.summary().waiting_on.unwrap().until_ms), (Some(7_500_000), Some(7_500_000)));
    assert!(!run.holds_job("agent-1"));
    run.check(restart(), &["needs to wait 7500000 ms"]).check(message("Also this."), &["needs to wait 7500000 ms"]);
    run.check(wait_ms(7_500_000), &["resumed", "message_delivered message=2", "needs the agent"]);
    let prompt = run.agent_prompt();
    assert!(prompt.starts_with(INTERRUPTED) && prompt.ends_with(&format!("{TASK}\n\nAlso this.")), "{prompt}");
}

#[test]
fn a_reset_that_is_missing_past_absurd_or_always_near_gives_ever_longer_waits() {
    let resets: [fn(i64) -> Option<i64>; 4] = [|_| None, |now| Some(now - 1), |_| Some(i64::MAX), |now| Some(now + 1)];
    for (row, reset) in resets.into_iter().enumerate() {
        let mut run = working().start();
        let mut now_ms = 0;
        let mut minutes = Vec::new();
        for _ in 0..8 {
            run.feed(agent_says("You have hit your limit.")).feed(agent_at_limit(reset(now_ms)));
            let wait = run.wake_at_ms().unwrap() - now_ms;
            minutes.push(wait / MINUTE_MS);
            now_ms += wait;
            run.feed(wait_ms(wait)).feed(agent_ready());
        }
        let first = if row == 3 { 0 } else { 1 };
        assert_eq!(minutes, [first, 2, 4, 8, 16, 32, 60, 60]);
        assert_eq!(run.agent_prompt().matches(INTERRUPTED).count(), 1);

        run.feed(agent_calls(agent_command("make"))).feed(agent_at_limit(None));
        assert_eq!(run.wake_at_ms(), Some(now_ms + MINUTE_MS));
    }
}

#[test]
fn a_resume_tries_at_once_a_pause_keeps_it_from_going_on_and_a_cancel_ends_it() {
    let at_once = ["hosted limits_forgotten", "resumed", "needs the agent"];
    parked().start().check(resume(), &at_once);
    parked().start().check(cancel(), &["cancel_requested", "turn_ended reason=cancelled"]);

    let mut run = parked().start();
    run.check(pause(), &["paused"]);
    assert_eq!(run.wake_at_ms(), None);
    run.check(resume(), &at_once);
}

#[test]
fn a_delegate_waits_no_longer_than_it_may_work() {
    let delegate = || working().launch(json!({"via": {"agent": "other", "timeout_secs": 3600}})).start();
    assert_eq!(delegate().feed(agent_at_limit(Some(HOUR_MS))).wake_at_ms(), Some(HOUR_MS));
    delegate().check(agent_at_limit(Some(HOUR_MS + 1)), &["turn_ended reason=failed: it has hit its limit"]);
}

#[test]
fn the_next_agent_gets_the_task_and_a_summary_in_a_conversation_of_its_own() {
    let mut run = listed_agents(&["a", "b"]).then(agent_ready()).start();
    run.check(
        agent_at_limit(None),
        &[
            &format!("hosted interrupted: {INTERRUPTED}"),
            "noticed: it has hit its limit",
            "hosted limit_reached until_ms=60000",
            "noticed: a is at its usage limit, so b takes over",
            "hosted handed_over to=b",
            "needs the config",
        ],
    );

    let mut run = handed_over().start();
    assert_eq!((run.summary().agent_name.as_str(), run.agent_session()), ("b", None));
    let record = "<record>\n- a said: Half is done.\n- a called Bash: make \\@all (done)\n\
                  - a stopped at its usage limit\n</record>";
    let prompt = run.agent_prompt();
    assert!(prompt.ends_with(&format!("{record}\n\nWhat the user wants now is:\n\n{TASK}")), "{prompt}");
    assert!(!prompt.contains(INTERRUPTED));

    run.feed(agent_ready()).feed(agent_session("of-b")).feed(agent_says("Done.")).feed(agent_exits());
    run.feed(message("More."));
    assert_eq!((run.agent_prompt().as_str(), run.agent_session()), ("More.", Some("of-b")));
}

#[test]
fn an_agent_that_never_read_the_summary_gets_it_in_the_next_turn() {
    let prompt = handed_over().then(cancel()).then(message("More.")).start().agent_prompt();
    assert!(prompt.contains(&format!("The user's first message was:\n{TASK}")), "{prompt}");
    assert!(prompt.contains("Half is done.") && prompt.ends_with("More."), "{prompt}");
}

#[test]
fn with_all_at_their_limits_the_earliest_reset_counts_and_that_agent_has_its_conversation_back() {
    let mut run = handed_over().then(agent_ready()).then(agent_session("of-b")).start();
    run.feed(agent_says("The rest is begun.")).feed(agent_at_limit(Some(3 * HOUR_MS)));
    let waiting = run.summary().waiting_on.unwrap();
    let detail = "a and b are at their usage limits, so the run waits 2h 0m and then goes on by itself";
    assert_eq!((waiting.detail.as_deref(), waiting.until_ms), (Some(detail), Some(2 * HOUR_MS)));

    let taken_back = "noticed: b is at its usage limit, so a takes over";
    run.check(wait_ms(2 * HOUR_MS), &["resumed", taken_back, "hosted handed_over to=a", "needs the config"]);
    assert_eq!(run.agent_session(), Some("of-a"));
    assert!(run.agent_prompt().contains("- b said: The rest is begun."));
}

#[test]
fn a_summary_is_bounded_and_keeps_the_newest_steps() {
    let mut run = listed_agents(&["a", "b"]).then(agent_ready()).start();
    for step in 0..100 {
        run.feed(agent_says(&format!("step-{step} {}", "é".repeat(5000))));
    }
    let prompt = run.feed(agent_at_limit(None)).agent_prompt();
    assert!(prompt.len() < 26 << 10 && prompt.contains("step-99 ") && prompt.contains("(left out: 88 earlier steps)"));
}
