//! What a fork takes from the run that it starts from.

use lev_protocol::Scope;

use crate::harness::*;

/// The fork of this run, in its first turn.
fn forked(source: Setup) -> TestRun {
    let mut fork = source.start().fork().unwrap();
    fork.feed(message("Try another way."));
    fork
}

#[test]
fn a_run_with_no_history_cannot_be_forked() {
    assert!(agent().spawn().fork().is_none());
}

#[test]
fn a_fork_has_the_conversation_without_signed_reasoning_or_a_reply_whose_calls_are_open() {
    let source = agent().then(calls([read("a")]).with_signed_reasoning()).then(returns(1, "ok")).then(write("b"));
    let mut fork = forked(source);
    fork.check_messages(&[
        "User: The task.",
        "Agent: \nCall: read_file {\"path\":\"a\"}\nResult: ok",
        "User: Try another way.",
    ]);
    fork.check(read("c"), &["call_started call=3 tool=read_file"]);
}

#[test]
fn a_fork_goes_on_in_its_sources_stage_with_its_regions() {
    let text = "context.regions.plan = { kind = \"pinned\" }\n[stages.one]\navailable_tools = [\"context_write\"]\n\
                [stages.two]";
    let fork = forked(blueprint(text).then(put("context_write", "plan", "A plan.")).then(done()));
    assert_eq!([fork.path().as_str(), fork.prompt().region("plan")], ["two", "A plan."]);
}

#[test]
fn a_fork_has_every_restriction_and_no_approval() {
    const ASKS: &str = "asks, offering edit_file and write_file";
    let launched = |launch| agent().launch(launch);
    let cases = [
        (agent().yolo(), ASKS),
        (launched(json!({"allow": ["write_file"]})), ASKS),
        (agent().then(write("a")).then(approve_for(Scope::Run)), ASKS),
        (launched(json!({"always_ask": ["write_file"]})), "asks"),
        (launched(json!({"ceiling": {"write_file": "deny"}})), "[denied] write_file is not permitted in this run"),
        (
            agent().then(write("a")).then(deny_for(Scope::Run)),
            "[denied] the user has declined write_file for the rest of this run",
        ),
    ];
    for (source, verdict) in cases {
        assert_eq!(forked(source).verdict(write("a")), verdict);
    }
}

#[test]
fn a_fork_is_a_root_with_no_spending_and_the_depth_that_its_source_had_left() {
    let launch = json!({"ancestors": ["root"], "tags": {"team": "core"}, "budget": {"max_tokens": 9}, "sandbox": true});
    let fork = forked(agent().launch(launch).then(done().using(100, 10)));
    let expected = json!({
        "agent": "tester", "origin": "/project/agent.leviath", "from_project": false, "blueprint": "",
        "workdir": "/project", "model": "acme/main", "yolo": false, "allow": [], "no_seed_commands": false,
        "ancestors": [], "max_depth": 2, "ceiling": {}, "sandbox": true,
    });
    assert_eq!(*fork.launch(), expected);
    assert_eq!(fork.summary().usage, lev_protocol::Usage::default());
}

#[test]
fn the_model_is_told_that_a_fork_is_not_in_its_sources_plan_mode() {
    let fork = forked(agent().then(read("a")).mode(Plan).then(returns(1, "ok")));
    assert_eq!(fork.prompt().messages.pop().unwrap(), "[System] Plan mode is off. You may make changes again.");
}

#[test]
fn a_fork_of_a_finished_run_is_a_follow_up_and_is_not_nudged() {
    let source = nudging_blueprint("[stages.work]\navailable_tools = [\"read_file\"]").then(read("a"));
    forked(source.then(returns(1, "ok")).then(done())).check(done(), &["turn_ended reason=done"]);
}
