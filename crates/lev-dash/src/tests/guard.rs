//! What stands between a key and an answer.

use super::*;

fn approval_of(request: &str) -> Value {
    json!([[request, {"type": "approve", "scope": "once"}]])
}

fn inbox_with(requests: &[(&str, Value)]) -> TestDash {
    let mut b = TestDash::new();
    b.press("\t");
    for (run, fields) in requests {
        b.ask(run, fields.clone());
    }
    b
}

fn long_command() -> Value {
    command(&(1..=60).map(|line| format!("echo {line}\n")).collect::<String>())
}

#[test]
fn a_key_answers_nothing_that_has_just_appeared() {
    let mut b = inbox_with(&[("a", command("ls"))]);
    b.press("yn");
    assert_eq!(b.answers(), json!([]));
    b.read();
    b.press("yy");
    assert_eq!(b.answers(), approval_of("a"));
}

#[test]
fn a_key_counts_from_when_it_was_read_however_late_it_is_handled() {
    let mut b = inbox_with(&[("a", command("ls"))]);
    let typed_at = b.now;
    b.read();
    keys::handle(&mut b.dash, Event::Key(KeyCode::Char('y').into()), typed_at);
    assert_eq!(b.answers(), json!([]));
}

#[test]
fn time_that_a_slow_terminal_takes_does_not_count() {
    let mut b = inbox_with(&[("a", command("ls"))]);
    b.dash.inbox.delivered(b.now, b.now + REACTION_TIME);
    b.read();
    b.press("y");
    assert_eq!(b.answers(), json!([]));
}

#[test]
fn a_held_key_approves_one_request_and_no_more() {
    let mut b = inbox_with(&[("a", command("ls")), ("b", command("rm -r data"))]);
    b.read();
    b.press("y");
    b.settle("a", "lev dash");
    for _ in 0..20 {
        b.now += REACTION_TIME / 2;
        b.press("y");
    }
    b.shows("│ rm -r data");
    assert_eq!(b.answers(), approval_of("a"));
}

#[test]
fn a_request_that_is_settled_elsewhere_is_not_replaced_until_the_user_moves() {
    let mut b = inbox_with(&[("a", command("ls")), ("b", command("rm -r data"))]);
    b.read();
    b.settle("a", "Zed");
    b.read();
    b.press("y");
    b.shows("That request was approved by Zed. Press j for the next.");
    b.press("jy");
    assert_eq!(b.answers(), json!([]));
    b.read();
    b.press("y");
    assert_eq!(b.answers(), approval_of("b"));
}

#[test]
fn a_long_request_is_approved_only_after_every_row_was_drawn_at_one_width() {
    let mut b = inbox_with(&[("a", long_command())]);
    b.press("  ");
    b.resize(60, 24);
    b.dash.inbox.scroll(isize::MAX);
    b.read();
    b.shows("│ echo 16\n");
    b.press("y");
    assert_eq!(b.answers(), json!([]));
    b.shows("there is more to read");
    b.read();
    b.press("    y");
    b.shows("│ echo 60\n");
    assert_eq!(b.answers(), json!([]));
    b.read();
    b.press("y");
    assert_eq!(b.answers(), approval_of("a"));
}

#[test]
fn a_long_request_can_be_denied_unread() {
    let mut b = inbox_with(&[("a", long_command())]);
    b.read();
    b.press("dtoo long\n");
    assert_eq!(b.answers(), json!([["a", {"type": "deny", "feedback": "too long", "scope": "once"}]]));
}

#[test]
fn time_behind_the_help_or_in_a_tiny_window_does_not_count() {
    let mut b = inbox_with(&[("a", command("ls"))]);
    b.press("?");
    b.read();
    b.press("yy");
    b.resize(30, 5);
    b.read();
    b.press("y");
    assert_eq!(b.answers(), json!([]));
}

#[test]
fn pasted_text_is_never_keys() {
    let mut b = inbox_with(&[("a", command("ls"))]);
    b.read();
    keys::handle(&mut b.dash, Event::Paste("y".into()), b.now);
    assert_eq!(b.answers(), json!([]));
}

#[test]
fn a_reason_that_is_being_typed_stays_with_its_request() {
    let mut b = inbox_with(&[("a", command("ls")), ("b", command("rm -r data"))]);
    b.read();
    b.press("dnot toda");
    b.settle("a", "Zed");
    b.read();
    b.press("y\n");
    assert_eq!(b.answers(), json!([["a", {"type": "deny", "feedback": "not today", "scope": "once"}]]));
}

#[test]
fn a_call_of_a_clients_tool_is_not_for_a_person() {
    let mut b = inbox_with(&[("a", json!({"kind": "client_tool"}))]);
    b.shows("Inbox 0");
}

#[test]
fn each_kind_of_request_takes_its_own_keys_and_no_others() {
    let mut granting = command("ls");
    granting["grants"] = json!([{"program": "ls"}]);
    let choice = json!({"kind": "multiple_choice", "options": ["red", "blue"]});
    let many = json!({"kind": "multiple_choice", "options": vec!["x"; 12]});
    let cases = [
        (granting.clone(), "t", "S", json!({"type": "approve", "scope": "stage"})),
        (granting, "0", "R", json!({"type": "approve", "scope": "run"})),
        (command("ls"), "R", "n", json!({"type": "deny", "scope": "once"})),
        (choice, "2", "1", json!({"type": "choice", "index": 1})),
        (many, "1", "t11\n", json!({"type": "choice", "index": 11})),
        (json!({"kind": "free_text"}), "y", "t\n7\n", json!({"type": "text", "text": "7"})),
        (json!({"kind": "edit_text", "body": "Plan"}), "t", "e B\n", json!({"type": "text", "text": "Plan B"})),
    ];
    for (fields, wrong, right, answer) in cases {
        let mut b = inbox_with(&[("a", fields)]);
        for keys in [wrong, right] {
            b.read();
            b.press(keys);
        }
        assert_eq!(b.answers(), json!([["a", answer]]));
    }
}

#[test]
fn nothing_in_a_command_acts_or_hides() {
    let mut b = inbox_with(&[("a", command("ls\x1b[2K\r\u{202e} a\u{200b}b\u{200d} 漢\ny approve"))]);
    b.shows("│ ls\\u{1b}[2K\\r\\u{202e} a\\u{200b}b\\u{200d} 漢\n│ y approve\n");
}

#[test]
fn a_wrapped_command_loses_no_character() {
    let line = "é漢 x".repeat(50) + ";end";
    let rows = inbox_with(&[("a", command(&line))]).screen();
    let shown: String = rows.lines().filter_map(|row| row.strip_prefix(['│', '┆'])).collect();
    assert_eq!(shown.replace(' ', ""), line.replace(' ', ""));
}

#[test]
fn a_fresh_listing_does_not_fill_the_place_of_a_request_that_was_settled_elsewhere() {
    let mut b = inbox_with(&[("a", command("ls")), ("b", command("rm -r data"))]);
    b.settle("a", "Zed");
    b.dash.apply_update(FeedUpdate::Listed(Vec::new(), b.dash.inbox.items().cloned().collect()));
    b.shows("That request was approved by Zed. Press j for the next.");
}

#[test]
fn a_very_long_request_names_the_command_that_answers_it() {
    inbox_with(&[("a", command(&"true\n".repeat(300)))]).shows("of 301 · `lev respond a` needs no paging");
}

#[test]
fn always_is_an_answer_only_to_what_can_be_saved() {
    let mut saveable = command("cargo test");
    saveable["grants"] = json!([{"program": "cargo test"}]);
    let always = json!([["a", {"type": "approve", "scope": "always"}]]);
    for (request, expected) in [(command("cargo test"), json!([])), (saveable, always)] {
        let mut b = TestDash::new();
        b.ask("a", request);
        b.press("\t");
        b.read();
        b.press("A");
        assert_eq!(b.answers(), expected);
    }
}
