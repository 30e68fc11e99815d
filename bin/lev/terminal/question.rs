//! Asks the person at the terminal for one line.
//!
//! Invariant: the terminal is read only while a question is on the screen.

use std::io::stdin;

use rustix::termios::{self, LocalModes, OptionalActions, QueueSelector, Termios};
use tokio::signal::unix::{SignalKind, signal};

use super::{BOLD, line, write};

/// Drops whatever has been typed and not read, whole lines and half ones.
pub fn forget_typed() {
    let _ = termios::tcflush(stdin(), QueueSelector::IFlush);
}

/// The line without the space around it, or `None` after Ctrl-D. If this is dropped, the next line is lost.
pub async fn ask(prompt: &str) -> Option<String> {
    write(BOLD, prompt);
    let typed = tokio::task::spawn_blocking(read_line).await.ok().flatten();
    match typed {
        Some(_) => super::line_was_typed(),
        None => line(""),
    }
    typed
}

/// Asks for yes or no. Anything but a yes is a no, and what was typed ahead does not count.
pub async fn confirm(question: &str) -> bool {
    forget_typed();
    let answer = ask(&format!("{question} [y/N] ")).await.unwrap_or_default();
    matches!(answer.to_lowercase().as_str(), "y" | "yes")
}

/// Reads a line byte by byte, because a buffer could hold a line that was typed ahead.
fn read_line() -> Option<String> {
    let mut bytes = Vec::new();
    let mut byte = [0];
    while rustix::io::retry_on_intr(|| rustix::io::read(stdin(), &mut byte)).ok()? > 0 {
        if byte == *b"\n" {
            return Some(String::from_utf8_lossy(&bytes).trim().to_owned());
        }
        bytes.extend(byte);
    }
    None
}

/// Puts the terminal's settings back when it is dropped.
struct RestoreTerminal(Termios);

impl Drop for RestoreTerminal {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}

/// As [`ask`], without echo. Ctrl-C ends the process, once the echo is back.
pub async fn ask_secret(prompt: &str) -> std::io::Result<Option<String>> {
    let mut interrupts = signal(SignalKind::interrupt())?;
    let restore = RestoreTerminal(termios::tcgetattr(stdin())?);
    let mut quiet = restore.0.clone();
    quiet.local_modes = (quiet.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
    termios::tcsetattr(stdin(), OptionalActions::Now, &quiet)?;
    let before = restore.0.clone();
    // A signal that was once listened for no longer ends the process, so this lasts as long as the process does.
    tokio::spawn(async move {
        interrupts.recv().await;
        drop(RestoreTerminal(before));
        line("");
        std::process::exit(super::INTERRUPTED.into());
    });
    Ok(ask(prompt).await)
}
