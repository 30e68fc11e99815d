//! The table's order, choice and totals.

use super::*;
use crate::runs::{MAX_FINISHED_RUNS, Urgency};

fn order(b: &mut TestDash) -> String {
    b.draw();
    let rows = b.dash.runs.shown(0).map(|(row, depth)| format!("{}{}", ">".repeat(depth), row.id.tail()));
    rows.collect::<Vec<_>>().join(" ")
}

fn family() -> TestDash {
    let mut b = TestDash::new();
    b.spawn("a", None, "Lead");
    b.spawn("b", Some("a"), "Parse dates");
    b.spawn("c", Some("a"), "Parse names");
    b.spawn("d", None, "Other");
    b
}

#[test]
fn a_child_that_needs_a_person_lifts_its_tree_and_the_choice_stays_on_its_run() {
    let mut b = family();
    assert_eq!(order(&mut b), "d a >b >c");
    b.status("c", "paused", Some("budget"));
    b.status("d", "waiting_input", Some("client_tool"));
    assert_eq!((order(&mut b), b.dash.runs.cursor()), ("a >c >b d".into(), 3));
}

#[test]
fn the_filter_narrows_with_each_key_and_keeps_ancestors() {
    let mut b = family();
    b.press("/PARSE");
    assert_eq!(order(&mut b), "a >b >c");
    b.press(" dat");
    assert_eq!(order(&mut b), "a >b");
    b.press("\x1b");
    assert_eq!(order(&mut b), "d a >b >c");
}

#[test]
fn the_children_of_a_deleted_run_become_roots() {
    let mut b = family();
    b.event("a", json!({"type": "deleted"}));
    assert_eq!(order(&mut b), "d c b");
}

#[test]
fn a_cancel_goes_to_the_run_that_was_named_and_only_on_a_yes() {
    let mut b = family();
    b.draw();
    b.press("xnx");
    b.event("d", json!({"type": "deleted"}));
    b.draw();
    b.press("y");
    assert!(matches!(&b.dash.commands[..], [DaemonCommand::Cancel(run)] if *run == id("d")), "{:?}", b.dash.commands);
}

#[test]
fn a_call_that_is_told_twice_costs_once() {
    let mut b = family();
    for total in [100, 100, 300] {
        b.event("a", json!({"type": "tokens_used", "call": {}, "total": {"prompt_tokens": total}, "cost_usd": 0.25}));
    }
    assert_eq!(b.dash.runs.get(&id("a")).map(|row| (row.tokens, row.cost_usd)), Some((300, Some(0.5))));
}

#[test]
fn the_oldest_finished_runs_are_forgotten_and_asked_for_if_they_come_back() {
    let mut b = family();
    b.draw();
    for run in 0..=MAX_FINISHED_RUNS {
        b.status(&run.to_string(), "complete", None);
    }
    b.dash.commands.clear();
    b.draw();
    let counts = [Urgency::Unfinished, Urgency::Finished].map(|urgency| b.dash.runs.count(urgency));
    assert_eq!(counts, [4, MAX_FINISHED_RUNS]);
    b.status("0", "running", None);
    b.status("1", "running", None);
    assert!(matches!(&b.dash.commands[..], [DaemonCommand::Describe(run)] if *run == id("0")), "{:?}", b.dash.commands);
}

#[test]
fn a_prompt_is_edited_by_characters_and_can_name_an_agent() {
    let mut b = TestDash::new();
    b.press("s@reviewer é漢x");
    b.key(KeyCode::Left);
    b.key(KeyCode::Backspace);
    b.key(KeyCode::Delete);
    keys::handle(&mut b.dash, Event::Paste("ab\rcd".into()), b.now);
    b.key(KeyCode::Up);
    b.key(KeyCode::End);
    b.press("!\n");
    let [DaemonCommand::Start(spawn)] = &b.dash.commands[..] else { panic!("{:?}", b.dash.commands) };
    assert_eq!((spawn.agent.as_deref(), spawn.task.as_deref()), (Some("reviewer"), Some("éab!\ncd")));
}

#[test]
fn in_a_window_too_small_to_show_them_keys_do_nothing_but_quit() {
    let mut b = family();
    b.draw();
    b.press("sHalf a task");
    b.resize(30, 5);
    b.press("\n\x1bpxy");
    assert!(b.dash.commands.is_empty() && !b.dash.should_quit, "{:?}", b.dash.commands);
    b.resize(80, 24);
    b.shows("> Half a task\n");
    b.resize(30, 5);
    b.press("q");
    assert!(b.dash.should_quit);
}
