//! Which files and checks a report names, for events in each order.

use serde_json::{Value, json};

use super::*;

fn facts(events: &[Value]) -> Facts {
    let run = RunId("run".into());
    let mut facts = Facts::new(Home::at("/home"), run.clone());
    let spawned = json!({"type": "spawned", "agent": "a", "workdir": "/home/worktrees/run/app", "yolo": true});
    for (seq, kind) in (1..).zip([&spawned].into_iter().chain(events)) {
        let kind = serde_json::from_value(kind.clone()).unwrap();
        facts.take(WorldEvent { seq: Some(seq), cursor: None, run_id: run.clone(), at_ms: 0, kind });
    }
    facts.finish();
    facts
}

fn starts(call: u32, command: &str) -> Value {
    json!({"type": "tool_call_proposed", "call": call, "tool": "shell", "kind": "execute", "title": command})
}

fn edits(call: u32, path: &str) -> Value {
    let change = json!({"path": format!("/home/worktrees/run/{path}"), "new_text": "", "first_line": 1});
    json!({"type": "tool_call_proposed", "call": call, "tool": "w", "kind": "edit", "title": "", "change": change})
}

fn ends(call: u32) -> Value {
    json!({"type": "tool_call_finished", "call": call, "tool": "t", "status": "completed", "text": ""})
}

fn changed(call: Option<u32>, path: &str, change: &str) -> Value {
    json!({"type": "files_changed", "call": call, "files": [{"path": path, "change": change}]})
}

fn commands(facts: &Facts) -> Vec<&str> {
    facts.checks_after_last_edit().iter().map(|check| check.command.as_str()).collect()
}

fn files(facts: &Facts) -> Vec<String> {
    facts.files.iter().map(|(file, change)| format!("{} {}", change.letter(), file.path)).collect()
}

#[test]
fn a_command_that_began_before_the_last_edit_is_no_check_of_it() {
    let check = json!({"type": "check_finished", "round": 1, "command": "goal", "exit_code": 0, "passed": true});
    let facts =
        facts(&[starts(1, "slow"), starts(2, "sed"), changed(Some(2), "a", "modified"), ends(2), ends(1), check]);
    assert_eq!(commands(&facts), ["sed", "goal"]);
}

#[test]
fn changes_add_up_and_file_tools_stand_in_for_a_turn_without_restore_points() {
    let turn_ends = json!({"type": "completed", "status": "complete", "reason": "done"});
    let facts = facts(&[
        edits(1, "app/old"),
        ends(1),
        turn_ends,
        edits(2, "app/tmp"),
        changed(Some(2), "app/tmp", "added"),
        ends(2),
        changed(Some(3), "app/tmp", "deleted"),
        changed(Some(4), "app/old", "modified"),
        changed(Some(5), "back", "deleted"),
        changed(Some(6), "back", "added"),
    ]);
    assert_eq!(files(&facts), ["A app/old", "M back"]);
}

#[test]
fn a_point_for_a_whole_turn_puts_its_checks_in_doubt_only_if_no_tool_told_of_its_changes() {
    for (path, is_uncertain) in [("a", false), ("by a command", true)] {
        let facts = facts(&[edits(1, "a"), ends(1), starts(2, "test"), ends(2), changed(None, path, "added")]);
        assert_eq!((commands(&facts), facts.is_order_uncertain()), (vec!["test"], is_uncertain));
    }
}

#[test]
fn an_undo_is_an_edit() {
    let restored = json!({"files": [{"path": "a", "change": "deleted"}]});
    let undone = json!({"type": "undone", "moment": "the start", "restored": restored, "kept": []});
    let total = json!({"type": "changes_totalled", "files": []});
    let facts = facts(&[changed(Some(1), "a", "added"), starts(2, "test"), ends(2), total, undone]);
    assert!(facts.files.is_empty() && commands(&facts).is_empty());
}
