//! The slash commands.

use super::*;

const SHIFT_TAB: &str = "\x1b[Z";

#[test]
fn an_unknown_command_stays_in_the_editor_and_a_path_is_a_message() {
    let w = echoing();
    let mut terminal = chat(&w, &[]);
    terminal.press("/nope now\r");
    assert_has(&terminal.expect("no such command: /nope"), "› /nope now");
    terminal.press("\x15/he\r");
    terminal.expect("/compact          Replace the conversation");
    terminal.press("/etc/hosts is wrong\r");
    terminal.expect_turns(1);
    assert_eq!((w.model.count(), w.model.last().task()), (1, "/etc/hosts is wrong"));
}

#[test]
fn the_mode_is_picked_or_cycled_and_cycling_never_reaches_yolo() {
    let w = World::with_replies([vec![write("a")], done()]);
    let mut terminal = chat(&w, &[]);
    terminal.press("/mode yolo\r");
    terminal.expect("· yolo ·");
    for mode in ["· ask ·", "· plan ·", "· auto ·", "· ask ·"] {
        terminal.press(SHIFT_TAB);
        terminal.expect(mode);
    }
    terminal.press("/mode\r");
    terminal.expect("❯ ask");
    terminal.press(&format!("{DOWN}{DOWN}\rGo.\r"));
    assert_has(&terminal.expect_turns(1), "· plan ·");
    assert_eq!(w.read("a"), None);
}

#[test]
fn the_model_is_picked_from_those_on_offer() {
    let w = World::with_replies([done()]);
    w.write_config(&format!("[model_providers.local]\nbase_url = \"{}\"\nmodels = [\"one\", \"two\"]", w.model.url));
    let mut terminal = chat(&w, &[]);
    terminal.press("/model\r");
    terminal.expect("❯ local/one\n  local/two");
    terminal.press(&format!("{DOWN}\rGo.\r"));
    assert_has(&terminal.expect_turns(1), "local/two · ask");
    assert_eq!(w.model.last().body["model"], "two");
}

#[test]
fn diff_shows_the_changes_and_compact_replaces_the_conversation() {
    let w = World::new(|request| match request.number {
        _ if request.is_summary() => vec![say("It wrote a.")],
        0 => vec![write("a")],
        _ => done(),
    });
    let mut terminal = chat(&w, &["--yolo"]);
    terminal.press("/diff\r");
    terminal.expect("no changes");
    terminal.press("Go.\r");
    terminal.expect_turns(1);
    terminal.press("/diff\r");
    terminal.expect("  │ +++ b/a\n  │ @@ -0,0 +1 @@\n  │ +héllo");
    terminal.press("/compact\r");
    assert_has(&terminal.expect_turns(2), "summarised conversation: It wrote a.");
}

#[test]
fn undo_takes_back_a_turn_and_redo_brings_it_back() {
    let w = World::with_replies([vec![shell("touch a")], done()]);
    let mut terminal = chat(&w, &["--yolo"]);
    terminal.press("Go.\r");
    terminal.expect_turns(1);
    terminal.press("/undo \r");
    terminal.expect("remove      a");
    terminal.expect("put 1 file back as at the start of turn 1");
    assert_eq!(w.read("a"), None);
    terminal.press("/redo\r");
    terminal.expect("bring back  a");
    terminal.press("/undo all\r");
    terminal.expect("`all` is not the number of a turn");
    assert!(w.read("a").is_some());
}

#[test]
fn in_a_worktree_mentions_are_of_its_files_and_diff_has_what_commands_changed() {
    let w = World::with_replies([vec![shell("echo made > by-command")], done()]);
    w.sh("git init -q && git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m first");
    let mut terminal = chat(&w, &["--worktree", "--yolo"]);
    terminal.press("Go.\r");
    terminal.expect_turns(1);
    terminal.press("/diff\r@by");
    terminal.expect("│ +made");
    terminal.expect("❯ by-command");
    assert_eq!(w.read("by-command"), None);
}

#[test]
fn a_new_chat_has_none_of_the_old_conversation_which_is_kept() {
    let w = echoing();
    let mut terminal = chat(&w, &[]);
    terminal.press("/new\rOne\r");
    assert_lacks(&terminal.expect_turns(1), "stopped");
    terminal.press("/clear\rTwo\r");
    assert_has(&terminal.expect_turns(2), "returns to the last one");
    assert_eq!(w.model.last().task(), "Two");
    assert_eq!(runs(&w).len(), 2);
}

#[test]
fn a_new_chat_does_not_bring_back_the_rights_that_were_given_up() {
    let w = echoing();
    let mut terminal = lev(&w, &["--sandbox"]);
    terminal.expect("· auto ·");
    terminal.press("Go.\r");
    terminal.expect_turns(1);
    terminal.press("/mode ask\r/new\r");
    terminal.wait_until("a new chat that asks", |text| text.contains("a new chat;") && text.contains("· ask ·"));
    assert_eq!(w.json(&["mode", &newest_run(&w)])["mode"], "ask");
}

#[test]
fn a_chat_starts_in_the_mode_that_is_named() {
    let w = echoing();
    chat(&w, &["--mode", "plan"]).expect("· plan ·");
    w.lev(&["fix the bug"]).failed_with(2, "lev run -t 'fix the bug'");
}

#[test]
fn a_message_that_a_hook_rejects_comes_back_into_the_editor() {
    let w = echoing();
    let hook = json!({"type": "command", "command": "echo Too rude. >&2; exit 2"});
    w.write("../.claude/settings.json", json!({"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}}).to_string());
    let mut terminal = chat(&w, &[]);
    terminal.press("Oi.\r");
    let text = terminal.expect("the message was not sent");
    assert_once(&text, "Too rude.");
    assert_has(&text, "› Oi.");
    assert_lacks(&text, "/resume");
}
