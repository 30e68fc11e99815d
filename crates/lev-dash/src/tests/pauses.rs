//! The runs that lev has paused, in the inbox.

use super::*;

fn pause_at_cost(b: &mut TestDash, run: &str) {
    let waiting_on = json!({"reason": "budget", "limit": "cost", "detail": "it has used $2.10"});
    b.event(run, json!({"type": "status_changed", "status": "paused", "waiting_on": waiting_on}));
    b.draw();
}

fn resumed(b: &mut TestDash) -> Value {
    let resume = |command| match command {
        DaemonCommand::Resume(run, budget) => json!([run, budget]),
        other => panic!("{other:?} resumes nothing"),
    };
    b.dash.commands.drain(..).map(resume).collect()
}

#[test]
fn a_tree_at_its_budget_is_one_item_and_a_pause_that_the_user_made_is_none() {
    let mut b = TestDash::new();
    b.spawn("root", None, "Survey");
    b.spawn("child", Some("root"), "Read");
    b.spawn("held", None, "Wait");
    b.status("held", "paused", None);
    pause_at_cost(&mut b, "child");
    pause_at_cost(&mut b, "root");
    b.shows("Inbox 1");
    b.status("child", "cancelled", None);
    b.shows("Inbox 1");
    b.status("root", "running", None);
    b.shows("Inbox 0");
}

#[test]
fn a_limit_is_raised_only_after_the_delay_and_to_a_sound_total() {
    let mut b = TestDash::new();
    b.spawn("a", None, "Survey");
    pause_at_cost(&mut b, "a");
    b.press("\tr");
    b.shows("came too soon");
    b.read();
    b.press("r$5x\n");
    b.shows("`$5x` is not an amount of dollars");
    b.key(KeyCode::Backspace);
    b.press("\n");
    assert_eq!(resumed(&mut b), json!([[id("a"), {"max_cost_usd": 5.0}]]));
}

#[test]
fn a_run_that_needs_setup_can_be_resumed_again_if_that_did_not_help() {
    let mut b = TestDash::new();
    b.spawn("a", None, "Survey");
    b.status("a", "paused", Some("needs_setup"));
    b.press("\t");
    for _ in 0..2 {
        b.read();
        b.press("rr");
        assert_eq!(resumed(&mut b), json!([[id("a"), {}]]));
    }
}
