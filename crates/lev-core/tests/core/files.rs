//! When a run may be changing files, and how its model hears of an undo.

use crate::harness::*;

fn undone() -> TestInput {
    let restored = json!({"files": [{"path": "a\nb", "change": "deleted"}]});
    files(json!({"undone": {"moment": "the end of turn 1", "restored": restored, "kept": []}}))
}

#[test]
fn only_a_call_that_has_started_and_may_write_needs_a_restore_point() {
    let cases = [
        (read("a"), ""),
        (shell("ls").inspecting(), ""),
        (shell("ls").inspecting_unconfined(), ""),
        (write("a"), "call 1: its paths"),
        (shell("make"), "call 1: any"),
    ];
    for (call, work) in cases {
        let mut run = agent().yolo().then(call).start();
        assert_eq!(run.file_work(), work);
        assert_eq!(run.feed(returns(1, "ok")).file_work(), "");
    }
    assert_eq!(agent().then(shell("make")).start().file_work(), "");
}

#[test]
fn a_background_job_counts_except_while_the_run_waits_for_a_person() {
    let mut run = agent().then(shell("serve")).then(approve()).then(goes_to_background(1)).start();
    assert_eq!(run.file_work(), "any");
    assert_eq!(run.feed(write("a")).file_work(), "");
    assert_eq!(run.feed(approve()).file_work(), "call 2: any");
    assert_eq!(run.feed(returns(2, "ok")).feed(pause()).file_work(), "");
}

#[test]
fn a_background_job_does_not_count_while_the_run_waits_for_a_child_that_may_be_asking() {
    let spawn = call("spawn_agent", json!({"blueprint": "helper", "task": "Help.", "wait": true}));
    let setup = blueprint("[stages.work]\navailable_tools = [\"shell\", \"@subagent\"]").yolo();
    let mut run = setup.then(shell("serve")).then(goes_to_background(1)).start();
    assert_eq!(run.file_work(), "any");
    assert_eq!(run.feed(spawn).feed(children_spawned(&["child"])).file_work(), "");
}

#[test]
fn another_agent_counts_until_its_process_has_gone_except_while_it_asks() {
    let mut run = external_agent().then(agent_ready()).start();
    assert_eq!(run.file_work(), "any");
    assert_eq!(run.feed(agent_asks(agent_command("make"))).file_work(), "");
    assert_eq!(run.feed(approve()).file_work(), "any");
    assert_eq!(run.feed(cancel()).file_work(), "any");
    assert_eq!(run.feed(agent_exits()).file_work(), "");
}

#[test]
fn after_a_failed_point_only_the_file_tools_count_until_the_next_turn() {
    let mut run = agent().yolo().then(files(json!({"unrecorded": {"why": "full", "is_news": true}}))).start();
    assert_eq!(run.feed(shell("make")).file_work(), "");
    assert_eq!(run.feed(returns(1, "ok")).feed(write("a")).file_work(), "call 2: its paths");
    run.feed(returns(2, "ok")).feed(say("Done.")).feed(message("More."));
    assert_eq!(run.feed(shell("make")).file_work(), "call 3: any");
}

#[test]
fn either_kind_of_agent_is_told_of_an_undo_and_a_name_stays_on_its_line() {
    let mut own = agent().then(say("Done.")).start();
    own.feed(undone()).feed(message("More."));
    assert!(own.prompt().messages.join("\n").contains("remove      a\\nb"));

    let mut other = external_agent().then(agent_ready()).then(agent_says("Done.")).then(agent_exits()).start();
    other.feed(undone()).feed(message("More."));
    assert!(other.agent_prompt().starts_with("[System] The user has put files back"));
    other.feed(agent_ready()).feed(agent_says("Done.")).feed(agent_exits()).feed(message("Again."));
    assert_eq!(other.agent_prompt(), "Again.");
}
