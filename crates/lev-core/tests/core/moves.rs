//! When a run can move to another daemon, and what it does on each side.

use lev_protocol::InteractionKind::FreeText;

use crate::harness::*;

fn in_worktree(setup: Setup) -> Setup {
    let worktree = json!({"path": "/old", "branch": "b", "base": "c", "repository": "/r", "git_dir": "/g"});
    setup.launch(json!({"worktree": worktree}))
}

fn parked() -> TestRun {
    in_worktree(agent()).then(write("a")).start()
}

#[test]
fn only_a_parked_run_whose_files_and_conversation_can_travel_moves() {
    for (setup, refusal) in [
        (in_worktree(agent()), "it is at work"),
        (in_worktree(agent()).yolo().then(shell("make")), "it is at work"),
        (in_worktree(agent()).then(done()), "it has ended"),
        (agent().then(write("a")), "its files are in no worktree"),
        (in_worktree(external_agent()), "keeps its conversation on this machine"),
    ] {
        let verdict = setup.start().verdict(move_out());
        assert!(verdict.contains(refusal), "{verdict}");
    }
}

#[test]
fn a_run_that_has_moved_withdraws_its_request_and_refuses_everything_even_after_a_restart() {
    let mut run = parked();
    run.check(move_out(), &["request_settled call=1 how=cancelled", "moved"]);
    run.feed(restart());
    assert_eq!(run.wake_at_ms(), None);
    for input in [message("More."), cancel(), pause(), resume()] {
        assert!(run.verdict(input).contains("is moving to another machine"));
    }
    let before = run.events().count();
    run.feed(move_out());
    assert_eq!(run.events().count(), before);
    run.check_reloads();
}

#[test]
fn on_arrival_a_call_is_judged_under_the_new_machines_settings() {
    let mut asking = parked();
    asking.feed(move_out()).feed(arrive(None));
    asking.feed(reopen(json!({})));
    assert_eq!(asking.status(), "waiting_input: tool_approval");
    asking.check(approve(), &["request_settled call=1 how=answered", "call_started call=1 tool=write_file"]);
    asking.check_reloads();

    let mut denying = parked();
    denying.feed(move_out()).feed(arrive(None));
    denying.feed(reopen(json!({"permissions": {"write_file": "deny"}})));
    assert!(denying.events().all(|event| event.get("call_started").is_none()));
    assert!(denying.events().any(|event| event["call_finished"]["result"]["status"] == "denied"));
}

#[test]
fn an_approval_that_was_given_before_the_move_holds_and_a_pause_does_too() {
    let mut run = parked();
    run.feed(pause()).feed(approve()).feed(move_out()).feed(arrive(None));
    assert_eq!(run.status(), "paused");
    run.feed(resume());
    run.check(reopen(json!({})), &["settings_renewed", "call_started call=1 tool=write_file"]);
}

#[test]
fn a_question_is_asked_anew_and_the_model_then_hears_of_the_move() {
    let mut run = in_worktree(agent()).then(question(FreeText, &[], None)).start();
    run.feed(move_out()).feed(arrive(None));
    run.check(reopen(json!({})), &["settings_renewed", "request_opened call=1 kind=free_text: Well?"]);
    run.feed(answer_text("Blue."));
    let prompt = run.prompt();
    assert!(format!("{} {:?}", prompt.system, prompt.messages).contains("This run has moved to the machine"));
}

#[test]
fn a_checkpoint_is_asked_anew() {
    let stage = "[stages.work]\nmode = \"interactive_points\"
                 [[stages.work.interaction_points]]\nname = \"review\"\nprompt = \"Good?\"\nstyle = \"confirm\"";
    let mut run = in_worktree(blueprint(stage)).then(done()).start();
    assert_eq!(run.status(), "waiting_input: interaction_point");
    run.feed(move_out()).feed(arrive(None));
    run.check(reopen(json!({})), &["settings_renewed", "request_opened call=0 kind=confirm body=Done.: Good?"]);
    run.feed(approve());
    assert_eq!(run.status(), "complete");
}
