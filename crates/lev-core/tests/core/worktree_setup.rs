//! The command with which a project readies a new worktree.

use crate::harness::*;

const STARTED: &str = "job_started job=0 command='npm ci' confined";
const ENDED: &str = "job_ended job=0 command='npm ci' ending=exited";
const DELIVERED: &str = "message_delivered message=1";

fn due() -> Setup {
    agent().with_setup_command()
}

fn running() -> Setup {
    due().then(setup_trusted())
}

#[test]
fn the_first_model_call_waits_for_the_command_and_is_told_how_it_ended() {
    due().start().check_effects(setup_trusted(), &["start the set-up command"]);

    let mut run = blueprint("[stages.work]\navailable_tools = [\"shell\"]").with_setup_command().start();
    run.check(setup_trusted(), &[STARTED]).check(setup_trusted(), &[]);
    run.check(job_ends(0), &[ENDED, DELIVERED, "job_noted job=0", "reply_started"]);
    // Only the first entry is safe from trimming, so the task must have that place.
    run.check_messages(&[
        "User: The task.",
        "[System] The project's set-up command `npm ci` has run in this worktree: exited",
    ]);
    assert!(!run.holds_job("0"));
    assert_eq!(run.offered_tools(), ["shell"]);
}

#[test]
fn another_agent_waits_for_the_command_too() {
    let mut run = external_agent().with_setup_command().start();
    run.check(agent_ready(), &["needs leave for the set-up command"]).check(setup_trusted(), &[STARTED]);
    run.check(job_ends(0), &[ENDED, DELIVERED, "needs the agent"]);
}

#[test]
fn a_command_that_may_not_run_is_passed_over_with_a_notice() {
    let cases = [
        (setup_declined(), "/project/.lev/config.toml is not trusted; `lev trust` changes that"),
        (setup_cannot_run("there is no sandbox"), "there is no sandbox"),
    ];
    for (input, why) in cases {
        let notice = format!("noticed: the project's set-up command does not run: {why}");
        due().start().check(input, &[&notice, "setup_skipped", DELIVERED, "reply_started"]);
    }
    due().policy("shell", "deny").spawn().check(
        message(TASK),
        &[
            "model_chosen model=main",
            "turn_started permissions={shell=deny}",
            "noticed: the project's set-up command does not run: shell is not permitted in this run",
            "setup_skipped",
            DELIVERED,
            "reply_started",
        ],
    );
}

#[test]
fn the_users_word_on_the_command_is_remembered_before_it_is_checked_again() {
    for setup in [due(), external_agent().with_setup_command()] {
        let mut run = setup.then(setup_undecided()).start();
        assert_eq!(run.status(), "waiting_input: tool_approval");
        run.check(setup_trusted(), &[]).check_effects(approve(), &["remember s1 as true by test"]);
        run.check(reopen(json!({})), &["settings_renewed", "needs leave for the set-up command"]);
    }
}

#[test]
fn silence_passes_the_command_over_only_if_the_request_was_about_it() {
    let impatient = || due().settings(json!({"interaction_timeout_secs": 1}));
    impatient().then(setup_undecided()).start().check(
        wait_ms(1000),
        &[
            "request_settled call=0 how=expired",
            "noticed: the project's set-up command does not run: no one said in time whether \
             /project/.lev/config.toml is trusted",
            "setup_skipped",
            "needs the config",
        ],
    );
    let about_blueprint = impatient().settings(json!({"trust": {"undecided": {"digest": "d1", "shown": "ls"}}}));
    about_blueprint.start().check(wait_ms(1000), &["request_settled call=0 how=expired", "needs the config"]);
}

#[test]
fn the_command_starts_at_most_once() {
    let mut cancelled = running().start();
    cancelled.check(cancel(), &["cancel_requested", "needs its jobs to end"]);
    cancelled.check(job_ends(0), &[ENDED, "turn_ended reason=cancelled"]);
    cancelled.check(
        message("More."),
        &["turn_started", DELIVERED, "message_delivered message=2", "job_noted job=0", "reply_started"],
    );

    running().start().check(restart_finding(&["0"]), &[]);
    running().start().check_effects(restart_finding_reserved("0"), &["start the set-up command"]);
    running().start().check_effects(restart(), &["call the model for message 2, attempt 1"]);
}

#[test]
fn a_host_that_is_approved_once_for_the_command_is_not_approved_for_the_models() {
    let mut run = running().then(connects_to("a.example")).then(approve()).start();
    assert_eq!(run.host_verdict("a.example"), "allowed");
    run.feed(job_ends(0));
    assert_eq!(run.host_verdict("a.example"), "undecided");
}
