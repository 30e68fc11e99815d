//! The diff, and the confirmations of an undo and a landing.

use super::*;
use crate::review::{Preview, Subject};

const LAND: Subject = Subject::Land { squash: false };

/// A dashboard with one run, on which `key` has asked for a preview.
fn asking(key: &str, subject: Subject) -> TestDash {
    let mut b = TestDash::new();
    b.spawn("7f3a21", None, "Fix the parser");
    b.draw();
    b.press(key);
    assert!(matches!(&b.dash.commands[..], [DaemonCommand::Preview(_, asked)] if *asked == subject));
    b.dash.commands.clear();
    b
}

fn landing(outcome: &str, stamp: &str) -> Preview {
    let landed = json!({
        "run_id": id("7f3a21"), "outcome": outcome, "branch": "main", "stamp": stamp, "warnings": [], "conflicts": [],
        "files": [{"path": "a\nMerge 0 files\u{1b}[2J", "change": "added"}],
    });
    Preview::Land(serde_json::from_value(landed).unwrap())
}

fn answer(b: &mut TestDash, subject: Subject, preview: Preview) {
    b.dash.apply_outcome(CommandOutcome::Previewed(id("7f3a21"), subject, preview));
    b.draw();
}

#[test]
fn a_landing_is_confirmed_only_after_its_preview_has_been_on_show() {
    let mut b = asking("L", LAND);
    b.read();
    b.press("y");
    answer(&mut b, LAND, landing("merged", "s1"));
    b.press("y");
    assert!(b.dash.commands.is_empty());
    b.shows("Merge 1 file into main, and remove the worktree?\n│ A a\\nMerge 0 files\\u{1b}[2J\n");
    b.read();
    b.press("yy");
    let [DaemonCommand::Land { squash: false, send_back: false, stamp, .. }] = &b.dash.commands[..] else { panic!() };
    assert_eq!(stamp, "s1");
}

#[test]
fn a_preview_for_another_choice_is_not_shown_and_a_conflict_is_sent_back() {
    let mut b = asking("L", LAND);
    b.press("s");
    b.dash.commands.clear();
    answer(&mut b, LAND, landing("merged", "old"));
    b.shows("Loading…");
    answer(&mut b, Subject::Land { squash: true }, landing("conflict", "new"));
    b.read();
    b.shows("y send it back");
    b.press("y");
    assert!(matches!(&b.dash.commands[..], [DaemonCommand::Land { squash: true, send_back: true, .. }]));
}

#[test]
fn an_undo_names_what_it_puts_back_and_what_it_keeps_and_can_be_declined() {
    let subject = Subject::Undo { last_turn_only: false };
    let undone = json!({
        "run_id": id("7f3a21"), "moment": "the start", "stamp": "s", "remarks": [],
        "restored": {"files": [{"path": "a", "change": "deleted"}]}, "kept": [{"path": "b", "why": "you changed it"}],
    });
    for (key, is_sent) in [("n", false), ("y", true)] {
        let mut b = asking("u", subject);
        answer(&mut b, subject, Preview::Undo(serde_json::from_value(undone.clone()).unwrap()));
        b.shows("Put 1 file back as at the start?");
        b.shows("│ D a\n│ kept b: you changed it");
        b.read();
        b.press(key);
        assert_eq!(matches!(&b.dash.commands[..], [DaemonCommand::Undo { stamp, .. }] if stamp == "s"), is_sent);
        assert!(b.dash.dialog.is_none());
    }
}

#[test]
fn a_diff_scrolls_and_has_nothing_to_confirm() {
    let mut b = asking("d", Subject::Diff);
    let lines: String = (1..=100).map(|number| format!("+line {number}\n")).collect();
    let file = json!({
        "path": "a", "change": "added", "added_lines": 100, "removed_lines": 0, "is_binary": false, "patch": lines,
    });
    let patch = serde_json::from_value(json!({"files": [file], "remarks": []})).unwrap();
    answer(&mut b, Subject::Diff, Preview::Diff(patch));
    b.shows("1 file changed, +100 -0\n│ +line 1\n");
    b.read();
    b.press("Gy");
    b.shows("│ +line 100\n");
    assert!(b.dash.commands.is_empty());
}

#[test]
fn runs_show_their_project_and_are_filtered_by_it() {
    let mut b = TestDash::new();
    b.resize(100, 24);
    b.spawn("0e11aa", None, "First");
    for run in ["b4d5e6", "c0ffee"] {
        b.event(run, json!({"type": "spawned", "agent": "coder", "workdir": "/src/shop/app", "yolo": false}));
    }
    assert!(matches!(&b.dash.commands[..], [DaemonCommand::FindProject(run)] if *run == id("b4d5e6")));
    b.dash.apply_outcome(CommandOutcome::Project { workdir: "/src/shop/app".into(), root: "/src/shop".into() });
    assert_eq!(b.screen().matches(" shop ").count(), 2);
    b.press("/shop\n");
    b.shows("2 of 3");
    b.press("\x1bgP");
    assert!(!b.screen().contains("0e11aa"));
    b.press("P");
    b.shows("0e11aa");
}
