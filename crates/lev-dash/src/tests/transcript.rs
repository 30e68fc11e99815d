//! Streaming, scrolling and bounds.

use super::*;

fn with_replies(count: usize) -> TestDash {
    let mut b = TestDash::new();
    b.spawn("a", None, "Count");
    for number in 1..=count {
        b.reply("a", number, &format!("reply {number}."));
    }
    b.draw();
    b.press("\n");
    b
}

#[test]
fn overlapping_deltas_show_once_and_a_retry_takes_its_text_back() {
    let mut b = with_replies(0);
    let delta =
        |attempt, text| json!({"type": "text_delta", "message": 2, "attempt": attempt, "offset": 0, "text": text});
    b.event("a", delta(1, "First"));
    b.event("a", delta(1, "First try"));
    b.shows("> Count\n\n  First try\n\n");
    b.event("a", json!({"type": "reply_abandoned", "message": 2, "attempt": 1, "reason": "cut", "retry_at_ms": 1}));
    b.event("a", delta(2, "First ag"));
    b.shows("> Count\n! cut; trying again\n\n  First ag\n\n");
    b.reply("a", 2, "First again");
    b.shows("> Count\n! cut; trying again\n\n  First again\n\n");
}

#[test]
fn what_was_scrolled_to_stays_put_until_the_end_is_asked_for() {
    let mut b = with_replies(50);
    b.press("b");
    let scrolled = b.screen();
    assert!(scrolled.contains("reply 40.") && !scrolled.contains("reply 41."), "{scrolled}");
    b.reply("a", 51, "the latest");
    assert_eq!(b.screen(), scrolled);
    b.press("g");
    b.shows("> Count\n\n  reply 1.\n");
    b.press("      ");
    b.reply("a", 52, "the very latest");
    b.shows("the very latest");
}

#[test]
fn a_long_history_and_a_long_reply_say_where_the_rest_is() {
    let mut b = with_replies(1100);
    b.press("g");
    b.shows("… `lev logs` has what came before\n\n  reply 101.\n");
    b.reply("a", 1101, &format!("{}middle{}", "x".repeat(20_000), "\n".repeat(20_000)));
    b.press("G");
    b.shows("x\n\n  … (lev logs has the rest) …");
}

#[test]
fn markdown_cannot_smuggle_in_a_control() {
    let mut b = with_replies(0);
    b.reply("a", 2, "&#27;[2J `\x1b]0;` [x](a&#7;)");
    b.shows("\\u{1b}[2J \\u{1b}]0; x (a\\u{7})");
}

#[test]
fn a_question_stands_with_its_answer() {
    let mut b = TestDash::new();
    b.ask("a", json!({"kind": "multiple_choice", "prompt": "Which colour?", "options": ["red", "blue"]}));
    let settlement = json!({"how": "answered", "answer": {"type": "choice", "index": 1}, "by": "Zed"});
    b.event("a", json!({"type": "interaction_settled", "request_id": "a", "call": 1, "settlement": settlement}));
    b.shows("? Which colour?\n  answered by Zed: blue\n");
}
