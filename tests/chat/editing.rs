//! Typing a message: its lines, pastes, history and files.

use std::os::unix::fs::PermissionsExt;

use base64::Engine;

use super::*;

#[test]
fn only_a_plain_enter_sends() {
    let w = World::with_replies([done()]);
    let mut terminal = chat(&w, &[]);
    // These are Ctrl-J, Alt-Enter, Shift-Enter and a backslash.
    terminal.press("a\nb\x1b\rc\x1b[13;2ud\\\r");
    terminal.paste("e\r\n漢\r");
    terminal.press("fe\u{301}\x7f");
    terminal.expect("› a\n  b\n  c\n  d\n  e\n  漢\n  f\n");
    terminal.press("\r");
    terminal.expect_turns(1);
    assert_eq!((w.model.count(), w.model.last().task()), (1, "a\nb\nc\nd\ne\n漢\nf"));
}

#[test]
fn a_long_paste_is_sent_whole_and_shown_in_part() {
    let w = World::with_replies([done()]);
    let log: String = (1..=500).map(|number| format!("entry {number}\n")).collect();
    let mut terminal = chat(&w, &[]);
    terminal.paste(&log);
    assert_lacks(&terminal.expect("entry 500"), "entry 400");
    terminal.press("\r");
    assert_has(&terminal.expect_turns(1), "… 480 lines more");
    assert_eq!(w.model.last().task(), log.trim_end());
}

#[test]
fn history_lasts_to_the_next_chat_in_a_private_file() {
    let w = echoing();
    let mut first = chat(&w, &[]);
    for (turn, keys) in [(1, "apples\r"), (2, "pears\r")] {
        first.press(keys);
        first.expect_turns(turn);
    }
    let file = w.home.join("chat-history.jsonl");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let mut second = chat(&w, &[]);
    second.press(&format!("draft{UP}{UP}"));
    second.expect("› apples");
    second.press(&format!("{DOWN}{DOWN}"));
    second.expect("› draft");
    second.press("\x15\x12ppl");
    second.wait_until("one match", |text| text.contains("❯ apples") && !text.contains("pears"));
    second.press("\r!\r");
    second.expect("Heard \"apples!\"");
}

#[test]
fn a_mention_is_completed_from_the_files_that_git_sees_and_attaches_the_file() {
    let w = World::with_replies([done()]);
    w.write(".gitignore", "build/\n");
    w.write("build/notes.txt", "");
    w.write("my docs/notes.txt", "the secret is 42");
    w.write("shot.png", base64::prelude::BASE64_STANDARD.decode(PIXEL).unwrap());
    let mut terminal = chat(&w, &[]);
    terminal.press("Read @notes");
    assert_lacks(&terminal.expect("❯ my docs/notes.txt"), "build/");
    terminal.press("\tand @shot.png.\r");
    let text = terminal.expect_turns(1);
    assert_has(&text, "> Read @\"my docs/notes.txt\" and @shot.png.\n\n  All done.");
    let sent = w.model.last().raw;
    assert_has(&sent, r"my docs/notes.txt ---\nthe secret is 42");
    assert_has(&sent, PIXEL);
}
