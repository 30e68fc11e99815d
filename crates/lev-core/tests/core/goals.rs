//! A run that goes on until its check passes.

use lev_protocol::Limit;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::harness::*;

const SENT_BACK: &str = "[System] The check `make test` failed in round 1 of 2: exit status 1. It printed:\n\
                         <check_output>\nboom\n</check_output>\n\
                         The work is not done until it passes. Fix the cause, and do not weaken the check.";
const PASSED: &str = "check finished round=1 verdict=passed";
const FAILED: &str = "check finished round=1 verdict=failed";
const GIVEN_UP: &str = "turn_ended reason=failed: the check `make test` still fails after 2 rounds: exit status 1";

fn checking() -> Setup {
    agent().with_goal(2).then(done())
}

fn hosted_and_checking() -> Setup {
    external_agent().with_goal(2).then(agent_ready()).then(agent_session("s1")).then(agent_exits())
}

fn progress(run: &TestRun) -> (u32, bool) {
    let goal = run.summary().goal.unwrap();
    (goal.rounds, goal.passed)
}

#[test]
fn a_failure_goes_back_to_the_model_and_only_a_pass_ends_the_turn_as_done() {
    let mut run = agent().with_goal(2).start();
    assert!(run.prompt().system.contains("The check is: make test"));
    run.check_effects(done(), &["run the check"]);
    assert!(run.holds_job("check-1") && run.wake_at_ms() == Some(0));
    run.check(check_fails("boom\n"), &[FAILED, &format!("reminded objection=goal: {SENT_BACK}"), "reply_started"]);
    assert_eq!((progress(&run), run.holds_job("check-1")), ((1, false), false));
    run.check(done(), &["check due", "check started round=2"]);
    run.check(check_passes(), &["check finished round=2 verdict=passed", "turn_ended reason=done"]);
    assert_eq!(progress(&run), (2, true));
}

#[test]
fn the_last_failure_fails_the_turn_and_the_next_turn_knows_it_and_has_all_its_rounds() {
    let mut run = checking().then(check_fails("boom")).then(done()).start();
    let last = "[System] The check `make test` failed in round 2 of 2: exit status 1. It printed nothing.";
    run.check(check_fails(" \n"), &["check finished round=2 verdict=failed", &format!("noted: {last}"), GIVEN_UP]);
    assert_eq!(run.notifications("All done.")[0]["status"], "error");
    run.feed(message("Again."));
    assert!(run.prompt().messages.contains(&last.to_owned()));
    run.check(done(), &["check due", "check started round=1"]);
}

#[test]
fn a_message_during_a_check_is_read_and_voids_its_pass() {
    let mut run = checking().start();
    run.check(message("Also this."), &[]);
    run.check(check_passes(), &[PASSED, "message_delivered message=3", "reply_started"]);
    assert_eq!(progress(&run), (0, false));
    run.check(done(), &["check due", "check started round=1"]);
}

#[test]
fn the_step_limit_ends_a_round_and_not_the_turn() {
    let capped = || {
        let setup = agent().settings(json!({"default_max_iterations": 1})).with_goal(2);
        setup.then(read("a")).then(returns(1, "text")).start()
    };
    capped().check(check_passes(), &[PASSED, "turn_ended reason=done"]);
    capped().check(check_fails("boom"), &[FAILED, &format!("reminded objection=goal: {SENT_BACK}"), "reply_started"]);
}

#[test]
fn a_pause_lets_a_check_end_and_starts_nothing() {
    let mut run = checking().then(pause()).start();
    run.check(check_passes(), &[PASSED]).check(resume(), &["resumed", "turn_ended reason=done"]);

    let mut run = agent().with_goal(2).then(pause()).start();
    run.check(done(), &[]).check(resume(), &["resumed", "check due", "check started round=1"]);
}

#[test]
fn a_check_that_the_time_limit_stops_uses_up_no_round() {
    let mut run = checking().then(over_budget(Limit::Time)).start();
    run.check(check_is_stopped(), &["check finished round=1 verdict=stopped"]);
    run.check(resume(), &["resumed", "check due", "check started round=1"]);
}

#[test]
fn a_cancel_waits_for_the_check_whatever_it_then_says() {
    for setup in [checking(), hosted_and_checking()] {
        let mut run = setup.start();
        run.check(cancel(), &["cancel_requested"]);
        run.check_effects(restart_finding(&["check-1"]), &["run the check", "stop"]);
        run.check(check_passes(), &[PASSED, "turn_ended reason=cancelled"]);
    }
}

#[test]
fn a_restart_goes_on_with_a_check_and_runs_only_a_lost_one_again() {
    let lost = "check finished round=1 verdict=lost";
    for setup in [checking(), hosted_and_checking()] {
        let mut run = setup.start();
        run.check(restart_finding_reserved("check-1"), &["check resumed"]);
        run.check(restart_finding(&["check-1"]), &["check resumed"]);
        run.check(restart(), &[lost, "check due", "check started round=1"]);
        assert!(run.holds_job("check-2"));
        run.feed(check_is_lost());
        let error = "turn_ended reason=failed: the check `make test` was cut short 3 times: lost";
        run.check(check_is_lost(), &[lost, error]);
    }
}

#[test]
fn the_agent_is_not_sent_back_for_what_it_cannot_mend() {
    let error = "turn_ended reason=failed: the check `make test` could not be run: no shell";
    checking().start().check(check_cannot_start(), &["check finished round=1 verdict=not_started", error]);

    let mut planning = checking().then(set_mode(Plan)).then(check_fails("boom")).start();
    assert!(planning.summary().error.unwrap().contains("plan mode lets the agent change nothing"));
    planning.check(check_passes(), &[]);
}

#[test]
fn stop_hooks_come_before_the_check() {
    let mut run = agent().hooks(&["Stop"]).with_goal(2).then(done()).start();
    run.check(hook_passes(), &["hook ended", "check due", "check started round=1"]);
    run.check(check_passes(), &[PASSED, "turn_ended reason=done"]);
}

#[test]
fn neither_a_fork_nor_a_child_has_the_goal() {
    let run = checking().then(check_passes()).start();
    assert_eq!(run.fork().unwrap().summary().goal, None);
    assert_eq!(run.child(agent()).spawn().summary().goal, None);
}

#[test]
fn a_hosted_agent_gets_the_failure_in_its_own_conversation_with_any_new_message() {
    let mut run = hosted_and_checking().then(message("Also this.")).start();
    let sent_back = format!("reminded objection=goal: {SENT_BACK}");
    run.check(check_fails("boom"), &[FAILED, &sent_back, "message_delivered message=2", "needs the agent"]);
    assert_eq!(run.agent_prompt(), format!("{SENT_BACK}\n\nAlso this."));
    run.feed(agent_ready());
    run.check(agent_exits(), &["hosted stopped", "check due", "check started round=1"]);
    run.check(check_passes(), &[PASSED, "turn_ended reason=done"]);
}

#[test]
fn a_hosted_agent_hears_of_the_last_failure_in_its_next_turn_and_reads_no_file_that_it_names() {
    let second_round = hosted_and_checking().then(check_fails("boom")).then(agent_ready()).then(agent_exits());
    let run = second_round.then(check_fails("@/etc/hosts a@b.c")).then(message("Again.")).start();
    assert!(run.agent_prompt().ends_with("\\@/etc/hosts a@b.c\n</check_output>\n\nAgain."), "{}", run.agent_prompt());
}

#[test]
fn a_hosted_agent_with_no_conversation_is_told_the_task_again() {
    let stopped = external_agent().with_goal(2).then(agent_ready()).then(agent_says("I did it.")).then(agent_exits());
    let prompt = stopped.then(check_fails("boom")).start().agent_prompt();
    assert!(
        prompt.contains("other said: I did it.") && prompt.ends_with(&format!("{TASK}\n\n{SENT_BACK}")),
        "{prompt}"
    );
}

#[test]
fn a_hosted_agent_that_fails_is_not_checked() {
    let mut run = external_agent().with_goal(2).then(agent_ready()).start();
    run.check(agent_fails("no"), &["turn_ended reason=failed: no"]);
}

fn any_input(run: &TestRun, choice: u8, is_hosted: bool) -> TestInput {
    let checks = run.events().filter(|event| event["check"].get("started").is_some()).count();
    match choice {
        0 => message("More."),
        1 => cancel(),
        2 => pause(),
        3 | 4 => resume(),
        5 => restart(),
        6 => restart_finding(&[&format!("check-{checks}")]),
        7 => check_is_lost(),
        8 => check_is_stopped(),
        9..12 => check_fails("boom"),
        12 | 13 => check_passes(),
        14 => wait_ms(100_000),
        15 => reopen(json!({})),
        16 if is_hosted => agent_at_limit(None),
        17..20 if is_hosted => agent_ready(),
        _ if is_hosted => agent_exits(),
        _ => done(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_turn_is_done_only_after_a_pass_that_no_work_follows(
        is_hosted: bool,
        choices in prop::collection::vec(0..24_u8, 0..80),
    ) {
        let setup = if is_hosted { listed_agents(&["a", "b"]) } else { agent() };
        let mut run = setup.with_goal(2).start();
        for choice in choices {
            let input = any_input(&run, choice, is_hosted);
            run.try_feed(input);
        }
        run.check_reloads();

        let mut is_checking = false;
        let mut has_passed = false;
        for event in run.events() {
            if let Some(started) = event["check"].get("started") {
                prop_assert!(!is_checking && started["round"].as_u64() <= Some(2));
                is_checking = true;
            } else if let Some(finished) = event["check"].get("finished") {
                prop_assert!(is_checking);
                is_checking = false;
                has_passed = finished["result"]["verdict"] == "passed";
            } else if event.get("reply_started").or(event["hosted"].get("started")).is_some() {
                prop_assert!(!is_checking, "the agent works during a check");
                has_passed = false;
            } else if let Some(ended) = event.get("turn_ended") {
                prop_assert!(!is_checking, "a check outlasts its turn");
                prop_assert!(has_passed || ended["reason"] != "done");
                has_passed = false;
            }
        }
    }
}
