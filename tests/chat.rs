//! The chat, on a terminal. Its editor, completion and streaming are also tested beside their code.

mod commands;
mod editing;
mod requests;
mod sessions;
mod terminal;
mod tmux;
mod turns;

use crate::harness::*;
use terminal::Terminal;

/// The empty editor of a chat that is not working.
const READY: &str = "Message, @file or /help";
/// The first choice of an approval, once a key may give it.
const UNLOCKED: &str = "❯ y  Yes";
const ESC: &str = "\x1b";
const UP: &str = "\x1b[A";
const DOWN: &str = "\x1b[B";

/// `setsid` keeps it from finding the terminal in which the tests run.
fn lev(w: &World, arguments: &[&str]) -> Terminal {
    Terminal::new(w.program("setsid", &[&[env!("CARGO_BIN_EXE_lev")], arguments].concat()))
}

/// A new chat that asks each time.
fn chat(w: &World, flags: &[&str]) -> Terminal {
    let mut terminal = lev(w, &[&["--no-sandbox"], flags].concat());
    terminal.expect(READY);
    terminal
}

/// All runs, the newest first.
fn runs(w: &World) -> Vec<Value> {
    w.control().ok(json!({"op": "list"}))["items"].as_array().unwrap().clone()
}

fn newest_run(w: &World) -> String {
    runs(w)[0]["run_id"].as_str().unwrap().to_owned()
}

/// A model that repeats the last message.
fn echoing() -> World {
    World::new(|request| vec![say(&format!("Heard {:?}.", request.last_text()))])
}

#[track_caller]
fn assert_once(text: &str, words: &str) {
    assert_eq!(text.matches(words).count(), 1, "`{words}` in:\n{text}");
}

#[track_caller]
fn assert_lacks(text: &str, words: &str) {
    assert!(!text.contains(words), "`{words}` is in:\n{text}");
}
