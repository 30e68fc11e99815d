//! Which answers fit a request, what the model is told of them, and what happens when none comes in time.

use lev_protocol::InteractionKind::{Confirm, EditText, FreeText, MultipleChoice};

use crate::harness::*;

fn with_client_tool() -> Setup {
    agent().first_message(message(TASK).with_client_tool("tab").with_lease_ms(5000))
}

#[test]
fn the_model_is_told_each_answer_that_fits() {
    let text = || agent().then(question(FreeText, &[], None));
    let review = || agent().then(question(FreeText, &[], Some("# Hi")));
    let editing = || agent().then(question(EditText, &[], Some("Old.")));
    let choice = || agent().then(question(MultipleChoice, &["red", "Blue"], None));
    let confirm = || agent().then(question(Confirm, &[], None));
    let approval = || agent().then(write("a"));
    let client = || with_client_tool().then(tool("tab"));
    check_verdicts([
        (text(), answer_text("Zoë"), "Zoë"),
        (text(), deny(), "[denied] the user declined to answer"),
        (review(), approve(), "the user approves"),
        (review(), answer_text("Too short."), "Too short."),
        (editing(), approve(), "Old."),
        (editing(), answer_text("New."), "New."),
        (editing(), deny_with("Later."), "[denied] the user declined to answer: Later."),
        (choice(), choose(1), "Blue"),
        (choice(), answer_text(" blue "), "Blue"),
        (choice(), deny(), "[denied] the user declined to answer"),
        (confirm(), approve(), "yes"),
        (confirm(), answer_text("Y"), "yes"),
        (confirm(), answer_text("no"), "no"),
        (confirm(), deny(), "no"),
        (confirm(), deny_with("Which one?"), "not confirmed; the user said: Which one?"),
        (approval(), approve(), "runs"),
        (approval(), deny(), "[denied] the user declined this call"),
        (approval(), deny_with("use another name"), "[denied] the user declined this call: use another name"),
        (client(), client_returns(1, "open"), "open"),
        (client(), answer_text("open"), "open"),
        (client(), client_fails(1, "no window"), "[error] no window"),
        (client(), deny(), "[denied] the user declined this call"),
    ]);
}

#[test]
fn an_answer_that_does_not_fit_is_refused_and_leaves_the_request_open() {
    const ID: &str = "0000000000000000";
    const FOR_YES_OR_NO: &str = "--approve   (or --deny)";
    let text = || question(FreeText, &[], None);
    let choice = || question(MultipleChoice, &["red", "blue"], None);
    let confirm = || question(Confirm, &[], None);
    let cases = [
        (text(), approve(), "it asks for text", "\"your answer\""),
        (text(), choose(0), "it asks for text", "\"your answer\""),
        (question(EditText, &[], Some("Old.")), choose(0), "it asks for text", "--edit   (or --approve to keep it)"),
        (choice(), choose(2), "its options are numbered 0 to 1", "--choice N"),
        (choice(), answer_text("green"), "its options are numbered 0 to 1", "--choice N"),
        (choice(), approve(), "its options are numbered 0 to 1", "--choice N"),
        (confirm(), answer_text("perhaps"), "it takes a yes or a no", FOR_YES_OR_NO),
        (confirm(), choose(0), "it takes a yes or a no", FOR_YES_OR_NO),
        (write("a"), answer_text("yes"), "it is an approval", FOR_YES_OR_NO),
        (write("a"), client_returns(1, "done"), "it is not a call of a client's tool", FOR_YES_OR_NO),
        (tool("tab"), approve(), "it takes a result", "\"its result\"   (or --deny)"),
    ];
    for (call, answer, why, hint) in cases {
        let mut run = with_client_tool().then(call).start();
        let refusal = format!("cannot answer request {ID} that way: {why}; lev respond {ID} {hint}");
        run.check(answer, &[&format!("refused code=bad_argument: {refusal}")]);
        run.feed(deny());
    }
}

#[test]
fn a_request_takes_only_one_answer() {
    let mut run = agent().then(write("a")).start();
    run.check_in_full(
        approve(),
        &[
            "request_settled request=0000000000000000 call=1 settlement={how=answered answer={type=approve \
             scope=once} by=test}",
            "status_changed status=running",
            "call_started call=1 tool=write_file",
        ],
    );
    run.check(deny(), &["refused code=already_answered: request 0000000000000000 is no longer open"]);
}

#[test]
fn the_status_says_what_kind_of_answer_is_awaited() {
    let cases = [
        (write("a"), "waiting_input: tool_approval"),
        (question(Confirm, &[], None), "waiting_input: user_prompt"),
        (tool("tab"), "waiting_input: client_tool"),
    ];
    for (call, status) in cases {
        assert_eq!(with_client_tool().then(call).start().status(), status);
    }
}

#[test]
fn a_request_that_expires_is_unanswered_and_runs_nothing() {
    let mut run = agent().settings(json!({"interaction_timeout_secs": 2})).start();
    run.check(
        write("a"),
        &[
            "request_opened call=1 kind=tool_approval grants=[{tool=edit_file} {tool=write_file}] \
             expires_at_ms=2000: Allow write_file: Write a",
            "needs to wait 2000 ms",
        ],
    );
    run.check(wait_ms(1999), &["needs to wait 1 ms"]);
    run.check(
        wait_ms(1),
        &[
            "request_settled call=1 how=expired",
            "call_finished call=1: [error] unanswered: no one replied in time, so nothing was done",
            "reply_started",
        ],
    );
    run.check(approve(), &["refused code=already_answered: request 0000000000000000 is no longer open"]);
}

#[test]
fn a_paused_runs_request_can_be_answered_or_expire_but_nothing_starts() {
    let paused = agent().settings(json!({"interaction_timeout_secs": 2})).then(write("a")).then(pause());
    paused
        .start()
        .check(approve(), &["request_settled call=1 how=answered"])
        .check(resume(), &["resumed", "call_started call=1 tool=write_file"]);
    paused.start().check(
        wait_ms(2000),
        &[
            "request_settled call=1 how=expired",
            "call_finished call=1: [error] unanswered: no one replied in time, so nothing was done",
        ],
    );
}

#[test]
fn a_clients_calls_that_stand_together_share_a_lease_and_end_in_any_order() {
    let mut run = with_client_tool().start();
    run.check(
        calls([tool("tab"), tool("tab"), read("a")]),
        &[
            "request_opened call=1 kind=client_tool expires_at_ms=5000: The client is to run tab",
            "request_opened call=2 kind=client_tool expires_at_ms=5000: The client is to run tab",
            "needs to wait 5000 ms",
        ],
    );
    run.check(
        client_returns(2, "second"),
        &["request_settled call=2 how=answered", "call_finished call=2: second", "needs to wait 5000 ms"],
    );
    run.check(
        client_returns(1, "first"),
        &["request_settled call=1 how=answered", "call_finished call=1: first", "call_started call=3 tool=read_file"],
    );
}

#[test]
fn a_clients_call_is_not_made_again_when_its_lease_ends() {
    with_client_tool().then(calls([tool("tab"), tool("tab")])).start().check(
        wait_ms(5000),
        &[
            "request_settled call=1 how=expired",
            "call_finished call=1: [error] outcome unknown: the client gave no result in time",
            "request_settled call=2 how=expired",
            "call_finished call=2: [error] outcome unknown: the client gave no result in time",
            "reply_started",
        ],
    );
}
