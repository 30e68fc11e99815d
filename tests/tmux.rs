//! Drives tmux, for the tests that need a real terminal emulator.

use crate::harness::*;

/// A tmux server of the test's own, whose socket is in the world's folder.
pub struct Tmux<'a>(&'a World);

impl<'a> Tmux<'a> {
    /// With a shell, at 80×24.
    pub fn start(w: &'a World) -> Self {
        let tmux = Self(w);
        tmux.run(&["new-session", "-d", "-x", "80", "-y", "24", "sh"]);
        tmux.expect("ready$");
        tmux
    }

    pub fn modes(&self) -> String {
        self.run(&["display-message", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}"])
    }

    fn command(&self, arguments: &[&str]) -> std::process::Command {
        let mut command = self.0.program("tmux", &[&["-u", "-f", "/dev/null", "-S", "../tmux"], arguments].concat());
        command.env("SHELL", "/bin/sh").env("PS1", "ready$ ");
        command
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> String {
        let ran = finish(self.command(arguments));
        assert_eq!(ran.code, Some(0), "tmux {arguments:?}: {}", ran.err);
        ran.out
    }

    pub fn press(&self, keys: &[&str]) {
        self.run(&[&["send-keys"], keys].concat());
    }

    /// Returns the screen, with its colours.
    #[track_caller]
    pub fn expect(&self, words: &str) -> String {
        until(words, || self.run(&["capture-pane", "-p"]).contains(words).then_some(()));
        self.run(&["capture-pane", "-p", "-e"])
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", finish(self.command(&["capture-pane", "-p"])).out);
        }
        let _ = self.command(&["kill-server"]).output();
    }
}
