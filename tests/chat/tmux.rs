//! The chat in a real terminal emulator, which wraps its rows again when it is resized.

use super::*;
use crate::tmux::Tmux;

/// The scrollback and the screen, with the rows that tmux has wrapped joined again.
fn everything(tmux: &Tmux) -> String {
    tmux.run(&["capture-pane", "-p", "-J", "-S", "-"])
}

#[test]
#[ignore = "needs tmux"]
fn a_chat_goes_through_a_reply_an_approval_steering_esc_a_resize_and_a_restart() {
    let gate = Gate::default();
    let w = World::in_order([
        vec![say("I will **rewrite** it."), call("read_file", json!({"path": "a"})), write("a")],
        vec![say("Now the rest."), gate.hold(), call("list_dir", json!({"path": "."}))],
        vec![say("Tabs it is, and this goes on"), Gate::default().hold()],
        vec![say("Back again.")],
    ]);
    w.write("a", "old\n");
    let tmux = Tmux::start(&w);
    tmux.press(&["lev; echo status $?", "Enter"]);
    tmux.expect("❯ s  In the sandbox");
    tmux.press(&["a", "Rewrite a.", "Enter"]);

    let screen = tmux.expect(UNLOCKED);
    for (line, colour) in [("-old", "38;5;1m"), ("+héllo", "38;5;2m")] {
        assert!(screen.lines().any(|row| row.contains(line) && row.contains(colour)), "{screen:?}");
    }
    assert_eq!(w.read("a").unwrap(), "old\n");
    tmux.press(&["y"]);
    tmux.expect("Now the rest.");
    assert_eq!(w.read("a").unwrap(), "héllo\n");

    tmux.press(&["Use tabs.", "Enter"]);
    tmux.expect("queued: Use tabs.");
    gate.open();
    tmux.expect("Tabs it is");
    assert_has(w.model.last().last_text(), "Use tabs.");

    // Each size breaks the draft in another place, which shows that the chat has drawn it again.
    tmux.press(&["alpha beta gamma delta epsilon zeta eta theta iota kappa lambda omega"]);
    tmux.expect("lambda omega");
    for (columns, rows, wrapped) in
        [("40", "12", "zeta\n  eta"), ("130", "40", "zeta eta"), ("60", "20", "kappa\n  la")]
    {
        tmux.run(&["resize-window", "-x", columns, "-y", rows]);
        tmux.expect(wrapped);
    }
    tmux.press(&["Escape"]);
    tmux.expect("■ stopped");

    w.ok(&["daemon", "restart"]);
    tmux.expect("reconnected to the daemon");
    tmux.press(&["Enter"]);
    tmux.expect("■ done");
    assert_has(w.model.last().last_text(), "lambda omega");

    tmux.press(&["C-d"]);
    tmux.expect("status 0");
    assert_eq!(tmux.modes(), "0 1 1\n");
    let text = everything(&tmux);
    let printed =
        ["lev; echo", "> Rewrite a.", "I will rewrite it.", "+héllo", "Use tabs.", "Tabs it is", "alpha beta"];
    for words in printed.into_iter().chain(["Back again.", "lev attach"]) {
        assert_once(&text, words);
    }
    for live in ["Esc stops", "local/scripted", "›"] {
        assert_lacks(&text, live);
    }
}

#[test]
#[ignore = "needs tmux"]
fn a_chat_is_suspended_and_cleared_and_leaves_no_copy_of_its_live_area() {
    let w = echoing();
    let tmux = Tmux::start(&w);
    tmux.press(&["lev --no-sandbox", "Enter"]);
    tmux.expect(READY);
    tmux.press(&["half", "C-z"]);
    tmux.expect("Stopped");
    assert_eq!(tmux.modes(), "0 1 1\n");
    tmux.press(&["fg", "Enter"]);
    tmux.expect("› half");
    // The live area is then drawn at the very top, again and again.
    tmux.press(&["C-l", " a"]);
    tmux.expect("› half a");
    tmux.press(&[" thought"]);
    tmux.expect("› half a thought");
    tmux.press(&["Enter"]);
    tmux.expect("■ done");
    assert_once(&everything(&tmux), "›");
}
