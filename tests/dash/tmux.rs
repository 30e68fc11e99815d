//! The dashboard in a real terminal emulator.

use crate::harness::*;
use crate::tmux::Tmux;

#[test]
#[ignore = "needs tmux"]
fn a_run_is_started_and_approved_in_tmux() {
    let w = World::with_replies([vec![say("I will **rewrite** it."), write("a")], done()]);
    w.write("a", "old\n");
    let tmux = Tmux::start(&w);
    tmux.press(&["lev dash; echo status $?", "Enter"]);
    tmux.expect("No runs yet");
    tmux.press(&["s", "Rewrite a.", "Enter"]);
    tmux.expect("I will rewrite it.");
    tmux.expect("This run waits for you");
    tmux.press(&["Tab"]);
    let screen = tmux.expect("y approve");
    for (line, colour) in [("-old", "38;5;1m"), ("+héllo", "38;5;2m")] {
        assert!(screen.lines().any(|row| row.contains(line) && row.contains(colour)), "{screen:?}");
    }
    assert_eq!(w.read("a").unwrap(), "old\n");
    tmux.press(&["y"]);
    tmux.expect("Nothing waits for you");
    tmux.press(&["Tab"]);
    tmux.expect("All done.");
    assert_eq!(w.read("a").unwrap(), "héllo\n");

    tmux.run(&["resize-window", "-x", "130", "-y", "40"]);
    tmux.expect("─ Context ─");
    tmux.press(&["q"]);
    assert_has(&tmux.expect("status 0"), "lev dash; echo");
    assert_eq!(tmux.modes(), "0 1 1\n");
}

#[test]
#[ignore = "needs tmux"]
fn clusters_leave_nothing_behind_and_the_dashboard_can_be_suspended_in_tmux() {
    let w = World::with_replies([vec![say("👨\u{200d}👩\u{200d}👧 ❤\u{fe0f} 🇩🇪 ｶﾞ नमस्ते नमस्ते end")]]);
    w.completes(&w.run(&[]));
    let tmux = Tmux::start(&w);
    tmux.press(&["lev dash", "Enter"]);
    tmux.expect(" end\n");
    tmux.press(&["Tab"]);
    tmux.expect("\n  Nothing waits for you.\n\n\n");
    tmux.press(&["C-z"]);
    tmux.expect("Stopped");
    assert_eq!(tmux.modes(), "0 1 1\n");
    tmux.press(&["fg", "Enter"]);
    tmux.expect("\n  Nothing waits for you.\n");
    assert_eq!(tmux.modes(), "1 0 0\n");
    tmux.press(&["q"]);
    tmux.expect("ready$ fg");
}
