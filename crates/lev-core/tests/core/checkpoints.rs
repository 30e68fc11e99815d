//! The points at the end of a stage at which a person judges its work.

use crate::harness::*;

const PLAN: &str = r#"
    context.regions.plan = { kind = "pinned" }
    [stages.plan]
    mode = "interactive_points"
    [[stages.plan.interaction_points]]
    name = "approval"
    prompt = "Good?"
    style = "multiple_choice"
    options = ["Go", "Revise", "Edit", "Stop"]
    abort_options = ["Stop"]
    edit_options = ["Edit"]
    directives = { Revise = "Try harder." }
    document_region = "plan"
    [stages.build]"#;

/// The checkpoint of this blueprint is open.
fn drafted(text: &str) -> Setup {
    blueprint(text).then(say("Draft."))
}

/// The plan's blueprint, with one more key in its point.
fn plan_with(key: &str) -> String {
    PLAN.replace("document_region", &format!("{key}\ndocument_region"))
}

fn confirming() -> String {
    PLAN.replace("multiple_choice", "confirm")
}

#[test]
fn a_stage_ends_with_its_checkpoint_and_the_answer_reaches_the_model() {
    let mut run = blueprint(PLAN).start();
    run.check(
        say("Draft."),
        &[
            "document_kept region=plan: Draft.",
            "request_opened call=0 kind=multiple_choice options=[Go Revise Edit Stop] body=Draft.: Good?",
        ],
    );
    assert_eq!(run.status(), "waiting_input: interaction_point");
    run.check(
        choose(0),
        &[
            "request_settled call=0 how=answered",
            "noted: [System] The user was asked: Good?\nTheir answer: Go",
            "checkpoints_moved passed=1 rounds=0",
            "stage_left stage=plan to=build condition=always",
            "stage_entered stage=build index=1",
            "noted: [System] Stage `plan` is over. You are now in stage `build`; follow its instructions.",
            "reply_started",
        ],
    );
    assert_eq!(run.prompt().region("plan"), "Draft.");
}

#[test]
fn a_directive_sends_the_model_back_and_the_point_is_asked_again() {
    let mut run = drafted(PLAN).start();
    run.check(
        answer_text("revise"),
        &[
            "request_settled call=0 how=answered",
            "checkpoints_moved passed=0 rounds=1",
            "reminded objection=user: [System] Try harder.",
            "reply_started",
        ],
    );
    run.check(
        say("Second draft."),
        &[
            "document_kept region=plan: Second draft.",
            "request_opened call=0 kind=multiple_choice options=[Go Revise Edit Stop] body='Second draft.': Good?",
        ],
    );
}

#[test]
fn an_edit_replaces_the_document_and_the_point_is_asked_again() {
    let mut run = drafted(PLAN).start();
    run.check(
        choose(2),
        &[
            "request_settled call=0 how=answered",
            "checkpoints_moved passed=0 rounds=0 editing",
            "document_kept region=plan: Draft.",
            "request_opened call=0 kind=edit_text body=Draft. optional: Edit the text",
        ],
    );
    run.check(
        answer_text("My plan."),
        &[
            "request_settled call=0 how=answered",
            "document_kept region=plan: My plan.",
            "document_edited: My plan.",
            "noted: [System] The user has edited your text. The region `plan` holds their version.",
            "checkpoints_moved passed=0 rounds=1",
            "document_kept region=plan: My plan.",
            "request_opened call=0 kind=multiple_choice options=[Go Revise Edit Stop] body='My plan.': Good?",
        ],
    );
    assert_eq!(run.feed(choose(0)).prompt().region("plan"), "My plan.");

    drafted(PLAN).then(choose(2)).start().check(
        deny(),
        &[
            "request_settled call=0 how=answered",
            "checkpoints_moved passed=0 rounds=0",
            "document_kept region=plan: Draft.",
            "request_opened call=0 kind=multiple_choice options=[Go Revise Edit Stop] body=Draft.: Good?",
        ],
    );
}

#[test]
fn an_abort_option_and_a_denial_stop_the_run() {
    let cases =
        [(PLAN.into(), choose(3)), (PLAN.into(), deny()), (confirming(), deny()), (confirming(), answer_text("no"))];
    for (text, answer) in cases {
        drafted(&text).start().check(
            answer,
            &[
                "request_settled call=0 how=answered",
                "noticed: the user stopped the run at checkpoint `approval`",
                "cancel_requested",
                "turn_ended reason=cancelled",
            ],
        );
    }
}

#[test]
fn a_denial_with_feedback_sends_the_model_back() {
    let mut run = drafted(&confirming()).start();
    run.check(
        deny_with("Shorter."),
        &[
            "request_settled call=0 how=answered",
            "checkpoints_moved passed=0 rounds=0",
            "reminded objection=user: [System] The user wants changes before this goes on: Shorter.",
            "reply_started",
        ],
    );
    run.feed(say("Short.")).feed(approve()).feed(done());
    assert_eq!([run.path(), run.status()], ["plan build", "complete"]);
}

#[test]
fn points_are_asked_in_order_and_rounds_are_bounded() {
    let second = "[[stages.plan.interaction_points]]\nname = \"name\"\nprompt = \"What name?\"\n[stages.build]";
    let mut run = blueprint(&PLAN.replace("[stages.build]", second)).start();
    for _ in 0..4 {
        run.feed(say("Draft.")).feed(answer_text("Revise"));
    }
    run.check(
        say("Draft."),
        &[
            "document_kept region=plan: Draft.",
            "noticed: checkpoint `approval` is passed unasked, because it has had its 4 rounds",
            "checkpoints_moved passed=1 rounds=0",
            "request_opened call=0 kind=free_text body=Draft.: What name?",
        ],
    );
    run.check(
        answer_text("Blue"),
        &[
            "request_settled call=0 how=answered",
            "noted: [System] The user was asked: What name?\nTheir answer: Blue",
            "checkpoints_moved passed=2 rounds=0",
            "stage_left stage=plan to=build condition=always",
            "stage_entered stage=build index=1",
            "noted: [System] Stage `plan` is over. You are now in stage `build`; follow its instructions.",
            "reply_started",
        ],
    );
    run.check(done(), &["turn_ended reason=done"]);
}

#[test]
fn yolo_passes_a_point_unless_it_insists() {
    let mut run = blueprint(PLAN).yolo().start();
    run.check(
        say("Draft."),
        &[
            "document_kept region=plan: Draft.",
            "noticed: checkpoint `approval` is passed unasked, because this run is unattended",
            "checkpoints_moved passed=1 rounds=0",
            "stage_left stage=plan to=build condition=always",
            "stage_entered stage=build index=1",
            "noted: [System] Stage `plan` is over. You are now in stage `build`; follow its instructions.",
            "reply_started",
        ],
    );
    assert_eq!(run.prompt().region("plan"), "Draft.");
    assert_eq!(drafted(&plan_with("unattended = \"ask\"")).yolo().start().status(), "waiting_input: interaction_point");
}

#[test]
fn silence_or_a_denial_passes_only_an_optional_point() {
    let with_deadline = |text: &str| drafted(text).settings(json!({"interaction_timeout_secs": 1})).start();
    with_deadline(PLAN).check(
        wait_ms(1000),
        &[
            "request_settled call=0 how=expired",
            "turn_ended reason=failed: no one answered checkpoint `approval` in time; a message continues the run",
        ],
    );
    for input in [wait_ms(1000), deny()] {
        assert_eq!(with_deadline(&plan_with("required = false")).feed(input).path(), "plan build");
    }
}

#[test]
fn a_message_does_not_change_what_a_person_has_passed() {
    let mut run = drafted(PLAN).then(message("Also add tests.")).start();
    run.feed(choose(0));
    assert_eq!(run.path(), "plan build");
    assert_eq!(run.prompt().messages.pop().unwrap(), "User: Also add tests.");
}

const GATED: &str = r#"
    context.regions.plan = { kind = "pinned" }
    context.regions.risks = { kind = "pinned" }
    [stages.plan]
    mode = "interactive_points"
    available_tools = ["context_write"]
    interaction_points = [{ name = "plan", prompt = "Go?", style = "confirm", document_region = "plan" }]
    transitions.build = { gate = { require_regions = ["risks"] } }
    [stages.build]"#;

#[test]
fn a_plan_that_changes_after_its_approval_is_put_to_the_user_again() {
    let sent_back = || drafted(GATED).then(approve()).then(put("context_write", "risks", "Many."));
    assert_eq!(sent_back().then(done()).start().path(), "plan build");
    sent_back().then(put("context_write", "plan", "Drop the table.")).start().check(
        done(),
        &[
            "document_edited: Drop the table.",
            "checkpoints_moved passed=0 rounds=0",
            "document_kept region=plan: Drop the table.",
            "request_opened call=0 kind=confirm body='Drop the table.': Go?",
        ],
    );
}

#[test]
fn a_checkpoints_document_counts_as_an_update_of_its_region() {
    let text = GATED.replace("require_regions = [\"risks\"]", "require_region_updated = \"plan\"");
    let run = drafted(&text).yolo().then(done()).start();
    assert_eq!([run.path(), run.status()], ["plan build", "complete"]);
}
