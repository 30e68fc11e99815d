//! What is written to the terminal.

use std::io::Read;

use ratatui::style::Style;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes};

use crate::canvas::Canvas;
use crate::terminal::Screen;

#[test]
fn a_row_with_a_cluster_is_erased_when_it_changes_and_the_cursor_is_placed_after_each() {
    let mut written = Vec::new();
    let mut canvas = Canvas::new(&mut written, true);
    for text in ["e\u{301}x", "e\u{301}x", "ab", "ac"] {
        canvas.draw((4, 1), |buffer| buffer.set_string(0, 0, text, Style::new())).unwrap();
    }
    let written = String::from_utf8(written).unwrap();
    let moves: Vec<_> = written.split("\x1b[").filter(|piece| !piece.is_empty() && !piece.ends_with('m')).collect();
    assert_eq!(moves, ["2J", "1;1H", "2K", "1;1He\u{301}", "1;2Hx", "1;1H", "2K", "1;1Hab", "1;2Hc"]);
}

/// Nothing makes the dashboard panic on purpose, so this test runs itself on a terminal, and panics there.
#[tokio::test]
async fn a_panic_in_a_task_gives_the_terminal_back_before_it_is_reported() {
    if std::env::var_os("ON_A_TERMINAL").is_some() {
        let _screen = Screen::open().unwrap();
        let _ = tokio::spawn(async { panic!("on purpose") }).await;
        return;
    }
    let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    pty::grantpt(&master).unwrap();
    pty::unlockpt(&master).unwrap();
    let flags = rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NOCTTY | rustix::fs::OFlags::CLOEXEC;
    let end = || rustix::fs::open(pty::ptsname(&master, Vec::new()).unwrap(), flags, 0.into()).unwrap();
    let mut child = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--nocapture", "a_panic_in_a_task"])
        .envs([("ON_A_TERMINAL", "1"), ("RUST_BACKTRACE", "0")])
        .stdin(end())
        .stdout(end())
        .stderr(end())
        .spawn()
        .unwrap();
    let mut master = std::fs::File::from(master);
    let mut written = Vec::new();
    // It ends with an error when the other side closes.
    let _ = master.read_to_end(&mut written);
    let written = String::from_utf8_lossy(&written);
    assert!(written.split_once("\x1b[?1049l").is_some_and(|(_, rest)| rest.contains("on purpose")), "{written:?}");
    assert!(termios::tcgetattr(&master).unwrap().local_modes.contains(LocalModes::ECHO | LocalModes::ICANON));
    assert_eq!(child.wait().unwrap().code(), Some(101));
}
